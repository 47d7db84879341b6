"""Input size limits. Exceeding one raises `DataError` before memory runs out."""

from msvi_core.errors import DataError

MAX_FILE_BYTES = 1_000_000_000
MAX_UNPACKED_BYTES = 2_500_000_000
MAX_ROWS = 20_000_000
MAX_COLUMNS = 30_000
MAX_CELLS = 125_000_000
MAX_TABLES = 200
"""Maximum number of files in one archive."""
MAX_STATES = 30
MAX_LEVELS = 200
MAX_LISTED_ROWS = 1000
"""Maximum number of rows listed for one problem that excludes no patient."""


def check_file_size(byte_count: int) -> None:
    """Raise `DataError` if `byte_count` exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise DataError(
            f"The file is larger than the limit of {MAX_FILE_BYTES // 10**6:,} MB. Export fewer"
            " columns, or save it as Parquet."
        )


def check_unpacked_size(byte_count: int) -> None:
    """Raise `DataError` if the decompressed `byte_count` exceeds `MAX_UNPACKED_BYTES`."""
    if byte_count > MAX_UNPACKED_BYTES:
        raise DataError(
            f"The file unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**6:,} MB."
            " Export only the tables and columns that you need."
        )


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `DataError` if a table exceeds `MAX_ROWS`, `MAX_COLUMNS` or `MAX_CELLS`."""
    for count, limit, noun in (
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise DataError(
                f"The table has at least {count:,} {noun}; the limit is {limit:,}. Export only the"
                " rows and columns that you need."
            )
