"""State probabilities from cause-specific hazards, by a forward recursion over time cells.

Arrays end in the axes (cell, profile); a profile is one patient under one posterior draw. A state
that has no `Compartment` is absorbing, which is how "ever in ICU" and the paths are computed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from msvi_core.methods.arrays import Floats, Ints

_TINY = np.float32(1e-20)
_MAX_LOOP_PROBABILITY = 1 - 1e-6  # Keeps a cycle of instant moves from making a matrix singular.
# Survival is kept far above the subnormal numbers, whose arithmetic is slow.
_MIN_SURVIVAL = np.float32(1e-12)
_MAX_CELL_HAZARD = np.float32(25)


@dataclass(frozen=True, eq=False)
class Compartment:
    """The stays in `state` that begin in `entry_cells`, with their hazards.

    `increments` is the cumulative hazard that each of `targets` gains in each cell, as (target,
    cell, profile). Cells count from the entry on the reset clock, else from the prediction's start.
    """

    state: str
    entry_cells: range
    targets: tuple[str, ...]
    increments: Floats

    @cached_property
    def total_hazard(self) -> Floats:
        """The all-cause increments, kept above zero."""
        total: Floats = self.increments.sum(axis=0) + _TINY
        return total

    @cached_property
    def survival(self) -> Floats:
        """The probability that a stay outlasts each cell."""
        survival: Floats = np.exp(-np.minimum(self.total_hazard, _MAX_CELL_HAZARD))
        for cell in range(1, len(survival)):
            np.maximum(survival[cell] * survival[cell - 1], _MIN_SURVIVAL, out=survival[cell])
        return survival

    @cached_property
    def exit_probability(self) -> Floats:
        """The probability that a stay ends in each cell by each target: (target, cell, profile)."""
        leaving = np.empty_like(self.survival)
        leaving[0] = 1 - self.survival[0]
        np.subtract(self.survival[:-1], self.survival[1:], out=leaving[1:])
        leaving /= self.total_hazard
        return self.increments * leaving


_Move = tuple[Compartment, list[int], Floats]
"""A compartment, the indices of its transient targets, and its probabilities of those exits."""


class Course(Protocol):
    """The solved process."""

    def compute_occupancy(self, state: str, cells: Ints) -> Floats:
        """Return the probability of being in `state` at the end of `cells`: (cell, profile)."""


class SemiMarkovCourse:
    """The process on the reset clock: the renewal equation for the entries into each state."""

    def __init__(self, initial: Compartment, later: list[Compartment]) -> None:
        self._initial, self._later = initial, later
        self._index = _index_states(compartment.state for compartment in later)
        self._entries = np.zeros((len(self._index), *initial.survival.shape), np.float32)
        states, probability = self._select_transient_exits(initial)
        self._entries[states] = probability
        moves = [(part, *self._select_transient_exits(part)) for part in later]
        moves = [move for move in moves if move[1]]
        window_starts = {0, *(part.entry_cells.start for part in later)}
        for cell in range(len(initial.survival) if moves else 0):
            if cell in window_starts:
                open_moves = [move for move in moves if cell in move[0].entry_cells]
                closure = self._solve_same_cell_moves(open_moves)
            entries = self._entries[:, cell]
            for compartment, states, probability in moves:
                entries[states] += self._convolve_entries(compartment, probability, cell, cell)
            entries[:] = np.einsum("sp,stp->tp", entries, closure)

    def compute_occupancy(self, state: str, cells: Ints) -> Floats:
        """Return the probability of being in `state` at the end of `cells`: (cell, profile)."""
        occupancy = np.zeros((len(cells), self._initial.survival.shape[1]), np.float32)
        for index, compartment in enumerate((self._initial, *self._later)):
            if compartment.state == state:
                kernel = compartment.survival
            elif state in compartment.targets and state not in self._index:
                target = compartment.targets.index(state)
                kernel = _accumulate_cells(compartment.exit_probability[target])
            else:
                continue
            if index == 0:
                occupancy += kernel[cells]
            else:
                occupancy += [
                    self._convolve_entries(compartment, kernel, cell, cell + 1) for cell in cells
                ]
        return occupancy

    def _select_transient_exits(self, compartment: Compartment) -> tuple[list[int], Floats]:
        """The indices of the transient states that `compartment` leads to, and those exits."""
        rows = [row for row, target in enumerate(compartment.targets) if target in self._index]
        states = [self._index[compartment.targets[row]] for row in rows]
        return states, compartment.exit_probability[rows]

    def _convolve_entries(
        self, compartment: Compartment, kernel: Floats, cell: int, stop: int
    ) -> Floats:
        """Sum entries[j] * kernel[cell - j] over the compartment's entry cells j below `stop`."""
        window = slice(compartment.entry_cells.start, min(compartment.entry_cells.stop, stop))
        entries = self._entries[self._index[compartment.state], window]
        total: Floats = np.einsum(
            "cp,...cp->...p", entries, kernel[..., cell::-1, :][..., window, :]
        )
        return total

    def _solve_same_cell_moves(self, moves: list[_Move]) -> Floats:
        """Return the entries that one entry leads to within its cell, as on the same day.

        That is (I − K)⁻¹ as (state, state, profile), for the probabilities K of such a move.
        """
        state_count, _, profile_count = self._entries.shape
        matrix = np.tile(np.eye(state_count), (profile_count, 1, 1))
        for compartment, states, probability in moves:
            row = self._index[compartment.state]
            matrix[:, row, states] -= _MAX_LOOP_PROBABILITY * probability[:, 0].T
        return np.ascontiguousarray(np.linalg.inv(matrix).transpose(1, 2, 0), np.float32)


