"""Conversion of a grid to a DataFrame that is typed wherever typing loses nothing.

A column that stays text is rewritten where its meaning depends on the rest of the file, so that
no value depends on `DataFrame.attrs`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from msvi_core.data.column_names import index_column_names, lookup_column
from msvi_core.data.metadata import Problem, SourceMetadata
from msvi_core.data.parsing import dates
from msvi_core.data.parsing.cells import (
    NORMALISED_TEXT_DTYPE,
    Cells,
    TextCells,
    to_cells,
    to_text_cells,
)
from msvi_core.data.parsing.column import Column, is_id_name
from msvi_core.data.parsing.inference import DIGIT_CODE_PATTERN, Conventions, infer_column
from msvi_core.data.parsing.levels import encode_levels
from msvi_core.data.parsing.missing_codes import mask_missing_codes
from msvi_core.data.parsing.numbers import (
    AMBIGUOUS_NUMBER_PATTERN,
    infer_decimal_mark,
    parse_numbers,
    parse_plain_numbers,
    resolve_decimal_mark,
)
from msvi_core.data.readers.grid import Grid
from msvi_core.data.reading import Decimal, Reading
from msvi_core.data.table import ColumnHint, Table, build_frame
from msvi_core.data.text import matches_topic


def build_typed_frame(grid: Grid, reading: Reading) -> pd.DataFrame:
    """Type the columns of `grid` under `reading`. The grid is emptied, to limit peak memory."""
    name_index = index_column_names(grid.names) if reading.types or reading.missing else {}
    types = {c: t for name, t in reading.types.items() if (c := lookup_column(name, name_index))}
    cells: dict[str, Cells] = {}
    marks: set[Decimal] = set()
    grid.columns.reverse()
    for name in grid.names:
        keep_text = types.get(name) in ("category", "text") or _is_identifier(name)
        cells[name], column_marks = _convert_column(grid.columns.pop(), keep_text)
        marks |= column_marks
    decimal = infer_decimal_mark(
        (text for text in cells.values() if isinstance(text, TextCells)),
        marks,
        grid.default_decimal,
    )
    for name, codes in reading.missing.items():
        if column := lookup_column(name, name_index):
            cells[column] = mask_missing_codes(cells[column], codes, reading.decimal)
    hints = {n: ColumnHint(types.get(n), reading.decimal, reading.date_order) for n in cells}
    loaders = {name: _make_loader(column_cells) for name, column_cells in cells.items()}
    table = Table(loaders, grid.row_numbers, SourceMetadata(), hints)
    table.decimal = decimal
    arrays = {name: _build_array(table, name, grid.problems) for name in cells}
    metadata = SourceMetadata(
        first_row=int(grid.row_numbers[0]),
        types=types,
        labels=grid.labels,
        units=grid.units,
        notes=grid.notes,
        problems=grid.problems,
    )
    offsets = grid.row_numbers - grid.row_numbers[0]
    index = pd.RangeIndex(len(offsets)) if offsets[-1] == len(offsets) - 1 else pd.Index(offsets)
    del table, cells, loaders
    pa.default_memory_pool().release_unused()
    return metadata.attach_to(build_frame(arrays, index))


def _make_loader(cells: Cells) -> Callable[[], Cells]:
    return lambda: cells


def _is_identifier(name: str) -> bool:
    return is_id_name(name) or matches_topic(name, "code")


def _convert_column(source: Any, keep_text: bool) -> tuple[Cells, set[Decimal]]:
    """Return the cells of a grid column and, if they are plain numbers, their decimal mark."""
    if isinstance(source, pd.Series):
        return to_cells(source), set()
    if not pa.types.is_string(source.type):
        return source.to_numpy(zero_copy_only=False, writable=True), set()
    if not keep_text and (timestamps := dates.parse_plain_dates(source)) is not None:
        return timestamps, set()
    if not keep_text and (parsed := parse_plain_numbers(source)):
        numbers, mark = parsed
        if (numbers == np.floor(numbers)).sum() < len(numbers) - source.null_count:
            shows_mark = _has_match(source[:50], r"[.,](\d\d?|\d{4,})$|^-?0[.,]")
            if shows_mark or not _has_match(source, AMBIGUOUS_NUMBER_PATTERN):
                return numbers, {mark}
        elif not _has_match(source, f"{DIGIT_CODE_PATTERN}|{AMBIGUOUS_NUMBER_PATTERN}"):
            return numbers, set()
    return TextCells.from_strings(source), set()


def _has_match(strings: pa.Array, pattern: str) -> bool:
    distinct = strings.unique().drop_null()
    return bool(TextCells(distinct, np.arange(len(distinct))).match_pattern(pattern).any())


def _build_array(table: Table, name: str, problems: list[Problem]) -> Any:
    """Return a column as a typed array, or as text if typing would hide something."""
    cells, declared_type = table.get_cells(name), table.get_hint(name).type
    if declared_type == "category" and table.get_column(name).kind != "text":
        return _build_ordered_categorical(to_text_cells(cells))
    if not isinstance(cells, TextCells):
        is_converted = declared_type == "date" and table.get_column(name).kind == "date"
        is_converted = is_converted and isinstance(cells, np.ndarray)
        return dates.to_datetimes(table.get_column(name).values) if is_converted else cells
    if _is_identifier(name) and not declared_type:
        return pd.arrays.ArrowStringArray(cells.to_strings())
    column = table.get_column(name)
    if declared_type or not cells.match_pattern(DIGIT_CODE_PATTERN).any():
        has_word_levels = column.kind == "category" or (
            column.kind == "yes/no" and not cells.match_pattern(r"^\d").all()
        )
        if has_word_levels and column.invalid_mask is None and not column.note:
            return pd.Categorical.from_codes(
                cells.codes, cells.values.to_pylist(), cells.is_ordered
            )
        details = (column.invalid_mask, column.bound_mask, column.utc_offsets, column.ambiguity)
        is_plain = all(detail is None for detail in details) and not column.note
        if column.kind != "text" and is_plain and not cells.unknown_mask.any():
            return dates.to_datetimes(column.values) if column.kind == "date" else column.values
    if column.kind == "date":
        cells = _normalise_dates(cells, column, problems)
    elif column.kind in ("number", "text") and cells.match_pattern(r"\d[.,]\d{3}").any():
        cells = _normalise_numbers(cells, table.get_hint(name).decimal, table.decimal)
    elif column.kind != "number":
        return pd.arrays.ArrowStringArray(cells.to_strings())
    return pd.arrays.ArrowExtensionArray(
        cells.to_strings().cast(NORMALISED_TEXT_DTYPE.pyarrow_dtype)
    )


def _build_ordered_categorical(text: TextCells) -> pd.Categorical:
    """Encode a declared category; being ordered keeps numeric levels from becoming numbers."""
    names, codes = encode_levels(text)
    return pd.Categorical.from_codes(codes, names, ordered=True)


def _normalise_numbers(
    cells: TextCells, decimal: Decimal | None, fallback: Decimal | None
) -> TextCells:
    """Rewrite numbers such as 1.234 unambiguously, under `decimal` or else `fallback`."""
    parsed = parse_numbers(cells, None)
    if not decimal and len(parsed.decimal_marks) < 2:
        decimal = min(parsed.decimal_marks) if parsed.decimal_marks else fallback
    is_numeric = cells.counts[~np.isnan(parsed.values)].sum() > cells.counts.sum() / 10
    if not (decimal and is_numeric):
        return cells
    return replace(cells, values=resolve_decimal_mark(cells.values, decimal))


def _normalise_dates(cells: TextCells, column: Column, problems: list[Problem]) -> TextCells:
    """Rewrite dates as ISO 8601 if `cells` alone would not give the values of `column`."""
    alone = infer_column(column.name, cells, "date", Conventions())
    is_same = not alone.ambiguity and np.array_equal(alone.values, column.values, equal_nan=True)
    if column.ambiguity or is_same:
        return cells
    if column.note:
        problems.append(Problem(None, None, column.name, column.note, "read as dates"))
    present = cells.codes >= 0
    first_cells = np.flatnonzero(present)[np.unique(cells.codes[present], return_index=True)[1]]
    values = column.values[first_cells]
    strings = pa.array(dates.to_datetimes(values), from_pandas=True).cast(pa.string())
    if column.utc_offsets is not None:
        minutes = np.nan_to_num(column.utc_offsets[first_cells] / 60e6).astype(int)
        zones = [f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in minutes]
        strings = pc.binary_join_element_wise(strings, pa.array(zones), "")
    # A date that is valid only in the other order must not be parsed in that order later.
    is_other_order = np.isnan(values) & dates.parse_dates(cells).readable_mask
    unread = pc.binary_join_element_wise(cells.values, "(invalid date)", " ")
    unread = pc.if_else(is_other_order, unread, cells.values)
    return replace(cells, values=pc.coalesce(strings, unread))
