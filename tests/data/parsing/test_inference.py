"""Type inference for columns."""

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from tests.data.helpers import (
    EVENTS,
    format_paths,
    make_cohort,
    make_variable_cohort,
    read_text,
)

NAN = np.nan


def parse_variable(*cells, **reading):
    """Return the cohort whose variable x has `cells` in a semicolon-separated file."""
    rows = read_text("x;day\n" + "".join(f"{cell};5\n" for cell in cells), **reading)
    states = [{"name": "Death", "time": "day", "final": True}]
    return make_cohort(
        rows, {"layout": "patients", "first_state": "Ward", "states": states}, variables=["x"]
    )


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "1.234,5", "2.000"], [1.5, 1234.5, 2000]),
        (["1.5", "1,234.5", "2,000"], [1.5, 1234.5, 2000]),
        (["1\u00a0234,5", "1'000", "0,125"], [1234.5, 1000, 0.125]),
        (["1,5", "2.5", "3"], [1.5, 2.5, 3]),
        (["<0.5", "> 90", "12"], [0.5, 90, 12]),
        (["95%", "88 %", "91"], [95, 88, 91]),
        (["12 mg/dL", "3.5 mg/dl", "7mg/dL"], [12, 3.5, 7]),
        (["1.2E+3", "−4", "\uff11\uff12"], [1200, -4, 12]),
        (["14 H", "3.1 L", "7", "9.5*", "15 (H)"], [14, 3.1, 7, 9.5, 15]),
        (["5 x10^9/L", "7.5 x10^9/L"], [5, 7.5]),
        ([*range(79, 90), "90+"], range(79, 91)),
        (["07", "45", "3"], [7, 45, 3]),
        (["4", "not done", "n/a", "5"], [4, NAN, NAN, 5]),
    ],
)
def test_formatted_numbers(cells, numbers):
    np.testing.assert_array_equal(parse_variable(*cells).variables.x, numbers)


@pytest.mark.parametrize("invalid", ["haemolysed", "#DIV/0!", "6 months", "Inf", "3-4", "1,2,3"])
def test_invalid_cell_is_missing_and_reported(invalid):
    actual = parse_variable(41, 52, invalid, 63)
    np.testing.assert_array_equal(actual.variables.x, [41, 52, NAN, 63])
    assert actual.problems[["row", "column", "action"]].to_numpy().tolist() == [
        [4, "x", "read as blank"]
    ]


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_ambiguous_decimal_mark_raises(cell):
    with pytest.raises(msvi.NeedsChoice, match=f'"x", "{cell}"') as raised:
        parse_variable(cell, 80)
    assert (raised.value.field, raised.value.column) == ("decimal", "x")
    actual = {
        mark: parse_variable(cell, 80, decimal=mark).variables.x[0] for mark in raised.value.options
    }
    assert actual == {mark: 1.234 if mark in cell else 1234 for mark in ".,"}


def test_decimal_mark_is_inferred_from_other_column():
    assert read_text("a;b\n1.234;0,5\n").a[0] == 1234
    assert read_text("a;b\n1.234;0.5\n").a[0] == 1.234
    assert read_text("a,b\n1.234,5\n").a[0] == 1.234


