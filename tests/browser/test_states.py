"""The States page, in each layout."""

import json
import re

import numpy as np
import pandas as pd

import msvi_core as msvi
from msvi_core.data.mapping import LAYOUT_KEYS
from msvi_core.samples import SAMPLES
from pages.views.states_mapping import LAYOUT_LABELS
from tests.browser.driver import expect


def download_mapping(visitor):
    visitor.click_button("Save or load")
    mapping = json.loads(visitor.download_file("Save this mapping"))
    visitor.close_dialog()
    return mapping


def test_editing_saving_and_loading_a_mapping(visitor, make_cohort, write_csv, tmp_path):
    table = make_cohort()
    table["column_x"] = table["icu_day"] + 0.5
    table.loc[0, ["icu_day", "death_day", "discharge_day"]] = 9, 3, None
    visitor.upload_files(write_csv(table))
    visitor.open_page("States")
    visitor.expect_text("How 499 patients moved")
    visitor.click_button("1 patient set aside, and why")
    assert visitor.download_table("Problem rows (patient-level)")["patient"].tolist() == ["P0-0000"]

    visitor.select_option("Until", "column_x")
    visitor.edit_cell(1, 0)
    visitor.expect_text("3 columns will be ranked")
    visitor.click_button("Follow-up, transitions and other options")
    visitor.fill_input("End of follow-up", 28)
    visitor.select_option("Transitions to rank", "ICU → Ward")
    visitor.page.keyboard.press("Escape")
    visitor.open_page("Data")
    visitor.open_page("States")
    mapping = download_mapping(visitor)
    assert mapping["states"][0]["until"] == "column_x"
    assert mapping["variables"] == ["age", "sex", "sodium"]
    assert (mapping["end_of_follow_up"], mapping["transitions"]) == (28, [["ICU", "Ward"]])

    path = tmp_path / "mapping.json"
    visitor.click_button("Save or load")
    path.write_text(json.dumps(mapping | {"format": 99}))
    visitor.upload_files(path, "Load a saved mapping")
    visitor.expect_text("Update msvi")
    visitor.click_button("Suggest afresh")
    visitor.expect_text("5 transitions")
    path.write_text(json.dumps(mapping))
    visitor.upload_files(path, "Load a saved mapping")
    visitor.expect_text("1 transition · 3 variables")


def test_survivors_without_follow_up_refused_then_confirmed(visitor, make_cohort, write_csv):
    table = make_cohort().drop(columns="icu_day")
    table["day_x"] = table.pop("discharge_day").fillna(table["death_day"])
    table["death_day"] = table["death_day"].where(table["age"] > 70)
    visitor.upload_files(write_csv(table))
    visitor.open_page("States")
    expect(visitor.page.get_by_test_id("stAlertContentError")).to_contain_text("discharge state")
    expect(visitor.find_button("Confirm and rank")).to_be_disabled()
    visitor.open_page("Ranking")
    visitor.click_button("Go to step 2: States")
    visitor.click_button("Follow-up, transitions and other options")
    visitor.select_option("Last seen", "day_x")
    visitor.click_button("Confirm and rank")
    visitor.select_option("Open a variable", "age")
    visitor.expect_text("Were these patients discharged?")
    assert "what was observed" not in visitor.get_text()
    visitor.close_dialog()
    visitor.open_page("Pathways")
    visitor.expect_text("Were these patients discharged?")
    assert not visitor.page.locator(".js-plotly-plot").count()
    visitor.click_button("Time in each state")
    assert not visitor.page.get_by_test_id("stDataFrame").count()
    visitor.click_button("State probabilities")
    visitor.page.get_by_text("No: they were still at risk").click()
    expect(visitor.find_button("Probabilities")).to_be_visible()


def test_leak_warning_and_removal(visitor, make_cohort, write_csv):
    table = make_cohort()
    visitor.upload_files(
        write_csv(table.assign(marker=table["death_day"].notna() * 5 + table["sodium"] / 99))
    )
    visitor.open_page("States")
    expect(visitor.page.get_by_test_id("stAlertContentWarning").last).to_contain_text("marker")
    visitor.click_button("Confirm and rank")
    visitor.expect_text("Check that these were known on entering the state: marker.")
    visitor.open_page("States")
    visitor.click_button("Leave these out")
    assert "marker" not in download_mapping(visitor)["variables"]


