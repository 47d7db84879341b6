"""Time columns. Numbers are times as given; dates become days since the patient's start."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.paths import find_last_marked, mark_run_starts
from msvi_core.data.layouts.time_of_day import add_times_of_day
from msvi_core.data.layouts.time_units import convert_time_units
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.missing_codes import check_column_values
from msvi_core.data.parsing.cells import Floats, Ints, Mask, TextCells, expand_codes
from msvi_core.data.parsing.column import Column
from msvi_core.data.parsing.dates import (
    MICROSECONDS_PER_DAY,
    PLACEHOLDER_DATE_PATTERN,
    convert_numbers_to_dates,
)
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError

ROUNDING_TOLERANCE = 1e-7
"""The relative difference up to which two times of one patient are equal; it covers float32."""

_SERIAL_DATE_OF_1990 = 32_874


class TimeColumn(NamedTuple):
    """One column of times: numbers, or dates in microseconds; NaN if blank or infinite."""

    values: Floats
    is_invalid: Mask
    """The cells that hold something other than a time."""

    is_dated: bool = False
    is_utc: bool = False


TimeColumns = dict[str | None, TimeColumn]
"""Time columns by name. The key None gives a blank column, for a key that is not mapped."""


def read_times(
    table: Table, names: list[str | None], mapping: Mapping, audit: AuditLog
) -> TimeColumns:
    """Read the columns `names` in one unit, with their times of day and UTC offsets applied."""
    columns = {name: _read_time_column(table, name) for name in names if name is not None}
    serial_dates = {
        name: convert_numbers_to_dates(column.values, _SERIAL_DATE_OF_1990)
        for name, column in columns.items()
        if column.kind == "number"
    }
    if all(dates is not None for dates in serial_dates.values()):
        for name, dates in serial_dates.items():
            if dates is not None and table.get_hint(name).type != "number":
                columns[name] = replace(columns[name], kind="date", values=dates)
    if any(column.kind == "date" for column in columns.values()):
        columns |= add_times_of_day(table, columns, mapping, audit)
    columns |= convert_time_units(table, columns, mapping.time_unit, audit)
    has_offsets = all(c.utc_offsets is not None for c in columns.values() if c.kind == "date")
    row_count = len(table.row_numbers)
    times: TimeColumns = {None: TimeColumn(np.full(row_count, np.nan), np.zeros(row_count, bool))}
    for name, column in columns.items():
        is_invalid, is_dated = _mark_invalid_times(table, column), column.kind == "date"
        values = np.where(np.isinf(column.values) | is_invalid, np.nan, column.values)
        if has_offsets and column.utc_offsets is not None:
            values -= column.utc_offsets
        if is_dated and column.note:
            audit.report_column(name, Code.DATE_CONVERSION, description=column.note)
        times[name] = TimeColumn(values, is_invalid, is_dated, is_dated and has_offsets)
    numbers = [times[name].values for name in columns if not times[name].is_dated]
    for earlier, later in combinations(numbers, 2):
        np.copyto(later, earlier, where=_is_rounding_error(later, earlier))
    return times


def _read_time_column(table: Table, name: str) -> Column:
    column = table.get_column(name)
    if column.kind not in ("number", "date", "empty"):
        candidates = [table.get_column(name, "number"), table.get_column(name, "date")]
        column = min(candidates, key=lambda candidate: int(np.isnan(candidate.values).sum()))
        if np.isnan(column.values).all():
            raise DataError(
                f'Column "{name}" holds neither numbers nor dates, but values such as'
                f" {quote_values(table.get_text(name).values[:2].to_pylist())}. Choose a column of"
                " times."
            )
    check_column_values(table, column, is_time=True)
    return column


def _mark_invalid_times(table: Table, column: Column) -> Mask:
    is_invalid: Mask = column.values == -np.inf
    if isinstance(cells := table.get_cells(column.name), TextCells):
        means_never = cells.match_pattern("^(?i:no|none|never|inf)$")
        means_never |= cells.match_pattern(PLACEHOLDER_DATE_PATTERN) & (column.kind != "number")
        is_invalid |= np.isnan(column.values) & expand_codes(~means_never, cells.codes, False)
    return is_invalid if column.bound_mask is None else is_invalid | column.bound_mask


def _is_rounding_error(times: Floats, other_times: Floats) -> Mask:
    return np.asarray(np.abs(times - other_times) <= ROUNDING_TOLERANCE * np.abs(other_times))


def merge_rounded_times(patient: Ints, time: Floats) -> Floats:
    """Give one value to a patient's numeric times that differ only by rounding error."""
    if not (time % 1 > 0).any():
        return time
    order = np.lexsort((time, patient))
    ordered = time[order]
    is_new = mark_run_starts(patient[order]) | ~_is_rounding_error(ordered, np.roll(ordered, 1))
    merged = np.empty_like(time)
    merged[order] = ordered[find_last_marked(is_new)]
    return merged