@pytest.mark.parametrize(
    "cells",
    [
        [1, 0, None, 1],
        [True, False, None, True],
        pd.array([True, False, None, True], "boolean"),
        pd.Categorical([1, 0, None, 1]),
        ["YES", "no ", "unknown", "y"],
        ["Oui", "Non", "", "Oui"],
        ["1.0", "0", "NA", "1"],
    ],
)
def test_yes_no_spellings_give_same_variable(cells):
    actual = make_variable_cohort(cells).variables.x
    assert (list(actual.cat.categories), list(actual.cat.codes)) == (["no", "yes"], [1, 0, -1, 1])


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["male", "Female", "MALE", "Male."], ["male", "Female"]),
        (["b", "a"], ["a", "b"]),
        ([">50", "20-50", "20-50", "<=20"], ["<=20", "20-50", ">50"]),
        (["Wave 10", "Wave 2", "Wave 10"], ["Wave 2", "Wave 10"]),
        (["Severe", "None", "Mild", "Severe"], ["None", "Mild", "Severe"]),
        (["1", "2", "3a", "3b", "2", "1"], ["1", "2", "3a", "3b"]),
        (["08001", "28004", "08001"], ["08001", "28004"]),
        (["2+", "0", "1+", "0"], ["0", "1+", "2+"]),
        (["+", "-", "-"], ["-", "+"]),
        (["Cádiz", "Ca\u0301diz", "Vigo"], ["Cádiz", "Vigo"]),
        (pd.Categorical(["z", "z", "a"], ["z", "q", "a"], ordered=True), ["z", "a"]),
        (pd.Categorical([3, 1, 2]), ["1", "2", "3"]),
    ],
)
def test_levels_have_one_spelling_and_fixed_order(cells, levels):
    for order in (cells, cells[::-1]):
        actual = make_variable_cohort(order).variables.x.cat.categories
        assert [level.lower() for level in actual] == [level.lower() for level in levels]


def test_codes_keep_trailing_zeros():
    assert list(read_text("icd9,day\n250.0,1\n250.00,2\n").icd9) == ["250.0", "250.00"]


def test_types_and_missing_codes_override_inference():
    ages = [999, 61, "999,0", 48, 75]
    with pytest.raises(msvi.NeedsChoice, match="holds 999"):
        parse_variable(*ages)
    np.testing.assert_array_equal(
        parse_variable(*ages, missing={"X": [999]}).variables.x, [NAN, 61, NAN, 48, 75]
    )
    assert list(parse_variable(3, 1, 2, types={"x": "category"}).variables.x) == ["3", "1", "2"]
    assert parse_variable("045", "101", types={"x": "number"}).variables.x.sum() == 146
    with pytest.raises(msvi.DataError, match='no column "y"'):
        parse_variable(1, types={"y": "number"})


@pytest.mark.parametrize(
    ("cells", "suspect"),
    [
        ([0, 1, 1, 0, 9], "9"),
        ([50, 61, 72, -1], "-1"),
        ([-3, 2, 1, -999], "-999"),
        ([50, 61, 72, 998, 999], "999"),
        ([13.5, 17.2, 22.1, 44318], "44318"),
        ([94, 97, 98, 99], None),
        ([-1, 0, 1, 1], None),
    ],
)
def test_suspect_values_are_described(cells, suspect):
    note = msvi.describe_columns(pd.DataFrame({"x": cells})).note[0]
    assert note.split()[:1] == [suspect] * bool(suspect)


@pytest.mark.parametrize(
    "cells", [pd.date_range("2020", periods=3), [f"note number {n} of many" for n in range(50)]]
)
def test_dates_and_free_text_are_rejected_as_variables(cells):
    with pytest.raises(msvi.DataError, match='"x" holds'):
        make_variable_cohort(cells)


def format_stay(first, last, **reading):
    return format_paths(
        make_cohort(read_text(f"id;unit;at\na;Ward;{first}\na;Home;{last}\n", **reading), EVENTS)
    )["a"]


