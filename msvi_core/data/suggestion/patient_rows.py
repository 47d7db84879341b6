"""The rule for a table with one row per patient."""

import re
from itertools import pairwise

import numpy as np

from msvi_core.data.suggestion import deaths
from msvi_core.data.suggestion.columns import TIME_TOPICS, UNKNOWN_CODES, Profile, find_other_words
from msvi_core.data.suggestion.proposal import Proposal
from msvi_core.data.text import VOCABULARY, matches_topic, remove_topic_words

_EVENT_TOPICS = ("icu", "relapse", "death", "discharge", "transfer_out")
_BOUNDARY_TOPICS = ("entry", "exit", "last_seen", "seen", "length")
_TIMING_TOPICS = (*TIME_TOPICS, *_BOUNDARY_TOPICS)
_STATUS_TOPICS = ("outcome", "no_move", "last_seen", "discharge")


def propose_patient_rows(proposal: Proposal) -> None:
    """Find each event's flag and time by name, and check the pairing against the values."""
    proposal.draft |= {"layout": "patients", "states": []}
    if _propose_icu_cohort(proposal):
        return
    _add_intermediate_state(proposal, "icu", "ICU")
    _add_intermediate_state(proposal, "relapse", "Recurrence")
    _add_final_states(proposal)
    if (names := {state["name"] for state in proposal.draft["states"]}) - {"ICU", "Recurrence"}:
        _choose_start(proposal)
    first_state = "Ward" if "ICU" in names else "Hospital" if "Discharge" in names else "Start"
    proposal.draft["first_state"] = first_state
    proposal.draft["states"].sort(key=lambda state: (state["final"], state["name"] == "Discharge"))


def _propose_icu_cohort(proposal: Proposal) -> bool:
    """Map a table that times only the ICU stay, and return whether it has that shape."""
    times = _list_times(proposal, "icu", "discharge")
    ends = [time for time in times if _is_exit(time) or time.has_topic("length")]
    flag = next((c for c in deaths.list_death_columns(proposal) if c.has_topic("icu")), None)
    if _list_end_times(proposal) or _list_times(proposal, "discharge") or not (ends and flag):
        return False
    _add_state(proposal, "Death", ends[0], flag, *deaths.choose_event_values(proposal, flag))
    _add_state(proposal, "Discharge", ends[0])
    start = next((c for c in times if c not in ends and c.kind == "date"), None)
    proposal.draft |= {"first_state": "ICU", "start": start}
    return True


def _add_state(
    proposal: Proposal, name: str, time: Profile, flag: Profile | None = None, *values: str
) -> None:
    """Add an entry of state `name` per flag value in `values`, or one entry if they mean yes."""
    is_final = name not in ("ICU", "Recurrence", time.name)
    state = {"name": name, "time": time, "flag": flag, "final": is_final}
    if flag and flag.kind == "yes/no" and [*values] == flag.list_yes_levels():
        values = ()
    proposal.draft["states"] += [state | {"flag_value": value} for value in values] or [state]


def _find_flag(proposal: Proposal, topic: str) -> Profile | None:
    """Return the indicator that is named after the event `topic`."""
    for flag in sorted(proposal.find_columns(topic, "entry", "outcome"), key=lambda c: len(c.name)):
        # UTI is intensive care in Brazil and an infection elsewhere; only a time decides.
        is_clear = matches_topic(" ".join(remove_topic_words(flag.name, "ambiguous")), topic)
        is_clear |= any({*flag.words} & {*time.words} for time in _list_times(proposal, topic))
        is_clear &= flag.kind != "category" or not flag.has_topic(*_STATUS_TOPICS, "transfer_out")
        if flag.is_indicator and is_clear:
            return flag
    return None


def _list_times(proposal: Proposal, topic: str, *allowed: str) -> list[Profile]:
    """Return the columns named as a time of `topic`: entries first, then the most precise."""
    times = proposal.find_columns(topic, *_TIMING_TOPICS, *allowed)
    times = [c for c in times if c.is_time and not (c.is_history or c.is_indicator)]
    times.sort(key=lambda c: (c.has_topic("entry"), c.kind == "date", (c.days % 1 > 0).any()))
    return times[::-1]


