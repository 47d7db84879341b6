"""How far ahead a prediction can go: a state has no hazards past its longest observed stay.

A patient overruns by being in a state past that time. The probability of an overrun bounds the
error that the missing hazards cause in any state's probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10

import numpy as np
import pandas as pd

from msvi_core.errors import DataError
from msvi_core.methods.arrays import Bools, Floats
from msvi_core.methods.risk.forecast import Process, Start
from msvi_core.methods.risk.hazards import MEAN_DRAW
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.prediction import iterate_batches
from msvi_core.threads import limit_blas_threads

_MIN_TOLERANCE, _MAX_TOLERANCE = 0.01, 0.05
_HORIZON_REDUCTION = 0.95


class FollowUpError(DataError):
    """A prediction needs hazards past the follow-up. It can go as far as `max_horizon`."""

    max_horizon: float = 0.0


@dataclass(frozen=True, eq=False)
class FollowUpLimit:
    """Checks the predictions of `process`: of `outcome`, or of every state if that is None."""

    process: Process
    patient_counts: Floats
    """Of each baseline hazard: the cohort's, then each stratum's."""
    time_unit: str
    outcome: Outcome | None = None

    def find_overruns(self, frame: pd.DataFrame, start: Start, horizon: float) -> Bools:
        """Return which rows of `frame` cannot be predicted as far as `horizon`."""
        overrun = self._predict_overrun(frame, start, horizon).sum(axis=1)
        return np.asarray(overrun > self._compute_tolerances(frame))

    def check_horizon(
        self, groups: Sequence[tuple[pd.DataFrame, Start]], horizon: float, is_average: bool = False
    ) -> None:
        """Raise a `FollowUpError` if any row of `groups` overruns, or if they do on average."""

        def find_overrun(time: float) -> Floats | None:
            """The probabilities by state, of the mean or of the worst row; None if accepted."""
            rows = np.concatenate([self._predict_overrun(*group, time) for group in groups])
            tolerances = np.concatenate([self._compute_tolerances(frame) for frame, _ in groups])
            excess = rows.sum(axis=1) - tolerances
            if is_average:
                return rows.mean(axis=0) if excess.mean() > 0 else None
            return rows[excess.argmax()] if excess.max() > 0 else None

        if not groups or (overrun := find_overrun(horizon)) is None:
            return
        # Bisection, from the time before which no state's follow-up can end. Each candidate is
        # rounded before it is checked, since the time grid changes with the horizon.
        remaining = [t for group in groups for t in self._compute_remaining(*group).values()]
        low, high = max(min(remaining), 0.0), horizon
        max_horizon = _round_down(low)
        while low < _HORIZON_REDUCTION * high and high > horizon / 1000:
            middle = (low + high) / 2
            if find_overrun(_round_down(middle)) is None:
                low, max_horizon = middle, _round_down(middle)
            else:
                high = middle
        state = list(self.process.hazards)[overrun.argmax()]
        end = min(self._find_end(frame, state) for frame, _ in groups)
        scope = f" for this {self.process.strata}" * bool(
            end < self.process.hazards[state].knots[-1]
        )
        unit = self.time_unit
        origin = "entering it" if self.process.clock == "reset" else "time 0"
        error = FollowUpError(
            f"The cohort's follow-up in {state}{scope} ends {end:.4g} {unit} after {origin}. A"
            f" patient could stay there past that within the next {horizon:g} {unit} (probability"
            f" {overrun.sum():.1%}), and the model has no hazards for that time. "
            + (
                f"The longest horizon from this start is {max_horizon:g} {unit}."
                if max_horizon
                else "Nothing can be predicted from this start."
            )
        )
        error.max_horizon = max_horizon
        raise error

    def _compute_tolerances(self, frame: pd.DataFrame) -> Floats:
        """The largest probability of an overrun that is accepted for each row.

        By the rule of three, n patients cannot exclude a probability of 3/n past their last exit.
        """
        counts = self.patient_counts[self.process.find_strata(frame)]
        return np.asarray(np.clip(3 / counts, _MIN_TOLERANCE, _MAX_TOLERANCE))

    def _find_end(self, frame: pd.DataFrame, state: str) -> float:
        """The earliest end of follow-up in `state` among the strata of `frame`."""
        ends = self.process.hazards[state].follow_up_ends
        return float(ends[self.process.find_strata(frame)].min(initial=ends[0]))

    def _compute_remaining(self, frame: pd.DataFrame, start: Start) -> dict[str, float]:
        """The shortest time from `start` to an overrun, for each state that affects the result."""
        process, outcome, remaining = self.process, self.outcome, {}
        for state in {start.state, *process.find_reachable_states(start.state)}:
            if outcome is None or state == outcome.state:
                is_relevant = outcome is None or outcome.measure == "time"
            else:
                is_relevant = outcome.state in process.find_reachable_states(state)
            if is_relevant and state in process.hazards:
                elapsed = start.time_in_state * (state == start.state)
                if process.clock == "forward":
                    elapsed = start.entry_time + start.time_in_state
                remaining[state] = self._find_end(frame, state) - elapsed
        return remaining

    def _predict_overrun(self, frame: pd.DataFrame, start: Start, horizon: float) -> Floats:
        """The probability that the first overrun by `horizon` is in each state: (row, state)."""
        remaining = self._compute_remaining(frame, start)
        if not len(frame) or horizon <= min(remaining.values(), default=np.inf) * (1 + 1e-9):
            return np.zeros((len(frame), len(self.process.hazards)))
        batches = iterate_batches(self.process, frame, start, np.array([MEAN_DRAW]))
        with limit_blas_threads():
            return np.concatenate([b.predict_overrun(horizon, remaining)[..., 0] for b in batches])


def _round_down(time: float) -> float:
    """Round down to a whole number, or to two significant digits below 10."""
    step = min(10.0 ** (floor(log10(time)) - 1), 1) if time else 1
    return float(f"{floor(time / step + 1e-6) * step:.9g}")
