"""The sections that the report, the workbook and the manuscript are assembled from.

Every section reads `Analysis.masked_result` and tables whose small counts are suppressed, so the
disclosure rules hold in whichever format it is rendered.
"""

from dataclasses import replace
from functools import partial

import pandas as pd

from msvi_core.data.cohort import Transition
from msvi_core.methods import cox, pathways
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.output import charts, cohort_tables, cox_tables, findings, methods_text, tables
from msvi_core.output import result_tables as results
from msvi_core.output.analysis_bundle import Analysis
from msvi_core.output.charts.risk import (
    plot_calibration,
    plot_outcome_ranking,
    plot_path_differences,
)
from msvi_core.output.colours import assign_transition_colours
from msvi_core.output.cox_text import conclude_comparison, conclude_subgroups
from msvi_core.output.document.model import Block, BulletList, Figure, Paragraph, Section, Table
from msvi_core.output.formatting import describe_time_scale
from msvi_core.output.risk_tables import tabulate_outcome_ranking, tabulate_validation_metrics
from msvi_core.output.risk_text import (
    ASSOCIATION_NOTICE,
    describe_outcome,
    describe_outcome_ranking,
    describe_validation,
    describe_validation_design,
    summarise_calibration,
)
from msvi_core.output.transition_rows import (
    list_transitions,
    select_supported_rows,
)
from msvi_core.output.variable_findings import describe_missing_values
from msvi_core.result import Result
from msvi_core.robustness import Comparison
from msvi_core.text import format_list

_MAX_HEAT_MAP_ROWS = 18
_MAX_DETAILED_TRANSITIONS = 12
_MAX_CHART_BARS = 10
_MAX_EFFECT_CHARTS = 8
_MAX_OUTCOME_SENTENCES = 5
_MAX_PROBABILITY_ROWS = 10
_MAX_MISSING_VALUE_NOTES = 15


def build_summary(analysis: Analysis) -> Section:
    """Return the patients, the main findings, and whatever must be checked before using them."""
    result, cohort = analysis.masked_result, analysis.cohort
    *leading, caution = findings.overview(result)
    sentences = [
        cohort_tables.describe_cohort(cohort),
        *leading,
        *_summarise_risk(analysis),
        *_conclude_robustness(analysis),
        caution,
    ]
    warnings = [f"Open question: {question}" for question in analysis.saved.mapping.open_questions]
    leaks = [analysis.labels.get_label(name) for name in analysis.leaking_variables]
    warnings += methods_text.describe_leaks(leaks)
    if unconverged := list_transitions(result.transitions[~result.transitions["converged"]]):
        warnings.append(f"The fit did not converge for {format_list(unconverged)}.")
    blocks: list[Block] = [BulletList(sentences)]
    return Section("Summary", blocks + [Paragraph(text, "warning") for text in warnings])


def build_patients(analysis: Analysis) -> Section:
    """Return the STROBE chart, the reconciliation with the files, the diagram and Table 1."""
    cohort = analysis.cohort
    notes = cohort_tables.describe_reconciliation(cohort, analysis.saved.mapping)
    table1 = cohort_tables.build_baseline_table(
        analysis.table1, analysis.labels, analysis.saved.table1.group_by
    )
    return Section(
        "Patients",
        [
            cohort_tables.build_flow_chart(cohort),
            *map(Paragraph, notes),
            Figure(partial(charts.plot_state_diagram, cohort)),
            table1,
        ],
        starts_page=True,
    )


def build_hazard_ratios(analysis: Analysis) -> Section:
    """Return Table 2, with each model's notes and forest plot."""
    cohort, companion = analysis.cohort, analysis.cox
    if companion.hazard_ratios.empty:
        return Section("Hazard ratios", [])
    note = (
        "HR, hazard ratio; CI, confidence interval. Events/patients are those of the level against"
        f" those of its reference; small counts are hidden as in Table 1. {cox.CAVEAT}"
    )
    blocks: list[Block] = [
        cox_tables.build_hazard_ratio_table(companion.hazard_ratios, cohort, note)
    ]
    provenance = f"Cox model; {describe_time_scale(analysis.result.settings)}."
    fitted = companion.models[companion.models["fitted"]]
    for model in fitted.nlargest(_MAX_DETAILED_TRANSITIONS, "events").sort_index().itertuples():
        transition = Transition(model.origin, model.target)
        plot = partial(
            charts.plot_hazard_ratios, cohort, companion.hazard_ratios, transition, provenance
        )
        confounders = analysis.labels.format_variables(model.adjusted_for)
        adjustment = f"The model holds {confounders}. " if confounders else ""
        blocks += [Figure(plot), Paragraph(f"{transition}: {adjustment}{model.note}", "note")]
    return Section("Hazard ratios", blocks)