def test_layout_change_and_back_keeps_mapping(visitor):
    visitor.upload_files(SAMPLES["transfers"].path)
    visitor.open_page("States")
    visitor.expect_text("How 1,500 patients moved")
    before = download_mapping(visitor)
    assert before["layout"] == "events"
    visitor.select_option("One row is", "a patient")
    expect(visitor.find_button("Confirm and rank")).to_be_disabled()
    visitor.select_option("One row is", "a transfer, visit or census line")
    assert download_mapping(visitor) == before


def test_merging_states_by_name(visitor):
    visitor.page.locator(".st-key-sample-ventilation button").click()
    visitor.click_button("Next: check the states")
    visitor.expect_text("How 747 patients moved")
    visitor.expect_text("4 transitions")
    visitor.click_button("Rename or merge states")
    visitor.edit_cell(0, 1, "Unit", nth=0)
    visitor.edit_cell(1, 1, "Unit", nth=0)
    visitor.expect_text("1 transition ·")
    visitor.expect_text(re.compile(r"Unit: [01] \(\d+\), [01] \(\d+\)"))


def test_column_beyond_option_limit_can_be_typed(visitor, make_cohort, write_csv):
    table = make_cohort(200).drop(columns="icu_day")
    noise = np.random.default_rng(0).normal(size=(200, 520)).round(2)
    table = table.join(pd.DataFrame(noise).add_prefix("gene_")).assign(last_column=range(200))
    visitor.upload_files(write_csv(table))
    visitor.open_page("States")
    visitor.select_option("Patient id", "no such")
    expect(visitor.page.get_by_test_id("stAlertContentError")).to_contain_text("no such")
    visitor.select_option("Patient id", "last_column")
    assert download_mapping(visitor)["id"] == "last_column"


def test_added_state_with_coded_flag(visitor, make_cohort, write_csv):
    table = make_cohort().rename(columns={"icu_day": "column_t"})
    table["column_f"] = np.where(table["column_t"].notna(), 2, 1)
    visitor.upload_files(write_csv(table))
    visitor.open_page("States")
    visitor.click_button("Add a state")
    visitor.expect_text("To go on, choose a name for each state and a time for each state.")
    visitor.fill_input("Then may enter", "ICU", nth=-1)
    visitor.select_option("Time (day or date)", "column_t", nth=-1)
    visitor.select_option("Flag", "column_f", nth=-1)
    expect(visitor.find_button("Confirm and rank")).to_be_disabled()  # 1 and 2 are never guessed
    visitor.select_option(msvi.State.model_fields["flag_value"].title, "2")
    visitor.expect_text("5 transitions")
    visitor.edit_cell(0, 7, "ICU")
    mapping = download_mapping(visitor)
    assert mapping["states"][-1]["flag_value"] == "2"
    assert mapping["limited_to"] == {"age": ["ICU"]}


def open_with_mapping(visitor, write_csv, table, keys):
    """Upload `table`, and load a mapping with `keys` on the States page."""
    path = write_csv(table)
    visitor.upload_files(path)
    visitor.open_page("States")
    mapping_path = path.with_name("mapping.json")
    mapping_path.write_text(json.dumps(keys))
    visitor.click_button("Save or load")
    visitor.upload_files(mapping_path, "Load a saved mapping")
    visitor.close_dialog()


def test_every_key_has_a_control(visitor, make_cohort, write_csv):
    visitor.upload_files(write_csv(make_cohort(60)))
    visitor.open_page("States")
    labels = {key: field.title for key, field in msvi.Mapping.model_fields.items()} | {
        "layout": "One row is",
        "transitions": "Transitions to rank",
        "filters": "Add an eligibility condition",
    }
    # Other tests cover the tables, the questions and the controls that only some files need.
    elsewhere = {"states", "names", "variables", "limited_to", "labels", "units", "recurrent"}
    elsewhere |= {"answers", "open_questions", "measurement_timing", "measurement_window_hours"}
    for layout, option in LAYOUT_LABELS.items():
        visitor.select_option("One row is", option)
        for key in set(LAYOUT_KEYS[layout]) - elsewhere:
            expect(visitor.page.get_by_text(labels[key], exact=True).first).to_be_attached()


