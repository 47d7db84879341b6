"""The events layout: a row an observation of a state, as in a transfer log or a census."""

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.absences import mark_absences
from msvi_core.data.layouts.observations import StateObservations, fill_outcomes, finalize_paths
from msvi_core.data.layouts.paths import (
    BLANK,
    NO_MOVE,
    Paths,
    StateRegistry,
    find_last_marked,
    lookup_states,
    mark_after_final,
    mark_run_ends,
    mark_run_starts,
)
from msvi_core.data.layouts.time_units import get_day_length
from msvi_core.data.layouts.times import (
    align_dates,
    check_all_dated,
    exclude_invalid_times,
    merge_rounded_times,
    read_times,
)
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.cells import Floats, Ints, Mask
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError

_MIN_CENSUS_STEP_COUNT = 20
_MIN_PANEL_REPEAT_FRACTION = 0.25
"""A table in which this fraction of rows repeat the previous value holds visits, not transfers."""


def build_event_paths(table: Table, mapping: Mapping, audit: AuditLog) -> Paths:
    """Sort each patient's observations into a path."""
    registry = StateRegistry(mapping)
    state, outcome, is_final = _read_states(table, registry, mapping, audit)
    times = read_times(table, [mapping.time, mapping.last_seen], mapping, audit)
    is_dated, time = check_all_dated(times), times[mapping.time].values
    exclude_invalid_times(times, audit)
    audit.exclude_patients(state == BLANK, mapping.state, Code.MISSING_STATE)
    audit.exclude_patients(np.isnan(time), mapping.time, Code.MISSING_TIME)
    has_state = np.bincount(audit.patient[state >= 0], minlength=len(audit.ids)) > 0
    audit.exclude_patients(~has_state[audit.patient], mapping.state, Code.NO_STATE)
    audit.check_exclusion_rate()

    censor_time = np.full(len(audit.ids), np.nan)
    np.fmax.at(censor_time, audit.patient[state == NO_MOVE], time[state == NO_MOVE])
    last_seen = np.fmax(times[mapping.last_seen].values, censor_time[audit.patient])

    row = np.flatnonzero(audit.is_usable & (state >= 0))
    row = row[np.argsort(audit.patient[row], kind="stable")]
    patient, time, state = audit.patient[row], time[row], state[row]
    file_order = _find_file_order(patient, time)
    if not is_dated:
        time = merge_rounded_times(patient, time)
    elif (time % MICROSECONDS_PER_DAY).any():
        day_ends = np.where(is_final[state], _find_day_ends(patient, time), np.nan)
        time = align_dates(time, day_ends, audit, row)
    tie_rank = is_final.astype(int)
    for rank, name in reversed(list(enumerate(mapping.final or (), 2))):
        tie_rank[registry.mark_listed([name])] = rank
    order = np.lexsort(
        (state if file_order is None else file_order, tie_rank[state], time, patient)
    )
    row, time, state = row[order], time[order], state[order]
    order = _order_ties(row, time, state, is_final, audit, keep_order=file_order is not None)
    row, time, state = row[order], time[order], state[order]
    days = time / (MICROSECONDS_PER_DAY if is_dated else get_day_length(mapping.time_unit))
    is_census = _is_daily_census(patient, days if is_dated else time)
    outcome, unit = outcome[row], table.get_levels(str(mapping.state)).codes[row]
    ending = _find_endings(row, time, state, outcome, registry, mapping, audit)
    has_ended = (ending >= 0) | is_final[state]
    # The first row of an admission may repeat the unit that the previous admission ended in.
    starts_admission = mark_run_starts(patient) | np.roll(has_ended, 1)
    is_exit = _mark_exit_rows(patient, unit, state, outcome, registry, mapping) & ~starts_admission
    may_end = (is_census | is_exit) & ~has_ended & ~np.roll(is_final[state], -1)
    is_absence = mark_absences(row, days, may_end, mapping, audit, is_census=is_census)
    # An admission that `split_admissions` separated ended alive, whatever outcome it repeats.
    is_absence |= audit.precedes_readmission[row] & mark_run_ends(patient) & ~is_final[state]
    is_arrival = mark_run_starts(patient, state) | np.roll(is_absence & ~mark_run_ends(patient), 1)
    if is_absence.any():
        discharge, is_final = _register_discharge(registry, is_final, mapping)
        is_live = (outcome >= 0) & ~registry.mark_rows(outcome, "death")
        ending = np.where(is_absence, np.where(is_live, outcome, discharge), ending)
        is_arrival &= ~(is_absence & (unit < 0))
    row, time, state = _apply_endings(
        row, time, state, ending, is_arrival, is_final, mapping, audit, is_census=is_census
    )
    _record_panel_moves(table, row, state, is_final, mapping, audit)
    _check_final_states(mapping, registry, state, mark_run_ends(audit.patient[row]))
    observations = StateObservations(row, time, state, last_seen[row], np.zeros(len(row), bool))
    return finalize_paths(observations, registry, is_final, times, mapping, audit)


