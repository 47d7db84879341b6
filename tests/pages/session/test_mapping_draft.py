from msvi_core import Mapping
from pages.session.mapping_draft import MappingDraft


def make_values(**changes):
    death = {"name": "Death", "time": "died", "final": True}
    return {"layout": "patients", "first_state": "Ward", "states": [death]} | changes


def test_saved_mapping_ignores_suggested_variables():
    saved = Mapping(**make_values(variables=["b", "a"], limited_to={"a": ["Ward"]}))
    draft = MappingDraft.from_mapping(saved, "")
    assert draft.build_mapping(draft.build_path_mapping(), ["a", "b", "c"]) == saved


def test_path_column_is_not_a_variable_even_if_selected():
    values = make_values(last_seen="b", limited_to={"b": ["Ward"]})
    draft = MappingDraft(values, selections={"b": True, "a": False})
    mapping = draft.build_mapping(draft.build_path_mapping(), ["a", "b", "c"])
    assert (mapping.variables, mapping.limited_to) == (("c",), {})


def test_values_of_hidden_controls_are_ignored():
    state = {"name": "Death", "time": "died", "final": True, "until": "x", "flag_value": "2"}
    draft = MappingDraft(make_values(states=[state], stop="y"))
    assert draft.build_path_mapping() == Mapping(**make_values())


def test_incomplete_draft_describes_missing_choices():
    assert MappingDraft(make_values()).describe_missing_choices() == ""
    no_time = MappingDraft(make_values(states=[{"name": "ICU"}]))
    assert no_time.describe_missing_choices() == "a time for each state"
    no_id = MappingDraft({"layout": "events", "state": "s"})
    assert no_id.describe_missing_choices() == "the patient id and the time"


def test_new_and_removed_columns_announced_and_selections_respelt():
    draft = MappingDraft(make_values(), selections={"crp": False, "bmi": True})
    draft.bind_table(1, ["died", "crp", "bmi"])
    sentences = draft.bind_table(2, ["DIED", "CRP", "sofa"])
    assert sentences == ["New columns: sofa.", "No longer in the data: bmi."]
    assert (draft.selections, draft.values["states"][0]["time"]) == ({"CRP": False}, "DIED")


def test_draft_applies_to_table_with_one_renamed_path_column():
    draft = MappingDraft(make_values(id="id", last_seen="seen"))
    draft.bind_table(1, ["id", "died", "seen", *"abcd"])
    assert draft.is_applicable(["id", "died", "last_contact", *"abcd"])
    assert not draft.is_applicable(["id", "died", *"wxyz"])
