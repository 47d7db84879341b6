"""Discrimination and calibration of predicted risks at a horizon, under censoring.

Patients are weighted by the inverse probability of being uncensored. Intervals come from each
estimate's influence function with those weights held fixed, which is slightly conservative.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from msvi_core.methods.arrays import Bools, Floats, sum_by_index

LEVEL = 0.95
"""The coverage of every interval of the risk model."""

MAX_BINS, MIN_BIN_PATIENTS = 10, 25
_TOP_BIN_FRACTION = 0.02
_Z = NormalDist().inv_cdf(0.5 + LEVEL / 2)
_RISK_BOUND = 1e-4
_MAX_NEWTON_STEPS = 50


class Estimate(NamedTuple):
    """A value with its interval; NaN where it cannot be estimated."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def compute_censoring_weights(time: Floats, is_censored: Bools, horizon: float) -> Floats:
    """Return 1 / P(uncensored) for patients whose outcome at `horizon` is known, else 0.

    `time` is when the outcome was decided or follow-up ended. P is the Kaplan-Meier estimate of
    the censoring distribution, in which events precede censorings at the same time.
    """
    is_lost = is_censored & (time < horizon)
    _, index, counts = np.unique(np.minimum(time, horizon), return_inverse=True, return_counts=True)
    lost = sum_by_index(index, is_lost, len(counts))
    at_risk = len(time) - counts.cumsum() + lost
    uncensored_before = np.append(1, np.cumprod(1 - lost / np.maximum(at_risk, 1))[:-1])
    return np.where(is_lost, 0.0, 1 / uncensored_before[index])


def estimate_auc(score: Floats, event: Bools, weight: Floats) -> Estimate:
    """Return P(a patient with the outcome scores above one without it); a tie counts half."""
    auc, influence = _compute_auc_influence(score, event, weight)
    if not 0 < auc < 1:
        return Estimate(auc)
    _, low, high = expit(_make_estimate(logit(auc), influence / (auc * (1 - auc))))
    return Estimate(auc, low, high)


def estimate_auc_difference(risk: Floats, score: Floats, event: Bools, weight: Floats) -> Estimate:
    """Return the AUC of `risk` minus that of `score`, on the same patients."""
    (first, first_influence), (second, second_influence) = (
        _compute_auc_influence(values, event, weight) for values in (risk, score)
    )
    return _make_estimate(first - second, first_influence - second_influence)


def estimate_brier_score(risk: Floats, event: Bools, weight: Floats) -> Estimate:
    """Return the mean squared difference between the outcome and `risk`."""
    brier, low, high = _make_estimate(*_compute_mean_influence((event - risk) ** 2, weight))
    return Estimate(brier, max(low, 0), high)


def estimate_observed_expected(risk: Floats, event: Bools, weight: Floats) -> Estimate:
    """Return the observed risk over the mean predicted risk."""
    observed, observed_influence = _compute_mean_influence(event * 1.0, weight)
    expected, expected_influence = _compute_mean_influence(risk, np.ones(len(risk)))
    if not (observed > 0 and expected > 0):
        return Estimate(0.0 if observed == 0 and expected > 0 else np.nan)
    influence = observed_influence / observed - expected_influence / expected
    return Estimate(*np.exp(_make_estimate(np.log(observed / expected), influence)))


def estimate_calibration_slope(risk: Floats, event: Bools, weight: Floats) -> Estimate:
    """Return the slope of the logistic regression of the outcome on the logit of `risk`."""
    log_odds = logit(np.clip(risk, _RISK_BOUND, 1 - _RISK_BOUND))
    design = np.column_stack([np.ones(len(risk)), log_odds - log_odds.mean()])
    coefficients = np.zeros(2)
    for _ in range(_MAX_NEWTON_STEPS):
        fitted = expit(design @ coefficients)
        information = (design.T * (weight * fitted * (1 - fitted))) @ design
        if np.linalg.matrix_rank(information, rtol=1e-9) < 2:
            break
        influence = np.linalg.solve(information, design.T * (weight * (event - fitted)))
        step = influence.sum(axis=1)
        coefficients += step
        if abs(step).max() < 1e-8:
            return _make_estimate(coefficients[1], influence[1])
    return Estimate()


