"""How one variable enters a Cox model: its design columns and the contrasts that are reported."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Floats
from msvi_core.methods.disclosure import OTHER_LEVELS, pool_rare_levels
from msvi_core.methods.ranking.records import ValueContrast, format_value
from msvi_core.methods.subgroups import to_levels
from msvi_core.methods.survival.risk_sets import RiskSet

MIN_LEVEL_EVENTS = 5
"""The fewest events for a default reference level, or for a missing-value indicator."""

_MAX_LEVELS = 20
_MIN_CONTRAST_SPAN = 0.15
_OUTLIER_DISTANCE = 3  # interdecile ranges beyond the outer deciles: 9 SD of a normal variable
_MIN_SKEW_RATIO = 1.8  # (ninth decile - median) / (median - first decile)
_KNOT_QUANTILES = {  # Harrell's, by the fewest events that support them
    300: (0.05, 0.275, 0.5, 0.725, 0.95),
    100: (0.05, 0.35, 0.65, 0.95),
    30: (0.1, 0.5, 0.9),
}


@dataclass(frozen=True, eq=False)
class Contrast:
    """A reported comparison, whose log hazard ratio is `weights @ coefficients`."""

    values: ValueContrast
    text: str
    weights: Floats

    @property
    def is_categorical(self) -> bool:
        """Whether it compares two levels rather than two numbers."""
        return isinstance(self.values.value, str)


@dataclass(frozen=True, eq=False)
class VariableTerms:
    """The columns and contrasts of one variable in one risk set."""

    values: pd.Series
    """The variable's value in each piece of the risk set."""
    encode: Callable[[pd.Series], Floats]
    """Maps values to rows of the design matrix, with NaN for a missing value."""
    contrasts: list[Contrast]
    form: str
    is_spline: bool = False
    """If so, the first column is linear and the others are its curvature."""

    @property
    def design(self) -> Floats:
        """The design matrix (piece, column)."""
        return self.encode(self.values)

    @property
    def column_count(self) -> int:
        """The number of columns of `design`."""
        return len(self.contrasts[0].weights)


def build_terms(
    values: pd.Series,
    risk_set: RiskSet,
    *,
    use_spline: bool = False,
    reference_level: str | None = None,
    increment: float | None = None,
    linear_contrast: ValueContrast | None = None,
) -> VariableTerms | None:
    """Return the terms of `values`, one per piece of `risk_set`; None if they do not vary.

    A category is contrasted with `reference_level`. A number enters as a restricted cubic spline
    if `use_spline` and its events allow, else as a line. The line is reported per `increment`, or
    for `linear_contrast`, or else for the rounded quartiles.
    """
    distinct_count = values.nunique()
    if distinct_count < 2:
        return None
    if values.dtype == "category" or (distinct_count == 2 and increment is None):
        return _build_level_terms(values, risk_set, reference_level)
    return _build_numeric_terms(values, risk_set, use_spline, increment, linear_contrast)


def _build_level_terms(
    values: pd.Series, risk_set: RiskSet, reference_level: str | None
) -> VariableTerms | None:
    levels = to_levels(values).cat.remove_unused_categories()
    # Outputs mask a rare level of a two-level variable; pooling it would only lose its name.
    is_binary = len(levels.cat.categories) == 2
    pooled = levels.array if is_binary else pool_rare_levels(levels, risk_set.patient, _MAX_LEVELS)
    names = [str(name) for name in pooled.categories]
    if len(names) < 2:
        return None
    if reference_level in names:
        reference = names.index(reference_level)
    else:
        event_codes = pooled.codes[risk_set.event & (pooled.codes >= 0)]
        event_counts = np.bincount(event_codes, minlength=len(names))
        min_events = 0 if is_binary else min(MIN_LEVEL_EVENTS, event_counts.max())
        reference = int((event_counts >= min_events).argmax())
    indicators = np.delete(np.eye(len(names)), reference, axis=1)

    def encode_levels(new_values: pd.Series) -> Floats:
        new_levels = to_levels(new_values)
        indices = pd.Index(names).get_indexer(new_levels.cat.categories)
        indices[indices < 0] = names.index(OTHER_LEVELS) if OTHER_LEVELS in names else reference
        rows = np.vstack([indicators[indices], np.full(len(names) - 1, np.nan)])
        return np.asarray(rows[new_levels.cat.codes.to_numpy()])  # a missing value's code is -1

    contrasts = []
    for index, name in enumerate(names):
        if index != reference:
            pair = ValueContrast(name, names[reference])
            contrasts.append(Contrast(pair, str(pair), indicators[index]))
    return VariableTerms(values, encode_levels, contrasts, "levels")


