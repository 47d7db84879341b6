"""The definition of a transition's verdict and of a variable's evidence."""

from typing import Final

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit, ndtri

from msvi_core.methods.arrays import Floats, Ints

SIGNAL: Final = "signal"
NO_SIGNAL: Final = "no signal"
TOO_FEW_EVENTS: Final = "too few events"

NONE, POSSIBLE, CLEAR = range(3)
EVIDENCE_LABELS = np.array(["none", "possible", "clear"], object)
"""The label of each evidence code."""

MIN_EVENT_PATIENTS = 15
"""A transition that fewer patients make has the verdict `TOO_FEW_EVENTS`."""

# Folds share training patients, so the null z score of the concordance is overdispersed. A clear
# variable lowers the threshold, because a rare factor hardly moves the concordance.
SIGNAL_Z, SIGNAL_Z_WITH_CLEAR_VARIABLE = 2.5, 1.0

EVIDENCE_PROBABILITIES = (0.6, 0.98)
"""The posterior inclusion probabilities above which evidence is possible, and clear."""
EVIDENCE_LOG_ODDS = logit(EVIDENCE_PROBABILITIES)

EXPECTED_FALSE_POSITIVES = np.array([0.5, 0.1])
"""How many null variables may pass a z test as possible, and as clear."""
MAX_P_VALUE = 0.05

MIN_MEMBER_FRACTION = 0.15
"""A clear group's member is possible with this fraction of the top member's importance."""


def classify_transition(event_patient_count: int, concordance_z: float, has_clear: bool) -> str:
    """Return a transition's verdict.

    Parameters
    ----------
    event_patient_count
        The number of patients who make the transition.
    concordance_z
        The held-out concordance, in standard errors above 0.5.
    has_clear
        Whether any variable or group has clear evidence.
    """
    if event_patient_count < MIN_EVENT_PATIENTS:
        return TOO_FEW_EVENTS
    threshold = SIGNAL_Z_WITH_CLEAR_VARIABLE if has_clear else SIGNAL_Z
    return SIGNAL if concordance_z > threshold else NO_SIGNAL


def cap_evidence(evidence: Ints, verdict: str) -> Ints:
    """Return the evidence codes, reduced to `POSSIBLE` unless `verdict` is `SIGNAL`."""
    return np.minimum(evidence, CLEAR if verdict == SIGNAL else POSSIBLE)


def classify_probability(probability: ArrayLike) -> Ints:
    """Return the evidence code of each posterior inclusion probability."""
    return np.asarray(np.searchsorted(EVIDENCE_PROBABILITIES, np.asarray(probability, float)))


def classify_log_odds(log_odds: ArrayLike) -> Ints:
    """Return the evidence code of each posterior log odds of inclusion."""
    return np.asarray(np.searchsorted(EVIDENCE_LOG_ODDS, np.asarray(log_odds, float)))


def classify_z_score(z_score: Floats, variable_count: int, error_inflation: float) -> Ints:
    """Return the evidence code of each one-sided `z_score`, one of `variable_count` tests.

    Clear evidence must also hold with the standard error multiplied by `error_inflation`.
    """
    p_values = np.minimum(EXPECTED_FALSE_POSITIVES / variable_count, MAX_P_VALUE)
    return np.asarray(np.searchsorted(-ndtri(p_values) * [1, error_inflation], z_score))


def raise_member_evidence(evidence: Ints, importance: Floats) -> Ints:
    """Return the evidence of a clear group's members, at least `POSSIBLE` for the major ones.

    Correlated variables that split one effect would otherwise all read as noise.
    """
    is_major = importance > MIN_MEMBER_FRACTION * importance.max()
    return np.where(is_major, np.maximum(evidence, POSSIBLE), evidence)
