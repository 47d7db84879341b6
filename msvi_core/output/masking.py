"""Removal of rare levels' names, such as one patient's occupation, and of small counts."""

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.methods.disclosure import (
    MIN_PATIENT_COUNT,
    find_suppressed_cells,
    format_suppressed_count,
    pool_rare_levels,
)
from msvi_core.methods.ranking.records import Condition, ValueContrast, format_pattern
from msvi_core.result import Result

RARE_LEVEL = f"a level of fewer than {MIN_PATIENT_COUNT} patients"

_VARIABLE_KEYS = ["origin", "target", "variable"]
PERIOD_KEYS = [*_VARIABLE_KEYS, "period_start"]
"""The rows of a Cox table that share these values divide the same patients."""

RareLevels = Mapping[str, Set[str]]
"""The levels that must not be named, by variable."""


def find_rare_levels(cohort: Cohort) -> RareLevels:
    """Return the levels, other than yes and no, that fewer than `MIN_PATIENT_COUNT` hold."""
    patient_codes = cohort.stays["patient"].cat.codes.to_numpy()[cohort.pieces["stay"]]
    rare_levels = {}
    for name, values in cohort.variables.select_dtypes("category").items():
        levels = values.cat.categories
        common = pool_rare_levels(values, patient_codes, len(levels)).categories
        if rare := set(levels) - set(common) - {"no", "yes"}:
            rare_levels[name] = rare
    return rare_levels


def mask_result(result: Result, rare_levels: RareLevels) -> Result:
    """Return `result` with `RARE_LEVEL` for each of `rare_levels`, and without their effects."""
    if not rare_levels:
        return result
    effects, notes = result.effects, result.notes
    conditions = [
        tuple(_mask_condition(condition, rare_levels) for condition in conditions)
        for conditions in result.interactions["conditions"]
    ]
    interactions = result.interactions.assign(
        conditions=pd.Series(conditions, result.interactions.index, object),
        pattern=list(map(format_pattern, conditions, result.interactions["raises"])),
    )
    is_rare_group = _flag_rare_levels(notes["group_variable"], notes["level"], rare_levels)
    return replace(
        result,
        importance=mask_contrasts(result.importance, rare_levels),
        time_effects=mask_contrasts(result.time_effects, rare_levels),
        sign_reversals=mask_contrasts(result.sign_reversals, rare_levels),
        effects=effects[~_flag_rare_levels(effects["variable"], effects["level"], rare_levels)],
        interactions=interactions,
        notes=notes[~is_rare_group],
    )


def mask_contrasts(table: pd.DataFrame, rare_levels: RareLevels) -> pd.DataFrame:
    """Return `table`, which has the contrast columns, with `RARE_LEVEL` for each rare level."""
    table = table.copy()
    for column in ("contrast_level", "reference_level"):
        is_rare = _flag_rare_levels(table["variable"], table[column], rare_levels)
        if is_rare.any():
            table.loc[is_rare, column] = RARE_LEVEL
            contrasts = map(ValueContrast.from_row, table[is_rare].itertuples())
            table.loc[is_rare, "contrast"] = list(map(str, contrasts))
    return table


def mask_cox_levels(table: pd.DataFrame, rare_levels: RareLevels) -> pd.DataFrame:
    """Return a table of Cox hazard ratios with `RARE_LEVEL` for each rare level."""
    table = table.copy()
    for column in ("level", "reference"):
        is_rare = _flag_rare_levels(table["variable"], table[column], rare_levels)
        if is_rare.any():
            table.loc[is_rare, column] = RARE_LEVEL
            contrasts = map(ValueContrast, table["level"][is_rare], table["reference"][is_rare])
            table.loc[is_rare, "contrast"] = list(map(str, contrasts))
    return table


