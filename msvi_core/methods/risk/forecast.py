"""The hazards of a risk model, laid on a time grid for one starting point."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.ranking.history import EARLIER_STAYS, ENTRY_TIME
from msvi_core.methods.risk.hazards import Design, StateHazards, compute_hazard_ratio
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.recursion import Compartment, Course, MarkovCourse, SemiMarkovCourse
from msvi_core.methods.risk.time_grid import TimeGrid, assign_grids
from msvi_core.settings import Clock

_CHUNK_CELLS = 60_000  # Keeps the recursion's arrays in the processor's cache.
_MIN_CHUNK_PROFILES = 512
_ENTRY_WINDOWS = 8
_OVERRUN_HAZARD = np.float32(1e4)  # Ends every stay that reaches the cell.

LogRatios = list[list[Floats]]
"""For each of `Forecast.stays` and each of its transitions, an array (period, profile)."""


class Start(NamedTuple):
    """Where a prediction starts: in `state`, `time_in_state` after entering it at `entry_time`."""

    state: str
    time_in_state: float = 0.0
    entry_time: float = 0.0


@dataclass(frozen=True, eq=False)
class Process:
    """The hazards out of every state that patients leave, the most visited state first."""

    hazards: dict[str, StateHazards]
    clock: Clock
    resolution: float
    """The unit to which the cohort's times are rounded."""
    strata: str | None = None
    stratum_values: tuple[float | str, ...] = ()
    """The values of `strata` that have the baseline hazards 1, 2, and so on."""

    @property
    def draws(self) -> Ints:
        """The indices of the posterior draws, without the posterior mean."""
        hazards = next(iter(self.hazards.values()))
        return np.arange(1, hazards.transitions[0].baseline.shape[2])

    @property
    def uses_entry_time(self) -> bool:
        """Whether a prediction depends on when its first state was entered."""
        has_term = any(ENTRY_TIME in hazards.specs for hazards in self.hazards.values())
        return has_term or self.clock == "forward"

    def find_strata(self, frame: pd.DataFrame) -> Ints:
        """Return each row's baseline hazard; 0, that of all strata, if the row's is not known."""
        if self.strata not in frame:
            return np.zeros(len(frame), np.intp)
        return np.asarray(pd.Index(self.stratum_values).get_indexer(frame[self.strata]) + 1)

    def list_unknown_variables(self, frame: pd.DataFrame, start: Start) -> list[str]:
        """Return the variables that act after `start` and have no column in `frame`."""
        states = {start.state, *self.find_reachable_states(start.state)} & self.hazards.keys()
        names = {name for state in states for name in self.hazards[state].specs}
        return sorted(names - {*frame, ENTRY_TIME, EARLIER_STAYS})

    def find_reachable_states(self, origin: str) -> list[str]:
        """Return the states that can be entered after `origin`, which may include itself."""
        reached: dict[str, None] = {}
        pending = [origin]
        while pending:
            hazards = self.hazards.get(pending.pop())
            targets = [hazard.target for hazard in hazards.transitions] if hazards else []
            pending += [target for target in targets if target not in reached]
            reached |= dict.fromkeys(targets)
        return list(reached)

    def make_forecasts(self, start: Start, times: Floats) -> list[tuple["Forecast", Ints]]:
        """Return forecasts from `start`, each with the indices of the `times` that it serves."""
        later = [s for s in self.find_reachable_states(start.state) if s in self.hazards]
        # Only the durations of stays that begin after the start are rounded to the grid.
        median_stays = [self.hazards[state].median_stay for state in later]
        typical_stay = float(np.median(median_stays or [np.inf]))
        return [
            (Forecast(self, start, grid, later), indices)
            for grid, indices in assign_grids(times, self.resolution, typical_stay)
        ]

    def make_forecast(self, start: Start, horizon: float) -> "Forecast":
        """Return the forecast from `start` up to `horizon`."""
        return self.make_forecasts(start, np.array([horizon], float))[0][0]


