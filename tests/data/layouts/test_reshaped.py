"""Tables whose rows are not simply stays: transitions, endpoints, recurrences, ICU stays."""

import numpy as np
import pytest

from msvi_core import DataError
from msvi_core.data.audit_codes import Code
from tests.data.helpers import (
    EVENTS,
    PATIENTS,
    STAYS,
    count_affected,
    format_paths,
    get_exclusions,
    make_cohort,
)

INTERVALS = {"layout": "stays", "id": "id", "start": "in", "stop": "out", "next_state": "event"}
ENDPOINTS = {
    "layout": "endpoints",
    "id": "id",
    "first_state": "Well",
    "state": "kind",
    "time": "day",
    "status": "status",
}
CENSUS = "id,unit,at\n" + "".join(
    f"{patient},Ward,2024-03-{day:02}\n" for patient in range(1, 7) for day in (1, 2, 2 + patient)
)


def test_row_for_each_possible_transition():
    rows = """
        id,unit,to,in,out,status,specific
        a,Well,Ill,0,4,1,1
        a,Well,Dead,0,4,0,0
        a,Ill,Well,4,9,0,1
        a,Ill,Dead,4,9,1,0
        b,Well,Ill,0,7,0,1
        b,Well,Dead,0,7,0,0
        """
    cohort = make_cohort(rows, STAYS, next_state="to", status="status", variables=["specific"])
    assert format_paths(cohort) == {"a": "Well 0 Ill 4 Dead 9", "b": "Well 0 . 7"}
    assert cohort.variables.specific.tolist() == ["yes"] * 3
    assert cohort.accounting.deaths[0][:3] == ("to", 1, 1)


def test_status_apart_from_event_with_codes_named_by_column():
    rows = "id,unit,in,out,status,event\na,0,0,6,0,1\na,1,6,9,1,1\nb,0,0,3,1,0\nc,0,0,5,0,1"
    names = {"unit=0": "Clear", "unit=1": "Pneumonia", "event=0": "Home", "event=1": "Death"}
    cohort = make_cohort(rows, STAYS, next_state="event", status="status", names=names)
    assert format_paths(cohort) == {
        "a": "Clear 0 Pneumonia 6 Death 9",
        "b": "Clear 0 Home 3",
        "c": "Clear 0 . 5",
    }


def test_status_with_empty_next_state_column():
    cohort = make_cohort("id,in,out,event,status\na,0,2,,0", INTERVALS, status="status")
    assert (format_paths(cohort), cohort.accounting.deaths) == ({"a": "Start 0 . 2"}, ())


def test_recurrent_events_are_numbered():
    rows = "id,in,out,event\na,0,2,1\na,2,3,0\na,3,5,1\na,5,9,2\nb,0,6,1\nb,6,8,0"
    names = {"1": "Infection", "2": "Death"}
    cohort = make_cohort(rows, INTERVALS, censored=["0"], names=names, recurrent=["Infection"])
    assert format_paths(cohort) == {
        "a": "Start 0 Infection 1 2 Infection 2 5 Death 9",
        "b": "Start 0 Infection 1 6 . 8",
    }


def test_recurrences_beyond_state_limit_are_counted():
    rows = "id,in,out,event\n" + "".join(f"a,{day},{day + 1},Fall\n" for day in range(40))
    cohort = make_cohort(rows, INTERVALS, recurrent=["Fall"])
    assert cohort.states == ("Start", *(f"Fall {number}" for number in range(1, 29)))
    assert (cohort.stays.stop.max(), count_affected(cohort, Code.RECURRENCES_CAPPED)) == (40, 1)


def test_empty_final_means_no_final_state():
    rows = "id,in,out,event\na,0,2,Infection\na,2,9,\nb,0,6,"
    assert format_paths(make_cohort(rows, INTERVALS, final=[]))["a"] == "Start 0 Infection 2 . 9"


