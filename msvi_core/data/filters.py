"""Eligibility filters: the rows and patients that a mapping's conditions keep."""

import operator
import re

import numpy as np
import pandas as pd

from msvi_core.data.audit_log import AuditLog
from msvi_core.data.mapping import COMPARISON_OPERATORS, Filter, Mapping
from msvi_core.data.missing_codes import check_column_values
from msvi_core.data.parsing.cells import Floats, Ints, Mask, expand_codes
from msvi_core.data.parsing.column import Column
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY, to_microseconds
from msvi_core.data.parsing.levels import YES_NO_VALUES
from msvi_core.data.table import Table
from msvi_core.data.text import normalize_text, quote_values
from msvi_core.errors import DataError

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


def apply_filters(table: Table, mapping: Mapping, audit: AuditLog) -> Table:
    """Return the rows of `table` that pass `mapping.filters`, counting each filter in `audit`.

    Raises
    ------
    DataError
        If a filter does not fit its column, or leaves no patient.
    """
    for condition in mapping.filters:
        is_met, is_missing = _evaluate_condition(table, condition)
        if condition.scope == "patients":
            rows = _find_baseline_rows(table, mapping, audit.patient, is_missing)
            is_met, is_missing = is_met[rows], is_missing[rows]
        if condition.operator != "missing":
            is_met = np.where(is_missing, condition.keep_missing, is_met)
        if not is_met.any():
            examples = quote_values(table.get_text(condition.column).values[:5].to_pylist())
            raise DataError(
                f'No patient meets the filter "{condition}". The column holds values such as'
                f" {examples or 'blanks'}. Change or remove the filter."
            )
        audit.record_filter(is_met, f"Did not meet: {condition}")
        if not is_met.all():
            table = table.select_rows(np.flatnonzero(is_met))
    return table


def _evaluate_condition(table: Table, condition: Filter) -> tuple[Mask, Mask]:
    """Return, for each row, whether its value meets `condition` and whether it is missing."""
    column = table.get_column(condition.column)
    if column.measurements:
        raise DataError(
            f'The filter "{condition}" is on a timed measurement, which may have been taken after'
            " follow-up began. Filter on a column that is known at the start."
        )
    is_missing = np.isnan(column.values)
    if condition.operator in COMPARISON_OPERATORS:
        check_column_values(table, column)
        values, limit = _read_comparands(column, condition)
        return _COMPARISONS[condition.operator](values, limit), is_missing
    if condition.operator in ("present", "missing"):
        return is_missing == (condition.operator == "missing"), is_missing
    expected = {normalize_text(value) for value in condition.values}
    if column.kind == "yes/no":
        answers = [YES_NO_VALUES[value] for value in expected if value in YES_NO_VALUES]
        is_listed = np.isin(column.values, answers)
        unknown = expected - YES_NO_VALUES.keys()
    else:
        text = table.get_text(condition.column)
        keys = np.array([normalize_text(value) for value in text.values.to_pylist()], object)
        is_listed = expand_codes(np.isin(keys, list(expected)), text.codes, False)
        is_missing, unknown = text.codes < 0, set()
        if column.kind == "number":
            is_listed |= np.isin(column.values, pd.to_numeric(list(expected), errors="coerce"))
        elif column.kind == "date":
            is_listed |= _mark_listed_dates(table, condition, set(keys))
    if unknown:
        raise DataError(
            f'The filter "{condition}" names {quote_values(sorted(unknown))}, but the column holds'
            " only yes and no."
        )
    return is_listed == (condition.operator == "in"), is_missing


def _mark_listed_dates(table: Table, condition: Filter, cell_texts: set[str]) -> Mask:
    """Mark the rows on a date, or at a timestamp, that `condition` lists in ISO 8601.

    A value in another format must be one of the column's normalised `cell_texts`.
    """
    timestamps = table.get_timestamps(condition.column)
    days: list[float] = []
    instants: list[float] = []
    for text in map(str.strip, condition.values):
        match = re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+)?", text)
        value = pd.to_datetime(text, format="ISO8601", errors="coerce") if match else pd.NaT
        if match and not pd.isna(value):
            (instants if match[1] else days).append(to_microseconds(pd.DatetimeIndex([value]))[0])
        elif normalize_text(text) not in cell_texts:
            raise DataError(
                f'The values of the filter "{condition}" must be dates such as 2024-03-01 or'
                f' 2024-03-01 08:00; got "{text}".'
            )
    day_starts = timestamps - timestamps % MICROSECONDS_PER_DAY
    return np.isin(day_starts, days) | np.isin(timestamps, instants)


def _read_comparands(column: Column, condition: Filter) -> tuple[Floats, float]:
    """Return the column's values and the filter's limit on one scale; dates in whole days."""
    text = condition.values[0]
    if column.kind == "date":
        date = pd.to_datetime(text, format="%Y-%m-%d", errors="coerce")
        values, expected = column.values // MICROSECONDS_PER_DAY, "a date such as 2024-03-01"
        limit = np.nan if pd.isna(date) else (date - pd.Timestamp(0)).days
    elif column.kind in ("number", "yes/no", "empty"):
        values, expected = column.values, "a number such as 18 or 2.5"
        limit = pd.to_numeric(text, errors="coerce")
    else:
        raise DataError(
            f'The filter "{condition}" needs numbers or dates, but the column holds text. List the'
            " values to keep, or correct the column's type."
        )
    if not np.isfinite(limit):
        raise DataError(f'The limit of the filter "{condition}" must be {expected}; got "{text}".')
    return values, float(limit)


def _find_baseline_rows(table: Table, mapping: Mapping, patient: Ints, is_missing: Mask) -> Ints:
    """Return, for each row, its patient's earliest row with a value, or else any of their rows."""
    time = np.zeros(len(patient))
    if mapping.layout in ("stays", "events") and not mapping.stop_is_length:
        name = mapping.time or mapping.start or mapping.stop
        time = table.get_timestamps(str(name))
        if mapping.origin and table.get_column(mapping.origin).kind != "date":
            time = time - table.get_column(mapping.origin).values
    order = np.lexsort((time, is_missing, patient))
    patients, first_indices = np.unique(patient[order], return_index=True)
    return order[first_indices][np.searchsorted(patients, patient)]
