"""A gamma frailty of each stay, which stands for the uncertainty of its imputed values.

With the mean of the imputed values alone, the patients whose true values are high would leave
first, and every hazard ratio would be attenuated.
"""

from msvi_core.methods.arrays import Floats, sum_by_index
from msvi_core.methods.survival.risk_sets import RiskSet

MAX_FRAILTY_VARIANCE = 2.0
"""Beyond this the gamma approximation fails, and an effect could inflate its own variance."""


def compute_frailty_variance(risk_set: RiskSet, log_variance: Floats) -> Floats:
    """Return, for each piece, its stay's mean of `log_variance`, the variance of the log hazard."""
    by_stay = sum_by_index(risk_set.stay, log_variance * risk_set.stay_fraction)
    return by_stay.clip(1e-9, MAX_FRAILTY_VARIANCE)[risk_set.stay]


def estimate_frailty(risk_set: RiskSet, variance: Floats, expected: Floats) -> Floats:
    """Return each piece's posterior mean frailty, given its `expected` events at a frailty of 1."""
    stay = risk_set.stay
    events, exposure = (sum_by_index(stay, values)[stay] for values in (risk_set.event, expected))
    return (1 + variance * events) / (1 + variance * exposure)
