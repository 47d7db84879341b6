"""The path from files and saved choices to a cohort."""

import pytest

import msvi_core as msvi
from msvi_core.pipeline import (
    InputFile,
    Upload,
    load_cohort,
    load_table,
    override_readings,
    restore_inputs,
)
from tests.data.helpers import DEATH, PATIENTS

MAIN = Upload("cohort.csv", b"id,age,died,end_day\n1,50,1,4\n2,999,0,6\n")
SECOND = Upload("labs.csv", b"number;age;crp\n2;61;1,5\n1;51;999\n")
FILES = [InputFile(MAIN), InputFile(SECOND, msvi.Reading(role="variables", join_id="number"))]


def test_variables_file_is_joined_by_mapping_id():
    mapping = msvi.Mapping.from_dict(PATIENTS | {"states": [DEATH]})
    cohort = load_cohort(FILES, mapping.replace(variables=["age (second file)"]))
    assert cohort.variables["age (second file)"].tolist() == [51, 61]


def test_override_readings_routes_corrections_to_their_file():
    values = {"missing": {"AGE": ["999"], "crp": ["999"]}, "separator": ","}
    values["types"] = {"age (second file)": "category"}
    files = override_readings(FILES, values)
    assert (
        files[0].reading.to_dict()
        == msvi.Reading(missing={"age": ["999"]}, separator=",").to_dict()
    )
    assert files[1].reading.types == {"age": "category"}
    assert load_table(files, "id")[["age", "crp"]].count().tolist() == [1, 1]
    with pytest.raises(msvi.DataError, match='no column "bmi"'):
        override_readings(FILES, {"types": {"bmi": "number"}})


def test_correction_for_absent_column_does_not_block():
    assert len(load_table([InputFile(MAIN, msvi.Reading(types={"bmi": "number"}))])) == 2


def test_restore_inputs_pairs_by_digest_then_name_then_position():
    saved = [file.to_saved() for file in FILES]
    renamed, edited = Upload("cohort.csv", SECOND.data), Upload("other.csv", MAIN.data + b"\n")
    assert restore_inputs(saved, [renamed, edited]) == [
        InputFile(edited),
        InputFile(renamed, FILES[1].reading),
    ]
    newer = [Upload(upload.name, upload.data + b"\n") for upload in (SECOND, MAIN)]
    assert [file.upload for file in restore_inputs(saved, newer)] == newer[::-1]
    with pytest.raises(msvi.DataError, match=r"also used labs\.csv"):
        restore_inputs(saved, [MAIN])


@pytest.mark.parametrize(
    ("data", "values", "expected"),
    [
        (b"id;x\n1;1,100\n2;1,200\n", {"decimal": ","}, 1.1),
        (b"id,x\n1,1.100\n2,1.200\n", {"decimal": ","}, 1.1),
        (b"id;x\n1;01/02/2024\n2;03/04/2024\n", {"date_order": "day_first"}, "2024-02-01"),
        ("id;x\n1;мужской\n2;женский\n".encode("cp1251"), {"encoding": "cp1251"}, "мужской"),
    ],
)
def test_variables_file_takes_only_required_reading_options(data, values, expected):
    second = InputFile(Upload("labs.csv", data), msvi.Reading(role="variables"))
    table = load_table(override_readings([InputFile(MAIN), second], values), "id")
    assert str(table.x[0]).startswith(str(expected))


def test_decimal_mark_of_variables_file_does_not_change_main_file():
    main = InputFile(Upload("cohort.csv", b"id,y\n1,1.100\n2,1.200\n"))
    upload = Upload("labs.csv", b"id;x\n1;1,100\n2;1,200\n")
    files = [main, InputFile(upload, msvi.Reading(role="variables"))]
    table = load_table(override_readings(files, {"decimal": ","}), "id")
    assert (table.y[0], table.x[0]) == (1.1, 1.1)