def build_overview(analysis: Analysis) -> Section:
    """Return the heat map of all transitions, and each one's verdict."""
    result = analysis.masked_result
    heat_map = Figure(partial(charts.plot_importance_heat_map, result, _MAX_HEAT_MAP_ROWS))
    return Section("All transitions", [heat_map, results.build_verdict_table(result)])


def build_rankings(analysis: Analysis) -> list[Section]:
    """Return a section for each common transition with a signal, and one for the others."""
    result, sections = analysis.masked_result, []
    colours = assign_transition_colours(analysis.cohort.transitions)
    detailed = _select_detailed_transitions(result)
    for transition in list_transitions(detailed):
        blocks: list[Block] = [
            Paragraph(findings.describe_verdict(result, transition)),
            Paragraph(findings.describe_ranking(result, transition)),
            Figure(partial(charts.ranking_chart, result, transition, _MAX_CHART_BARS)),
            results.build_printed_ranking_table(result, transition),
        ]
        if adjustment := findings.describe_adjustment(result, transition):
            blocks.append(Paragraph(" ".join(adjustment)))
        blocks.append(results.build_absorption_table(result, transition))
        sections.append(Section(str(transition), blocks, colours[transition]))
    others = result.transitions[result.transitions["verdict"] == SIGNAL].drop(detailed.index)
    return [*sections, Section("Other transitions", [results.build_findings_table(result, others)])]


def build_effect_modifiers(analysis: Analysis, uses_charts: bool = False) -> Section:
    """Return the interactions, and the effects that change with time as a table or as charts."""
    result = analysis.masked_result
    blocks: list[Block] = [results.build_interaction_table(result)]
    names = result.time_effects["variable"].unique()
    if uses_charts and len(names) <= _MAX_EFFECT_CHARTS:
        blocks += [Figure(partial(charts.plot_time_effects, result, name)) for name in names]
    else:
        blocks.append(results.build_time_effect_table(result))
    return Section("Interactions and time", blocks)


def build_effect_curves(analysis: Analysis) -> Section:
    """Return the effect curves of each transition's first clear variable, then its second..."""
    result = analysis.masked_result
    supported = replace(
        result, importance=select_supported_rows(result.importance, "clear", "possible")
    )
    clear = select_supported_rows(result.importance, "clear")
    names = clear.sort_values(["rank", "importance"], ascending=[True, False])["variable"].unique()
    plots = [partial(charts.plot_effects, supported, name) for name in names[:_MAX_EFFECT_CHARTS]]
    return Section("The leading variables", [Figure(plot) for plot in plots])


def build_pathways(analysis: Analysis) -> Section:
    """Return the paths taken and, unless discharge seems censored, the state probabilities."""
    cohort = analysis.cohort
    blocks: list[Block] = [
        Figure(lambda: charts.plot_patient_flow(cohort, pathways.patient_flow(cohort)))
    ]
    if not analysis.shows_probabilities:
        warning = (
            "State probabilities are left out. Patients seem to leave alive, but no discharge state"
            " is mapped, and censoring them would overstate the probability of every other outcome."
            " The rankings are not affected."
        )
        return Section("Pathways", [*blocks, Paragraph(warning, "warning")])
    probabilities = pathways.state_probabilities(cohort, censoring_confirmed=True)
    by_time = tables.tabulate_probabilities(probabilities, cohort.time_unit)
    step = next((n for n in (1, 2, 5, 10) if len(by_time) / n <= _MAX_PROBABILITY_ROWS), 20)
    durations = pathways.time_in_states(cohort, censoring_confirmed=True)
    by_state = tables.tabulate_time_in_states(durations, cohort.time_unit)
    blocks += [
        Figure(partial(charts.plot_state_probabilities, cohort, probabilities)),
        Table.from_frame("Probabilities", "Probability of each state (95% CI)", by_time[::step]),
        Table.from_frame("Time in states", "Time in each state (Kaplan-Meier)", by_state),
    ]
    return Section("Pathways", blocks)


def build_outcome(analysis: Analysis, is_abridged: bool = True) -> Section:
    """Return the outcome ranking; if `is_abridged`, only the leading and the clear variables."""
    if (risk := analysis.risk) is None:
        return Section("Outcome", [])
    outcome, ranking = describe_outcome(risk), risk.ranking
    if is_abridged:
        is_leading = ranking["rank"] <= results.MIN_PRINTED_RANKS
        ranking = ranking[is_leading | (ranking["evidence"] == "clear")]
    frame = tabulate_outcome_ranking(replace(risk, ranking=ranking))
    note = (
        "Importance is the standard deviation of the prediction as the variable varies and the"
        " patient's other values stay. The parts by path add up to the difference."
    )
    table = Table.from_frame("Outcome", f"{outcome}: variable importance", frame, note)
    blocks: list[Block] = [
        BulletList(describe_outcome_ranking(risk, _MAX_OUTCOME_SENTENCES)),
        Paragraph(f"{ASSOCIATION_NOTICE} {summarise_calibration(risk.validation)}", "note"),
        Figure(partial(plot_outcome_ranking, risk)),
        Figure(partial(plot_path_differences, risk)),
    ]
    return Section(outcome, [*blocks, table])


