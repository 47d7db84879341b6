"""Row indices that link patients to their stays, and stays to their pieces."""

import numpy as np

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Ints


def find_first_and_last_stays(cohort: Cohort) -> tuple[Ints, Ints]:
    """Return the rows of `cohort.stays` that hold each patient's first and last stay."""
    first_rows = np.flatnonzero(np.diff(cohort.stays["patient"].cat.codes, prepend=-1))
    return first_rows, np.append(first_rows[1:], len(cohort.stays)) - 1


def find_first_pieces(cohort: Cohort, stays: Ints) -> Ints:
    """Return the rows of `cohort.variables` that hold the values at the start of `stays`."""
    return np.asarray(np.searchsorted(cohort.pieces["stay"].to_numpy(), stays))
