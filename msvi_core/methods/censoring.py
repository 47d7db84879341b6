"""The guard against discharge that is recorded as censoring.

Censoring at discharge is valid for cause-specific hazards, but it inflates every probability: the
estimators then assume that discharged patients stay at risk.
"""

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.errors import CensoredDischargeError
from msvi_core.methods.survival.kaplan_meier import estimate_quantiles
from msvi_core.methods.survival.stay_indices import find_first_and_last_stays

_MIN_CENSORED_FRACTION = 0.25
_MAX_MEDIAN_TO_TAIL_RATIO = 0.4  # uniform censoring gives 0.53


def check_censoring(cohort: Cohort, censoring_confirmed: bool) -> None:
    """Raise `CensoredDischargeError` if discharge seems to be censored and is not confirmed."""
    if censoring_confirmed or not is_discharge_censored(cohort):
        return
    censored_count = get_follow_up(cohort)["next_state"].isna().sum()
    cause = (
        f"{censored_count:,} of {cohort.patient_count:,} patients are censored, in a pattern that"
        " looks like discharge. Probabilities would be too high, since they assume that censored"
        " patients stay at risk. Map a discharge state, or"
    )
    raise CensoredDischargeError(
        f"{cause} pass censoring_confirmed=True if these patients were not discharged.",
        labelled_message=f"{cause} confirm that these patients were not discharged.",
    )


def is_discharge_censored(cohort: Cohort) -> bool:
    """Return whether censoring looks like leaving alive.

    Administrative censoring is uniform or late, and independent of the state. Discharge censors
    many patients, either early with a long tail or much faster from one state than from another.
    """
    follow_up = get_follow_up(cohort)
    is_censored = follow_up["next_state"].isna()
    # Patients who reach the longest follow-up are censored administratively.
    is_early = is_censored & (follow_up["stop"] < follow_up["stop"].max())
    if is_early.mean() < _MIN_CENSORED_FRACTION:
        return False
    if _is_state_dependent(cohort.stays, follow_up[is_early]):
        return True
    durations = (follow_up["stop"] - follow_up["start"]).to_numpy()
    median, tail = estimate_quantiles(durations, is_censored.to_numpy(), [0.5, 0.95])
    return bool(median < _MAX_MEDIAN_TO_TAIL_RATIO * np.nan_to_num(tail, nan=durations.max()))


def get_follow_up(cohort: Cohort) -> pd.DataFrame:
    """Return each patient's last stay, with `start` replaced by the start of the first stay."""
    first, last = find_first_and_last_stays(cohort)
    return cohort.stays.iloc[last].assign(start=cohort.stays["start"].to_numpy()[first])


def _is_state_dependent(stays: pd.DataFrame, censored: pd.DataFrame) -> bool:
    """Return whether one state has under half of its expected censorings (a log-rank test)."""
    times = np.sort(censored["stop"])
    entry_index, exit_index = (
        np.searchsorted(times, stays[edge], "right") for edge in ("start", "stop")
    )
    net_entries = np.bincount(entry_index, minlength=len(times) + 1)
    net_entries -= np.bincount(exit_index, minlength=len(times) + 1)
    hazard = np.append(0, np.cumsum(1 / np.maximum(net_entries.cumsum()[:-1], 1)))
    expected = np.bincount(stays["state"].cat.codes, hazard[exit_index] - hazard[entry_index])
    observed = np.bincount(censored["state"].cat.codes, minlength=len(expected))
    return bool(np.any((observed < expected / 2) & (expected - observed > 4 * np.sqrt(expected))))
