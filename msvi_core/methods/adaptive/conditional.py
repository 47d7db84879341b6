"""One effect's posterior given all the others: a Gaussian mixture over forms and sizes."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from msvi_core.methods.adaptive.priors import EFFECT_SIZES, ShapePrior
from msvi_core.methods.arrays import Floats, Ints

_MAX_EXPONENT = 60
"""Smaller log weights are exponentiated as they are, which saves three passes over them."""


class SlabDraw(NamedTuple):
    """An effect conditional on its inclusion, in each chain.

    Attributes
    ----------
    coefficients
        (coefficient, chain).
    component
        The index of its size and form.
    log_odds
        The conditional posterior log odds of inclusion.
    """

    coefficients: Floats
    component: Ints
    log_odds: Floats


@dataclass(frozen=True)
class ConditionalBatch:
    """The parts of some effects' conditional posteriors that do not depend on the score.

    Components are ordered by size and then by form.

    Attributes
    ----------
    curves
        (member, coefficient, curve), rotated within each form to make their weights independent.
    variance
        (member, size, curve): the posterior variance of each weight, in its own form.
    log_weight
        (member, size, form): the log Bayes factor at a score of 0, plus the form's log weight.
    prior_index
        Each component's index in a flattened (shape, size) table.
    form, index_in_form
        Each curve's form, and its index among that form's curves.
    """

    curves: Floats
    variance: Floats
    log_weight: Floats
    prior_index: Ints
    form: Ints
    index_in_form: Ints

    @classmethod
    def from_prior(cls, prior: ShapePrior, information: Floats) -> "ConditionalBatch":
        """Combine `prior` with `information`, given as (member, coefficient, coefficient)."""
        curves, form = prior.curves.copy(), prior.form
        for joint_form in np.flatnonzero(np.bincount(form) > 1):
            joint = curves[..., form == joint_form]
            curves[..., form == joint_form] = (
                joint @ np.linalg.eigh(joint.mT @ information @ joint)[1]
            )
        precision = ((information @ curves) * curves).sum(axis=1).clip(min=0).astype(np.float32)
        prior_variance = (EFFECT_SIZES[:, None] ** 2).astype(np.float32)
        shrinkage = 1 / (1 + prior_variance * precision[:, None, :])
        log_weight = np.log(shrinkage) @ _build_form_indicator(form) / 2
        size_count = len(EFFECT_SIZES)
        return cls(
            curves=curves.astype(np.float32),
            variance=shrinkage * prior_variance,
            log_weight=(log_weight + prior.log_weight[:, None, :]).astype(np.float32),
            prior_index=(prior.shape * size_count + np.arange(size_count)[:, None]).ravel(),
            form=form,
            index_in_form=np.arange(len(form)) - np.searchsorted(form, form),
        )

    @cached_property
    def rank(self) -> int:
        """The largest number of curves in a form."""
        return int(self.index_in_form.max()) + 1

    def list_members(self) -> list["ConditionalPosterior"]:
        """Return each member's posterior."""
        member_count, curve_count = len(self.curves), len(self.form)
        matrices = np.zeros((*self.log_weight.shape, curve_count + 1), np.float32)
        matrices[..., self.form, np.arange(curve_count)] = self.variance / 2
        matrices[..., -1] = self.log_weight
        matrices = matrices.reshape(member_count, -1, curve_count + 1)
        members = zip(self.curves, matrices, self._build_sd_table(), strict=True)
        return [ConditionalPosterior(self, *arrays) for arrays in members]

    def compute_log_weights(self, score: Floats, log_prior: Floats) -> Floats:
        """Return every member's posterior log odds of each component, as (member, component).

        `score` is (member, coefficient), and `log_prior` is by shape and size.
        """
        projected = score[:, None, :].astype(np.float32) @ self.curves
        gain = (self.variance * (projected**2 / 2)) @ _build_form_indicator(self.form)
        log_factor = (gain + self.log_weight).reshape(len(score), -1)
        log_weights: Floats = log_factor + log_prior[self.prior_index]
        return log_weights

    def sample_members(
        self, score: Floats, log_weights: Floats, draw_count: int, rng: Generator
    ) -> Floats:
        """Draw every member's effect given its inclusion, as (member, coefficient, draw).

        `log_weights` come from `compute_log_weights(score, ...)`. The draws are a Latin hypercube
        sample, which gives precise quantiles.
        """
        quantiles = (np.arange(draw_count) + 0.5) / draw_count
        cumulative = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
        component = np.array([row.searchsorted(quantiles * row[-1]) for row in cumulative])
        noise = rng.permuted(np.tile(ndtri(quantiles).astype(np.float32), (self.rank, 1)), axis=1)
        sd = self._build_sd_table()[np.arange(len(score))[:, None], component]
        weights = sd * (score[:, None, :].astype(np.float32) @ self.curves)
        weights += noise[self.index_in_form].T.copy()
        weights *= sd
        draws: Floats = (self.curves @ weights.mT).take(rng.permutation(draw_count), axis=2)
        return draws

    def _build_sd_table(self) -> Floats:
        """Return each weight's SD as (member, component, curve); 0 outside the component."""
        table = np.zeros((*self.log_weight.shape, len(self.form)), np.float32)
        table[..., self.form, np.arange(len(self.form))] = np.sqrt(self.variance)
        return table.reshape(len(table), -1, len(self.form))


