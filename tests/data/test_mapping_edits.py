"""Edits of a draft mapping."""

from copy import deepcopy

import pytest

from msvi_core import NeedsChoice
from msvi_core.data import mapping_edits
from msvi_core.data.mapping import describe_key, strip_key_names
from tests.data.helpers import DEATH, EVENTS, PATIENTS, STAYS, format_paths, make_cohort

LOG = EVENTS | {
    "names": {"MICU": "ICU", "SICU": "ICU"},
    "limited_to": {"sofa": ["ICU"]},
    "transitions": [["Ward", "ICU"], ["ICU", "Died"]],
}
LEVELS = {"unit": ["Ward", "MICU", "SICU", "Died", "Home"]}


def rename_code(draft, code, name):
    return mapping_edits.rename_code(
        draft, code, name, mapping_edits.list_state_codes(draft, LEVELS)
    )


def test_rename_updates_references_and_leaves_argument_unchanged():
    original = deepcopy(LOG)
    draft = rename_code(LOG, "Died", "Death")
    assert (draft["final"], draft["transitions"][1]) == (["Death", "Home"], ["ICU", "Death"])
    assert original == LOG


def test_splitting_a_state_keeps_both_names():
    draft = rename_code(LOG, "SICU", "SICU")
    assert (draft["names"], draft["limited_to"]) == ({"MICU": "ICU"}, {"sofa": ["ICU", "SICU"]})
    assert len(draft["transitions"]) == 4


def test_merging_takes_role_of_target_state_and_drops_self_transitions():
    assert rename_code(LOG, "Home", "Ward")["final"] == ["Died"]
    assert rename_code(LOG, "Ward", "ICU")["transitions"] == [["ICU", "Died"]]


def test_state_codes_qualified_by_column():
    draft = STAYS | {"names": {"1": "ICU", "end=1": "Death"}}
    names = mapping_edits.list_state_codes(draft, {"unit": ["0", "1"], "end": ["1"]})
    assert names == {"0": "0", "1": "ICU", "end=1": "Death"}


def test_adapt_respells_columns_and_keeps_absent_filter():
    draft = PATIENTS | {"variables": ["age", "bmi"], "units": {"age": "years"}}
    draft["filters"] = [{"column": "wave", "values": ["4"]}]
    adapted = mapping_edits.adapt_draft(draft, ["ID", "AGE", "End Day", "died"])
    assert mapping_edits.list_path_columns(adapted) == ["ID", "icu_day", "icu", "End Day", "died"]
    assert (adapted["variables"], adapted["units"]) == (["AGE"], {"AGE": "years"})
    assert adapted["filters"] == draft["filters"]


def test_choices_carry_over_to_another_layout():
    adults = {"column": "age", "operator": ">=", "values": ["18"]}
    previous = PATIENTS | {"end_of_follow_up": 28, "missing": {"age": ["999"], "bmi": ["0"]}}
    draft = mapping_edits.copy_applicable_choices(previous | {"filters": [adults]}, STAYS, ["age"])
    expected = {"end_of_follow_up": 28, "missing": {"age": ["999"]}, "filters": [adults]}
    assert draft == STAYS | expected


@pytest.mark.parametrize(("option", "maximum"), [("999", 70), ("real", 999)])
def test_choice_resolves_missing_code(option, maximum):
    rows = "id,age,died,end_day\na,999,1,4\nb,70,0,5\nc,60,1,6\nd,50,0,7"
    draft = PATIENTS | {"states": [DEATH], "variables": ["age"]}
    with pytest.raises(NeedsChoice, match="holds 999") as error:
        make_cohort(rows, draft)
    resolved = mapping_edits.apply_choice(draft, error.value, option)
    assert make_cohort(rows, resolved).variables.age.max() == maximum


def test_deaths_after_discharge():
    draft = PATIENTS | {"states": [DEATH, {"name": "Home", "time": "los", "final": True}]}
    rows = "id,los,died,end_day\na,4,1,4\nb,5,1,60\nc,3,0,70"
    assert format_paths(make_cohort(rows, mapping_edits.add_deaths_after_discharge(draft))) == {
        "a": "Ward 0 Death 4",
        "b": "Ward 0 Home 5 Death 60",
        "c": "Ward 0 Home 3 . 70",
    }


def test_key_names_stripped_for_dashboard():
    message = f'"age" (years): set {describe_key("flag_value")}.'
    assert strip_key_names(message) == '"age" (years): set "Value for yes".'
