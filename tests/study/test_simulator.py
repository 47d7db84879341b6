import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

import msvi_core as msvi
from msvi_core.study import Design, simulate

NO_EFFECTS = {"ward_icu": (), "ward_death": (), "icu_death": ()}


def get_truth(simulation, target="ICU"):
    rows = simulation.truth.query("origin == 'Ward' and target == @target")
    return rows.set_index("variable")["importance"]


def fit_icu_cox_model(table, **terms):
    stop = table[["icu_month", "last_seen_month"]].min(axis=1)
    data = pd.DataFrame(terms | {"stop": stop, "event": table["icu_month"].notna()})
    return CoxPHFitter().fit(data, "stop", "event")


@pytest.mark.parametrize("shape", [1, 1.7])
def test_cox_recovers_the_coefficients(shape):
    design = Design(patients=5000, variables=4, weibull_shape=shape)
    simulation = simulate(design)
    stays = simulation.cohort.stays
    for (origin, target), betas in zip(
        [("Ward", "ICU"), ("Ward", "Death"), ("ICU", "Death")], design.coefficients, strict=True
    ):
        data = simulation.cohort.variables.assign(
            length=stays["stop"] - stays["start"], event=stays["next_state"] == target
        )
        fit = CoxPHFitter().fit(data[stays["state"] == origin], "length", "event")
        assert np.all(abs(fit.params_ - [*betas, 0]) < 3.5 * fit.standard_errors_)


def test_state_probabilities_match_the_closed_form():
    a, b, c = 0.15, 0.1, 0.4
    cohort = simulate(Design(patients=20_000, variables=2, rates=(a, b, c), **NO_EFFECTS)).cohort
    t = np.array([1, 3, 6, 9])
    ward = np.exp(-(a + b) * t)
    icu = a * (np.exp(-c * t) - ward) / (a + b - c)
    actual = msvi.state_probabilities(cohort, t).set_index("state")
    for state, expected in {"Ward": ward, "ICU": icu, "Death": 1 - ward - icu}.items():
        rows = actual.loc[state]
        assert np.all(abs(rows["probability"] - expected) < 3.5 * rows["standard_error"])
        assert rows["standard_error"].max() < 0.01


def test_weibull_baselines_match_the_closed_form():
    cohort = simulate(Design(patients=20_000, variables=2, weibull_shape=2, **NO_EFFECTS)).cohort
    ward = msvi.state_probabilities(cohort, [2, 6]).query("state == 'Ward'")
    expected = np.exp(-(0.15**2 + 0.1**2) * ward["time"] ** 2)
    np.testing.assert_allclose(ward["probability"], expected, atol=0.015)


def test_truth_of_linear_effect_is_absolute_standardised_coefficient():
    actual = get_truth(simulate(Design(patients=20_000)))
    np.testing.assert_allclose(actual, np.array([1.5, 1, 0.5, *[0] * 7]) / 12**0.5, rtol=0.02)


def test_nonlinear_effects_keep_linear_importance():
    simulation = simulate(Design(patients=5000, nonlinear=True))
    np.testing.assert_allclose(
        get_truth(simulation)[:3], np.array([1.5, 1, 0.5]) / 12**0.5, rtol=0.04
    )
    x = simulation.table["x1"] - 0.5
    z = fit_icu_cox_model(simulation.table, linear=x, quadratic=x**2).summary["z"]
    assert abs(z["linear"]) < 3
    assert z["quadratic"] > 10


def test_interaction_replaces_second_main_effect():
    simulation = simulate(Design(patients=5000, interacting=True))
    x1, x2 = simulation.table["x1"] - 0.5, simulation.table["x2"] - 0.5
    fit = fit_icu_cox_model(simulation.table, x1=x1, x2=x2, both=x1 * x2, x3=simulation.table["x3"])
    assert np.all(abs(fit.params_ - [1.5, 0, -(12**0.5), 0.5]) < 3.5 * fit.standard_errors_)
    assert get_truth(simulation)["x1"] == pytest.approx(np.hypot(1.5, 1) / 12**0.5, rel=0.05)


def test_variables_can_be_yes_no_and_correlated():
    table = simulate(Design(patients=5000, variable_type="mixed", correlation=0.8)).table
    assert set(table["x1"]) == {0, 1}
    assert table["x1"].mean() == pytest.approx(0.3, abs=0.02)
    assert table["x2"].corr(table["x4"]) == pytest.approx(6 / np.pi * np.arcsin(0.32), abs=0.03)


def test_replicate_depends_only_on_seed_and_index():
    table = simulate(Design(), 3).table
    assert table.equals(simulate(Design(replicates=5, methods=["cox"]), 3).table)
    assert not table.equals(simulate(Design(), 4).table)
    assert not table.equals(simulate(Design(seed=1), 3).table)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"variables": 2}, "3 coefficients for 2 variables"),
        ({"ward_icu": ["1,5", "-1", "0,5"]}, "'1,5' could be one number or two"),
        ({"rates": (0.1, 0.1)}, "three numbers"),
        ({"methods": ["lasso"]}, "no method 'lasso'"),
        ({"replicates": 1001}, "replicates"),
        ({"rates": (0.1, 0, 0.1)}, "rates"),
        ({"ward_icu": [float("nan")]}, "ward_icu"),
        ({"patients": 1_000_000, "variables": 500}, "at most"),
        ({"variable_type": "yes_no", "nonlinear": True}, "cannot act nonlinearly"),
        ({"interacting": True, **NO_EFFECTS}, "two coefficients"),
    ],
)
def test_design_rejects_invalid_values(keys, message):
    with pytest.raises(msvi.DataError, match=message):
        Design(**keys)
