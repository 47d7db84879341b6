"""From a file to a ranking, and what can be opened and downloaded from there."""

import json
from io import BytesIO

import numpy as np
import openpyxl
import pandas as pd

import msvi_core as msvi
from tests.browser.driver import expect


def test_upload_confirm_rank_gives_the_numbers_of_the_library(visitor, make_cohort, write_csv):
    path = write_csv(make_cohort())
    visitor.rank_files(path)
    table = msvi.read_table(path)
    expected = msvi.analyse(msvi.build_cohort(table, msvi.suggest_mapping(table))).importance
    columns = ["origin", "target", "variable", "rank", "importance", "evidence"]
    pd.testing.assert_frame_equal(
        visitor.download_table("CSV")[columns], expected[columns], check_dtype=False
    )

    assert visitor.get_chart_labels()[0] == "oxygen"
    visitor.click_button("Ward → Death")
    visitor.fill_input("Variables shown", 1)
    assert visitor.get_chart_labels() == ["age"]
    visitor.click_button("Table of every variable")
    expect(visitor.page.get_by_test_id("glide-cell-1-3")).to_be_attached()

    book = openpyxl.load_workbook(BytesIO(visitor.download_file("Excel")))
    cells = {cell for sheet in book for row in sheet.values for cell in row}
    assert {"age", "oxygen", "clear"} <= cells
    assert not any("P0-" in str(cell) for cell in cells)
    assert b"<svg" in visitor.download_file("SVG")
    assert visitor.download_file("PNG").startswith(b"\x89PNG")

    for _ in range(2):  # the same bar opens again
        visitor.page.locator(".barlayer .point path").first.click(force=True)
        visitor.expect_text("Ward → Death: what was observed, by age")
        visitor.close_dialog()
    visitor.click_button("Overview and findings")
    visitor.expect_text("none shows a cause")
    names = visitor.get_chart_labels()
    visitor.page.locator(".barlayer .point path").last.click(force=True)
    visitor.expect_text("ICU → Discharge: what was observed")
    visitor.wait_until_idle()
    dialog = visitor.page.get_by_role("dialog")
    assert dialog.get_by_role("heading").inner_text().strip() in names
    expect(dialog.get_by_role("button", name="PNG")).to_have_count(2)
    assert "ICU → Discharge: what was observed" in visitor.download_file("SVG").decode()
    visitor.close_dialog()

    visitor.click_button("Cox hazard ratios")
    visitor.expect_text("Ward → Death: adjusted hazard ratios")
    ratios = visitor.download_table("Hazard ratios of all transitions").set_index(
        ["origin", "target", "variable"]
    )
    age = ratios.loc[[("Ward", "Death", "age")]]
    is_older = age["value"] > age["reference_value"]
    assert np.where(is_older, age["low"] > 1, age["high"] < 1).all()


def test_one_click_leads_to_the_examples_charts(visitor):
    assert visitor.download_table("Template").columns[0] == "patient_id"
    visitor.click_button("See the example's results")
    visitor.expect_text("Ward → ICU: the variables that matter most")
    visitor.expect_text("852 of 2,943 patients")
    visitor.expect_text("synthetic_covid.csv")


def test_settings_reach_the_result_and_a_stale_one_is_hidden(visitor, make_cohort, write_csv):
    visitor.rank_files(write_csv(make_cohort()))
    visitor.select_option("Learner", "Gradient boosting")
    visitor.expect_text("have changed since the last ranking")
    assert not visitor.page.locator(".js-plotly-plot").count()
    assert not visitor.find_button("CSV").count()

    visitor.select_option("Risk index", "Deviance residual")
    visitor.click_button("More settings")
    visitor.fill_input("Trees", 40)
    visitor.select_option("Stratify by", "sex")
    visitor.page.get_by_role("textbox", name="Name a group").fill("Vitals")
    visitor.select_option("Its variables", "oxygen")
    visitor.page.keyboard.press("Tab")
    visitor.click_button("Add group")
    visitor.open_page("Report")
    visitor.expect_text("There is no ranking of the present data and settings")
    visitor.click_button("Go to step 3: Ranking")
    visitor.click_button("Rank")
    assert "Vitals" in visitor.get_chart_labels()
    visitor.open_page("Report")
    settings = json.loads(visitor.download_file("Saved analysis"))["settings"]
    assert msvi.Settings(**settings) == msvi.Settings(
        learner="boosting",
        risk_index="deviance_residual",
        trees=40,
        strata="sex",
        groups={"Vitals": ["oxygen"]},
    )


def test_a_rare_transition_gets_a_verdict_in_place_of_bars(visitor, make_cohort, write_csv):
    table = make_cohort()
    visitor.rank_files(write_csv(table[table["icu_day"].isna() | (table.index < 10)]))
    visitor.expect_text("too few events")
    assert not visitor.page.locator(".barlayer .point").count()
    visitor.click_button("Ward → Death")
    assert visitor.get_chart_labels()[0] == "age"


def test_confounders_and_pinned_comparison(visitor, make_cohort, write_csv):
    table = make_cohort(1500)
    noise = np.random.default_rng(1).normal(0, 12, len(table))
    visitor.rank_files(write_csv(table.assign(frailty=(table["age"] + noise).round())))
    visitor.click_button("Ward → Death")
    visitor.expect_text("frailty adds nothing beyond age")
    visitor.click_button("Pin")

    visitor.select_option("Adjust for", "My confounders")
    visitor.select_option("Confounders", "sex")
    visitor.page.keyboard.press("Escape")
    visitor.click_button("Rank")
    visitor.reload_page()
    visitor.click_button("Compare with pinned")
    visitor.expect_text("Adjust for: all other variables, now sex.")
    visitor.expect_text("Clear only now: frailty.")
    visitor.select_option("Adjust for", "All other variables")
    visitor.select_option("Adjust for", "My confounders")
    visitor.expect_text("Clear only now: frailty.")


def test_variable_dialog_shows_effect_over_time_and_missingness(visitor, write_csv):
    rng, count = np.random.default_rng(0), 2500
    is_smoker, lactate = rng.random(count) < 0.5, rng.normal(2, 0.5, count).round(2)
    is_missing = rng.random(count) < 0.3
    rate = np.where(is_missing, 0.15, 0.05)
    early = rng.exponential(1 / (rate * np.where(is_smoker, 3, 1)))
    late = 4 + rng.exponential(1 / (rate * np.where(is_smoker, 1 / 3, 1)))
    death, discharge = np.where(early < 4, early, late), rng.exponential(20, count)
    table = pd.DataFrame(
        {
            "patient_id": range(count),
            "death_day": np.where(death < discharge, death + 0.01, np.nan).round(2),
            "discharge_day": np.where(death < discharge, np.nan, discharge + 0.01).round(2),
            "smoker": np.where(is_smoker, "yes", "no"),
            "lactate": np.where(is_missing, np.nan, lactate),
        }
    )
    visitor.rank_files(write_csv(table))
    visitor.expect_text("The effect changes with time for smoker")
    visitor.page.get_by_text("Missing values (").click()
    visitor.expect_text("Stays in which lactate is missing have a higher rate")
    visitor.select_option("Open a variable", "smoker")
    expect(visitor.page.get_by_role("dialog").locator(".js-plotly-plot")).to_have_count(3)
