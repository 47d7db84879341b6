"""The direction of an effect curve, and the contrast that summarises it."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.curves import EffectCurve, EffectCurves, summarize_draws
from msvi_core.methods.ranking.records import ValueContrast
from msvi_core.methods.ranking.rounding import MIN_REFERENCE_FRACTION
from msvi_core.methods.ranking.variable_spec import NODE_QUANTILES, VariableSpec
from msvi_core.result import HAZARD_RATIO_LEVEL, INTERVAL_LEVEL

Direction = Literal["raises", "lowers", "both ways", "reverses", "differs"]

MIN_SECOND_SWING = 0.25
"""A curve goes both ways if its smaller swing is credible and this fraction of its larger one."""
MIN_DEFAULT_SWING = 0.15
"""A default contrast that spans less of the largest swing misses a threshold."""
MAX_END_SWING = 0.4
"""A contrast ends on a threshold if more of the largest swing lies within a node of that end."""


class Difference(NamedTuple):
    """The difference in effect across a contrast, with its interval at `HAZARD_RATIO_LEVEL`."""

    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan

    @property
    def sign(self) -> int:
        """1 or -1 if the interval lies above or below zero, else 0."""
        return int(self.low > 0) - int(self.high < 0)


class _Swing(NamedTuple):
    """A curve's largest rise or fall, from node `start` to the later node `stop`."""

    size: float
    probability: float
    start: int
    stop: int


def estimate_difference(curve: EffectCurve | None, contrast: ValueContrast | None) -> Difference:
    """Return the effect of `contrast.value` against `contrast.reference`; NaN if either is None."""
    if curve is None or contrast is None:
        return Difference()
    differences = curve.spec.compute_contrast_weights(contrast) @ curve.draws
    return Difference(*summarize_draws(differences, HAZARD_RATIO_LEVEL).tolist())


def estimate_default_differences(batches: list[EffectCurves]) -> dict[str, Difference]:
    """Return `estimate_difference` at each variable's default contrast, vectorised by batch."""
    differences = {}
    for batch in batches:
        weights = np.array([spec.default_weights for spec in batch.specs])
        intervals = summarize_draws((weights[:, None, :] @ batch.draws)[:, 0], HAZARD_RATIO_LEVEL)
        for spec, interval in zip(batch.specs, intervals.tolist(), strict=True):
            differences[spec.name] = Difference(*interval)
    return differences


def describe_curve(curve: EffectCurve) -> tuple[Direction, ValueContrast]:
    """Return the curve's direction, and the first suitable contrast whose interval excludes 0.

    The variable's default contrast comes first, so that transitions share it wherever it shows
    the effect. If no contrast excludes 0, the first suitable one is returned.
    """
    mean = curve.draws.mean(axis=1)
    direction: Direction
    if curve.spec.kind == "number":
        rise, fall = (_find_swing(curve, sign) for sign in (1, -1))
        direction = _classify_swings(rise, fall)
        candidates = _iter_number_contrasts(curve, direction, max(rise, fall))
    else:
        direction = "raises" if mean[1] > mean[0] else "lowers"
        direction = "differs" if curve.spec.kind == "category" else direction
        candidates = iter(list_level_contrasts(curve))
    tried = []
    for contrast in chain(candidates, _iter_most_certain_contrast(curve)):
        sign = estimate_difference(curve, contrast).sign
        if sign and (direction, sign) not in (("raises", -1), ("lowers", 1)):
            return direction, contrast
        tried.append(contrast)
    return direction, tried[0]


def list_level_contrasts(curve: EffectCurve) -> list[ValueContrast]:
    """Return each level against the reference, those that contribute most to the effect first."""
    spec, mean = curve.spec, curve.draws.mean(axis=1)
    reference = (
        round(spec.locate_value(spec.default_contrast.reference)) if spec.default_contrast else 0
    )
    contribution = abs(mean - mean[reference]) * np.sqrt(curve.node_fraction)
    return [
        ValueContrast(spec.decode_position(node), spec.decode_position(reference))
        for node in np.argsort(-contribution, kind="stable").tolist()
        if node != reference
    ]


