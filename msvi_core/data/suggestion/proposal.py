"""The state of one run of a rule: the draft, and the choices made on the way."""

import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, TypeVar

from msvi_core.data.mapping_edits import Draft
from msvi_core.data.questions import Option, Question
from msvi_core.data.suggestion.columns import Profile
from msvi_core.data.text import quote_values

WORDING = tomllib.loads(files(__package__).joinpath("wording.toml").read_text("utf-8"))
_Value = TypeVar("_Value")


def make_question(
    code: str, subject: object = "", values: Sequence[object] = (), **fields: Any
) -> Question:
    """Fill in the entry `code` of wording.toml for `subject`, usually a column.

    `values` selects and orders the options. List-valued `fields` are quoted; `blocking` overrides.
    """
    entry, fields = WORDING["questions"][code], fields | {"subject": subject, "values": [*values]}
    fields = {key: quote_values(v) if isinstance(v, list) else v for key, v in fields.items()}
    labels = entry.get("options", {})
    labels = {value: labels.get(value, entry.get("label")) for value in map(str, values or labels)}
    options = [Option(v, label.format(value=v, **fields)) for v, label in labels.items()]
    key, text = f"{code}:{subject}".rstrip(":"), entry["text"].format(**fields)
    return Question(key, text, (entry | fields).get("blocking", False), tuple(options))


@dataclass
class Proposal:
    """A candidate mapping under construction. Running a rule with other `answers` gives another."""

    columns: list[Profile]
    answers: dict[str, str] = field(default_factory=dict)
    draft: Draft = field(default_factory=dict)
    questions: dict[str, Question] = field(default_factory=dict)
    description: str = ""

    def get_column(self, name: str) -> Profile:
        """Return the column that a mapping calls `name`."""
        name = self.columns[0].table.resolve_name(name)
        return next(column for column in self.columns if column.name == name)

    def find_columns(self, topic: str, *allowed: str) -> list[Profile]:
        """Return the columns whose name is about `topic` and otherwise only `allowed` topics."""
        return [column for column in self.columns if column.is_about(topic, *allowed)]

    def merge_entries(self, key: str, entries: dict[str, Any]) -> None:
        """Add `entries` to the dict-valued mapping key `key`."""
        self.draft[key] = self.draft.get(key, {}) | entries

    def record_question(self, question: Question) -> str:
        """Record `question`, and return its answer or else the value of its first option."""
        self.questions[question.key] = question
        values = [option.value for option in question.options]
        return self.answers[question.key] if self.answers.get(question.key) in values else values[0]

    def get_answer(self, code: str, subject: object = "", *values: str, **fields: Any) -> str:
        """Call `record_question` on the result of `make_question` for these arguments."""
        return self.record_question(make_question(code, subject, values, **fields))

    def choose_value(self, code: str, subject: str, values: Sequence[_Value]) -> _Value:
        """Return the only one of `values`, or ask the question `code` to choose among them."""
        by_name = {str(value): value for value in values}
        return by_name[self.get_answer(code, subject, *by_name)] if values[1:] else values[0]


Rule = Callable[[Proposal], None]
"""Fills in a proposal, and records each ambiguity as a question."""
