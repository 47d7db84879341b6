"""The variables of a cohort, and how their values follow a patient through time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data import limits
from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.cohort import VariableLabel
from msvi_core.data.layouts.paths import Paths, find_last_marked, mark_run_starts
from msvi_core.data.mapping import Mapping
from msvi_core.data.missing_codes import check_column_values
from msvi_core.data.parsing.cells import Floats, Ints, Mask
from msvi_core.data.parsing.column import Column, describe_suspect_values
from msvi_core.data.table import Table, build_frame
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError
from msvi_core.text import format_count

_YES_NO = pd.CategoricalDtype(["no", "yes"])
_MAX_VARYING_FRACTION = 0.1
"""A variable that changes for more of the patients with several rows belongs to the stay."""


class Segments(NamedTuple):
    """The parts of the stays between one observation and the next, in order."""

    stay: Ints
    start: Floats
    stop: Floats
    observation: Ints
    """The index in `Paths` of the observation that starts each segment."""


def read_variables(table: Table, mapping: Mapping, audit: AuditLog) -> dict[str, Column]:
    """Return the columns of `mapping.variables`, and report their unusual cells to `audit`.

    Raises
    ------
    DataError
        If a variable defines the paths, holds dates or free text, or needs the user's decision.
    """
    path_names = {
        table.resolve_name(name) for name in mapping.path_columns if name != mapping.start
    }
    columns: dict[str, Column] = {}
    resolved_names = set()
    for name in mapping.variables:
        column = table.get_column(name)
        if column.name in path_names:
            raise DataError(
                f'Column "{name}" defines the paths, so it cannot explain them. Remove it from the'
                " variables."
            )
        if column.name not in resolved_names:
            resolved_names.add(column.name)
            _check_variable(table, name, column)
            _report_unusual_cells(name, column, audit)
            columns[name] = column
    return columns


def _check_variable(table: Table, name: str, column: Column) -> None:
    if column.kind in ("date", "text"):
        content = "dates" if column.kind == "date" else "free text or ids"
        raise DataError(
            f'Column "{name}" holds {content}, such as'
            f" {quote_values(table.get_text(name).values[:1].to_pylist())}. A variable is a number,"
            f" or a category of up to {limits.MAX_LEVELS} levels: remove it, or correct its type."
        )
    check_column_values(table, column)


def _report_unusual_cells(name: str, column: Column, audit: AuditLog) -> None:
    if column.invalid_mask is not None:
        expected = {"number": "a number", "yes/no": "yes or no"}.get(column.kind, "a value")
        audit.report_rows(column.invalid_mask, name, Code.INVALID_CELL, expected=expected)
    if (is_infinite := np.isinf(column.values)).any():
        audit.report_rows(is_infinite, name, Code.INFINITE_VALUE)
    if column.bound_mask is not None:
        cells = format_count(int(column.bound_mask.sum()), "cell")
        audit.report_column(name, Code.BOUND_VALUE, cells=cells)
    if description := describe_suspect_values(column):
        audit.report_column(name, Code.SUSPECT_VALUE, description=description)


def read_labels(table: Table, mapping: Mapping, names: list[str]) -> dict[str, VariableLabel]:
    """Return the label and unit of those of `names` that have either; the mapping's come first."""
    file_labels, file_units = table.labels, table.units
    labels = {}
    for name in names:
        label = mapping.labels.get(name, file_labels.get(table.resolve_name(name), ""))
        unit = mapping.units.get(name, file_units.get(table.resolve_name(name), ""))
        if label or unit:
            labels[name] = VariableLabel(label or name, unit)
    return labels


def build_pieces(
    segments: Segments, paths: Paths, columns: dict[str, Column], mapping: Mapping, audit: AuditLog
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `Cohort.pieces` and `Cohort.variables`.

    A stay's segments form one piece until the value of a variable changes.
    """
    rows = paths.row[segments.observation]
    starts_piece = starts_stay = mark_run_starts(segments.stay)
    if mapping.layout in ("stays", "events"):
        starts_patient = mark_run_starts(audit.patient[paths.row])
        values, has_change = {}, np.zeros_like(starts_stay)
        for name, column in columns.items():
            observed = _read_finite_values(column, paths.row)
            _mask_later_values(name, observed, paths, starts_patient, audit)
            values[name] = current = _fill_forward(observed, starts_patient)[segments.observation]
            has_change[1:] |= (current[1:] != current[:-1]) & ~np.isnan(current[1:])
            is_filled = np.isnan(column.values[rows]) & ~np.isnan(current)
            audit.record_rule(rows[is_filled], Code.VALUE_CARRIED_FORWARD)
        audit.record_rule(rows[has_change & ~starts_stay], Code.STAY_SPLIT)
        starts_piece = starts_stay | has_change
        variables = {
            name: encode_variable(column, values.pop(name)[starts_piece])
            for name, column in columns.items()
        }
    else:
        rows = rows[starts_piece]
        variables = {
            name: encode_variable(column, _read_finite_values(column, rows))
            for name, column in columns.items()
        }
    pieces = pd.DataFrame(
        {
            "stay": segments.stay[starts_piece],
            "start": segments.start[starts_piece],
            "stop": segments.stop[np.roll(starts_piece, -1)],
        }
    )
    return pieces, build_frame(variables, pieces.index)


def _read_finite_values(column: Column, rows: Ints) -> Floats:
    values = column.values[rows]
    values[np.isinf(values)] = np.nan
    return values


def _mask_later_values(
    name: str, values: Floats, paths: Paths, starts_patient: Mask, audit: AuditLog
) -> None:
    """Blank, in place, a stay-level variable on the observations that precede their own row."""
    if not paths.precedes_row.any():
        return
    is_compared = ~starts_patient & mark_run_starts(paths.row) & ~np.isnan(values)
    is_compared &= ~np.isnan(previous := np.roll(values, 1))
    if (values != previous)[is_compared].sum() > _MAX_VARYING_FRACTION * is_compared.sum():
        values[paths.precedes_row] = np.nan
        audit.record_rule(paths.row[paths.precedes_row], Code.VALUE_WITHHELD, name=name)


def _fill_forward(values: Floats, starts_patient: Mask) -> Floats:
    """Replace each NaN by its patient's previous value, and never by a later one."""
    is_missing = np.isnan(values)
    return values[find_last_marked(starts_patient | ~is_missing)] if is_missing.any() else values


def encode_variable(column: Column, values: Floats) -> Any:
    """Return `values` as floats or, if `column` has levels, as a categorical of those present."""
    if not column.levels:
        return values
    codes = np.where(np.isnan(values), -1, values).astype(np.int16)
    if column.kind == "yes/no":
        return pd.Categorical.from_codes(codes, dtype=_YES_NO, validate=False)
    return pd.Categorical.from_codes(codes, column.levels).remove_unused_categories()