def _read_states(
    table: Table, registry: StateRegistry, mapping: Mapping, audit: AuditLog
) -> tuple[Ints, Ints, Mask]:
    """Return each row's state and outcome, and which states are final."""
    state = registry.read_column(table, str(mapping.state), mapping.censored)
    blank_index = registry.register_state(mapping.blank_state) if mapping.blank_state else BLANK
    occupied_count = len(registry.names)
    outcome = np.full(len(state), BLANK)
    if mapping.outcome:
        outcome = registry.read_column(table, mapping.outcome, mapping.censored)
    is_final = registry.mark_listed(mapping.final) | registry.mark_topics("death")
    is_final[occupied_count:] |= registry.mark_topics("discharge")[occupied_count:]
    # An outcome such as "Transfer" or "Admission" does not say how the path ends.
    outcome[(outcome >= 0) & ~lookup_states(is_final, outcome)] = BLANK
    is_blank = state == BLANK
    if mapping.blank_state:
        # An outcome that stands on all of a patient's rows ends the path only on the last.
        time = table.get_timestamps(str(mapping.time))
        last_time = np.full(len(audit.ids), np.nan)
        np.fmax.at(last_time, audit.patient, time)
        is_blank &= (outcome == BLANK) | (time < last_time[audit.patient])
        audit.record_rule(is_blank, Code.BLANK_STATE_NAMED, state=mapping.blank_state)
        state[is_blank] = blank_index
    return np.where(state == BLANK, outcome, state), outcome, is_final


def _is_daily_census(patient: Ints, days: Floats) -> bool:
    """Return whether nearly all of each patient's sorted rows are one day apart."""
    steps = np.diff(days)[patient[1:] == patient[:-1]]
    return bool(len(steps) >= _MIN_CENSUS_STEP_COUNT and (steps == 1).mean() > 0.9)


def _find_endings(
    row: Ints,
    time: Floats,
    state: Ints,
    outcome: Ints,
    registry: StateRegistry,
    mapping: Mapping,
    audit: AuditLog,
) -> Ints:
    """Return the outcome on each row that ends an admission, and `BLANK` on the others."""
    patient, next_outcome = audit.patient[row], np.roll(outcome, -1)
    is_arrival = mark_run_starts(patient, state)
    is_live_outcome = (outcome >= 0) & ~registry.mark_rows(outcome, "death")
    # On a row of arrival, an outcome that no other follows may be that of the whole path.
    outcome_changes = (next_outcome != outcome) & ((next_outcome >= 0) | ~is_arrival)
    ends_admission = is_live_outcome & outcome_changes & (np.roll(time, -1) > time)
    outcome = fill_outcomes(row, outcome, registry, mapping, audit)
    ends_path = (mark_run_ends(patient) | ends_admission) & (outcome >= 0)
    return np.where(ends_path & ~registry.mark_rows(state, "death"), outcome, BLANK)


def _mark_exit_rows(
    patient: Ints, unit: Ints, state: Ints, outcome: Ints, registry: StateRegistry, mapping: Mapping
) -> Mask:
    """Mark the rows that may end an admission: an outcome, and a blank or repeated unit."""
    is_exit = (unit < 0) | ~mark_run_starts(patient, unit)
    if mapping.outcome:
        is_exit &= outcome >= 0
    has_discharges = bool(mapping.exit_state) or registry.mark_rows(outcome, "discharge").any()
    # Where discharges have rows of their own, a repeated unit is only a change of bed.
    discharge_row_count = registry.mark_rows(state, "discharge").sum()
    is_implicit = has_discharges and discharge_row_count <= mark_run_starts(patient).sum() / 2
    return is_exit & bool(is_implicit or mapping.readmission_gap_days)


def _register_discharge(
    registry: StateRegistry, is_final: Mask, mapping: Mapping
) -> tuple[int, Mask]:
    """Return the state that ends an admission with no live outcome, and `is_final` with it."""
    is_discharge = is_final & registry.mark_topics("discharge") & ~registry.mark_topics("death")
    if is_discharge.any() and not mapping.exit_state:
        return int(is_discharge.argmax()), is_final
    index = registry.register_state(mapping.exit_state or "Discharge")
    return index, np.append(is_final, np.ones(len(registry.names) - len(is_final), bool))


