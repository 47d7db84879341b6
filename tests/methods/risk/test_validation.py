import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import msvi_core as msvi
from msvi_core.methods.risk import metrics
from msvi_core.methods.risk.validation import ObservedOutcomes, tabulate_validation
from msvi_core.risk import validate
from msvi_core.study.simulator import Hazard
from tests.cohorts import simulate_cohort
from tests.methods.risk.known_models import build_exact_model, simulate_return_cohort


@pytest.fixture(scope="module")
def site_cohort():
    rng = np.random.default_rng(0)
    variables = pd.DataFrame({"site": rng.choice(list("ABC"), 1500), "x": rng.normal(size=1500)})
    variables["score"] = -variables["x"] + rng.normal(size=1500)
    variables.loc[:2, "site"] = "St Elsewhere"
    hazards = [
        Hazard("Ward", "Death", 0.03, lambda x: x["x"] - 1.2 * (x["site"] == "C")),
        Hazard("Ward", "Home", 0.1, lambda x: 0),
    ]
    return simulate_cohort(variables, hazards, rng.uniform(0, 60, 1500))


def test_censoring_weights_by_hand():
    time, is_censored = np.array([1, 2, 2, 3, 4, 9.0]), np.array([0, 1, 0, 0, 1, 0], bool)
    weights = metrics.compute_censoring_weights(time, is_censored, 4)
    np.testing.assert_allclose(weights, [1, 0, 1, 4 / 3, 4 / 3, 4 / 3])


def test_weighted_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    risk, weight = rng.uniform(0.05, 0.9, 500).round(1).clip(0.1), rng.uniform(0, 2, 500)
    event = rng.random(500) < risk**2
    auc = roc_auc_score(event, risk, sample_weight=weight)
    assert metrics.estimate_auc(risk, event, weight).value == pytest.approx(auc)
    fit = LogisticRegression(C=1e9, tol=1e-8).fit(np.log(risk / (1 - risk))[:, None], event, weight)
    slope = metrics.estimate_calibration_slope(risk, event, weight).value
    assert slope == pytest.approx(fit.coef_[0, 0], rel=1e-3)


def test_intervals_cover_uncensored_values_under_censoring_and_competing_events():
    rng = np.random.default_rng(1)

    def simulate_patients(count, is_complete=False):
        rate = 0.05 * np.exp(rng.normal(size=count))
        death, home = rng.exponential(1 / rate), rng.exponential(10, count)
        censoring = np.inf if is_complete else rng.uniform(0, 25, count)
        time = np.minimum(np.minimum(death, home), censoring)
        weight = metrics.compute_censoring_weights(time, time == censoring, 10)
        return (
            rate / (rate + 0.1) * -np.expm1(-10 * (rate + 0.1)),
            (time == death) & (time <= 10),
            weight,
        )

    population = simulate_patients(200_000, is_complete=True)
    samples = [simulate_patients(600) for _ in range(200)]
    for estimate in (
        metrics.estimate_auc,
        metrics.estimate_brier_score,
        metrics.estimate_calibration_slope,
        metrics.estimate_observed_expected,
    ):
        expected = estimate(*population).value
        _, low, high = np.transpose([estimate(*sample) for sample in samples])
        assert 0.91 <= np.mean((low <= expected) & (expected <= high)) < 1


def test_metrics_are_missing_where_they_cannot_be_estimated():
    risk, event, weight = np.full(30, 0.2), np.zeros(30, bool), np.ones(30)
    assert np.isnan(metrics.estimate_auc(risk, event, weight)).all()
    assert np.isnan(metrics.estimate_calibration_slope(risk, event, weight)).all()
    assert metrics.tabulate_calibration(risk, event, weight)["patients"].tolist() == [30]


