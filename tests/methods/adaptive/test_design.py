import numpy as np
import pytest
from numpy.testing import assert_allclose

from msvi_core.methods.adaptive import design as design_module
from msvi_core.methods.adaptive.design import DesignMatrix
from msvi_core.methods.adaptive.terms import Term, TermKind
from msvi_core.methods.ranking.encoding import encode_variables
from msvi_core.methods.ranking.imputation import impute_variables
from msvi_core.methods.ranking.screening import InteractionSearch
from msvi_core.methods.survival.risk_sets import build_risk_sets
from tests.cohorts import simulate_death_cohort, simulate_normal_variables

PERIOD_COUNT, ROW_COUNT = 3, 3000


@pytest.fixture(scope="module")
def design():
    table = simulate_normal_variables(ROW_COUNT, 3)
    table["x1"] = (table["x0"] + table["x1"]).mask(table.index % 4 == 0)
    table["x2"] = table.index % 150 == 7
    cohort = simulate_death_cohort(table, lambda x: x["x0"])
    risk_set = build_risk_sets(cohort, "reset")[cohort.transitions[0]]
    variables, _ = impute_variables(encode_variables(cohort, list(table), risk_set)[0])
    first, second = (c for c in InteractionSearch(variables).contrasts if c.is_trend)
    design = DesignMatrix(variables, PERIOD_COUNT)
    design.add_terms([Term(TermKind.TIME, (0,), (first,), 0), Term(TermKind.MISSING, (1,), (), 0)])
    design.add_terms(
        [
            Term(TermKind.INTERACTION, (0, 1), (first, second), 0),
            Term(TermKind.TIME, (1,), (second,), 0),
        ]
    )
    return design


@pytest.fixture(scope="module")
def explicit_matrix(design):
    """A row for each period and piece."""
    return np.transpose([design.compute_log_ratio(unit).ravel() for unit in np.eye(design.width)])


def test_score_and_information_match_explicit_matrix(design, explicit_matrix):
    rng = np.random.default_rng(0)
    residuals, weights = rng.random((2, PERIOD_COUNT, ROW_COUNT), np.float32)
    assert_allclose(design.compute_score(residuals), residuals.ravel() @ explicit_matrix, atol=0.02)

    stratum = 2 * rng.integers(2, size=ROW_COUNT)
    cell = (stratum * PERIOD_COUNT + np.arange(PERIOD_COUNT)[:, None]).ravel()
    centered = explicit_matrix.copy()
    for code in np.unique(cell):
        rows = cell == code
        centered[rows] -= np.average(centered[rows], axis=0, weights=weights.ravel()[rows])
    expected = centered.T * weights.ravel() @ centered
    assert_allclose(design.compute_information(weights, stratum, rng), expected, atol=0.05)


def test_sampled_information_keeps_rare_level(design, monkeypatch):
    rng = np.random.default_rng(1)
    arguments = rng.random((PERIOD_COUNT, ROW_COUNT), np.float32), np.zeros(ROW_COUNT, int), rng
    exact = np.diag(design.compute_information(*arguments))
    monkeypatch.setattr(design_module, "MIN_INFORMATION_ROWS", 1000)
    ratio = np.diag(design.compute_information(*arguments)) / exact
    assert ratio[design.blocks[2]][1] == pytest.approx(1, abs=0.01)
    assert 0 < np.median(abs(ratio - 1)) < 0.06
