"""Seeded results are pinned to the version: a change of results needs a new `__version__`.

After raising the version, write its table with `python -m tests.test_golden`.
"""

from pathlib import Path

import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.samples import SAMPLES

GOLDEN_PATH = Path(__file__).with_name("golden") / f"importance_{msvi.__version__}.csv"
LEARNERS = ["adaptive", "boosting", "forest", "network"]
KEYS = ["origin", "target", "variable"]
MAX_VARIABLE_COUNT = 8


def compute_importance(sample_name, learner):
    sample = SAMPLES[sample_name]
    mapping = sample.mapping.replace(variables=sample.mapping.variables[:MAX_VARIABLE_COUNT])
    cohort = msvi.build_cohort(msvi.read_tables(sample.paths), mapping)
    importance = msvi.analyse(cohort, msvi.Settings(learner=learner, seed=1)).importance
    return importance[[*KEYS, "verdict", "evidence", "importance", "low", "high"]]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("sample_name", SAMPLES)
def test_importance_matches_golden_table(sample_name, learner):
    golden = pd.read_csv(GOLDEN_PATH).query("sample == @sample_name and learner == @learner")
    expected = golden.drop(columns=["sample", "learner"]).set_index(KEYS).sort_index()
    actual = compute_importance(sample_name, learner).set_index(KEYS).sort_index()
    # Another processor's BLAS rounds differently, and iterative fits amplify that.
    tolerance = 0.02 * expected["importance"].max()
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=tolerance)


if __name__ == "__main__":
    if GOLDEN_PATH.exists():
        raise SystemExit(f"{GOLDEN_PATH.name} exists. Raise msvi_core.__version__ first.")
    tables = {(name, key): compute_importance(name, key) for name in SAMPLES for key in LEARNERS}
    combined = pd.concat(tables, names=["sample", "learner"]).droplevel(-1)
    combined.to_csv(GOLDEN_PATH, float_format="%.5g")
