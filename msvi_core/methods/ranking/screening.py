"""Score tests that select the variables, and the products of variables, to fit in full."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.ranking.encoding import EncodedVariables, VariableBatch

MIN_SD = 0.3
"""An indicator rarer than 10% is scaled by this SD, which bounds its prior hazard ratio."""
MIN_CURVE_SD = 0.05
"""Bounds the curves of a number that is hardly recorded, which also act on imputed values."""
SCREENING_QUANTILES = (0.05, 0.2, 0.5, 0.8, 0.95)
CONTRAST_QUANTILES = (0.25, 0.5, 0.75)
MAX_CONTRAST_LEVELS = 4
SEARCH_EFFECT_SD = 0.3
"""The prior SD of a coefficient in the Bayes factor of a score test."""
CHUNK_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Contrast:
    """A standardised function of one variable: its trend, a threshold, or one level's indicator.

    Attributes
    ----------
    variable
        The variable's index.
    curve
        The function's value at each node.
    is_trend
        Whether it is the normal score of a number.
    """

    variable: int
    curve: Floats
    is_trend: bool

    def evaluate_at(self, position: Floats) -> Floats:
        """Return the value at each of `position`, or 0 where that is missing."""
        return np.nan_to_num(np.interp(position, np.arange(len(self.curve)), self.curve))

    @property
    def origins(self) -> list[float]:
        """The candidate zero points: the mean and, for an indicator, either of its values."""
        return [0.0] if self.is_trend else [0.0, self.curve.min(), self.curve.max()]


class Product(NamedTuple):
    """A candidate interaction, with its log probability among the candidates and its log odds."""

    contrasts: tuple[Contrast, ...]
    log_prior: float
    log_odds: float

    @property
    def variables(self) -> frozenset[int]:
        """The indices of its variables."""
        return frozenset(contrast.variable for contrast in self.contrasts)


def compute_score_variance(observed: Bools | Floats, expected: Floats) -> Floats:
    """Return (N + 2E) / 3: with it, a score test matches the likelihood ratio to third order.

    With E alone, one early event in a rare subgroup would be highly significant.
    """
    return (observed + 2 * expected) / 3


def compute_log_bayes_factor(score: Floats, information: Floats) -> Floats:
    """Return the log Bayes factor of a coefficient with a N(0, `SEARCH_EFFECT_SD`²) prior."""
    shrinkage = 1 / (1 + SEARCH_EFFECT_SD**2 * information)
    log_factor: Floats = (score**2 * SEARCH_EFFECT_SD**2 * shrinkage + np.log(shrinkage)) / 2
    return log_factor


def compute_normal_scores(batch: VariableBatch) -> Floats:
    """Return each node's standardised normal score, as (member, node, 1)."""
    min_sd = MIN_CURVE_SD if batch.kind == "number" else 1e-3
    return batch.standardize_curves(ndtri(batch.midrank)[..., None], min_sd)


def build_contrast_curves(
    batch: VariableBatch, quantiles: tuple[float, ...], max_levels: int
) -> Floats:
    """Build standardised curves as (member, node, curve).

    A number gets its trend, then a threshold at each of `quantiles`. A category gets the
    indicators of its `max_levels` most frequent levels.
    """
    if batch.kind == "number":
        steps = (batch.midrank[..., None] > np.array(quantiles)).astype(float)
        return np.concatenate(
            [compute_normal_scores(batch), batch.standardize_curves(steps, MIN_SD)], axis=2
        )
    levels = np.array([[1]])
    if batch.node_count > 2:
        levels = np.argsort(-batch.node_fraction, kind="stable")[:, :max_levels]
    indicators = np.arange(batch.node_count)[:, None] == levels[:, None, :]
    return batch.standardize_curves(indicators.astype(float), MIN_SD)


def select_top_variables(
    variables: EncodedVariables, residual: Floats, variance: Floats, count: int
) -> Ints:
    """Return the ascending indices of the `count` variables with the largest score statistics.

    `residual` and `variance` hold each piece's residual and the variance of that residual.
    """
    if len(variables) <= count:
        return np.arange(len(variables))
    statistics = np.empty(len(variables))
    for batch in variables.batches:
        curves = build_contrast_curves(batch, SCREENING_QUANTILES, batch.node_count)
        score = (batch.compute_moments(residual)[0][..., None] * curves).sum(axis=1)
        information = ((batch.compute_moments(variance)[1] @ curves) * curves).sum(axis=1)
        chi_square = (score**2 / (information + 1e-9)).max(axis=1)
        statistics[batch.members] = chi_square - np.log(curves.shape[2])
    return np.sort(np.argsort(-statistics, kind="stable")[:count])


