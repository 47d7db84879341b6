"""Sentences that summarise a result or one transition. They follow the evidence and claim no cause.

Users' names appear in them unescaped: whoever displays a sentence must display it as plain text.
"""

import pandas as pd

from msvi_core.data.cohort import Transition
from msvi_core.methods.ranking.evidence import NO_SIGNAL, SIGNAL, TOO_FEW_EVENTS
from msvi_core.output.formatting import format_estimate
from msvi_core.output.labels import Labels
from msvi_core.output.transition_rows import (
    get_transition_summary,
    list_transitions,
    select_absorbed_rows,
    select_supported_rows,
)
from msvi_core.output.variable_findings import describe_reversal, format_absorbers
from msvi_core.result import Result, select_transition_rows
from msvi_core.text import format_count, format_list

_MAX_LEADERS = 5
_MAX_EXAMPLES = 3


def overview(result: Result) -> list[str]:
    """Summarise the main findings of `result`.

    Parameters
    ----------
    result : Result

    Returns
    -------
    list of str
        At most four sentences, as plain text; the last says that they show no cause.
    """
    labels, clear = Labels(result.labels), select_supported_rows(result.importance, "clear")
    sentences = [
        _describe_leaders(clear, labels),
        _describe_opposite_effects(clear, labels),
        _describe_unranked_transitions(result) or _describe_widest_effect(clear, labels),
    ]
    return [*filter(None, sentences), "These are associations in this cohort; none shows a cause."]


def describe_verdict(result: Result, transition: Transition) -> str:
    """State the counts and concordance of `transition`, and whether its ranking is reliable."""
    row = get_transition_summary(result, transition)
    patients = format_count(row.patients, "patient")
    if row.at_risk == row.patients:
        counts = f"{row.events:,} of {patients} made this transition"
    else:
        stays = format_count(row.at_risk, "stay")
        counts = f"{format_count(row.events, 'transition')} in {stays} of {patients}"
    if row.verdict == TOO_FEW_EVENTS:
        return f"{counts}: too few events to rank the variables."
    if row.verdict == NO_SIGNAL:
        counts += ", with no signal: the variables cannot be told from noise"
    sentences = [f"{counts}."]
    if pd.notna(row.concordance):
        concordance = format_estimate(row.concordance, row.concordance_low, row.concordance_high)
        sentences.append(f"Concordance in unseen patients is {concordance}; 0.5 is chance.")
    if not row.converged:
        sentences.append(
            f"The fit did not converge (R-hat {row.max_rhat:.2f}), so another seed may change the"
            " order and the evidence."
        )
    return " ".join(sentences)


def describe_ranking(result: Result, transition: Transition) -> str:
    """Name every variable with clear evidence for `transition`, then the leading possible ones."""
    if get_transition_summary(result, transition).verdict != SIGNAL:
        return "No variable can be said to matter here."
    labels, rows = Labels(result.labels), select_transition_rows(result.importance, transition)
    clear = select_supported_rows(rows, "clear")["variable"]
    possible = labels.format_variables(select_supported_rows(rows, "possible")["variable"], 6)
    if len(clear):
        text = f"The evidence is clear for {labels.format_variables(clear)}."
        text += f" It is possible for {possible}." if possible else ""
    elif possible:
        text = f"For no single variable is the evidence clear; it is possible for {possible}."
    else:
        text = "The variables predict this transition together, but none stands out on its own."
    for members in _list_jointly_clear_groups(result, transition):
        text += f" It is clear for {members} together; they are too correlated to tell apart."
    return text


def list_clear_findings(result: Result, transition: Transition) -> list[str]:
    """Name each clear variable of `transition`, then each group that is clear only as a whole."""
    rows = select_supported_rows(select_transition_rows(result.importance, transition), "clear")
    groups = [f"{members} together" for members in _list_jointly_clear_groups(result, transition)]
    return [*map(Labels(result.labels).get_label, rows["variable"]), *groups]


def describe_adjustment(result: Result, transition: Transition) -> list[str]:
    """Say which findings for `transition` depend on adjustment, or change with time."""
    labels, rows = Labels(result.labels), select_transition_rows(result.importance, transition)
    sentences = []
    absorbed = select_absorbed_rows(rows).sort_values("crude_importance", ascending=False)
    if len(absorbed):
        examples = [
            f"{labels.get_label(row.variable)} adds nothing beyond"
            f" {format_absorbers(row, result, labels)}"
            for row in absorbed.head(_MAX_EXAMPLES).itertuples()
        ]
        subject = "variable matters" if len(absorbed) == 1 else "variables matter"
        lead = ". For example, " if len(absorbed) > _MAX_EXAMPLES else ": "
        sentences.append(
            f"{len(absorbed):,} {subject} alone but not once adjusted{lead}{'; '.join(examples)}."
        )
    supported = select_supported_rows(rows, "clear", "possible")
    reversals = select_transition_rows(result.sign_reversals, transition)
    sentences += [describe_reversal(row, labels) for row in reversals.itertuples()]
    if varying := labels.format_variables(supported.loc[supported["time_varying"], "variable"]):
        sentences.append(f"The effect changes with time for {varying}.")
    return sentences


