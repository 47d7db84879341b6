"""The Aalen-Johansen estimator, p(t) = p(0) ∏ (I + dA(s)), with its infinitesimal jackknife.

The jackknife is by patient, as in R's survfit, so it holds with returns and without the Markov
assumption. Influence values are propagated block by block, not event by event, and only for
patients still under observation, so the cost is linear in the data.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Bools, Floats, Ints

CENSORED = -1
_MAX_GRID_POINTS = 120
_MIN_BLOCK_COUNT = 64  # bounds the memory of one block of event times


@dataclass(frozen=True)
class Spells:
    """Intervals (start, stop] at risk in a state, in counting-process form."""

    patient: Ints
    state: Ints
    start: Floats
    stop: Floats
    target: Ints
    """The state entered at `stop`, or CENSORED."""
    is_initial: Bools
    """Whether the spell's state counts towards p(0)."""


@dataclass(frozen=True)
class Occupancy:
    """State occupation estimates, each of shape (time, state)."""

    probability: Floats
    standard_error: Floats
    mean_time: Floats
    """The integral of the probability from time 0."""

    def compute_interval(self) -> tuple[Floats, Floats]:
        """Return pointwise 95% limits, computed on the logit scale."""
        p = self.probability
        is_degenerate = (p < 1e-12) | (p > 1 - 1e-12)
        inner = np.where(is_degenerate, 0.5, p)
        half_width = NormalDist().inv_cdf(0.975) * self.standard_error / (inner * (1 - inner))
        odds_ratio = np.exp(np.minimum(half_width, 100))
        low, high = (inner / (inner + (1 - inner) * odds) for odds in (odds_ratio, 1 / odds_ratio))
        return np.where(is_degenerate, p, low), np.where(is_degenerate, p, high)


def estimate_occupancy(spells: Spells, state_count: int, times: Floats) -> Occupancy:
    """Return the estimate at each of `times`, including the transitions at that time."""
    event_times = np.unique(spells.stop[spells.target != CENSORED])
    requested_steps = np.searchsorted(event_times, times, "right")
    block_ends = np.union1d(
        requested_steps, np.linspace(0, requested_steps.max(), _MIN_BLOCK_COUNT + 1).astype(np.intp)
    )

    # A spell is at risk at the steps entry_step <= step < exit_step. Spells and patients are
    # sorted by exit, so those still under observation are always a suffix.
    order = np.argsort(spells.stop)
    entry_step = np.searchsorted(event_times, spells.start[order], "right")
    exit_step = np.searchsorted(event_times, spells.stop[order], "right")
    state, target, is_initial = spells.state[order], spells.target[order], spells.is_initial[order]
    patient, patient_ids = pd.factorize(spells.patient[order][::-1])
    patient = len(patient_ids) - 1 - patient[::-1]
    last_step = np.zeros(len(patient_ids), np.intp)
    np.maximum.at(last_step, patient, exit_step)

    p = np.bincount(state[is_initial], minlength=state_count) / is_initial.sum()
    influence = np.zeros((state_count, len(patient_ids)))
    initial_influence = (np.eye(state_count)[state[is_initial]] - p) / is_initial.sum()
    _add_influence(influence, patient[is_initial], initial_influence)
    exited_covariance = np.zeros((state_count, state_count))
    area, time, block_start, exited_count = np.zeros(state_count), 0.0, 0, 0
    estimates = []
    for block_end in block_ends:
        if block_end > block_start:
            first_open = np.searchsorted(exit_step, block_start, "right")
            active = first_open + np.flatnonzero(entry_step[first_open:] < block_end)
            path, transition_matrix, block_influence = _propagate_block(
                p,
                block_end - block_start,
                state[active],
                np.maximum(entry_step[active], block_start) - block_start,
                np.minimum(exit_step[active], block_end) - block_start,
                np.where(exit_step[active] <= block_end, target[active], CENSORED),
            )
            influence = transition_matrix.T @ influence
            _add_influence(influence, patient[active] - exited_count, block_influence)
            exited_covariance = transition_matrix.T @ exited_covariance @ transition_matrix
            area = area + np.diff(event_times[block_start:block_end], prepend=time) @ path[:-1]
            p, time, block_start = path[-1], event_times[block_end - 1], block_end

        exiting_count = int(np.searchsorted(last_step, block_end, "right")) - exited_count
        exiting, influence = influence[:, :exiting_count], influence[:, exiting_count:]
        exited_covariance = exited_covariance + exiting @ exiting.T
        exited_count += exiting_count
        variance = np.diag(exited_covariance) + np.einsum("ki,ki->k", influence, influence)
        estimates.append((p, np.sqrt(np.maximum(variance, 0)), area - time * p))

    probability, standard_error, intercept = np.moveaxis(
        np.array(estimates)[np.searchsorted(block_ends, requested_steps)], 1, 0
    )
    mean_time = intercept + times[:, None] * probability
    return Occupancy(np.clip(probability, 0, 1), standard_error, mean_time)


