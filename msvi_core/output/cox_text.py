"""The wording of Cox contrasts, and the conclusions of the robustness checks."""

from typing import Any

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.output.formatting import describe_time_scale
from msvi_core.output.labels import Labels
from msvi_core.robustness import TOP_RANK_COUNT, Comparison
from msvi_core.settings import Settings
from msvi_core.text import format_count, format_list

PUBLISHED_MEASURE_CAVEAT = (
    "The published measure favours variables with many values, even random ones, so it ranks"
    " yes/no variables lower than they deserve."
)


def describe_contrast(row: Any, cohort: Cohort) -> str:
    """Word the contrast in a `row` of hazard ratios, as in '80 against 55 years, after 5 days'."""
    text = str(row.contrast)
    entry = cohort.labels.get(row.variable)
    if entry is not None and entry.unit and pd.notna(row.value):
        text += f" {entry.unit}"
    if pd.isna(row.period_start):
        return text
    start, stop = f"{row.period_start:.4g}", f"{row.period_stop:.4g}"
    if np.isinf(row.period_stop):
        return f"{text}, after {start} {cohort.time_unit}"
    period = f"{start} to {stop}" if row.period_start else f"first {stop}"
    return f"{text}, {period} {cohort.time_unit}"


def describe_adjustment(model: pd.Series, settings: Settings, labels: Labels) -> str:
    """Say what the ratios of one row of `CoxCompanion.models` are adjusted for."""
    names = labels.format_variables(model["adjusted_for"])
    adjustment = f"adjusted for {names}" if names else "unadjusted"
    return f"Cox model, {adjustment}; {describe_time_scale(settings)}."


def conclude_comparison(comparison: Comparison) -> str:
    """Say which of the first run's leading clear variables stay in the top ranks of most runs."""
    ranks = comparison.ranks
    first_label, first = next(iter(comparison.results.items()))
    leading = ranks[
        (ranks["run"] == first_label)
        & (ranks["evidence"] == "clear")
        & (ranks["rank"] <= TOP_RANK_COUNT)
    ]
    if leading.empty:
        return "No variable has clear evidence in the first run, so there is nothing to confirm."
    rows = leading.merge(comparison.agreement, on=["origin", "target", "variable"])
    unstable = rows[rows["in_top"] <= rows["runs"] / 2]
    text = (
        f"Of {format_count(len(rows), 'leading clear finding')}, {len(rows) - len(unstable)}"
        f" {'is' if len(rows) - len(unstable) == 1 else 'are'} among the first {TOP_RANK_COUNT} in"
        f" {'both' if len(comparison.results) == 2 else 'most'} runs."
    )
    if len(unstable):
        text += (
            f" The rank depends on the run for {_list_findings(unstable, Labels(first.labels))}."
        )
    if any(result.settings.measure == "published" for result in comparison.results.values()):
        text += f" {PUBLISHED_MEASURE_CAVEAT}"
    return text


def conclude_subgroups(comparison: SubgroupComparison, cohort: Cohort) -> str:
    """Say which hazard ratios differ between the subgroups, after Bonferroni's correction."""
    labels, table = Labels(cohort.labels), comparison.hazard_ratios
    tests = table[table["subgroup"].isna()].dropna(subset="heterogeneity_p")
    grouping = labels.get_label(comparison.variable)
    if tests.empty:
        return f"No hazard ratio could be estimated in two or more subgroups of {grouping}."
    different = tests[tests["heterogeneity_p"] < 0.05 / len(tests)]
    tested = f"{format_count(len(tests), 'hazard ratio')} tested"
    if different.empty:
        return (
            f"Of {tested}, none differs clearly by {grouping} (5% after Bonferroni's correction)."
            " Small subgroups can hide a real difference."
        )
    return (
        f"Of {tested}, {len(different)} {'differs' if len(different) == 1 else 'differ'} by"
        f" {grouping} (5% after Bonferroni's correction): {_list_findings(different, labels)}."
    )


def _list_findings(rows: pd.DataFrame, labels: Labels) -> str:
    findings = (
        f"{labels.get_label(row.variable)} in {Transition(row.origin, row.target)}"
        for row in rows.itertuples()
    )
    return format_list(findings, None)
