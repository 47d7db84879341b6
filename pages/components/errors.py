"""Errors as the user sees them."""

from functools import partial

import streamlit as st

from msvi_core import DataError, NeedsChoice, Reading
from msvi_core.data.mapping import strip_key_names
from msvi_core.data.mapping_edits import apply_choice
from msvi_core.data.missing_codes import REAL_VALUE
from pages.components.connection import get_workspace
from pages.components.text import escape_markdown
from pages.session.choices import FileChoice


def render_error(error: DataError, file: FileChoice | None = None) -> None:
    """Render the message and, where one choice resolves it, a button for each option.

    `file` is the file whose reading such a choice sets, if the error does not name one.
    """
    st.error(escape_markdown(strip_key_names(error.labelled_message)), icon=":material/error:")
    if isinstance(error, NeedsChoice):
        with st.container(horizontal=True):
            for value, label in error.options.items():
                apply = partial(_apply_choice, error, value, file)
                st.button(escape_markdown(label), on_click=apply)


def _apply_choice(error: NeedsChoice, value: str, file: FileChoice | None) -> None:
    choices = get_workspace().choices
    # A missing code that the cohort met is saved with the mapping.
    if error.field not in Reading.model_fields or REAL_VALUE in error.options:
        if choices.draft:
            choices.draft.replace_values(apply_choice(choices.draft.values, error, value))
        return
    named_files = [
        item
        for item in choices.files
        if (item.upload.name, item.reading["sheet"] or None) == (error.file, error.sheet)
    ]
    for target in named_files or ([file] if file else choices.files):
        target.reading.values[error.field] = value
