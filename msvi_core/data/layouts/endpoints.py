"""The endpoints layout: a row for each patient and kind of event, as in CDISC ADTTE."""

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.flags import read_status
from msvi_core.data.layouts.paths import (
    Paths,
    StateRegistry,
    find_last_marked,
    mark_after_final,
    mark_run_starts,
)
from msvi_core.data.layouts.times import (
    convert_to_elapsed,
    exclude_invalid_times,
    merge_rounded_times,
    read_times,
)
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.cells import Floats, Ints, Mask
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError


def build_endpoint_paths(table: Table, mapping: Mapping, audit: AuditLog) -> Paths:
    """Sort the events that happened to each patient into a path from `mapping.first_state`."""
    registry = StateRegistry(mapping)
    first_state = registry.register_state(str(mapping.first_state))
    state = registry.read_column(table, str(mapping.state))
    is_final = _mark_final_states(registry, mapping)
    times = read_times(table, [mapping.start, mapping.time, mapping.last_seen], mapping, audit)
    has_happened = read_status(table, mapping, audit) == 1
    exclude_invalid_times(times, audit)
    start, elapsed = convert_to_elapsed(times, mapping, audit)
    time = merge_rounded_times(audit.patient, elapsed[mapping.time])
    audit.exclude_patients(state < 0, mapping.state, Code.MISSING_STATE)
    audit.exclude_patients(has_happened & np.isnan(time), mapping.time, Code.UNDATED_MOVE)
    _exclude_repeated_endpoints(table.get_levels(str(mapping.state)).codes, mapping, audit)
    audit.check_exclusion_rate()

    has_happened &= audit.is_usable
    end_time, last_seen = np.full(len(audit.ids), np.inf), np.full(len(audit.ids), np.nan)
    ends_path = has_happened & is_final[state]
    np.fmin.at(end_time, audit.patient[ends_path], time[ends_path])
    censor_time = np.where(has_happened, np.nan, time)
    np.fmax.at(last_seen, audit.patient, np.fmax(censor_time, elapsed[mapping.last_seen]))
    is_composite = registry.mark_listed(mapping.composite)
    for index in np.flatnonzero(~is_final):
        is_entry, name = has_happened & (state == index), registry.names[index]
        if is_composite[index]:
            is_final_event = is_entry & (time >= end_time[audit.patient])
            audit.record_rule(is_final_event, Code.COMPOSITE_NOT_ENTERED, state=name)
            has_happened &= ~is_final_event
        else:
            is_late = is_entry & (time > end_time[audit.patient])
            audit.exclude_patients(is_late, mapping.time, Code.ENTRY_AFTER_END, state=name)

    tie_rank = np.arange(len(is_final)) + len(is_final) * is_final
    for rank, name in enumerate(mapping.final or (), 2 * len(is_final)):
        tie_rank[registry.mark_listed([name])] = rank
    first_rows = np.unique(audit.patient, return_index=True)[1]
    row, time, state = _sort_events(
        np.append(first_rows, np.flatnonzero(has_happened)),
        np.append(start[first_rows], time[has_happened]),
        np.append(np.full(len(first_rows), first_state), state[has_happened]),
        tie_rank,
        audit,
    )
    is_after_end = mark_after_final(audit.patient[row], is_final[state])[0]
    audit.record_rule(row[is_after_end], Code.EARLIER_FINAL_STATE)
    origin = times[mapping.start]
    paths = Paths(
        row=row,
        time=time,
        state=state,
        end=last_seen[audit.patient[row]],
        origin=origin.values[row] if origin.is_dated else np.zeros(len(row)),
        precedes_row=np.zeros(len(row), bool),
        states=registry.names,
        is_final=is_final,
        time_unit="days" if origin.is_dated else mapping.time_unit,
        is_dated=origin.is_dated,
        is_utc=origin.is_utc,
        follow_up_columns=list(filter(None, (mapping.time, mapping.last_seen))),
    )
    return paths.select_observations(~is_after_end)


def _mark_final_states(registry: StateRegistry, mapping: Mapping) -> Mask:
    """Mark the final states, and raise `DataError` if the mapping lists a state that is absent."""
    for key in ("final", "composite"):
        if absent := [n for n in getattr(mapping, key) or () if not registry.find_index(n)]:
            raise DataError(
                f'Column "{mapping.state}" never holds {quote_values(absent)}, only'
                f" {quote_values(registry.names[1:], 10)}. Choose {describe_key(key)} among these."
            )
    is_final = registry.mark_listed(mapping.final) | registry.mark_topics("death")
    # A name such as "Progression or death" does not make a composite endpoint final.
    is_final &= ~registry.mark_listed([*mapping.composite, str(mapping.first_state)])
    return is_final


def _exclude_repeated_endpoints(kind: Ints, mapping: Mapping, audit: AuditLog) -> None:
    order = np.lexsort((kind, audit.patient))
    rows = order[~mark_run_starts(audit.patient[order], kind[order])]
    audit.exclude_patients(rows, mapping.state, Code.REPEATED_ENDPOINT)


def _sort_events(
    row: Ints, time: Floats, state: Ints, tie_rank: Ints, audit: AuditLog
) -> tuple[Ints, Floats, Ints]:
    """Sort by patient and time. Every event takes the variables of its patient's first row."""
    order = np.lexsort((tie_rank[state], time, audit.patient[row]))
    order = order[audit.is_usable[row[order]]]
    row = row[order]
    return row[find_last_marked(mark_run_starts(audit.patient[row]))], time[order], state[order]
