"""Reading one or several files of any supported format into one typed DataFrame."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import pandas as pd

from msvi_core.data.column_names import make_unique_names
from msvi_core.data.combining import combine_tables
from msvi_core.data.combining.stack import stack_tables
from msvi_core.data.metadata import NamedTable, SourceMetadata
from msvi_core.data.readers.files import (
    EXTENSIONS,
    Source,
    check_corrected_columns,
    prefix_errors,
    read_file_tables,
    report_unused_table,
    sheet_names,
)
from msvi_core.data.reading import Reading
from msvi_core.data.table import Table
from msvi_core.errors import DataError

__all__ = ["EXTENSIONS", "read_table", "read_tables", "sheet_names"]


def read_table(
    source: Source, reading: Reading | None = None, *, name: str | None = None
) -> pd.DataFrame:
    """Read one table from a file whose contents, not its name, determine the format.

    Parameters
    ----------
    source : path, bytes or file object
        The file.
    reading : Reading, optional
        Overrides for what is otherwise detected.
    name : str, optional
        The file's name in messages.

    Returns
    -------
    DataFrame
        The default sheet, stacked with any other that has the same columns. A column is typed
        where that loses nothing; ids and columns with invalid or ambiguous cells stay text.
        `describe_columns` shows how each will be used.

    Raises
    ------
    DataError
        If the file cannot be read; `NeedsChoice` if an option of `reading` would resolve that.
    """
    tables = read_file_tables(source, reading or Reading(), name)
    check_corrected_columns(tables)
    first, *others = stack_tables(tables)
    if not others:
        return first.frame
    problems = [
        report_unused_table(other.name, first.name)
        for other in others
        if other.frame.size >= first.frame.size / 2
    ]
    notes = [f'The sheet "{other.name}" was not used.' for other in others]
    return (
        SourceMetadata.from_frame(first.frame).add_records(notes, problems).attach_to(first.frame)
    )


def read_tables(
    sources: Source | Sequence[Source | pd.DataFrame],
    reading: Reading | Sequence[Reading] | None = None,
) -> pd.DataFrame:
    """Read several files, sheets or archive members, and combine them into one table.

    Tables with the same columns are stacked. The table of states and times is then joined to the
    others by their ids, and a table of timed measurements becomes one column per test.

    Parameters
    ----------
    sources : sequence of paths, bytes, file objects or DataFrames
        The files, in any order; or a single one. A DataFrame is combined, but not parsed again.
    reading : Reading or sequence of Reading, optional
        Overrides for all files, or for each in turn.

    Returns
    -------
    DataFrame
        The combined table. `reading_notes` describes each join and its unmatched ids.

    Raises
    ------
    DataError
        If a file cannot be read or combined; `NeedsChoice` if an option would resolve that.
    """
    is_sequence = isinstance(sources, Iterable) and not isinstance(
        sources, str | bytes | pd.DataFrame
    )
    is_sequence = is_sequence and not hasattr(sources, "read")
    source_list = list(cast("Iterable[Source]", sources if is_sequence else [sources]))
    if not source_list:
        raise DataError("`sources` is empty; give at least one file.")
    if reading is None or isinstance(reading, Reading):
        reading = [reading or Reading()] * len(source_list)
    if len(reading) != len(source_list):
        raise DataError(
            f"`reading` must have one item per file; got {len(reading)} for {len(source_list)}."
        )
    tables = []
    for number, (source, options) in enumerate(zip(source_list, reading, strict=True), 1):
        if isinstance(source, pd.DataFrame):
            tables.append(_wrap_frame(source, f"Table {number}", options))
            continue
        name = Path(source).name if isinstance(source, str | os.PathLike) else f"File {number}"
        with prefix_errors(name if len(source_list) > 1 else None):
            tables += read_file_tables(source, options, name)
    check_corrected_columns(tables)
    return combine_tables(tables)


def _wrap_frame(frame: pd.DataFrame, name: str, reading: Reading) -> NamedTable:
    """Give `frame` the unique text names and the increasing index that a file's table has."""
    names = Table.from_frame(frame).names
    has_named_index = len(names) > frame.shape[1]
    frame = frame.reset_index(drop=not has_named_index)
    return NamedTable(name, name, frame.set_axis(make_unique_names(frame), axis=1), reading)
