"""Which variables each transition's Cox models hold, and in what form."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Floats
from msvi_core.methods.cox.model import MIN_EVENTS_PER_TERM, CoxModel, build_design, fit_design
from msvi_core.methods.cox.options import CoxOptions
from msvi_core.methods.cox.solver import FitError
from msvi_core.methods.cox.terms import VariableTerms, build_terms
from msvi_core.methods.ranking.evidence import CLEAR, EVIDENCE_LABELS, POSSIBLE
from msvi_core.methods.ranking.records import ValueContrast
from msvi_core.methods.subgroups import to_levels
from msvi_core.methods.survival.risk_sets import RiskSet
from msvi_core.result import Result, select_transition_rows
from msvi_core.text import format_list

CURVATURE_P = 0.01
"""A number keeps its spline if the Wald test of its curvature gives a p-value below this."""

_MAX_OPTIONAL_COVARIATES = 10
_MAX_UNEXPLAINED_CHANGE = 0.3  # of the variance between periods; above it, a second cut is made


@dataclass(frozen=True, eq=False)
class Specification:
    """The Cox models of one transition.

    Attributes
    ----------
    listed
        The variables whose hazard ratios are reported.
    adjust_for
        The confounders of each listed variable's own model, or None for one shared model.
    optional_covariates
        Unlisted variables that join the shared model while there are enough events.
    ranked_contrasts, period_cuts
        By variable, from the ranking: its numeric contrast, and the times at which a time-varying
        effect changes.
    """

    transition: Transition
    risk_set: RiskSet
    options: CoxOptions
    listed: list[str]
    adjust_for: tuple[str, ...] | None
    optional_covariates: list[str]
    ranked_contrasts: dict[str, ValueContrast]
    period_cuts: dict[str, Floats]

    def list_models(self) -> list[tuple[list[str], list[str]]]:
        """Return the (confounders, listed variables) of each model."""
        if self.adjust_for is None:
            return [([], self.listed)] if self.listed else []
        return [
            ([other for other in self.adjust_for if other != name], [name]) for name in self.listed
        ]


def specify_models(
    transition: Transition,
    risk_set: RiskSet,
    options: CoxOptions,
    result: Result | None,
    max_variable_count: int | None = None,
) -> Specification:
    """Complete `options` from the ranking in `result`, which may be None if they name variables."""
    listed, adjust_for = list(dict.fromkeys(options.variables or ())), options.adjust_for
    optional_covariates, contrasts, period_cuts = [], {}, {}
    if result is not None:
        rows = select_transition_rows(result.importance, transition).sort_values("rank")
        rows = rows[rows["evidence"].isin([EVIDENCE_LABELS[CLEAR], EVIDENCE_LABELS[POSSIBLE]])]
        if options.variables is None:
            is_clear = rows["evidence"] == EVIDENCE_LABELS[CLEAR]
            listed = rows["variable"][is_clear].tolist()[:max_variable_count]
            unlisted = rows["variable"][~rows["variable"].isin(listed)]
            optional_covariates = unlisted.tolist()[:_MAX_OPTIONAL_COVARIATES]
        if adjust_for is None:
            adjust_for = result.settings.adjust_for
        contrasts = {
            row.variable: ValueContrast(row.contrast_value, row.reference_value)
            for row in rows.dropna(subset="contrast_value").itertuples()
        }
        periods = select_transition_rows(result.time_effects, transition).groupby("variable")
        period_cuts = {str(name): _choose_period_cuts(rows) for name, rows in periods}
    return Specification(
        transition,
        risk_set,
        options,
        listed,
        adjust_for,
        optional_covariates if adjust_for is None else [],
        contrasts,
        period_cuts,
    )


def fit_model(cohort: Cohort, specification: Specification, names: list[str]) -> CoxModel | None:
    """Fit the variables `names`, with a spline for each number whose effect is curved.

    Returns None if none of them varies. Raises `FitError` if the model does not converge.
    """
    risk_set, period_cuts = specification.risk_set, specification.period_cuts
    linear = _build_all_terms(cohort, specification, names, use_spline=False)
    free_terms = risk_set.event.sum() // MIN_EVENTS_PER_TERM
    free_terms -= sum(terms.column_count for terms in linear.values())
    optional = [name for name in specification.optional_covariates if name not in names]
    for name, terms in _build_all_terms(cohort, specification, optional, use_spline=False).items():
        if terms.column_count <= free_terms:
            linear[name], free_terms = terms, free_terms - terms.column_count

    def fit_terms(terms: dict[str, VariableTerms]) -> CoxModel | None:
        design = build_design(cohort, risk_set, terms, period_cuts) if terms else None
        return fit_design(design) if design and design.blocks else None

    numbers = [
        name
        for name, terms in linear.items()
        if not terms.contrasts[0].is_categorical and name not in period_cuts
    ]
    candidates = _build_all_terms(cohort, specification, numbers, use_spline=True)
    splines = {name: terms for name, terms in candidates.items() if terms.is_spline}
    try:
        flexible = fit_terms(linear | splines) if splines else None
    except FitError:  # too few events for every spline
        flexible = None
    curved = {
        name: terms
        for name, terms in splines.items()
        if flexible and name in flexible.columns and flexible.compute_joint_p(name, 1) < CURVATURE_P
    }
    return flexible if splines and curved == splines else fit_terms(linear | curved)


def validate_options(cohort: Cohort, options: CoxOptions) -> None:
    """Raise a `DataError` if `options` name an unknown variable or level."""
    named = [
        *(options.variables or ()),
        *(options.adjust_for or ()),
        *options.reference_levels,
        *options.increments,
    ]
    if unknown := [name for name in dict.fromkeys(named) if name not in cohort.variables]:
        raise DataError(
            f"{format_list(map(repr, unknown))} is not among the mapping's variables. Add it there,"
            " or take it out of the Cox model."
        )
    for name, level in options.reference_levels.items():
        values = cohort.variables[name]
        if values.dtype != "category" and values.nunique() > 2:
            raise DataError(f"{name!r} is a number, so it takes an increment, not a level.")
        if level not in (levels := to_levels(values).cat.categories):
            raise DataError(
                f"The reference level of {name!r} must be one of {format_list(levels)}; got"
                f" {level!r}."
            )
    for name in options.increments:
        if cohort.variables[name].dtype == "category":
            raise DataError(f"{name!r} is a category, so it takes a level, not an increment.")


def _choose_period_cuts(periods: pd.DataFrame) -> Floats:
    """Return the one or two cut times that best summarise a variable in `Result.time_effects`."""
    starts, log_ratios = (
        periods["start"].to_numpy(float),
        np.log(periods["hazard_ratio"].to_numpy()),
    )

    def compute_loss(cuts: tuple[int, ...]) -> float:
        return float(sum(part.var() * len(part) for part in np.split(log_ratios, cuts)))

    indices = range(1, len(starts))
    cuts: tuple[int, ...] = min(combinations(indices, 1), key=compute_loss, default=())
    if len(starts) > 2 and compute_loss(cuts) > _MAX_UNEXPLAINED_CHANGE * compute_loss(()):
        cuts = min(combinations(indices, 2), key=compute_loss)
    return np.asarray(starts[list(cuts)])


def _build_all_terms(
    cohort: Cohort, specification: Specification, names: list[str], use_spline: bool
) -> dict[str, VariableTerms]:
    """Return the terms of those `names` that count in the origin state and vary there."""
    options, risk_set = specification.options, specification.risk_set
    allowed = set(cohort.list_variables_in(specification.transition.origin))
    candidates = {
        name: build_terms(
            cohort.variables[name].iloc[risk_set.piece],
            risk_set,
            use_spline=use_spline,
            reference_level=options.reference_levels.get(name),
            increment=options.increments.get(name),
            linear_contrast=specification.ranked_contrasts.get(name),
        )
        for name in names
        if name in allowed
    }
    return {name: terms for name, terms in candidates.items() if terms is not None}
