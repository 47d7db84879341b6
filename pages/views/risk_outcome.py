"""The variables that matter for an outcome, and the paths by which they do."""

from functools import partial

import streamlit as st

from msvi_core.methods.risk.storage import serialize_risk_model
from msvi_core.output import risk_text
from msvi_core.output.charts.risk import plot_outcome_ranking, plot_path_differences
from msvi_core.output.risk_tables import tabulate_outcome_ranking
from pages.components import display, navigation, risk_steps
from pages.components.risk_steps import RiskContext
from pages.components.text import escape_markdown, format_bullets

_LEADING_SENTENCES = 3


def render_outcome(context: RiskContext) -> None:
    """Render the outcome ranking, the differences by path, and the downloads."""
    if context.cohort is None:
        st.info(
            "A saved model holds no patients to rank the variables on. Use the Patient tab, or load"
            " a cohort."
        )
        navigation.render_link("data")
        return
    if (risk := risk_steps.get_outcome_ranking(context)) is None:
        return
    st.markdown(format_bullets(risk_text.describe_outcome_ranking(risk, _LEADING_SENTENCES)))
    st.caption(risk_text.ASSOCIATION_NOTICE)
    calibration_slot = st.container()
    display.render_chart(plot_outcome_ranking(risk), "outcome ranking")
    display.render_chart(plot_path_differences(risk), "path differences")

    if (panel := display.render_panel("Every variable", "outcome table")).open:
        with panel:
            variables = list(risk.ranking.loc[risk.ranking["evidence"] != "none", "variable"])
            for variable in variables[_LEADING_SENTENCES:]:
                st.markdown(escape_markdown(risk_text.describe_risk_difference(risk, variable)))
            display.render_table(tabulate_outcome_ranking(risk))
    with calibration_slot:
        risk = risk.with_validation(risk_steps.render_calibration(context))
    key = context.model.key, context.cohort.key, context.outcome
    with st.container(horizontal=True):
        display.render_table_download(
            "Outcome ranking", "outcome_importance.csv", key, risk.ranking
        )
        display.render_download(
            "Save the model",
            "risk_model.json",
            (key, risk_text.summarise_calibration(risk.validation)),
            partial(serialize_risk_model, risk.model),
            help="It holds no patient's row, and opens here, in Python and in `msvi predict`.",
        )
