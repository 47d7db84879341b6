"""The tables of a `Result`, with readers' headings and variables' labels."""

from dataclasses import replace

import pandas as pd

from msvi_core.data.cohort import Transition
from msvi_core.methods.ranking.evidence import SIGNAL, TOO_FEW_EVENTS
from msvi_core.methods.ranking.records import format_pattern
from msvi_core.output.document.model import Column, Interval, Table
from msvi_core.output.findings import list_clear_findings
from msvi_core.output.formatting import describe_confounders
from msvi_core.output.labels import Labels
from msvi_core.output.transition_rows import (
    select_absorbed_rows,
)
from msvi_core.output.variable_findings import format_absorbers, format_period, format_qualifiers
from msvi_core.result import HAZARD_RATIO_LEVEL, INTERVAL_LEVEL, Result, select_transition_rows
from msvi_core.robustness import Comparison

MIN_PRINTED_RANKS = 10
_MAX_PRINTED_ABSORBED = 10
_YES_NO = {True: "yes", False: "no"}


def build_ranking_table(
    result: Result, transition: Transition | None = None, max_rows: int | None = None
) -> Table:
    """Return the first `max_rows` variables of `transition` (default: all), with every column."""
    rows = (
        select_transition_rows(result.importance, transition) if transition else result.importance
    )
    rows, labels = rows[:max_rows], Labels(result.labels)
    has_signal = rows["verdict"] == SIGNAL
    has_contrast = rows["hazard_ratio"].notna() | rows["crude_hazard_ratio"].notna()
    has_contrast |= has_signal & (rows["evidence"] != "none")
    remarks = [format_qualifiers(row, labels) for row in rows.itertuples()]
    columns = [
        Column("Rank", rows["rank"], "count"),
        make_variable_column(rows, labels),
        _make_importance_column(rows),
        Column("Evidence", rows["evidence"]),
        Column("Direction", rows["direction"].where(has_signal)),
        Column("Contrast", make_contrast_column(rows, labels).values.where(has_contrast)),
        *_make_ratio_columns(rows, result),
        Column("Crude importance", rows["crude_importance"], "number"),
        Column("Crude evidence", rows["crude_evidence"]),
        Column("Remarks", pd.Series(remarks, dtype=object)),
    ]
    if result.settings.measure != "published":
        columns.append(Column("Best plausible rank", rows["rank_low"].round(), "count"))
        columns.append(Column("Worst plausible rank", rows["rank_high"].round(), "count"))
    columns += [
        Column("Recorded", rows["recorded"], "fraction"),
        Column("Missingness matters", rows["blank_matters"].map(_YES_NO)),
        Column("Correlated group", rows["shares_with"]),
        Column("Verdict", rows["verdict"]),
    ]
    if result.labels:
        columns.append(Column("Column in the file", rows["variable"]))
    if transition is None:
        columns.insert(0, make_transition_column(rows))
    name = str(transition or "Rankings")
    is_muted = ~has_signal | (rows["evidence"] == "none")
    return Table(name, f"{name}: every variable, in order of rank", columns, "", list(is_muted))


def build_printed_ranking_table(result: Result, transition: Transition) -> Table:
    """Return the leading and all clear variables of `transition`, in columns that fit a page."""
    rows, labels = select_transition_rows(result.importance, transition), Labels(result.labels)
    total = len(rows)
    rows = rows[(rows["rank"] <= MIN_PRINTED_RANKS) | (rows["evidence"] == "clear")]
    contrasts = [
        "; ".join(filter(None, (labels.format_contrast(row), format_qualifiers(row, labels))))
        for row in rows.itertuples()
    ]
    columns = [
        Column("Rank", rows["rank"], "count"),
        make_variable_column(rows, labels),
        _make_importance_column(rows),
        Column("Evidence", rows["evidence"]),
        Column("Contrast", pd.Series(contrasts, dtype=object)),
        *_make_ratio_columns(rows, result),
    ]
    note = f"{len(rows):,} of {total:,} variables. {describe_ranking_scale(result)}"
    is_muted = list(rows["evidence"] == "none")
    return Table(str(transition), f"Variable importance for {transition}", columns, note, is_muted)


