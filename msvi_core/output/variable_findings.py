"""Sentences about one variable: its effects, what absorbs it, and its missing values."""

from typing import Any

import pandas as pd

from msvi_core.data.cohort import Transition
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.output.formatting import format_estimate, format_number
from msvi_core.output.labels import Labels
from msvi_core.output.transition_rows import (
    list_transitions,
    select_absorbed_rows,
    select_supported_rows,
)
from msvi_core.result import HAZARD_RATIO_LEVEL, Result, select_transition_rows
from msvi_core.text import format_count, format_list

_DIRECTION_PHRASES = {
    "raises": "with a higher rate of",
    "lowers": "with a lower rate of",
    "both ways": "with a higher rate in part of its range, and a lower rate in another, of",
    "differs": "with a rate that differs by level for",
    "reverses": "with a higher rate in one period, and a lower rate in another, of",
}


def describe_variable(result: Result, name: str) -> list[str]:
    """Describe the part that the variable `name` plays in each transition, as plain sentences."""
    labels = Labels(result.labels)
    rows = result.importance[result.importance["variable"] == name]
    ranked = rows[rows["verdict"] == SIGNAL]
    supported, absorbed = (
        select_supported_rows(rows, "clear", "possible"),
        select_absorbed_rows(rows),
    )
    sentences = [_describe_association(row, labels) for row in supported.itertuples()]
    sentences += [_describe_absorption(row, result, labels) for row in absorbed.itertuples()]
    for row in result.sign_reversals[result.sign_reversals["variable"] == name].itertuples():
        sentences.append(f"{Transition(row.origin, row.target)}: {describe_reversal(row, labels)}")
    periods = result.time_effects[result.time_effects["variable"] == name]
    for transition in list_transitions(supported[supported["time_varying"]]):
        if len(transition_periods := select_transition_rows(periods, transition)):
            sentences.append(_describe_time_effect(transition_periods, result.time_unit, labels))

    groups = result.groups[result.groups["kind"] == "correlated"]
    groups = groups[groups["variables"].map(lambda names: name in names).astype(bool)]
    if correlates := [other for other in groups["variables"].explode().unique() if other != name]:
        sentences.append(
            f"It is correlated with {labels.format_variables(correlates, 8)}"
            + (", and they share their importance" if result.settings.adjust_for is None else "")
        )
    unsupported = list_transitions(ranked.drop([*supported.index, *absorbed.index]))
    if unsupported:
        sentences.append(
            f"There is no evidence of a link of its own with {format_list(unsupported)}"
        )
    clear_groups = list_transitions(select_supported_rows(groups, "clear"))
    if masked := [transition for transition in clear_groups if transition in unsupported]:
        sentences.append(f"Variables correlated with it are linked with {format_list(masked)}")
    if unranked := list_transitions(rows.drop(ranked.index)):
        sentences.append(
            f"Nothing can be said of {format_list(unranked)}: too few events or no signal"
        )
    sentences += describe_missing_values(result, name)
    left_out = result.left_out[result.left_out["variable"] == name]
    for reason, reason_rows in left_out.groupby("reason", observed=True):
        sentences.append(f"Left out of {format_list(list_transitions(reason_rows))}: {reason}")
    return [sentence.rstrip(".") + "." for sentence in sentences]


def describe_missing_values(result: Result, name: str | None = None) -> list[str]:
    """Describe informative missingness, structural gaps and fill-in values, of `name` or of all."""
    labels, notes, rows = Labels(result.labels), result.notes, result.importance
    if name is not None:
        notes, rows = notes[notes["variable"] == name], rows[rows["variable"] == name]
    sentences = []
    gaps = notes[notes["code"] == "missing_in_group"]
    for (group_variable, level), gap in gaps.groupby(["group_variable", "level"], sort=False):
        sentences.append(
            f"Where {labels.get_label(group_variable)} is {level},"
            f" {labels.format_variables(gap['variable'], 12)} {'is' if len(gap) == 1 else 'are'}"
            " hardly ever recorded; the values there are imputed from other variables."
        )
    for note in notes[notes["code"] == "fill_in_value"].itertuples():
        sentences.append(
            f"{labels.get_label(note.variable)} is exactly {note.value:g} in"
            f" {format_count(int(note.patients), 'patient')}. If that value stands for 'not"
            " measured', declare it as a missing-value code."
        )
    informative = rows[(rows["verdict"] == SIGNAL) & rows["blank_matters"].eq(True)]
    return sentences + [_describe_missing_effect(row, labels) for row in informative.itertuples()]


def describe_reversal(row: Any, labels: Labels) -> str:
    """Describe a `row` of `Result.sign_reversals`."""
    return (
        f"Adjustment reverses the direction for {_format_subject(row, labels)}: the hazard ratio is"
        f" {format_number(row.crude_hazard_ratio)} crude and {format_number(row.hazard_ratio)}"
        " adjusted."
    )


