"""Conversion of a table of timed measurements to one column of series per test."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.combining.measurement_layout import (
    MeasurementLayout,
    find_label_column,
    get_time_column,
    is_report_time,
)
from msvi_core.data.join import JoinKey, JoinNames, get_joined_name, match_table_ids, report_join
from msvi_core.data.metadata import NamedTable, Problem
from msvi_core.data.parsing.cells import (
    Cells,
    Floats,
    Ints,
    Mask,
    TextCells,
    expand_codes,
    take_cells,
)
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.parsing.measurement_array import MeasurementArray, MeasurementStore
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError
from msvi_core.text import format_count

MAX_TESTS = 200
"""The number of tests, by descending number of results, that become columns."""

_MIN_BACKWARD_FRACTION = 0.75


class _Times(NamedTuple):
    """Each row's latest time, as in `MeasurementStore`, and its earliest if it has several."""

    values: Floats
    is_coarse: Mask
    is_dated: bool
    unit: str = ""
    utc_offsets: Floats | None = None
    earliest: Floats | None = None


class _Test(NamedTuple):
    """One variable: its results are `cells` at `rows`, sorted by subject and then by time."""

    name: str
    unit: str
    cells: Cells
    rows: Ints


def join_measurements(
    main_frame: pd.DataFrame,
    source: NamedTable,
    table: Table,
    layout: MeasurementLayout,
    key: JoinKey,
    names: JoinNames,
    test_labels: dict[str, str],
) -> pd.DataFrame:
    """Return `main_frame` with one `MeasurementArray` column per test in `source`.

    `table` is the caller's view of `source`, whose ids are already encoded. `key` links the tables,
    `names` words the messages, and `test_labels` names tests by code.
    """
    main = Table.from_frame(main_frame)
    match = match_table_ids(main, table, key, names)
    subjects = match.other_ids.codes
    times = _read_times(table, layout.times, source)
    is_matched = expand_codes(~match.unused_mask, subjects, False)
    rows = np.flatnonzero(is_matched & np.isfinite(times.values))
    warnings = []
    if untimed_count := int(is_matched.sum()) - len(rows):
        count = format_count(untimed_count, "row")
        warnings.append(f"{names.other}: {count} without a readable time could not be used.")
    if layout.test and (unnamed_count := int((table.get_text(layout.test).codes[rows] < 0).sum())):
        count = format_count(unnamed_count, "row")
        warnings.append(f'{names.other}: {count} skipped: "{layout.test}" is blank or NA.')
    tests = list(_split_tests(table, layout, _sort_rows(rows, subjects, times), test_labels))
    if _is_newest_first(tests, subjects, times.values):
        rows = _sort_rows(rows[::-1], subjects, times)
        tests = list(_split_tests(table, layout, rows, test_labels))
    if not tests:
        raise DataError(f"{names.other} has no result with a time for the ids of {names.main}.")
    tests.sort(key=lambda test: (-len(test.rows), test.name))
    if omitted := [test.name for test in tests[MAX_TESTS:]]:
        count = format_count(len(omitted), "rare test")
        warnings.append(f"{names.other}: {count} not used: {quote_values(omitted)}.")
    main_subjects = expand_codes(match.indices, match.main_ids.codes, -1)
    columns, units, labels = {}, {}, {}
    for test in sorted(tests[:MAX_TESTS], key=lambda test: test.name.casefold()):
        name = get_joined_name(main, test.name, names.suffix)
        counts = np.bincount(subjects[test.rows], minlength=len(match.other_ids.values))
        store = MeasurementStore(
            bounds=np.append(0, counts[counts > 0].cumsum()),
            times=times.values[test.rows],
            cells=take_cells(test.cells, test.rows),
            is_coarse=times.is_coarse[test.rows],
            is_dated=times.is_dated,
            time_name=layout.times[0],
            time_unit=times.unit,
            utc_offsets=None if times.utc_offsets is None else times.utc_offsets[test.rows],
        )
        store_subjects = np.where(counts > 0, np.cumsum(counts > 0) - 1, -1).astype(np.int32)
        columns[name] = MeasurementArray(store, expand_codes(store_subjects, main_subjects, -1))
        units[name], labels[name] = test.unit, table.labels.get(test.name)
    metadata = main.metadata.merge_with(table.metadata, names.other, {})
    metadata = metadata.replace(
        units=metadata.units | {name: unit for name, unit in units.items() if unit},
        labels=metadata.labels | {name: label for name, label in labels.items() if label},
    )
    timing = " and ".join(f'"{name}"' for name in layout.times)
    note = (
        f"{names.other} holds timed measurements of {format_count(len(columns), 'variable')},"
        f" known from {'the latest of ' * (len(layout.times) > 1)}{timing}."
    )
    problems = [Problem(None, None, None, text, "rows skipped") for text in warnings]
    metadata = metadata.add_records([note, *warnings], problems)
    joined = pd.concat([main_frame, pd.DataFrame(columns, index=main_frame.index)], axis=1)
    return report_join(metadata, match, names, "measurements").attach_to(joined)


