"""A cohort's patients as they are at their start: what a prediction may know of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.risk.forecast import Start
from msvi_core.methods.survival.stay_indices import find_first_and_last_stays, find_first_pieces

_MAX_ENTRY_GROUPS = 16


@dataclass(frozen=True, eq=False)
class Population:
    """One row per patient, in the order of `Cohort.stays`. These are patient-level data."""

    variables: pd.DataFrame
    states: pd.Categorical
    entry_times: Floats

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> "Population":
        """Return each patient's first state, with the time and the values on entering it."""
        first_stays, _ = find_first_and_last_stays(cohort)
        variables = cohort.variables.iloc[find_first_pieces(cohort, first_stays)]
        stays = cohort.stays.iloc[first_stays]
        return cls(
            variables.reset_index(drop=True), stays["state"].array, stays["start"].to_numpy(float)
        )

    def __len__(self) -> int:
        return len(self.entry_times)

    def select_rows(self, rows: Ints) -> "Population":
        """Return the patients at `rows`, which may repeat."""
        variables = self.variables.iloc[rows].reset_index(drop=True)
        return Population(variables, self.states[rows], self.entry_times[rows])

    def iterate_starts(self, uses_entry_time: bool) -> Iterator[tuple[Start, Ints]]:
        """Yield each starting point with its rows. Delayed entries are rounded to quantiles."""
        entry_times = self.entry_times * uses_entry_time
        if len(np.unique(entry_times)) > _MAX_ENTRY_GROUPS:
            levels = (np.arange(_MAX_ENTRY_GROUPS) + 0.5) / _MAX_ENTRY_GROUPS
            centres = np.quantile(entry_times, levels, method="nearest")
            entry_times = centres[np.searchsorted((centres[1:] + centres[:-1]) / 2, entry_times)]
        starts = pd.DataFrame({"state": self.states, "time": entry_times})
        for (state, time), rows in starts.groupby(["state", "time"], observed=True).indices.items():
            yield Start(str(state), entry_time=float(time)), rows
