"""The stays layout: a row a stay in a state, or a part of one."""

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.flags import read_status
from msvi_core.data.layouts.observations import StateObservations, finalize_paths
from msvi_core.data.layouts.paths import (
    BLANK,
    NO_MOVE,
    Paths,
    StateRegistry,
    find_last_marked,
    lookup_states,
    mark_run_ends,
    mark_run_starts,
)
from msvi_core.data.layouts.stay_outcomes import apply_outcomes, derive_outcomes_from_dates
from msvi_core.data.layouts.stay_rows import (
    StayRows,
    enumerate_recurrences,
    insert_gap_stays,
    read_stay_times,
    resolve_blank_states,
    sort_stays,
    truncate_to_admission,
)
from msvi_core.data.layouts.time_units import get_day_length
from msvi_core.data.layouts.times import (
    ROUNDING_TOLERANCE,
    TimeColumns,
    align_dates,
    check_all_dated,
)
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.cells import Floats, Ints, Mask
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.table import Table

DEFAULT_FIRST_STATE = "Start"
"""The first state, where no column holds states."""

_MICROSECONDS_PER_SECOND = 1e6


def build_stay_paths(table: Table, mapping: Mapping, audit: AuditLog) -> Paths:
    """Chain each patient's stays into a path."""
    registry = StateRegistry(mapping)
    if mapping.state:
        state = registry.read_column(table, mapping.state)
    else:
        state = np.full(len(table.row_numbers), registry.register_state(DEFAULT_FIRST_STATE))
    blank_index, gap_index = (
        registry.register_state(name) if name else BLANK
        for name in (mapping.blank_state, mapping.gap_state)
    )
    occupied_count = len(registry.names)
    target = _read_targets(table, registry, mapping, audit)
    if mapping.blank_outcome:
        registry.register_state(mapping.blank_outcome)
    is_final = _mark_final_states(registry, occupied_count, mapping)
    times = read_stay_times(table, mapping, audit)
    is_dated = check_all_dated(times)
    day_length = MICROSECONDS_PER_DAY if is_dated else get_day_length(mapping.time_unit)
    start, stop, origin, end, last_seen = _shift_to_origin(times, is_dated, mapping)
    if mapping.gap_state and mapping.start and mapping.origin:
        has_no_stay = np.isnan(start) & np.isnan(stop)
        state[has_no_stay], start = gap_index, np.where(has_no_stay, origin, start)
    _exclude_invalid_rows(start, stop, is_dated, mapping, audit)

    row = np.arange(len(state))
    stays = StayRows(row, audit.patient, state, target, start, stop, np.zeros(len(row), bool))
    stays = sort_stays(stays.select_stays(audit.is_usable), is_final, mapping)
    resolve_blank_states(stays, blank_index, mapping, audit)
    if mapping.origin or mapping.end:
        if is_dated:
            end = align_dates(end, _get_last_stops(stays, audit), audit, row)
        truncate_to_admission(stays, origin[stays.row], end[stays.row], day_length, audit)
    audit.check_exclusion_rate()
    stays = stays.select_stays(audit.is_usable[stays.row])

    if mapping.recurrent:
        enumerate_recurrences(stays, registry, mapping, audit)
        is_final = np.append(is_final, np.zeros(len(registry.names) - len(is_final), bool))
    if mapping.next_state and not mapping.state:
        stays.state = _infer_states(stays, is_final)
    if mapping.gap_state:
        bounds = origin[stays.row], end[stays.row]
        stays = insert_gap_stays(stays, *bounds, gap_index, is_dated, audit)
        rows = stays.row[stays.state == gap_index]
        audit.record_rule(rows, Code.GAP_FILLED, state=mapping.gap_state)
    elif mapping.end:
        is_extended = mark_run_ends(stays.patient) & (stays.stop < end[stays.row])
        stays.stop = np.where(is_extended, end[stays.row], stays.stop)
    if mapping.outcome:
        if table.get_column(mapping.outcome).kind == "date":
            stays.target = derive_outcomes_from_dates(table, stays, times, registry, mapping, audit)
        apply_outcomes(stays, registry, is_final, day_length, mapping, audit)
    _join_stays(stays, is_final, is_dated, mapping, audit)
    if mapping.final is None and mapping.state:
        _record_inferred_finals(stays, registry, is_final, occupied_count, audit)
    observations = _build_observations(stays, last_seen, is_final, mapping, audit)
    return finalize_paths(observations, registry, is_final, times, mapping, audit)


