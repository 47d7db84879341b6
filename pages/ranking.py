"""Ranking: rank the variables of each transition, and explore the result."""

from functools import partial

import streamlit as st

from msvi_core import Cohort, DataError, Result
from msvi_core.output.methods_text import describe_leaks
from pages.components import display, steps
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.inputs import render_button
from pages.components.saved_analysis import render_saved_comparison
from pages.components.steps import RESULT_JOB, Keyed
from pages.components.text import escape_markdown
from pages.session.pinned_result import PinnedResult, RankingRecord
from pages.views.ranking_comparison import render_comparison, render_pin_button
from pages.views.ranking_cox import render_cox
from pages.views.ranking_results import render_overview, render_transition
from pages.views.ranking_settings import render_settings
from pages.views.ranking_variable import render_open_variable


def require_ranking(cohort: Keyed[Cohort]) -> Keyed[Result]:
    """Render the settings and the Rank button; return the ranking, or end the page without one."""
    workspace = get_workspace()
    button_area = render_settings(cohort)
    result, obstacle = None, None
    with st.container():
        try:
            key = cohort.key, workspace.choices.build_settings()
        except DataError as error:
            render_error(error)
            obstacle = "Correct the settings first."
        else:
            result = steps.get_result(cohort, workspace.is_ranking_requested)
            job = workspace.jobs.get_job(RESULT_JOB, key)
            if job is None:
                changed = "The data or the settings have changed since the last ranking. "
                prefix = changed if RESULT_JOB in workspace.jobs else ""
                st.info(f"{prefix}Press **Rank** to rank with these settings.")
            elif result:
                obstacle = "The ranking below is that of the present data and settings."
            elif job.is_active:
                obstacle = "The ranking is under way."
    workspace.is_ranking_requested = False  # only now, as a rerun may interrupt the lines above
    with button_area:
        request = partial(setattr, workspace, "is_ranking_requested", True)
        render_button("Rank", obstacle, type="primary", width="stretch", on_click=request)
    if result is None:
        st.stop()
    return result


heading = display.render_heading("Rank the variables")
cohort, mapping = steps.require_cohort()
result = require_ranking(cohort)
analysis = steps.get_analysis(cohort, mapping, result)
files = [file.to_input_file() for file in get_workspace().choices.files]
record = RankingRecord.from_inputs(result.value, mapping, files, cohort.value.patient_count)
with heading:
    render_pin_button(record)
    display.render_export(analysis, "importance.csv", "CSV")
    display.render_export(analysis, "results.xlsx", "Excel")
with st.container():
    render_saved_comparison(result.value)
    if (leaks := steps.get_leaks(cohort)) is not None:
        for warning in describe_leaks(list(leaks["variable"])):
            st.warning(escape_markdown(warning), icon=":material/warning:")
tabs = {
    "Each transition": partial(render_transition, result.value),
    "Overview and findings": partial(render_overview, result.value),
    "Cox hazard ratios": partial(render_cox, analysis),
}
if pinned := get_workspace().get_view(PinnedResult).record:
    tabs["Compare with pinned"] = partial(render_comparison, pinned, record)
display.render_tabs("ranking", tabs)
render_open_variable(cohort, result.value)
