"""What goes into the output files: Table 1's options, and the work done on other pages."""

from functools import partial
from typing import NamedTuple

import pandas as pd
import streamlit as st

import msvi_core as msvi
from msvi_core.methods.baseline import check_baseline_options, list_baseline_groupings
from msvi_core.methods.cox.specification import validate_options
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.output.analysis_bundle import compute_risk
from msvi_core.output.cohort_tables import build_baseline_table
from msvi_core.output.exports import Analysis
from msvi_core.output.labels import Labels
from msvi_core.output.saved import RiskOptions, SavedAnalysis
from msvi_core.progress import Progress
from msvi_core.risk.analysis import RiskAnalysis
from pages.components import display, risk_steps, steps
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.jobs import run_cached_job
from pages.components.schema_form import SchemaForm
from pages.components.steps import Keyed
from pages.views.robustness_results import list_comparisons


class _Outcome(NamedTuple):
    """An outcome ranking, if the cohort supports one, with the options that repeat it."""

    options: RiskOptions
    risk: RiskAnalysis | None

    @property
    def validation(self) -> msvi.RiskValidation | None:
        return self.risk.validation if self.risk else None


def render_table1_options(cohort: Keyed[msvi.Cohort]) -> None:
    """Render the choice of Table 1's rows and columns."""
    workspace, labels = get_workspace(), Labels(cohort.value.labels)
    groupings = workspace.get_or_compute(
        "table 1 groupings", cohort.key, lambda: list_baseline_groupings(cohort.value)
    )
    st.subheader("Table 1")
    form = SchemaForm(workspace.choices.table1)
    rows_column, groups_column = st.columns([2, 1])
    with rows_column:
        options = {name: labels.get_label(name) for name in cohort.value.variables}
        form.render_multiselect("variables", options, placeholder="The leading variables")
    with groups_column:
        options = {name: labels.get_label(name) for name in groupings}
        form.render_select("group_by", options, placeholder="By outcome")


def render_table1_preview(analysis: Analysis) -> None:
    """Render Table 1 as the files will print it."""
    table = build_baseline_table(analysis.table1, analysis.labels, analysis.saved.table1.group_by)
    headings = [column.printed_heading for column in table.printed_columns]
    rows = [
        ["\N{EM SPACE}" * row.is_indented + row.cells[0], *row.cells[1:]]
        + [""] * (len(headings) - len(row.cells))
        for row in table.iter_printed_rows()
    ]
    display.render_table(pd.DataFrame(rows, columns=headings))
    st.caption(table.note)


def get_complete_analysis(
    cohort: Keyed[msvi.Cohort], mapping: msvi.Mapping, result: Keyed[msvi.Result]
) -> Keyed[Analysis] | None:
    """Return the analysis to export, or None after rendering what prevents it."""
    analysis = steps.get_analysis(cohort, mapping, result)
    saved = analysis.value.saved
    try:
        check_baseline_options(cohort.value, saved.table1.variables, saved.table1.group_by)
    except msvi.DataError as error:
        render_error(error)
        return None
    try:
        validate_options(add_history_variables(cohort.value, saved.settings), saved.table2)
    except msvi.DataError as error:
        render_error(error)
        st.button("Use the default Table 2", on_click=get_workspace().choices.table2.values.clear)
        return None
    if (outcome := _get_outcome(analysis.value, cohort, result)) is None:
        return None
    saved, comparisons = saved.replace(risk=outcome.options), list_comparisons(result)
    key = result.key, saved, [id(item) for item in (*comparisons, outcome.validation)]
    complete = get_workspace().get_or_compute(
        "complete analysis",
        key,
        lambda: Analysis(cohort.value, result.value, saved, comparisons, outcome.risk),
    )
    return Keyed(complete, key)


def render_omissions(analysis: Analysis) -> None:
    """Say which optional parts the files lack, and which page adds each."""
    omissions = []
    if analysis.risk_analysis is None:
        omissions.append("the outcome ranking and its validation (Risk page)")
    elif analysis.risk_analysis.validation is None:
        omissions.append("the validation of the risks (Risk page)")
    if not analysis.comparisons:
        omissions.append("robustness checks (Robustness page)")
    if omissions:
        st.caption(f"Not run, so not in the files: {'; '.join(omissions)}.")


def _get_outcome(
    analysis: Analysis, cohort: Keyed[msvi.Cohort], result: Keyed[msvi.Result]
) -> _Outcome | None:
    """Return the Risk page's outcome, else the saved or default one; None until it is ready."""
    if risk_steps.has_fitted_model(result) and analysis.shows_probabilities:
        risk = risk_steps.get_current_risk(cohort, result)
        return _Outcome(RiskOptions.from_risk_analysis(risk), risk) if risk else None
    repeated = get_workspace().choices.saved_analysis
    saved = analysis.saved.replace(risk=repeated.risk if repeated else RiskOptions())
    return run_cached_job(
        "report outcome",
        (result.key, saved.risk, saved.censoring_confirmed),
        partial(_compute_outcome, cohort.value, result.value, saved),
        "Ranking for the outcome",
        queued=True,
    )


def _compute_outcome(
    cohort: msvi.Cohort, result: msvi.Result, saved: SavedAnalysis, progress: Progress
) -> _Outcome:
    try:
        return _Outcome(saved.risk, compute_risk(cohort, result, saved, progress))
    except msvi.DataError:  # A saved outcome that no longer fits must not block every download.
        default = saved.replace(risk=RiskOptions())
        return _Outcome(default.risk, compute_risk(cohort, result, default, progress))
