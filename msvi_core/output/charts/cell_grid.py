"""A grid of coloured, clickable cells with text."""

from typing import NamedTuple

import plotly.graph_objects as go

from msvi_core.output.charts.row_layout import UNSELECTED_STYLE, ChartRow, RowLayout
from msvi_core.output.charts.style import (
    HOVER_TEMPLATE,
    LINE_HEIGHT,
    count_lines,
    format_label,
    make_axis,
    make_figure,
)
from msvi_core.output.colours import GREY, with_opacity

EMPTY_COLOUR = with_opacity(GREY, 0.09)

_GRID_WIDTH = 72
"""The number of characters of heading that fit across the cells of the narrowest chart."""
_ROTATED_HEADING_WIDTH = 24


class Cell(NamedTuple):
    """The cell at `row` and `column`, both counted from 0. `text` and `tooltip` are markup."""

    row: int
    column: int
    colour: str = EMPTY_COLOUR
    text: str = ""
    tooltip: str = ""
    click: tuple[str, ...] = ()


def compute_fill_colour(colour: str, intensity: float) -> str:
    """Return `colour` at an `intensity` in [0, 1], pale enough for light or dark text over it."""
    return with_opacity(colour, 0.2 + 0.48 * intensity)


def plot_cell_grid(
    title: str,
    caption: str,
    scale: str,
    names: list[str],
    headings: list[str],
    cells: list[Cell],
    provenance: str = "",
) -> go.Figure:
    """Plot `cells` with row `names` and column `headings`; `scale` says what the cells hold."""
    layout = RowLayout(map(ChartRow, names))
    y = [layout.centres[cell.row] for cell in cells]
    # Bars, because Streamlit reports no click on a Plotly heat map.
    boxes = go.Bar(
        orientation="h",
        base=[cell.column - 0.49 for cell in cells],
        x=[0.98] * len(cells),
        y=y,
        width=[int(layout.heights[cell.row]) - 2 for cell in cells],
        marker={"color": [cell.colour for cell in cells], "line": {"width": 0}},
        customdata=[list(cell.click) for cell in cells],
        hovertext=[cell.tooltip for cell in cells],
        hovertemplate=HOVER_TEMPLATE,
        unselected=UNSELECTED_STYLE,
    )
    texts = go.Scatter(
        x=[cell.column for cell in cells],
        y=y,
        text=[cell.text for cell in cells],
        mode="text",
        textfont={"size": 13 if len(headings) < 9 else 10},
        hoverinfo="skip",
    )
    is_small = len(headings) >= 7
    column_width = round(_GRID_WIDTH * (1.3 if is_small else 1) / len(headings))
    is_rotated = max(map(len, " ".join(headings).split()), default=0) > column_width
    width = _ROTATED_HEADING_WIDTH if is_rotated else column_width
    heading_markup = [format_label(heading, width) for heading in headings]
    style = {"font": {"size": 10 if is_small else 12}, "showarrow": False}
    if is_rotated:
        style |= {"textangle": -90, "align": "left"}
        heading_height = 6.5 * min(width, max(map(len, headings)))
    else:
        heading_height = LINE_HEIGHT * max(map(count_lines, heading_markup))
    x_range = [-0.5, len(headings) - 0.5]
    return make_figure(
        title,
        caption,
        [boxes, texts],
        layout.height,
        provenance=provenance,
        above=4 + heading_height,
        below=36,
        barmode="overlay",
        annotations=[
            {"x": column, "y": 1, "yref": "paper", "yanchor": "bottom", "text": markup} | style
            for column, markup in enumerate(heading_markup)
        ],
        xaxis=make_axis(
            f"In the cells: {scale}", range=x_range, showgrid=False, showticklabels=False
        ),
        yaxis=layout.make_axes()["yaxis"],
    )
