"""The patients layout: a row a patient, with a time for each state."""

from typing import NamedTuple

import numpy as np

from msvi_core.data import limits
from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.blank_until import check_blank_until
from msvi_core.data.layouts.flags import read_state_flag
from msvi_core.data.layouts.paths import Paths, StateRegistry
from msvi_core.data.layouts.time_units import get_day_length
from msvi_core.data.layouts.times import (
    TimeColumns,
    convert_to_elapsed,
    exclude_invalid_times,
    read_times,
)
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.cells import Floats, Ints, Mask
from msvi_core.data.table import Table
from msvi_core.data.text import matches_topic
from msvi_core.errors import DataError
from msvi_core.text import format_count


class _Visits(NamedTuple):
    """When each row enters and leaves each of `Mapping.states`; arrays are states by rows."""

    entry: Floats
    until: Floats
    last_seen: Floats
    """For each row, the latest time at which the patient is known to be followed."""


def build_patient_paths(table: Table, mapping: Mapping, audit: AuditLog) -> Paths:
    """Sort the times on each row into a path."""
    registry, state_indices, is_final = _register_states(mapping)
    names = [name for state in mapping.states for name in (state.time, state.until)]
    times = read_times(table, [mapping.start, *names, mapping.last_seen], mapping, audit)
    flags = [read_state_flag(table, s, mapping, audit) if s.flag else None for s in mapping.states]
    _discard_unflagged_cells(times, flags, mapping)
    exclude_invalid_times(times, audit)
    start, elapsed = convert_to_elapsed(times, mapping, audit)
    origin = times[mapping.start]
    time_unit = "days" if origin.is_dated else mapping.time_unit
    visits = _read_visits(elapsed, flags, mapping, audit)
    end_time, end_state = _find_path_ends(visits, state_indices[1:], mapping, audit)
    left_alive = np.isfinite(end_time) & ~registry.mark_topics("death")[end_state]

    moves: list[tuple[Floats, Ints | int]] = [(start, state_indices[0])]
    censor_time, open_ended_states = np.full(len(start), np.inf), []
    for index, state in enumerate(mapping.states):
        if state.final:
            continue
        entry, name = visits.entry[index], registry.names[state_indices[index + 1]]
        audit.exclude_patients(entry > end_time, state.time, Code.ENTRY_AFTER_END, state=state.name)
        moves.append((entry, state_indices[index + 1]))
        if state.until is not None:
            return_time = _find_return_times(index, visits, end_time, time_unit, mapping, audit)
            moves.append((return_time, state_indices[0]))
            is_censored = _apply_blank_until(table, index, visits, left_alive, mapping, audit)
            censor_time = np.fmin(censor_time, np.where(is_censored, entry, np.inf))
        elif matches_topic(name, "icu", "treatment") and not matches_topic(name, "discharge"):
            open_ended_states.append(name)
            details = {"state": name, "first_state": registry.names[0]}
            audit.record_rule(~np.isnan(entry), Code.OPEN_ENDED_STATE, **details)
    moves.append((np.where(np.isfinite(end_time), end_time, np.nan), end_state))

    row, time, state_index = _sort_moves(moves, censor_time, audit)
    sources = [mapping.last_seen, *(state.time for state in mapping.states if state.final)]
    return Paths(
        row=row,
        time=time,
        state=state_index,
        end=np.where(np.isfinite(censor_time), censor_time, visits.last_seen)[row],
        origin=origin.values[row] if origin.is_dated else np.zeros(len(row)),
        precedes_row=np.zeros(len(row), bool),
        states=registry.names,
        is_final=is_final,
        time_unit=time_unit,
        is_dated=origin.is_dated,
        is_utc=origin.is_utc,
        follow_up_columns=list(dict.fromkeys(filter(None, sources)))
        or [state.time for state in mapping.states],
        open_ended_states=tuple(dict.fromkeys(open_ended_states)),
    )


def _register_states(mapping: Mapping) -> tuple[StateRegistry, Ints, Mask]:
    """Return the registry, the indices of the first and listed states, and which are final."""
    registry = StateRegistry(mapping)
    names = [str(mapping.first_state), *(state.name for state in mapping.states)]
    indices = np.array([registry.register_state(name) for name in names])
    is_listed_final = np.array([False, *(state.final for state in mapping.states)])
    is_final = np.isin(np.arange(len(registry.names)), indices[is_listed_final])
    if (is_conflict := is_final[indices] != is_listed_final).any():
        raise DataError(
            f'"{registry.names[indices[is_conflict][0]]}" names both a final state and one that is'
            " not. Give them different names."
        )
    if len(registry.names) > limits.MAX_STATES:
        raise DataError(f"There are more than {limits.MAX_STATES} states. Merge or remove some.")
    return registry, indices, is_final


