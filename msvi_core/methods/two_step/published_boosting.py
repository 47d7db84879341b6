"""The importance of R's gbm: the split gains of stumps, each fitted to half of the rows."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.two_step.regression import RegressionProblem

MAX_BINS = 128
MAX_BATCH_ROUNDS, MAX_BATCH_CELLS = 50, 100_000


class _Histogram:
    """Sums over the bins of all variables, as one flat array of cells.

    A cut after a cell selects its variable's cells up to that one. No cut selects the last bin of
    an ordered variable, so that bin has no cell.
    """

    def __init__(self, problem: RegressionProblem) -> None:
        self.bins = _bin_inputs(-problem.inputs)  # Descending, so that "no" is the last bin.
        variable_count, row_count = self.bins.shape
        is_unordered = np.isin(np.arange(variable_count), list(problem.level_counts))
        cell_counts = np.maximum(self.bins.max(axis=1).astype(int) + is_unordered, 1)
        self.column = np.repeat(np.arange(variable_count), cell_counts)
        self.first_cell = np.searchsorted(self.column, self.column)
        self._starts = cell_counts.cumsum() - cell_counts
        self.unordered_cells = np.flatnonzero(is_unordered[self.column])
        self._cell_order = np.arange(len(self.column))
        has_cell = self.bins < cell_counts[:, None]
        cell = self.bins + self._starts.astype(np.int32)[:, None]
        offsets = np.concatenate([[0], has_cell.sum(axis=0)]).cumsum(dtype=np.int32)
        self.indicator = sparse.csc_array(
            (np.ones(offsets[-1]), cell.T[has_cell.T], offsets),
            (len(self.column), row_count),
        ).tocsr()

    def sum_cuts(self, values: Floats, bag: Floats) -> tuple[Ints, Ints, Floats]:
        """Return the cells' order, and the count and sum of `values` in `bag` left of each cut.

        No sum of `values` may reach 1/2, so that one pass over 1 + `values` gives both. Each
        category's cells are sorted by mean, since its best split is a cut in that order.
        """
        totals, order = self.indicator @ ((values + 1) * bag), self._cell_order
        if len(cells := self.unordered_cells):
            counts = np.rint(totals[cells])
            mean = (totals[cells] - counts) / np.maximum(counts, 1)
            order = order.copy()
            order[cells] = cells[np.lexsort((mean, self.column[cells]))]
            totals = totals[order]
        # The running sum restarts at each variable.
        totals[self._starts[1:]] -= np.add.reduceat(totals, self._starts)[:-1]
        cumulative = totals.cumsum()
        counts = np.rint(cumulative)
        return order, counts.astype(np.intp), cumulative - counts


def compute_split_gains(problem: RegressionProblem) -> Floats:
    """Return each variable's total reduction in squared error, as R's gbm does.

    Each round fits one stump to a random half of the rows.
    """
    histogram, rate = _Histogram(problem), problem.tuning["learning_rate"]
    residual = problem.response - problem.response.mean()
    gains, bag_size = np.zeros(len(histogram.bins)), max(len(residual) // 2, 1)
    # By Cauchy-Schwarz, a sum then stays below 1/2 unless the residual's norm grows tenfold.
    unit = 20 * np.sqrt(bag_size * residual.dot(residual)) or 1.0
    residual /= unit
    # A cut's gain is its squared excess times this factor, by the number of rows on its left.
    sizes = np.arange(bag_size + 1)
    is_allowed = np.minimum(sizes, sizes[::-1]) >= problem.tuning["leaf_size"]
    gain_factors = is_allowed * bag_size / (sizes * sizes[::-1] + 1e-9)
    for bag in _iter_bags(problem, bag_size):
        # A shift changes no gain, and this one makes each sum an excess over the bag's mean.
        residual -= residual.dot(bag) / bag_size
        order, left, excess = histogram.sum_cuts(residual, bag)
        factors = gain_factors.take(left, mode="clip")
        gain = excess * excess * factors
        if factors[cut := gain.argmax()]:
            column, first = histogram.column[cut], histogram.first_cell[cut]
            gains[column] += gain[cut]
            steps = np.zeros(MAX_BINS)
            steps[order[first : cut + 1] - first] = rate * excess[cut] * factors[cut]
            residual -= steps.take(histogram.bins[column])
    return np.asarray(gains * unit**2)


def _iter_bags(problem: RegressionProblem, bag_size: int) -> Iterator[Floats]:
    """Yield each round's 0/1 row weights. A tie, at odds of rows to 2³², adds a row to the bag."""
    tree_count, row_count = int(problem.tuning["trees"]), len(problem.response)
    batch_size = int(np.clip(MAX_BATCH_CELLS // row_count, 1, MAX_BATCH_ROUNDS))
    for start in range(0, tree_count, batch_size):
        problem.progress(start / tree_count, "boosting")
        shape = (min(batch_size, tree_count - start), row_count // 2 + 1)
        draws = problem.rng.integers(2**64, size=shape, dtype=np.uint64).view(np.uint32)
        draws = draws[:, :row_count]  # Two from each 64-bit draw, which halves the time.
        is_in_bag = draws <= np.partition(draws, bag_size - 1)[:, bag_size - 1, None]
        yield from is_in_bag.astype(float)


def _bin_inputs(inputs: Floats) -> Ints:
    """Return bin indices as (variable, row): distinct values, or quantiles if there are many."""
    bins = np.empty(inputs.shape[::-1], np.uint8)
    for column, values in enumerate(np.ascontiguousarray(inputs.T)):
        ordered = np.sort(values)
        edges = ordered[np.append(True, ordered[1:] > ordered[:-1])]
        if len(edges) > MAX_BINS:
            edges = np.unique(ordered[np.arange(1, MAX_BINS + 1) * len(ordered) // MAX_BINS - 1])
        bins[column] = edges.searchsorted(values)
    return bins
