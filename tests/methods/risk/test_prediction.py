from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.linalg import expm

import msvi_core as msvi
from msvi_core.data.table import Table
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.patient import (
    predict_course,
    select_influential_variables,
    tabulate_patient_risks,
)
from msvi_core.samples import SAMPLES
from tests.methods.risk.known_models import (
    COEFFICIENTS,
    RATES,
    STATES,
    build_exact_model,
    build_model_from_coefficients,
    compute_true_probabilities,
    make_generator,
    predict_wide,
    simulate_return_cohort,
    with_baselines,
)

PROFILE = {"a": 1, "b": 1, "c": 0, "noise": 0}
DEATH = Outcome("Death", 28)


@pytest.mark.parametrize("start", ["Ward", "ICU"])
@pytest.mark.parametrize("clock", ["reset", "forward"])
def test_probabilities_with_returns_match_matrix_exponential(clock, start):
    times = [0, 0.3, 3, 10, 28, 55]
    actual = predict_wide(build_exact_model(clock), PROFILE, times, start_state=start)[STATES]
    expected = [compute_true_probabilities(PROFILE, time, start) for time in times]
    np.testing.assert_allclose(actual, expected, atol=0.002)
    np.testing.assert_allclose(actual.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("elapsed", [0, 6])
def test_semi_markov_probabilities_match_quadrature(elapsed):
    def compute_cumulative_hazard(transition, times):
        return (RATES[transition] * times) ** 2 * (transition != ("ICU", "Ward"))

    model = with_baselines(build_exact_model(), compute_cumulative_hazard)
    total, to_icu = 0.04**2 + 0.01**2 + 0.08**2, 0.04**2

    def compute_icu_density(time):
        ward_survival = np.exp(-total * ((elapsed + time) ** 2 - elapsed**2))
        return 2 * to_icu * (elapsed + time) * ward_survival * np.exp(-((0.05 * (20 - time)) ** 2))

    actual = predict_wide(model, dict.fromkeys(PROFILE, 0), [20], time_in_state=elapsed)
    assert actual["ICU"][20] == pytest.approx(quad(compute_icu_density, 0, 20)[0], abs=3e-4)


def test_time_varying_effect_matches_product_of_exponentials():
    coefficients = COEFFICIENTS | {("Ward", "ICU"): {"a": [0.9, 0]}}
    cohort, settings = simulate_return_cohort(300), msvi.Settings(clock="forward")
    model = build_model_from_coefficients(cohort, coefficients, settings, (0.0, 9.0))
    model = with_baselines(model, lambda transition, times: RATES[transition] * times)
    expected = expm(5 * make_generator(PROFILE)) @ expm(15 * make_generator(PROFILE | {"a": 0}))
    actual = predict_wide(model, PROFILE, [20], entry_time=3, time_in_state=1)[STATES]
    np.testing.assert_allclose(actual.iloc[0], expected[0], atol=0.001)


def test_variable_known_only_in_later_state_is_averaged_over():
    cohort = replace(simulate_return_cohort(2000), limited_to={"b": ("ICU",)})
    model = build_model_from_coefficients(cohort, {("ICU", "Death"): {"b": 3}}, msvi.Settings())
    model = with_baselines(model, lambda key, times: RATES[key] * times * (key != ("ICU", "Ward")))
    fraction = (cohort.variables["b"][cohort.stays["state"] == "ICU"] == "yes").mean()

    def compute_icu_probability(rate):
        return 0.04 * (np.exp(-rate * 10) - np.exp(-0.13 * 10)) / (0.13 - rate)

    expected = np.dot([1 - fraction, fraction], compute_icu_probability(0.05 * np.exp([0, 3])))
    assert predict_wide(model, PROFILE, [10])["ICU"][10] == pytest.approx(expected, abs=0.006)
    in_icu = predict_wide(model, PROFILE, [1], start_state="ICU")["ICU"][1]
    assert in_icu == pytest.approx(np.exp(-0.05 * np.exp(3)), abs=1e-4)


def test_rows_keep_order_and_do_not_affect_each_other():
    table = pd.DataFrame({"A": ["Yes", "no", None], "b": [0, 1, 1], "c": True}, index=[7, 3, 5])
    predicted = build_exact_model().predict_state_probabilities(table, [28, 7])
    assert list(predicted) == ["row", "time", "state", "probability", "low", "high"]
    assert predicted["row"].tolist() == [7] * 8 + [3] * 8 + [5] * 8
    alone = predict_wide(build_exact_model(), {"a": 0, "b": 1, "c": 1}, [28, 7])
    death = predicted.query("row == 3 and state == 'Death'")["probability"]
    np.testing.assert_allclose(death, alone["Death"][[28, 7]], atol=1e-6)


def test_unseen_level_warns_and_counts_as_missing():
    with pytest.warns(UserWarning, match=r"a \(1 row\) is a level that the model has not seen"):
        actual = predict_wide(build_exact_model(), PROFILE | {"a": "maybe"}, [28])
    expected = predict_wide(build_exact_model(), PROFILE | {"a": None}, [28])
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"a": 1}, {"times": [1]}, "no column for b and c"),
        (PROFILE, {"times": [-1]}, "finite and non-negative"),
        (PROFILE, {"times": ["soon"]}, "finite and non-negative"),
        (PROFILE, {"times": [61]}, "longest follow-up is 60"),
        (PROFILE, {"times": [1], "start_state": "Death"}, "Choose from Ward and ICU"),
        (PROFILE, {"times": [1], "time_in_state": 500}, "nothing can be predicted from 500"),
    ],
)
def test_invalid_arguments_are_rejected(values, options, message):
    with pytest.raises(msvi.DataError, match=message):
        predict_wide(build_exact_model(), values, **options)


