"""Risk: what drives an outcome and by which path, one patient's course, and whether it holds."""

from dataclasses import replace
from functools import partial

import streamlit as st

import msvi_core as msvi
from msvi_core.methods.risk.outcome import OutcomeMeasure
from msvi_core.pipeline import Upload
from pages.components import display, risk_steps, steps
from pages.components.censoring import confirm_censoring
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.inputs import bind_value, render_uploader
from pages.components.steps import Keyed
from pages.components.text import escape_markdown
from pages.session.risk_choices import RiskChoices, list_outcomes
from pages.views.risk_outcome import render_outcome
from pages.views.risk_patient import render_patient
from pages.views.risk_validation import render_validation

workspace = get_workspace()
choices = workspace.get_view(RiskChoices)
if (saved := workspace.choices.saved_analysis) and saved.risk:
    choices.apply_saved_options(saved.risk)


def open_saved_model(uploads: list[Upload]) -> None:
    """Use an uploaded model instead of the cohort's, if it is valid."""
    load_saved_model(uploads[0])
    choices.saved_model = uploads[0]


def load_saved_model(upload: Upload) -> Keyed[msvi.RiskModel]:
    """Return the model in `upload`."""
    load = partial(msvi.load_risk_model, upload.data)
    return Keyed(workspace.get_or_compute("saved model", upload.sha256, load), upload.sha256)


def find_cohort() -> Keyed[msvi.Cohort] | None:
    """Return the cohort if there is a complete one; a saved model is usable without it."""
    table = steps.get_table()
    draft = steps.get_draft(table) if table else None
    state = steps.get_mapping(table, draft) if table and draft else None
    cohort = (
        steps.get_cohort(table, state.mapping) if table and state and not state.is_blocked else None
    )
    return cohort if cohort and confirm_censoring(cohort) else None


def render_outcome_inputs(model: msvi.RiskModel) -> None:
    """Render the choice of the outcome and its horizon."""
    default = replace(choices, horizon=None).get_outcome(model)

    def format_option(option: tuple[str, OutcomeMeasure]) -> str:
        state, measure = option
        if measure == "time":
            return f"{model.time_unit.capitalize()} in {state}"
        return f"Ever in {state}" if state in model.process.hazards else state

    def set_outcome(option: tuple[str, OutcomeMeasure]) -> None:
        choices.state, choices.measure = option

    horizon = float(default.horizon if choices.horizon is None else choices.horizon)
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        st.selectbox(
            "Outcome",
            list_outcomes(model),
            format_func=format_option,
            width=280,
            **bind_value("risk outcome", (default.state, default.measure), set_outcome),
        )
        st.number_input(
            "Horizon",
            min_value=0.0,
            step=1.0,
            format="%g",
            width=160,
            help="Counted from the start of follow-up; on the Patient tab, from now.",
            **bind_value("risk horizon", horizon, partial(setattr, choices, "horizon")),
        )
        st.text(model.time_unit)


with display.render_heading("From hazards to risk"), st.popover("Open a saved model"):
    render_uploader("risk_model.json", open_saved_model)

if choices.saved_model:
    model: Keyed[msvi.RiskModel] | None = load_saved_model(choices.saved_model)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.info(f"Using the saved model {escape_markdown(choices.saved_model.name)}.")
        st.button("Close the saved model", on_click=setattr, args=(choices, "saved_model", None))
    with st.container():
        cohort = find_cohort()
else:
    cohort, _ = steps.require_cohort()
    result = steps.require_result(cohort)
    with st.container():
        model = risk_steps.get_fitted_model(cohort, result) if confirm_censoring(cohort) else None
if model is None:
    st.stop()

render_outcome_inputs(model.value)
try:
    outcome = choices.get_outcome(model.value)
    model.value.check_outcome(outcome)
except msvi.DataError as error:
    render_error(error)
    st.stop()

context = risk_steps.RiskContext(model, outcome, cohort, choices.saved_model is not None)
renderers = {"Outcome": render_outcome, "Patient": render_patient, "Validation": render_validation}
display.render_tabs(
    "risk", {label: partial(render, context) for label, render in renderers.items()}
)
