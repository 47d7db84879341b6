"""One variable's effect on each transition: across its values, and over time."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Transition
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.output.charts.row_layout import ChartRow, RowLayout
from msvi_core.output.charts.style import (
    HOVER_TEMPLATE,
    LINE_HEIGHT,
    count_lines,
    format_label,
    format_tooltip,
    get_axis_suffix,
    make_axis,
    make_figure,
    make_hidden_axis,
    make_panel_heading,
    make_placeholder,
    make_ratio_scale,
    make_reference_line,
    make_vertical_line,
)
from msvi_core.output.colours import GREY, assign_transition_colours, with_opacity
from msvi_core.output.formatting import describe_provenance, format_estimate
from msvi_core.output.labels import Labels
from msvi_core.output.transition_rows import list_transitions
from msvi_core.output.variable_findings import format_period
from msvi_core.result import HAZARD_RATIO_LEVEL, INTERVAL_LEVEL, Result, select_transition_rows

_ESTIMATE_COLUMNS = ["effect", "low", "high"]
_MAX_LEVELS = 12
_HISTOGRAM_HEIGHT = 24
_DECADE_TICKS = [10.0**power for power in range(-6, 10)]
_ROUND_TICKS = [decade * step for decade in _DECADE_TICKS for step in (1, 2, 5)]


class _Panel(NamedTuple):
    """One transition's heading, colour and rows of `Result.effects`."""

    heading: str
    colour: str
    effects: pd.DataFrame


def plot_effects(result: Result, variable: str) -> go.Figure:
    """Plot the effect of `variable` on each transition with a signal: curves, or dots by level."""
    labels = Labels(result.labels)
    title = f"How the rate of each transition varies with {labels.get_label(variable)}"
    colours = assign_transition_colours(list_transitions(result.transitions))
    effects = result.effects[result.effects["variable"] == variable]
    is_ratio = result.settings.learner == "adaptive"
    if is_ratio:
        effects = effects.assign(**np.exp(effects[_ESTIMATE_COLUMNS]))
    ranked = result.importance[result.importance["variable"] == variable]
    panels = []
    for row in ranked[ranked["verdict"] == SIGNAL].itertuples():
        transition = Transition(row.origin, row.target)
        if len(rows := select_transition_rows(effects, transition)):
            is_supported = row.evidence != "none"
            heading = f"{transition} ({row.evidence if is_supported else 'no evidence'})"
            panels.append(_Panel(heading, colours[transition] if is_supported else GREY, rows))
    if not panels:
        return make_placeholder(title, "No transition with a signal has an effect to show.")

    effects = pd.concat([panel.effects for panel in panels])
    is_numeric = effects["value"].notna().all()
    effect_axis = make_axis(result.effect_scale)
    if is_ratio:
        ratios = effects[_ESTIMATE_COLUMNS].to_numpy().ravel()
        effect_axis = make_axis("Hazard ratio", **make_ratio_scale(ratios))
    elif is_numeric:
        effect_axis["title"] |= {
            "text": format_label(result.effect_scale, 24),
            "font": {"size": 11},
        }
    provenance = describe_provenance(result.settings)
    if is_numeric:
        value_axis_title = labels.get_heading(variable)
        return _plot_curves(title, provenance, panels, effect_axis, is_ratio, value_axis_title)
    return _plot_levels(title, provenance, panels, effect_axis, is_ratio)


def plot_time_effects(result: Result, variable: str) -> go.Figure:
    """Plot the hazard ratio of `variable` in each period, where it changes with time."""
    labels = Labels(result.labels)
    title = f"How the effect of {labels.get_label(variable)} changes with time"
    periods = result.time_effects[result.time_effects["variable"] == variable]
    if periods.empty:
        return make_placeholder(title, "There is no evidence that it changes in any transition.")

    colours = assign_transition_colours(list_transitions(result.transitions))
    rows = []
    for transition in list_transitions(periods):
        transition_periods = list(select_transition_rows(periods, transition).itertuples())
        contrast = labels.format_contrast(transition_periods[0])
        rows.append(ChartRow(str(transition), contrast, heading=True))
        for period in transition_periods:
            name = format_period(period, result.time_unit, period is transition_periods[-1])
            ratio = (period.hazard_ratio, period.hazard_ratio_low, period.hazard_ratio_high)
            note = format_estimate(*ratio)
            tooltip = format_tooltip(name, str(transition), f"Hazard ratio {note}")
            rows.append(ChartRow(name, note, *ratio, colours[transition], tooltip))
    layout = RowLayout(rows, padding=10)
    origin = "entering the state" if result.settings.clock == "reset" else "the patient's start"
    limits = [*periods["hazard_ratio_low"], *periods["hazard_ratio_high"]]
    return make_figure(
        title,
        f"Each row is a period, counted from {origin}. Right of the dotted line, the rate is"
        f" higher. Whiskers are {HAZARD_RATIO_LEVEL:.0%} intervals.",
        layout.make_dot_traces(),
        layout.height,
        provenance=describe_provenance(result.settings),
        xaxis=make_axis("Hazard ratio", **make_ratio_scale(limits)),
        shapes=[make_vertical_line(1)],
        **layout.make_axes(),
    )


