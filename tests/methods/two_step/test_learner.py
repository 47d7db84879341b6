from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

import msvi_core as msvi
from msvi_core.study.simulator import Hazard
from tests.cohorts import (
    compute_importance_table,
    simulate_cohort,
    simulate_death_cohort,
    simulate_normal_variables,
)

LEARNERS = ["boosting", "forest", "network"]


@pytest.fixture(scope="module")
def known_effect_cohort():
    unit = np.random.default_rng(2).choice(list("ABC"), 1200)
    table = simulate_normal_variables(1200, 5).assign(unit=unit)
    table["x4"] = table["x4"].mask(table.index % 5 == 0)
    return simulate_death_cohort(
        table, lambda x: 0.7 * x["x0"] - 0.5 * x["x1"] + 1.0 * (x["unit"] == "B")
    )


@pytest.mark.parametrize(
    ("learner", "index"), list(product(LEARNERS, ["martingale", "deviance_residual"]))
)
def test_held_out_finds_effects_and_directions(known_effect_cohort, learner, index):
    importance = compute_importance_table(known_effect_cohort, learner=learner, risk_index=index)
    assert (
        set(importance.index[:3])
        == set(importance.index[importance["evidence"] == "clear"])
        == {"x0", "x1", "unit"}
    )
    assert importance["direction"][["x0", "x1", "unit"]].tolist() == ["raises", "lowers", "differs"]
    assert (importance["low"][:3] > 0).all()
    assert importance["hazard_ratio"].isna().all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_published_measure_sums_to_100_without_interval(known_effect_cohort, learner):
    importance = compute_importance_table(known_effect_cohort, learner=learner, measure="published")
    assert "x0" in importance.index[:2]
    assert importance["importance"].sum() == pytest.approx(100)
    assert importance[["low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("learner", "reference"),
    [
        (
            "boosting",
            GradientBoostingRegressor(
                n_estimators=500, max_depth=1, subsample=0.5, min_samples_leaf=10
            ),
        ),
        ("forest", RandomForestRegressor(200, max_features=1, min_samples_split=6)),
    ],
)
def test_published_importance_matches_scikit_learn(learner, reference):
    cohort = simulate_death_cohort(
        simulate_normal_variables(800, 8), lambda x: 0.8 * x["x0"] + 0.5 * x["x1"] + 0.3 * x["x2"]
    )
    reference.set_params(random_state=0).fit(
        cohort.variables, msvi.risk_indices(cohort)["martingale"]
    )
    actual = compute_importance_table(cohort, learner=learner, measure="published")["importance"][
        list(cohort.variables)
    ]
    assert np.corrcoef(actual, reference.feature_importances_)[0, 1] > 0.97
    assert abs(actual - 100 * reference.feature_importances_).max() < 4


@pytest.mark.parametrize("learner", LEARNERS)
def test_evidence_none_for_competing_hazard_effect(learner):
    hazards = [
        Hazard("Ward", "Death", 0.05, lambda x: 0.7 * x["x1"]),
        Hazard("Ward", "Discharge", 0.2, lambda x: 1.2 * x["x0"] + 0.8 * x["x1"]),
    ]
    cohort = simulate_cohort(simulate_normal_variables(2000, 4), hazards, 30)
    by_deviance = compute_importance_table(cohort, learner=learner, risk_index="deviance")
    assert by_deviance.loc["x0", "low"] > 0
    assert by_deviance.loc["x0", "evidence"] == "none"
    importance = compute_importance_table(cohort, learner=learner)
    assert importance["evidence"][["x0", "x1"]].tolist() == ["none", "clear"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_informative_missingness_neither_creates_nor_reverses_effect(learner):
    rng, table = np.random.default_rng(0), simulate_normal_variables(3000, 2)
    sick = rng.random(3000) < 0.3
    table["x1"] = table["x1"].where(sick)
    table["smoker"] = np.where(sick, None, rng.choice(["no", "yes"], 3000, p=[0.7, 0.3]))
    cohort = simulate_death_cohort(
        table, lambda x: 2 * x["smoker"].isna() + 0.7 * (x["smoker"] == "yes")
    )
    importance = compute_importance_table(cohort, learner=learner)
    assert importance.loc["x1", "evidence"] == "none"
    assert importance.loc["smoker", "direction"] == "raises"


@pytest.mark.parametrize("learner", LEARNERS)
def test_evidence_null_correlate_not_clear(learner):
    table = simulate_normal_variables(2000, 4)
    table["x1"] = 0.9 * table["x0"] + 0.44 * table["x1"]
    result = msvi.analyse(
        simulate_death_cohort(table, lambda x: 0.7 * x["x0"]), msvi.Settings(learner=learner)
    )
    assert result.importance.query("evidence == 'clear'")["variable"].tolist() == ["x0"]
    assert result.groups[["group", "evidence"]].values.tolist() == [["x0 + x1", "clear"]]


@pytest.mark.parametrize(
    ("learner", "name", "value"),
    [
        ("boosting", "trees", 10),
        ("boosting", "learning_rate", 0.5),
        ("boosting", "leaf_size", 200),
        ("forest", "split_candidates", 1),
        ("network", "hidden_units", 2),
        ("network", "weight_decay", 300),
    ],
)
def test_tuning_value_used_and_recorded(known_effect_cohort, learner, name, value):
    plain = msvi.Settings(learner=learner)
    before, after = (
        msvi.analyse(known_effect_cohort, settings)
        for settings in (plain, plain.replace(**{name: value}))
    )
    assert after.tuning[name] == value
    assert not np.allclose(before.importance["importance"], after.importance["importance"])


@pytest.mark.parametrize("learner", LEARNERS)
def test_null_correlate_of_missing_variable_gains_no_importance(learner):
    table = simulate_normal_variables(3000, 3)
    table["x1"] = 0.6 * table["x0"] + 0.8 * table["x1"]
    cohort = simulate_death_cohort(table, lambda x: 0.8 * x["x0"])
    cohort.variables.loc[::2, "x0"] = np.nan
    importance = compute_importance_table(cohort, learner=learner)
    assert importance.index[importance["evidence"] == "clear"].tolist() == ["x0"]
    assert importance["importance"]["x1"] < 0.1 * importance["importance"]["x0"]


@pytest.mark.parametrize(
    "settings",
    [{"risk_index": "deviance"}, {"measure": "published", "leaf_size": 5000}],
    ids=["deviance", "large leaves"],
)
def test_evidence_needs_support_from_own_measure(known_effect_cohort, settings):
    importance = compute_importance_table(known_effect_cohort, learner="boosting", **settings)
    assert (importance["importance"] <= 0).any()
    assert set(importance.query("importance <= 0")["evidence"]) == {"none"}
    assert not (importance.query("evidence == 'clear'")["low"] <= 0).any()
