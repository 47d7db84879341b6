"""Whether the predicted risks hold in patients that the model has not seen."""

from functools import partial

import streamlit as st

from msvi_core.output import risk_text
from msvi_core.output.charts.risk import plot_calibration
from msvi_core.output.risk_tables import tabulate_validation_metrics
from msvi_core.pipeline import Upload
from msvi_core.text import format_list
from pages.components import display, risk_steps
from pages.components.connection import get_workspace
from pages.components.inputs import (
    bind_attribute,
    bind_value,
    make_option_arguments,
    render_uploader,
)
from pages.components.risk_steps import RiskContext
from pages.components.text import escape_markdown, format_bullets
from pages.session.choices import FileChoice
from pages.session.risk_choices import RiskChoices

_DESIGNS = {
    "random": "Cross-validation",
    "groups": "Hold out each hospital or period",
    "external": "A second cohort",
}


def render_validation(context: RiskContext) -> None:
    """Render the choice of validation, and its findings, calibration plot and metrics."""
    with st.container():
        if context.cohort is None:
            st.caption("This is the validation saved with the model. Load a cohort to run another.")
        elif context.uses_saved_validation:
            st.caption(
                "The saved model was fitted to the loaded cohort, so this is the validation saved"
                " with it. Load another cohort to validate it externally."
            )
        elif not _render_inputs(context):
            return
    if (validation := risk_steps.get_validation(context)) is None:
        if context.uses_saved_validation:
            st.info(risk_text.NO_VALIDATION_NOTICE)
        return
    st.markdown(format_bullets(risk_text.describe_validation(validation)))
    display.render_chart(plot_calibration(validation), "calibration")
    display.render_table(tabulate_validation_metrics(validation))
    st.caption(
        "AUC is how well the risks order the patients: 0.5 is chance and 1 is perfect. The Brier"
        " score is the mean squared error, so lower is better. A calibration slope and an"
        " observed/expected ratio of 1 mean that the risks can be taken at face value. Intervals"
        " are 95%."
    )
    key = validation.metrics.to_json()
    with st.container(horizontal=True):
        display.render_table_download("Metrics", "validation.csv", key, validation.metrics)
        display.render_table_download("Calibration", "calibration.csv", key, validation.calibration)


def _render_inputs(context: RiskContext) -> bool:
    """Render the inputs, and return whether they are complete."""
    choices = get_workspace().get_view(RiskChoices)
    if context.is_loaded:
        st.caption(
            "The saved model is validated on the cohort of steps 1 and 2, as a second cohort."
        )
    else:
        st.pills(
            "Validate by",
            _DESIGNS,
            format_func=_DESIGNS.__getitem__,
            required=True,
            **bind_attribute(choices, "validation"),
        )
    groupings, scores = risk_steps.list_validation_variables(context)
    by, score = risk_steps.get_validation_variables(context)
    needs_groups = choices.validation == "groups" and not context.is_loaded
    inputs = [("score", "Compare with an existing score", scores, score)]
    if needs_groups or context.is_loaded:
        inputs.insert(0, ("by", "Hospital or period", groupings, by))
    with st.container(horizontal=True, gap="medium"):
        for field, label, options, value in inputs:
            st.selectbox(
                label,
                index=None,
                width=280,
                placeholder="Choose a variable",
                **make_option_arguments(options, filter(None, [value])),
                **bind_value(f"validation {field}", value, partial(setattr, choices, field)),
            )
    if choices.validation == "external" and not context.is_loaded:

        def set_files(uploads: list[Upload]) -> None:
            choices.second_cohort = [FileChoice(upload) for upload in uploads]

        render_uploader("The second cohort, with the same columns", set_files, multiple=True)
        st.caption(
            escape_markdown(
                format_list(f.upload.name for f in choices.second_cohort) or "No file yet."
            )
        )
        return bool(choices.second_cohort)
    if needs_groups and by is None:
        st.info(
            "Choose the variable that names the hospital or period. It must be one of step 2's."
        )
        return False
    return True
