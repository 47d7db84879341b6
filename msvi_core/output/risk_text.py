"""The sentences about outcomes, risks and their validation. None claims a cause."""

import numpy as np
import pandas as pd

from msvi_core.data.text import affirms_topic
from msvi_core.methods.risk.cohort_summary import FollowUpStart
from msvi_core.methods.risk.metrics import LEVEL, Estimate, compute_bin_p_values
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome, OutcomePath
from msvi_core.methods.risk.outcome_ranking import list_paths
from msvi_core.methods.risk.validation import RiskValidation
from msvi_core.output.formatting import describe_provenance, format_estimate
from msvi_core.output.labels import Labels
from msvi_core.risk.analysis import RiskAnalysis
from msvi_core.text import format_count, format_list

RESEARCH_NOTICE = (
    "For research only. This is not a validated clinical device, and must not guide the care of"
    " a patient."
)
ASSOCIATION_NOTICE = (
    "These are associations with the other variables held fixed, not the effects of changing a"
    " variable."
)
NO_VALIDATION_NOTICE = "The calibration of this risk has not been checked on other patients."
SUPPRESSION_NOTICE = (
    "A dash hides a group with one to four patients, events or non-events, and a second group where"
    " subtraction would reveal the first. Their calibration is not reported."
)

# Calibration is called poor where the whole interval misses 1 and the estimate is outside these.
_RATIO_TOLERANCE = (0.9, 1.1)
_SLOPE_TOLERANCE = (0.85, 1.15)
_BIN_TOLERANCE = 0.05


def format_duration(duration: float, time_unit: str) -> str:
    """Return '28 days' or '1 month'."""
    return f"{duration:g} {time_unit.removesuffix('s') if duration == 1 else time_unit}"


def format_horizon(horizon: float, time_unit: str, start: FollowUpStart | None) -> str:
    """Return a horizon with its origin: a cohort's `start`, or None for a patient's present."""
    within = f"within {format_duration(horizon, time_unit)}"
    if start is None:
        return f"{within} from now"
    if not start.is_common:
        return f"{within} of each patient's start of follow-up"
    if start.time:
        return f"{within} after {time_unit.removesuffix('s')} {start.time:g}"
    if time_unit == "days":
        return f"by day {horizon:g} of follow-up"
    return f"{within} of the start of follow-up"


def format_outcome(outcome: Outcome, time_unit: str, start: FollowUpStart | None) -> str:
    """Return 'Death by day 28 of follow-up' or 'Days in ICU within 28 days after day 7'."""
    prefix = f"{time_unit.capitalize()} in " if outcome.measure == "time" else ""
    return f"{prefix}{outcome.state} {format_horizon(outcome.horizon, time_unit, start)}"


def format_path(path: OutcomePath) -> str:
    """Return 'directly from Ward' or 'after ICU'."""
    if path.kind == "other":
        return "after other states"
    return f"{'directly from' if path.kind == 'direct' else 'after'} {path.state}"


def format_percentage(fraction: float) -> str:
    """Return a probability as '23%', '4.1%' or '<0.1%', so that none reads as certain."""
    if np.isnan(fraction):
        return "–"
    if 0 < fraction < 0.0005 or 0.9995 < fraction < 1:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{fraction:.{0 if 0.0995 <= fraction < 0.99 or fraction in (0, 1) else 1}%}"


def format_prediction(estimate: Estimate, outcome: Outcome, time_unit: str) -> tuple[str, str]:
    """Return a predicted risk or time, and its interval, as text."""
    if outcome.measure == "time":
        return f"{estimate.value:.1f} {time_unit}", f"{estimate.low:.1f} to {estimate.high:.1f}"
    value, low, high = map(format_percentage, estimate)
    return value, f"{low} to {high}"


def format_risk_contrast(model: RiskModel, variable: str, contrast: str | None) -> str:
    """Return a contrast of `rank_outcome` with the variable's unit: '77 against 53 years'."""
    predictor = model.predictors[variable]
    return f"{contrast} {predictor.unit if predictor.limits else ''}".strip() if contrast else ""


def describe_outcome(risk: RiskAnalysis) -> str:
    """Return the outcome of `risk` as a heading."""
    return format_outcome(risk.outcome, risk.model.time_unit, risk.follow_up_start)


def describe_validated_outcome(validation: RiskValidation) -> str:
    """Return the outcome of `validation` as a heading."""
    return format_outcome(validation.outcome, validation.time_unit, validation.follow_up_start)


