"""The patients layout: a line of controls for each state."""

import pandas as pd
import streamlit as st

from msvi_core import State
from msvi_core.data.layouts.blank_until import BLANK_UNTIL_OPTIONS
from msvi_core.data.parsing.levels import YES_NO_VALUES
from msvi_core.data.text import normalize_text
from pages.components import steps
from pages.components.connection import get_workspace
from pages.components.inputs import render_button
from pages.components.schema_form import SchemaForm
from pages.components.steps import Keyed
from pages.components.streamlit_internals import DeltaGenerator
from pages.session.mapping_draft import MappingDraft
from pages.session.schema_draft import FieldValues, SchemaDraft
from pages.views.states_names import bind_state_name

_LABELS = {
    "name": "Then may enter",
    "time": "Time (day or date)",
    "flag": "Flag (did it happen?)",
    "until": "Until (day of return)",
}


def render_listed_states(table: Keyed[pd.DataFrame], draft: MappingDraft) -> None:
    """Render the controls of each state in `draft`, and the button that adds one."""
    states: list[FieldValues] = draft.values.setdefault("states", [])
    for index in range(len(states)):
        _render_state(table, draft, index)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Add a state",
            on_click=lambda: states.append({}),
            icon=":material/add:",
            type="tertiary",
        )
        st.caption("A final state, such as death, ends the path. States with one name are merged.")


def _render_state(table: Keyed[pd.DataFrame], draft: MappingDraft, index: int) -> None:
    states: list[FieldValues] = draft.values["states"]
    form, columns = SchemaForm(SchemaDraft(State, states[index]), str(index)), table.value.columns
    cells = st.columns([3, 4.2, 4.2, 4.2, 2.2, 1.6], gap="xsmall", vertical_alignment="bottom")
    visibility = "collapsed" if index else "visible"
    labels: dict[str, FieldValues] = {
        key: {"label": text, "label_visibility": visibility} for key, text in _LABELS.items()
    }
    with cells[0]:
        name_binding = bind_state_name(draft, states[index], "name", f"state name {index}")
        st.text_input(placeholder="Name", **labels["name"], **name_binding)
    with cells[1]:
        form.render_select("time", columns, placeholder="Choose a column", **labels["time"])
    with cells[2]:
        form.render_select("flag", columns, placeholder="None", **labels["flag"])
    with cells[3]:
        hint = "Final" if form["final"] else "None"
        form.render_select(
            "until", columns, placeholder=hint, disabled=form["final"], **labels["until"]
        )
    with cells[4]:
        form.render_input("final", help=None)
    menu = cells[5].popover("", icon=":material/more_horiz:", help="More about this state")
    if flag := form["flag"]:
        _render_flag_coding(form, steps.get_levels(table, flag), menu)
    if form["until"] and not form["final"]:
        with menu:
            form.render_select(
                "blank_until", BLANK_UNTIL_OPTIONS, placeholder="They never went back"
            )
    with menu:
        if not form["final"]:
            form.render_input("composite")
        render_button(
            "Move up",
            None if index else "This state is the first already.",
            key=f"up-{index}",
            help="Of two states entered at the same time, the one listed first counts first.",
            on_click=lambda: states.insert(index - 1, states.pop(index)),
        )
        st.button("Remove this state", f"remove-{index}", None, _remove_state, (states, index))


def _render_flag_coding(form: SchemaForm, levels: list[str], menu: DeltaGenerator) -> None:
    """Render what a flag's values mean: in `menu` if they are a plain yes and no, else in view."""
    is_yes_no = {YES_NO_VALUES.get(normalize_text(level)) for level in levels} == {0, 1}
    if is_yes_no and not form["flag_value"] and not form["blank_means_no"]:
        value_area, missing_area = menu, menu
    else:
        _, value_area, missing_area = st.columns([7.4, 4.4, 6.8], vertical_alignment="bottom")
    with value_area:
        form.render_select("flag_value", levels, placeholder="1, yes or true")
    with missing_area:
        form.render_input("blank_means_no")


def _remove_state(states: list[FieldValues], index: int) -> None:
    name = states[index].get("name") or index + 1
    get_workspace().save_checkpoint(f"State {name} was removed.")
    del states[index]
