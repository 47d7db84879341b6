from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.risk.baseline_hazard import estimate_resolution
from msvi_core.methods.risk.forecast import Start
from msvi_core.methods.risk.hazards import MEAN_DRAW
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.prediction import PatientBatch
from msvi_core.risk import fit
from msvi_core.samples import EXAMPLE
from msvi_core.study.simulator import Hazard, simulate_stays
from tests.cohorts import (
    build_cohort_from_paths,
    build_cohort_from_stays,
    load_sample_cohort,
    simulate_cohort,
    simulate_normal_variables,
)
from tests.methods.risk.known_models import (
    build_model_from_coefficients,
    predict_wide,
    simulate_return_cohort,
)


def drop_variables(cohort):
    return replace(cohort, variables=cohort.variables[[]])


def test_no_variables_matches_hand_calculation_with_same_day_moves():
    paths = ["Ward 0 Death 1", "Ward 0 ICU 1 Death 1", "Ward 0 ICU 1 Home 3", "Ward 0 Home 2"]
    cohort = build_cohort_from_paths(*paths, x=[1, 2, 3, 4])
    process = msvi.fit_risk_model(drop_variables(cohort)).process
    batch = PatientBatch(process, pd.DataFrame(index=[0]), Start("Ward"), np.array([MEAN_DRAW]))
    actual = batch.predict_probabilities(np.array([0.5, 1, 2, 3]), ["Ward", "ICU", "Death", "Home"])
    expected = np.array([[4, 0, 0, 0], [1, 1, 2, 0], [0, 1, 2, 1], [0, 0, 2, 2]]) / 4
    np.testing.assert_allclose(actual[0, ..., 0], expected, atol=1e-3)


@pytest.mark.parametrize(("is_rounded", "tolerance"), [(True, 0.001), (False, 0.006)])
def test_no_variables_matches_aalen_johansen(is_rounded, tolerance):
    stays = simulate_return_cohort(2000).stays
    if is_rounded:
        stays["stop"] = (
            np.ceil(stays["stop"] - stays["start"]).groupby(stays["patient"].cat.codes).cumsum()
        )
        stays["start"] = stays["stop"].groupby(stays["patient"].cat.codes).shift(fill_value=0)
    cohort, times = build_cohort_from_stays(stays), [1, 5, 14, 28]
    model = msvi.fit_risk_model(cohort, msvi.Settings(clock="forward"))
    expected = msvi.state_probabilities(cohort, times).set_index(["time", "state"])
    actual = model.predict_state_probabilities(pd.DataFrame(index=[0]), times)
    actual = actual.set_index(["time", "state"]).loc[expected.index]
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=tolerance)
    width_ratio = (actual["high"] - actual["low"]) / (expected["high"] - expected["low"])
    assert width_ratio.median() == pytest.approx(1, abs=0.2)


def test_prediction_matches_r_multi_state_cox_model():
    # cox_prediction.R, with survival 3.5.3: coxph(Surv(start, stop, to) ~ male + has_cancer,
    # id = patient_id, istate = from, ties = "breslow"), then survfit(fit, newdata, p0, stype = 1).
    coefficients = {
        ("Ward", "ICU"): {"male": 0.2887, "cancer": 0.0361},
        ("Ward", "Death"): {"male": -0.2189, "cancer": 1.4755},
        ("ICU", "Death"): {"male": 0.0072, "cancer": 0.2442},
        ("Ward", "Discharge"): {"male": -0.0294, "cancer": -0.0846},
        ("ICU", "Discharge"): {"male": -0.0726, "cancer": -0.3722},
    }
    expected = {
        0: [[0.3794, 0.1438, 0.0539, 0.4229], [0, 0.0152, 0.1391, 0.8458]],
        1: [[0.3458, 0.1857, 0.1165, 0.3521], [0, 0.0249, 0.2762, 0.6989]],
    }
    table = msvi.read_table(EXAMPLE.path).assign(male=lambda x: x["sex"] == "Male")
    cohort = msvi.build_cohort(table, EXAMPLE.mapping.replace(variables=["male", "cancer"]))
    model = build_model_from_coefficients(cohort, coefficients, msvi.Settings(clock="forward"))
    for value, probabilities in expected.items():
        actual = predict_wide(model, {"male": value, "cancer": value}, [7, 28])
        np.testing.assert_allclose(
            actual[["Ward", "ICU", "Death", "Discharge"]], probabilities, atol=0.004
        )


def test_whole_day_stays_with_strong_effect_match_closed_form():
    rng = np.random.default_rng(0)
    variables = pd.DataFrame({"x": rng.integers(0, 2, 6000)})
    hazards = [
        Hazard("Ward", "Death", 0.1, lambda x: 1.5 * x["x"]),
        Hazard("Ward", "Home", 0.3, lambda x: 0),
    ]
    stays = simulate_stays(variables, hazards, "Ward", np.inf, rng)
    model = msvi.fit_risk_model(
        build_cohort_from_stays(stays.assign(stop=np.ceil(stays["stop"])), ["x"])
    )
    for value in (0, 1):
        rate = 0.1 * np.exp(1.5 * value)
        expected = rate / (rate + 0.3) * -np.expm1(-(rate + 0.3) * np.array([1, 7]))
        np.testing.assert_allclose(
            predict_wide(model, {"x": value}, [1, 7])["Death"], expected, atol=0.02
        )


