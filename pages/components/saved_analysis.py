"""The comparison with a saved analysis that is being repeated."""

import streamlit as st

from msvi_core import Result
from pages.components.connection import get_workspace
from pages.components.text import format_bullets


def render_saved_comparison(result: Result | None = None) -> None:
    """Say whether the files, and `result` if given, are those of the saved analysis."""
    workspace = get_workspace()
    choices = workspace.choices
    saved = choices.saved_analysis
    if saved is None or not choices.files:
        return
    differences = saved.differences(*(file.upload for file in choices.files))
    if result and not workspace.get_or_compute(
        "reproduced", (saved, result), lambda: saved.reproduced_by(result)
    ):
        differences.append("These tables are not those of the saved analysis.")
    with st.container(horizontal=True, vertical_alignment="center"):
        if differences:
            st.warning(format_bullets(differences), title="This differs from the saved analysis")
        elif result is None:
            st.success("This is the file of the saved analysis, whose choices are loaded.")
        else:
            st.success("These tables are exactly those of the saved analysis.")
        st.button("Stop comparing", on_click=setattr, args=(choices, "saved_analysis", None))
