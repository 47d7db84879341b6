"""Step one of the paper: residuals of the null model, which has no variables."""

import numpy as np
import pandas as pd
from scipy.special import xlogy

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Bools, Floats, sum_by_index
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.settings import CHOICES, Clock


def compute_residuals(observed: Bools, expected: Floats) -> dict[str, Floats]:
    """Return M = N − E, D = −2 (M + N log E) and sign(M) √D, keyed by risk index."""
    martingale = observed - expected
    deviance = np.maximum(-2 * (martingale + xlogy(observed, expected)), 0.0)
    return {
        "martingale": martingale,
        "deviance": deviance,
        "deviance_residual": np.sign(martingale) * np.sqrt(deviance),
    }


def risk_indices(cohort: Cohort, clock: Clock = "reset", strata: str | None = None) -> pd.DataFrame:
    """Compute the three risk indices of every stay, for each transition out of its state.

    Parameters
    ----------
    cohort : Cohort
        The patients' stays.
    clock : {"reset", "forward"}
        Whether time counts from entering each state or from the patient's start.
    strata : str, optional
        A variable whose levels each get their own Nelson-Aalen estimate.

    Returns
    -------
    DataFrame
        patient, origin, target, observed, expected, martingale, deviance, deviance_residual. The
        table is patient-level, and a patient's repeated stays are in time order.
    """
    risk_sets = build_risk_sets(cohort, clock, strata)
    tables = []
    for transition in cohort.transitions:
        risk_set = risk_sets[transition]
        stay_indices, stay = np.unique(risk_set.stay, return_inverse=True)
        observed = np.bincount(stay, risk_set.event) > 0
        expected = sum_by_index(stay, risk_set.compute_expected_events())
        columns = {
            "patient": cohort.stays["patient"].array[stay_indices],
            **transition._asdict(),
            "observed": observed.astype(int),
            "expected": expected,
        }
        tables.append(pd.DataFrame(columns | compute_residuals(observed, expected)))
    if not tables:
        names = ["patient", "origin", "target", "observed", "expected", *CHOICES["risk_index"]]
        return pd.DataFrame(columns=names)
    return pd.concat(tables, ignore_index=True)
