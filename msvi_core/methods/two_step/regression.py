"""The input and output types that the three regressors share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.progress import Progress
from msvi_core.settings import Measure

Tuning = dict[str, float]

MAX_PREDICTION_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    """The training data and tuning values of one fit."""

    variables: EncodedVariables
    inputs: Floats
    """(piece, variable), with no missing value. A category's column holds its level index."""
    response: Floats
    tuning: Tuning
    rng: Generator
    progress: Progress

    @cached_property
    def level_counts(self) -> dict[int, int]:
        """The number of levels of each unordered column, by column index."""
        specs = enumerate(self.variables.specs)
        return {column: len(spec.nodes) for column, spec in specs if spec.kind == "category"}


class FittedRegression(NamedTuple):
    """A prediction function, and the columns on which it can depend."""

    predict: Callable[[Floats], Floats]
    used_columns: Ints

    def predict_in_chunks(self, inputs: Floats) -> Floats:
        """Return `predict(inputs)`, computed in chunks of rows to bound memory."""
        step = max(1, MAX_PREDICTION_CELLS // inputs.shape[1])
        starts = range(0, len(inputs), step)
        return np.concatenate([self.predict(inputs[start : start + step]) for start in starts])


class Regressor(NamedTuple):
    """Boosting, the forest or the network, under both measures."""

    fit: Callable[[RegressionProblem], FittedRegression]
    """The regularised fit behind the held-out measure."""
    compute_published_importance: Callable[[RegressionProblem], Floats]
    """Each variable's importance as the paper measures it, on any positive scale."""
    published_scale: str
    default_tuning: dict[Measure, Tuning]
    seconds_per_cell: float
    """The rough time of the held-out measure, for each row and variable."""
    releases_gil: bool = False

    def estimate_seconds(self, row_count: int, variable_count: int) -> float:
        """Return the rough serial time of the held-out measure."""
        return self.seconds_per_cell * row_count * variable_count