def build_validation(analysis: Analysis) -> Section:
    """Return the discrimination and calibration of the predicted risks, if they were validated."""
    if analysis.risk is None or (validation := analysis.risk.validation) is None:
        return Section("Validation", [])
    metrics = tabulate_validation_metrics(validation)
    return Section(
        "Validation",
        [
            Paragraph(" ".join(describe_validation(validation))),
            Table.from_frame("Validation", describe_validation_design(validation), metrics),
            Figure(partial(plot_calibration, validation)),
        ],
    )


def build_robustness(analysis: Analysis) -> Section:
    """Return each robustness check that was run, with its conclusion."""
    cohort, result = analysis.cohort, analysis.masked_result
    blocks: list[Block] = []
    for comparison in (c for c in analysis.comparisons if isinstance(c, Comparison)):
        blocks.append(Paragraph(_conclude_comparison(comparison)))
        blocks += [
            Figure(partial(charts.plot_rank_comparison, cohort, comparison, transition))
            for transition in list_transitions(_select_detailed_transitions(result))
        ]
        blocks.append(results.build_agreement_table(comparison))
    for subgroups in analysis.masked_subgroups:
        blocks.append(Paragraph(conclude_subgroups(subgroups, cohort)))
        blocks.append(cox_tables.build_subgroup_table(subgroups, cohort))
    return Section("Robustness", blocks)


def build_data_notes(analysis: Analysis) -> Section:
    """Return the notes on missing values and on the variables that were not ranked."""
    result = analysis.masked_result
    sentences = describe_missing_values(result)
    if (omitted_count := len(sentences) - _MAX_MISSING_VALUE_NOTES) > 1:
        sentences[_MAX_MISSING_VALUE_NOTES:] = [
            f"The workbook's column 'Missingness matters' marks the other {omitted_count} notes."
        ]
    for reason, rows in result.left_out.groupby("reason", sort=False):
        names = analysis.labels.format_variables(rows["variable"].unique(), 30)
        transitions = list_transitions(rows)
        scope = (
            ""
            if len(transitions) == len(result.transitions)
            else f" for {format_list(transitions)}"
        )
        sentences.append(f"Not ranked{scope}: {names}. {reason}")
    return Section("Missing and unranked variables", [BulletList(sentences)] if sentences else [])


def build_methods(analysis: Analysis) -> Section:
    """Return the statistical methods, with the reference."""
    paragraphs = [Paragraph(text) for text in methods_text.describe_methods(analysis)]
    return Section("Methods", [*paragraphs, Paragraph(methods_text.CITATION, "note")])


def build_limitations(analysis: Analysis) -> Section:
    """Return what a reader must not conclude."""
    return Section("Limitations", [BulletList(methods_text.describe_limitations(analysis))])


def build_audit(analysis: Analysis) -> Section:
    """Return the rules that made the cohort, the merged codes, and every setting."""
    cohort = analysis.cohort
    settings = methods_text.tabulate_settings(analysis)
    blocks = [
        Table.from_frame("Rules", "How rows became stays", tables.tabulate_rules(cohort)),
        cohort_tables.build_merge_table(cohort),
        replace(Table.from_frame("Settings", "Settings", settings), is_grouped=True),
    ]
    return Section("Settings", blocks)


def _select_detailed_transitions(result: Result) -> pd.DataFrame:
    """Return the rows of `result.transitions` that get charts: the commonest with a signal."""
    rows = result.transitions[result.transitions["verdict"] == SIGNAL]
    return rows.nlargest(_MAX_DETAILED_TRANSITIONS, "events").sort_index()


def _summarise_risk(analysis: Analysis) -> list[str]:
    """Return the leading finding of the outcome ranking, and of any validation."""
    if (risk := analysis.risk) is None:
        return [analysis.risk_refusal] if analysis.risk_refusal else []
    return [" ".join([*describe_outcome_ranking(risk, 1), summarise_calibration(risk.validation)])]


def _conclude_comparison(comparison: Comparison) -> str:
    return f"Compared: {format_list(comparison.results, 3)}. {conclude_comparison(comparison)}"


def _conclude_robustness(analysis: Analysis) -> list[str]:
    """Return the conclusion of each robustness check."""
    return [
        *(_conclude_comparison(c) for c in analysis.comparisons if isinstance(c, Comparison)),
        *(conclude_subgroups(c, analysis.cohort) for c in analysis.masked_subgroups),
    ]
