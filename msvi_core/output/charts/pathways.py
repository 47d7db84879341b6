"""Charts of state probabilities and of cumulative incidence over time."""

from itertools import cycle
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.output.charts.style import format_label, make_axis, make_figure, make_placeholder
from msvi_core.output.colours import LEVEL_COLOURS, assign_state_colours, with_opacity
from msvi_core.output.labels import Labels
from msvi_core.text import format_count

NO_ESTIMATE = (
    "Too few patients are under observation at once to estimate probabilities. If the start times"
    " are days of a calendar, map them so that time counts from each patient's own start."
)

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_HOVER_TEMPLATE = "%{y:.1%} (%{customdata[0]:.1%} to %{customdata[1]:.1%})"


def plot_state_probabilities(cohort: Cohort, probabilities: pd.DataFrame) -> go.Figure:
    """Plot the output of `state_probabilities` as stacked bands."""
    title, known = "Where patients are, over time", probabilities.dropna(subset="probability")
    if known.empty:
        return make_placeholder(title, NO_ESTIMATE)
    colours = assign_state_colours(cohort.transitions, cohort.states)
    traces = [
        go.Scatter(
            stackgroup="states",
            line={"shape": "hv", "width": 0, "color": colours[state]},
            fillcolor=with_opacity(colours[state], 0.85),
            **_get_curve_properties(known[known["state"] == state], "probability"),
            name=format_label(state, 24),
        )
        for state in cohort.states
    ]
    caption = (
        "The height of a band is the probability of being in that state (Aalen-Johansen). Late"
        " times rest on few patients."
    )
    if (first_time := known["time"].min()) > probabilities["time"].min():
        caption += f" It refers to patients under observation at time {first_time:g}."
    return make_figure(
        title,
        caption,
        traces,
        320,
        xaxis=make_axis(f"Time since the start ({cohort.time_unit})", showgrid=False),
        yaxis=make_axis("Probability", range=[0, 1], tickformat=".0%"),
        showlegend=True,
        legend={"traceorder": "reversed", "itemclick": False, "itemdoubleclick": False},
        hovermode="x unified",
    )


def plot_subgroup_probabilities(
    cohort: Cohort, probabilities: pd.DataFrame, state: str, variable: str
) -> go.Figure:
    """Plot the probability of `state` from `state_probabilities(cohort, by=variable)`."""
    title = f"Probability of being in {state}, by {Labels(cohort.labels).get_label(variable)}"
    known = probabilities[probabilities["state"] == state].dropna(subset="probability")
    if known.empty:
        return make_placeholder(title, NO_ESTIMATE)
    curves = {}
    for group, rows in known.groupby("group", sort=False):
        counts = format_count(rows["followed"].max(), "patient")
        curves[f"<b>{format_label(group, 24)}</b><br>{counts}"] = rows
    caption = "Observed (Aalen-Johansen), and not adjusted for other variables."
    axis_titles = f"Time since the start ({cohort.time_unit})", "Probability"
    return _plot_curves(title, caption, curves, "probability", *axis_titles)


def plot_incidence(
    cohort: Cohort, transition: Transition, variable: str, incidence: pd.DataFrame
) -> go.Figure:
    """Plot the output of `cumulative_incidence`, with a curve per level or tertile."""
    title = f"{transition}: what was observed, by {Labels(cohort.labels).get_heading(variable)}"
    if incidence.empty:
        return make_placeholder(title, "The variable is not recorded in this state.")
    curves = {}
    for group, rows in incidence.groupby("group", observed=True, sort=False):
        counts = f"{rows['events'].max():,} of {format_count(rows['stays'].max(), 'stay')}"
        curves[f"<b>{format_label(group, 24)}</b><br>{counts}"] = rows
    caption = (
        "The fraction of stays that have ended in this transition, allowing for the other exits but"
        " not for other variables."
    )
    axis_titles = f"Time in {transition.origin} ({cohort.time_unit})", "Cumulative incidence"
    return _plot_curves(title, caption, curves, "incidence", *axis_titles)


def _plot_curves(
    title: str, caption: str, curves: dict[str, pd.DataFrame], column: str, x: str, y: str
) -> go.Figure:
    """Plot `column` of each of `curves` (keyed by legend markup) on axes titled `x` and `y`."""
    traces: list[go.Scatter] = []
    for (name, rows), colour, dash in zip(curves.items(), cycle(LEVEL_COLOURS), cycle(_DASHES)):
        legend_group = str(len(traces))
        band = {"x": rows["time"].tolist(), "mode": "lines", "line": {"shape": "hv", "width": 0}}
        band |= {"showlegend": False, "hoverinfo": "skip", "legendgroup": legend_group}
        fill = {"fill": "tonexty", "fillcolor": with_opacity(colour, 0.15)}
        traces += [
            go.Scatter(y=rows["low"].tolist(), **band),
            go.Scatter(y=rows["high"].tolist(), **band, **fill),
            go.Scatter(
                name=name,
                legendgroup=legend_group,
                line={"shape": "hv", "color": colour, "dash": dash, "width": 2.5},
                **_get_curve_properties(rows, column),
            ),
        ]
    return make_figure(
        title,
        f"{caption} Bands are 95% intervals.",
        traces,
        max(280, 46 * len(curves)),
        xaxis=make_axis(x, showgrid=False),
        yaxis=make_axis(y, rangemode="tozero", tickformat="~%"),
        showlegend=True,
        legend={"itemwidth": 50, "tracegroupgap": 4},
    )


def _get_curve_properties(rows: pd.DataFrame, column: str) -> dict[str, Any]:
    return {
        "x": rows["time"].tolist(),
        "y": rows[column].tolist(),
        "customdata": rows[["low", "high"]].to_numpy().tolist(),
        "mode": "lines",
        "hovertemplate": _HOVER_TEMPLATE,
    }
