"""Columns that several tables of a `Result` share. Arrays are faster to stack than DataFrames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from msvi_core.methods.ranking.records import ValueContrast

Columns = dict[str, NDArray[Any]]


def make_object_column(values: Sequence[Any]) -> NDArray[np.object_]:
    """Return `values` as a one-dimensional object array, even if they are tuples."""
    return np.fromiter(values, object, len(values))


def make_contrast_columns(contrasts: Sequence[ValueContrast | None]) -> Columns:
    """Return the contrast columns that `Result` documents and `ValueContrast.from_row` reads."""
    columns: Columns = {"contrast": make_object_column([pair and str(pair) for pair in contrasts])}
    for side, prefix in enumerate(("contrast", "reference")):
        values = [pair and pair[side] for pair in contrasts]
        numbers = [None if isinstance(value, str) else value for value in values]
        levels = [value if isinstance(value, str) else None for value in values]
        columns[f"{prefix}_value"] = np.array(numbers, float)
        columns[f"{prefix}_level"] = make_object_column(levels)
    return columns


def make_ratio_columns(name: str, log_intervals: ArrayLike) -> Columns:
    """Return `name`, `name`_low and `name`_high from rows of (estimate, low, high) logarithms."""
    estimate, low, high = np.exp(np.asarray(log_intervals, float).reshape(-1, 3).T)
    return {name: estimate, f"{name}_low": low, f"{name}_high": high}
