"""The numbers from R (survival 3.8) start from:

d <- read.csv("sample_data/sir_cont.csv"); d <- d[order(d$id, d$time), ]
d$start <- ave(d$time, d$id, FUN = function(t) c(0, head(t, -1)))
fit <- survfit(Surv(start, time, factor(to, c("cens", 0:2))) ~ 1, d, id = id,
               istate = factor(from, 0:2), conf.type = "logit")
"""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import msvi_core as msvi
from msvi_core.methods.censoring import is_discharge_censored
from msvi_core.methods.incidence import cumulative_incidence
from msvi_core.methods.pathways import patient_flow, time_in_states
from msvi_core.samples import EXAMPLE
from msvi_core.study import PAPER_SETTINGS, simulate
from tests.cohorts import build_cohort_from_paths, build_cohort_from_stays, load_sample_cohort

SIR_STATES = ["Not ventilated", "Ventilated", "End of stay"]


def estimate_by_state(cohort, times, states, column="probability"):
    actual = msvi.state_probabilities(cohort, times)
    return actual.pivot(index="time", columns="state", values=column)[states].to_numpy()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("probability", [[0.4872825, 0.4390897, 0.0736278], [0.0312525, 0.0402807, 0.9284668]]),
        ("standard_error", [[0.0182881, 0.0181578, 0.0095555], [0.0065318, 0.0073656, 0.0095907]]),
        ("low", [[0.4515648, 0.4038723, 0.0569559], [0.0206989, 0.0280804, 0.9072364]]),
        ("high", [[0.5231305, 0.4749314, 0.0946900], [0.0469290, 0.0574685, 0.9451322]]),
    ],
)
def test_ties_and_returns_match_r(column, expected):
    # summary(fit, times = c(2, 40))
    assert_allclose(
        estimate_by_state(load_sample_cohort("ventilation"), [2, 40], SIR_STATES, column),
        expected,
        atol=1e-7,
    )


def test_delayed_entry_matches_r():
    # The same fit after: d$start <- pmax(d$start, d$id %% 5); d <- d[d$start < d$time, ]
    stays = load_sample_cohort("ventilation").stays
    stays = stays.assign(start=np.maximum(stays["start"], stays["patient"].astype(int) % 5))
    cohort = build_cohort_from_stays(stays.query("start < stop"))
    assert_allclose(
        estimate_by_state(cohort, 10, SIR_STATES), [[0.1779030, 0.2296175, 0.5924795]], atol=1e-7
    )
    errors = estimate_by_state(cohort, 10, SIR_STATES, "standard_error")
    assert_allclose(errors, [[0.0141348, 0.0228876, 0.0249164]], atol=1e-7)


def test_stays_of_length_zero_by_hand():
    cohort = build_cohort_from_paths(
        "Ward 0 Death 0",
        "Ward 0 ICU 2 Death 2",
        "Ward 0 ICU 2 . 2",
        "Ward 0 . 3",
        "Ward 0 ICU 1 . 4",
    )
    actual = estimate_by_state(cohort, [0, 1, 2], ["Ward", "ICU", "Death"])
    assert_allclose(actual, np.array([[4, 0, 1], [3, 1, 1], [1, 2, 2]]) / 5)


def test_a_late_entrant_who_dies_on_arrival_counts():
    cohort = build_cohort_from_paths("Ward 0 . 5", "Ward 0 Death 1", "Ward 3 Death 3")
    assert_allclose(estimate_by_state(cohort, [2, 3], ["Death"]), [[1 / 2], [3 / 4]])


@pytest.mark.parametrize("seed", range(3))
def test_uncensored_estimate_is_observed_fraction_with_binomial_error(seed):
    rng = np.random.default_rng(seed)
    paths, occupied_states = [], []
    for _ in range(60):
        states = [
            *["Ward", "ICU", "Ward", "ICU"][: rng.integers(1, 5)],
            rng.choice(["Home", "Death"]),
        ]
        times = np.append(0, np.sort(rng.integers(0, 6, len(states) - 1)))
        paths.append(" ".join(f"{state} {time}" for state, time in zip(states, times, strict=True)))
        occupied_states.append(np.array(states)[np.searchsorted(times, range(7), "right") - 1])
    cohort, names = build_cohort_from_paths(*paths), ["Ward", "ICU", "Home", "Death"]
    fraction = (np.array(occupied_states)[:, :, None] == names).mean(axis=0)
    assert_allclose(estimate_by_state(cohort, range(7), names), fraction, atol=1e-12)
    errors = estimate_by_state(cohort, range(7), names, "standard_error")
    assert_allclose(errors, np.sqrt(fraction * (1 - fraction) / 60), atol=1e-7)


def test_no_estimate_past_follow_up():
    actual = estimate_by_state(
        build_cohort_from_paths("Ward 0 Death 1", "Ward 0 . 2"), [2, 3], ["Death"]
    )
    assert_allclose(actual, [[0.5], [np.nan]])


