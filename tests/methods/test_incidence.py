import pytest
from numpy.testing import assert_allclose

from msvi_core import DataError, Transition
from msvi_core.methods.incidence import cumulative_incidence
from tests.cohorts import build_cohort_from_paths, load_sample_cohort

DEATH = Transition("Ward", "Death")


def test_competing_exits_and_repeated_stays_match_r():
    # With d as in test_pathways.py:
    # summary(survfit(Surv(time - start, factor(to, c("cens", 1, 2))) ~ sex, d[d$from == 0, ],
    #                 cluster = id, conf.type = "logit"), times = 10)
    actual = cumulative_incidence(
        load_sample_cohort("ventilation"), Transition("Not ventilated", "Ventilated"), "sex"
    )
    at_ten = actual.query("time == 10").set_index("group").loc[["F", "M"]]
    expected = [[0.1069224, 0.0777441, 0.1453261], [0.0939708, 0.0696352, 0.1256624]]
    assert_allclose(at_ten[["incidence", "low", "high"]], expected, atol=1e-7)


def test_tertiles_and_missing_values_by_hand():
    paths = ["Ward 0 Home 1"] * 9 + ["Ward 0 Death 0"] * 6 + ["Ward 0 Death 1", "Ward 0 . 2"] * 3
    actual = cumulative_incidence(
        build_cohort_from_paths(*paths, x=[*range(1, 16), *[None] * 6]), DEATH, "x"
    )
    ends = actual.groupby("group", sort=False).last()
    assert ends.index.tolist() == ["up to 5", "over 5, up to 10", "over 10", "(blank)"]
    assert_allclose(ends[["stays", "incidence"]], [[5, 0], [5, 0.2], [5, 1], [6, 0.5]])


def test_shared_maximum_forms_last_group():
    cohort = build_cohort_from_paths(*["Ward 0 Death 1"] * 30, x=[*range(6), *[100] * 24])
    assert set(cumulative_incidence(cohort, DEATH, "x")["group"]) == {"up to 5", "over 5"}


def test_a_rare_level_is_never_named():
    cohort = build_cohort_from_paths(
        *["Ward 0 Death 1"] * 12, job=["cook"] * 6 + ["nurse"] * 5 + ["mayor"]
    )
    assert set(cumulative_incidence(cohort, DEATH, "job")["group"]) == {"cook", "nurse"}


def test_an_unknown_name_is_refused():
    with pytest.raises(DataError, match="'weight'"):
        cumulative_incidence(load_sample_cohort("ventilation"), DEATH, "weight")
    with pytest.raises(DataError, match="'Ward'"):
        cumulative_incidence(load_sample_cohort("ventilation"), DEATH, "age")
