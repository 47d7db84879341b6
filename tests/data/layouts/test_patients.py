import pandas as pd
import pytest

from msvi_core import DataError, NeedsChoice
from msvi_core.data.audit_codes import Code
from tests.data.helpers import (
    DEATH,
    ICU,
    PATIENTS,
    count_affected,
    format_paths,
    get_exclusions,
    make_cohort,
    read_text,
)

HEADER = "id,icu,icu_day,died,end_day\n"
OTHERS = "y,0,5,0,5\nz,1,1,1,8\n"
STEP_DOWN = [
    {"name": "ICU", "time": "icu_in", "until": "icu_out"},
    {"name": "Death", "time": "death", "final": True},
    {"name": "Home", "time": "home", "final": True},
]
DATED = {"states": STEP_DOWN, "start": "admitted"}


@pytest.mark.parametrize(
    ("row", "path"),
    [
        ("1,3,1,10", "Ward 0 ICU 3 Death 10"),
        ("0,2,1,10", "Ward 0 Death 10"),
        ("0,12,0,10", "Ward 0 . 12"),
        ("0,12,1,10", "Ward 0 Death 10"),
        ("1,3,0,", "Ward 0 ICU 3 . 3"),
        ("1,0,0,6", "ICU 0 . 6"),
        ("1,6,1,6", "Ward 0 ICU 6 Death 6"),
        ("1,0,1,0", "ICU 0 Death 0"),
        ("0,,1,0", "Ward 0 Death 0"),
        ("TRUE,3,n,7.5", "Ward 0 ICU 3 . 7.5"),
        ("No,never went,Sí,7", "Ward 0 Death 7"),
        ("0.00,Inf,1.0,07", "Ward 0 Death 7"),
    ],
)
def test_row_becomes_path(row, path):
    assert format_paths(make_cohort(f"{HEADER}a,{row}\n{OTHERS}", PATIENTS))["a"] == path


@pytest.mark.parametrize(
    ("row", "column", "problem"),
    [
        ("1,7,1,2", "icu_day", "after the path has ended"),
        ("1,,0,4", "icu_day", "no known time"),
        ("0,4,1,Inf", "end_day", "no known time"),
        (",4,0,4", "icu", "blank"),
        ("unknown,4,0,4", "icu", "neither yes nor no"),
        ("0,4,0,-1", "end_day", "negative"),
        ("1,about 2,0,4", "icu_day", "cannot be read"),
        ("0,4,1,>28", "end_day", "cannot be read"),
        ("0,,0,", "end_day", "no time of follow-up"),
    ],
)
def test_invalid_record_excluded_with_row_and_column(row, column, problem):
    cohort = make_cohort(f"Export\n\n{HEADER}{OTHERS}\na,{row}\n", PATIENTS)
    assert set(format_paths(cohort)) == {"y", "z"}
    [listed] = cohort.problems.itertuples()
    assert (listed.patient, listed.row, listed.column) == ("a", 7, column)
    assert problem in listed.problem
    assert (cohort.patients_in_file, cohort.excluded_count, cohort.rules.patients.iloc[-1]) == (
        3,
        1,
        1,
    )


def test_zero_is_move():
    rows = f"{HEADER}a,1,0,0,6\n{OTHERS}"
    assert count_affected(make_cohort(rows, PATIENTS), Code.ZERO_AS_START) == 1
    assert format_paths(make_cohort(rows, PATIENTS, zero_is_move=True))["a"] == "Ward 0 ICU 0 . 6"