@dataclass(frozen=True)
class ConditionalPosterior:
    """One member of `batch`, in the form that a Gibbs update needs.

    Attributes
    ----------
    curves
        (coefficient, curve).
    log_weight_matrix
        Maps the curves' squared scores, followed by a 1, to the components' log weights.
    sd
        (component, curve): the posterior SD of each weight; 0 outside the component.
    """

    batch: ConditionalBatch
    curves: Floats
    log_weight_matrix: Floats
    sd: Floats

    @cached_property
    def prior_factors(self) -> Floats:
        """(component, coefficient, rank): F with the prior covariance F Fᵀ."""
        batch = self.batch
        forms = np.zeros((batch.form[-1] + 1, len(self.curves), batch.rank))
        forms[batch.form, :, batch.index_in_form] = self.curves.T
        factors: Floats = np.multiply.outer(EFFECT_SIZES, forms).reshape(-1, *forms.shape[1:])
        return factors

    def sample_slab(self, score: Floats, log_prior: Floats, rng: Generator) -> SlabDraw:
        """Draw the effect in each chain.

        Parameters
        ----------
        score
            (coefficient, chain): the gradient of the log likelihood where this effect is zero.
        log_prior
            (shape × size, chain): the log prior odds of each against exclusion.
        rng
            The source of the draws.
        """
        # Calls dominate the time here, and methods cost less than NumPy's functions or `@`.
        batch, chain_count = self.batch, score.shape[1]
        projected = self.curves.T.dot(score)
        squares = np.empty((len(projected) + 1, chain_count), np.float32)
        np.square(projected, out=squares[:-1])
        squares[-1] = 1
        weight = self.log_weight_matrix.dot(squares)
        weight += log_prior.take(batch.prior_index, axis=0)
        peak: Floats | float = 0.0
        if weight.item(weight.argmax()) > _MAX_EXPONENT:
            peak = weight.max(axis=0)
            weight -= peak
            np.maximum(weight, -_MAX_EXPONENT, out=weight)  # Subnormal numbers are slow.
        component, total = _sample_components(np.exp(weight, out=weight), rng)

        sd = self.sd.take(component, axis=0).T.copy()
        noise = rng.standard_normal((batch.rank, chain_count), np.float32)
        projected *= sd
        projected += noise if len(noise) == 1 else noise.take(batch.index_in_form, axis=0)
        projected *= sd
        return SlabDraw(self.curves.dot(projected), component, np.log(total) + peak)


def _build_form_indicator(form: Ints) -> Floats:
    """Return the (curve, form) matrix that sums over each form's curves."""
    indicator: Floats = (form[:, None] == np.arange(form[-1] + 1)).astype(np.float32)
    return indicator


def _sample_components(weight: Floats, rng: Generator) -> tuple[Ints, Floats]:
    """Draw a row of each column of `weight`, and return the columns' totals too.

    The size is drawn first and then the form, since a long cumulative sum is slow.
    """
    size_count, chain_count = len(EFFECT_SIZES), weight.shape[1]
    uniform_draws = rng.random((2, chain_count), np.float32)
    form_count = len(weight) // size_count
    cumulative = _get_summing_matrix(size_count, form_count).dot(weight)
    total = cumulative[-1]
    size = (cumulative >= total * uniform_draws[0]).argmax(axis=0)
    if form_count == 1:
        return size, total
    in_size = weight.reshape(size_count, form_count, -1)[size, :, np.arange(chain_count)]
    by_form = _get_summing_matrix(form_count, 1).dot(in_size.T)
    form = (by_form >= by_form[-1] * uniform_draws[1]).argmax(axis=0)
    return size * form_count + form, total


@cache
def _get_summing_matrix(block_count: int, block_size: int) -> Floats:
    """Return the matrix that gives the cumulative sums of consecutive blocks of rows."""
    return np.tri(block_count, dtype=np.float32).repeat(block_size, axis=1)
