import numpy as np
import pytest

import msvi_core as msvi
from msvi_core.methods.ranking.history import EARLIER_STAYS, ENTRY_TIME, add_history_variables
from msvi_core.study.simulator import Hazard
from tests.cohorts import (
    build_cohort_from_paths,
    compute_importance_table,
    load_sample_cohort,
    simulate_cohort,
    simulate_death_cohort,
    simulate_normal_variables,
)


@pytest.fixture(scope="module")
def confounded_cohort():
    """x1 is a null correlate of x0. Treatment halves the hazard, but goes to those with high x0."""
    table = simulate_normal_variables(3000, 5)
    table["x1"] = 0.5 * table["x0"] + 0.87 * table["x1"]
    table["treated"] = table["x0"] + 0.8 * table.pop("x4") > 0
    return simulate_death_cohort(table, lambda x: x["x0"] - 0.7 * x["treated"] + 0.3 * x["x2"])


@pytest.fixture(scope="module")
def result(confounded_cohort):
    return msvi.analyse(confounded_cohort)


def test_null_correlate_is_clear_alone_and_absorbed(result):
    rows = result.importance.set_index("variable")
    assert rows.loc["x1", ["evidence", "crude_evidence"]].tolist() == ["none", "clear"]
    assert rows.loc["x1", "crude_hazard_ratio_low"] > 1
    assert rows["absorbed_by"].map(len).sum() == 1
    assert rows.loc["x1", "absorbed_by"] == ("x0",)


def test_sign_reversal_is_reported(result):
    [reversal] = result.sign_reversals.itertuples()
    assert (reversal.variable, reversal.contrast) == ("treated", "yes against no")
    assert reversal.crude_hazard_ratio > 1
    assert reversal.hazard_ratio == pytest.approx(np.exp(-0.7), rel=0.15)
    assert result.importance.query("sign_reversed")["variable"].tolist() == ["treated"]


def test_example_reports_no_reversal_without_clear_evidence():
    importance = msvi.analyse(load_sample_cohort("covid")).importance
    # It has no effect on this transition; its adjusted ratio is below 1 by chance.
    row = importance.query("target == 'ICU' and variable == 'respiratory_rate'").iloc[0]
    assert row["evidence"] == "possible"
    assert row["crude_hazard_ratio_low"] > 1
    assert not row["sign_reversed"]


def test_hazard_ratio_only_with_evidence(result):
    rows = result.importance
    assert rows["hazard_ratio"].notna().equals(rows["evidence"] != "none")
    clear = rows.query("evidence == 'clear'")
    assert ((clear["hazard_ratio_low"] > 1) | (clear["hazard_ratio_high"] < 1)).all()


def test_crude_ratio_matches_lifelines(confounded_cohort, result):
    from lifelines import CoxPHFitter

    stays = confounded_cohort.stays
    table = stays[["stop"]].assign(
        died=stays["next_state"].notna(), treated=confounded_cohort.variables["treated"] == "yes"
    )
    summary = CoxPHFitter().fit(table, "stop", "died").summary.loc["treated"]
    expected = summary[["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%"]].tolist()
    actual = result.importance.set_index("variable").filter(like="crude_hazard_ratio")
    assert actual.loc["treated"].tolist() == pytest.approx(expected, rel=0.03)


def test_adjust_for_decides_what_a_variable_adds(confounded_cohort):
    crude, adjusted = (
        compute_importance_table(confounded_cohort, adjust_for=names) for names in ([], ["x0"])
    )
    assert crude["importance"].equals(crude["crude_importance"])
    assert crude["evidence"][["x1", "treated"]].tolist() == ["clear", "clear"]
    assert adjusted["evidence"][["x1", "treated"]].tolist() == ["none", "clear"]
    assert (crude["direction"]["treated"], adjusted["direction"]["treated"]) == ("raises", "lowers")
    assert adjusted["absorbed_by"]["x1"] == ("x0",)


