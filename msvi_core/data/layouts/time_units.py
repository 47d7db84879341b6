"""Units of time, as a column's cells or its name give them."""

import re
from dataclasses import replace

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.column import Column
from msvi_core.data.table import Table
from msvi_core.data.text import matches_topic, quote_values, split_words
from msvi_core.errors import DataError

MINUTES_PER_UNIT = {
    "minutes": 1,
    "hours": 60,
    "days": 1440,
    "weeks": 10_080,
    "months": 43_830,
    "years": 525_960,
}
UNIT_SYMBOLS = {
    "min": "minutes",
    "h": "hours",
    "hr": "hours",
    "wk": "weeks",
    "wks": "weeks",
    "mo": "months",
    "yr": "years",
}
"""Abbreviations that are units only after a number, or at the end of a time column's name."""

_CELL_SUFFIXES = UNIT_SYMBOLS | {
    "d": "days",
    "j": "days",
    "w": "weeks",
    "y": "years",
    "year": "years",
}


def get_day_length(time_unit: str) -> float:
    """Return the length of one day in `time_unit`; 1 for an unknown unit."""
    return MINUTES_PER_UNIT["days"] / MINUTES_PER_UNIT.get(time_unit, MINUTES_PER_UNIT["days"])


def infer_time_unit(table: Table, column: Column) -> str | None:
    """Return the unit in a column's cells or else, unless the user set its type, in its name."""
    if not column.unit and table.get_hint(column.name).type == "number":
        return None
    return parse_time_unit(column.name, column.unit)


def parse_time_unit(name: str, cell_unit: str = "") -> str | None:
    """Return the unit of `cell_unit`, else of a `name` such as los_hours, not death_by_28_days."""
    if cell_unit:
        matching_units = (unit for unit in MINUTES_PER_UNIT if matches_topic(cell_unit, unit))
        return _CELL_SUFFIXES.get(cell_unit) or next(matching_units, None)
    units = [unit for unit in MINUTES_PER_UNIT if matches_topic(name, unit)]
    last_words = split_words(name)[1:][-1:]
    units = units or [UNIT_SYMBOLS[word] for word in last_words if word in UNIT_SYMBOLS]
    return units[0] if len(units) == 1 and not re.search(r"\d", name) else None


def list_mapped_time_columns(table: Table, mapping: Mapping) -> list[Column]:
    """Return the columns that `mapping` reads as times."""
    names = [mapping.time, mapping.start, mapping.stop, mapping.origin, mapping.end]
    names += [mapping.last_seen, *(name for s in mapping.states for name in (s.time, s.until))]
    return [table.get_column(name) for name in names if name]


def resolve_time_unit(table: Table, mapping: Mapping) -> Mapping:
    """Return `mapping` with a default `time_unit` replaced by the one that all time columns name.

    The numbers then stay as written, and so does the meaning of `end_of_follow_up`.
    """
    units = {
        None if column.kind == "date" or column.unit else infer_time_unit(table, column)
        for column in list_mapped_time_columns(table, mapping)
        if column.kind != "empty"
    }
    if mapping.time_unit != "days" or len(units) != 1 or units <= {None, "days"}:
        return mapping
    return mapping.replace(time_unit=units.pop())


def convert_time_units(
    table: Table, columns: dict[str, Column], time_unit: str, audit: AuditLog
) -> dict[str, Column]:
    """Return the numeric `columns` that are not in the common unit, converted to it.

    The common unit is days if any column holds dates, and otherwise `time_unit`.
    """
    has_dates = any(column.kind == "date" for column in columns.values())
    units = {
        name: infer_time_unit(table, column)
        for name, column in columns.items()
        if column.kind == "number"
    }
    for name, unit in units.items():
        if columns[name].unit and not unit and table.get_hint(name).type != "number":
            raise DataError(
                f'The times in "{name}" are in "{columns[name].unit}", which msvi does not know as'
                f" a unit of time. If they count {time_unit}, set the column's type to number."
            )
    common_unit = "days" if has_dates else time_unit
    units_differ = len(set(units.values()) - {None}) > 1
    if common_unit not in MINUTES_PER_UNIT and units_differ:
        raise DataError(
            f"The times in {quote_values(units)} are in different units. Set"
            f" {describe_key('time_unit')} to one of {quote_values(MINUTES_PER_UNIT, 6)}."
        )
    if common_unit not in MINUTES_PER_UNIT:
        return {}
    if set(units.values()) - {None, time_unit}:
        for name in [name for name, unit in units.items() if unit is None]:
            audit.report_column(name, Code.UNIT_ASSUMED, unit=time_unit)
    converted = {}
    for name, unit in units.items():
        if (unit := unit or time_unit) in MINUTES_PER_UNIT and unit != common_unit:
            values = columns[name].values * MINUTES_PER_UNIT[unit] / MINUTES_PER_UNIT[common_unit]
            converted[name] = replace(columns[name], values=values)
            audit.report_column(name, Code.UNIT_CONVERSION, unit=unit, common_unit=common_unit)
    return converted
