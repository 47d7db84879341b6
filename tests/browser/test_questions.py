"""Answering questions about the mapping, and reviewing the variables."""

import json

import numpy as np
from playwright.sync_api import expect


def open_states(visitor, path):
    visitor.upload_files(path)
    visitor.click_button("Next: check the states")


def choose_answer(visitor, label):
    visitor.page.get_by_test_id("stRadio").get_by_text(label).filter(visible=True).first.click()
    visitor.wait_until_idle()


def download_mapping(visitor):
    visitor.click_button("Save or load")
    mapping = json.loads(visitor.download_file("Save this mapping"))
    visitor.page.keyboard.press("Escape")
    return mapping


def test_blocking_question_stops_ranking_until_answered(visitor, make_cohort, write_csv):
    table = make_cohort(200)
    died = table.pop("death_day")
    table["los"] = table.pop("discharge_day").fillna(died)
    table["survival_status"] = np.where(died.isna(), 1, 0)
    table.loc[:9, "age"] = 999
    death_count = died.notna().sum()
    open_states(visitor, write_csv(table))
    visitor.expect_text("Answer 1 question before ranking")
    visitor.expect_text(f"200 patients, {200 - death_count} deaths")
    expect(visitor.find_button("Confirm and rank").first).to_be_disabled()
    visitor.open_page("Ranking")
    visitor.expect_text("needs an answer")

    visitor.open_page("States")
    choose_answer(visitor, '"0"')
    visitor.reload_page()
    expect(visitor.find_button("Confirm and rank").first).to_be_enabled()
    mapping = download_mapping(visitor)
    assert mapping["answers"]["death_value:survival_status"]["value"] == "0"
    assert mapping["states"][1]["flag_value"] == "0"
    assert mapping["missing"] == {"age": ["999"]}
    assert ["999" in text for text in mapping["open_questions"]] == [True]

    choose_answer(visitor, "A code: read it as missing")
    assert "Please check" not in visitor.get_text()
    visitor.click_button("Your answers")
    choose_answer(visitor, '"1"')
    mapping = download_mapping(visitor)
    assert "flag_value" not in mapping["states"][1]
    assert "open_questions" not in mapping


def test_variables_are_labelled_corrected_and_selected_in_bulk(visitor, make_cohort, write_csv):
    table = make_cohort(200)
    table["ferritin"] = table["oxygen"].where(table.index % 4 == 0)
    open_states(visitor, write_csv(table))
    visitor.edit_cell(0, 5, "Age on admission")
    visitor.edit_cell(0, 6, "years")
    visitor.edit_cell(0, 8, "62; 63")
    visitor.select_option("Any missingness", "Over 50% missing")
    visitor.expect_text("5 columns will be ranked, and 0 left out. 1 shown.")
    visitor.click_button("Untick these")
    mapping = download_mapping(visitor)
    assert mapping["variables"] == ["age", "oxygen", "sex", "sodium"]
    assert (mapping["labels"], mapping["units"]) == ({"age": "Age on admission"}, {"age": "years"})
    assert mapping["missing"] == {"age": ["62", "63"]}
    visitor.click_button("Undo")
    visitor.expect_text("5 columns will be ranked")
