"""Rendering of a document as a Word file, with editable tables in a medical journal's style."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from io import BytesIO
from itertools import count
from typing import Any

import docx
import numpy as np
from docx.document import Document as WordDocument
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor
from docx.table import Table as WordTable
from docx.table import _Cell as WordCell
from docx.table import _Row as WordRow

from msvi_core.output.document.model import BulletList, Document, FlowChart, Paragraph, Table
from msvi_core.output.formatting import replace_control_characters

_FONT_NAME = "Times New Roman"
_PAGE_SIZE_MM, _MARGIN_MM = (210, 297), 20
_TEXT_WIDTH_MM = _PAGE_SIZE_MM[0] - 2 * _MARGIN_MM
_CELL_MARGINS_MM, _MEAN_CHARACTER_MM, _WIDE_CHARACTER_MM = 3.2, 1.25, 1.45
_MAX_SHORT_CELL_LENGTH = 23
_MAX_UNBROKEN_ROWS = 30
"""A table with no more rows than this is kept on one page."""
_PARAGRAPH_STYLES = {"body": "Normal", "note": "Note", "warning": "Warning"}
_BOX = ("top", "left", "bottom", "right")


def render_word(document: Document) -> bytes:
    """Return `document` as a .docx file. Tables and flow charts are numbered; figures omitted."""
    word = docx.Document()
    _configure_page(word, document)
    word.add_paragraph(replace_control_characters(document.title), "Title")
    word.add_paragraph(replace_control_characters(document.provenance), "Note")
    table_numbers, figure_numbers = count(1), count(1)
    for section in document.sections:
        word.add_heading(replace_control_characters(section.title))
        for block in section.blocks:
            if isinstance(block, Paragraph):
                text = replace_control_characters(block.text)
                word.add_paragraph(text, _PARAGRAPH_STYLES[block.style])
            elif isinstance(block, BulletList):
                for item in block.items:
                    word.add_paragraph(replace_control_characters(item), "List Bullet")
            elif isinstance(block, Table):
                _add_table(word, block, next(table_numbers))
            elif isinstance(block, FlowChart):
                _add_flow_chart(word, block, next(figure_numbers))
    file = BytesIO()
    word.save(file)
    return file.getvalue()


def _configure_page(word: WordDocument, document: Document) -> None:
    """Set A4 pages with a page number, black serif styles, and the file's properties."""
    page = word.sections[0]
    page.page_width, page.page_height = (Mm(size) for size in _PAGE_SIZE_MM)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(_MARGIN_MM)
    footer = page.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    footer._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"}))
    properties = word.core_properties
    properties.title, properties.author, properties.comments = document.title, "msvi", ""

    # Style name: font size, bold, space before and space after, in points.
    for name, (size, is_bold, before, after) in {
        "Normal": (11, False, 0, 8),
        "Title": (17, True, 0, 6),
        "Heading 1": (13, True, 14, 6),
        "Caption": (10, True, 12, 4),
        "Note": (8.5, False, 4, 10),
        "Warning": (11, True, 0, 8),
        "Table Text": (8.5, False, 1, 1),
    }.items():
        is_built_in = name in word.styles
        style = (
            word.styles[name]
            if is_built_in
            else word.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        )
        # A theme font or a border in python-docx's template would override these settings.
        for element in style.element.xpath(".//w:rFonts | .//w:pBdr"):
            element.getparent().remove(element)
        style.font.name, style.font.size, style.font.bold = _FONT_NAME, Pt(size), is_bold
        style.font.color.rgb = RGBColor(0, 0, 0)
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after = Pt(before), Pt(after)
        spacing.line_spacing = 1.15 if name == "Normal" else 1.0


def _add_caption(word: WordDocument, text: str) -> None:
    caption = word.add_paragraph(replace_control_characters(text), "Caption")
    caption.paragraph_format.keep_with_next = True


def _add_table(word: WordDocument, table: Table, number: int) -> None:
    """Add `table` with rules above and below its headings and below its last row."""
    _add_caption(word, f"Table {number}. {table.caption}")
    columns, rows = table.printed_columns, list(table.iter_printed_rows())
    headings = [column.printed_heading for column in columns]
    body = [row.cells for row in rows if row.style != "heading"]
    word_table = _create_table(word, _compute_column_widths(headings, body))
    style_id = word.styles["Table Text"].style_id
    is_centred = [column.kind != "text" for column in columns]

    header = _add_row(word_table)
    header._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    cells = header.cells
    for cell, heading, centred in zip(cells, headings, is_centred, strict=True):
        _fill_cell(cell, heading, style_id, is_bold=True, is_centred=centred, keep_with_next=True)
        _set_borders(cell, ("top", "bottom"))
        cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
    is_unbroken = len(rows) <= _MAX_UNBROKEN_ROWS

    # Copying a row's XML is ten times as fast as formatting its cells through python-docx.
    @cache
    def make_template(style: str, is_indented: bool) -> Any:
        row = _add_row(word_table)
        cells = row.cells
        if style == "heading":
            _merge_row(cells)
            _fill_cell(cells[0], "", style_id, is_bold=True, keep_with_next=True)
        else:
            for cell, centred in zip(cells, is_centred, strict=True):
                _fill_cell(cell, "", style_id, is_centred=centred, keep_with_next=is_unbroken)
                if style == "muted":
                    cell.paragraphs[0].runs[0].font.color.rgb = RGBColor(0x66, 0x66, 0x66)
            if is_indented:
                cells[0].paragraphs[0].paragraph_format.left_indent = Mm(3)
        word_table._tbl.remove(row._tr)
        return row._tr

    for row in rows:
        element = deepcopy(make_template(row.style, row.is_indented))
        for run, text in zip(list(element.iter(qn("w:r"))), row.cells, strict=False):
            run.text = replace_control_characters(text)
        word_table._tbl.append(element)
    for cell in word_table.rows[-1].cells if rows else ():
        _set_borders(cell, ("bottom",))
    word.add_paragraph(replace_control_characters(table.note), "Note")


