"""Format detection, and the selection of the tables to read from one file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from msvi_core.data import limits
from msvi_core.data.column_names import find_column, index_column_names
from msvi_core.data.metadata import NamedTable, Problem
from msvi_core.data.readers import archive
from msvi_core.data.readers.delimited import read_delimited
from msvi_core.data.readers.grid import Grid, Part
from msvi_core.data.readers.parquet import read_parquet
from msvi_core.data.readers.statistical import read_statistical
from msvi_core.data.readers.typed_frame import build_typed_frame
from msvi_core.data.readers.workbook import list_sheets, list_visible_sheet_names
from msvi_core.data.reading import NeedsChoice, Reading
from msvi_core.data.text import normalize_text, quote_values
from msvi_core.errors import DataError

Source = str | os.PathLike[str] | bytes | IO[Any]

UNNAMED_FILE = "The file"
SUPPORTED_FORMATS = "CSV, Excel, SPSS, Stata, SAS or Parquet"
EXTENSIONS = (
    *("csv", "tsv", "txt", "xlsx", "xlsm", "xlsb", "xls", "ods"),
    *("sav", "zsav", "dta", "sas7bdat", "xpt", "parquet", "gz", "zip"),
)


class _Format(NamedTuple):
    description: str
    signatures: tuple[bytes, ...]
    read_grid: Callable[[bytes, Reading], Grid]


_STATA_SIGNATURES = [bytes([release, order, 1]) for release in range(104, 116) for order in (1, 2)]
_FORMATS = (
    _Format("an SPSS file", (b"$FL2", b"$FL3"), partial(read_statistical, "sav")),
    _Format("a Stata file", (b"<stata_dta>", *_STATA_SIGNATURES), partial(read_statistical, "dta")),
    _Format("a SAS file", (bytes(12) + b"\xc2\xea",), partial(read_statistical, "sas7bdat")),
    _Format("a SAS transport file", (b"HEADER RECORD*",), partial(read_statistical, "xport")),
    _Format("a Parquet file", (b"PAR1",), read_parquet),
    _Format("text", (b"",), read_delimited),
)
_WORKBOOK_SIGNATURES = (archive.ZIP_SIGNATURE, b"\xd0\xcf\x11")
_UNSUPPORTED_SIGNATURES = {
    "a PDF document": (b"%PDF",),
    "a text document": (b"{\\rtf",),
    "a picture": (b"\x89PNG", b"\xff\xd8\xff", b"GIF8"),
    "an archive other than one ZIP or gzip": (b"7z\xbc\xaf", b"Rar!", archive.GZIP_SIGNATURE),
    "an R data file": (b"RDX", b"X\n\0\0\0"),
}
_SINGLE_TABLE_ROLES = ("main", "join", "variables", "measurements", "dictionary")


def read_file_tables(source: Source, reading: Reading, name: str | None = None) -> list[NamedTable]:
    """Read every table of a file: one per visible sheet or archive member.

    Parameters
    ----------
    source : path, bytes or file object
        The file. Its contents determine its format.
    reading : Reading
        The options. With `sheet`, or a `role` that only one table can have, one table is read.
    name : str, optional
        The file's name in messages; by default that of the path.

    Returns
    -------
    list of NamedTable
        The default table, which is the first that is at least half the size of the largest, and
        then the others in the file's order. An unreadable other table is noted on the first.
    """
    name = name or _get_source_name(source)
    try:
        grids = _read_grids(_list_parts(read_bytes(source), name), reading, name)
    except NeedsChoice as error:
        error.with_source(name, reading.sheet)
        raise
    is_multiple = len(grids) > 1
    return [
        NamedTable(
            part_name if is_multiple or reading.sheet else name,
            name,
            build_typed_frame(grid, reading),
            reading,
            is_optional=is_multiple,
        )
        for part_name, grid in grids
    ]


def check_corrected_columns(tables: list[NamedTable]) -> None:
    """Raise `DataError` if a `Reading` corrects a column that none of `tables` has."""
    if corrected := [c for table in tables for c in (*table.reading.types, *table.reading.missing)]:
        name_index = index_column_names(dict.fromkeys(c for table in tables for c in table.frame))
        for column in corrected:
            find_column(column, name_index)


@contextmanager
def prefix_errors(file_name: str | None) -> Iterator[None]:
    """Begin the message of any `DataError` with `file_name`, unless that is None."""
    try:
        yield
    except DataError as error:
        if file_name and file_name not in str(error):
            error.args = (f"{file_name}: {error}",)
        raise


def sheet_names(source: Source) -> list[str]:
    """List the values that `Reading.sheet` can take for a file.

    Parameters
    ----------
    source : path, bytes or file object
        The file.

    Returns
    -------
    list of str
        The visible sheets of a workbook or the files of a ZIP archive; empty for other formats.
    """
    data = read_bytes(source)
    if not data.startswith(_WORKBOOK_SIGNATURES):
        return []
    with _translate_errors(_get_source_name(source), "a workbook"):
        if archive.is_table_archive(data):
            return archive.list_members(data, EXTENSIONS)
        return list_visible_sheet_names(data)


def read_bytes(source: Source) -> bytes:
    """Return the contents of `source`; raise `DataError` if it is empty, too large or absent."""
    if isinstance(source, str | os.PathLike):
        try:
            limits.check_file_size(Path(source).stat().st_size)
            with Path(source).open("rb") as file:
                return read_bytes(file)
        except OSError as error:
            raise DataError(f"Cannot open {source}: {error.strerror}.") from None
    if not isinstance(source, bytes):
        if source.seekable():
            source.seek(0)
        source = archive.read_stream(source, limits.check_file_size)
    limits.check_file_size(len(source))
    if not source or source.isspace():
        raise DataError("The file is empty. Export it again.")
    return source


def _get_source_name(source: Source) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else UNNAMED_FILE


def _list_parts(data: bytes, name: str) -> list[Part]:
    """List the tables in `data`, the contents of the file `name`, without parsing them."""
    if data.startswith(archive.GZIP_SIGNATURE):
        with _translate_errors(name, "a gzip archive"):
            data = archive.decompress_gzip(data)
    with _translate_errors(name, "a workbook"):
        if not archive.is_table_archive(data):
            return _list_uncompressed_parts(data, name)
        parts = []
        for member_name, content in archive.extract_members(data, EXTENSIONS):
            member_parts = _list_uncompressed_parts(content, member_name)
            for part in member_parts:
                prefix = f"{part.name} in " if len(member_parts) > 1 else ""
                parts.append(part._replace(name=prefix + member_name))
        return parts


def _list_uncompressed_parts(data: bytes, name: str) -> list[Part]:
    if data.startswith(_WORKBOOK_SIGNATURES):
        return list_sheets(data)
    for description, signatures in _UNSUPPORTED_SIGNATURES.items():
        if data.startswith(signatures):
            raise DataError(
                f"{name} is {description}, not a table. Export the data as {SUPPORTED_FORMATS}."
            )
    file_format = next(entry for entry in _FORMATS if data.startswith(entry.signatures))
    return [Part(name, file_format.description, len(data), partial(file_format.read_grid, data))]


def _read_grids(parts: list[Part], reading: Reading, file_name: str) -> list[tuple[str, Grid]]:
    """Parse the `parts` that `reading` selects, and note the rest on the first."""
    visible = [part for part in parts if part.is_visible]
    if not visible and reading.sheet is None:
        raise DataError("The workbook has no visible sheet.")
    # A cover page or a list of codes is too small to be the default table.
    min_size = max((part.size for part in visible), default=0) / 2
    if reading.sheet is not None and parts[0].name != file_name:
        first, others = _find_part(reading.sheet, parts), []
    else:
        first = next(part for part in visible if part.size >= min_size)
        others = [part for part in visible if part is not first and part.size]
    with _translate_errors(file_name, first.format_description):
        grid = first.read_grid(reading)
    grids = [(first.name, grid)]
    for part in others:
        problem = None
        if reading.role in _SINGLE_TABLE_ROLES:
            problem = report_unused_table(part.name, first.name)
        else:
            try:
                with _translate_errors(part.name, part.format_description):
                    grids.append((part.name, part.read_grid(reading)))
            except DataError as error:
                grid.notes.append(f'"{part.name}" was not read. {error}')
                problem = Problem(None, None, None, grid.notes[-1], "sheet not read")
        if problem and part.size >= min_size:
            grid.problems.append(problem)
    if len(grids) == 1 and len(visible) > 1 and reading.sheet is None:
        listed = quote_values(part.name for part in visible)
        grid.notes.insert(0, f'The sheet "{first.name}" was read, of {listed}.')
    return grids


def report_unused_table(name: str, used_name: str) -> Problem:
    """Return the problem that the table `name` was left unread in favour of `used_name`."""
    message = f'The sheet "{name}" holds a table too; "{used_name}" was read.'
    return Problem(None, None, None, message, "sheet not read")


def _find_part(sheet: str, parts: list[Part]) -> Part:
    for part in parts:
        if normalize_text(sheet) in map(normalize_text, (part.name, *part.name.split(" in ")[1:])):
            return part
    names = [part.name for part in parts if part.is_visible]
    raise NeedsChoice(
        f'The file has no sheet "{sheet}". Choose one of {quote_values(names)}.',
        "sheet",
        {name: name for name in names},
    )


@contextmanager
def _translate_errors(name: str, format_description: str) -> Iterator[None]:
    """Convert the various exceptions that libraries raise on a damaged file to one `DataError`."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(
            f"{name} starts like {format_description} but cannot be read as one. It may be cut"
            " off, damaged, protected by a password or another kind of file. Save it again, or"
            " as CSV."
        ) from error