def describe_ranking_scale(result: Result) -> str:
    """Return the footnote of a ranking table: its scale, adjustment and abbreviations."""
    return (
        f"{result.importance_scale},"
        f" {describe_confounders(result.settings.adjust_for)}."
        " Grey rows have no evidence, so their order may be noise. CI, credible interval (for the"
        " two-step learners' importance, confidence interval); HR, hazard ratio."
    )


def build_absorption_table(result: Result, transition: Transition) -> Table:
    """Return the strongest variables that matter alone for `transition` but not once adjusted."""
    absorbed = select_absorbed_rows(select_transition_rows(result.importance, transition))
    rows, labels = (
        absorbed.nlargest(_MAX_PRINTED_ABSORBED, "crude_importance"),
        Labels(result.labels),
    )
    absorbers = [format_absorbers(row, result, labels) for row in rows.itertuples()]
    columns = [
        make_variable_column(rows, labels),
        make_contrast_column(rows, labels),
        _make_ratio_column("Crude HR", rows, "crude_hazard_ratio"),
        Column("Adds nothing beyond", pd.Series(absorbers, dtype=object)),
    ]
    note = ""
    if len(rows) < len(absorbed):
        note = f"The strongest {len(rows)} of {len(absorbed):,}; the workbook has them all."
    return Table("Absorbed", f"{transition}: clear alone, but not once adjusted", columns, note)


def build_verdict_table(result: Result) -> Table:
    """Return each transition's counts, held-out concordance and verdict."""
    rows = result.transitions
    columns = [
        make_transition_column(rows),
        Column("Patients", rows["patients"], "count"),
        Column("Stays at risk", rows["at_risk"], "count"),
        Column("Events", rows["events"], "count"),
        _make_concordance_column(rows),
        Column("Verdict", rows["verdict"]),
    ]
    if not rows["converged"].all():
        columns.append(Column("Converged", rows["converged"].map(_YES_NO)))
    return Table(
        "Verdicts",
        "Events and cross-validated discrimination of each transition",
        columns,
        "A concordance of 0.5 is chance. Only a transition with a signal has a reliable ranking.",
        list(rows["verdict"] != SIGNAL),
    )


def build_findings_table(result: Result, rows: pd.DataFrame) -> Table:
    """Return the clear variables of each of `rows`, which are rows of `result.transitions`."""
    findings = [
        "; ".join(list_clear_findings(result, transition))
        or ("none" if verdict == SIGNAL else f"({verdict})")
        for transition, verdict in zip(
            map(Transition, rows["origin"], rows["target"]), rows["verdict"], strict=True
        )
    ]
    columns = [
        make_transition_column(rows),
        Column("Events", rows["events"], "count"),
        _make_concordance_column(rows),
        Column("Variables with clear evidence", pd.Series(findings, dtype=object)),
    ]
    note = ""
    if len(rows) < len(result.transitions):
        note = f"{len(rows):,} of {len(result.transitions):,} transitions; the workbook has all."
    return Table("Findings", "What matters for each transition", columns, note)


def build_interaction_table(result: Result, variable: str | None = None) -> Table:
    """Return the interactions in transitions with a signal: all, or those of `variable`."""
    rows, labels = _join_verdicts(result, result.interactions), Labels(result.labels)
    rows = rows[rows["verdict"] == SIGNAL]
    if variable is not None:
        rows = rows[rows[["first", "second", "third"]].eq(variable).any(axis=1)]
    conditions = [
        [condition._replace(variable=labels.get_heading(condition.variable)) for condition in row]
        for row in rows["conditions"]
    ]
    patterns = list(map(format_pattern, conditions, rows["raises"]))
    columns = [
        make_transition_column(rows),
        Column("Pattern", pd.Series(patterns, dtype=object)),
        _make_importance_column(rows),
        Column("Evidence", rows["evidence"]),
    ]
    return Table("Interactions", "Interactions", columns, is_grouped=True)


def build_time_effect_table(result: Result) -> Table:
    """Return the hazard ratio in each period of every effect that changes with time."""
    rows, labels = result.time_effects, Labels(result.labels)
    is_last = ~rows.duplicated(["origin", "target", "variable"], keep="last")
    periods = [
        format_period(row, result.time_unit, last)
        for row, last in zip(rows.itertuples(), is_last, strict=True)
    ]
    columns = [
        make_transition_column(rows),
        make_variable_column(rows, labels),
        make_contrast_column(rows, labels),
        Column("Period", pd.Series(periods, dtype=object)),
        _make_ratio_column("HR", rows, "hazard_ratio"),
    ]
    return Table("Effects over time", "Effects that change with time", columns, is_grouped=True)


