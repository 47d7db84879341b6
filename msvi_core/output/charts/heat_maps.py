"""Heat maps with a row per variable and a column per transition or run."""

from typing import TYPE_CHECKING, Any

import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.output.charts.cell_grid import (
    EMPTY_COLOUR,
    Cell,
    compute_fill_colour,
    plot_cell_grid,
)
from msvi_core.output.charts.ranking import MAX_BARS, format_variable_tooltip
from msvi_core.output.charts.style import DIRECTION_SYMBOLS, format_tooltip, make_placeholder
from msvi_core.output.colours import assign_transition_colours
from msvi_core.output.formatting import describe_provenance, format_estimate, format_number
from msvi_core.output.labels import Labels
from msvi_core.output.transition_rows import (
    list_transitions,
    select_supported_rows,
)
from msvi_core.result import Result, select_transition_rows

if TYPE_CHECKING:
    from msvi_core.robustness import Comparison

_MAX_COLUMNS = 12
_EVIDENCE_CAPTION = "Bold is clear evidence, brackets possible, grey none."


def plot_importance_heat_map(result: Result, top: int = 20) -> go.Figure:
    """Plot the `top` variables with evidence, and every clear one, against the transitions."""
    title = "Which variables matter for which transition"
    supported = select_supported_rows(result.importance, "clear", "possible")
    if supported.empty:
        return make_placeholder(title, "No variable shows evidence for any transition.")

    # Only hazard models have one importance scale for every transition.
    has_common_scale = result.settings.learner == "adaptive"
    maxima = supported.groupby(["origin", "target"], observed=True)["importance"].transform("max")
    intensity = supported["importance"] / (maxima.max() if has_common_scale else maxima)
    intensity = intensity.fillna(0).clip(0, 1)
    order = (intensity + (supported["evidence"] == "clear")).sort_values(
        ascending=False, kind="stable"
    )
    candidates = supported.loc[order.index, "variable"].unique()
    clear_count = select_supported_rows(supported, "clear")["variable"].nunique()
    names = list(candidates[: min(max(top, clear_count), MAX_BARS)])

    labels = Labels(result.labels)
    colours = assign_transition_colours(list_transitions(result.transitions))
    table = result.importance[result.importance["variable"].isin(names)]
    commonest = result.transitions.nlargest(_MAX_COLUMNS, "events").sort_index()
    cells, headings = [], []
    for column, summary in enumerate(commonest.itertuples()):
        transition = Transition(summary.origin, summary.target)
        headings.append(_format_heading(transition, summary.verdict))
        for row in select_transition_rows(table, transition).itertuples():
            colour, text = EMPTY_COLOUR, ""
            if row.Index in intensity.index:
                colour = compute_fill_colour(colours[transition], intensity[row.Index])
                text = f"{DIRECTION_SYMBOLS.get(row.direction, '')} {format_number(row.importance)}"
                text = f"<b>{text.strip()}</b>" if row.evidence == "clear" else f"({text.strip()})"
            tooltip, click = format_variable_tooltip(row, labels), (row.variable, *transition)
            cells.append(Cell(names.index(row.variable), column, colour, text, tooltip, click))

    caption = (
        f"Deeper colour is more important{'' if has_common_scale else ' within its column'}."
        f" {_EVIDENCE_CAPTION} The rate rises with a variable (▲), falls (▼), does both (▲▼),"
        " differs by level (◆) or reverses with time (⇄)."
    )
    if len(names) < len(candidates):
        caption += f" The first {len(names)} of {len(candidates):,} variables with evidence."
    if len(commonest) < len(colours):
        caption += f" The {len(commonest)} commonest of {len(colours)} transitions."
    effects = result.effects[result.effects["variable"].isin(names)]
    row_names = [labels.get_label(name) + _format_indicated_level(effects, name) for name in names]
    provenance = describe_provenance(result.settings)
    return plot_cell_grid(
        title, caption, result.importance_scale, row_names, headings, cells, provenance
    )


def plot_rank_comparison(
    cohort: Cohort, comparison: "Comparison", transition: Transition, top: int = 12
) -> go.Figure:
    """Plot the rank of the `top` variables of `transition` in each run of `comparison`."""
    title = f"{transition}: where the rankings agree"
    agreement = select_transition_rows(comparison.agreement, transition)
    leading = agreement.dropna(subset="median_rank").sort_values(["median_rank", "best_rank"])
    if leading.empty:
        return make_placeholder(title, "No run found a signal for this transition.")

    first_result = next(iter(comparison.results.values()))
    labels, names = Labels(first_result.labels), list(leading["variable"][: min(top, MAX_BARS)])
    ranks = select_transition_rows(comparison.ranks, transition)
    colour = assign_transition_colours(cohort.transitions)[transition]
    runs = ranks[ranks["variable"].isin(names)].groupby("run", observed=True, sort=False)
    cells, headings = [], []
    for column, (run, rows) in enumerate(runs):
        headings.append(_format_heading(run, rows["verdict"].iloc[0]))
        cells += [
            _make_rank_cell(row, names.index(row.variable), column, colour, labels)
            for row in rows.itertuples()
        ]
    return plot_cell_grid(
        title,
        f"A row that is deep all the way across ranks high in every run. {_EVIDENCE_CAPTION}",
        "Rank (1 is the most important)",
        [labels.get_label(name) for name in names],
        headings,
        cells,
        f"First run. {describe_provenance(first_result.settings)}",
    )


def _format_heading(name: object, verdict: str) -> str:
    return str(name) if verdict == SIGNAL else f"{name} ({verdict})"


def _format_indicated_level(effects: pd.DataFrame, variable: str) -> str:
    """Return ' (male)' for a two-level `variable`: the level that its arrow refers to."""
    levels = effects.loc[effects["variable"] == variable, "level"].dropna().unique()
    return f" ({levels[1]})" if len(levels) == 2 and levels[1] != "yes" else ""


def _make_rank_cell(row: Any, row_index: int, column: int, colour: str, labels: Labels) -> Cell:
    evidence = row.evidence if row.verdict == SIGNAL else row.verdict
    texts = {"clear": f"<b>{row.rank}</b>", "possible": f"({row.rank})", "none": str(row.rank)}
    is_supported = evidence in ("clear", "possible")
    fill = compute_fill_colour(colour, row.rank**-0.7) if is_supported else EMPTY_COLOUR
    tooltip = format_tooltip(
        labels.get_label(row.variable),
        f"{row.run}: rank {row.rank}",
        f"Importance {format_estimate(row.importance, row.low, row.high)}",
        f"Evidence: {evidence}",
    )
    return Cell(row_index, column, fill, texts.get(evidence, ""), tooltip)
