from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.risk.cohort_summary import FollowUpStart
from msvi_core.methods.risk.follow_up_limit import FollowUpError
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.patient import predict_course, tabulate_patient_risks
from msvi_core.methods.risk.storage import serialize_risk_model
from msvi_core.output import risk_text
from msvi_core.risk.validate import fit_held_out_models
from msvi_core.study.simulator import Hazard
from tests.cohorts import build_cohort_from_stays, simulate_cohort
from tests.methods.risk.known_models import build_exact_model, predict_wide

PROFILE = {"a": 0, "b": 0, "c": 0}


def build_constant_hazard_cohort(follow_up, **keys):
    """The hazard of death is 0.02 a day."""
    time = -np.log((np.arange(2000) + 0.5) / 2000) / 0.02
    table = pd.DataFrame({"id": range(2000), "x": np.arange(2000) % 2})
    table["death_day"] = np.where(time < follow_up, time, np.nan)
    table["last_seen_day"] = time.clip(max=follow_up)
    return msvi.build_cohort(table, msvi.suggest(table).mapping.replace(variables=["x"], **keys))


def truncate_follow_up(model, state, last_time):
    hazards = model.process.hazards[state]
    knots = hazards.knots[hazards.knots <= last_time + 1e-9]
    transitions = [
        replace(h, baseline=h.baseline[:, : len(knots) - 1]) for h in hazards.transitions
    ]
    truncated = {state: replace(hazards, knots=knots, transitions=tuple(transitions))}
    process = replace(model.process, hazards=model.process.hazards | truncated)
    return replace(model, process=process)


@pytest.mark.parametrize("clock", ["reset", "forward"])
def test_prediction_is_right_within_follow_up_and_refused_past_it(clock):
    model = msvi.fit_risk_model(build_constant_hazard_cohort(30), msvi.Settings(clock=clock))
    for elapsed in (2, 10, 20, 29):
        start = {"time_in_state" if clock == "reset" else "entry_time": elapsed}
        remaining = 30 - elapsed
        actual = predict_wide(model, {"x": 0}, [remaining], **start)["Death"][remaining]
        assert actual == pytest.approx(-np.expm1(-0.02 * remaining), abs=0.005)
        with pytest.raises(FollowUpError, match=f"ends 30 days.* start is {remaining} days"):
            predict_wide(model, {"x": 0}, [29], **start)


def test_later_state_is_checked_only_where_it_affects_the_result():
    model = truncate_follow_up(build_exact_model(), "ICU", 5)
    with pytest.raises(FollowUpError, match="follow-up in ICU ends 5"):
        predict_course(model, PROFILE, model.make_start(), Outcome("Death", 28))
    with pytest.raises(FollowUpError, match="follow-up in ICU ends 5"):
        msvi.rank_outcome(model, "Death", 28)
    assert len(msvi.rank_outcome(model, "ICU", 28))
    # By day 10: enter ICU by day 5 (0.04 / 0.13 × (1 − e^−0.65)), then stay 5 days (e^−0.85).
    # Second stays add 0.2 points to these 6.3%.
    with pytest.raises(FollowUpError, match=r"probability 6\.[3-7]%"):
        predict_wide(model, PROFILE, [10])


def test_each_stratum_has_its_own_limit():
    variables = pd.DataFrame({"site": ["A", "B"] * 1000, "x": np.arange(2000) % 3})
    hazard = Hazard("Ward", "Death", 0.02, lambda x: 0)
    cohort = simulate_cohort(variables, [hazard], np.tile([30, 10], 1000))
    model = msvi.fit_risk_model(cohort, msvi.Settings(strata="site"))
    actual = predict_wide(model, {"site": "A", "x": 0}, [28])["Death"][28]
    assert actual == pytest.approx(-np.expm1(-0.56), abs=0.04)
    with pytest.raises(FollowUpError, match="for this site ends 10 "):
        predict_wide(model, {"site": "B", "x": 0}, [28])


def test_only_rows_that_may_outlast_follow_up_are_left_blank():
    model = truncate_follow_up(build_exact_model(), "Ward", 30)
    table = pd.DataFrame({"a": 0, "b": 0, "c": [0, 1]})  # e^−3.9 = 2%, and e^−6.3 = 0.2%
    risks = tabulate_patient_risks(model, table, model.make_start(), Outcome("Death", 40))
    assert risks["risk"].isna().tolist() == [True, False]
    assert risks["notes"].str.contains("past the cohort's follow-up").tolist() == [True, False]


