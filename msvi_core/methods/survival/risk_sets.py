"""Risk sets in counting-process form, and Breslow's estimator of the baseline hazard."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Bools, Floats, Ints, sum_by_index
from msvi_core.settings import CHOICES, Clock

TIE_TOLERANCE = 1e-8
"""Times closer than this fraction of the mean stay are tied, so that 0.3 - 0.1 equals 0.2."""


class EventTimes(NamedTuple):
    """The distinct event times of a risk set, ordered by stratum and then by time.

    Attributes
    ----------
    entry, exit
        For each piece: it is at risk at the event times with an index in [entry, exit).
    events, stratum
        For each event time: its event count and stratum code.
    """

    entry: Ints
    exit: Ints
    events: Ints
    stratum: Ints

    def sum_at_risk(self, weights: Floats | None = None) -> Floats:
        """Return the sum of the pieces' `weights` (default 1) at risk at each event time."""
        bin_count = len(self.events) + 1
        outflow = np.bincount(self.exit, weights, bin_count) - np.bincount(
            self.entry, weights, bin_count
        )
        # Summing from the end keeps the precision of the small late risk sets.
        return np.cumsum(outflow[:0:-1], dtype=float)[::-1]


@dataclass(frozen=True, eq=False)
class RiskSet:
    """The pieces of all stays in a transition's origin state. Any other exit censors a stay.

    Attributes
    ----------
    piece, stay, patient
        Each piece's row in `cohort.pieces`, row in `cohort.stays` and patient code.
    start, stop
        The interval at risk, (start, stop].
    event
        Whether the piece ends in the transition.
    stratum
        The code of the piece's baseline hazard.
    is_exit
        Whether the piece ends in any transition, competing ones included.
    """

    piece: Ints
    stay: Ints
    patient: Ints
    start: Floats
    stop: Floats
    event: Bools
    stratum: Ints
    is_exit: Bools

    def __len__(self) -> int:
        return len(self.piece)

    def select_rows(self, rows: Ints) -> "RiskSet":
        """Return the risk set of the pieces at the indices `rows`."""
        return RiskSet(*(getattr(self, field.name)[rows] for field in fields(self)))

    def select_period(self, start: float, stop: float) -> tuple[Ints, "RiskSet"]:
        """Return the rows at risk in (`start`, `stop`], and their risk set cut to that period."""
        rows = np.flatnonzero((self.stop > start) & (self.start < stop))
        selected = self.select_rows(rows)
        ends_inside = selected.stop <= stop
        return rows, replace(
            selected,
            start=np.maximum(selected.start, start),
            stop=np.minimum(selected.stop, stop),
            event=selected.event & ends_inside,
            is_exit=selected.is_exit & ends_inside,
        )

    @property
    def duration(self) -> Floats:
        """Each piece's time at risk."""
        return self.stop - self.start

    @cached_property
    def stay_fraction(self) -> Floats:
        """Each piece's fraction of its stay: weights under which every stay counts once."""
        return self.duration / sum_by_index(self.stay, self.duration)[self.stay]

    @cached_property
    def event_times(self) -> EventTimes:
        """The distinct event times, and each piece's range of indices into them."""
        times = np.unique(self.stop[self.event])
        stride = len(times) + 1
        start_keys, stop_keys = (
            self.stratum * stride + np.searchsorted(times, bounds, side="right")
            for bounds in (self.start, self.stop)
        )
        keys, event_counts = np.unique(stop_keys[self.event], return_counts=True)
        return EventTimes(
            entry=np.searchsorted(keys, start_keys, side="right"),
            exit=np.searchsorted(keys, stop_keys, side="right"),
            events=event_counts,
            stratum=keys // stride,
        )

    def compute_cumulative_hazard(self, weights: Floats | None = None) -> Floats:
        """Return Breslow's cumulative hazard Λ: 0, then its value at each of `event_times`.

        `weights` are the pieces' hazard ratios. Without them, Λ is the Nelson-Aalen estimate.
        """
        increments = self.event_times.events / self.event_times.sum_at_risk(weights)
        return np.concatenate([[0.0], np.cumsum(increments)])

    def compute_expected_events(self, weights: Floats | None = None) -> Floats:
        """Return each piece's E = w (Λ(stop) − Λ(start)), for the hazard ratios w in `weights`."""
        hazard = self.compute_cumulative_hazard(weights)
        exposure: Floats = hazard[self.event_times.exit] - hazard[self.event_times.entry]
        return exposure if weights is None else exposure * weights


@dataclass(frozen=True, eq=False)
class RiskSets:
    """Every piece of a cohort on one clock. Indexing with a transition gives its `RiskSet`."""

    cohort: Cohort
    start: Floats
    stop: Floats
    stratum: Ints

    def __getitem__(self, transition: Transition) -> RiskSet:
        stays = self.cohort.stays
        stay_of_piece = self.cohort.pieces["stay"].to_numpy(np.intp)
        piece = np.flatnonzero((stays["state"] == transition.origin).to_numpy()[stay_of_piece])
        stay = stay_of_piece[piece]
        is_last_piece = np.diff(stay, append=-1) != 0
        return RiskSet(
            piece=piece,
            stay=stay,
            patient=stays["patient"].cat.codes.to_numpy(np.intp)[stay],
            start=self.start[piece],
            stop=self.stop[piece],
            event=is_last_piece & (stays["next_state"] == transition.target).to_numpy()[stay],
            stratum=self.stratum[piece],
            is_exit=is_last_piece & stays["next_state"].notna().to_numpy()[stay],
        )


def build_risk_sets(cohort: Cohort, clock: Clock, strata: str | None = None) -> RiskSets:
    """Build the risk sets of all of a cohort's transitions.

    Parameters
    ----------
    cohort
        The stays and their pieces.
    clock
        "reset" counts time from entry into the state, "forward" from the patient's start.
    strata
        The variable whose values each get a baseline hazard. Missing values form stratum 0.
    """
    stratum = np.zeros(len(cohort.pieces), np.intp)
    if strata is not None:
        stratum = cohort.variables[strata].factorize(sort=True)[0] + 1
    return RiskSets(cohort, *compute_intervals(cohort, clock), stratum)


def compute_intervals(cohort: Cohort, clock: Clock) -> tuple[Floats, Floats]:
    """Return the start and stop of every piece on `clock`, with near-equal times tied.

    A stay of length zero gets half the smallest gap between two times, so that it is at risk.
    """
    if clock not in CHOICES["clock"]:
        raise DataError(f"`clock` must be {' or '.join(CHOICES['clock'])}; got {clock!r}.")
    bounds = np.stack([cohort.pieces[column].to_numpy(float) for column in ("start", "stop")])
    if clock == "reset":
        bounds -= cohort.stays["start"].to_numpy(float)[cohort.pieces["stay"].to_numpy()]
    mean_stay = float((cohort.stays["stop"] - cohort.stays["start"]).mean())
    times, time_index = np.unique(bounds, return_inverse=True)
    is_distinct = np.diff(times, prepend=-np.inf) > TIE_TOLERANCE * mean_stay
    times = times[is_distinct]
    start, stop = times[np.cumsum(is_distinct) - 1][time_index.reshape(bounds.shape)]

    gaps = np.diff(np.union1d(times, [0.0]))
    instant = gaps.min() / 2 if len(gaps) else 1.0
    is_empty = start == stop
    return start - instant * (is_empty & (start > 0)), stop + instant * (is_empty & (start <= 0))
