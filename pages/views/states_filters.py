"""Eligibility: a line of controls for each filter, with the patients that it removes."""

from functools import partial

import pandas as pd
import streamlit as st

from msvi_core import Cohort, Filter
from msvi_core.data.mapping import COMPARISON_OPERATORS, OPERATOR_LABELS
from msvi_core.text import format_count
from pages.components import steps
from pages.components.connection import get_workspace
from pages.components.inputs import bind_value
from pages.components.schema_form import SchemaForm
from pages.components.steps import Keyed
from pages.session.mapping_draft import MappingDraft
from pages.session.schema_draft import FieldValues, SchemaDraft

_SCOPE_LABELS = {"patients": "Patients", "rows": "Rows"}


def render_filters(table: Keyed[pd.DataFrame], draft: MappingDraft, cohort: Cohort | None) -> None:
    """Render the filters of `draft`; `cohort` supplies their counts."""
    filters: list[FieldValues] = draft.values.setdefault("filters", [])
    counts = [step for step in cohort.accounting.steps if step.kind == "filter"] if cohort else []
    for index, condition in enumerate(filters):
        form = SchemaForm(SchemaDraft(Filter, condition), str(index))
        _render_condition(table, form, index)
        with st.container(horizontal=True, vertical_alignment="center"):
            summary = "Not applied yet."
            if index < len(counts):
                summary = (
                    f"Removes {format_count(counts[index].patient_count, 'patient')} and"
                    f" {format_count(counts[index].row_count, 'row')}."
                )
            st.caption(summary)
            if form["operator"] not in ("present", "missing"):
                form.render_input("keep_missing")
            st.button(
                "Remove",
                f"remove filter {index}",
                on_click=_remove_filter,
                args=(filters, index),
                icon=":material/close:",
                type="tertiary",
            )
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Add an eligibility condition",
            on_click=lambda: filters.append({}),
            icon=":material/filter_alt:",
            type="tertiary",
        )
        st.caption("Such as an age of at least 18, or one wave. Each is counted in the flow chart.")


def _render_condition(table: Keyed[pd.DataFrame], form: SchemaForm, index: int) -> None:
    """Render the column, operator, values and scope of one filter."""

    def set_field(name: str, value: str | None) -> None:
        keeps_values = name == "operator" and any(
            value in group and form["operator"] in group
            for group in (COMPARISON_OPERATORS, ("in", "not_in"))
        )
        form.values.update({name: value} | ({} if keeps_values else {"values": []}))

    def bind_field(name: str) -> FieldValues:
        return bind_value(f"Filter{index}-{name}", form[name], partial(set_field, name))

    def set_limit(text: str) -> None:
        form.values["values"] = [text.strip()] if text.strip() else []

    cells = st.columns([4, 3, 4, 2.6], gap="xsmall")
    with cells[0]:
        columns = table.value.columns
        label = "And if" if index else "Analyse only if"
        form.render_select("column", columns, label=label, help=None, **bind_field("column"))
    with cells[1]:
        labels = {str(operator): label for operator, label in OPERATOR_LABELS.items()}
        form.render_select("operator", labels, help=None, **bind_field("operator"))
    with cells[2]:
        if form["operator"] in COMPARISON_OPERATORS:
            limit = next(iter(form["values"]), "")
            binding = bind_value(f"filter limit {index}", limit, set_limit)
            st.text_input("Limit", placeholder="18, or 2024-03-01", **binding)
        elif form["operator"] in ("in", "not_in"):
            levels = steps.get_levels(table, form["column"]) if form["column"] else []
            form.render_multiselect("values", levels, help=None)
    with cells[3]:
        form.render_select("scope", _SCOPE_LABELS)


def _remove_filter(filters: list[FieldValues], index: int) -> None:
    get_workspace().save_checkpoint("An eligibility condition was removed.")
    del filters[index]
