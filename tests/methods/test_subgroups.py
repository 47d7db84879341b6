from dataclasses import replace

import pytest

import msvi_core as msvi
from msvi_core.methods.subgroups import list_subgroup_variables
from tests.cohorts import build_cohort_from_paths


@pytest.fixture(scope="module")
def cohort():
    paths = ["Ward 0 ICU 1 Death 3", "Ward 0 ICU 2 Home 5", "Ward 0 Home 4"] * 6
    cohort = build_cohort_from_paths(*paths, ventilated=["yes", "no", "no"] * 6, sex=["F", "M"] * 9)
    return replace(cohort, limited_to={"ventilated": ("ICU",), "sex": ("Ward",)})


def test_variable_limited_to_later_state_defines_no_subgroups(cohort):
    assert list_subgroup_variables(cohort) == ["sex"]
    with pytest.raises(msvi.DataError, match="limited to ICU"):
        msvi.state_probabilities(cohort, by="ventilated")


def test_incidence_takes_limited_variable_only_in_its_states(cohort):
    curves = msvi.cumulative_incidence(cohort, msvi.Transition("ICU", "Death"), "ventilated")
    assert curves.groupby("group")["incidence"].max().round(9).to_dict() == {"no": 0, "yes": 1}
    with pytest.raises(msvi.DataError, match="unknown in Ward"):
        msvi.cumulative_incidence(cohort, msvi.Transition("Ward", "ICU"), "ventilated")
