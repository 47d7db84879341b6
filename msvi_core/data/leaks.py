"""The guard against variables whose values all but determine an outcome."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.data.layouts.paths import mark_run_ends, mark_run_starts
from msvi_core.data.parsing.cells import Floats, Ints, Mask

LeakCode = Literal["level", "missingness", "separation", "duration", "constant"]

_MIN_EVENT_COUNT = 10
_MIN_AGREEMENT = 0.97
_MAX_P_VALUE = 1e-6
_MAX_STAY_COUNT = 20_000
_BLOCK_SIZE = 500
_ADVICE = "Keep it only if it was known on entering the state."


class _Leak(NamedTuple):
    variable: str
    code: LeakCode
    description: str


def leak_warnings(cohort: Cohort) -> pd.DataFrame:
    """Find the variables that all but determine an outcome or the length of a stay.

    Parameters
    ----------
    cohort : Cohort
        Each variable is judged by its value on entering a state.

    Returns
    -------
    DataFrame
        variable, warning, code; at most one row for each variable.
    """
    stays = cohort.stays
    patient, target = (stays[key].cat.codes.to_numpy() for key in ("patient", "next_state"))
    is_last, stop = mark_run_ends(patient), stays["stop"].to_numpy()
    last_target, follow_up = target[is_last][patient], stop[is_last][patient]
    stay_length = stop - stays["start"].to_numpy()
    first_pieces = np.flatnonzero(mark_run_starts(cohort.pieces["stay"].to_numpy()))
    arrays = {name: values.array for name, values in cohort.variables.items()}
    leaks: dict[str, _Leak] = {}
    for origin in dict.fromkeys(transition.origin for transition in cohort.transitions):
        rows = np.flatnonzero(stays["state"] == origin)
        rows = rows[:: 1 + len(rows) // _MAX_STAY_COUNT]
        outcomes = {}
        for code, state in enumerate(cohort.states):
            outcomes[f"go from {origin} to {state}"] = target[rows] == code
            if state in cohort.final_states:
                outcomes[f"end in {state}"] = last_target[rows] == code
        durations = {
            f"stay in {origin}": _rank_values(stay_length[rows]),
            "are followed": _rank_values(follow_up[rows]),
        }
        names = cohort.list_variables_in(origin)
        for offset in range(0, len(names), _BLOCK_SIZE):
            block = {
                name: arrays[name][first_pieces[rows]]
                for name in names[offset : offset + _BLOCK_SIZE]
            }
            for leak in _find_leaks(block, outcomes, durations):
                leaks.setdefault(leak.variable, leak)
    return pd.DataFrame(
        [(name, f"{leak.description}. {_ADVICE}", leak.code) for name, leak in leaks.items()],
        columns=["variable", "warning", "code"],
    )


def _find_leaks(
    variables: dict[str, Any], outcomes: dict[str, Mask], durations: dict[str, Floats]
) -> Iterator[_Leak]:
    """Yield every finding, the most specific first. Keys describe the outcomes and durations."""
    labels, indicators = list(outcomes), np.array(list(outcomes.values()), float).T
    groups = _build_groups(variables)
    leaks = list(groups)
    for group, outcome in _find_pure_groups(list(groups.values()), indicators):
        yield leaks[group]._replace(description=f"{leaks[group].description} {labels[outcome]}")

    names = [name for name, array in variables.items() if not isinstance(array, pd.Categorical)]
    ranks = np.array([_rank_values(np.asarray(variables[name])) for name in names])
    ranks, opening = ranks.reshape(-1, len(indicators)), "Its value alone tells almost exactly"
    for index, outcome in np.argwhere(_test_separation(ranks, indicators)):
        yield _Leak(names[index], "separation", f"{opening} which patients {labels[outcome]}")
    for index, duration in np.argwhere(_test_correlation(ranks, np.array([*durations.values()]).T)):
        description = f"{opening} how long patients {list(durations)[duration]}"
        yield _Leak(names[index], "duration", description)
    yield from _find_constant_variables(variables, outcomes)


def _build_groups(variables: dict[str, Any]) -> dict[_Leak, Mask]:
    """Return the stays of each level and missingness pattern, by the opening of its warning."""
    groups = {}
    for name, array in variables.items():
        if isinstance(array, pd.Categorical):
            for code, level in enumerate(array.categories.tolist()):
                leak = _Leak(name, "level", f'Almost all patients with "{level}"')
                groups[leak] = array.codes == code
        if (is_missing := np.asarray(pd.isna(array))).any():
            for word, members in (("blank", is_missing), ("recorded", ~is_missing)):
                description = f"It is {word} almost only for patients who"
                groups[_Leak(name, "missingness", description)] = members
    return groups


def _find_pure_groups(groups: list[Mask], indicators: Floats) -> Ints:
    """Return the (group, outcome) pairs in which nearly all members have the outcome."""
    members = np.array(groups, float).reshape(-1, len(indicators))
    sizes, hit_counts = members.sum(axis=1, keepdims=True), members @ indicators
    event_counts, rates = indicators.sum(axis=0), indicators.mean(axis=0)
    # Many low-risk groups share a common outcome; to determine it, a group must hold most of it.
    is_informative = (rates < 0.5) | ((hit_counts >= 0.9 * event_counts) & (rates < 0.95))
    is_pure = (hit_counts >= _MIN_AGREEMENT * sizes) & (hit_counts >= _MIN_EVENT_COUNT / 2)
    return np.argwhere(is_pure & is_informative & (rates**hit_counts < _MAX_P_VALUE))


def _find_constant_variables(
    variables: dict[str, Any], outcomes: dict[str, Mask]
) -> Iterator[_Leak]:
    """Yield the variables with one value, or none, among all stays that have an outcome."""
    names = list(variables)
    values = np.array(
        [
            np.where(array.codes < 0, np.nan, array.codes)
            if isinstance(array, pd.Categorical)
            else np.asarray(array)
            for array in variables.values()
        ]
    )
    is_known = ~np.isnan(values)
    for label, has_outcome in outcomes.items():
        if has_outcome.sum() < _MIN_EVENT_COUNT:
            continue
        minima = np.fmin.reduce(values[:, has_outcome], axis=1)
        for index in np.flatnonzero(~(minima < np.fmax.reduce(values[:, has_outcome], axis=1))):
            value, array = minima[index], variables[names[index]]
            if np.isnan(value):
                matches, event_count, text = ~is_known[index], has_outcome.sum(), "blank"
            else:
                matches = values[index, is_known[index]] == value
                event_count = (has_outcome & is_known[index]).sum()
                is_level = isinstance(array, pd.Categorical)
                text = f'"{array.categories[int(value)]}"' if is_level else f"{value:g}"
            # The hypergeometric probability that every event falls among the matching stays.
            draws = np.arange(event_count)
            log_p_value = np.log((matches.sum() - draws) / (len(matches) - draws)).sum()
            if event_count >= _MIN_EVENT_COUNT and log_p_value < np.log(_MAX_P_VALUE):
                yield _Leak(names[index], "constant", f"It is {text} for all patients who {label}")


def _rank_values(values: Floats) -> Floats:
    """Return ranks from 1, with the mean rank for ties and 0 for NaN."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    bounds = np.append(np.flatnonzero(mark_run_starts(values[order])), len(order))
    ranks = np.zeros(len(values))
    ranks[order] = np.repeat((bounds[:-1] + bounds[1:] + 1) / 2, np.diff(bounds))
    return ranks


