"""Variables that describe a patient's path up to the current stay."""

from dataclasses import replace

import numpy as np

from msvi_core.data.cohort import Cohort, VariableLabel
from msvi_core.settings import Settings

ENTRY_TIME = "(time of entering the state)"
EARLIER_STAYS = "(earlier stays in the state)"


def add_history_variables(cohort: Cohort, settings: Settings) -> Cohort:
    """Return `cohort` with `ENTRY_TIME` and `EARLIER_STAYS` if `settings.rank_history` is set.

    `ENTRY_TIME` counts from the patient's start, in the cohort's time unit. Both are known on
    entering the state. A second call changes nothing.
    """
    if not settings.rank_history:
        return cohort
    stays, stay = cohort.stays, cohort.pieces["stay"].to_numpy()
    earlier_count = stays.groupby(["patient", "state"], observed=True).cumcount()
    columns = {ENTRY_TIME: stays["start"], EARLIER_STAYS: earlier_count}
    values = {name: column.to_numpy(np.float64)[stay] for name, column in columns.items()}
    labels = cohort.labels | {
        ENTRY_TIME: VariableLabel("Time of entering the state", cohort.time_unit),
        EARLIER_STAYS: VariableLabel("Earlier stays in the state"),
    }
    return replace(cohort, variables=cohort.variables.assign(**values), labels=labels)


def is_entry_time_biased(cohort: Cohort, settings: Settings, state: str) -> bool:
    """Return whether zero-length stays in `state` would give `ENTRY_TIME` a spurious effect.

    On the forward clock, of the patients who enter at time t only those who also leave at t are at
    risk at t. Each adds about one standard deviation to the score, whose noise is √(exit count).
    """
    if not settings.rank_history or settings.clock != "forward":
        return False
    exits = cohort.stays[(cohort.stays["state"] == state) & cohort.stays["next_state"].notna()]
    zero_length_count = ((exits["stop"] == exits["start"]) & (exits["start"] > 0)).sum()
    return bool(zero_length_count > np.sqrt(len(exits)))
