import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.risk.storage import serialize_risk_model
from msvi_core.study.simulator import Hazard
from tests.cohorts import simulate_cohort


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    variables = pd.DataFrame({name: rng.choice(["A", "B"], 600) for name in ("site", "job")})
    variables.loc[:2, ["site", "job"]] = ["Tiny clinic", "Astronaut"]
    variables = variables.assign(age=rng.normal(60, 10, 600), crp=rng.normal(size=600))
    variables.loc[0, "age"] = 117.654321
    variables["origin"] = np.where(variables.index < 3, "Atlantis", "Local")
    variables["assay"] = pd.Series([987.25, 654.75])
    hazard = Hazard("Ward", "Death", 0.05, lambda x: (x["age"] - 60) / 10 + (x["job"] == "A"))
    return simulate_cohort(
        variables.assign(crp=variables["crp"].mask(rng.random(600) < 0.3)), [hazard], 10
    )


@pytest.fixture(scope="module")
def model(cohort):
    model = msvi.fit_risk_model(cohort, msvi.Settings(strata="site"))
    validation = msvi.validate_risk_model(cohort, "Death", 10, by="site")
    return replace(model, validation=validation)


def test_saved_model_predicts_and_ranks_the_same(cohort, model, tmp_path):
    msvi.save_risk_model(model, tmp_path / "model.json")
    loaded, table = msvi.load_risk_model(tmp_path / "model.json"), cohort.variables[3:40]
    pd.testing.assert_frame_equal(
        loaded.predict_state_probabilities(table, [2, 10]),
        model.predict_state_probabilities(table, [2, 10]),
        check_exact=True,
    )
    pd.testing.assert_frame_equal(
        msvi.rank_outcome(loaded, "Death", 10, cohort=cohort), msvi.rank_outcome(model, "Death", 10)
    )
    pd.testing.assert_frame_equal(loaded.validation.metrics, model.validation.metrics)
    with pytest.raises(msvi.DataError, match="holds no patients"):
        msvi.rank_outcome(loaded, "Death", 10)


def test_saved_model_holds_no_rare_level_extreme_value_or_row(cohort, model):
    text = serialize_risk_model(model).decode()
    assert not any(
        secret in text for secret in ("Astronaut", "Tiny clinic", "117.65", "Atlantis", "987.25")
    )
    assert model.predictors["age"].limits[1] < 100
    assert sum(repr(age) in text for age in cohort.variables["age"]) <= 18


def test_format_1_predicts_as_when_it_was_saved():
    model = msvi.load_risk_model(Path(__file__).with_name("risk_model_format_1.json"))
    predicted = model.predict_state_probabilities(pd.DataFrame({"x": [1.0, None]}), [5])
    actual = predicted.query("state == 'Death'")["probability"]
    np.testing.assert_allclose(actual, [0.6202, 0.3115], atol=1e-4)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda values: values.update(format=99), "format 99"),
        (lambda values: values.pop("kind"), "not a saved risk model"),
        (lambda values: values.pop("predictors"), "damaged"),
        (lambda values: values.update(hazards={}), "damaged"),
        (lambda values: values["hazards"]["Ward"]["knots"].pop(), "damaged"),
    ],
)
def test_invalid_file_is_rejected(model, edit, message):
    values = json.loads(serialize_risk_model(model))
    edit(values)
    with pytest.raises(msvi.DataError, match=message):
        msvi.load_risk_model(json.dumps(values).encode())


def test_small_cohort_leaves_no_extreme_value_or_exact_time_in_the_file():
    rng = np.random.default_rng(0)
    variables = pd.DataFrame({"x": rng.normal(60, 15, 60), "score": np.arange(60.0) % 4})
    variables.loc[0, "score"] = 7.77
    hazard = Hazard("Ward", "Death", 0.05, lambda x: (x["x"] - 60) / 15 + x["score"].clip(0, 3) / 2)
    cohort = simulate_cohort(variables, [hazard], rng.uniform(20, 90, 60))
    model, numbers = msvi.fit_risk_model(cohort), []
    json.loads(serialize_risk_model(model), parse_float=lambda text: numbers.append(float(text)))
    secrets = np.array([*variables["x"], 7.77, *cohort.stays["stop"].nlargest(4)])
    assert not np.isclose(secrets[:, None], numbers, rtol=1e-6).any()
    assert not np.isclose(model.process.resolution * 1e6, cohort.stays["stop"]).any()
    hazards, ordered = model.process.hazards["Ward"], np.sort(variables["x"])
    low, high = np.floor(ordered[4]), np.ceil(ordered[-5])
    assert hazards.specs["x"].nodes[[0, -1]].tolist() == [low, high]
    assert low <= min(model.predictors["x"].values) < max(model.predictors["x"].values) <= high
    assert model.predictors["score"].values == (0, 1, 2, 3)
    assert (hazards.knots > np.sort(cohort.stays["stop"])[-5] + 1e-3).sum() == 1


def test_training_cohort_is_not_accepted_as_external(cohort, model):
    loaded = msvi.load_risk_model(serialize_risk_model(model))
    with pytest.raises(msvi.DataError, match="was fitted to this cohort"):
        msvi.validate_risk_model(cohort, "Death", 10, model=loaded)
    assert loaded.is_fitted_to(replace(cohort, variables=cohort.variables[["age"]]))
    hazard = Hazard("Ward", "Death", 0.05, lambda x: 0)
    assert not loaded.is_fitted_to(simulate_cohort(cohort.variables, [hazard], 10))
