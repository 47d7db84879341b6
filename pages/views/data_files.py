"""The combined table: its size, how its files were joined, and a preview."""

import pandas as pd
import streamlit as st

import msvi_core as msvi
from msvi_core.data.metadata import SourceMetadata
from msvi_core.text import format_count, format_list
from pages.components import display, navigation, steps
from pages.components.connection import get_workspace
from pages.components.saved_analysis import render_saved_comparison
from pages.components.text import escape_markdown, format_bullets
from pages.views.data_columns import render_columns
from pages.views.data_options import render_file_adder, render_options

_PREVIEW_ROW_COUNT, _PREVIEW_COLUMN_COUNT = 100, 200
_MAX_INLINE_NOTES = 3
_ROLE_LABELS = {
    "main": "Main table",
    "stack": "Stacked rows",
    "join": "Joined columns",
    "variables": "Joined columns",
    "measurements": "Timed measurements",
    "dictionary": "Labels",
    "skip": "Not used",
}


def render_files() -> None:
    """Render the combined table, or its error with every control that may resolve it."""
    workspace = get_workspace()
    heading = st.container(horizontal=True, vertical_alignment="center")
    names = list(dict.fromkeys(workspace.choices.file_names))
    heading.header(escape_markdown(names[0]) if len(names) == 1 else f"{len(names)} files")
    with st.container():
        if table := steps.get_table():
            render_saved_comparison()
    if table is None:
        if not workspace.jobs.is_busy:
            render_file_adder()
            render_options(None)
        return
    if heading.button("Next: check the states", type="primary", icon=":material/arrow_forward:"):
        navigation.open_page("states")
    with st.container():
        _render_summary(table.value)
    display.render_tabs(
        "file",
        {
            "Preview": lambda: _render_preview(table.value),
            "How the columns were read": lambda: render_columns(table),
            "Reading options": lambda: render_options(table.value),
            "Add files": render_file_adder,
        },
    )


def _render_summary(table: pd.DataFrame) -> None:
    row_count, column_count = table.shape
    size = f"{format_count(row_count, 'row')} and {format_count(column_count, 'column')}."
    metadata, notes = SourceMetadata.from_frame(table), msvi.reading_notes(table)
    is_inline = len(notes) <= _MAX_INLINE_NOTES and len(metadata.sources) < 2
    st.markdown(escape_markdown(" ".join([size, *(notes if is_inline else ())])))
    if len(metadata.sources) > 1:
        _render_join_report(metadata)
    if notes and not is_inline:
        st.caption(format_bullets(notes))
    if corrections := get_workspace().choices.corrections:
        names = [name for values in corrections.values() for name in values if name in table]
        if names:
            listed = escape_markdown(format_list(dict.fromkeys(names)))
            st.caption(f"Your corrections apply to {listed}.")


def _render_join_report(metadata: SourceMetadata) -> None:
    rows = [
        {
            "Table": escape_markdown(source.name),
            "Used as": _ROLE_LABELS[source.role],
            "Rows": f"{source.row_count:,}",
            "Joined by": escape_markdown(source.key or ""),
            "Rows unmatched": f"{source.unmatched_row_count:,}" if source.key else "",
            "Main rows unmatched": f"{source.unmatched_main_row_count:,}" if source.key else "",
        }
        for source in metadata.sources
    ]
    # Unlike `st.dataframe`, a static table wraps long file names.
    st.table(pd.DataFrame(rows), hide_index=True)


def _render_preview(table: pd.DataFrame) -> None:
    part = table.iloc[:_PREVIEW_ROW_COUNT, :_PREVIEW_COLUMN_COUNT]
    # A categorical would be sent with all of its levels, which for an id is every patient.
    as_text = [
        name for name, dtype in part.dtypes.items() if dtype.name in ("category", "measurements")
    ]
    part = part.astype(dict.fromkeys(as_text, object)).astype(dict.fromkeys(as_text, "string"))
    part.attrs = {}
    st.dataframe(part, hide_index=True, placeholder="")
    st.caption(
        f"The first {format_count(len(part), 'row')} and {format_count(part.shape[1], 'column')}."
    )
