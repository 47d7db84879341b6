"""Cox regression by Newton's method, as R's coxph and cox.zph give it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from msvi_core.errors import DataError
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.cox.efron import EfronLikelihood, sum_rows
from msvi_core.methods.survival.frailty import estimate_frailty
from msvi_core.methods.survival.risk_sets import RiskSet

_MAX_ITERATIONS = 50
_MAX_STEP_HALVINGS = 20

# Per event, on standardised columns. The ridge leaves a finite estimate unchanged to nine digits.
# It stops a separated or collinear direction where its information is below _MIN_INFORMATION, so
# that the other coefficients are still estimated.
_RIDGE = 1e-10
_MIN_INFORMATION = 1e-6
_CONVERGENCE_TOLERANCE = 1e-14

_VARIANCE_UPDATES = 2
_MAX_EM_ITERATIONS = 20
_EM_TOLERANCE = 1e-3
"""The squared length of a step, in standard errors, at which the frailties have converged."""


class FitError(DataError):
    """The model has no finite, unique estimate."""

    def __init__(self) -> None:
        super().__init__(
            "The Cox model did not converge: a variable almost determines who has the event, or"
            " is collinear with the others. Leave such a variable out."
        )


class Frailty(NamedTuple):
    """A gamma-distributed factor of each piece's hazard, which the pieces of a stay share."""

    log_mean: Floats
    variance: Floats
    """Relative to the squared mean."""


@dataclass(frozen=True, eq=False)
class CoxFit:
    """A fitted Cox model, with a coefficient per column of its design matrix."""

    coefficient: Floats
    covariance: Floats
    """The sandwich estimate by patient if `clustered`, else `model_covariance`."""
    clustered: bool
    """Whether some patient has several stays at risk."""
    model_covariance: Floats
    max_variance: Floats
    """Per coefficient, the model variance above which it has no finite estimate."""
    trend_score: Floats
    trend_information: Floats
    """The score and information of each column times the rank of time, for `compute_trend_p`."""

    @property
    def standard_error(self) -> Floats:
        """The standard error of each coefficient."""
        return np.asarray(np.sqrt(np.diag(self.covariance)))

    def is_estimable(self, weights: Floats) -> bool:
        """Return whether the linear combination `weights @ coefficient` has a finite estimate."""
        return bool(weights @ self.model_covariance @ weights < weights**2 @ self.max_variance)

    def estimate_contrast(self, weights: Floats) -> tuple[float, float]:
        """Return `weights @ coefficient` and its standard error, or NaN if not estimable."""
        if not self.is_estimable(weights):
            return np.nan, np.nan
        variance = np.maximum(weights @ self.covariance @ weights, np.finfo(float).tiny)
        return float(weights @ self.coefficient), float(np.sqrt(variance))

    def compute_wald_p(self, contrasts: Floats) -> float:
        """Return the Wald p-value that all estimable rows of `contrasts` are 0; NaN if none is."""
        contrasts = contrasts[[self.is_estimable(weights) for weights in contrasts]]
        return _compute_chi_squared_p(
            contrasts @ self.coefficient, contrasts @ self.covariance @ contrasts.T
        )

    def compute_trend_p(self, columns: Ints) -> float:
        """Return Grambsch and Therneau's p-value that hazards are proportional in `columns`."""
        columns = columns[np.diag(self.model_covariance)[columns] < self.max_variance[columns]]
        information = self.trend_information[np.ix_(columns, columns)]
        if not len(columns) or np.diag(information).min() < 1e-9:  # as with a single event time
            return np.nan
        return _compute_chi_squared_p(self.trend_score[columns], information)


def fit_cox(
    design: Floats,
    risk_set: RiskSet,
    *,
    require_finite: bool = True,
    compute_frailty: Callable[[Floats], Frailty] | None = None,
) -> CoxFit:
    """Fit a Cox model with `design` (piece, column), stratified by `risk_set.stratum`.

    `compute_frailty` maps coefficients to the frailty that is integrated out.

    Raises `FitError` if the fit does not converge or, with `require_finite`, if any coefficient
    has no finite estimate.
    """
    event_count = int(risk_set.event.sum())
    if not event_count:
        raise FitError
    standardised = np.array(design, float, order="C")
    standardised -= standardised.mean(axis=0)
    scale = np.sqrt(np.einsum("ij,ij->j", standardised, standardised) / len(design))
    scale[scale < 1e-150] = 1
    standardised /= scale
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        likelihood = EfronLikelihood(standardised, risk_set, np.zeros(len(scale)), np.zeros(()))
        likelihood, information = _maximise_likelihood(likelihood)
        frailty = None
        if compute_frailty:
            for _ in range(_VARIANCE_UPDATES):
                frailty = compute_frailty(likelihood.beta / scale)
                likelihood = _fit_frailties(likelihood, frailty)
            likelihood, information = _maximise_likelihood(likelihood)
    covariance = np.linalg.inv(information)
    trend_statistics = _compute_trend_statistics(likelihood, covariance)
    if frailty is not None:
        covariance = _compute_frailty_covariance(likelihood, information, frailty.variance)
    max_variance = 1 / (_MIN_INFORMATION * event_count)
    if require_finite and np.diag(covariance).max() >= max_variance:
        raise FitError

    is_stay_start = np.diff(risk_set.stay, prepend=-1) != 0
    clustered = bool(np.bincount(risk_set.patient[is_stay_start]).max() > 1)
    reported_covariance = covariance
    if clustered:
        dfbeta = sum_rows(risk_set.patient, likelihood.compute_score_residuals()) @ covariance
        reported_covariance = dfbeta.T @ dfbeta
    outer_scale = np.outer(scale, scale)
    return CoxFit(
        likelihood.beta / scale,
        reported_covariance / outer_scale,
        clustered,
        covariance / outer_scale,
        max_variance / scale**2,
        *trend_statistics,
    )