def _read_targets(table: Table, registry: StateRegistry, mapping: Mapping, audit: AuditLog) -> Ints:
    """Return the state that each row's next state or outcome names, `BLANK` or `NO_MOVE`."""
    column = mapping.next_state or mapping.outcome
    if mapping.outcome and table.get_column(mapping.outcome).kind == "date":
        registry.register_state("Death")
        registry.register_state("Discharge")
        column = None
    if column is None:
        return np.full(len(table.row_numbers), BLANK)
    # "None" is no move, unless it is a state, as of respiratory support.
    censored = [*mapping.censored, *(["none"] if registry.find_index("none") is None else [])]
    target = registry.read_column(table, column, censored)
    if mapping.status:
        has_moved = read_status(table, mapping, audit) == 1
        audit.exclude_patients(has_moved & (target == BLANK), column, Code.MISSING_STATE)
        target[~has_moved] = BLANK
    return target


def _mark_final_states(registry: StateRegistry, occupied_count: int, mapping: Mapping) -> Mask:
    """Mark the final states. Those from index `occupied_count` on are states that no row is in."""
    listed = [*(mapping.final or ()), *filter(None, [mapping.blank_outcome])]
    is_final = registry.mark_listed(listed) | registry.mark_topics("death")
    is_discharge = registry.mark_topics("discharge")[occupied_count:]
    is_final[occupied_count:] |= mapping.final is None or is_discharge
    return is_final & ~registry.mark_listed(mapping.recurrent)


def _shift_to_origin(times: TimeColumns, is_dated: bool, mapping: Mapping) -> list[Floats]:
    """Return each row's start, stop, origin, end and last seen; offsets count from the origin."""
    keys = (mapping.start, mapping.stop, mapping.origin, mapping.end, mapping.last_seen)
    columns = [times[key].values.copy() for key in keys]
    if is_dated or not mapping.origin:
        return columns
    if mapping.start is None:
        columns[0][:] = 0
    return [values - times[mapping.origin].values for values in columns]


def _exclude_invalid_rows(
    start: Floats, stop: Floats, is_dated: bool, mapping: Mapping, audit: AuditLog
) -> None:
    """Exclude stays with no start, or that end before it; align a stop of that day in place."""
    if mapping.start is not None:
        audit.exclude_patients(np.isnan(start), mapping.start, Code.MISSING_START)
    if is_dated:
        stop[:] = align_dates(stop, start, audit, np.arange(len(stop)))
    audit.exclude_patients(stop < start, mapping.stop, Code.REVERSED_STAY)


def _get_last_stops(stays: StayRows, audit: AuditLog) -> Floats:
    """Return, for each table row, the latest stop of its patient."""
    last_stops = np.full(len(audit.ids), np.nan)
    np.fmax.at(last_stops, stays.patient, stays.stop)
    return last_stops[audit.patient]


def _infer_states(stays: StayRows, is_final: Mask) -> Ints:
    """Return each stay's state where no column holds it: the target of the latest move."""
    previous_target = np.where(mark_run_starts(stays.patient), 0, np.roll(stays.target, 1))
    is_entry = (previous_target >= 0) & ~lookup_states(is_final, previous_target)
    return previous_target[find_last_marked(is_entry)]


