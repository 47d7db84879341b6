"""Which columns start selected as variables: those that appear to be known on entering a state."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from msvi_core.data.mapping_edits import Draft, list_path_columns
from msvi_core.data.parsing.cells import Ints
from msvi_core.data.parsing.column import describe_suspect_values
from msvi_core.data.questions import Question
from msvi_core.data.suggestion.columns import TIME_TOPICS, Profile, find_other_words
from msvi_core.data.suggestion.known_schemas import list_matching_schemas
from msvi_core.data.suggestion.proposal import make_question
from msvi_core.data.text import matches_topic, remove_topic_words

_EVENT_TOPICS = ("death", "discharge", "icu", "relapse", "alive", "last_seen", "transfer_out")
_RECORD_TOPICS = ("record", "person", "site", "admission")


def classify_variables(columns: list[Profile], draft: Draft) -> dict[str, str | None]:
    """Return for each column the key of its reason for starting unselected, or None."""
    table, codes = columns[0].table, {}
    mapped = set(map(table.resolve_name, filter(table.has_column, list_path_columns(draft))))
    ids = table.get_text(draft["id"]) if draft.get("id") and table.has_column(draft["id"]) else None
    patients = ids.codes if ids else np.arange(len(table.row_numbers))
    pattern = "|".join(p for schema in list_matching_schemas(table) for p in schema["unselected"])
    for column in columns:
        code = "schema" if re.fullmatch(pattern, column.name, re.IGNORECASE) else None
        code = "mapped" if column.name in mapped else "clock" if column.is_clock else code
        codes[column] = code or _classify_values(column, patients) or _classify_name(column)
    times = [column for column in columns if codes[column] and column.has_topic(*TIME_TOPICS)]
    stems = {_get_stem(time) for time in times if not time.has_topic("prior", "not_a_move")} - {""}
    row_counts = np.bincount(patients + 1)[patients[:5000] + 1]
    paths = [np.isnan(c.values) for c in columns if c.name in mapped and c.name != draft.get("id")]
    is_path_row = ~np.all(paths, axis=0) | (draft.get("layout") != "patients")
    is_joined = draft.get("layout") == "patients" and is_path_row.all() and row_counts.max() > 1
    for column in [column for column in columns if not codes[column]]:
        is_filled = np.isfinite(column.values) & (patients >= 0)
        pairs = patients[is_filled] + 1j * column.values[is_filled]
        is_varying = is_joined and len(pd.unique(pairs)) > 1.05 * len(pd.unique(pairs.real))
        if is_varying or not ((is_filled & is_path_row).any() or pd.Index(pairs.real).is_unique):
            codes[column] = "repeating"
        elif column.kind == "yes/no" and _get_stem(column) in stems:
            codes[column] = "event_flag"
        elif len(patients) > 30 and np.ptp(column.values[:5000] - row_counts) == 0:
            codes[column] = "row_count"
    return {c.name: None if c.name in draft.get("limited_to", ()) else codes[c] for c in columns}


def _get_stem(column: Profile) -> str:
    """Return what an event's flag and its time share: 'p' for pstat and ptime."""
    stem = re.sub(r"(?<=[a-z])(time|stat|date|day)$", "", " ".join(column.words))
    return "".join(find_other_words(stem, *TIME_TOPICS, "entry", "exit"))