def test_row_for_each_kind_of_event():
    rows = """
        id,kind,day,status,age
        a,Death,9,1,70
        a,Relapse,4,1,70
        b,Death,8,0,50
        b,Relapse,8,0,50
        c,Death,3,1,60
        c,Relapse,3,1,60
        d,Relapse,7,1,40
        d,Death,5,1,40
        e,Death,5,0,40
        e,Death,6,1,40
        """
    cohort = make_cohort(rows, ENDPOINTS, variables=["age"])
    assert format_paths(cohort) == {
        "a": "Well 0 Relapse 4 Death 9",
        "b": "Well 0 . 8",
        "c": "Well 0 Relapse 3 Death 3",
    }
    assert cohort.variables.age.tolist() == [70, 70, 50, 60, 60]
    assert cohort.problems.code.tolist() == ["repeated_endpoint", "entry_after_end"]
    with pytest.raises(DataError, match='never holds "Dead"'):
        make_cohort(rows, ENDPOINTS, final=["Dead"])


def test_composite_endpoint_with_dates_and_censoring_flag():
    rows = """
        id,kind,from,day,status
        a,OS,2024-01-01,2024-01-20,0
        a,PFS,2024-01-01,2024-01-20,0
        b,OS,2024-02-01,2024-02-25,2
        b,PFS,2024-02-01,2024-02-15,0
        """
    names = {"OS": "Death", "PFS": "Progression"}
    keys = {"start": "from", "status_value": 0, "names": names, "composite": ["PFS"]}
    assert format_paths(make_cohort(rows, ENDPOINTS | keys)) == {
        "a": "Well 0 Death 19",
        "b": "Well 0 Progression 14 . 24",
    }


def test_blank_unit_and_discharge_marker_row():
    rows = """
        id,unit,in,out,end
        a,MICU,0,2,Died
        a,,2,5,Died
        a,,5,,Died
        b,,0,,
        b,MICU,1,,
        b,,4,,
        """
    keys = {"outcome": "end", "blank_state": "Ward", "blank_outcome": "Discharge"}
    cohort = make_cohort(rows, STAYS | keys)
    assert format_paths(cohort) == {"a": "MICU 0 Ward 2 Died 5", "b": "Ward 0 MICU 1 Discharge 4"}
    assert count_affected(cohort, Code.BLANK_OUTCOME_NAMED) == 1


def test_blank_unit_in_event_log():
    rows = "id,unit,at,end\na,,0,Died\na,ICU,2,Died\na,,5,Died"
    cohort = make_cohort(rows, EVENTS, outcome="end", blank_state="Ward")
    assert format_paths(cohort) == {"a": "Ward 0 ICU 2 Died 5"}


def test_blank_stop_before_date_of_death():
    rows = "id,unit,in,out,dod\na,Ward,2024-03-01,,2024-03-20\na,ICU,2024-03-15,2024-03-20,"
    assert format_paths(make_cohort(rows, STAYS, outcome="dod")) == {"a": "Ward 0 ICU 14 Death 19"}


def test_date_of_death_compared_in_local_time():
    rows = "id,unit,in,out,dod\na,Ward,2024-03-15T03:00+09:00,2024-03-20T03:00+09:00,2024-03-20"
    assert format_paths(make_cohort(rows, STAYS, outcome="dod")) == {"a": "Ward 0 Death 5"}


def test_icu_stays_within_admissions():
    rows = """
        id,unit,in,out,admitted,left,end,age,apache
        a,ICU,2024-03-15,2024-03-17,2024-03-13,2024-03-25,Home,70,20
        a,ICU,2024-03-20,2024-03-21,2024-03-13,2024-03-25,Home,70,31
        b,,,,2024-03-13,2024-03-16,Home,50,
        c,ICU,2024-03-12,2024-03-18 06:00,2024-03-13,2024-03-18 03:00,Died,60,25
        d,ICU,2024-03-14,2024-03-28,2024-03-13,2024-03-18,Died,60,25
        """
    keys = {"origin": "admitted", "end": "left", "outcome": "end", "gap_state": "Ward"}
    cohort = make_cohort(rows, STAYS | keys, variables=["age", "apache"])
    assert format_paths(cohort) == {
        "a": "Ward 0 ICU 2 Ward 4 ICU 7 Ward 8 Home 12",
        "b": "Ward 0 Home 3",
        "c": "ICU 0 Died 5.125",
    }
    assert list(get_exclusions(cohort)) == ["d"]
    np.testing.assert_array_equal(cohort.variables[:3], [[70, np.nan], [70, 20], [70, 20]])


