"""The risk model: every transition's hazard, and the predictions that follow from them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.data.table import Table
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.risk.cohort_summary import FollowUpStart, compute_fingerprint
from msvi_core.methods.risk.follow_up_limit import FollowUpLimit
from msvi_core.methods.risk.forecast import Process, Start
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.population import Population
from msvi_core.methods.risk.prediction import iterate_batches, summarise_draws
from msvi_core.methods.risk.predictors import (
    Predictor,
    ValueProblem,
    describe_problems,
    read_predictors,
)
from msvi_core.methods.risk.validation import RiskValidation
from msvi_core.settings import Settings
from msvi_core.text import format_count, format_list
from msvi_core.threads import limit_blas_threads


@dataclass(frozen=True, eq=False, repr=False)
class RiskModel:
    """A multi-state prediction model, from `fit_risk_model` or `load_risk_model`.

    Attributes
    ----------
    states : tuple of str
    predictors : dict of str to Predictor
        The variables that the model reads, with their levels or ranges.
    settings : Settings
    time_unit : str
    patient_count : int
        The size of the cohort that it was fitted to.
    default_outcome : Outcome
    max_horizon : float
        The longest follow-up, rounded up, or infinity if no patient was censored.
    follow_up_start : FollowUpStart
        When the cohort's follow-up starts, such as at a landmark. Its horizons count from there.
    validation : RiskValidation or None
        The validation that is saved with the model.
    population : Population or None
        A sample of the cohort, over which `rank_outcome` averages. It is never saved.
    """

    process: Process
    states: tuple[str, ...]
    start_states: tuple[str, ...]
    """The states in which patients start, the most common first."""
    predictors: dict[str, Predictor]
    settings: Settings
    time_unit: str
    patient_count: int
    default_outcome: Outcome
    max_horizon: float
    follow_up_start: FollowUpStart
    cohort_fingerprint: str
    msvi_version: str
    validation: RiskValidation | None = None
    population: Population | None = None

    def __repr__(self) -> str:
        return (
            f"RiskModel({format_count(len(self.transitions), 'transition')},"
            f" {format_count(len(self.predictors), 'variable')},"
            f" fitted to {format_count(self.patient_count, 'patient')})"
        )

    @property
    def transitions(self) -> list[Transition]:
        """Every transition that the model allows."""
        return [
            Transition(state, hazard.target)
            for state, hazards in self.process.hazards.items()
            for hazard in hazards.transitions
        ]

    @property
    def active_variables(self) -> list[str]:
        """The predictors that enter a hazard. The others only help to impute these."""
        names = {name for hazards in self.process.hazards.values() for name in hazards.specs}
        return [name for name in self.predictors if name in names]

    def predict_state_probabilities(
        self,
        table: pd.DataFrame,
        times: ArrayLike | None = None,
        start_state: str | None = None,
        *,
        time_in_state: float = 0,
        entry_time: float | None = None,
        allow_absent: bool = False,
    ) -> pd.DataFrame:
        """Predict the probability that each patient is in each state at each time.

        Parameters
        ----------
        table : pandas.DataFrame
            One row per patient, with the cohort's column names. An empty cell is imputed as in the
            fit. Values are held constant; a variable that is not recorded in `start_state` is
            averaged over.
        times : array-like of float, optional
            Counted from the start of the prediction. By default, the default outcome's horizon.
        start_state : str, optional
            By default, the state in which most patients start.
        time_in_state : float, default 0
            The time already spent in `start_state`.
        entry_time : float, optional
            When `start_state` was entered; by default, at the start of the cohort's follow-up. It
            matters on the forward clock, or with `rank_history`.
        allow_absent : bool, default False
            Average over the variables that have no column, instead of raising a `DataError`.

        Returns
        -------
        pandas.DataFrame
            row (the label in `table`'s index), time, state, probability (the posterior mean), low,
            high (95% credible interval), in the order of `table`'s rows.

        Raises
        ------
        DataError
            If a patient may well stay in a state for longer than the cohort was followed in it.

        Warns
        -----
        UserWarning
            For a value that is not a number, an unseen level, or outside the cohort's range.
        """
        start = self.make_start(start_state, time_in_state, entry_time)
        checked_times = self.check_times(self.default_outcome.horizon if times is None else times)
        frame, problems = self.read_patients(table, start.state, allow_absent)
        self.make_limit().check_horizon([(frame, start)], checked_times.max())
        if problems:
            warnings.warn(describe_problems(problems), stacklevel=2)
        summary = self.summarise_probabilities(frame, start, checked_times)
        row, time, state = np.indices(summary.shape[1:]).reshape(3, -1)
        keys = {
            "row": table.index.to_flat_index()[row],
            "time": checked_times[time],
            "state": np.array(self.states, object)[state],
        }
        estimates = zip(("probability", "low", "high"), summary.reshape(3, -1), strict=True)
        return pd.DataFrame(keys | dict(estimates))

    def summarise_probabilities(self, frame: pd.DataFrame, start: Start, times: Floats) -> Floats:
        """Return (estimate / low / high, row, time, state) for a `frame` from `read_patients`."""
        value_count = len(times) * len(self.states)
        batches = iterate_batches(self.process, frame, start, self.process.draws, value_count)
        with limit_blas_threads():
            parts = [summarise_draws(b.predict_probabilities(times, self.states)) for b in batches]
        return np.concatenate(parts, axis=1)

    def predict_population(self, population: Population, outcome: Outcome, draws: Ints) -> Floats:
        """Return each patient's `outcome`, averaged over `draws`; NaN for an unmodelled start.

        The caller checks the follow-up with `check_population`.
        """
        values = np.full(len(population), np.nan)
        for rows, frame, start in self._iterate_starts(population):
            batches = iterate_batches(self.process, frame, start, draws)
            values[rows] = np.concatenate([b.predict_outcome(outcome).mean(1) for b in batches])
        return values

    def check_population(self, population: Population, outcome: Outcome) -> None:
        """Raise a `FollowUpError` if the patients' mean `outcome` needs unobserved hazards."""
        groups = [
            (frame, start)
            for _, frame, start in self._iterate_starts(population)
            if outcome.measure == "time" or start.state != outcome.state
        ]
        self.make_limit(outcome).check_horizon(groups, outcome.horizon, is_average=True)

    def make_limit(self, outcome: Outcome | None = None) -> FollowUpLimit:
        """Return the follow-up check for `outcome`, or else for every state's probability."""
        strata, values = self.predictors.get(str(self.process.strata)), self.process.stratum_values
        fractions = dict(zip(strata.values, strata.fractions, strict=True)) if strata else {}
        # The summary of a number with many values has no fraction for each.
        counts = self.patient_count * np.array(
            [1, *(fractions.get(v, 1 / len(values)) for v in values)]
        )
        return FollowUpLimit(self.process, counts, self.time_unit, outcome)

    def is_fitted_to(self, cohort: Cohort) -> bool:
        """Return whether `cohort` is the training cohort. A partial overlap is not detected."""
        return compute_fingerprint(cohort) == self.cohort_fingerprint

    def _iterate_starts(self, population: Population) -> Iterator[tuple[Ints, pd.DataFrame, Start]]:
        for start, rows in population.iterate_starts(self.process.uses_entry_time):
            if start.state in self.process.hazards:
                yield rows, self.select_known(population.variables.iloc[rows], start.state), start

    def read_patients(
        self, table: pd.DataFrame, state: str, allow_absent: bool = False
    ) -> tuple[pd.DataFrame, list[ValueProblem]]:
        """Return the predictors in `table` that are known in `state`, and their problems."""
        known = [p for p in self.predictors.values() if state in p.known_in]
        if isinstance(table, pd.DataFrame) and len(table) and table.columns.empty:
            frame, problems = table.reset_index(drop=True), list[ValueProblem]()
        else:
            frame, problems = read_predictors(Table.from_frame(table), known)
        needed = {*self.active_variables, self.process.strata}
        absent = [p.name for p in known if p.name in needed and p.name not in frame]
        if absent and not allow_absent:
            cause = f"The table has no column for {format_list(absent)}. Add them, or"
            raise DataError(
                f"{cause} allow absent columns (allow_absent) to average over their values.",
                labelled_message=f'{cause} turn on "Average over absent columns".',
            )
        return frame, problems

    def read_cohort(self, cohort: Cohort) -> Population:
        """Return the patients of a cohort, which may be another one, with the model's levels."""
        if cohort.time_unit != self.time_unit:
            raise DataError(
                f"The model's times are in {self.time_unit}, and this cohort's in"
                f" {cohort.time_unit}. Map the cohort in {self.time_unit}."
            )
        population = Population.from_cohort(cohort)
        frame = population.variables
        if len(frame.columns):
            frame, _ = read_predictors(Table.from_frame(frame), list(self.predictors.values()))
        if absent := [name for name in self.active_variables if name not in frame]:
            raise DataError(
                f"The model uses {format_list(absent)}, which this cohort lacks. Add them to its"
                " mapping, or fit the model without them."
            )
        return replace(population, variables=frame)

    def select_known(self, frame: pd.DataFrame, state: str) -> pd.DataFrame:
        """Return the columns of `frame` that are predictors known in `state`."""
        known = {name for name, predictor in self.predictors.items() if state in predictor.known_in}
        return frame[[name for name in frame if name in known]]

    def make_start(
        self, state: str | None = None, time_in_state: float = 0, entry_time: float | None = None
    ) -> Start:
        """Return a starting point, or raise a `DataError` if the cohort has no such stay."""
        state = self.start_states[0] if state is None else state
        first_time = self.follow_up_start.time
        entry_time = first_time if entry_time is None else entry_time
        _check_state(state, list(self.process.hazards), "start state")
        if not (0 <= time_in_state < np.inf and 0 <= entry_time < np.inf):
            raise DataError(
                "The time in the state and the time of entry must be finite and non-negative; got"
                f" {time_in_state} and {entry_time}."
            )
        clock_time = time_in_state + entry_time * (self.process.clock == "forward")
        if self.process.clock == "forward" and clock_time < first_time:
            raise DataError(
                f"The cohort's follow-up starts at {first_time:g} {self.time_unit}, so nothing can"
                f" be predicted from {clock_time:g}. Give a later time of entry."
            )
        last_time = self.process.hazards[state].knots[-1]
        if clock_time and clock_time >= last_time:
            raise DataError(
                f"No patient of the cohort was followed in {state} beyond {last_time:.4g}"
                f" {self.time_unit}, so nothing can be predicted from {clock_time:g}. Give an"
                " earlier time."
            )
        return Start(state, float(time_in_state), float(entry_time))

    def check_times(self, times: ArrayLike) -> Floats:
        """Return `times` as an array, or raise a `DataError` if one is outside the follow-up."""
        try:
            values = np.asarray(times, float).ravel()
        except (TypeError, ValueError):
            values = np.empty(0)
        if not (len(values) and (values >= 0).all() and np.isfinite(values).all()):
            raise DataError(f"`times` must be finite and non-negative numbers; got {times!r}.")
        if values.max() > self.max_horizon:
            raise DataError(
                f"The longest follow-up is {self.max_horizon:g} {self.time_unit}, so nothing can be"
                f" predicted at {values.max():g}. Choose an earlier time."
            )
        return values

    def check_outcome(self, outcome: Outcome) -> None:
        """Raise a `DataError` unless the model can predict `outcome`."""
        entered = {transition.target for transition in self.transitions}
        states = [s for s in self.states if s in entered or outcome.measure == "time"]
        _check_state(outcome.state, states, "outcome")
        self.check_times(outcome.horizon)


def _check_state(state: str, allowed: Sequence[str], role: str) -> None:
    if state not in allowed:
        raise DataError(f"{state!r} cannot be the {role}. Choose from {format_list(allowed)}.")
