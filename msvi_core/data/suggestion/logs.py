"""The rule for a table with a row per stay, interval or observation."""

from itertools import permutations

import numpy as np

from msvi_core.data.layouts.stays import DEFAULT_FIRST_STATE
from msvi_core.data.layouts.time_units import infer_time_unit
from msvi_core.data.limits import MAX_STATES
from msvi_core.data.mapping_edits import Draft
from msvi_core.data.suggestion import deaths
from msvi_core.data.suggestion.columns import ENDING_TOPICS, TIME_TOPICS, PatientRows, Profile
from msvi_core.data.suggestion.proposal import Proposal
from msvi_core.data.suggestion.states import classify_events, classify_states
from msvi_core.data.text import matches_topic, normalize_text

_TIME_WORDS = (*TIME_TOPICS, "entry", "exit", "length")


def list_state_columns(columns: list[Profile]) -> list[Profile]:
    """Return those of `columns` that may hold a patient's state, the most likely first."""
    scores = {}
    for column in sorted(columns, key=str):
        if column.kind == "category" and not column.is_about("admission", "state", "kind"):
            known_count = len(column.list_levels("icu", "ward", *ENDING_TOPICS))
            scores[column] = 2 * (known_count > 1) + known_count / len(column.levels)
            scores[column] += any(column.list_levels("icu")) + any(column.death_levels)
            scores[column] += column.has_topic("state", "next_state")
        elif column.is_about("state", "number") or column.is_about("next_state", "state"):
            is_flag = column.kind == "yes/no" and column.has_topic("outcome")
            scores[column] = not is_flag and column.distinct_count <= MAX_STATES
    return sorted((column for column in scores if scores[column] >= 1), key=lambda c: -scores[c])


