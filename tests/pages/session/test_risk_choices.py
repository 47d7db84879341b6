from msvi_core.methods.risk.outcome import Outcome
from msvi_core.output.saved import RiskOptions
from pages.session.risk_choices import Profile, RiskChoices, list_outcomes
from tests.methods.risk.known_models import build_exact_model


def test_choices_made_for_another_model_fall_back_to_defaults():
    model = build_exact_model()
    outcome = RiskChoices(state="Relapse", measure="time", horizon=7).get_outcome(model)
    assert outcome == Outcome("Death", 7)
    profile = Profile({"a": 61.0, "b": None, "c": "yes"}, state="Theatre")
    assert profile.get_state(model) == "Ward"
    assert [profile.get_value(model, name) for name in "abc"] == ["no", None, "yes"]


def test_only_starting_state_is_offered_as_time_but_not_as_risk():
    outcomes = list_outcomes(build_exact_model())
    assert {("ICU", "risk"), ("ICU", "time"), ("Ward", "time"), ("Home", "risk")} < set(outcomes)
    assert ("Ward", "risk") not in outcomes


def test_saved_options_apply_once():
    choices, options = RiskChoices(), RiskOptions(outcome="ICU", horizon=14, validate_by="site")
    choices.apply_saved_options(options)
    assert choices.get_outcome(build_exact_model()) == Outcome("ICU", 14)
    assert (choices.validation, choices.by) == ("groups", "site")
    choices.horizon = 7
    choices.apply_saved_options(options)
    assert choices.horizon == 7