def check_all_dated(times: TimeColumns) -> bool:
    """Return whether the columns hold dates; raise `DataError` if they mix dates and numbers."""
    names = {c.is_dated: name for name, c in times.items() if not np.isnan(c.values).all()}
    if len(names) > 1:
        raise DataError(
            f'Column "{names[True]}" holds dates, but "{names[False]}" holds numbers. Choose'
            " columns of one kind, or correct the type of one."
        )
    return True in names


def exclude_invalid_times(
    times: TimeColumns, audit: AuditLog, *, allow_negative: bool = False
) -> None:
    """Exclude the patients with a cell that is not a time, or is a negative number."""
    for name, column in times.items():
        audit.exclude_patients(column.is_invalid, name, Code.INVALID_TIME)
        if not (column.is_dated or allow_negative):
            audit.exclude_patients(column.values < 0, name, Code.NEGATIVE_TIME)


def align_dates(dates: Floats, timestamps: Floats, audit: AuditLog, rows: Ints) -> Floats:
    """Move each date without a time of day up to the matching timestamp of the same day."""
    is_moved = (dates % MICROSECONDS_PER_DAY == 0) & (timestamps > dates)
    is_moved &= timestamps < dates + MICROSECONDS_PER_DAY
    audit.record_rule(rows[is_moved], Code.DATE_ALIGNED)
    return np.where(is_moved, timestamps, dates)


def convert_to_elapsed(
    times: TimeColumns, mapping: Mapping, audit: AuditLog
) -> tuple[Floats, dict[str | None, Floats]]:
    """Return each row's start and each column's times as numbers, counted from a start date.

    For layouts in which `mapping.start` is the patient's start. A numeric start is a delayed
    entry, and is not subtracted.
    """
    origin = times[mapping.start]
    elapsed = {name: column.values for name, column in times.items()}
    dated_names = [name for name, c in times.items() if c.is_dated and name != mapping.start]
    if dated_names and not origin.is_dated:
        raise DataError(
            f'Column "{dated_names[0]}" holds dates, so each patient needs a date to count from.'
            f" Choose the date of admission as {describe_key('start')}."
        )
    if mapping.start is None:
        _check_not_calendar_days(elapsed)
    elif dated_names or not origin.is_dated:
        audit.exclude_patients(np.isnan(origin.values), mapping.start, Code.MISSING_START)
    rows = np.arange(len(origin.values))
    entry_names = {state.time for state in mapping.states if not state.final}
    for name in dated_names:
        for other in [mapping.start] if name in entry_names else [mapping.start, *dated_names]:
            aligned = align_dates(times[name].values, times[other].values, audit, rows)
            elapsed[name] = np.fmax(elapsed[name], aligned)
        elapsed[name] = (elapsed[name] - origin.values) / MICROSECONDS_PER_DAY
        audit.record_rule(rows, Code.DATES_TO_DAYS)
    start = origin.values if mapping.start and not origin.is_dated else np.zeros(len(rows))
    if mapping.start:
        elapsed[mapping.start] = start
    for name, time in elapsed.items():
        audit.exclude_patients(time < start, name, Code.TIME_BEFORE_START)
    return start, elapsed


def _check_not_calendar_days(times: dict[str | None, Floats]) -> None:
    filled = {name: time for name, time in times.items() if not np.isnan(time).all()}
    if not filled:
        return
    minimum, maximum = np.nanmin(list(filled.values())), np.nanmax(list(filled.values()))
    if minimum > max(10_000, maximum / 2):
        raise DataError(
            f'The times in "{next(iter(filled))}" all lie above {minimum:,.0f}, as dates written as'
            f" numbers do. Choose the column that they count from as {describe_key('start')}."
        )