def _maximise_likelihood(likelihood: EfronLikelihood) -> tuple[EfronLikelihood, Floats]:
    """Iterate from `likelihood`; return it at its maximum, and the information there."""
    for _ in range(_MAX_ITERATIONS):
        step, information = _find_newton_step(likelihood)
        if step @ information @ step < _CONVERGENCE_TOLERANCE * len(likelihood.events):
            return likelihood, information
        likelihood = _search_line(likelihood, step)
    raise FitError


def _find_newton_step(likelihood: EfronLikelihood) -> tuple[Floats, Floats]:
    """Return the step and the information, both with the ridge."""
    ridge = _RIDGE * len(likelihood.events)
    information = likelihood.compute_information() + ridge * np.eye(len(likelihood.beta))
    _check_information(information)
    score = likelihood.compute_score() - ridge * likelihood.beta
    return np.linalg.solve(information, score), information


def _check_information(information: Floats) -> None:
    if not np.isfinite(information).all() or np.linalg.eigvalsh(information)[0] <= 0:
        raise FitError


def _search_line(start: EfronLikelihood, step: Floats) -> EfronLikelihood:
    """Return the likelihood after `step`, which is halved until it loses nothing."""

    def compute_objective(likelihood: EfronLikelihood) -> float:
        penalty = _RIDGE * len(likelihood.events) * likelihood.beta @ likelihood.beta / 2
        return float(likelihood.log_likelihood - penalty)

    objective = compute_objective(start)
    for halving_count in range(_MAX_STEP_HALVINGS):
        beta = start.beta + step / 2**halving_count
        trial = EfronLikelihood(start.design, start.risk_set, beta, start.offset)
        gain = compute_objective(trial) - objective
        if np.isfinite(gain) and gain > -1e-10 * abs(objective):
            return trial
    raise FitError


def _fit_frailties(likelihood: EfronLikelihood, frailty: Frailty) -> EfronLikelihood:
    """Alternate the frailties' posterior means, which become the offset, with Newton steps."""
    design, risk_set = likelihood.design, likelihood.risk_set
    for _ in range(_MAX_EM_ITERATIONS):
        expected = likelihood.compute_expected() * np.exp(frailty.log_mean - likelihood.offset)
        offset = frailty.log_mean + np.log(estimate_frailty(risk_set, frailty.variance, expected))
        likelihood = EfronLikelihood(design, risk_set, likelihood.beta, offset)
        step, information = _find_newton_step(likelihood)
        if step @ information @ step < _EM_TOLERANCE:
            break
        likelihood = _search_line(likelihood, step)
    return likelihood


def _compute_frailty_covariance(
    likelihood: EfronLikelihood, information: Floats, variance: Floats
) -> Floats:
    """Return the covariance after Louis's correction for the frailties being unobserved."""
    risk_set = likelihood.risk_set
    event_count = np.bincount(risk_set.stay, risk_set.event)[risk_set.stay]
    relative_sd = np.sqrt(variance / (1 + variance * event_count))
    scores = likelihood.compute_expected_scores() * relative_sd[:, None]
    scores = sum_rows(risk_set.stay, scores)
    observed_information = information - scores.T @ scores
    _check_information(observed_information)
    return np.linalg.inv(observed_information)


def _compute_trend_statistics(
    likelihood: EfronLikelihood, covariance: Floats
) -> tuple[Floats, Floats]:
    """Return the score and information for adding each column multiplied by the rank of time."""
    stops = np.sort(likelihood.risk_set.stop)
    times = likelihood.risk_set.stop[likelihood.events]
    rank = (np.searchsorted(stops, times) + np.searchsorted(stops, times, "right")) / len(stops)
    rank -= rank.mean()
    cross = likelihood.compute_information(rank)
    information = likelihood.compute_information(rank**2) - cross @ covariance @ cross
    return likelihood.compute_score(rank), information


def _compute_chi_squared_p(values: Floats, covariance: Floats) -> float:
    """Return the p-value that `values` have mean 0; `covariance` may be singular."""
    if not len(values):
        return np.nan
    scale = np.sqrt(np.maximum(np.diag(covariance), np.finfo(float).tiny))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    is_kept = eigenvalues > 1e-9
    statistic = np.sum((values / scale @ eigenvectors[:, is_kept]) ** 2 / eigenvalues[is_kept])
    return float(chdtrc(is_kept.sum(), statistic))
