"""Quantiles of right-censored durations."""

from collections.abc import Sequence

import numpy as np

from msvi_core.methods.arrays import Bools, Floats


def estimate_quantiles(durations: Floats, is_event: Bools, fractions: Sequence[float]) -> Floats:
    """Return the first time by which each of `fractions` has had the event; NaN if never."""
    from lifelines import KaplanMeierFitter  # takes a second to import

    survival = KaplanMeierFitter().fit(durations, is_event).survival_function_.iloc[:, 0]
    indices = np.searchsorted(1 - survival.to_numpy(), np.array(fractions) - 1e-9)
    return np.asarray(np.append(survival.index, np.nan)[indices])
