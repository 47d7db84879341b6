"""The design matrix of the additive model, and the score and information of its coefficients."""

from functools import cached_property
from itertools import pairwise
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from msvi_core.methods.adaptive.terms import Term, TermKind
from msvi_core.methods.arrays import Floats, Ints, subsample_rows
from msvi_core.methods.ranking.encoding import EncodedVariables, compute_interpolation_weights

MIN_INFORMATION_ROWS = 8000
INFORMATION_ROWS_PER_VARIABLE = 120
"""The information of a larger risk set is estimated from an importance sample of its pieces."""
RELATIVE_JITTER = 1e-5
"""Keeps a large information positive definite despite float32 sums over collinear columns."""
CHUNK_CELLS = 200_000

_node_matrices: WeakKeyDictionary[EncodedVariables, csr_array] = WeakKeyDictionary()
_node_matrix_lock = Lock()


class DesignMatrix:
    """A column for each node of each variable, followed by the columns of the terms.

    A recorded value is spread over its two nearest nodes, and a missing one over all nodes by its
    imputed probabilities.

    Parameters
    ----------
    variables
        The imputed variables.
    period_count
        The number of coefficients of a time-varying term.

    Attributes
    ----------
    blocks
        The columns of each effect: the variables, then `terms`.
    profiles
        (column, period): 1 where the column acts. It has one period if no term varies with time.
    """

    def __init__(self, variables: EncodedVariables, period_count: int) -> None:
        self.variables, self._period_count = variables, period_count
        self.terms: list[Term] = []
        node_counts = np.array([len(spec.nodes) for spec in variables.specs])
        self.blocks = [slice(*ends) for ends in pairwise(np.cumsum([0, *node_counts]).tolist())]
        self.main_width = self.width = self.blocks[-1].stop
        self._recorded = _get_shared_node_matrix(variables)
        self._imputed = [
            (block, cells.row_indices, cells.compute_probabilities())
            for block, cells in zip(self.blocks, variables.imputed, strict=False)
            if cells is not None
        ]
        self._column_weights = np.repeat(1 / node_counts, node_counts)
        self._products = np.empty((0, variables.position.shape[1]), np.float32)
        # Each column's index among the node columns followed by the products.
        self._source = np.arange(self.width)
        self._period = np.full(self.width, -1)
        self.profiles = np.ones((self.width, 1))

    def add_terms(self, terms: list[Term]) -> None:
        """Append the columns of `terms`."""
        for term in terms:
            products = term.evaluate_products(self.variables)
            source = self.main_width + len(self._products) + np.arange(len(products))
            period = np.full(len(products), -1)
            if term.kind is TermKind.TIME:
                source, period = source.repeat(self._period_count), np.arange(self._period_count)
            self._products = np.vstack([self._products, products])
            self._source = np.append(self._source, source)
            self._period = np.append(self._period, period)
            self.blocks.append(slice(self.width, len(self._source)))
            self.width = len(self._source)
            self.terms.append(term)
        period = self._period[:, None]
        self.profiles = 1.0 * ((period < 0) | (period == np.arange(max(period.max() + 1, 1))))

    def compute_log_ratio(self, coefficients: Floats) -> Floats:
        """Return the log hazard ratios as (period or 1, piece)."""
        log_ratio = self._evaluate_nodes(coefficients[: self.main_width])[None]
        if self.terms:
            columns = slice(self.main_width, None)
            by_product = np.zeros((len(self._products), self.profiles.shape[1]), np.float32)
            by_column = coefficients[columns, None] * self.profiles[columns]
            np.add.at(by_product, self._source[columns] - self.main_width, by_column)
            log_ratio = log_ratio + by_product.T @ self._products
        return log_ratio.astype(float)

    def compute_imputation_variance(self, coefficients: Floats) -> Floats | None:
        """Return each piece's variance of the main effects over its missing values, if any."""
        if not self._imputed:
            return None
        variance = np.zeros(self._products.shape[1])
        powers = np.stack([coefficients, coefficients**2], axis=1).astype(np.float32)
        for block, rows, probabilities in self._imputed:
            mean, mean_square = (probabilities @ powers[block]).T
            variance[rows] += mean_square - mean**2
        return variance

    def compute_score(self, residuals: Floats) -> Floats:
        """Return the gradient of the log likelihood, given `residuals` as (period or 1, piece)."""
        residuals = residuals.astype(np.float32)
        by_product = (self._products @ residuals.T)[
            self._source[self.main_width :] - self.main_width
        ]
        by_column = (by_product * self.profiles[self.main_width :]).sum(axis=1)
        return np.concatenate([self._sum_nodes(residuals.sum(axis=0)), by_column], dtype=float)

    def compute_information(self, weights: Floats, stratum: Ints, rng: Generator) -> Floats:
        """Return the information, less what a baseline for each stratum and period absorbs.

        `weights` are the curvature weights as (period, piece), and `stratum` is by piece.
        """
        sample_size = max(MIN_INFORMATION_ROWS, INFORMATION_ROWS_PER_VARIABLE * len(self.variables))
        if weights.shape[1] <= 1.5 * sample_size:
            return self._sum_information(self._dense_nodes, self._products, weights, stratum)
        node_totals = self._sum_nodes(weights.sum(axis=0))
        rows, probability = self._sample_rows(weights, node_totals, sample_size, rng)
        nodes, weights = self._build_dense_nodes(rows), weights[:, rows] / probability
        information = self._sum_information(nodes, self._products[:, rows], weights, stratum[rows])
        # Calibration to the exact totals removes the sampling error of rare levels.
        scale, sampled_totals = np.ones(self.width), weights.sum(axis=0) @ nodes
        scale[: self.main_width] = np.sqrt((node_totals + 1e-3) / (sampled_totals + 1e-3))
        information *= np.outer(scale, scale)
        information[np.diag_indices(self.width)] *= 1 + RELATIVE_JITTER
        return information

    def compute_term_correlation(self) -> Floats:
        """Return the correlation between the terms, each represented by its full product."""
        last_columns = [block.stop - 1 for block in self.blocks[len(self.variables) :]]
        rows = subsample_rows(self._products.shape[1], MIN_INFORMATION_ROWS)
        values = self._products[np.ix_(self._source[last_columns] - self.main_width, rows)]
        values -= values.mean(axis=1, keepdims=True)
        values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-9
        correlation: Floats = values @ values.T
        return correlation

    def _sum_information(
        self, nodes: Floats, products: Floats, weights: Floats, stratum: Ints
    ) -> Floats:
        matrix = np.hstack([nodes, products.T]) if self.terms else nodes
        gram, cell_sums, cell_weights = compute_weighted_moments(matrix, weights, stratum)
        if self.terms:
            gram = gram.take(self._source, axis=0).take(self._source, axis=1)
            cell_sums = cell_sums[..., self._source] * self.profiles.T
            for first in np.flatnonzero(self._period == 0):
                columns = slice(first, first + self._period_count)
                by_period = (weights * matrix[:, self._source[first]]) @ matrix
                gram[columns] = by_period[:, self._source] * self.profiles.T
                gram[:, columns] = gram[columns].T
        return remove_baseline(gram, cell_sums, cell_weights)

    def _build_dense_nodes(self, rows: Ints) -> Floats:
        """Return the node columns at the ascending `rows`, as float32 (row, column)."""
        matrix: Floats = self._recorded[rows].toarray()
        row_index = np.full(self._products.shape[1], -1)
        row_index[rows] = np.arange(len(rows))
        for block, missing_rows, probabilities in self._imputed:
            target = row_index[missing_rows]
            matrix[target[target >= 0], block] = probabilities[target >= 0]
        return matrix

    @cached_property
    def _dense_nodes(self) -> Floats:
        return self._build_dense_nodes(np.arange(self._products.shape[1]))

    def _evaluate_nodes(self, coefficients: Floats) -> Floats:
        coefficients = coefficients.astype(np.float32)
        values: Floats = self._recorded @ coefficients
        for block, rows, probabilities in self._imputed:
            values[rows] += probabilities @ coefficients[block]
        return values

    def _sum_nodes(self, weights: Floats) -> Floats:
        totals: Floats = self._recorded.T @ weights
        for block, rows, probabilities in self._imputed:
            totals[block] += weights[rows] @ probabilities
        return totals

    def _sample_rows(
        self, weights: Floats, node_totals: Floats, sample_size: int, rng: Generator
    ) -> tuple[Ints, Floats]:
        """Sample pieces by weight and leverage, so that every rare level is represented."""
        piece_weights, squares = weights.sum(axis=0), self._products**2
        leverage = self._evaluate_nodes(self._column_weights / (node_totals + 1e-3))
        leverage += (0.3 / (squares @ piece_weights + 1e-3)) @ squares
        return sample_proportionally(piece_weights * leverage, sample_size, rng)


