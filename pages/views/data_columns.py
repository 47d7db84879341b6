"""How each column was parsed, with corrections of its type and its codes for missing."""

from typing import Any, get_args

import pandas as pd
import streamlit as st

import msvi_core as msvi
from msvi_core.data.metadata import SourceMetadata
from msvi_core.data.reading import ColumnType
from msvi_core.pipeline import locate_columns
from pages.components import steps
from pages.components.connection import get_workspace
from pages.components.inputs import render_editor
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.session.schema_draft import FieldValues


def render_columns(table: Keyed[pd.DataFrame]) -> None:
    """Render one editable row for each column of the combined `table`."""
    descriptions = run_cached_job(
        "columns", table.key, lambda _: msvi.describe_columns(table.value), "Looking at the columns"
    )
    if descriptions is None:
        return
    files = get_workspace().choices.files
    file_tables = [steps.get_file_tables(index) for index in range(len(files))]
    locations = locate_columns([tables.value if tables else [] for tables in file_tables])
    is_editable = descriptions["column"].isin(list(locations))
    editable = descriptions[is_editable]

    def get_correction(column: str, field: str) -> Any:
        index, source_name = locations[column][0]
        return files[index].reading[field].get(source_name)

    def correct_column(column: str, cells: FieldValues) -> None:
        if "missing" in cells:
            codes = (cells["missing"] or "").split(";")
            cells = cells | {"missing": [code.strip() for code in codes if code.strip()]}
        for index, source_name in locations[column]:
            for field, value in cells.items():
                corrections = files[index].reading.values.setdefault(field, {})
                corrections.pop(source_name, None)
                corrections.update({source_name: value} if value else {})

    st.caption(
        "Double-click an empty cell to correct a column's type, or to list its codes for missing,"
        " with semicolons between them: 999; -1"
    )
    labels = SourceMetadata.from_frame(table.value).labels
    config = st.column_config
    column_config: dict[str, Any] = {
        "column": "Column",
        "type": "Read as",
        "types": config.SelectboxColumn("Correct to", options=get_args(ColumnType), width=110),
        "missing": config.TextColumn("Missing codes"),
        "blanks": config.NumberColumn("Blanks", format="%,d"),
        "values": config.TextColumn("Range or levels", width=340),
        **({"label": "Label"} if labels else {}),
        "note": "Note",
    }
    names = editable["column"]
    render_editor(
        editable.assign(
            types=pd.array([get_correction(name, "types") for name in names], "string"),
            missing=["; ".join(get_correction(name, "missing") or ()) for name in names],
            label=names.map(labels).astype("string"),
        ).set_axis(names),
        "columns",
        correct_column,
        column_order=list(column_config),
        disabled=[*descriptions, "label"],
        column_config=column_config,
    )
    if not is_editable.all():
        st.caption("Made from timed measurements or by stacking; correct these on the States page.")
        st.dataframe(
            descriptions[~is_editable].drop(columns="distinct"),
            hide_index=True,
            column_config=column_config,
        )
