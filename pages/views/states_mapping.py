"""The controls of a mapping's paths, for each layout."""

from functools import partial

import pandas as pd
import streamlit as st

import msvi_core as msvi
from msvi_core.data.cohort import list_observed_transitions
from msvi_core.data.layouts.time_units import MINUTES_PER_UNIT
from msvi_core.data.mapping import COLUMN_KEYS, LAYOUT_KEYS, PREREQUISITE_KEYS
from msvi_core.data.mapping_edits import STATE_NAME_KEYS
from msvi_core.pipeline import Upload
from pages.components import display, steps
from pages.components.connection import get_workspace
from pages.components.inputs import bind_value, render_uploader
from pages.components.schema_form import Options, SchemaForm
from pages.components.steps import Keyed
from pages.components.text import format_bullets
from pages.session.mapping_draft import MappingDraft
from pages.session.schema_draft import FieldValues, SchemaDraft
from pages.views.states_coded import render_coded_states
from pages.views.states_filters import render_filters
from pages.views.states_listed import render_listed_states
from pages.views.states_names import render_state_name

LAYOUT_LABELS = {
    "patients": "a patient",
    "stays": "a stay or an interval",
    "events": "a transfer, visit or census line",
    "endpoints": "a kind of event for a patient",
}
_MAIN_KEYS = {
    "patients": ("id", "first_state"),
    "stays": ("id", "state", "start", "stop", "next_state", "outcome"),
    "events": ("id", "state", "time", "outcome"),
    "endpoints": ("id", "first_state", "state", "time", "status", "status_value"),
}
_ROW_KEYS = (
    *("status", "status_value", "origin", "end", "gap_state", "blank_state", "blank_outcome"),
    *("stop_is_length", "close_gaps"),
)
"""The keys, for rows that are not simply stays, that a layout shows in an expander."""

_FOLLOW_UP_KEYS = (
    *("start", "last_seen", "exit_state", "time_unit", "start_of_follow_up", "end_of_follow_up"),
    *("convert_to_days", "reset_origin", "zero_is_move", "drop_duplicates", "split_admissions"),
    "readmission_gap_days",
)
_OPTIONS: dict[str, Options] = {
    "time_unit": list(MINUTES_PER_UNIT),
    "measurement_timing": {
        "entry": "As known on entering a state",
        "changing": "Changing over time",
    },
}


def render_save_and_load(mapping: msvi.Mapping | None) -> None:
    """Render the menu that saves `mapping`, loads another or asks for a new suggestion."""
    with st.popover("Save or load"):
        st.caption("A mapping names columns and no patient, so it fits next month's export too.")
        if mapping:
            mapping = _add_reading_corrections(mapping)
            display.render_download("Save this mapping", "mapping.json", mapping, mapping.to_json)
        render_uploader("Load a saved mapping", _load_mapping)
        st.button("Suggest afresh", icon=":material/refresh:", on_click=_discard_mapping)


def render_mapping_form(
    table: Keyed[pd.DataFrame], draft: MappingDraft, cohort: msvi.Cohort | None
) -> None:
    """Render the controls that edit `draft`; `cohort` supplies the transitions to choose from."""
    form = SchemaForm(SchemaDraft(msvi.Mapping, draft.values))
    layout = form["layout"]
    other_keys = set(LAYOUT_KEYS[layout]) - set(_MAIN_KEYS[layout])
    with st.container(border=True, gap="xsmall"):
        with st.grid(3 if layout in ("patients", "events") else 4):
            st.selectbox(
                "One row is",
                LAYOUT_LABELS,
                format_func=LAYOUT_LABELS.__getitem__,
                **bind_value("layout", layout, get_workspace().choices.change_layout),
            )
            for key in _MAIN_KEYS[layout]:
                _render_key(key, table, draft, form)
        if layout == "patients":
            render_listed_states(table, draft)
        else:
            render_coded_states(table, draft, form)
        has_measurements = any(dtype.name == "measurements" for dtype in table.value.dtypes)
        if has_measurements or form["measurement_window_hours"]:
            _render_keys(["measurement_timing", "measurement_window_hours"], table, draft, form)
        render_filters(table, draft, cohort)
        with st.expander("Why these choices", type="compact"):
            st.markdown(format_bullets(draft.reasons))
        if row_keys := [key for key in _ROW_KEYS if key in other_keys]:
            with st.expander("Status columns, blanks and time between stays", type="compact"):
                _render_keys(row_keys, table, draft, form)
        with st.expander("Follow-up, transitions and other options", type="compact"):
            _render_keys([key for key in _FOLLOW_UP_KEYS if key in other_keys], table, draft, form)
            _render_transitions(form, cohort)
            _render_corrections(form)


