"""Data dictionaries, such as REDCap's, which give labels, units and the meaning of codes."""

import html
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from msvi_core.data.column_names import index_column_names, lookup_column, normalise_name
from msvi_core.data.metadata import NamedTable, SourceMetadata, SourceReport
from msvi_core.data.parsing.cells import TextCells
from msvi_core.data.parsing.labels import parse_unit, split_labels
from msvi_core.data.table import Table
from msvi_core.errors import DataError
from msvi_core.text import format_count

_COLUMN_PATTERNS = {
    "name": r"variablefieldname|(field|variable|column|var)(name)?|name",
    "label": r"(field|variable)?label|description",
    "unit": r"units?",
    "note": r"fieldnote",
    "type": r"fieldtype",
    "choices": r"choicescalculationsorsliderlabels|selectchoicesorcalculations",
}
"""Normalised column names: REDCap's in its designer and its API, and generic ones."""


class _Field(NamedTuple):
    name: str
    label: str
    unit: str
    note: str
    type: str
    choices: str


def is_dictionary(table: NamedTable, data_columns: Collection[str]) -> bool:
    """Return whether `table` has a row per variable, at least two of them in `data_columns`."""
    if table.reading.role is not None:
        return table.reading.role == "dictionary"
    name_index = index_column_names(data_columns)
    return sum(normalise_name(field.name) in name_index for field in _read_fields(table)) >= 2


def apply_dictionary(frame: pd.DataFrame, dictionary: NamedTable) -> pd.DataFrame:
    """Return `frame` with the labels and units of `dictionary`, and its choices decoded."""
    fields = _read_fields(dictionary)
    if not fields:
        raise DataError(
            f'"{dictionary.name}" is not a data dictionary: it needs the columns "variable" and'
            ' "label", or those of REDCap.'
        )
    table, name_index = Table.from_frame(frame), index_column_names(frame)
    raw_labels: dict[str, str | None] = {}
    stated_units, decoded = {}, {}
    for field in fields:
        label, choices = _strip_markup(field.label), _parse_choices(field.choices)
        if field.type == "checkbox":  # REDCap exports one 0/1 column per choice.
            for code, choice in choices.items():
                if column := lookup_column(f"{field.name}___{code}", name_index):
                    raw_labels[column] = f"{label}: {choice}"
        elif column := lookup_column(field.name, name_index):
            raw_labels[column] = label
            if unit := field.unit or parse_unit(field.note):
                stated_units[column] = unit
            if field.type in ("radio", "dropdown") and table.get_hint(column).type != "number":
                decoded[column] = _decode_choices(table.get_text(column), choices)
    labels, units = split_labels(raw_labels)
    metadata = SourceMetadata.from_frame(frame)
    metadata = metadata.replace(
        labels=metadata.labels | labels, units=metadata.units | units | stated_units
    )
    note = f"{dictionary.name} labelled {format_count(len(raw_labels), 'column')}."
    report = SourceReport(dictionary.name, "dictionary", len(dictionary.frame))
    frame = frame.copy(deep=False)
    for column, values in decoded.items():
        frame[column] = values
    return metadata.add_records([note], sources=[report]).attach_to(frame)


def _read_fields(dictionary: NamedTable) -> list[_Field]:
    """Return the rows of `dictionary`; none if it lacks a column of names or of labels."""
    columns = {
        role: name
        for role, pattern in _COLUMN_PATTERNS.items()
        for name in reversed(dictionary.frame.columns)
        if re.fullmatch(pattern, normalise_name(name))
    }
    if not {"name", "label"} <= set(columns):
        return []
    table = Table.from_frame(dictionary.frame)
    cells = [
        table.get_text(columns[role]).to_strings().fill_null("").to_pylist()
        if role in columns
        else [""] * len(dictionary.frame)
        for role in _Field._fields
    ]
    return [_Field(*row) for row in zip(*cells, strict=True) if row[0]]


def _strip_markup(text: str) -> str:
    return html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", text)).strip().rstrip(":")


def _parse_choices(text: str) -> dict[str, str]:
    """Parse REDCap's "1, Male | 2, Female" into labels by code."""
    pairs = (choice.partition(",") for choice in text.split("|"))
    return {code.strip(): _strip_markup(label) for code, _, label in pairs if label.strip()}


def _decode_choices(text: TextCells, choices: dict[str, str]) -> Any:
    labels = [choices.get(value, value) for value in text.values.to_pylist()]
    decoded = TextCells.from_dictionary(pa.array(labels, pa.string()), text.codes)
    return pd.Categorical.from_codes(decoded.codes, decoded.values.to_pylist())
