"""What `msvi rank` prints about the cohort and the results."""

from pathlib import Path

from msvi_core.cli.terminal import print_message
from msvi_core.data.audit_codes import EXCLUDED_ACTION
from msvi_core.data.cohort import Cohort
from msvi_core.data.leaks import leak_warnings
from msvi_core.data.mapping import Mapping
from msvi_core.data.questions import Question, format_question
from msvi_core.methods.ranking.evidence import TOO_FEW_EVENTS
from msvi_core.output import cohort_tables, findings
from msvi_core.output.exports import EXPORTS, Analysis
from msvi_core.output.risk_text import (
    describe_outcome,
    describe_outcome_ranking,
    describe_validation,
)
from msvi_core.output.saved import SavedAnalysis
from msvi_core.output.transition_rows import list_transitions
from msvi_core.text import format_count, format_list

_MAX_LEAK_WARNINGS = 10
_MAX_OUTCOME_SENTENCES = 3


def print_accounting(cohort: Cohort, mapping: Mapping) -> None:
    """Print who is analysed, how the deaths reconcile with the files, and possible leaks."""
    print_message(cohort_tables.describe_cohort(cohort))
    for rule in cohort.rules.itertuples():
        print_message(f"  {rule.rule.rstrip('.')}: {rule.patients:,}")
    problems = cohort.problems
    is_exclusion = problems["action"] == EXCLUDED_ACTION
    if cohort.excluded_count:
        rows = sorted(problems.loc[is_exclusion, "row"].dropna().unique())
        location = f" (row{'s' * (len(rows) > 1)} {format_list(rows, 8)})" if rows else ""
        patients = format_count(cohort.excluded_count, "patient")
        print_message(f"{patients} set aside{location}; problems.csv says why.")
    if other_count := int((~is_exclusion).sum()):
        others = format_count(other_count, "problem")
        print_message(f"problems.csv lists {others} that removed nobody.")
    for sentence in cohort_tables.describe_reconciliation(cohort, mapping):
        print_message(sentence)
    warnings = leak_warnings(cohort)
    for row in warnings.head(_MAX_LEAK_WARNINGS).itertuples():
        print_message(f"Check {row.variable}: {row.warning}")
    if len(remaining := warnings["variable"][_MAX_LEAK_WARNINGS:].unique()):
        print_message(f"Check also {format_list(remaining, 12)}.")


def print_conclusion(
    analysis: Analysis, previous: SavedAnalysis | None, output_directory: Path
) -> None:
    """Print each transition's findings, and the files written."""
    result = analysis.masked_result
    is_sparse = result.transitions["verdict"] == TOO_FEW_EVENTS
    for transition in list_transitions(result.transitions[~is_sparse]):
        print_message(f"\n{transition}: {findings.describe_verdict(result, transition)}")
        print_message(f"  {findings.describe_ranking(result, transition)}")
        for sentence in findings.describe_adjustment(result, transition):
            print_message(f"  {sentence}")
    if sparse := list_transitions(result.transitions[is_sparse]):
        print_message(f"\nToo few events to rank: {format_list(sparse, 12)}.")
    if risk := analysis.risk:
        validation = describe_validation(risk.validation) if risk.validation else []
        sentences = [*describe_outcome_ranking(risk, _MAX_OUTCOME_SENTENCES), *validation]
        print_message("\n  ".join([f"\n{describe_outcome(risk)}:", *sentences]))
    elif analysis.risk_refusal:
        print_message(f"\n{analysis.risk_refusal}")
    if previous and previous.tables_sha256:
        relation = "are the same as" if previous.reproduced_by(analysis.result) else "differ from"
        print_message(f"\nThe tables {relation} those that were saved.")
    names = [name for name, export in EXPORTS.items() if export.is_available(analysis)]
    patient_level = [name for name in names if EXPORTS[name].patient_level]
    shareable = [name for name in names if name not in patient_level]
    print_message(f"\nWritten to {output_directory}: {format_list(shareable, None)}.")
    print_message(f"Patient-level, so protect them like the data: {format_list(patient_level)}.")


def print_open_questions(mapping: Mapping, questions: list[Question]) -> None:
    """Print the `questions` of a suggestion with their answers, or else those `mapping` records."""
    if texts := [format_question(question) for question in questions] or mapping.open_questions:
        print_message("\n".join(["\nPlease check before you use these results:", *texts]))
    if any(question.options for question in questions):
        print_message("The first answer to each was assumed. Settle it with --answer 'KEY=VALUE'.")
