"""One transition's variables as ranked bars, alone or beside a pinned result."""

from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Transition
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.output.charts.row_layout import ChartRow, RowLayout
from msvi_core.output.charts.style import (
    DIRECTION_SYMBOLS,
    format_tooltip,
    make_axis,
    make_figure,
    make_panel_heading,
    make_placeholder,
)
from msvi_core.output.colours import NO_EVIDENCE_COLOUR, assign_transition_colours, with_opacity
from msvi_core.output.findings import describe_verdict
from msvi_core.output.formatting import describe_provenance, format_estimate, format_number
from msvi_core.output.labels import Labels
from msvi_core.output.transition_rows import (
    get_transition_summary,
    list_transitions,
    select_supported_rows,
)
from msvi_core.output.variable_findings import format_qualifiers
from msvi_core.result import INTERVAL_LEVEL, Result, select_transition_rows
from msvi_core.text import format_count

MAX_BARS = 100
_EVIDENCE_CAPTION = "Full colour is clear evidence, pale is possible, and grey may be noise."


class _RankedEntry(NamedTuple):
    """A correlated group with its members, or (`group` is None) one variable alone."""

    importance: float
    group: Any
    members: list[Any]

    @property
    def is_clear(self) -> bool:
        rows = self.members if self.group is None else [self.group, *self.members]
        return any(row.evidence == "clear" for row in rows)


