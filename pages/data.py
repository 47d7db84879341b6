"""Data: take files or a sample, and show how they were read."""

import streamlit as st

from pages.components.connection import get_workspace
from pages.views.data_files import render_files
from pages.views.data_sources import render_sources

st.title("Which variables matter for each transition?")
st.markdown(
    "Upload hospital files, confirm the states, and rank what goes with ICU, death or discharge."
    " Your data stays on the computer that runs msvi."
)

if files := get_workspace().choices.files:
    # The key changes with the files, which collapses the expander.
    key = "sources-" + "-".join(file.upload.sha256[:8] for file in files)
    with st.expander("Use another file, a sample or a saved analysis", key=key):
        render_sources()
    render_files()
else:
    render_sources()
