"""Score tests that propose interactions, time-varying effects and missing indicators."""

from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.random import Generator

from msvi_core.methods.adaptive.design import sample_proportionally
from msvi_core.methods.adaptive.priors import build_time_prior
from msvi_core.methods.adaptive.terms import Term, TermKind
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.methods.ranking.screening import (
    CHUNK_ROWS,
    MIN_SD,
    InteractionSearch,
    compute_log_bayes_factor,
)

EXCLUDED_WEIGHT = 0.3
"""A variable's prior weight in a term is this plus the probability of its main effect."""
# The prior expected number of terms of each kind. It is divided among the candidates.
EXPECTED_PAIRS, EXPECTED_TRIPLES = 0.7, 0.3
EXPECTED_TIME_TERMS = 0.5
EXPECTED_MISSING_TERMS = 0.5
# The most terms of each kind that one search proposes.
MAX_PAIRS, MAX_TRIPLES, MAX_TIME_TERMS, MAX_MISSING_TERMS = 6, 2, 6, 6
TREND_WEIGHT = 12.0
"""The prior odds that a number's trend changes with time, against one of its thresholds."""
MIN_SHARED_PATTERN_CORRELATION = 0.9


class TermSearch:
    """The searches of one fit.

    Parameters
    ----------
    variables
        The variables that are fitted jointly.
    candidate_count
        The number of variables before screening, among which the prior odds are divided.
    period_fractions
        Each period's fraction of the events.
    sampling_sizes
        With more than `CHUNK_ROWS` pieces, the search reads a sample drawn in proportion to these.
    rng
        The source of that sample.
    """

    def __init__(
        self,
        variables: EncodedVariables,
        candidate_count: int,
        period_fractions: Floats,
        sampling_sizes: Floats,
        rng: Generator,
    ) -> None:
        self._rows: Ints | slice = slice(None)
        self._probability = np.ones((), np.float32)
        if len(sampling_sizes) > CHUNK_ROWS:
            self._rows, self._probability = sample_proportionally(
                sampling_sizes, int(0.95 * CHUNK_ROWS), rng
            )
            variables = replace(variables, imputed=()).select_rows(self._rows)
            variables = replace(variables, weight=variables.weight / self._probability)
        self._variables, self._candidate_count = variables, candidate_count
        self._period_fractions = period_fractions
        self._interactions = InteractionSearch(variables)

    def find_terms(
        self,
        residuals: Floats,
        weights: Floats,
        inclusion: Floats,
        known_terms: list[Term],
        min_log_odds: float,
    ) -> list[Term]:
        """Return the terms, other than `known_terms`, whose log odds exceed `min_log_odds`.

        `residuals` and their variances, `weights`, are (period, piece). `inclusion` is each
        variable's probability of having a main effect.
        """
        residuals, weights = self._sample_residuals(residuals, weights)
        variable_weights = EXCLUDED_WEIGHT + inclusion
        variable_weights /= EXCLUDED_WEIGHT * self._candidate_count + inclusion.sum()
        residual, weight = residuals.sum(axis=0), weights.sum(axis=0)
        candidates = [
            *self._rank_interactions(residual, weight, variable_weights),
            *self._rank_time_terms(residuals, weights, variable_weights),
            *self._rank_missing_terms(residual, weight, known_terms, min_log_odds),
        ]
        known = {(term.kind, frozenset(term.variables)) for term in known_terms}
        return [
            term
            for term, log_odds in candidates
            if log_odds > min_log_odds and (term.kind, frozenset(term.variables)) not in known
        ]

    def _sample_residuals(self, residuals: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Reweight the sample so that a score's variance is again the sum of the weights."""
        if isinstance(self._rows, slice):
            return residuals, weights
        residuals = residuals[:, self._rows] / self._probability
        weights = weights[:, self._rows] / self._probability
        variance = weights + residuals**2 * (1 - self._probability)
        efficiency = weights.sum() / variance.sum()
        return residuals * efficiency, variance * efficiency**2

    def _rank_interactions(
        self, residual: Floats, weight: Floats, variable_weights: Floats
    ) -> list[tuple[Term, float]]:
        if len(self._variables) < 2:
            return []
        search, searched_fraction = self._interactions, variable_weights.sum()
        pairs = list(islice(search.rank_pairs(residual, weight, variable_weights), MAX_PAIRS))
        triples = search.rank_triples(pairs[:3], residual, weight, variable_weights)
        return [
            (
                Term(
                    TermKind.INTERACTION,
                    tuple(contrast.variable for contrast in product.contrasts),
                    product.contrasts,
                    product.log_prior + np.log(expected_count),
                ),
                product.log_odds,
            )
            for expected_count, products in (
                (EXPECTED_PAIRS * searched_fraction**2, pairs),
                (EXPECTED_TRIPLES * searched_fraction**3, islice(triples, MAX_TRIPLES)),
            )
            for product in products
        ]

    def _rank_time_terms(
        self, residuals: Floats, weights: Floats, variable_weights: Floats
    ) -> list[tuple[Term, float]]:
        if len(self._period_fractions) < 2:
            return []
        contrasts = self._interactions.contrasts
        score = information = np.zeros((len(contrasts), len(residuals)))
        for rows, values in self._interactions.iterate_values():
            score = score + values @ residuals[:, rows].T
            information = information + values**2 @ weights[:, rows].T
        profiles = build_time_prior(self._period_fractions).curves[0, :, len(residuals) - 1 :]
        log_factors = compute_log_bayes_factor(score @ profiles, information @ profiles**2)
        variable = np.array([contrast.variable for contrast in contrasts])
        prior = np.array([TREND_WEIGHT if contrast.is_trend else 1.0 for contrast in contrasts])
        prior *= EXPECTED_TIME_TERMS * (variable_weights / np.bincount(variable, prior))[variable]
        log_odds = np.log(prior / profiles.shape[1]) + np.logaddexp.reduce(log_factors, axis=1)
        order = np.argsort(-log_odds, kind="stable")
        best = order[np.sort(np.unique(variable[order], return_index=True)[1])]
        return [
            (
                Term(TermKind.TIME, (int(variable[k]),), (contrasts[k],), np.log(prior[k])),
                log_odds[k],
            )
            for k in best[:MAX_TIME_TERMS]
        ]

    def _rank_missing_terms(
        self, residual: Floats, weight: Floats, known_terms: list[Term], min_log_odds: float
    ) -> list[tuple[Term, float]]:
        is_missing = np.isnan(self._variables.position)
        incomplete = np.flatnonzero(is_missing.any(axis=1))
        if not len(incomplete):
            return []
        indicators = is_missing[incomplete].astype(np.float32)
        fraction, missing_weight = indicators.mean(axis=1), indicators @ weight
        sd = np.maximum(np.sqrt(fraction * (1 - fraction)), MIN_SD)
        information = missing_weight * (1 - missing_weight / weight.sum()).clip(min=0) / sd**2
        searched_fraction = len(self._variables) / self._candidate_count
        log_prior = np.log(EXPECTED_MISSING_TERMS * searched_fraction / max(len(incomplete), 3))
        log_odds = log_prior + compute_log_bayes_factor(indicators @ residual / sd, information)
        # Variables that are missing together, as in a laboratory panel, share one indicator.
        is_covered = np.zeros(len(self._variables), bool)
        for term in known_terms:
            if term.kind is TermKind.MISSING:
                is_covered[find_shared_patterns(self._variables, term.variables[0])] = True
        terms: list[tuple[Term, float]] = []
        for k in np.argsort(-log_odds, kind="stable")[: np.count_nonzero(log_odds > min_log_odds)]:
            variable = int(incomplete[k])
            if len(terms) < MAX_MISSING_TERMS and not is_covered[variable]:
                terms.append((Term(TermKind.MISSING, (variable,), (), log_prior), log_odds[k]))
                is_covered[find_shared_patterns(self._variables, variable)] = True
        return terms


def find_shared_patterns(variables: EncodedVariables, index: int) -> Ints:
    """Return the variables that are missing in nearly the same pieces as variable `index`."""
    is_missing = np.isnan(variables.position)
    counts, row_count = is_missing.sum(axis=1), is_missing.shape[1]
    covariance = is_missing[:, is_missing[index]].sum(axis=1) - counts * (counts[index] / row_count)
    variance = counts * (1 - counts / row_count)
    threshold = MIN_SHARED_PATTERN_CORRELATION * np.sqrt(variance * variance[index])
    return np.flatnonzero(covariance > threshold)
