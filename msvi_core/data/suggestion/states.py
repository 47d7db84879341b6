"""What the values of a state or event column mean: final, censoring, recurrent or merged."""

import numpy as np

from msvi_core.data.layouts.stays import DEFAULT_FIRST_STATE
from msvi_core.data.layouts.time_units import MINUTES_PER_UNIT
from msvi_core.data.suggestion import deaths
from msvi_core.data.suggestion.columns import ENDING_TOPICS, PatientRows, Profile, find_other_words
from msvi_core.data.suggestion.proposal import Proposal
from msvi_core.data.text import affirms_topic, matches_topic, normalize_text

# By precedence: "ICU step-down" is a ward, and "Medical ICU" is not.
_UNIT_GROUPS = {"step_down": "Ward", "icu": "ICU", "emergency": "Emergency"}
_UNIT_GROUPS |= {"procedure": "Procedure", "ward": "Ward", "specialty": "Ward"}
_MAX_UNMERGED_COUNT = 4


def _find_unit_group(unit: str) -> str | None:
    """Return the kind of care unit that `unit` names; None for an ending or an unknown unit."""
    if affirms_topic(unit, *ENDING_TOPICS) and not matches_topic(unit, "lounge"):
        return "ICU" if matches_topic(unit, "icu") and not matches_topic(unit, "death") else None
    return next((name for topic, name in _UNIT_GROUPS.items() if affirms_topic(unit, topic)), None)


def classify_states(proposal: Proposal, rows: PatientRows) -> None:
    """Set `final`, `censored` and `names` for the state and outcome columns of the draft."""
    draft, final = proposal.draft, []
    state, target = draft.get("state"), draft.get("next_state") or draft.get("outcome")
    censored = state.list_levels("no_news") if state else []
    units = [level for level in state.levels if level not in censored] if state else []
    labels = rows.get_labels(state) if state else np.full(len(rows.indices), "-")
    for level in [unit for unit in units if not _find_unit_group(unit)]:
        continues = rows.has_next[labels == normalize_text(level)]
        if affirms_topic(level, *ENDING_TOPICS):
            final += [level] * bool(2 * continues.sum() <= len(continues))
        elif not (target or continues.any()):
            final += [level] * (level.isdigit() or proposal.get_answer("final", level) == "final")
    if rows.compute_fraction(labels == "") > 0.1 and not draft.get("blank_state"):
        draft["blank_state"] = proposal.get_answer("blank_state", state) == "ward" and "Ward"
    _merge_units(proposal, [unit for unit in units if unit not in final])
    if target and (target.death_levels or draft.get("next_state")):
        occupied = set(map(normalize_text, units))
        outcomes = [level for level in target.levels if normalize_text(level) not in occupied]
        if draft.get("next_state"):  # As a next state, a unit is a move even if no row is in it.
            outcomes = [level for level in outcomes if not _find_unit_group(level)]
        else:  # A value such as "Transfer" on earlier rows is not an ending.
            is_earlier = set(rows.get_labels(target)) - set(rows.get_labels(target)[~rows.has_next])
            outcomes = [level for level in outcomes if normalize_text(level) not in is_earlier]
        censored += deaths.find_ongoing_values(proposal, target, outcomes)
        outcomes = [level for level in outcomes if level not in censored]
        if len(outcomes) > _MAX_UNMERGED_COUNT and draft.get("outcome"):
            names = {v: "Death" if v in target.death_levels else "Discharge" for v in outcomes}
            proposal.merge_entries("names", {f"{target}={v}": name for v, name in names.items()})
            outcomes = list(names.values())
        final += outcomes + (target.death_levels if len(outcomes) <= _MAX_UNMERGED_COUNT else [])
    _set_final(proposal, target or state or rows.id_column, final, censored)


def _set_final(proposal: Proposal, column: Profile, final: list[str], censored: list[str]) -> None:
    """Set `final`, with deaths first, and `censored`; ask which numeric code is death."""
    if final and all(level.isdigit() for level in final):
        code = "death_code" if len(final) > 1 else "only_final_code"
        columns = [column, *filter(None, [proposal.draft.get("status")])]
        answer = proposal.get_answer(code, column, "none", *final, codes=final, columns=columns)
        if answer != "none":
            proposal.merge_entries("names", {f"{column}={answer}": "Death"})
            final = ["Death" if level == answer else level for level in final]
    final = sorted(set(final), key=lambda v: (not matches_topic(v, "death"), normalize_text(v)))
    proposal.draft |= {"final": final, "censored": censored}


def _merge_units(proposal: Proposal, units: list[str]) -> None:
    """Merge recognised units by kind if there are many. Unrecognised units stay apart."""
    names = {unit: group for unit in units if (group := _find_unit_group(unit))}
    if len(units) > _MAX_UNMERGED_COUNT and len(set(names.values())) < len(names):
        if unknown := [unit for unit in units if unit not in names]:
            options = ["separate", "Other", "Ward", "ICU"][len(unknown) > _MAX_UNMERGED_COUNT :]
            answer = proposal.get_answer("unknown_units", "", *options, units=unknown)
            names |= dict.fromkeys(unknown if answer != "separate" else (), answer)
        proposal.merge_entries("names", names)


