"""CSV and other delimited text, read as strings so that no value changes before typing."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from msvi_core.data import limits
from msvi_core.data.metadata import Problem
from msvi_core.data.parsing.cells import Ints, combine_chunks
from msvi_core.data.readers.grid import HEADER_SEARCH_ROWS, Grid, Row, build_grid, find_header
from msvi_core.data.reading import NeedsChoice, Reading
from msvi_core.errors import DataError
from msvi_core.text import format_count

_SAMPLE_BYTES = 8_000_000
_CONTROL_CHARACTERS = re.compile("[\x01-\x08]|\x00.\x00")
_GARBLED_TEXT = re.compile("[À-ÖØ-öø-ÿ]{3}|[ÂÃ][\xa1-\xbf]|â€")
"""Another script, or UTF-8, after decoding as Windows-1252."""


def read_delimited(data: bytes, reading: Reading) -> Grid:
    """Parse the text file `data` with the options in `reading`."""
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    limits.check_shape(line_count - HEADER_SEARCH_ROWS, 1)
    data = _convert_to_utf8(data, reading.encoding)
    sample = data[:_SAMPLE_BYTES].decode(errors="ignore")
    separator = reading.separator or _detect_separator(sample)
    limits.check_shape(1, max(line.count(separator) for line in _split_top_lines(sample)) // 2)
    top_rows = _parse_rows(sample, separator, HEADER_SEARCH_ROWS + (reading.header_row or 0))
    header = find_header([[cell.strip() for cell in row] for row in top_rows], reading.header_row)
    names = [cell.strip() for cell in top_rows[header]]
    if sum(map(bool, names)) < 2:
        raise NeedsChoice(
            "The file holds no table: only one column was found. If it is a table, choose what"
            " separates its cells (separator).",
            "separator",
        )
    widths = Counter(len(row) for row in top_rows[header + 1 :] if len(row) >= len(names))
    width = max(widths, key=widths.__getitem__, default=len(names))
    limits.check_shape(line_count - HEADER_SEARCH_ROWS, width)
    if separator != " " and f'{separator} "' in sample:
        data = _strip_spaces_around_quotes(data, separator)
    columns, row_numbers, row_lengths = _parse_columns(data, separator, width, header + 1)
    for unnamed in columns[len(names) :]:
        if (is_filled := pc.not_equal(pc.utf8_trim_whitespace(unnamed), "")).true_count:
            raise _make_long_row_error(row_numbers[pc.index(is_filled, True).as_py()], separator)
    if line_count > len(row_numbers) + header + 1:
        _check_quotes(columns, row_numbers, separator)
    grid = build_grid(names, columns, row_numbers, header + 1)
    grid.default_decimal = "." if separator == "," else None
    short_rows = [row for row, length in row_lengths.items() if length < len(names)]
    _report_short_rows(grid, short_rows, ends_with_newline=data.endswith((b"\n", b"\r")))
    return grid


def _convert_to_utf8(data: bytes, encoding: str | None) -> bytes:
    """Transcode `data` from `encoding` or, if that is None, from UTF-8, UTF-16 or Windows-1252."""
    from charset_normalizer import from_bytes

    # An explicit encoding is only checked for validity, not judged by how its text looks.
    options: dict[str, Any] = {"steps": 1, "chunk_size": 0} if encoding else {}
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    matches = from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False, **options)
    # Valid UTF-8 is never an accident, but a few symbols can make cp1252 score higher.
    match = min(matches, key=lambda m: "utf_8" not in m.could_be_from_charset, default=None)
    if match and "utf_8" in match.could_be_from_charset:
        data = data.removeprefix("\ufeff".encode())
    elif match:
        if not encoding and match.encoding == "cp1252" and _GARBLED_TEXT.search(str(match)):
            match = None
        else:
            data = str(match).removeprefix("\ufeff").encode()
    if len(_CONTROL_CHARACTERS.findall(data[:2000].decode(errors="ignore"))) > 10:
        raise NeedsChoice(
            "The file is not a table in a format that msvi reads (CSV, Excel, SPSS, Stata, SAS or"
            " Parquet). If it is text, choose its encoding.",
            "encoding",
        )
    if match is None:
        cause = f"not valid {encoding}" if encoding else "neither plain UTF-8 nor Western European"
        raise NeedsChoice(
            f"The file's text is {cause}, so its letters could be garbled. Choose its encoding"
            " or, if it mixes several, export it again as UTF-8.",
            "encoding",
        )
    return data


def _split_top_lines(sample: str) -> list[str]:
    return re.split("[\r\n]+", sample, maxsplit=HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]


def _detect_separator(sample: str) -> str:
    from clevercsv import Detector

    if declaration := re.match(r'"?sep=([\t -~])', sample, re.IGNORECASE):
        return declaration[1]
    if re.match(r"\s*(<[?!a-zA-Z][^,;\t]*>|\{\s*\"|\[\s*[{\[])", sample):
        raise DataError(
            "The file holds HTML, XML or JSON, not a table. Open it in a spreadsheet and save it"
            " as CSV or as a workbook."
        )
    lines = [line[:400] for line in _split_top_lines(sample)]
    unquoted = re.sub(r'"[^"\n]*"?|[\'\\~\x00]', "x", "\n".join(lines))
    dialect = Detector().detect(unquoted, delimiters=[",", ";", "\t", "|"], method="consistency")
    return str((dialect and dialect.delimiter) or ",")


def _strip_spaces_around_quotes(data: bytes, separator: str) -> bytes:
    """Remove spaces around quoted cells, whose quotation marks Arrow would otherwise keep."""
    boundary = rb"[^\r\n" + re.escape(separator.encode()) + rb"]"
    pattern = rb"(?<!%b) *(\"[^\"]*(?:\"\"[^\"]*)*\") *(?!%b)" % (boundary, boundary)
    return re.sub(pattern, rb"\1", data)


def _parse_rows(text: str, separator: str, max_rows: int) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return list(islice(reader, max_rows))
    except csv.Error:
        raise DataError(
            'The file has a cell too long to be data. Look for a quotation mark (") that is never'
            " closed."
        ) from None


def _parse_columns(
    data: bytes, separator: str, width: int, header_row: int
) -> tuple[list[pa.Array], Ints, dict[int, int]]:
    """Return the columns below `header_row`, their row numbers, and each ragged row's length."""
    ragged_rows: dict[int, Row] = {}
    errors: list[DataError] = []

    def handle_ragged_row(row: Any) -> str:
        try:
            ragged_rows[row.number] = cells = _parse_rows(row.text, separator, 1)[0]
            if row.number > header_row and any(cell.strip() for cell in cells[width:]):
                raise _make_long_row_error(row.number, separator)
        except DataError as error:  # Arrow would print the exception instead of propagating it.
            errors.append(error)
        return "error" if errors else "skip"

    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=max(1 << 24, width * 20_000)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["", "NA"],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        if errors:
            raise errors[0] from None
        raise DataError(
            'The file cannot be split into rows. Look for a quotation mark (") that is never'
            " closed."
        ) from None
    row_numbers = np.arange(1, table.num_rows + len(ragged_rows) + 1)
    row_numbers = np.delete(row_numbers, np.array(list(ragged_rows), int) - 1)
    body_start = int(np.searchsorted(row_numbers, header_row, side="right"))
    table, row_numbers = table.slice(body_start), row_numbers[body_start:]
    body_rows = {number: row for number, row in ragged_rows.items() if number > header_row}
    if body_rows:
        padded = zip(*((row + [""] * width)[:width] for row in body_rows.values()), strict=True)
        arrays = [pa.array([cell or None for cell in column], pa.string()) for column in padded]
        row_numbers = np.append(row_numbers, list(body_rows))
        table = pa.concat_tables([table, pa.table(arrays, names)]).take(np.argsort(row_numbers))
        row_numbers.sort()
    columns = table.columns
    del table
    for index in range(width):  # One at a time, so that the table is never in memory twice.
        columns[index] = combine_chunks(columns[index])
    return columns, row_numbers, {number: len(row) for number, row in body_rows.items()}


