"""The output files of an analysis, for Python, the command line and the dashboard alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msvi_core.data.cohort import Cohort
from msvi_core.errors import DataError
from msvi_core.methods.cox import CoxOptions
from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.methods.risk.storage import serialize_risk_model
from msvi_core.methods.risk_indices import risk_indices
from msvi_core.methods.workload import MIN_ROWS_FOR_THREADS
from msvi_core.output.analysis_bundle import Analysis
from msvi_core.output.directory import write_files
from msvi_core.output.saved import RiskOptions, SavedAnalysis, Table1Options, hash_result_tables
from msvi_core.output.tables import encode_csv
from msvi_core.parallel import run_tasks, start_workers
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import Result
from msvi_core.robustness import Comparison

__all__ = ["EXPORTS", "Analysis", "Export", "export_all", "write_files", "write_results"]


class Export(NamedTuple):
    """One output file. A `patient_level` file holds ids, and must be protected like the data."""

    title: str
    description: str
    patient_level: bool
    render: Callable[[Analysis], bytes]
    is_available: Callable[[Analysis], bool] = lambda analysis: True


# Plotly, openpyxl and python-docx are slow to import, so each renderer is imported on first use.
def _render_report(analysis: Analysis) -> bytes:
    from msvi_core.output.document import html, outlines

    return html.render_html(outlines.build_report(analysis))


def _render_manuscript(analysis: Analysis) -> bytes:
    from msvi_core.output.document import outlines, word

    return word.render_word(outlines.build_manuscript(analysis))


def _render_workbook(analysis: Analysis) -> bytes:
    from msvi_core.output.document import excel, outlines

    return excel.render_workbook(outlines.build_workbook(analysis))


def _render_saved_analysis(analysis: Analysis) -> bytes:
    result = analysis.result
    fields = {"settings": result.settings, "tables_sha256": hash_result_tables(result)}
    return analysis.saved.replace(**fields).to_json().encode()


def _has_risk(analysis: Analysis) -> bool:
    return analysis.risk is not None


def _render_outcome_importance(analysis: Analysis) -> bytes:
    assert analysis.risk is not None
    return encode_csv(analysis.risk.ranking)


def _render_risk_model(analysis: Analysis) -> bytes:
    assert analysis.risk is not None
    return serialize_risk_model(analysis.risk.model)


def _render_residuals(analysis: Analysis) -> bytes:
    settings = analysis.result.settings
    return encode_csv(risk_indices(analysis.cohort, settings.clock, settings.strata))


EXPORTS: dict[str, Export] = {
    "report.html": Export(
        "Report",
        "A one-page summary, then every chart and table. It opens offline and prints on A4.",
        False,
        _render_report,
    ),
    "manuscript.docx": Export(
        "Word file",
        "The methods text, flow chart, Table 1, Table 2 and rankings, all editable.",
        False,
        _render_manuscript,
    ),
    "results.xlsx": Export(
        "Workbook", "Every table in full, with unrounded numbers.", False, _render_workbook
    ),
    "importance.csv": Export(
        "Rankings",
        "Every variable of every transition, for other software.",
        False,
        lambda analysis: encode_csv(analysis.masked_result.importance),
    ),
    "transitions.csv": Export(
        "Verdicts",
        "Each transition's events, held-out concordance and verdict.",
        False,
        lambda analysis: encode_csv(analysis.masked_result.transitions),
    ),
    "outcome_importance.csv": Export(
        "Outcome ranking",
        "Each variable's importance for the outcome, and its risk difference by path.",
        False,
        _render_outcome_importance,
        _has_risk,
    ),
    "risk_model.json": Export(
        "Risk model",
        "The fitted model, to predict new patients' risks.",
        False,
        _render_risk_model,
        _has_risk,
    ),
    "analysis.json": Export(
        "Saved analysis",
        "Every choice. Load it with the data to get the same tables again.",
        False,
        _render_saved_analysis,
    ),
    "problems.csv": Export(
        "Problem rows",
        "Each row that was set aside or read in an unusual way, and why.",
        True,
        lambda analysis: encode_csv(analysis.cohort.problems),
    ),
    "residuals.csv": Export(
        "Residuals", "The three risk indices of each stay and transition.", True, _render_residuals
    ),
}
"""Every output file, by its name."""

# The caller takes the first, and so a worker gets the report, whose imports it may have done.
_DOCUMENT_NAMES = ("results.xlsx", "report.html", "manuscript.docx")
_REPORT_MODULES = (
    "lifelines",
    "msvi_core.output.document.html",
    "msvi_core.output.document.outlines",
)
_DOCUMENT_SECONDS = 4


def prepare_export(cohort: Cohort) -> None:
    """Let an idle worker do the report's imports, ahead of `export_all`."""
    start_workers(_estimate_document_seconds(cohort), _REPORT_MODULES)


