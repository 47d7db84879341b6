"""Views of a table: selected rows and corrections."""

import numpy as np

from msvi_core.data.table import Table
from tests.data.helpers import read_text

TABLE = Table.from_frame(read_text("id,age,grade\na,50,1\nb,999,2\nc,70,3\n"))


def test_select_rows_keeps_row_numbers_and_drops_unused_values():
    view = TABLE.select_rows(np.array([2, 0]), {"AGE": np.array([0, 0])})
    assert view.row_numbers.tolist() == [4, 2]
    assert sorted(view.get_text("id").values.to_pylist()) == ["a", "c"]
    assert view.get_column("age").values.tolist() == [50, 50]
    assert view.get_column("grade").values.tolist() == [3, 1]


def test_apply_corrections_ignores_absent_columns_and_keeps_original():
    view = TABLE.apply_corrections({"Grade": "category", "absent": "date"}, {"age": ["999"]})
    assert view.get_column("grade").levels == ("1", "2", "3")
    np.testing.assert_array_equal(view.get_column("age").values, [50, np.nan, 70])
    assert TABLE.get_column("age").values[1] == 999