def test_patients_with_and_without_a_strong_variable_are_both_calibrated():
    variables = simulate_normal_variables(20_000, 1)
    hazards = [
        Hazard("Ward", "Death", 0.01, lambda x: x["x0"]),
        Hazard("Ward", "Home", 0.1, lambda x: 0),
    ]
    stays = simulate_stays(variables, hazards, "Ward", np.inf, np.random.default_rng(0))
    is_missing = stays.index % 2 == 0
    cohort = build_cohort_from_stays(stays.assign(x0=stays["x0"].mask(is_missing)), ["x0"])
    model = msvi.fit_risk_model(cohort)
    risk = model.predict_population(model.population, Outcome("Death", 28), np.array([MEAN_DRAW]))
    is_imputed = model.population.variables["x0"].isna()
    died = (stays["next_state"] == "Death") & (stays["stop"] <= 28)
    assert risk[is_imputed].mean() == pytest.approx(died[is_missing].mean(), rel=0.025)
    assert risk[~is_imputed].mean() == pytest.approx(died[~is_missing].mean(), rel=0.025)


def test_strata_have_own_baselines_and_unseen_stratum_gets_pooled_one():
    rng = np.random.default_rng(0)
    variables = pd.DataFrame({"site": rng.choice(["A", "B"], 3000), "x": rng.normal(size=3000)})
    hazard = Hazard("Ward", "Death", 0.02, lambda x: np.log(5) * (x["site"] == "B"))
    model = msvi.fit_risk_model(
        simulate_cohort(variables, [hazard], 10), msvi.Settings(strata="site")
    )
    table = pd.DataFrame({"site": ["A", "B", None], "x": 0.0})
    actual = model.predict_state_probabilities(table, [10]).query("state == 'Death'")
    expected = -np.expm1([-0.2, -1])
    np.testing.assert_allclose(actual["probability"], [*expected, expected.mean()], atol=0.03)


def test_entry_time_effect_is_followed_through_the_prediction():
    hazards = [
        Hazard("Ward", "ICU", 0.1, lambda x: 0),
        Hazard("ICU", "Death", 0.5, lambda x: -0.25 * x["start"].clip(upper=20)),
    ]
    cohort = simulate_cohort(pd.DataFrame({"x": np.arange(3000) % 2}), hazards, 40)
    model = msvi.fit_risk_model(cohort, msvi.Settings(rank_history=True))
    expected = msvi.state_probabilities(cohort, [5, 30]).query("state == 'Death'")["probability"]
    np.testing.assert_allclose(
        predict_wide(model, {"x": 0}, [5, 30])["Death"], expected, atol=0.025
    )
    late = predict_wide(model, {"x": 0}, [5], start_state="ICU", entry_time=10)["Death"][5]
    assert late == pytest.approx(-np.expm1(-2.5 * np.exp(-2.5)), abs=0.05)


def test_fits_of_result_are_reused_and_give_same_model(monkeypatch):
    cohort = simulate_return_cohort(500)
    result, values = msvi.analyse(cohort), dict.fromkeys(cohort.variables, 1)
    expected = predict_wide(msvi.fit_risk_model(cohort), values, [28])
    monkeypatch.delattr(fit, "fit_transitions")
    actual = predict_wide(msvi.fit_risk_model(cohort, result=result), values, [28])
    pd.testing.assert_frame_equal(actual, expected)
    with pytest.raises(msvi.DataError, match="another cohort"):
        msvi.fit_risk_model(simulate_return_cohort(400), result=result)


def test_transitions_that_are_not_ranked_still_compete():
    cohort = simulate_return_cohort(500)
    chosen = replace(cohort, transitions=(msvi.Transition("Ward", "Death"),))
    model = msvi.fit_risk_model(chosen, result=msvi.analyse(chosen))
    assert set(model.transitions) == set(cohort.transitions)


def test_changing_variables_and_direct_admissions_give_observed_risk():
    cohort = load_sample_cohort("transfers")
    model = msvi.fit_risk_model(cohort)
    assert model.default_outcome == Outcome("Death", 28)
    predicted = model.predict_population(model.population, model.default_outcome, np.array([0]))
    observed = msvi.state_probabilities(cohort, [28]).set_index("state")["probability"]["Death"]
    assert predicted.mean() == pytest.approx(observed, rel=0.1)


def test_censored_discharge_is_refused_unless_confirmed():
    stays = simulate_return_cohort(500).stays.astype({"next_state": object})
    cohort = build_cohort_from_stays(
        stays.assign(next_state=stays["next_state"].replace({"Home": None}))
    )
    with pytest.raises(msvi.DataError, match="looks like discharge"):
        msvi.fit_risk_model(cohort)
    assert len(msvi.fit_risk_model(cohort, censoring_confirmed=True).transitions) == 4


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([1, 2, 2, 5], 1),
        ([0.3, 0.1 + 0.2, 0.7, 0.8], 0.1),
        ([*range(1, 40), *range(1, 40), 2.37], 1),
        ([7, 21], 7),
    ],
)
def test_estimate_resolution(times, expected):
    assert estimate_resolution(np.array(times, float)) == pytest.approx(expected)


@pytest.mark.parametrize(("log_ratio", "low", "high"), [(0.2, 0.09, 0.25), (0, -0.04, 0.04)])
def test_weak_effects_of_being_missing_are_predicted_together(log_ratio, low, high):
    rng, variables = np.random.default_rng(0), simulate_normal_variables(1500, 12)
    variables = variables.mask(rng.random(variables.shape) < 0.2)
    hazards = [Hazard("Ward", "Death", 0.02, lambda x: log_ratio * x.isna().sum(axis=1))]
    model = msvi.fit_risk_model(simulate_cohort(variables, hazards, 14))
    [hazard] = model.process.hazards["Ward"].transitions
    assert low < np.mean([e[0, -1, MEAN_DRAW] for e in hazard.effects.values()]) < high
