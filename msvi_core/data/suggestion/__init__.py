"""Suggesting a mapping from a table's names and values, and asking where they are ambiguous."""

from dataclasses import dataclass, replace

import pandas as pd

from msvi_core.data.mapping import REQUIRED_KEYS, Layout, Mapping
from msvi_core.data.mapping_edits import Draft, list_path_columns
from msvi_core.data.mapping_text import describe_draft
from msvi_core.data.questions import (
    OpenQuestionsError,
    Question,
    apply_answer,
    apply_patch,
    rebase_question,
)
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.suggestion import variables
from msvi_core.data.suggestion.columns import Profile
from msvi_core.data.suggestion.known_schemas import list_schema_rules
from msvi_core.data.suggestion.proposal import WORDING, Proposal, make_question
from msvi_core.data.suggestion.rules import make_generic_rule
from msvi_core.data.suggestion.search import Candidate, CandidateSearch
from msvi_core.data.table import Table
from msvi_core.errors import DataError

_NON_PATH_KEYS = ("variables", "limited_to", "labels", "units", "answers", "open_questions")


@dataclass(frozen=True)
class Suggestion:
    """The best candidate mapping for a table.

    Attributes
    ----------
    draft : dict
        Keys for `Mapping.from_dict`, with the first option of each open question assumed.
    mapping : Mapping or None
        The draft as a mapping; None while a blocking question is open.
    reasons : list of str
        Why each key was chosen.
    open_questions : list of Question
        The unanswered questions, blocking ones first.
    left_out : dict of str to str
        Each column that starts unselected as a variable, with the reason.
    """

    draft: Draft
    mapping: Mapping | None
    reasons: list[str]
    open_questions: list[Question]
    left_out: dict[str, str]

    @property
    def questions(self) -> list[str]:
        """The texts of `open_questions`."""
        return [question.text for question in self.open_questions]


def suggest_mapping(table: pd.DataFrame, answers: dict[str, str] | None = None) -> Mapping:
    """Return the mapping that `suggest` finds for `table` and `answers`.

    Raises
    ------
    OpenQuestionsError
        A `DataError`, while a question about the patients, the deaths or the time scale is open.
    """
    suggestion = suggest(table, answers=answers)
    if suggestion.mapping is None:
        raise OpenQuestionsError([q for q in suggestion.open_questions if q.blocking])
    return suggestion.mapping


def suggest(
    table: pd.DataFrame, layout: Layout | None = None, answers: dict[str, str] | None = None
) -> Suggestion:
    """Find the layout, id, times, states and variables of a table.

    Parameters
    ----------
    table : DataFrame
        As returned by `read_table` or `read_tables`, or any other.
    layout : str, optional
        Consider only this layout.
    answers : dict of str to str, optional
        The value of the chosen option, by the key of its question; any other is a `DataError`.
    """
    columns, answers = _make_profiles(table), {k: str(v) for k, v in (answers or {}).items()}
    (proposal, result, _), questions = _find_best_candidate(columns, layout, answers)
    draft = proposal.draft
    reasons = [*filter(None, [proposal.description]), *describe_draft(columns[0].table, draft)]
    is_complete = all(map(draft.get, REQUIRED_KEYS[draft["layout"]]))
    if names := variables.find_icu_variables(columns, draft):
        draft["limited_to"] = {name: ["ICU"] for name in names}
    codes = variables.classify_variables(columns, draft)
    draft["variables"] = [name for name, code in codes.items() if code is None]
    for key, texts in (("labels", columns[0].table.labels), ("units", columns[0].table.units)):
        draft[key] = {name: texts[name] for name in draft["variables"] if name in texts}
    if numbers := [name for name, code in codes.items() if code == "record_number"]:
        changes = {"variables": draft["variables"] + numbers}
        questions.append(make_question("record_numbers", columns=numbers).with_changes({}, changes))
    for question in variables.list_variable_questions(columns, draft):
        draft = apply_patch(draft, question.options[0].changes)
        questions.append(question)
    by_key = {question.key: question for question in questions}
    for key, value in answers.items():
        if key not in by_key:
            raise DataError(f"The keys of answers must be in {list(by_key)}; got {key!r}.")
        draft = apply_answer(draft, by_key[key], value)
    questions = sorted((q for q in questions if q.key not in answers), key=lambda q: not q.blocking)
    draft = apply_patch(draft, {"open_questions": [q.text for q in questions] or None})
    # A choice about reading the file is raised again, as NeedsChoice, when the cohort is built.
    if isinstance(result, DataError) and not isinstance(result, NeedsChoice):
        code = "build_error" if is_complete else "incomplete"
        questions.insert(0, make_question(code, error=result))
    mapping = None if questions and questions[0].blocking else Mapping.from_dict(draft)
    left_out = {name: WORDING["unselected"][code] for name, code in codes.items() if code}
    return Suggestion(draft, mapping, reasons, questions, left_out)


