"""Crude and adjusted hazard ratios of every transition, as tables."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from msvi_core.data.cohort import Cohort
from msvi_core.methods.cox.model import (
    MIN_EVENTS_PER_TERM,
    ContrastKey,
    CoxModel,
    ModelDesign,
    build_design,
    fit_design,
)
from msvi_core.methods.cox.options import CoxOptions
from msvi_core.methods.cox.solver import FitError
from msvi_core.methods.cox.specification import (
    Specification,
    fit_model,
    specify_models,
    validate_options,
)
from msvi_core.methods.ranking.evidence import MIN_EVENT_PATIENTS
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import HAZARD_RATIO_LEVEL, Result, select_transition_rows
from msvi_core.settings import Settings
from msvi_core.text import format_list

CAVEAT = (
    "A crude hazard ratio uses the stays in which the variable is recorded. An adjusted one uses"
    " every stay, with missing values imputed from the model's other variables. Correlated"
    " variables weaken each other. Where the ranking chose the variables, a weak effect is more"
    " likely to be listed when it is overestimated."
)

CONTRAST_COLUMNS = [
    *("contrast", "level", "reference", "value", "reference_value"),
    *("period_start", "period_stop"),
]
_RATIO_COLUMNS = [
    *("origin", "target", "variable", *CONTRAST_COLUMNS, "form"),
    *("patients", "events", "reference_patients", "reference_events"),
    *("crude_hazard_ratio", "crude_low", "crude_high", "crude_p"),
    *("hazard_ratio", "low", "high", "p", "variable_p", "ph_p", "note"),
]
_MODEL_COLUMNS = [
    *("origin", "target", "stays", "events", "terms", "clustered"),
    *("ph_p", "fitted", "adjusted_for", "note"),
]
_TOO_FEW_EVENTS = "There are too few events for a Cox model."
NOT_ESTIMABLE = "No finite estimate: a level has no events, or other variables determine it."
_SECONDS_PER_VARIABLE, _SECONDS_PER_CELL = 0.01, 3e-6
"""The approximate time to tabulate one listed variable, and what each piece adds to it."""
_MIN_ROWS_FOR_THREADS = 10_000
"""From here, the fits spend most of their time outside the GIL."""

T = TypeVar("T")

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class CoxCompanion:
    """Cox models of each transition. Both tables start with origin and target.

    Attributes
    ----------
    hazard_ratios : DataFrame
        A row per contrast; `estimate_hazard_ratios` lists the columns.
    models : DataFrame
        A row per transition: stays, events, terms, clustered, ph_p (of all terms, if there is one
        model), fitted, adjusted_for (a tuple of the variables adjusted for) and note.
    """

    hazard_ratios: pd.DataFrame
    models: pd.DataFrame


def cox_companion(
    cohort: Cohort,
    result: Result,
    top: int | None = None,
    progress: Progress = ignore_progress,
    options: CoxOptions | None = None,
) -> CoxCompanion:
    """Fit Cox models of each transition's clear variables, on the ranking's clock and strata.

    Parameters
    ----------
    cohort : Cohort
        The cohort that was ranked.
    result : Result
        Its ranking.
    top : int, optional
        The most variables to list per transition. By default, every clear one.
    progress : callable, optional
        Called as `progress(fraction, message)`.
    options : CoxOptions, optional
        Other variables, confounders, reference levels or increments.

    Returns
    -------
    CoxCompanion
        A model that cannot be fitted has a note that says why, and stops no other.
    """
    return tabulate_models(cohort, result.settings, options or CoxOptions(), result, progress, top)


def tabulate_models(
    cohort: Cohort,
    settings: Settings,
    options: CoxOptions,
    result: Result | None,
    progress: Progress,
    max_variable_count: int | None = None,
) -> CoxCompanion:
    """Fit and tabulate every transition's models. Without `result`, `options` name variables."""
    cohort = add_history_variables(cohort, settings)
    validate_options(cohort, options)
    risk_sets = build_risk_sets(cohort, settings.clock, settings.strata)
    specifications = [
        specify_models(transition, risk_sets[transition], options, result, max_variable_count)
        for transition in cohort.transitions
    ]
    tables = run_specifications(_tabulate_transition, cohort, specifications, result, progress)
    return CoxCompanion(
        pd.DataFrame([row for rows, _ in tables for row in rows], columns=_RATIO_COLUMNS),
        pd.DataFrame([summary for _, summary in tables], columns=_MODEL_COLUMNS),
    )


