"""Convergence diagnostics for many short chains."""

import numpy as np

from msvi_core.methods.arrays import Floats

SUPERCHAIN_COUNT = 4
"""The chains form this many adjacent groups, each with its own starting point."""
MAX_RHAT = 1.05
NEGLIGIBLE_SD = 0.03
"""Added to an effect's SD within superchains, so that immaterial differences do not count."""
NEGLIGIBLE_DRIFT = 0.005
MAX_DRIFT_Z = 3.5


def compute_rhat(sizes: Floats) -> Floats:
    """Return each effect's nested R̂ from its `sizes`, given as (sweep, effect, chain).

    It is √(1 + B / W), where B is the variance between the superchains' means and W the variance
    within a superchain. It nears 1 once the chains no longer depend on where they started, however
    short each of them is.
    """
    grouped = sizes.reshape(*sizes.shape[:2], SUPERCHAIN_COUNT, -1)
    between = grouped.mean(axis=(0, 3)).var(axis=1, ddof=1)
    within = grouped.var(axis=(0, 3)).mean(axis=1)
    rhat: Floats = np.sqrt(1 + between / (within + NEGLIGIBLE_SD**2))
    return rhat


def is_stationary(before: Floats, after: Floats) -> bool:
    """Return whether no effect's mean size drifted between two states, each (effect, chain)."""
    if before.shape != after.shape:
        return False
    drift = after - before
    standard_error = drift.std(axis=1) / np.sqrt(drift.shape[1])
    return bool((abs(drift.mean(axis=1)) < MAX_DRIFT_Z * standard_error + NEGLIGIBLE_DRIFT).all())
