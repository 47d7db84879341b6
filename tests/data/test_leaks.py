"""The leak guard."""

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from tests.data.helpers import DEATH, PATIENTS, make_cohort

RNG = np.random.default_rng(0)
DIED, NOISE = RNG.random(400) < 0.2, RNG.normal(size=400)
END_DAY = RNG.integers(1, 30, 400)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (DIED, "level"),
        (np.where(DIED, np.nan, NOISE), "missingness"),
        (8 * DIED + NOISE, "separation"),
        (900 * END_DAY + 500 * NOISE, "duration"),
        (np.where(DIED, 3, NOISE.round() + 3), "constant"),
        (~DIED & (NOISE > 0.5), "constant"),
        (np.where(DIED | (NOISE > 0), np.nan, NOISE), "constant"),
        (DIED + NOISE, None),
        (NOISE > 2.3, None),
        (np.where(NOISE > 1, np.nan, NOISE), None),
    ],
)
def test_leak_codes(values, code):
    table = pd.DataFrame({"x": values, "died": DIED, "end_day": END_DAY})
    cohort = make_cohort(table, PATIENTS, id=None, states=[DEATH], variables=["x"])
    assert msvi.leak_warnings(cohort).code.tolist() == ([code] if code else [])