@pytest.mark.parametrize(
    ("first", "last", "days"),
    [
        ("2020-02-27", "2020-03-02T12:00:00", 4.5),
        ("27/02/2020", "2/3/2020", 4),
        ("02/27/20", "03/02/20", 4),
        ("27.02.2020 06:00", "02.03.2020 18:00:00", 4.5),
        ("2020/2/27", "2020/3/2", 4),
        ("27-Feb-20", "2 March 2020", 4),
        ("Feb 27, 2020 12:00 AM", "Monday, March 2nd, 2020 12:00 PM", 4.5),
        ("27 de febrero de 2020", "2 de marzo de 2020", 4),
        ("27 févr. 2020 06h00", "2 mars 2020 18h00", 4.5),
        ("27. Februar 2020", "2. März 2020", 4),
        ("27FEB2020:06:00:00", "02MAR2020:18:00:00", 4.5),
        ("2020-02-27T23:00:00Z", "2020-03-02 18:00:00.000-05:00", 4),
        ("43888", "43892,5", 4.5),
        ("2020-02-27", "43892", 4),
        ("20200227", "20200302", 4),
        ("202002270600", "202003021800", 4.5),
        ("20200227060000", "20200302180000", 4.5),
        ("1582783200", "1583172000", 4.5),
        ("27/02/2020 0600", "02/03/2020 1800", 4.5),
        ("Thu Feb 27 06:00:00 CET 2020", "Mon Mar 2 18:00:00 CET 2020", 4.5),
        ("1398/12/28", "1399/01/03", 4),
        ("1399-12-28", "1400-01-03", 5),
    ],
)
def test_formatted_dates(first, last, days):
    assert format_stay(first, last) == f"Ward 0 Home {days:g}"


@pytest.mark.parametrize(
    ("first", "last", "order", "days"),
    [
        ("01/02/2021", "03/02/2021", "day_first", 2),
        ("01/02/2021", "03/02/2021", "month_first", 59),
        ("21-03-02", "21-03-15", "year_first", 13),
    ],
)
def test_ambiguous_date_order_raises(first, last, order, days):
    with pytest.raises(msvi.NeedsChoice, match='"at"') as raised:
        format_stay(first, last)
    assert order in raised.value.options
    assert format_stay(first, last, date_order=order) == f"Ward 0 Home {days}"


def test_date_order_applies_to_whole_file():
    with pytest.raises(msvi.NeedsChoice, match="mix day and month"):
        format_stay("13/01/2021", "01/14/2021")
    rows = "id,unit,at,born\na,Ward,01/02/2021,25/12/1950\na,Home,03/02/2021,25/12/1950"
    assert format_paths(make_cohort(rows, EVENTS)) == {"a": "Ward 0 Home 2"}


def test_describe_columns():
    actual = msvi.describe_columns(
        read_text(
            "id,crp,sex,seen,dm\n01,<5,F,2020-01-31,1\n02,80,M,,0\n03,lost,M,2020-02-01,\n04,9,M,,0"
        )
    ).set_index("column")
    assert actual.loc["crp"].tolist()[:4] == ["number", 1, 3, "5 to 80"]
    assert all(example in actual.note["crp"] for example in ('"<5"', '"lost"'))
    assert actual["values"][2:].tolist() == ["M, F", "2020-01-31 to 2020-02-01", "no, yes"]


def test_none_among_counts_is_a_level():
    variable = parse_variable(2, "None", 1, 3, "None", "unknown").variables.x
    assert list(variable.cat.categories) == ["None", "1", "2", "3"]
    assert variable.isna().sum() == 1
    as_missing = parse_variable(2, "None", 3, missing={"x": ["None"]}).variables.x
    np.testing.assert_array_equal(as_missing, [2, NAN, 3])


def test_none_among_measurements_is_reported():
    cohort = parse_variable(41.5, "None", 63.2)
    np.testing.assert_array_equal(cohort.variables.x, [41.5, NAN, 63.2])
    assert cohort.problems.row.tolist() == [3]


def test_none_among_times_is_missing():
    assert msvi.describe_columns(read_text("id,icu_day\na,2\nb,None\nc,3\n")).type[1] == "number"


@pytest.mark.parametrize("name", ["hospital", "finess", "admission", "unit"])
@pytest.mark.parametrize("codes", [[750100125, 690781810], [2077477, 2077482]])
def test_long_codes_are_levels(name, codes):
    summary = msvi.describe_columns(pd.DataFrame({name: codes * 15})).iloc[0]
    assert (summary.type, summary["values"]) == ("category", ", ".join(map(str, sorted(codes))))


def test_round_measurements_are_not_codes():
    assert (
        msvi.describe_columns(pd.DataFrame({"platelets": [150e3, 250e3] * 15})).type[0] == "number"
    )
