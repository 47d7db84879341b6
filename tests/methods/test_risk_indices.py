import numpy as np
import pandas as pd
import pytest
from lifelines import NelsonAalenFitter
from numpy.testing import assert_allclose

import msvi_core as msvi
from msvi_core.study.simulator import Hazard, simulate_stays
from tests.cohorts import build_cohort_from_paths, build_cohort_from_stays, load_sample_cohort

CLOCKS = ["reset", "forward"]


def select_transition(indices, origin, target):
    return indices[(indices["origin"] == origin) & (indices["target"] == target)]


def simulate_recurrent_stays(seed):
    """Stays with returns, tied times and stays of length zero."""
    transitions = ["Ward ICU", "Ward Death", "ICU Ward", "ICU Death"]
    hazards = [Hazard(*transition.split(), 0.2, lambda x: 0.0) for transition in transitions]
    stays = simulate_stays(
        pd.DataFrame(index=range(80)), hazards, "Ward", 9, np.random.default_rng(seed)
    )
    return stays.assign(start=np.ceil(stays["start"]), stop=np.ceil(stays["stop"]))


def test_six_patients_worked_by_hand():
    ends = ["Death 1", ". 1", "Death 6", "Death 6", ". 8", "Death 9"]
    actual = msvi.risk_indices(build_cohort_from_paths(*(f"Ward 0 {end}" for end in ends)))
    assert_allclose(actual["martingale"], [5 / 6, -1 / 6, 1 / 3, 1 / 3, -2 / 3, -2 / 3])
    deviance = [2 * np.log(6) - 5 / 3, 1 / 3]
    assert_allclose(actual["deviance"][:2], deviance)
    assert_allclose(actual["deviance_residual"][:2], np.sqrt(deviance) * [1, -1])


@pytest.mark.parametrize(
    ("clock", "expected"),
    # Reset: deaths after 1 and 3 days, of 3 and 2 at risk. Forward: on days 4 and 6, of 2 and 2.
    [("reset", [5 / 6, 1 / 3, 5 / 6]), ("forward", [1 / 2, 1 / 2, 1])],
)
def test_the_clocks_worked_by_hand(clock, expected):
    cohort = build_cohort_from_paths(
        "Ward 0 ICU 1 Death 4", "Ward 0 ICU 5 Death 6", "Ward 0 ICU 2 . 7"
    )
    assert_allclose(
        select_transition(msvi.risk_indices(cohort, clock), "ICU", "Death")["expected"], expected
    )


def test_a_stay_of_length_zero_is_at_risk_for_an_instant():
    cohort = build_cohort_from_paths("Ward 0 ICU 2 Death 2", "Ward 0 ICU 1 . 5", "Ward 0 ICU 3 . 5")
    reset, forward = (
        select_transition(msvi.risk_indices(cohort, clock), "ICU", "Death") for clock in CLOCKS
    )
    assert_allclose(reset["expected"], [1 / 3] * 3)
    assert_allclose(forward["expected"], [1 / 2, 1 / 2, 0])


def test_expected_events_are_lifelines_nelson_aalen():
    cohort = load_sample_cohort("covid")
    stays = cohort.stays[cohort.stays["state"] == "Ward"]
    fit = NelsonAalenFitter(nelson_aalen_smoothing=False)
    fit.fit(stays["stop"], stays["next_state"] == "ICU")
    actual = select_transition(msvi.risk_indices(cohort), "Ward", "ICU")
    assert_allclose(actual["expected"], fit.cumulative_hazard_at_times(stays["stop"]))


@pytest.mark.parametrize(
    ("clock", "strata", "sums"),
    # With v the ventilated stays of sir.cont, f is coxph(..., v, ties = "breslow") of
    #   Surv(time - start, to == 0) ~ 1; Surv(start, time, to == 0) ~ 1; the last ~ strata(sex)
    # and the sums are sum(resid(f)^2), sum(resid(f, "deviance")^2), sum(resid(f) * v$age).
    [
        ("reset", None, [297.894180838, 548.578870941, -754.090117947]),
        ("forward", None, [318.668826986, 567.649755916, -731.443840737]),
        ("forward", "sex", [313.705360687, 562.670289014, -699.028046686]),
    ],
)
def test_residuals_are_those_of_r(clock, strata, sums):
    cohort = load_sample_cohort("ventilation")
    actual = select_transition(
        msvi.risk_indices(cohort, clock, strata), "Ventilated", "Not ventilated"
    )
    age = cohort.variables["age"][cohort.stays["state"] == "Ventilated"].to_numpy()
    martingale = actual["martingale"].to_numpy()
    assert_allclose([martingale @ martingale, actual["deviance"].sum(), martingale @ age], sums)


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("seed", range(4))
def test_residuals_sum_to_zero_and_cover_every_stay(seed, clock):
    cohort = build_cohort_from_stays(simulate_recurrent_stays(seed))
    actual = msvi.risk_indices(cohort, clock)
    assert np.isfinite(actual["deviance"]).all()
    for (origin, _), part in actual.groupby(["origin", "target"]):
        assert part["martingale"].sum() == pytest.approx(0, abs=1e-9)
        assert len(part) == (cohort.stays["state"] == origin).sum()


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("seed", range(4))
def test_neither_row_order_nor_time_unit_changes_a_residual(seed, clock):
    stays = simulate_recurrent_stays(seed)
    patient_order = np.random.default_rng(seed).permutation(80)
    other = stays.iloc[np.argsort(patient_order[stays["patient"]], kind="stable")]
    other = other.assign(start=other["start"] / 30.4375, stop=other["stop"] / 30.4375)
    first, second = (
        msvi.risk_indices(build_cohort_from_stays(table), clock)
        .astype({"patient": int})
        .sort_values(["origin", "target", "patient"], kind="stable")
        for table in (stays, other)
    )
    assert_allclose(first["martingale"], second["martingale"], atol=1e-12)


def test_an_unknown_clock_is_named():
    with pytest.raises(msvi.DataError, match="reset or forward; got 'markov'"):
        msvi.risk_indices(build_cohort_from_paths("Ward 0 Death 1", "Ward 0 . 2"), "markov")