def describe_risk_provenance(model: RiskModel) -> str:
    """Return one line that says what `model` was fitted to, and how."""
    patients = format_count(model.patient_count, "patient")
    return f"Multi-state model of {patients}. {describe_provenance(model.settings)}"


def describe_outcome_ranking(risk: RiskAnalysis, max_count: int | None = None) -> list[str]:
    """Return a sentence for each clear variable; past `max_count`, one that names the rest."""
    ranking, labels = risk.ranking, Labels(risk.model.predictors)
    clear = ranking.loc[ranking["evidence"] == "clear", "variable"].tolist()
    if not clear:
        return [f"No variable has clear evidence for the outcome “{describe_outcome(risk)}”."]
    sentences = [describe_risk_difference(risk, variable) for variable in clear[:max_count]]
    if remaining := clear[len(sentences) :]:
        sentences.append(f"Also clear: {labels.format_variables(remaining)}.")
    return sentences


def describe_risk_difference(risk: RiskAnalysis, variable: str) -> str:
    """Return the sentence of one variable's risk difference and its split by path."""
    model, outcome = risk.model, risk.outcome
    row = risk.ranking.set_index("variable").loc[variable]
    paths = list_paths(model, outcome)
    scale = np.sign(row["risk_difference"]) * (100 if outcome.measure == "risk" else 1)
    total = scale * row["risk_difference"]
    digits = 0 if total >= 9.95 else 1 if total >= 0.1 else 2
    low, high = sorted(scale * row[f"risk_difference_{end}"] for end in ("low", "high"))
    direction, opposite = ("more", "fewer") if scale >= 0 else ("fewer", "more")
    if outcome.measure == "time":
        quantity = f"{model.time_unit} in {outcome.state}"
    elif affirms_topic(outcome.state, "death") and len(outcome.state.split()) == 1:
        quantity = "deaths in 100"
    else:
        quantity = f"patients in 100 entering {outcome.state}"
    sentence = (
        f"{Labels(model.predictors).get_label(variable)},"
        f" {format_risk_contrast(model, variable, row['contrast'])}, goes with"
        f" {total:.{digits}f} {direction} {quantity}"
        f" {format_horizon(outcome.horizon, model.time_unit, risk.follow_up_start)}"
        f" (95% interval {low:z.{digits}f} to {high:z.{digits}f})"
    )
    if len(paths) == 1:
        return f"{sentence}."
    # Rounding the running total keeps the parts adding up to the rounded whole.
    running = np.cumsum([scale * row[path.column] for path in paths]).round(digits)
    parts = np.diff(running, prepend=0).round(digits)
    words = [f" {direction}", f" {opposite}"] if (parts < 0).any() else ["", ""]
    phrases = [
        f"{abs(part):.{digits}f}{words[int(part < 0)]} {format_path(path)}"
        for part, path in zip(parts, paths, strict=True)
    ]
    return f"{sentence}: {format_list(phrases)}."


def describe_validation_design(validation: RiskValidation) -> str:
    """Return how the patients were held out, as a phrase."""
    if validation.design == "external":
        return "External validation on a second cohort"
    if validation.design == "held_out_groups":
        return f"Holding out each level of {validation.by}"
    return f"{validation.fold_count}-fold cross-validation"


def summarise_calibration(validation: RiskValidation | None) -> str:
    """Return the line that accompanies every predicted risk."""
    if validation is None:
        return NO_VALIDATION_NOTICE
    overall = validation.metrics.iloc[0]
    return (
        f"{describe_validation_design(validation)},"
        f" {describe_validated_outcome(validation)}: observed"
        f" {overall['observed']:.1%} against {overall['expected']:.1%} predicted, calibration"
        f" slope {format_metric(overall, 'slope')}, AUC {format_metric(overall, 'auc')}."
        f" {_describe_calibration(validation)}"
    )


def describe_validation(validation: RiskValidation) -> list[str]:
    """Return the findings of a validation, the overall result first."""
    overall = validation.metrics.iloc[0]
    sentences = [
        summarise_calibration(validation),
        f"Observed/expected is {format_metric(overall, 'observed_expected')}. The Brier score is"
        f" {format_metric(overall, 'brier')}, against {overall['null_brier']:.3f} for giving"
        f" every patient the average risk, in {format_count(int(overall['patients']), 'patient')}.",
    ]
    if validation.score and np.isfinite(overall["auc_difference"]):
        sentences.append(
            f"Among the {overall['score_patients']:,.0f} patients with {validation.score}, that"
            f" score alone has an AUC of {format_metric(overall, 'score_auc')}; the model's"
            f" differs by {format_metric(overall, 'auc_difference')}."
        )
    if validation.design == "cross_validation":
        sentences.append(
            "Cross-validation does not show that the model holds in another hospital or period."
        )
    if validation.design == "external":
        sentences.append(
            "This is not the training cohort, but msvi cannot detect patients who are in both."
        )
    if validation.metrics["events"].isna().any():
        sentences.append(SUPPRESSION_NOTICE)
    if overall["censored"]:
        sentences.append(
            f"{format_count(int(overall['censored']), 'patient')} censored before the horizon are"
            " allowed for by inverse probability weighting."
        )
    if validation.excluded_count:
        sentences.append(
            f"Left out: {format_count(validation.excluded_count, 'patient')} who start in"
            f" {validation.outcome.state}, or in a state that the fit has not seen."
        )
    return sentences