def test_filter_is_counted_and_survives_a_layout_change(visitor, make_cohort, write_csv):
    table = make_cohort()
    visitor.upload_files(write_csv(table))
    visitor.open_page("States")
    visitor.click_button("Add an eligibility condition")
    expect(visitor.find_button("Confirm and rank")).to_be_disabled()
    visitor.select_option("Analyse only if", "age")
    visitor.select_option("Condition", "is at least")
    visitor.fill_input("Limit", "old")
    visitor.expect_text("must be a number")
    visitor.fill_input("Limit", 50)
    removed = table[table.age < 50]
    visitor.expect_text(f"({len(removed)} not eligible)")
    visitor.expect_text(f"{removed.death_day.count()} removed by a filter")
    visitor.select_option("One row is", LAYOUT_LABELS["stays"])
    expect(visitor.page.get_by_label("Limit")).to_have_value("50")


def test_rename_carries_through_under_other_headers(visitor, make_cohort, write_csv):
    table = make_cohort()
    table.loc[:4, "oxygen"] = 999
    states = [
        {"name": "ICU", "time": "icu_day"},
        {"name": "Death", "time": "death_day", "final": True},
        {"name": "Discharge", "time": "discharge_day", "final": True},
    ]
    keys = {"layout": "patients", "id": "patient_id", "first_state": "Ward", "states": states}
    keys |= {"variables": ["age", "oxygen", "weight"], "limited_to": {"oxygen": ["ICU"]}}
    keys |= {"transitions": [["Ward", "ICU"], ["ICU", "Death"]]}
    open_with_mapping(visitor, write_csv, table.rename(columns=str.upper), keys)
    visitor.expect_text("No longer in the data: weight")
    expect(visitor.find_button("Confirm and rank")).to_be_disabled()
    visitor.click_button("999 means missing")
    visitor.fill_input("Then may enter", "Intensive care")
    visitor.fill_input("First state", "Floor")
    visitor.expect_text("2 transitions · 2 variables")
    mapping = download_mapping(visitor)
    assert mapping["transitions"] == [["Floor", "Intensive care"], ["Intensive care", "Death"]]
    assert mapping["limited_to"] == {"OXYGEN": ["Intensive care"]}
    assert (mapping["variables"], mapping["missing"]) == (["AGE", "OXYGEN"], {"OXYGEN": ["999"]})


def test_deaths_after_discharge_become_a_transition(visitor, write_csv):
    table = pd.DataFrame({"los": 5, "died": [1, 1, 0] * 20, "day": [5, 40, 90] * 20})
    death = {"name": "Death", "time": "day", "flag": "died", "final": True}
    states = [death, {"name": "Discharge", "time": "los", "final": True}]
    keys = {"layout": "patients", "first_state": "Ward", "states": states, "variables": ["age"]}
    open_with_mapping(visitor, write_csv, table.assign(age=range(30, 90)), keys)
    visitor.expect_text('"died" records 40: 20 ended in Discharge first.')
    visitor.click_button("Analyse the 20 deaths after discharge as a transition")
    visitor.expect_text('40 deaths, the same patients as in "died"')


def test_endpoints_and_recurrences_are_mapped_with_controls(visitor, write_csv):
    rows = [
        (f"P{n}", kind, start, stop, happened, n % 7)
        for n in range(40)
        for kind, start, stop, happened in [
            ("Fall", 0, 2 + n % 5, "yes"),
            ("Death" if n % 2 else "Fall 2", 2 + n % 5, 9 + n % 3, "yes" if n % 4 == 1 else "no"),
        ]
    ]
    table = pd.DataFrame(rows, columns=["id", "c1", "c2", "c3", "c4", "score"])
    keys = {"layout": "endpoints", "id": "id", "first_state": "Well", "variables": ["score"]}
    open_with_mapping(
        visitor, write_csv, table, keys | {"state": "c1", "time": "c2", "status": "c4"}
    )
    visitor.select_option("Time", "c3")
    visitor.expect_text("2 transitions")
    visitor.expect_text("10 deaths")

    table["c1"] = table["c1"].replace({"Fall 2": "Fall"})
    keys = {"layout": "stays", "id": "id", "start": "c2", "stop": "c3", "next_state": "c1"}
    visitor.open_page("Data")
    open_with_mapping(visitor, write_csv, table, keys | {"variables": ["score"]})
    visitor.select_option("Recurrent events", "Fall")
    visitor.expect_text("3 transitions")
    visitor.click_button("Status columns, blanks and time between stays")
    visitor.select_option("Status", "c4")
    visitor.expect_text("2 transitions")
