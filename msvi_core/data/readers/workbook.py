"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from msvi_core.data import limits
from msvi_core.data.metadata import Problem
from msvi_core.data.parsing.cells import to_string_array
from msvi_core.data.readers.archive import ZIP_SIGNATURE, measure_unpacked_size
from msvi_core.data.readers.distant_cells import remove_distant_cells
from msvi_core.data.readers.grid import HEADER_SEARCH_ROWS, Grid, Part, build_grid, find_header
from msvi_core.data.reading import Reading
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError
from msvi_core.text import format_count

_ODS_MERGE = re.compile(rb'number-rows-spanned="(?!1")')


def list_visible_sheet_names(data: bytes) -> list[str]:
    """Return the names of the worksheets in `data` that are not hidden."""
    if data.startswith(ZIP_SIGNATURE):
        limits.check_unpacked_size(measure_unpacked_size(data))
    sheets = CalamineWorkbook.from_filelike(io.BytesIO(data)).sheets_metadata
    return [
        sheet.name
        for sheet in sheets
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def list_sheets(data: bytes) -> list[Part]:
    """Return the worksheets in `data`, each with its number of cells as its size."""
    warnings, is_ods = [], False
    if data.startswith(ZIP_SIGNATURE):
        limits.check_unpacked_size(measure_unpacked_size(data))
        data, references = remove_distant_cells(data)
        if references:
            listed = quote_values(references)
            warnings.append(f"Cells far outside the table were not read: {listed}.")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            is_ods = "content.xml" in archive.namelist()
            if is_ods and _ODS_MERGE.search(archive.read("content.xml")):
                warnings.append("Merged cells of an ODS file are blank below their first row.")
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    parts = []
    for entry in workbook.sheets_metadata:
        if entry.typ == SheetTypeEnum.WorkSheet:
            sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=not is_ods)
            read_grid = partial(_read_sheet, sheet, not is_ods, warnings)
            is_visible = entry.visible == SheetVisibleEnum.Visible
            size = sheet.height * sheet.width
            parts.append(Part(entry.name, "a workbook", size, read_grid, is_visible))
    return parts


def _read_sheet(
    sheet: CalamineSheet, has_merged_ranges: bool, warnings: list[str], reading: Reading
) -> Grid:
    if sheet.end is None:
        raise DataError(f'The sheet "{sheet.name}" is empty: it holds no table.')
    limits.check_shape(sheet.end[0] + 1, sheet.end[1] + 1)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    top_rows = [
        [(text or "").strip() for text in _to_strings(row).to_pylist()]
        for row in rows[: HEADER_SEARCH_ROWS + (reading.header_row or 0)]
    ]
    header = find_header(top_rows, reading.header_row)
    if sum(map(bool, top_rows[header])) < 2:
        raise DataError(
            f'The sheet "{sheet.name}" holds no table: only one column was found. Choose another'
            " sheet or, if the workbook was made from a text file, upload that file."
        )
    filled_count = _fill_merged_cells(sheet, rows, header) if has_merged_ranges else 0
    body = rows[header + 1 :]
    if not body:
        raise DataError(f'The sheet "{sheet.name}" has column names but no rows of data.')
    columns = [_to_array(cells) for cells in zip(*body, strict=True)]
    grid = build_grid(top_rows[header], columns, np.arange(len(body)) + header + 2, header + 1)
    if filled_count:
        grid.notes.append(f"{format_count(filled_count, 'merged cell')} took the value shown.")
    grid.notes += warnings
    grid.problems += [Problem(None, None, None, text, "read as blank") for text in warnings]
    return grid


def _fill_merged_cells(sheet: CalamineSheet, rows: list[Any], header_index: int) -> int:
    """Copy each merged value below the header to its whole range in `rows`; return the count."""
    filled_count = 0
    first_column = sheet.start[1] if sheet.start else 0
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        # A range that spreads sideways from the first column is a heading, a total or a note.
        is_heading = left <= first_column and right > left
        if header_index < top < len(rows) and left < len(rows[top]) and not is_heading:
            if (value := rows[top][left]) is None:
                continue
            for row in rows[top : bottom + 1]:
                width = len(row[left : right + 1])
                row[left : right + 1] = [value] * width
                filled_count += width
            filled_count -= 1
    return filled_count


def _to_array(cells: tuple[Any, ...]) -> pa.Array:
    if set(map(type, cells)) <= {float, type(None)}:
        return pa.array(cells, pa.float64())
    return _to_strings(cells)


def _to_strings(cells: Any) -> pa.Array:
    values = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
    return to_string_array([None if value == "" else value for value in values])
