"""The options for reading each file and for combining it with the others."""

from collections.abc import Iterable

import pandas as pd
import streamlit as st

import msvi_core as msvi
from msvi_core.data.metadata import NamedTable, SourceMetadata
from msvi_core.data.reading import OPTIONS
from msvi_core.pipeline import Upload
from msvi_core.text import format_list
from pages.components.connection import get_workspace
from pages.components.inputs import render_uploader
from pages.components.jobs import run_cached_job
from pages.components.schema_form import SchemaForm
from pages.components.text import escape_markdown
from pages.session.choices import FileChoice

_JOIN_FIELDS = ("join_id", "main_id")
_MEASUREMENT_FIELDS = ("time_column", "test_column", "value_column")


def render_file_adder() -> None:
    """Render an uploader whose files join the present ones."""

    def add_files(uploads: list[Upload]) -> None:
        workspace = get_workspace()
        workspace.save_checkpoint(f"{format_list(upload.name for upload in uploads)} was added.")
        workspace.choices.add_files(uploads)

    label = "Add more rows, variables, timed measurements or a data dictionary"
    render_uploader(label, add_files, multiple=True)


def render_options(table: pd.DataFrame | None) -> None:
    """Render every file's options; `table` is the combined table, or None if that failed."""
    files = get_workspace().choices.files
    tables = [_get_read_tables(index, file) for index, file in enumerate(files)]
    sources = SourceMetadata.from_frame(table).sources if table is not None else ()
    roles = {source.name: source.role for source in sources}
    for index, file in enumerate(files):
        file_columns = [name for source in tables[index] for name in source.frame]
        other_columns = [
            name
            for other_index, others in enumerate(tables)
            for other in others
            for name in other.frame
            if other_index != index or len(others) > 1
        ]
        with st.container(border=len(files) > 1):
            _render_file_heading(index, file, is_removable=len(files) > 1)
            form = SchemaForm(file.reading, str(index))
            _render_format_options(index, file, form)
            if len(files) > 1 or len(tables[index]) > 1 or form["role"]:
                file_roles = {form["role"], *(roles.get(source.name) for source in tables[index])}
                has_measurements = table is None or "measurements" in file_roles
                _render_combining_options(form, file_columns, other_columns, has_measurements)


def _get_read_tables(index: int, file: FileChoice) -> list[NamedTable]:
    """Return the tables of `file` if it has been read, without rendering its error again."""
    try:
        key = file.to_input_file().cache_key
    except msvi.DataError:
        return []
    return get_workspace().jobs.get_value(f"file {index}", key) or []


def _render_file_heading(index: int, file: FileChoice, is_removable: bool) -> None:
    workspace, values = get_workspace(), file.reading.values
    name = file.upload.name + (f": {values['sheet']}" if values.get("sheet") else "")

    def remove_file() -> None:
        workspace.save_checkpoint(f"{name} was removed.")
        del workspace.choices.files[index]

    def reset_options() -> None:
        workspace.save_checkpoint(f"The options and corrections of {name} were cleared.")
        values.clear()

    with st.container(horizontal=True, vertical_alignment="center"):
        if is_removable:
            st.markdown(f"**{escape_markdown(name)}**")
            st.button("Remove", f"remove file {index}", on_click=remove_file)
        if any(values.values()):
            st.button("Clear options and corrections", f"reset {index}", on_click=reset_options)


def _render_format_options(index: int, file: FileChoice, form: SchemaForm) -> None:
    upload = file.upload
    sheets = run_cached_job(
        f"sheets {index}", upload.sha256, lambda _: _list_sheets(upload), "Listing the sheets"
    )
    options: dict[str, Iterable[str]] = {"sheet": sheets or ()} if sheets or form["sheet"] else {}
    is_workbook = sheets and not upload.name.lower().endswith(".zip")
    for name in ("encoding", "separator", "decimal", "date_order"):
        if not is_workbook or name in ("decimal", "date_order"):
            options[name] = OPTIONS[name]
    with st.grid(len(options) + 1):
        for name, values in options.items():
            form.render_select(name, values, placeholder="Automatic")
        form.render_input("header_row", placeholder="Automatic")
    if sheets and len(sheets) > 1 and not form["sheet"]:
        st.button(
            "Set options for each sheet",
            f"split {index}",
            on_click=_split_file,
            args=(index, sheets),
        )


def _render_combining_options(
    form: SchemaForm, file_columns: list[str], other_columns: list[str], has_measurements: bool
) -> None:
    with st.grid(3):
        form.render_select("role", OPTIONS["role"], placeholder="Automatic")
        for name in (*_JOIN_FIELDS, *_MEASUREMENT_FIELDS):
            if name in _JOIN_FIELDS or has_measurements or form[name]:
                columns = other_columns if name == "main_id" else file_columns
                form.render_select(name, columns, placeholder="Automatic")


def _split_file(index: int, sheets: list[str]) -> None:
    workspace = get_workspace()
    workspace.save_checkpoint(f"{workspace.choices.file_names[index]} was split into its sheets.")
    workspace.choices.split_file(index, sheets)


def _list_sheets(upload: Upload) -> list[str]:
    try:
        return msvi.sheet_names(upload.data)
    except msvi.DataError:  # Reading the file has reported it.
        return []
