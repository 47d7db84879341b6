"""Validates a risk model on patients that it was not fitted to."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.censoring import check_censoring, get_follow_up
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT, pool_rare_levels
from msvi_core.methods.ranking.encoding import MAX_GROUPING_LEVELS, list_grouping_variables
from msvi_core.methods.ranking.evidence import MIN_EVENT_PATIENTS
from msvi_core.methods.risk import metrics
from msvi_core.methods.risk.cohort_summary import FollowUpStart, compute_max_horizon
from msvi_core.methods.risk.follow_up_limit import FollowUpError
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.population import Population
from msvi_core.methods.risk.validation import (
    ObservedOutcomes,
    RiskValidation,
    ValidationDesign,
    observe_outcome,
    tabulate_validation,
)
from msvi_core.methods.subgroups import MISSING_LABEL, to_levels
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress, ignore_progress
from msvi_core.risk.fit import fit_risk_model, get_model_settings
from msvi_core.settings import Settings
from msvi_core.text import format_list
from msvi_core.threads import limit_blas_threads

FOLD_COUNT = 5
MAX_GROUP_FOLDS = 10
"""With more groups than this, several are held out together."""

_MAX_VALIDATION_PROFILES = 1_000_000
_MIN_VALIDATION_DRAWS = 8
_SECONDS_PER_FIT, _SECONDS_PER_CELL = 0.5, 4e-6


class HeldOutModels(NamedTuple):
    """`models[k]` was fitted without the patients of fold `k`. They serve any outcome."""

    by: str | None
    folds: Ints
    """Each patient's fold, in the order of `Cohort.stays`."""
    models: list[RiskModel]


def fit_held_out_models(
    cohort: Cohort,
    by: str | None = None,
    settings: Settings | None = None,
    progress: Progress = ignore_progress,
) -> HeldOutModels:
    """Repeat the whole fit without each random fold, or without each group of the variable `by`."""
    settings = get_model_settings(settings or Settings())
    folds = _assign_folds(cohort, by, settings.seed)
    fold_count = int(folds.max()) + 1
    models = run_tasks(
        _fit_fold,
        [(cohort, folds == fold, settings) for fold in range(fold_count)],
        progress,
        estimated_seconds=fold_count
        * (_SECONDS_PER_FIT + _SECONDS_PER_CELL * cohort.variables.size),
        labels=[f"Fit {fold + 1} of {fold_count}" for fold in range(fold_count)],
    )
    return HeldOutModels(by, folds, models)


def validate_risk_model(
    cohort: Cohort,
    state: str,
    horizon: float,
    *,
    by: str | None = None,
    score: str | None = None,
    settings: Settings | None = None,
    model: RiskModel | HeldOutModels | None = None,
    censoring_confirmed: bool = False,
    progress: Progress = ignore_progress,
) -> RiskValidation:
    """Measure how well the risk of entering `state` by `horizon` is predicted for new patients.

    By default this is five-fold cross-validation. Each fold repeats the whole fit, with encoding,
    imputation, variable selection and baseline hazards, without the patients that it predicts.

    Parameters
    ----------
    cohort : Cohort
    state : str
    horizon : float
    by : str, optional
        A variable such as the hospital or period. Each of its groups is held out in turn.
    score : str, optional
        A numeric variable, such as an existing severity score, whose AUC is compared.
    settings : Settings, optional
        As for `fit_risk_model`.
    model : RiskModel or HeldOutModels, optional
        A model of another cohort, to validate externally; or the fits of `fit_held_out_models` for
        this cohort and `by`. Nothing is then fitted. A model of this very cohort is refused.
    censoring_confirmed : bool, default False
        As for `fit_risk_model`.
    progress : callable, optional
        ``progress(fraction, message)``.

    Returns
    -------
    RiskValidation
    """
    outcome, population = Outcome(state, horizon), Population.from_cohort(cohort)
    check_censoring(cohort, censoring_confirmed)
    observed = observe_outcome(cohort, outcome)
    _check_observed(cohort, outcome, observed)
    groups = None if by is None else _assign_groups(cohort, population, by)
    scores = None if score is None else _read_score(population, score, observed.event)
    model = model or fit_held_out_models(cohort, by, settings, progress)
    if isinstance(model, RiskModel):
        if model.is_fitted_to(cohort):
            raise DataError(
                "`model` was fitted to this cohort, so its performance here would be optimistic."
                " Pass another cohort, or omit `model` to cross-validate.",
                labelled_message="The model was fitted to this cohort, so its performance here"
                " would be optimistic. Choose another cohort, or cross-validation.",
            )
        model.check_outcome(outcome)
        design: ValidationDesign = "external"
        patients = model.read_cohort(cohort)
        model.check_population(patients, outcome)
        risk, fold_count = _predict_risk(model, patients, outcome), 0
    else:
        design = "cross_validation" if model.by is None else "held_out_groups"
        risk, fold_count = _predict_held_out(model, population, outcome), len(model.models)
    risk[~observed.is_at_risk] = np.nan
    if np.isnan(risk).all():
        raise DataError("No patient starts in a state from which the model can predict.")
    table, calibration = tabulate_validation(risk, observed, horizon, groups, scores)
    return RiskValidation(
        outcome=outcome,
        time_unit=cohort.time_unit,
        follow_up_start=FollowUpStart.from_cohort(cohort),
        design=design,
        metrics=table,
        calibration=calibration,
        by=by,
        score=score,
        fold_count=fold_count,
        excluded_count=int(np.isnan(risk).sum()),
    )


