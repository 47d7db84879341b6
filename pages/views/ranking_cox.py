"""The Cox tab: a paper's Table 2, with the user's variables, confounders, levels and units."""

from functools import partial

import pandas as pd
import streamlit as st

from msvi_core import Cohort, CoxOptions, Result, cox_companion
from msvi_core.methods.cox import CAVEAT
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.output import charts
from msvi_core.output.cox_tables import build_hazard_ratio_table
from msvi_core.output.cox_text import describe_adjustment
from msvi_core.output.exports import Analysis
from msvi_core.output.labels import Labels
from msvi_core.output.masking import find_rare_levels, mask_cox_levels, suppress_level_counts
from msvi_core.output.tables import encode_csv
from msvi_core.result import select_transition_rows
from pages.components import display
from pages.components.connection import get_workspace
from pages.components.inputs import bind_value, make_option_arguments
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.components.text import escape_markdown
from pages.session.schema_draft import SchemaDraft
from pages.views.ranking_variable import open_variable

_MAX_SCALE_CONTROLS = 40
_MIN_INCREMENT = 1e-6


def render_cox(analysis: Keyed[Analysis]) -> None:
    """Render the controls of Table 2, and the selected transition's forest plot and table."""
    result, draft = analysis.value.result, get_workspace().choices.table2
    cohort = add_history_variables(analysis.value.cohort, result.settings)
    transition = display.select_transition(cohort.transitions)
    with st.expander("Choose variables, confounders, reference levels and units"):
        _render_model_controls(draft, cohort)
        _render_scale_controls(draft, cohort, result)
    options = draft.build_schema()
    key = analysis.value.cohort, result.settings, options
    work = partial(cox_companion, analysis.value.cohort, result, None, options=options)
    cox = run_cached_job("cox", key, work, "Fitting Cox models", queued=True)
    if cox is None:
        return
    model = select_transition_rows(cox.models, transition).iloc[0]
    if model["fitted"]:
        provenance = describe_adjustment(model, result.settings, Labels(cohort.labels))
        figure = charts.plot_hazard_ratios(cohort, cox.hazard_ratios, transition, provenance)
        display.render_chart(figure, "forest", open_variable)
        if model["note"]:
            st.info(escape_markdown(model["note"]))
        ratios = select_transition_rows(cox.hazard_ratios, transition)
        columns = build_hazard_ratio_table(ratios, cohort).printed_columns
        cells = {column.printed_heading: column.format_cells() for column in columns}
        display.render_table(pd.DataFrame(cells))
        st.caption(CAVEAT)
    else:
        st.warning(escape_markdown(model["note"]), title="No Cox model for this transition")

    def encode_ratios() -> bytes:
        masked = mask_cox_levels(cox.hazard_ratios, find_rare_levels(cohort))
        return encode_csv(suppress_level_counts(masked))

    label = "Hazard ratios of all transitions"
    display.render_download(label, "hazard-ratios.csv", analysis.key, encode_ratios)


def _render_model_controls(draft: SchemaDraft[CoxOptions], cohort: Cohort) -> None:
    labels = Labels(cohort.labels)
    names = {str(name): labels.get_label(str(name)) for name in cohort.variables}
    controls = {
        "variables": ("Variables to list", "Every clear variable"),
        "adjust_for": ("Adjust each for", "As in the ranking"),
    }
    for column, (field, (label, placeholder)) in zip(st.columns(2), controls.items(), strict=True):
        selected = list(draft[field] or ())
        write = partial(_set_names, draft, field)
        column.multiselect(
            label,
            placeholder=placeholder,
            **make_option_arguments(names, selected),
            **bind_value(f"table2 {field}", selected, write),
        )


def _render_scale_controls(draft: SchemaDraft[CoxOptions], cohort: Cohort, result: Result) -> None:
    """Render a reference level or an increment for each listed variable."""
    clear = result.importance.loc[result.importance["evidence"] == "clear", "variable"]
    listed = [
        name for name in dict.fromkeys(draft["variables"] or clear) if name in cohort.variables
    ]
    names = listed[:_MAX_SCALE_CONTROLS]
    categories = [name for name in names if cohort.variables[name].dtype == "category"]
    # A choice whose control is gone could neither be seen nor corrected.
    draft.values["reference_levels"] = levels = {
        name: level
        for name, level in draft["reference_levels"].items()
        if name in categories and level in cohort.variables[name].cat.categories
    }
    draft.values["increments"] = increments = {
        name: value
        for name, value in draft["increments"].items()
        if name in names and name not in categories
    }
    labels = Labels(cohort.labels)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for name in names:
            heading = escape_markdown(labels.get_heading(name))
            field, value = (
                ("reference_levels", levels) if name in categories else ("increments", increments)
            )
            binding = bind_value(
                f"{field} {name}", value.get(name), partial(_set_entry, draft, field, name)
            )
            if name in categories:
                options = list(cohort.variables[name].cat.categories)
                st.selectbox(
                    f"{heading}: reference level",
                    options,
                    index=None,
                    placeholder="Automatic",
                    width=220,
                    **binding,
                )
            else:
                st.number_input(
                    f"{heading}: ratio per",
                    min_value=_MIN_INCREMENT,
                    value=None,
                    step=1.0,
                    format="%g",
                    placeholder="Automatic",
                    width=220,
                    **binding,
                )


def _set_names(draft: SchemaDraft[CoxOptions], field: str, names: list[str]) -> None:
    draft.values[field] = names or None


def _set_entry(draft: SchemaDraft[CoxOptions], field: str, name: str, value: object) -> None:
    entries = draft[field] | {name: value}
    draft.values[field] = {key: entry for key, entry in entries.items() if entry is not None}
