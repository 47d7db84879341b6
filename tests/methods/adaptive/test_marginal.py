import numpy as np
import pytest
from lifelines import CoxPHFitter

import msvi_core as msvi
from tests.cohorts import (
    build_cohort_from_stays,
    compute_importance_table,
    simulate_death_cohort,
    simulate_normal_variables,
)


@pytest.fixture(scope="module")
def table():
    """dementia follows age and has no effect; x1 follows age, has one and is often missing."""
    table = simulate_normal_variables(4000, 4).rename(columns={"x0": "age"})
    table["dementia"] = (table["age"] + table.pop("x3") > 1.2) * 1.0
    table["x1"] = 0.6 * table["age"] + 0.8 * table["x1"]
    return table.assign(hospital=np.where(table["age"] + 2 * table["x2"] > 0, "A", "B"))


@pytest.fixture(scope="module")
def cohort(table):
    complete = simulate_death_cohort(table, lambda x: 0.8 * x["age"] + 0.4 * x["x1"])
    stays = complete.stays.join(table)
    stays.loc[::3, "x1"] = np.nan
    return build_cohort_from_stays(stays, list(table))


def fit_cox(cohort, table, names, **options):
    rows = table.assign(x1=cohort.variables["x1"].to_numpy())[names]
    rows = rows.assign(t=cohort.stays["stop"], e=cohort.stays["next_state"].notna())
    return CoxPHFitter().fit(rows.dropna(), "t", "e", **options).summary


def get_log_ratios(row):
    return np.log(row[["hazard_ratio", "hazard_ratio_low", "hazard_ratio_high"]].to_numpy(float))


@pytest.mark.parametrize("strata", [None, "hospital"])
def test_crude_hazard_ratio_matches_univariable_cox(cohort, table, strata):
    rows = compute_importance_table(cohort, adjust_for=[], strata=strata)
    expected = fit_cox(
        cohort, table, ["dementia", strata or "dementia"][: 1 + bool(strata)], strata=strata
    )
    expected = expected.loc["dementia", ["coef", "coef lower 95%", "coef upper 95%"]]
    assert get_log_ratios(rows.loc["dementia"]) == pytest.approx(expected.tolist(), abs=0.03)


def test_crude_importance_of_incomplete_number_matches_complete_case_cox(cohort, table):
    rows = compute_importance_table(cohort, adjust_for=[])
    expected = fit_cox(cohort, table, ["x1"]).loc["x1", "coef"]
    assert rows.loc["x1", "importance"] == pytest.approx(expected, rel=0.05)


def test_adjust_for_matches_cox_with_confounder(cohort, table):
    rows = compute_importance_table(cohort, adjust_for=["age"])
    expected = fit_cox(cohort, table, ["age", "x1"]).loc["x1", "coef"]
    assert rows.loc["x1", "importance"] == pytest.approx(expected, abs=0.025)
    assert rows.loc["dementia", ["evidence", "crude_evidence"]].tolist() == ["none", "clear"]
    # A confounder is adjusted only for the other confounders.
    assert rows.loc["age", "importance"] == pytest.approx(rows.loc["age", "crude_importance"], 0.04)


def test_crude_ranking_many_null_variables_none_clear():
    cohort = simulate_death_cohort(simulate_normal_variables(400, 400), lambda x: 0.6 * x["x7"])
    rows = msvi.analyse(cohort, msvi.Settings(adjust_for=[])).importance
    assert rows.query("evidence != 'none'")["variable"].tolist() == ["x7"]
