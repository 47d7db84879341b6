"""The stays layout."""

import pytest

from msvi_core import column_levels
from msvi_core.data.audit_codes import Code
from tests.data.helpers import (
    STAYS,
    count_affected,
    format_paths,
    get_exclusions,
    make_cohort,
    read_text,
)

MOVES = STAYS | {"next_state": "then"}


def make_stay_cohort(*rows, **keys):
    lines = [f"a,{row}" for row in rows]
    return make_cohort(
        "\n".join(["id,unit,in,out,then", *lines, "z,Ward,0,1,ICU", "z,ICU,1,3,"]), MOVES, **keys
    )


@pytest.mark.parametrize(
    ("rows", "path"),
    [
        (["ICU,2,6,Died", "ward ,0,2,icu"], "Ward 0 ICU 2 Died 6"),
        (["Ward,0,,ICU", "ICU,4,6,"], "Ward 0 ICU 4 . 6"),
        (["Ward,4,7,"], "Ward 4 . 7"),
        (["Ward,0,2,", "Ward,2,3,Ward", "Ward,3,5,censored"], "Ward 0 . 5"),
        (["Ward,0,2,", "ICU,2,3,Home"], "Ward 0 ICU 2 Home 3"),
        (["Ward,0,2,None"], "Ward 0 . 2"),
        (["Ward,0,2,None", "None,2,3,Home"], "Ward 0 None 2 Home 3"),
        (["Ward,0,2,ICU"], "Ward 0 ICU 2 . 2"),
        (["Ward,0,2,ICU", "ICU,2,,"], "Ward 0 ICU 2 . 2"),
        (["Ward,0,0,ICU", "ICU,0,3,Died"], "ICU 0 Died 3"),
        (["Ward,0,2,Died", "Died,2,,"], "Ward 0 Died 2"),
        (["Ward,0,0.30000000000000004,ICU", "ICU,0.3,1,"], "Ward 0 ICU 0.3 . 1"),
        (["Ward,0,2,Home", "Ward,9,12,Died"], "Ward 0 Home 2"),
        (
            ["ICU,2,5,", "Ward,2,2,ICU", "ICU,2,2,Ward", "Ward,0,2,ICU"],
            "Ward 0 ICU 2 Ward 2 ICU 2 . 5",
        ),
    ],
)
def test_stays_are_chained(rows, path):
    assert format_paths(make_stay_cohort(*rows))["a"] == path


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (["Ward,0,4,ICU", "ICU,3,6,"], "overlap"),
        (["Ward,0,4,ICU", "Ward,0,4,ICU", "ICU,4,6,"], "overlap"),
        (["Ward,0,4,ICU", "ICU,5,6,"], "gap"),
        (["Ward,0,4,ICU", "Ward,4,6,"], "next state"),
        (["Ward,0,4,Died", "ICU,4,6,"], "after the path has ended"),
        (["Ward,4,2,"], "ends before it begins"),
        (["Ward,0,,Died"], "no known time"),
        (["Ward,,4,"], "start is blank"),
        ([",0,4,"], "state is blank"),
        (["Ward,0,,"], "no time of follow-up"),
    ],
)
def test_inconsistent_stays_excluded(rows, problem):
    cohort = make_stay_cohort(*rows)
    assert list(format_paths(cohort)) == ["z"]
    assert problem in get_exclusions(cohort)["a"]


def test_gaps_can_be_closed():
    cohort = make_stay_cohort("Ward,0,4,ICU", "ICU,5,6,", close_gaps=True)
    assert (format_paths(cohort)["a"], count_affected(cohort, Code.GAP_CLOSED)) == (
        "Ward 0 ICU 5 . 6",
        1,
    )


