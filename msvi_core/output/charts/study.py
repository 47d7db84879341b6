"""The simulation study's losses, and the power of a user's own cohort."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.output.charts.row_layout import ChartRow, RowLayout
from msvi_core.output.charts.style import (
    format_label,
    format_tooltip,
    get_axis_suffix,
    make_axis,
    make_figure,
    make_panel_heading,
    make_placeholder,
    make_vertical_line,
)
from msvi_core.output.colours import assign_transition_colours
from msvi_core.output.formatting import format_estimate
from msvi_core.output.transition_rows import list_transitions
from msvi_core.result import select_transition_rows
from msvi_core.text import format_count


def plot_losses(summary: pd.DataFrame, provenance: str = "") -> go.Figure:
    """Plot `compute_mean_losses` with one row per method and one panel per transition."""
    title = "How far each method's ranking is from the truth"
    if summary.empty:
        return make_placeholder(title, "No replicate has finished yet.")

    colours = assign_transition_colours(list_transitions(summary))
    methods = summary["label"].unique()
    ends = summary["loss"] + 2 * summary["error"].fillna(0)
    axis_limit = 1.2 * ends.max() or 1
    traces, annotations = [], []
    layout: dict[str, Any] = {}
    for index, (transition, colour) in enumerate(colours.items()):
        losses = (
            select_transition_rows(summary.assign(end=ends), transition)
            .set_index("label")
            .reindex(methods)
        )
        rows = RowLayout(
            (_make_loss_row(row, colour) for row in losses.itertuples()), padding=10, width=42
        )
        x = get_axis_suffix(index)
        domain = [index / len(colours), (index + 0.92) / len(colours)]
        layout[f"xaxis{x}"] = make_axis("Mean ranking loss", domain=domain, range=[0, axis_limit])
        traces += rows.make_bar_traces(f"x{x}")[:2]
        # Without its number, a loss of 0 would look like a method that has not run yet.
        numbers = ["" if pd.isna(loss) else f" {loss:.2f}" for loss in losses["loss"]]
        text_style = {"mode": "text", "textposition": "middle right", "hoverinfo": "skip"}
        traces.append(
            go.Scatter(
                x=list(losses["end"]), y=rows.centres, text=numbers, xaxis=f"x{x}", **text_style
            )
        )
        annotations.append(make_panel_heading(format_label(transition), domain[0], 1))
    min_count, max_count = (int(count) for count in summary["replicates"].agg(["min", "max"]))
    replicates = f"{min_count:,} to " * (min_count < max_count) + format_count(
        max_count, "replicate"
    )
    caption = (
        "Shorter is better, and 0 is a perfect order. Whiskers are two Monte Carlo errors either"
        f" way, from {replicates}."
    )
    layout |= {"yaxis": rows.make_axes()["yaxis"], "annotations": annotations}
    return make_figure(
        title, caption, traces, rows.height, provenance=provenance, above=20, **layout
    )


def plot_power(cohort: Cohort, power: pd.DataFrame, provenance: str = "") -> go.Figure:
    """Plot the table of `power`: how often the injected effect was reported as clear."""
    colours = assign_transition_colours(cohort.transitions)
    bars = []
    for row in power.itertuples():
        transition = Transition(row.origin, row.target)
        percentage = "not estimated" if pd.isna(row.power) else f"{row.power:.0%}"
        note = f"{percentage}, with {format_count(row.events, 'event')}"
        tooltip = format_tooltip(transition, note)
        bars.append(
            ChartRow(
                str(transition), note, row.power, row.low, row.high, colours[transition], tooltip
            )
        )
    rows = RowLayout(bars, padding=16)
    return make_figure(
        "How often this cohort would show the effect as clear",
        "Past the dotted line, four times in five, is usually thought enough. Whiskers show the"
        " uncertainty from the number of simulations.",
        rows.make_bar_traces(),
        rows.height,
        xaxis=make_axis("Share of simulated cohorts", range=[0, 1.02], tickformat=".0%"),
        provenance=provenance,
        shapes=[make_vertical_line(0.8)],
        **rows.make_axes(),
    )


def _make_loss_row(row: Any, colour: str) -> ChartRow:
    low, high = max(row.loss - 2 * row.error, 0.0), row.loss + 2 * row.error
    tooltip = format_tooltip(row.Index, f"Loss {format_estimate(row.loss, low, high)}")
    return ChartRow(row.Index, "", row.loss, low, high, colour, tooltip)