def format_absorbers(row: Any, result: Result, labels: Labels) -> str:
    """Name what absorbs a `row` of `result.importance`, or else all that it was adjusted for."""
    names = row.absorbed_by or [n for n in result.settings.adjust_for or () if n != row.variable]
    return labels.format_variables(names) or "the other variables"


def format_qualifiers(row: Any, labels: Labels) -> str:
    """Return the short remarks that qualify a `row` of `Result.importance`, or ''."""
    if row.verdict != SIGNAL:
        return ""
    remarks = []
    if row.evidence == "none" and row.absorbed_by:
        remarks.append(f"adds nothing beyond {labels.format_variables(row.absorbed_by)}")
    if row.evidence != "none" and row.together_with:
        remarks.append(f"together with {labels.format_variables(row.together_with)}")
    if row.evidence != "none" and row.time_varying:
        remarks.append("changes with time")
    if row.sign_reversed:
        remarks.append("reversed by adjustment")
    return "; ".join(remarks)


def format_period(row: Any, time_unit: str, is_last: bool) -> str:
    """Name the period of a `row` of `Result.time_effects`: '0 to 3 days' or 'after 7 days'."""
    if is_last:
        return f"after {row.start:.4g} {time_unit}"
    return f"{row.start:.4g} to {row.stop:.4g} {time_unit}"


def _format_subject(row: Any, labels: Labels) -> str:
    label, contrast = labels.get_label(row.variable), labels.format_contrast(row)
    return f"{label} ({contrast})" if contrast else label


def _format_ratio(row: Any, column: str) -> str:
    """Format the hazard ratio in `column` of `row` as '1.90 (95% CI 1.52 to 2.31)'."""
    ratio, low, high = (format_number(getattr(row, column + end)) for end in ("", "_low", "_high"))
    return f"{ratio} ({HAZARD_RATIO_LEVEL:.0%} CI {low} to {high})"


def _describe_association(row: Any, labels: Labels) -> str:
    is_monotone = row.direction in ("raises", "lowers")
    subject = _format_subject(row, labels) if is_monotone else labels.get_label(row.variable)
    verb = "goes" if row.evidence == "clear" else "may go"
    text = f"{subject} {verb} {_DIRECTION_PHRASES.get(row.direction, 'with')}"
    text += f" {Transition(row.origin, row.target)}"
    if row.together_with:
        text += f", together with {labels.format_variables(row.together_with)}"
    ratios = []
    if pd.notna(row.hazard_ratio):
        ratios.append(f"hazard ratio {_format_ratio(row, 'hazard_ratio')}")
    if pd.notna(row.crude_hazard_ratio) and row.crude_hazard_ratio != row.hazard_ratio:
        ratios.append(f"crude hazard ratio {_format_ratio(row, 'crude_hazard_ratio')}")
    if ratios:
        text += ": " + ("" if is_monotone else f"for {labels.format_contrast(row)}, ")
    return f"{text}{'; '.join(ratios)}. It ranks {row.rank}, and the evidence is {row.evidence}."


def _describe_absorption(row: Any, result: Result, labels: Labels) -> str:
    text = f"Alone, {_format_subject(row, labels)} goes with {Transition(row.origin, row.target)}"
    if pd.notna(row.crude_hazard_ratio):
        text += f": crude hazard ratio {_format_ratio(row, 'crude_hazard_ratio')}"
    return f"{text}. It adds nothing beyond {format_absorbers(row, result, labels)}."


def _describe_time_effect(periods: pd.DataFrame, time_unit: str, labels: Labels) -> str:
    """Give the hazard ratios of the first and the last of one transition's `periods`."""
    rows = list(periods.itertuples())
    ratios = [
        f"{format_period(row, time_unit, row is rows[-1])},"
        f" {format_estimate(row.hazard_ratio, row.hazard_ratio_low, row.hazard_ratio_high)}"
        for row in (rows[0], rows[-1])
    ]
    return (
        f"Its hazard ratio for {Transition(rows[0].origin, rows[0].target)}"
        f" ({labels.format_contrast(rows[0])}) changes with time: {'; '.join(ratios)}."
    )


def _describe_missing_effect(row: Any, labels: Labels) -> str:
    subject = f"Stays in which {labels.get_label(row.variable)} is missing"
    transition = Transition(row.origin, row.target)
    if pd.isna(row.missing_hazard_ratio):
        return f"{subject} differ from the rest in their rate of {transition}."
    return (
        f"{subject} have a {'higher' if row.missing_hazard_ratio > 1 else 'lower'} rate of"
        f" {transition}: hazard ratio {_format_ratio(row, 'missing_hazard_ratio')}."
    )