def test_stays_with_codes_and_no_start():
    cohort = make_cohort(
        "id,unit,then,out\n1,1,2,7\n1,0,1,7\n2,0.0,99,3\n3,1,0,2\n3,0,2,8",
        MOVES,
        start=None,
        censored=[99],
        names={0: "Off", 1: "On", 2: "Out"},
    )
    assert format_paths(cohort) == {
        "1": "Off 0 On 7 Out 7",
        "2": "Off 0 . 3",
        "3": "On 0 Off 2 Out 8",
    }
    assert cohort.final_states == ("Out",)


def test_repeated_outcome_ends_last_stay():
    rows = """
        id,unit,in,out,end
        a,Ward,2021-05-01 06:00,2021-05-02,Died
        a,ICU,2021-05-02 18:00,2021-05-04 06:00,Died
        b,Ward,2021-06-01 00:00,2021-06-03 12:00,Home
        """
    assert format_paths(make_cohort(rows, STAYS, outcome="end")) == {
        "a": "Ward 0 ICU 1.5 Died 3",
        "b": "Ward 0 Home 2.5",
    }


def test_date_of_death_as_outcome():
    rows = """
        id,unit,in,out,dod
        a,Ward,2021-05-01,2021-05-02,2021-05-04
        a,ICU,2021-05-02,2021-05-04 12:00,2021-05-04
        b,Ward,2021-06-01,2021-06-03,2021-09-01
        c,Ward,2021-06-01,2021-06-02,
        c,ICU,2021-06-02,,
        d,Ward,2021-06-01,2021-06-09,2021-06-02
        """
    cohort = make_cohort(rows, STAYS, outcome="dod")
    assert format_paths(cohort) == {
        "a": "Ward 0 ICU 1 Death 3.5",
        "b": "Ward 0 Discharge 2",
        "c": "Ward 0 ICU 1 . 1",
    }
    assert list(get_exclusions(cohort)) == ["d"]
    assert column_levels(read_text(rows), "dod") == []


def test_outcome_carried_forward():
    rows = "id,unit,in,out,end\na,Ward,0,2,Died\na,ICU,2,4,\nb,Ward,0,2,Died\nb,ICU,2,4,Home"
    cohort = make_cohort(rows, STAYS, outcome="end")
    assert (format_paths(cohort), list(get_exclusions(cohort))) == (
        {"a": "Ward 0 ICU 2 Died 4"},
        ["b"],
    )


@pytest.mark.parametrize("start", ["in", None])
def test_stops_can_be_lengths_of_stay(start):
    cohort = make_stay_cohort("Ward,0,5,ICU", "ICU,5,2,Died", start=start, stop_is_length=True)
    assert format_paths(cohort)["a"] == "Ward 0 ICU 5 Died 7"


def test_shared_stop_ends_last_stay():
    rows = "".join(f"{n},Ward,0,9,Died\n{n},ICU,{n},9,Died\n" for n in (1, 2, 3))
    cohort = make_cohort("id,unit,in,out,end\n" + rows, STAYS, outcome="end")
    assert format_paths(cohort)["2"] == "Ward 0 ICU 2 Died 9"


@pytest.mark.parametrize("close_gaps", [False, True])
@pytest.mark.parametrize(
    "again", ["Ward,150,164,Died", "ICU,150,164,Home", "Ward,150,164,", "Ward,14,20,Died"]
)
def test_first_admission_outcome_ends_path(again, close_gaps):
    rows = f"id,unit,in,out,end\na,ICU,0,4,Home\na,Ward,4,14,Home\na,{again}"
    cohort = make_cohort(rows, STAYS, outcome="end", close_gaps=close_gaps)
    assert format_paths(cohort) == {"a": "ICU 0 Ward 4 Home 14"}
    assert cohort.problems[["row", "action"]].to_numpy().tolist() == [[4, "row skipped"]]


def test_discharge_into_another_unit_is_reported_move():
    cohort = make_cohort(
        "id,unit,in,out,end\na,ICU,0,4,Discharged\na,Ward,4,9,Died", STAYS, outcome="end"
    )
    assert format_paths(cohort) == {"a": "ICU 0 Ward 4 Died 9"}
    assert cohort.problems.action.tolist() == ["read as a move"]
