"""When each path is observed: survivors' own follow-up, and a common start and end."""

from dataclasses import replace

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.paths import Paths, find_last_marked, mark_run_ends, mark_run_starts
from msvi_core.data.layouts.time_units import MINUTES_PER_UNIT, get_day_length
from msvi_core.data.mapping import Layout, Mapping, describe_key
from msvi_core.data.parsing.cells import Mask
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.text import (
    affirms_topic,
    matches_topic,
    normalize_text,
    quote_values,
)
from msvi_core.errors import DataError
from msvi_core.text import format_count


def apply_follow_up(paths: Paths, mapping: Mapping, audit: AuditLog) -> Paths:
    """Return the paths of the patients who remain, with an end for every survivor.

    Raises
    ------
    DataError
        If survivors lack follow-up systematically, or most patients are excluded.
    """
    paths = paths.select_observations(audit.is_usable[paths.row])
    if mapping.reset_origin or mapping.split_admissions:
        paths = _reset_origin(paths, audit)
    if mapping.convert_to_days and paths.time_unit != "days":
        paths = _convert_to_days(paths)
    if mapping.exit_state and len(paths.row):
        paths = _add_exit_state(paths, mapping.exit_state, mapping.layout, audit)
    _check_survivors(paths, mapping, audit)
    if mapping.last_seen:
        _report_seen_after_death(paths, mapping, audit)
    paths = replace(paths, end=np.fmax(paths.end, paths.time))
    _report_outlying_lengths(paths, audit)
    paths = _censor_survivors(paths, mapping.end_of_follow_up, audit)
    audit.check_exclusion_rate()
    if landmark := get_landmark(paths, mapping):
        _exclude_before_landmark(paths, landmark, audit)
    return paths.select_observations(audit.is_usable[paths.row])


def get_landmark(paths: Paths, mapping: Mapping) -> float:
    """Return the time at which follow-up starts, in the paths' unit; 0 if there is no landmark."""
    window = (mapping.measurement_window_hours or 0) / 24 * get_day_length(paths.time_unit)
    return max(mapping.start_of_follow_up or 0, window)


def _reset_origin(paths: Paths, audit: AuditLog) -> Paths:
    start = paths.time[find_last_marked(mark_run_starts(audit.patient[paths.row]))]
    audit.record_rule(paths.row[start > 0], Code.ORIGIN_RESET)
    origin = paths.origin + start * (MICROSECONDS_PER_DAY if paths.is_dated else 1)
    return replace(paths, time=paths.time - start, end=paths.end - start, origin=origin)


def _convert_to_days(paths: Paths) -> Paths:
    if paths.time_unit not in MINUTES_PER_UNIT:
        raise DataError(
            f"{describe_key('convert_to_days')} needs {describe_key('time_unit')} to be one of"
            f' {quote_values(MINUTES_PER_UNIT, 6)}; got "{paths.time_unit}".'
        )
    day = get_day_length(paths.time_unit)
    times = {key: getattr(paths, key) / day for key in ("time", "end", "origin")}
    return replace(paths, **times, time_unit="days")


def _add_exit_state(paths: Paths, name: str, layout: Layout, audit: AuditLog) -> Paths:
    """Move survivors to the final state `name`, except those present when the file ends."""
    keys = [normalize_text(state) for state in paths.states]
    if normalize_text(name) in keys:
        state = keys.index(normalize_text(name))
        if not paths.is_final[state]:
            raise DataError(f'{describe_key("exit_state")} must be a final state; "{name}" is not.')
    else:
        state = len(keys)
        paths = replace(
            paths, states=[*paths.states, name], is_final=np.append(paths.is_final, True)
        )
    is_absorbed, end = paths.is_final[paths.state], np.fmax(paths.end, paths.time)
    is_survivor = mark_run_ends(audit.patient[paths.row]) & ~is_absorbed
    moment = np.where(is_absorbed, paths.time, end)
    if paths.is_dated:
        moment = np.floor(paths.origin / MICROSECONDS_PER_DAY + moment)
    else:
        moment = paths.origin + moment
    is_still_present = is_survivor & (moment == np.fmax.reduce(moment))
    # On a scale of elapsed time, only a maximum that patients share marks the end of the study.
    is_still_present &= paths.is_dated or is_still_present.sum() > 1
    exits = is_survivor & ~is_still_present & ((layout == "events") | ~np.isnan(paths.end))
    exits &= ~audit.mark_affected(Code.BLANK_UNTIL_CENSORED)[paths.row]
    audit.record_rule(paths.row[exits], Code.EXIT_STATE_ENTERED, state=name)
    source = np.repeat(np.arange(len(exits)), 1 + exits)
    is_added = ~mark_run_starts(source)
    paths = paths.select_observations(source)
    return replace(
        paths,
        time=np.where(is_added, end[source], paths.time),
        state=np.where(is_added, state, paths.state),
    )


