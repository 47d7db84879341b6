"""Removal of isolated cells far outside a worksheet's table.

calamine allocates the whole rectangle up to the last cell: 2.9 GB for one value in AZ1048576.
"""

import io
import re
import zipfile
from functools import lru_cache

import numpy as np

from msvi_core.data import limits
from msvi_core.data.parsing.cells import Ints, Mask
from msvi_core.errors import DataError

_SMALL_AREA = 1_000_000
_MIN_BYTES_PER_CELL = 4
_MAX_ROW_GAP, _MAX_COLUMN_GAP = 1000, 100
_MAX_DISTANT_CELLS = 20
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"\s*/>')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_CELL_END = re.compile(rb"</(?:\w+:)?c>")


def remove_distant_cells(data: bytes) -> tuple[bytes, list[str]]:
    """Return the xlsx workbook `data` without its distant cells, and their references."""
    references: list[str] = []
    trimmed_sheets = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                with archive.open(member) as stream:
                    is_dense = _is_dense(stream.read(4096), member.file_size)
                if not is_dense and (trimmed := _trim_sheet(archive.read(member))):
                    trimmed_sheets[member.filename] = trimmed[0]
                    references += trimmed[1]
        if not references:
            return data, []
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, trimmed_sheets.get(name) or archive.read(name))
    return buffer.getvalue(), references


def _is_dense(xml_start: bytes, xml_size: int) -> bool:
    """Return whether a sheet's declared rectangle is small, or in proportion to its `xml_size`."""
    if not (dimension := _DIMENSION.search(xml_start)):
        return False
    area = _parse_column_letters(dimension[1]) * int(dimension[2])
    return area <= min(limits.MAX_CELLS, max(_SMALL_AREA, xml_size // _MIN_BYTES_PER_CELL))


def _trim_sheet(xml: bytes) -> tuple[bytes, list[str]] | None:
    """Return `xml` without its distant cells and their references, or None if it has none."""
    cells = np.fromiter(
        (
            (int(match[2]), _parse_column_letters(match[1]), match.start())
            for match in _FILLED_CELL.finditer(xml)
        ),
        np.dtype((np.intp, 3)),
    )
    if not len(cells):
        return None
    rows, columns, offsets = cells.T
    is_distant = _mark_after_gap(rows, _MAX_ROW_GAP) | _mark_after_gap(columns, _MAX_COLUMN_GAP)
    if not 0 < is_distant.sum() <= min(_MAX_DISTANT_CELLS, len(cells) - 1):
        limits.check_shape(int(rows.max()), int(columns.max()))
        if rows.max() * columns.max() > max(10 * _SMALL_AREA, 100 * len(cells)):
            raise DataError(
                f"A sheet has cells scattered as far as row {rows.max():,} and column"
                f" {columns.max():,}. Delete what lies outside the table, or save the table as CSV."
            )
        return None
    limits.check_shape(int(rows[~is_distant].max()), int(columns[~is_distant].max()))
    chunks, references, position = [], [], 0
    for offset in offsets[is_distant]:
        cell, end = _FILLED_CELL.match(xml, offset), _CELL_END.search(xml, offset)
        if cell and end:
            references.append((cell[1] + cell[2]).decode())
            chunks.append(xml[position:offset])
            position = end.end()
    return _DIMENSION.sub(b"", b"".join([*chunks, xml[position:]]), count=1), references


def _mark_after_gap(positions: Ints, max_gap: int) -> Mask:
    """Return which `positions` follow the first run of more than `max_gap` empty ones."""
    distinct = np.unique(positions)
    before_gap = distinct[:-1][np.diff(distinct) > max_gap]
    return np.asarray(positions > (before_gap[0] if len(before_gap) else distinct[-1]))


@lru_cache(maxsize=1 << 15)
def _parse_column_letters(letters: bytes) -> int:
    """Return the column number of `letters`: 1 for A, 27 for AA."""
    return int(sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))))
