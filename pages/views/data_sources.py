"""Where data comes from: uploads, a sample, or a saved analysis to repeat."""

import streamlit as st

from msvi_core.output.saved import SavedAnalysis
from msvi_core.pipeline import Upload
from msvi_core.samples import EXAMPLE, SAMPLES, TEMPLATE, Sample
from msvi_core.text import format_list
from pages.components import navigation
from pages.components.connection import get_workspace
from pages.components.inputs import render_uploader
from pages.components.text import escape_markdown


def render_sources() -> None:
    """Render the uploader beside the samples."""
    upload_column, sample_column = st.columns(2, gap="medium", border=True)
    with upload_column:
        _render_upload()
    with sample_column:
        _render_samples()


def _render_upload() -> None:
    choices = get_workspace().choices
    st.subheader("Your own files")
    render_uploader("CSV, Excel, SPSS, Stata, SAS or Parquet", _open_files, multiple=True)
    st.caption(
        "Upload them as exported: one table, or transfers, admissions and laboratory results"
        " together, zipped or not. A row may be a patient, a stay or a line of a bed-transfer log."
    )
    with st.container(horizontal=True):
        st.download_button(
            "Template",
            TEMPLATE.read_bytes,
            TEMPLATE.name,
            "text/csv",
            on_click="ignore",
            icon=":material/download:",
            help="A few synthetic rows in the simplest layout.",
        )
        with st.popover("Repeat a saved analysis"):
            st.caption("It sets every choice as it was. Upload the data file before or after it.")
            render_uploader("analysis.json", _load_analysis)
    if choices.saved_analysis and not choices.files:
        names = format_list([file.name for file in choices.saved_analysis.files])
        st.success(f"The saved analysis is loaded. Now upload {escape_markdown(names)}.")


def _render_samples() -> None:
    st.subheader("Or try a sample")
    if st.button("See the example's results", type="primary", icon=":material/bar_chart:"):
        _open_sample(EXAMPLE)
        get_workspace().is_ranking_requested = True
        navigation.open_page("ranking")
    for key, sample in SAMPLES.items():
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            with st.container(gap=None):
                st.markdown(f"**{sample.title}**")
                st.caption(sample.description)
            st.button("Open", f"sample-{key}", on_click=_open_sample, args=(sample,))


def _open_files(uploads: list[Upload]) -> None:
    workspace = get_workspace()
    if names := workspace.choices.file_names:
        new_names = format_list([upload.name for upload in uploads])
        workspace.save_checkpoint(f"{new_names} replaced {format_list(names)}.")
    workspace.choices.replace_files(uploads)


def _open_sample(sample: Sample) -> None:
    workspace = get_workspace()
    workspace.save_checkpoint(f"The sample {sample.path.name} replaced your data.")
    workspace.choices.open_sample([Upload.open(path) for path in sample.paths], sample.mapping)


def _load_analysis(uploads: list[Upload]) -> None:
    workspace, saved = get_workspace(), SavedAnalysis.from_json(uploads[0].data)
    workspace.save_checkpoint("The saved analysis replaced your mapping and settings.")
    workspace.choices.load_analysis(saved)