def test_returns_and_competing_final_states():
    cohort = make_cohort(
        """
        id,icu_in,icu_out,death,home
        back,1,4,,9
        straight,1,4,4,
        tie,,,3,3
        first,,,30,6
        instant,2,2,,5
        reversed,5,2,,9
        late,1,9,4,
        undated,,3,,9
        """,
        PATIENTS,
        states=STEP_DOWN,
    )
    assert format_paths(cohort) == {
        "back": "Ward 0 ICU 1 Ward 4 Home 9",
        "straight": "Ward 0 ICU 1 Death 4",
        "tie": "Ward 0 Death 3",
        "first": "Ward 0 Home 6",
        "instant": "Ward 0 ICU 2 Ward 2 Home 5",
    }
    assert set(get_exclusions(cohort)) == {"reversed", "late", "undated"}
    codes = Code.TIED_FINAL_STATES, Code.EARLIER_FINAL_STATE, Code.RETURNED
    assert [count_affected(cohort, code) for code in codes] == [1, 1, 2]


def test_repeated_visits_merge_and_overlap_excludes():
    again = {"name": "icu", "time": "in2", "until": "out2"}
    cohort = make_cohort(
        "id,icu_in,icu_out,in2,out2,death,home\na,1,3,5,6,,9\nb,1,3,3,6,,9\nc,1,6,4,8,9,",
        PATIENTS,
        states=[*STEP_DOWN, again],
    )
    assert format_paths(cohort) == {
        "a": "Ward 0 ICU 1 Ward 3 ICU 5 Ward 6 Home 9",
        "b": "Ward 0 ICU 1 Ward 6 Home 9",
    }
    assert "overlap" in get_exclusions(cohort)["c"]


def test_date_without_time_follows_same_day_timestamps():
    cohort = make_cohort(
        """
        id,admitted,icu_in,icu_out,death,home
        a,2021-03-01 12:00,2021-03-01 18:00,,2021-03-01,
        b,2021-03-01 12:00,2021-03-01,2021-03-03 06:00,2021-03-03,
        c,2021-03-01 12:00,1900-01-01,,9999-12-31,2021-03-04
        d,,,,,2021-03-04
        e,2021-03-05 12:00,,,,2021-03-04
        """,
        PATIENTS | DATED,
    )
    assert format_paths(cohort) == {
        "a": "Ward 0 ICU 0.25 Death 0.25",
        "b": "ICU 0 Death 1.75",
        "c": "Ward 0 Home 2.5",
    }
    assert set(get_exclusions(cohort)) == {"d", "e"}


def test_numeric_times_count_from_start_date():
    rows = "id,admitted,icu_in,icu_out,death,home\na,2021-03-01,2,,,2021-03-08"
    assert format_paths(make_cohort(rows, PATIENTS | DATED)) == {"a": "Ward 0 ICU 2 Home 7"}


def test_numeric_start_is_delayed_entry():
    rows = "id,admitted,icu_in,icu_out,death,home\na,3,5,,9,\nb,3,3,,,4\nc,3,1,,,4"
    cohort = make_cohort(rows, PATIENTS | DATED)
    assert format_paths(cohort) == {"a": "Ward 3 ICU 5 Death 9", "b": "ICU 3 Home 4"}


def test_dates_require_start():
    with pytest.raises(DataError, match=r'"home" holds dates.*\(start\)'):
        make_cohort("id,icu_in,icu_out,death,home\na,,,,2021-03-08", PATIENTS, states=STEP_DOWN)


def test_end_of_follow_up_censors_inclusively():
    rows = f"{HEADER}a,1,3,1,30\nb,1,29,1,40\nc,0,28,1,28\nd,0,50,0,50\ne,0,9,0,9"
    cohort = make_cohort(rows, PATIENTS, end_of_follow_up=28)
    assert list(format_paths(cohort).values()) == [
        "Ward 0 ICU 3 . 28",
        "Ward 0 . 28",
        "Ward 0 Death 28",
        "Ward 0 . 28",
        "Ward 0 . 9",
    ]
    assert count_affected(cohort, Code.CENSORED_AT_END) == 3


