"""The outcome column of the stays layout, which says how an admission ended."""

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.observations import fill_outcomes
from msvi_core.data.layouts.paths import (
    BLANK,
    StateRegistry,
    lookup_states,
    mark_run_ends,
    mark_run_starts,
)
from msvi_core.data.layouts.stay_rows import StayRows
from msvi_core.data.layouts.times import (
    TimeColumns,
    check_all_dated,
    exclude_invalid_times,
    read_times,
)
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.cells import Ints, Mask
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.table import Table


def derive_outcomes_from_dates(
    table: Table,
    stays: StayRows,
    stay_times: TimeColumns,
    registry: StateRegistry,
    mapping: Mapping,
    audit: AuditLog,
) -> Ints:
    """Return each stay's outcome from a date of death.

    It is Death if the patient died by the day on which the last stay ended, `BLANK` if that stay
    has not ended, and otherwise Discharge.
    """
    anchor = mapping.start if mapping.stop_is_length else mapping.stop
    times = read_times(table, [mapping.outcome, anchor], mapping, audit)
    exclude_invalid_times(times, audit)
    check_all_dated(times)
    death_time = np.full(len(audit.ids), np.nan)
    np.fmin.at(death_time, audit.patient, times[mapping.outcome].values)
    death_time = death_time[stays.patient]
    path_index = np.cumsum(mark_run_starts(stays.patient)) - 1
    # Beside a date with no UTC offset, the stop is compared in its local time.
    utc_offset = np.nan_to_num(times[anchor].values - stay_times[anchor].values)[stays.row]
    last_stop = (stays.stop + utc_offset)[mark_run_ends(stays.patient)][path_index]
    days_after_death = last_stop // MICROSECONDS_PER_DAY - death_time // MICROSECONDS_PER_DAY
    audit.exclude_patients(stays.row[days_after_death > 1], mapping.outcome, Code.STAY_AFTER_DEATH)
    audit.record_rule(stays.row[days_after_death < 0], Code.DEATH_AFTER_DISCHARGE)
    is_open = np.isnan(last_stop)
    rows = stays.row[is_open & ~np.isnan(death_time)]
    audit.exclude_patients(rows, mapping.stop, Code.MISSING_STOP)
    death, discharge = registry.register_state("Death"), registry.register_state("Discharge")
    return np.where(is_open, BLANK, np.where(days_after_death >= 0, death, discharge))


def apply_outcomes(
    stays: StayRows,
    registry: StateRegistry,
    is_final: Mask,
    day_length: float,
    mapping: Mapping,
    audit: AuditLog,
) -> None:
    """Keep, in place, `stays.target` only on the stays that end an admission."""
    row, is_last = stays.row, mark_run_ends(stays.patient)
    outcome = fill_outcomes(row, stays.target, registry, mapping, audit)
    if mapping.blank_outcome:
        is_blank = is_last & (outcome == BLANK) & ~np.isnan(stays.stop) & ~is_final[stays.state]
        audit.record_rule(row[is_blank], Code.BLANK_OUTCOME_NAMED, state=mapping.blank_outcome)
        outcome[is_blank] = registry.register_state(mapping.blank_outcome)
    next_start = np.roll(stays.start, -1)
    days_absent = (next_start - stays.stop) / day_length
    is_live_exit = lookup_states(is_final, outcome) & ~registry.mark_rows(outcome, "death")
    # A discharge that the next row does not repeat is not a copy of the last stay's outcome.
    is_discharge = ~is_last & registry.mark_rows(outcome, "discharge")
    is_discharge &= outcome != np.roll(outcome, -1)
    # A discharge straight into another unit may be only that of the unit.
    is_transfer = (stays.state != np.roll(stays.state, -1)) & ~(days_absent > 1 / 24)
    ends_admission = is_last | (is_live_exit & ((days_absent > 1) | (is_discharge & ~is_transfer)))
    audit.report_rows(row[is_discharge & ~ends_admission], mapping.outcome, Code.DISCHARGE_AS_MOVE)
    stays.target = np.where(ends_admission, outcome, BLANK)

    # Where every row gives the patient's day of discharge, a stay ends as the next begins.
    stop = np.nan_to_num(stays.stop)
    is_shared = ~ends_admission & (stop == np.roll(stop, -1))
    is_convention = is_shared.sum() >= max(3, 0.95 * (~ends_admission).sum())
    if is_convention and not np.isnan(stays.start).any():
        audit.record_rule(row[is_shared], Code.SHARED_STOP)
        stays.stop = np.where(is_shared, next_start, stays.stop)
