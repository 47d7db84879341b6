"""One patient's predicted course, and what moves that patient's risk."""

import plotly.graph_objects as go

from msvi_core.methods.ranking.records import format_value
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.patient import PatientCourse
from msvi_core.output.charts.row_layout import ChartRow, RowLayout
from msvi_core.output.charts.style import (
    HOVER_TEMPLATE,
    format_label,
    format_tooltip,
    make_axis,
    make_figure,
    make_placeholder,
    make_vertical_line,
)
from msvi_core.output.colours import LEVEL_COLOURS, assign_state_colours, with_opacity
from msvi_core.output.labels import Labels
from msvi_core.output.risk_text import describe_risk_provenance, format_outcome, format_percentage

_DASHES = ("solid", "dash")


def plot_patient_courses(model: RiskModel, courses: dict[str, PatientCourse]) -> go.Figure:
    """Plot each state's probability over time for one or two named profiles."""
    colours = assign_state_colours(model.transitions, model.states)
    unit = format_label(model.time_unit)
    bands, lines = [], []
    for (name, course), dash in zip(courses.items(), _DASHES, strict=False):
        for state, rows in course.probabilities.groupby("state", sort=False):
            times = rows["time"].tolist()
            bands.append(
                {
                    "x": times + times[::-1],
                    "y": rows["high"].tolist() + rows["low"].tolist()[::-1],
                    "fill": "toself",
                    "fillcolor": with_opacity(colours[state], 0.16),
                    "mode": "none",
                    "hoverinfo": "skip",
                    "showlegend": False,
                    "legendgroup": state,
                }
            )
            tooltips = [
                f"{time:g} {unit}: " + "{} ({} to {})".format(*map(format_percentage, estimate))
                for time, *estimate in rows[["time", "estimate", "low", "high"]].to_numpy()
            ]
            heading = format_tooltip(f"{name}: {state}")
            lines.append(
                {
                    "x": times,
                    "y": rows["estimate"].tolist(),
                    "mode": "lines",
                    "line": {"color": colours[state], "width": 2.5, "dash": dash},
                    "name": format_label(state),
                    "showlegend": dash == _DASHES[0],
                    "legendgroup": state,
                    "hovertext": [f"{heading}<br>{tooltip}" for tooltip in tooltips],
                    "hovertemplate": HOVER_TEMPLATE,
                }
            )
    caption = "Each line is the probability of being in a state at that time, with a 95% interval."
    if len(courses) > 1:
        caption += " {} is solid and {} is dashed.".format(*courses)
    return make_figure(
        *("The predicted course", caption, [*bands, *lines], 300),
        provenance=describe_risk_provenance(model),
        below=84,
        showlegend=True,
        xaxis=make_axis(f"{model.time_unit.capitalize()} from now"),
        yaxis=make_axis("Probability", range=[0, 1.02], tickformat=".0%"),
    )


def plot_patient_drivers(
    model: RiskModel, course: PatientCourse, outcome: Outcome, name: str
) -> go.Figure:
    """Plot how far each value of the profile `name` moves its outcome, against a typical value."""
    title = f"What moves the prediction for {name}"
    if course.drivers.empty:
        return make_placeholder(title, "Every known value is typical. Change one to see its part.")
    labels = Labels(model.predictors)
    is_risk = outcome.measure == "risk"
    scale, unit = (100, "percentage points") if is_risk else (1, model.time_unit)
    layout = RowLayout(
        ChartRow(
            name=f"{labels.get_label(row.variable)}: {format_value(row.value)}"
            f" (typical: {format_value(row.typical)})",
            note=f"{scale * row.change:+z.1f}",
            value=scale * row.change,
            colour=LEVEL_COLOURS[int(row.change > 0)],
            tooltip=format_tooltip(labels.get_label(row.variable), f"{scale * row.change:+.2f}"),
        )
        for row in course.drivers.itertuples()
    )
    bars, _, notes = layout.make_bar_traces()
    return make_figure(
        title,
        "The prediction, less what it would be if that value alone were typical. The bars need not"
        " add up, and are not the effects of a treatment.",
        [bars, notes],
        layout.height,
        xaxis=make_axis(f"{format_outcome(outcome, model.time_unit, None)} ({unit})"),
        shapes=[make_vertical_line(0)],
        **layout.make_axes(),
    )