def ranking_chart(
    result: Result, transition: Transition, top: int = 15, anyway: bool = False
) -> go.Figure:
    """Plot the variables of one transition as bars, in order of importance.

    A group of correlated variables is one ranked bar, with its members beneath it.

    Parameters
    ----------
    result : Result
    transition : Transition
    top : int
        How many ranked bars to draw. Every clear variable is drawn too, up to `MAX_BARS` rows.
    anyway : bool
        Whether a transition without a signal is drawn, in grey, instead of its verdict.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    verdict = get_transition_summary(result, transition).verdict
    ranked = select_transition_rows(result.importance, transition)
    if ranked.empty or (verdict != SIGNAL and not anyway):
        return make_placeholder(f"{transition}: {verdict}", describe_verdict(result, transition))

    labels, colours = Labels(result.labels), _get_evidence_colours(result, transition)
    groups = select_transition_rows(result.groups, transition)
    entries = [
        entry
        for index, entry in enumerate(_rank_entries(ranked, groups))
        if index < top or entry.is_clear
    ]
    rows = [row for entry in entries for row in _make_entry_rows(entry, colours, labels)]
    is_truncated, rows = len(rows) > MAX_BARS, rows[:MAX_BARS]
    named_groups = groups[groups["kind"] == "named"].sort_values("importance", ascending=False)
    if len(named_groups):
        rows.append(ChartRow("Your groups", heading=True))
    for group in named_groups.itertuples():
        note = labels.format_variables(group.variables, 6) or "No member was ranked"
        rows.append(_make_group_row(group, group.group, note, colours, labels))

    title, caption = f"{transition}: the variables that matter most", _EVIDENCE_CAPTION
    if verdict != SIGNAL:
        title, caption = f"{transition}: {verdict}", "Do not rely on this order."
    if ranked["low"].notna().any():
        caption += f" Whiskers are {INTERVAL_LEVEL:.0%} intervals."
    if any(row.is_member for row in rows):
        caption += " Correlated variables are ranked together; thin bars are their own parts."
    if is_truncated:
        caption += f" Only the first {MAX_BARS} bars are drawn; the table has every variable."
    elif omitted_count := len(ranked) - sum(len(entry.members) for entry in entries):
        caption += f" Not shown: {format_count(omitted_count, 'lower-ranked variable')}."
    layout = RowLayout(rows)
    return make_figure(
        title,
        caption,
        layout.make_bar_traces(),
        layout.height,
        provenance=describe_provenance(result.settings),
        xaxis=make_axis(result.importance_scale, rangemode="tozero"),
        **layout.make_axes(),
    )


def plot_result_comparison(
    pinned: Result, current: Result, transition: Transition, top: int = 12
) -> go.Figure:
    """Plot two results for `transition` side by side: their `top` and all clear variables."""
    title, results = f"{transition}: the pinned and the current ranking", (pinned, current)
    tables = [select_transition_rows(result.importance, transition) for result in results]
    if any(table.empty for table in tables):
        return make_placeholder(title, "Only one of the two results ranks this transition.")
    candidates = pd.concat(tables[::-1])
    is_shown = (candidates["rank"] <= top) | (candidates["evidence"] == "clear")
    names = candidates.loc[is_shown, "variable"].unique()[:MAX_BARS]
    labels = Labels(pinned.labels | current.labels)

    traces, annotations = [], []
    axes: dict[str, Any] = {}
    is_same_scale = pinned.importance_scale == current.importance_scale
    for result, table, heading, axis, left in zip(
        results, tables, ("Pinned", "Current"), ("", "2"), (0, 0.53), strict=True
    ):
        colours = _get_evidence_colours(result, transition)
        by_name = {row.variable: row for row in table.itertuples()}
        rows = [
            _make_variable_row(by_name[name], colours, labels, has_note=False)
            if name in by_name
            else ChartRow(labels.get_label(name))
            for name in names
        ]
        layout = RowLayout(rows)
        traces += layout.make_bar_traces(f"x{axis}")[:2]
        absent = [y for name, y in zip(names, layout.centres, strict=True) if name not in by_name]
        mark = {"text": " not ranked", "mode": "text", "textposition": "middle right"}
        traces.append(
            go.Scatter(x=[0] * len(absent), y=absent, xaxis=f"x{axis}", hoverinfo="skip", **mark)
        )
        if not len(select_supported_rows(table, "clear", "possible", "none")):
            heading += f" ({table['verdict'].iloc[0]})"
        annotations.append(make_panel_heading(heading, left, 1))
        axes[f"xaxis{axis}"] = make_axis(
            "Importance", domain=[left, left + 0.47], rangemode="tozero"
        )
    if is_same_scale:
        axes["xaxis2"]["matches"] = "x"
        caption = f"The scale of both: {current.importance_scale}."
    else:
        caption = "The two methods have different scales: compare the order, not the lengths."
    return make_figure(
        title,
        f"{_EVIDENCE_CAPTION} {caption}",
        traces,
        layout.height,
        provenance=f"Pinned. {describe_provenance(pinned.settings)}"
        f" Current. {describe_provenance(current.settings)}",
        above=20,
        annotations=annotations,
        yaxis=layout.make_axes()["yaxis"],
        **axes,
    )


def format_variable_tooltip(row: Any, labels: Labels) -> str:
    """Return the tooltip for a `row` of `Result.importance`."""
    rank_range = f" (could be {row.rank_low:.0f} to {row.rank_high:.0f})"
    has_signal = row.verdict == SIGNAL
    crude = f"Crude importance {format_number(row.crude_importance)} ({row.crude_evidence})"
    return format_tooltip(
        labels.get_heading(row.variable),
        f"{Transition(row.origin, row.target)}: rank {row.rank}"
        + (rank_range if pd.notna(row.rank_low) else ""),
        f"Importance {format_estimate(row.importance, row.low, row.high)}",
        f"Evidence: {row.evidence if has_signal else row.verdict}",
        _format_effect(row, labels),
        crude if has_signal and pd.notna(row.crude_importance) else "",
        f"Recorded in {row.recorded:.0%} of stays" if row.recorded < 0.995 else "",
    )


def _get_evidence_colours(result: Result, transition: Transition) -> dict[str, str]:
    """Return the bar colour by evidence label; empty if `transition` has no signal."""
    if get_transition_summary(result, transition).verdict != SIGNAL:
        return {}
    colour = assign_transition_colours(list_transitions(result.transitions))[transition]
    return {"clear": colour, "possible": with_opacity(colour, 0.45)}


def _rank_entries(ranked: pd.DataFrame, groups: pd.DataFrame) -> list[_RankedEntry]:
    """Return the correlated `groups` and the other `ranked` variables, most important first."""
    entries = {
        group.group: _RankedEntry(group.importance, group, [])
        for group in groups[groups["kind"] == "correlated"].itertuples()
    }
    ungrouped = []
    for row in ranked.itertuples():
        if row.shares_with in entries:
            entries[row.shares_with].members.append(row)
        else:
            ungrouped.append(_RankedEntry(row.importance, None, [row]))
    return sorted([*ungrouped, *entries.values()], key=lambda entry: -entry.importance)


def _make_entry_rows(
    entry: _RankedEntry, colours: dict[str, str], labels: Labels
) -> list[ChartRow]:
    leader, *others = entry.members
    if entry.group is None:
        return [_make_variable_row(leader, colours, labels)]
    correlates = (
        labels.get_label(others[0].variable)
        if len(others) == 1
        else f"{len(others):,} correlated variables"
    )
    drawn = [row for row in entry.members if row.evidence != "none"]
    omitted = [row.variable for row in entry.members if row.evidence == "none"]
    name = f"{labels.get_label(leader.variable)} with {correlates}"
    rows = [_make_group_row(entry.group, name, "", colours, labels, leader.variable)]
    rows += [_make_variable_row(row, colours, labels, is_member=True) for row in drawn]
    if omitted:
        note = f"no evidence of {'its' if len(omitted) == 1 else 'their'} own"
        rows.append(ChartRow(labels.format_variables(omitted, 15), note, is_member=True))
    return rows


def _make_variable_row(
    row: Any,
    colours: dict[str, str],
    labels: Labels,
    is_member: bool = False,
    has_note: bool = True,
) -> ChartRow:
    return ChartRow(
        labels.get_label(row.variable),
        _format_effect(row, labels) if has_note else "",
        row.importance,
        row.low,
        row.high,
        colours.get(row.evidence, NO_EVIDENCE_COLOUR),
        format_variable_tooltip(row, labels),
        (row.variable, row.origin, row.target),
        is_member=is_member,
    )


def _make_group_row(
    group: Any,
    name: str,
    note: str,
    colours: dict[str, str],
    labels: Labels,
    clicked_variable: str | None = None,
) -> ChartRow:
    tooltip = format_tooltip(
        labels.format_variables(group.variables, 20),
        f"Joint importance {format_estimate(group.importance, group.low, group.high)}",
        f"Evidence: {group.evidence}",
    )
    clicked_variable = clicked_variable or next(iter(group.variables), None)
    return ChartRow(
        name,
        note,
        group.importance,
        group.low,
        group.high,
        colours.get(group.evidence, NO_EVIDENCE_COLOUR),
        tooltip,
        (clicked_variable, group.origin, group.target) if clicked_variable else (),
    )


def _format_effect(row: Any, labels: Labels) -> str:
    """Format a variable's effect, such as '▲ hazard ×1.90 for 74 against 52 years'."""
    effect = ""
    if row.verdict == SIGNAL and row.direction in DIRECTION_SYMBOLS:
        contrast = labels.format_contrast(row)
        if pd.isna(row.hazard_ratio):
            detail = f"{row.direction}: {contrast}" if contrast else row.direction
        else:
            detail = f"hazard ×{format_number(row.hazard_ratio)} for {contrast}"
        effect = f"{DIRECTION_SYMBOLS[row.direction]} {detail}"
    return "; ".join(filter(None, (effect, format_qualifiers(row, labels))))
