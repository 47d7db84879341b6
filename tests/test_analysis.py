import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import msvi_core as msvi
from msvi_core.study.simulator import Hazard
from msvi_core.transition_fits import fit_transitions
from tests.cohorts import (
    build_cohort_from_paths,
    build_cohort_from_stays,
    compute_importance_table,
    load_sample_cohort,
    simulate_cohort,
    simulate_death_cohort,
    simulate_normal_variables,
)

LEARNERS = ["adaptive", "boosting", "forest", "network"]
ALL_METHODS = [{"learner": learner} for learner in LEARNERS] + [
    {"learner": learner, "measure": "published"} for learner in LEARNERS[1:]
]


def format_settings_id(settings):
    return "-".join(settings.values())


@pytest.fixture(scope="module")
def three_exit_cohort():
    hazards = [
        Hazard("Ward", "ICU", 0.1, lambda x: 0.8 * x["x0"]),
        Hazard("Ward", "Discharge", 0.1, lambda x: 0),
        Hazard("Ward", "Death", 0.002, lambda x: x["x1"]),
    ]
    return simulate_cohort(
        simulate_normal_variables(500, 4).assign(site="A", unmeasured=np.nan), hazards, 20
    )


@pytest.mark.parametrize("settings", ALL_METHODS, ids=format_settings_id)
def test_verdict_and_complete_ranks_per_transition(three_exit_cohort, settings):
    result = msvi.analyse(three_exit_cohort, msvi.Settings(**settings))
    verdicts = {"ICU": "signal", "Discharge": "no signal", "Death": "too few events"}
    assert result.transitions.set_index("target")["verdict"].to_dict() == verdicts
    assert (result.transitions["at_risk"] == 500).all()
    for target, table in result.importance.groupby("target"):
        assert table["rank"].tolist() == [1, 2, 3, 4]
        assert set(table["verdict"]) == {verdicts[target]}
        assert ("clear" in set(table["evidence"])) == (target == "ICU")
    reasons = result.left_out.set_index("variable")["reason"].to_dict()
    assert "same value" in reasons["site"]
    assert "blank" in reasons["unmeasured"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_seed_reproducible_across_threads(three_exit_cohort, learner):
    def compute_table(seed):
        return msvi.analyse(three_exit_cohort, msvi.Settings(learner=learner, seed=seed)).importance

    alone = compute_table(1)
    with ThreadPoolExecutor(2) as pool:
        same, other = pool.map(compute_table, [1, 2])
    assert_frame_equal(alone, same, check_exact=True)
    assert not alone["importance"].equals(other["importance"])


def test_ranking_independent_of_other_transitions(three_exit_cohort):
    alone = replace(three_exit_cohort, transitions=(msvi.Transition("Ward", "ICU"),))
    assert_frame_equal(
        *(compute_importance_table(c, "ICU").reset_index() for c in (three_exit_cohort, alone))
    )


@pytest.mark.parametrize("learner", LEARNERS)
def test_importance_invariant_to_units(learner):
    cohort = simulate_death_cohort(simulate_normal_variables(400, 3), lambda x: 0.6 * x["x0"])
    rescaled = replace(cohort, variables=cohort.variables * [1e9, 1e-9, 1] + [0, 0, 1e6])
    first, second = (
        compute_importance_table(variant, learner=learner)["importance"]
        for variant in (cohort, rescaled)
    )
    assert abs(first - second).max() < 0.02 * first.max()


@pytest.mark.parametrize("learner", LEARNERS)
def test_evidence_robust_to_outlier(learner):
    cohort = simulate_death_cohort(simulate_normal_variables(800, 3), lambda x: 0.6 * x["x0"])
    cohort.variables.loc[5, "x0"] = 1e7
    assert compute_importance_table(cohort, learner=learner)["evidence"].eq("clear").to_dict() == {
        "x0": True,
        "x1": False,
        "x2": False,
    }


@pytest.mark.parametrize("settings", ALL_METHODS, ids=format_settings_id)
@pytest.mark.parametrize("clock", ["reset", "forward"])
def test_tiny_cohort_has_too_few_events(settings, clock):
    cohort = build_cohort_from_paths(
        "Ward 0 ICU 1 Death 1",
        "Ward 0 Death 2",
        "Ward 0 . 2",
        "Ward 0 HDU 1 Death 4",
        "Ward 0 HDU 3 Death 4",
        age=[70, 80, None, 50, 60],
        unit=["A", "B", "C", None, "A"],
    )
    result = msvi.analyse(cohort, msvi.Settings(clock=clock, **settings))
    assert result.transitions["verdict"].tolist() == ["too few events"] * 5
    assert np.isfinite(result.importance["importance"]).all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_perfect_predictor_ranks_first(learner):
    table = simulate_normal_variables(600, 3).assign(doomed=np.arange(600) % 3 == 0)
    importance = compute_importance_table(
        simulate_death_cohort(table, lambda x: np.where(x["doomed"], 5, -30)), learner=learner
    )
    assert (
        importance.index[importance["evidence"] == "clear"].tolist()
        == [importance.index[0]]
        == ["doomed"]
    )


def test_limited_variable_ranked_in_its_states_only():
    cohort = replace(load_sample_cohort("ventilation"), limited_to={"age": ("Ventilated",)})
    result = msvi.analyse(cohort)
    assert set(result.importance.query("variable == 'age'")["origin"]) == {"Ventilated"}
    assert set(result.left_out["reason"]) == {"It was limited to other states."}


def test_progress_monotonic_and_cancellable(three_exit_cohort):
    fractions = []
    msvi.analyse(three_exit_cohort, progress=lambda fraction, message: fractions.append(fraction))
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)

    def cancel(fraction, message):
        raise msvi.Cancelled("by the caller")

    with pytest.raises(msvi.Cancelled, match="by the caller"):
        msvi.analyse(three_exit_cohort, progress=cancel)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strata": "x0"}, "'x0' cannot define strata"),
        ({"groups": {"labs": ["crp"]}}, "'labs' names 'crp'"),
        ({"learner": "xgboost"}, "learner must be 'adaptive'"),
        ({"adjust_for": ["crp"]}, "Cannot adjust for 'crp'"),
        ({"adjust_for": [], "learner": "forest"}, "needs the adaptive learner"),
        ({"risk_index": "deviance"}, "takes only the martingale"),
        ({"measure": "published"}, "needs boosting, forest or network"),
        ({"learner": "network", "trees": 50}, "trees tunes boosting and forest"),
        ({"sead": 1}, "sead is not a valid key"),
    ],
)
def test_invalid_settings_raise(three_exit_cohort, settings, message):
    with pytest.raises(msvi.DataError, match=message):
        msvi.analyse(three_exit_cohort, msvi.Settings(**settings))