def test_held_out_site_shows_miscalibration_and_no_fit_sees_it(site_cohort, monkeypatch):
    training_sites, fit_risk_model = [], validate.fit_risk_model

    def record_training_sites(cohort, *arguments, **options):
        training_sites.append(set(cohort.variables["site"]))
        return fit_risk_model(cohort, *arguments, **options)

    monkeypatch.setattr(validate, "fit_risk_model", record_training_sites)
    with msvi.use_workers(1):
        validation = msvi.validate_risk_model(site_cohort, "Death", 14, by="site", score="score")
    assert [len(sites) for sites in training_sites] == [3] * 4
    table = validation.metrics.set_index("group")
    assert "St Elsewhere" not in table.index
    assert table.iloc[-1].isna().all()
    assert table.loc["C", "observed_expected_high"] < 0.7
    overall = table.iloc[0]
    incidence = msvi.state_probabilities(site_cohort, [14]).set_index("state")["probability"]
    assert overall["observed"] == pytest.approx(incidence["Death"], abs=0.003)
    assert 0.6 < overall["score_auc"] < table.loc[["A", "B"], "auc"].max()


def test_cross_validation_is_calibrated(site_cohort):
    validation = msvi.validate_risk_model(site_cohort, "Death", 14)
    overall = validation.metrics.iloc[0]
    assert overall["slope_low"] < 1 < overall["slope_high"]
    assert overall["observed_expected"] == pytest.approx(1, abs=0.05)
    assert overall["brier_high"] < overall["null_brier"]
    assert validation.calibration["patients"].sum() == 1500


def test_external_validation_of_true_model():
    cohort = simulate_return_cohort(4000, seed=5)
    validation = msvi.validate_risk_model(cohort, "ICU", 20, model=build_exact_model())
    overall = validation.metrics.iloc[0]
    assert validation.design == "external"
    assert overall["observed_expected"] == pytest.approx(1, abs=0.05)
    assert overall["slope"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "x"}, "cannot define the groups"),
        ({"score": "site"}, "must be a numeric variable"),
        ({"horizon": 0.01}, "needs 15 patients"),
        ({"horizon": 500}, "longest follow-up"),
        ({"state": "Dead"}, "no state 'Dead'"),
        ({"model": build_exact_model}, "which this cohort lacks"),
    ],
)
def test_invalid_arguments_are_rejected(site_cohort, options, message):
    options = {key: value() if callable(value) else value for key, value in options.items()}
    with pytest.raises(msvi.DataError, match=message):
        msvi.validate_risk_model(site_cohort, **{"state": "Death", "horizon": 14} | options)


@pytest.mark.parametrize("event_count", [0, 12, 25, 40])
def test_bin_p_value_is_the_score_test_of_a_proportion(event_count):
    event = np.arange(40) < event_count
    bins = metrics.tabulate_calibration(np.full(40, 0.4), event, np.ones(40))
    expected = chisquare([event_count, 40 - event_count], [16, 24]).pvalue
    assert metrics.compute_bin_p_values(bins) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("patients", "events", "expected"),
    [
        ([100, 60, 80], [30, 20, 10], ""),
        ([100, 60, 80], [30, 20, 2], "BC"),
        ([100, 60, 80], [98, 20, 10], "AB"),
        ([100, 60, 80], [30, 0, 2], "AC"),
        ([100, 60, 80], [3, 20, 2], "AC"),
        ([100, 3, 80], [30, 0, 20], "BC"),
    ],
)
def test_subtraction_reveals_no_hidden_group(patients, events, expected):
    event = np.concatenate([np.arange(n) < k for n, k in zip(patients, events, strict=True)])
    ones = np.ones(len(event))
    observed = ObservedOutcomes(event, ones, ones < 0, ones > 0)
    groups = pd.Categorical(np.repeat(list("ABC"), patients))
    table, _ = tabulate_validation(np.linspace(0.1, 0.9, len(event)), observed, 1, groups, None)
    is_hidden = table.loc[:, "events":].isna().all(axis=1)
    assert "".join(table["group"][is_hidden]) == expected
    assert table["patients"].isna().sum() == (2 if min(patients) < 5 else 0)
