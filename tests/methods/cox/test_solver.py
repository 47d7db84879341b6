import numpy as np
import pytest
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose

import msvi_core as msvi
from msvi_core.methods.cox.solver import FitError, Frailty, fit_cox
from msvi_core.methods.survival.risk_sets import build_risk_sets
from tests.cohorts import (
    build_cohort_from_paths,
    load_sample_cohort,
    simulate_death_cohort,
    simulate_normal_variables,
)

DEATH = msvi.Transition("Ward", "Death")


def simulate_design(patient_count):
    variables = simulate_normal_variables(patient_count, 3)
    cohort = simulate_death_cohort(variables, lambda x: 0.5 * x["x0"])
    return cohort.variables, build_risk_sets(cohort, "reset")[DEATH]


@pytest.mark.parametrize(
    ("clock", "strata", "coefficients", "errors", "trend_p"),
    [
        (
            "reset",
            None,
            [0.00799045, -0.07663945],
            [0.00553358, 0.22532018],
            [0.817601, 0.158610, 0.360146],
        ),
        (
            "forward",
            None,
            [0.00796106, -0.11148812],
            [0.00571795, 0.23948335],
            [0.252624, 0.750574, 0.487325],
        ),
        ("forward", "sex", [0.00771407], [0.00567244], [0.239837, 0.239837]),
    ],
)
def test_clustered_fits_match_r(clock, strata, coefficients, errors, trend_p):
    # With d as in test_pathways.py, fit <- coxph(FORMULA, d[d$from == 0, ], cluster = id) and
    # cox.zph(fit, "rank"), for Surv(time - start, to == 1) ~ age + sex, then
    # Surv(start, time, to == 1) ~ age + sex, then Surv(start, time, to == 1) ~ age + strata(sex).
    cohort = load_sample_cohort("ventilation")
    transition = msvi.Transition("Not ventilated", "Ventilated")
    risk_set = build_risk_sets(cohort, clock, strata)[transition]
    values, columns = cohort.variables.iloc[risk_set.piece], np.arange(len(errors))
    fit = fit_cox(np.column_stack([values["age"], values["sex"] == "M"])[:, columns], risk_set)
    assert fit.clustered
    assert_allclose([fit.coefficient, fit.standard_error], [coefficients, errors], rtol=1e-5)
    actual_p = [fit.compute_trend_p(indices) for indices in (*columns[:, None], columns)]
    assert_allclose(actual_p, trend_p, atol=1e-6)


def test_fit_with_known_frailty_variance_matches_r():
    # coxph(Surv(t, e) ~ x0 + x1 + x2 + frailty.gamma(id, theta = 0.8), d), with an id per row.
    variables, risk_set = simulate_design(500)
    frailty = Frailty(np.zeros(500), np.full(500, 0.8))
    fit = fit_cox(variables.to_numpy(), risk_set, compute_frailty=lambda _: frailty)
    assert_allclose(fit.coefficient, [0.65835, 0.03119, -0.12474], atol=0.002)
    assert_allclose(fit.standard_error, [0.07925, 0.07720, 0.07999], rtol=0.005)


def test_fit_matches_lifelines():
    variables, risk_set = simulate_design(2000)
    fit = fit_cox(variables.to_numpy(), risk_set)
    expected = CoxPHFitter().fit(variables.assign(t=risk_set.stop, e=risk_set.event), "t", "e")
    assert not fit.clustered
    assert_allclose(fit.coefficient, expected.params_, atol=1e-6)
    assert_allclose(fit.standard_error, expected.standard_errors_, atol=1e-6)


def test_rare_strong_factor_by_hand():
    # With r the ratio, the likelihood is r / (2r + 500) * 1 / (r + 500), so r = 500 / sqrt(2).
    paths = ["Ward 0 Death 1", "Ward 0 . 3", "Ward 0 Death 2", *["Ward 0 . 3"] * 499]
    risk_set = build_risk_sets(build_cohort_from_paths(*paths), "reset")[DEATH]
    fit = fit_cox((np.arange(502) < 2)[:, None], risk_set)
    assert np.exp(fit.coefficient[0]) == pytest.approx(500 / np.sqrt(2), rel=1e-5)


def test_separated_column_leaves_other_coefficients_estimable():
    variables, risk_set = simulate_design(400)
    is_immune = ~risk_set.event & (np.arange(400) < 100)
    design = np.column_stack([variables["x0"], is_immune])
    with pytest.raises(FitError, match="did not converge"):
        fit_cox(design, risk_set)
    fit = fit_cox(design, risk_set, require_finite=False)
    rows = np.flatnonzero(~is_immune)
    expected = fit_cox(design[rows, :1], risk_set.select_rows(rows))
    assert_allclose(
        fit.estimate_contrast(np.array([1.0, 0])),
        [expected.coefficient[0], expected.standard_error[0]],
        rtol=1e-5,
    )
    assert not fit.is_estimable(np.array([0, 1.0]))


@pytest.mark.parametrize("patient_count", [300, 3000])
def test_column_that_orders_the_events_is_refused(patient_count):
    variables, risk_set = simulate_design(patient_count)
    with pytest.raises(FitError, match="did not converge"):
        fit_cox(variables.assign(x2=-risk_set.stop).to_numpy(), risk_set)