def _discard_unflagged_cells(
    times: TimeColumns, flags: list[Floats | None], mapping: Mapping
) -> None:
    """Blank, in place, placeholders such as "not admitted" or -1 beside flags that say no."""
    for name in {state.time for state in mapping.states} - {mapping.start, mapping.last_seen}:
        pairs = [(s, flag) for s, flag in zip(mapping.states, flags, strict=True) if s.time == name]
        if all(flag is not None for _, flag in pairs):
            is_no = (np.array([flag for _, flag in pairs]) == 0).all(axis=0)
            times[name].is_invalid[is_no] = False
            if not any(state.final for state, _ in pairs):
                times[name].values[is_no & (times[name].values < 0)] = np.nan


def _read_visits(
    elapsed: dict[str | None, Floats], flags: list[Floats | None], mapping: Mapping, audit: AuditLog
) -> _Visits:
    """Combine each state's time and flag, and exclude the patients for whom they conflict."""
    entries, last_seen = [], elapsed[mapping.last_seen]
    for state, flag in zip(mapping.states, flags, strict=True):
        time, until = elapsed[state.time], elapsed[state.until]
        entries.append(entry := time if flag is None else np.where(flag == 1, time, np.nan))
        if flag is None and state.final and (time == 0).sum() > max(10, len(time) / 2):
            raise DataError(
                f'Column "{state.time}" is 0 for most patients, who would all reach {state.name} on'
                ' arrival. If 0 means "never", choose a flag, or list 0 as a missing code.'
            )
        is_undated = np.isnan(time) & (~np.isnan(until) if flag is None else flag == 1)
        audit.exclude_patients(is_undated, state.time, Code.UNDATED_ENTRY, state=state.name)
        audit.exclude_patients(until < entry, state.until, Code.REVERSED_VISIT, state=state.name)
        if flag is not None:
            last_seen = np.fmax(last_seen, np.where(flag == 0, np.fmax(time, until), np.nan))
    untils = [elapsed[state.until] for state in mapping.states]
    return _Visits(np.array(entries), np.array(untils), last_seen)


def _find_path_ends(
    visits: _Visits, state_indices: Ints, mapping: Mapping, audit: AuditLog
) -> tuple[Floats, Ints]:
    """Return the time (infinite for a survivor) and the state of each row's first final state.

    Entries into composite states at or after that time are blanked in `visits`.
    """
    is_final = np.array([state.final for state in mapping.states])
    final_times = np.where(is_final[:, None] & ~np.isnan(visits.entry), visits.entry, np.inf)
    end_time = final_times.min(axis=0)
    for state, entry in zip(mapping.states, visits.entry, strict=True):
        if state.composite and not state.final:
            audit.record_rule(entry >= end_time, Code.COMPOSITE_NOT_ENTERED, state=state.name)
            entry[entry >= end_time] = np.nan
    _check_flags_given(visits, np.where(np.isfinite(end_time), end_time, visits.last_seen), mapping)
    _check_finals_reachable(final_times, state_indices, mapping)
    has_several = np.isfinite(final_times).sum(axis=0) > 1
    is_tied = has_several & ((final_times == end_time).sum(axis=0) > 1)
    audit.record_rule(has_several & ~is_tied, Code.EARLIER_FINAL_STATE)
    audit.record_rule(is_tied, Code.TIED_FINAL_STATES)
    return end_time, state_indices[final_times.argmin(axis=0)]


def _check_flags_given(visits: _Visits, end: Floats, mapping: Mapping) -> None:
    """Raise `DataError` for an unflagged time that is the end of follow-up for non-entrants."""
    for state, entry in zip(mapping.states, visits.entry, strict=True):
        if state.flag is not None or state.final or state.composite:
            continue
        at_end_count = int((entry == end).sum())
        if np.isnan(entry).mean() < 0.05 and at_end_count > max(10, len(entry) / 3):
            raise DataError(
                f'Column "{state.time}" has a time for nearly everyone, and for {at_end_count:,} it'
                f" is the end of follow-up. Choose the flag that says who reached {state.name}."
            )


