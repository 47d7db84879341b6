"""The risk model's tables, with headings and text for readers."""

import pandas as pd

from msvi_core.methods.disclosure import SUPPRESSED_MARK
from msvi_core.methods.risk.outcome_ranking import list_paths
from msvi_core.methods.risk.patient import PatientCourse
from msvi_core.methods.risk.validation import RiskValidation
from msvi_core.output.labels import Labels
from msvi_core.output.risk_text import (
    format_duration,
    format_metric,
    format_path,
    format_percentage,
    format_risk_contrast,
)
from msvi_core.risk.analysis import RiskAnalysis

_METRIC_HEADINGS = {
    "auc": "AUC",
    "brier": "Brier score",
    "slope": "Calibration slope",
    "observed_expected": "Observed/expected",
}


def tabulate_outcome_ranking(risk: RiskAnalysis, with_evidence_only: bool = False) -> pd.DataFrame:
    """Return `risk.ranking` as text, in percentage points or in the cohort's time unit."""
    model, ranking, labels = risk.model, risk.ranking, Labels(risk.model.predictors)
    if with_evidence_only:
        ranking = ranking[ranking["evidence"] != "none"]
    scale, unit = (100, "points") if risk.outcome.measure == "risk" else (1, model.time_unit)
    digits = 1 if risk.outcome.measure == "risk" else 2

    def format_intervals(columns: list[str], factor: float) -> list[str]:
        return [
            f"{value:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"
            for value, low, high in factor * ranking[columns].to_numpy(float)
        ]

    difference = ["risk_difference", "risk_difference_low", "risk_difference_high"]
    table = {
        "Rank": list(ranking["rank"]),
        "Variable": [labels.get_label(name) for name in ranking["variable"]],
        f"Importance, {unit} (95% interval)": format_intervals(["importance", "low", "high"], 1),
        "Evidence": list(ranking["evidence"]),
        "Contrast": [
            format_risk_contrast(model, r.variable, r.contrast) for r in ranking.itertuples()
        ],
        f"Difference, {unit} (95% interval)": format_intervals(difference, scale),
    }
    paths = list_paths(model, risk.outcome)
    for path in paths if len(paths) > 1 else []:
        parts = scale * ranking[path.column]
        table[f"Of which {format_path(path)}"] = [f"{part:z.{digits}f}" for part in parts]
    return pd.DataFrame(table)


def tabulate_validation_metrics(validation: RiskValidation) -> pd.DataFrame:
    """Return `validation.metrics` as text."""
    headings = _METRIC_HEADINGS
    if validation.score:
        headings = headings | {
            "score_auc": f"AUC of {validation.score}",
            "auc_difference": "AUC, model less score",
        }
    rows = []
    for _, row in validation.metrics.iterrows():
        cells = {
            "Group": row["group"],
            "Patients": _format_masked_count(row["patients"]),
            "Events": _format_masked_count(row["events"]),
            "Observed": format_percentage(row["observed"]),
            "Predicted": format_percentage(row["expected"]),
        }
        rows.append(cells | {text: format_metric(row, name) for name, text in headings.items()})
    return pd.DataFrame(rows)


def tabulate_courses(courses: dict[str, PatientCourse], time_unit: str) -> pd.DataFrame:
    """Return, for each named profile, every state's probability at the horizon and time in it."""
    table = {}
    for name, course in courses.items():
        prefix = f"{name}: " if len(courses) > 1 else ""
        times, duration = course.times_in_states, format_duration(course.horizon, time_unit)
        table["State"] = list(times["state"])
        table[f"{prefix}probability {duration} from now"] = [
            "{} ({} to {})".format(*map(format_percentage, (row.estimate, row.low, row.high)))
            for row in course.probabilities.tail(len(times)).itertuples()
        ]
        table[f"{prefix}expected {time_unit} in the next {duration}"] = [
            f"{row.estimate:.1f} ({row.low:.1f} to {row.high:.1f})" for row in times.itertuples()
        ]
    return pd.DataFrame(table).rename(columns=lambda text: text[0].upper() + text[1:])


def _format_masked_count(count: float) -> str:
    return SUPPRESSED_MARK if pd.isna(count) else f"{count:,.0f}"
