"""Counting-process tables: a start, a stop and an event, with no column of states."""

import pytest

import msvi_core as msvi
from tests.data.helpers import (
    format_paths,
    get_exclusions,
    make_cohort,
    read_text,
)

ROWS = """
    id,tstart,tstop,{name},crp
    A,0,2,{no},10
    A,2,5,{no},80
    A,5,9,{yes},120
    B,0,3,{no},5
    B,3,6,{no},7
    C,1,4,{yes},60
    """
INTERVALS = {"layout": "stays", "id": "id", "start": "tstart", "stop": "tstop"}


@pytest.mark.parametrize(
    ("name", "no", "yes", "asks"),
    [("death", 0, 1, False), ("status", 0, 1, True), ("status", "Alive", "Death", False)],
)
def test_flag_ends_last_interval(name, no, yes, asks):
    rows = read_text(ROWS.format(name=name, no=no, yes=yes))
    suggestion = msvi.suggest(rows)
    cohort = msvi.build_cohort(rows, suggestion.mapping)
    assert format_paths(cohort) == {
        "A": "Start 0 Death 9",
        "B": "Start 0 . 6",
        "C": "Start 1 Death 4",
    }
    assert cohort.variables["crp"].tolist() == [10, 80, 120, 5, 7, 60]
    question_codes = {question.code for question in suggestion.open_questions} - {"survivors"}
    assert bool(question_codes) == asks


def test_transient_event_sets_state_of_later_rows():
    rows = read_text("""
        id,tstart,tstop,event
        A,5,9,death
        A,0,2,ICU
        A,2,5,censor
        B,0,3,censor
        B,3,6,discharge
        C,0,4,death
        """)
    assert format_paths(msvi.build_cohort(rows, msvi.suggest_mapping(rows))) == {
        "A": "Start 0 ICU 2 death 9",
        "B": "Start 0 discharge 6",
        "C": "Start 0 death 4",
    }


def test_row_after_death_excludes_patient():
    rows = ROWS.format(name="death", no=0, yes=1) + "C,4,8,0,1\n"
    names = {"1": "Death", "Start": "Ward"}
    cohort = make_cohort(rows, INTERVALS, next_state="death", censored=["0"], names=names)
    assert format_paths(cohort) == {"A": "Ward 0 Death 9", "B": "Ward 0 . 6"}
    assert "after the path has ended" in get_exclusions(cohort)["C"]


def test_stays_need_a_state_or_an_event():
    with pytest.raises(msvi.DataError, match=r"needs .State. \(state\)"):
        msvi.Mapping.from_dict(INTERVALS)