def _make_long_row_error(row_number: int, separator: str) -> DataError:
    return NeedsChoice(
        f"Row {row_number} has more cells than there are column names, so its values would be read"
        f" into the wrong columns. Put quotation marks around any value that holds {separator!r},"
        " or check the separator and the header row.",
        "separator",
    )


def _check_quotes(columns: list[pa.Array], row_numbers: Ints, separator: str) -> None:
    """Raise `DataError` if an unclosed quotation mark has merged whole rows into one cell."""
    escaped = rf"\x{ord(separator):02x}"
    row_pattern = rf"[\r\n]([^\r\n{escaped}]*{escaped}){{{min(len(columns) - 1, 50)}}}"
    for cells in columns:
        if (contains_row := pc.match_substring_regex(cells, row_pattern)).true_count:
            raise DataError(
                f"Row {row_numbers[pc.index(contains_row, True).as_py()]} opens a quotation mark"
                ' (") that it does not close, which would hide the rows after it. Remove or close'
                " it."
            )


def _report_short_rows(grid: Grid, short_rows: list[int], ends_with_newline: bool) -> None:
    """Add `short_rows` to the notes of `grid`; raise `DataError` if the file was truncated."""
    short_rows = grid.row_numbers[np.isin(grid.row_numbers, short_rows)].tolist()
    if short_rows == [grid.row_numbers[-1]] and not ends_with_newline:
        raise DataError(
            f"The file stops in the middle of row {short_rows[0]}, so it was probably cut off."
            " Export or copy it again."
        )
    if short_rows:
        grid.notes.append(
            f"{format_count(len(short_rows), 'row')} had too few cells, row {short_rows[0]} first;"
            " the last columns were read as blank."
        )
        message = "The row has fewer cells than there are columns."
        for row_number in short_rows[: limits.MAX_LISTED_ROWS]:
            grid.problems.append(Problem(None, row_number, None, message, "rest read as blank"))