def mask_subgroups(comparison: SubgroupComparison, rare_levels: RareLevels) -> SubgroupComparison:
    """Return `comparison` without the names of rare levels, as subgroups or in contrasts."""
    table = mask_cox_levels(comparison.hazard_ratios, rare_levels)
    is_rare = table["subgroup"].isin(rare_levels.get(comparison.variable, ()))
    table["subgroup"] = table["subgroup"].mask(is_rare, RARE_LEVEL)
    return replace(comparison, hazard_ratios=table)


def suppress_level_counts(hazard_ratios: pd.DataFrame) -> pd.DataFrame:
    """Return `CoxCompanion.hazard_ratios` with a mark in place of each count to hide."""
    names = ["events", "patients", "reference_events", "reference_patients"]
    counts = hazard_ratios[names].to_numpy(float)
    cells = np.full(counts.shape, np.nan, object)
    for rows in _list_variable_rows(hazard_ratios):
        if np.isnan(counts[rows[0, 0], 2]):  # A number's contrasts repeat one pair of counts.
            cells[rows, :2] = _suppress_counts(counts[rows[:1], :2])
        else:
            marked = _suppress_counts(np.vstack([counts[rows, :2], counts[rows[:1], 2:]]))
            cells[rows, :2], cells[rows, 2:] = marked[:-1], marked[-1]
    return hazard_ratios.assign(**_name_columns(names, cells, hazard_ratios))


def suppress_subgroup_counts(hazard_ratios: pd.DataFrame) -> pd.DataFrame:
    """Return `SubgroupComparison.hazard_ratios` with a mark in place of each count to hide."""
    names = ["events", "patients"]
    counts = hazard_ratios[names].to_numpy(float)
    cells = np.full(counts.shape, np.nan, object)
    for rows in _list_variable_rows(hazard_ratios):
        for part in (rows[:1], rows[1:]):  # All patients, then the subgroups.
            cells[part] = _suppress_counts(counts[part])
    return hazard_ratios.assign(**_name_columns(names, cells, hazard_ratios))


def format_masked_count(count: float | str) -> str:
    """Return a count of a suppressed table as text; the mark of a hidden one stays as it is."""
    return count if isinstance(count, str) else f"{count:,.0f}"


def _list_variable_rows(table: pd.DataFrame) -> list[Ints]:
    """Return the indices of each variable's rows with counts, as (level or subgroup, period)."""
    rows = table.reset_index(drop=True).dropna(subset="patients")
    return [
        np.column_stack([part.index for _, part in group.groupby("period_start", dropna=False)])
        for _, group in rows.groupby(_VARIABLE_KEYS)
    ]


def _suppress_counts(counts: Floats) -> NDArray[np.object_]:
    """Mark the cells to hide among (part, period, events or patients).

    A reader can know each period's totals, and each part's total of events from Table 1.
    """
    events, patients = counts.astype(int).transpose(2, 0, 1)
    by_period = [find_suppressed_cells(column[None])[0] for column in patients.T]
    is_hidden = np.dstack([find_suppressed_cells(events), np.column_stack(by_period)])
    cells = counts.astype(int).astype(object)
    cells[is_hidden] = [format_suppressed_count(count) for count in cells[is_hidden]]
    return cells


def _name_columns(
    names: list[str], cells: NDArray[np.object_], table: pd.DataFrame
) -> dict[str, pd.Series]:
    return {name: pd.Series(cells[:, k], table.index, object) for k, name in enumerate(names)}


def _flag_rare_levels(
    variables: pd.Series, levels: pd.Series, rare_levels: RareLevels
) -> pd.Series:
    pairs = zip(variables, levels, strict=True)
    flags = [level in rare_levels.get(variable, ()) for variable, level in pairs]
    return pd.Series(flags, variables.index, bool)


def _mask_condition(condition: Condition, rare_levels: RareLevels) -> Condition:
    is_rare = condition.value in rare_levels.get(condition.variable, ())
    return condition._replace(value=RARE_LEVEL) if is_rare else condition