def _add_flow_chart(word: WordDocument, chart: FlowChart, number: int) -> None:
    """Add `chart` as a borderless table whose boxes are bordered cells, so it stays editable."""
    _add_caption(word, f"Figure {number}. {chart.caption}")
    word_table = _create_table(word, [72, 12, _TEXT_WIDTH_MM - 84])
    style_id = word.styles["Table Text"].style_id
    for step in chart.steps:
        box = _add_row(word_table).cells[0]
        text = f"{step.label}\nn = {step.patient_count:,}"
        _fill_cell(box, text, style_id, is_bold=True, is_centred=True, keep_with_next=True)
        _set_borders(box, _BOX)
        down_arrow, side_arrow, side_box = _add_row(word_table).cells
        for cell, arrow in ((down_arrow, "↓"), (side_arrow, "→" if step.exclusions else "")):
            _fill_cell(cell, arrow, style_id, is_centred=True, keep_with_next=True)
            cell.paragraphs[0].runs[0].font.size = Pt(16)
            cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.CENTER
        if step.exclusions:
            total = sum(patient_count for _, patient_count in step.exclusions)
            text = f"Excluded (n = {total:,})\n{_format_counts(step.exclusions)}"
            _fill_cell(side_box, text, style_id, keep_with_next=True)
            _set_borders(side_box, _BOX)
    box = _add_row(word_table).cells[0]
    _fill_cell(box, _format_counts(chart.outcomes), style_id)
    _set_borders(box, _BOX)
    word.add_paragraph(style="Note")


def _format_counts(counts: Sequence[tuple[str, int]]) -> str:
    return "\n".join(f"• {label} (n = {patient_count:,})" for label, patient_count in counts)


def _compute_column_widths(headings: list[str], rows: list[tuple[str, ...]]) -> list[float]:
    """Share the page width, in mm, between the columns.

    Each gets its longest word if possible. Columns whose cells are all short are then kept on one
    line, and the others share the rest.
    """
    columns = [[row[index] for row in rows] for index in range(len(headings))]
    word_lengths = [
        min(max(map(len, " ".join([heading, *cells]).split(" "))), _MAX_SHORT_CELL_LENGTH)
        for heading, cells in zip(headings, columns, strict=True)
    ]
    # A short bold heading, such as "Rank", is wider than its length suggests.
    widths = _CELL_MARGINS_MM + _WIDE_CHARACTER_MM * np.maximum(word_lengths, 5)
    lengths = np.array([max(map(len, cells), default=0) for cells in columns])
    unwrapped = _CELL_MARGINS_MM + _MEAN_CHARACTER_MM * np.minimum(lengths, 60)
    for is_eligible in (lengths <= _MAX_SHORT_CELL_LENGTH, np.full(len(lengths), True)):
        deficits = np.maximum(unwrapped - widths, 0) * is_eligible
        spare = max(_TEXT_WIDTH_MM - widths.sum(), 0)
        widths += deficits * min(1, spare / max(deficits.sum(), 1e-9))
    return list(widths * _TEXT_WIDTH_MM / widths.sum())


def _create_table(word: WordDocument, widths_mm: Sequence[float]) -> WordTable:
    word_table: WordTable = word.add_table(rows=0, cols=len(widths_mm))
    word_table.autofit = False
    margins = OxmlElement("w:tblCellMar")
    for edge in ("left", "right"):
        margins.append(OxmlElement(f"w:{edge}", {qn("w:w"): str(Mm(1).twips), qn("w:type"): "dxa"}))
    word_table._tbl.tblPr.insert_element_before(margins, "w:tblLook")
    for column, width in zip(word_table.columns, widths_mm, strict=True):
        column.width = Mm(width)
    return word_table


def _add_row(word_table: WordTable) -> WordRow:
    """Append a row that is never split across pages."""
    row: WordRow = word_table.add_row()  # type: ignore[no-untyped-call]
    row._tr.get_or_add_trPr().append(OxmlElement("w:cantSplit"))
    return row


def _merge_row(cells: Sequence[WordCell]) -> None:
    """Merge a row's `cells` into the first; `merge` would search the whole table for them."""
    cells[0]._tc.grid_span = len(cells)
    cells[0].width = Mm(_TEXT_WIDTH_MM)
    for cell in cells[1:]:
        cell._tc.getparent().remove(cell._tc)


def _fill_cell(
    cell: WordCell,
    text: str,
    style_id: str,
    *,
    is_bold: bool = False,
    is_centred: bool = False,
    keep_with_next: bool = False,
) -> None:
    paragraph = cell.paragraphs[0]
    paragraph._p.style = style_id  # `paragraph.style` would search every style for each cell.
    run = paragraph.add_run(replace_control_characters(text))
    if is_bold:
        run.bold = True
    if is_centred:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    if keep_with_next:
        paragraph.paragraph_format.keep_with_next = True


def _set_borders(cell: WordCell, edges: Sequence[str]) -> None:
    """Draw thin black rules on the given `edges`, in schema order: top, left, bottom, right."""
    borders = OxmlElement("w:tcBorders")
    for edge in edges:
        attributes = {qn("w:val"): "single", qn("w:sz"): "6", qn("w:color"): "000000"}
        borders.append(OxmlElement(f"w:{edge}", attributes))
    cell._tc.get_or_add_tcPr().append(borders)
