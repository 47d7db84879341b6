"""What a risk model keeps of each variable, and how it reads new patients' values."""

from dataclasses import dataclass
from math import floor, log10
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.parsing.levels import YES_NO_VALUES
from msvi_core.data.table import Table
from msvi_core.data.text import normalize_text
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT
from msvi_core.methods.ranking.records import ValueContrast
from msvi_core.text import format_count, format_list

# A number's distribution is kept as the means of these quantile bins, narrow in the tails.
_BIN_EDGES = np.array([0, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 1])
_WINSORISED_FRACTION = 0.005


@dataclass(frozen=True)
class Predictor:
    """A summary of one variable in the cohort. It names no level that few patients hold."""

    name: str
    label: str
    unit: str
    values: tuple[float | str, ...]
    """The levels, or some values that represent a number's distribution."""
    fractions: tuple[float, ...]
    typical: float | str
    """The median or the most common level."""
    limits: tuple[float, float] | None
    """From a number's fifth smallest to its fifth largest value, rounded; None for a category."""
    contrast: ValueContrast | None
    """The values that the transitions' hazard ratios compare, unless there are several levels."""
    known_in: tuple[str, ...]
    """The states in which it is recorded and counts."""
    missing_codes: tuple[str, ...] = ()

    def make_column(self, values: list[float | str]) -> pd.Series:
        """Return `values` typed like this variable's column of `Cohort.variables`."""
        return pd.Series(values, dtype=float if self.limits else "category")


class ValueProblem(NamedTuple):
    """The rows of a table whose value of `variable` the model cannot take as it is."""

    variable: str
    code: Literal["not_a_number", "unknown_level", "out_of_range"]
    rows: Bools

    @property
    def description(self) -> str:
        """What is wrong with the value, and what the model does with it."""
        return {
            "not_a_number": "is not a number, and counts as missing",
            "unknown_level": "is a level that the model has not seen, and counts as missing",
            "out_of_range": "is outside the cohort's range, so the prediction is less reliable",
        }[self.code]


class Distribution(NamedTuple):
    """The fields of `Predictor` that describe the values."""

    values: tuple[float | str, ...]
    fractions: tuple[float, ...]
    typical: float | str
    limits: tuple[float, float] | None


