"""The rows of the stays layout in time order, with their states and times read."""

from dataclasses import dataclass, fields
from itertools import islice, pairwise, permutations

import numpy as np
import pandas as pd

from msvi_core.data import limits
from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.paths import (
    BLANK,
    NO_MOVE,
    StateRegistry,
    find_last_marked,
    lookup_states,
    mark_run_ends,
    mark_run_starts,
)
from msvi_core.data.layouts.times import (
    TimeColumns,
    align_dates,
    check_all_dated,
    exclude_invalid_times,
    read_times,
)
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.cells import Floats, Ints, Mask
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.table import Table
from msvi_core.errors import DataError

_MAX_PERMUTATIONS = 720


@dataclass
class StayRows:
    """Parallel arrays with one element for each stay; dates are still in microseconds.

    `row` indexes the table. `target` is the state in the next state or outcome column, `BLANK` or
    `NO_MOVE`. `precedes_row` is as in `Paths`.
    """

    row: Ints
    patient: Ints
    state: Ints
    target: Ints
    start: Floats
    stop: Floats
    precedes_row: Mask

    def select_stays(self, selection: Mask | Ints) -> "StayRows":
        """Return a copy with the stays that a mask or an index array selects."""
        return StayRows(*(getattr(self, field.name)[selection] for field in fields(self)))


def read_stay_times(table: Table, mapping: Mapping, audit: AuditLog) -> TimeColumns:
    """Read the time columns, resolving lengths of stay and offsets from `mapping.origin`.

    With a numeric origin and no start column, the key None holds the stays' starts.
    """
    names = [mapping.start, mapping.stop, mapping.last_seen, mapping.origin, mapping.end]
    times = read_times(table, names, mapping, audit)
    exclude_invalid_times(times, audit, allow_negative=mapping.origin is not None)
    start, stop, origin = times[mapping.start], times[mapping.stop], times[mapping.origin]
    if mapping.stop_is_length and stop.is_dated:
        raise DataError(
            f'Column "{mapping.stop}" holds dates, not lengths of stay. Turn off'
            f" {describe_key('stop_is_length')}."
        )
    if mapping.stop_is_length and mapping.start:
        lengths = stop.values * (MICROSECONDS_PER_DAY if start.is_dated else 1)
        times[mapping.stop] = start._replace(values=start.values + lengths)
    elif mapping.stop_is_length:
        lengths = pd.Series(np.where(audit.is_usable, stop.values, 0))
        stops = lengths.groupby(audit.patient).cumsum().to_numpy()
        times[mapping.stop] = stop._replace(values=stops)
    if check_all_dated(times) and mapping.start is None:
        raise DataError(
            f'Column "{mapping.stop}" holds dates, so each stay needs a date to count from. Choose'
            f" the date on which it began as {describe_key('start')}."
        )
    if mapping.origin:
        audit.exclude_patients(np.isnan(origin.values), mapping.origin, Code.MISSING_START)
    return times


def sort_stays(stays: StayRows, is_final: Mask, mapping: Mapping) -> StayRows:
    """Sort the stays by patient and time; simultaneous ones so that each leads to the next."""
    # An outcome may stand on all of a patient's rows, so it says nothing of their order.
    next_state = stays.target if mapping.next_state else np.full(len(stays.row), BLANK)
    ends_path = lookup_states(is_final, next_state, True) | lookup_states(is_final, stays.state)
    start = stays.start if mapping.start or mapping.origin else stays.stop
    order = np.lexsort((ends_path, stays.stop, start, stays.patient))
    if mapping.state:
        patient = stays.patient[order]
        starts_group = mark_run_starts(patient, start[order], stays.stop[order])
        _order_tied_stays(order, patient, starts_group, stays.state, next_state)
    return stays.select_stays(order)


def _order_tied_stays(
    order: Ints, patient: Ints, starts_group: Mask, state: Ints, next_state: Ints
) -> None:
    """Permute, in place, each group of tied stays in `order` to break the fewest links."""
    group = np.cumsum(starts_group) - 1
    bounds = np.append(np.flatnonzero(starts_group), len(order))
    is_broken = (next_state[order] >= 0) & (next_state[order] != np.roll(state[order], -1))
    is_ambiguous = np.isin(patient, patient[is_broken & ~mark_run_ends(patient)]) & ~starts_group

    def count_broken_links(stays: tuple[int, ...]) -> int:
        return sum(next_state[a] not in (BLANK, state[b]) for a, b in pairwise(stays))

    for tie in np.unique(group[is_ambiguous]):
        low, high = bounds[tie], bounds[tie + 1]
        before = (order[low - 1],) if low and patient[low - 1] == patient[low] else ()
        has_next = high < len(order) and patient[high] == patient[low]
        after = (order[high],) if has_next and bounds[tie + 2] == high + 1 else ()
        candidates = islice(permutations(order[low:high]), _MAX_PERMUTATIONS)
        order[low:high] = min(candidates, key=lambda c: count_broken_links((*before, *c, *after)))


