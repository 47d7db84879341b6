import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose

import msvi_core as msvi
from msvi_core.methods.ranking.encoding import encode_variables
from msvi_core.methods.ranking.screening import InteractionSearch
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.study.simulator import Hazard
from tests.cohorts import (
    build_cohort_from_stays,
    compute_importance_table,
    load_sample_cohort,
    simulate_cohort,
    simulate_death_cohort,
    simulate_normal_variables,
)


def get_clear_variables(table):
    return set(table.index[table["evidence"] == "clear"])


def test_linear_effect_matches_cox():
    table = (
        simulate_normal_variables(6000, 4)
        .assign(male=lambda x: (x["x3"] > 0) * 1.0)
        .drop(columns="x3")
    )
    cohort = simulate_death_cohort(table, lambda x: 0.5 * x["x0"] - 0.7 * x["male"])
    outcome = {"t": cohort.stays["stop"], "e": cohort.stays["next_state"].notna()}
    cox = CoxPHFitter(alpha=0.1).fit(table.assign(**outcome), "t", "e")
    rows = compute_importance_table(cohort)
    assert_allclose(
        rows["importance"][["x0", "male"]],
        (abs(cox.params_) * table.std())[["x0", "male"]],
        atol=0.015,
    )
    ratios = rows.loc["male", ["hazard_ratio_low", "hazard_ratio_high"]].astype(float)
    assert_allclose(np.log(ratios), cox.confidence_intervals_.loc["male"], atol=0.02)
    assert rows["direction"][["x0", "male"]].tolist() == ["raises", "lowers"]
    assert rows.loc["male", "contrast"] == "yes against no"
    # The quartiles of a standard normal lie 1.35 apart.
    assert np.log(rows.loc["x0", "hazard_ratio"]) == pytest.approx(
        1.35 * cox.params_["x0"], abs=0.04
    )


def test_quadratic_effect_direction_and_curve():
    result = msvi.analyse(
        simulate_death_cohort(simulate_normal_variables(3000, 5), lambda x: 0.3 * x["x0"] ** 2)
    )
    first = result.importance.iloc[0]
    assert (first["variable"], first["evidence"], first["direction"]) == (
        "x0",
        "clear",
        "both ways",
    )
    curve = result.effects.query("variable == 'x0'")
    error = curve["effect"] - 0.3 * (curve["value"] ** 2 - 1)
    assert np.average(error.abs(), weights=curve["share"]) < 0.06


def test_curve_interval_coverage():
    is_covered = []
    for seed in range(20):
        cohort = simulate_death_cohort(
            simulate_normal_variables(800, 2, seed), lambda x: 0.9 * x["x0"].clip(lower=0), seed
        )
        curve = msvi.analyse(cohort).effects.query("variable == 'x0'")
        truth = 0.9 * curve["value"].clip(lower=0)
        is_covered += list((truth - truth @ curve["share"]).between(curve["low"], curve["high"]))
    assert np.mean(is_covered) > 0.8


def test_pure_interaction_counts_for_both_variables():
    result = msvi.analyse(
        simulate_death_cohort(simulate_normal_variables(1500, 8), lambda x: 0.5 * x["x2"] * x["x5"])
    )
    assert result.interactions[["variables", "evidence"]].values.tolist() == [["x2 × x5", "clear"]]
    table = result.importance.set_index("variable")
    assert get_clear_variables(table) == {"x2", "x5"}
    assert_allclose(table["importance"][["x2", "x5"]], 0.5, atol=0.1)


def test_rare_factor_and_category_outrank_noise():
    rng = np.random.default_rng(3)
    table = simulate_normal_variables(2000, 6).assign(
        cancer=rng.choice(["no", "yes"], 2000, p=[0.94, 0.06]),
        unit=rng.choice(list("ABCD"), 2000),
        postcode=rng.choice([f"P{k}" for k in range(70)], 2000),
    )
    rows = compute_importance_table(
        simulate_death_cohort(
            table, lambda x: 1.1 * (x["cancer"] == "yes") + 0.6 * (x["unit"] == "C")
        )
    )
    assert get_clear_variables(rows) == set(rows.index[:2]) == {"cancer", "unit"}
    assert rows.loc["unit", "contrast"].startswith("C against")


