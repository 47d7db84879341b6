"""A result as bars for one transition, or as a heat map of all."""

from dataclasses import dataclass

import pandas as pd
import streamlit as st

from msvi_core import Result, Transition
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.output import charts, findings, result_tables
from msvi_core.output.charts.ranking import MAX_BARS
from msvi_core.output.transition_rows import get_transition_summary, list_transitions
from msvi_core.output.variable_findings import describe_missing_values
from msvi_core.text import format_count
from pages.components import display
from pages.components.connection import get_workspace
from pages.components.inputs import bind_attribute
from pages.components.text import escape_markdown, format_bullets
from pages.views.ranking_variable import open_variable, render_variable_picker


@dataclass
class _RankingView:
    variable_count: int = 15
    shows_unreliable_order: bool = False


def render_transition(result: Result) -> None:
    """Render the selected transition's bars, with its sentences and tables."""
    view = get_workspace().get_view(_RankingView)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        with st.container():
            transition = display.select_transition(list_transitions(result.transitions))
        _render_toolbar(result, view)
    verdict = escape_markdown(findings.describe_verdict(result, transition))
    summary = get_transition_summary(result, transition)
    if summary.verdict == SIGNAL:
        st.markdown(escape_markdown(findings.describe_ranking(result, transition)))
        if sentences := findings.describe_adjustment(result, transition):
            st.markdown(escape_markdown(" ".join(sentences)))
        if summary.converged:
            st.caption(verdict)
        else:
            st.warning(verdict, title="The fit did not converge")
    else:
        st.warning(verdict, title="No ranking to rely on")
        if not st.toggle("Show the order anyway", **bind_attribute(view, "shows_unreliable_order")):
            return
    figure = charts.ranking_chart(result, transition, view.variable_count, anyway=True)
    display.render_chart(figure, "bars", open_variable)
    if (panel := display.render_panel("Table of every variable", "ranking")).open:
        with panel:
            display.render_table(result_tables.build_ranking_table(result, transition).to_frame())
    for title, table in (
        ("Interactions", result_tables.build_interaction_table(result).to_frame()),
        ("Groups of variables", result_tables.build_group_table(result).to_frame()),
        ("Variables left out, and why", result_tables.build_left_out_table(result).to_frame()),
    ):
        _render_transition_table(title, table, transition)
    if notes := get_workspace().get_or_compute(
        "missing values", result, lambda: describe_missing_values(result)
    ):
        with st.expander(f"Missing values ({format_count(len(notes), 'note')})"):
            st.markdown(format_bullets(notes))


def render_overview(result: Result) -> None:
    """Render the findings, the heat map and the verdicts of all transitions."""
    view = get_workspace().get_view(_RankingView)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader("Findings")
        _render_toolbar(result, view)
    st.markdown(format_bullets(findings.overview(result)))
    figure = charts.plot_importance_heat_map(result, view.variable_count)
    display.render_chart(figure, "heat-map", open_variable)
    st.subheader("How far each ranking can be trusted")
    st.caption(
        "Concordance is for patients that the fit had not seen: 0.5 is chance, 1 is perfect."
    )
    display.render_table(result_tables.build_verdict_table(result).to_frame())


def _render_toolbar(result: Result, view: _RankingView) -> None:
    st.number_input(
        "Variables shown", 1, MAX_BARS, step=5, width=130, **bind_attribute(view, "variable_count")
    )
    render_variable_picker(result)


def _render_transition_table(title: str, table: pd.DataFrame, transition: Transition) -> None:
    rows = table[table["Transition"] == str(transition)].drop(columns="Transition")
    if len(rows):
        with st.expander(f"{title} ({len(rows):,})"):
            display.render_table(rows)