def _list_abbreviated_times(proposal: Proposal, flag: Profile | None) -> list[Profile]:
    """Return the times named after the first letters of `flag`, as rtime is after recur."""
    stems = {c: re.fullmatch(r"([a-z]+?)[._]?time", c.name.lower()) for c in proposal.columns}
    return [c for c, stem in stems.items() if flag and stem and flag.words[0].startswith(stem[1])]


def _add_intermediate_state(proposal: Proposal, topic: str, name: str) -> None:
    """Add the non-final state `name` if a column holds its time of entry."""
    flag = _find_flag(proposal, topic)
    times = _list_times(proposal, topic, "before", "transfer_out", "discharge")
    times = times or _list_abbreviated_times(proposal, flag)
    exits = [time for time in times if _is_exit(time)]
    entries = sorted((c for c in times if c not in exits), key=lambda c: _is_duration(c, flag))
    if flag and not entries:
        proposal.get_answer("undated_state", flag, state=name)
    if not entries:
        return
    time, options = entries[0], ["entry", "duration"]
    is_bare = time.kind == "number" and not time.has_topic("entry", "exit", "before")
    is_bare &= time.has_topic("many_days", "hours", "time_itself") and time.missing_fraction > 0
    is_bare &= not any(c.has_topic("time_itself") for c in _list_times(proposal, "discharge"))
    if is_bare or _is_duration(time, flag):
        options = options[::-1] if _is_duration(time, flag) else options
        if proposal.get_answer("entry_or_duration", time, *options, state=name) == "duration":
            return
    has_zeros = not flag and (time.values == 0).any() and time.missing_fraction < 0.05
    if has_zeros and proposal.get_answer("zero_time", time, state=name) == "never":
        proposal.merge_entries("missing", {time.name: ["0"]})
    _add_state(proposal, name, time, flag)
    state = proposal.draft["states"][-1]
    if flag and flag.kind != "yes/no":
        state["flag_value"] = proposal.get_answer("flag_value", flag, *flag.levels, state=name)
    if exits and proposal.get_answer("until", exits[0], state=name) == "use":
        state["until"] = exits[0]


def _add_final_states(proposal: Proposal) -> None:
    """Add Death, the other endings, and the time at which survivors were last seen."""
    columns, ends = deaths.list_death_columns(proposal), _list_end_times(proposal)
    flag = deaths.choose_death_column(proposal, columns) if columns else None
    death_times, exits = _list_times(proposal, "death"), _list_times(proposal, "discharge")
    death_times = death_times or _list_abbreviated_times(proposal, flag)
    if flag and deaths.rank_specificity(flag) == 2 and any(c.missing_fraction for c in death_times):
        flag = None  # The time of death says more than a flag such as died_within_30d.
    exits = [time for time in exits if not any(_is_part_of_date(time, end) for end in ends)]
    is_complete = bool(death_times) and death_times[0].missing_fraction < 0.1
    has_discharge = bool(exits) or any(map(_is_discharge, ends))
    if is_complete and not has_discharge and death_times[0].words == ["dod"]:
        exits, death_times, has_discharge = death_times, [], True
    is_named = has_discharge or death_times or any(c.has_topic("last_seen") for c in ends)
    ends = exits or ends[: 1 if is_named else 4]
    end = proposal.choose_value("time", "exit", ends) if ends else None
    values = deaths.choose_event_values(proposal, flag) if flag else []
    generic = [c for c in proposal.columns if c.has_topic("outcome", "no_move")]
    generic = [c for c in generic if c.is_indicator or 1 < len(c.column.levels) <= 12]
    generic = [c for c in generic if not find_other_words(c.name, *_STATUS_TOPICS, "digits")]
    if generic and not flag and (is_complete or (end and not death_times)):
        flag = proposal.choose_value("death_column", "", generic)
        is_certain = not has_discharge and "outcome" not in flag.words
        values = deaths.choose_event_values(proposal, flag, is_certain)
        if f"death_value:{flag}" not in proposal.questions:
            proposal.get_answer("event_name", flag, "Death")
        flag = flag if values else None
    last_seen = _list_times(proposal, "last_seen", "alive")
    has_discharge |= bool(flag and end and flag.has_topic("discharge") and end.has_topic("outcome"))
    if flag and end and has_discharge:
        death_times = _list_hospital_death_times(proposal, flag, values, end, death_times)
    if death_times := death_times or ([end] if flag and end else []):
        time = proposal.choose_value("time", "death", death_times)
        _add_state(proposal, "Death", time, flag, *values)
    if end:
        _add_live_endings(proposal, flag, values, end, has_discharge)
    used, last_seen = [s["time"] for s in proposal.draft["states"]], last_seen + ends * (not flag)
    proposal.draft["last_seen"] = next((time for time in last_seen if time not in used), None)


