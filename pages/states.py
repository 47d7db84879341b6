"""States: confirm which columns hold the states and times, and which are variables."""

import streamlit as st

from msvi_core import Cohort
from msvi_core.methods.workload import estimate_process_seconds
from msvi_core.text import format_count
from pages.components import display, navigation, server, steps
from pages.components.connection import get_workspace
from pages.components.inputs import render_button
from pages.views.states_accounting import render_accounting
from pages.views.states_mapping import render_mapping_form, render_save_and_load
from pages.views.states_questions import render_questions
from pages.views.states_variables import render_variable_review


def find_obstacle(cohort: Cohort | None, is_blocked: bool) -> str | None:
    """Return why the cohort cannot be ranked yet, or None if it can."""
    if is_blocked:
        return "Answer the question at the top of the page first."
    if cohort is None:
        return "The mapping is not ready yet."
    return None if cohort.variables.shape[1] else "Choose a variable."


def describe_cohort(cohort: Cohort) -> str:
    """Return the cohort's size, as Markdown."""
    counts = {"not eligible": cohort.accounting.filtered_count, "set aside": cohort.excluded_count}
    parts = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    excluded = f" ({parts})" if parts else ""
    return (
        f"**{format_count(cohort.patient_count, 'patient')}**{excluded} ·"
        f" {format_count(len(cohort.transitions), 'transition')} ·"
        f" {format_count(cohort.variables.shape[1], 'variable')}:"
        " [keep only those known on entering the state](#variables)"
    )


heading = display.render_heading("Confirm the states and variables")
table, draft = steps.require_table()

form_area, cohort_area, variables_area = st.container(), st.container(), st.container()
with cohort_area:
    state = steps.get_mapping(table, draft)
    keyed_cohort = steps.get_cohort(table, state.mapping) if state else None
cohort = keyed_cohort.value if keyed_cohort else None
with heading:
    render_save_and_load(state.mapping if state else None)
with form_area:
    with st.container():
        render_questions(draft, state.questions if state else ())
    render_mapping_form(table, draft, cohort)
if keyed_cohort:
    with cohort_area:
        render_accounting(keyed_cohort, draft)
if state:
    with variables_area:
        render_variable_review(table, draft, state, keyed_cohort)

with st.bottom, st.container(horizontal=True, vertical_alignment="center"):
    obstacle = find_obstacle(cohort, bool(state and state.is_blocked))
    st.markdown(describe_cohort(cohort) if cohort and not obstacle else obstacle, width="stretch")
    if render_button("Confirm and rank", obstacle, type="primary", icon=":material/arrow_forward:"):
        get_workspace().is_ranking_requested = True
        navigation.open_page("ranking")
if cohort is not None:  # The workers do their imports while the user reads this page.
    server.store.pool.prepare_job(estimate_process_seconds(cohort))