def _add_influence(influence: Floats, patient: Ints, increments: Floats) -> None:
    """Add `increments` (spell, state) to `influence` (state, patient) in place."""
    for state_influence, column in zip(influence, increments.T, strict=True):
        np.add.at(state_influence, patient, column)


def _propagate_block(
    p: Floats, step_count: int, state: Ints, entry_step: Ints, exit_step: Ints, target: Ints
) -> tuple[Floats, Floats, Floats]:
    """Advance the state distribution `p` over `step_count` consecutive event times.

    Returns the path of `p`, the block's transition matrix, and each spell's influence at its end.
    """
    state_count = len(p)
    cell_count = (step_count + 1) * state_count
    entry_cell, exit_cell = entry_step * state_count + state, exit_step * state_count + state
    net_entries = np.bincount(entry_cell, minlength=cell_count)
    net_entries -= np.bincount(exit_cell, minlength=cell_count)
    at_risk = np.maximum(net_entries.reshape(-1, state_count).cumsum(axis=0)[:-1], 1)

    events = np.flatnonzero(target != CENSORED)
    step, origin, destination = exit_step[events] - 1, state[events], target[events]
    hazard = np.zeros((step_count, state_count, state_count))
    np.add.at(hazard, (step, origin, destination), 1 / at_risk[step, origin])
    np.add.at(hazard, (step, origin, origin), -1 / at_risk[step, origin])

    identity = np.eye(state_count)
    step_matrices = hazard + identity
    from_start = _compute_prefix_products(step_matrices)
    path = np.vstack([p, p @ from_start])
    to_end = _compute_prefix_products(step_matrices[::-1].swapaxes(1, 2))[::-1].swapaxes(1, 2)
    to_end = np.concatenate([to_end[1:], identity[None]])

    weight = path[:-1] / at_risk
    compensator = np.zeros((step_count + 1, state_count, state_count))
    np.cumsum(weight[:, :, None] * (hazard @ to_end), axis=0, out=compensator[1:])
    by_cell = compensator.reshape(cell_count, state_count)
    influence = by_cell.take(entry_cell, axis=0) - by_cell.take(exit_cell, axis=0)
    influence[events] += weight[step, origin, None] * (
        to_end[step, destination] - to_end[step, origin]
    )
    return path, from_start[-1], influence


def _compute_prefix_products(matrices: Floats) -> Floats:
    """Return M1, M1 M2, M1 M2 M3, ... by a vectorised pairwise scan."""
    if len(matrices) == 1:
        return matrices
    products = np.empty(matrices.shape)
    products[0] = matrices[0]
    products[1::2] = _compute_prefix_products(matrices[:-1:2] @ matrices[1::2])
    products[2::2] = products[1:-1:2] @ matrices[2::2]
    return products


def make_time_grid(stop_times: Floats, origin: float = 0.0) -> Floats:
    """Return about 50 to 120 round times, from `origin` to the 99th percentile of `stop_times`."""
    span = float(np.quantile(stop_times, 0.99, method="higher")) - origin
    if span <= 0:
        return np.array([origin])
    digits = -int(np.floor(np.log10(span / _MAX_GRID_POINTS)))
    steps = np.array([1, 2, 5, 10]) / 10.0**digits
    step = next(step for step in steps if span / step <= _MAX_GRID_POINTS)
    if span >= 14 and np.all(stop_times % 1 == 0):
        step = max(step, 1.0)
    grid = np.round(np.arange(origin // step, (origin + span) // step + 2) * step, digits)
    return np.unique(np.clip(grid, origin, min(stop_times.max(), origin + span + step)))
