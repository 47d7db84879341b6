"""What a risk model keeps of its cohort's follow-up: when it starts and ends, and a fingerprint."""

import hashlib
from typing import NamedTuple

import numpy as np

from msvi_core.data.cohort import Cohort
from msvi_core.methods.censoring import get_follow_up
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT
from msvi_core.methods.ranking.rounding import round_within
from msvi_core.methods.risk.coarsening import coarsen_time


class FollowUpStart(NamedTuple):
    """The earliest start of follow-up on the cohort's time axis, and whether all patients have it.

    A cohort's horizons count from each patient's own start.
    """

    time: float = 0.0
    is_common: bool = True

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> "FollowUpStart":
        """Return the landmark of `cohort`, or a round time among its earliest entries."""
        starts = np.sort(get_follow_up(cohort)["start"].to_numpy(float))
        first, last = starts[:MIN_PATIENT_COUNT][[0, -1]].tolist()
        time = round_within(first, last, last) if first < last else first
        return cls(time, bool(np.isclose(starts[-1], first, rtol=1e-9)))


def compute_max_horizon(cohort: Cohort, is_coarsened: bool = False) -> float:
    """Return the longest follow-up, or infinity if every patient reached an absorbing state."""
    follow_up = get_follow_up(cohort)
    if follow_up["next_state"].isin(cohort.final_states).all():
        return np.inf
    durations = (follow_up["stop"] - follow_up["start"]).to_numpy(float)
    longest = float(f"{durations.max():.9g}")
    return coarsen_time(longest, durations) if is_coarsened else longest


def compute_fingerprint(cohort: Cohort) -> str:
    """Return a hash of the patient count, the transition counts and the rounded total follow-up.

    It ignores ids, names, variables and the order of rows. A hash of the rows themselves would let
    someone who knows all but one of them search for the last.
    """
    stays = cohort.stays
    counts = sorted(stays.groupby(["state", "next_state"], observed=True).size().tolist())
    totals = f"{cohort.patient_count} {counts} {(stays['stop'] - stays['start']).sum():.4g}"
    return hashlib.sha256(totals.encode()).hexdigest()[:16]
