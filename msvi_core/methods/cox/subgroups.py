"""Hazard ratios within subgroups of patients, with a test of heterogeneity."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Floats
from msvi_core.methods.cox.model import ContrastKey, CoxModel, Subgroups, fit_design
from msvi_core.methods.cox.options import CoxOptions
from msvi_core.methods.cox.solver import FitError
from msvi_core.methods.cox.specification import (
    Specification,
    fit_model,
    specify_models,
    validate_options,
)
from msvi_core.methods.cox.tables import (
    CONTRAST_COLUMNS,
    Row,
    compute_ratio,
    describe_contrast,
    has_enough_events,
    run_specifications,
)
from msvi_core.methods.cox.terms import MIN_LEVEL_EVENTS
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.methods.subgroups import assign_subgroups
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import Result

_COLUMNS = [
    *("origin", "target", "variable", *CONTRAST_COLUMNS, "subgroup", "patients", "events"),
    *("hazard_ratio", "low", "high", "p", "heterogeneity_p", "note"),
]


@dataclass(frozen=True, eq=False)
class SubgroupComparison:
    """Hazard ratios by subgroup.

    Attributes
    ----------
    variable : str
        The variable that defines the subgroups.
    hazard_ratios : DataFrame
        A row per transition, variable and subgroup: origin, target, variable, the contrast (as in
        `estimate_hazard_ratios`), subgroup, patients, events, hazard_ratio, low, high (95%), p,
        heterogeneity_p (the same in a variable's rows) and note. Each variable's first row has
        subgroup None and holds the estimate for all patients.
    """

    variable: str
    hazard_ratios: pd.DataFrame


def compare_subgroups(
    cohort: Cohort,
    result: Result,
    variable: str,
    progress: Progress = ignore_progress,
    options: CoxOptions | None = None,
) -> SubgroupComparison:
    """Estimate each clear variable's hazard ratio within each subgroup, and test heterogeneity.

    Each subgroup has its own baseline hazard. One variable at a time gets a coefficient per
    subgroup, while the other variables' coefficients are shared.

    Parameters
    ----------
    cohort : Cohort
        The cohort that was ranked.
    result : Result
        Its ranking, which gives the variables, the clock and the strata.
    variable : str
        A variable with 2 to 12 levels, taken at each patient's start. Missing is a subgroup too.
    progress : callable, optional
        Called as `progress(fraction, message)`.
    options : CoxOptions, optional
        Other variables, confounders, reference levels or increments.

    Returns
    -------
    SubgroupComparison
        Every subgroup has a row. One with no estimate has a note that says why.
    """
    subgroups, options = assign_subgroups(cohort, variable), options or CoxOptions()
    cohort = add_history_variables(cohort, result.settings)
    validate_options(cohort, options)
    risk_sets = build_risk_sets(cohort, result.settings.clock, result.settings.strata)
    specifications = []
    for transition in cohort.transitions:
        risk_set = risk_sets[transition]
        stratum = risk_set.stratum * len(subgroups.categories) + subgroups.codes[risk_set.patient]
        specification = specify_models(
            transition, replace(risk_set, stratum=stratum), options, result
        )
        listed = [name for name in specification.listed if name != variable]
        specifications.append(replace(specification, listed=listed))
    tables = run_specifications(_tabulate_transition, cohort, specifications, subgroups, progress)
    rows = [row for table in tables for row in table]
    return SubgroupComparison(variable, pd.DataFrame(rows, columns=_COLUMNS))


def _tabulate_transition(
    cohort: Cohort, specification: Specification, subgroups: pd.Categorical, progress: Progress
) -> list[Row]:
    rows: list[Row] = []
    if not has_enough_events(specification):
        return rows
    for confounders, listed in specification.list_models():
        model, note = None, "It does not vary within the subgroups."
        try:
            model = fit_model(cohort, specification, confounders + listed)
        except FitError as error:
            note = str(error)
        for name in listed:
            progress(specification.listed.index(name) / len(specification.listed), name)
            if model is not None and name in model.columns:
                rows += _tabulate_variable(model, name, subgroups)
            else:
                rows.append({"variable": name, "subgroup": None, "note": note})
    return [specification.transition._asdict() | row for row in rows]


def _tabulate_variable(pooled: CoxModel, name: str, subgroups: pd.Categorical) -> list[Row]:
    """Return the pooled row of one contrast of `name`, then a row per subgroup.

    The contrast is the strongest of those that have an estimate in the most subgroups.
    """
    risk_set = pooled.design.risk_set
    code, count = subgroups.codes[risk_set.patient].astype(np.intp), len(subgroups.categories)
    patient_counts = np.bincount(subgroups.codes[pd.unique(risk_set.patient)], minlength=count)
    event_counts = np.bincount(code[risk_set.event], minlength=count)
    # Imputed values alone would give a hospital that never records the variable an estimate.
    is_recorded = pooled.design.is_recorded[name]
    recorded_events = np.bincount(code[risk_set.event & is_recorded], minlength=count)
    try:
        model = fit_design(pooled.design, Subgroups(name, code, count))
        candidates = np.flatnonzero(recorded_events >= MIN_LEVEL_EVENTS).tolist()
    except FitError:
        model, candidates = pooled, []

    def get_estimable_weights(key: ContrastKey) -> dict[int, Floats]:
        weights = {index: model.get_weights(name, key, index) for index in candidates}
        return {index: row for index, row in weights.items() if model.fit.is_estimable(row)}

    def compute_pooled_ratio(key: ContrastKey) -> Row:
        return compute_ratio(*pooled.fit.estimate_contrast(pooled.get_weights(name, key)))

    def score_contrast(key: ContrastKey) -> tuple[int, float]:
        return len(get_estimable_weights(key)), -np.nan_to_num(
            compute_pooled_ratio(key)["p"], nan=1
        )

    key = max(pooled.iterate_contrasts(name), key=score_contrast)
    weights = get_estimable_weights(key)
    shared = describe_contrast(pooled, name, key) | {"variable": name, "note": ""}
    if len(weights) > 1:
        shared["heterogeneity_p"] = model.fit.compute_wald_p(np.diff([*weights.values()], axis=0))
    totals = {"subgroup": None, "patients": patient_counts.sum(), "events": event_counts.sum()}
    rows = [shared | totals | compute_pooled_ratio(key)]
    for index, label in enumerate(subgroups.categories):
        row = {"subgroup": label, "patients": patient_counts[index], "events": event_counts[index]}
        if index in weights:
            row |= compute_ratio(*model.fit.estimate_contrast(weights[index]))
        else:
            row["note"] = _explain_missing_ratio(event_counts[index], recorded_events[index])
        rows.append(shared | row)
    return rows


def _explain_missing_ratio(event_count: int, recorded_event_count: int) -> str:
    if event_count < MIN_LEVEL_EVENTS:
        return "too few events" if event_count else "no events"
    return "rarely recorded" if recorded_event_count < MIN_LEVEL_EVENTS else "no finite estimate"
