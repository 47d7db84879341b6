"""Baseline hazards that are constant between knots, estimated for every posterior draw.

The rate in an interval is events / exposure, with exposure weighted by the hazard ratios. Where
times are rounded, as to whole days, it is multiplied by −log(1 − q) / q, with q the weighted
fraction that leaves the state per unit. With no variables, this gives the Aalen-Johansen estimate.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT
from msvi_core.methods.risk.coarsening import coarsen_time, round_times
from msvi_core.methods.risk.time_grid import MAX_EXACT_CELLS

_MAX_QUANTILE_KNOTS, _EXITS_PER_INTERVAL = 48, 5
_ROUNDED_FRACTION = 0.9
_CONTINUOUS_RESOLUTION = 1e-6
_MAX_LEAVING_FRACTION = 1 - 1e-4


def estimate_resolution(times: Floats) -> float:
    """Return the unit to which most of `times` are rounded; a negligible one if there is none."""
    longest = float(times.max()) or 1.0
    negligible = _CONTINUOUS_RESOLUTION * longest
    units, counts = np.unique(np.rint(times / (negligible / 1000)), return_counts=True)
    order = np.argsort(-counts, kind="stable")
    common_count = np.searchsorted(counts[order].cumsum(), _ROUNDED_FRACTION * len(times)) + 1
    for candidates in (units, units[order[:common_count]]):
        values = np.union1d(candidates, [0]) * (negligible / 1000)
        if len(values) > 1 and (gap := np.diff(values).min()) > 100 * negligible:
            resolution = float(f"{values[-1] / np.rint(values[-1] / gap):.7g}")
            if abs(values / resolution - np.rint(values / resolution)).max() < 1e-3:
                return resolution
    return float(10 ** np.floor(np.log10(negligible)))  # Unrounded, it would disclose `longest`.


def round_up_times(times: Floats, resolution: float) -> Floats:
    """Return the first multiple of `resolution` at or after each time."""
    return np.asarray(np.ceil(times / resolution - 1e-3) * resolution)


def choose_knots(
    exit_times: Floats, last_times: Floats, resolution: float, extra: Floats, origin: float
) -> Floats:
    """Return the intervals' edges, from −`resolution`, so that the first holds exits at time 0.

    They are quantiles of `exit_times` and the `extra` times; where times are coarsely rounded,
    also each of the first units. `last_times` holds each patient's last time in the state: the
    longest few share the last interval, so that no knot discloses one of them. `origin` is the
    start of follow-up on the clock.
    """
    quantile_count = np.clip(len(exit_times) // _EXITS_PER_INTERVAL, 1, _MAX_QUANTILE_KNOTS)
    # Closer together in the tails, where the quantiles lie far apart in time.
    levels = (1 - np.cos(np.pi * np.arange(1, quantile_count) / quantile_count)) / 2
    quantiles = np.quantile(exit_times, levels) if len(exit_times) else exit_times
    is_coarse = len(exit_times) and np.median(exit_times) <= MAX_EXACT_CELLS * resolution
    units = np.arange(-1, MAX_EXACT_CELLS + 1 if is_coarse else 1) * resolution
    ordered = np.sort(last_times)
    tail_start = ordered[-min(MIN_PATIENT_COUNT, (len(ordered) + 1) // 2)]
    inner = np.concatenate([units, round_times(quantiles, origin)])
    end = coarsen_time(ordered[-1], ordered, origin)
    times = np.concatenate([inner[inner <= tail_start + resolution / 2], extra, [end]]).clip(
        max=end
    )
    return np.unique(round_up_times(times, resolution))


@dataclass(frozen=True)
class Exposure:
    """Pieces of stays in one state as (start, stop], on the model's clock and resolution."""

    start: Floats
    stop: Floats
    has_exit: Bools
    """Whether the piece ends by any transition."""
    stratum: Ints
    """0 for a piece that counts only towards the baseline of all strata together."""


class BaselineEstimator:
    """Sums the exposure of one transition chunk by chunk, then divides its events by that."""

    def __init__(
        self, exposure: Exposure, knots: Floats, stratum_count: int, draw_count: int
    ) -> None:
        self._exposure, self._knots = exposure, knots
        self._widths, self._resolution = np.diff(knots), -float(knots[0])
        self._exit_interval = np.searchsorted(knots, exposure.stop - self._resolution / 2) - 1
        self._shape = (stratum_count, len(self._widths))
        self._at_risk = np.zeros((*self._shape, draw_count))
        self._leaving = np.zeros_like(self._at_risk)

    def add_pieces(self, rows: slice, hazard_ratio: Floats, period_starts: Floats) -> None:
        """Add the pieces `rows`, given their `hazard_ratio` as (period, piece, draw)."""
        exposure, knots = self._exposure, self._knots[:, None]
        time_at_risk = np.diff(knots.clip(exposure.start[rows], exposure.stop[rows]), axis=0)
        intervals = np.arange(len(self._widths))[:, None]
        leaves = (intervals == self._exit_interval[rows]) & exposure.has_exit[rows]
        weights = np.stack([time_at_risk, leaves], dtype=np.float32)
        period = np.searchsorted(period_starts[1:], self._knots[1:] - self._widths / 2)
        stratum = exposure.stratum[rows]
        for level in np.unique(stratum):
            in_stratum = slice(None) if self._shape[0] == 1 else stratum == level
            for index, ratio in enumerate(hazard_ratio):
                in_period = period == index
                at_risk, leaving = weights[:, in_period][..., in_stratum] @ ratio[in_stratum]
                for row in {0, int(level)}:
                    self._at_risk[row, in_period] += at_risk
                    self._leaving[row, in_period] += leaving

    def estimate_increments(self, event: Bools, rng: Generator) -> Floats:
        """Return each interval's gain in cumulative hazard, as (stratum, interval, draw).

        Draw 0 is the point estimate. In the others the event counts are Gamma distributed, which
        is their posterior distribution under a flat prior on the log rate.
        """
        counts = np.zeros(self._shape)
        np.add.at(counts, (self._exposure.stratum[event], self._exit_interval[event]), 1)
        counts[0] = counts.sum(axis=0)
        events = rng.standard_gamma(np.broadcast_to(counts[..., None], self._at_risk.shape))
        # Matching the mean keeps Monte Carlo error out of the posterior mean.
        events *= (counts / np.maximum(events[..., 1:].mean(axis=-1), 1e-300))[..., None]
        events[..., 0] = counts
        at_risk = np.maximum(self._at_risk, 1e-300)
        leaving = (self._resolution * self._leaving / at_risk).clip(1e-12, _MAX_LEAVING_FRACTION)
        return np.asarray(events / at_risk * -np.log1p(-leaving) / leaving * self._widths[:, None])
