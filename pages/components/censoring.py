"""The question that must come before any probability: were the censored patients discharged?"""

import streamlit as st

from msvi_core import Cohort
from msvi_core.methods.censoring import is_discharge_censored
from pages.components import navigation
from pages.components.connection import get_workspace
from pages.components.inputs import bind_attribute
from pages.components.steps import Keyed


def confirm_censoring(cohort: Keyed[Cohort]) -> bool:
    """Return whether probabilities may be shown, asking the user where that is in doubt."""
    workspace = get_workspace()
    if not workspace.get_or_compute(
        "discharge censored", cohort.key, lambda: is_discharge_censored(cohort.value)
    ):
        return True
    with st.container(border=True):
        st.warning(
            "Many patients' follow-up ends early, and no state says that they left alive. If they"
            " were discharged, probabilities would treat them as still in hospital, and mortality"
            " could come out twice too high. The rankings are not affected.",
            title="Were these patients discharged?",
        )
        navigation.render_link("states", "Yes: add discharge as a final state")
        return st.checkbox(
            "No: they were still at risk when follow-up ended, so show probabilities",
            **bind_attribute(workspace.choices, "censoring_confirmed"),
        )
