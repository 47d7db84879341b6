"""The events layout."""

import numpy as np
import pytest

from msvi_core import DataError
from tests.data.helpers import (
    EVENTS,
    format_paths,
    get_exclusions,
    make_cohort,
)


def make_event_cohort(*rows, **keys):
    lines = [f"a,{row}" for row in rows]
    return make_cohort("\n".join(["id,unit,at", *lines, "z,Ward,0", "z,Home,4"]), EVENTS, **keys)


def test_separate_outcome_column():
    rows = """
        id,unit,at,kind
        a,Ward,0,Admission
        a,ICU,2,Transfer
        a,ICU,5,Died
        b,Ward,0,Admission
        b,,3,Home
        c,Ward,0,Died
        c,ICU,1,Died
        d,Ward,0,Admission
        d,Died,1,Home
        """
    cohort = make_cohort(rows, EVENTS, outcome="kind")
    assert format_paths(cohort) == {
        "a": "Ward 0 ICU 2 Died 5",
        "b": "Ward 0 Home 3",
        "d": "Ward 0 Died 1",
    }
    assert "no known time" in get_exclusions(cohort)["c"]
    assert cohort.states == ("Ward", "ICU", "Died", "Home")


def test_id_case_merged_and_leading_zeros_reported():
    rows = "id,unit,at\nA1,Ward,0\na1,Died,4\n07,Ward,0\n07,Home,1\n7,Ward,0\n7,Home,2"
    cohort = make_cohort(rows, EVENTS)
    assert (format_paths(cohort)["A1"], cohort.patient_count) == ("Ward 0 Died 4", 3)
    assert cohort.problems.action.tolist() == ["merged", "kept apart"]


@pytest.mark.parametrize(
    ("rows", "path"),
    [
        (["Died,9", "ICU,4", "Ward,0", "ICU,6", "WARD,2"], "Ward 0 ICU 4 Died 9"),
        (["Ward,2", "Ward,5"], "Ward 2 . 5"),
        (["Ward,0", "Died,3", "ICU,3"], "Ward 0 ICU 3 Died 3"),
        (["Ward,0", "Home,3", "Died,3"], "Ward 0 Died 3"),
        (["Ward,0", "Home,3", "Died,8"], "Ward 0 Home 3"),
        (["Ward,0", "Home,3", "Ward,20", "Died,22"], "Ward 0 Home 3"),
        (["Ward,0", "ICU,3", "Ward,3", "Home,5"], "Ward 0 ICU 3 Ward 3 Home 5"),
        (["ICU,3", "Home,5", "Ward,0", "Ward,3"], "Ward 0 ICU 3 Home 5"),
        (["Ward,0", "ICU,2", "Censored,5"], "Ward 0 ICU 2 . 5"),
        (["Ward,0", "Not dead,2", "Home,5"], "Ward 0 Not dead 2 Home 5"),
        (["Ward,0", "ICU,0", "Home,5"], "ICU 0 Home 5"),
    ],
)
def test_observations_become_stays(rows, path):
    assert format_paths(make_event_cohort(*rows))["a"] == path


@pytest.mark.parametrize(
    "rows", [["Ward,0", "Died,2", "ICU,3"], ["Died,2"], ["Ward,0", "ICU,"], ["Ward,0", ",2"]]
)
def test_inconsistent_log_excluded(rows):
    assert list(get_exclusions(make_event_cohort(*rows))) == ["a"]


def test_transfer_log_without_follow_up_refused():
    rows = "id,unit,at,seen\na,Ward,0,\na,Died,4,\nb,Ward,0,6\nc,Ward,0,9"
    with pytest.raises(DataError, match="last_seen"):
        make_cohort(rows, EVENTS)
    assert format_paths(make_cohort(rows, EVENTS, last_seen="seen"))["c"] == "Ward 0 . 9"


def test_misspelt_final_state_refused():
    with pytest.raises(DataError, match='never holds "Dead"'):
        make_event_cohort("Ward,0", "Died,2", final=["Dead", "Home"])


def test_death_is_final_without_being_listed():
    assert make_event_cohort("Ward,0", "Died,2", final=["Home"]).final_states == ("Died", "Home")


def test_utc_offsets_and_date_without_time():
    zoned = "id,unit,at\na,Ward,2021-03-27T12:00:00+01:00\na,Home,2021-03-28T13:00:00+02:00"
    assert format_paths(make_cohort(zoned, EVENTS)) == {"a": "Ward 0 Home 1"}
    mixed = "id,unit,at\na,Ward,3/27/2021 6:00 AM\na,ICU,3/28/2021 6:00 PM\na,Died,3/28/2021"
    assert format_paths(make_cohort(mixed, EVENTS)) == {"a": "Ward 0 ICU 1.5 Died 1.5"}


def test_merged_states_make_one_stay_and_transitions_can_be_chosen():
    keys = {"names": {"MICU": "ICU", "sicu": "ICU"}, "transitions": [["icu", "Died"]]}
    cohort = make_event_cohort("Ward,0", "MICU,1", "SICU,3", "Died,6", **keys)
    assert format_paths(cohort)["a"] == "Ward 0 ICU 1 Died 6"
    assert cohort.transitions == (("ICU", "Died"),)
    assert cohort.states == ("Ward", "ICU", "Died", "Home")
    with pytest.raises(DataError, match='"Theatre"'):
        make_event_cohort("Ward,0", "Died,6", transitions=[["Theatre", "Died"]])


def test_too_many_states_are_refused():
    with pytest.raises(DataError, match=r'"unit" holds more than 30 states'):
        make_event_cohort(*(f"Bed {n},{n}" for n in range(40)))


def test_values_carried_forward_and_split_stays_on_change():
    rows = """
        id,unit,at,sofa,crp
        a,Ward,0,2,
        a,Ward,1,2,
        a,Ward,2,,50
        a,ICU,4,8,
        a,Died,6,20,300
        b,Ward,0,,
        b,Home,3,1,1
        """
    cohort = make_cohort(rows, EVENTS, variables=["sofa", "crp"], limited_to={"sofa": ["icu"]})
    assert len(cohort.stays) == 3
    assert cohort.pieces.to_numpy().tolist() == [[0, 0, 2], [0, 2, 4], [1, 4, 6], [2, 0, 3]]
    expected = [[2, np.nan], [2, 50], [8, 50], [np.nan, np.nan]]
    np.testing.assert_array_equal(cohort.variables, expected)
    assert (cohort.list_variables_in("Ward"), cohort.list_variables_in("ICU")) == (
        ["crp"],
        ["sofa", "crp"],
    )

    alone = cohort.select_patients(["b"])
    assert (format_paths(alone), alone.transitions) == ({"b": "Ward 0 Home 3"}, (("Ward", "Home"),))
    assert (alone.pieces.to_numpy().tolist(), len(alone.variables)) == ([[0, 0, 3]], 1)


@pytest.mark.parametrize("outcomes", ["Home,Home,Died,Died", ",Home,,Died", ",Home,,Home"])
def test_log_ends_at_first_admission_outcome(outcomes):
    lines = zip((0, 14, 150, 164), outcomes.split(","), strict=True)
    rows = "id,unit,at,end\n" + "".join(f"a,Ward,{day},{end}\n" for day, end in lines)
    cohort = make_cohort(rows, EVENTS, outcome="end")
    assert format_paths(cohort) == {"a": "Ward 0 Home 14"}
    assert cohort.problems.action.tolist() == ["row skipped"]