def _apply_endings(
    row: Ints,
    time: Floats,
    state: Ints,
    ending: Ints,
    is_arrival: Mask,
    is_final: Mask,
    mapping: Mapping,
    audit: AuditLog,
    *,
    is_census: bool,
) -> tuple[Ints, Floats, Ints]:
    """Return `row`, `time` and `state`, with `ending` as the state where the unit is repeated.

    A row of arrival dates an ending only in a daily census, where it gives both observations.
    """
    patient, ends_path = audit.patient[row], ending >= 0
    ends_on_arrival = ends_path & is_arrival & ~is_final[state]
    state = np.where(ends_path & ~ends_on_arrival, ending, state)
    if is_census:
        is_present = np.column_stack([np.ones_like(ends_path), ends_on_arrival])
        source = np.nonzero(is_present)[0]
        return row[source], time[source], np.column_stack([state, ending])[is_present]
    is_undated = ends_on_arrival & ~mark_after_final(patient, ends_path | is_final[state])[0]
    audit.exclude_patients(row[is_undated], mapping.outcome, Code.UNDATED_END)
    return row, time, state


def _record_panel_moves(
    table: Table, row: Ints, state: Ints, is_final: Mask, mapping: Mapping, audit: AuditLog
) -> None:
    """Record that moves are interval-censored, if the rows are visits or a census."""
    is_live = ~mark_run_starts(audit.patient[row]) & ~is_final[state]
    is_repeat = is_live & ~mark_run_starts(table.get_text(str(mapping.state)).codes[row])
    if is_repeat.sum() >= _MIN_PANEL_REPEAT_FRACTION * is_live.sum():
        audit.record_rule(row[is_live & mark_run_starts(state)], Code.DATED_BY_VISIT)


def _find_day_ends(patient: Ints, time: Floats) -> Floats:
    """Return, for each observation, the time of its patient's last one on the same day."""
    order = np.lexsort((time, patient))
    ends_day = mark_run_ends(patient[order], time[order] // MICROSECONDS_PER_DAY)
    day_ends = np.empty_like(time)
    day_ends[order] = time[order][ends_day][np.cumsum(ends_day) - ends_day]
    return day_ends


def _find_file_order(patient: Ints, time: Floats) -> Ints | None:
    """Return a sort key for the rows, if the file runs forward or backward in time throughout."""
    steps = np.diff(time)[patient[1:] == patient[:-1]]
    forward_count, backward_count = (steps > 0).sum(), (steps < 0).sum()
    if min(forward_count, backward_count) > 0.01 * max(forward_count, backward_count):
        return None
    return np.arange(len(time)) * (1 if forward_count >= backward_count else -1)


def _order_ties(
    row: Ints, time: Floats, state: Ints, is_final: Mask, audit: AuditLog, *, keep_order: bool
) -> Ints:
    """Return the permutation that orders simultaneous observations to make the fewest moves.

    With `keep_order`, ties are only counted.
    """
    patient = audit.patient[row]
    starts_group = mark_run_starts(patient, time, is_final[state].astype(int))
    group = np.cumsum(starts_group) - 1
    is_tied = np.isin(group, group[~starts_group & mark_run_starts(state)])
    audit.record_rule(row[is_tied & is_final[state]], Code.TIED_FINAL_STATES)
    is_tied &= ~is_final[state]
    if keep_order or not is_tied.any():
        audit.record_rule(row[is_tied], Code.TIES_IN_FILE_ORDER)
        return np.arange(len(row))
    audit.record_rule(row[is_tied], Code.TIES_BY_FEWEST_MOVES)
    before = find_last_marked(starts_group) - 1
    after = np.append(np.flatnonzero(starts_group)[1:], 0)[group]
    matches_before = (patient[before] == patient) & (before >= 0) & (state[before] == state)
    matches_after = (patient[after] == patient) & (after > 0) & (state[after] == state)
    return np.lexsort((np.where(is_tied, np.where(matches_before, -1, matches_after), 0), group))


def _check_final_states(
    mapping: Mapping, registry: StateRegistry, state: Ints, is_last: Mask
) -> None:
    """Raise `DataError` for a misspelt final state, which would become one that nobody leaves."""
    is_listed = registry.mark_listed(mapping.final)
    absent = [name for name in mapping.final or () if registry.find_index(name) is None]
    is_only_last = ~np.isin(np.arange(len(is_listed)), state[~is_last]) & ~is_listed
    looks_final = registry.mark_topics("death", "discharge") | (not is_listed.any())
    if absent and (is_only_last & looks_final).any():
        raise DataError(
            f'Column "{mapping.state}" never holds {quote_values(absent)}, only'
            f" {quote_values(registry.names, 10)}. Choose {describe_key('final')} among these."
        )
