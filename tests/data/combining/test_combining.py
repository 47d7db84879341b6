"""Stacking, joining and labelling of several tables."""

import pickle
from itertools import permutations

import numpy as np
import pytest

import msvi_core as msvi
from msvi_core.data.table import Table
from tests.data.readers.builders import make_workbook, make_zip, write_files

TRANSFERS = """row_id,subject_id,hadm_id,unit,intime
    1,7,70,Ward,2024-01-01 2,7,70,ICU,2024-01-03 3,7,71,Ward,2024-03-01 4,8,80,Ward,2024-02-01"""
ADMISSIONS = """row_id,subject_id,hadm_id,admit_date,discharge_date,died
    1,8,80,2024-02-01,2024-02-05,0 2,7,71,2024-03-01,2024-03-04,1 3,7,70,2024-01-01,2024-01-09,0"""
PATIENTS = "row_id,subject_id,sex 1,8,F 2,9,F 3,7,M"


def get_metadata(table):
    return Table.from_frame(table).metadata


def test_join_does_not_depend_on_file_order(tmp_path):
    paths = write_files(tmp_path, transfers=TRANSFERS, admissions=ADMISSIONS, patients=PATIENTS)
    for order in permutations(paths):
        table = msvi.read_tables(order)
        assert table.died.tolist() == [0, 0, 1, 0]
        assert table.sex.tolist() == ["M", "M", "M", "F"]
        assert "subject_id (admissions)" not in table
        assert table["row_id (admissions)"].tolist() == ["3", "3", "2", "1"]
        assert [source[:5] for source in get_metadata(table).sources] == [
            ("transfers.csv", "main", 4, None, 0),
            ("admissions.csv", "join", 3, "hadm_id", 0),
            ("patients.csv", "join", 3, "subject_id", 1),
        ]
        assert [problem.patient for problem in get_metadata(table).problems] == ["9"]


def test_admission_without_transfers_gets_a_row(tmp_path):
    admissions = ADMISSIONS + " 4,9,90,2024-05-01,2024-05-02,1"
    paths = write_files(tmp_path, transfers=TRANSFERS, admissions=admissions, patients=PATIENTS)
    table = msvi.read_tables(paths)
    assert table.iloc[-1][["hadm_id", "died", "sex"]].tolist() == ["90", 1, "F"]
    assert table.unit.isna().tolist() == [False] * 4 + [True]


def test_unmatched_main_rows_are_kept_and_reported(tmp_path):
    table = msvi.read_tables(write_files(tmp_path, transfers=TRANSFERS, ages="subject_id,age 7,50"))
    np.testing.assert_array_equal(table.age, [50, 50, 50, np.nan])
    assert get_metadata(table).sources[1].unmatched_main_row_count == 1
    assert [problem.patient for problem in get_metadata(table).problems] == ["8"]


@pytest.mark.parametrize(
    ("main_id", "name", "other_id"),
    [("patient_id", "patients", "id"), ("mrn", "people", "patient_no"), ("hn", "people", "hn")],
)
def test_key_with_other_name_is_detected(main_id, name, other_id, tmp_path):
    moves = f"{main_id},unit,date 11,Ward,2024-01-01 11,ICU,2024-01-02 12,Ward,2024-01-05"
    paths = write_files(tmp_path, moves=moves, **{name: f"{other_id},age 12,80 11,50"})
    assert msvi.read_tables(paths).age.tolist() == [50, 50, 80]


def test_unclear_key_raises_until_chosen(tmp_path):
    paths = write_files(tmp_path, transfers=TRANSFERS, ages="age,a,b 50,7,8 60,8,7")
    with pytest.raises(msvi.NeedsChoice, match="Choose the id column") as raised:
        msvi.read_tables(paths)
    assert (raised.value.file, raised.value.field) == ("ages.csv", "join_id")
    reading = msvi.Reading(join_id="b")
    assert msvi.read_tables(paths, [msvi.Reading(), reading]).age.tolist() == [60, 60, 60, 50]


def test_several_rows_per_id_raises_for_a_file_and_is_noted_for_a_member(tmp_path):
    codes = "hadm_id,icd 70,I10 70,E11 80,I10"
    paths = write_files(tmp_path, admissions=ADMISSIONS, diagnoses=codes)
    with pytest.raises(msvi.NeedsChoice, match='several rows per "hadm_id"'):
        msvi.read_tables(paths)
    assert len(msvi.read_tables(paths, [msvi.Reading(), msvi.Reading(role="skip")])) == 3
    table = msvi.read_tables(make_zip({path.name: path.read_text() for path in paths}))
    assert len(table) == 3
    assert "so it was not used" in get_metadata(table).problems[0].problem


def test_stack_unifies_names_types_and_decimal_marks(tmp_path):
    paths = write_files(
        tmp_path,
        first="id,crp,sex,age 1,1.234,F,50 2,7.5,F,60",
        second="Sex;CRP;ID;age;bmi M;<0,5;3;70;21,5 M;1.234;4;80;30",
    )
    table = Table.from_frame(msvi.read_tables(paths))
    assert table.get_column("crp").values.tolist() == [1.234, 7.5, 0.5, 1234]
    assert table.get_column("sex").levels == ("F", "M")
    np.testing.assert_array_equal(table.get_column("bmi").values, [np.nan, np.nan, 21.5, 30])
    assert table.row_numbers.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("read", [msvi.read_table, msvi.read_tables])
