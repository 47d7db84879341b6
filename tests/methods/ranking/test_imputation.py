import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.ranking.encoding import encode_table
from msvi_core.methods.ranking.imputation import Imputer
from msvi_core.methods.ranking.variable_spec import VariableSpec
from tests.cohorts import simulate_death_cohort, simulate_normal_variables


def fit_imputer(table):
    specs = [VariableSpec.from_values(name, table[name].values) for name in table]
    return Imputer.fit(encode_table(specs, table))


def predict_nodes(imputer, table, name):
    index = [spec.name for spec in imputer.specs].index(name)
    cells = imputer.transform(encode_table(imputer.specs, table)).imputed[index]
    return cells.compute_probabilities(), imputer.specs[index].nodes


@pytest.fixture(scope="module")
def imputer():
    """x1 and x2 correlate with x0 at 0.6, and are missing more often where x0 is high."""
    table, rng = simulate_normal_variables(6000, 4), np.random.default_rng(0)
    table["x2"] = 0.6 * table["x0"] + 0.8 * (0.8 * table["x1"] + 0.6 * table["x2"])
    table["x1"] = 0.6 * table["x0"] + 0.8 * table["x1"]
    for name in ("x1", "x2"):
        table[name] = table[name].mask(rng.random(6000) < np.where(table["x0"] > 0, 0.5, 0.1))
    return fit_imputer(table)


def test_conditional_moments_match_normal_theory(imputer):
    probabilities, nodes = predict_nodes(imputer, pd.DataFrame({"x0": [-1.0, 0, 1]}), "x1")
    mean = probabilities @ nodes
    assert mean == pytest.approx([-0.6, 0, 0.6], abs=0.06)
    assert probabilities @ nodes**2 - mean**2 == pytest.approx([0.64] * 3, abs=0.06)


def test_independent_variable_keeps_marginal_distribution(imputer):
    probabilities, _ = predict_nodes(imputer, pd.DataFrame({"x0": [-2.0, 2]}), "x3")
    assert probabilities == pytest.approx(np.tile(imputer.node_fractions[3], (2, 1)), abs=1e-6)


def test_draws_keep_conditional_correlation(imputer):
    variables = imputer.transform(encode_table(imputer.specs, pd.DataFrame({"x0": [0.0] * 4000})))
    position = imputer.draw_positions(variables, np.random.default_rng(0))
    assert np.corrcoef(position[1:3])[0, 1] == pytest.approx(0.8, abs=0.05)
    assert (position[0] == variables.position[0]).all()


def test_json_round_trip_is_exact(imputer):
    restored = Imputer.from_dict(json.loads(json.dumps(imputer.to_dict())))
    table = pd.DataFrame({"x0": [0.3, np.nan], "x2": [np.nan, 1.0]})
    expected, actual = (predict_nodes(model, table, "x1")[0] for model in (imputer, restored))
    assert np.array_equal(actual, expected)


def test_level_probabilities_match_conditional_frequencies():
    rng = np.random.default_rng(1)
    is_rare = rng.random(8000) < 0.05
    level = np.where(is_rare & (rng.random(8000) < 0.4), "c", rng.choice(["a", "b"], 8000))
    table = pd.DataFrame({"rare": is_rare * 1.0, "unit": pd.Categorical(level)})
    new_rows = pd.DataFrame({"rare": [0.0, 1.0], "unit": ["unknown", None]})
    probabilities, _ = predict_nodes(fit_imputer(table), new_rows, "unit")
    expected = pd.crosstab(table["rare"], table["unit"], normalize="index").to_numpy()
    assert probabilities == pytest.approx(expected, abs=0.03)


def test_row_selection_keeps_imputed_cells(imputer):
    table = pd.DataFrame({"x0": [-1.0, 0, 1, 2], "x1": [np.nan, 0, np.nan, 0]})
    variables = imputer.transform(encode_table(imputer.specs, table))
    cells = variables.select_rows(np.array([3, 2])).imputed[1]
    assert cells.row_indices.tolist() == [1]
    assert cells.mean[0] == variables.imputed[1].mean[1]
    assert variables.select_rows(np.array([1, 3])).imputed[1] is None


def test_wide_table_finds_distant_correlate():
    table = simulate_normal_variables(500, 600)
    table["x0"] = (0.8 * table["x599"] + 0.6 * table["x0"]).mask(table.index % 3 == 0)
    probabilities, nodes = predict_nodes(fit_imputer(table), pd.DataFrame({"x599": [1.0]}), "x0")
    assert probabilities @ nodes == pytest.approx(0.8, abs=0.15)


def test_large_table_with_every_second_value_missing():
    table = simulate_normal_variables(30_000, 2)
    table["x0"] = (0.6 * table["x1"] + 0.8 * table["x0"]).mask(table.index % 2 == 0)
    probabilities, nodes = predict_nodes(fit_imputer(table), pd.DataFrame({"x1": [1.0]}), "x0")
    assert probabilities @ nodes == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("hospitals", [("A", "B"), (1.0, 2.0)])
def test_stratified_effect_is_not_attenuated_where_strata_differ_in_mean(hospitals):
    table, rng = simulate_normal_variables(1500, 2), np.random.default_rng(0)
    stratum = rng.integers(0, 2, len(table))
    table = table.assign(x0=table["x0"] + 3 * stratum - 1.5, hospital=np.take(hospitals, stratum))
    cohort = simulate_death_cohort(table, lambda x: 0.5 * x["x0"] + 0.3 * x["x1"])
    masked = cohort.variables["x0"].mask(rng.random(len(table)) < 0.4)
    cohort = replace(cohort, variables=cohort.variables.assign(x0=masked))

    result = msvi.analyse(cohort, msvi.Settings(strata="hospital"))
    row = result.importance.set_index("variable").loc["x0"]
    slope = np.log(row["hazard_ratio"]) / (row["contrast_value"] - row["reference_value"])
    assert slope == pytest.approx(0.5, abs=0.1)
    cox = msvi.estimate_hazard_ratios(cohort, ["x0", "x1"], increments={"x0": 1}, result=result)
    assert np.log(cox["hazard_ratio"][0]) == pytest.approx(0.5, abs=0.1)
