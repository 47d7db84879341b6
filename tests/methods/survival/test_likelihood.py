import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from msvi_core.methods.survival.likelihood import HazardLikelihood
from msvi_core.methods.survival.risk_sets import RiskSet


def build_risk_set(stop, event, is_exit=None, start=None, stratum=None):
    index = np.arange(len(stop))
    return RiskSet(
        piece=index,
        stay=index,
        patient=index,
        start=np.zeros(len(stop)) if start is None else start,
        stop=np.asarray(stop, float),
        event=event,
        stratum=0 * index if stratum is None else stratum,
        is_exit=event if is_exit is None else is_exit,
    )


def solve_coefficient(risk_set, values, compute_log_variance=lambda coefficient: None):
    likelihood = HazardLikelihood(risk_set)

    def compute_score(coefficient):
        state = None
        for _ in range(3):
            log_variance = compute_log_variance(coefficient)
            state = likelihood.evaluate_at(coefficient * values[None], log_variance, state)
        return likelihood.compute_residuals(state)[0] @ values

    return brentq(compute_score, -1, 2)


def test_untied_times_match_lifelines_with_strata_and_delayed_entry():
    rng = np.random.default_rng(0)
    values, start, stratum = rng.normal(size=300), rng.random(300), rng.integers(3, size=300)
    stop, event = start + rng.exponential(np.exp(-0.5 * values)), rng.random(300) < 0.7
    table = pd.DataFrame({"x": values, "a": start, "b": stop, "event": event, "s": stratum})
    expected = CoxPHFitter().fit(table, "b", "event", entry_col="a", strata="s").params_["x"]
    risk_set = build_risk_set(stop, event, start=start, stratum=stratum)
    assert solve_coefficient(risk_set, values) == pytest.approx(expected, abs=1e-4)


def test_whole_days_recover_coefficient_and_daily_hazard():
    rng = np.random.default_rng(1)
    values = rng.normal(size=30_000)
    days = np.ceil(rng.exponential(1 / (0.7 * np.exp(0.8 * values))))
    risk_set = build_risk_set(days, np.ones(len(days), bool))
    assert solve_coefficient(risk_set, values) == pytest.approx(0.8, abs=0.02)
    state = HazardLikelihood(risk_set).evaluate_at(0.8 * values[None])
    assert_allclose(state.increments[:3], 0.7, atol=0.03)


def test_whole_days_competing_exit_gives_no_spurious_effect():
    """Counting those discharged as at risk for their whole last day would give about -0.13."""
    rng = np.random.default_rng(2)
    values = rng.normal(size=60_000)
    death, discharge = rng.exponential(10, len(values)), rng.exponential(3 * np.exp(-0.8 * values))
    days, is_exit = np.ceil(np.minimum(death, discharge)), np.ones(len(values), bool)
    risk_set = build_risk_set(days, death < discharge, is_exit)
    assert solve_coefficient(risk_set, values) == pytest.approx(0, abs=0.04)


def test_imputation_variance_prevents_attenuation():
    rng = np.random.default_rng(3)
    values, is_missing = rng.normal(size=20_000), rng.random(20_000) < 0.5
    known_part = 0.6 * (0.6 * values + 0.8 * rng.normal(size=len(values)))
    imputed = np.where(is_missing, known_part, values)
    risk_set = build_risk_set(rng.exponential(np.exp(-0.9 * values)), np.ones(len(values), bool))
    assert solve_coefficient(risk_set, imputed) < 0.8
    estimate = solve_coefficient(risk_set, imputed, lambda b: b**2 * 0.64 * is_missing)
    assert estimate == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("has_frailty", [False, True])
def test_residuals_are_gradient_by_period(has_frailty):
    rng = np.random.default_rng(4)
    start, stratum = rng.integers(3, size=400) * 1.0, rng.integers(2, size=400)
    stop, draws = start + rng.geometric(0.2, 400), rng.random(400)
    likelihood = HazardLikelihood(build_risk_set(stop, draws < 0.6, draws < 0.9, start, stratum))
    log_ratio, direction = 0.4 * rng.normal(size=(2, likelihood.period_count, 400))
    log_variance = 0.3 * rng.random(400) if has_frailty else None

    def evaluate_likelihood(step):
        state = None
        for _ in range(6):
            state = likelihood.evaluate_at(log_ratio + step * direction, log_variance, state)
        return state

    slope = (
        evaluate_likelihood(1e-3).log_likelihood - evaluate_likelihood(-1e-3).log_likelihood
    ) / 2e-3
    residuals = likelihood.compute_residuals(evaluate_likelihood(0))
    assert likelihood.period_count > 4
    assert (residuals * direction).sum() == pytest.approx(slope, abs=0.01)
    assert_allclose(residuals.sum(axis=1), 0, atol=1e-3)