def _test_separation(ranks: Floats, indicators: Floats) -> Mask:
    """Test, for each variable and outcome, whether the area under the ROC curve is near 0 or 1."""
    is_known = ranks > 0
    event_counts = is_known @ indicators
    other_counts = is_known.sum(axis=1, keepdims=True) - event_counts
    mann_whitney_u = ranks @ indicators - event_counts * (event_counts + 1) / 2
    area = mann_whitney_u / np.maximum(event_counts * other_counts, 1)
    is_extreme = np.maximum(area, 1 - area) >= _MIN_AGREEMENT
    return np.asarray(is_extreme & (np.minimum(event_counts, other_counts) >= _MIN_EVENT_COUNT))


def _test_correlation(ranks: Floats, duration_ranks: Floats) -> Mask:
    """Test, for each variable and duration, whether the rank correlation exceeds 0.9 in size."""
    is_known = ranks > 0
    counts = np.maximum(is_known.sum(axis=1, keepdims=True), 1)
    centred = is_known * (ranks - (counts + 1) / 2)
    duration_squares = is_known @ duration_ranks**2 - (is_known @ duration_ranks) ** 2 / counts
    variance_product = duration_squares * (centred**2).sum(axis=1, keepdims=True)
    is_correlated = (centred @ duration_ranks) ** 2 > 0.9**2 * variance_product + 1
    return np.asarray(is_correlated & (counts >= 2 * _MIN_EVENT_COUNT))
