"""The conditional distribution of one variable's missing values."""

from dataclasses import dataclass, replace

import numpy as np

from msvi_core.methods.arrays import Bools, Floats, Ints

_MIN_PROBABILITY_RATIO = 0.01


@dataclass(frozen=True, eq=False)
class ImputedCells:
    """A distribution over one variable's nodes, for each row in which it is missing.

    Attributes
    ----------
    row_indices
        The rows in which the variable is missing, ascending.
    mean, variance
        (missing row, column): the conditional moments of the variable's latent columns, given the
        row's observed variables. Marginally they are 0 and 1.
    node_scores
        (node, column): the latent columns' values at each node.
    node_fraction
        The marginal probability of each node.
    is_number
        Whether the nodes are three or more ordered values, with one latent column.
    """

    row_indices: Ints
    mean: Floats
    variance: Floats
    node_scores: Floats
    node_fraction: Floats
    is_number: bool

    def compute_probabilities(self) -> Floats:
        """Return the probability of each node, as (missing row, node).

        For a number, it is the marginal probability times the ratio of the conditional to the
        marginal normal density. For levels it is the best linear predictor of each indicator,
        which does not assume that the other variables are normal.
        """
        scores = self.node_scores.T.astype(np.float32)
        if self.is_number:
            precision = 1 / self.variance
            log_ratio = (self.mean * precision) * scores - (precision - 1) * (scores**2 / 2)
            log_ratio -= log_ratio.max(axis=1, keepdims=True)
            ratio = np.exp(np.maximum(log_ratio, -40))  # Subnormal numbers are slow.
        else:
            ratio = np.maximum(1 + self.mean @ scores, _MIN_PROBABILITY_RATIO)
        weight = ratio * np.maximum(self.node_fraction, 1e-9).astype(np.float32)
        probabilities: Floats = weight / weight.sum(axis=1, keepdims=True)
        return probabilities

    def select_nodes(self, uniform_draws: Floats) -> Ints:
        """Return each missing row's node at the quantile `uniform_draws` of its distribution."""
        cumulative = self.compute_probabilities().cumsum(axis=1)[:, :-1]
        return np.asarray((cumulative < uniform_draws[:, None]).sum(axis=1))

    def select_rows(self, row_indices: Ints, is_missing: Bools) -> "ImputedCells | None":
        """Return the cells among `row_indices`, renumbered to match; None if there are none.

        `is_missing` says in which of those rows the variable is missing.
        """
        selected = np.flatnonzero(is_missing)
        if not len(selected):
            return None
        cells = self.row_indices.searchsorted(row_indices[selected])
        return replace(
            self, row_indices=selected, mean=self.mean[cells], variance=self.variance[cells]
        )