def test_near_duplicates_share_importance():
    table = simulate_normal_variables(800, 6)
    hidden = table.pop("x5")
    table[["x0", "x1"]] = 0.04 * table[["x0", "x1"]] + hidden.to_numpy()[:, None]
    result = msvi.analyse(simulate_death_cohort(table, lambda x: 0.3 * (x["x0"] + x["x1"])))
    leading_rows = result.importance.iloc[:2]
    assert set(leading_rows["shares_with"]) == {"x0 + x1"}
    assert set(leading_rows["evidence"]) == {"possible"}
    assert (leading_rows["rank_low"] == 1).all()
    [group] = result.groups.itertuples()
    assert group.evidence == "clear"
    assert group.low < 0.6 < group.high < group.low + 0.25


def test_named_group_importance_is_sd_of_sum():
    cohort = simulate_death_cohort(
        simulate_normal_variables(3000, 4), lambda x: 0.3 * x["x0"] + 0.4 * x["x1"]
    )
    [group] = msvi.analyse(cohort, msvi.Settings(groups={"labs": ["x0", "x1"]})).groups.itertuples()
    assert (group.group, group.kind) == ("labs", "named")
    assert group.importance == pytest.approx(0.5, abs=0.05)


def test_more_variables_than_patients():
    rows = compute_importance_table(
        simulate_death_cohort(
            simulate_normal_variables(300, 600), lambda x: 0.8 * x["x17"] - 0.7 * x["x403"]
        )
    )
    assert get_clear_variables(rows) == set(rows.index[:2]) == {"x17", "x403"}
    assert rows["rank"].tolist() == list(range(1, 601))


def test_informative_missingness_flagged():
    table = simulate_normal_variables(2000, 3)
    table["x0"] = table["x0"].mask(np.arange(2000) % 3 == 0)
    table["x1"] = table["x1"].mask(np.arange(2000) % 4 == 0)
    rows = compute_importance_table(
        simulate_death_cohort(table, lambda x: 0.5 * x["x0"].fillna(0) + x["x1"].isna())
    )
    assert rows.loc["x0", "recorded"] == pytest.approx(2 / 3, abs=0.001)
    assert rows.loc["x0", "importance"] == pytest.approx(0.5, abs=0.1)
    assert rows["blank_matters"].to_dict() == {"x0": False, "x1": True, "x2": False}


def test_strata_remove_hospital_confounding():
    table = simulate_normal_variables(2000, 3).assign(hospital=["A", "B"] * 1000)
    table["x1"] += 2 * (table["hospital"] == "B")
    cohort = simulate_death_cohort(table, lambda x: 0.4 * x["x0"] + 1.2 * (x["hospital"] == "B"))
    result = msvi.analyse(cohort, msvi.Settings(strata="hospital"))
    assert get_clear_variables(result.importance.set_index("variable")) == {"x0"}
    assert result.left_out["variable"].tolist() == ["hospital"]


def test_forward_clock_handles_delayed_entry():
    """x0 only brings ICU entry forward, to days on which the hazard of death is lower."""
    rng, table = np.random.default_rng(0), simulate_normal_variables(2500, 3)
    entry = rng.exponential(3 * np.exp(-0.8 * table["x0"]))
    death = np.sqrt(entry**2 + 60 * rng.exponential(np.exp(-0.4 * table["x1"])))
    table["patient"] = table.index
    stays = pd.concat(
        [
            table.assign(state="Ward", start=0.0, stop=entry, next_state="ICU"),
            table.assign(state="ICU", start=entry, stop=death, next_state="Death"),
        ]
    )
    cohort = build_cohort_from_stays(stays, ["x0", "x1", "x2"])
    forward = compute_importance_table(cohort, clock="forward")
    assert get_clear_variables(forward) == {"x1"}
    assert forward.loc["x1", "importance"] == pytest.approx(0.4, abs=0.05)
    assert get_clear_variables(compute_importance_table(cohort, clock="reset")) == {"x0", "x1"}


