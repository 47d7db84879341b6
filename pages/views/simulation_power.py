"""Power analysis: how often an effect simulated in the user's cohort would be clear."""

from dataclasses import dataclass
from functools import partial

import streamlit as st

from msvi_core.output import charts, study_text
from msvi_core.output.labels import Labels
from msvi_core.study import power
from pages.components import display, steps
from pages.components.connection import get_workspace
from pages.components.inputs import bind_attribute
from pages.components.jobs import run_cached_job
from pages.components.text import escape_markdown


@dataclass
class _PowerInputs:
    hazard_ratio: float = 1.5
    replicate_count: int = 20


def render_power() -> None:
    """Render the inputs of a power analysis, and its result."""
    st.markdown(
        "Simulate an effect among your own variables, follow-up and events, and see how often each"
        " transition would show it as clear."
    )
    cohort, _ = steps.require_cohort()
    inputs, settings = get_workspace().get_view(_PowerInputs), steps.require_settings()
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        st.number_input(
            "Hazard ratio",
            0.01,
            100.0,
            step=0.1,
            width=160,
            help="Yes against no, or the upper against the lower quartile.",
            **bind_attribute(inputs, "hazard_ratio"),
        )
        labels = Labels(cohort.value.labels)
        options = {"": "Each of my variables in turn"} | {
            name: labels.get_label(name) for name in cohort.value.variables
        }
        variable = (
            display.select_option("Variable with the effect", options, "power variable") or None
        )
        st.number_input(
            "Replicates", 1, 1000, step=10, width=160, **bind_attribute(inputs, "replicate_count")
        )
        requested = st.button("Estimate", type="primary")
    st.caption(f"Method: {settings.label}.")
    key = cohort.key, settings, inputs.hazard_ratio, variable, inputs.replicate_count
    estimate = partial(
        power,
        cohort.value,
        inputs.hazard_ratio,
        variable,
        settings=settings,
        replicates=inputs.replicate_count,
    )
    table = run_cached_job(
        "power",
        key,
        lambda progress: estimate(progress=progress),
        "Simulating the effect",
        requested=requested,
        queued=True,
    )
    if table is not None:
        st.markdown(escape_markdown(study_text.conclude_power(table)))
        provenance = study_text.describe_power_design(table, settings)
        display.render_chart(charts.plot_power(cohort.value, table, provenance), "power")
        display.render_table(study_text.tabulate_power(table))
        display.render_table_download("This table", "power.csv", key, table)
