"""Gibbs sampling of spike-and-slab effects under a quadratic log likelihood.

Chains lie along the last axis of every array, so a sweep of 64 chains costs little more than one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit

from msvi_core.methods.adaptive.conditional import ConditionalPosterior, SlabDraw
from msvi_core.methods.adaptive.convergence import SUPERCHAIN_COUNT
from msvi_core.methods.adaptive.priors import (
    EFFECT_SIZES,
    INCLUSION_COUNTS,
    SHAPE_COUNTS,
    SIZE_COUNTS,
    Shape,
    compute_log_slab_weights,
)
from msvi_core.methods.adaptive.swaps import Swap
from msvi_core.methods.arrays import Bools, Floats, Ints

MIN_ACTIVE_CHI_SQUARE = 1.0
"""A weaker effect shifts any other by about a standard error at most, so it is updated less."""
MIN_SWAP_CHI_SQUARE = 2.0
"""Weaker effects need no swap move, since they often pass through the state with neither."""
MIN_SWAP_RATE = 0.1
"""A swap move that changes fewer of the chains is made only in full sweeps."""


class Draws(NamedTuple):
    """States of the sampler, along the last axis.

    Attributes
    ----------
    coefficients
        (coefficient, draw); 0 for an excluded effect.
    slab_coefficients
        (coefficient, draw): each effect conditional on its inclusion.
    probability
        (effect, draw): the conditional probability of inclusion.
    included
        (effect, draw).
    """

    coefficients: Floats
    slab_coefficients: Floats
    probability: Floats
    included: Bools


class GibbsSampler:
    """Parallel chains over the effects, their forms, and the hyperparameters of the prior.

    Parameters
    ----------
    chain_count
        The number of chains. They start with every effect excluded.
    variable_count
        The number of main effects, which are the first blocks.
    candidate_count
        The number of variables before screening. Those screened out count as excluded.
    rng
        The source of all draws.

    Attributes
    ----------
    coefficients, slab_coefficients, probability, included
        The current state, as in `Draws`.
    """

    def __init__(
        self, chain_count: int, variable_count: int, candidate_count: int, rng: Generator
    ) -> None:
        self._rng, self._variable_count = rng, variable_count
        self._candidate_count = candidate_count
        # Before the first sweep, only the screened-out variables are known to be excluded.
        self._assessed_count = candidate_count - variable_count
        self.coefficients = np.zeros((0, chain_count), np.float32)
        self.included = np.zeros((0, chain_count), bool)
        self._component = np.zeros((0, chain_count), int)

    def set_target_density(
        self,
        blocks: list[slice],
        conditionals: list[ConditionalPosterior],
        term_log_odds: list[float],
        score: Floats,
        information: Floats,
    ) -> None:
        """Target the prior times exp(score · b − b · information · b / 2).

        `blocks` and `conditionals` are by effect; new effects at the end start excluded.
        `term_log_odds` are the log prior odds of the effects that follow the main effects.
        """
        self._blocks, self._conditionals, self._information = blocks, conditionals, information
        self._owner = np.repeat(np.arange(len(blocks)), [b.stop - b.start for b in blocks])
        is_owner = np.arange(len(blocks))[:, None] == self._owner
        self._chi_square_weights = is_owner * np.diag(information).clip(min=0).astype(np.float32)
        prior_indices = [conditional.batch.prior_index for conditional in conditionals]
        self._prior_index = np.concatenate(prior_indices)
        self._first_component = np.cumsum([0, *map(len, prior_indices[:-1])])[:, None]
        self._log_odds_offsets = [0.0] * self._variable_count + term_log_odds
        self._score = score.astype(np.float32)[:, None]
        self._coupling = information.astype(np.float32)
        for block in blocks:
            self._coupling[block, block] = 0
        self.coefficients = _pad_rows(self.coefficients, len(score))
        self.included = _pad_rows(self.included, len(blocks))
        self._component = _pad_rows(self._component, len(blocks))
        self.slab_coefficients = np.zeros_like(self.coefficients)
        self.probability = np.zeros(self.included.shape, np.float32)

    @property
    def median_inclusion_odds(self) -> float:
        """The prior odds that a variable is included, as the median over the chains."""
        return float(np.median(self._inclusion_odds))

    def copy_state(self) -> Draws:
        """Return a copy of every chain's current state."""
        return Draws(
            self.coefficients.copy(),
            self.slab_coefficients.copy(),
            self.probability.copy(),
            self.included.copy(),
        )

    def compute_mean(self) -> Floats:
        """Return the Rao-Blackwellised mean of the coefficients over the chains."""
        probability = self.probability[self._owner]
        mean: Floats = (self.slab_coefficients * probability).mean(axis=1, dtype=float)
        return mean

    def compute_chi_squares(self) -> Floats:
        """Return each effect's approximate chi-square statistic, as (effect, chain)."""
        chi_squares: Floats = self._chi_square_weights @ self.coefficients**2
        return chi_squares

    def run_sweep(self, swaps: list[Swap], *, is_full: bool) -> None:
        """Update the hyperparameters, then make the `swaps`, then update each effect.

        Weak effects are updated only if the sweep `is_full`.
        """
        self._sample_hyperparameters()
        chi_squares = self.compute_chi_squares().mean(axis=1)
        self.update_effects(
            np.flatnonzero((chi_squares > MIN_ACTIVE_CHI_SQUARE) | is_full),
            [
                swap
                for swap in swaps
                if chi_squares[swap.effects].sum() >= MIN_SWAP_CHI_SQUARE
                and (is_full or swap.rate > MIN_SWAP_RATE)
            ],
        )

    def run_dispersing_sweep(self) -> None:
        """Make a first sweep in which each effect may enter only half of the superchains."""
        self._sample_hyperparameters()
        effect_count, chain_count = self.included.shape
        is_allowed = np.tile(np.arange(SUPERCHAIN_COUNT) % 2 == 0, (effect_count, 1))
        is_allowed = self._rng.permuted(is_allowed, axis=1)
        is_allowed = is_allowed.repeat(chain_count // SUPERCHAIN_COUNT, axis=1)
        self.update_effects(np.arange(effect_count), [], is_allowed)

    def update_effects(
        self, effects: Ints, swaps: list[Swap], is_allowed: Bools | None = None
    ) -> None:
        """Make the `swaps`, then draw each of `effects` given the rest, in random order.

        Where `is_allowed` (effect, chain) is false, the effect is excluded.
        """
        for swap in swaps:
            has_both = self.included[swap.effect] & self.included[swap.alternatives].any(axis=0)
            if swap.is_collinear and has_both.any():
                self._sample_jointly(swap.effects, np.flatnonzero(has_both))
            swap.rate = float(has_both.mean()) * swap.is_collinear
            if not has_both.all():
                swap.rate += self._sample_swap_move(swap.effect, swap.alternatives, ~has_both)
        thresholds = self._rng.logistic(size=self.included.shape)
        if is_allowed is not None:
            thresholds[~is_allowed] = np.inf
        log_odds = np.empty_like(self.probability)
        for effect in self._rng.permutation(effects).tolist():
            block, draw = self._blocks[effect], self._sample_slab(effect)
            log_odds[effect] = draw.log_odds
            self.included[effect] = is_included = draw.log_odds > thresholds[effect]
            self._component[effect] = draw.component
            self.slab_coefficients[block] = draw.coefficients
            np.multiply(draw.coefficients, is_included, out=self.coefficients[block])
        self.probability[effects] = expit(log_odds[effects])

    def _sample_slab(self, effect: int) -> SlabDraw:
        block = self._blocks[effect]
        score = self._score[block] - self._coupling[block].dot(self.coefficients)
        draw = self._conditionals[effect].sample_slab(score, self._log_prior, self._rng)
        if offset := self._log_odds_offsets[effect]:
            return draw._replace(log_odds=draw.log_odds + offset)
        return draw

    def _sample_swap_move(self, effect: int, alternatives: list[int], is_eligible: Bools) -> float:
        """Choose between `effect` alone and any subset of `alternatives`, in the eligible chains.

        Single-effect updates would have to pass through both or neither, and so would keep
        whichever entered first. The excluded side is proposed one effect at a time from its
        conditionals, and Barker's rule chooses a side. Returns the fraction of chains that changed.
        """
        coefficients, blocks = self.coefficients, self._blocks
        was_alone = self.included[effect] & is_eligible
        thresholds = self._rng.logistic(size=(len(alternatives) + 1, len(was_alone)))
        previous = {index: coefficients[blocks[index]].copy() for index in (effect, *alternatives)}
        for index in previous:
            coefficients[blocks[index]] = 0
        alone = self._sample_slab(effect)
        log_odds = alone.log_odds
        for index, threshold in zip(alternatives, thresholds[1:], strict=True):
            draw = self._sample_slab(index)
            log_odds = log_odds - np.logaddexp(0, draw.log_odds)
            enters = was_alone & (draw.log_odds > threshold)
            coefficients[blocks[index]] = previous[index] + draw.coefficients * enters
            self.included[index] |= enters
            self._component[index, enters] = draw.component[enters]

        is_alone = is_eligible & (log_odds > thresholds[0])
        for index in alternatives:
            coefficients[blocks[index]] *= ~is_alone
            self.included[index] &= ~is_alone
        coefficients[blocks[effect]] = np.where(
            is_eligible, alone.coefficients * is_alone, previous[effect]
        )
        self.included[effect] = is_alone | ~is_eligible
        self._component[effect, is_alone] = alone.component[is_alone]
        return float(np.mean(is_alone != was_alone))

    def _sample_jointly(self, effects: list[int], chains: Ints) -> None:
        """Draw the coefficients of `effects` together in `chains`, given their components.

        One at a time, correlated effects could exchange their parts only in small steps.
        """
        columns = np.r_[tuple(self._blocks[effect] for effect in effects)]
        rank = sum(self._conditionals[effect].batch.rank for effect in effects)
        factor = np.zeros((len(chains), len(columns), rank))
        row = column = 0
        for effect in effects:
            part = self._conditionals[effect].prior_factors[self._component[effect, chains]]
            _, height, width = part.shape
            part *= self.included[effect, chains, None, None]
            factor[:, row : row + height, column : column + width] = part
            row, column = row + height, column + width

        cells = np.ix_(columns, chains)
        self.coefficients[cells] = 0
        score = self._score[columns] - (self._coupling[columns] @ self.coefficients)[:, chains]
        precision = factor.mT @ self._information[np.ix_(columns, columns)] @ factor + np.eye(rank)
        noise = np.linalg.cholesky(precision) @ self._rng.standard_normal((len(chains), rank, 1))
        weights = np.linalg.solve(precision, factor.mT @ score.T[..., None] + noise)
        self.coefficients[cells] = (factor @ weights)[..., 0].T

    def _sample_hyperparameters(self) -> None:
        """Draw the inclusion odds and the frequencies of shapes and sizes, in each chain."""
        chain_count = self.included.shape[1]
        prior_index = self._prior_index[self._first_component + self._component]
        cells = (prior_index * chain_count + np.arange(chain_count))[self.included]
        counts = np.bincount(cells, minlength=len(Shape) * len(EFFECT_SIZES) * chain_count)
        counts = counts.reshape(len(Shape), len(EFFECT_SIZES), chain_count)

        def sample_gamma(shape: Floats) -> Floats:
            return self._rng.standard_gamma(shape) + 1e-12

        log_prior = compute_log_slab_weights(
            sample_gamma(SHAPE_COUNTS[:, None] + counts.sum(axis=1)),
            sample_gamma(SIZE_COUNTS[:, None] + counts.sum(axis=0)),
        )
        included_count = self.included[: self._variable_count].sum(axis=0)
        self._inclusion_odds = sample_gamma(INCLUSION_COUNTS[0] + included_count) / sample_gamma(
            INCLUSION_COUNTS[1] + self._assessed_count - included_count
        )
        self._assessed_count = self._candidate_count
        log_prior[: Shape.INTERACTION] += np.log(self._inclusion_odds)
        self._log_prior = log_prior.reshape(-1, chain_count).astype(np.float32)


def _pad_rows(state: NDArray[Any], row_count: int) -> NDArray[Any]:
    padding = np.zeros((row_count - len(state), state.shape[1]), state.dtype)
    return np.concatenate([state, padding])