def _plot_levels(
    title: str, provenance: str, panels: list[_Panel], effect_axis: dict[str, Any], is_ratio: bool
) -> go.Figure:
    rows = []
    for heading, colour, effects in panels:
        rows.append(ChartRow(heading, heading=True))
        for row in effects.nlargest(_MAX_LEVELS, "share").sort_index().itertuples():
            estimate = (row.effect, row.low, row.high)
            note = f"{format_estimate(*estimate)}; {row.share:.0%} of stays"
            tooltip = format_tooltip(row.level, heading, note)
            rows.append(ChartRow(row.level, note, *estimate, colour, tooltip))
    layout = RowLayout(rows, padding=8)
    caption = (
        "Right of the dotted line, the rate is above the average. Whiskers are"
        f" {INTERVAL_LEVEL:.0%} intervals."
    )
    if any(len(panel.effects) > _MAX_LEVELS for panel in panels):
        caption += f" The {_MAX_LEVELS} commonest levels are shown."
    return make_figure(
        title,
        caption,
        layout.make_dot_traces(),
        layout.height,
        provenance=provenance,
        xaxis=effect_axis,
        shapes=[make_vertical_line(int(is_ratio))],
        **layout.make_axes(),
    )


def _plot_curves(
    title: str,
    provenance: str,
    panels: list[_Panel],
    effect_axis: dict[str, Any],
    is_ratio: bool,
    value_axis_title: str,
) -> go.Figure:
    """Plot each panel's curve above a histogram. Hazard ratios share one scale."""
    column_count = 2 if len(panels) == 4 else min(3, len(panels))
    headings = [format_label(panel.heading, 84 // column_count) for panel in panels]
    value_axis = make_axis("", showgrid=False, nticks=6, matches="x")
    value_axis["title"]["text"] = format_label(value_axis_title, 84 // column_count)
    heading_height = 8 + LINE_HEIGHT * max(map(count_lines, headings))
    footer_height = 34 + LINE_HEIGHT * count_lines(value_axis["title"]["text"])
    curve_height = 128 if len(panels) > column_count else 176
    row_height = heading_height + curve_height + _HISTOGRAM_HEIGHT + footer_height
    height = row_height * math.ceil(len(panels) / column_count) - footer_height

    values = pd.concat([panel.effects["value"] for panel in panels])
    is_skewed = values.min() > 0 and values.max() > 4 * values.median()
    if is_skewed:
        ticks = _ROUND_TICKS if np.ptp(np.log10(values)) < 2 else _DECADE_TICKS
        value_axis |= {"type": "log", "tickvals": ticks, "tickformat": "~g"}

    traces, annotations, shapes = [], [], []
    axes: dict[str, Any] = {}
    for index, (_, colour, effects) in enumerate(panels):
        row, column = divmod(index, column_count)
        left, right = column / column_count, (column + (0.9 if is_ratio else 0.8)) / column_count
        top = 1 - (row * row_height + heading_height) / height
        middle = top - curve_height / height
        bottom = max(0, middle - _HISTOGRAM_HEIGHT / height)
        x, y, histogram_y = (get_axis_suffix(n) for n in (index, 2 * index, 2 * index + 1))
        overrides = {"title": None, "showticklabels": not is_ratio} if column else {}
        axes[f"xaxis{x}"] = value_axis | {"domain": [left, right], "anchor": f"y{histogram_y}"}
        axes[f"yaxis{y}"] = effect_axis | overrides | {"domain": [middle, top], "anchor": f"x{x}"}
        axes[f"yaxis{histogram_y}"] = make_hidden_axis(domain=[bottom, middle], anchor=f"x{x}")

        curve, neutral = effects.sort_values("value"), int(is_ratio)
        traces += _make_curve_traces(curve, colour, xaxis=f"x{x}", yaxis=f"y{y}")
        traces.append(_make_histogram(curve, is_skewed, xaxis=f"x{x}", yaxis=f"y{histogram_y}"))
        annotations.append(make_panel_heading(headings[index], left, top))
        shapes.append(make_reference_line(x0=left, x1=right, y0=neutral, y1=neutral, yref=f"y{y}"))
    del axes["xaxis"]["matches"]
    return make_figure(
        title,
        f"Over the dotted line, the rate is above the average. Bands are {INTERVAL_LEVEL:.0%}"
        " intervals; the grey histograms show the distribution of the stays.",
        traces,
        height,
        provenance=provenance,
        below=footer_height,
        annotations=annotations,
        shapes=shapes,
        **axes,
    )


def _make_curve_traces(curve: pd.DataFrame, colour: str, **axes: str) -> list[go.Scatter]:
    """Return the interval band and the line of one effect `curve`."""
    band = curve.dropna(subset=["low", "high"])
    return [
        go.Scatter(
            x=[*band["value"], *band["value"][::-1]],
            y=[*band["low"], *band["high"][::-1]],
            mode="none",
            fill="toself",
            fillcolor=with_opacity(colour, 0.25),
            hoverinfo="skip",
            **axes,
        ),
        go.Scatter(
            x=curve["value"].tolist(),
            y=curve["effect"].tolist(),
            mode="lines" if len(curve) > 8 else "lines+markers",
            line={"color": colour, "width": 2.5},
            hovertext=[
                format_tooltip(
                    f"At {row.value:.4g}", format_estimate(row.effect, row.low, row.high)
                )
                for row in curve.itertuples()
            ],
            hovertemplate=HOVER_TEMPLATE,
            **axes,
        ),
    ]


def _make_histogram(curve: pd.DataFrame, is_logarithmic: bool, **axes: str) -> go.Scatter:
    """Return the density of stays: each point's share, spread over the values nearest to it."""
    points = np.log(curve["value"].to_numpy()) if is_logarithmic else curve["value"].to_numpy()
    edges = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    widths = np.gradient(points) if len(points) > 1 else np.ones(1)
    return go.Scatter(
        x=np.repeat(np.exp(edges) if is_logarithmic else edges, 2)[1:-1].tolist(),
        y=np.repeat(curve["share"].to_numpy() / widths, 2).tolist(),
        mode="none",
        fill="tozeroy",
        fillcolor=with_opacity(GREY, 0.55),
        hoverinfo="skip",
        **axes,
    )
