"""Forest plots of Cox hazard ratios: of one transition, and by subgroup."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.output.charts.row_layout import ChartRow, RowLayout
from msvi_core.output.charts.style import (
    format_tooltip,
    make_axis,
    make_figure,
    make_placeholder,
    make_ratio_scale,
    make_vertical_line,
)
from msvi_core.output.colours import NO_EVIDENCE_COLOUR, assign_transition_colours
from msvi_core.output.cox_text import describe_contrast
from msvi_core.output.formatting import format_estimate, format_p_value
from msvi_core.output.labels import Labels
from msvi_core.output.masking import format_masked_count, suppress_subgroup_counts
from msvi_core.result import select_transition_rows

_CAPTION = "Right of the dotted line, the rate is higher. Whiskers are 95% intervals"


def plot_hazard_ratios(
    cohort: Cohort, hazard_ratios: pd.DataFrame, transition: Transition, provenance: str = ""
) -> go.Figure:
    """Plot one transition's adjusted hazard ratios, from `estimate_hazard_ratios`."""
    title = f"{transition}: adjusted hazard ratios (Cox)"
    ratios = select_transition_rows(hazard_ratios, transition).dropna(subset="contrast")
    if ratios.empty:
        return make_placeholder(title, "No Cox model was fitted for this transition.")

    labels, colour = (
        Labels(cohort.labels),
        assign_transition_colours(cohort.transitions)[transition],
    )
    level = 0.05 / ratios["variable"].nunique()  # Bonferroni, as in the model's note
    is_averaged = (ratios["ph_p"] < level) & ratios["period_start"].isna()
    rows = [
        _make_ratio_row(
            row,
            f"{labels.get_label(row.variable)}: {describe_contrast(row, cohort)}",
            colour,
            note_suffix=" *" if has_mark else "",
            click=(row.variable, *transition),
        )
        for row, has_mark in zip(ratios.itertuples(), is_averaged, strict=True)
    ]
    caption = f"{_CAPTION}; a grey square's includes 1."
    if is_averaged.any():
        caption += " * The ratio seems to change with time, so it is an average."
    return _make_forest_plot(title, caption, rows, provenance)


def plot_subgroups(
    cohort: Cohort, comparison: SubgroupComparison, transition: Transition, provenance: str = ""
) -> go.Figure:
    """Plot one transition's hazard ratios in each subgroup, with counts and heterogeneity tests."""
    labels, colour = (
        Labels(cohort.labels),
        assign_transition_colours(cohort.transitions)[transition],
    )
    title = f"{transition}: hazard ratios by {labels.get_label(comparison.variable)}"
    ratios = select_transition_rows(comparison.hazard_ratios, transition).dropna(subset="contrast")
    if ratios.empty:
        return make_placeholder(title, "This transition has no clear variable to compare.")

    rows = []
    for row in suppress_subgroup_counts(ratios).itertuples():
        if pd.isna(row.subgroup):
            name = f"{labels.get_label(row.variable)}: {describe_contrast(row, cohort)}"
            test = "" if pd.isna(row.heterogeneity_p) else f"; p {_format_p(row.heterogeneity_p)}"
            rows.append(_make_ratio_row(row, name, colour, note_suffix=test, heading=True))
        else:
            counts = " / ".join(map(format_masked_count, (row.events, row.patients)))
            name = f"{row.subgroup} ({counts})"
            rows.append(_make_ratio_row(row, name, colour, is_member=True))
    caption = (
        f"{_CAPTION}. Bold rows are for all patients, and p tests whether the subgroups' ratios"
        " differ. Counts are events / patients."
    )
    return _make_forest_plot(title, caption, rows, provenance)


def _format_p(p_value: float) -> str:
    text = format_p_value(p_value)
    return f"< {text[1:]}" if text.startswith("<") else f"= {text}"


def _make_ratio_row(
    row: Any, name: str, colour: str, note_suffix: str = "", **properties: Any
) -> ChartRow:
    if pd.isna(row.hazard_ratio):
        reason = row.note if properties.get("is_member") else "no finite estimate"
        return ChartRow(name, reason, **properties)
    ratio = format_estimate(row.hazard_ratio, row.low, row.high)
    return ChartRow(
        name,
        ratio + note_suffix,
        row.hazard_ratio,
        row.low,
        row.high,
        colour if row.low > 1 or row.high < 1 else NO_EVIDENCE_COLOUR,
        format_tooltip(name, f"Hazard ratio {ratio}"),
        **properties,
    )


def _make_forest_plot(title: str, caption: str, rows: list[ChartRow], provenance: str) -> go.Figure:
    layout = RowLayout(rows, padding=10, width=42)
    limits = [limit for row in rows for limit in (row.low, row.high)]
    return make_figure(
        title,
        caption,
        layout.make_dot_traces(),
        layout.height,
        provenance=provenance,
        xaxis=make_axis("Hazard ratio", **make_ratio_scale(limits)),
        shapes=[make_vertical_line(1)],
        **layout.make_axes(),
    )
