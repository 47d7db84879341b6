"""Saved mappings, and a second file of variables."""

import json
from pathlib import Path

import numpy as np
import pytest

import msvi_core as msvi
from tests.data.helpers import (
    DEATH,
    EVENTS,
    PATIENTS,
    STAYS,
    format_paths,
    make_cohort,
    read_text,
)

SAVED = Path(__file__).with_name("mapping_format_1.json").read_bytes()
FIRST = "id,age,icu,icu_day,died,end_day\n01,70,1,2,1,9\n02,55,0,6,0,6\n03,81,0,4,1,4"


def test_format_1_applies_to_reordered_export():
    mapping = msvi.Mapping.from_json(SAVED)
    assert msvi.Mapping.from_json(mapping.to_json()) == mapping
    assert msvi.Mapping.from_dict(mapping.to_dict()) == mapping
    export = (
        "SOFA;New;End Day;Status;ICU day;ICU;Age;ID\n7;x;30;Alive;2;Yes;60;a\n9;y;5;DEAD;1;Yes;70;b"
    )
    cohort = msvi.build_cohort(read_text(export), mapping)
    assert format_paths(cohort) == {"a": "Ward 0 ICU 2 . 28", "b": "Ward 0 ICU 1 Death 5"}
    assert (cohort.transitions, cohort.list_variables_in("Ward")) == ((("ICU", "Death"),), ["age"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SAVED.replace(b": 1,", b": 3,"), "Update msvi"),
        (b"id,age", "not JSON"),
        (b"[]", "named keys"),
    ],
)
def test_invalid_saved_file_refused(text, cause):
    with pytest.raises(msvi.DataError, match=cause):
        msvi.Mapping.from_json(text)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"states": []}, r"needs .States. \(states\)"),
        ({"time": "end_day"}, "takes no time"),
        ({"varaibles": []}, "varaibles"),
        ({"end_of_follow_up": 0}, "end_of_follow_up"),
        ({"states": [DEATH | {"until": "icu_day"}]}, "nobody leaves"),
        ({"first_state": "death"}, "both a final state"),
        ({"variables": ["agee"]}, r'no column "agee".*"age"'),
        ({"variables": ["died"]}, "cannot explain"),
        ({"variables": ["age"], "limited_to": {"age": ["Theatre"]}}, "Theatre"),
    ],
)
def test_invalid_mapping_refused(keys, cause):
    with pytest.raises(msvi.DataError, match=cause):
        make_cohort(FIRST, PATIENTS | keys)


def test_join_keeps_unmatched_patients():
    second = read_text("nhc;age;crp;sex\n03;1;1.250;F\n01;2;<0,5;M\n1;3;9;F\n01;2;<0,5;M")
    joined = msvi.join_variables(read_text(FIRST), second, "id", "nhc")
    cohort = make_cohort(joined, PATIENTS, variables=["crp", "sex", "age (second file)"])
    np.testing.assert_array_equal(cohort.variables.crp, [0.5, 0.5, np.nan, 1250])
    assert cohort.problems.patient.dropna().tolist() == ["02", "1"]
    assert msvi.reading_notes(joined) == [
        '1 id only in the first file: "02".',
        '1 id only in the second file: "1".',
    ]


def test_join_to_event_log():
    log = read_text("id,unit,at\na,Ward,0\nb,Ward,0\na,Home,3\nb,Died,2")
    joined = msvi.join_variables(log, read_text("id,age\nb,80\na,40"), "id")
    assert make_cohort(joined, EVENTS, variables=["age"]).variables.age.tolist() == [40, 80]


@pytest.mark.parametrize(
    ("rows", "cause"), [("01,5\n01,6", 'repeats "01"'), ("91,5", "No id is in both")]
)
def test_join_with_unusable_ids_refused(rows, cause):
    with pytest.raises(msvi.DataError, match=cause):
        msvi.join_variables(read_text(FIRST), read_text(f"id,crp\n{rows}"), "id")


def test_join_normalises_ids_only_if_unambiguous():
    second = read_text("id,x\n7,1\nAB,2")
    joined = msvi.join_variables(read_text("id,a\n007,0\nab,0"), second, "id")
    assert joined.x.tolist() == [1, 2]
    assert "leading zeros" in msvi.reading_notes(joined)[0]
    apart = msvi.join_variables(read_text("id,a\n007,0\n7,0"), second, "id")
    assert apart.x.isna().tolist() == [True, False]


def test_format_2_round_trips_and_carries_corrections():
    text = Path(__file__).with_name("mapping_format_2.json").read_text()
    mapping = msvi.Mapping.from_json(text)
    assert json.loads(mapping.to_json()) == json.loads(text)
    rows = """
        id,age,ward,icu_day,icu_out,died,end_day
        a,70,12,2,4,0,9
        b,999,12,,,1,3
        c,61,31,1,,1,5
        d,12,31,,,1,8
        """
    cohort = msvi.build_cohort(read_text(rows), mapping)
    assert format_paths(cohort) == {"a": "Ward 0 ICU 2 Ward 4 Discharge 9", "c": "Ward 0 ICU 1 . 1"}
    assert cohort.variables.ward.cat.categories.tolist() == ["12", "31"]


def test_format_1_empty_final_keeps_its_meaning():
    keys = STAYS | {"next_state": "then", "final": []}
    assert msvi.Mapping.from_dict(keys | {"format": 1}).final is None
    assert msvi.Mapping.from_json(msvi.Mapping.from_dict(keys).to_json()).final == ()
