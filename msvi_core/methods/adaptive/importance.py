"""From coefficients to importance: the standard deviation of a contribution to the log hazard."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import logit

from msvi_core.methods.adaptive.design import DesignMatrix
from msvi_core.methods.adaptive.terms import Term, TermKind, evaluate_curve
from msvi_core.methods.arrays import Floats, Ints, subsample_rows
from msvi_core.methods.ranking.curves import summarize_draws
from msvi_core.methods.ranking.encoding import VariableBatch
from msvi_core.methods.ranking.evidence import classify_log_odds
from msvi_core.methods.ranking.task import ImportanceEstimates

MAX_ROWS = 20_000
MAX_PRIOR_ODDS = 0.5
"""Evidence assumes no higher prior odds, however many of the other variables are included."""


class ImportanceDraws(NamedTuple):
    """The posterior importance of some variables or groups.

    Attributes
    ----------
    draws
        (variable, draw); 0 where the variable is excluded.
    slab_draws
        (variable, draw), conditional on the inclusion of its main effect.
    mean
        The Rao-Blackwellised posterior mean.
    log_odds
        The posterior log odds of inclusion.
    """

    draws: Floats
    slab_draws: Floats
    mean: Floats
    log_odds: Floats

    def to_estimates(self) -> ImportanceEstimates:
        """Summarise the draws. The upper limit is conditional on inclusion.

        Without that, the spike would give an interval of [0, 0], which no data can support.
        """
        _, low, high = summarize_draws(self.draws).T
        high = np.maximum.reduce([high, summarize_draws(self.slab_draws)[:, 2], self.mean])
        evidence = classify_log_odds(self.log_odds)
        return ImportanceEstimates(self.mean, np.minimum(low, self.mean), high, evidence)


class ContributionVariance:
    """The variance of the log hazard over some variables, averaged over the others and over time.

    A column of `design` is g · h · τ, where g depends on those variables, h on the others and τ on
    the period. The variance is then a quadratic form with the matrix Cov(g) ∘ E[h hᵀ] ∘ E[τ τᵀ].
    Periods are weighted by `period_fractions`. Missing indicators do not count.
    """

    def __init__(self, design: DesignMatrix, period_fractions: Floats) -> None:
        row_count = design.variables.position.shape[1]
        self._rows = subsample_rows(row_count, MAX_ROWS)
        self._design, self._variables = design, design.variables
        if len(self._rows) < row_count:
            self._variables = design.variables.select_rows(self._rows)
        is_by_period = design.profiles.shape[1] > 1
        self._profiles = design.profiles * (np.sqrt(period_fractions) if is_by_period else 1)
        self._values = {
            contrast: evaluate_curve(self._variables, contrast.variable, contrast.curve)
            for term in design.terms
            for contrast in term.contrasts
        }

    def build_form(self, members: Ints) -> tuple[Ints, Floats]:
        """Return the columns that involve the variables `members`, and the form's matrix.

        Pieces in which all of `members` are missing are left out.
        """
        design, variables = self._design, self._variables
        ones = np.ones(len(self._rows), np.float32)
        columns = np.r_[tuple(design.blocks[j] for j in members)].tolist()
        inner = [
            evaluate_curve(variables, j, np.eye(len(variables.specs[j].nodes))).T for j in members
        ]
        outer, outer_index = [ones], [0] * len(columns)
        for term, block in zip(design.terms, design.blocks[len(variables) :], strict=True):
            repeats = block.stop - block.start if term.kind is TermKind.TIME else 1
            for column, factors in enumerate(term.factor_sets * repeats, block.start):
                if inside := [self._values[c] for c in factors if c.variable in members]:
                    outside = [self._values[c] for c in factors if c.variable not in members]
                    columns.append(column)
                    inner.append(np.prod(inside, axis=0))
                    outer_index.append(len(outer))
                    outer.append(np.prod([ones, *outside], axis=0))
        weight = variables.weight * ~np.isnan(variables.position[members]).all(axis=0)
        weight = (weight / max(weight.sum(), 1e-12)).astype(np.float32)
        g, h, profiles = np.vstack(inner), np.vstack(outer), self._profiles[columns]
        g -= (g @ weight)[:, None]
        g *= np.sqrt(weight)
        form = g @ g.T
        if len(outer) > 1:
            form *= ((h * weight) @ h.T)[np.ix_(outer_index, outer_index)] * (profiles @ profiles.T)
        return np.array(columns), form

    def compute_product_sd(self, term: Term) -> float:
        """Return the standard deviation of the product of all of `term`'s contrasts."""
        return float(np.prod([self._values[c] for c in term.contrasts], axis=0).std())


def compute_sd(form: Floats, coefficients: Floats) -> Floats:
    """Return √(bᵀ `form` b) for each draw b in `coefficients` (..., coefficient, draw)."""
    variance = ((form.astype(np.float32) @ coefficients) * coefficients).sum(axis=-2)
    sd: Floats = np.sqrt(variance.clip(min=0), dtype=float)
    return sd


def sample_population_factor(batch: VariableBatch, curves: Floats, rng: Generator) -> Floats:
    """Draw the ratio of each curve's SD in the population to its SD in these stays.

    `curves` are (member, node, draw). The ratio varies most for a rare factor.
    """
    squares, fraction = curves * curves, batch.node_fraction[:, None, :].astype(np.float32)
    variance = (fraction @ squares)[:, 0].astype(float)
    kurtosis = (fraction @ (squares * squares))[:, 0] / np.maximum(variance**2, 1e-30)
    standard_error = np.sqrt(((kurtosis - 1) / batch.observed_stay_count[:, None]).clip(0, 1)) / 2
    factor: Floats = np.exp(standard_error * rng.standard_normal(standard_error.shape))
    return factor


def compute_log_odds(probability: Floats, prior_odds: float, variable_count: int = 1) -> Floats:
    """Return the log odds that any of `variable_count` variables is included.

    `probability` holds draws of that event's probability on its last axis, and `prior_odds` are
    one variable's. The prior odds of the event are capped at `MAX_PRIOR_ODDS`.
    """
    log_prior_odds = np.log(np.expm1(min(variable_count * np.log1p(prior_odds), 100)))
    excess = max(0.0, log_prior_odds - np.log(MAX_PRIOR_ODDS))
    mean = np.clip(probability.mean(axis=-1, dtype=float), 1e-12, 1 - 1e-12)
    return np.asarray(logit(mean) - excess)
