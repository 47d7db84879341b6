"""The Report page, and repeating a saved analysis."""

import json
from io import BytesIO

import docx
import openpyxl


def test_exports_download_and_saved_analysis_repeats(
    open_browser, make_cohort, write_csv, tmp_path
):
    table = make_cohort()
    table.loc[0, ["icu_day", "death_day", "discharge_day"]] = 9, 3, None
    first, second = open_browser(), open_browser()
    first.rank_files(write_csv(table))
    first.select_option("Learner", "Gradient boosting")
    first.click_button("Rank")
    first.open_page("Report")
    report = first.download_file("Report").decode()
    assert "Alafchi" in report
    assert "P0-0" not in report
    assert "Settings" in openpyxl.load_workbook(BytesIO(first.download_file("Workbook"))).sheetnames
    assert first.download_table("Verdicts")["at_risk"].max() == 499
    assert first.download_table("Problem rows")[["patient", "row"]].to_numpy().tolist() == [
        ["P0-0000", 2]
    ]
    residuals = first.download_table("Residuals")
    assert residuals["patient"].nunique() == 499
    assert abs(residuals["martingale"].sum()) < 1e-6
    saved = tmp_path / "analysis.json"
    saved.write_bytes(first.download_file("Saved analysis"))

    second.click_button("Repeat a saved analysis")
    second.upload_files(saved, "analysis.json")
    second.close_dialog()
    second.rank_files(write_csv(table))
    second.expect_text("These tables are exactly those of the saved analysis")
    assert second.download_file("CSV") == first.download_file("Rankings")
    second.open_page("Data")
    second.click_button("Use another file, a sample or a saved analysis")
    second.upload_files(write_csv(make_cohort(seed=1), "next_month.csv"))
    second.expect_text("The data differ")


def test_word_file_follows_table1_options_and_other_pages_after_reload(
    open_browser, make_cohort, write_csv
):
    visitor = open_browser()
    visitor.rank_files(write_csv(make_cohort()))
    visitor.open_page("Risk")
    visitor.open_page("Report")
    visitor.select_option("Rows", "age")
    visitor.select_option("Columns", "sex")
    visitor.reload_page()
    word = docx.Document(BytesIO(visitor.download_file("Word file")))
    captions = [p.text for p in word.paragraphs if p.style.name == "Caption"]
    assert captions[1] == "Table 1. Baseline characteristics of the patients, by sex"
    assert [row.cells[0].text for row in word.tables[1].rows] == ["Characteristic", "age"]
    assert "cross-validation" in captions[-1]
    saved = json.loads(visitor.download_file("Saved analysis"))
    assert saved["table1"] == {"variables": ["age"], "group_by": "sex"}
    assert saved["risk"]["cross_validate"]
