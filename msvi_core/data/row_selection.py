"""The rows that a layout reads: eligible, not duplicated, and one for each patient or stay."""

import numpy as np
import pandas as pd

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.filters import apply_filters
from msvi_core.data.layouts.flags import parse_status
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.cells import Ints, Mask, TextCells
from msvi_core.data.patient_ids import find_duplicate_rows, normalise_ids
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError
from msvi_core.text import format_count


def select_analysis_rows(table: Table, mapping: Mapping, audit: AuditLog) -> Table:
    """Return the table that the layout reads, and make its rows the current rows of `audit`."""
    if mapping.id is not None and mapping.layout != "patients":
        if len(audit.id_cells.values) < len(table.get_text(mapping.id).values):
            audit.report_column(mapping.id, Code.ID_SPELLING)
        if len(normalise_ids(audit.id_cells).unique()) < len(audit.id_cells.values):
            audit.report_column(mapping.id, Code.ID_LEADING_ZEROS)
    table = apply_filters(table, mapping, audit)
    if mapping.drop_duplicates:
        table = _drop_duplicates(table, mapping, audit)
    if mapping.id is None:
        return table
    _exclude_missing_ids(mapping.id, audit)
    if mapping.layout == "patients" and np.bincount(audit.patient).max() > 1:
        return _combine_patient_rows(table, mapping, audit)
    if mapping.layout == "stays" and mapping.status:
        return _collapse_competing_rows(table, mapping, audit)
    return table


def _select_rows(table: Table, audit: AuditLog, rows: Ints, overrides: dict[str, Ints]) -> Table:
    audit.select_rows(rows)
    return table.select_rows(rows, overrides)


def _drop_duplicates(table: Table, mapping: Mapping, audit: AuditLog) -> Table:
    is_duplicate = _find_duplicates(table, mapping, audit)
    if not is_duplicate.any():
        return table
    audit.report_rows(is_duplicate, None, Code.DUPLICATE_ROW)
    rows = np.flatnonzero(~is_duplicate)
    if mapping.id is None:  # Each row is a patient, so the accounting needs a step for the copies.
        audit.record_filter(~is_duplicate, "Repeated another row in every column")
        return table.select_rows(rows)
    audit.record_rule(is_duplicate, Code.DUPLICATES_DROPPED)
    return _select_rows(table, audit, rows, {})


def _find_duplicates(table: Table, mapping: Mapping, audit: AuditLog) -> Mask:
    # Without an id, all rows are compared as one group.
    groups = np.where(audit.has_id, audit.patient if mapping.id else 0, -1)
    return find_duplicate_rows(table, TextCells(audit.id_cells.values, groups))


def _exclude_missing_ids(name: str, audit: AuditLog) -> None:
    has_no_id = ~audit.has_id
    if has_no_id.sum() > max(2, len(has_no_id) / 5) or has_no_id.all():
        raise DataError(
            f'Column "{name}" is blank in {format_count(int(has_no_id.sum()), "row")}, first in row'
            f" {audit.row_numbers[has_no_id][0]}. Every row needs its patient's id: choose another"
            " column, fill the id down where cells were merged, or filter those rows out."
        )
    audit.exclude_patients(has_no_id, name, Code.MISSING_ID)


def _mark_filled_rows(table: Table, name: str) -> Mask:
    cells = table.get_cells(name)
    return cells.codes >= 0 if isinstance(cells, TextCells) else ~pd.isna(cells)


def _combine_patient_rows(table: Table, mapping: Mapping, audit: AuditLog) -> Table:
    """Reduce an export with repeating forms or events, as REDCap writes, to a row a patient.

    Each path column may be filled once for a patient or, with `mapping.drop_duplicates`, with one
    value. A variable that is recorded more often is taken only from the first row that fills a
    path column, since other rows may be of any time.
    """
    patient = audit.patient
    names = [name for name in mapping.path_columns if name != mapping.id]
    is_filled = {name: _mark_filled_rows(table, name) for name in names}
    is_path_row = np.any(list(is_filled.values()), axis=0)
    for name, mask in is_filled.items():
        records = pd.DataFrame({"patient": patient, "cell": table.get_text(name).codes})
        if time_of_day := table.time_of_day_columns.get(table.resolve_name(name)):
            records["time_of_day"] = time_of_day.values
        records = records[mask].drop_duplicates() if mapping.drop_duplicates else records[mask]
        if not records["patient"].is_unique:
            raise _describe_repeated_ids(table, mapping, audit)
    order = np.lexsort((~is_path_row, patient))
    rows = np.sort(order[np.unique(patient[order], return_index=True)[1]])
    for name in mapping.variables:
        is_recorded = _mark_filled_rows(table, name)
        if np.bincount(patient[is_recorded], minlength=1).max() <= 1:
            is_filled[name] = is_recorded
        elif not is_recorded[rows].any():
            raise DataError(
                f'Column "{name}" is recorded only on repeating rows, at times that the mapping'
                " does not give. Remove it from the variables, or upload those rows as a table"
                " of timed measurements."
            )
    is_used = np.any(list(is_filled.values()), axis=0)
    audit.record_rule(~is_used, Code.REPEATING_ROWS_SKIPPED)
    used_counts = np.bincount(patient[is_used], minlength=len(audit.ids))
    audit.record_rule(used_counts[patient] > 1, Code.ROWS_COMBINED)

    overrides = {}
    for name, is_source in is_filled.items():
        source_rows = np.empty(len(audit.ids), np.intp)
        source_rows[patient[rows]] = rows
        source_rows[patient[is_source]] = np.flatnonzero(is_source)
        overrides[name] = source_rows[patient[rows]]
    # A time of day stands on the row of its date.
    for name in names:
        if time_of_day := table.time_of_day_columns.get(table.resolve_name(name)):
            overrides[time_of_day.name] = overrides[name]
    return _select_rows(table, audit, rows, overrides)


def _describe_repeated_ids(table: Table, mapping: Mapping, audit: AuditLog) -> DataError:
    is_repeated = np.bincount(audit.patient) > 1
    example = int(is_repeated.argmax())
    row_numbers = audit.row_numbers[audit.patient == example]
    cause = (
        f'Column "{mapping.id}" repeats {format_count(int(is_repeated.sum()), "id")}, such as'
        f" {quote_values([audit.ids[example]])} in rows {row_numbers[0]} and {row_numbers[1]}."
    )
    if np.bincount(audit.patient[~_find_duplicates(table, mapping, audit)]).max() == 1:
        return NeedsChoice(
            f"{cause} The rows are identical: set {describe_key('drop_duplicates')}.",
            "drop_duplicates",
        )
    return DataError(
        f"{cause} This layout has one row a patient: choose another layout, or an id that differs"
        " between admissions."
    )


def _collapse_competing_rows(table: Table, mapping: Mapping, audit: AuditLog) -> Table:
    """Reduce a row for each possible transition, as in mstate's long format, to a row a stay."""
    names = filter(None, (mapping.state, mapping.start, mapping.stop))
    keys = pd.DataFrame(dict(enumerate([audit.patient, *(table.get_text(n).codes for n in names)])))
    stay = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    first_rows = np.unique(stay, return_index=True)[1]
    if len(first_rows) == len(stay) or mapping.stop_is_length:
        return table
    is_kept = parse_status(table, mapping) != 0
    is_censored = np.bincount(stay, is_kept) == 0
    is_kept[first_rows[is_censored]] = True
    rows = np.flatnonzero(is_kept)
    # The values on the row of the transition that happened may be specific to that transition.
    return _select_rows(
        table, audit, rows, dict.fromkeys(mapping.variables, first_rows[stay[rows]])
    )