class MarkovCourse:
    """The process on the forward clock: the product integral, cell by cell.

    Unless the grid is exact, those who enter a state are at risk for half of that cell.
    """

    def __init__(self, initial: Compartment, later: list[Compartment], is_exact: bool) -> None:
        parts = [initial, *later]
        self._index = _index_states(name for part in parts for name in (part.state, *part.targets))
        targets = [[self._index[target] for target in part.targets] for part in parts]
        states = [self._index[part.state] for part in parts]
        cell_count, profile_count = initial.total_hazard.shape
        self._occupancy = np.zeros((len(self._index), cell_count, profile_count), np.float32)
        present = np.zeros((len(parts), profile_count), np.float32)
        present[0] = 1
        absorbed = np.zeros((len(self._index), profile_count), np.float32)
        for cell in range(cell_count):
            receivers = [row for row, part in enumerate(parts) if row and cell in part.entry_cells]
            entered = [states[row] for row in receivers]
            at_risk = dict(enumerate(present.copy()))
            for cell_fraction in (1.0,) if is_exact else (1.0, 0.5):
                for row, probability in at_risk.items():
                    hazard = parts[row].total_hazard[cell]
                    leaving = probability * -np.expm1(-cell_fraction * hazard)
                    present[row] -= leaving
                    absorbed[targets[row]] += parts[row].increments[:, cell] * (leaving / hazard)
                arrivals = absorbed[entered]
                absorbed[entered] = 0
                present[receivers] += arrivals
                at_risk = dict(zip(receivers, arrivals, strict=True))
            self._occupancy[:, cell] = absorbed
            for state, probability in zip(states, present, strict=True):
                self._occupancy[state, cell] += probability

    def compute_occupancy(self, state: str, cells: Ints) -> Floats:
        """Return the probability of being in `state` at the end of `cells`: (cell, profile)."""
        if state not in self._index:
            return np.zeros((len(cells), self._occupancy.shape[2]), np.float32)
        return np.asarray(self._occupancy[self._index[state], cells])


def _index_states(states: Iterable[str]) -> dict[str, int]:
    return {state: index for index, state in enumerate(dict.fromkeys(states))}


def _accumulate_cells(values: Floats) -> Floats:
    """Cumulative sums over the first axis; several times faster than `cumsum` on that axis."""
    totals = values.copy()
    for cell in range(1, len(totals)):
        totals[cell] += totals[cell - 1]
    return totals
