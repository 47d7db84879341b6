"""Work survives reloads, lost connections and replacements, and ends only as the page says."""

import pandas as pd

from tests.browser.driver import Visitor, expect, start_server

SOURCES = "Use another file, a sample or a saved analysis"
RANKING_TITLE = "the variables that matter most"

_TRACK_SOCKETS = """
const NativeSocket = WebSocket;
window.WebSocket = class extends NativeSocket {
  constructor(...parameters) { super(...parameters); window.lastSocket = this; }
};
"""


def edit_mapping(visitor, path):
    visitor.upload_files(path)
    visitor.open_page("States")
    visitor.fill_input("First state", "Clinic")


def expect_first_state(visitor, name):
    visitor.open_page("States")
    expect(visitor.page.get_by_role("textbox", name="First state")).to_have_value(name)


def replace_file(visitor, path):
    visitor.open_page("Data")
    visitor.click_button(SOURCES)
    visitor.upload_files(path)


def test_pages_without_data_link_to_first_step(open_browser):
    visitor = open_browser("robustness")
    for title in ("States", "Ranking", "Pathways", "Robustness", "Report"):
        visitor.open_page(title)
        visitor.expect_text("There is no data yet")
    visitor.click_button("Go to step 1: Data")
    visitor.expect_text("Your own file")


def test_work_survives_reload_history_and_lost_connection(
    visitor, open_browser, make_cohort, write_csv
):
    visitor.page.add_init_script(_TRACK_SOCKETS)
    edit_mapping(visitor, write_csv(make_cohort()))
    visitor.reload_page()
    visitor.click_button("Confirm and rank")
    visitor.click_button("Clinic → Death")
    visitor.reload_page()
    visitor.expect_text(f"Clinic → Death: {RANKING_TITLE}")

    visitor.page.goto("about:blank")
    visitor.page.go_back()
    visitor.expect_text(f"Clinic → Death: {RANKING_TITLE}")
    visitor.page.go_back()
    visitor.expect_text("Confirm the states and variables")
    visitor.page.go_forward()
    visitor.expect_text(f"Clinic → Death: {RANKING_TITLE}")

    with visitor.page.expect_websocket():
        visitor.page.evaluate("window.lastSocket.close()")
    visitor.wait_until_idle()
    visitor.click_button("Clinic → ICU")
    visitor.expect_text(f"Clinic → ICU: {RANKING_TITLE}")

    other = open_browser(visitor.page.url.removeprefix(f"{visitor.url}/"))
    other.expect_text("There is no data yet")
    assert "cohort.csv" not in other.get_text()


def test_tabs_are_separate_and_closed_tab_can_be_continued(visitor, make_cohort, write_csv):
    edit_mapping(visitor, write_csv(make_cohort()))
    second_tab = visitor.context.new_page()
    second_tab.goto(f"{visitor.url}/states")
    expect(second_tab.get_by_text("There is no data yet")).to_be_visible()
    assert not second_tab.get_by_text("Continue it").count()
    visitor.page.close()
    second_tab.reload()
    second_tab.get_by_text("Continue it").click()
    expect(second_tab.get_by_role("textbox", name="First state")).to_have_value("Clinic")


def test_open_page_announces_expiry(browser, make_cohort, write_csv):
    with start_server(MSVI_IDLE_MINUTES="0.1") as server:
        visitor = Visitor(browser, server.url).visit_path()
        visitor.upload_files(write_csv(make_cohort()), wait=False)
        visitor.expect_text("Your work has expired: it was not used for 0.1 minutes")
        assert "500 rows" not in visitor.get_text()
        visitor.context.close()


def test_edited_mapping_survives_other_files_and_layouts(visitor, make_cohort, write_csv):
    table = make_cohort()
    edit_mapping(visitor, write_csv(table))
    visitor.select_option("One row is", "a transfer, visit or census line")
    visitor.select_option("One row is", "a patient")
    expect_first_state(visitor, "Clinic")

    replace_file(visitor, write_csv(table.assign(lactate=table["sodium"] / 100)))
    visitor.expect_text("New columns: lactate")
    expect_first_state(visitor, "Clinic")

    replace_file(visitor, write_csv(pd.DataFrame({"item": ["a", "b"], "cost": [1, 2]}), "x.csv"))
    visitor.expect_text("a new one is suggested")
    replace_file(visitor, write_csv(table, "next_month.csv"))
    visitor.expect_text("Your earlier mapping of these columns is back")
    expect_first_state(visitor, "Clinic")


def test_undo_restores_ranking_after_sample(visitor, make_cohort, write_csv):
    edit_mapping(visitor, write_csv(make_cohort()))
    visitor.click_button("Confirm and rank")
    visitor.open_page("Data")
    visitor.click_button(SOURCES)
    visitor.page.locator(".st-key-sample-ventilation button").click()
    visitor.expect_text("replaced your data")
    visitor.click_button("Undo")
    visitor.open_page("Ranking")
    visitor.expect_text(f"Clinic → ICU: {RANKING_TITLE}")
