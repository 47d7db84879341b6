"""What the stays and events layouts share: where a path ends, and its time origin."""

from typing import NamedTuple

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.paths import (
    BLANK,
    Paths,
    StateRegistry,
    find_last_marked,
    mark_after_final,
    mark_run_ends,
    mark_run_starts,
)
from msvi_core.data.layouts.times import TimeColumns, check_all_dated
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.cells import Floats, Ints, Mask
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY


class StateObservations(NamedTuple):
    """Patients observed in states, by patient and then time; dates are still in microseconds."""

    row: Ints
    time: Floats
    state: Ints
    last_seen: Floats
    """A later time at which the row says that the patient was still followed, or NaN."""

    precedes_row: Mask
    """See `Paths.precedes_row`."""


def finalize_paths(
    observations: StateObservations,
    registry: StateRegistry,
    is_final: Mask,
    times: TimeColumns,
    mapping: Mapping,
    audit: AuditLog,
) -> Paths:
    """End each path at its first final state, and convert dates to days since its start."""
    row, time, state, last_seen, precedes_row = observations
    patient = audit.patient[row]
    is_first = mark_run_starts(patient)
    is_after_end = _check_rows_after_end(observations, registry, is_final, mapping, audit)

    path_index = np.cumsum(is_first) - 1
    # A survivor seen again in the last state was followed there; one seen only entering was not.
    is_seen_again = mark_run_ends(patient) & ~mark_run_starts(patient, state)
    last_seen = np.fmax(last_seen, np.where(is_seen_again, time, np.nan))
    end = np.fmax.reduceat(last_seen, np.flatnonzero(is_first))[path_index]
    origin, is_dated = np.nan_to_num(times[mapping.origin].values[row]), check_all_dated(times)
    if is_dated:
        origin = np.fmin(time, times[mapping.origin].values[row])[is_first][path_index]
        time, end = (time - origin) / MICROSECONDS_PER_DAY, (end - origin) / MICROSECONDS_PER_DAY
        audit.record_rule(row, Code.DATES_TO_DAYS)
    occurs = np.bincount(state, minlength=len(is_final)) > 0
    is_live_exit = is_final[state] & ~registry.mark_rows(state, "death")
    readmission_count = np.cumsum(np.roll(is_live_exit, 1) & ~is_final[state] & ~is_first)
    row_admission = np.zeros(len(audit.patient), np.intp)
    row_admission[row] = 1 + readmission_count - readmission_count[is_first][path_index]
    paths = Paths(
        row=row,
        time=time,
        state=(np.cumsum(occurs) - 1)[state],
        end=end,
        origin=origin,
        precedes_row=precedes_row,
        states=[name for name, is_used in zip(registry.names, occurs, strict=True) if is_used],
        is_final=is_final[occurs],
        time_unit="days" if is_dated else mapping.time_unit,
        is_dated=is_dated,
        is_utc=any(column.is_utc for column in times.values()),
        follow_up_columns=list(filter(None, (mapping.last_seen, mapping.time, mapping.stop))),
        row_admission=row_admission,
    )
    return paths.select_observations(~is_after_end)


def _check_rows_after_end(
    observations: StateObservations,
    registry: StateRegistry,
    is_final: Mask,
    mapping: Mapping,
    audit: AuditLog,
) -> Mask:
    """Mark the observations after a final state: a readmission is skipped, others exclude."""
    row, time, state, *_ = observations
    patient, is_absorbed = audit.patient[row], is_final[state]
    rows = row[mark_run_starts(patient) & is_absorbed]
    audit.exclude_patients(rows, mapping.state, Code.STARTS_IN_FINAL_STATE)
    is_after_end, end_index = mark_after_final(patient, is_absorbed)
    is_live_exit = registry.mark_topics("discharge", "transfer_out")
    is_live_exit &= ~registry.mark_topics("death")
    has_returned = is_after_end & ~is_absorbed
    rows = row[has_returned & ~is_live_exit[state[end_index]]]
    audit.exclude_patients(rows, mapping.state, Code.SEEN_AFTER_END)
    has_returned &= audit.is_usable[row]
    audit.report_rows(row[has_returned], mapping.state, Code.ROW_AFTER_DISCHARGE)
    audit.record_rule(row[has_returned], Code.READMITTED)
    is_second_end = is_after_end & is_absorbed & (state != state[end_index])
    audit.record_rule(row[is_second_end & (time > time[end_index])], Code.EARLIER_FINAL_STATE)
    return is_after_end


def fill_outcomes(
    row: Ints, outcome: Ints, registry: StateRegistry, mapping: Mapping, audit: AuditLog
) -> Ints:
    """Fill each blank outcome with a death or discharge on an earlier row of the patient."""
    is_first = mark_run_starts(audit.patient[row])
    is_death = registry.mark_rows(outcome, "death")
    previous = find_last_marked(is_first | is_death | registry.mark_rows(outcome, "discharge"))
    has_ended = registry.mark_rows(outcome[previous], "death", "discharge")
    outcome = np.where((outcome == BLANK) & has_ended, outcome[previous], outcome)
    has_died = is_death[find_last_marked(is_first | is_death)]
    rows = row[has_died & ~registry.mark_rows(outcome, "death")]
    audit.exclude_patients(rows, mapping.outcome, Code.OUTCOME_AFTER_DEATH)
    return outcome
