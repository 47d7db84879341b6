"""Adding a column of times of day to its column of dates."""

from dataclasses import replace

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.column import Column
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.table import Table


def add_times_of_day(
    table: Table, columns: dict[str, Column], mapping: Mapping, audit: AuditLog
) -> dict[str, Column]:
    """Return those of `columns` whose time of day is in another column, with it added."""
    time_columns = {
        name: table.time_of_day_columns[column.name]
        for name, column in columns.items()
        if column.name in table.time_of_day_columns
    }
    if not time_columns:
        return {}
    others_have_times = {
        name: bool((column.values % MICROSECONDS_PER_DAY > 0).any())
        for name, column in columns.items()
        if column.kind == "date" and name not in (*time_columns, mapping.last_seen, mapping.outcome)
    }
    # From 14:00 to a date alone, which is midnight, every stay would be too short.
    if others_have_times and not any(others_have_times.values()):
        other = next(iter(others_have_times))
        for time_column in time_columns.values():
            audit.report_column(time_column.name, Code.UNUSED_TIME_OF_DAY, other=other)
        return {}
    timestamps = {}
    for name, time_column in time_columns.items():
        has_date, has_time = ~np.isnan(columns[name].values), ~np.isnan(time_column.values)
        is_filled = table.get_text(time_column.name).codes >= 0
        details = {"time_column": time_column.name, "date_column": name}
        audit.record_rule(has_date & has_time, Code.TIME_OF_DAY_ADDED, **details)
        audit.record_rule(has_date & ~is_filled, Code.TIME_OF_DAY_MISSING, **details)
        is_invalid = has_date & is_filled & ~has_time
        audit.report_rows(is_invalid, time_column.name, Code.INVALID_CELL, expected="a time of day")
        timestamps[name] = replace(columns[name], values=table.get_timestamps(name))
    return timestamps
