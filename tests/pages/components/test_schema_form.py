import pytest

from pages.components.schema_form import split_numbers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5, -1, 0.5", ["1.5", "-1", "0.5"]),
        ("1.5; -1 0.5", ["1.5", "-1", "0.5"]),
        ("1,5 -1 0,5", ["1,5", "-1", "0,5"]),
        ("", []),
    ],
)
def test_comma_between_digits_never_separates(text, expected):
    assert split_numbers(text) == expected
