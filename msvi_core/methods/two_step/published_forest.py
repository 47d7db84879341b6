"""The importance of R's randomForest, whose trees scikit-learn cannot grow.

randomForest ends a node whose candidate variables are all constant in it, where scikit-learn draws
further candidates. Only the importance is needed, so many trees grow at once, a level at a time,
and none is stored.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from msvi_core.methods.arrays import Bools, Floats, Ints, sum_by_index
from msvi_core.methods.two_step.regression import RegressionProblem
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress

BATCH_ROWS = 100_000
"""The bootstrap rows of all the trees that grow together."""
SECONDS_PER_TREE_ROW = 1e-6


class _Level(NamedTuple):
    """The rows in the nodes that can still be split."""

    row: Ints
    weight: Floats
    """The row's count in the bootstrap sample."""
    weighted_response: Floats
    node: Ints
    node_size: Floats


class _Ranks(NamedTuple):
    """Each value's dense rank as (row, variable), with facts about each variable."""

    table: Ints
    distinct_count: Ints
    is_category: Bools


def compute_impurity_decrease(problem: RegressionProblem) -> Floats:
    """Return the reduction in squared error at each split, summed by variable."""
    table = np.transpose([np.unique(column, return_inverse=True)[1] for column in problem.inputs.T])
    ranks = _Ranks(
        table.astype(np.min_scalar_type(table.max()), order="C"),
        table.max(axis=0) + 1,
        np.isin(np.arange(table.shape[1]), list(problem.level_counts)),
    )
    tree_count, row_count = int(problem.tuning["trees"]), len(problem.inputs)
    batch_count = min(-(-tree_count * row_count // BATCH_ROWS), tree_count)
    sizes = map(len, np.array_split(np.arange(tree_count), batch_count))
    decreases = run_tasks(
        _compute_batch_decrease,
        [
            (problem, ranks, *batch)
            for batch in zip(sizes, problem.rng.spawn(batch_count), strict=True)
        ],
        problem.progress,
        estimated_seconds=SECONDS_PER_TREE_ROW * tree_count * row_count,
        labels=["growing trees"] * batch_count,
        use_threads=True,
    )
    return np.asarray(np.sum(decreases, axis=0))


def _compute_batch_decrease(
    problem: RegressionProblem, ranks: _Ranks, tree_count: int, rng: Generator, progress: Progress
) -> Floats:
    """Grow `tree_count` trees."""
    row_count, variable_count = ranks.table.shape
    candidate_count = min(int(problem.tuning["split_candidates"]), variable_count)
    sampled = rng.integers(row_count, size=(tree_count, row_count))
    counts = np.bincount((sampled + row_count * np.arange(tree_count)[:, None]).ravel())
    tree, row = np.divmod(np.flatnonzero(counts), row_count)
    weight, root_size = counts[counts > 0] * 1.0, np.full(tree_count, float(row_count))
    level = _Level(row, weight, weight * problem.response[row], tree, root_size)

    decrease = np.zeros(variable_count)
    while node_count := len(level.node_size):
        candidates = _draw_candidates(node_count, variable_count, candidate_count, rng)
        column = candidates[0]
        gain, goes_right = _find_best_splits(ranks, level, column)
        for other_column in candidates[1:]:
            other_gain, other_right = _find_best_splits(ranks, level, other_column)
            goes_right = np.where((other_gain > gain)[level.node], other_right, goes_right)
            column, gain = (
                np.where(other_gain > gain, other_column, column),
                np.maximum(gain, other_gain),
            )
        decrease += sum_by_index(column, gain, variable_count)

        child = 2 * level.node + goes_right
        child_size = sum_by_index(child, level.weight, 2 * node_count)
        is_open = np.repeat(gain > 1e-12, 2) & (child_size > problem.tuning["leaf_size"])
        node = np.where(is_open, is_open.cumsum() - 1, -1).take(child)
        kept = np.flatnonzero(node >= 0)
        moments = level.weight.take(kept), level.weighted_response.take(kept)
        level = _Level(level.row.take(kept), *moments, node.take(kept), child_size[is_open])
    return decrease


def _draw_candidates(
    node_count: int, variable_count: int, candidate_count: int, rng: Generator
) -> Ints:
    """Return distinct candidate variables as (candidate, node), by Floyd's algorithm."""
    candidates = np.empty((candidate_count, node_count), np.intp)
    for index, limit in enumerate(range(variable_count - candidate_count, variable_count)):
        drawn = rng.integers(limit + 1, size=node_count)
        candidates[index] = np.where((candidates[:index] == drawn).any(axis=0), limit, drawn)
    return candidates


def _find_best_splits(ranks: _Ranks, level: _Level, column: Ints) -> tuple[Floats, Bools]:
    """Return each node's best gain on its variable `column`, and the rows that then go right."""
    cell, cell_counts = _assign_cells(ranks, level, column)
    ends = cell_counts.cumsum()
    starts = ends - cell_counts

    def sum_left(values: Floats) -> Floats:
        totals = sum_by_index(cell, values, ends[-1])
        cumulative = totals.cumsum()
        left: Floats = cumulative - (cumulative.take(starts) - totals[starts]).repeat(cell_counts)
        return left

    left_size, left_sum = sum_left(level.weight), sum_left(level.weighted_response)
    excess = left_sum - left_size * (left_sum.take(ends - 1) / level.node_size).repeat(cell_counts)
    size_product = left_size * (level.node_size.repeat(cell_counts) - left_size)
    # A cut with an empty side is no split, whatever the rounding error.
    gain = excess**2 / np.maximum(size_product, 1) * (size_product > 0)
    best_gain = np.maximum.reduceat(gain, starts)
    best_cells = np.flatnonzero(gain == best_gain.repeat(cell_counts))
    best_cell = best_cells[np.searchsorted(best_cells, starts)]
    return best_gain * level.node_size, cell > best_cell.take(level.node)


def _assign_cells(ranks: _Ranks, level: _Level, column: Ints) -> tuple[Ints, Ints]:
    """Return each row's cell, and each node's number of cells. Cells ascend by node and by value.

    A node has a cell for every value of its variable, unless it has fewer rows than that. It then
    has cells for its own values alone, which takes a sort.
    """
    flat_index = level.row * ranks.table.shape[1] + column.take(level.node)
    rank, cell_counts = ranks.table.take(flat_index).astype(np.intp), ranks.distinct_count[column]
    is_sorted = (cell_counts > level.node_size) | ranks.is_category[column]
    if len(rows := np.flatnonzero(is_sorted.take(level.node))):
        rank_bits = int(cell_counts.max()).bit_length()
        keys, index = _find_distinct_keys(level.node[rows] << rank_bits | rank[rows])
        key_node = keys >> rank_bits
        distinct_counts = np.bincount(key_node, minlength=len(column))
        key_rank = np.arange(len(keys)) - (distinct_counts.cumsum() - distinct_counts)[key_node]
        if len(levels := np.flatnonzero(ranks.is_category[column][key_node])):
            # The best split of a category is a cut in the order of its levels' mean responses.
            total, size = (
                sum_by_index(index, values[rows])[levels]
                for values in (level.weighted_response, level.weight)
            )
            key_rank[levels[np.lexsort((total / size, key_node[levels]))]] = key_rank[levels]
        rank[rows], cell_counts[is_sorted] = key_rank[index], distinct_counts[is_sorted]
    return rank + (cell_counts.cumsum() - cell_counts).take(level.node), cell_counts


def _find_distinct_keys(key: Ints) -> tuple[Ints, Ints]:
    """Return `np.unique(key, return_inverse=True)`, several times faster if the keys are small."""
    index_bits = len(key).bit_length()
    if int(key.max()).bit_length() + index_bits > 63:
        return np.unique(key, return_inverse=True)
    packed = np.sort(key << index_bits | np.arange(len(key)))
    ordered, inverse = packed >> index_bits, np.empty(len(key), np.intp)
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    inverse[packed & (1 << index_bits) - 1] = is_first.cumsum() - 1
    return ordered[is_first], inverse
