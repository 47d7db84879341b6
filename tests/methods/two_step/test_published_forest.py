import numpy as np
import pandas as pd
import pytest

from tests.cohorts import compute_importance_table, simulate_death_cohort


def make_mixed_cohort():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((600, 5)) < [0.1, 0.2, 0.3, 0.4, 0.5]).add_prefix("flag")
    table = table.assign(score=rng.integers(10, size=600), unit=rng.choice(list("ABCDE"), 600))
    return simulate_death_cohort(table, lambda x: x["flag2"] + 0.6 * x["unit"].isin(["B", "D"]))


# randomForest 4.7-1.1 on make_mixed_cohort's variables and martingale residuals:
# fit <- randomForest(x, martingale, ntree = 5000, mtry = 1 or 3, nodesize = 5)
# 100 * fit$importance / sum(fit$importance)
R_IMPORTANCE = {1: [3.4, 5.1, 40.7, 4, 3.8, 17.5, 25.5], 3: [4.3, 7.5, 20.9, 7, 6.9, 30.7, 22.7]}


@pytest.mark.parametrize("candidate_count", R_IMPORTANCE)
def test_importance_matches_r_random_forest(candidate_count):
    cohort = make_mixed_cohort()
    importance = compute_importance_table(
        cohort, learner="forest", measure="published", split_candidates=candidate_count, trees=1500
    )["importance"]
    actual = importance[list(cohort.variables)].tolist()
    assert actual == pytest.approx(R_IMPORTANCE[candidate_count], abs=1)
