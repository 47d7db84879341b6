"""The tables that describe a cohort: the flow of patients, and the baseline table."""

import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.data.mapping import Mapping
from msvi_core.methods import baseline
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT
from msvi_core.output.document.model import Column, FlowChart, FlowStep, Table
from msvi_core.output.labels import Labels
from msvi_core.output.masking import RARE_LEVEL
from msvi_core.text import format_count, format_list


def build_flow_chart(cohort: Cohort) -> FlowChart:
    """Return the STROBE chart: every patient in the files, through the filters, to an outcome."""
    removed = {
        kind: [(s.description, s.patient_count) for s in cohort.accounting.steps if s.kind == kind]
        for kind in ("filter", "exclusion")
    }
    steps = [FlowStep("Patients in the files", cohort.patients_in_file, removed["exclusion"])]
    if removed["filter"]:
        eligible_count = cohort.patient_count + cohort.excluded_count
        steps = [
            steps[0]._replace(exclusions=removed["filter"]),
            FlowStep("Eligible", eligible_count, removed["exclusion"]),
        ]
    steps.append(FlowStep("Analysed", cohort.patient_count))
    last_stays = cohort.stays.drop_duplicates("patient", keep="last")
    ended = last_stays["next_state"].value_counts(sort=False)
    censored = last_stays.loc[last_stays["next_state"].isna(), "state"].value_counts(sort=False)
    outcomes = [
        *((f"Ended in {state}", count) for state, count in ended.items() if count),
        *((f"Censored in {state}", count) for state, count in censored.items() if count),
    ]
    return FlowChart("Flow of patients through the study", steps, outcomes)


def describe_cohort(cohort: Cohort) -> str:
    """Return a sentence on how many patients were analysed, filtered out and excluded."""
    removed = {
        "did not meet the eligibility criteria": cohort.accounting.filtered_count,
        "had unusable records": cohort.excluded_count,
    }
    reasons = format_list(f"{count:,} {reason}" for reason, count in removed.items() if count)
    total = format_count(cohort.patients_in_file, "patient")
    if not reasons:
        return f"All {total} were analysed."
    return f"Of {total}, {cohort.patient_count:,} were analysed; {reasons}."


def describe_reconciliation(cohort: Cohort, mapping: Mapping) -> list[str]:
    """Compare the deaths in the files with the cohort's, and list the questions answered."""
    sentences = []
    for deaths in cohort.accounting.deaths:
        differences = "; ".join(
            f"{difference.description.rstrip('.')} ({difference.patient_count:+,})"
            for difference in deaths.differences
        )
        sentences.append(
            f"The column {deaths.column} records {format_count(deaths.file_count, 'death')}, and"
            f" the cohort has {deaths.cohort_count:,}{': ' if differences else ''}{differences}."
        )
    sentences += [
        f"No time of leaving {state} was mapped, so a stay there runs until the next mapped state,"
        " and includes any return."
        for state in cohort.accounting.open_ended_states
    ]
    answers = mapping.answers.values()
    return sentences + [f"{a.question} Answer: {a.label.rstrip('.')}." for a in answers]


def build_merge_table(cohort: Cohort) -> Table:
    """Return the codes of the file that were merged into one state, with their patients."""
    rows = [(m.state, m.column, m.code, m.patient_count) for m in cohort.accounting.merges]
    frame = pd.DataFrame(rows, columns=["State", "Column", "Code", "Patients"])
    # A code that few patients have, such as the hospice that one was sent to, could identify them.
    frame["Code"] = frame["Code"].mask(frame["Patients"] < MIN_PATIENT_COUNT, RARE_LEVEL)
    return Table.from_frame("Merged codes", "Codes that share a state", frame)


def build_baseline_table(
    summary: pd.DataFrame, labels: Labels, group_by: str | None, name: str = "Table 1"
) -> Table:
    """Lay out the `summary` from `baseline_table` as a journal's Table 1.

    A number or a yes/no variable takes one row; a category's levels are grouped under its label.
    """
    summary = summary.set_index(["variable", "level"])
    groups, characteristics = [], []
    for variable, level in summary.index:
        heading = labels.get_heading(variable)
        is_single_row = pd.isna(level) or (level == "yes" and len(summary.loc[[variable]]) == 1)
        groups.append("" if is_single_row else heading)
        characteristics.append(heading if is_single_row else level)
    columns = [
        Column("Variable", pd.Series(groups, dtype=object)),
        Column("Characteristic", pd.Series(characteristics, dtype=object)),
        *(Column(str(heading), cells, "statistic") for heading, cells in summary.items()),
    ]
    grouping = labels.get_label(group_by) if group_by else "outcome"
    caption = f"Baseline characteristics of the patients, by {grouping}"
    return Table(name, caption, columns, baseline.NOTE, is_grouped=True)
