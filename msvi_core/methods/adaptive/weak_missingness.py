"""Weak effects of being missing, which predict together although none is found alone.

In hospital records, which values are missing says something about the patient. The search for
terms keeps only strong indicators. For prediction, all of them share one Gaussian prior.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from msvi_core.methods.adaptive.design import compute_weighted_moments, remove_baseline
from msvi_core.methods.adaptive.fit import AdditiveModel
from msvi_core.methods.arrays import Floats
from msvi_core.methods.survival.likelihood import compute_frailty_offset

PRIOR_SDS = np.array([0.1, 0.2, 0.4])
"""Equally likely prior standard deviations of the indicators' log hazard ratios."""


def sample_missing_effects(
    model: AdditiveModel, draw_count: int, rng: Generator
) -> dict[int, Floats]:
    """Draw each incomplete variable's log hazard ratio of being missing, in addition to `model`.

    The keys are indices among the model's variables.
    """
    if model.log_variance is None:
        return {}
    likelihood, risk_set = model.likelihood, model.likelihood.risk_set
    # Predictions replace the frailty by this offset, so the effects must be fitted beside it.
    exit_fraction = risk_set.event.sum() / risk_set.stay_fraction.sum()
    offset = compute_frailty_offset(model.log_variance, exit_fraction)
    state = likelihood.evaluate_at(model.log_ratio + offset)
    is_missing = np.isnan(model.variables.position)
    incomplete = np.flatnonzero(is_missing.any(axis=1))
    indicators = is_missing[incomplete].T.astype(np.float32)
    weights = likelihood.compute_weights(state)
    moments = compute_weighted_moments(indicators, weights, risk_set.stratum)
    # Along the eigenvectors of the information, the coefficients are independent.
    information, axes = np.linalg.eigh(remove_baseline(*moments) / model.dispersion)
    residuals = (risk_set.event - state.expected).astype(np.float32)
    score = residuals @ indicators @ axes / model.dispersion
    shrinkage = 1 / (1 + PRIOR_SDS[:, None] ** 2 * information.clip(min=0))
    variance = PRIOR_SDS[:, None] ** 2 * shrinkage
    probability = softmax((variance * score**2 + np.log(shrinkage)).sum(axis=1) / 2)
    variance = variance[rng.choice(len(PRIOR_SDS), draw_count, p=probability)]
    noise = np.sqrt(variance) * rng.standard_normal(variance.shape)
    draws = axes @ (variance * score + noise - noise.mean(axis=0)).T
    return dict(zip(incomplete.tolist(), draws.astype(np.float32), strict=True))