def read_test_labels(table: Table, test_column: str) -> dict[str, str]:
    """Return the names of tests by their codes in `test_column`; empty if `table` has none."""
    if not table.has_column(test_column):
        return {}
    others = [name for name in table.names if name != table.resolve_name(test_column)]
    if (label_column := find_label_column(others)) is None:
        return {}
    codes, labels = table.get_text(test_column), table.get_text(label_column)
    if not codes.match_pattern(r"^[-\d.]+$").all():
        return {}
    label_codes = np.full(len(codes.values) + 1, -1)
    is_labelled = labels.codes >= 0
    label_codes[codes.codes[is_labelled]] = labels.codes[is_labelled]
    texts = labels.values.to_pylist()
    pairs = zip(codes.values.to_pylist(), label_codes, strict=False)
    return {code: texts[index] for code, index in pairs if index >= 0}


def _read_times(table: Table, names: list[str], source: NamedTable) -> _Times:
    """Return each row's latest time among the columns `names`."""
    columns = [get_time_column(table, name) for name in names]
    for column in columns:
        if column.ambiguity:
            raise column.ambiguity.with_source(source.file_name, source.reading.sheet)
        if column.kind not in ("date", "number", "yes/no"):
            raise DataError(
                f'Column "{column.name}" of "{source.name}" holds neither dates nor numbers. Choose'
                " another time column."
            )
    if columns[0].kind != "date":
        values = columns[0].values
        is_whole = not np.nan_to_num(np.modf(values)[0]).any()
        return _Times(values, np.full(len(values), is_whole), False, columns[0].unit)
    timestamps = [
        table.get_timestamps(c.name) if c.name in table.time_of_day_columns else c.values
        for c in columns
    ]
    values, offsets = timestamps[0], columns[0].utc_offsets
    for column, other_values in zip(columns[1:], timestamps[1:], strict=True):
        is_later = (other_values > values) | np.isnan(values)
        values = np.where(is_later, other_values, values)
        if offsets is not None and column.utc_offsets is not None:
            offsets = np.where(is_later, column.utc_offsets, offsets)
    is_coarse = _mark_date_only(names, timestamps, values)
    earliest = np.fmin.reduce(timestamps) if len(timestamps) > 1 else None
    return _Times(values, is_coarse, True, "", offsets, earliest)


def _mark_date_only(names: list[str], timestamps: list[Floats], latest: Floats) -> Mask:
    """Mark the rows whose `latest` time is a date, or on the day of a report that has only a date.

    Midnight counts as a date: spreadsheets and databases store the two alike. A column holds
    reports if its name says so, or if it tends to fall on later days than another.
    """
    days = [np.floor(values / MICROSECONDS_PER_DAY) for values in timestamps]
    reported = np.full(len(latest), np.nan)
    for name, values, day in zip(names, timestamps, days, strict=True):
        if is_report_time(name) or any((day > other).sum() > (day < other).sum() for other in days):
            reported = np.fmax(reported, values)
    day_starts = np.fmax.reduce(days) * MICROSECONDS_PER_DAY
    return np.asarray((latest == day_starts) | (reported == day_starts))


