"""Missing values, whole days and effects that change with time, through `analyse`."""

import numpy as np
import pytest

import msvi_core as msvi
from msvi_core.methods.adaptive import fit
from msvi_core.methods.ranking.preparation import prepare_tasks
from tests.cohorts import (
    build_cohort_from_stays,
    compute_importance_table,
    simulate_normal_variables,
)

PATIENT_COUNT = 3000


def build_cohort(table, times, follow_up=20):
    stays = table.assign(
        patient=table.index,
        state="Ward",
        start=0.0,
        stop=np.minimum(times, follow_up),
        next_state=np.where(times <= follow_up, "Death", None),
    )
    return build_cohort_from_stays(stays, list(table))


def sample_times(log_ratio, rate=0.08, seed=0):
    return np.random.default_rng(seed).exponential(1 / (rate * np.exp(log_ratio.to_numpy())))


@pytest.fixture
def table():
    return simulate_normal_variables(PATIENT_COUNT, 4)


@pytest.fixture(scope="module")
def reversing_cohort():
    table = simulate_normal_variables(PATIENT_COUNT, 4)
    early, late = sample_times(0.6 * table["x0"]), sample_times(-0.6 * table["x0"], seed=1)
    return build_cohort(table, np.where(early < 6, early, 6 + late))


def test_null_correlate_of_incomplete_variable_has_no_evidence():
    table = simulate_normal_variables(20_000, 3)
    table["x1"] = 0.7 * table["x0"] + 0.71 * table["x1"]
    times = sample_times(table["x0"])
    table["x0"] = table["x0"].sample(frac=0.5, random_state=0)
    rows = compute_importance_table(build_cohort(table, times))
    assert rows.loc["x1", "evidence"] == "none"
    assert rows.loc["x0", "importance"] == pytest.approx(1, abs=0.04)
    assert not rows[["blank_matters", "time_varying"]].any(axis=None)


def test_missing_together_gives_one_hazard_ratio_and_no_importance(table):
    is_missing = table.index.to_series() % 3 == 0
    times = sample_times(0.4 * table["x0"] + 0.7 * is_missing)
    table.loc[is_missing, ["x1", "x2"]] = np.nan
    rows = compute_importance_table(build_cohort(table, times)).sort_index()
    assert rows["blank_matters"].tolist() == [False, True, True, False]
    assert np.log(rows["missing_hazard_ratio"][["x1", "x2"]]).tolist() == pytest.approx(
        [0.7, 0.7], abs=0.1
    )
    assert rows["evidence"].tolist() == ["clear", "none", "none", "none"]


def test_short_stays_in_whole_days_not_attenuated(table):
    days = np.ceil(sample_times(0.8 * table["x0"], rate=0.6))
    row = compute_importance_table(build_cohort(table, days)).loc["x0"]
    assert row["importance"] == pytest.approx(0.8, abs=0.05)
    assert row["crude_importance"] == pytest.approx(0.8, abs=0.05)
    assert not row["time_varying"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_variables_recorded_in_three_patients_or_only_in_survivors_stay_finite():
    table = simulate_normal_variables(400, 4)
    times = sample_times(table["x0"])
    table.loc[3:, "x1"] = table.loc[times < 20, "x2"] = np.nan
    rows = compute_importance_table(build_cohort(table, times))
    assert rows.index[rows["evidence"] == "clear"].tolist() == ["x0"]
    assert rows["importance"].drop("x0").max() < 0.3
    assert rows.loc["x2", "blank_matters"]


@pytest.mark.parametrize("adjust_for", [None, [], ["x1"]])
def test_reversing_effect_is_clear_and_time_varying(reversing_cohort, adjust_for):
    result = msvi.analyse(reversing_cohort, msvi.Settings(adjust_for=adjust_for))
    assert result.importance["time_varying"].tolist() == [True, False, False, False]
    first = result.importance.iloc[0]
    assert first[["variable", "evidence", "verdict"]].tolist() == ["x0", "clear", "signal"]
    assert first["importance"] == pytest.approx(0.6, abs=0.1)
    periods = result.time_effects
    assert periods["hazard_ratio_low"].iloc[0] > 1 > periods["hazard_ratio_high"].iloc[-1]


def test_hazard_model_predicts_by_period(reversing_cohort):
    [model] = msvi.analyse(reversing_cohort).models.values()
    [task] = prepare_tasks(reversing_cohort, msvi.Settings()).tasks.values()
    log_ratio = model.predict_log_hazard(task.variables)
    assert log_ratio.shape == (len(model.period_starts), PATIENT_COUNT, model.draw_count)
    slopes = np.polyfit(reversing_cohort.variables["x0"], log_ratio.mean(axis=2).T, 1)[0]
    assert slopes[[0, -1]] == pytest.approx([0.6, -0.6], abs=0.15)


def test_stuck_chains_sampled_further_and_reported(table, monkeypatch):
    table["x1"] = table["x0"] + 0.04 * table["x1"]
    cohort, messages = build_cohort(table, sample_times(table["x0"])), []
    assert msvi.analyse(cohort).transitions["converged"].all()

    monkeypatch.setattr(fit, "find_variable_swaps", lambda variables: [])
    result = msvi.analyse(cohort, progress=lambda fraction, message: messages.append(message))
    assert not result.transitions["converged"].any()
    assert result.transitions["max_rhat"].min() > 1.05
    assert sum("sampling" in message for message in messages) > fit.KEPT_SWEEPS