def suggest_variables(table: pd.DataFrame, mapping: Mapping | Draft) -> dict[str, str | None]:
    """Return why each column starts unselected under a mapping or draft; None if it is selected."""
    draft = mapping.to_dict() if isinstance(mapping, Mapping) else mapping
    codes = variables.classify_variables(_make_profiles(table), draft)
    return {name: code and WORDING["unselected"][code] for name, code in codes.items()}


def list_questions(table: pd.DataFrame, mapping: Mapping | Draft) -> list[Question]:
    """Return the questions, answered or not, that apply to an edited or saved mapping or draft.

    A question about a suggested key vanishes once that key has been edited. The `changes` of each
    option are relative to `mapping`, so `apply_answer` keeps the other edits.
    """
    columns = _make_profiles(table)
    draft = mapping.to_dict() if isinstance(mapping, Mapping) else mapping
    answers = {key: answer["value"] for key, answer in draft.get("answers", {}).items()}
    edited = {key: value for key, value in draft.items() if value and key not in _NON_PATH_KEYS}
    best, suggested = _find_best_candidate(columns, None, answers)
    rebased = [rebase_question(question, best.proposal.draft, edited) for question in suggested]
    questions = {question.key: question for question in rebased if question}
    is_filled = all(state.get("time") and state.get("name") for state in edited.get("states", ()))
    if is_filled and all(map(columns[0].table.has_column, list_path_columns(edited))):
        search = CandidateSearch(columns, lambda proposal: proposal.draft.update(edited))
        for question in search.resolve_questions(answers, edited)[1]:
            questions.setdefault(question.key, question)
    for question in variables.list_variable_questions(columns, draft):
        questions[question.key] = replace(question, answer=answers.get(question.key))
    return sorted(questions.values(), key=lambda question: not question.blocking)


def find_open_questions(table: pd.DataFrame, mapping: Mapping | Draft) -> list[Question]:
    """Return the unanswered questions among those of `list_questions`, blocking ones first."""
    return [question for question in list_questions(table, mapping) if question.answer is None]


def _make_profiles(frame: pd.DataFrame) -> list[Profile]:
    table = Table.from_frame(frame)
    return [Profile(table, name) for name in table.names]


def _find_best_candidate(
    columns: list[Profile], layout: Layout | None, answers: dict[str, str]
) -> tuple[Candidate, list[Question]]:
    """Return the first mapping of a known schema that builds, or else that of the generic rules."""
    columns = [column for column in columns if column.column.measurements is None]
    for rule in list_schema_rules(columns[0].table, Proposal(columns)):
        best, questions = CandidateSearch(columns, rule).resolve_questions(answers)
        if best.score > 0 and layout in (None, best.proposal.draft["layout"]):
            return best, questions
    rule = make_generic_rule(Proposal(columns), layout)
    return CandidateSearch(columns, rule).resolve_questions(answers)
