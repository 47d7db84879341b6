"""Pathways: where the patients are over time, how they flow, and how long they stay."""

from functools import partial

import streamlit as st

from msvi_core import Cohort
from msvi_core.methods import pathways
from msvi_core.output import charts, tables
from pages.components import display, steps
from pages.components.censoring import confirm_censoring
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.views.pathways_probabilities import render_probabilities


def render_flow(cohort: Keyed[Cohort]) -> None:
    """Render the paths that the patients took."""
    flow = run_cached_job(
        "flow", cohort.key, lambda _: pathways.patient_flow(cohort.value), "Tracing the paths"
    )
    if flow is not None:
        display.render_chart(charts.plot_patient_flow(cohort.value, flow), "flow")


def render_durations(cohort: Keyed[Cohort]) -> None:
    """Render the time spent in each state."""
    if not confirm_censoring(cohort):
        return
    durations = run_cached_job(
        "durations",
        cohort.key,
        lambda _: pathways.time_in_states(cohort.value, censoring_confirmed=True),
        "Timing the stays",
    )
    if durations is not None:
        st.caption(
            "How long a stay lasts, allowing for stays that had not ended (Kaplan-Meier). The mean"
            " also counts the patients who never entered the state."
        )
        display.render_table(tables.tabulate_time_in_states(durations, cohort.value.time_unit))


display.render_heading("Follow the patients' pathways")
keyed_cohort, _ = steps.require_cohort()
display.render_tabs(
    "pathways",
    {
        "State probabilities": partial(render_probabilities, keyed_cohort),
        "Patient flow": partial(render_flow, keyed_cohort),
        "Time in each state": partial(render_durations, keyed_cohort),
    },
)