def _build_numeric_terms(
    values: pd.Series,
    risk_set: RiskSet,
    use_spline: bool,
    increment: float | None,
    linear_contrast: ValueContrast | None,
) -> VariableTerms:
    is_observed = values.notna().to_numpy()
    observed = values.to_numpy(float)[is_observed]
    order = np.argsort(observed)
    observed, cumulative = observed[order], risk_set.stay_fraction[is_observed][order].cumsum()

    def compute_quantiles(*fractions: float) -> Floats:
        indices = np.searchsorted(cumulative, np.array(fractions) * cumulative[-1] * (1 - 1e-12))
        return np.asarray(observed[indices])

    deciles = compute_quantiles(0.1, 0.5, 0.9)
    transform, form_suffix = _choose_transform(observed, deciles, allow_log=increment is None)
    event_values = values.to_numpy(float)[is_observed & risk_set.event]
    knots, reported = np.empty(0), deciles
    fractions = next((q for n, q in _KNOT_QUANTILES.items() if len(event_values) >= n), None)
    if use_spline and fractions and deciles[0] < deciles[2]:
        # A curve is known only where there are events, so they place the knots and the contrasts.
        points = np.quantile(event_values, fractions, method="inverted_cdf")
        knots = np.unique(transform(points, True))
        reported = np.array([max(deciles[0], points[0]), deciles[1], min(deciles[2], points[-1])])
    is_spline = len(knots) >= 3 and bool(np.ptp(reported))

    def compute_basis(points: Floats, winsorize: bool) -> Floats:
        transformed = transform(points, winsorize)
        return _compute_spline_basis(transformed, knots) if is_spline else transformed[:, None]

    def make_contrast(value: float, reference: float, text: str = "") -> Contrast:
        pair = ValueContrast(float(value), float(reference))
        basis = compute_basis(np.array(pair), winsorize=False)
        return Contrast(pair, text or str(pair), basis[0] - basis[1])

    low, median, high = _round_values(reported, observed)
    if increment is not None:
        low, high = (float(f"{median + sign * increment:.12g}") for sign in (-1, 1))
    if is_spline:
        # Where nearly all events lie on one side of the median, the other contrast is trivial.
        ends = [end for end in (low, high) if abs(end - median) > _MIN_CONTRAST_SPAN * (high - low)]
        contrasts = [make_contrast(end, median) for end in dict.fromkeys(ends or [high])]
    elif increment is not None:
        contrasts = [make_contrast(high, median, f"per {format_value(increment)}")]
    elif linear_contrast is not None:
        contrasts = [make_contrast(float(linear_contrast.value), float(linear_contrast.reference))]
    else:
        # The quartiles, or the innermost pair beyond them that differ.
        pairs = (compute_quantiles(1 - tail, tail) for tail in (0.25, 0.1, 0.01, 0))
        pair = next(pair for pair in pairs if pair[0] > pair[1])
        contrasts = [make_contrast(*_round_values(pair, observed))]
    form = (f"spline with {len(knots)} knots" if is_spline else "linear") + form_suffix
    return VariableTerms(
        values,
        lambda new_values: compute_basis(new_values.to_numpy(float), winsorize=True),
        contrasts,
        form,
        is_spline,
    )


def _choose_transform(
    observed: Floats, deciles: Floats, allow_log: bool
) -> tuple[Callable[[Floats, bool], Floats], str]:
    """Return `transform(values, winsorize)` for the sorted `observed` values, and its description.

    A strongly right-skewed variable is log-transformed. Far outliers are winsorised, since one
    mistyped value would flatten a slope.
    """
    low, median, high = deciles
    is_skewed = high > 2 * low and high - median > _MIN_SKEW_RATIO * (median - low)
    use_log, shift, description = allow_log and observed[0] >= 0 and is_skewed, 0.0, ""
    if use_log:
        if observed[0] == 0:
            shift = float(np.quantile(observed[observed > 0], 0.1, method="inverted_cdf"))
        description = f" in log(value + {shift:.4g})" if shift else " in log(value)"

    def rescale_values(values: Floats) -> Floats:
        return np.log(values + shift) if use_log else values

    scaled, (low, high) = rescale_values(observed), rescale_values(deciles[[0, 2]])
    distance = _OUTLIER_DISTANCE * (high - low) or np.inf
    inliers = scaled[(scaled >= low - distance) & (scaled <= high + distance)]
    if len(inliers) < len(scaled):
        description += ", far outliers winsorised"

    def transform_values(values: Floats, winsorize: bool) -> Floats:
        scaled = rescale_values(values)
        return np.asarray(scaled.clip(inliers[0], inliers[-1])) if winsorize else scaled

    return transform_values, description


def _compute_spline_basis(values: Floats, knots: Floats) -> Floats:
    """Return the restricted cubic spline basis: `values`, then len(knots) - 2 curvature columns."""
    excess = np.maximum(values[:, None] - knots, 0) / (knots[-1] - knots[0])
    cubes = excess * excess * excess
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1]) * (knots[-1] - knots[0])
    return np.column_stack([values, slopes[:, :-1] - slopes[:, -1:]])


def _round_values(points: Floats, observed: Floats) -> Floats:
    """Round `points` to a fraction of their smallest gap, within the range of sorted `observed`."""
    gaps = np.diff(np.unique(points))
    if not len(gaps):
        return points
    rounded = np.round(points, -int(np.floor(np.log10(gaps.min() / 3))))
    return np.where((rounded < observed[0]) | (rounded > observed[-1]), points, rounded)
