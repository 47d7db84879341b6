"""The outcome ranking, the risk differences by path, and the calibration plot."""

import pandas as pd
import plotly.graph_objects as go

from msvi_core.methods.risk.outcome_ranking import list_paths
from msvi_core.methods.risk.validation import RiskValidation
from msvi_core.output.charts.row_layout import ChartRow, RowLayout
from msvi_core.output.charts.style import (
    HOVER_TEMPLATE,
    format_label,
    format_tooltip,
    make_axis,
    make_figure,
    make_placeholder,
    make_reference_line,
    make_vertical_line,
)
from msvi_core.output.colours import (
    GREY,
    LEVEL_COLOURS,
    NO_EVIDENCE_COLOUR,
    WHISKER_COLOUR,
    assign_state_colours,
    with_opacity,
)
from msvi_core.output.formatting import format_estimate
from msvi_core.output.labels import Labels
from msvi_core.output.risk_text import (
    describe_outcome,
    describe_risk_provenance,
    describe_validated_outcome,
    describe_validation_design,
    format_path,
    format_percentage,
    format_risk_contrast,
)
from msvi_core.risk.analysis import RiskAnalysis
from msvi_core.text import format_count

_MAX_ROWS = 100


def plot_outcome_ranking(risk: RiskAnalysis, top: int = 12) -> go.Figure:
    """Plot the importance of the first `top` variables, and of every other clear one."""
    title = f"{describe_outcome(risk)}: the variables that matter most"
    shown = _select_rows(risk.ranking, top)
    if shown.empty:
        return make_placeholder(title, "There is no variable to rank.")
    model, labels = risk.model, Labels(risk.model.predictors)
    colour = assign_state_colours(model.transitions, model.states)[risk.outcome.state]
    colours = {"clear": colour, "possible": with_opacity(colour, 0.45)}
    layout = RowLayout(
        ChartRow(
            name=labels.get_label(row.variable),
            note="" if row.evidence == "none" else row.evidence,
            value=row.importance,
            low=row.low,
            high=row.high,
            colour=colours.get(row.evidence, NO_EVIDENCE_COLOUR),
            tooltip=format_tooltip(
                labels.get_label(row.variable),
                f"Importance {format_estimate(row.importance, row.low, row.high)}",
                f"Evidence: {row.evidence}",
            ),
        )
        for row in shown.itertuples()
    )
    caption = (
        "A bar is how much the prediction typically moves as the variable varies and the others"
        " stay. Full colour is clear evidence, pale is possible, and grey may be noise. Whiskers"
        f" are 95% intervals. {len(shown)} of {format_count(len(risk.ranking), 'variable')}."
    )
    unit = "percentage points of risk" if risk.outcome.measure == "risk" else model.time_unit
    return make_figure(
        *(title, caption, layout.make_bar_traces(), layout.height),
        provenance=describe_risk_provenance(model),
        xaxis=make_axis(f"Importance (SD, in {unit})", rangemode="tozero"),
        **layout.make_axes(),
    )