def classify_events(proposal: Proposal, rows: PatientRows) -> bool:
    """Map a counting-process table, and return whether a column says how each interval ends."""
    topics, draft = ("death", "outcome", "no_move"), proposal.draft
    columns = dict.fromkeys(c for t in topics for c in proposal.find_columns(t, "outcome", "kind"))
    flags = [column for column in columns if column.kind == "yes/no"]
    kinds = [column for column in columns if column not in flags and column.distinct_count <= 12]
    if not (flags or kinds):
        flags = [c for c in proposal.columns if c.kind == "yes/no" and rows.compute_change_rate(c)]
        answer = flags and proposal.get_answer("unnamed_event", "", *map(str, flags), "none")
        if not (flags := [column for column in flags if column.name == answer]):
            return False
    continues, column = rows.has_next, next(iter(kinds), None)
    if column and flags and not flags[0].has_topic("death"):
        draft["status"], continues = flags[0], continues & (flags[0].values[rows.indices] == 1)
    elif flags or not column:
        column = proposal.choose_value("event_column", "", flags)
    labels, draft["next_state"] = rows.get_labels(column), column
    non_events = ("0", "none", *column.list_levels("censored", "alive"))
    events = [level for level in column.levels if level not in non_events]
    events = deaths.choose_event_values(proposal, column) if column in flags else events
    passed = [v for v in events if normalize_text(v) in labels[continues] or _find_unit_group(v)]
    final = [v for v in events if v not in passed or affirms_topic(v, "death", "discharge")]
    if column in flags:
        name = "Death" if column.has_topic("death", "alive", "no_move") else "Event"
        if final and name == "Event":
            name = proposal.get_answer("event_name", column, "Death", "Event")
        proposal.merge_entries("names", {f"{column}={level}": name for level in events})
        final, draft["recurrent"] = ([name], []) if final or name == "Death" else ([], [name])
    elif wards := column.list_levels("ward"):
        proposal.merge_entries("names", {DEFAULT_FIRST_STATE: wards[0]})
    elif len(passed) == 1 and not _find_unit_group(passed[0]):
        patients = rows.patient[labels == normalize_text(passed[0])]
        draft["recurrent"] = passed * (len(set(patients)) < len(patients))
    _set_final(proposal, column, final, [level for level in column.levels if level not in events])
    others = [c for c in proposal.columns if c.column.levels and c not in (*columns, column)]
    for other in [other for other in others if rows.compute_change_rate(other) > 0.8][:1]:
        # Intervals that are split only where this column changes were split to record it.
        is_split = rows.compute_change_rate(other) == 1 and rows.has_next.sum() >= 10
        options = ["state", "variable"] if is_split else ["variable", "state"]
        if proposal.get_answer("state_column", other, *options) == "state":
            draft.setdefault("status", column if column in flags else None)
            draft["state"], levels = other, other.levels * (other.kind == "yes/no")
            proposal.merge_entries("names", {f"{other}={v}": f"{other} {v}" for v in levels})
    return True


def detect_endpoints(proposal: Proposal, rows: PatientRows) -> dict[str, Profile] | None:
    """Return the `state`, `time` and `status` columns if there is a row per kind of event."""
    flags = [c for t in ("outcome", "no_move") for c in proposal.find_columns(t) if c.is_indicator]
    flags.sort(key=lambda column: column.kind != "yes/no")
    times = [c for c in proposal.find_columns("time", "outcome", "last_seen", "exit") if c.is_time]
    row_counts = np.unique(rows.patient, return_counts=True)[1]
    for kind in proposal.columns if flags and len(times) == 1 else ():
        is_kind = kind.has_topic("event_kind") and rows.compute_change_rate(kind) == 1
        if is_kind and kind is not flags[0] and (row_counts == kind.distinct_count).mean() > 0.8:
            return {"state": kind, "time": times[0], "status": flags[0]}
    return None


def classify_endpoints(proposal: Proposal, /, rows: PatientRows, **keys: Profile) -> None:
    """Choose the final kind of event, the others and the unit of time, after setting `keys`."""
    proposal.draft |= {"layout": "endpoints", **keys}
    draft, column = proposal.draft, proposal.draft["state"]
    if "status_value" not in draft:
        draft["status_value"] = [*deaths.choose_event_values(proposal, draft["status"]), "1"][0]
    labels, times = rows.get_labels(column), draft["time"].days[rows.indices]
    kinds = sorted(column.levels, key=lambda v: -np.nansum(times[labels == normalize_text(v)]))
    final = column.list_levels("overall_survival")
    final = [level for level in final if not find_other_words(level, "overall_survival", "time")]
    if len(final := final or column.death_levels) != 1:
        final = [proposal.get_answer("death_code", column, *kinds, codes=kinds, columns=[column])]
    known = final + column.list_levels("relapse", "icu", "composite")
    unknown = [kind for kind in kinds if kind not in known and not kind.isdigit()]
    if unknown and proposal.get_answer("other_endpoints", column, kinds=unknown) == "ignore":
        condition = {"column": column, "operator": "not_in", "values": unknown}
        draft["filters"] = [condition | {"scope": "rows"}]
    draft |= {"first_state": DEFAULT_FIRST_STATE, "names": {final[0]: "Death"}, "final": ["Death"]}
    draft["composite"] = [kind for kind in column.list_levels("composite") if kind not in final]
    texts = [column, *proposal.find_columns("parameter")]
    if units := [unit for unit in MINUTES_PER_UNIT if any(c.list_levels(unit) for c in texts)]:
        draft["time_unit"] = proposal.choose_value("time_unit", str(draft["time"]), units)