def describe_changes(pinned: Result, current: Result, transition: Transition) -> str:
    """Say which variables gained or lost clear evidence for `transition` since `pinned`."""
    labels = Labels(pinned.labels | current.labels)
    before, after = (select_transition_rows(r.importance, transition) for r in (pinned, current))
    clear_before, clear_after = (
        select_supported_rows(rows, "clear")["variable"] for rows in (before, after)
    )
    lost = clear_before[~clear_before.isin(clear_after)]
    changes = {
        "Clear in both": clear_after[clear_after.isin(clear_before)],
        "Clear only now": clear_after[~clear_after.isin(clear_before)],
        "No longer clear": lost[lost.isin(after["variable"])],
        "Clear in the pinned result and not ranked now": lost[~lost.isin(after["variable"])],
    }
    sentences = [
        f"{change}: {labels.format_variables(names)}."
        for change, names in changes.items()
        if len(names)
    ]
    return " ".join(sentences) or "No variable has clear evidence in either result."


def _list_jointly_clear_groups(result: Result, transition: Transition) -> list[str]:
    """Name the members of each clear correlated group of which no single member is clear."""
    labels, rows = Labels(result.labels), select_transition_rows(result.importance, transition)
    rows = rows[rows["verdict"] == SIGNAL]
    groups = select_supported_rows(select_transition_rows(result.groups, transition), "clear")
    memberships = (
        rows[rows["shares_with"] == name]
        for name in groups["group"][groups["kind"] == "correlated"]
    )
    return [
        labels.format_variables(members["variable"])
        for members in memberships
        if len(members) and not (members["evidence"] == "clear").any()
    ]


def _describe_leaders(clear: pd.DataFrame, labels: Labels) -> str:
    if clear.empty:
        return "No variable shows clear evidence for any transition."
    transitions_by_leader: dict[str, list[Transition]] = {}
    for row in clear.drop_duplicates(["origin", "target"]).itertuples():
        suffix = " (or its correlates)" if pd.notna(row.shares_with) else ""
        leader = labels.get_label(row.variable) + suffix
        transitions_by_leader.setdefault(leader, []).append(Transition(row.origin, row.target))
    parts = [f"{name} for {format_list(moves, 3)}" for name, moves in transitions_by_leader.items()]
    if len(parts) > _MAX_LEADERS:
        parts[_MAX_LEADERS:] = ["the rankings give the rest"]
    return f"Among those with clear evidence, the leading variable is {'; '.join(parts)}."


def _describe_widest_effect(clear: pd.DataFrame, labels: Labels) -> str:
    """Name the variables that are clear in the largest number of transitions, if several."""
    counts = clear.groupby("variable", observed=True, sort=False).size()
    if counts.empty or counts.max() < 2:
        return ""
    names = counts.index[counts == counts.max()]
    verb = "has" if len(names) == 1 else "each have"
    return f"{labels.format_variables(names)} {verb} clear evidence in {counts.max()} transitions."


def _describe_opposite_effects(clear: pd.DataFrame, labels: Labels) -> str:
    """Name the best-ranked variable that raises one exit from a state and lowers another."""
    contrasted = clear.dropna(subset="contrast")
    raising, lowering = (contrasted[contrasted["direction"] == d] for d in ("raises", "lowers"))
    pairs = raising.merge(lowering, on=["origin", "variable"], suffixes=("", "_lowered"))
    if pairs.empty:
        return ""
    pair = pairs.loc[(pairs["rank"] + pairs["rank_lowered"]).idxmin()]
    # A number can have another contrast in each transition; two levels cannot.
    label = labels.get_label(pair.variable)
    is_same = pair.contrast == pair.contrast_lowered
    subject = f"{label} ({labels.format_contrast(pair)})" if is_same else f"Higher {label}"
    return (
        f"{subject} goes with a higher rate of {Transition(pair.origin, pair.target)} and a lower"
        f" rate of {Transition(pair.origin, pair.target_lowered)}."
    )


def _describe_unranked_transitions(result: Result) -> str:
    parts = [
        f"{format_list(list_transitions(rows), 4)} ({verdict})"
        for verdict, rows in result.transitions.groupby("verdict", observed=True)
        if verdict != SIGNAL
    ]
    return f"No ranking can be relied on for {', or for '.join(parts)}." if parts else ""