def test_deviance_with_time_dependent_variable_raises():
    with pytest.raises(msvi.DataError, match="only the martingale"):
        msvi.analyse(
            load_sample_cohort("transfers"), msvi.Settings(learner="forest", risk_index="deviance")
        )


def test_no_variables_raises():
    stays = pd.DataFrame({"patient": [1, 2], "state": "Ward", "start": 0, "stop": [1, 2]})
    with pytest.raises(msvi.DataError, match="no variable"):
        msvi.analyse(build_cohort_from_stays(stays.assign(next_state=["Death", None])))


def test_summary_gives_verdicts_and_clear_variables(three_exit_cohort):
    summary = str(msvi.analyse(three_exit_cohort))
    assert "Ward -> ICU: signal" in summary
    assert "Ward -> Death: too few events" in summary
    assert "1  x0  importance" in summary
    assert "x1" not in summary


def test_network_leaves_warning_filters_unchanged(three_exit_cohort):
    filters = list(warnings.filters)
    msvi.analyse(three_exit_cohort, msvi.Settings(learner="network"))
    assert [entry for entry in warnings.filters if "Convergence" in str(entry)] == [
        entry for entry in filters if "Convergence" in str(entry)
    ]


def test_fit_transitions_gives_the_models_of_analyse(three_exit_cohort):
    result = pickle.loads(pickle.dumps(msvi.analyse(three_exit_cohort)))
    models, imputers = fit_transitions(three_exit_cohort, result.settings)
    assert {key.target for key in result.models} == {"ICU", "Discharge"}  # Death has too few.
    assert imputers["Ward"].to_dict() == result.imputers["Ward"].to_dict()
    for key, model in result.models.items():
        assert np.array_equal(models[key].effects[0], model.effects[0])
