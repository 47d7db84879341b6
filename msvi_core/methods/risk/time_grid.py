"""The cells into which the forward recursion divides the time after a prediction starts."""

from dataclasses import dataclass

import numpy as np

from msvi_core.methods.arrays import Floats, Ints

MAX_EXACT_CELLS = 120
"""Up to this many units of the data's resolution, each unit is one cell and no error is made."""

MIN_CELLS = 32
_CELLS_PER_STAY = 3
_MIN_TIME_FRACTION = 0.25
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class TimeGrid:
    """Cell `k` holds the durations that round to `k * step`.

    On an exact grid every recorded time is a multiple of `step`, so probabilities are step
    functions. Otherwise they are computed at the cells' upper edges and interpolated linearly.
    """

    step: float
    cell_count: int
    is_exact: bool

    @classmethod
    def from_horizon(cls, horizon: float, resolution: float, typical_stay: float) -> "TimeGrid":
        """Return a grid that reaches `horizon` and resolves a stay of length `typical_stay`."""
        unit_count = int(horizon / resolution + _TOLERANCE)
        if unit_count <= MAX_EXACT_CELLS:
            return cls(resolution, unit_count + 1, True)
        needed = _CELLS_PER_STAY * horizon / max(typical_stay, resolution)
        cell_count = int(np.clip(needed, MIN_CELLS, MAX_EXACT_CELLS))
        return cls(horizon / (cell_count - 0.5), cell_count, False)

    @property
    def edges(self) -> Floats:
        """The upper edge of each cell."""
        return (np.arange(self.cell_count) + (0.0 if self.is_exact else 0.5)) * self.step

    def find_cells(self, times: Floats) -> Ints:
        """Return the index of the first cell whose upper edge is at or after each time."""
        return np.searchsorted(self.edges, times - _TOLERANCE * self.step)

    def compute_value_weights(self, times: Floats) -> Floats:
        """Return the (time, cell) matrix that turns values by cell into values at `times`."""
        position = (times - self.edges[0]) / self.step
        if self.is_exact:
            position = np.floor(position + _TOLERANCE)
        distance = position.round(9).clip(0, self.cell_count - 1)[:, None] - np.arange(
            self.cell_count
        )
        return np.asarray(np.maximum(1 - abs(distance), 0))

    def compute_area_weights(self, horizon: float) -> Floats:
        """Return the weights by cell that integrate from 0 to the grid's own `horizon`."""
        weights = np.full(self.cell_count, self.step)
        weights[-1] = horizon - self.edges[-1] if self.is_exact else self.step / 2
        return weights


def assign_grids(
    times: Floats, resolution: float, typical_stay: float
) -> list[tuple[TimeGrid, Ints]]:
    """Return grids, each with the indices of the `times` that it resolves well enough."""
    grids: list[tuple[TimeGrid, Ints]] = []
    remaining = np.arange(len(times))
    while len(remaining):
        horizon = float(times[remaining].max())
        grid = TimeGrid.from_horizon(horizon, resolution, typical_stay)
        is_served = grid.is_exact | (times[remaining] >= _MIN_TIME_FRACTION * horizon)
        grids.append((grid, remaining[is_served]))
        remaining = remaining[~is_served]
    return grids
