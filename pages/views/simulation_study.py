"""The paper's simulation study, filling in as its replicates finish."""

from dataclasses import dataclass, field

import pandas as pd
import streamlit as st

from msvi_core import DataError
from msvi_core.output import charts, study_text, tables
from msvi_core.pipeline import Upload
from msvi_core.study import (
    METHODS,
    PAPER_SETTINGS,
    Design,
    compute_mean_losses,
    loss_table,
    run_study,
    simulate,
)
from pages.components import display, navigation
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.inputs import bind_value
from pages.components.jobs import run_cached_job
from pages.components.schema_form import SchemaForm
from pages.session.jobs import publish_partial
from pages.session.schema_draft import SchemaDraft

_MAIN_FIELDS = ("patients", "follow_up", "replicates")
_SWITCH_FIELDS = ("nonlinear", "interacting")
_REFRESH_SECONDS = 1.5


@dataclass
class _StudyInputs:
    design: SchemaDraft[Design] = field(default_factory=lambda: SchemaDraft(Design))


def render_study() -> None:
    """Render the design's form, and the losses of the replicates that have finished."""
    workspace = get_workspace()
    st.markdown(
        "Simulate cohorts in which the true effects are known, and see how close each method's"
        " ranking comes. The design is that of Alafchi et al. 2023; the coefficients are ours."
    )
    draft = workspace.get_view(_StudyInputs).design
    _render_form(draft)
    try:
        design = draft.build_schema()
    except DataError as error:
        render_error(error)
        return
    with st.container(horizontal=True):
        requested = st.button("Run the study", type="primary")
        if st.button("Open a simulated cohort", help="It replaces the data in step 1."):
            simulation = simulate(design)
            upload = Upload("simulated_cohort.csv", tables.encode_csv(simulation.table))
            workspace.save_checkpoint("A simulated cohort replaced your data.")
            workspace.choices.open_sample([upload], simulation.mapping)
            navigation.open_page("states")

    final_losses = run_cached_job(
        "study",
        design,
        lambda progress: run_study(design, progress=progress, watch=publish_partial),
        "Simulating",
        requested=requested,
        queued=True,
    )
    job = workspace.jobs.get_job("study", design)

    @st.fragment(run_every=_REFRESH_SECONDS if job and job.is_active else None)
    def render_latest_losses() -> None:
        losses = job.partial_value if job and final_losses is None else final_losses
        if losses is not None:
            _render_losses(design, losses, is_finished=final_losses is not None)

    render_latest_losses()


def _render_form(draft: SchemaDraft[Design]) -> None:
    form = SchemaForm(draft)
    preset = next((name for name in PAPER_SETTINGS if _is_preset(draft, name)), None)

    def apply_preset(name: str | None) -> None:
        if name:
            draft.values = PAPER_SETTINGS[name].to_dict() | {"replicates": draft["replicates"]}

    with st.grid(4):
        st.selectbox(
            "The paper's settings",
            PAPER_SETTINGS,
            placeholder="Your own",
            **bind_value("preset", preset, apply_preset),
        )
        for name in _MAIN_FIELDS:
            form.render_input(name)
    with st.expander("Variables, effects, methods and seed"):
        with st.grid(4):
            for name in Design.model_fields:
                if name not in (*_MAIN_FIELDS, *_SWITCH_FIELDS, "methods"):
                    form.render_input(name)
        with st.container(horizontal=True, gap="medium"):
            for name in _SWITCH_FIELDS:
                form.render_input(name)
        labels = {key: method.label for key, method in METHODS.items()}
        form.render_multiselect("methods", labels, help=None, wrap=True)


def _is_preset(draft: SchemaDraft[Design], name: str) -> bool:
    preset = PAPER_SETTINGS[name]
    try:
        return preset == draft.build_schema().replace(replicates=preset.replicates)
    except DataError:
        return False


def _render_losses(design: Design, losses: pd.DataFrame, is_finished: bool) -> None:
    if is_finished:
        st.markdown(study_text.conclude_study(losses))
    else:
        st.caption("These are the results so far.")
    figure = charts.plot_losses(compute_mean_losses(losses), study_text.describe_design(design))
    display.render_chart(figure, "losses")
    st.subheader("Mean ranking loss, with its Monte Carlo error")
    table = loss_table(losses)
    st.table(table, hide_index=True)  # it wraps the long headings, which are not users' text
    with st.container(horizontal=True):
        key = design, len(losses)
        display.render_table_download("This table", "loss-table.csv", key, table)
        display.render_table_download("Every replicate", "losses.csv", key, losses)