class Log:
    """The time and state columns that vary among the rows of each value of `id_column`."""

    def __init__(self, id_column: Profile, columns: list[Profile], states: list[Profile]) -> None:
        self.rows = PatientRows(id_column)
        times = self._rank_times([c for c in columns if c not in (id_column, *states)])
        self.time = next(iter(times), None)
        self.start, self.stop, self.is_chained = self._find_interval(times)
        self.rows = PatientRows(id_column, *filter(None, [self.start or self.time, self.stop]))
        self.state, self.next_state = self._find_state_pair(states)

    def _rank_times(self, columns: list[Profile]) -> list[Profile]:
        """Return the columns that advance from row to row: dates, then named numbers, then any."""
        rows, ranks = self.rows, {}
        for column in sorted((c for c in columns if c.is_time), key=str):
            is_named = any(column.is_about(t, *_TIME_WORDS, "state", "icu") for t in _TIME_WORDS)
            is_rising = rows.compute_fraction(rows.compute_gaps(column, column) >= 0) > 0.95
            # In mstate's long format, the rows of competing transitions share their times.
            is_varying = rows.compute_change_rate(column) > (0.05 if is_named else 0.5)
            is_date = column.kind == "date"
            if (is_varying or not rows.has_next.any()) and (is_date or is_named or is_rising):
                is_point = column.has_topic(*TIME_TOPICS) and not column.has_topic("length")
                ranks[column] = (not is_date, not is_named, not is_point, column.missing_fraction)
        return sorted(ranks, key=ranks.__getitem__)

    def _find_interval(self, times: list[Profile]) -> tuple[Profile | None, Profile | None, bool]:
        """Return the start, the stop, and whether most rows start as the previous one stops."""
        best_score, best = 0.6, None
        for start, stop in permutations(times[:6], 2):
            rows = PatientRows(self.rows.id_column, start, stop)
            gaps, lengths = rows.compute_gaps(start, stop), (stop.days - start.days)[rows.indices]
            is_named = start.has_topic("entry") and stop.has_topic("exit", "discharge")
            score = rows.compute_fraction(gaps == 0) + is_named
            if score > best_score and (lengths < 0).mean() < 0.2 and start.kind == stop.kind:
                # Many logs end a stay a minute, or a calendar day, before the next begins.
                meets = (gaps >= 0) & (gaps <= (start.kind == "date"))
                is_chained = rows.compute_fraction(meets) > 0.6 and meets[lengths > 0].sum() >= 3
                best_score, best = score, (start, stop, bool(is_named and is_chained))
        return best or (None, None, False)

    def _find_state_pair(self, columns: list[Profile]) -> tuple[Profile | None, Profile | None]:
        """Return the state column and, if there is one, the column that predicts its next value."""
        rows, best_score, pair = self.rows, 0.7, None
        for state, target in permutations(columns[:5], 2):
            current, predicted = rows.get_labels(state), rows.get_labels(target)
            moves = rows.has_next & (np.roll(current, -1) != current)
            score = (predicted == np.roll(current, -1))[moves].mean() if moves.any() else 0.0
            is_named = target.is_about("next_state", "state") and not state.has_topic("next_state")
            score += 0.75 * (is_named and (bool(set(current) & set(predicted)) or not moves.any()))
            # An outcome repeated on all of a patient's rows predicts only the last of them.
            if score > best_score and (rows.compute_change_rate(target) > 0 or not moves.any()):
                best_score, pair = score, (state, target)
        varying = [column for column in columns if rows.compute_change_rate(column) > 0]
        varying.sort(key=lambda c: (self._has_early_endings(c), not c.list_levels("icu")))
        return pair or (next(iter(varying), None), None)

    def _has_early_endings(self, column: Profile) -> bool:
        """Return whether many first rows hold an ending: `column` then says how rows end."""
        endings = list(map(normalize_text, column.list_levels(*ENDING_TOPICS, "no_move", "alive")))
        endings += ["0"] * column.is_about("outcome")
        return bool(np.isin(self.rows.get_labels(column)[self.rows.is_first], endings).mean() > 0.2)

    def is_plausible(self) -> bool:
        """Return whether the rows of one id look like one path rather than separate admissions."""
        rows, time = self.rows, self.start or self.time
        # A time that is filled once per patient is a field of a form, as in REDCap's events.
        if self.next_state or not time or np.isnan(rows.compute_gaps(time, time)).all():
            return bool(self.next_state)
        if self.stop and not self.is_chained:
            apart_rate = rows.compute_fraction(rows.compute_gaps(time, self.stop) > 1)
            return apart_rate < 0.5 * rows.compute_change_rate(time) and rows.has_next.mean() > 0.1
        return self.is_chained or bool(self.state and not self._has_early_endings(self.state))

    def propose_mapping(self, layout: str | None, proposal: Proposal) -> None:
        """Map the rows as `layout` or else, if they say how they end, as stays; else as events."""
        draft, rows, time = proposal.draft, self.rows, self.time
        state, target, start, stop = self.state, self.next_state, self.start, self.stop
        ends = [c for t in ("discharge", "exit") for c in proposal.find_columns(t, *TIME_TOPICS)]
        ends = [c for c in ends if time and c.kind == time.kind and c not in (time, start, stop)]
        if ends and state and not (start or target or state.list_levels(*ENDING_TOPICS)):
            start, stop = time, ends.pop(0)  # A log of arrivals, beside the day of discharge.
        if state and target and (rows.get_labels(state) == "")[rows.is_first].mean() > 0.9:
            state, target = target, None  # The first column holds the previous state.
        is_length = time and time.is_about("length", "time", "state")
        draft["layout"] = layout or ("stays" if target or start or is_length else "events")
        if draft["layout"] == "stays":
            draft |= {"start": start, "stop": stop or time, "next_state": target}
        else:
            draft["time"], target = start or time, None
        if time and not start and time.kind == "number" and not time.has_topic("exit"):
            _check_time_meaning(proposal, time)
        seen = proposal.find_columns("last_seen", *TIME_TOPICS, "seen", "exit")
        draft["last_seen"] = next((c for c in seen if c.is_time and c not in (time, stop)), None)
        flags = [c for c in proposal.find_columns("outcome") if c.kind == "yes/no"]
        if start and stop and draft["layout"] == "stays":
            if _propose_icu_stays(proposal, self, ends):
                return
            gaps = rows.compute_gaps(start, stop)
            if (gaps > 0).any():
                draft["close_gaps"] = not (gaps > 1).any() or proposal.get_answer("gaps") == "close"
            is_event = not state or state.is_about("outcome")
            is_event &= not state or bool(flags) or self._has_early_endings(state)
            if is_event and not target and classify_events(proposal, rows):
                return
        if state:
            draft["state"] = state
            if target:
                draft["status"] = next((c for c in flags if c not in (state, target)), None)
            elif not state.death_levels:
                _choose_outcome(proposal, rows)
            classify_states(proposal, rows)


def _check_time_meaning(proposal: Proposal, time: Profile) -> None:
    """Ask whether a lone stop is a length of stay, and whether an unnamed number is a time."""
    if "stop" in proposal.draft and time.has_topic("length", "many_days"):
        rows = PatientRows(proposal.draft["id"])
        is_falling = 0.05 < rows.compute_fraction(rows.compute_gaps(time, time) < 0) < 0.95
        is_grouped = rows.compute_fraction(np.diff(rows.indices, append=-1) == 1) > 0.95
        is_length, is_likely = time.has_topic("length"), is_falling and is_grouped
        if not is_length and (is_likely or not proposal.draft["next_state"]):
            options = ("length", "end") if is_likely else ("end", "length")
            is_length = proposal.get_answer("length", time, *options) == "length"
        proposal.draft["stop_is_length"] = is_length
    elif not time.has_topic(*TIME_TOPICS):
        proposal.get_answer("unnamed_time", time)


