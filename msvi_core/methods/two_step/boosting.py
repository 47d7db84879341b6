"""Gradient boosting with squared loss."""

from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.ranking.screening import InteractionSearch
from msvi_core.methods.two_step.published_boosting import compute_split_gains
from msvi_core.methods.two_step.regression import FittedRegression, RegressionProblem, Regressor

MAX_PAIR_RULES = 4
CHUNK_ROWS = 20_000
STOPPING_Z = 1.6
"""Boosting stops when the best remaining rule is within this many standard errors of zero."""


class _RuleSums(NamedTuple):
    """Sums over the rows, by rule: of its values, their squares, and two kinds of products."""

    totals: Floats
    squares: Floats
    covariance: Floats
    """The products with the centred response."""
    multiply_rules: Callable[[int], Floats]
    """Returns the products with one rule, a row of the Gram matrix."""


def fit_boosting(problem: RegressionProblem) -> FittedRegression:
    """Boost stumps, then the best two-variable rules, each until `STOPPING_Z` ends it."""
    additive = _fit_stumps(problem)
    if len(problem.variables) < 2:
        return additive
    residual = problem.response - additive.predict_in_chunks(problem.inputs)
    scaled = residual / max(residual.std(), 1e-12)
    search = InteractionSearch(problem.variables, trends=False)
    candidates = search.rank_pairs(scaled, (scaled**2 + 2) / 3, np.ones(len(problem.variables)))
    pairs = [pair.contrasts for pair in islice(candidates, MAX_PAIR_RULES) if pair.log_odds > 0]
    if not pairs:
        return additive

    def evaluate_pairs(inputs: Floats) -> Floats:
        factors = [[term.evaluate_at(inputs[:, term.variable]) for term in pair] for pair in pairs]
        return np.transpose([first * second for first, second in factors])

    values = evaluate_pairs(problem.inputs)
    gram = values.T @ values
    sums = _RuleSums(
        values.sum(axis=0), np.diag(gram), (residual - residual.mean()) @ values, gram.__getitem__
    )
    weights, intercept = _fit_rule_weights(problem, sums, residual)
    return FittedRegression(
        lambda inputs: additive.predict(inputs) + evaluate_pairs(inputs) @ weights + intercept,
        np.union1d(additive.used_columns, [term.variable for pair in pairs for term in pair]),
    )


def _fit_stumps(problem: RegressionProblem) -> FittedRegression:
    """Boost one rule for each level, and one for each cut between neighbouring nodes."""
    node_counts = [len(spec.nodes) for spec in problem.variables.specs]
    column = np.repeat(np.arange(len(node_counts)), node_counts)
    node = np.concatenate([np.arange(count) for count in node_counts])
    is_level = np.isin(column, list(problem.level_counts))
    is_rule = is_level | (np.diff(column, append=-1) == 0)
    lower = np.where(is_level, node - 0.5, -np.inf).astype(np.float32)[is_rule]
    column, upper = column[is_rule], (node[is_rule] + 0.5).astype(np.float32)

    def evaluate_stumps(inputs: Floats) -> Bools:
        """Return whether each rule holds, as (rule, row)."""
        values = np.ascontiguousarray(inputs.T)[column]
        holds: Bools = values < upper[:, None]
        return holds & (values > lower[:, None]) if problem.level_counts else holds

    sums = _sum_binary_rules(problem, evaluate_stumps)
    weights, intercept = _fit_rule_weights(problem, sums, problem.response)
    # A variable's rules add up to one value at each node, which holds up to halfway to the next.
    used, nodes = np.flatnonzero(weights), np.arange(max(node_counts))
    used_columns, owner = np.unique(column[used], return_inverse=True)
    table = np.zeros((len(used_columns), len(nodes)), np.float32)
    holds = (lower[used, None] < nodes) & (nodes < upper[used, None])
    np.add.at(table, owner, weights[used, None] * holds)
    first_cells = len(nodes) * np.arange(len(used_columns))[:, None]

    def predict_stumps(inputs: Floats) -> Floats:
        nearest_node = (inputs.T[used_columns] + 0.5).astype(np.intp)
        predictions: Floats = table.take(nearest_node + first_cells).sum(axis=0) + intercept
        return predictions

    return FittedRegression(predict_stumps, used_columns)


def _sum_binary_rules(
    problem: RegressionProblem, evaluate_rules: Callable[[Floats], Bools]
) -> _RuleSums:
    """Keep the rules as bits, from which a row of the Gram matrix is counted when it is needed."""
    centred = (problem.response - problem.response.mean()).astype(np.float32)
    parts, covariance = [], np.zeros(1)
    for start in range(0, len(centred), CHUNK_ROWS):
        problem.progress(start / len(centred), "boosting")
        rows = slice(start, start + CHUNK_ROWS)
        holds = evaluate_rules(problem.inputs[rows])
        covariance = covariance + holds.astype(np.float32) @ centred[rows]
        parts.append(np.packbits(holds, axis=1))
    padding = np.zeros((len(covariance), -sum(part.shape[1] for part in parts) % 8), np.uint8)
    words = np.ascontiguousarray(np.hstack([*parts, padding]).view(np.uint64).T)

    def count_bits(masked: Ints) -> Floats:
        return np.asarray(np.bitwise_count(masked).sum(axis=0, dtype=np.uint32), float)

    totals = count_bits(words)
    return _RuleSums(totals, totals, covariance, lambda k: count_bits(words & words[:, k, None]))


def _fit_rule_weights(
    problem: RegressionProblem, sums: _RuleSums, response: Floats
) -> tuple[Floats, float]:
    """Return each rule's weight and the intercept. Rounds use the Gram matrix, not the rows."""
    tuning, row_count, covariance = problem.tuning, len(response), sums.covariance.copy()
    means = sums.totals / row_count

    @cache
    def compute_centred_products(rule: int) -> Floats:
        return np.asarray(sums.multiply_rules(rule) - sums.totals[rule] * means)

    variance, leaf_size = sums.squares - sums.totals * means, tuning["leaf_size"]
    is_allowed = variance > leaf_size * (1 - leaf_size / row_count) - 1e-3
    scale = (is_allowed & (row_count >= 2 * leaf_size)) / np.sqrt(np.maximum(variance, 1e-3))

    weights, threshold = np.zeros(len(variance)), STOPPING_Z * response.std()
    for _ in range(int(tuning["trees"])):
        strength = abs(covariance) * scale
        best = int(strength.argmax())
        if strength[best] <= threshold:
            break
        step = tuning["learning_rate"] * covariance[best] / variance[best]
        weights[best] += step
        covariance -= step * compute_centred_products(best)
    return weights.astype(np.float32), float(response.mean() - weights @ means)


REGRESSOR = Regressor(
    fit_boosting,
    compute_split_gains,
    "Share of split gain on the training data (%)",
    {
        "held_out": {"trees": 500, "learning_rate": 0.1, "leaf_size": 20},
        "published": {"trees": 500, "learning_rate": 0.1, "leaf_size": 10},
    },
    seconds_per_cell=1e-6,
)
