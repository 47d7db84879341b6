"""The methods paragraphs, limitations and list of settings, written from what was run."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from msvi_core.methods.adaptive import learner as adaptive
from msvi_core.methods.ranking.evidence import EVIDENCE_PROBABILITIES, MIN_EVENT_PATIENTS
from msvi_core.methods.ranking.groups import MIN_GROUP_ASSOCIATION
from msvi_core.methods.two_step import held_out
from msvi_core.output.analysis_bundle import Analysis
from msvi_core.output.risk_text import describe_risk_methods
from msvi_core.output.transition_rows import list_transitions
from msvi_core.result import HAZARD_RATIO_LEVEL, INTERVAL_LEVEL, Result
from msvi_core.schema import Schema
from msvi_core.settings import CHOICES, Settings
from msvi_core.text import format_count, format_list

CITATION = (
    "Alafchi B, Tapak L, Doosti H, Chesneau C, Roshanaei G. A two-step algorithm to estimate"
    " variable importance for multi-state data: an application to COVID-19. Computer Modeling in"
    " Engineering & Sciences 2023;135(3):2047–2064. doi:10.32604/cmes.2022.022647"
)

_TIME_ORIGINS = {
    "reset": "entry into each state (clock-reset)",
    "forward": "each patient's start, with delayed entry (clock-forward)",
}
_PUBLISHED_MEASURES = {
    "boosting": "its share of the split gain",
    "forest": "its share of the decrease in node impurity",
    "network": "its share of the network's weights (Garson)",
}

_COX_IMPUTATION = (
    " A crude ratio used the stays in which its variable was recorded. In adjusted models, a"
    " missing value's terms took their conditional means given the model's other variables, and the"
    " remaining variance of the log hazard was integrated out as a gamma frailty."
)


def describe_methods(analysis: Analysis) -> list[str]:
    """Return the paragraphs of a statistical methods section for `analysis`."""
    result = analysis.result
    is_adaptive = result.settings.learner == "adaptive"
    software = format_list((f"{name} {v}" for name, v in analysis.saved.versions.items()), None)
    paragraphs = [
        _describe_design(analysis),
        _describe_adaptive_learner(result) if is_adaptive else _describe_two_step_learner(result),
        _describe_checks(analysis, adaptive.FOLD_COUNT if is_adaptive else held_out.FOLD_COUNT),
        _describe_cox_models(analysis),
        describe_risk_methods(analysis.risk) if analysis.risk else "",
        f"The software was {software}, with seed {result.settings.seed}.",
    ]
    return list(filter(None, paragraphs))


def describe_leaks(variables: Sequence[str]) -> list[str]:
    """Return a warning that names the `variables` that look like outcomes; empty if none do."""
    warning = (
        f"Check that these were known on entering the state: {format_list(variables, 30)}. Each all"
        " but reveals an outcome, by its value or by being missing."
    )
    return [warning] if variables else []


def describe_limitations(analysis: Analysis) -> list[str]:
    """Return sentences on what a reader must not conclude from `analysis`."""
    settings = analysis.result.settings
    limitations = [
        "The rankings show association, not cause. A variable recorded after a state was entered,"
        " such as a treatment, can rank high because it follows from the course of the illness.",
        "A hazard is the rate of a transition among those still in the state. A variable can change"
        " how many patients make a transition just by speeding a competing one.",
        "Importance reflects how common a factor is in this cohort as well as its strength: a rare"
        " factor with a large hazard ratio can rank low.",
        "No evidence does not mean no effect, least of all with few events. Correlated variables"
        " share their importance, and their order may be arbitrary.",
        "Censoring is assumed to be independent of prognosis.",
    ]
    if settings.measure == "published":
        limitations.append(
            "The published measure favours variables with many distinct values, even random ones,"
            " and has no intervals. Read it together with the evidence."
        )
    if settings.risk_index != "martingale":
        limitations.append(
            "This risk index also responds to length of stay, so a variable that only speeds"
            " another exit can rank high. The evidence is not affected in this way."
        )
    return limitations


def tabulate_settings(analysis: Analysis) -> pd.DataFrame:
    """Return every choice as text, with the columns Part, Setting and Value."""
    saved, result = analysis.saved, analysis.result
    method: dict[str, Any] = result.settings.to_dict() | result.tuning
    if result.settings.learner == "adaptive":
        del method["measure"]
    rows = []
    for name, value in method.items():
        title = Settings.model_fields[name].title if name in Settings.model_fields else name
        rows.append(("Method", title, CHOICES[name][value].label if name in CHOICES else value))
    for number, file in enumerate(saved.files, 1):
        part = f"File {number}"
        rows += [(part, "Name", file.name), (part, "SHA-256", file.sha256)]
        rows += _iter_fields(part, file.reading)
    # Answers and open questions have their own part of the report.
    rows += _iter_fields("Mapping", saved.mapping, ("states", "answers", "open_questions"))
    for state in saved.mapping.to_dict().get("states", ()):
        rows.append(("Mapping", f"State {state.pop('name')}", state))
    rows += [*_iter_fields("Table 1", saved.table1), *_iter_fields("Table 2", saved.table2)]
    rows += _iter_fields("Risk", saved.risk) if analysis.risk else ()
    rows += [("Software", *pair) for pair in saved.versions.items()]
    texts = [(part, name, _format_value(value)) for part, name, value in rows if value != {}]
    return pd.DataFrame(texts, columns=["Part", "Setting", "Value"])


def _iter_fields(
    part: str, record: Schema, excluded: Iterable[str] = ()
) -> Iterator[tuple[str, str, Any]]:
    """Yield (`part`, title, value) for each field that is set in `record`."""
    for key, value in record.to_dict().items():
        if key not in excluded and key in type(record).model_fields:
            yield part, type(record).model_fields[key].title or key, value


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list):
        return format_list(map(_format_value, value), 200) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else json.dumps(value)


def _describe_design(analysis: Analysis) -> str:
    cohort, result, labels = analysis.cohort, analysis.result, analysis.labels
    settings = result.settings
    variables = format_count(result.importance["variable"].nunique(), "variable")
    sentences = [
        f"We analysed {cohort.patient_count:,} of"
        f" {format_count(cohort.patients_in_file, 'patient')}"
        f" in a multi-state model, and ranked {variables} for the cause-specific hazard of"
        f" {format_list(list_transitions(result.transitions), 12)}.",
        "Every stay in a state was at risk of each transition out of it and was censored by any"
        " other exit.",
        f"Time was counted in {cohort.time_unit} from {_TIME_ORIGINS[settings.clock]}.",
    ]
    if end := analysis.saved.mapping.end_of_follow_up:
        sentences.append(f"Follow-up ended at {end:g} {cohort.time_unit}.")
    if settings.strata:
        sentences.append(
            f"The baseline hazard was stratified by {labels.get_label(settings.strata)}."
        )
    if (result.importance["recorded"] < 1).any():
        sentences.append(
            "No patient was removed for a missing value."
            if settings.measure == "published"
            else "No patient was removed for a missing value: missing values were imputed from the"
            " other variables with a Gaussian copula, without using any outcome."
        )
    if (result.left_out["code"] == "recode").any():
        sentences.append("Of a variable and its own recode, only one was ranked.")
    return " ".join(sentences)


def _describe_adaptive_learner(result: Result) -> str:
    possible, clear = EVIDENCE_PROBABILITIES
    return (
        "Variables were ranked with msvi's adaptive learner, which extends the two-step method of"
        " Alafchi et al. (2023) and is not part of that paper. It is a Bayesian additive model of"
        " the log hazard with spike-and-slab priors, in which each variable may have a linear,"
        " curved or threshold effect, or none; interactions and effects that change with time are"
        " screened by score tests. A variable's importance is the standard deviation of its"
        " contribution to the log hazard among the stays in which it was recorded, given with a"
        f" {INTERVAL_LEVEL:.0%} credible interval. Evidence was called clear when the posterior"
        f" inclusion probability exceeded {clear}, and possible when it exceeded {possible} or the"
        " variable shared the effect of a clear group. The learner's hazard ratios, with"
        f" {HAZARD_RATIO_LEVEL:.0%} credible intervals, are conditional on inclusion."
    )


def _describe_two_step_learner(result: Result) -> str:
    settings = result.settings
    risk_index = CHOICES["risk_index"][settings.risk_index].label.lower()
    learner = CHOICES["learner"][settings.learner].label.lower()
    tuning = ", ".join(f"{key.replace('_', ' ')} {value:g}" for key, value in result.tuning.items())
    if settings.measure == "published":
        measure = f"{_PUBLISHED_MEASURES[settings.learner]} on the training data, as published"
    else:
        measure = (
            "the increase in squared error in held-out patients when it was permuted, given with a"
            f" {INTERVAL_LEVEL:.0%} interval; this measure is msvi's and not the paper's"
        )
    return (
        "Variables were ranked with the two-step method of Alafchi et al. (2023). Each stay's"
        f" {risk_index} was taken from a Nelson-Aalen fit without variables (Breslow ties) and"
        f" regressed on the variables ({learner}: {tuning}). A variable's importance is {measure}."
        " Evidence (clear, possible or none) was judged by permutation in held-out patients and"
        " capped by that of a sparse Bayesian model of the hazard."
    )


def _describe_checks(analysis: Analysis, fold_count: int) -> str:
    result, adjust_for = analysis.result, analysis.result.settings.adjust_for
    confounders = analysis.labels.format_variables(adjust_for or ()) or "all the others"
    sentences = [
        "Each variable was assessed alone, without adjustment."
        if adjust_for == ()
        else f"Each variable was assessed both alone (crude) and adjusted for {confounders}.",
        f"Variables associated at {MIN_GROUP_ASSOCIATION} or more were also assessed as groups.",
        f"Discrimination was measured by Harrell's concordance in {fold_count}-fold"
        " cross-validation by patient.",
        "A ranking was not interpreted if the concordance could not be told from chance, or if"
        f" fewer than {MIN_EVENT_PATIENTS} patients made the transition.",
    ]
    if unconverged := list_transitions(result.transitions[~result.transitions["converged"]]):
        sentences.append(f"The chains did not converge for {format_list(unconverged, None)}.")
    elif pd.notna(max_rhat := result.transitions["max_rhat"].max()):
        sentences.append(f"Convergence was checked across chains (largest R-hat {max_rhat:.2f}).")
    if analysis.shows_probabilities:
        sentences.append("State probabilities were estimated by the Aalen-Johansen method.")
    return " ".join(sentences)


def _describe_cox_models(analysis: Analysis) -> str:
    models, options, labels = analysis.cox.models, analysis.saved.table2, analysis.labels
    if not models["fitted"].any():
        return ""
    adjust_for = options.adjust_for
    if adjust_for is None:
        adjust_for = analysis.result.settings.adjust_for
    variables = labels.format_variables(options.variables or ())
    adjustment = (
        "adjusted for each other" + ("" if variables else " and for those with possible evidence")
        if adjust_for is None
        else f"adjusted for {labels.format_variables(adjust_for) or 'no other variable'}"
    )
    return (
        f"For each transition, crude and adjusted hazard ratios with {HAZARD_RATIO_LEVEL:.0%}"
        " confidence intervals were estimated by Cox regression for"
        f" {variables or 'the variables with clear evidence'}, {adjustment}. Curved effects were"
        " modelled with splines, and proportional hazards were tested"
        + (
            "; where patients had several stays, standard errors were clustered by patient."
            if models["clustered"].any()
            else "."
        )
        + (_COX_IMPUTATION if (analysis.result.importance["recorded"] < 1).any() else "")
    )
