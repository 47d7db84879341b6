import csv
import io
import re
import zipfile
from dataclasses import replace

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.risk import outcome_ranking
from msvi_core.output import analysis_bundle, cohort_tables, methods_text, tables
from msvi_core.output.document import outlines, sections
from msvi_core.output.document.excel import render_workbook
from msvi_core.output.document.model import Document, Section, Table
from msvi_core.output.exports import EXPORTS, Analysis
from msvi_core.output.saved import SavedAnalysis
from msvi_core.result import select_transition_rows

DOCUMENTS = ("report.html", "manuscript.docx", "results.xlsx")


def extract_text(data):
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data = b"".join(archive.read(name) for name in archive.namelist() if ".xml" in name)
    return data.decode()


def render_texts(analysis, names=DOCUMENTS):
    return [extract_text(EXPORTS[name].render(analysis)) for name in names]


def read_word_table(table):
    return [[cell.text for cell in row.cells] for row in table.rows]


def test_only_patient_level_files_name_a_patient_or_rare_level(analysis, exported_files):
    assert "SECRET astronaut" in set(analysis.result.effects["level"])
    disclosing = {
        n for n, data in exported_files.items() if re.search("SECRET[0 ]", extract_text(data))
    }
    assert disclosing == {name for name, export in EXPORTS.items() if export.patient_level}


def test_chosen_tables_and_subgroups_name_no_rare_level(analysis):
    saved = analysis.saved.replace(table1={"group_by": "job"}, table2={"variables": ["job"]})
    subgroups = msvi.compare_subgroups(analysis.cohort, analysis.result, "job")
    assert "SECRET astronaut" in set(subgroups.hazard_ratios["subgroup"])
    for text in render_texts(replace(analysis, saved=saved, comparisons=[subgroups])):
        assert "Hazard ratios by job" in text
        assert "SECRET" not in text


def test_csv_escapes_formulas_and_keeps_numbers():
    formulas = ["=1+1", "+a", "-a", "@a", "\ta", "\ra", " =a"]
    table = pd.DataFrame({"=name": [*formulas, 'a,"b"\né', None, ("=a", "b"), ()], "number": -1.5})
    text = tables.encode_csv(table).decode("utf-8-sig")
    rows = list(csv.reader(io.StringIO(text, newline="")))
    expected = ["'=name", *(f"'{formula}" for formula in formulas), 'a,"b"\né', "", "'=a; b", ""]
    assert [row[0] for row in rows] == expected
    assert {row[1] for row in rows[1:]} == {"-1.5"}


def test_csv_keeps_every_digit_and_the_verdict(analysis, exported_files):
    table = pd.read_csv(io.BytesIO(exported_files["importance.csv"]), float_precision="round_trip")
    assert list(table["importance"]) == list(analysis.result.importance["importance"])
    assert list(table["verdict"]) == list(analysis.result.importance["verdict"])
    assert table.loc[table["evidence"] == "none", "hazard_ratio"].isna().all()
    assert tables.encode_csv(analysis.cohort.problems[:0]).count(b"\n") == 1


def test_workbook_holds_rankings_and_no_formula(analysis, exported_files):
    workbook = openpyxl.load_workbook(io.BytesIO(exported_files["results.xlsx"]))
    assert {"Verdicts", "Hazard ratios", "Baseline", "Settings"} <= set(workbook.sheetnames)
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert "=1+1" in {cell.value for cell in cells}
    for sheet_index, transition in enumerate(analysis.cohort.transitions[:2], 2):
        sheet = pd.read_excel(io.BytesIO(exported_files["results.xlsx"]), sheet_index)
        rows = select_transition_rows(analysis.result.importance, transition)
        np.testing.assert_allclose(sheet["Importance"], rows["importance"])
        np.testing.assert_allclose(sheet["Crude HR"], rows["crude_hazard_ratio"])
        np.testing.assert_allclose(sheet["Adjusted HR, 95% low"], rows["hazard_ratio_low"])
        assert list(sheet["Verdict"]) == list(rows["verdict"])


