"""Locating the table in a sheet: its header, and the titles, units and totals around it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvi_core.data import limits
from msvi_core.data.column_names import make_unique_names
from msvi_core.data.metadata import Problem
from msvi_core.data.parsing.cells import Ints, Mask, to_mask
from msvi_core.data.parsing.labels import parse_unit
from msvi_core.data.reading import Decimal, NeedsChoice, Reading
from msvi_core.data.text import VOCABULARY, matches_topic, remove_topic_words
from msvi_core.errors import DataError

HEADER_SEARCH_ROWS = 60

_MAX_FOOTER_ROWS = 12
_MAX_INSPECTED_COLUMNS = 200
_TOTALS_MESSAGE = "The row holds totals, not a patient."
_NUMERAL = re.compile(r"[-+<>]?[\d.,:/ T+-]*\d(Z|%| ?[AP]M)?|\d\d?[-. ]*\w{3,9}[-. ]*\d{2,4}\b.*")

Row = list[str]


@dataclass
class Grid:
    """One table of a file, before typing.

    Attributes
    ----------
    names : list of str
        The unique column names.
    columns : list
        Arrow arrays with null for an empty cell, or pandas Series if the format has types.
    row_numbers : ndarray of int
        Each row's number in the user's spreadsheet.
    default_decimal : str or None
        The decimal mark to assume if no number shows one.
    notes, problems, labels, units
        As in `SourceMetadata`.
    """

    names: list[str]
    columns: list[Any]
    row_numbers: Ints
    default_decimal: Decimal | None = "."
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)


class Part(NamedTuple):
    """A sheet, archive member or whole file that `read_grid` parses; `size` ranks it."""

    name: str
    format_description: str
    size: int
    read_grid: Callable[[Reading], Grid]
    is_visible: bool = True


def build_native_grid(names: Any, columns: list[Any]) -> Grid:
    """Return the grid of a format that has no header row, so that its first patient is row 1."""
    if not columns or not len(columns[0]):
        raise DataError("The file has no rows of data.")
    limits.check_shape(len(columns[0]), len(columns))
    return Grid(make_unique_names(names), columns, np.arange(len(columns[0])) + 1)


def find_header(top_rows: list[Row], header_row: int | None) -> int:
    """Return the index of `header_row`, else of the fullest row of words above the data."""
    if header_row is not None:
        if header_row > len(top_rows) or not any(top_rows[header_row - 1]):
            message = f"Row {header_row} is empty. Choose another header row."
            raise NeedsChoice(message, "header_row")
        return header_row - 1
    filled = [[cell for cell in row if cell] for row in top_rows]
    width = max(map(len, filled), default=0)
    if not width:
        raise DataError("The file is empty: it holds no table.")
    header = next(index for index, row in enumerate(filled) if len(row) > width / 2)
    for index in range(header + 1, len(top_rows)):
        numeral_count = _count_numerals(filled[index])
        if numeral_count and len(filled[index]) > width / 2:
            break
        if not numeral_count and len(set(filled[index])) > len(set(filled[header])):
            header = index
    for index in range(header + 2, min(len(top_rows), 10)):
        # Details of the export, such as its dates, can form a small table above the real one.
        is_wider = len(filled[index]) > max(map(len, filled[:index]))
        if is_wider and not filled[index - 1] and not _count_numerals(filled[index]):
            header = index
    next_row = next((row for row in top_rows[header + 1 :] if any(row)), [])
    if _count_numerals(top_rows[header]) and all(
        _NUMERAL.fullmatch(cell) or not _NUMERAL.fullmatch(cell_below)
        for cell, cell_below in zip(top_rows[header], next_row, strict=False)
        if cell
    ):
        raise NeedsChoice(
            f"Row {header + 1} holds values where the column names should be. Add a row of names,"
            " or choose the header row (header_row).",
            "header_row",
        )
    return header


def _count_numerals(row: Row) -> int:
    return sum(_NUMERAL.fullmatch(cell) is not None for cell in row)


def build_grid(header: Row, columns: list[pa.Array], row_numbers: Ints, header_row: int) -> Grid:
    """Return the data under `header`, without empty rows and columns, units, totals and notes."""
    header = header + [""] * (len(columns) - len(header))
    used = [i for i, cells in enumerate(columns) if header[i] or _mark_filled(cells).any()]
    header, columns = [header[i] for i in used], [columns[i] for i in used]
    is_data = np.zeros(len(row_numbers), bool)
    for cells in columns:
        if not is_data.all():
            is_data |= _mark_filled(cells)
    filled_indices = np.flatnonzero(is_data)
    inspected = columns[:_MAX_INSPECTED_COLUMNS]
    skipped = dict.fromkeys(_find_subtotal_rows(inspected), _TOTALS_MESSAGE)
    skipped |= _find_footer_rows(inspected, filled_indices)
    second_line = []
    if len(filled_indices) > 1 and _is_label_row(_get_rows(inspected, filled_indices[:20])):
        skipped[int(filled_indices[0])] = "The row holds units or labels, not a patient."
        second_line = _get_rows(columns, filled_indices[:1])[0]
        header = _complete_spanning_names(header, second_line)
    repeats = _find_repeated_headers(header, columns, row_numbers)
    skipped |= dict.fromkeys(repeats, "The row repeats the column names.")
    is_data[list(skipped)] = False
    if not is_data.any():
        raise DataError("The file has column names but no rows of data.")
    indices = np.flatnonzero(is_data)
    limits.check_shape(len(indices), len(columns))
    if indices[-1] - indices[0] + 1 == len(indices):  # A slice does not copy.
        columns = [cells[indices[0] : indices[-1] + 1] for cells in columns]
    else:
        columns = [cells.take(indices) for cells in columns]
    grid = Grid(make_unique_names(header), columns, row_numbers[is_data])
    units = zip(grid.names, map(parse_unit, second_line), strict=False)
    grid.units = {name: unit for name, unit in units if unit}
    if header_row > 1:
        grid.notes.append(f"The column names are in row {header_row}; the rows above were skipped.")
    for index, message in sorted(skipped.items()):
        grid.problems.append(Problem(None, int(row_numbers[index]), None, message, "row skipped"))
    for problem in grid.problems[:_MAX_FOOTER_ROWS]:
        grid.notes.append(f"Row {problem.row} was skipped. {problem.problem}")
    return grid


def _mark_filled(cells: pa.Array) -> Mask:
    if not pa.types.is_string(cells.type):
        return to_mask(cells.is_valid())
    return to_mask(pc.invert(pc.utf8_is_space(cells)).fill_null(False))


def _find_repeated_headers(header: Row, columns: list[pa.Array], row_numbers: Ints) -> list[int]:
    """Return the indices of rows that repeat `header`, as where exports were concatenated."""
    names = {name.lower() for name in header if name and not _NUMERAL.fullmatch(name)}
    name_array = pa.array(names, pa.string())
    match_counts = np.zeros(len(row_numbers), np.int8)
    for cells in columns[:3]:
        if pa.types.is_string(cells.type):
            lowered = pc.utf8_lower(pc.utf8_trim(cells, " \ufeff"))
            match_counts += to_mask(pc.is_in(lowered, name_array))
    indices = np.flatnonzero(match_counts >= 2)
    if not 0 < len(indices) <= (len(row_numbers) + 1) / 2:
        return []
    repeats = []
    for index, row in zip(indices.tolist(), _get_rows(columns, indices), strict=True):
        cells = [cell.lower().lstrip("\ufeff") for cell in row]
        if cells == [name.lower() for name in header]:
            repeats.append(index)
        elif len(names & set(cells)) > max(2, len(names) / 2):
            raise DataError(
                f"Row {row_numbers[index]} begins a second table with other columns, whose values"
                " would be read under the wrong names. Save each table as its own file or sheet."
            )
    return repeats


def _find_subtotal_rows(columns: list[pa.Array]) -> list[int]:
    """Return the indices of rows that are labelled as a total and contain no other text."""
    if not columns or not pa.types.is_string(columns[0].type):
        return []
    is_labelled = pc.match_substring_regex(columns[0], r"(?i)^\s*(sub[- ]?|grand )?total:?\s*$")
    indices = np.flatnonzero(to_mask(is_labelled.fill_null(False)))
    if len(indices) > len(is_labelled) / 4:
        return []
    rows = zip(indices.tolist(), _get_rows(columns, indices), strict=True)
    return [index for index, row in rows if _count_numerals(row) == sum(map(bool, row)) - 1]


def _is_label_row(rows: list[Row]) -> bool:
    """Return whether the first of `rows` holds units or a second line of names."""
    first_row = ["" if cell.lower() in VOCABULARY["blank"] else cell for cell in rows[0]]
    columns = [list(cells) for cells in zip(*rows[1:], strict=True)]
    filled = [(cell, below) for cell, below in zip(first_row, columns, strict=True) if cell]
    resembles_data = any(_mask_digits(cell) in map(_mask_digits, below) for cell, below in filled)
    if _count_numerals(first_row) or resembles_data:
        return False
    is_word_above_numbers = [
        cell.lower() not in VOCABULARY["unknown"]
        for cell, below in filled
        if _count_numerals(below) > sum(map(bool, below)) / 2
    ]
    numeric_count = len(is_word_above_numbers)
    return numeric_count == len(filled) or sum(is_word_above_numbers) > numeric_count / 2


def _complete_spanning_names(header: Row, second_line: Row) -> Row:
    """Append the labels of `second_line` to names that are merged over several columns."""
    names, spanning_name = list(header), ""
    for index, (name, label) in enumerate(zip(header, second_line, strict=True)):
        spanning_name = name or spanning_name
        spans_next = index + 1 < len(header) and not header[index + 1] and second_line[index + 1]
        if label and (not name or spans_next):
            names[index] = f"{spanning_name} {label}".strip()
    return names


def _find_footer_rows(columns: list[pa.Array], filled_indices: Ints) -> dict[int, str]:
    """Return the totals and notes under the last patient, as messages by row index."""
    first_rows = _get_rows(columns, filled_indices[:20])
    last_rows = _get_rows(columns, filled_indices[1:][-_MAX_FOOTER_ROWS:])
    messages = {}
    for index, row in zip(filled_indices[::-1], last_rows[::-1], strict=False):
        filled = [cell for cell in row if cell] or [""]
        labels = [cell for cell in filled if not _NUMERAL.fullmatch(cell)]
        label = labels[0] if labels else ""
        # Max is also a first name, unless other rows hold totals.
        is_data_value = sum(label in other for other in first_rows[:-1]) > 1 or (
            label.lower() in ("max", "min") and not any(map(_is_total_row, last_rows))
        )
        is_total = matches_topic(label, "total") and len(remove_topic_words(label, "total")) <= 2
        if is_total and not is_data_value:
            if len(labels) > 1 and label != row[0]:
                break
            messages[int(index)] = _TOTALS_MESSAGE
        elif len(filled) == 1 and len(row) > 2 and re.search(r"\D \S|^[*`#-]|[:=]", label):
            messages[int(index)] = "The row holds a note, not a patient."
        else:
            break
    return messages


def _mask_digits(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_total_row(row: Row) -> bool:
    return any(matches_topic(c, "total") and c.lower() not in ("max", "min") for c in row[:3])


def _get_rows(columns: list[pa.Array], indices: Ints) -> list[Row]:
    cells = [column.take(indices).cast(pa.string()).to_pylist() for column in columns]
    return [[(cell or "").strip() for cell in row] for row in zip(*cells, strict=True)]