def run_specifications(
    function: Callable[..., T],
    cohort: Cohort,
    specifications: list[Specification],
    argument: object,
    progress: Progress,
) -> list[T]:
    """Return `function(cohort, specification, argument, progress)` for each transition."""
    row_counts = np.array([len(item.risk_set) for item in specifications])
    seconds = _SECONDS_PER_VARIABLE + _SECONDS_PER_CELL * row_counts
    return run_tasks(
        function,
        [(cohort, specification, argument) for specification in specifications],
        progress,
        estimated_seconds=seconds @ [len(item.listed) for item in specifications],
        labels=[f"Cox model of {transition}" for transition in cohort.transitions],
        use_threads=row_counts.max() >= _MIN_ROWS_FOR_THREADS,
    )


def describe_contrast(model: CoxModel, variable: str, key: ContrastKey) -> Row:
    """Return the `CONTRAST_COLUMNS` of one contrast."""
    value, reference = key.contrast.values
    row: Row = {"contrast": key.contrast.text, "level": None, "reference": None}
    if isinstance(value, str):
        row |= {"level": value, "reference": reference}
    else:
        row |= {"value": value, "reference_value": reference}
    if variable in model.design.period_cuts:
        edges = [0.0, *model.design.period_cuts[variable], np.inf]
        row |= {"period_start": edges[key.period_index], "period_stop": edges[key.period_index + 1]}
    return row


def compute_ratio(log_ratio: float, standard_error: float, prefix: str = "") -> Row:
    """Return the columns hazard_ratio, low, high and p, each named with `prefix`."""
    half_width = ndtri((1 + HAZARD_RATIO_LEVEL) / 2) * standard_error
    with np.errstate(over="ignore"):
        ratio, low, high = np.exp(log_ratio + np.array([0, -half_width, half_width]))
    p = 2 * ndtr(-abs(log_ratio / standard_error))
    values = {"hazard_ratio": ratio, "low": low, "high": high, "p": p}
    return {prefix + name: value for name, value in values.items()}


def has_enough_events(specification: Specification) -> bool:
    """Return whether enough patients make the transition for a model to be fitted."""
    risk_set = specification.risk_set
    return len(pd.unique(risk_set.patient[risk_set.event])) >= MIN_EVENT_PATIENTS


def _tabulate_transition(
    cohort: Cohort, specification: Specification, result: Result | None, progress: Progress
) -> tuple[list[Row], Row]:
    """Return the rows of `hazard_ratios` and the row of `models` for one transition."""
    risk_set, rows, models, notes = specification.risk_set, [], [], []
    if not has_enough_events(specification):
        notes.append(_TOO_FEW_EVENTS)
        rows = [{"variable": name, "note": _TOO_FEW_EVENTS} for name in specification.listed]
    elif not specification.listed:
        is_default = specification.options.variables is None
        cause = "has clear evidence" if is_default else "was chosen"
        notes.append(f"No variable {cause}, so no Cox model was fitted.")
    else:
        model_variables = specification.list_models()
        for index, (confounders, listed) in enumerate(model_variables):
            progress(index / len(model_variables), "")
            try:
                model = fit_model(cohort, specification, confounders + listed)
            except FitError as error:
                notes.append(str(error))
                rows += [{"variable": name, "note": str(error)} for name in listed]
                continue
            models += [model] if model else []
            rows += [row for name in listed for row in _tabulate_variable(cohort, model, name)]

    fitted_names = list(dict.fromkeys(name for model in models for name in model.columns))
    adjust_for = specification.adjust_for
    term_count = max((len(model.fit.coefficient) for model in models), default=0)
    summary: Row = {
        "stays": len(pd.unique(risk_set.stay)),
        "events": int(risk_set.event.sum()),
        "terms": term_count,
        "clustered": any(model.fit.clustered for model in models),
        "fitted": bool(models),
        "adjusted_for": tuple(n for n in fitted_names if adjust_for is None or n in adjust_for),
    }
    if len(models) == 1:
        summary["ph_p"] = models[0].fit.compute_trend_p(np.arange(term_count))
    if models:
        notes += _list_model_notes(cohort, specification, result, rows, summary)
    summary["note"] = " ".join(dict.fromkeys(notes))
    keys = specification.transition._asdict()
    return [keys | row for row in rows], keys | summary