def test_timed_measurements_are_refused():
    sample = SAMPLES["extract"]
    table = msvi.read_tables(sample.paths)
    measured = next(name for name in table if Table.from_frame(table).get_column(name).measurements)
    with pytest.raises(msvi.DataError, match="'a' holds timed measurements"):
        build_exact_model().predict_state_probabilities(table.rename(columns={measured: "a"}), [1])


def test_course_gives_expected_times_and_drivers():
    model = build_exact_model()
    course = predict_course(model, PROFILE, model.make_start(), DEATH)
    expected = [
        quad(lambda t, s=s: compute_true_probabilities(PROFILE, t)[s], 0, 28)[0] for s in STATES
    ]
    times = course.times_in_states.set_index("state")["estimate"]
    np.testing.assert_allclose(times[STATES], expected, atol=0.03)
    risk, without_a = (compute_true_probabilities(PROFILE | {"a": a}, 28)["Death"] for a in (1, 0))
    assert course.outcome.value == pytest.approx(risk, abs=0.001)
    drivers = course.drivers.set_index("variable")["change"]
    assert set(drivers.index) == {"a", "b"}
    assert drivers["a"] == pytest.approx(risk - without_a, abs=0.001)


def test_course_with_every_value_unknown_gives_cohort_average():
    model = build_exact_model()
    course = predict_course(model, {"a": None}, model.make_start(), DEATH)
    average = model.predict_population(model.population, DEATH, np.array([0])).mean()
    assert course.outcome.value == pytest.approx(average, abs=0.015)
    assert set(select_influential_variables(model, model.make_start(), DEATH, 10)) == set("abc")


def test_patient_table_gives_ever_entered_risk_with_ids_and_notes():
    model = build_exact_model()
    table = pd.DataFrame({"mrn": ["007", "008"], "a": [1, 5], "b": 1, "c": 0})
    risks = tabulate_patient_risks(
        model, table, model.make_start(), Outcome("ICU", 28), id_column="mrn"
    )
    expected = compute_true_probabilities(PROFILE, 28, absorbing=["ICU"])["ICU"]
    assert risks["risk"][0] == pytest.approx(expected, abs=1e-4)
    assert risks[["row", "id", "missing_values"]].values.tolist() == [[2, "007", 0], [3, "008", 1]]
    assert risks["notes"].str.contains("a is a level").tolist() == [False, True]