def summarise_distribution(column: pd.Series, patient: Ints) -> Distribution | None:
    """Summarise a column of `Cohort.variables`; None if nothing in it may be disclosed."""
    is_recorded = column.notna().to_numpy()
    recorded = column[is_recorded]
    if isinstance(column.dtype, pd.CategoricalDtype):
        holder_counts = (
            pd.Series(patient[is_recorded]).groupby(recorded.array, observed=True).nunique()
        )
        levels = holder_counts.index[holder_counts >= MIN_PATIENT_COUNT]
        counts = recorded.value_counts()[levels]
        if counts.empty:
            return None
        return Distribution(
            tuple(map(str, levels)), _normalise_counts(counts), str(counts.idxmax()), None
        )
    if len(pd.unique(patient[is_recorded])) < MIN_PATIENT_COUNT:
        return None
    ordered = np.sort(recorded.to_numpy(float))
    bounds = np.quantile(ordered, [_WINSORISED_FRACTION, 1 - _WINSORISED_FRACTION])
    digits = 1 - floor(log10(np.ptp(bounds) or np.ptp(ordered) or abs(ordered[0]) or 1))
    # The very extremes would each disclose one patient's value.
    trim = min(MIN_PATIENT_COUNT - 1, (len(ordered) - 1) // 2)
    ordered, scale = ordered.clip(ordered[trim], ordered[-1 - trim]), 10.0**digits
    low, high = np.floor(ordered[0] * scale + 1e-9), np.ceil(ordered[-1] * scale - 1e-9)
    limits = round(float(low / scale), digits), round(float(high / scale), digits)
    values, counts = np.unique(recorded.to_numpy(float), return_counts=True)
    typical = float(ordered[len(ordered) // 2])
    if len(values) >= len(_BIN_EDGES) or counts.min() < MIN_PATIENT_COUNT:
        starts = _choose_bin_starts(ordered, is_discrete=len(values) < len(_BIN_EDGES))
        counts = np.diff(starts, append=len(ordered))
        # Winsorising past an outer bin's median would erase the rare values of a sparse variable.
        medians = ordered[starts + counts // 2]
        winsorised = ordered.clip(min(bounds[0], medians[0]), max(bounds[1], medians[-1]))
        values = np.add.reduceat(winsorised, starts) / counts
        bin_digits = _choose_bin_digits(values, digits + 1)
        typical = round(typical, bin_digits[starts.searchsorted(len(ordered) // 2, "right") - 1])
        is_whole = (ordered == ordered.round()).all()
        values = values.round() if is_whole else np.array([*map(round, values, bin_digits)])
    return Distribution(tuple(values.tolist()), _normalise_counts(counts), typical, limits)


def read_predictors(
    table: Table, predictors: list[Predictor]
) -> tuple[pd.DataFrame, list[ValueProblem]]:
    """Return the columns of `table` that are `predictors`, typed as they were in the cohort."""
    present = [predictor for predictor in predictors if table.has_column(predictor.name)]
    codes = {p.name: p.missing_codes for p in present if p.missing_codes}
    table = table.apply_corrections({}, codes) if codes else table
    columns, problems = {}, []
    for predictor in present:
        name = predictor.name
        if table.get_column(name).measurements is not None:
            raise DataError(
                f"{name!r} holds timed measurements, and a prediction needs the one value that is"
                " known at its start. Give a table with one row per patient."
            )
        if predictor.limits is None:
            columns[name], is_unknown = _read_levels(table, predictor)
            problems.append(ValueProblem(name, "unknown_level", is_unknown))
            continue
        column = table.get_column(name, "number")
        if column.ambiguity:
            raise column.ambiguity
        is_invalid = np.isinf(column.values)
        if column.invalid_mask is not None:
            is_invalid |= column.invalid_mask
        values = columns[name] = np.where(is_invalid, np.nan, column.values)
        is_outside = (values < predictor.limits[0]) | (values > predictor.limits[1])
        problems.append(ValueProblem(name, "not_a_number", is_invalid))
        problems.append(ValueProblem(name, "out_of_range", is_outside))
    frame = pd.DataFrame(columns, pd.RangeIndex(len(table.row_numbers)))
    return frame, [problem for problem in problems if problem.rows.any()]


def describe_problems(problems: list[ValueProblem]) -> str:
    """Return one sentence for each kind of problem, naming the variables and counting the rows."""
    by_description: dict[str, list[str]] = {}
    for problem in problems:
        rows = format_count(int(problem.rows.sum()), "row")
        by_description.setdefault(problem.description, []).append(f"{problem.variable} ({rows})")
    return " ".join(
        f"A value of {format_list(variables)} {description}."
        for description, variables in by_description.items()
    )


def _choose_bin_starts(ordered: Floats, is_discrete: bool) -> Ints:
    """The first index of each value or quantile bin, with bins of too few patients merged.

    Equal values share a bin, so a mostly-zero variable's zeros do not dilute its other values.
    """
    candidates = np.unique(ordered, return_index=True)[1]
    if not is_discrete:
        quantile_indices = (_BIN_EDGES[:-1] * len(ordered)).astype(int)
        candidates = candidates[abs(candidates - quantile_indices[:, None]).argmin(axis=1)]
    starts = [0]
    for index in candidates.tolist():
        if starts[-1] + MIN_PATIENT_COUNT <= index <= len(ordered) - MIN_PATIENT_COUNT:
            starts.append(index)
    return np.array(starts)


def _choose_bin_digits(means: Floats, min_digits: int) -> list[int]:
    """The decimal places that keep each bin's mean apart from its neighbours'."""
    gaps = np.diff(means, prepend=-np.inf, append=np.inf)
    digits = np.maximum(-np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:]) / 3)), min_digits)
    return [int(count) for count in digits]


def _read_levels(table: Table, predictor: Predictor) -> tuple[pd.Categorical, Bools]:
    """Match cells to levels in any case, and 1, Y or TRUE to "yes"; also flag the unmatched."""
    names, codes = table.get_levels(predictor.name)
    index = {normalize_text(str(level)): code for code, level in enumerate(predictor.values)}
    if index.keys() <= {"no", "yes"}:
        index = {
            word: index.get(("no", "yes")[answer], -1) for word, answer in YES_NO_VALUES.items()
        }
    matched = np.array([*(index.get(normalize_text(name), -1) for name in names), -1])[codes]
    return pd.Categorical.from_codes(matched, predictor.values), (matched < 0) & (codes >= 0)


def _normalise_counts(counts: Floats | Ints | pd.Series) -> tuple[float, ...]:
    return tuple((np.asarray(counts) / np.sum(counts)).round(5).tolist())
