"""Inputs for the name of a state. A new name carries through to the keys that use it."""

from typing import Any

import streamlit as st

from msvi_core import Mapping
from pages.components.inputs import bind_value
from pages.session.mapping_draft import MappingDraft
from pages.session.schema_draft import FieldValues

_REQUIRED_NAME_KEYS = ("name", "first_state")


def bind_state_name(
    draft: MappingDraft, record: FieldValues, key: str, widget_key: str
) -> dict[str, Any]:
    """Return the arguments that bind a text input to `record[key]`, a state's name in `draft`."""

    def write_name(text: str) -> None:
        # A cleared name would lose what refers to it, so a required one stays until replaced.
        if text.strip() or key not in _REQUIRED_NAME_KEYS:
            draft.rename_state(record, key, text.strip())

    return bind_value(widget_key, record.get(key) or "", write_name)


def render_state_name(draft: MappingDraft, key: str, placeholder: str) -> None:
    """Render the input of the mapping's `key`, whose value is the name of a state."""
    field = Mapping.model_fields[key]
    st.text_input(
        str(field.title),
        help=field.description,
        placeholder=placeholder,
        **bind_state_name(draft, draft.values, key, f"state name {key}"),
    )
