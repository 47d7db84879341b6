"""A multivariate normal model of standardised columns with missing values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from msvi_core.methods.arrays import Bools, Floats, Ints, sum_by_index
from msvi_core.methods.ranking.groups import compute_pairwise_correlation

MAX_EM_ITERATIONS = 4
EM_TOLERANCE = 0.01
MIN_RIDGE = 0.005
MIN_VARIANCE = 0.02
MAX_CHUNK_CELLS = 5_000_000


@dataclass(frozen=True, eq=False)
class ConditionalNormal:
    """Predicts each row's missing columns from its observed ones.

    Methods take `values` as (row, column), with any finite number where `is_missing` is true.

    Attributes
    ----------
    mean
        Each column's mean over all rows, which differs from 0 if values are missing selectively.
    correlation
        The positive definite correlation matrix.
    observed_count
        The number of training observations of each column.
    """

    mean: Floats
    correlation: Floats
    observed_count: Floats

    @classmethod
    def fit(cls, values: Floats, is_missing: Bools) -> "ConditionalNormal":
        """Estimate the model by EM, starting from the pairwise correlations."""
        row_count, column_count = values.shape
        ridge = float(np.clip(column_count / row_count / 2, MIN_RIDGE, 0.5))
        observed = (~is_missing).T.astype(np.float32)
        pairwise, _ = compute_pairwise_correlation(
            values.T * observed, observed, np.arange(column_count)
        )
        counts = observed.sum(axis=1, dtype=float)
        model = cls(np.zeros(column_count), _regularize_correlation(pairwise, ridge), counts)
        for _ in range(MAX_EM_ITERATIONS if is_missing.any() else 0):
            mean, covariance = model._estimate_moments(values, is_missing)
            previous, model = model, cls(mean, _regularize_correlation(covariance, ridge), counts)
            if abs(model.correlation - previous.correlation).max() < EM_TOLERANCE:
                break
        return model

    def predict(self, values: Floats, is_missing: Bools) -> tuple[Floats, Floats]:
        """Return the conditional mean and variance as (row, column); valid where missing.

        Each regression is shrunk by its adjusted over its unadjusted R², so that predictors which
        explain no more than chance leave the marginal distribution.
        """
        deviation, variance, _ = self._solve_rows(
            self._compute_gradient(values, is_missing), is_missing
        )
        explained = np.maximum(1 - variance, 1e-6)
        predictor_count = np.count_nonzero(~is_missing, axis=1)[:, None]
        residual_df = np.maximum(self.observed_count - predictor_count, 1e-3)
        shrinkage = np.maximum(1 - predictor_count * variance / (residual_df * explained), 0)
        mean = self.mean + shrinkage * deviation
        variance = np.maximum(1 - shrinkage**2 * explained, MIN_VARIANCE)
        return mean.astype(np.float32), variance.astype(np.float32)

    def draw_residuals(self, is_missing: Bools, rng: Generator) -> Floats:
        """Return standard normal draws with each row's conditional correlation, where missing."""
        noise = rng.standard_normal(is_missing.shape) @ np.linalg.cholesky(self._precision).T
        residual, variance, _ = self._solve_rows(noise, is_missing)
        standardized: Floats = residual / np.sqrt(variance)
        return standardized

    def sum_covariances(self, slopes: Floats, is_missing: Bools) -> Floats:
        """Return each row's Σ bⱼ bₖ Cov(j, k) over its missing columns j ≠ k; b are `slopes`."""
        product, variance, _ = self._solve_rows(slopes * is_missing, is_missing)
        total: Floats = (product - variance * is_missing * slopes) @ slopes
        return total

    @cached_property
    def _precision(self) -> Floats:
        return np.linalg.inv(self.correlation)

    def _compute_gradient(self, values: Floats, is_missing: Bools) -> Floats:
        """Return the log density's gradient with the missing values set to their means."""
        gradient: Floats = np.where(is_missing, 0, self.mean - values) @ self._precision
        return gradient

    def _estimate_moments(self, values: Floats, is_missing: Bools) -> tuple[Floats, Floats]:
        """Return the mean and covariance after one EM step."""
        gradient = self._compute_gradient(values, is_missing)
        deviation, _, covariance_sum = self._solve_rows(gradient, is_missing)
        filled = np.where(is_missing, self.mean + deviation, values)
        mean = filled.mean(axis=0)
        filled -= mean
        return mean, (filled.T @ filled + covariance_sum) / len(filled)

    def _solve_rows(self, gradient: Floats, is_missing: Bools) -> tuple[Floats, Floats, Floats]:
        """Multiply each row's `gradient` by the conditional covariance of its missing columns.

        Returns the products, the covariances' diagonals and the sum of the covariances.
        """
        column_count = is_missing.shape[1]
        product, variance = np.zeros(is_missing.shape), np.ones(is_missing.shape)
        covariance_sum = np.zeros(column_count**2)
        for rows, pattern, columns in _iter_missing_patterns(is_missing):
            pairs = columns[:, :, None] * column_count + columns[:, None, :]
            covariance = np.linalg.inv(self._precision.take(pairs))
            cells = rows[:, None], columns[pattern]
            product[cells] = np.einsum("rij,rj->ri", covariance[pattern], gradient[cells])
            variance[cells] = covariance.diagonal(axis1=1, axis2=2)[pattern]
            covariance *= np.bincount(pattern)[:, None, None]
            covariance_sum += sum_by_index(pairs.ravel(), covariance.ravel(), column_count**2)
        return product, variance, covariance_sum.reshape(column_count, column_count)


def _iter_missing_patterns(is_missing: Bools) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield rows with equally many missing columns, their pattern indices, and those columns."""
    missing_count = np.count_nonzero(is_missing, axis=1)
    packed = np.ascontiguousarray(np.packbits(is_missing, axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    for count in np.unique(missing_count[missing_count > 0]):
        matching = np.flatnonzero(missing_count == count)
        step = max(MAX_CHUNK_CELLS // count**2, 1)
        for start in range(0, len(matching), step):
            rows = matching[start : start + step]
            _, first, pattern = np.unique(keys[rows], return_index=True, return_inverse=True)
            yield rows, pattern, np.nonzero(is_missing[rows[first]])[1].reshape(-1, count)


def _regularize_correlation(covariance: Floats, ridge: float) -> Floats:
    """Return a correlation matrix near `covariance` with no eigenvalue below about `ridge`."""
    eigenvalues, axes = np.linalg.eigh(covariance.astype(float))
    positive = (axes * (np.maximum(eigenvalues, 0) + ridge)) @ axes.T
    sd = np.sqrt(np.diag(positive))
    correlation: Floats = positive / np.outer(sd, sd)
    return correlation