def test_sheets_with_same_columns_are_stacked(read):
    header = ["id", "day"]
    data = make_workbook(Cover=[["Study"]], Q1=[header, [1, 5], [2, 6]], Q2=[header, [3, 7]])
    assert read(data).day.tolist() == [5, 6, 7]
    assert read(data, msvi.Reading(sheet="Q2")).day.tolist() == [7]


def test_recurring_ids_raise_until_explained(tmp_path):
    paths = write_files(tmp_path, north="id,day 1,5 2,6", south="id,day 1,7 2,8")
    with pytest.raises(msvi.NeedsChoice, match="mostly the same ids") as raised:
        msvi.read_tables(paths)
    assert raised.value.file == "south.csv"
    assert msvi.read_tables(paths, msvi.Reading(role="stack")).id.tolist() == ["1", "2", "1", "2"]
    separate = msvi.read_tables(paths, msvi.Reading(role="stack_separate"))
    assert separate.id.tolist() == ["north:1", "north:2", "south:1", "south:2"]


def test_same_file_twice_raises(tmp_path):
    with pytest.raises(msvi.NeedsChoice, match="the same rows"):
        msvi.read_tables(write_files(tmp_path, cohort="day,died 5,1 6,0") * 2)


def test_error_names_its_file(tmp_path):
    paths = write_files(tmp_path, transfers=TRANSFERS, empty="id,age")
    with pytest.raises(msvi.DataError, match=r"^empty\.csv: .*no rows"):
        msvi.read_tables(paths)


def test_redcap_dictionary_gives_labels_units_and_levels():
    dictionary = (
        "Variable / Field Name,Form Name,Field Type,Field Label,"
        '"Choices, Calculations, OR Slider Labels",Field Note\n'
        "record_id,baseline,text,Record ID,,\n"
        "cr,baseline,text,<b>Creatinine</b>,,mg/dL\n"
        'sex,baseline,radio,Sex,"1, Male | 2, Female",\n'
        'hx,baseline,checkbox,History,"1, Stroke | 2, Cancer, any",\n'
    )
    data = b"record_id,cr,sex,hx___1,hx___2\n1,1.5,2,0,1\n2,0.9,1,1,0\n"
    frame = msvi.read_tables([dictionary.encode(), data])
    table = Table.from_frame(frame)
    assert frame.sex.tolist() == ["Female", "Male"]
    assert (table.labels["cr"], table.units) == ("Creatinine", {"cr": "mg/dL"})
    assert table.labels["hx___2"] == "History: Cancer, any"


def test_choice_keeps_its_file_through_pickling_and_has_no_field_name_in_label(tmp_path):
    paths = write_files(tmp_path, transfers=TRANSFERS, ages="subject_id;weight 7;1.234 8;80")
    with pytest.raises(msvi.NeedsChoice, match=r"\(decimal\)") as raised:
        msvi.read_tables(paths)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.file, error.field) == ("ages.csv", "decimal")
    assert error.labelled_message.endswith("Choose the file's decimal mark.")


NARROW_EXPORT = "id,day,died,age 1,5,0,50 2,6,1,60 3,7,0,70"
WIDE_HEADER = "id,day,died,age,crp,ldh,il6"


@pytest.mark.parametrize("first_id", [3, 4])
def test_export_with_added_columns_and_other_ids_is_stacked(first_id, tmp_path):
    wide = f"{WIDE_HEADER} {first_id},8,1,40,1,2,3 5,9,0,45,4,5,6 6,2,0,55,7,8,9"
    sheets = {
        name: [row.split(",") for row in text.split()]
        for name, text in {"old": NARROW_EXPORT, "new": wide}.items()
    }
    for sources in (write_files(tmp_path, old=NARROW_EXPORT, new=wide), make_workbook(**sheets)):
        table = msvi.read_tables(sources)
        assert table.day.tolist() == [5, 6, 7, 8, 9, 2]
        assert table.crp.isna().tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("id_name", "cause"), [("id", "mostly the same ids"), ("bmi", "no shared id column")]
)
def test_export_with_added_columns_and_unclear_patients_raises(id_name, cause, tmp_path):
    wide = f"{WIDE_HEADER} 1,8,1,40,1,2,3 2,9,0,45,4,5,6 3,2,0,55,7,8,9"
    paths = write_files(
        tmp_path, north=NARROW_EXPORT.replace("id", id_name), south=wide.replace("id", id_name)
    )
    with pytest.raises(msvi.NeedsChoice, match=f"similar columns and {cause}"):
        msvi.read_tables(paths)
    assert len(msvi.read_tables(paths, msvi.Reading(role="stack_separate"))) == 6


def test_same_records_with_added_columns_are_joined(tmp_path):
    wide = f"{WIDE_HEADER} 3,7,0,70,7,8,9 1,5,0,50,1,2,3 2,6,1,60,4,5,6"
    table = msvi.read_tables(write_files(tmp_path, outcomes=NARROW_EXPORT, labs=wide))
    assert table.sort_values("id").crp.tolist() == [1, 4, 7]


def test_sodium_is_not_a_missing_test_name(tmp_path):
    labs = "id,day,test,value 1,0,Na,140 1,0,K,4 2,0,Na,131 2,0,NA,7"
    table = msvi.read_tables(write_files(tmp_path, cohort=NARROW_EXPORT, labs=labs))
    assert set(table) == {"id", "day", "died", "age", "Na", "K"}
    assert 'labs.csv: 1 row skipped: "test" is blank or NA.' in msvi.reading_notes(table)


def test_na_among_other_levels_stays_missing():
    table = msvi.read_table(b"smoker,ward\nyes,J\nNa,K\nno,NA\n")
    assert table.isna().sum().tolist() == [1, 1]
