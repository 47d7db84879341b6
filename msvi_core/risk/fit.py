"""Fits a risk model, reusing the ranking's fits where there are any."""

from dataclasses import replace

from msvi_core.data.cohort import Cohort, list_observed_transitions
from msvi_core.errors import DataError
from msvi_core.methods.censoring import check_censoring
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.methods.risk.fitting import build_risk_model
from msvi_core.methods.risk.model import RiskModel
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import Result
from msvi_core.settings import Settings
from msvi_core.threads import limit_blas_threads
from msvi_core.transition_fits import fit_transitions


def fit_risk_model(
    cohort: Cohort,
    settings: Settings | None = None,
    progress: Progress = ignore_progress,
    *,
    result: Result | None = None,
    censoring_confirmed: bool = False,
) -> RiskModel:
    """Fit the adaptive learner to every transition, and compose the fits into one model.

    Parameters
    ----------
    cohort : Cohort
    settings : Settings, optional
        Its clock, strata, seed and `rank_history` apply. By default, those of `result`.
    progress : callable, optional
        ``progress(fraction, message)``.
    result : Result, optional
        From `analyse` on the same cohort. Its fits are reused where they are the ones needed.
    censoring_confirmed : bool, default False
        Confirms that censored patients were not discharged, where that seems to be the case.

    Returns
    -------
    RiskModel
    """
    transitions = list_observed_transitions(cohort.stays)
    if not transitions:
        raise DataError("No patient moves between states, so no risk can be predicted.")
    check_censoring(cohort, censoring_confirmed)
    settings = get_model_settings(settings or (result.settings if result else Settings()))
    models, imputers, fitted = {}, {}, set()
    if result and result.settings.replace(groups={}) == settings:
        _check_result(cohort, result)
        models, imputers, fitted = result.models, result.imputers, set(cohort.transitions)
    # A risk depends on every competing transition, also those that the mapping does not rank.
    if remaining := tuple(transition for transition in transitions if transition not in fitted):
        fits = fit_transitions(replace(cohort, transitions=remaining), settings, progress)
        models, imputers = models | fits[0], imputers | fits[1]
    with limit_blas_threads():
        return build_risk_model(add_history_variables(cohort, settings), settings, models, imputers)


def get_model_settings(settings: Settings) -> Settings:
    """Return the adaptive learner's settings with those of `settings` that affect a risk model."""
    return Settings(
        clock=settings.clock,
        strata=settings.strata,
        seed=settings.seed,
        rank_history=settings.rank_history,
    )


def _check_result(cohort: Cohort, result: Result) -> None:
    counts = cohort.stays.groupby(["state", "next_state"], observed=True).size()
    events = result.transitions.set_index(["origin", "target"])["events"].to_dict()
    is_same = events == {transition: counts.get(transition, 0) for transition in cohort.transitions}
    names = {spec.name for imputer in result.imputers.values() for spec in imputer.specs}
    if not (is_same and names <= {*add_history_variables(cohort, result.settings).variables}):
        raise DataError("`result` is of another cohort. Pass that of `analyse(cohort)`, or none.")
