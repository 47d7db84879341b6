"""Times whose cells or column names carry their unit."""

import io
from datetime import timedelta

import openpyxl
import pandas as pd
import pytest

import msvi_core as msvi
from tests.data.helpers import (
    DEATH,
    PATIENTS,
    format_paths,
    make_cohort,
    read_text,
)

HEADER = "id,icu,icu_day,died,end_day\n"


@pytest.mark.parametrize("kind", ["workbook", "parquet", "frame"])
def test_duration_converted_once(kind):
    cells = {"id": ["a", "b"], "hours_to_icu": [timedelta(4), timedelta(hours=6)]}
    rows = pd.DataFrame(cells | {"died": [1, 0], "los_days": [9, 5]})
    file = io.BytesIO()
    if kind == "workbook":
        book = openpyxl.Workbook()
        for row in (rows.columns, *rows.itertuples(index=False)):
            book.active.append(list(row))
        book.save(file)
    elif kind == "parquet":
        rows.to_parquet(file)
    rows = rows if kind == "frame" else msvi.read_table(file)
    assert format_paths(msvi.build_cohort(rows, msvi.suggest_mapping(rows))) == {
        "a": "Ward 0 ICU 4 Death 9",
        "b": "Ward 0 ICU 0.25 Discharge 5",
    }


@pytest.mark.parametrize("entry", ["12 h", "12 H", "12hrs", "720 min", "0.5 d"])
@pytest.mark.parametrize("end", ["14 days", "2 weeks", "14"])
def test_units_in_cells_are_converted(entry, end):
    cohort = make_cohort(f"{HEADER}a,1,{entry},1,{end}", PATIENTS)
    assert format_paths(cohort) == {"a": "Ward 0 ICU 0.5 Death 14"}


def test_unknown_unit_refused_until_type_set():
    rows = f"{HEADER}a,1,2 m,1,9"
    with pytest.raises(msvi.DataError, match="unit of time"):
        make_cohort(rows, PATIENTS)
    assert format_paths(make_cohort(read_text(rows, types={"icu_day": "number"}), PATIENTS)) == {
        "a": "Ward 0 ICU 2 Death 9"
    }
    with pytest.raises(msvi.DataError, match="different units"):
        make_cohort(f"{HEADER}a,1,2 h,1,9 days", PATIENTS, time_unit="cycles")


@pytest.mark.parametrize(
    ("keys", "unit", "path"),
    [
        ({}, "hours", "Ward 0 Death 48"),
        ({"end_of_follow_up": 24}, "hours", "Ward 0 . 24"),
        ({"convert_to_days": True}, "days", "Ward 0 Death 2"),
        ({"time_unit": "minutes"}, "minutes", "Ward 0 Death 2880"),
    ],
)
def test_unit_in_every_name_applies_to_handwritten_mapping(keys, unit, path):
    states = [DEATH | {"time": "los_hours"}]
    cohort = make_cohort("id,los_hours,died\na,48,1", PATIENTS, states=states, **keys)
    assert (cohort.time_unit, format_paths(cohort)) == (unit, {"a": path})
    assert len(cohort.problems) == 1


def test_named_unit_is_converted_beside_unnamed_column():
    states = [{"name": "ICU", "time": "icu_hours"}, DEATH | {"time": "los"}]
    cohort = make_cohort("id,icu_hours,los,died\na,6,9,1", PATIENTS, states=states)
    assert format_paths(cohort) == {"a": "Ward 0 ICU 0.25 Death 9"}
    codes = dict(zip(cohort.problems.column, cohort.problems.code, strict=True))
    assert codes == {"icu_hours": "unit_conversion", "los": "unit_assumed"}
