"""Posterior draws of state probabilities and outcomes for rows of patients."""

import zlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.risk.forecast import Forecast, LogRatios, Process, Start
from msvi_core.methods.risk.metrics import LEVEL
from msvi_core.methods.risk.outcome import Outcome

IMPUTATION_COUNT = 16
"""How many values of the unknown variables each prediction is averaged over."""

_CHUNK_PROFILES = 250_000


class PatientBatch:
    """Rows of `frame` that share a `start`, under some posterior `draws`.

    A variable with no column in `frame` is unknown. Each row is then repeated with a Latin
    hypercube sample of the unknown values, the same for every row, and the results are averaged.
    """

    def __init__(self, process: Process, frame: pd.DataFrame, start: Start, draws: Ints) -> None:
        self._process, self._start, self._draws = process, start, draws
        unknown = process.list_unknown_variables(frame, start)
        repeat_count = IMPUTATION_COUNT if unknown else 1
        self._shape = (len(frame), repeat_count, len(draws))
        self._frame = frame.iloc[np.arange(len(frame)).repeat(repeat_count)] if unknown else frame
        self._quantiles = {
            name: np.tile(sample_quantiles(name, repeat_count), len(frame)) for name in unknown
        }
        self._strata = process.find_strata(self._frame)[:, None]
        self._log_ratios: dict[object, list[Floats]] = {}

    def predict_probabilities(self, times: Floats, states: Sequence[str]) -> Floats:
        """Return the probability of each state at each time: (row, time, state, draw)."""
        probability = np.empty((len(states), len(times), self._shape[0], self._shape[2]))
        for forecast, indices in self._process.make_forecasts(self._start, times):
            weights = forecast.grid.compute_value_weights(times[indices])
            probability[:, indices] = self._compute_probabilities(forecast, states, weights)
        return probability.transpose(2, 1, 0, 3).clip(0, 1)

    def predict_times_in_states(self, horizon: float, states: Sequence[str]) -> Floats:
        """Return the expected time in each state until `horizon`: (row, state, draw)."""
        forecast = self._process.make_forecast(self._start, horizon)
        weights = forecast.grid.compute_area_weights(horizon)[None]
        return self._compute_probabilities(forecast, states, weights)[:, 0].transpose(1, 0, 2)

    def predict_outcome(self, outcome: Outcome) -> Floats:
        """Return the risk or expected time of `outcome`: (row, draw)."""
        forecast = self._process.make_forecast(self._start, outcome.horizon)
        values = forecast.compute_outcome(*self._get_inputs(forecast), outcome)
        return np.asarray(values.reshape(self._shape).mean(axis=1))

    def predict_overrun(self, horizon: float, states: Collection[str]) -> Floats:
        """Return `Forecast.compute_overrun` by `horizon`: (row, state with hazards, draw)."""
        forecast = self._process.make_forecast(self._start, horizon)
        values = forecast.compute_overrun(*self._get_inputs(forecast), states)
        return np.asarray(values.reshape(-1, *self._shape).mean(axis=2).transpose(1, 0, 2))

    def _compute_probabilities(
        self, forecast: Forecast, states: Sequence[str], weights: Floats
    ) -> Floats:
        values = forecast.compute_probabilities(*self._get_inputs(forecast), states, weights)
        return np.asarray(values.reshape(*values.shape[:2], *self._shape).mean(axis=3))

    def _get_inputs(self, forecast: Forecast) -> tuple[LogRatios, Ints]:
        keys = [(stay.state, *stay.history.values()) for stay in forecast.stays]
        for key, stay in zip(keys, forecast.stays, strict=True):
            if key not in self._log_ratios:
                design = stay.build_design(self._frame, self._quantiles)
                ratios = [
                    h.predict_log_ratio(design, self._draws) for h in stay.hazards.transitions
                ]
                self._log_ratios[key] = [ratio.reshape(len(ratio), -1) for ratio in ratios]
        columns = forecast.find_columns(self._strata, self._draws)
        return [self._log_ratios[key] for key in keys], columns


def iterate_batches(
    process: Process, frame: pd.DataFrame, start: Start, draws: Ints, value_count: int = 1
) -> Iterator[PatientBatch]:
    """Yield the rows of `frame` in batches whose `value_count` results each fit in memory."""
    repeat_count = IMPUTATION_COUNT if process.list_unknown_variables(frame, start) else 1
    profiles_per_row = repeat_count * max(len(draws), 16) * (1 + value_count // 16)
    row_count = max(_CHUNK_PROFILES // profiles_per_row, 1)
    for first in range(0, len(frame), row_count):
        yield PatientBatch(process, frame.iloc[first : first + row_count], start, draws)


def sample_quantiles(variable: str, count: int) -> Floats:
    """Return `count` evenly spaced quantile levels, in an order fixed by the variable's name."""
    rng = np.random.default_rng(zlib.crc32(variable.encode()))
    return (rng.permutation(count) + 0.5) / count


def summarise_draws(draws: Floats) -> Floats:
    """Return the mean and the limits of the credible interval over the last axis, stacked first."""
    mean = draws.mean(axis=-1)
    # These plotting positions give a new draw exactly the nominal coverage.
    low, high = np.quantile(draws, [0.5 - LEVEL / 2, 0.5 + LEVEL / 2], axis=-1, method="weibull")
    return np.stack([mean, np.minimum(low, mean), np.maximum(high, mean)])
