"""The state diagram: the states and the transitions between them, with their counts."""

import math
from itertools import product
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.methods.survival.stay_indices import find_first_and_last_stays
from msvi_core.output.charts.cell_grid import Cell, compute_fill_colour, plot_cell_grid
from msvi_core.output.charts.style import (
    HOVER_TEMPLATE,
    format_label,
    format_tooltip,
    make_figure,
    make_hidden_axis,
)
from msvi_core.output.colours import (
    GREY,
    assign_state_colours,
    assign_transition_colours,
    choose_text_colour,
    with_opacity,
)
from msvi_core.text import format_count

_RADIUS = 32
_NAME_WIDTH = 16
_MAX_ARROWS = 12
_Point = tuple[float, float]


def plot_state_diagram(cohort: Cohort) -> go.Figure:
    """Plot transient states on the left and absorbing ones on the right, joined by arrows.

    With more than a dozen transitions, the counts are drawn as a grid instead.
    """
    stays = cohort.stays
    transition_counts = stays.groupby(["state", "next_state"], observed=True).size()
    start_counts = stays["state"].iloc[find_first_and_last_stays(cohort)[0]].value_counts()
    title = f"How {format_count(cohort.patient_count, 'patient')} moved between states"
    if len(transition_counts) > _MAX_ARROWS:
        return _plot_transition_grid(title, cohort, transition_counts, start_counts)

    transient_states = [state for state in cohort.states if state not in cohort.final_states]
    positions = _compute_state_positions(transient_states, -1)
    positions |= _compute_state_positions(list(cohort.final_states), 1)
    colours = assign_transition_colours(cohort.transitions)
    arrows, badges = [], []
    for (origin, target), count in transition_counts.items():
        transition = Transition(origin, target)
        has_return = (target, origin) in transition_counts.index
        colour = colours.get(transition, GREY)
        arrow, badge = _make_arrow(positions[origin], positions[target], colour, has_return)
        arrows.append(arrow)
        tooltip = format_tooltip(transition, format_count(count, "transition"))
        badges.append(badge | {"text": f"<b>{count:,}</b>", "hovertext": tooltip})
    names = [_make_state_name(state, xy, start_counts[state]) for state, xy in positions.items()]

    caption = (
        "Circles count the patients who were ever in a state, and arrows count transitions. A thick"
        " ring is a final state."
    )
    if len(transition_counts) > len(colours):
        caption += " Grey transitions are not ranked."
    x, y = zip(*positions.values(), strict=True)
    return make_figure(
        title,
        caption,
        [_make_circles(cohort, positions)],
        max(60, 80 + 110 * (max(len(transient_states), len(cohort.final_states)) - 1)),
        above=_RADIUS + 4,
        below=_RADIUS + 12,
        sides=_RADIUS + 20 + 9 * min(_NAME_WIDTH, max(12, *map(len, positions))),
        xaxis=make_hidden_axis(range=[min(x) - 0.01, max(x) + 0.01]),
        yaxis=make_hidden_axis(range=[min(y) - 0.01, max(y) + 0.01]),
        annotations=arrows + names + badges,
    )


def _plot_transition_grid(
    title: str, cohort: Cohort, transition_counts: pd.Series, start_counts: pd.Series
) -> go.Figure:
    colours = assign_transition_colours(cohort.transitions)
    origins = [state for state in cohort.states if state not in cohort.final_states]
    cells = [
        Cell(0, column, text=f"{start_counts[state]:,}" if start_counts[state] else "")
        for column, state in enumerate(cohort.states)
    ]
    for (row, origin), (column, target) in product(enumerate(origins, 1), enumerate(cohort.states)):
        transition, cell = Transition(origin, target), Cell(row, column)
        if count := transition_counts.get(transition, 0):
            intensity = count / transition_counts.max()
            colour = compute_fill_colour(colours.get(transition, GREY), intensity)
            tooltip = format_tooltip(transition, format_count(count, "transition"))
            cell = Cell(row, column, colour, f"{count:,}", tooltip)
        cells.append(cell)
    caption = "Each row is the state left, and each column the state entered."
    names = ["At the start", *(f"From {state}" for state in origins)]
    headings = [f"To {state}" for state in cohort.states]
    return plot_cell_grid(title, caption, "Transitions", names, headings, cells)


def _compute_state_positions(states: list[str], side: int) -> dict[str, _Point]:
    """Spread `states` on the left (-1) or right (1) of a circle, so no arrow crosses a state."""
    angles = (math.pi * (0.5 - (index + 0.5) / len(states)) for index in range(len(states)))
    return {
        state: (side * math.cos(angle), math.sin(angle))
        for state, angle in zip(states, angles, strict=True)
    }


def _make_circles(cohort: Cohort, positions: dict[str, _Point]) -> go.Scatter:
    # An absorbing state has no stay, so its patients are those who entered it.
    visitor_counts = cohort.stays.groupby("state", observed=False)["patient"].nunique()
    entry_counts = cohort.stays["next_state"].value_counts()
    counts = [(entry_counts if s in cohort.final_states else visitor_counts)[s] for s in positions]
    colours = assign_state_colours(cohort.transitions, cohort.states)
    ring = {
        "color": [colours[state] for state in positions],
        "width": [4 if state in cohort.final_states else 1.5 for state in positions],
    }
    fills = [with_opacity(colours[state], 0.2) for state in positions]
    x, y = zip(*positions.values(), strict=True)
    return go.Scatter(
        x=x,
        y=y,
        text=[f"{count:,}" for count in counts],
        mode="markers+text",
        marker={"size": 2 * _RADIUS, "color": fills, "line": ring},
        textfont={"size": 14},
        hovertext=[
            format_tooltip(state, format_count(count, "patient"))
            for state, count in zip(positions, counts, strict=True)
        ],
        hovertemplate=HOVER_TEMPLATE,
        cliponaxis=False,
    )


def _make_state_name(state: str, position: _Point, start_count: int) -> dict[str, Any]:
    """Return the annotation beside a state: its name, and how many patients started in it."""
    (x, y), text = position, f"<b>{format_label(state, _NAME_WIDTH)}</b>"
    if start_count:
        text += f'<br><span style="font-size:12px">{start_count:,} started here</span>'
    side = "right" if x < 0 else "left"
    alignment = {"xanchor": side, "align": side, "xshift": math.copysign(_RADIUS + 6, x)}
    return {"x": x, "y": y, "text": text, "showarrow": False, "font": {"size": 14}} | alignment


def _make_arrow(
    start: _Point, end: _Point, colour: str, has_return: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return an arrow and the badge for its count, offset to the right if it `has_return`."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    offset = (20 if has_return else 0) / math.hypot(dx, dy)
    shift = {"xshift": offset * dy, "yshift": -offset * dx}
    arrow = {"x": end[0], "y": end[1], "ax": start[0], "ay": start[1], "axref": "x", "ayref": "y"}
    arrow_style = {"text": "", "arrowcolor": colour, "arrowwidth": 2.5, "arrowhead": 2}
    gaps = {"standoff": _RADIUS + 3, "startstandoff": _RADIUS + 3}
    # Arrows that cross the middle carry their badges off centre, so that they do not overlap.
    fraction = 0.3 if start[0] * end[0] < 0 else 0.47
    badge = {"x": start[0] + fraction * dx, "y": start[1] + fraction * dy, "showarrow": False}
    font = {"color": choose_text_colour(colour), "size": 13}
    badge_style = {"bgcolor": colour, "borderpad": 3, "font": font}
    return arrow | arrow_style | gaps | shift, badge | badge_style | shift
