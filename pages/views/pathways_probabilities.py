"""State probabilities over time and at a chosen time, for all patients or by subgroup."""

from dataclasses import dataclass

import pandas as pd
import streamlit as st

from msvi_core import Cohort, state_probabilities
from msvi_core.output import charts
from msvi_core.output.pathway_tables import tabulate_probabilities_by_group
from pages.components import display
from pages.components.censoring import confirm_censoring
from pages.components.connection import get_workspace
from pages.components.inputs import bind_attribute
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.components.subgroups import get_subgroup_options

_ALL_PATIENTS = "\0"  # no variable has this name
_USUAL_HORIZON_DAYS = 28.0


@dataclass
class _ProbabilityView:
    time: float | None = None


def render_probabilities(cohort: Keyed[Cohort]) -> None:
    """Render the probability of being in each state, as a chart over time and a table."""
    if not confirm_censoring(cohort):
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        options = {_ALL_PATIENTS: "All patients together"} | get_subgroup_options(cohort)
        variable = display.select_option("Split by", options, "probability subgroups")
        by, states = None if variable == _ALL_PATIENTS else variable, cohort.value.states
        if by is not None:
            ordered = dict.fromkeys([*cohort.value.final_states, *states])
            state = display.select_option("State", {name: name for name in ordered}, "state")
    curves = _estimate_probabilities("probabilities", cohort, by)
    if curves is None:
        return
    if by is None:
        figure = charts.plot_state_probabilities(cohort.value, curves)
    else:
        figure = charts.plot_subgroup_probabilities(cohort.value, curves, state, by)
    display.render_chart(figure, "probabilities")

    default_time = float(curves["time"].median())
    if (
        cohort.value.time_unit == "days"
        and default_time / 10 < _USUAL_HORIZON_DAYS <= 2 * default_time
    ):
        default_time = _USUAL_HORIZON_DAYS
    time = st.number_input(
        f"At time ({cohort.value.time_unit})",
        min_value=0.0,
        value=None,
        step=1.0,
        format="%g",
        placeholder=f"{default_time:g}",
        width=200,
        **bind_attribute(get_workspace().get_view(_ProbabilityView), "time"),
    )
    time = default_time if time is None else time
    if (at_time := _estimate_probabilities("probabilities at", cohort, by, time)) is not None:
        display.render_table(tabulate_probabilities_by_group(at_time))
        st.caption(
            f"The probability of being in each state at time {time:g}, with its 95% interval. There"
            " is no estimate past the end of follow-up."
        )
    downloaded = curves if by is None else curves.assign(subgroups_of=by)
    display.render_table_download(
        "Probabilities", "probabilities.csv", (cohort.key, by), downloaded
    )


def _estimate_probabilities(
    job_name: str, cohort: Keyed[Cohort], by: str | None, time: float | None = None
) -> pd.DataFrame | None:
    return run_cached_job(
        job_name,
        (cohort.key, by, time),
        lambda _: state_probabilities(cohort.value, time, by=by, censoring_confirmed=True),
        "Estimating",
    )