def test_yes_no_variable_in_crossover_names_its_partner():
    table = simulate_normal_variables(2000, 3) > 0
    cohort = simulate_death_cohort(table, lambda x: 1.0 * (x["x0"] == x["x1"]))
    result = msvi.analyse(cohort)
    row = result.importance.set_index("variable").loc["x0"]
    assert (row.evidence, row.direction, row.together_with) == ("clear", "raises", ("x1",))
    assert np.isnan(row.hazard_ratio)
    assert set(result.interactions["conditions"][0]) == {
        ("x0", "equals", "yes"),
        ("x1", "equals", "yes"),
    }


@pytest.fixture(scope="module")
def icu_cohort():
    hazards = [
        Hazard("Ward", "ICU", 0.2, lambda x: 0.6 * x["x0"]),
        Hazard("Ward", "Discharge", 0.2, lambda x: -0.4 * x["x0"]),
        Hazard("ICU", "Death", 0.2, lambda x: 0.6 * x["x0"]),
    ]
    return simulate_cohort(simulate_normal_variables(1200, 2), hazards, 30)


def test_transitions_share_a_round_contrast(icu_cohort):
    rows = msvi.analyse(icu_cohort).importance.query("variable == 'x0'")
    assert rows["evidence"].tolist() == ["clear"] * 3
    [contrast] = set(zip(rows["contrast_value"], rows["reference_value"], strict=True))
    assert contrast == tuple(np.round(contrast, 1))


def test_history_variables_by_hand():
    cohort = build_cohort_from_paths("Ward 0 ICU 2 Ward 3 ICU 7 Death 8", "Ward 0 . 4", age=[1, 2])
    variables = add_history_variables(cohort, msvi.Settings(rank_history=True)).variables
    assert variables[ENTRY_TIME].tolist() == [0, 2, 3, 7, 0]
    assert variables[EARLIER_STAYS].tolist() == [0, 0, 1, 1, 0]


def test_entry_time_is_ranked_where_it_matters():
    rng = np.random.default_rng(0)
    entry = rng.uniform(1, 9, 400)
    death = entry + rng.exponential(np.exp(0.3 * entry))
    paths = [f"Ward 0 ICU {start} Death {stop}" for start, stop in zip(entry, death, strict=True)]
    cohort = build_cohort_from_paths(*paths, age=rng.random(400))
    top = compute_importance_table(cohort, rank_history=True).iloc[0]
    assert (top.name, top.evidence, top.direction) == (ENTRY_TIME, "clear", "lowers")


def test_reversing_effect_has_a_ratio_per_period():
    rng, table = np.random.default_rng(0), simulate_normal_variables(1500, 2)
    early, late = (rng.exponential(10 * np.exp(sign * table["x0"])) for sign in (-0.7, 0.7))
    paths = [f"Ward 0 Death {time}" for time in np.where(early < 5, early, 5 + late)]
    result = msvi.analyse(build_cohort_from_paths(*paths, **table))
    top = result.importance.iloc[0]
    assert (top.variable, top.time_varying, top.direction) == ("x0", True, "reverses")
    assert np.isnan(top.hazard_ratio)
    periods = result.time_effects.query("variable == 'x0'")
    assert periods["hazard_ratio_low"].iloc[0] > 1 > periods["hazard_ratio_high"].iloc[-1]


def test_small_level_reversal_beside_a_larger_crude_difference():
    """Hospital D admits mild cases, which hides its higher hazard."""
    rng, table = np.random.default_rng(0), simulate_normal_variables(4000, 1)
    table["hospital"] = rng.choice(list("ABCD"), 4000, p=[0.25, 0.45, 0.2, 0.1])
    table["x0"] -= 1.5 * (table["hospital"] == "D")
    effects = {"A": -0.8, "B": 0, "C": 0, "D": 1}
    cohort = simulate_death_cohort(table, lambda x: x["x0"] + x["hospital"].map(effects), rate=0.03)
    [reversal] = msvi.analyse(cohort).sign_reversals.itertuples()
    cox = msvi.estimate_hazard_ratios(cohort, ["hospital"], []).set_index("contrast")
    assert reversal.contrast == "D against B"
    assert reversal.crude_hazard_ratio == pytest.approx(cox["hazard_ratio"]["D against B"], 1e-3)
