import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

import msvi_core as msvi
from msvi_core.methods.risk import outcome_ranking
from msvi_core.methods.risk.predictors import summarise_distribution
from msvi_core.study.simulator import Hazard
from tests.cohorts import load_sample_cohort, simulate_cohort, simulate_normal_variables
from tests.methods.risk.known_models import (
    VARIABLES,
    build_exact_model,
    compute_true_probabilities,
    fit_return_model,
    simulate_return_cohort,
)


def compute_true_differences(model, variable, compute_outcome):
    """Return each distinct profile's difference in outcome, with its fraction of the cohort."""
    fractions = (model.population.variables == "yes").value_counts(normalize=True)
    profiles = [dict(zip(VARIABLES, values, strict=True)) for values in fractions.index]
    differences = [
        compute_outcome(profile | {variable: 1}) - compute_outcome(profile | {variable: 0})
        for profile in profiles
    ]
    return np.array(differences), fractions.to_numpy()


def compute_death_risk(values, absorbing=()):
    return compute_true_probabilities(values, 28, absorbing=absorbing)["Death"]


@pytest.mark.parametrize("clock", ["reset", "forward"])
def test_differences_paths_and_importance_match_closed_form(clock):
    model = build_exact_model(clock)
    ranking = msvi.rank_outcome(model, "Death", 28).set_index("variable")
    for variable in "abc":
        row = ranking.loc[variable]
        total, fractions = compute_true_differences(model, variable, compute_death_risk)
        direct, _ = compute_true_differences(
            model, variable, lambda x: compute_death_risk(x, ["ICU"])
        )
        assert row["risk_difference"] == pytest.approx(total @ fractions, abs=0.001)
        assert row["directly_from_Ward"] == pytest.approx(direct @ fractions, abs=0.001)
        assert row["after_ICU"] == pytest.approx((total - direct) @ fractions, abs=0.001)
        prevalence = model.predictors[variable].fractions[1]
        importance = 100 * np.sqrt(prevalence * (1 - prevalence) * total**2 @ fractions)
        assert row["importance"] == pytest.approx(importance, rel=0.01)
        assert (row["contrast"], row["evidence"]) == ("yes against no", "clear")
    assert ranking.loc["noise", ["rank", "importance", "evidence"]].tolist() == [4, 0, "none"]
    # Faster entry into ICU lowers the risk of dying without it.
    assert ranking.loc["a", "directly_from_Ward"] < 0 < ranking.loc["a", "risk_difference"]


@pytest.mark.parametrize(
    ("measure", "compute_outcome"),
    [
        ("risk", lambda x: compute_true_probabilities(x, 28, absorbing=["ICU"])["ICU"]),
        ("time", lambda x: quad(lambda t: compute_true_probabilities(x, t)["ICU"], 0, 28)[0]),
    ],
)
def test_ever_in_state_and_time_in_state_match_closed_form(measure, compute_outcome):
    model = build_exact_model()
    ranking = msvi.rank_outcome(model, "ICU", 28, measure=measure).set_index("variable")
    differences, fractions = compute_true_differences(model, "a", compute_outcome)
    assert ranking.loc["a", "risk_difference"] == pytest.approx(differences @ fractions, rel=0.01)


def test_fitted_ranking_has_paths_that_add_up_and_no_evidence_for_noise():
    ranking = msvi.rank_outcome(fit_return_model(), "Death", 28).set_index("variable")
    parts = ranking["directly_from_Ward"] + ranking["after_ICU"]
    np.testing.assert_allclose(parts, ranking["risk_difference"], atol=1e-9)
    assert ranking["evidence"][VARIABLES].tolist() == ["clear"] * 3 + ["none"]
    # A variable that only speeds discharge lowers the risk of death.
    assert ranking.loc["c", "risk_difference_high"] < 0


