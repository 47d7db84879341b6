"""The baseline table (Table 1): the patients' values at the start of follow-up, by group."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.disclosure import (
    MIN_PATIENT_COUNT,
    SUPPRESSED_MARK,
    find_suppressed_cells,
    format_suppressed_count,
    pool_rare_levels,
)
from msvi_core.methods.survival.stay_indices import find_first_and_last_stays, find_first_pieces
from msvi_core.text import format_list

NOTE = (
    "Values at the start of follow-up: median (interquartile range), or n (%) of the patients with"
    f" a value. Counts below {MIN_PATIENT_COUNT} read '<{MIN_PATIENT_COUNT}', rare levels and"
    " groups are pooled, and a dash hides the quartiles of few patients and any count that would"
    " reveal a small one."
)
MAX_GROUPS = 8
"""The largest number of levels that a grouping variable may have."""

_MAX_LEVELS = 12
_MIN_COUNT_FOR_QUARTILES = 2 * MIN_PATIENT_COUNT
_YES_NO = ["no", "yes"]


def baseline_table(
    cohort: Cohort, variables: Sequence[str] | None = None, group_by: str | None = None
) -> pd.DataFrame:
    """Summarise each patient's first values, overall and by group, with small counts suppressed.

    Parameters
    ----------
    cohort : Cohort
    variables : sequence of str, optional
        The variables to list, in order. Default: all.
    group_by : str, optional
        A variable with at most `MAX_GROUPS` levels. Default: how follow-up ended.

    Returns
    -------
    DataFrame
        Text, in the columns variable, level, 'All patients' and each group (both with their
        sizes), and 'Missing'. A number has no level, and a yes/no variable only its 'yes' row.
    """
    check_baseline_options(cohort, variables, group_by)
    first_stays, last_stays = find_first_and_last_stays(cohort)
    piece_indices = find_first_pieces(cohort, first_stays)
    if group_by is None:
        groups, titles = _group_by_outcome(cohort, last_stays)
    else:
        groups, titles = _group_by_variable(cohort.variables[group_by].array.take(piece_indices))
    group_codes, groups = np.unique(_pool_small_groups(groups, len(titles)), return_inverse=True)
    titles = [[*titles, "Other"][code] for code in group_codes]
    members = [np.flatnonzero(groups == code) for code in range(len(titles))]

    keys: list[tuple[str, str | None]] = []
    rows = []
    for name in cohort.variables.columns if variables is None else dict.fromkeys(variables):
        if name == group_by:
            continue
        values = cohort.variables[name].array.take(piece_indices)
        missing = _format_missing_count(int(values.isna().sum()))
        for level, cells in _summarise_variable(values, groups, members):
            keys.append((name, level))
            rows.append([*cells, missing])
            missing = ""
    sizes = [len(groups), *map(len, members)]
    headings = [f"{t} (n = {n:,})" for t, n in zip(["All patients", *titles], sizes, strict=True)]
    index = pd.MultiIndex.from_tuples(keys, names=["variable", "level"])
    table = pd.DataFrame(rows, index, [*headings, "Missing"])
    return (table.iloc[:, [0, -1]] if len(titles) == 1 else table).reset_index()


def list_baseline_groupings(cohort: Cohort) -> list[str]:
    """Return the variables that `baseline_table` accepts as `group_by`."""
    return [name for name in cohort.variables if _is_grouping(cohort.variables[name])]


def check_baseline_options(
    cohort: Cohort, variables: Sequence[str] | None, group_by: str | None
) -> None:
    """Raise a `DataError` unless `baseline_table` accepts `variables` and `group_by`."""
    names = [*(variables or ()), *filter(None, [group_by])]
    if unknown := [repr(name) for name in names if name not in cohort.variables]:
        raise DataError(f"Table 1 names {format_list(unknown)}, which the cohort's variables lack.")
    if group_by is not None and not _is_grouping(cohort.variables[group_by]):
        raise DataError(
            f"Table 1 can be grouped by a variable with 2 to {MAX_GROUPS} levels; {group_by!r} has"
            f" {cohort.variables[group_by].nunique():,}."
        )


def _is_grouping(values: pd.Series) -> bool:
    # The first rows rule out most numbers without a pass over the whole column.
    return bool(values[:1000].nunique() <= MAX_GROUPS and 2 <= values.nunique() <= MAX_GROUPS)


def _group_by_outcome(cohort: Cohort, last_stays: Ints) -> tuple[Ints, list[str]]:
    """Return each patient's group code by how follow-up ended, and the groups' titles."""
    codes = cohort.stays["next_state"].cat.codes.to_numpy(np.intp)[last_stays]
    return np.where(codes < 0, len(cohort.states), codes), [*cohort.states, "Censored"]


def _group_by_variable(values: pd.api.extensions.ExtensionArray) -> tuple[Ints, list[str]]:
    """Return each patient's group code by their value, and the groups' titles."""
    levels = _pool_levels(values)
    codes = levels.codes.astype(np.intp)
    return np.where(codes < 0, len(levels.categories), codes), [*levels.categories, "Unknown"]


def _pool_small_groups(groups: Ints, pooled_code: int) -> Ints:
    """Give the smallest groups `pooled_code`, until no group is below `MIN_PATIENT_COUNT`."""
    sizes = np.bincount(groups)
    pooled: list[int] = []
    for group in (group for group in np.argsort(sizes, kind="stable") if sizes[group]):
        if sizes[group] >= MIN_PATIENT_COUNT and not 0 < sizes[pooled].sum() < MIN_PATIENT_COUNT:
            break
        pooled.append(group)
    return np.where(np.isin(groups, pooled), pooled_code, groups)


def _pool_levels(values: pd.api.extensions.ExtensionArray) -> pd.Categorical:
    """Return `values`, one per patient, as a categorical whose rare levels are pooled."""
    if not isinstance(values, pd.Categorical):
        codes, numbers = pd.factorize(values.to_numpy(), sort=True)
        values = pd.Categorical.from_codes(codes, [str(x).removesuffix(".0") for x in numbers])
    if list(values.categories) == _YES_NO:
        return values
    return pool_rare_levels(pd.Series(values), np.arange(len(values)), _MAX_LEVELS)


def _summarise_variable(
    values: pd.api.extensions.ExtensionArray, groups: Ints, members: Sequence[Ints]
) -> Iterator[tuple[str | None, list[str]]]:
    """Yield (level, cells) for each row of one variable; the first cell is for all patients."""
    if not isinstance(values, pd.Categorical):
        numbers = values.to_numpy()
        if np.any((numbers > np.fmin.reduce(numbers)) & (numbers < np.fmax.reduce(numbers))):
            yield None, _format_quartiles([numbers, *(numbers[rows] for rows in members)])
            return
    levels, group_count = _pool_levels(values), len(members)
    is_recorded = levels.codes >= 0
    cell_indices = levels.codes[is_recorded].astype(np.intp) * group_count + groups[is_recorded]
    counts = np.bincount(cell_indices, minlength=len(levels.categories) * group_count)
    counts = counts.reshape(-1, group_count)
    counts = np.column_stack([counts.sum(axis=1), counts])
    rows = zip(levels.categories, counts, find_suppressed_cells(counts), strict=True)
    if not len(counts):
        yield None, [SUPPRESSED_MARK] * (group_count + 1)
    for level, row, is_hidden in list(rows)[list(levels.categories) == _YES_NO :]:
        yield level, list(map(_format_level_count, row, counts.sum(axis=0), is_hidden))


def _format_level_count(count: int, total: int, is_hidden: bool) -> str:
    if is_hidden:
        return format_suppressed_count(count)
    return f"{count:,} ({count / total:.1%})" if count else "0"


def _format_missing_count(count: int) -> str:
    return format_suppressed_count(count) if 0 < count < MIN_PATIENT_COUNT else f"{count:,}"


def _format_quartiles(samples: list[Floats]) -> list[str]:
    """Format each sample's median and quartiles, to two digits of the first sample's spread."""
    quartiles = np.array([_compute_quartiles(sample) for sample in samples])
    low, median, high = np.nan_to_num(quartiles[0])
    decimals = max(0, 1 - int(np.floor(np.log10(high - low or abs(median) or 1))))
    if not np.nansum(np.round(quartiles, decimals) % 1):
        decimals = 0
    return [
        SUPPRESSED_MARK
        if np.isnan(median)
        else f"{median:z,.{decimals}f} ({low:z,.{decimals}f} to {high:z,.{decimals}f})"
        for low, median, high in quartiles
    ]


def _compute_quartiles(values: Floats) -> Floats:
    """Return the three quartiles of the recorded `values`; NaN if they are too few to show."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < _MIN_COUNT_FOR_QUARTILES:
        return np.full(3, np.nan)
    # Equal to np.quantile, whose overhead would dominate a table of thousands of variables.
    positions = np.array([0.25, 0.5, 0.75]) * (len(ordered) - 1)
    return np.asarray(np.interp(positions, np.arange(len(ordered)), ordered))
