import pytest

import msvi_core as msvi
from msvi_core.methods.ranking.history import ENTRY_TIME
from msvi_core.methods.ranking.preparation import prepare_tasks
from tests.cohorts import build_cohort_from_paths


@pytest.mark.parametrize(
    ("clock", "zero_length_count", "expected_code"),
    [("forward", 8, "zero_length_stays"), ("forward", 2, None), ("reset", 8, None)],
)
def test_entry_time_is_left_out_where_zero_length_stays_mimic_an_effect(
    clock, zero_length_count, expected_code
):
    paths = [
        f"Ward 0 ICU {day} Death {day + 2 * (day > zero_length_count)}" for day in range(1, 31)
    ]
    cohort = build_cohort_from_paths(*paths, sex=["F", "M"] * 15)
    tasks = prepare_tasks(cohort, msvi.Settings(clock=clock, rank_history=True)).tasks
    reason = tasks[msvi.Transition("ICU", "Death")].left_out.get(ENTRY_TIME)
    assert (reason and reason.code) == expected_code
