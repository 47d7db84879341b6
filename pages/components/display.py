"""Headings, charts, tables, downloads and tabs, shown the same way on every page."""

import hashlib
import html
import mimetypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from msvi_core import Transition, use_workers
from msvi_core.output import charts, tables
from msvi_core.output.exports import EXPORTS, Analysis
from msvi_core.text import format_list
from pages.components import server
from pages.components.connection import get_tab_id, get_workspace
from pages.components.inputs import bind_value, make_option_arguments
from pages.components.steps import Keyed
from pages.components.streamlit_internals import DeltaGenerator, ExpanderContainer
from pages.components.text import escape_markdown
from pages.session.errors import convert_exception

_MAX_PILLS = 8


@dataclass
class _Selections:
    """What the selectors of this module show, by name. None of it changes a result."""

    options: dict[str, str] = field(default_factory=dict)
    transitions: dict[str, Transition] = field(default_factory=dict)
    tabs: dict[str, str] = field(default_factory=dict)


def render_heading(title: str) -> DeltaGenerator:
    """Render a page's title and its files' names; return the line, which can take buttons."""
    line = st.container(horizontal=True, vertical_alignment="center")
    line.title(title)
    if file_names := get_workspace().choices.file_names:
        line.caption(escape_markdown(format_list(file_names, 2)), width="content")
    return line


def render_chart(
    figure: go.Figure, name: str, on_click: Callable[[str, Transition], None] | None = None
) -> None:
    """Render `figure`; `on_click` receives the variable and transition of a bar or cell."""
    state = st.session_state
    # A new key after each click clears the selection, so that the same bar can be clicked again.
    click_count = state.get(f"{name} clicks", 0)
    key = f"{name}-{click_count}"

    def handle_click() -> None:
        points = state[key].selection.points
        if on_click and points and (data := points[0].get("customdata")):
            state[f"{name} clicks"] = click_count + 1
            variable, *states = (data[str(i) if isinstance(data, dict) else i] for i in range(3))
            on_click(variable, Transition(*states))

    st.plotly_chart(
        figure,
        key=key,
        config=charts.CONFIG,
        on_select=handle_click if on_click else "ignore",
        selection_mode="points",
        alt=html.unescape((figure.layout.title.text or name).replace("<br>", " ")),
    )


def enable_chart_downloads() -> None:
    """Give every chart its SVG and PNG buttons."""
    st.html(f"<script>{charts.read_download_script()}</script>", unsafe_allow_javascript=True)


def render_table(frame: pd.DataFrame, **arguments: Any) -> None:
    """Render a sortable table with rounded numbers; a long one is sent as it is scrolled."""
    formats = {
        name: st.column_config.NumberColumn(format="%.3g" if cells.abs().max() < 999 else "%.6g")
        for name, cells in frame.select_dtypes("floating").items()
    }
    formats |= dict.fromkeys(
        frame.select_dtypes("integer"), st.column_config.NumberColumn(format="%,d")
    )
    formats |= arguments.pop("column_config", {})
    st.dataframe(
        frame, hide_index=True, placeholder="", lazy=True, column_config=formats, **arguments
    )


def render_download(
    label: str, file_name: str, key: object, write: Callable[[], bytes | str], /, **arguments: Any
) -> None:
    """Render a button that downloads `write()`, which is called only on a click.

    `key` stands for everything that the file depends on.
    """
    # Streamlit tells large files apart by their names and only part of their contents.
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:8]
    path, tab_id = PurePath(file_name), get_tab_id()
    unique_name = f"{path.stem}-{digest}{path.suffix}"
    mime_type = mimetypes.guess_type(file_name)[0] or "application/octet-stream"

    def generate_file() -> bytes:
        try:
            with use_workers(1):  # No copy of the data may outlive it in a worker.
                content = write()
        except Exception as error:  # Streamlit would log the message, which may quote a cell
            raise RuntimeError(type(convert_exception(error)).__name__) from None
        data = content.encode() if isinstance(content, str) else content
        server.register_download(tab_id, data, mime_type, unique_name)
        return data

    st.download_button(
        label,
        generate_file,
        unique_name,
        mime_type,
        on_click="ignore",
        icon=":material/download:",
        **arguments,
    )


def render_table_download(label: str, file_name: str, key: object, frame: pd.DataFrame) -> None:
    """Render a button that downloads `frame` as CSV; `key` is as in `render_download`."""
    render_download(label, file_name, key, partial(tables.encode_csv, frame))


def render_export(analysis: Keyed[Analysis], file_name: str, label: str, **arguments: Any) -> None:
    """Render a button that downloads the export of `analysis` called `file_name`."""
    write = partial(EXPORTS[file_name].render, analysis.value)
    render_download(label, file_name, analysis.key, write, **arguments)


def select_option(label: str, options: Mapping[str, str], name: str, **arguments: Any) -> Any:
    """Render a choice among labelled `options`, remembered under `name`; None if there is none."""
    selections = get_workspace().get_view(_Selections).options
    selected = selections[name] if selections.get(name) in options else next(iter(options), None)
    arguments.setdefault("width", 280)
    st.selectbox(
        label,
        **make_option_arguments(options, filter(None, [selected])),
        **bind_value(f"option {name}", selected, partial(selections.__setitem__, name)),
        **arguments,
    )
    return selected


def set_transition(transition: Transition | None, name: str = "transition") -> None:
    """Set what `select_transition` shows under `name`; None makes it follow the other pages."""
    selections = get_workspace().get_view(_Selections).transitions
    selections.pop(name, None)
    if transition:
        selections[name] = transition


def select_transition(transitions: Sequence[Transition], name: str = "transition") -> Transition:
    """Render a choice among `transitions`, which stays the same from page to page."""
    selections = get_workspace().get_view(_Selections).transitions
    candidates = (selections.get(name), selections.get("transition"), transitions[0])
    selected = next(item for item in candidates if item and item in transitions)
    binding = bind_value(f"select {name}", selected, lambda value: set_transition(value, name))
    if len(transitions) > _MAX_PILLS:
        st.selectbox("Transition", transitions, width=400, **binding)
    else:
        st.pills(
            "Transition",
            transitions,
            required=True,
            format_func=escape_markdown,
            label_visibility="collapsed",
            **binding,
        )
    return selected


def render_tabs(name: str, renderers: Mapping[str, Callable[[], None]]) -> None:
    """Render a tab for each label in `renderers`, calling only the open tab's function."""
    selections, labels = get_workspace().get_view(_Selections).tabs, list(renderers)
    selected = selections[name] if selections.get(name) in labels else labels[0]
    binding = bind_value(f"{name} tabs", selected, partial(selections.__setitem__, name))
    for tab, render in zip(st.tabs(labels, **binding), renderers.values(), strict=True):
        if tab.open:
            with tab:
                render()


def render_panel(label: str, name: str) -> ExpanderContainer:
    """Render an expander whose contents need be computed only if it is `.open`."""
    return st.expander(label, key=f"panel {name}", on_change="rerun")
