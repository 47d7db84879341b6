"""The layout of charts that give each name a row: bars, forest plots and grids."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go

from msvi_core.output.charts.style import HOVER_TEMPLATE, LINE_HEIGHT, count_lines, format_label
from msvi_core.output.colours import NO_EVIDENCE_COLOUR, WHISKER_COLOUR

UNSELECTED_STYLE = {"marker": {"opacity": 1}}
"""A click must not fade the other marks, because a pale mark means weak evidence."""

_NOTE_WIDTH = 40
_BAR_THICKNESS, _MEMBER_BAR_THICKNESS = 18, 8


@dataclass(frozen=True)
class ChartRow:
    """One row: a `name`, an estimate with its interval, and a `note` in the right margin."""

    name: str
    note: str = ""
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    colour: str = NO_EVIDENCE_COLOUR
    tooltip: str = ""
    click: tuple[str, ...] = ()
    """What a click on the row reports: variable, origin, target."""
    heading: bool = False
    """Whether the name is bold."""
    is_member: bool = False
    """Whether the row belongs to the group above it; it then has small text and a thin bar."""


class RowLayout:
    """Vertical positions of `rows` from the top down, in pixels, each as tall as its text.

    `padding` is the space between rows, and `width` the number of characters at which names wrap.
    """

    def __init__(self, rows: Iterable[ChartRow], padding: int = 12, width: int = 30) -> None:
        self.rows = list(rows)
        self.names = [_format_name(row, width) for row in self.rows]
        self.notes = [format_label(row.note, _NOTE_WIDTH) for row in self.rows]
        line_counts = np.maximum([*map(count_lines, self.names)], [*map(count_lines, self.notes)])
        paddings = [padding // 3 if row.is_member else padding for row in self.rows]
        self.heights = paddings + LINE_HEIGHT * line_counts
        self.centres = (np.cumsum(self.heights) - self.heights / 2).tolist()
        self.height = int(self.heights.sum())

    def make_axes(self) -> dict[str, Any]:
        """Return the layouts of `yaxis`, with the names, and `yaxis2`, with the notes."""
        common = {
            "range": [self.height, 0],
            "tickvals": self.centres,
            "showgrid": False,
            "zeroline": False,
            "fixedrange": True,
            "automargin": True,
        }
        return {
            "yaxis": common | {"ticktext": self.names, "tickfont": {"size": 13}},
            "yaxis2": common | {"ticktext": self.notes, "overlaying": "y", "side": "right"},
        }

    def make_bar_traces(self, xaxis: str = "x") -> list[Any]:
        """Return the bars with their whiskers, a white overlay, and a trace for the notes' axis."""
        bars = go.Bar(
            orientation="h",
            width=[_MEMBER_BAR_THICKNESS if row.is_member else _BAR_THICKNESS for row in self.rows],
            marker={"color": [row.colour for row in self.rows], "line": {"width": 0}},
            xaxis=xaxis,
            **self._get_mark_properties(),
        )
        # A grey whisker is invisible on an opaque bar, so that part is redrawn in white.
        positioned = zip(self.rows, self.centres, strict=True)
        opaque = [(row, y) for row, y in positioned if row.colour.startswith("#")]
        overlay = go.Scatter(
            x=[x for row, _ in opaque for x in (max(row.low, 0), row.value, None)],
            y=[y for _, y in opaque for _ in range(3)],
            xaxis=xaxis,
            mode="lines",
            line={"color": "white", "width": 1.5},
            hoverinfo="skip",
        )
        return [bars, overlay, _make_note_axis_trace()]

    def make_dot_traces(self) -> list[Any]:
        """Return the squares of a forest plot with their whiskers, and the notes' trace."""
        marker = {"color": [row.colour for row in self.rows], "size": 11, "symbol": "square"}
        dots = go.Scatter(mode="markers", marker=marker, **self._get_mark_properties())
        return [dots, _make_note_axis_trace()]

    def _get_mark_properties(self) -> dict[str, Any]:
        return {
            "x": [row.value for row in self.rows],
            "y": self.centres,
            "error_x": {
                "array": [row.high - row.value for row in self.rows],
                "arrayminus": [row.value - row.low for row in self.rows],
                "visible": not all(np.isnan(row.low) for row in self.rows),
                "color": WHISKER_COLOUR,
                "thickness": 1.5,
                "width": 0,
            },
            "customdata": [list(row.click) for row in self.rows],
            "hovertext": [row.tooltip for row in self.rows],
            "hovertemplate": HOVER_TEMPLATE,
            "unselected": UNSELECTED_STYLE,
        }


def _format_name(row: ChartRow, width: int) -> str:
    if row.is_member:
        return f'<span style="font-size:11px">↳ {format_label(row.name, width + 3)}</span>'
    name = format_label(row.name, width)
    return f"<b>{name}</b>" if row.heading else name


def _make_note_axis_trace() -> go.Scatter:
    """Return an empty trace on `yaxis2`; Plotly draws an axis only if a trace uses it."""
    return go.Scatter(x=[None], y=[None], yaxis="y2", hoverinfo="skip")