def list_score_variables(cohort: Cohort) -> list[str]:
    """Return the variables that can be compared with the model as a score."""
    return [str(name) for name, dtype in cohort.variables.dtypes.items() if dtype != "category"]


def _check_observed(cohort: Cohort, outcome: Outcome, observed: ObservedOutcomes) -> None:
    if outcome.state not in cohort.states:
        raise DataError(
            f"There is no state {outcome.state!r}. Choose from {format_list(cohort.states)}."
        )
    event_count = int((observed.event & observed.is_at_risk).sum())
    if event_count < MIN_EVENT_PATIENTS:
        raise DataError(
            f"Validation needs {MIN_EVENT_PATIENTS} patients who start elsewhere and enter"
            f" {outcome.state} within {outcome.horizon:g} {cohort.time_unit}; there are"
            f" {event_count}. Choose a later horizon or another state."
        )
    if (longest := compute_max_horizon(cohort)) < outcome.horizon:
        raise DataError(
            f"The longest follow-up is {longest:g} {cohort.time_unit}, so a horizon of"
            f" {outcome.horizon:g} cannot be validated. Choose an earlier one."
        )


def _assign_groups(cohort: Cohort, population: Population, by: str) -> pd.Categorical:
    """Each patient's group; missing values form one, and so do the levels that few hold."""
    if by in cohort.variables and list_grouping_variables(cohort, [by]):
        levels = to_levels(population.variables[by])
        levels = levels.cat.set_categories(levels.cat.categories.union([MISSING_LABEL], sort=False))
        patients = np.arange(len(levels))
        groups = pool_rare_levels(levels.fillna(MISSING_LABEL), patients, MAX_GROUPING_LEVELS)
        if (groups.value_counts() >= MIN_PATIENT_COUNT).sum() > 1:
            return groups.remove_unused_categories()
    raise DataError(
        f"{by!r} cannot define the groups to hold out. Choose one of the mapping's variables that"
        f" is a category with 2 to {MAX_GROUPING_LEVELS} levels, such as the hospital or period."
    )


def _read_score(population: Population, name: str, event: Bools) -> Floats:
    """The score, negated if its low values are the ones that go with the outcome."""
    if name not in population.variables or population.variables[name].dtype == "category":
        raise DataError(f"The score must be a numeric variable of the mapping; got {name!r}.")
    score = population.variables[name].to_numpy(float)
    known = np.isfinite(score)
    auc = metrics.estimate_auc(score[known], event[known], np.ones(known.sum())).value
    return np.asarray(-score if auc < 0.5 else score)


def _assign_folds(cohort: Cohort, by: str | None, seed: int) -> Ints:
    """Each patient's fold: by group, or at random with each last transition spread evenly."""
    if by is not None:
        groups = _assign_groups(cohort, Population.from_cohort(cohort), by)
        return np.asarray(groups.codes % MAX_GROUP_FOLDS)
    last = get_follow_up(cohort)
    shuffled = np.random.default_rng([seed, FOLD_COUNT]).random(len(last))
    order = np.lexsort((shuffled, last["state"].cat.codes, last["next_state"].cat.codes))
    return np.asarray(np.argsort(order) % FOLD_COUNT)


def _fit_fold(
    cohort: Cohort, is_held_out: Bools, settings: Settings, progress: Progress
) -> RiskModel:
    training = cohort.select_patients(cohort.stays["patient"].unique()[~is_held_out])
    if settings.strata and training.variables[settings.strata].nunique() < 2:
        variables = training.variables.drop(columns=settings.strata)
        training, settings = replace(training, variables=variables), settings.replace(strata=None)
    model = fit_risk_model(training, settings, progress, censoring_confirmed=True)
    return replace(model, population=None)


def _predict_held_out(held_out: HeldOutModels, population: Population, outcome: Outcome) -> Floats:
    """Each patient's risk under the model that was fitted without the patient's fold."""
    risk, errors = np.empty(len(population)), []
    for fold, model in enumerate(held_out.models):
        rows = np.flatnonzero(held_out.folds == fold)
        patients = population.select_rows(rows)
        try:
            model.check_population(patients, outcome)
        except FollowUpError as error:
            errors.append(error)
        risk[rows] = _predict_risk(model, patients, outcome)
    # A random fold may hold the few longest stays by chance; a limit of the cohort affects all.
    if errors and (held_out.by is not None or len(errors) == len(held_out.models)):
        raise min(errors, key=lambda error: error.max_horizon)
    return risk


def _predict_risk(model: RiskModel, population: Population, outcome: Outcome) -> Floats:
    """The posterior mean risk. A large cohort's narrow posterior needs fewer draws."""
    draw_count = max(_MAX_VALIDATION_PROFILES // max(len(population), 1), _MIN_VALIDATION_DRAWS)
    with limit_blas_threads():
        return model.predict_population(population, outcome, model.process.draws[:draw_count])
