from pandas.testing import assert_frame_equal

import msvi_core as msvi
from msvi_core.output.cox_text import conclude_comparison
from msvi_core.robustness import compare_clocks, compare_methods
from tests.cohorts import load_sample_cohort, simulate_death_cohort, simulate_normal_variables


def test_the_ten_methods_agree_on_one_strong_effect():
    comparison = compare_methods(
        simulate_death_cohort(simulate_normal_variables(400, 6), lambda x: x["x3"])
    )
    assert len(comparison.results) == 10
    [first] = comparison.agreement.head(1).itertuples()
    assert (first.variable, first.median_rank, first.clear_in) == ("x3", 1, 10)
    conclusion = conclude_comparison(comparison)
    assert "1 is among the first 5 in most runs" in conclusion
    assert "favours variables with many values" in conclusion


def test_each_clocks_run_is_the_plain_analysis():
    cohort = load_sample_cohort("ventilation")
    forward = compare_clocks(cohort).results["Forward clock"]
    plain = msvi.analyse(cohort, msvi.Settings(clock="forward"))
    assert_frame_equal(forward.importance, plain.importance)


def test_invalid_run_is_skipped_with_its_reason():
    cohort = load_sample_cohort("transfers")
    comparison = compare_methods(
        cohort.select_patients(cohort.stays["patient"].cat.categories[:60])
    )
    assert (len(comparison.results), len(comparison.skipped)) == (4, 6)
    assert all("only the martingale" in reason for reason in comparison.skipped.values())
