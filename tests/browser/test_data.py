"""The Data page: invalid and ambiguous files, corrections, and several tables."""

import json

import pandas as pd

from msvi_core.output.saved import SavedAnalysis
from msvi_core.pipeline import InputFile, Upload
from msvi_core.samples import SAMPLES
from tests.browser.driver import expect

SOURCES = "Use another file, a sample or a saved analysis"


def test_pdf_gets_message_and_undo_restores_mapping(visitor, make_cohort, write_csv, tmp_path):
    visitor.upload_files(write_csv(make_cohort()))
    visitor.open_page("States")
    visitor.fill_input("First state", "Clinic")
    visitor.open_page("Data")
    visitor.click_button(SOURCES)
    (path := tmp_path / "letter.pdf").write_bytes(b"%PDF-1.7")
    visitor.upload_files(path)
    visitor.expect_text("letter.pdf is a PDF document, not a table")
    visitor.click_button("Undo")
    visitor.click_button("Next: check the states")
    expect(visitor.page.get_by_role("textbox", name="First state")).to_have_value("Clinic")


def test_button_resolves_ambiguous_dates(visitor, write_csv):
    days = range(1, 11)
    table = pd.DataFrame(
        {
            "patient_id": list(days),
            "admission_date": [f"{day:02}/01/2024" for day in days],
            "death_date": [f"{day:02}/02/2024" if day < 5 else "" for day in days],
            "discharge_date": ["" if day < 5 else f"{day:02}/03/2024" for day in days],
            "age": [50 + day for day in days],
        }
    )
    visitor.upload_files(write_csv(table))
    visitor.open_page("States")
    visitor.click_button("Day first (31/01/2024)")
    visitor.expect_text("How 10 patients moved")
    assert "day or the month comes first" not in visitor.get_text()
    visitor.open_page("Data")
    expect(visitor.page.get_by_test_id("glide-cell-2-0")).to_contain_text("2024-02-01")


def test_missing_codes_and_added_file_reach_analysis(visitor, make_cohort, write_csv):
    table = make_cohort()
    table.loc[:49, "age"] = 999
    labs = table[["patient_id", "oxygen"]].rename(columns={"patient_id": "mrn"}).iloc[:-2]
    visitor.upload_files(write_csv(table.drop(columns="oxygen"), sep=";", decimal=","))
    visitor.click_button("How the columns were read")
    visitor.edit_cell(4, 3, "999")
    visitor.click_button("Add files")
    visitor.upload_files(write_csv(labs, "labs.csv"), "Add more rows")
    visitor.expect_text("2 ids only in cohort.csv")
    visitor.click_button("Next: check the states")
    visitor.click_button("Confirm and rank")
    assert visitor.get_chart_labels()[0] == "oxygen"
    visitor.open_page("Report")
    saved = json.loads(visitor.download_file("Saved analysis"))
    assert saved["file"]["reading"]["missing"] == saved["mapping"]["missing"] == {"age": ["999"]}
    assert [file["name"] for file in saved["other_files"]] == ["labs.csv"]


def test_sheet_choice_and_type_correction_survive_new_file(
    visitor, make_cohort, write_csv, tmp_path
):
    with pd.ExcelWriter(path := tmp_path / "export.xlsx") as workbook:
        make_cohort(300).to_excel(workbook, sheet_name="2023", index=False)
        later = make_cohort(200).assign(grade=[1, 2, 3, 4] * 50)
        later.to_excel(workbook, sheet_name="2024", index=False)
    visitor.upload_files(path)
    visitor.expect_text("mostly the same ids")
    visitor.select_option("Sheet", "2024")
    visitor.expect_text("200 rows and 9 columns")
    visitor.click_button("How the columns were read")
    visitor.edit_cell(8, 2, "category")
    visitor.click_button(SOURCES)
    visitor.upload_files(write_csv(make_cohort(100)))
    visitor.expect_text("100 rows and 8 columns")
    visitor.click_button(SOURCES)
    visitor.upload_files(write_csv(later, "next_month.csv"))
    expect(visitor.page.get_by_test_id("glide-cell-1-8")).to_have_text("category")


def test_three_tables_are_ranked_from_one_upload(visitor):
    visitor.upload_files(SAMPLES["extract"].paths[::-1])
    visitor.expect_text("holds timed measurements of 4 variables")
    visitor.click_button("Next: check the states")
    visitor.click_button("Confirm and rank")
    visitor.expect_text("Each transition")
    visitor.expect_text("Lactate")


def test_saved_analysis_asks_for_its_other_files(visitor, tmp_path):
    sample = SAMPLES["extract"]
    inputs = [InputFile(Upload.open(path)) for path in sample.paths]
    (path := tmp_path / "analysis.json").write_text(
        SavedAnalysis.from_inputs(inputs, sample.mapping).to_json()
    )
    visitor.click_button("Repeat a saved analysis")
    visitor.upload_files(path, "analysis.json")
    visitor.upload_files(sample.paths[1:])
    visitor.expect_text(f"also used {sample.path.name}")
    visitor.upload_files(sample.path, "Add more rows")
    visitor.expect_text("whose choices are loaded")
