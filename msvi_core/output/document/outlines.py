"""Which sections each output file holds, and in what order."""

from collections.abc import Iterable
from dataclasses import replace

from msvi_core.methods.ranking.evidence import TOO_FEW_EVENTS
from msvi_core.output import cohort_tables, cox_tables, result_tables
from msvi_core.output.analysis_bundle import MAX_DESCRIBED_VARIABLES, Analysis
from msvi_core.output.document import sections
from msvi_core.output.document.model import Block, Document, Figure, Paragraph, Section, Table
from msvi_core.output.formatting import describe_provenance
from msvi_core.output.transition_rows import list_transitions
from msvi_core.text import format_list

_TITLE = "Which variables matter for each transition"
_MAX_SUMMARY_TRANSITIONS = 10
_MAX_RANKING_SHEETS = 30
"""More transitions than this share one sheet."""
_MAX_SHEET_RANKS = 1000


def build_report(analysis: Analysis) -> Document:
    """Return the report: a one-page summary, then every result with its charts."""
    summary = sections.build_summary(analysis)
    result = analysis.masked_result
    commonest = result.transitions.nlargest(_MAX_SUMMARY_TRANSITIONS, "events").sort_index()
    findings = result_tables.build_findings_table(result, commonest)
    return _assemble_document(
        analysis,
        [
            replace(summary, blocks=[*summary.blocks, findings]),
            sections.build_patients(analysis),
            sections.build_overview(analysis),
            *sections.build_rankings(analysis),
            sections.build_hazard_ratios(analysis),
            sections.build_effect_curves(analysis),
            sections.build_effect_modifiers(analysis, uses_charts=True),
            sections.build_pathways(analysis),
            sections.build_outcome(analysis),
            sections.build_validation(analysis),
            sections.build_robustness(analysis),
            sections.build_data_notes(analysis),
            sections.build_methods(analysis),
            sections.build_limitations(analysis),
            sections.build_audit(analysis),
        ],
    )


def build_manuscript(analysis: Analysis) -> Document:
    """Return the manuscript's text and tables, with Table 1 and Table 2 first."""
    outline = [
        sections.build_summary(analysis),
        sections.build_methods(analysis),
        sections.build_patients(analysis),
        sections.build_hazard_ratios(analysis),
        sections.build_overview(analysis),
        *sections.build_rankings(analysis),
        sections.build_effect_modifiers(analysis),
        sections.build_outcome(analysis),
        sections.build_validation(analysis),
        sections.build_robustness(analysis),
        sections.build_data_notes(analysis),
        sections.build_limitations(analysis),
    ]
    return _assemble_document(analysis, map(_remove_figures, outline))


def build_workbook(analysis: Analysis) -> Document:
    """Return the workbook: the whole of each table that the other files abridge."""
    result = analysis.masked_result
    variable_tables = [
        result_tables.build_group_table(result),
        result_tables.build_left_out_table(result),
    ]
    models = cox_tables.build_cox_model_table(analysis.cox.models, analysis.labels)
    return _assemble_document(
        analysis,
        [
            sections.build_summary(analysis),
            sections.build_overview(analysis),
            _build_full_rankings(analysis),
            sections.build_hazard_ratios(analysis),
            Section("Cox models", [models]),
            _build_full_baseline(analysis),
            sections.build_patients(analysis),
            sections.build_effect_modifiers(analysis),
            Section("Variables", variable_tables),
            sections.build_outcome(analysis, is_abridged=False),
            sections.build_validation(analysis),
            sections.build_robustness(analysis),
            sections.build_data_notes(analysis),
            sections.build_methods(analysis),
            sections.build_limitations(analysis),
            sections.build_audit(analysis),
        ],
    )


def _assemble_document(analysis: Analysis, outline: Iterable[Section]) -> Document:
    """Return a document of the non-empty sections of `outline`, with its provenance."""
    saved = analysis.saved
    data = format_list(file.name for file in saved.files) or "a table in memory"
    provenance = (
        f"Data: {data}. {describe_provenance(analysis.result.settings)} Made by msvi"
        f" {saved.versions.get('msvi', '')}. This file holds no patient's row or id."
    )
    outline = map(_remove_empty_tables, outline)
    return Document(_TITLE, provenance, [section for section in outline if section.blocks])


def _remove_empty_tables(section: Section) -> Section:
    blocks = [block for block in section.blocks if not isinstance(block, Table) or len(block)]
    return replace(section, blocks=blocks)


def _remove_figures(section: Section) -> Section:
    return replace(section, blocks=[b for b in section.blocks if not isinstance(b, Figure)])


def _build_full_rankings(analysis: Analysis) -> Section:
    result = analysis.masked_result
    note = result_tables.describe_ranking_scale(result)
    if result.importance["rank"].max() > _MAX_SHEET_RANKS:
        note += f" A sheet holds the first {_MAX_SHEET_RANKS:,} ranks; importance.csv has all."
    fitted = result.transitions[result.transitions["verdict"] != TOO_FEW_EVENTS]
    blocks: list[Block] = []
    if len(fitted) > _MAX_RANKING_SHEETS:
        rows = result.importance.merge(fitted[["origin", "target"]])
        rows = rows[rows["rank"] <= _MAX_SHEET_RANKS]
        blocks.append(result_tables.build_ranking_table(replace(result, importance=rows)))
    else:
        blocks += [
            result_tables.build_ranking_table(result, transition, _MAX_SHEET_RANKS)
            for transition in list_transitions(fitted)
        ]
    return Section("Rankings", [Paragraph(note), *blocks])


def _build_full_baseline(analysis: Analysis) -> Section:
    table = cohort_tables.build_baseline_table(
        analysis.baseline, analysis.labels, analysis.saved.table1.group_by, "Baseline"
    )
    is_limited = analysis.cohort.variables.shape[1] > MAX_DESCRIBED_VARIABLES
    scope = f"the {MAX_DESCRIBED_VARIABLES} leading variables" if is_limited else "every variable"
    return Section("Baseline", [replace(table, caption=f"{table.caption}: {scope}")])