def _find_swing(curve: EffectCurve, sign: int) -> _Swing:
    """Return the largest rise (`sign` 1) or fall (-1) between nodes outside the tails."""
    cumulative = curve.node_fraction.cumsum()
    is_central = (cumulative > MIN_REFERENCE_FRACTION) & (
        cumulative - curve.node_fraction < 1 - MIN_REFERENCE_FRACTION
    )
    nodes = np.flatnonzero(is_central | (is_central.sum() < 2))
    mean = sign * curve.draws[nodes].mean(axis=1)
    change = np.where(nodes[:, None] < nodes, mean - mean[:, None], -np.inf)
    start, stop = nodes[list(divmod(change.argmax(), len(nodes)))].tolist()
    probability = (sign * (curve.draws[stop] - curve.draws[start]) > 0).mean()
    return _Swing(float(change.max()), float(probability), start, stop)


def _classify_swings(rise: _Swing, fall: _Swing) -> Direction:
    smaller, larger = sorted([rise.size, fall.size])
    is_credible = min(rise.probability, fall.probability) > INTERVAL_LEVEL
    if is_credible and smaller > MIN_SECOND_SWING * larger:
        return "both ways"
    return "raises" if rise.size >= fall.size else "lowers"


def _iter_number_contrasts(
    curve: EffectCurve, direction: Direction, swing: _Swing
) -> Iterator[ValueContrast]:
    """Yield the default contrast unless it misses the effect, then the largest swing."""
    spec = curve.spec
    if spec.default_contrast and direction != "both ways":
        change = estimate_difference(curve, spec.default_contrast).estimate
        is_wide = change * (1 if direction == "raises" else -1) >= MIN_DEFAULT_SWING * swing.size
        if is_wide and _measure_end_swing(curve) <= MAX_END_SWING * swing.size:
            yield spec.default_contrast
    yield _make_round_contrast(spec, swing.start, swing.stop)


def _measure_end_swing(curve: EffectCurve) -> float:
    """Return the curve's larger change within a node of an end of the default contrast.

    Between nodes a step is drawn as a slope, so an end there would show only part of it.
    """
    spec, mean = curve.spec, curve.draws.mean(axis=1)
    if _is_discrete(spec):
        return 0.0
    ends = np.array([spec.locate_value(value) for value in spec.default_contrast or ()])
    below, above = np.interp([ends - 1, ends + 1], np.arange(len(mean)), mean)
    return float(abs(above - below).max())


def _is_discrete(spec: VariableSpec) -> bool:
    """Return whether the nodes are all of the variable's values, and whole numbers."""
    return len(spec.nodes) < len(NODE_QUANTILES) and bool((spec.nodes % 1 == 0).all())


def _iter_most_certain_contrast(curve: EffectCurve) -> Iterator[ValueContrast]:
    """Yield the two nodes whose difference has the largest z score, if any differ."""
    spec = curve.spec
    mean, covariance = curve.draws.mean(axis=1), np.cov(curve.draws)
    variance: Floats = np.add.outer(np.diag(covariance), np.diag(covariance)) - 2 * covariance
    z_squared = np.triu((mean - mean[:, None]) ** 2 / np.maximum(variance, 1e-12), 1)
    start, stop = divmod(int(z_squared.argmax()), len(mean))
    if start < stop and spec.kind == "number":
        yield _make_round_contrast(spec, start, stop)
    elif start < stop:
        yield ValueContrast(spec.decode_position(stop), spec.decode_position(start))


def _make_round_contrast(spec: VariableSpec, start: int, stop: int) -> ValueContrast:
    """Round two nodes outwards, so that a threshold between them stays between them."""
    margin = 0 if _is_discrete(spec) else 1
    # An end node has no room outside, so it may move slightly inwards.
    lowest_stop, highest_start = len(spec.nodes) - 1 - margin / 4, margin / 4
    return ValueContrast(
        spec.round_position(min(stop, lowest_stop), stop, stop + margin),
        spec.round_position(start - margin, start, max(start, highest_start)),
    )