def _propose_icu_stays(proposal: Proposal, log: Log, ends: list[Profile]) -> bool:
    """Map rows of ICU stays within an admission, and return whether the table has that shape."""
    units = [c for c in (log.state, *proposal.find_columns("state")) if c and c.column.levels]
    origins = [c for c in proposal.find_columns("admission", *TIME_TOPICS) if c.is_time]
    origins = [column for column in origins if log.rows.compute_change_rate(column) == 0]
    levels = units[0].levels if units else [str(log.start)]
    if not (ends and origins and all(matches_topic(level, "icu") for level in levels)):
        return False
    map_icu_stays({"origin": origins[0], "end": ends[0]}, log.rows, proposal)
    return True


def detect_offsets(proposal: Proposal) -> Draft | None:
    """Return the mapping keys if times count from each row's entry to the ICU, as in eICU."""
    topics = ("entry", "exit", "discharge", "length")
    times = [c for t in topics for c in proposal.find_columns(t, *_TIME_WORDS, "minutes", "icu")]
    times = [c for c in dict.fromkeys(times) if c.kind == "number" and not c.is_indicator]
    units = [c for c in times if c.has_topic("icu", "bed")]
    origins = [c for c in times if (c.values < 0).mean() > 0.2 + 5 * (c.values > 0).mean()]
    stops, ends = ([c for c in g if c.has_topic("exit", "discharge")] for g in (units, times))
    if not (origins and stops and (ends := [c for c in ends if c not in units])):
        return None
    ranks = {}  # The rows of one admission agree on its length, whatever their offsets.
    for column in [c for c in proposal.columns if c.is_id or c.is_about("episode", "icu", "bed")]:
        rows = PatientRows(column)
        shift = rows.compute_gaps(ends[0], ends[0]) - rows.compute_gaps(origins[0], origins[0])
        if rows.compute_fraction(abs(shift) > 0.01) < 0.2 and column.missing_fraction < 0.2:
            ranks[column] = (rows.has_next.any(), column.distinct_count)
    start = next((c for c in units if c.has_topic("entry") and c not in stops), None)
    keys = {"origin": origins[0], "start": start, "stop": stops[0], "end": ends[0]}
    return keys | {"id": max(ranks, key=ranks.__getitem__)} if ranks else None


def map_icu_stays(keys: Draft, rows: PatientRows, proposal: Proposal) -> None:
    """Map `rows` as ICU stays, with Ward around them from `keys["origin"]` to `keys["end"]`."""
    proposal.draft |= {"layout": "stays", "gap_state": "Ward", **keys}
    if (end := keys["end"]).kind == "number" and (keys["origin"].values < 0).any():
        unit = infer_time_unit(end.table, end.column)
        unit = unit or proposal.get_answer("time_unit", end, "minutes", "hours", "days")
        proposal.draft |= {"time_unit": unit, "convert_to_days": unit != "days"}
    proposal.merge_entries("names", {DEFAULT_FIRST_STATE: "ICU"})
    _choose_outcome(proposal, rows)
    classify_states(proposal, rows)


def _choose_outcome(proposal: Proposal, rows: PatientRows) -> None:
    """Set the column that says how the last stay ended: an indicator, or a date of death."""
    draft, stop = proposal.draft, proposal.draft.get("end") or proposal.draft.get("stop")
    columns = [c for c in deaths.list_death_columns(proposal) if c is not draft.get("state")]
    dates = [c for c in proposal.find_columns("death", *TIME_TOPICS) if c.kind == "date"]
    delay = (dates[0].days - stop.days) if dates and stop and stop.kind == "date" else None
    # Only a date tells a death in the last stay from a later one.
    is_late = delay is not None and (delay[rows.indices][~rows.has_next] > 1).any()
    if delay is not None and (not columns or (is_late and deaths.rank_specificity(columns[0]))):
        draft["outcome"] = dates[0]
    elif columns:
        column = draft["outcome"] = deaths.choose_death_column(proposal, columns)
        values = deaths.choose_event_values(proposal, column)
        if deaths.rank_specificity(column) == 2:
            proposal.get_answer("death_horizon", column, end=stop or draft["time"])
        # In a census whose flag is set on the last row alone, an earlier no is not a discharge.
        is_census = rows.compute_change_rate(draft.get("state", column)) < 1
        is_census &= column.kind != "category" and rows.compute_change_rate(column) > 0
        for level in () if column.death_levels else column.levels:
            state = "Death" if level in values else "Censored" if is_census else "Discharge"
            proposal.merge_entries("names", {f"{column}={level}": state})
        draft["exit_state"] = is_census and "Discharge"
