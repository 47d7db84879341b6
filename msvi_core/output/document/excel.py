"""Rendering of a document as a workbook: its text on the first sheet, then a sheet per table."""

import math
import re
import textwrap
from io import BytesIO
from typing import Any

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, NamedStyle, PatternFill
from openpyxl.utils import get_column_letter

from msvi_core.output.document.model import (
    BulletList,
    Column,
    ColumnKind,
    Document,
    FlowChart,
    Paragraph,
    Table,
)
from msvi_core.output.formatting import replace_control_characters

_MAX_COLUMN_WIDTH, _MAX_SUMMARY_WIDTH = 44, 110
_LINE_HEIGHT, _MAX_ROW_HEIGHT = 15, 409  # in points
_MAX_SHEET_NAME_LENGTH = 31
_NUMBER_FORMATS = {
    "text": "General",
    "statistic": "General",
    "count": "#,##0",
    "number": "0.000",
    "fraction": "0%",
    "p_value": "0.000",
    "scientific": "0.0E+00",
}
_FONT_COLOURS = {"plain": "000000", "muted": "767676"}
_HEADING_STYLE = "msvi heading"


def render_workbook(document: Document) -> bytes:
    """Return `document` as an .xlsx file with unrounded numbers and no formulas or figures."""
    notes = [(document.title, document.provenance)]
    tables: list[Table] = []
    for section in document.sections:
        for block in section.blocks:
            if isinstance(block, Paragraph):
                notes.append((section.title, block.text))
            elif isinstance(block, BulletList):
                notes += [(section.title, item) for item in block.items]
            elif isinstance(block, Table | FlowChart):
                tables.append(block if isinstance(block, Table) else block.to_table())
    notes += [(f"Sheet: {table.name}", f"{table.caption}. {table.note}") for table in tables]
    summary = Table.from_frame("Summary", "", pd.DataFrame(notes, columns=["Topic", "Note"]))

    workbook = Workbook(write_only=True)
    workbook.properties.creator = "msvi"
    _register_styles(workbook)
    for table in (summary, *tables):
        sheet = workbook.create_sheet(_make_sheet_name(table.name, workbook.sheetnames))
        _fill_sheet(sheet, table, _MAX_SUMMARY_WIDTH if table is summary else _MAX_COLUMN_WIDTH)
    file = BytesIO()
    workbook.save(file)
    return file.getvalue()


def _register_styles(workbook: Workbook) -> None:
    wrapped = Alignment(vertical="top", wrap_text=True)
    font, fill = Font(name="Calibri", bold=True, color="FFFFFF"), PatternFill("solid", "1F3A4D")
    workbook.add_named_style(NamedStyle(_HEADING_STYLE, font, fill, alignment=wrapped))
    for tone, colour in _FONT_COLOURS.items():
        for kind, pattern in _NUMBER_FORMATS.items():
            font = Font(name="Calibri", size=11, color=colour)
            workbook.add_named_style(
                NamedStyle(f"{tone} {kind}", font, alignment=wrapped, number_format=pattern)
            )


def _make_sheet_name(name: str, existing_names: list[str]) -> str:
    """Return a form of `name` that Excel accepts: short, unique and without reserved characters."""
    name = re.sub(r"[\[\]:*?/\\'\s]+", " ", replace_control_characters(name)).strip()
    is_unique = name.lower() not in map(str.lower, existing_names)
    if name and is_unique and len(name) <= _MAX_SHEET_NAME_LENGTH:
        return name
    return f"{len(existing_names) + 1} {name}"[:_MAX_SHEET_NAME_LENGTH]


def _fill_sheet(sheet: Any, table: Table, max_column_width: int) -> None:
    columns = [part for column in table.columns for part in column.split_interval()]
    _set_dimensions(sheet, columns, max_column_width)
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{len(table) + 1}"
    sheet.print_title_rows = "1:1"
    sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
    sheet.sheet_properties.pageSetUpPr.fitToPage = True

    sheet.append([_make_text_cell(sheet, column.heading, _HEADING_STYLE) for column in columns])
    rows = zip(*(column.values.tolist() for column in columns), strict=True)
    for row, is_muted in zip(rows, list(table.muted_rows) or [False] * len(table), strict=True):
        tone = "muted" if is_muted else "plain"
        cells = zip(row, columns, strict=True)
        sheet.append([_make_cell(sheet, value, column.kind, tone) for value, column in cells])


def _set_dimensions(sheet: Any, columns: list[Column], max_width: int) -> None:
    """Fit each column to its text, up to `max_width` characters, and each row to the wrapped text.

    LibreOffice does not adjust the height of rows when it opens a file.
    """
    line_counts = [1] * (len(columns[0].values) + 1)
    for index, column in enumerate(columns, 1):
        texts = column.format_cells() if column.kind in ("text", "statistic") else []
        width = min(max([8, min(len(column.heading), 13), *map(len, texts)]), max_width)
        sheet.column_dimensions[get_column_letter(index)].width = width + 3
        for row, text in enumerate([column.heading, *texts]):
            if len(text) > width:
                line_counts[row] = max(line_counts[row], len(textwrap.wrap(text, width)))
    for row, line_count in enumerate(line_counts, 1):
        if line_count > 1:
            sheet.row_dimensions[row].height = min(_LINE_HEIGHT * line_count, _MAX_ROW_HEIGHT)


def _make_cell(sheet: Any, value: Any, kind: ColumnKind, tone: str) -> Any:
    if pd.isna(value) or value == "":
        return None
    if isinstance(value, bool) or not (isinstance(value, int | float) and math.isfinite(value)):
        return _make_text_cell(sheet, value, f"{tone} text")
    cell = WriteOnlyCell(sheet, value)
    is_tiny = kind != "fraction" and 0 < abs(value) < 5e-4
    cell.style = f"{tone} {'scientific' if is_tiny else kind}"
    return cell


def _make_text_cell(sheet: Any, value: object, style_name: str) -> Any:
    cell = WriteOnlyCell(sheet, replace_control_characters(value))
    cell.data_type = "s"  # Otherwise "=1+1" would be a formula, and "#N/A" an error.
    cell.style = style_name
    return cell