def _check_survivors(paths: Paths, mapping: Mapping, audit: AuditLog) -> None:
    """Refuse survivors without follow-up if they would bias the risks; else exclude them."""
    patient = audit.patient[paths.row]
    is_survivor = mark_run_ends(patient) & ~paths.is_final[paths.state]
    has_no_end = is_survivor & ~(paths.end >= paths.time)
    # A follow-up of zero in the last state for nearly all survivors is equivalent to a blank.
    entry_time = paths.time[find_last_marked(mark_run_starts(patient, paths.state))]
    is_unobserved = is_survivor & ~(paths.end > entry_time)
    if is_unobserved.sum() < max(5, 0.9 * is_survivor.sum()):
        is_unobserved = has_no_end
    if is_unobserved.any() and _is_biased(paths, is_survivor, is_unobserved, mapping, audit):
        raise DataError(
            f"Of the {format_count(int(is_survivor.sum()), 'patient')} who reached no final state,"
            f" {is_unobserved.sum():,} have no time in {quote_values(paths.follow_up_columns)}"
            " after their last move (the first in row"
            f" {audit.row_numbers[paths.row[is_unobserved]].min()}). Only those who reached one"
            " would count as at risk, and every risk would come out too high. Add a discharge"
            f" state, or choose the column for {describe_key('last_seen')}."
        )
    if mapping.layout != "events":
        rows = paths.row[has_no_end & mark_run_starts(patient)]
        audit.exclude_patients(rows, paths.follow_up_columns[0], Code.NO_FOLLOW_UP)


def _is_biased(
    paths: Paths, is_survivor: Mask, is_unobserved: Mask, mapping: Mapping, audit: AuditLog
) -> bool:
    """Test whether more than isolated survivors lack follow-up, overall or in one state."""
    patient = audit.patient[paths.row]
    reached = np.unique(paths.state[paths.is_final[paths.state]])
    live_exits = [paths.states[s] for s in reached if not affirms_topic(paths.states[s], "death")]
    if live_exits and (len(reached) > 1 or matches_topic(live_exits[0], "discharge")):
        return bool(is_unobserved.sum() >= max(3, mark_run_starts(patient).sum() / 2))
    is_exit = ~mark_run_ends(patient) & (np.roll(paths.state, -1) != paths.state)
    exit_counts, survivor_counts, unobserved_counts, start_counts = (
        np.bincount(paths.state[mask], minlength=len(paths.states))
        for mask in (is_exit, is_survivor, is_unobserved, mark_run_starts(patient))
    )
    # Follow-up adds nothing in a later state that nobody leaves.
    is_affected = (exit_counts > 0) | (start_counts > 0)
    is_affected &= unobserved_counts > 0.02 * (exit_counts + survivor_counts)
    # Some logs end with a move by chance, and a state is often first seen at the last visit.
    max_fraction = 0.5 if mapping.layout == "events" else 0.2
    if audit.mark_affected(Code.DATED_BY_VISIT).any():
        max_fraction = 1
    if (is_affected & (unobserved_counts > np.maximum(2, max_fraction * survivor_counts))).any():
        return True
    unobserved_count = unobserved_counts[is_affected].sum()
    has_row_per_patient = mapping.layout == "patients"
    return bool(
        unobserved_count > survivor_counts.sum() / 2
        and (unobserved_count > 1 or has_row_per_patient)
    )


def _report_seen_after_death(paths: Paths, mapping: Mapping, audit: AuditLog) -> None:
    """Report deaths dated too early, as by a flag for any death beside the day of discharge."""
    is_death = paths.is_final & [affirms_topic(name, "death") for name in paths.states]
    is_late = is_death[paths.state] & (paths.end > paths.time + get_day_length(paths.time_unit))
    audit.report_rows(paths.row[is_late], mapping.last_seen, Code.SEEN_AFTER_DEATH)


def _report_outlying_lengths(paths: Paths, audit: AuditLog) -> None:
    """Report paths over ten times the 99th percentile of length, as a mistyped year gives."""
    patient = audit.patient[paths.row]
    is_last = mark_run_ends(patient)
    end = np.where(paths.is_final[paths.state], paths.time, paths.end)[is_last]
    length = end - paths.time[mark_run_starts(patient)]
    if len(length) >= 30 and (percentile := np.quantile(length, 0.99, method="lower")) > 0:
        rows = paths.row[is_last][length > 10 * percentile]
        audit.report_rows(rows, None, Code.OUTLYING_LENGTH)


def _censor_survivors(paths: Paths, limit: float | None, audit: AuditLog) -> Paths:
    """Count the censored patients, and truncate every path at `limit` if one is given."""
    patient = audit.patient[paths.row]
    is_survivor = mark_run_ends(patient) & ~paths.is_final[paths.state]
    if limit is None:
        audit.record_rule(paths.row[is_survivor], Code.CENSORED_WHEN_LAST_SEEN)
        return paths
    enters_late = mark_run_starts(patient) & (paths.time >= limit)
    audit.exclude_patients(paths.row[enters_late], None, Code.ENTERS_AFTER_FOLLOW_UP)
    is_kept = paths.time <= limit
    is_truncated = ~is_kept | (is_survivor & (paths.end > limit))
    audit.record_rule(paths.row[is_truncated], Code.CENSORED_AT_END, time=limit)
    audit.record_rule(paths.row[is_survivor & ~is_truncated], Code.CENSORED_WHEN_LAST_SEEN)
    end = np.where(np.isin(patient, patient[is_truncated]), limit, paths.end)
    return replace(paths, end=end).select_observations(is_kept)


def _exclude_before_landmark(paths: Paths, landmark: float, audit: AuditLog) -> None:
    """Exclude the patients whose path ends at or before `landmark`."""
    end = np.where(paths.is_final[paths.state], paths.time, paths.end)
    ends_early = mark_run_ends(audit.patient[paths.row]) & (end <= landmark)
    audit.exclude_patients(paths.row[ends_early], None, Code.ENDS_BEFORE_FOLLOW_UP, time=landmark)
    if not audit.is_usable.any():
        raise DataError(
            f"No patient is still followed at time {landmark:g}. Lower"
            f" {describe_key('start_of_follow_up')} or {describe_key('measurement_window_hours')}."
        )
    audit.record_rule(paths.row[paths.time < landmark], Code.FOLLOW_UP_STARTED, time=landmark)
