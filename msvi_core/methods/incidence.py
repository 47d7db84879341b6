"""The observed cumulative incidence of a transition, by the values of one variable."""

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Ints
from msvi_core.methods.censoring import check_censoring
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT, pool_rare_levels
from msvi_core.methods.ranking.records import format_value
from msvi_core.methods.subgroups import MISSING_LABEL, to_levels
from msvi_core.methods.survival.aalen_johansen import (
    CENSORED,
    Spells,
    estimate_occupancy,
    make_time_grid,
)
from msvi_core.methods.survival.stay_indices import find_first_pieces

_MAX_CURVE_COUNT = 6
_MAX_NUMERIC_LEVELS = 4
_ORIGIN, _TARGET, _COMPETING = range(3)
_COLUMNS = ["group", "stays", "events", "time", "incidence", "low", "high"]


def cumulative_incidence(
    cohort: Cohort, transition: Transition, variable: str, *, censoring_confirmed: bool = False
) -> pd.DataFrame:
    """Estimate the fraction of stays that have ended in a transition, with other exits competing.

    Parameters
    ----------
    cohort : Cohort
        The patients' stays.
    transition : Transition
        Time counts from entering its origin.
    variable : str
        Stays are grouped by its value on entry: its levels or tertiles, and missing. A group of
        fewer than five patients is omitted.
    censoring_confirmed : bool
        Confirms that censored patients were not discharged.

    Returns
    -------
    DataFrame
        group, stays, events, time, incidence, low, high (95%). A curve ends with its follow-up.

    Raises
    ------
    DataError
        If a state or `variable` is unknown, if `variable` is limited to other states, or if
        discharge seems to be censored.
    """
    origin, target = transition
    if variable not in cohort.variables:
        raise DataError(f"{variable!r} is not one of the cohort's variables.")
    stay_indices = np.flatnonzero(cohort.stays["state"] == origin)
    if not len(stay_indices):
        raise DataError(f"No patient stays in a state named {origin!r}.")
    if target not in cohort.states:
        raise DataError(f"There is no state {target!r}. The states are {', '.join(cohort.states)}.")
    if variable not in cohort.list_variables_in(origin):
        raise DataError(f"{variable!r} is limited to other states, so it is unknown in {origin}.")
    check_censoring(cohort, censoring_confirmed)

    stays = cohort.stays.iloc[stay_indices]
    patient = stays["patient"].cat.codes.to_numpy(np.intp)
    # Rounded, so that equal durations tie whenever the stays began.
    durations = (stays["stop"] - stays["start"]).to_numpy(float).round(9)
    exits = np.select(
        [stays["next_state"].isna(), stays["next_state"] == target], [CENSORED, _TARGET], _COMPETING
    )
    grid = make_time_grid(durations)
    values = cohort.variables[variable].iloc[find_first_pieces(cohort, stay_indices)]
    groups = _group_values(values, patient)
    curves = []
    for code, label in [*enumerate(groups.categories), (-1, MISSING_LABEL)]:
        rows = np.flatnonzero(groups.codes == code)
        if len(pd.unique(patient[rows])) < MIN_PATIENT_COUNT:
            continue
        start = np.full(len(rows), -1.0)  # so that stays of length zero are at risk
        state, is_initial = np.full(len(rows), _ORIGIN), np.ones(len(rows), bool)
        spells = Spells(patient[rows], state, start, durations[rows], exits[rows], is_initial)
        occupancy = estimate_occupancy(spells, 3, grid)
        is_known = (grid <= spells.stop.max()) | (occupancy.probability[:, _ORIGIN] < 1e-9)
        estimates = np.array([occupancy.probability, *occupancy.compute_interval()])
        counts = len(rows), np.sum(exits[rows] == _TARGET)
        columns = [label, *counts, grid[is_known], *estimates[:, is_known, _TARGET]]
        curves.append(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))))
    return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=_COLUMNS)


def _group_values(values: pd.Series, patient: Ints) -> pd.Categorical:
    if values.dtype != "category" and values.nunique() > _MAX_NUMERIC_LEVELS:
        return _split_tertiles(values)
    return pool_rare_levels(to_levels(values), patient, _MAX_CURVE_COUNT)


def _split_tertiles(values: pd.Series) -> pd.Categorical:
    cuts = np.unique(np.nanquantile(values, [1 / 3, 2 / 3], method="inverted_cdf"))
    # Where a third or more share the maximum, as with SpO2, they form the last group.
    cuts = np.unique(np.minimum(cuts, values[values < values.max()].max()))
    names = [format_value(float(f"{cut:.6g}")) for cut in cuts]
    middle = [f"over {names[0]}, up to {names[1]}"] if len(cuts) == 2 else []
    labels = [f"up to {names[0]}", *middle, f"over {names[-1]}"]
    codes = np.where(values.isna(), -1, np.searchsorted(cuts, values))
    return pd.Categorical.from_codes(codes, labels)
