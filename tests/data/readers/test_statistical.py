"""Dates, durations and labels of SPSS, Stata, SAS and Parquet files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import msvi_core as msvi
from msvi_core.data.table import Table
from tests.data.helpers import DEATH, PATIENTS, format_paths, get_exclusions, make_cohort

# 2021-08-18 is day 22,510 since 1960-01-01, and day 160,285 since 1582-10-14.
DAY_1960, DAY_1582, DAY = 22_510, 160_285, 86_400


def write_and_read(directory, kind, values, display_format, name="x", **options):
    frame = pd.DataFrame({"id": np.arange(len(values), dtype=float), name: np.array(values, float)})
    write_file = getattr(pyreadstat, f"write_{kind}")
    write_file(frame, directory / "file", variable_format={name: display_format}, **options)
    return msvi.read_table(directory / "file")


@pytest.mark.parametrize(
    ("kind", "display_format", "number", "expected"),
    [
        ("dta", "%td", DAY_1960, "2021-08-18"),
        ("dta", "%tdDD/NN/CCYY", DAY_1960, "2021-08-18"),
        ("dta", "%-dM_d,_CY", DAY_1960, "2021-08-18"),
        ("dta", "%tcCCYY-NN-DD_HH:MM", (DAY_1960 + 0.25) * DAY * 1000, "2021-08-18 06:00"),
        ("dta", "%tm", 61 * 12 + 7, "2021-08-01"),
        ("dta", "%tq", 61 * 4 + 2, "2021-07-01"),
        ("dta", "%tw", 61 * 52 + 2, "2021-01-15"),
        ("sav", "EDATE10", DAY_1582 * DAY, "2021-08-18"),
        ("sav", "DATETIME20", (DAY_1582 + 0.25) * DAY, "2021-08-18 06:00"),
        ("xport", "DDMMYY10", DAY_1960, "2021-08-18"),
        ("xport", "DATETIME20", (DAY_1960 + 0.25) * DAY, "2021-08-18 06:00"),
    ],
)
def test_display_format_gives_date(kind, display_format, number, expected, tmp_path):
    table = write_and_read(tmp_path, kind, [number, np.nan], display_format)
    assert table.x.tolist() == [pd.Timestamp(expected), pd.NaT]


@pytest.mark.parametrize(
    ("kind", "display_format"), [("sav", "DTIME11"), ("sav", "TIME8"), ("xport", "TIME8")]
)
def test_duration_keeps_its_days(kind, display_format, tmp_path):
    table = write_and_read(tmp_path, kind, [2.5 * DAY, 0.25 * DAY], display_format)
    column = Table.from_frame(table).get_column("x")
    assert (column.values.tolist(), column.unit) == ([2.5, 0.25], "days")


def test_time_within_one_day_is_time_of_day(tmp_path):
    table = write_and_read(tmp_path, "sav", [52_200, 60], "TIME8", "admit_time")
    assert table.admit_time.tolist() == ["14:30:00", "00:01:00"]


def test_far_date_is_one_invalid_cell(tmp_path):
    table = write_and_read(tmp_path, "dta", [DAY_1960, 387_582, 2_936_549, DAY_1960], "%td")
    summary = msvi.describe_columns(table).iloc[1]
    assert (summary.type, summary.blanks) == ("date", 2)
    assert summary.note == '1 cell read as blank: "3021-03-01".'


@pytest.mark.parametrize("as_parquet", [True, False])
def test_placeholder_date_is_missing_and_mistyped_year_is_invalid(as_parquet):
    ends = ["2021-01-05", "9999-12-31", "3021-01-05", "1900-01-01"]
    frame = pd.DataFrame({"id": list("abcd"), "end_day": np.array(ends, "datetime64[ms]")})
    frame = frame.assign(admitted=pd.Timestamp("2021-01-01"), seen=pd.Timestamp("2021-01-05"))
    table = msvi.read_table(frame.to_parquet()) if as_parquet else frame
    states = [DEATH | {"flag": None}]
    cohort = make_cohort(table, PATIENTS, states=states, start="admitted", last_seen="seen")
    assert format_paths(cohort) == {"a": "Ward 0 Death 4", "b": "Ward 0 . 4", "d": "Ward 0 . 4"}
    assert list(get_exclusions(cohort)) == ["c"]


@pytest.mark.parametrize("kind", ["sav", "dta", "xport"])
@pytest.mark.parametrize(
    ("raw_label", "label", "unit"),
    [
        ("Creatinine (mg/dL)", "Creatinine", "mg/dL"),
        ("Age [years]", "Age", "years"),
        ("Platelets (x10^9/L)", "Platelets", "x10^9/L"),
        ("Smoker (yes/no)", "Smoker (yes/no)", None),
    ],
)
def test_variable_label_and_unit(kind, raw_label, label, unit, tmp_path):
    frame = pd.DataFrame({"id": [1.0, 2.0], "x": [1.5, 2.5]})
    getattr(pyreadstat, f"write_{kind}")(frame, tmp_path / "f", column_labels=[None, raw_label])
    table = Table.from_frame(msvi.read_table(tmp_path / "f"))
    assert (table.labels, table.units.get("x")) == ({"x": label}, unit)
