import math

import pytest

from msvi_core.output.formatting import format_estimate, format_number, format_p_value
from msvi_core.text import format_list


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, "0.00"), (0.004, "0.0040"), (1.906, "1.91"), (-12.34, "-12.3"), (1234.5, "1,234")],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


def test_format_estimate_omits_missing_interval():
    assert format_estimate(1.9, 1.5, 2.3) == "1.90 (1.50 to 2.30)"
    assert format_estimate(1.9, math.nan, math.nan) == "1.90"


def test_format_p_value():
    assert list(map(format_p_value, (0.69, 0.0481, 0.0004))) == ["0.69", "0.048", "<0.001"]


def test_format_list_truncates_unless_unlimited():
    expected = ["a", "a and b", "a, b and c", "a, b and 3 more"]
    assert [format_list("abcde"[:count], 3) for count in (1, 2, 3, 5)] == expected
    assert format_list("abcdefgh", None).endswith("f, g and h")