@pytest.mark.parametrize(
    "survivors",
    [
        ["0,,0,"] * 6,
        ["0,0,0,0"] * 6,
        ["0,4,0,"] * 20 + ["1,2,0,"] * 3,
    ],
    ids=["blank", "zero", "only in the ICU"],
)
def test_survivors_without_follow_up_are_refused(survivors):
    rows = [*survivors, "1,2,1,9", "0,3,1,3"]
    with pytest.raises(DataError, match=r"end_day.*discharge state.*last_seen"):
        make_cohort(HEADER + "\n".join(f"{n},{row}" for n, row in enumerate(rows)), PATIENTS)


def test_last_seen_censors_survivors():
    rows = "id,icu,icu_day,died,end_day,seen\na,1,2,0,,8\nb,0,,0,,5\nc,0,,1,3,1"
    assert format_paths(make_cohort(rows, PATIENTS, last_seen="seen")) == {
        "a": "Ward 0 ICU 2 . 8",
        "b": "Ward 0 . 5",
        "c": "Ward 0 Death 3",
    }


@pytest.mark.parametrize("codes", [(2, 1), ("dead", "alive"), (2, 0)])
def test_nonstandard_flag_requires_flag_value(codes):
    rows = f"{HEADER}a,0,3,{codes[0]},3\nb,0,4,{codes[1]},4"
    with pytest.raises(DataError, match=r'"died".*flag_value'):
        make_cohort(rows, PATIENTS)
    cohort = make_cohort(rows, PATIENTS, states=[DEATH | {"flag_value": str(codes[0]).upper()}])
    assert format_paths(cohort) == {"a": "Ward 0 Death 3", "b": "Ward 0 . 4"}
    with pytest.raises(DataError, match='never holds "9"'):
        make_cohort(rows, PATIENTS, states=[DEATH | {"flag_value": 9}])


def test_flag_without_no_requires_blank_means_no():
    rows = f"{HEADER}a,1,2,0,5\nb,,,0,4\nc,,,1,6"
    with pytest.raises(DataError, match="blank_means_no"):
        make_cohort(rows, PATIENTS)
    assert (
        make_cohort(rows, PATIENTS, states=[ICU | {"blank_means_no": True}, DEATH]).patient_count
        == 3
    )


def test_missing_code_in_time_column_refused():
    rows = "id,icu_day,died,end_day\na,999,0,5\nb,2,1,4\nc,1,0,6\nd,3,0,7"
    states = [{"name": "ICU", "time": "icu_day"}, DEATH]
    with pytest.raises(DataError, match=r'"icu_day" holds 999'):
        make_cohort(rows, PATIENTS, states=states)
    cohort = make_cohort(read_text(rows, missing={"icu_day": [999]}), PATIENTS, states=states)
    assert format_paths(cohort)["a"] == "Ward 0 . 5"


def test_repeated_ids_are_refused_unless_identical_rows_count_once():
    with pytest.raises(DataError, match=r'"id" repeats 1 id, such as "y" in rows 2 and 4'):
        make_cohort(f"{HEADER}{OTHERS}y,0,6,0,6", PATIENTS, drop_duplicates=True)
    with pytest.raises(NeedsChoice, match="identical"):
        make_cohort(HEADER + OTHERS * 2, PATIENTS)
    cohort = make_cohort(HEADER + OTHERS * 2, PATIENTS, drop_duplicates=True)
    assert (cohort.patient_count, cohort.patients_in_file, list(cohort.problems.row)) == (
        2,
        2,
        [4, 5],
    )


def test_ids_are_text_and_missing_id_reports_row():
    ids = ["007", "7", "12345678901234567890", "12345678901234567891", ""]
    cohort = make_cohort(
        HEADER.replace("id", "who") + "".join(f"{i},0,5,0,5\n" for i in ids), PATIENTS, id="who"
    )
    assert set(format_paths(cohort)) == set(ids[:4])
    assert set(get_exclusions(cohort)) == {"(row 6)"}


def test_ids_rounded_by_a_spreadsheet_are_refused():
    with pytest.raises(DataError, match="lost their last digits"):
        make_cohort(f"{HEADER}1.23457E+15,0,5,0,5\n{OTHERS}", PATIENTS)


