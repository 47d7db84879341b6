"""Robustness: whether the findings hold under other methods, the other clock, or in subgroups."""

from dataclasses import dataclass

import streamlit as st

from msvi_core.settings import CHOICES
from pages.components import display, steps
from pages.components.connection import get_workspace
from pages.components.inputs import bind_attribute, render_button
from pages.components.subgroups import get_subgroup_options
from pages.views.robustness_results import Check, Kind, render_check

KIND_DESCRIPTIONS: dict[Kind, str] = {
    "Subgroups": "The clear variables' hazard ratios within each hospital, wave or other group.",
    "Methods": "The default and the paper's nine combinations of learner and risk index.",
    "Clocks": "Time counted from entering each state, and from the patient's start.",
}


@dataclass
class RobustnessView:
    """Which comparison is shown."""

    kind: Kind = "Subgroups"


display.render_heading("Check that the findings hold")
cohort, _ = steps.require_cohort()
result = steps.require_result(cohort)
view = get_workspace().get_view(RobustnessView)

with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
    st.segmented_control(
        "Compare", KIND_DESCRIPTIONS, required=True, **bind_attribute(view, "kind")
    )
    detail, obstacle = "", None
    if view.kind == "Methods":
        labels = {name: CHOICES["measure"][name].label for name in ("published", "held_out")}
        detail = display.select_option("Measure of the paper's nine", labels, "measure")
    elif view.kind == "Subgroups":
        detail = display.select_option("Subgroups of", get_subgroup_options(cohort), "subgroups")
        obstacle = None if detail else "No variable has few enough levels to form subgroups."
    requested = render_button("Run the comparison", obstacle, type="primary")
st.caption(obstacle or KIND_DESCRIPTIONS[view.kind])
if not obstacle:
    render_check(cohort.value, result, Check(view.kind, detail), requested)