def test_sheet_names_are_valid_in_excel():
    frame = pd.DataFrame({"a": ["#N/A", "\ufffe"], "b": [np.inf, np.nan]})
    names = ["x" * 40, "x" * 41, "a/b", "A:B", "'"]
    section = Section("Tables", [Table.from_frame(name, "", frame) for name in names])
    workbook = openpyxl.load_workbook(io.BytesIO(render_workbook(Document("", "", [section]))))
    assert len({name.lower() for name in workbook.sheetnames}) == len(names) + 1
    assert all(0 < len(name) <= 31 for name in workbook.sheetnames)
    assert workbook.worksheets[1]["A2"].data_type == "s"


def test_word_file_has_flow_chart_and_numbered_editable_tables(analysis, exported_files):
    word = docx.Document(io.BytesIO(exported_files["manuscript.docx"]))
    captions = [p.text for p in word.paragraphs if p.style.name == "Caption"]
    assert captions[0].startswith("Figure 1. Flow of patients")
    assert captions[1].startswith("Table 1. Baseline characteristics")
    assert captions[2].startswith("Table 2. Crude and adjusted")
    flow_chart, table1, table2 = map(read_word_table, word.tables[:3])
    assert flow_chart[0][0] == "Patients in the files\nn = 700"
    assert flow_chart[1][2].startswith("Excluded (n = 1)")
    assert table1[0][1] == "All patients (n = 699)"
    ratio = analysis.cox.hazard_ratios.iloc[0]
    assert table2[1][0] == str(analysis.cohort.transitions[0])
    assert table2[2][0] == ratio["variable"]
    assert table2[2][4].startswith(f"{ratio['hazard_ratio']:.2f} ({ratio['low']:.2f} to")


def test_flow_chart_accounts_for_every_patient(analysis):
    chart = cohort_tables.build_flow_chart(analysis.cohort)
    assert [step.patient_count for step in chart.steps] == [700, 699]
    assert [count for _, count in chart.steps[0].exclusions] == [1]
    assert sum(count for _, count in chart.outcomes) == 699


def test_methods_text_follows_settings(analysis):
    settings = msvi.Settings(
        learner="boosting", measure="published", risk_index="deviance", clock="forward", trees=30
    )
    published = Analysis(analysis.cohort, msvi.analyse(analysis.cohort, settings), analysis.saved)
    text = " ".join(methods_text.describe_methods(published))
    for phrase in ("699 of 700", "trees 30", "split gain", "patient's start", "stay's deviance"):
        assert phrase in text
    assert all("favours variables with many" in text for text in render_texts(published))
    assert "not part of that paper" in " ".join(methods_text.describe_methods(analysis))


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_probabilities_need_confirmed_censoring(analysis, monkeypatch, is_confirmed):
    monkeypatch.setattr(analysis_bundle, "is_discharge_censored", lambda cohort: True)
    changed = replace(analysis, saved=analysis.saved.replace(censoring_confirmed=is_confirmed))
    assert (b"Where patients are" in EXPORTS["report.html"].render(changed)) == is_confirmed


def test_documents_print_open_questions_answers_and_robustness(analysis):
    answer = {"value": "9", "question": "Which code means death?", "label": "Code nine"}
    mapping = analysis.saved.mapping.replace(open_questions=["Is 0 never?"], answers={"k": answer})
    comparison = msvi.compare_clocks(analysis.cohort)
    changed = replace(
        analysis, saved=analysis.saved.replace(mapping=mapping), comparisons=[comparison]
    )
    for text in render_texts(changed):
        assert "Open question: Is 0 never?" in text
        assert "Which code means death? Answer: Code nine." in text
        assert "Compared: Reset clock and Forward clock." in text


