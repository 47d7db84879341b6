"""The numbers from R (survival 3.5) start from:

d <- subset(read.csv("sample_data/synthetic_covid.csv"), icu == "Yes")
d$days <- pmax(round(d$last_seen_day - d$icu_day, 6), 0.01); d$y <- Surv(d$days, d$death == "Yes")
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose

import msvi_core as msvi
from msvi_core.study.simulator import Hazard
from tests.cohorts import (
    load_sample_cohort,
    simulate_cohort,
    simulate_death_cohort,
    simulate_normal_variables,
)

ICU_DEATH = msvi.Transition("ICU", "Death")
RATIO = ["hazard_ratio", "low", "high"]


@pytest.fixture(scope="module")
def icu_cohort():
    return replace(load_sample_cohort("covid"), transitions=(ICU_DEATH,))


@pytest.fixture(scope="module")
def icu_result(icu_cohort):
    return msvi.analyse(icu_cohort)


def simulate_one_effect(patient_count=300, **columns):
    variables = simulate_normal_variables(patient_count, 3).assign(**columns)
    return simulate_death_cohort(variables, lambda x: 0.5 * x["x0"])


def test_table_matches_r(icu_cohort):
    # k <- quantile(d$sodium[d$death == "Yes"], c(0.05, 0.275, 0.5, 0.725, 0.95), type = 1)
    # s <- function(x) splines::ns(x, knots = k[2:4], Boundary.knots = k[c(1, 5)])
    # fit <- coxph(y ~ age + diabetes + s(sodium), d), with these contrasts; cox.zph(fit, "rank")
    # coxph(y ~ diabetes, d); table(d$diabetes, d$death)
    table = msvi.estimate_hazard_ratios(
        icu_cohort,
        ["age", "diabetes", "sodium"],
        reference_levels={"diabetes": "yes"},
        increments={"age": 10},
    )
    expected = {
        "per 10": [1.3788854, 1.2919357, 1.4716870, 0.07297143],
        "no against yes": [0.5622612, 0.4577674, 0.6906078, 0.02477333],
        "133 against 138": [1.5268795, 1.1134353, 2.0938452, 0.49674341],
        "143 against 138": [1.4687782, 1.0966228, 1.9672300, 0.49674341],
    }
    assert table["contrast"].tolist() == list(expected)
    assert_allclose(table[[*RATIO, "ph_p"]], list(expected.values()), atol=2e-6)
    diabetes = table.iloc[1]
    assert diabetes["crude_hazard_ratio"] == pytest.approx(0.4733562, abs=1e-6)
    counts = diabetes[["patients", "events", "reference_patients", "reference_events"]]
    assert counts.tolist() == [616, 262, 236, 152]


def test_time_varying_effect_matches_r_by_period(icu_cohort, icu_result):
    # p <- survSplit(Surv(days, death == "Yes") ~ ., d, cut = 7, episode = "period", event = "e")
    # coxph(Surv(tstart, days, e) ~ I(age / 10):factor(period) + diabetes, p)
    periods = pd.DataFrame(ICU_DEATH._asdict() | {"variable": "age", "start": [0, 3, 7, 12]})
    periods["hazard_ratio"] = [2.0, 2.1, 1.0, 1.1]  # so the one cut is at day 7
    table = msvi.estimate_hazard_ratios(
        icu_cohort,
        ["diabetes", "age"],
        increments={"age": 10},
        result=replace(icu_result, time_effects=periods),
    )
    assert_allclose(table["hazard_ratio"], [1.731327, 1.398603, 1.294091], atol=2e-6)
    assert table["period_stop"].tolist()[1:] == [7, np.inf]
    stays = icu_cohort.stays.query("state == 'ICU'")
    is_late, is_death = (
        (stays["stop"] - stays["start"]).round(6) > 7,
        stays["next_state"] == "Death",
    )
    assert table["patients"].tolist()[1:] == [len(stays), is_late.sum()]
    assert table["events"].tolist()[1:] == [(is_death & ~is_late).sum(), (is_death & is_late).sum()]


def test_subgroups_match_r(icu_cohort, icu_result):
    # fit <- coxph(y ~ age + I(1 * (diabetes == "Yes")):hospital + strata(hospital), d), and the
    # Wald test that its two diabetes coefficients are equal.
    options = msvi.CoxOptions(variables=["diabetes", "age"])
    result = replace(icu_result, time_effects=icu_result.time_effects.iloc[:0])
    table = msvi.compare_subgroups(icu_cohort, result, "hospital", options=options).hazard_ratios
    rows = table.query("variable == 'diabetes'").set_index("subgroup").loc[["A", "B"]]
    expected = [[1.656002, 1.264793, 2.168215], [1.822200, 1.330581, 2.495460]]
    assert_allclose(rows[RATIO], expected, atol=2e-6)
    assert_allclose(rows["heterogeneity_p"], 0.648604, atol=1e-6)


def test_every_subgroup_has_a_row():
    site = np.repeat([2077477, 2077482, 2078015, np.nan], [500, 500, 40, 160])
    cohort = simulate_death_cohort(
        simulate_normal_variables(1200, 2).assign(site=site),
        lambda x: x["x0"] * np.where(site == 2077477, 1, 0.3) - 50 * (site == 2078015),
    )
    table = msvi.compare_subgroups(cohort, msvi.analyse(cohort), "site").hazard_ratios
    rows = table.query("variable == 'x0'").dropna(subset="subgroup").set_index("subgroup")
    assert rows["patients"].to_dict() == {
        "2077477": 500,
        "2077482": 500,
        "2078015": 40,
        "(blank)": 160,
    }
    assert rows["note"].tolist() == ["", "", "no events", ""]
    assert (rows["heterogeneity_p"] < 0.001).all()


def test_number_cannot_define_subgroups(icu_cohort, icu_result):
    with pytest.raises(msvi.DataError, match="'age' cannot define subgroups"):
        msvi.compare_subgroups(icu_cohort, icu_result, "age")


def test_default_table_lists_exactly_the_clear_variables(icu_cohort, icu_result):
    cox = msvi.cox_companion(icu_cohort, icu_result)
    clear = icu_result.importance.query("evidence == 'clear'")["variable"]
    assert cox.hazard_ratios["variable"].unique().tolist() == clear.tolist()
    assert "interaction hypertension × diabetes" in cox.models["note"].item()
    sodium = cox.hazard_ratios.query("variable == 'sodium'")
    assert sodium["form"].str.startswith("spline").tolist() == [True, True]


def test_adjust_for_gives_each_variable_its_own_model(icu_cohort):
    separate = msvi.estimate_hazard_ratios(icu_cohort, ["diabetes", "hypertension"], ["age"])
    pair = msvi.estimate_hazard_ratios(icu_cohort, ["diabetes", "age"])
    assert_allclose(separate[RATIO][:1], pair[RATIO][:1])
    crude = msvi.estimate_hazard_ratios(icu_cohort, ["crp", "diabetes"], [])
    assert_allclose(crude["hazard_ratio"], crude["crude_hazard_ratio"])


def test_null_correlate_of_missing_variable_gets_no_effect():
    variables = simulate_normal_variables(8000, 3)
    variables["x1"] = 0.55 * variables["x0"] + 0.835 * variables["x1"]
    cohort = simulate_death_cohort(variables, lambda x: 0.6 * x["x0"], rate=0.03)
    cohort.variables["x0"] = cohort.variables["x0"].mask(cohort.variables["x2"] > 0.25)
    table = msvi.estimate_hazard_ratios(cohort, ["x0", "x1"], increments={"x0": 1, "x1": 1})
    assert_allclose(np.log(table["hazard_ratio"]), [0.6, 0], atol=0.07)
    assert np.log(table["crude_hazard_ratio"][1]) > 0.2


@pytest.mark.parametrize(
    ("correlation", "coefficients", "incomplete"),
    [(0.5, [1.2, 0.3, -0.6], ["x0"]), (0.9, [1.2, -1.0, -0.6], ["x0", "x1"])],
    ids=["one strong variable", "a panel whose effects cancel"],
)
def test_missing_values_do_not_bias_ratios(correlation, coefficients, incomplete):
    variables = simulate_normal_variables(20_000, 4)
    variables["x1"] = correlation * variables["x0"] + (1 - correlation**2) ** 0.5 * variables["x1"]
    names = ["x0", "x1", "x2"]
    cohort = simulate_death_cohort(variables, lambda x: x[names] @ coefficients)
    cohort.variables.loc[cohort.variables["x3"] > 0, incomplete] = np.nan
    table = msvi.estimate_hazard_ratios(cohort, names, increments=dict.fromkeys(names, 1))
    # Complete cases are unbiased here, and share most of the sampling error.
    rows = cohort.variables[names].assign(
        t=cohort.stays["stop"], e=cohort.stays["next_state"].notna()
    )
    expected = CoxPHFitter().fit(rows.dropna(), "t", "e").params_
    assert_allclose(np.log(table["hazard_ratio"]), expected, atol=0.025)


def test_missing_values_that_mark_a_hospital_do_not_widen_its_interval():
    cohort = simulate_one_effect(site=lambda x: np.where(x["x2"] > 0.5, "east", "west"))
    complete = msvi.estimate_hazard_ratios(cohort, ["site", "x1"]).iloc[0]
    is_missing = cohort.variables["site"] == "east"
    is_missing[(cohort.stays["next_state"].isna() & ~is_missing).idxmax()] = True
    cohort.variables["x1"] = cohort.variables["x1"].mask(is_missing)
    actual = msvi.estimate_hazard_ratios(cohort, ["site", "x1"]).iloc[0]
    assert actual["high"] / actual["low"] == pytest.approx(complete["high"] / complete["low"], 0.05)


def test_mistyped_value_does_not_flatten_ratio():
    cohort = simulate_one_effect()
    expected = msvi.estimate_hazard_ratios(cohort, ["x0"]).iloc[0]
    cohort.variables.loc[cohort.variables["x0"].idxmax(), "x0"] = 999
    actual = msvi.estimate_hazard_ratios(cohort, ["x0"]).iloc[0]
    assert actual["hazard_ratio"] == pytest.approx(expected["hazard_ratio"], rel=0.02)
    assert "outliers" in actual["form"]


def test_variable_without_estimate_keeps_row_with_reason():
    cohort = simulate_one_effect(double=lambda x: 2 * x["x0"])
    index = np.arange(300)
    is_immune = cohort.stays["next_state"].isna() & (index < 60)
    ward = np.where(is_immune, "c", np.where(index % 2, "a", "b"))
    cohort.variables["ward"] = pd.Categorical(ward)
    table = msvi.estimate_hazard_ratios(cohort, ["x0", "double", "ward"])
    assert table["hazard_ratio"].notna().tolist() == [True, False, True, False]
    assert "other variables determine it" in table["note"][1]
    assert (table["level"][3], table["events"][3]) == ("c", 0)


def test_noise_and_rare_transitions_get_no_model():
    hazards = [
        Hazard("Ward", "Death", 0.002, lambda x: 0.0),
        Hazard("Ward", "Home", 0.1, lambda x: 0.0),
    ]
    cohort = simulate_cohort(simulate_normal_variables(300, 3), hazards)
    notes = msvi.cox_companion(cohort, msvi.analyse(cohort)).models.set_index("target")["note"]
    assert "too few events" in notes["Death"]
    assert "No variable has clear evidence" in notes["Home"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"adjust_for": ["agee"]}, "'agee' is not among"),
        ({"reference_levels": {"sex": "F"}}, "must be one of Male and Female; got 'F'"),
        ({"reference_levels": {"age": "70"}}, "takes an increment"),
        ({"increments": {"sex": 1}}, "takes a level"),
        ({"increments": {"age": 0}}, "greater than 0"),
    ],
)
def test_invalid_option_is_refused(icu_cohort, arguments, message):
    with pytest.raises(msvi.DataError, match=message):
        msvi.estimate_hazard_ratios(icu_cohort, ["age"], **arguments)


@pytest.mark.parametrize("reference", ["a", "c"])
def test_imputed_values_give_no_ratio_to_a_level_without_events(reference):
    variables = simulate_normal_variables(150, 3).assign(level=list("abc") * 50)
    cohort = simulate_death_cohort(variables, lambda x: x["x0"] - 30 * (x["level"] == "c"))
    cohort.variables.loc[cohort.variables["x2"] > 0.4, "level"] = np.nan
    table = msvi.estimate_hazard_ratios(
        cohort, ["x0", "level"], increments={"x0": 1}, reference_levels={"level": reference}
    )
    assert table["hazard_ratio"].isna().tolist() == [False, reference == "c", True]
    assert table["low"][0] < np.e < table["high"][0]


def test_imputed_values_give_no_ratio_to_a_number_without_recorded_events():
    cohort = simulate_one_effect()
    cohort.variables.loc[cohort.stays["next_state"].notna().to_numpy(), "x1"] = np.nan
    table = msvi.estimate_hazard_ratios(cohort, ["x0", "x1"])
    assert table["hazard_ratio"].isna().tolist() == [False, True]
    assert table["note"][1].startswith("No finite estimate")


def test_imputed_values_give_no_ratio_to_a_subgroup_whose_level_has_no_events():
    variables = simulate_normal_variables(600, 3).assign(
        site=list("ABC") * 200, drug=["no", "yes"] * 300
    )
    cohort = simulate_death_cohort(
        variables, lambda x: x["x0"] + (x["drug"] == "yes") * np.where(x["site"] == "C", -30, 1)
    )
    cohort.variables.loc[cohort.variables["x2"] > 0.4, "drug"] = np.nan
    options = msvi.CoxOptions(variables=["drug", "x0"])
    comparison = msvi.compare_subgroups(cohort, msvi.analyse(cohort), "site", options=options)
    rows = comparison.hazard_ratios.query("variable == 'drug'").set_index("subgroup")
    assert rows.loc["C", "note"] == "no finite estimate"
    assert all(rows.loc[site, "low"] < np.e < rows.loc[site, "high"] for site in "AB")