def test_offsets_from_each_unit_admission():
    rows = """
        id,admitted,out,left,end
        a,-4320,720,720,Expired
        a,-1440,1440,3600,Expired
        b,0,2880,4320,Alive
        """
    keys = {"origin": "admitted", "end": "left", "outcome": "end", "gap_state": "Ward"}
    keys |= {"state": None, "start": None, "names": {"Start": "ICU"}, "time_unit": "minutes"}
    cohort = make_cohort(rows, STAYS | keys, convert_to_days=True)
    assert format_paths(cohort) == {
        "a": "Ward 0 ICU 1 Ward 2 ICU 3 Expired 3.5",
        "b": "ICU 0 Ward 2 Alive 3",
    }
    assert cohort.time_unit == "days"


def test_census_without_discharge_state_is_censored_or_exits():
    rows = CENSUS + "7,Ward,2024-03-01\n7,ICU,2024-03-02\n7,Died,2024-03-04"
    censored = make_cohort(rows, EVENTS, final=["Died"])
    assert (format_paths(censored)["1"], count_affected(censored, Code.DATED_BY_VISIT)) == (
        "Ward 0 . 2",
        1,
    )
    paths = format_paths(make_cohort(rows, EVENTS, final=["Died"], exit_state="Discharge"))
    assert (paths["1"], paths["6"]) == ("Ward 0 Discharge 2", "Ward 0 . 7")


def test_visits_that_end_with_a_new_state_are_accepted():
    rows = "id,unit,at\n" + "".join(
        f"{patient},Well,0\n{patient},Well,1\n{patient},{'Ill' if patient < 5 else 'Well'},2\n"
        for patient in range(15)
    )
    cohort = make_cohort(rows + "0,Died,4", EVENTS, final=["Died"])
    assert format_paths(cohort)["1"] == "Well 0 Ill 2 . 2"
    assert count_affected(cohort, Code.DATED_BY_VISIT) == 5


def test_calendar_starts_reset_to_zero():
    rows = "id,in,out,event\na,250,254,\na,254,260,Death\nb,100,103,"
    paths = format_paths(make_cohort(rows, INTERVALS, reset_origin=True))
    assert paths == {"a": "Start 0 Death 10", "b": "Start 0 . 3"}


def test_times_apart_by_rounding_are_equal():
    row = "id,icu,icu_day,died,end_day\na,1,0.30000000000000004,1,0.3"
    log = "id,unit,at\na,Ward,0\na,ICU,0.30000001192\na,Died,0.3"
    assert format_paths(make_cohort(row, PATIENTS)) == {"a": "Ward 0 ICU 0.3 Death 0.3"}
    assert format_paths(make_cohort(log, EVENTS)) == {"a": "Ward 0 ICU 0.3 Died 0.3"}


def test_repeating_rows_skipped_and_event_rows_combined():
    rows = """
        id,form,age,icu,icu_day,died,end_day,crp
        a,labs,,,,,,80
        a,baseline,70,,,,,
        a,icu,,1,2,,,
        a,outcome,,,,1,9,
        a,labs,,,,,,120
        b,,55,0,,0,6,
        """
    cohort = make_cohort(rows, PATIENTS, variables=["age"])
    assert format_paths(cohort) == {"a": "Ward 0 ICU 2 Death 9", "b": "Ward 0 . 6"}
    assert cohort.variables.age.tolist() == [70, 70, 55]
    assert count_affected(cohort, Code.REPEATING_ROWS_SKIPPED) == 1
    with pytest.raises(DataError, match='"crp" is recorded only on repeating rows'):
        make_cohort(rows, PATIENTS, variables=["crp"])