def _list_end_times(proposal: Proposal) -> list[Profile]:
    """Return the times that serve any ending, such as the length of stay, the best first."""
    topics = (*_TIMING_TOPICS, "either_ending")
    ends = [c for c in proposal.columns if c.is_time and c.has_topic(*topics)]
    ends = [c for c in ends if not find_other_words(c.name, *topics, "outcome", "total")]
    entries = [c for c in ends if c.has_topic("entry") and not c.has_topic("last_seen")]
    ends = [c for c in ends if _is_exit(c) or _is_discharge(c) or c not in entries]
    ends.sort(key=lambda c: (not c.has_topic("last_seen", "outcome"), c.missing_fraction))
    return sorted(ends, key=lambda column: not _is_discharge(column))


def _list_hospital_death_times(
    proposal: Proposal, flag: Profile, values: list[str], end: Profile, times: list[Profile]
) -> list[Profile]:
    """Return the plausible times of the deaths in `flag`, given the time of discharge `end`."""
    died, specificity = flag.mark_levels(values) == 1, deaths.rank_specificity(flag)
    # A time that is the discharge for some of the dead, and later for the others, dates deaths.
    others = [c for c in proposal.columns if c.is_time and c.kind == end.kind and c is not end]
    others = [c for c in others if (c.days >= end.days)[died].all() and died.sum() > 10]
    others = [c for c in others if 0.1 < (c.days == end.days)[died].mean() < 1]
    time = next(iter(times + _list_times(proposal, "last_seen", "alive") + others), end)
    delay = (time.days - end.days)[died] * (time.kind == end.kind)
    if times:  # A death in hospital is often recorded hours after the discharge that closes it.
        is_in_hospital = specificity == 0 or not (delay >= 1).any()
        is_dated = np.isfinite(end.days[died]).all()
        return [end] if is_in_hospital and is_dated and not (delay <= 0).all() else times[:1]
    if specificity > 0 and (delay > 1).any():
        return [time, end]
    if flag.has_topic("horizon", "icu") or re.search(r"\d\d", flag.name):
        proposal.get_answer("death_horizon", flag, end=end)
    elif specificity and find_other_words(flag.name, *deaths.OUTCOME_TOPICS, "manner"):
        proposal.get_answer("vital_status", flag)
    return [end]


def _add_live_endings(
    proposal: Proposal, death: Profile | None, values: list[str], end: Profile, has_discharge: bool
) -> None:
    """Add the final states other than Death, which is `values` in the column `death`."""
    flag, levels = _find_flag(proposal, "discharge"), list[str]()
    is_narrow = flag and flag.has_topic("one_way_out") and not end.has_topic("one_way_out")
    flag = None if flag is death or (is_narrow and has_discharge) else flag
    others = [level for level in death.levels if level not in values] if death else []
    if death and death.kind == "category":
        ongoing = deaths.find_ongoing_values(proposal, death, others)
        others = [level for level in others if level not in ongoing]
        has_discharge |= any(matches_topic(v, "discharge", "transfer_out") for v in others)
        flag, levels = (death, others) if ongoing and others and has_discharge else (flag, [])
    elif death and death.is_about("outcome") and "0" in others and not has_discharge:
        for code in sorted({*others} - {"0", *UNKNOWN_CODES}):
            _add_state(proposal, f"Event {code}", end, death, code)
    for column in proposal.columns if has_discharge and not flag else ():
        ongoing = column.list_levels("censored") if column.is_about("outcome", "last_seen") else []
        if column.kind == "yes/no" and column.is_about("no_news", "censored"):
            ongoing = column.list_yes_levels()
        if ongoing and proposal.get_answer("ongoing", column, levels=ongoing) == "ongoing":
            flag, levels = column, [level for level in column.levels if level not in ongoing]
    if has_discharge or flag:
        _add_state(proposal, "Discharge", end, flag, *levels)
    flag, times = _find_flag(proposal, "transfer_out"), _list_times(proposal, "transfer_out")
    # A transfer that a later discharge follows took place within the hospital.
    if (times or flag) and not (times and (times[0].days < end.days).sum() > 2):
        _add_state(proposal, "Transfer", next(iter(times), end), flag)