def _tabulate_variable(cohort: Cohort, model: CoxModel | None, name: str) -> list[Row]:
    """Return a row per contrast of `name`, or one row whose note says why there is none."""
    if model is None or name not in model.design.terms:
        note = "It does not vary in this state and its strata, or it is limited to other states."
        return [{"variable": name, "note": note}]
    if name not in model.columns:
        return [
            {"variable": name, "note": "The strata or the model's other variables determine it."}
        ]

    design, terms, crude = model.design, model.design.terms[name], None
    if len(design.terms) == 1:
        crude = model
    else:
        crude_design = build_design(cohort, design.risk_set, {name: terms}, design.period_cuts)
        with suppress(FitError):
            crude = fit_design(crude_design) if crude_design.blocks else None
    shared = {
        "variable": name,
        "form": terms.form,
        "variable_p": model.compute_joint_p(name),
        "ph_p": model.fit.compute_trend_p(model.columns[name].ravel()),
    }
    rows = []
    for key in model.iterate_contrasts(name):
        row = shared | describe_contrast(model, name, key) | _count_patients(design, name, key)
        for prefix, source in (("", model), ("crude_", crude)):
            # Without a recorded event, a ratio would rest on imputed values alone.
            if source is not None and row["events"]:
                estimate = source.fit.estimate_contrast(source.get_weights(name, key))
                row |= compute_ratio(*estimate, prefix)
        rows.append(row | {"note": NOT_ESTIMABLE if pd.isna(row.get("hazard_ratio")) else ""})
    return rows


def _count_patients(design: ModelDesign, name: str, key: ContrastKey) -> Row:
    """Return the patients at risk and the events on each side of a contrast, in its period."""
    risk_set, block = design.risk_set, design.blocks[name]
    edges = [-np.inf, *design.period_cuts.get(name, ()), np.inf]
    start, stop = edges[key.period_index : key.period_index + 2]
    is_at_risk = design.is_recorded[name] & (risk_set.start < stop) & (risk_set.stop > start)
    is_event = risk_set.event & (risk_set.stop <= stop)
    masks = {"": is_at_risk}
    if key.contrast.is_categorical:
        masks = {
            "": is_at_risk & (block @ key.contrast.weights == 1),
            "reference_": is_at_risk & ~block.any(axis=1),
        }
    row: Row = {}
    for prefix, mask in masks.items():
        row[f"{prefix}patients"] = len(pd.unique(risk_set.patient[mask]))
        row[f"{prefix}events"] = int(is_event[mask].sum())
    return row


def _list_model_notes(
    cohort: Cohort,
    specification: Specification,
    result: Result | None,
    rows: list[Row],
    summary: Row,
) -> list[str]:
    """Return sentences on proportional hazards, sparse events and interactions."""

    def list_labels(names: Iterable[str]) -> list[str]:
        return [cohort.labels[name].label if name in cohort.labels else name for name in names]

    notes = []
    trend_p = {row["variable"]: row["ph_p"] for row in rows if "ph_p" in row}
    by_period = [name for name in trend_p if name in specification.period_cuts]
    level = 0.05 / max(len(trend_p), 1)  # Bonferroni
    averaged = [name for name, p in trend_p.items() if p < level and name not in by_period]
    if by_period:
        notes.append(
            "The hazard ratio changes with time, and is given by period, for"
            f" {format_list(list_labels(by_period), None)}."
        )
    if averaged:
        notes.append(
            "The hazard ratio seems to change with time for"
            f" {format_list(list_labels(averaged), None)}: read it as an average over time."
        )
    if not notes and not np.isnan(list(trend_p.values())).all():
        notes.append("No hazard ratio clearly changes with time.")
    if summary["events"] < MIN_EVENTS_PER_TERM * summary["terms"]:
        notes.append(
            f"There are fewer than {MIN_EVENTS_PER_TERM} events per term, so the ratios may lie too"
            " far from 1."
        )
    if result is not None:
        notes += [
            f"The ratios average over the {row.evidence} interaction"
            f" {' × '.join(list_labels(filter(None, (row.first, row.second, row.third))))}."
            for row in select_transition_rows(
                result.interactions, specification.transition
            ).itertuples()
            if trend_p.keys() & {row.first, row.second, row.third}
        ]
    return notes