def _estimate_document_seconds(cohort: Cohort) -> float:
    """Return the time that workers could share: none if `cohort` is too large to copy to them."""
    return _DOCUMENT_SECONDS if len(cohort.pieces) < MIN_ROWS_FOR_THREADS else 0


def export_all(analysis: Analysis, progress: Progress = ignore_progress) -> dict[str, bytes]:
    """Render every output file in memory.

    Parameters
    ----------
    analysis : Analysis
    progress : callable, optional
        Called as `progress(fraction, file_name)`.

    Returns
    -------
    dict of str to bytes
        The contents of each of `EXPORTS` that applies, by file name; `write_files` takes it.
    """
    names = [name for name, export in EXPORTS.items() if export.is_available(analysis)]
    analysis.compute_shared_tables()
    documents = run_tasks(
        _render_file,
        [(analysis, name) for name in _DOCUMENT_NAMES],
        progress,
        estimated_seconds=_estimate_document_seconds(analysis.cohort),
        labels=_DOCUMENT_NAMES,
    )
    rendered = dict(zip(_DOCUMENT_NAMES, documents, strict=True))
    return {name: rendered.get(name) or EXPORTS[name].render(analysis) for name in names}


def _render_file(analysis: Analysis, name: str, progress: Progress) -> bytes:
    return EXPORTS[name].render(analysis)


def write_results(
    cohort: Cohort,
    result: Result,
    output_directory: str | Path,
    *,
    table1: Table1Options | None = None,
    table2: CoxOptions | None = None,
    risk: RiskOptions | None = None,
    comparisons: Sequence[Comparison | SubgroupComparison] = (),
    censoring_confirmed: bool = False,
    progress: Progress = ignore_progress,
) -> list[Path]:
    """Write the report, Word file, workbook, CSV tables and analysis.json of a ranking.

    The files replace those in `output_directory` all together or not at all. problems.csv and
    residuals.csv hold patients' ids; the others do not.

    Parameters
    ----------
    cohort : Cohort
        From `build_cohort`, of any DataFrame.
    result : Result
        From `analyse(cohort)`.
    output_directory : str or Path
        Created if necessary.
    table1 : Table1Options, optional
        The rows and grouping of the baseline table.
    table2 : CoxOptions, optional
        The variables, confounders, reference levels and increments of the hazard ratios.
    risk : RiskOptions, optional
        The outcome to rank, its horizon and its validation.
    comparisons : sequence
        Results of `compare_methods`, `compare_clocks` or `compare_subgroups` to report.
    censoring_confirmed : bool
        Report state probabilities even if censoring looks like discharge.
    progress : callable, optional
        Called as `progress(fraction, file_name)`.

    Returns
    -------
    list of Path
        The files that were written.

    Raises
    ------
    DataError
        If `result` is not a ranking of `cohort`, an option names an unknown variable, or a file
        cannot be replaced.
    """
    if cohort.mapping is None:
        raise DataError(
            "`cohort` has no mapping to record. Make it with `build_cohort`; for a subset of the"
            " patients, give the mapping `filters`."
        )
    saved = SavedAnalysis(
        mapping=cohort.mapping,
        settings=result.settings,
        table1=table1 or Table1Options(),
        table2=table2 or CoxOptions(),
        risk=risk or RiskOptions(),
        censoring_confirmed=censoring_confirmed,
    )
    contents = export_all(Analysis(cohort, result, saved, comparisons), progress)
    write_files(contents, output_directory, obsolete_names=EXPORTS)
    return [Path(output_directory, name) for name in contents]