def build_group_table(result: Result) -> Table:
    """Return the joint importance of correlated variables and of the user's named groups."""
    rows, labels = _join_verdicts(result, result.groups), Labels(result.labels)
    columns = [
        make_transition_column(rows),
        Column("Group", rows["group"]),
        Column("Kind", rows["kind"]),
        Column("Variables", rows["variables"].map(labels.format_variables)),
        _make_importance_column(rows),
        Column("Evidence", rows["evidence"]),
        Column("Verdict", rows["verdict"]),
    ]
    is_muted = (rows["evidence"] == "none") | (rows["verdict"] != SIGNAL)
    return Table("Groups", "Joint importance of groups of variables", columns, "", list(is_muted))


def build_left_out_table(result: Result) -> Table:
    """Return the variables that were not ranked for a transition, with the reasons."""
    rows = result.left_out
    variables = make_variable_column(rows, Labels(result.labels))
    columns = [make_transition_column(rows), variables, Column("Reason", rows["reason"])]
    return Table("Left out", "Variables that were not ranked", columns)


def build_agreement_table(comparison: Comparison) -> Table:
    """Return the ranks, across the runs of `comparison`, of the variables that are clear in any."""
    rows = comparison.agreement[comparison.agreement["clear_in"] > 0]
    labels = Labels(next(iter(comparison.results.values())).labels)
    columns = [
        make_transition_column(rows),
        make_variable_column(rows, labels),
        Column("Median rank", rows["median_rank"].map("{:g}".format), "statistic"),
        Column("Best rank", rows["best_rank"], "count"),
        Column("Worst rank", rows["worst_rank"], "count"),
        Column("Runs with clear evidence", rows["clear_in"], "count"),
        Column("Runs with a signal", rows["runs"], "count"),
    ]
    note = f"The runs: {'; '.join(comparison.results)}."
    return Table("Agreement", "Agreement between rankings", columns, note, is_grouped=True)


def make_transition_column(rows: pd.DataFrame) -> Column:
    """Return the column 'Transition' for `rows`, which have an origin and a target."""
    names = list(map(str, map(Transition, rows["origin"], rows["target"])))
    return Column("Transition", pd.Series(names, dtype=object))


def make_variable_column(rows: pd.DataFrame, labels: Labels) -> Column:
    """Return the column 'Variable', with the label of each of `rows`."""
    return Column("Variable", rows["variable"].map(labels.get_label), hides_repeats=True)


def make_contrast_column(rows: pd.DataFrame, labels: Labels) -> Column:
    """Return the column 'Contrast', with units, for `rows` that have the contrast columns."""
    contrasts = [labels.format_contrast(row) for row in rows.itertuples()]
    return Column("Contrast", pd.Series(contrasts, rows.index, object), hides_repeats=True)


def _make_importance_column(rows: pd.DataFrame) -> Column:
    column = Column("Importance", rows["importance"], "number")
    if rows["low"].isna().all():
        return column
    return replace(column, interval=Interval(rows["low"], rows["high"], INTERVAL_LEVEL))


def _make_concordance_column(rows: pd.DataFrame) -> Column:
    value, low, high = (
        rows[f"concordance{suffix}"].where(rows["verdict"] != TOO_FEW_EVENTS)
        for suffix in ("", "_low", "_high")
    )
    return Column("Concordance", value, "number", Interval(low, high, INTERVAL_LEVEL))


def _make_ratio_column(heading: str, rows: pd.DataFrame, name: str) -> Column:
    interval = Interval(rows[f"{name}_low"], rows[f"{name}_high"], HAZARD_RATIO_LEVEL)
    return Column(heading, rows[name], "number", interval)


def _make_ratio_columns(rows: pd.DataFrame, result: Result) -> list[Column]:
    """Return the crude hazard ratios, and the adjusted ones if the learner gives them."""
    columns = [_make_ratio_column("Crude HR", rows, "crude_hazard_ratio")]
    if result.settings.learner == "adaptive" and result.settings.adjust_for != ():
        columns.append(_make_ratio_column("Adjusted HR", rows, "hazard_ratio"))
    return columns


def _join_verdicts(result: Result, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.merge(result.transitions[["origin", "target", "verdict"]])
