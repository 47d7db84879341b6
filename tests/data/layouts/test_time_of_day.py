"""Times of day in columns of their own."""

import pytest

import msvi_core as msvi
from msvi_core.data.audit_codes import Code
from tests.data.helpers import (
    count_affected,
    format_paths,
    read_text,
)


def make_suggested_cohort(text):
    rows = read_text(text)
    return msvi.build_cohort(rows, msvi.suggest_mapping(rows))


@pytest.mark.parametrize(
    "names",
    [
        "admit_date,admit_time,discharge_date,discharge_time",
        "Aufnahmedatum,Aufnahmezeit,Entlassdatum,Entlassuhrzeit",
        "Fecha de ingreso,Hora ingreso,Fecha de alta,Hora alta",
        "AdmDate,AdmissionTime,DISCH_DT,DISCH_TM",
        "Admitted,Time,Discharged,Time",
        "admit_date,admit_time_in,date_to_discharge,time_to_discharge",
    ],
)
@pytest.mark.parametrize(
    ("six", "noon", "evening"),
    [
        ("06:00", "12:00", "18:00"),
        ("6:00:00 AM", "12:00:00 PM", "6:00:00 PM"),
        ("06h00", "12h00", "18h00"),
        ("0600", "1200", "1800"),
        ("600", "1200", "1800"),
        ("0.25", "0.5", "0.75"),
    ],
)
def test_time_of_day_added_to_date(names, six, noon, evening):
    cohort = make_suggested_cohort(f"""
        id,{names},died,age
        A,2024-03-01,{six},2024-03-03,{evening},1,70
        B,2024-03-01,{noon},2024-03-02,{six},0,50
        C,2024-03-01,{evening},2024-03-05,{noon},0,60
        """)
    assert list(format_paths(cohort).values()) == [
        "Hospital 0 Death 2.5",
        "Hospital 0 Discharge 0.75",
        "Hospital 0 Discharge 3.75",
    ]
    assert list(cohort.variables) == ["age"]
    assert count_affected(cohort, Code.TIME_OF_DAY_ADDED) == 6


def test_one_sided_time_of_day_ignored():
    cohort = make_suggested_cohort("""
        id,admit_date,admit_time,discharge_date,died
        A,2024-03-01,18:00,2024-03-03,1
        B,2024-03-01,12:00,2024-03-02,0
        """)
    assert format_paths(cohort) == {"A": "Hospital 0 Death 2", "B": "Hospital 0 Discharge 1"}
    assert cohort.problems[["column", "action"]].values.tolist() == [["admit_time", "not used"]]


def test_time_of_day_orders_moves_and_invalid_cell_reported():
    cohort = make_suggested_cohort("""
        id,date,time,unit
        A,2024-03-01,18:00,ICU
        A,2024-03-01,06:00,Ward
        A,2024-03-02,06:00,Died
        B,2024-03-01,00:00,Ward
        B,2024-03-03,late,Home
        """)
    assert format_paths(cohort) == {"A": "Ward 0 ICU 0.5 Died 1", "B": "Ward 0 Home 2"}
    assert cohort.problems[["patient", "column"]].values.tolist() == [["B", "time"]]


def test_day_count_is_not_time_of_day():
    cohort = make_suggested_cohort("""
        id,admit_date,discharge_date,discharge_time,died
        A,2024-03-01,2024-03-03,2,1
        B,2024-03-01,2024-03-13,12,0
        """)
    assert format_paths(cohort) == {"A": "Hospital 0 Death 2", "B": "Hospital 0 Discharge 12"}
    assert cohort.problems.empty


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("time_in_icu", "12:00", "06:00"),
        ("icu_wait_time", "12:00", "06:00"),
        ("icu_bed_request_time", "12:00", "06:00"),
        ("icu_time", "36:00", "06:00"),
    ],
)
def test_unrelated_time_not_added(name, first, second):
    cohort = make_suggested_cohort(f"""
        id,admitted,icu_date,{name},discharged,died
        A,2024-03-01 12:00,2024-03-02,{first},2024-03-05 12:00,1
        B,2024-03-01 12:00,2024-03-02,{first},2024-03-05 12:00,1
        C,2024-03-01 12:00,2024-03-02,{second},2024-03-05 12:00,0
        D,2024-03-01 12:00,2024-03-02,{second},2024-03-05 12:00,0
        E,2024-03-01 12:00,2024-03-02,{second},2024-03-05 12:00,0
        """)
    assert set(cohort.stays.start) == {0, 0.5}


def test_missing_time_of_day_counted():
    cohort = make_suggested_cohort("""
        id,admit_date,admit_time,discharge_date,discharge_time,died
        A,2024-03-01,18:00,2024-03-03,06:00,1
        B,2024-03-01,12:00,2024-03-02,,0
        """)
    assert count_affected(cohort, Code.TIME_OF_DAY_MISSING) == 1
