"""Typed questions about a mapping, and how an answer changes a draft."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from msvi_core.data.cohort import Cohort
from msvi_core.data.mapping import Mapping
from msvi_core.data.mapping_edits import Draft
from msvi_core.data.text import affirms_topic
from msvi_core.errors import DataError
from msvi_core.text import format_count


class CohortCounts(NamedTuple):
    """The size of the cohort that a candidate mapping builds."""

    patients: int
    excluded: int
    deaths: int
    transitions: int
    mean_follow_up: float
    time_unit: str
    counts_admissions: bool = False

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Count the patients, deaths and transitions of `cohort`."""
        stays, entered = cohort.stays, cohort.stays["next_state"].value_counts()
        deaths = int(entered[[affirms_topic(state, "death") for state in entered.index]].sum())
        follow_up = float((stays["stop"] - stays["start"]).sum() / cohort.patient_count)
        counts = cohort.patient_count, cohort.excluded_count, deaths, int(entered.sum())
        counts_admissions = bool(cohort.mapping and cohort.mapping.split_admissions)
        return cls(*counts, follow_up, cohort.time_unit, counts_admissions)

    def is_close(self, other: "CohortCounts") -> bool:
        """Return whether `other` has the same patients and deaths, and follow-up within 2%."""
        is_close = abs(self.mean_follow_up - other.mean_follow_up) <= 0.02 * self.mean_follow_up
        return is_close and (self.patients, self.deaths) == (other.patients, other.deaths)

    def format_counts(self) -> str:
        """Return the counts as one phrase."""
        counts = [
            (self.patients, "admission" if self.counts_admissions else "patient"),
            (self.deaths, "death"),
            (self.transitions, "transition"),
        ]
        parts = [format_count(*pair) for pair in counts]
        parts[0] += f" ({self.excluded:,} excluded)" if self.excluded else ""
        return f"{', '.join(parts)}, mean follow-up {self.mean_follow_up:,.1f} {self.time_unit}"


@dataclass(frozen=True)
class Option:
    """One answer: its JSON merge patch to the draft, and the resulting counts if it was built."""

    value: str
    label: str
    changes: Draft = field(default_factory=dict)
    counts: CohortCounts | None = None


@dataclass(frozen=True)
class Question:
    """An ambiguity in the table. Without options, only an edit of the mapping settles it.

    `blocking` is set if the answer changes who the patients are, who died, or the time scale.
    While `answer` is None, the first option is assumed. A question about the values of one
    `variable` applies only while that is ranked.
    """

    key: str
    text: str
    blocking: bool
    options: tuple[Option, ...] = ()
    answer: str | None = None
    variable: str | None = None

    @property
    def code(self) -> str:
        """The kind of question: `key` without the column that it is about."""
        return self.key.partition(":")[0]

    def with_changes(self, *patches: Draft) -> Self:
        """Return a copy whose options have these changes, in order."""
        options = [replace(o, changes=p) for o, p in zip(self.options, patches, strict=True)]
        return replace(self, options=tuple(options))


class OpenQuestionsError(DataError):
    """Raised while the blocking `questions` are unanswered."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.questions = tuple(questions)
        example = {q.key: q.options[0].value for q in questions if q.options}
        remedy = (
            f"Answer as in suggest_mapping(table, answers={example}), or map" if example else "Map"
        )
        lines = ["The table does not determine the cohort.", *map(format_question, questions)]
        super().__init__("\n".join([*lines, f"{remedy} the columns in the dashboard."]))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.questions,)


def format_question(question: Question) -> str:
    """Return the text of `question`, then a line per option: `key=value`, label and counts."""
    lines = [question.text]
    for option in question.options:
        counts = f" [{option.counts.format_counts()}]" if option.counts else ""
        lines.append(f"  {question.key}={option.value}  {option.label}{counts}")
    return "\n".join(lines)


def apply_answer(draft: Draft, question: Question, value: str) -> Draft:
    """Return a copy of `draft` with the option `value` of `question` applied and recorded."""
    options = {option.value: option for option in question.options}
    if value not in options:
        raise DataError(f"The answer to {question.key} must be in {list(options)}; got {value!r}.")
    answer = {"value": value, "question": question.text, "label": options[value].label}
    open_questions = [text for text in draft.get("open_questions", ()) if text != question.text]
    record = {"answers": {question.key: answer}, "open_questions": open_questions or None}
    return apply_patch(draft, options[value].changes | record)


def apply_patch(draft: Draft, patch: Draft) -> Draft:
    """Return `draft` with a JSON merge patch applied: dicts merge, and None removes a key."""
    merged = dict(draft)
    for key, value in patch.items():
        merged[key] = apply_patch(draft.get(key) or {}, value) if isinstance(value, dict) else value
    return {key: value for key, value in merged.items() if value not in (None, {})}


def compute_patch(source: Draft, target: Draft) -> Draft:
    """Return the JSON merge patch that turns `source` into `target`."""
    pairs = {key: (source.get(key), target.get(key)) for key in source | target}
    return {
        key: compute_patch(old or {}, new or {}) if isinstance(old or new, dict) else new
        for key, (old, new) in pairs.items()
        if old != new
    }


def rebase_question(question: Question, suggested: Draft, edited: Draft) -> Question | None:
    """Adapt a question about `suggested` to the `edited` draft; None if the edits settle it."""
    old, current = _index_settings(suggested), _index_settings(edited)
    targets = [apply_patch(suggested, option.changes) for option in question.options]
    affected = {key for target in targets for key in old.keys() ^ _index_settings(target).keys()}
    subject = question.key.partition(":")[2]
    affected = affected or {key for key in old if subject in key} or set(old)
    if affected & (old.keys() ^ current.keys()) or suggested.get("layout") != edited.get("layout"):
        return None
    options = []
    for option, target in zip(question.options, targets, strict=True):
        changes = dict(option.changes)
        if changes.get("states"):  # Keep the user's names, additions and removals.
            keys = [_get_state_key(state) for state in target["states"] + edited.get("states", [])]
            keys = [k for k in dict.fromkeys(keys) if k not in old or keys.count(k) > 1]
            changes["states"] = [(_index_settings(target) | current)[key] for key in keys]
        counts = option.counts if old.keys() == current.keys() else None
        options.append(replace(option, changes=changes, counts=counts))
    return replace(question, options=tuple(options))


def _get_state_key(state: Draft) -> tuple[str, ...]:
    """Return the settings of a state other than its name, which the user may change freely."""
    return tuple(
        str(x) for item in sorted(state.items()) if item[1] and item[0] != "name" for x in item
    )


def _index_settings(draft: Draft) -> dict[tuple[str, ...], Any]:
    """Return the entries of `draft` that determine the paths, under comparable keys."""
    with suppress(DataError):  # Defaults and the order of keys make no difference.
        draft = Mapping.from_dict(draft).to_dict()
    keys = draft.keys() - {
        "variables",
        "states",
        "first_state",
        "transitions",
        "missing",
        "types",
        "names",
    }
    settings: dict[tuple[str, ...], Any] = {(key, str(draft[key])): None for key in keys}
    settings |= {
        ("names", code, str(affirms_topic(name, "death"))): None
        for code, name in draft.get("names", {}).items()
    }
    return settings | {_get_state_key(state): state for state in draft.get("states", ())}
