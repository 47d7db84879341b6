"""State occupation probabilities, lengths of stay and patient flow."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from msvi_core.data.cohort import Cohort
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.censoring import check_censoring, get_follow_up
from msvi_core.methods.subgroups import assign_subgroups
from msvi_core.methods.survival.aalen_johansen import (
    CENSORED,
    Spells,
    estimate_occupancy,
    make_time_grid,
)
from msvi_core.methods.survival.kaplan_meier import estimate_quantiles
from msvi_core.methods.survival.stay_indices import find_first_and_last_stays

MIN_AT_RISK = 10
"""Under delayed entry, the fewest patients under observation that can stand for later entrants."""

_DURATION_COLUMNS = [
    *("state", "patients", "stays", "completed"),
    *("lower_quartile", "median", "upper_quartile", "mean_time", "horizon"),
]


@dataclass(frozen=True)
class _EstimableWindow:
    """The times in [start, stop] at which enough patients are at risk; empty if `start` is inf."""

    start: float
    stop: float


def state_probabilities(
    cohort: Cohort,
    times: ArrayLike | None = None,
    *,
    by: str | None = None,
    censoring_confirmed: bool = False,
) -> pd.DataFrame:
    """Estimate the probability of being in each state over time (Aalen-Johansen).

    Parameters
    ----------
    cohort : Cohort
        The patients' stays.
    times : array-like, optional
        Times since the start, in `cohort.time_unit`. By default, a grid of round times.
    by : str, optional
        A variable with up to 12 levels. Each level gets its own estimate, in a column `group`.
    censoring_confirmed : bool
        Confirms that censored patients were not discharged.

    Returns
    -------
    DataFrame
        time, state, probability, low, high (pointwise 95%), standard_error, and followed (the
        patients under observation just before that time). Estimates are NaN past the end of
        follow-up, and under delayed entry wherever fewer than ten patients are at risk. If they
        begin late, they are conditional on being under observation at that time.

    Raises
    ------
    DataError
        If `times` or `by` is invalid, or if discharge seems to be censored.
    """
    grid = _make_cohort_grid(cohort) if times is None else _validate_times(times)
    check_censoring(cohort, censoring_confirmed)
    if by is None:
        return _estimate_probabilities(cohort, grid)
    patient_ids = pd.Series(cohort.stays["patient"].cat.categories)
    tables = {
        group: _estimate_probabilities(cohort.select_patients(members), grid)
        for group, members in patient_ids.groupby(assign_subgroups(cohort, by), observed=True)
    }
    return pd.concat(tables, names=["group"]).reset_index("group").reset_index(drop=True)


def time_in_states(cohort: Cohort, *, censoring_confirmed: bool = False) -> pd.DataFrame:
    """Estimate how long patients stay in each transient state, allowing for censoring.

    Parameters
    ----------
    cohort : Cohort
        The patients' stays.
    censoring_confirmed : bool
        Confirms that censored patients were not discharged.

    Returns
    -------
    DataFrame
        state, patients, stays, completed (stays); lower_quartile, median and upper_quartile of a
        stay's length (Kaplan-Meier; NaN if not reached); mean_time that a patient of the whole
        cohort spends in the state up to the horizon (Aalen-Johansen); horizon.

    Raises
    ------
    DataError
        If discharge seems to be censored.
    """
    check_censoring(cohort, censoring_confirmed)
    horizon, window = _make_cohort_grid(cohort)[-1], _find_estimable_window(cohort)
    mean_times = np.full(len(cohort.states), np.nan)
    if window.start <= horizon <= window.stop:
        spells, limits = _build_spells(cohort, window.start), np.array([window.start, horizon])
        areas = estimate_occupancy(spells, len(cohort.states), limits).mean_time
        mean_times = areas[1] - areas[0]
    rows = []
    for state, stays in cohort.stays.groupby("state", observed=True):
        is_completed = stays["next_state"].notna().to_numpy()
        durations = (stays["stop"] - stays["start"]).to_numpy()
        quartiles = estimate_quantiles(durations, is_completed, [0.25, 0.5, 0.75])
        counts = stays["patient"].nunique(), len(stays), is_completed.sum()
        rows.append((state, *counts, *quartiles, mean_times[cohort.states.index(state)], horizon))
    return pd.DataFrame(rows, columns=_DURATION_COLUMNS)


def patient_flow(cohort: Cohort, steps: int = 4) -> pd.DataFrame:
    """Count the patients who made each first, second and later transition.

    Parameters
    ----------
    cohort : Cohort
        The patients' stays.
    steps : int
        The number of transitions to follow. A longer path jumps from its last step to its end.

    Returns
    -------
    DataFrame
        step, origin, target (missing if censored), patients, and direct (False for such a jump).
    """
    stays = cohort.stays
    first, last = find_first_and_last_stays(cohort)
    rows, stay_counts = np.arange(len(stays)), last - first + 1
    step, last = rows - first.repeat(stay_counts) + 1, last.repeat(stay_counts)
    is_direct = (step < steps) | (rows == last)
    target = stays["next_state"].array.take(np.where(is_direct, rows, last))
    transitions = pd.DataFrame(
        {"step": step, "origin": stays["state"], "target": target, "direct": is_direct}
    )
    flow = transitions[step <= steps].groupby(list(transitions), observed=True, dropna=False).size()
    flow = flow.reset_index(name="patients").astype({"origin": object, "target": object})
    return flow[["step", "origin", "target", "patients", "direct"]]


def _estimate_probabilities(cohort: Cohort, times: Floats) -> pd.DataFrame:
    state_count, window = len(cohort.states), _find_estimable_window(cohort)
    estimates = np.full((4, len(times), state_count), np.nan)
    if np.isfinite(window.start):
        spells = _build_spells(cohort, window.start)
        occupancy = estimate_occupancy(spells, state_count, times)
        is_transient = ~np.isin(cohort.states, cohort.final_states)
        is_absorbed = occupancy.probability[:, is_transient].sum(axis=1) <= 1e-9
        is_known = (times >= window.start) & (times <= window.stop)
        is_known &= (times <= spells.stop.max()) | is_absorbed
        values = [occupancy.probability, *occupancy.compute_interval(), occupancy.standard_error]
        estimates[:, is_known] = np.array(values)[:, is_known]
    names = ["probability", "low", "high", "standard_error"]
    return pd.DataFrame(
        {"time": times.repeat(state_count), "state": np.tile(cohort.states, len(times))}
        | {name: values.ravel() for name, values in zip(names, estimates, strict=True)}
        | {"followed": _count_followed(get_follow_up(cohort), times).repeat(state_count)}
    )


def _count_followed(follow_up: pd.DataFrame, times: Floats) -> Ints:
    """Return the number of patients with start <= time <= stop at each of `times`."""
    entered = np.searchsorted(np.sort(follow_up["start"]), times, "right")
    return np.asarray(entered - np.searchsorted(np.sort(follow_up["stop"]), times, "left"))


def _find_estimable_window(cohort: Cohort) -> _EstimableWindow:
    """Find the times at which the patients at risk can stand for those who enter later.

    The estimator is a product over time, so one death in a risk set of one gives 100% for good.
    """
    follow_up = get_follow_up(cohort)
    starts, stops = np.sort(follow_up["start"]), np.sort(follow_up["stop"])
    min_count = min(MIN_AT_RISK, len(follow_up) / 2)
    start = starts[_count_followed(follow_up, starts) >= min_count].min(initial=np.inf)
    entered = np.searchsorted(starts, stops, "right")
    remaining = entered - np.searchsorted(stops, stops, "right")
    pending = len(starts) - entered
    # A few stragglers who enter after nearly everyone has left do not end the window.
    is_depleted = (stops >= start) & (remaining < min_count) & (pending >= max(min_count, 2))
    return _EstimableWindow(start, stops[is_depleted].min(initial=np.inf))


def _build_spells(cohort: Cohort, origin: float) -> Spells:
    """Return the stays from time `origin` on, with simultaneous transitions merged into one."""
    stays = cohort.stays[cohort.stays["stop"] >= origin]
    patient, state, target = (
        stays[name].cat.codes.to_numpy(np.intp) for name in ("patient", "state", "next_state")
    )
    start, stop = np.maximum(stays["start"].to_numpy(float), origin), stays["stop"].to_numpy(float)
    is_first = np.diff(patient, prepend=-1) != 0
    is_instantaneous = (start == stop) & ~is_first & (start == np.roll(stop, 1))
    kept = np.flatnonzero(~is_instantaneous)
    run_end = np.append(kept[1:], len(stays)) - 1
    end_state = np.where(target[run_end] == CENSORED, state[run_end], target[run_end])
    patient, state, start, stop, is_first = (
        values[kept] for values in (patient, state, start, stop, is_first)
    )

    state = np.where(stop == origin, end_state, state)  # transitions at the origin set p(0)
    target = np.where(end_state == state, CENSORED, end_state)
    is_initial = is_first & (start < stop[target != CENSORED].min(initial=np.inf))
    # A late entrant who moves on arrival is at risk for that instant.
    start = np.where((start == stop) & (stop > origin), np.nextafter(start, -np.inf), start)
    return Spells(patient, state, start, stop, target, is_initial)


def _make_cohort_grid(cohort: Cohort) -> Floats:
    stop_times = get_follow_up(cohort)["stop"].to_numpy(float)
    return make_time_grid(stop_times, cohort.stays["start"].min())


def _validate_times(times: ArrayLike) -> Floats:
    values = np.asarray(pd.to_numeric(np.ravel(times), errors="coerce"), float)
    if not len(values) or not np.all(np.isfinite(values) & (values >= 0)):
        raise DataError(f"`times` must be one or more finite, non-negative numbers; got {times!r}.")
    return values
