"""Gaps in a log of events that may separate two admissions."""

import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.data.audit_codes import Code
from tests.data.helpers import EVENTS, count_affected, format_paths, make_cohort

ADMISSION = [("Ward", 0), ("ICU", 2), ("Ward", 5), ("Ward", 8)]
TWO_ADMISSIONS = ADMISSION + [(unit, day + 90) for unit, day in ADMISSION]
PATH = "Ward 0 ICU 2 Ward 5"


def make_log(observations, outcome="Discharged"):
    """Return a log with `observations` for patient 0, and one admission for each of 29 others."""
    rows = [(0, unit, day, outcome) for unit, day in observations]
    rows += [
        (index, unit, day + index, "Discharged" if index % 3 else "Died")
        for index in range(1, 30)
        for unit, day in ADMISSION
    ]
    table = pd.DataFrame(rows, columns=["patient_id", "unit", "date", "outcome"])
    return table.assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.date, "D"))


def test_gap_raises_blocking_question_and_is_listed_if_kept():
    table = make_log(TWO_ADMISSIONS)
    with pytest.raises(msvi.DataError, match="discharged and readmitted"):
        msvi.suggest_mapping(table)
    mapping = msvi.suggest_mapping(table, {"readmission_gap:patient_id": "none"})
    cohort = msvi.build_cohort(table, mapping)
    assert format_paths(cohort)["0"] == f"{PATH} ICU 92 Ward 95 Discharged 98"
    assert cohort.problems.patient[cohort.problems.code == "possible_readmission"].tolist() == ["0"]
    assert not msvi.find_open_questions(table, mapping)


@pytest.mark.parametrize("days", ["1", "30"])
@pytest.mark.parametrize("outcome", ["Discharged", "Died"])
@pytest.mark.parametrize("admissions", ["each", "first"])
def test_gap_separates_admissions(days, outcome, admissions):
    table = make_log(TWO_ADMISSIONS, outcome)
    answers = {"readmission_gap:patient_id": days, "readmissions:patient_id": admissions}
    mapping = msvi.suggest_mapping(table, answers)
    paths = format_paths(msvi.build_cohort(table, mapping))
    assert paths["0"] == f"{PATH} Discharged 8"
    assert paths.get("0 #2") == (f"{PATH} {outcome} 8" if admissions == "each" else None)
    assert not msvi.find_open_questions(table, mapping)


def test_answers_applied_in_turn_separate_admissions():
    table = make_log(TWO_ADMISSIONS)
    draft = msvi.suggest(table).draft
    for value in ("30", "each"):
        draft = msvi.apply_answer(draft, msvi.find_open_questions(table, draft)[0], value)
    assert not msvi.find_open_questions(table, draft)
    assert msvi.build_cohort(table, msvi.Mapping.from_dict(draft)).patient_count == 31


@pytest.mark.parametrize("days", [None, 7])
def test_long_stay_after_arrival_is_kept(days):
    table = make_log([("Ward", 0), ("ICU", 2), ("Ward", 120), ("Ward", 200)])
    cohort = msvi.build_cohort(
        table, msvi.suggest_mapping(table).replace(readmission_gap_days=days)
    )
    assert format_paths(cohort)["0"] == "Ward 0 ICU 2 Ward 120 Discharged 200"
    assert "possible_readmission" not in cohort.problems.code.tolist()


def test_change_of_bed_beside_gap_is_not_a_discharge():
    table = make_log([("Ward", day) for day in (0, 3, 8, 90, 98)])
    answers = {"readmission_gap:patient_id": "1", "readmissions:patient_id": "each"}
    paths = format_paths(msvi.build_cohort(table, msvi.suggest_mapping(table, answers)))
    assert paths["0"] == paths["0 #2"] == "Ward 0 Discharged 8"


@pytest.mark.parametrize("days", [None, 7])
def test_first_stay_of_readmission_to_same_unit_is_not_a_gap(days):
    table = make_log([("Ward", 0), ("Ward", 8), ("Ward", 90), ("ICU", 130), ("ICU", 135)])
    table.loc[2:4, "outcome"] = "Died"
    mapping = msvi.suggest_mapping(table, {"readmissions:patient_id": "each"})
    cohort = msvi.build_cohort(table, mapping.replace(readmission_gap_days=days))
    assert format_paths(cohort)["0 #2"] == "Ward 0 ICU 40 Died 45"
    assert count_affected(cohort, Code.READMISSION_SPLIT) == 1


def test_exit_rows_do_not_make_transfers_visits():
    table = make_log(ADMISSION)
    cohort = msvi.build_cohort(table, msvi.suggest_mapping(table))
    assert count_affected(cohort, Code.DATED_BY_VISIT) == 0


def test_options_count_admissions_where_they_are_split():
    question = msvi.suggest(make_log(TWO_ADMISSIONS)).open_questions[0]
    sizes = [option.counts.format_counts().split(",")[0] for option in question.options]
    assert sizes[:2] == ["30 patients", "31 admissions"]


def test_gap_in_daily_census():
    rows = [("a", "Ward", day) for day in (0, 1, 2, 10, 11)]
    rows += [("b", "Ward", day) for day in range(30)] + [("b", "Died", 30)]
    table = pd.DataFrame(rows, columns=["id", "unit", "at"])
    keys = EVENTS | {"final": ["Died"], "exit_state": "Home"}
    assert make_cohort(table, keys).problems.code.tolist() == ["possible_readmission"]
    paths = format_paths(make_cohort(table, keys, readmission_gap_days=1, split_admissions=True))
    assert (paths["a"], paths["a #2"]) == ("Ward 0 Home 2", "Ward 0 Home 1")
