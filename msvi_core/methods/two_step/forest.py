"""Random forests of regression trees."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from msvi_core.methods.arrays import Floats
from msvi_core.methods.two_step.published_forest import compute_impurity_decrease
from msvi_core.methods.two_step.regression import FittedRegression, RegressionProblem, Regressor

MAX_TREE_ROWS = 10_000
"""The largest sample that a tree of the held-out forest draws."""


def fit_forest(problem: RegressionProblem) -> FittedRegression:
    """Fit trees with large leaves, each to a bootstrap sample of half the rows."""
    encode_levels = _make_level_encoder(problem)
    # Half a node is fine enough to cut at, and fewer distinct values are sorted faster.
    trees = list(_fit_trees(problem, encode_levels(np.rint(problem.inputs * 2) / 2)))

    def predict(inputs: Floats) -> Floats:
        encoded = encode_levels(inputs)
        return np.asarray(sum(tree.predict(encoded)[:, 0] for tree in trees) / len(trees))

    split_columns = np.concatenate([tree.feature for tree in trees])
    return FittedRegression(predict, np.unique(split_columns[split_columns >= 0]))


def _make_level_encoder(problem: RegressionProblem) -> Callable[[Floats], Floats]:
    """Return a function that replaces each level by the rank of its mean response."""
    ranks = {}
    for column, level_count in problem.level_counts.items():
        level = problem.inputs[:, column].astype(int)
        sums = np.bincount(level, problem.response - problem.response.mean(), level_count)
        ranks[column] = (sums / (np.bincount(level, minlength=level_count) + 1)).argsort().argsort()

    def encode_levels(inputs: Floats) -> Floats:
        encoded = np.array(inputs, np.float32, order="C", copy=bool(ranks) or None)
        for column, rank in ranks.items():
            encoded[:, column] = rank[inputs[:, column].astype(int)]
        return encoded

    return encode_levels


def _fit_trees(problem: RegressionProblem, inputs: Floats) -> Iterator[Any]:
    """Yield the low-level `tree_` of each estimator, which predicts without input checks."""
    # Deferred: scikit-learn takes a second to import.
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    tree_count, rng = int(problem.tuning["trees"]), problem.rng
    row_count, column_count = inputs.shape
    candidate_count = int(problem.tuning.get("split_candidates", -(-column_count // 3)))
    sample_size = min(row_count // 2 + 1, MAX_TREE_ROWS)
    random_state = np.random.RandomState(rng.integers(2**32))
    for index in range(tree_count):
        problem.progress(index / tree_count, "growing trees")
        weights = np.bincount(rng.integers(row_count, size=sample_size), minlength=row_count)
        tree = DecisionTreeRegressor(
            max_features=min(candidate_count, column_count),
            min_samples_leaf=int(problem.tuning["leaf_size"]),
            random_state=random_state,
        )
        with config_context(skip_parameter_validation=True):
            tree.fit(inputs, problem.response, weights.astype(float), check_input=False)
        yield tree.tree_


REGRESSOR = Regressor(
    fit_forest,
    compute_impurity_decrease,
    "Share of the fall in node impurity on the training data (%)",
    {
        "held_out": {"trees": 40, "leaf_size": 15},
        "published": {"trees": 500, "leaf_size": 5, "split_candidates": 1},
    },
    seconds_per_cell=8e-6,
    releases_gil=True,
)
