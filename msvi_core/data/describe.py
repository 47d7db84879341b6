"""Summaries of how a table was read, for the user to check."""

import numpy as np
import pandas as pd

from msvi_core.data import limits
from msvi_core.data.mapping import Mapping
from msvi_core.data.metadata import SourceMetadata
from msvi_core.data.parsing.cells import Cells, Floats, to_text_cells
from msvi_core.data.parsing.column import Column, describe_suspect_values
from msvi_core.data.parsing.dates import to_datetimes
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.text import format_count

_MAX_LISTED_LEVELS = 6


def describe_columns(table: pd.DataFrame, mapping: Mapping | None = None) -> pd.DataFrame:
    """Summarise how each column is parsed.

    Parameters
    ----------
    table : DataFrame
        Any table, usually from `read_table`.
    mapping : Mapping, optional
        Its `types` and `missing` codes are applied first.

    Returns
    -------
    DataFrame
        One row per column, with `column`, `type`, `blanks`, `distinct`, `values` (the range or
        the levels) and `note`.
    """
    source = Table.from_frame(table)
    if mapping:
        source = source.apply_corrections(mapping.types, mapping.missing)
    rows = []
    for name in source.names:
        column = source.get_column(name)
        missing_count = int((~np.isfinite(column.values)).sum())
        if timed := column.measurements:
            column = timed.results
            notes = [f"{format_count(len(column.values), 'timed measurement')}."]
            notes += list_parsing_notes(column, timed.array.store.cells)
        else:
            notes = list_parsing_notes(column, source.get_cells(name))
        distinct = np.unique(column.values[np.isfinite(column.values)])
        summary = _summarise_values(column, distinct)
        rows.append((name, column.kind, missing_count, len(distinct), summary, " ".join(notes)))
    return pd.DataFrame(rows, columns=["column", "type", "blanks", "distinct", "values", "note"])


def _summarise_values(column: Column, sorted_values: Floats) -> str:
    if column.kind in ("text", "empty") or column.ambiguity or not len(sorted_values):
        return ""
    if column.levels:
        omitted_count = len(column.levels) - _MAX_LISTED_LEVELS
        suffix = f" and {format_count(omitted_count, 'other')}" if omitted_count > 0 else ""
        return ", ".join(column.levels[:_MAX_LISTED_LEVELS]) + suffix
    if column.kind == "date":
        return " to ".join(np.datetime_as_string(to_datetimes(sorted_values[[0, -1]]), "D"))
    return f"{sorted_values[0]:,.6g} to {sorted_values[-1]:,.6g}"


def list_parsing_notes(column: Column, cells: Cells) -> list[str]:
    """Return sentences on the invalid, bounded, infinite and suspect `cells` of `column`."""
    notes = [column.note, str(column.ambiguity or "")]
    for mask, result in ((column.invalid_mask, "blank"), (column.bound_mask, "the limit itself")):
        if mask is not None:
            text = to_text_cells(cells)
            examples = quote_values(text.values.take(pd.unique(text.codes[mask])[:3]).to_pylist())
            notes.append(f"{format_count(int(mask.sum()), 'cell')} read as {result}: {examples}.")
    if infinite_count := int(np.isinf(column.values).sum()):
        notes.append(f"{format_count(infinite_count, 'infinite value')} read as blank.")
    notes.append(describe_suspect_values(column) or "")
    return [note for note in notes if note]


def reading_notes(table: pd.DataFrame) -> list[str]:
    """List what was decided or skipped while reading and combining the files.

    Parameters
    ----------
    table : DataFrame
        A result of `read_table`, `read_tables` or `join_variables`.

    Returns
    -------
    list of str
        One sentence per note.
    """
    return list(SourceMetadata.from_frame(table).notes)


def column_levels(table: pd.DataFrame, column: str) -> list[str]:
    """List the values that a mapping can name in a column of flags or states.

    Parameters
    ----------
    table : DataFrame
        Any table.
    column : str
        The column's name, in any case and spacing.

    Returns
    -------
    list of str
        The levels; empty for a column of dates or of too many values to be states.
    """
    source = Table.from_frame(table)
    distinct_count = len(source.get_text(column).values)
    if source.get_column(column).kind == "date" or distinct_count > 100 * limits.MAX_STATES:
        return []
    return list(source.get_levels(column).names)