def _check_finals_reachable(final_times: Floats, state_indices: Ints, mapping: Mapping) -> None:
    """Raise `DataError` for a final state whose patients all reach another one first."""
    end_time, first_final = final_times.min(axis=0), final_times.argmin(axis=0)
    reached = state_indices[first_final[np.isfinite(end_time)]]
    for state, index, time in zip(mapping.states, state_indices, final_times, strict=True):
        is_preempted = np.isfinite(time)
        if index in reached or not is_preempted.any():
            continue
        other = mapping.states[np.bincount(first_final[is_preempted]).argmax()]
        is_tied = (time == end_time)[is_preempted].all()
        # When everybody dies, an unflagged discharge listed after the death is rightly empty.
        if is_tied and other.flag and not state.flag:
            continue
        if is_preempted.sum() > 10 or (is_tied and state.flag and not other.flag):
            raise DataError(
                f"Nobody can reach {state.name}: for the"
                f" {format_count(int(is_preempted.sum()), 'patient')} who would, {other.name} comes"
                f" first. If that is right, remove {state.name}. Otherwise give {other.name} a"
                f" {describe_key('flag')} that says who reached it, or list {state.name} before"
                f' {other.name} with the time "{other.time}" and a flag of its own.'
            )


def _find_return_times(
    index: int, visits: _Visits, end_time: Floats, time_unit: str, mapping: Mapping, audit: AuditLog
) -> Floats:
    """Return when each row goes back from `mapping.states[index]` to the first state, or NaN."""
    state, entry = mapping.states[index], visits.entry[index]
    until = np.where(np.isnan(entry), np.nan, visits.until[index])
    # A unit's record is often closed some hours after the hospital's.
    is_lagging = (until > end_time) & (until < end_time + get_day_length(time_unit))
    audit.record_rule(is_lagging, Code.LATE_EXIT_TRUNCATED)
    until = np.where(is_lagging, end_time, until)
    audit.exclude_patients(until > end_time, state.until, Code.EXIT_AFTER_END, state=state.name)
    moves_on = until == end_time
    for other_index, other in enumerate(mapping.states):
        if other_index != index and not other.final:
            other_entry = visits.entry[other_index]
            is_later = (other_entry > entry) | ((other_entry == entry) & (other_index > index))
            audit.exclude_patients(
                is_later & (other_entry < until),
                state.until,
                Code.OVERLAPPING_VISITS,
                state=state.name,
                other_state=other.name,
            )
            moves_on |= is_later & (other_entry == until)
    audit.record_rule(moves_on, Code.DIRECT_EXIT, state=state.name)
    returns = ~np.isnan(until) & ~moves_on
    audit.record_rule(returns, Code.RETURNED, state=state.name, first_state=mapping.first_state)
    return np.where(returns, until, np.nan)


def _apply_blank_until(
    table: Table, index: int, visits: _Visits, left_alive: Mask, mapping: Mapping, audit: AuditLog
) -> Mask:
    """Apply `mapping.states[index].blank_until`, and return the rows to censor on entry."""
    state, has_entered = mapping.states[index], ~np.isnan(visits.entry[index]) & audit.is_usable
    is_blank: Mask = has_entered & np.isnan(visits.until[index])
    if state.blank_until is None:
        left_alive = left_alive & has_entered
        check_blank_until(table, state, mapping, audit, is_blank=is_blank, left_alive=left_alive)
    if state.blank_until == "exclude":
        audit.exclude_patients(is_blank, state.until, Code.MISSING_UNTIL, state=state.name)
    elif state.blank_until == "censor":
        audit.record_rule(is_blank, Code.BLANK_UNTIL_CENSORED, state=state.name)
        return is_blank
    else:
        audit.record_rule(is_blank, Code.BLANK_UNTIL_AS_NO_RETURN, state=state.name)
    return np.zeros_like(is_blank)


def _sort_moves(
    moves: list[tuple[Floats, Ints | int]], censor_time: Floats, audit: AuditLog
) -> tuple[Ints, Floats, Ints]:
    """Return the row, time and state of every move, by patient and time; ties keep list order.

    The last of `moves` is the one to a final state, which a censored row never makes.
    """
    time = np.column_stack([time for time, _ in moves])
    state = np.column_stack([np.broadcast_to(state, len(time)) for _, state in moves])
    time[time > censor_time[:, None]] = np.nan
    time[np.isfinite(censor_time), -1] = np.nan
    order = np.argsort(time, axis=1, kind="stable")
    time, state = np.take_along_axis(time, order, 1), np.take_along_axis(state, order, 1)
    patient_order = np.argsort(audit.patient)
    position, step = np.nonzero((~np.isnan(time) & audit.is_usable[:, None])[patient_order])
    row = patient_order[position]
    return row, time[row, step], state[row, step]
