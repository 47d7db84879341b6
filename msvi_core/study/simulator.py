"""Simulates patients' paths through states as competing risks, for every synthetic cohort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Hazard:
    """A transition with cumulative hazard (rate · t)^shape · exp(effect), on the reset clock."""

    origin: str
    target: str
    rate: float
    effect: Callable[[pd.DataFrame], ArrayLike]
    """The log hazard ratio of each row of variables."""
    shape: float = 1.0

    def sample_waiting_times(
        self, variables: pd.DataFrame, rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Return each patient's latent time to this transition, ignoring the competing ones."""
        unit = rng.exponential(size=len(variables)) / np.exp(np.asarray(self.effect(variables)))
        return np.asarray(unit ** (1 / self.shape) / self.rate)


def simulate_stays(
    variables: pd.DataFrame,
    hazards: Sequence[Hazard],
    first_state: ArrayLike,
    follow_up: ArrayLike,
    rng: np.random.Generator,
    measure: Callable[[pd.DataFrame], pd.DataFrame] = lambda entering: entering,
) -> pd.DataFrame:
    """Return the stays: patient, state, start, stop, next_state (missing if censored), variables.

    A state that no hazard leaves is final. `measure` gets the rows of stays about to begin and
    returns them with the values that hold during them.
    """
    origins = list({hazard.origin for hazard in hazards})
    censoring_time = np.broadcast_to(follow_up, len(variables))
    entering = variables.assign(patient=np.arange(len(variables)), state=first_state, start=0.0)
    stays = []
    while len(entering):
        entering = measure(entering)
        start = entering["start"].to_numpy()
        stop = censoring_time[entering["patient"]].astype(float)
        next_state = np.full(len(entering), None)
        for hazard in hazards:
            rows = np.flatnonzero(entering["state"] == hazard.origin)
            transition_time = start[rows] + hazard.sample_waiting_times(entering.iloc[rows], rng)
            is_earliest = transition_time < stop[rows]
            stop[rows[is_earliest]] = transition_time[is_earliest]
            next_state[rows[is_earliest]] = hazard.target
        stays.append(entering.assign(stop=stop, next_state=next_state))
        entering = entering.assign(state=next_state, start=stop)
        entering = entering[entering["state"].isin(origins)]
    columns = ["patient", "state", "start", "stop", "next_state", *variables]
    return pd.concat(stays).sort_values("patient", kind="stable", ignore_index=True)[columns]


def compute_entry_times(stays: pd.DataFrame, state: str) -> pd.Series:
    """Return each patient's first time of entering `state`, NaN if never; indexed by patient."""
    times = stays["stop"].where(stays["next_state"] == state)
    return times.groupby(stays["patient"].to_numpy()).min()
