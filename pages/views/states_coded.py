"""The layouts with a column of states: what its codes mean."""

from dataclasses import dataclass
from itertools import chain

import pandas as pd
import streamlit as st

from msvi_core.data.mapping import LAYOUT_KEYS
from msvi_core.data.mapping_edits import list_state_codes, rename_code
from pages.components import steps
from pages.components.connection import get_workspace
from pages.components.inputs import bind_attribute, render_editor
from pages.components.schema_form import SchemaForm
from pages.components.steps import Keyed
from pages.session.mapping_draft import MappingDraft
from pages.session.schema_draft import FieldValues


@dataclass
class _CodeView:
    by_column: bool = False


def render_coded_states(table: Keyed[pd.DataFrame], draft: MappingDraft, form: SchemaForm) -> None:
    """Render the roles of the states, and the table that renames and merges codes."""
    keys, view = LAYOUT_KEYS[form["layout"]], get_workspace().get_view(_CodeView)
    columns = [form[key] for key in ("state", "next_state", "outcome") if key in keys]
    levels = {column: steps.get_levels(table, column) for column in filter(None, columns)}
    all_codes = list(chain.from_iterable(levels.values()))
    codes = list(dict.fromkeys(all_codes))
    has_shared_codes = len(codes) < len(all_codes)
    by_column = view.by_column and has_shared_codes
    state_names = list_state_codes(draft.values, levels, by_column=by_column)
    states = list(dict.fromkeys(state_names.values()))
    with st.grid(3):
        is_inferred = form["layout"] == "stays" and form["final"] is None
        hint = "Those that no row is in" if is_inferred else "Only death"
        form.render_multiselect("final", states, placeholder=hint)
        if "censored" in keys:
            form.render_multiselect("censored", codes, placeholder="None")
        if "composite" in keys:
            form.render_multiselect("composite", states, placeholder="None")
        if "recurrent" in keys and form["next_state"] and (form["recurrent"] or not form["state"]):
            form.render_multiselect("recurrent", states, placeholder="None")

    def update_name(key: str, cells: FieldValues) -> None:
        current_names = list_state_codes(draft.values, levels, by_column=by_column)
        new_name = (cells["name"] or "").strip() or key
        draft.replace_values(rename_code(draft.values, key, new_name, current_names))

    with st.expander("Rename or merge states", type="compact"):
        st.caption("Double-click a name to change it. Codes with one name become one state.")
        frame = pd.DataFrame(state_names.items(), list(state_names), ["code", "name"], "string")
        render_editor(
            frame,
            "names",
            update_name,
            width=620,
            disabled=["code"],
            column_config={"code": "In the file", "name": "Name"},
        )
        if has_shared_codes:
            st.checkbox(
                "A code means something else in each column", **bind_attribute(view, "by_column")
            )