@dataclass(frozen=True, eq=False)
class StayHazards:
    """The baseline hazards, by cell, of the stays in `state` that begin in `entry_cells`."""

    state: str
    hazards: StateHazards
    entry_cells: range
    history: dict[str, float]
    """The values of the history variables that act in this state."""
    baselines: list[Floats]
    """By transition: (cell, stratum and draw)."""
    period_weights: list[Floats]
    """By transition: the fraction of each cell that lies in each period."""
    is_unobserved: Bools
    """Whether each cell ends after the state's follow-up: (cell, stratum)."""

    def build_design(
        self, frame: pd.DataFrame, quantiles: dict[str, Floats] | None = None
    ) -> Design:
        """Return `StateHazards.build_design` of `frame` with these stays' history variables."""
        return self.hazards.build_design(frame.assign(**self.history), quantiles)

    def build_compartment(self, log_ratios: Iterable[Floats], columns: Ints) -> Compartment:
        """Multiply the `columns` of the baseline hazards by the profiles' hazard ratios."""
        shape = (len(self.baselines), len(self.baselines[0]), len(columns))
        increments = np.empty(shape, np.float32)
        for row, baseline, weights, log_ratio in zip(
            increments, self.baselines, self.period_weights, log_ratios, strict=True
        ):
            ratio = compute_hazard_ratio(log_ratio)
            baseline.take(columns, axis=1, out=row, mode="clip")
            row *= ratio if len(ratio) == 1 else weights @ ratio
        targets = tuple(hazard.target for hazard in self.hazards.transitions)
        return Compartment(self.state, self.entry_cells, targets, increments)


