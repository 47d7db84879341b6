"""Array type aliases shared by the methods."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def sum_by_index(index: Ints, weights: Floats | Bools, size: int = 0) -> Floats:
    """Sum `weights` by `index` into at least `size` bins: `np.bincount`, typed as floats."""
    return np.asarray(np.bincount(index, weights, size), float)


def subsample_rows(row_count: int, max_rows: int) -> Ints:
    """Return about `max_rows` ascending indices spread over `row_count` rows, or all of them.

    They follow the golden-ratio sequence. A fixed stride would alias with periodic rows, such as
    matched pairs.
    """
    phase = np.arange(row_count) * ((5**0.5 - 1) / 2) % 1
    return np.flatnonzero(phase * row_count < max_rows)
