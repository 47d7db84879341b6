"""Blocking, answering and settling questions."""

import pickle

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.data.suggestion import search
from tests.data.suggestion.synthetic import (
    AGE,
    COUNT,
    DIED,
    END,
    ICU,
    ICU_DAY,
    IDS,
    build_suggested,
    count_transitions,
    get_questions,
    make_log,
)

AMBIGUOUS = pd.DataFrame(
    {"id": IDS, "icu_day": ICU_DAY, "los": END, "survival": ~DIED * 1, "age": AGE}
)
KEY = "death_value:survival"


def test_blocking_question_raises_with_counts_and_remedy():
    with pytest.raises(
        msvi.OpenQuestionsError, match=f"{KEY}=0 .*200 patients, {DIED.sum()} deaths"
    ) as raised:
        msvi.suggest_mapping(AMBIGUOUS)
    assert f"answers={{'{KEY}': '0'}}" in str(raised.value)
    assert pickle.loads(pickle.dumps(raised.value)).questions == raised.value.questions


def test_answer_is_saved_in_mapping():
    mapping = msvi.Mapping.from_json(msvi.suggest_mapping(AMBIGUOUS, {KEY: "1"}).to_json())
    assert (mapping.answers[KEY].value, mapping.open_questions) == ("1", ())
    assert msvi.find_open_questions(AMBIGUOUS, mapping) == []
    assert [question.answer for question in msvi.list_questions(AMBIGUOUS, mapping)] == ["1"]


@pytest.mark.parametrize(
    ("answers", "message"),
    [({KEY: "2"}, "must be in .*; got '2'"), ({"deaths": "1"}, "keys of answers .*; got 'deaths'")],
)
def test_invalid_answer_is_refused(answers, message):
    with pytest.raises(msvi.DataError, match=message):
        msvi.suggest(AMBIGUOUS, answers=answers)


@pytest.mark.parametrize("layout", ["patients", "stays", "events", "endpoints"])
def test_given_layout_is_kept(layout):
    for table in (AMBIGUOUS, make_log(died=DIED), pd.DataFrame({"a": AGE, "b": END})):
        assert msvi.suggest(table, layout).draft["layout"] == layout


def test_answer_can_be_changed_and_keeps_other_edits():
    draft = msvi.suggest(AMBIGUOUS).draft | {"end_of_follow_up": 100}
    draft["states"][0]["name"] = "Critical care"
    for value, expected in (("1", (~DIED).sum()), ("0", DIED.sum())):
        (question,) = msvi.list_questions(AMBIGUOUS, draft)
        draft = msvi.apply_answer(draft, question, value)
        stays = msvi.build_cohort(AMBIGUOUS, msvi.Mapping.from_dict(draft)).stays
        assert (stays.next_state == "Death").sum() == expected
        assert (stays.next_state == "Critical care").sum() == ICU.sum()
    assert draft["end_of_follow_up"] == 100


def test_question_vanishes_once_its_key_is_edited():
    table = AMBIGUOUS.assign(d=DIED)
    draft = msvi.suggest(table).draft
    draft["states"][1] = {"name": "Death", "time": "los", "flag": "d", "final": True}
    assert msvi.find_open_questions(table, draft) == []


def test_blank_until_in_one_hospital_blocks_once_until_is_used():
    hospital = np.where(AGE > 70, "B", "A")
    columns = {
        "hospital": hospital,
        "icu_day": ICU_DAY,
        "icu_exit_day": np.where(hospital == "A", ICU_DAY + 1, np.nan),
        "died": DIED,
        "los": END,
    }
    table = pd.DataFrame(columns)
    suggestion = msvi.suggest(table)
    assert suggestion.mapping.open_questions == tuple(suggestion.questions)
    draft = msvi.apply_answer(suggestion.draft, suggestion.open_questions[0], "use")
    (question,) = msvi.find_open_questions(table, draft)
    assert (question.key, question.blocking) == ("blank_until:icu_exit_day", True)
    draft = msvi.apply_answer(draft, question, "exclude")
    assert msvi.find_open_questions(table, draft) == []
    assert msvi.build_cohort(table, msvi.Mapping.from_dict(draft)).excluded_count > 0


def test_missing_code_in_variable_is_never_a_measurement_unasked():
    columns = {"died": DIED, "los": END, "age": np.where(ICU, 999, AGE)}
    assert not get_questions(columns)["missing:age"].blocking
    assert build_suggested(columns).variables.age.isna().sum() == ICU.sum()
    assert build_suggested(columns, {"missing:age": "measured"}).variables.age.max() == 999


@pytest.mark.parametrize("code", [999, -1])
def test_missing_code_in_time_blocks(code):
    columns = {"died": DIED, "los": END, "icu_day": np.nan_to_num(ICU_DAY, nan=code)}
    assert get_questions(columns)["missing_time:icu_day"].blocking
    assert (
        count_transitions(build_suggested(columns, {"missing_time:icu_day": "missing"}))["Ward>ICU"]
        == ICU.sum()
    )


def test_counts_of_blocking_question_cover_whole_table_when_sampled(monkeypatch):
    monkeypatch.setattr(search, "SAMPLE_ROW_COUNT", 70)
    counts = get_questions(AMBIGUOUS)[KEY].options[0].counts
    assert (counts.patients, counts.deaths) == (COUNT, DIED.sum())