class Forecast:
    """Turns log hazard ratios into state probabilities. `stays[0]` is the present stay."""

    def __init__(
        self, process: Process, start: Start, grid: TimeGrid, later_states: list[str]
    ) -> None:
        self.start, self.grid, self._process = start, grid, process
        is_reset, every_cell = process.clock == "reset", range(grid.cell_count)
        now = start.entry_time + start.time_in_state
        history = {ENTRY_TIME: start.entry_time, EARLIER_STAYS: 0.0}
        clock_time = start.time_in_state if is_reset else now
        self.stays = [self._make_stay(start.state, every_cell, history, clock_time)]
        self._later_indices = []
        for state in later_states:
            specs = process.hazards[state].specs
            if is_reset and (state, 0) == start[:2] and history.keys().isdisjoint(specs):
                self._later_indices.append(0)
                continue
            # Where the time of entry acts, each window of entries has hazards of its own.
            fractions = np.linspace(0, 1, _ENTRY_WINDOWS + 1 if ENTRY_TIME in specs else 2) ** 2
            for first, stop in pairwise(np.unique(np.ceil(fractions * grid.cell_count))):
                entry_time = now + grid.step * (first + stop - 1) / 2
                values = {ENTRY_TIME: entry_time, EARLIER_STAYS: float(state == start.state)}
                cells = range(int(first), int(stop))
                self._later_indices.append(len(self.stays))
                self.stays.append(self._make_stay(state, cells, values, 0.0 if is_reset else now))

    @property
    def operation_count(self) -> int:
        """Roughly how many arithmetic operations one profile's prediction takes."""
        later = [self.stays[index] for index in self._later_indices]
        transient = {stay.state for stay in later} if self._process.clock == "reset" else set()
        convolved = sum(h.target in transient for s in later for h in s.hazards.transitions)
        transition_count = sum(len(stay.baselines) for stay in self.stays)
        return self.grid.cell_count * (
            10 * transition_count + convolved * self.grid.cell_count // 2
        )

    def find_columns(self, strata: Ints, draws: Ints) -> Ints:
        """Return the baseline hazards' column for each profile's stratum and draw, broadcast."""
        return np.asarray(strata * (len(self._process.draws) + 1) + draws).ravel()

    def compute_probabilities(
        self, log_ratios: LogRatios, columns: Ints, states: Sequence[str], weights: Floats
    ) -> Floats:
        """Return (state, row of `weights`, profile): the states' probabilities, summed over the
        cells with these `weights`."""
        cells = np.flatnonzero(weights.any(axis=0))
        parts = []
        for compartments in self._iterate_compartments(log_ratios, columns):
            course = self._solve_course(compartments, ())
            parts.append([weights[:, cells] @ course.compute_occupancy(s, cells) for s in states])
        return np.concatenate(parts, axis=-1)

    def compute_outcome(
        self, log_ratios: LogRatios, columns: Ints, outcome: Outcome, avoided: Collection[str] = ()
    ) -> Floats:
        """Return each profile's risk or expected time, over the paths without `avoided` states."""
        if self.start.state in avoided:
            return np.zeros(len(columns))
        if outcome.measure == "time":
            weights = self.grid.compute_area_weights(outcome.horizon)
        elif outcome.state == self.start.state:
            return np.ones(len(columns))
        else:
            weights = self.grid.compute_value_weights(np.array([outcome.horizon]))[0]
            avoided = {*avoided, outcome.state}
        cells = np.flatnonzero(weights)
        return np.concatenate(
            [
                weights[cells]
                @ self._solve_course(compartments, avoided).compute_occupancy(outcome.state, cells)
                for compartments in self._iterate_compartments(log_ratios, columns)
            ]
        )

    def compute_overrun(
        self, log_ratios: LogRatios, columns: Ints, states: Collection[str]
    ) -> Floats:
        """Return (state with hazards, profile): the probability of outlasting its follow-up.

        Such a stay moves to an absorbing state of its own. Any state outside `states` is absorbing.
        """
        names = {state: f"\0{state}" for state in self._process.hazards}
        last_cell, parts = np.array([self.grid.cell_count - 1]), []
        strata = columns // (len(self._process.draws) + 1)
        for compartments in self._iterate_compartments(log_ratios, columns):
            chunk_strata, strata = np.split(strata, [compartments[0].increments.shape[2]])
            extended = []
            for stay, part in zip(self.stays, compartments, strict=True):
                overrun = _OVERRUN_HAZARD * stay.is_unobserved[None, :, chunk_strata]
                targets = (*part.targets, names[stay.state])
                increments = np.concatenate([part.increments, overrun * (stay.state in states)])
                extended.append(replace(part, targets=targets, increments=increments))
            course = self._solve_course(extended, names.keys() - states)
            parts.append([course.compute_occupancy(name, last_cell)[0] for name in names.values()])
        return np.concatenate(parts, axis=-1)

    def _iterate_compartments(
        self, log_ratios: LogRatios, columns: Ints
    ) -> Iterator[list[Compartment]]:
        chunk_size = max(_CHUNK_CELLS // self.grid.cell_count, _MIN_CHUNK_PROFILES)
        for first in range(0, len(columns), chunk_size):
            chunk = slice(first, first + chunk_size)
            yield [
                stay.build_compartment((ratio[:, chunk] for ratio in ratios), columns[chunk])
                for stay, ratios in zip(self.stays, log_ratios, strict=True)
            ]

    def _solve_course(self, compartments: list[Compartment], absorbing: Collection[str]) -> Course:
        later = [compartments[index] for index in self._later_indices]
        later = [compartment for compartment in later if compartment.state not in absorbing]
        if self._process.clock == "reset":
            return SemiMarkovCourse(compartments[0], later)
        return MarkovCourse(compartments[0], later, self.grid.is_exact)

    def _make_stay(
        self, state: str, entry_cells: range, history: dict[str, float], clock_time: float
    ) -> StayHazards:
        """Lay a state's hazards on the grid, whose time 0 is `clock_time` on their clock."""
        hazards = self._process.hazards[state]
        # Exits at time 0 are still to come; those at a later `clock_time` have not happened.
        edges = np.append(clock_time or hazards.knots[0], clock_time + self.grid.edges)
        overlap = _compute_overlap(edges, hazards.knots) / np.diff(hazards.knots)
        baselines, period_weights = [], []
        for hazard in hazards.transitions:
            by_interval = hazard.baseline.transpose(1, 0, 2).reshape(overlap.shape[1], -1)
            baselines.append((overlap @ by_interval).astype(np.float32))
            time = _compute_overlap(edges, np.r_[-np.inf, hazard.period_starts[1:], np.inf])
            weights = time / np.maximum(time.sum(axis=1, keepdims=True), 1e-300)
            period_weights.append(weights.astype(np.float32))
        history = {name: value for name, value in history.items() if name in hazards.specs}
        is_unobserved = edges[1:, None] > hazards.follow_up_ends * (1 + 1e-9)
        return StayHazards(
            state, hazards, entry_cells, history, baselines, period_weights, is_unobserved
        )


def _compute_overlap(cell_edges: Floats, interval_edges: Floats) -> Floats:
    """The length that each cell shares with each interval, as (cell, interval)."""
    return np.diff(interval_edges.clip(cell_edges[:-1, None], cell_edges[1:, None]), axis=1)