def test_horizon_after_landmark_counts_from_it_and_says_so():
    cohort = build_constant_hazard_cohort(60, start_of_follow_up=7)
    model = msvi.fit_risk_model(cohort, msvi.Settings(clock="forward"))
    model = replace(model, validation=msvi.validate_risk_model(cohort, "Death", 28))
    model = msvi.load_risk_model(serialize_risk_model(model))
    text = risk_text.summarise_calibration(model.validation)
    assert "Death within 28 days after day 7: observed 42.9%" in text  # 1 − e^−0.56
    assert predict_wide(model, {"x": 0}, [28])["Death"][28] == pytest.approx(0.429, abs=0.005)
    with pytest.raises(msvi.DataError, match="follow-up starts at 7 days"):
        model.make_start(entry_time=0)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (None, "from now"),
        (FollowUpStart(), "of the start of follow-up"),
        (FollowUpStart(3), "after month 3"),
        (FollowUpStart(0, False), "of each patient's start of follow-up"),
    ],
)
def test_horizon_names_its_origin(start, expected):
    assert risk_text.format_horizon(12, "months", start) == f"within 12 months {expected}"


@pytest.mark.parametrize(("origin", "entry_range"), [(365, 0), (1000, 0), (61.2, 0.01)])
def test_late_origin_changes_neither_risk_nor_limit(origin, entry_range):
    time = 10 * (-np.log((np.arange(2000) + 0.5) / 2000)) ** (1 / 3)
    stop = time.clip(max=np.linspace(14.3, 14, 2000))
    stays = pd.DataFrame({"patient": range(2000), "state": "Ward", "x": np.arange(2000) % 2})
    stays["start"] = origin + np.linspace(0, entry_range, 2000)
    stays = stays.assign(stop=origin + stop, next_state=np.where(time == stop, "Death", None))
    cohort = build_cohort_from_stays(stays, ["x"])
    model = msvi.fit_risk_model(cohort, msvi.Settings(clock="forward"))
    assert predict_wide(model, {"x": 0}, [5])["Death"][5] == pytest.approx(0.1175, abs=0.005)
    assert model.follow_up_start.time == pytest.approx(origin, abs=0.01)
    assert model.process.hazards["Ward"].knots[-1] <= origin + 1.1 * 14.3


def test_tolerance_follows_the_size_of_the_stratum():
    # 2% of site A outlast its follow-up: under its 3 / 100, though over the cohort's 1%.
    parts = []
    for site, count in (("A", 100), ("B", 1000)):
        stop = np.minimum(np.ceil(np.arange(1, count + 1) * 29 / (count - 2)), 29)
        stop[-2:] = 30 if site == "A" else 60
        parts.append(pd.DataFrame({"site": site, "stop": stop, "x": np.arange(count) % 2}))
    stays = pd.concat(parts, ignore_index=True).rename_axis("patient").reset_index()
    stays = stays.assign(
        state="Ward", start=0, next_state=np.where(stays["stop"] < 30, "Home", None)
    )
    model = msvi.fit_risk_model(
        build_cohort_from_stays(stays, ["site", "x"]),
        msvi.Settings(strata="site"),
        censoring_confirmed=True,
    )
    actual = predict_wide(model, {"site": "A", "x": 0}, [40])["Home"][40]
    assert actual == pytest.approx(0.98, abs=0.01)


def test_cross_validation_is_refused_only_past_the_follow_up_of_every_fold():
    variables = pd.DataFrame({"site": ["A", "B"] * 200, "x": np.arange(400) % 3})
    follow_up = np.tile([30.0, 10.0], 200)
    follow_up[1] = 12  # The fold of this patient is predicted from stays of 10 days at most.
    hazard = Hazard("Ward", "Death", 0.02, lambda x: -30 * (x["patient"] == 1))
    cohort, settings = simulate_cohort(variables, [hazard], follow_up), msvi.Settings(strata="site")
    options = {"model": fit_held_out_models(cohort, settings=settings), "censoring_confirmed": True}
    assert msvi.validate_risk_model(cohort, "Death", 12, **options).excluded_count == 0
    with pytest.raises(FollowUpError, match="for this site ends 10 "):
        msvi.validate_risk_model(cohort, "Death", 28, **options)