def _sort_rows(rows: Ints, subjects: Ints, times: _Times) -> Ints:
    """Sort by subject, latest time and earliest time. Ties keep the order of `rows`."""
    # Sorting packed keys, and then times that are already grouped, stays within the CPU's cache.
    keys = subjects[rows].astype(np.int64) << 32 | np.arange(len(rows))
    keys.sort()
    rows = rows.take(keys & 0xFFFFFFFF)
    pairs = np.empty(len(rows), complex)  # Complex numbers sort by the real part first.
    pairs.real = keys >> 32
    for values in (times.earliest, times.values):
        if values is not None:
            pairs.imag = values[rows]
            rows = rows[np.argsort(pairs, kind="stable")]
    return rows


def _is_newest_first(tests: list[_Test], subjects: Ints, times: Floats) -> bool:
    """Return whether the file lists nearly all later results of a test above the earlier ones."""
    step_count = backward_count = 0
    for test in tests:
        is_step = (np.diff(subjects[test.rows]) == 0) & (np.diff(times[test.rows]) > 0)
        step_count += int(is_step.sum())
        backward_count += int((is_step & (np.diff(test.rows) < 0)).sum())
    return backward_count > _MIN_BACKWARD_FRACTION * step_count


def _split_tests(
    table: Table, layout: MeasurementLayout, rows: Ints, test_labels: dict[str, str]
) -> Iterator[_Test]:
    """Yield the tests that have a result in `rows`. Each unit of a test is its own variable."""
    if layout.test is None:
        for name in layout.values:
            cells = table.get_cells(name)
            if len(present := rows[_mark_present(cells)[rows]]):
                yield _Test(name, table.units.get(name, ""), cells, present)
        return
    cells = table.get_cells(layout.values[0])
    if isinstance(cells, TextCells):  # Each test is typed from its own results.
        cells = replace(cells, is_categorical=False, is_ordered=False)
    codes, test_indices = table.get_levels(layout.test)
    rows = rows[(_mark_present(cells) & (test_indices >= 0))[rows]]
    # A narrow integer type makes NumPy's stable sort a radix sort.
    rows = rows[
        np.argsort(test_indices[rows].astype(np.min_scalar_type(len(codes))), kind="stable")
    ]
    bounds = np.bincount(test_indices[rows], minlength=len(codes)).cumsum()
    labels = [test_labels.get(code, code) for code in codes]
    label_counts = Counter(label.casefold() for label in labels)
    units = table.get_levels(layout.unit) if layout.unit else None
    for code, label, test_rows in zip(codes, labels, np.split(rows, bounds[:-1]), strict=True):
        if not len(test_rows):
            continue
        name = label if label_counts[label.casefold()] == 1 else f"{label} ({code})"
        if name.isdigit():
            name = f"{layout.test} {name}"
        unit_codes = units.codes[test_rows] if units else np.full(1, -1)
        distinct = np.unique(unit_codes[unit_codes >= 0])
        if units is None or len(distinct) <= 1:
            unit = units.names[distinct[0]] if units and len(distinct) else ""
            yield _Test(name, unit, cells, test_rows)
            continue
        for unit_code in np.unique(unit_codes):
            unit = units.names[unit_code] if unit_code >= 0 else ""
            unit_rows = test_rows[unit_codes == unit_code]
            yield _Test(f"{name} ({unit or 'no unit'})", unit, cells, unit_rows)


def _mark_present(cells: Cells) -> Mask:
    return cells.codes >= 0 if isinstance(cells, TextCells) else np.asarray(pd.notna(cells))