class InteractionSearch:
    """Score tests of every product of two contrasts, and of a third within the best subgroups.

    Parameters
    ----------
    variables
        The variables whose contrasts are multiplied.
    trends
        Whether a number's trend is a contrast, besides its thresholds.
    """

    def __init__(self, variables: EncodedVariables, trends: bool = True) -> None:
        self._row_count = variables.position.shape[1]
        self._batch_curves = []
        self._first_chunk: Floats | None = None
        self.contrasts: list[Contrast] = []
        for batch in variables.batches:
            curves = build_contrast_curves(batch, CONTRAST_QUANTILES, MAX_CONTRAST_LEVELS)
            is_number = batch.kind == "number"
            curves = curves[..., int(is_number and not trends) :]
            self._batch_curves.append((batch, curves))
            self.contrasts += [
                Contrast(int(variable), curve, is_number and trends and index == 0)
                for variable, member_curves in zip(batch.members, curves, strict=True)
                for index, curve in enumerate(member_curves.T)
            ]
        self._variable_of = np.array([contrast.variable for contrast in self.contrasts])

    def rank_pairs(
        self, residual: Floats, variance: Floats, variable_weights: Floats
    ) -> Iterator[Product]:
        """Yield the best product of each pair of variables, in descending order of log odds.

        `residual` and `variance` are by piece. The prior probability of a pair is proportional to
        the product of its `variable_weights`.
        """
        score = information = np.zeros((len(self.contrasts),) * 2)
        for rows, values in self.iterate_values():
            score = score + (values * residual[rows].astype(np.float32)) @ values.T
            squares = values**2 * np.sqrt(variance[rows], dtype=np.float32)
            information = information + squares @ squares.T
        weights = self._compute_contrast_weights(variable_weights)
        first, second = np.nonzero(self._variable_of[:, None] < self._variable_of)
        prior = weights[first] * weights[second]
        log_prior = np.log(prior / prior.sum())
        log_odds = log_prior + compute_log_bayes_factor(
            score[first, second], information[first, second]
        )
        yield from _deduplicate_products(
            Product(
                (self.contrasts[first[k]], self.contrasts[second[k]]), log_prior[k], log_odds[k]
            )
            for k in np.argsort(-log_odds, kind="stable")
        )

    def rank_triples(
        self, pairs: list[Product], residual: Floats, variance: Floats, variable_weights: Floats
    ) -> Iterator[Product]:
        """Yield products of a subgroup of one of `pairs` and a third contrast, best first.

        The other parameters are those of `rank_pairs`.
        """
        get_index = self.contrasts.index
        subgroups = [
            (pair, get_index(pair.contrasts[0]), get_index(pair.contrasts[1]), origin_a, origin_b)
            for pair in pairs
            for origin_a in pair.contrasts[0].origins
            for origin_b in pair.contrasts[1].origins
        ]
        singles = sorted({index for _, a, b, _, _ in subgroups for index in (a, b)})
        score = information = np.zeros((len(subgroups) + len(singles), len(self.contrasts)))
        for rows, values in self.iterate_values():
            products = [(values[a] - x) * (values[b] - y) for _, a, b, x, y in subgroups]
            factors = np.vstack([*products, values[singles]])
            score = score + (factors * residual[rows]).astype(np.float32) @ values.T
            squares = (factors**2 * variance[rows]).astype(np.float32)
            information = information + squares @ values.T**2
        log_weights = np.log(self._compute_contrast_weights(variable_weights))
        log_prior = np.array([[pair.log_prior] for pair, *_ in subgroups]) + log_weights
        triple_factors, pair_factors = np.split(
            compute_log_bayes_factor(score, information), [len(subgroups)]
        )
        # A two-way interaction is also seen within any subgroup. A triple is kept only if it
        # exceeds that pair's Bayes factor by the prior cost of choosing the subgroup.
        for log_factors, (_, a, b, x, y) in zip(triple_factors, subgroups, strict=True):
            for kept, subgroup, origin in ((a, b, y), (b, a, x)):
                is_pair = log_factors + log_weights[subgroup] < pair_factors[singles.index(kept)]
                log_factors[is_pair & (origin != 0)] = -np.inf
        log_odds = log_prior + triple_factors
        triples = (
            Product(
                (*subgroups[row][0].contrasts, self.contrasts[k]),
                log_prior[row, k],
                log_odds[row, k],
            )
            for flat_index in np.argsort(-log_odds, axis=None, kind="stable")
            for row, k in [divmod(flat_index, len(self.contrasts))]
        )
        yield from _deduplicate_products(triple for triple in triples if len(triple.variables) == 3)

    def iterate_values(self) -> Iterator[tuple[slice, Floats]]:
        """Yield chunks of rows with every contrast's values, as (contrast, row)."""
        for start in range(0, self._row_count, CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            if start or self._first_chunk is None:
                parts = [
                    batch.evaluate_curves(curves, rows) for batch, curves in self._batch_curves
                ]
                values = np.concatenate([part.reshape(-1, part.shape[2]) for part in parts])
            else:
                values = self._first_chunk
            if not start:
                self._first_chunk = values
            yield rows, values

    def _compute_contrast_weights(self, variable_weights: Floats) -> Floats:
        """Divide each variable's normalised weight equally among its contrasts."""
        fractions = variable_weights / variable_weights.sum() / np.bincount(self._variable_of)
        weights: Floats = fractions[self._variable_of]
        return weights


def _deduplicate_products(products: Iterator[Product]) -> Iterator[Product]:
    """Yield the first product of each set of variables."""
    seen = set()
    for product in products:
        if product.variables not in seen:
            seen.add(product.variables)
            yield product