def test_probability_table_has_one_row_per_time():
    rows = pd.DataFrame(
        [
            (7, "Ward", 0.75, 0.7, 0.8, 90),
            (7, "Death", 0.25, 0.2, 0.3, 90),
            (28, "Ward", np.nan, np.nan, np.nan, 0),
            (28, "Death", np.nan, np.nan, np.nan, 0),
        ],
        columns=["time", "state", "probability", "low", "high", "followed"],
    )
    assert list(tables.tabulate_probabilities(rows, "days").to_dict("list").items()) == [
        ("Time (days)", [7, 28]),
        ("Patients followed", [90, 0]),
        ("Ward", ["75.0% (70.0 to 80.0)", ""]),
        ("Death", ["25.0% (20.0 to 30.0)", ""]),
    ]


def test_write_results_serves_a_dataframe_with_filters_and_labels(tmp_path):
    rng = np.random.default_rng(1)
    age = np.linspace(10, 89.8, 400).round()
    table = pd.DataFrame({"age": age, "day": rng.exponential(np.exp(4 - age / 25)).round(1) + 0.1})
    mapping = msvi.Mapping(
        layout="patients",
        first_state="Ward",
        states=[{"name": "Death", "time": "day", "final": True}],
        variables=["age"],
        filters=[{"column": "age", "operator": ">=", "values": ["18"]}],
        labels={"age": "Age at admission"},
        units={"age": "years"},
    )
    cohort = msvi.build_cohort(table, mapping)
    paths = msvi.write_results(cohort, msvi.analyse(cohort), tmp_path / "results")
    assert {path.name for path in (tmp_path / "results").iterdir()} == {p.name for p in paths}
    assert (
        SavedAnalysis.from_json((tmp_path / "results/analysis.json").read_bytes()).mapping
        == mapping
    )
    for name in DOCUMENTS:
        text = extract_text((tmp_path / "results" / name).read_bytes())
        assert "Age at admission (years)" in text
        assert f"{(age < 18).sum()} did not meet the eligibility criteria" in text
    counts = [step.patient_count for step in cohort_tables.build_flow_chart(cohort).steps]
    assert counts == [400, (age >= 18).sum(), (age >= 18).sum()]


def test_result_of_another_cohort_is_refused(analysis, tmp_path):
    subset = analysis.cohort.select_patients(analysis.cohort.stays["patient"][:300])
    with pytest.raises(msvi.DataError, match="`result` is not a ranking of `cohort`"):
        msvi.write_results(
            replace(subset, mapping=analysis.saved.mapping), analysis.result, tmp_path / "results"
        )
    assert not (tmp_path / "results").exists()


def test_many_transitions_share_a_sheet_and_skip_the_default_outcome(analysis, monkeypatch):
    monkeypatch.setattr(outlines, "_MAX_RANKING_SHEETS", 1)
    monkeypatch.setattr(sections, "_MAX_DETAILED_TRANSITIONS", 1)
    monkeypatch.setattr(analysis_bundle, "_MAX_DEFAULT_RISK_STATES", 0)
    uncached = replace(analysis)
    assert not EXPORTS["risk_model.json"].is_available(uncached)
    sheet = pd.read_excel(io.BytesIO(EXPORTS["results.xlsx"].render(uncached)), "Rankings")
    assert sheet["Transition"].nunique() == 2
    detailed, others = sections.build_rankings(uncached)
    findings = others.blocks[0].to_frame()
    assert {detailed.title, *findings["Transition"]} == set(sheet["Transition"])
    assert "=1+1" in findings["Variables with clear evidence"][0]


def test_summary_says_why_default_risk_is_refused(analysis, monkeypatch):
    monkeypatch.setattr(outcome_ranking, "MAX_MINUTES", 0)
    refused = replace(analysis)
    assert refused.risk is None
    text = extract_text(EXPORTS["manuscript.docx"].render(refused))
    assert re.search("No risks were predicted. Ranking .* the limit is 0", text)
