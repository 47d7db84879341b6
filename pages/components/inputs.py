"""Widgets that show and edit the workspace, so that a reload or an undo restores them."""

from collections.abc import Callable, Iterable, Mapping
from io import BytesIO
from itertools import islice
from pathlib import PurePath
from typing import Any

import pandas as pd
import streamlit as st

from msvi_core import DataError
from msvi_core.pipeline import Upload
from pages.components.errors import render_error
from pages.components.streamlit_internals import (
    delete_uploaded_file,
    get_session_state,
    is_fragment_run,
    is_inside_fragment,
)
from pages.session.errors import convert_exception
from pages.session.schema_draft import FieldValues

MAX_OPTIONS = 500


def bind_value(key: str, value: Any, write: Callable[[Any], object]) -> dict[str, Any]:
    """Return the arguments that make a widget show `value` and pass each edit to `write`.

    Give the widget no default of its own. `key` must be unique on the page.
    """
    # On every run, since the browser may never render a run that another follows at once.
    st.session_state[key] = value
    is_page_widget = not is_inside_fragment()

    def write_edit() -> None:
        # A timed fragment's run carries every widget's value, even one that the server has just
        # replaced. An edit of a widget outside fragments always starts a full run.
        is_echo = is_page_widget and is_fragment_run()
        if not is_echo and (edited_value := get_session_state()[key]) != value:
            write(edited_value)

    return {"key": key, "on_change": write_edit}


def bind_attribute(target: object, name: str) -> dict[str, Any]:
    """Return the arguments that bind a widget to the attribute `name` of `target`."""
    key = f"{type(target).__name__}.{name}"
    return bind_value(key, getattr(target, name), lambda value: setattr(target, name, value))


def make_option_arguments(
    options: Iterable[str] | Mapping[str, str], selected: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the arguments that make a select box list `options`: values, or values with labels.

    Thousands would freeze the browser, so past `MAX_OPTIONS` a value is typed in full. What is
    `selected` is always listed, so that a loaded choice that no longer fits can be changed.
    """
    labels = options if isinstance(options, Mapping) else {}
    leading = list(islice(options, MAX_OPTIONS + 1))
    return {
        "options": list(dict.fromkeys([*leading[:MAX_OPTIONS], *selected])),
        "format_func": lambda value: labels.get(value, value),
        "accept_new_options": len(leading) > MAX_OPTIONS,
    }


def render_button(label: str, disabled_reason: str | None = None, **arguments: Any) -> bool:
    """Render `st.button`, disabled if there is a `disabled_reason`, which its tooltip gives."""
    if disabled_reason:
        arguments |= {"disabled": True, "help": disabled_reason}
    return st.button(label, **arguments)


def render_editor(
    frame: pd.DataFrame, name: str, on_edit: Callable[[Any, FieldValues], None], **arguments: Any
) -> None:
    """Render `st.data_editor` on `frame`, which the caller builds from the workspace on each run.

    `on_edit(row_label, cells)` receives the index label of an edited row and its changed cells.
    The editor knows rows by position and keeps its own edits, so it is replaced whenever the rows
    change or an edit disagrees with `frame`.
    """
    state, row_labels = st.session_state, list(frame.index)
    generation, previous_labels = state.get(f"{name} editor", (0, row_labels))

    def list_changes() -> list[tuple[Any, FieldValues]]:
        raw_state, key = get_session_state(), f"{name}-{generation}"
        edited_rows = raw_state[key]["edited_rows"] if key in raw_state else {}
        changes = []
        for position, cells in edited_rows.items():
            row = frame.iloc[int(position)]
            changed = {
                column: value
                for column, value in cells.items()
                if _normalize_cell(value) != _normalize_cell(row.get(column))
            }
            changes += [(row_labels[int(position)], changed)] if changed else []
        return changes

    def apply_edits() -> None:
        for row_label, cells in list_changes():
            on_edit(row_label, cells)

    if previous_labels != row_labels or list_changes():
        generation += 1
    state[f"{name} editor"] = generation, row_labels
    defaults: dict[str, Any] = {"hide_index": True, "placeholder": ""}
    st.data_editor(
        frame.reset_index(drop=True),
        key=f"{name}-{generation}",
        on_change=apply_edits,
        **defaults | arguments,
    )


def render_uploader(
    label: str,
    on_upload: Callable[[list[Upload]], None],
    *,
    multiple: bool = False,
    **arguments: Any,
) -> None:
    """Render an uploader that passes its files to `on_upload` and is then empty again.

    It takes any type of file, since Streamlit refuses one without saying why. A `DataError` from
    `on_upload` is shown beneath it.
    """
    state, generation_key, error_key = st.session_state, f"{label} uploader", f"{label} error"
    generation = state.get(generation_key, 0)
    key = f"{label}-{generation}"

    def submit_files() -> None:
        raw_state = get_session_state()
        files = raw_state[key] if multiple else [raw_state[key]]
        # A rerun can submit the same files again, after they have been taken and deleted.
        if not files or not all(isinstance(file, BytesIO) for file in files):
            return
        raw_state[generation_key] = generation + 1
        uploads = [Upload(PurePath(file.name).name, file.getvalue()) for file in files]
        for file in files:
            delete_uploaded_file(file.file_id)
        try:
            on_upload(uploads)
        except DataError as error:
            raw_state[error_key] = convert_exception(error)

    st.file_uploader(
        label, accept_multiple_files=multiple, key=key, on_change=submit_files, **arguments
    )
    if error := state.pop(error_key, None):
        render_error(error)


def _normalize_cell(value: Any) -> Any:
    """Return None for every kind of empty cell, and a list for every kind of sequence."""
    if pd.api.types.is_list_like(value):
        return list(value) or None
    return None if pd.isna(value) or value == "" else value
