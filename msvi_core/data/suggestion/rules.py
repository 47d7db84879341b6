"""Which rules apply to a table, and under which patient id."""

from functools import partial

import numpy as np

from msvi_core.data.patient_ids import find_duplicate_rows
from msvi_core.data.questions import Option, Question
from msvi_core.data.suggestion.columns import TIME_TOPICS, PatientRows, Profile, find_other_words
from msvi_core.data.suggestion.logs import Log, detect_offsets, list_state_columns, map_icu_stays
from msvi_core.data.suggestion.patient_rows import propose_patient_rows
from msvi_core.data.suggestion.proposal import WORDING, Proposal, Rule
from msvi_core.data.suggestion.states import classify_endpoints, detect_endpoints

_ID_TOPICS = ("id", "person", "admission", "episode", "number", "record")
_Rules = dict[tuple[str, Profile | None], Rule]


def _list_id_columns(columns: list[Profile]) -> list[list[Profile]]:
    """Return the patient or admission ids, other labels, and varied integers; finest first."""
    groups = named, labels, numbers = [list[Profile]() for _ in range(3)]
    for index, column in enumerate(columns):
        if column.missing_fraction >= 0.2 or column.has_topic("staff", "not_a_patient"):
            continue
        is_other = column.has_topic(*TIME_TOPICS, "not_a_move", "bed", "state", "site", "length")
        if column.is_id and "unnamed" not in column.words:
            (labels if find_other_words(column.name, *_ID_TOPICS) else named).append(column)
        elif index < 30 and column.kind != "date" and not (is_other or (column.values % 1).any()):
            is_label = column.kind == "text" and not column.has_topic("private")
            is_label |= index == 0 and (column.kind != "number" or all(np.diff(column.values) >= 0))
            if column.distinct_count > max(2, len(column.values) / (30 if index < 3 else 4)):
                (labels if is_label else numbers).append(column)
    return [sorted(g, key=lambda c: (-c.distinct_count, not c.has_topic("person"))) for g in groups]


def make_generic_rule(proposal: Proposal, layout: str | None) -> Rule:
    """Return a rule that chooses among the layouts and ids that the table's structure allows."""
    if layout in (None, "stays") and (offsets := detect_offsets(proposal)):
        return partial(map_icu_stays, offsets, PatientRows(offsets["id"], offsets["end"]))
    columns, is_certain = proposal.columns, False
    named, labels, numbers = _list_id_columns(columns)
    states, ids = list_state_columns(columns), named or labels
    has_interval = sum(c.is_time and c.has_topic("entry", "exit", "discharge") for c in columns) > 1
    rules: _Rules = {}
    for column in (named + labels + numbers if has_interval else ids) * (layout != "patients"):
        if not ((rows := PatientRows(column)).has_next.any() or column in ids[-1:]):
            continue
        if layout in (None, "endpoints") and (keys := detect_endpoints(proposal, rows)):
            rule = partial(classify_endpoints, rows=rows, **keys)
            return partial(_choose_rule, {("log", column): rule})
        log = Log(column, columns, states)
        is_plausible = log.is_chained or (column in ids and (layout or log.is_plausible()))
        if is_plausible and layout != "endpoints":
            rules["log", column] = partial(log.propose_mapping, layout)
            is_certain |= log.is_chained or bool(log.next_state)
            if column in named:  # An admission's id overrules its patient's.
                break
    unique = [column for column in ids if column.distinct_count > 0.9 * len(column.values)]
    if layout == "patients" or not (layout or (rules and (is_certain or not (named and unique)))):
        id_column = next(iter(named + unique), None)
        rules["row", id_column] = partial(_propose_patients, named + labels)
        if id_column and PatientRows(id_column).has_next.any():
            rules["no_id", None] = rules["row", id_column]
    draft = {"layout": layout, "id": next(iter(ids), None)}
    return partial(_choose_rule, rules) if rules else lambda other: other.draft.update(draft)


def _choose_rule(rules: _Rules, proposal: Proposal) -> None:
    """Run one of `rules`, each keyed by what a row is and by the id column."""
    keys, wording = {f"{k}:{c}" if c else k: (k, c) for k, c in rules}, WORDING["questions"]["rows"]
    options = [Option(v, wording["options"][k].format(id=c)) for v, (k, c) in keys.items()]
    question = Question("rows", wording["text"], True, tuple(options))
    key = keys[proposal.record_question(question) if options[1:] else options[0].value]
    if column := key[1]:
        has_duplicates = find_duplicate_rows(column.table, column.table.get_text(column.name)).any()
        is_joined = key[0] == "row" and PatientRows(column).has_next.any()
        proposal.draft |= {"id": column, "drop_duplicates": bool(has_duplicates or is_joined)}
    rules[key](proposal)


def _propose_patients(ids: list[Profile], proposal: Proposal) -> None:
    """Run the rule for a row per patient, and ask if one of `ids` shows repeated patients."""
    propose_patient_rows(proposal)
    id_column = proposal.draft.get("id")
    finals = [state for state in proposal.draft["states"] if state["final"]]
    for column in [column for column in ids if finals and column is not id_column]:
        rows = PatientRows(column)
        times = np.nan_to_num([state["time"].days[rows.indices] for state in finals])
        is_same = (times == np.roll(times, -1, axis=1)).all(axis=0)
        is_copy = rows.compute_fraction(is_same) > 0.8 and is_same[~rows.has_next].mean() < 0.5
        # Without discharges, a patient's rows are more likely visits than admissions.
        is_visit = len(finals) == 1 and column.has_topic("person") and rows.has_next.mean() > 0.3
        if rows.has_next.any() and (is_copy or is_visit or (column.is_id and not id_column)):
            proposal.get_answer("repeated_id", column)
        elif (flag := finals[0]["flag"]) and finals[0]["time"] is finals[-1]["time"]:
            is_constant = rows.has_next.sum() >= 20 and rows.compute_change_rate(flag) == 0
            if is_constant and len(set(flag.values[rows.indices][rows.has_next])) > 1:
                proposal.get_answer("repeated_death", flag, id=column)
    for column in proposal.columns:
        if column.is_id and not id_column and 0.2 <= column.missing_fraction < 1:
            proposal.get_answer("sparse_id", column)
