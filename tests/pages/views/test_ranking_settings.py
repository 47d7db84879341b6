import pytest

from pages.views.ranking_settings import make_group_name


@pytest.mark.parametrize(
    ("typed_name", "existing_names", "expected"),
    [
        (" Vitals ", [], "Vitals"),
        ("Vitals", ["Vitals", "Vitals 2"], "Vitals 3"),
        ("", ["Group 2"], "Group 1"),
        ("", ["Group 1", "Group 2"], "Group 3"),
    ],
)
def test_new_group_never_overwrites_another(typed_name, existing_names, expected):
    assert make_group_name(typed_name, existing_names) == expected
