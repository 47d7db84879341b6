"""The Risk page."""

import re

import numpy as np
import pytest

import msvi_core as msvi


def get_risks(visitor):
    texts = visitor.page.get_by_test_id("stMetricValue").all_inner_texts()
    return [float(re.search(r"[\d.]+", text)[0]) for text in texts]


def fill_variable(visitor, name, value, nth=0):
    field = visitor.page.get_by_test_id("stNumberInput").filter(has_text=name).nth(nth)
    field.locator("input").fill(str(value))
    field.locator("input").press("Enter")
    visitor.wait_until_idle()


@pytest.fixture
def risk_visitor(visitor, make_cohort, write_csv):
    table = make_cohort(600).assign(hospital=np.resize(["North", "South"], 600))
    visitor.rank_files(write_csv(table))
    visitor.open_page("Risk")
    return visitor


def test_outcome_ranking_patient_form_and_saved_model(
    risk_visitor, open_browser, make_cohort, write_csv, tmp_path
):
    visitor = risk_visitor
    visitor.expect_text(re.compile(r"age, .* more deaths in 100 by day 28.* after ICU"))
    visitor.expect_text("5-fold cross-validation")
    ranking = visitor.download_table("Outcome ranking")
    assert ranking["variable"][0] == "age"
    (model_path := tmp_path / "model.json").write_bytes(visitor.download_file("Save the model"))

    visitor.fill_input("Horizon", 0)
    visitor.expect_text("must be a positive number")
    visitor.fill_input("Horizon", 28)
    visitor.click_button("Patient")
    visitor.expect_text("not a validated clinical device")
    visitor.page.get_by_text("Compare with a second patient").click()
    visitor.wait_until_idle()
    fill_variable(visitor, "age", 130, nth=1)
    visitor.expect_text("age is outside the cohort's range")
    typical, old = get_risks(visitor)
    assert old > typical + 20
    fill_variable(visitor, "age", "")
    visitor.reload_page()
    assert get_risks(visitor)[1] == old
    assert get_risks(visitor)[0] != typical

    fill_variable(visitor, "in this state", 20)
    visitor.fill_input("Horizon", 60)
    visitor.expect_text("The horizon is shortened")

    visitor.click_button("Open a saved model")
    visitor.upload_files(model_path, "risk_model.json")
    visitor.page.keyboard.press("Escape")
    visitor.click_button("Validation")
    visitor.expect_text("was fitted to the loaded cohort")
    visitor.expect_text("5-fold cross-validation")

    other = open_browser("risk")
    other.click_button("Open a saved model")
    other.upload_files(model_path, "risk_model.json")
    other.page.keyboard.press("Escape")
    other.click_button("Patient")
    assert get_risks(other) == [typical]
    other.expect_text("5-fold cross-validation")
    patients = make_cohort(5, seed=1).assign(hospital="North")
    other.upload_files(write_csv(patients, "new.csv"), "One row per patient")
    other.expect_text("is patient-level")
    expected = msvi.load_risk_model(model_path).predict_state_probabilities(patients, [28])
    np.testing.assert_allclose(
        other.download_table("Risks (patient-level)")["risk"],
        expected.query("state == 'Death'")["probability"],
        atol=1e-5,
    )


def test_validation_by_hospital_and_on_second_cohort(risk_visitor, make_cohort, write_csv):
    visitor = risk_visitor
    visitor.click_button("Validation")
    visitor.click_button("Hold out each hospital or period")
    visitor.select_option("Hospital or period", "hospital")
    visitor.select_option("Compare with an existing score", "oxygen")
    metrics = visitor.download_table("Metrics")
    assert metrics["group"].tolist() == ["All patients", "North", "South"]
    assert metrics["auc_difference_low"][0] > 0

    visitor.click_button("A second cohort")
    older = make_cohort(400, seed=2).assign(hospital="East", age=lambda table: table["age"] + 15)
    visitor.upload_files(write_csv(older, "second.csv"), "The second cohort")
    visitor.expect_text("Predicted risks are too high overall")
    visitor.click_button("Patient")
    visitor.expect_text("Predicted risks are too high overall")
