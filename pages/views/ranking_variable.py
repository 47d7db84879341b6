"""One variable, opened over the page: which way it acts, how much, and what was observed."""

from dataclasses import dataclass

import streamlit as st

from msvi_core import Cohort, Result, Transition
from msvi_core.methods.incidence import cumulative_incidence
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.output import charts, result_tables
from msvi_core.output.labels import Labels
from msvi_core.output.transition_rows import list_transitions
from msvi_core.output.variable_findings import describe_variable
from pages.components import display
from pages.components.censoring import confirm_censoring
from pages.components.connection import get_workspace
from pages.components.inputs import bind_value, make_option_arguments
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.components.text import escape_markdown, format_bullets

_TRANSITION_SELECTOR = "observed transition"


@dataclass
class _OpenVariable:
    name: str | None = None


def open_variable(name: str | None, transition: Transition | None = None) -> None:
    """Open the dialog of the variable called `name` at `transition`; None closes it."""
    get_workspace().get_view(_OpenVariable).name = name
    display.set_transition(transition, _TRANSITION_SELECTOR)


def render_variable_picker(result: Result) -> None:
    """Render a list that opens any variable, also one that is not on the chart."""

    def list_by_rank() -> dict[str, str]:
        names = result.importance.sort_values("rank", kind="stable")["variable"].unique()
        labels = Labels(result.labels)
        return {name: labels.get_label(name) for name in names}

    st.selectbox(
        "Open a variable",
        index=None,
        placeholder="Click the chart, or choose here",
        width=240,
        **make_option_arguments(get_workspace().get_or_compute("ranked", result, list_by_rank)),
        **bind_value("variable picker", None, open_variable),
    )


def render_open_variable(cohort: Keyed[Cohort], result: Result) -> None:
    """Render the dialog, if a variable is open."""
    name = get_workspace().get_view(_OpenVariable).name
    if name is None:
        return
    with_history = get_workspace().get_or_compute(
        "history", result, lambda: add_history_variables(cohort.value, result.settings)
    )
    cohort = Keyed(with_history, cohort.key)
    if name in cohort.value.variables:
        title = escape_markdown(Labels(result.labels).get_heading(name))
        dialog = st.dialog(title, width="large", on_dismiss=lambda: open_variable(None))
        dialog(_render_variable)(cohort, result, name)
    else:
        open_variable(None)
        st.toast(f"There is no variable {escape_markdown(name)}.")


def _render_variable(cohort: Keyed[Cohort], result: Result, name: str) -> None:
    st.markdown(format_bullets(describe_variable(result, name)))
    display.render_chart(charts.plot_effects(result, name), "effects")
    if (result.time_effects["variable"] == name).any():
        display.render_chart(charts.plot_time_effects(result, name), "time-effects")
    if len(interactions := result_tables.build_interaction_table(result, name).to_frame()):
        st.markdown("**Its effect depends on other variables**")
        display.render_table(interactions)

    transitions = list_transitions(result.importance[result.importance["variable"] == name])
    if not transitions or not confirm_censoring(cohort):
        return
    transition = display.select_transition(transitions, _TRANSITION_SELECTOR)
    incidence = run_cached_job(
        "incidence",
        (cohort.key, transition, name),
        lambda _: cumulative_incidence(cohort.value, transition, name, censoring_confirmed=True),
        "Counting the events",
    )
    if incidence is not None:
        figure = charts.plot_incidence(cohort.value, transition, name, incidence)
        display.render_chart(figure, "incidence")
