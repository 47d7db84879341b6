import pytest

from msvi_core import DataError, Mapping, Settings
from msvi_core.output.saved import SavedAnalysis
from msvi_core.pipeline import InputFile, Upload
from pages.session.choices import Choices
from pages.session.mapping_draft import MappingDraft

VALUES = {
    "layout": "patients",
    "first_state": "Ward",
    "states": [{"name": "Death", "time": "died", "final": True}],
}
COLUMNS = ["died", "age"]
UPLOAD = Upload("cohort.csv", b"died,age\n1,2\n")


def make_choices(is_edited=True):
    choices = Choices()
    choices.replace_files([UPLOAD])
    choices.draft = MappingDraft.from_suggestion(VALUES, [])
    choices.draft.bind_table("first", COLUMNS)
    if is_edited:
        choices.draft.values["first_state"] = "Clinic"
    return choices


def test_unedited_draft_is_suggested_again_for_new_table():
    choices = make_choices(is_edited=False)
    assert choices.reconcile_draft("first", COLUMNS) == []
    assert choices.draft
    assert choices.reconcile_draft("second", COLUMNS) == []
    assert choices.draft is None


def test_edited_draft_survives_added_column_and_other_letter_case():
    choices = make_choices()
    sentences = choices.reconcile_draft("second", ["DIED", "Age", "sodium"])
    assert choices.draft.values["first_state"] == "Clinic"
    assert "New columns: sodium." in sentences


def test_edited_draft_returns_with_its_table_and_settings():
    choices = make_choices()
    choices.settings.values |= {"strata": "age", "seed": 3}
    assert choices.reconcile_draft("other sheet", ["x", "y"])
    assert (choices.draft, choices.settings.values) == (None, {"seed": 3})
    choices.draft = MappingDraft.from_suggestion({"layout": "events", "id": "x"}, [])
    choices.draft.bind_table("other sheet", ["x", "y"])
    choices.reconcile_draft("first", COLUMNS)
    assert choices.draft.values["first_state"] == "Clinic"
    assert choices.settings["strata"] == "age"


def test_draft_returns_with_its_layout():
    choices = make_choices()
    choices.change_layout("events")
    assert (choices.draft, choices.layout) == (None, "events")
    choices.draft = MappingDraft.from_suggestion({"layout": "events"}, [])
    choices.draft.bind_table("first", COLUMNS)
    choices.change_layout("patients")
    assert choices.draft.values["first_state"] == "Clinic"


def test_saved_analysis_does_not_apply_to_unrelated_table():
    choices = Choices()
    mapping, settings = Mapping(**VALUES), Settings(strata="age")
    choices.load_analysis(
        SavedAnalysis.from_inputs([InputFile(UPLOAD)], mapping, settings=settings)
    )
    choices.replace_files([UPLOAD])
    choices.reconcile_draft("first", COLUMNS)
    assert choices.saved_analysis
    assert choices.build_settings() == settings
    choices.replace_files([Upload("other.csv", b"x,y\n1,2\n")])
    choices.reconcile_draft("second", ["x", "y"])
    assert (choices.saved_analysis, choices.draft) == (None, None)
    assert choices.build_settings() == Settings()


def test_copy_shares_uploads_only():
    choices = make_choices()
    copy = choices.copy_choices()
    choices.draft.values["states"][0]["name"] = "Dead"
    assert copy.draft.values["states"][0]["name"] == "Death"
    assert copy.files[0].upload is UPLOAD


def test_settings_of_other_learner_are_kept_unused():
    choices = Choices()
    choices.settings.values = {"risk_index": "deviance", "trees": 50, "hidden_units": 4}
    assert choices.build_settings() == Settings()
    choices.settings.values["learner"] = "forest"
    assert choices.build_settings() == Settings(learner="forest", risk_index="deviance", trees=50)
    choices.settings.values |= {"learner": "boosting", "learning_rate": 0}
    with pytest.raises(DataError, match="learning_rate"):
        choices.build_settings()
