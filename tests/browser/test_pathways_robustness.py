"""The Pathways and Robustness pages, and the Cox tab."""

import numpy as np
from playwright.sync_api import expect

import msvi_core as msvi
from pages.components.text import escape_markdown


def test_pathways_page(visitor, make_cohort, write_csv):
    table = make_cohort()
    visitor.upload_files(write_csv(table))
    visitor.open_page("Pathways")
    # Nobody is censored, so each estimate is the observed fraction.
    last = visitor.download_table("Probabilities").query("state == 'Death'").iloc[-1]
    assert np.isclose(last["probability"], (table["death_day"] <= last["time"]).mean())

    visitor.select_option("Split by", "sex")
    visitor.expect_text("Probability of being in Death, by sex")
    visitor.fill_input("At time (days)", 9.5)
    grid = visitor.page.get_by_test_id("stDataFrame")
    for _, deaths in (table["death_day"] <= 9.5).groupby(table["sex"]):
        expect(grid).to_contain_text(f"{deaths.mean():.1%} (")

    visitor.click_button("Patient flow")
    assert visitor.page.locator(".sankey-node").count() >= 4
    assert b"Started in Ward: 500" in visitor.download_file("SVG")
    visitor.click_button("Time in each state")
    expect(visitor.page.get_by_test_id("glide-cell-1-0")).to_have_text("500")


def test_robustness_page(visitor, make_cohort, write_csv):
    visitor.rank_files(write_csv(make_cohort()))
    visitor.open_page("Robustness")
    visitor.click_button("Run the comparison")
    visitor.expect_text("hazard ratios by sex")
    subgroups = visitor.download_table("Hazard ratios by subgroup")["subgroup"]
    assert set(subgroups.dropna()) == {"Female", "Male"}

    visitor.click_button("Clocks")
    visitor.click_button("Run the comparison")
    visitor.click_button("Table of every variable")
    assert visitor.download_table("Every run's ranks")["run"].nunique() == 2

    visitor.click_button("Methods")
    visitor.click_button("Run the comparison")
    visitor.expect_text("favours variables with many values")
    assert visitor.get_chart_labels()[0] == "oxygen"
    runs = visitor.download_table("Every run's ranks")["run"].unique()
    assert (len(runs), runs[0]) == (10, msvi.Settings().label)


def test_cox_tab_takes_variables_confounders_and_units(visitor, make_cohort, write_csv):
    path = write_csv(make_cohort())
    visitor.rank_files(path)
    visitor.click_button("Cox hazard ratios")
    visitor.click_button("Choose variables, confounders, reference levels and units")
    for label, option in {"Variables to list": "age", "Adjust each for": "sex"}.items():
        visitor.select_option(label, option)
        visitor.page.keyboard.press("Escape")
    increment_label = f"{escape_markdown('age')}: ratio per"
    visitor.fill_input(increment_label, 0)  # refused by the control
    visitor.fill_input(increment_label, 10)

    table = msvi.read_table(path)
    cohort = msvi.build_cohort(table, msvi.suggest_mapping(table))
    expected = msvi.estimate_hazard_ratios(cohort, ["age"], ["sex"], increments={"age": 10})
    actual = visitor.download_table("Hazard ratios of all transitions")
    np.testing.assert_allclose(actual["hazard_ratio"], expected["hazard_ratio"])
