"""No control is a dead end at either end of its range, and nothing is cut off at 768 px."""

import re

import pytest

from tests.browser.driver import expect

PAGES = ("Data", "States", "Ranking", "Risk", "Pathways", "Robustness", "Report", "Simulation")
INTERNAL_NAME = re.compile(r"\b[a-z]+(_[a-z]+)+\b|Input should|Field required")
LARGE_NUMBER = 10**9

_OVERFLOWING_TEXTS = """() => [...document.querySelectorAll(
    '[data-testid="stMain"] :is(button, input, h1, h2, h3, p, svg.main-svg text)')]
  .filter((element) => element.checkVisibility() && !element.closest('[role=tablist]'))
  .filter((element) => {
    const box = element.getBoundingClientRect();
    const frame = element.closest('svg.main-svg')?.getBoundingClientRect();
    const [left, right] = frame ? [frame.left, frame.right] : [0, innerWidth];
    return box.width && (box.left < left - 2 || box.right > right + 2);
  })
  .map((element) => element.textContent)"""


def open_expanders(visitor):
    closed = visitor.page.locator("details:not([open]) > summary").filter(visible=True)
    for _ in range(closed.count()):
        closed.first.click()
        visitor.wait_until_idle(debounce_ms=300)


def check_number_inputs(visitor, skipped_labels=()):
    """Set each visible number input to both ends and back; return the labels."""
    inputs = visitor.page.locator("input[type=number]:enabled").filter(visible=True)
    labels = [item.get_attribute("aria-label") for item in inputs.all()]
    for label in [label for label in labels if label not in skipped_labels]:
        field = visitor.page.locator(f'input[aria-label="{label}"]').first
        initial_value = field.input_value()
        low, high = (float(field.get_attribute(name) or "nan") for name in ("min", "max"))
        ends = max(-LARGE_NUMBER, low), min(LARGE_NUMBER, high)
        for value in (*(f"{end:.10g}" for end in ends), initial_value):
            visitor.fill_input(label, value)
            expect(field).to_be_enabled()
            errors = visitor.page.get_by_test_id("stAlertContentError").all_inner_texts()
            assert not INTERNAL_NAME.search(" ".join(errors)), (label, value, errors)
            assert "internal error" not in " ".join(errors), (label, value)
    return labels


@pytest.fixture
def loaded_visitor(visitor, make_cohort, write_csv):
    table = make_cohort(300).rename(columns=lambda name: name.replace("_", " "))
    visitor.upload_files(write_csv(table))
    return visitor


def test_settings_at_both_ends(loaded_visitor):
    visitor, checked_labels = loaded_visitor, set()
    visitor.open_page("Ranking")
    for learner in ("Gradient boosting", "Random forest", "Neural network"):
        visitor.select_option("Learner", learner)
        visitor.click_button("More settings")
        checked_labels.update(check_number_inputs(visitor, checked_labels))
        visitor.close_dialog()
    assert {"Seed", "Trees", "Learning rate", "Hidden units"} <= checked_labels


@pytest.mark.parametrize(
    ("title", "tab", "expected_label"),
    [
        ("Data", "Reading options", "Header row"),
        ("States", None, "End of follow-up"),
        ("Simulation", None, "Replicates"),
        ("Simulation", "Is my cohort big enough?", "Hazard ratio"),
    ],
)
def test_page_inputs_at_both_ends(loaded_visitor, title, tab, expected_label):
    loaded_visitor.open_page(title)
    if tab:
        loaded_visitor.click_button(tab)
    open_expanders(loaded_visitor)
    assert expected_label in check_number_inputs(loaded_visitor)


def test_invalid_setting_locks_no_page(loaded_visitor):
    visitor = loaded_visitor
    visitor.open_page("Ranking")
    visitor.select_option("Learner", "Gradient boosting")
    visitor.click_button("More settings")
    visitor.fill_input("Learning rate", 0)
    visitor.close_dialog()
    visitor.expect_text("Learning rate must be greater than 0")
    rank_button = visitor.find_button("Rank").first
    expect(rank_button).to_be_disabled()
    rank_button.hover(force=True)
    visitor.expect_text("Correct the settings first.")
    for title in ("Robustness", "Report"):
        visitor.open_page(title)
        visitor.expect_text("Learning rate must be greater than 0")
    visitor.click_button("Go to step 3: Ranking")
    visitor.click_button("More settings")
    visitor.fill_input("Learning rate", 1)
    visitor.close_dialog()
    visitor.click_button("Rank")
    visitor.expect_text("made this transition")


def test_nothing_overflows_narrow_window_with_long_names(visitor, make_cohort, write_csv):
    long_name = "peripheral_oxygen_saturation_on_room_air_at_the_first_assessment_in_percent"
    table = make_cohort().rename(columns={"oxygen": long_name})
    visitor.page.set_viewport_size({"width": 768, "height": 1024})
    visitor.rank_files(write_csv(table, f"{long_name}.csv"))
    for title in PAGES:
        visitor.open_page(title)
        assert visitor.page.evaluate(_OVERFLOWING_TEXTS) == [], title
