"""Round values at which to quote a variable's effect."""

from math import ceil, floor, log10

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Floats, subsample_rows
from msvi_core.methods.ranking.records import ValueContrast

MIN_REFERENCE_FRACTION = 0.04
"""A rarer level, or a more extreme quantile, holds too few stays to describe a variable by."""

MAX_SAMPLE_SIZE = 20_000
# The quantiles between which a round reference and a round value are sought: around the quartiles,
# then further out for a variable that is mostly one value.
_QUANTILE_WINDOWS = (
    ((0.2, 0.25, 0.3), (0.7, 0.75, 0.8)),
    ((0.03, 0.05, 0.1), (0.9, 0.95, 0.97)),
    ((0.0, 0.005, 0.01), (0.99, 0.995, 1.0)),
)


def round_within(low: float, target: float, high: float) -> float:
    """Return the roundest number in [`low`, `high`], and of those the nearest to `target`.

    Roundness follows the steps ..., 50, 10, 5, 1, 0.5, 0.1, ...
    """
    if low >= high:
        return target if target.is_integer() else float(f"{target:.6g}")
    top_exponent = ceil(log10(max(abs(low), abs(high))))
    for exponent in range(top_exponent, top_exponent - 16, -1):
        for step in (5 * 10.0**exponent, 10.0**exponent):
            first, last = ceil(low / step - 1e-9), floor(high / step + 1e-9)
            if first <= last:
                return round(min(max(round(target / step), first), last) * step, -exponent) + 0.0
    return target


def select_default_contrast(values: Floats | pd.Categorical) -> ValueContrast | None:
    """Return the contrast of a variable that takes no outcome into account.

    For a number it is round values near the upper and lower quartile. For a category it is the
    commonest other level against the first level that is not rare. None if `values` is constant.
    """
    if isinstance(values, pd.Categorical):
        counts = np.bincount(values.codes[values.codes >= 0], minlength=len(values.categories))
        if (level_count := np.count_nonzero(counts)) < 2:
            return None
        min_count = (
            1 if level_count == 2 else min(MIN_REFERENCE_FRACTION * counts.sum(), counts.max())
        )
        reference = int((counts >= min_count).argmax())
        counts[reference] = -1
        return ValueContrast(*map(str, values.categories[[counts.argmax(), reference]]))

    if len(values) > MAX_SAMPLE_SIZE:
        values = values[subsample_rows(len(values), MAX_SAMPLE_SIZE)]
    ordered = np.sort(values[~np.isnan(values)])
    for windows in _QUANTILE_WINDOWS if len(ordered) else ():
        lower, upper = ([float(ordered[round(q * (len(ordered) - 1))]) for q in w] for w in windows)
        if lower[1] < upper[1] and lower[2] < upper[0]:
            return ValueContrast(round_within(*upper), round_within(*lower))
        if lower[1] < upper[1]:
            return ValueContrast(
                round_within(upper[1], *upper[1:]), round_within(lower[0], lower[1], lower[1])
            )
    return None