def _classify_values(column: Profile, patients: Ints) -> str | None:
    """Return why the values of `column` are unusable, or would identify patients in a report."""
    if column.kind in ("empty", "date", "text"):
        return column.kind
    values = column.values[np.isfinite(column.values)]
    if not len(values) or values.min() == values.max():
        return "constant"
    is_id = column.is_id or (column.has_topic("id") and not column.has_topic("site"))
    is_id |= column.kind == "number" and (column.has_topic("staff") or column.is_about("number"))
    if is_id or (len(values) > 10 and (np.diff(values) == 1).all()):
        return "id"
    if column.death_levels and not column.has_topic("prior"):
        return "death_level"
    if (values % 1).any() or (count := column.distinct_count) <= max(5, len(values) / 1000):
        return None
    # A record number repeats on a patient's rows, and rarely between patients.
    fraction = count / len(pd.unique(patients[np.isfinite(column.values)] + 1j * values))
    is_numbered = column.has_topic("number") and column.has_topic(*_RECORD_TOPICS)
    if count > 10 and (fraction > 0.5 if is_numbered else column.column.levels and fraction > 0.9):
        return "id"
    # Cell counts are long too, but rounded; other measurements repeat or vary in magnitude.
    low, high = np.quantile(values, [0.1, 0.9])
    is_long = fraction > 0.7 and low >= 10_000
    is_flat = fraction > 0.9 and low >= 1000 and high < 10_000
    is_unique = fraction >= 0.98 and count >= (20 if column.name == column.table.names[0] else 60)
    return "record_number" if (values % 10).any() and (is_long or is_flat or is_unique) else None


def _classify_name(column: Profile) -> str | None:
    """Return why the name of `column` marks it as private, or as unknown on entering a state."""
    if column.has_topic("private") and not column.has_topic("site"):
        return "private"
    # In end_tidal_co2_d3 only the words outside the clinical term count.
    words = ["_"] * column.has_topic("term") + remove_topic_words(column.name, "term", "first_day")
    name, is_number = " ".join(words), column.kind == "number"
    is_at_end = matches_topic(name, "at_the_end") or (is_number and name.endswith((" alta", " dc")))
    if column.is_history or column.column.measurements:  # No later measurement is ever used.
        return None
    if (len(words) > 2 and matches_topic(name, "later_time")) or (len(words) > 1 and is_at_end):
        return "later"
    if (
        matches_topic(" ".join(remove_topic_words(name, "ambiguous")), *_EVENT_TOPICS)
        or any(column.is_about(t, "number") for t in ("bed", "exit", "transition", *_EVENT_TOPICS))
        or any(column.is_about(t, "kind", "state", "number") for t in ("outcome", "next_state"))
        or "outcome" in words
    ):
        return "outcome"
    if column.has_topic("on_entry"):
        return None
    if is_number and matches_topic(name, "time", "length") and not column.has_topic("not_a_move"):
        return "time"
    return next((t for t in ("treatment", "complication") if matches_topic(name, t)), None)


def find_icu_variables(columns: list[Profile], draft: Draft) -> list[str]:
    """Return columns such as sofa_at_icu_entry, which are recorded only on entering the ICU."""
    excluded = ("time", "length", "exit", "treatment", "complication", "death", "discharge")
    names = [s.get("flag", s["time"]) for s in draft.get("states", ()) if s["name"] == "ICU"]
    entered = [c.values >= (c.kind == "yes/no") for c in columns if c.name in names]
    found = [c for c in columns if c.has_topic("on_entry") or "at" in c.words]
    found = [c for c in found if c.has_topic("icu") and c.kind in ("number", "category", "yes/no")]
    found = [c for c in found if not (c.is_about("icu", "on_entry") or c.has_topic(*excluded))]
    return [c.name for mask in entered for c in found if mask[~np.isnan(c.values)].mean() > 0.95]


def list_variable_questions(columns: list[Profile], draft: Draft) -> list[Question]:
    """Return the questions about the values of the draft's variables; none of them blocks."""
    questions, answers = [], draft.get("answers", ())
    # A type that the user set by hand settles the question.
    settled = {name for name in draft.get("types", ()) if f"missing:{name}" not in answers}
    variables = set(draft.get("variables", ())) - settled
    for column in [column for column in columns if column.name in variables]:
        if code := column.find_missing_code():
            name, question = column.name, make_question("missing", column, number=code)
            codes = [other for other in draft.get("missing", {}).get(name, ()) if other != code]
            as_missing = {"missing": {name: [*codes, code]}, "types": {name: None}}
            as_number = {"missing": {name: codes or None}, "types": {name: "number"}}
            question = question.with_changes(as_missing, as_number)
        elif problem := describe_suspect_values(column.column):
            question = make_question("suspect_values", column, problem=problem)
        else:
            continue
        questions.append(replace(question, variable=column.name))
    return questions
