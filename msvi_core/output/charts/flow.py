"""Charts of patient flow: the Sankey diagram of paths, and the STROBE flow chart."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.output.charts.style import (
    LINE_HEIGHT,
    count_lines,
    format_label,
    make_figure,
    make_hidden_axis,
)
from msvi_core.output.colours import (
    GREY,
    WHISKER_COLOUR,
    assign_state_colours,
    assign_transition_colours,
    with_opacity,
)
from msvi_core.output.document.model import FlowChart

_SANKEY_HEIGHT, _NODE_GAP = 400, 24
_BOX_PADDING, _ARROW_LENGTH = 8, 28
_MAIN_COLUMN, _EXCLUSION_COLUMN = (0.0, 0.4), (0.46, 1.0)


def plot_patient_flow(cohort: Cohort, flow: pd.DataFrame) -> go.Figure:
    """Plot the table of `pathways.patient_flow` from first states, on the left, to outcomes."""
    nodes, links = _build_graph(cohort, flow)
    nodes = nodes.join(_compute_node_positions(nodes, links))
    # Sorted by height at both ends, no two ribbons cross where they meet a node.
    links = links.sort_values(["source", "target"], key=lambda ends: ends.map(nodes["y"]))
    colours = assign_state_colours(cohort.transitions, cohort.states)
    sankey = go.Sankey(
        node={
            "label": [f"{format_label(n.name, 32)}: {n.patients:,}" for n in nodes.itertuples()],
            "x": nodes["x"].tolist(),
            "y": nodes["y"].tolist(),
            "color": [colours.get(state, WHISKER_COLOUR) for state in nodes["state"]],
            "line": {"width": 0},
            "pad": _NODE_GAP,
            "thickness": 12,
            "hoverinfo": "skip",
        },
        link=links.to_dict("list")
        | {"sort": "input", "hovertemplate": "%{value:,} patients<extra></extra>"},
        textfont={"size": 13, "weight": 600, "shadow": "none"},
        arrangement="fixed",
    )
    caption = "From the first state on the left to the outcome on the right; width counts patients."
    if not flow["direct"].all():
        caption += " Grey ribbons end in censoring or hold further transitions."
    return make_figure("The paths that patients took", caption, [sankey], _SANKEY_HEIGHT, below=16)


def plot_strobe_chart(chart: FlowChart) -> go.Figure:
    """Plot `chart` as a column of boxes, with each step's exclusions in a box to its right."""
    shapes: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    centre = sum(_MAIN_COLUMN) / 2

    def add_box(markup: str, column: tuple[float, float], top: float) -> float:
        """Draw a box from `top`, in pixels, and return its bottom."""
        bottom = top + LINE_HEIGHT * count_lines(markup) + 2 * _BOX_PADDING
        corners = {"x0": column[0], "x1": column[1], "y0": top, "y1": bottom}
        shapes.append({"type": "rect", "line": {"color": WHISKER_COLOUR, "width": 1}} | corners)
        position = {"x": column[0], "y": (top + bottom) / 2, "xanchor": "left", "xshift": 8}
        annotations.append(position | {"text": markup, "align": "left", "showarrow": False})
        return bottom

    def add_arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        ends = {"ax": start[0], "ay": start[1], "x": end[0], "y": end[1]}
        style = {"text": "", "arrowcolor": WHISKER_COLOUR, "arrowwidth": 1.5, "arrowhead": 2}
        annotations.append(ends | style | {"axref": "x", "ayref": "y"})

    top = 0.0
    for step in chart.steps:
        markup = f"<b>{format_label(step.label, 36)}</b><br>n = {step.patient_count:,}"
        bottom = add_box(markup, _MAIN_COLUMN, top)
        top = bottom + _ARROW_LENGTH
        if step.exclusions:
            total = sum(count for _, count in step.exclusions)
            markup = f"<b>Excluded (n = {total:,})</b><br>{_format_counts(step.exclusions, 56)}"
            top = add_box(markup, _EXCLUSION_COLUMN, bottom + _BOX_PADDING) + _BOX_PADDING
            add_arrow((centre, (bottom + top) / 2), (_EXCLUSION_COLUMN[0], (bottom + top) / 2))
        add_arrow((centre, bottom), (centre, top))
    height = add_box(_format_counts(chart.outcomes, 42), _MAIN_COLUMN, top)
    return make_figure(
        chart.caption,
        "Each patient is counted once, at the first reason for exclusion.",
        [go.Scatter(x=[None], y=[None], hoverinfo="skip")],
        height,
        below=8,
        xaxis=make_hidden_axis(range=[-0.005, 1.005]),
        yaxis=make_hidden_axis(range=[height + 1, -1]),
        shapes=shapes,
        annotations=annotations,
    )


def _format_counts(counts: Sequence[tuple[str, int]], width: int) -> str:
    lines = (f"• {label} (n\N{NBSP}=\N{NBSP}{count:,})" for label, count in counts)
    return "<br>".join(format_label(line, width) for line in lines)


def _build_graph(cohort: Cohort, flow: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the nodes (step, state, name, patients) and the links between their indices."""
    colours = assign_transition_colours(cohort.transitions)
    node_indices: dict[tuple[int, str | None], int] = {}
    rows, last_step = [], flow["step"].max()
    for row in flow.itertuples():
        state = None if pd.isna(row.target) else row.target
        # An outcome is one node, however many transitions led to it.
        step = last_step if state is None or state in cohort.final_states else row.step
        source = node_indices.setdefault((row.step - 1, row.origin), len(node_indices))
        target = node_indices.setdefault((step, state), len(node_indices))
        colour = colours.get(Transition(row.origin, row.target), GREY) if row.direct else GREY
        opacity = 0.25 if colour == GREY else 0.45
        rows.append((source, target, row.patients, with_opacity(colour, opacity)))
    links = pd.DataFrame(rows, columns=["source", "target", "value", "color"])
    totals = pd.concat([links.groupby(end)["value"].sum() for end in ("source", "target")], axis=1)
    nodes = pd.DataFrame(list(node_indices), columns=["step", "state"])
    names = nodes["state"].fillna("Censored")
    names = names.mask(nodes["step"] == 0, "Started in " + names)
    return nodes.assign(name=names, patients=totals.max(axis=1).astype(int)), links


def _compute_node_positions(nodes: pd.DataFrame, links: pd.DataFrame) -> pd.DataFrame:
    """Return each node's x and y: a column per step, largest first, below the top ribbon."""
    nodes = nodes.sort_values("patients", ascending=False, kind="stable")
    step, last_step, gap = nodes["step"], nodes["step"].max(), _NODE_GAP / _SANKEY_HEIGHT
    column = nodes.groupby("step")["patients"]
    free_height = 1 - gap * (column.transform("size") - 1)
    scale = (free_height / column.transform("sum")).min()
    largest = column.idxmax()
    is_top_ribbon = (links["source"] == largest[0]) & (links["target"] == largest[last_step])
    top = step.between(1, last_step - 1) * (links["value"][is_top_ribbon].sum() * scale + gap / 2)
    top = top.clip(upper=free_height - column.transform("sum") * scale)
    y = top + (column.cumsum() - nodes["patients"] / 2) * scale + gap * column.cumcount()
    # Plotly treats a coordinate of exactly 0 as unset.
    return pd.DataFrame({"x": (step / last_step).clip(0.005, 0.995), "y": y})
