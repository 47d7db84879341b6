import pytest

from pages.components.text import escape_markdown, format_bullets


@pytest.mark.parametrize(
    ("text", "markdown"),
    [
        ("![a](b)", "` ![a](b) `"),
        ("`![a](b)`", "`` `![a](b)` ``"),
        ("a ``` b ` c", "```` a ``` b ` c ````"),
        ("one\n\n![a](b)", "` one ![a](b) `"),
    ],
)
def test_nothing_in_the_text_can_end_its_code_span(text, markdown):
    assert escape_markdown(text) == markdown


def test_each_bullet_is_one_span():
    assert format_bullets(["a\n- b", "<b>"]) == "- ` a - b `\n- ` <b> `"
