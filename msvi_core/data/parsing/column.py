"""A typed column, and checks on its name and values."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from msvi_core.data.parsing.cells import (
    Floats,
    Ints,
    Mask,
    format_number,
)
from msvi_core.data.parsing.measurement_array import MeasurementArray
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.text import matches_topic, remove_topic_words

Kind = Literal["number", "yes/no", "category", "date", "text", "empty"]

_MISSING_CODES = [9, 77, 88, 98, 99, 99.9, 777, 888, 997, 998, 999, 999.9, 8888, 9998, 9999, 99999]
_MISSING_CODES += [99.99, 999.99, 9999.9, 999999, 9999999]
_MISSING_CODES += [-1, *(-code for code in _MISSING_CODES)]


class Measurements(NamedTuple):
    """A column of timed measurements: the `array`, and the typed `results` of its store."""

    array: MeasurementArray
    results: "Column"


@dataclass(frozen=True, eq=False)
class Column:
    """A typed column.

    Attributes
    ----------
    name : str
        Its name in the table.
    kind : str
        Its type.
    values : ndarray of float
        Numbers, dates in microseconds, or indices in `levels`; NaN if missing.
    levels : tuple of str
        The levels of a category, with the reference first.
    invalid_mask : ndarray of bool or None
        Cells of another type, which were parsed as missing.
    bound_mask : ndarray of bool or None
        Cells such as <0.5, which were parsed as the bound.
    utc_offsets : ndarray of float or None
        Each timestamp's offset from UTC in microseconds, if the column states them.
    unit : str
        The unit written after the numbers.
    note : str
        A sentence on any conversion that was applied.
    ambiguity : NeedsChoice or None
        The error to raise if the column is used before the user resolves it.
    measurements : Measurements or None
        Set for timed measurements. `values` is then each row's earliest result, which describes
        the column but must not enter a model: it may postdate the start of the stay.
    """

    name: str
    kind: Kind
    values: Floats
    levels: tuple[str, ...] = ()
    invalid_mask: Mask | None = None
    bound_mask: Mask | None = None
    utc_offsets: Floats | None = None
    unit: str = ""
    note: str = ""
    ambiguity: NeedsChoice | None = None
    measurements: Measurements | None = None

    def take_rows(self, rows: Ints | Mask) -> "Column":
        """Return this column restricted to `rows`, with its type and levels unchanged."""

        def take_mask(mask: Mask | None) -> Mask | None:
            return mask[rows] if mask is not None and mask[rows].any() else None

        timed = self.measurements
        return replace(
            self,
            values=self.values[rows],
            invalid_mask=take_mask(self.invalid_mask),
            bound_mask=take_mask(self.bound_mask),
            utc_offsets=None if self.utc_offsets is None else self.utc_offsets[rows],
            measurements=timed and Measurements(timed.array[rows], timed.results),
        )


def is_id_name(name: str) -> bool:
    """Return whether the column `name` denotes an identifier of patients or records."""
    if matches_topic(name, "id"):
        return True
    return matches_topic(name, "person") and not remove_topic_words(name, "person", "number")


def detect_missing_code(column: Column) -> str | None:
    """Return an extreme value of `column`, such as 999, that is probably a code for missing."""
    if column.kind != "number":
        return None
    values = column.measurements.results.values if column.measurements else column.values
    for code in (np.fmax.reduce(values), np.fmin.reduce(values)):
        if code in _MISSING_CODES:
            related = [other for other in _MISSING_CODES if abs(other) >= 0.75 * abs(code)]
            others = values[np.isfinite(values) & ~np.isin(values, code if code == -1 else related)]
            if len(others) > 2 and _is_outside_range(code, others.min(), others.max()):
                return format_number(code)
    return None


def _is_outside_range(code: float, low: float, high: float) -> bool:
    """Return whether `code` is implausible as a measurement beside values in [`low`, `high`]."""
    if code == -1:
        return low >= 0 and high > 5
    if code == 9:
        return low >= 0 and high <= 2
    return (code < 0 <= low) or abs(code) > 2 * max(high, -low)


def describe_suspect_values(column: Column) -> str | None:
    """Return a sentence on values of `column` that may not be measurements, or None."""
    if code := detect_missing_code(column):
        return f"{code} looks like a code for missing; if it is, list it as one."
    values = column.values
    if column.kind == "number" and 36_000 < np.fmax.reduce(values) < 50_000:
        serials = values[values > 1000]
        if serials.min() > 36_000 and len(serials) < (values < 32).sum():
            return (
                f"{format_number(serials.min())} looks like a number such as 1.5 that a spreadsheet"
                " converted to a date; if it is, export the column again."
            )
    return None