def _join_stays(
    stays: StayRows, is_final: Mask, is_dated: bool, mapping: Mapping, audit: AuditLog
) -> None:
    """Make, in place, each stop meet the next start; exclude patients whose stays overlap."""
    row, is_absorbed = stays.row, is_final[stays.state]
    is_first, is_last = mark_run_starts(stays.patient), mark_run_ends(stays.patient)
    previous_stop = np.where(is_first, np.nan, np.roll(stays.stop, 1))
    if mapping.start is None and mapping.origin is None:
        stays.start = np.where(is_first, 0, previous_stop)
        audit.record_rule(row, Code.STAYS_CHAINED)
        audit.exclude_patients(row[np.isnan(stays.stop)], mapping.stop, Code.MISSING_STOP)
    if is_dated:
        stays.start = align_dates(stays.start, previous_stop, audit, row)
    next_start = np.where(is_last, np.nan, np.roll(stays.start, -1))
    if is_dated:
        stays.stop = align_dates(stays.stop, next_start, audit, row)
    is_open = np.isnan(stays.stop) & ~(is_last | is_absorbed)
    is_open &= ~lookup_states(is_final, stays.target)
    audit.record_rule(row[is_open], Code.GAP_CLOSED)
    gap = np.where(is_absorbed, 0, next_start - stays.stop)
    # Sums of durations differ in their last digits, and spreadsheets round to the second.
    tolerance = _MICROSECONDS_PER_SECOND if is_dated else ROUNDING_TOLERANCE * np.abs(stays.stop)
    overlapping_rows = np.roll(row, -1)[gap < -tolerance]
    audit.exclude_patients(overlapping_rows, mapping.start, Code.OVERLAPPING_STAYS)
    is_joined = is_open | ((np.abs(gap) <= tolerance) & ~is_absorbed)
    stays.stop = np.where(is_joined, next_start, stays.stop)


def _record_inferred_finals(
    stays: StayRows, registry: StateRegistry, is_final: Mask, occupied_count: int, audit: AuditLog
) -> None:
    """Count the patients whose path ends in a state that is final only because no row is in it."""
    is_inferred = is_final & ~registry.mark_topics("death", "discharge", "alive")
    for index in occupied_count + np.flatnonzero(is_inferred[occupied_count:]):
        rows = stays.row[stays.target == index]
        audit.record_rule(rows, Code.INFERRED_FINAL_STATE, state=registry.names[index])


def _build_observations(
    stays: StayRows, last_seen: Floats, is_final: Mask, mapping: Mapping, audit: AuditLog
) -> StateObservations:
    """Check that each stay leads to the next, and list its start and any move that ends it."""
    row, state, is_last = stays.row, stays.state, mark_run_ends(stays.patient)
    target = np.where(is_final[state], BLANK, stays.target)
    continues = ~is_last & ~is_final[state] & ~lookup_states(is_final, target)
    next_state = np.roll(state, -1)
    expected = np.where(target >= 0, target, np.where(target == NO_MOVE, state, next_state))
    rows = row[continues & (expected != next_state)]
    audit.exclude_patients(rows, mapping.next_state, Code.INCONSISTENT_NEXT_STATE)
    rows = row[continues & (target == BLANK) & (next_state != state)]
    audit.record_rule(rows, Code.MOVE_FROM_NEXT_ROW)
    rows = row[continues & ~(np.roll(stays.start, -1) <= stays.stop)]
    if mapping.close_gaps:
        audit.record_rule(rows, Code.GAP_CLOSED)
    else:
        audit.exclude_patients(rows, mapping.stop, Code.GAP)

    # Each row is an observation at its start; a move that no row follows is one at its stop.
    adds_move = (target >= 0) & (target != state) & (is_last | is_final[target])
    audit.exclude_patients(row[adds_move & np.isnan(stays.stop)], mapping.stop, Code.UNDATED_MOVE)
    is_present = np.column_stack([np.ones_like(adds_move), adds_move])
    source = np.nonzero(is_present)[0]
    last_seen = np.fmax(np.where(is_last & ~adds_move, stays.stop, np.nan), last_seen[row])
    return StateObservations(
        row=row[source],
        time=np.column_stack([stays.start, stays.stop])[is_present],
        state=np.column_stack([state, target])[is_present],
        last_seen=last_seen[source],
        precedes_row=stays.precedes_row[source],
    )