def tabulate_calibration(risk: Floats, event: Bools, weight: Floats) -> pd.DataFrame:
    """Return patients, predicted, observed, low and high for up to ten quantile bins of `risk`.

    The highest risks get a further bin, since the top tenth can span half of the scale.
    """
    bin_count = int(np.clip(len(risk) // MIN_BIN_PATIENTS, 1, MAX_BINS))
    ordered = np.sort(risk)
    # Equal risks share a bin, and a cut that would leave a small bin is dropped.
    cuts = [0]
    ranks = np.arange(bin_count) * len(risk) // bin_count
    if (top_count := int(_TOP_BIN_FRACTION * len(risk))) >= MIN_BIN_PATIENTS:
        ranks = np.append(ranks, len(risk) - top_count)
    for cut in np.searchsorted(ordered, ordered[ranks]):
        if cut - cuts[-1] >= MIN_BIN_PATIENTS:
            cuts.append(cut)
    index = np.searchsorted(ordered[cuts[1:]], risk, side="right")
    patients = np.bincount(index)
    with np.errstate(invalid="ignore", divide="ignore"):
        total = sum_by_index(index, weight)
        observed = sum_by_index(index, weight * event) / total
        # Wilson's interval, on the effective number of patients.
        ratio = _Z**2 * sum_by_index(index, weight**2) / total**2
    centre = (observed + ratio / 2) / (1 + ratio)
    margin = np.sqrt(ratio * observed * (1 - observed) + ratio**2 / 4) / (1 + ratio)
    return pd.DataFrame(
        {
            "patients": patients,
            "predicted": sum_by_index(index, risk) / patients,
            "observed": observed,
            "low": (centre - margin).clip(0, observed),
            "high": (centre + margin).clip(observed, 1),
        }
    )


def compute_bin_p_values(bins: pd.DataFrame) -> Floats:
    """Return the score test of observed against predicted in each row of `tabulate_calibration`."""
    predicted, observed, low, high = bins[["predicted", "observed", "low", "high"]].to_numpy().T
    predicted = predicted.clip(_RISK_BOUND, 1 - _RISK_BOUND)
    # Wilson's limits are the roots of that test, so they give back z² over the effective count.
    ratio = (observed**2 + (1 - observed) ** 2) / (low * high + (1 - low) * (1 - high)) - 1
    z_score = _Z * abs(observed - predicted) / np.sqrt(ratio * predicted * (1 - predicted))
    return np.asarray(2 * ndtr(-z_score))


def _compute_mean_influence(values: Floats, weight: Floats) -> tuple[float, Floats]:
    if not weight.any():
        return np.nan, weight * np.nan
    mean = float(np.average(values, weights=weight))
    return mean, weight * (values - mean) / weight.sum()


def _compute_auc_influence(score: Floats, event: Bools, weight: Floats) -> tuple[float, Floats]:
    """DeLong's placement values, weighted."""
    case_weight, control_weight = weight * event, weight * ~event
    if not (case_weight.any() and control_weight.any()):
        return np.nan, weight * np.nan
    index = np.unique(score, return_inverse=True)[1]

    def compute_fraction_below(group_weight: Floats) -> Floats:
        fraction = sum_by_index(index, group_weight) / group_weight.sum()
        return np.asarray(fraction.cumsum() - fraction / 2)[index]

    auc, of_cases = _compute_mean_influence(compute_fraction_below(control_weight), case_weight)
    of_controls = _compute_mean_influence(compute_fraction_below(case_weight), control_weight)[1]
    return min(auc, 1.0), of_cases - of_controls


def _make_estimate(value: float, influence: Floats) -> Estimate:
    margin = _Z * float(np.linalg.norm(influence))
    return Estimate(float(value), value - margin, value + margin)
