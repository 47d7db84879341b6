"""The held-out measure: permutation importance in patients that the fit has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import stdtrit

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.curves import EffectCurves, summarize_curves
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.methods.ranking.evidence import classify_z_score
from msvi_core.methods.ranking.missingness import flag_informative_missingness
from msvi_core.methods.ranking.screening import select_top_variables
from msvi_core.methods.ranking.task import ImportanceEstimates, RandomStream, Ranking, RankingTask
from msvi_core.methods.survival.concordance import INTERVAL_Z, estimate_concordance, split_folds
from msvi_core.methods.two_step.regression import (
    FittedRegression,
    RegressionProblem,
    Regressor,
    Tuning,
)
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress, make_step_callback
from msvi_core.result import INTERVAL_LEVEL

IMPORTANCE_SCALE = "Rise in held-out error when shuffled (% of the risk index's variance)"
EFFECT_SCALE = "Events above those expected, per stay (martingale residual)"
FOLD_COUNT = 5
MAX_VARIABLES = 128
MAX_PERMUTATIONS = 8
PERMUTED_ROWS = 6000
"""Small cohorts are permuted repeatedly, to give about this many permuted rows."""
BACKGROUND_ROWS = 40
DRAW_COUNT = 200
# Every patient both trains and tests, which can double the variance of a single test set.
ERROR_INFLATION = np.sqrt(2)


@dataclass(frozen=True, eq=False)
class _CrossValidation:
    """What all folds share."""

    variables: EncodedVariables
    inputs: Floats
    response: Floats
    patient: Ints
    variable_sets: list[Ints]
    """Each variable alone, then each group."""
    background: Floats
    """The rows of `inputs` over which partial dependence is averaged."""
    regressor: Regressor
    tuning: Tuning


class _FoldResult(NamedTuple):
    predictions: Floats
    increase_sum: Floats
    """For each variable set, the test patients' total increase in squared error when permuted."""
    increase_squares: Floats
    """The sum of the squares of those patients' increases."""
    curves: dict[int, Floats]


def rank_by_permutation(
    task: RankingTask, response: Floats, regressor: Regressor, tuning: Tuning, progress: Progress
) -> Ranking:
    """Return importance, evidence, curves and concordance by cross-validation over patients.

    Parameters
    ----------
    task
        The transition and its imputed variables.
    response
        The regression's target for each piece.
    regressor, tuning
        What is fitted in each fold.
    progress
        The progress callback.
    """
    risk_set, variables, count = task.risk_set, task.variables, len(task.variables)
    rng = task.make_rng(RandomStream.HELD_OUT)
    inputs = variables.fill_positions(rng)
    sets = [*np.arange(count)[:, None], *(group.members for group in task.groups)]
    background = inputs[rng.integers(len(inputs), size=BACKGROUND_ROWS)]
    shared = _CrossValidation(
        variables, inputs, response, risk_set.patient, sets, background, regressor, tuning
    )
    folds = list(split_folds(risk_set, FOLD_COUNT, rng))
    results = run_tasks(
        _run_fold,
        [(shared, *fold, child) for fold, child in zip(folds, rng.spawn(len(folds)), strict=True)],
        progress,
        estimated_seconds=regressor.estimate_seconds(*inputs.shape),
        labels=["checking on unseen patients"] * len(folds),
        use_threads=regressor.releases_gil,
    )

    tested = np.concatenate([np.empty(0, int), *(test for _, test in folds)])
    patient_count = max(len(np.unique(risk_set.patient[tested])), 1)
    increase = sum((result.increase_sum for result in results), np.zeros(len(sets)))
    squares = sum((result.increase_squares for result in results), np.zeros(len(sets)))
    sd = np.sqrt((squares - increase**2 / patient_count).clip(min=1e-24))
    scale = 100 / max(len(tested) * response.var(), 1e-12)
    importance, error = scale * increase, scale * ERROR_INFLATION * sd
    estimates = ImportanceEstimates(
        importance,
        importance - INTERVAL_Z * error,
        importance + INTERVAL_Z * error,
        classify_z_score(increase / sd, count, ERROR_INFLATION),
    )
    return Ranking(
        variables=estimates[:count],
        groups=estimates[count:],
        draws=rng.normal(importance[:count, None], error[:count, None], (count, DRAW_COUNT)),
        curves=list(_summarize_fold_curves(task, [result.curves for result in results])),
        concordance=estimate_concordance(
            (risk_set.select_rows(test), result.predictions)
            for (_, test), result in zip(folds, results, strict=True)
        ),
    )


