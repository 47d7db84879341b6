"""A neural network with one hidden layer of tanh units and an identity output."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.screening import MIN_SD
from msvi_core.methods.two_step.regression import FittedRegression, RegressionProblem, Regressor

MAX_ITERATIONS = 100


class _Weights(NamedTuple):
    """A network's parameters. `hidden` is (unit, input)."""

    hidden: Floats
    output: Floats
    hidden_bias: Floats
    output_bias: Floats

    @classmethod
    def from_vector(cls, vector: Floats, unit_count: int) -> "_Weights":
        """Split the optimiser's flat `vector`, which holds the parameters in field order."""
        vector = vector.astype(np.float32)
        biases = len(vector) - unit_count - 1
        hidden = vector[: biases - unit_count].reshape(unit_count, -1)
        return cls(hidden, vector[biases - unit_count : biases], vector[biases:-1], vector[-1:])

    def compute_layers(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Return the hidden activations as (unit, row), and the output, for (input, row)."""
        activation = self.hidden @ inputs
        activation += self.hidden_bias[:, None]
        np.tanh(activation, out=activation)
        return activation, self.output @ activation + self.output_bias


def compute_garson_importance(problem: RegressionProblem) -> Floats:
    """Return each input's fraction of every hidden unit's weights, times its output weight.

    A category takes the mean of its levels: their sum would rank it by its level count.
    """
    encode_inputs, owner = _make_input_encoder(problem, min_sd=0.0)
    weights = _fit_weights(problem, encode_inputs(problem.inputs))
    hidden, output = abs(weights.hidden.T), abs(weights.output)
    weight = (hidden / hidden.sum(axis=0).clip(min=1e-30)) @ output
    return np.bincount(owner, weight) / np.bincount(owner)


def fit_network(problem: RegressionProblem) -> FittedRegression:
    """Fit the network under weight decay."""
    encode_inputs, _ = _make_input_encoder(problem, MIN_SD)
    weights = _fit_weights(problem, encode_inputs(problem.inputs))
    mean, sd = problem.response.mean(), problem.response.std()
    return FittedRegression(
        lambda inputs: mean + sd * weights.compute_layers(encode_inputs(inputs))[1],
        np.arange(len(problem.variables)),
    )


def _make_input_encoder(
    problem: RegressionProblem, min_sd: float
) -> tuple[Callable[[Floats], Floats], Ints]:
    """Return a function that one-hot encodes and standardises, and each input's variable.

    The function takes (row, variable) and returns (input, row).
    """
    widths = [problem.level_counts.get(column, 1) for column in range(len(problem.variables))]
    owner = np.repeat(np.arange(len(widths)), widths)
    is_level = np.isin(owner, list(problem.level_counts))
    level = (np.arange(len(owner)) - np.searchsorted(owner, owner))[is_level]

    def expand_levels(inputs: Floats) -> Floats:
        expanded = inputs.T[owner].astype(np.float32, copy=False)
        expanded[is_level] = expanded[is_level] == level[:, None]
        return expanded

    training = expand_levels(problem.inputs)
    mean, sd = training.mean(axis=1, keepdims=True), training.std(axis=1, keepdims=True)
    sd = np.where(sd > 1e-6, np.maximum(sd, min_sd), 1)
    return lambda inputs: (expand_levels(inputs) - mean) / sd, owner


def _fit_weights(problem: RegressionProblem, inputs: Floats) -> _Weights:
    """Minimise (Σ error² + weight_decay Σ weight²) / 2n by L-BFGS, for the standardised response.

    The objective and the Glorot start are those of scikit-learn's MLPRegressor. That estimator
    takes several times as long at these sizes, and warns at the intended iteration limit.
    """
    from scipy.optimize import minimize  # Deferred: slow to import.

    centred = problem.response - problem.response.mean()
    response = (centred / max(centred.std(), 1e-12)).astype(np.float32)
    unit_count, decay = int(problem.tuning["hidden_units"]), problem.tuning["weight_decay"]
    input_count, row_count = inputs.shape
    sizes = [input_count * unit_count, unit_count, unit_count, 1]
    bounds = np.sqrt(6 / np.repeat([input_count + unit_count, unit_count + 1] * 2, sizes))
    penalty, evaluations = np.repeat([decay, decay, 0, 0], sizes), count()

    def compute_loss(vector: Floats) -> tuple[float, Floats]:
        problem.progress(min(next(evaluations) / MAX_ITERATIONS, 1), "training the network")
        weights = _Weights.from_vector(vector, unit_count)
        activation, prediction = weights.compute_layers(inputs)
        error = prediction - response
        delta = (1 - activation**2) * error * weights.output[:, None]
        parts = [(delta @ inputs.T).ravel(), activation @ error, delta.sum(axis=1), [error.sum()]]
        loss = np.square(error).sum(dtype=float) + penalty @ vector**2
        return loss / 2 / row_count, (np.concatenate(parts) + penalty * vector) / row_count

    start = problem.rng.uniform(-bounds, bounds)
    solution = minimize(
        compute_loss,
        start,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_ITERATIONS, "gtol": 1e-4},
    )
    return _Weights.from_vector(solution.x, unit_count)


REGRESSOR = Regressor(
    fit_network,
    compute_garson_importance,
    "Garson's share of the connection weights (%)",
    {
        "held_out": {"hidden_units": 8, "weight_decay": 30.0},
        "published": {"hidden_units": 5, "weight_decay": 0.0},
    },
    seconds_per_cell=2e-6,
)
