"""Gaps in a log of events that may separate two admissions of one patient."""

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.paths import mark_run_ends
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.cells import Floats, Ints, Mask

_CENSUS_GAP_DAYS = 2
_GAP_DAYS_RANGE = 7, 30
_MEDIAN_GAP_FACTOR = 3


def mark_absences(
    row: Ints, days: Floats, may_end: Mask, mapping: Mapping, audit: AuditLog, *, is_census: bool
) -> Mask:
    """Mark the sorted rows that a gap of over `mapping.readmission_gap_days` follows.

    Only the rows `may_end` can end an admission. A long stay looks the same as an absence, so
    without that key no row is marked, and unusually long gaps are reported.
    """
    patient = audit.patient[row]
    has_next = ~mark_run_ends(patient)
    gap_days = np.where(has_next, np.roll(days, -1) - days, 0)
    limit = mapping.readmission_gap_days or (
        _CENSUS_GAP_DAYS if is_census else _compute_gap_limit(gap_days[has_next & ~may_end])
    )
    is_absence = may_end & (gap_days > limit)
    if not is_census:
        # An admission has at least two rows, so a patient's last row begins none.
        is_absence = _select_longest_gaps(gap_days, is_absence & np.roll(has_next, -1))
    if mapping.readmission_gap_days:
        audit.record_rule(row[is_absence], Code.GAP_AS_DISCHARGE, days=limit)
        return is_absence
    audit.report_rows(row[is_absence], mapping.time, Code.POSSIBLE_READMISSION, days=limit)
    return np.zeros_like(is_absence)


def _select_longest_gaps(gap_days: Floats, is_candidate: Mask) -> Mask:
    """Mark the candidate gaps, longest first, that adjoin no marked one: a stay lies between."""
    is_selected = np.zeros_like(is_candidate)
    indices = np.flatnonzero(is_candidate)
    for index in indices[np.argsort(-gap_days[indices], kind="stable")]:
        is_selected[index] = not (is_selected[index - 1] or is_selected[index + 1])
    return is_selected


def _compute_gap_limit(gap_days: Floats) -> float:
    """Return the days above which a gap is unusual, given the `gap_days` within admissions."""
    median = np.median(gap_days) if len(gap_days) else 0
    return float(np.clip(np.ceil(_MEDIAN_GAP_FACTOR * median), *_GAP_DAYS_RANGE))