def test_mapping_excluding_most_patients_refused():
    rows = pd.DataFrame(
        {"id": range(40), "icu": 1, "icu_day": [1] + [9] * 39, "died": 1, "end_day": 3}
    )
    with pytest.raises(DataError, match=r"39 of 40 patients.*icu_day"):
        make_cohort(rows, PATIENTS)


@pytest.mark.parametrize("spelling", ["Deid", "RIP"])
def test_misspelt_death_value_refused(spelling):
    rows = f"id,how,day\na,Died,3\nb,{spelling},4\nc,Alive,5"
    died = {"name": "Death", "time": "day", "flag": "how", "flag_value": "Died", "final": True}
    with pytest.raises(DataError, match=f'also holds "{spelling}", and'):
        make_cohort(rows, PATIENTS, states=[died])


def test_unmapped_death_synonym_refused():
    rows = "id,how,day\na,Died,3\nb,Deceased,4\nc,Not dead,5"
    died = {"name": "Death", "time": "day", "flag": "how", "flag_value": "Died", "final": True}
    with pytest.raises(DataError, match='also holds "Deceased", and'):
        make_cohort(rows, PATIENTS, states=[died])
    both = make_cohort(rows, PATIENTS, states=[died, died | {"flag_value": "Deceased"}])
    assert list(format_paths(both).values()) == ["Ward 0 Death 3", "Ward 0 Death 4", "Ward 0 . 5"]


def test_fully_observed_time_requires_flag():
    rows = HEADER + "".join(f"{n},0,9,{n % 2},9\n" for n in range(20))
    with pytest.raises(DataError, match="flag that says who reached ICU"):
        make_cohort(rows, PATIENTS, states=[{"name": "ICU", "time": "icu_day"}, DEATH])


@pytest.mark.parametrize(
    ("rows", "end", "keys"),
    [
        ("id,icu_hours,end_day\na,36,4", "end_day", {}),
        ("id,icu_hours,end,in\na,36,2021-01-05,2021-01-01", "end", {"start": "in"}),
    ],
)
def test_times_in_different_units_are_converted_and_reported(rows, end, keys):
    states = [{"name": "ICU", "time": "icu_hours"}, {"name": "Death", "time": end, "final": True}]
    cohort = make_cohort(rows, PATIENTS, states=states, **keys)
    assert format_paths(cohort) == {"a": "Ward 0 ICU 1.5 Death 4"}
    assert cohort.problems.action.tolist() == ["converted to days"]


def test_serial_dates_require_start():
    rows = "id,a,b\n1,18700,18704\n2,18750,18760"
    states = [{"name": "Death", "time": "b", "final": True}]
    with pytest.raises(DataError, match="dates written as numbers"):
        make_cohort(rows, PATIENTS, states=states)


def test_outlying_length_and_empty_column_reported():
    rows = HEADER + "".join(f"{n},0,,{n % 2},{5 + 3650 * (n == 7)}\n" for n in range(40))
    problems = make_cohort(rows, PATIENTS).problems
    assert problems.column[0] == "icu_day"
    assert (problems.patient[1], problems.action[1]) == ("7", "kept")


def test_unreachable_final_state_refused():
    death = {"name": "Death", "time": "day", "flag": "died", "final": True}
    discharge = {"name": "Discharge", "time": "day", "final": True}
    rows = "id,died,day\na,yes,3\nb,no,4"
    with pytest.raises(DataError, match="list Death before Discharge"):
        make_cohort(rows, PATIENTS, states=[discharge, death])
    assert (
        format_paths(make_cohort(rows, PATIENTS, states=[death, discharge]))["a"]
        == "Ward 0 Death 3"
    )
    rows = "id,died,day,stamp\n" + "".join(f"{n},yes,3,3.02\n" for n in range(11))
    with pytest.raises(DataError, match="Nobody can reach Death"):
        make_cohort(rows, PATIENTS, states=[death | {"time": "stamp"}, discharge])
