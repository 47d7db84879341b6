import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

from msvi_core import DataError
from msvi_core.study import power
from msvi_core.study.power_analysis import permute_rows
from msvi_core.study.simulator import Hazard
from tests.cohorts import simulate_cohort


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    variables = pd.DataFrame(
        {"age": rng.normal(60, 10, 600), "smoker": rng.choice(["no", "yes"], 600), "site": 1.0}
    )
    hazards = [
        Hazard("Ward", "Home", 0.2, lambda x: (x["age"] - 60) / 10),
        Hazard("Ward", "Death", 0.002, lambda x: 0.0),
    ]
    return simulate_cohort(variables, hazards, follow_up=10)


def test_permute_rows_injects_hazard_ratio_and_uses_each_row_once():
    rng = np.random.default_rng(1)
    x, length, event = rng.normal(size=4000), rng.exponential(size=4000), rng.random(4000) < 0.4
    rows = permute_rows(0.7 * x, length, event, rng)
    assert sorted(rows) == list(range(4000))
    data = pd.DataFrame({"x": x[rows], "length": length, "event": event})
    assert CoxPHFitter().fit(data, "length", "event").params_["x"] == pytest.approx(0.7, abs=0.08)


def test_power_needs_events(cohort):
    actual = power(cohort, 3, "smoker", replicates=4).set_index("target")
    assert actual["power"].to_dict() == {"Home": 1, "Death": 0}
    assert actual["events"].to_dict() == cohort.stays["next_state"].value_counts()[:2].to_dict()
    assert actual.loc["Home", "contrast"] == "yes against no"
    assert actual.loc["Home", "low"] == pytest.approx(4 / (4 + 1.96**2), abs=1e-4)


def test_power_ignores_real_effect_of_variable(cohort):
    assert power(cohort, 1, "age", replicates=4)["power"].tolist() == [0, 0]


def test_power_cycles_through_variables_and_skips_constants(cohort):
    assert power(cohort, 0.25, replicates=3)["power"].max() == 1
    constant = power(cohort, 2, "site")
    assert constant["power"].isna().all()
    assert constant["note"].str.contains("No chosen variable varies").all()


@pytest.mark.parametrize(
    ("ratio", "variable", "message"),
    [(0, None, "got 0"), (float("nan"), None, "got nan"), (2, "absent", "'absent' is not one")],
)
def test_power_rejects_invalid_arguments(cohort, ratio, variable, message):
    with pytest.raises(DataError, match=message):
        power(cohort, ratio, variable)
