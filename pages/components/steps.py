"""Files, table, mapping, cohort, result: each computed once, from the step before and the choices.

A step's key holds everything that it depends on, so a stale value is never returned. A `get_*`
function renders progress or an error and returns None; a `require_*` function ends the page.
"""

from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import pandas as pd
import streamlit as st

import msvi_core as msvi
from msvi_core import pipeline
from msvi_core.data.metadata import NamedTable
from msvi_core.output.exports import Analysis
from msvi_core.output.saved import SavedAnalysis
from msvi_core.text import format_list
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.jobs import run_cached_job
from pages.components.navigation import stop_with_link
from pages.components.text import escape_markdown
from pages.session.choices import FileChoice
from pages.session.mapping_draft import MappingDraft

T = TypeVar("T")

RESULT_JOB = "result"


@dataclass(frozen=True, eq=False)
class Keyed(Generic[T]):
    """A step's value, with the key that later steps build on."""

    value: T
    key: object


@dataclass(frozen=True, eq=False)
class MappingState:
    """A complete mapping, its questions, and why each column starts unselected, if it does."""

    mapping: msvi.Mapping
    left_out: dict[str, str | None]
    questions: list[msvi.Question]

    @property
    def is_blocked(self) -> bool:
        """Whether a blocking question is unanswered."""
        return any(question.blocking and question.answer is None for question in self.questions)


def get_file_tables(file_index: int) -> Keyed[list[NamedTable]] | None:
    """Return the tables in one of the uploaded files."""
    file_count = len(get_workspace().choices.files)
    file: FileChoice = get_workspace().choices.files[file_index]
    try:
        input_file = file.to_input_file()
    except msvi.DataError as error:
        render_error(error, file)
        return None
    tables = run_cached_job(
        f"file {file_index}",
        input_file.cache_key,
        lambda _: pipeline.read_input(input_file, name_in_errors=file_count > 1),
        "Reading the file",
        on_error=partial(render_error, file=file),
    )
    return None if tables is None else Keyed(tables, input_file.cache_key)


def get_table() -> Keyed[pd.DataFrame] | None:
    """Return all files as one table, and make the draft one that fits it."""
    workspace = get_workspace()
    choices = workspace.choices
    if choices.files and (absent := choices.absent_file_names):
        names = escape_markdown(format_list(absent))
        st.warning(f"The saved analysis also used {names}. Add that on the Data page.")
        st.button("Go on without it", on_click=setattr, args=(choices, "saved_analysis", None))
        return None
    attempts = [get_file_tables(index) for index in range(len(choices.files))]
    files = [file for file in attempts if file]
    if not files or len(files) < len(attempts):
        return None
    files_key = tuple(file.key for file in files)
    uses_id = any(file.reading["role"] == "variables" for file in choices.files)
    patient_id = choices.draft.values.get("id") if uses_id and choices.draft else None
    tables = [table for file in files for table in file.value]
    key = files_key, patient_id
    table = run_cached_job(
        "table", key, lambda _: pipeline.combine_tables(tables, patient_id), "Combining the files"
    )
    if table is None:
        return None
    if sentences := choices.reconcile_draft(files_key, table.columns):
        workspace.add_notice(sentences)
        st.rerun()
    return Keyed(table, key)


def get_draft(table: Keyed[pd.DataFrame]) -> MappingDraft | None:
    """Return the mapping being edited, which starts as a suggestion."""
    choices = get_workspace().choices
    if choices.draft is None:
        layout = choices.layout
        suggestion = run_cached_job(
            "suggestion",
            (table.key, layout),
            lambda _: msvi.suggest(table.value, layout),
            "Looking for states and times",
        )
        if suggestion is None:
            return None
        draft = MappingDraft.from_suggestion(suggestion.draft, suggestion.reasons)
        draft.bind_table(choices.files_key, table.value.columns)
        choices.start_draft(draft)
    return choices.draft


def get_levels(table: Keyed[pd.DataFrame], column: str) -> list[str]:
    """Return the values that a mapping can name in `column`; none if the table lacks it."""

    def list_levels() -> list[str]:
        try:
            return msvi.column_levels(table.value, column)
        except msvi.DataError:  # building the cohort reports it
            return []

    return get_workspace().get_or_compute(f"levels of {column}", table.key, list_levels)