def sample_proportionally(sizes: Floats, sample_size: int, rng: Generator) -> tuple[Ints, Floats]:
    """Draw about `sample_size` rows with probabilities proportional to `sizes`, capped at 1.

    Returns the ascending rows and their inclusion probabilities.
    """
    probability = sizes * np.float32(sample_size / sizes.sum(dtype=float))
    for _ in range(3):  # Redistribute the probability that the cap removes.
        probability *= sample_size / np.minimum(probability, 1).sum(dtype=float)
    rows = np.flatnonzero(rng.random(len(sizes)) < probability)
    return rows, np.minimum(probability[rows], 1).astype(np.float32)


def build_node_matrix(variables: EncodedVariables, members: Ints) -> csr_array:
    """Return the sparse (piece, node) interpolation weights of `members`; 0 where missing."""
    specs = [variables.specs[index] for index in members]
    node_counts = np.array([len(spec.nodes) for spec in specs])
    offsets = (np.cumsum(node_counts) - node_counts).astype(np.int32)[:, None]
    # Any other position is a whole number, and needs one entry instead of two.
    is_number = np.array([spec.kind == "number" for spec in specs])
    numbers, others = np.flatnonzero(is_number), np.flatnonzero(~is_number)
    row_count, entry_count = variables.position.shape[1], len(specs) + len(numbers)
    columns = np.empty((row_count, entry_count), np.int32)
    values = np.empty((row_count, entry_count), np.float32)
    chunk_rows = max(CHUNK_CELLS // entry_count, 1)
    for start in range(0, row_count, chunk_rows):
        rows = slice(start, start + chunk_rows)
        lower, lower_weight, upper_weight = compute_interpolation_weights(
            variables.position[members[numbers], rows], node_counts[numbers, None]
        )
        lower = lower.astype(np.int32) + offsets[numbers]
        level = variables.position[members[others], rows]
        node = np.fmax(level, 0).astype(np.int32) + offsets[others]
        columns[rows] = np.vstack([lower, lower + 1, node]).T
        values[rows] = np.vstack([lower_weight, upper_weight, ~np.isnan(level)]).T
    row_starts = np.arange(0, values.size + 1, entry_count, dtype=np.int32)
    return csr_array(
        (values.ravel(), columns.ravel(), row_starts), (row_count, int(node_counts.sum()))
    )


def _get_shared_node_matrix(variables: EncodedVariables) -> csr_array:
    """Return the matrix of all `variables`, built once for the transitions out of their state."""
    with _node_matrix_lock:
        if variables not in _node_matrices:
            _node_matrices[variables] = build_node_matrix(variables, np.arange(len(variables)))
        return _node_matrices[variables]


def compute_weighted_moments(
    matrix: Floats, weights: Floats, stratum: Ints
) -> tuple[Floats, Floats, Floats]:
    """Return XᵀWX, and the sums of WX and of W by stratum code and period.

    `matrix` is (piece, column) and `weights` is (period, piece).
    """
    weighted = matrix * np.sqrt(weights.sum(axis=0))[:, None]
    cell_sums = np.zeros((stratum.max() + 1, len(weights), matrix.shape[1]))
    cell_weights = np.zeros(cell_sums.shape[:2])
    for code, rows in split_strata(stratum):
        cell_sums[code] = weights[:, rows] @ matrix[rows]
        cell_weights[code] = weights[:, rows].sum(axis=1, dtype=float)
    return weighted.T @ weighted, cell_sums, cell_weights


def remove_baseline(gram: Floats, cell_sums: Floats, cell_weights: Floats) -> Floats:
    """Subtract from `gram` what an intercept for each cell explains."""
    means = cell_sums / np.maximum(cell_weights, 1e-9)[..., None]
    information: Floats = np.tensordot(cell_sums, -means, axes=([0, 1], [0, 1]))
    information += gram
    return information


def split_strata(stratum: Ints) -> list[tuple[int, Ints | slice]]:
    """Return each stratum code that occurs, with its rows."""
    codes = np.flatnonzero(np.bincount(stratum)).tolist()
    if len(codes) == 1:
        return [(codes[0], slice(None))]
    return [(code, np.flatnonzero(stratum == code)) for code in codes]