def describe_risk_methods(risk: RiskAnalysis) -> str:
    """Return the paragraph for a manuscript's methods section."""
    process = "semi-Markov" if risk.model.settings.clock == "reset" else "Markov"
    text = (
        f"The adaptive learner's cause-specific hazard models of all {len(risk.model.transitions)}"
        f" transitions were composed into a {process} multi-state model by a forward recursion."
        f" For the outcome “{describe_outcome(risk)}”, a variable's importance was the standard"
        " deviation of the prediction as the variable varied over its distribution with each"
        " patient's other values fixed. Differences were standardised to the cohort and split by"
        " path. Intervals are 95% credible intervals."
    )
    if risk.validation is None:
        return text
    refitted = (
        ""
        if risk.validation.design == "external"
        else " Imputation, variable selection and the baseline hazards were repeated without the"
        " held-out patients."
    )
    design = describe_validation_design(risk.validation)
    return (
        f"{text} Predictions were assessed by {design[0].lower()}{design[1:]}, with the AUC, Brier"
        " score, calibration slope and observed/expected ratio at the horizon. Other absorbing"
        " states were competing events, and censoring was handled by inverse probability"
        f" weighting.{refitted}"
    )


def format_metric(row: pd.Series, name: str) -> str:
    """Return the metric `name` of a row of `RiskValidation.metrics`, with its interval."""
    value, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
    if name in ("slope", "observed_expected") or np.isnan(low):
        return format_estimate(value, low, high)
    return f"{value:.3f} ({low:.3f} to {high:.3f})"


def is_miscalibrated(validation: RiskValidation) -> bool:
    """Return whether the risks are clearly off, overall or in any group."""
    return bool(_list_calibration_problems(validation))


def _describe_calibration(validation: RiskValidation) -> str:
    problems = _list_calibration_problems(validation)
    if not problems:
        return "There is no clear miscalibration."
    return f"Predicted risks are {'; '.join(problems)}."


def _list_calibration_problems(validation: RiskValidation) -> list[str]:
    table = validation.metrics

    def find_sides(name: str, tolerance: tuple[float, float]) -> list[pd.Series]:
        return [
            (table[name] < tolerance[0]) & (table[f"{name}_high"] < 1),
            (table[name] > tolerance[1]) & (table[f"{name}_low"] > 1),
        ]

    problems: list[str] = []
    ratio_sides = find_sides("observed_expected", _RATIO_TOLERANCE)
    for phrase, is_off in zip(("too high", "too low"), ratio_sides, strict=True):
        if is_off.iloc[0]:
            problems.insert(0, f"{phrase} overall")
        if is_off.iloc[1:].any():
            groups = [
                f"{row.group} (observed/expected {row.observed_expected:.2f})"
                for row in table[is_off].drop(0, errors="ignore").itertuples()
            ]
            problems.append(f"{phrase} in {format_list(groups)}")
    slope_sides = find_sides("slope", _SLOPE_TOLERANCE)
    phrases = ("too extreme", "too close to the average")
    problems += [p for p, is_off in zip(phrases, slope_sides, strict=True) if is_off.iloc[0]]
    return problems + _describe_worst_bin(validation.calibration)


def _describe_worst_bin(bins: pd.DataFrame) -> list[str]:
    """Name the largest gap that is significant after a Bonferroni correction, if there is one."""
    gap = (bins["predicted"] - bins["observed"]).abs()
    gap = gap[(gap >= _BIN_TOLERANCE) & (compute_bin_p_values(bins) < (1 - LEVEL) / len(bins))]
    if gap.empty:
        return []
    predicted, observed, patients = bins.loc[gap.idxmax(), ["predicted", "observed", "patients"]]
    return [
        f"too {'high' if predicted > observed else 'low'} around {format_percentage(predicted)}"
        f" (observed {format_percentage(observed)} in {format_count(int(patients), 'patient')})"
    ]
