"""The unadjusted ranking that every result gives beside the adjusted one."""

import numpy as np

from msvi_core.methods.adaptive.learner import rank_one_at_a_time
from msvi_core.methods.arrays import Floats
from msvi_core.methods.cox.solver import FitError, fit_cox
from msvi_core.methods.ranking.evidence import NONE
from msvi_core.methods.ranking.task import RandomStream, Ranking, RankingTask
from msvi_core.progress import Progress

MAX_REFITTED_LEVELS = 20


def rank_crude(task: RankingTask, progress: Progress, *, with_groups: bool = False) -> Ranking:
    """Rank each variable alone; `with_groups` also measures each of `task.groups`.

    A category with evidence gets its Cox estimates as its curve. The prior's shape in which only
    one level differs would pull the other levels' crude ratios towards 1.
    """
    ranking = rank_one_at_a_time(task, np.empty(0, int), progress, with_groups=with_groups)
    for index, spec in enumerate(task.variables.specs):
        is_refitted = spec.kind == "category" and len(spec.nodes) <= MAX_REFITTED_LEVELS
        if is_refitted and ranking.variables.evidence[index] > NONE:
            curve = ranking.curve_by_name[spec.name]
            try:
                draws = _sample_level_effects(task, index, curve.draws.shape[1])
            except FitError:
                continue  # A level with no event keeps its shrunk, finite estimate.
            curve.draws[:] = draws - curve.node_fraction @ draws
    return ranking


def _sample_level_effects(task: RankingTask, index: int, draw_count: int) -> Floats:
    """Return normal draws (level, draw) of a Cox model of one category, where it is recorded."""
    level = task.variables.position[index]
    rows = np.flatnonzero(~np.isnan(level))
    design = level[rows, None] == task.variables.specs[index].nodes[1:]
    fit = fit_cox(design.astype(float), task.risk_set.select_rows(rows))
    # Whitened noise gives the draws exactly the fit's mean and covariance.
    noise = task.make_rng(RandomStream.CRUDE_LEVELS).standard_normal((draw_count, design.shape[1]))
    noise = np.linalg.qr(noise - noise.mean(axis=0))[0].T * np.sqrt(draw_count)
    variances, axes = np.linalg.eigh(fit.covariance)
    draws = fit.coefficient[:, None] + (axes * np.sqrt(variances.clip(min=0))) @ noise
    return np.vstack([np.zeros(draw_count), draws])
