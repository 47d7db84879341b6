"""The questions about the mapping, each with its answers and the cohort that they give."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

import msvi_core as msvi
from msvi_core.text import format_count
from pages.components.connection import get_workspace
from pages.components.inputs import bind_value
from pages.components.text import escape_markdown
from pages.session.mapping_draft import MappingDraft

_MAX_VISIBLE_QUESTIONS = 3


def render_questions(draft: MappingDraft, questions: Sequence[msvi.Question]) -> None:
    """Render `questions`: blocking ones, then other open ones, then the answered ones, folded."""
    unanswered = [question for question in questions if question.answer is None]
    blocking = [question for question in unanswered if question.blocking]
    optional = [question for question in unanswered if not question.blocking]
    answered = [question for question in questions if question.answer is not None]
    if blocking:
        with st.container(border=True):
            st.warning(
                "Each answer changes who the patients are, who died, or the time scale.",
                title=f"Answer {format_count(len(blocking), 'question')} before ranking",
                icon=":material/help:",
            )
            _render_choices(draft, blocking)
    if optional:
        with st.container(border=True):
            st.markdown(
                "**Please check.** Until you choose, the first answer is assumed and the report"
                " lists the question as open."
            )
            _render_choices(draft, optional[:_MAX_VISIBLE_QUESTIONS])
            if hidden := optional[_MAX_VISIBLE_QUESTIONS:]:
                with st.expander(format_count(len(hidden), "more question"), type="compact"):
                    _render_choices(draft, hidden)
    if answered:
        with st.expander("Your answers", type="compact"):
            _render_choices(draft, answered)


def _render_choices(draft: MappingDraft, questions: Sequence[msvi.Question]) -> None:
    for question in questions:
        labels = {option.value: escape_markdown(option.label) for option in question.options}
        captions = [o.counts.format_counts() if o.counts else "" for o in question.options]
        st.radio(
            escape_markdown(question.text),
            labels,
            index=None,
            format_func=labels.__getitem__,
            captions=list(map(escape_markdown, captions)) if all(captions) else None,
            width="stretch",
            **bind_value(
                f"question {question.key}", question.answer, partial(_save_answer, draft, question)
            ),
        )


def _save_answer(draft: MappingDraft, question: msvi.Question, value: str) -> None:
    if any(option.changes for option in question.options if option.value == value):
        get_workspace().save_checkpoint("Your answer changed the mapping.")
        draft.reasons = ["This is the suggested mapping, as changed by your answers."]
    draft.replace_values(msvi.apply_answer(draft.values, question, value))