def test_u_shape_and_interaction_are_clear():
    variables = simulate_normal_variables(3000, 3).assign(x1=lambda x: (x["x1"] > 0.5) * 1)
    hazard = Hazard("Ward", "Death", 0.03, lambda x: 0.4 * x["x0"] ** 2 + x["x1"] * x["x2"])
    model = msvi.fit_risk_model(simulate_cohort(variables, [hazard], 10))
    ranking = msvi.rank_outcome(model, "Death", 10).set_index("variable")
    assert ranking.loc[["x0", "x2"], "evidence"].tolist() == ["clear", "clear"]
    assert abs(ranking.loc["x0", "risk_difference"]) > 0.15
    assert ranking.loc["x1", "low"] > 3


def test_intervals_cover_true_values_over_simulated_cohorts():
    table = pd.DataFrame([[0, 0, 0, 0], [1, 1, 0, 1], [0, 1, 1, 0]], columns=VARIABLES)
    true_risks = [compute_death_risk(values) for _, values in table.iterrows()]
    risk_hits, difference_hits = [], []
    for seed in range(1, 16):
        model = msvi.fit_risk_model(simulate_return_cohort(1200, seed))
        risks = model.predict_state_probabilities(table, [28]).query("state == 'Death'")
        risk_hits += list((risks["low"] <= true_risks) & (true_risks <= risks["high"]))
        ranking = msvi.rank_outcome(model, "Death", 28).set_index("variable")
        for variable in "abc":
            expected = np.dot(*compute_true_differences(model, variable, compute_death_risk))
            low, high = ranking.loc[variable, ["risk_difference_low", "risk_difference_high"]]
            difference_hits.append(low <= expected <= high)
    # With 95% coverage, fewer than 39 of 45 has a probability of under 1%.
    assert sum(risk_hits) >= 39
    assert sum(difference_hits) >= 39


@pytest.mark.parametrize(
    ("state", "horizon", "message"),
    [("Dead", 28, "cannot be the outcome"), ("Death", 0, "positive"), ("Ward", 5, "Every patient")],
)
def test_invalid_outcome_is_rejected(state, horizon, message):
    with pytest.raises(msvi.DataError, match=message):
        msvi.rank_outcome(build_exact_model(), state, horizon)


def test_ranking_past_the_time_limit_is_refused(monkeypatch):
    monkeypatch.setattr(outcome_ranking, "MAX_MINUTES", 0)
    with pytest.raises(msvi.DataError, match="the limit is 0"):
        msvi.rank_outcome(build_exact_model(), "Death", 28)


def test_contrast_spans_threshold_at_default_value():
    # In the example, a BMI of 30 or more doubles the hazard of ICU entry, and age has no threshold.
    model = msvi.fit_risk_model(load_sample_cohort("covid"))
    contrasts = msvi.rank_outcome(model, "Death", 28).set_index("variable")["contrast"]
    assert model.predictors["bmi"].contrast.value == 30
    value, reference = map(float, contrasts["bmi"].split(" against "))
    assert reference < 30 < value - 1
    assert contrasts["age"] == str(model.predictors["age"].contrast)


@pytest.mark.parametrize(
    "nonzero_values",
    [[1] * 9 + [2] * 3, [1] * 16 + list(range(2, 10)), np.linspace(1.1, 2.3, 12)],
    ids=["three values", "counts", "continuous"],
)
def test_mostly_zero_variable_keeps_its_importance(nonzero_values):
    values = np.pad(nonzero_values, (0, 3000 - len(nonzero_values)))
    hazard = Hazard("Ward", "Death", 0.03, lambda x: 3 * (x["x"] > 0))
    model = msvi.fit_risk_model(simulate_cohort(pd.DataFrame({"x": values}), [hazard], 10))
    true_risk = -np.expm1(-0.3 * np.exp(3 * (values > 0)))
    importance = msvi.rank_outcome(model, "Death", 10)["importance"].item()
    assert importance == pytest.approx(100 * true_risk.std(), rel=0.2)


def test_skewed_variable_is_not_rounded_to_zero():
    values = np.exp(2.5 * simulate_normal_variables(3000, 1)["x0"])
    distribution = summarise_distribution(values, np.arange(3000))
    mean_log = np.log(distribution.values) @ distribution.fractions
    assert mean_log == pytest.approx(np.log(values).mean(), abs=0.15)
    assert distribution.typical == pytest.approx(values.median(), rel=0.2)
