"""The guard that keeps a code such as 999 from being used as a measurement or a time."""

import numpy as np

from msvi_core.data.mapping import describe_key
from msvi_core.data.parsing.column import Column, detect_missing_code
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.table import Table
from msvi_core.text import format_count

REAL_VALUE = "real"
"""The option of the `NeedsChoice` that confirms a suspected code as a value."""

_PLAUSIBLE_OUTLIERS = (77, 88, 98)
"""Codes that are taken for a real value if they occur only once."""


def check_column_values(table: Table, column: Column, *, is_time: bool = False) -> None:
    """Require the user's decision on a column that is ambiguous or holds a missing code.

    A column whose type is set to number has been confirmed. A negative time needs no decision,
    since it is never used.

    Raises
    ------
    NeedsChoice
        The column's own ambiguity, or one whose options are the code and `REAL_VALUE`.
    """
    if column.ambiguity:
        raise column.ambiguity
    code = detect_missing_code(column)
    if code is None or table.get_hint(column.name).type == "number":
        return
    values = column.measurements.results.values if column.measurements else column.values
    row_count = int(np.count_nonzero(values == float(code)))
    if (row_count == 1 and float(code) in _PLAUSIBLE_OUTLIERS) or (is_time and float(code) < 10):
        return
    raise NeedsChoice(
        f'Column "{column.name}" holds {code} in {format_count(row_count, "row")}, far from its'
        f' other values. If that means "unknown" or "none", list it under'
        f" {describe_key('missing')}; if it is real, set the column to number under"
        f" {describe_key('types')}.",
        "missing",
        {code: f"{code} means missing", REAL_VALUE: f"{code} is a real value"},
        column.name,
    )