def test_the_default_grid_is_short_and_round_and_conserves_patients():
    actual = msvi.state_probabilities(load_sample_cohort("transfers"))
    totals = actual.groupby("time")["probability"].sum()
    assert len(totals) <= 122
    assert {0, 7, 28} <= set(totals.index)
    assert_allclose(totals, 1)
    assert actual["probability"].between(actual["low"], actual["high"]).all()
    assert actual["followed"].iloc[0] == 1500


@pytest.mark.parametrize("times", [[], [-1], [np.nan], ["soon"]])
def test_invalid_times_are_refused(times):
    with pytest.raises(msvi.DataError, match="finite, non-negative"):
        msvi.state_probabilities(load_sample_cohort("ventilation"), times)


def test_lengths_of_stay_match_r():
    # quantile(survfit(Surv(time - start, to != "cens") ~ from, d))
    actual = (
        time_in_states(load_sample_cohort("ventilation")).set_index("state").loc[SIR_STATES[:2]]
    )
    assert_allclose(actual[["lower_quartile", "median", "upper_quartile"]], [[3, 5, 9], [3, 8, 17]])


def test_mean_time_by_hand():
    actual = time_in_states(build_cohort_from_paths("Ward 0 ICU 2 Ward 5 Home 6", "Ward 0 Home 4"))
    assert_allclose(actual[["patients", "stays", "mean_time"]], [[2, 3, 3.5], [1, 1, 1.5]])


def test_flow_by_hand():
    cohort = build_cohort_from_paths(
        "Ward 0 ICU 1 Ward 2 Home 3", "Ward 0 ICU 1 . 2", "Ward 0 Home 1"
    )
    assert set(patient_flow(cohort, steps=2).fillna(".").itertuples(index=False)) == {
        (1, "Ward", "ICU", 2, True),
        (1, "Ward", "Home", 1, True),
        (2, "ICU", "Home", 1, False),
        (2, "ICU", ".", 1, True),
    }


@pytest.mark.parametrize("end", [None, 28, 10])
def test_censoring_at_discharge_is_detected(end):
    mapping = EXAMPLE.mapping.replace(variables=[], end_of_follow_up=end)
    table = pd.read_csv(EXAMPLE.path)
    assert not is_discharge_censored(msvi.build_cohort(table, mapping))
    assert is_discharge_censored(
        msvi.build_cohort(table, mapping.replace(states=mapping.states[:2]))
    )


@pytest.mark.parametrize("design", PAPER_SETTINGS.values(), ids=PAPER_SETTINGS)
def test_administrative_censoring_is_not_detected_as_discharge(design):
    assert not is_discharge_censored(simulate(design).cohort)


def test_probabilities_are_refused_when_discharge_is_censored():
    mapping = EXAMPLE.mapping.replace(variables=["age"], states=EXAMPLE.mapping.states[:2])
    cohort = msvi.build_cohort(pd.read_csv(EXAMPLE.path), mapping)
    estimators = [
        msvi.state_probabilities,
        time_in_states,
        partial(cumulative_incidence, transition=cohort.transitions[0], variable="age"),
    ]
    for estimate in estimators:
        with pytest.raises(msvi.DataError, match="looks like discharge"):
            estimate(cohort)
        assert len(estimate(cohort, censoring_confirmed=True))


def test_calendar_start_times_give_no_estimate():
    paths = [f"Ward {4 * i} {'Home' if i % 4 else 'Death'} {4 * i + 3 + i % 7}" for i in range(80)]
    cohort = build_cohort_from_paths(*paths)
    assert msvi.state_probabilities(cohort)["probability"].isna().all()
    assert time_in_states(cohort)["mean_time"].isna().all()


def test_early_death_in_tiny_risk_set_does_not_decide_estimate():
    paths = ["Ward 0 Death 1", *["Ward 5 Death 8"] * 5, *["Ward 5 Home 9"] * 15]
    actual = estimate_by_state(build_cohort_from_paths(*paths), [2, 5, 9], ["Death"])
    assert_allclose(actual, [[np.nan], [0], [5 / 20]])


def test_estimate_stops_at_gap_between_waves_of_entry():
    paths = ["Ward 0 Home 2"] * 14 + ["Ward 0 Death 3"] + ["Ward 50 Death 55"] * 15
    actual = estimate_by_state(build_cohort_from_paths(*paths), [2, 60], ["Home"])
    assert_allclose(actual, [[14 / 15], [np.nan]])


def test_subgroup_probabilities_by_hand():
    paths = ["Ward 0 Death 1"] * 6 + ["Ward 0 Home 1"] * 9
    cohort = build_cohort_from_paths(*paths, site=[2077477] * 8 + [2077482] * 6 + [None])
    table = msvi.state_probabilities(cohort, [1], by="site").query("state == 'Death'")
    expected = {"2077477": 0.75, "2077482": 0, "(blank)": 0}
    assert table.set_index("group")["probability"].to_dict() == expected