def plot_path_differences(risk: RiskAnalysis, top: int = 12) -> go.Figure:
    """Plot the risk difference of each variable with evidence, as a bar stacked by path."""
    model, labels = risk.model, Labels(risk.model.predictors)
    paths = list_paths(model, risk.outcome)
    title = f"{describe_outcome(risk)}: each variable's difference{', by path' * (len(paths) > 1)}"
    shown = _select_rows(risk.ranking[risk.ranking["evidence"] != "none"], top)
    if shown.empty:
        return make_placeholder(title, "No variable has evidence for this outcome.")
    is_risk = risk.outcome.measure == "risk"
    scale, digits = (100, 1) if is_risk else (1, 2)
    layout = RowLayout(
        ChartRow(
            name=f"{labels.get_label(row.variable)}:"
            f" {format_risk_contrast(model, row.variable, row.contrast)}",
            note=f"{scale * row.risk_difference:+.{digits}f}"
            f" ({scale * row.risk_difference_low:z.{digits}f}"
            f" to {scale * row.risk_difference_high:z.{digits}f})",
            value=scale * row.risk_difference,
            low=scale * row.risk_difference_low,
            high=scale * row.risk_difference_high,
            colour=WHISKER_COLOUR,
            tooltip=format_tooltip(labels.get_label(row.variable), f"Evidence: {row.evidence}"),
        )
        for row in shown.itertuples()
    )
    colours = assign_state_colours(model.transitions, model.states)
    opacity = [1 if evidence == "clear" else 0.45 for evidence in shown["evidence"]]
    traces = [
        go.Bar(
            x=list(scale * shown[path.column]),
            y=layout.centres,
            orientation="h",
            width=18,
            name=format_label(format_path(path)),
            marker={"color": colours.get(path.state, GREY), "opacity": opacity},
            hovertext=[
                format_tooltip(format_path(path), f"{scale * part:+.{digits}f}")
                for part in shown[path.column]
            ],
            hovertemplate=HOVER_TEMPLATE,
        )
        for path in paths
    ]
    totals = [trace.update(showlegend=False) for trace in layout.make_dot_traces()]
    totals[0].update(marker={"symbol": "diamond", "line": {"color": "white", "width": 1}})
    caption = (
        "The difference between two values of a variable, averaged over the cohort. The coloured"
        " parts add up to the diamond, whose whisker is a 95% interval. Pale bars have only"
        " possible evidence. These are associations, not causes."
    )
    unit = "patients in 100" if is_risk else model.time_unit
    return make_figure(
        *(title, caption, [*traces, *totals], layout.height),
        provenance=describe_risk_provenance(model),
        below=84,
        barmode="relative",
        showlegend=len(paths) > 1,
        xaxis=make_axis(f"Difference ({unit})"),
        shapes=[make_vertical_line(0)],
        **layout.make_axes(),
    )


def plot_calibration(validation: RiskValidation) -> go.Figure:
    """Plot observed against predicted risk, for quantile groups of the held-out predictions."""
    bins = validation.calibration
    limit = min(1.06 * bins[["predicted", "high"]].max(axis=None), 1.02)
    points = go.Scatter(
        x=list(bins["predicted"]),
        y=list(bins["observed"]),
        mode="lines+markers",
        marker={"color": LEVEL_COLOURS[0], "size": 9},
        line={"color": with_opacity(LEVEL_COLOURS[0], 0.5), "width": 1},
        error_y={
            "array": list(bins["high"] - bins["observed"]),
            "arrayminus": list(bins["observed"] - bins["low"]),
            "color": WHISKER_COLOUR,
            "thickness": 1.5,
            "width": 0,
        },
        hovertext=[
            format_tooltip(
                format_count(row.patients, "patient"),
                f"Predicted {format_percentage(row.predicted)}",
                f"Observed {format_percentage(row.observed)}",
            )
            for row in bins.itertuples()
        ],
        hovertemplate=HOVER_TEMPLATE,
        cliponaxis=False,
    )
    scale = {"range": [0, limit], "tickformat": ".0%" if limit > 0.06 else ".1%"}
    return make_figure(
        f"{describe_validated_outcome(validation)}: calibration",
        "Each point is a group of patients with similar predictions. Above the dotted line, risk"
        " is underestimated; below it, overestimated. Whiskers are 95% intervals.",
        [points],
        340,
        provenance=f"{describe_validation_design(validation)};"
        f" {format_count(int(bins['patients'].sum()), 'patient')}.",
        xaxis=make_axis("Predicted risk", **scale),
        yaxis=make_axis("Observed risk", **scale),
        shapes=[make_reference_line(x0=0, x1=limit, y0=0, y1=limit, xref="x", yref="y")],
    )


def _select_rows(ranking: pd.DataFrame, top: int) -> pd.DataFrame:
    is_shown = ranking.index.isin(ranking.index[:top]) | (ranking["evidence"] == "clear")
    return ranking[is_shown].head(_MAX_ROWS)