def _choose_start(proposal: Proposal) -> None:
    """Set the column from which times count, and offer the unexplained times as states."""
    draft = proposal.draft
    used = [*filter(None, [draft.get("last_seen")]), *(state["time"] for state in draft["states"])]
    times = [c for c in proposal.columns if c.is_time and c not in used and not c.is_history]
    times = [c for c in times if not c.has_topic(*_EVENT_TOPICS, "treatment", "first_day")]
    entries = [c for t in ("entry", "hospitalised") for c in times if c.is_about(t, *TIME_TOPICS)]
    dates = [column for column in times if column.kind == "date"]
    if any(column.kind == "date" for column in used):
        if starts := [column for column in entries if column in dates] or dates:
            starts.sort(key=lambda column: column.missing_fraction)
            draft["start"] = proposal.choose_value("time", "entry", starts[:4])
    elif numbers := [c for c in entries if c not in dates and c.has_topic(*TIME_TOPICS)]:
        answer = proposal.get_answer("numeric_start", numbers[0])
        draft |= {"start": answer != "ignore" and numbers[0], "reset_origin": answer == "origin"}
    times = [c for c in times if (c.missing_fraction > 0.2 if c in dates else c.has_topic("time"))]
    times = [c for c in times if c in dates or not c.has_topic(*_BOUNDARY_TOPICS)]
    times = [column for column in times if column is not draft.get("start")]
    for time in times[:3] if all(state["final"] for state in draft["states"]) else ():
        start, end = (draft.get("start") or time).days, np.fmax.reduce([c.days for c in used])
        # A date within the admission may be an entry to intensive care, so ignoring it is unsafe.
        is_inside = ((start <= time.days) & (time.days <= end))[~np.isnan(time.days + end)]
        is_move = time in dates and not time.has_topic("examination", "complication")
        is_move &= bool(is_inside.sum() > 0.9 * len(is_inside))
        if proposal.get_answer("extra_state", time, blocking=is_move) == "add":
            _add_state(proposal, time.name, time)


def _is_duration(time: Profile, flag: Profile | None) -> bool:
    """Return whether `time` is a length of stay: named so, or 0 for those who never went."""
    never = time.values[flag.values == 0] if flag else time.values
    is_zero = 2 * (never == 0).sum() > len(never) and not time.has_topic("entry", "exit")
    is_named = time.has_topic("length") or _has_preposition(time, *VOCABULARY["inside"])
    return time.kind == "number" and bool(is_zero or is_named)


def _is_part_of_date(time: Profile, length: Profile) -> bool:
    """Return whether a discharge_day is a day of the month: small, and unrelated to `length`."""
    pair = np.array([time.values, length.values])[:, np.isfinite(time.values + length.values)]
    is_varied = length.has_topic("length") and pair.shape[1] > 20 and np.ptp(pair, axis=1).all()
    return bool(is_varied and pair[0].max() <= 53 and np.corrcoef(pair)[0, 1] < 0.4)


def _is_exit(time: Profile) -> bool:
    """Return whether `time` is named as a time of leaving; the 'to' of days_to_icu is not."""
    words = [word for word in time.words if word not in ("to", "until", "hasta", "bis")]
    return matches_topic(" ".join(words), "exit", "discharge") or _has_preposition(time, "from")


def _has_preposition(column: Profile, *prepositions: str) -> bool:
    """Return whether ICU follows one of `prepositions` in the name, as in days_in_icu."""
    words = [word for word in column.words if word not in ("the", "la", "der")]
    return any(a in prepositions and matches_topic(b, "icu") for a, b in pairwise(words))


def _is_discharge(time: Profile) -> bool:
    """Return whether `time` is named as the end or the length of the admission."""
    is_count = time.has_topic("of_the_stay") and time.is_about("many_days", "of_the_stay", "total")
    return (is_count or time.has_topic("length", "discharge")) and not time.has_topic("last_seen")