def _run_fold(
    shared: _CrossValidation, train: Ints, test: Ints, rng: Generator, progress: Progress
) -> _FoldResult:
    """Screen and fit on the rows `train`, then permute each variable set among the rows `test`."""
    offset = _fit_missingness_offset(shared.variables, shared.response, train)
    response = shared.response - offset
    training, centred = (
        shared.variables.select_rows(train),
        response[train] - response[train].mean(),
    )
    variance = (centred**2 + 2 * centred.var()) / 3
    selected = select_top_variables(training, centred, variance, MAX_VARIABLES)
    problem = RegressionProblem(
        training.select_variables(selected),
        shared.inputs[np.ix_(train, selected)],
        response[train],
        shared.tuning,
        rng,
        make_step_callback(progress, 0, 2),
    )
    fitted = shared.regressor.fit(problem)
    column_of = dict(zip(selected[fitted.used_columns], fitted.used_columns, strict=True))

    inputs = shared.inputs[np.ix_(test, selected)]
    predictions = fitted.predict_in_chunks(inputs)
    permutation_count = int(np.clip(PERMUTED_ROWS // len(response), 1, MAX_PERMUTATIONS))
    donors = np.concatenate([rng.permutation(len(test)) for _ in range(permutation_count)])
    repeated = np.tile(np.arange(len(test)), permutation_count)
    predict_permuted = partial(
        _predict_permuted, fitted, inputs[repeated], predictions[repeated], inputs[donors]
    )
    target, patient = response[test], np.unique(shared.patient[test], return_inverse=True)[1]
    increase_sum, increase_squares = np.zeros((2, len(shared.variable_sets)))
    for index, members in enumerate(shared.variable_sets):
        if columns := [column_of[member] for member in members if member in column_of]:
            progress(0.5 + 0.5 * index / len(shared.variable_sets), "shuffling")
            permuted = predict_permuted(columns).reshape(permutation_count, -1)
            change = ((target - permuted) ** 2).mean(axis=0) - (target - predictions) ** 2
            increase = np.bincount(patient, change)
            increase_sum[index], increase_squares[index] = increase.sum(), increase @ increase

    node_counts = [len(shared.variables.specs[index].nodes) for index in column_of]
    curves = _compute_partial_dependence(fitted, shared.background[:, selected], node_counts)
    return _FoldResult(
        predictions + offset[test],
        increase_sum,
        increase_squares,
        dict(zip(column_of, curves, strict=True)),
    )


def _fit_missingness_offset(variables: EncodedVariables, response: Floats, train: Ints) -> Floats:
    """Return the part of each piece's response that being missing explains, fitted on `train`.

    Imputed values are recognisable, so a regressor would otherwise credit that part to them.
    """
    is_missing, centred = np.isnan(variables.position), response[train] - response[train].mean()
    variance = (centred**2 + 2 * centred.var()) / 3
    is_informative = flag_informative_missingness(is_missing[:, train], centred, variance)
    if not is_informative.any():
        return np.zeros(len(response))
    indicators = is_missing[is_informative].T.astype(np.float32)
    indicators -= indicators[train].mean(axis=0)
    training = indicators[train]
    gram = training.T @ training + np.eye(training.shape[1])
    offset: Floats = indicators @ np.linalg.solve(gram, training.T @ centred)
    return offset


def _predict_permuted(
    fitted: FittedRegression,
    inputs: Floats,
    predictions: Floats,
    donors: Floats,
    columns: list[int],
) -> Floats:
    """Return the `predictions` of `inputs` with `columns` taken from `donors`."""
    donated, predictions = donors[:, columns], predictions.copy()
    # Most rows of a yes/no variable receive the value that they had.
    if len(rows := np.flatnonzero((donated != inputs[:, columns]).any(axis=1))):
        changed = inputs.take(rows, axis=0)
        changed[:, columns] = donated[rows]
        predictions[rows] = fitted.predict_in_chunks(changed)
    return predictions


def _compute_partial_dependence(
    fitted: FittedRegression, background: Floats, node_counts: list[int]
) -> list[Floats]:
    """Return, for each used column, the mean prediction with it set to each of its nodes."""
    if not node_counts:
        return []
    column = np.repeat(fitted.used_columns, node_counts)
    node = np.concatenate([np.arange(count) for count in node_counts])
    grid = np.tile(background, (len(column), 1, 1))
    grid[np.arange(len(column)), :, column] = node[:, None]
    predictions = fitted.predict_in_chunks(grid.reshape(-1, grid.shape[2]))
    return np.split(predictions.reshape(len(column), -1).mean(axis=1), np.cumsum(node_counts)[:-1])


def _summarize_fold_curves(
    task: RankingTask, fold_curves: Sequence[dict[int, Floats]]
) -> Iterator[EffectCurves]:
    """Yield the folds' mean curves, with normal draws that have the jackknife's variance."""
    fold_count, variables = len(fold_curves), task.variables
    indices: Ints = np.arange(len(variables))
    if len(variables) > MAX_VARIABLES:
        indices = np.array(sorted(set[int]().union(*fold_curves)), int)
    if fold_count < 2 or not len(indices):
        return
    t_ratio = stdtrit(fold_count - 1, 0.5 + INTERVAL_LEVEL / 2) / INTERVAL_Z
    noise = task.make_rng(RandomStream.BANDS).standard_normal((fold_count, DRAW_COUNT // 2))
    noise = np.sqrt((fold_count - 1) / fold_count) * t_ratio * np.hstack([noise, -noise])
    variables = variables.select_variables(indices)
    for batch in variables.batches:
        flat = np.zeros(batch.node_count)
        curves = [
            [fold.get(index, flat) for fold in fold_curves] for index in indices[batch.members]
        ]
        centred = batch.center_curves(np.transpose(curves, (0, 2, 1)))
        mean = centred.mean(axis=2, keepdims=True)
        yield summarize_curves(batch, variables.specs, mean + (centred - mean) @ noise)
