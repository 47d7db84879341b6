"""Users' text stays text, and visitors stay apart."""

import re
from io import BytesIO

import openpyxl
import pandas as pd

import msvi_core as msvi
from tests.browser.driver import expect

FORMULA, TAG, IMAGE = "=1+1", "<b>x</b>", "![a](b)"
STATE = "`![s](t)` <i>W</i>"


def assert_shown_as_text(visitor, *texts):
    page = visitor.page
    for text in texts:  # a chart may break a line at any space
        expect(page.locator("body")).to_contain_text(
            re.compile(r"\s*".join(map(re.escape, text.split())))
        )
    assert not page.locator("img, a[href='b'], a[href='t']").count()
    assert not page.locator("b, strong, i, tspan").get_by_text("x", exact=True).count()
    assert not page.locator("i, tspan").get_by_text("W", exact=True).count()


def test_users_text_stays_text_on_every_page(visitor, make_cohort, write_csv, tmp_path):
    table = make_cohort().rename(columns={"age": FORMULA, "oxygen": IMAGE, "sex": TAG})
    table[TAG] = table[TAG].map({"Female": IMAGE, "Male": TAG})
    visitor.upload_files(write_csv(table, f"{IMAGE}.csv"))
    visitor.click_button("How the columns were read")
    assert_shown_as_text(visitor, f"{IMAGE}.csv", FORMULA, TAG)

    visitor.open_page("States")
    visitor.fill_input("First state", STATE)
    assert_shown_as_text(visitor, STATE, FORMULA, TAG, IMAGE)
    visitor.select_option("Flag", TAG)
    assert TAG in visitor.page.get_by_test_id("stAlertContentError").inner_text()
    assert_shown_as_text(visitor)
    visitor.page.get_by_role("button", name="Clear value").nth(1).click()
    visitor.wait_until_idle()

    visitor.click_button("Confirm and rank")
    assert set(visitor.get_chart_labels()) >= {FORMULA, TAG, IMAGE}
    assert_shown_as_text(visitor, f"{STATE} → ICU", f"clear for {IMAGE}")
    assert f"'{FORMULA}" in set(visitor.download_table("CSV")["variable"])
    book = openpyxl.load_workbook(BytesIO(visitor.download_file("Excel")))
    kinds = {c.data_type for sheet in book for row in sheet for c in row if c.value == FORMULA}
    assert kinds == {"s"}
    visitor.select_option("Open a variable", TAG)
    assert_shown_as_text(visitor, f"observed, by {TAG}")
    visitor.close_dialog()
    for section in ("Overview and findings", "Cox hazard ratios"):
        visitor.click_button(section)
        assert_shown_as_text(visitor, IMAGE)

    visitor.open_page("Pathways")
    assert_shown_as_text(visitor, STATE)
    visitor.click_button("Patient flow")
    assert_shown_as_text(visitor, STATE)
    visitor.open_page("Robustness")
    visitor.click_button("Subgroups")
    visitor.click_button("Run the comparison")
    assert_shown_as_text(visitor, TAG, IMAGE)
    visitor.click_button("ICU → Death")
    assert_shown_as_text(visitor, FORMULA, TAG, IMAGE)
    visitor.open_page("Simulation")
    visitor.click_button("Is my cohort big enough?")
    visitor.select_option("Variable with the effect", TAG)
    visitor.fill_input("Replicates", 1)
    visitor.click_button("Estimate")
    assert_shown_as_text(visitor, STATE)
    visitor.open_page("Report")
    visitor.click_button("Methods text, written from your settings")
    assert_shown_as_text(visitor, STATE)
    report = tmp_path / "report.html"
    report.write_bytes(visitor.download_file("Report"))
    visitor.page.goto(report.as_uri())
    assert_shown_as_text(visitor, STATE, FORMULA, TAG, IMAGE)


def test_two_browsers_at_once_each_get_their_own_result(
    open_browser, make_cohort, write_csv, tmp_path
):
    visitors, paths = [open_browser(), open_browser()], []
    for seed, visitor in enumerate(visitors):
        # One name for all, so that only their contents tell the files apart.
        (tmp_path / str(seed)).mkdir()
        table = make_cohort(seed=seed).rename(columns={"sodium": f"lab_{seed}"})
        paths.append(write_csv(table, f"{seed}/cohort.csv"))
        visitor.upload_files(paths[-1], wait=False)
        visitor.click_button("Next: check the states", wait=False)
    for visitor in visitors:
        visitor.wait_until_idle()
    for visitor in visitors:
        visitor.click_button("Confirm and rank", wait=False)

    for seed, (visitor, path) in enumerate(zip(visitors, paths, strict=True)):
        table = msvi.read_table(path)
        alone = msvi.analyse(msvi.build_cohort(table, msvi.suggest_mapping(table))).importance
        downloaded = pd.read_csv(
            BytesIO(visitor.download_file("CSV")), float_precision="round_trip"
        )
        assert downloaded["variable"].tolist() == alone["variable"].tolist()
        assert downloaded["importance"].tolist() == alone["importance"].tolist()
        assert [other for other in range(2) if f"lab_{other}" in visitor.page.content()] == [seed]
    open_browser("ranking").expect_text("There is no data yet")