def _render_keys(
    keys: list[str], table: Keyed[pd.DataFrame], draft: MappingDraft, form: SchemaForm
) -> None:
    """Render `keys` in a grid, with the checkboxes on a line beneath it."""
    grid, line = st.grid(4), st.container(horizontal=True)
    for key in keys:
        with line if msvi.Mapping.model_fields[key].annotation is bool else grid:
            _render_key(key, table, draft, form)


def _render_key(
    key: str, table: Keyed[pd.DataFrame], draft: MappingDraft, form: SchemaForm
) -> None:
    """Render the control of one key of the mapping."""
    hint = "None"
    if (required := PREREQUISITE_KEYS.get(key)) and not form[required]:
        hint = f"Needs {msvi.Mapping.model_fields[required].title}"
    if key in COLUMN_KEYS:
        form.render_select(key, table.value.columns, placeholder=hint)
    elif key in STATE_NAME_KEYS:
        render_state_name(draft, key, hint)
    elif key == "status_value":
        levels = steps.get_levels(table, form["status"]) if form["status"] else []
        form.render_select(key, levels, placeholder="1, yes or true" if levels else hint)
    elif key in _OPTIONS:
        form.render_select(key, _OPTIONS[key])
    elif msvi.Mapping.model_fields[key].annotation is bool:
        form.render_input(key)
    else:
        form.render_input(key, placeholder=hint)


def _render_transitions(form: SchemaForm, cohort: msvi.Cohort | None) -> None:
    selected = [msvi.Transition(*states) for states in form["transitions"]]
    observed = cohort and get_workspace().get_or_compute(
        "observed transitions", cohort, lambda: list_observed_transitions(cohort.stays)
    )
    st.multiselect(
        "Transitions to rank",
        list(dict.fromkeys([*(observed or ()), *selected])),
        placeholder="All that occur",
        **bind_value("transitions", selected, partial(form.values.__setitem__, "transitions")),
    )


def _render_corrections(form: SchemaForm) -> None:
    """Render the mapping's missing codes and types as entries that can be removed."""

    def keep_columns(key: str, columns: list[str]) -> None:
        form.values[key] = {column: form[key][column] for column in columns}

    grid = st.grid(2)
    for key in ("missing", "types"):
        labels = {
            column: f"{column}: {value if isinstance(value, str) else ', '.join(value)}"
            for column, value in form[key].items()
        }
        grid.multiselect(
            str(msvi.Mapping.model_fields[key].title),
            labels,
            format_func=labels.__getitem__,
            placeholder="None beyond those set on the Data page",
            **bind_value(f"corrections {key}", list(labels), partial(keep_columns, key)),
        )


def _add_reading_corrections(mapping: msvi.Mapping) -> msvi.Mapping:
    """Return `mapping` with the Data page's types and missing codes, for use on another export."""
    types: FieldValues = {}
    missing = {column: list(codes) for column, codes in mapping.missing.items()}
    for file in get_workspace().choices.files:
        types |= file.reading["types"]
        for column, codes in file.reading["missing"].items():
            missing[column] = list(dict.fromkeys([*missing.get(column, ()), *codes]))
    return mapping.replace(types=types | mapping.types, missing=missing)


def _load_mapping(uploads: list[Upload]) -> None:
    workspace, name = get_workspace(), uploads[0].name
    mapping = msvi.Mapping.from_json(uploads[0].data)
    workspace.save_checkpoint(f"{name} replaced the mapping.")
    draft = MappingDraft.from_mapping(mapping, f"This mapping comes from {name}.")
    if sentences := workspace.choices.replace_draft(draft):
        workspace.add_notice(sentences)


def _discard_mapping() -> None:
    workspace = get_workspace()
    workspace.save_checkpoint("A new suggestion replaced the mapping.")
    workspace.choices.replace_draft(None)
