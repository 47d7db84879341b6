"""A table that has been read keeps its values through a merge, which drops its attrs."""

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.data.table import Table
from tests.data.helpers import read_text


def merge_with_other_formats(table):
    """Return the typed column x after a merge with text in other number and date formats."""
    other = pd.DataFrame({"id": table.id, "ratio": "0.25", "born": "12/25/1950"})
    merged = table.merge(other, on="id")
    merged.attrs = {}
    return Table.from_frame(merged).get_column("x")


@pytest.mark.parametrize(
    ("text", "reading", "expected"),
    [
        ("id;x;y\na;4.203;0,5\nb;<5;1,5\n", {}, [4203, 5]),
        ("id;x;y\na;4,203;0,5\nb;<5;1,5\n", {}, [4.203, 5]),
        ("id;x\na;4.203 mg\nb;5 mg\n", {"decimal": ","}, [4203, 5]),
        ("id;x\na;4,203\nb;not done\n", {"decimal": "."}, [4203, np.nan]),
        ("id,x\na,4.203\nb,<5\n", {}, [4.203, 5]),
    ],
)
def test_decimal_mark_survives_merge(text, reading, expected):
    column = merge_with_other_formats(read_text(text, **reading))
    np.testing.assert_array_equal(column.values, expected)
    assert column.ambiguity is None


@pytest.mark.parametrize(
    ("text", "reading", "expected"),
    [
        ("id,x,y\na,01/02/2021,25/12/1950\nb,soon,25/12/1950\n", {}, "2021-02-01"),
        ("id,x\na,01/02/2021\nb,01/14/2021\n", {"date_order": "day_first"}, "2021-02-01"),
        ("id,x\na,13/02/2021 06:00\nb,soon\n", {}, "2021-02-13 06:00"),
    ],
)
def test_date_order_survives_merge(text, reading, expected):
    column = merge_with_other_formats(read_text(text, **reading))
    np.testing.assert_array_equal(column.values, [pd.Timestamp(expected).value / 1000, np.nan])
    assert (column.invalid_mask.tolist(), column.ambiguity) == ([False, True], None)


@pytest.mark.parametrize(("cell", "field"), [("4.203", "decimal"), ("01/02/2021", "date_order")])
def test_ambiguity_survives_merge(cell, field):
    assert merge_with_other_formats(read_text(f"id;x\na;{cell}\n")).ambiguity.field == field


def test_declared_types_survive_merge():
    rows = "".join(f"p{number},{43_000 + number}\n" for number in range(40))
    for column_type in ("category", "date"):
        table = read_text(f"id,x\n{rows}", types={"x": column_type})
        assert merge_with_other_formats(table).kind == column_type


def test_row_of_units_gives_units():
    table = read_text("id,age,crp\n,years,mg/L\n1,50,3.5\n2,60,4.5\n")
    assert Table.from_frame(table).units == {"age": "years", "crp": "mg/L"}
    assert msvi.describe_columns(table).type.tolist() == ["number"] * 3