def test_time_dependent_variable_uses_current_value():
    table = msvi.analyse(load_sample_cohort("transfers")).importance
    [news] = table.query("origin == 'Ward' and target == 'ICU' and rank == 1").itertuples()
    upper, lower = map(float, news.contrast.split(" against "))
    assert news.variable == "news2"
    assert news.hazard_ratio ** (1 / (upper - lower)) == pytest.approx(1.35, abs=0.05)


def test_repeated_stays_null_variables_not_clear():
    hazards = [Hazard("Ward", "ICU", 0.2, lambda x: x["x0"]), Hazard("ICU", "Ward", 2, lambda x: 0)]
    false_positive_count = 0
    for seed in range(6):
        cohort = simulate_cohort(simulate_normal_variables(200, 9, seed), hazards, 30, seed)
        hidden = msvi.Cohort(**vars(cohort) | {"variables": cohort.variables.drop(columns="x0")})
        false_positive_count += bool(get_clear_variables(compute_importance_table(hidden, "ICU")))
    assert false_positive_count <= 1


def test_importance_interval_coverage():
    truth, covered = pd.Series({"x0": 0.6, "x1": 0.4, "x2": 0.25}), []
    for seed in range(25):
        rows = compute_importance_table(
            simulate_death_cohort(
                simulate_normal_variables(500, 6, seed), lambda x: x[truth.index] @ truth, seed
            )
        )
        covered += list(truth.between(rows["low"][truth.index], rows["high"][truth.index]))
    assert 0.8 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("both", [1, 2])
def test_rare_subgroup_early_events_give_no_interaction(both):
    rows = np.arange(1000)
    table = simulate_normal_variables(1000, 3).assign(
        a=rows < 40, b=(rows >= 40 - both) & (rows < 100)
    )
    cohort = simulate_death_cohort(
        table, lambda x: 1.2 * x["a"] + 0.7 * x["b"] + 20 * (x["a"] & x["b"])
    )
    result = msvi.analyse(cohort)
    assert result.interactions.empty
    assert result.importance["importance"].max() < 0.35


def test_rare_level_not_reference():
    stage = np.repeat(["I", "II", "III", "IV"], [8, 600, 600, 292])
    rows = compute_importance_table(
        simulate_death_cohort(
            simulate_normal_variables(1500, 2).assign(stage=stage),
            lambda x: 1.1 * (x["stage"] == "IV"),
        )
    )
    assert rows.loc["stage", "contrast"] == "IV against II"


def test_subsampled_information_matches_cox_for_rare_factor():
    table = simulate_normal_variables(40_000, 2).assign(rare=lambda x: (x.index % 100 == 5) * 1.0)
    cohort = simulate_death_cohort(table, lambda x: 0.5 * x["x0"] + x["rare"])
    outcome = {"t": cohort.stays["stop"], "e": cohort.stays["next_state"].notna()}
    cox = CoxPHFitter(alpha=0.1).fit(table.assign(**outcome), "t", "e")
    ratios = (
        compute_importance_table(cohort)
        .loc["rare", ["hazard_ratio_low", "hazard_ratio_high"]]
        .astype(float)
    )
    assert_allclose(np.log(ratios), cox.confidence_intervals_.loc["rare"], atol=0.03)


def test_two_way_interaction_not_reported_as_three_way():
    table = simulate_normal_variables(15_000, 3)
    cohort = simulate_death_cohort(table, lambda x: np.sign(x["x0"]) * np.sign(x["x1"]))
    risk_set = build_risk_sets(cohort, "reset")[cohort.transitions[0]]
    search = InteractionSearch(encode_variables(cohort, list(table), risk_set)[0])
    arguments = (
        risk_set.event - risk_set.compute_expected_events(),
        risk_set.compute_expected_events(),
        np.ones(3),
    )
    true_pair, *null_pairs = search.rank_pairs(*arguments)
    assert true_pair.variables == {0, 1}
    assert true_pair.log_odds > 100
    assert next(search.rank_triples(null_pairs, *arguments)).log_odds < 0
