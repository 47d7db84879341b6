"""What all charts share: escaped text, axes, the figure's frame and the browser configuration."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

import plotly.graph_objects as go

from msvi_core.output.colours import WHISKER_COLOUR
from msvi_core.output.formatting import replace_control_characters

CONFIG: dict[str, Any] = {"showSendToCloud": False, "displaylogo": False, "displayModeBar": False}
"""Disables Plotly's toolbar, which can upload a chart; see `read_download_script`."""

DIRECTION_SYMBOLS = {
    "raises": "▲",
    "lowers": "▼",
    "both ways": "▲▼",
    "differs": "◆",
    "reverses": "⇄",
}
LINE_HEIGHT = 16
HOVER_TEMPLATE = "%{hovertext}<extra></extra>"

# Line lengths, in characters, that fit a chart 680 pixels wide.
_TITLE_WIDTH, _CAPTION_WIDTH = 66, 112

# Streamlit applies its light or dark theme over the template, so text and background colours are
# set here and nowhere else.
_AXIS_STYLE = {"automargin": True, "zeroline": False, "gridcolor": "#E8EAEE"}
_TEMPLATE = {
    "layout": {
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": "#262A33"},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "xaxis": _AXIS_STYLE,
        "yaxis": _AXIS_STYLE,
    }
}


def read_download_script() -> str:
    """Return JavaScript that gives each chart on a page buttons to save it as SVG and PNG."""
    return (files(__package__) / "download_buttons.js").read_text(encoding="utf-8")


def format_label(text: object, width: int = 60) -> str:
    """Return `text` as Plotly markup: escaped, and wrapped whole at `width` characters."""
    lines = textwrap.wrap(replace_control_characters(text), width, break_on_hyphens=False)
    return "<br>".join(html.escape(line, quote=False) for line in lines)


def count_lines(markup: str) -> int:
    """Return the number of lines in Plotly `markup`."""
    return markup.count("<br>") + 1


def format_tooltip(heading: object, *lines: str) -> str:
    """Return the markup of a tooltip with a bold `heading` and the non-empty `lines`."""
    details = (format_label(line) for line in lines if line)
    return "<br>".join([f"<b>{format_label(heading)}</b>", *details])


def make_axis(title: str, **layout: Any) -> dict[str, Any]:
    """Return the layout of a fixed axis with `title`; `layout` overrides its properties."""
    heading = {"text": format_label(title, 80), "standoff": 8, "font": {"size": 13}}
    return {"title": heading, "showgrid": True, "fixedrange": True} | layout


def make_hidden_axis(**layout: Any) -> dict[str, Any]:
    """Return the layout of an invisible axis, which only positions marks."""
    return {"visible": False, "fixedrange": True} | layout


def make_ratio_scale(ratios: Iterable[float]) -> dict[str, Any]:
    """Return a logarithmic axis range that covers 1 and `ratios`, clipped to [0.001, 1000]."""
    logs = [math.log10(min(max(ratio, 1e-3), 1e3)) for ratio in ratios if not math.isnan(ratio)]
    low, high = min([*logs, -0.15]) - 0.05, max([*logs, 0.15]) + 0.05
    ticks: Sequence[float] = (0.001, 0.01, 0.1, 1, 10, 100, 1000)
    if high - low < 1:
        ticks = (0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5)
    elif high - low < 3.5:
        ticks = (0.002, 0.005, 0.02, 0.05, 0.2, 0.5, 2, 5, 20, 50, 200, 500, *ticks)
    ticks = sorted(ticks)
    tick_labels = [f"{tick:g}" for tick in ticks]
    return {"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": tick_labels}


def make_figure(
    title: str,
    caption: str,
    traces: Sequence[Any],
    height: float,
    *,
    provenance: str = "",
    above: float = 0,
    below: float = 52,
    sides: float = 8,
    **layout: Any,
) -> go.Figure:
    """Return a figure with the standard frame.

    Parameters
    ----------
    title, caption : str
        Plain text: what the chart shows, and how to read it.
    traces : sequence
        Plotly traces.
    height : float
        The height of the plotting area, in pixels.
    provenance : str
        Plain text that says what produced the chart; printed in italics under the caption.
    above, below, sides : float
        Extra margins for labels, in pixels.
    **layout
        Plotly layout properties that override the defaults.
    """
    heading, subtitle = format_label(title, _TITLE_WIDTH), format_label(caption, _CAPTION_WIDTH)
    if provenance:
        subtitle += f"<br><i>{format_label(provenance, _CAPTION_WIDTH)}</i>"
    top_margin = 34 + 21 * count_lines(heading) + LINE_HEIGHT * count_lines(subtitle) + above
    total_height = round(top_margin + height + below)
    defaults = {
        "template": _TEMPLATE,
        "title": {
            "text": heading,
            "font": {"size": 16, "weight": 700},
            "subtitle": {"text": subtitle, "font": {"size": 12, "weight": 400}},
            "x": 0,
            "xanchor": "left",
            "y": 1 - (12 if count_lines(heading) == 1 else 24) / total_height,
            "yanchor": "top",
            "pad": {"l": 4},
        },
        "height": total_height,
        "margin": {"t": top_margin, "b": below, "l": sides, "r": sides, "pad": 4},
        "showlegend": False,
        "legend": {"orientation": "h", "x": 0, "yref": "container", "y": 0, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
        "dragmode": False,
    }
    return go.Figure(list(traces), defaults | layout)


def make_placeholder(title: str, message: str) -> go.Figure:
    """Return a figure with only `title` and `message`, for a chart that the data cannot support."""
    axis = make_hidden_axis()
    return make_figure(title, message, [], 10, below=0, xaxis=axis, yaxis=axis)


def get_axis_suffix(index: int) -> str:
    """Return the suffix of Plotly's axis number `index`, counted from 0: '', '2', '3' and so on."""
    return str(index + 1) if index else ""


def make_panel_heading(markup: str, left: float, top: float) -> dict[str, Any]:
    """Return a bold annotation above the corner (`left`, `top`), in paper coordinates."""
    position = {"x": left, "y": top, "xref": "paper", "yref": "paper"}
    anchors = {"xanchor": "left", "yanchor": "bottom"}
    return position | anchors | {"text": f"<b>{markup}</b>", "align": "left", "showarrow": False}


def make_reference_line(**coordinates: Any) -> dict[str, Any]:
    """Return a dotted line shape; `coordinates` are in paper units unless they set a reference."""
    line = {"color": WHISKER_COLOUR, "width": 1, "dash": "dot"}
    return {"type": "line", "xref": "paper", "yref": "paper", "line": line} | coordinates


def make_vertical_line(x: float) -> dict[str, Any]:
    """Return a dotted line across the plotting area at the data value `x`."""
    return make_reference_line(x0=x, x1=x, xref="x", y0=0, y1=1)