def get_mapping(table: Keyed[pd.DataFrame], draft: MappingDraft) -> MappingState | None:
    """Return the mapping that `draft` describes, with its variables."""
    if missing_choices := draft.describe_missing_choices():
        st.info(f"To go on, choose {missing_choices}.", icon=":material/edit:")
        return None
    try:
        path_mapping = draft.build_path_mapping()
        reviewed = path_mapping.replace(labels={}, units={}, open_questions=())
        review = run_cached_job(
            "variables",
            (table.key, reviewed),
            lambda _: _check_mapping(table.value, reviewed),
            "Checking the mapping",
        )
        if review is None:
            return None
        left_out, questions = review
        limited = draft.values.get("limited_to", ())
        suggested = (name for name, reason in left_out.items() if not reason or name in limited)
        mapping = draft.build_mapping(path_mapping, suggested)
        mapping = get_workspace().choices.add_corrections(mapping, table.value)
        questions = [q for q in questions if q.variable in (None, *mapping.variables)]
        answered = {question.key for question in questions if question.answer is not None}
        mapping = mapping.replace(
            answers={key: answer for key, answer in mapping.answers.items() if key in answered},
            open_questions=[question.text for question in questions if question.answer is None],
        )
        return MappingState(mapping, left_out, questions)
    except msvi.DataError as error:
        render_error(error)
        return None


def _check_mapping(
    table: pd.DataFrame, mapping: msvi.Mapping
) -> tuple[dict[str, str | None], list[msvi.Question]]:
    """Return why columns start unselected, and the questions for any selection of variables."""
    draft = mapping.to_dict() | {"variables": list(table.columns)}
    return msvi.suggest_variables(table, mapping), msvi.list_questions(table, draft)


def get_cohort(table: Keyed[pd.DataFrame], mapping: msvi.Mapping) -> Keyed[msvi.Cohort] | None:
    """Return the cohort that `mapping` makes of `table`."""
    key = table.key, mapping
    cohort = run_cached_job(
        "cohort", key, lambda _: msvi.build_cohort(table.value, mapping), "Following the patients"
    )
    return None if cohort is None else Keyed(cohort, key)


def get_leaks(cohort: Keyed[msvi.Cohort]) -> pd.DataFrame | None:
    """Return the warnings about variables that may reveal an outcome."""
    return run_cached_job(
        "leaks", cohort.key, lambda _: msvi.leak_warnings(cohort.value), "Looking for leaks"
    )


def get_result(cohort: Keyed[msvi.Cohort], requested: bool = False) -> Keyed[msvi.Result] | None:
    """Return the ranking of `cohort` under the present settings; it starts only if `requested`."""
    settings = require_settings()
    key = cohort.key, settings
    work = partial(msvi.analyse, cohort.value, settings)
    result = run_cached_job(RESULT_JOB, key, work, "Ranking", requested=requested, queued=True)
    return None if result is None else Keyed(result, key)


def get_analysis(
    cohort: Keyed[msvi.Cohort], mapping: msvi.Mapping, result: Keyed[msvi.Result]
) -> Keyed[Analysis]:
    """Return `result` with the record of how it was made. One is kept, with its Cox models."""
    workspace = get_workspace()
    saved = SavedAnalysis.from_inputs(
        [file.to_input_file() for file in workspace.choices.files],
        mapping,
        settings=result.value.settings,
        censoring_confirmed=workspace.choices.censoring_confirmed,
        table1=workspace.choices.table1.build_schema(),
        table2=workspace.choices.table2.build_schema(),
    )
    analysis = workspace.get_or_compute(
        "analysis", saved, lambda: Analysis(cohort.value, result.value, saved)
    )
    return Keyed(analysis, saved)


def require_table() -> tuple[Keyed[pd.DataFrame], MappingDraft]:
    """Return the table and its draft, or end the page with a link to the Data page."""
    with st.container():
        if not get_workspace().choices.files:
            st.info("There is no data yet.")
        table = get_table()
        draft = get_draft(table) if table else None
    if not table or not draft:
        stop_with_link("data")
    return table, draft


def require_cohort() -> tuple[Keyed[msvi.Cohort], msvi.Mapping]:
    """Return the cohort and its mapping, or end the page with a link to their step."""
    table, draft = require_table()
    with st.container():
        state = get_mapping(table, draft)
        if state and state.is_blocked:
            st.info("A question about the patients, the deaths or the time scale needs an answer.")
        cohort = get_cohort(table, state.mapping) if state and not state.is_blocked else None
    if not state or not cohort:
        stop_with_link("states")
    return cohort, state.mapping


def require_settings() -> msvi.Settings:
    """Return the settings, or end the page with their error and a link to their controls."""
    try:
        return get_workspace().choices.build_settings()
    except msvi.DataError as error:
        render_error(error)
        stop_with_link("ranking")


def require_result(cohort: Keyed[msvi.Cohort]) -> Keyed[msvi.Result]:
    """Return the ranking of `cohort`, or end the page with a link to the Ranking page."""
    with st.container():
        result = get_result(cohort)
        if result is None and not get_workspace().jobs.is_busy:
            st.info("There is no ranking of the present data and settings yet.")
    if result is None:
        stop_with_link("ranking")
    return result
