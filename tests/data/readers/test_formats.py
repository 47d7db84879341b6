"""Each file format in its real-world variants, and the errors for invalid files."""

import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import msvi_core as msvi
from msvi_core.data import limits
from tests.data.helpers import (
    PATIENTS,
    format_paths,
    make_cohort,
    read_text,
)
from tests.data.readers.builders import make_workbook, make_zip

CLEAN = pd.DataFrame(
    {
        "id": ["007", "7", "12"],
        "age": [70.5, np.nan, 1234.25],
        "town": ["Cádiz", "Vigo, north", "Cádiz"],
        "icu": [1, 0, 0],
        "icu_day": [2.5, np.nan, np.nan],
        "died": [1, 0, 1],
        "end_day": [9, 6, 4],
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CSV.splitlines(keepends=True)


def assert_clean(rows):
    actual = make_cohort(rows, PATIENTS, variables=["age", "town"])
    assert format_paths(actual) == {
        "7": "Ward 0 . 6",
        "12": "Ward 0 Death 4",
        "007": "Ward 0 ICU 2.5 Death 9",
    }
    np.testing.assert_array_equal(actual.variables.age, [np.nan, 1234.25, 70.5, 70.5])
    assert list(actual.variables.town) == ["Vigo, north", *["Cádiz"] * 3]
    assert actual.excluded_count == 0


ROWS = [list(CLEAN), *CLEAN.to_numpy().tolist()]
VARIANTS = {
    "plain": CSV.encode(),
    "utf-8 with a mark": CSV.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "european": CLEAN.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "bars": CLEAN.to_csv(index=False, sep="|").encode(),
    "old line ends": CSV.replace("\n", "\r").encode(),
    "all quoted": CLEAN.to_csv(index=False, quoting=1).encode(),
    "row names": CLEAN.to_csv().encode(),
    "spaces": CSV.replace(",", ", ").replace(",  north", ", north").encode(),
    "declared separator": ("sep=;\n" + CLEAN.to_csv(index=False, sep=";")).encode(),
    "titles": f"Admissions; 2020\nExported:,2021-01-05\n\n,,,,\n{CSV}".encode(),
    "group names": f"Patient,,,ICU,,Death,\n{CSV}".encode(),
    "units": "".join([HEADER, ",years,,,days,,days\n", *LINES]).encode(),
    "dashes for units": "".join([HEADER, ",-,,,-,,days\n", *LINES]).encode(),
    "details above": f"Hospital,General,Ward,3\nFrom,2020-01-01,To,2021-01-01\n\n{CSV}".encode(),
    "merged names": ("id,age,town,icu,,died,end_day\n,,,,day,,\n" + "".join(LINES)).encode(),
    "subtotals": "".join([HEADER, *LINES[:2], "Subtotal,70.5,,1,2.5,1,15\n", LINES[2]]).encode(),
    "guarded ids": CSV.replace("007", '="007"').encode(),
    "trailing separators": (HEADER + "".join(LINES).replace("\n", ",\n")).encode(),
    "empty rows": (CSV.replace("\n", "\n\n") + ",,,,,,\n  \n").encode(),
    "pasted exports": "".join([HEADER, LINES[0], HEADER, *LINES[1:]]).encode(),
    "foot": f"{CSV}Total,1304.75,,1,2.5,2,19\n\nSource: the hospital\n(3 rows affected)".encode(),
    "workbook": make_workbook(Data=ROWS),
    "report": make_workbook(
        Cover=[["Study"]],
        Data=[["Admissions"], [], *([None, *row] for row in ROWS), [None, "Mean", 652.4]],
    ),
    "parquet": CLEAN.to_parquet(),
    "gzip": gzip.compress(CSV.encode()),
    "zip": make_zip({"export/a.csv": CSV, "__MACOSX/._a.csv": "x", "README.txt": "Read me."}),
    "zipped workbook": make_zip({"a.xlsx": make_workbook(Data=ROWS)}),
    "spaces before quotes": CLEAN.to_csv(index=False, quoting=1).replace('","', '", "').encode(),
    "distant cell": make_workbook(cells={"AZ1048576": "x"}, Data=ROWS),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variant_gives_clean_cohort(variant):
    assert_clean(msvi.read_table(VARIANTS[variant]))


@pytest.mark.parametrize("kind", ["sav", "dta", "xport"])
def test_statistical_file_complete_and_truncated(kind, tmp_path):
    file = tmp_path / "cohort"
    getattr(pyreadstat, f"write_{kind}")(CLEAN, file)
    assert_clean(msvi.read_table(file))
    for byte_count in (80, 100):
        with pytest.raises(msvi.DataError, match="cut off"):
            msvi.read_table(file.read_bytes()[:-byte_count])


def test_spss_value_labels_and_declared_missing_codes(tmp_path):
    rows = pd.DataFrame(
        {"sex": [1, 2, 9, 1, 1], "pain": [0, 3, 5, 10, 7], "age": [50, 999, 61, 70, 8]}
    )
    labels = {"sex": {1: "Male", 2: "Female", 9: "Refused"}, "pain": {0: "None", 10: "Worst"}}
    rows["day"], labels["day"] = [3, 4, 888, 6, 7], {888: "Not applicable"}
    missing = {"sex": [9], "age": [999]}
    pyreadstat.write_sav(rows, tmp_path / "f", variable_value_labels=labels, missing_ranges=missing)
    actual = msvi.read_table(tmp_path / "f")
    assert actual.sex.dropna().tolist() == ["Male", "Female", "Male", "Male"]
    assert (actual.pain.tolist(), actual.age.count()) == ([0, 3, 5, 10, 7], 4)
    assert actual.day.max() == 7


def test_workbook_sheets_dates_and_error_cells():
    log = [
        ["when", "crp"],
        [pd.Timestamp("2020-03-01 06:00"), 1.234],
        ["13/03/2020", "#DIV/0!"],
        [43905, 7],
    ]
    data = make_workbook(Data=ROWS, Log=log)
    assert msvi.sheet_names(data) == ["Data", "Log"]
    assert msvi.sheet_names(CSV.encode()) == []
    actual = msvi.read_table(io.BytesIO(data), msvi.Reading(sheet="log"))
    assert actual.when.dt.day.tolist() == [1, 13, 15]
    assert msvi.describe_columns(actual).iloc[1].tolist()[4:] == [
        "1.234 to 7",
        '1 cell read as blank: "#DIV/0!".',
    ]
    with pytest.raises(msvi.NeedsChoice) as raised:
        msvi.read_table(data, msvi.Reading(sheet="Other"))
    assert list(raised.value.options) == ["Data", "Log"]


def test_swapped_dates_are_restored():
    days = pd.date_range("2021-03-08", periods=10)
    cells = [f"{d:%d/%m/%Y}" if d.day > 12 else pd.Timestamp(2021, d.day, 3) for d in days]
    actual = msvi.describe_columns(
        msvi.read_table(make_workbook(Data=[["n", "on"], *enumerate(cells)]))
    )
    assert actual["values"][1] == "2021-03-08 to 2021-03-17"
    assert "swapped back" in actual.note[1]


def test_carriage_return_line_endings_in_long_file():
    assert msvi.read_table(b"a,b,c\r" + b"1,2,3\r" * 40_000).shape == (40_000, 3)


def test_skipped_rows_and_sheets_are_reported():
    rows = msvi.read_table(VARIANTS["foot"])
    assert make_cohort(rows, PATIENTS).problems.row.tolist() == [5, 7, 8]
    assert "Row 5 was skipped" in msvi.reading_notes(rows)[0]
    two_years = msvi.read_table(make_workbook(First=ROWS, Second=ROWS), msvi.Reading(role="main"))
    assert '"Second"' in make_cohort(two_years, PATIENTS).problems.problem[0]


def test_patient_named_max_is_not_a_total():
    assert len(read_text("name,ward,age\nAna,A,50\nLee,B,61\nMax,A,72\n")) == 3


def test_row_numbers_survive_editing_and_shuffling():
    rows = read_text(f"Title\n{HEADER}\n{LINES[0]}x,1,,1,,0,5\n{LINES[1]}")
    rows = rows.assign(extra=[1, 2, 3]).sample(frac=1, random_state=0)
    rows.loc[:, "age"] = 3.0
    assert make_cohort(rows, PATIENTS).problems.row.tolist() == [5]


def test_repeated_and_blank_names_are_made_unique():
    rows = read_text("id,age,,age\n1,2,3,4\n")
    assert list(rows) == ["id", "age (1)", "Unnamed 3", "age (2)"]
    with pytest.raises(msvi.DataError, match=r'no column "age".*age \(\d\)'):
        msvi.column_levels(rows, "age")


def test_reading_options_override_detection():
    data = "a b\nимя 1\n".encode("cp1251")
    actual = msvi.read_table(data, msvi.Reading(encoding="cp1251", separator=" "))
    assert actual.a.tolist() == ["имя"]
    assert list(read_text("1,2\n3,4\n", header_row=1)) == ["1", "2"]


INVALID_FILES = {
    "empty": b" \n",
    "no rows": HEADER.encode(),
    "where the column names should be": "".join(LINES).encode(),
    "only one column": b"Dear colleague\nhere is the file\n",
    "middle of row 4": CSV[:-8].encode(),
    "Row 3 has more cells": CSV.replace('"', "").encode(),
    "Row 2 opens a quotation mark": b'id,age,note\n1,50,"tall\n2,60,fine\n3,70,short"\n4,80,\n',
    "Row 5 begins a second table": (CSV + CLEAN.iloc[:, ::-1].to_csv(index=False)).encode(),
    "upload that file": make_workbook(Data=[[line] for line in CSV.splitlines()]),
    "is a PDF document": b"%PDF-1.7 ...",
    "gzip archive but cannot": VARIANTS["gzip"][:-20],
    "holds 0 files": make_zip({"scan.pdf": "%PDF"}),
    "HTML": b"<!DOCTYPE html><table></table>",
    "not a table": bytes(range(256)) * 9,
    "workbook but cannot": VARIANTS["workbook"][:-200],
    "another kind of file": make_zip({"[Content_Types].xml": "<w/>"}),
    "Parquet file but cannot": VARIANTS["parquet"][:-20],
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_raises_with_cause(cause):
    with pytest.raises(msvi.DataError, match=cause):
        msvi.read_table(INVALID_FILES[cause])


def test_absent_file_raises(tmp_path):
    with pytest.raises(msvi.DataError, match="Cannot open"):
        msvi.read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("variant", ["plain", "workbook", "parquet"])
@pytest.mark.parametrize(
    ("limit", "value"),
    [("MAX_FILE_BYTES", 50), ("MAX_ROWS", 2), ("MAX_COLUMNS", 6), ("MAX_CELLS", 20)],
)
def test_size_limit_is_enforced(variant, limit, value, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(msvi.DataError, match="limit"):
        msvi.read_table(VARIANTS[variant])


def test_workbook_limits_are_checked_before_unpacking(monkeypatch):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for index in range(1, 30):
        book.active.cell(index * 30_000, index * 500, 1)
    book.save(file)
    with pytest.raises(msvi.DataError, match="cells; the limit"):
        msvi.read_table(file)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(msvi.DataError, match="unpacks"):
        msvi.read_table(VARIANTS["workbook"])


def test_parquet_text_size_is_checked_before_decoding(monkeypatch):
    data = pd.DataFrame({"id": range(100), "note": "x" * 1000}).to_parquet()
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 50_000)
    with pytest.raises(msvi.DataError, match="unpacks"):
        msvi.read_table(data)


@pytest.mark.parametrize("value", ["\u22121.2", "≥90", "Yes ✓", "—5", "charset=cp1252 é"])
@pytest.mark.parametrize("rows", [3, 60, 400])
def test_valid_utf8_is_never_decoded_as_cp1252(value, rows):
    text = "id,x\n" + "".join(f"P{n},{value if n % 2 else n}\n" for n in range(rows))
    assert read_text(text, types={"x": "text"}).x[1] == value


@pytest.mark.parametrize("variant", ["gzip", "zip"])
def test_archive_unpacked_limit_is_enforced(variant, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(msvi.DataError, match="unpacks"):
        msvi.read_table(VARIANTS[variant])


@pytest.mark.parametrize(
    ("encoding", "value"),
    [("cp1251", "муж"), ("cp1251", "Иванов Пётр"), ("cp1253", "Θήλυ"), ("gb18030", "男性患者")],
)
@pytest.mark.parametrize("row_count", [3, 400])
def test_other_script_asks_for_encoding(encoding, value, row_count):
    data = ("id,x\n" + "".join(f"P{n},{value}\n" for n in range(row_count))).encode(encoding)
    with pytest.raises(msvi.NeedsChoice, match="Choose its encoding"):
        msvi.read_table(data)
    assert msvi.read_table(data, msvi.Reading(encoding=encoding)).x[0] == value


def test_mixed_encodings_raise():
    with pytest.raises(msvi.NeedsChoice, match="garbled"):
        msvi.read_table("id,ward\n1,Réa\n".encode() + "2,Réa\n".encode("cp1252"))


def test_merged_cells_take_the_displayed_value():
    rows = [["id", "hospital", "age"], [1, "A", 50], [2, None, 60], [3, "B", 70], [4, None, None]]
    table = msvi.read_table(make_workbook(merged=["B2:B3", "B4:B5"], Data=rows))
    assert table.hospital.tolist() == ["A", "A", "B", "B"]
    assert table.age.count() == 3
    assert msvi.reading_notes(table) == ["2 merged cells took the value shown."]


def test_distant_cell_is_reported():
    assert '"AZ1048576"' in msvi.reading_notes(msvi.read_table(VARIANTS["distant cell"]))[0]
