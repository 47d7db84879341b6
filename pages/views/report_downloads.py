"""The Report page's download buttons."""

import streamlit as st

from msvi_core.output.exports import EXPORTS, Analysis
from msvi_core.output.formatting import describe_provenance
from pages.components import display
from pages.components.steps import Keyed
from pages.components.text import escape_markdown

_PRIMARY_FILES = ("report.html", "manuscript.docx")
_GROUPS = (
    (False, "To share", "These hold no patient's row or id."),
    (True, "Patient-level", "These hold patients' ids: protect them like the data."),
)


def render_downloads(analysis: Keyed[Analysis]) -> None:
    """Render a button for each output file of `analysis`, the patient-level ones apart."""
    st.caption(escape_markdown(describe_provenance(analysis.value.result.settings)))
    for patient_level, title, note in _GROUPS:
        with st.container(border=True):
            st.subheader(title)
            st.caption(note)
            for name, export in EXPORTS.items():
                if export.patient_level == patient_level and export.is_available(analysis.value):
                    _render_download_row(analysis, name)


def _render_download_row(analysis: Keyed[Analysis], file_name: str) -> None:
    export = EXPORTS[file_name]
    button_column, text_column = st.columns([1, 2.5], vertical_alignment="center")
    with button_column:
        style = "primary" if file_name in _PRIMARY_FILES else "secondary"
        display.render_export(analysis, file_name, export.title, width="stretch", type=style)
    text_column.markdown(f"{export.description} :gray[{file_name}]")
