"""Recognition of a table of timed measurements and of the roles of its columns."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from msvi_core.data.column_names import normalise_name
from msvi_core.data.combining.keys import list_id_columns
from msvi_core.data.metadata import NamedTable
from msvi_core.data.parsing.column import Column
from msvi_core.data.parsing.dates import SERIAL_DATE_OF_1990, convert_numbers_to_dates
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.table import Table
from msvi_core.data.text import matches_topic

_SAMPLE_ROWS = 20_000

_MAX_UNNAMED_LAYOUT_COLUMNS = 6
_TEST_WORDS = (
    "lab|labtest|test|item|analyte|assay|param|parameter|component|variable|measure|measurement"
    "|vital|observation|analyse|analysis|untersuchung|prueba|parametro|examen|exame|esame"
)
_TEST_PATTERNS = (
    r"(lab|vital|assessment)category",
    r"itemid|(measurement|observation)conceptid|loinc(code)?|\w{0,2}testcd|paramcd",
    rf"(\w*({_TEST_WORDS}))(name|type|code|label|id)?",
    r"code|label|name|description",
)
_VALUE_PATTERNS = (
    r"\w*(valuenum(eric)?|valueasnumber|numeric(value|result)|resultnum(eric)?|stresn)|aval",
    r"\w*(value|result|wert|valor|valore|valeur|resultado|resultat|ergebnis|orres|reading)",
)
"""Normalised column names, in order of preference."""
_UNIT_PATTERN = (
    r"\w*(uom|units?|einheit|unidad(es)?|unite|stresu)|unitsourcevalue|labmeasurenamesystem"
)
_LABEL_PATTERN = r"label|(test|lab|item|concept)?name|description|\w{0,2}test|param"
_REPORT_TIME = re.compile(
    r"report|result|store|verif|valid|releas|issued|final|authori[sz]|befund|ergebnis|freigabe"
    r"|informe|refert|rendu"
)
_NON_MEASUREMENT_DATE = re.compile(r"birth|^dob$|geburt|nacimiento|naissance|export|extract")


class MeasurementLayout(NamedTuple):
    """The columns of a table of timed measurements.

    Attributes
    ----------
    times : list of str
        When each row was sampled, reported and so on; the latest counts.
    values : list of str
        The one column of results or, if `test` is None, one column per test.
    test : str or None
        The column that identifies each row's test.
    unit : str or None
        The column of units of measurement.
    """

    times: list[str]
    values: list[str]
    test: str | None = None
    unit: str | None = None


def detect_measurement_layout(source: NamedTable) -> MeasurementLayout | None:
    """Return the layout of `source` if it holds timed measurements, else None.

    Raises `NeedsChoice` if its `Reading` says that it does and the columns remain unclear.
    """
    reading = source.reading
    table = Table.from_frame(source.frame.iloc[:_SAMPLE_ROWS])
    time, test, value = (
        table.resolve_name(name) if name and table.has_column(name) else None
        for name in (reading.time_column, reading.test_column, reading.value_column)
    )
    is_declared = reading.role == "measurements" or bool(test and value)
    if not is_declared and reading.role not in (None, "stack"):
        return None
    times = [time] if time else _list_time_columns(table)
    id_names = list_id_columns(table) or table.names[:1]
    if not is_declared and not (times and any(_has_repeats(table, name) for name in id_names)):
        return None
    times_of_day = [column.name for column in table.time_of_day_columns.values()]
    others = [name for name in table.names if name not in (*times, *times_of_day)]
    numeric = [n for n in others if n not in id_names and _is_mostly_numeric(table, n)]
    repeating = [name for name in others if _has_repeats(table, name)]
    value = value or _find_by_pattern(_VALUE_PATTERNS, numeric)
    test = test or _find_by_pattern(_TEST_PATTERNS, [name for name in repeating if name != value])
    unit = _find_by_pattern(
        (_UNIT_PATTERN,), [name for name in others if name not in (test, value)]
    )
    if times and test and value:
        return MeasurementLayout(times, [value], test, unit)
    if times and (is_declared or not any(_is_state_column(table, name) for name in others)):
        texts = [name for name in repeating if name not in (*numeric, *id_names, unit)]
        if len(texts) == len(numeric) == 1 and len(table.names) <= _MAX_UNNAMED_LAYOUT_COLUMNS:
            return MeasurementLayout(times, numeric, texts[0], unit)
        values = [name for name in others if name not in id_names and not table.is_empty(name)]
        values = [name for name in values if table.get_column(name).kind not in ("date", "text")]
        if numeric and not test:
            return MeasurementLayout(times, values)
    if not is_declared:
        return None
    field, noun = ("value_column", "results") if times else ("time_column", "times")
    raise NeedsChoice(
        f'Choose the column of "{source.name}" with the {noun} of its measurements ({field}).',
        field,
        {name: name for name in table.names},
    ).with_source(source.file_name, source.reading.sheet)


def find_label_column(names: list[str]) -> str | None:
    """Return the one of `names` that gives the tests' names beside their codes, if any."""
    return _find_by_pattern((_LABEL_PATTERN,), names)


def is_report_time(name: str) -> bool:
    """Return whether the column `name` is named as the time of a report, not of a sample."""
    return bool(_REPORT_TIME.search(normalise_name(name)))


def _find_by_pattern(patterns: tuple[str, ...], names: list[str]) -> str | None:
    matches = (n for pattern in patterns for n in names if re.fullmatch(pattern, normalise_name(n)))
    return next(matches, None)


def get_time_column(table: Table, name: str) -> Column:
    """Return the column `name`, as dates if it holds serial dates from 1990 on or Unix times."""
    column = table.get_column(name)
    if column.kind != "number" or table.get_hint(name).type == "number":
        return column
    values = convert_numbers_to_dates(column.values, SERIAL_DATE_OF_1990)
    return column if values is None else replace(column, kind="date", values=values)


def _list_time_columns(table: Table) -> list[str]:
    """Return the dates that are not of a birth or a move, else the first numeric time."""
    dates, numbers = [], []
    for name in table.names:
        if matches_topic(name, "discharge", "death", "length", "exit"):
            continue
        key = normalise_name(name)
        is_time_name = matches_topic(name, "time", "time_alone", "minutes") or key.endswith(
            "offset"
        )
        kind = (get_time_column(table, name) if is_time_name else table.get_column(name)).kind
        is_other_event = matches_topic(name, "entry") or _NON_MEASUREMENT_DATE.search(key)
        if kind == "date" and not is_other_event:
            dates.append(name)
        elif kind in ("number", "yes/no") and is_time_name:
            numbers.append(name)
    return dates or numbers[:1]


def _has_repeats(table: Table, name: str) -> bool:
    text = table.get_text(name)
    return bool(len(text.values) < text.counts.sum())


def _is_mostly_numeric(table: Table, name: str) -> bool:
    if table.get_column(name).kind == "date":
        return False
    parsed_count = np.isfinite(table.get_column(name, "number").values).sum()
    return bool(parsed_count > table.get_text(name).counts.sum() / 4)


def _is_state_column(table: Table, name: str) -> bool:
    """Return whether a column's name or values are those of units of care or outcomes."""
    if matches_topic(name, "state", "outcome", "death", "discharge", "exit"):
        return True
    levels = table.get_column(name).levels
    return any(matches_topic(level, "icu", "ward", "death", "discharge") for level in levels)