def resolve_blank_states(
    stays: StayRows, blank_index: int, mapping: Mapping, audit: AuditLog
) -> None:
    """Fill, in place, the blank states of sorted stays; exclude the patients where none applies.

    A last row with no state and no stop marks the discharge, and extends no stay.
    """
    is_blank = stays.state == BLANK
    if mapping.outcome or not (mapping.next_state or mapping.blank_state):
        is_marker = is_blank & np.isnan(stays.stop) & mark_run_ends(stays.patient)
        is_marker &= ~mark_run_starts(stays.patient)
        if mapping.blank_state and not mapping.blank_outcome:
            is_marker &= stays.target != BLANK
    else:
        is_marker = np.zeros_like(is_blank)
    stays.state[is_blank] = blank_index
    markers = np.flatnonzero(is_marker)
    previous_stop = stays.stop[markers - 1]
    time = np.where(np.isnan(previous_stop), stays.start[markers], previous_stop)
    stays.state[markers] = stays.state[markers - 1]
    stays.start[markers] = stays.stop[markers] = stays.stop[markers - 1] = time
    rows = stays.row[is_blank & ~is_marker]
    if mapping.blank_state:
        audit.record_rule(rows, Code.BLANK_STATE_NAMED, state=mapping.blank_state)
    else:
        audit.exclude_patients(rows, mapping.state, Code.MISSING_STATE)


def enumerate_recurrences(
    stays: StayRows, registry: StateRegistry, mapping: Mapping, audit: AuditLog
) -> None:
    """Replace, in place, each recurrent target by a state numbered within its patient."""
    recurrent_states = np.flatnonzero(registry.mark_listed(mapping.recurrent))
    if not len(recurrent_states):
        raise DataError(
            f'Column "{mapping.next_state}" holds none of the {describe_key("recurrent")}.'
        )
    max_count = max(1, (limits.MAX_STATES - len(registry.names)) // len(recurrent_states))
    for index in recurrent_states:
        name, events = registry.names[index], np.flatnonzero(stays.target == index)
        first_event = find_last_marked(mark_run_starts(stays.patient[events]))
        occurrence = np.minimum(np.arange(len(events)) - first_event, max_count)
        numbers = range(1, min(max_count, occurrence.max(initial=0) + 1) + 1)
        targets = [*(registry.register_state(f"{name} {number}") for number in numbers), NO_MOVE]
        stays.target[events] = np.array(targets)[occurrence]
        rows = stays.row[events[occurrence == max_count]]
        audit.record_rule(rows, Code.RECURRENCES_CAPPED, state=name, count=max_count)


def truncate_to_admission(
    stays: StayRows, origin: Floats, end: Floats, day_length: float, audit: AuditLog
) -> None:
    """Cut, in place, each stay to its admission's `origin` and `end`, which may be NaN."""
    audit.record_rule(stays.row[stays.start < origin], Code.EARLY_START_TRUNCATED)
    stays.start = np.fmax(stays.start, origin)
    stays.stop = np.where(stays.stop < origin, origin, stays.stop)
    overrun = np.fmax(stays.start, stays.stop) - end
    audit.exclude_patients(stays.row[overrun >= day_length], None, Code.STAY_AFTER_END)
    audit.exclude_patients(stays.row[end < origin], None, Code.REVERSED_STAY)
    audit.record_rule(stays.row[overrun > 0], Code.LATE_EXIT_TRUNCATED)
    stays.start = np.where(stays.start > end, end, stays.start)
    is_open_last = np.isnan(stays.stop) & mark_run_ends(stays.patient)
    stays.stop = np.where((stays.stop > end) | is_open_last, end, stays.stop)


def insert_gap_stays(
    stays: StayRows, origin: Floats, end: Floats, gap_state: int, is_dated: bool, audit: AuditLog
) -> StayRows:
    """Add stays in `gap_state` from `origin` to the first stay, between stays, and up to `end`."""
    next_start = np.where(mark_run_ends(stays.patient), end, np.roll(stays.start, -1))
    stop = align_dates(stays.stop, next_start, audit, stays.row) if is_dated else stays.stop
    has_gap_before = mark_run_starts(stays.patient) & (origin < stays.start)
    # Each stay expands to the gap before it, itself and the gap after it.
    is_present = np.column_stack([has_gap_before, np.ones_like(has_gap_before), stop < next_start])
    source, part = np.nonzero(is_present)
    expanded = stays.select_stays(source)
    expanded.start = np.column_stack([origin, stays.start, stop])[is_present]
    expanded.stop = np.column_stack([stays.start, stop, next_start])[is_present]
    expanded.state[part != 1] = gap_state
    expanded.precedes_row = part == 0
    return expanded
