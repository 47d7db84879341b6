"""The posterior of variables that are added one at a time to a smaller model.

It gives the crude ranking, the ranking adjusted for chosen confounders, and the importance of the
variables that screening left out of the joint fit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from msvi_core.methods.adaptive import priors
from msvi_core.methods.adaptive.conditional import ConditionalBatch
from msvi_core.methods.adaptive.importance import (
    MAX_PRIOR_ODDS,
    ImportanceDraws,
    compute_log_odds,
    compute_sd,
    sample_population_factor,
)
from msvi_core.methods.adaptive.marginal_likelihood import MarginalLikelihood, Quadratics
from msvi_core.methods.adaptive.term_search import EXPECTED_TIME_TERMS
from msvi_core.methods.adaptive.terms import MIN_REPORTED_LOG_ODDS
from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.curves import EffectCurves, summarize_curves
from msvi_core.methods.ranking.encoding import EncodedVariables, VariableBatch
from msvi_core.methods.ranking.screening import (
    MAX_CONTRAST_LEVELS,
    build_contrast_curves,
    compute_score_variance,
)
from msvi_core.methods.ranking.task import TimeEffect
from msvi_core.progress import Progress

DRAW_COUNT, WIDE_DRAW_COUNT = 256, 64
MAX_NARROW_VARIABLES = 300
"""A table with more variables gets `WIDE_DRAW_COUNT` draws."""
ODDS_ITERATIONS = 20
CHANGE_NEWTON_STEPS = 2
BACKFIT_ROUNDS = 2
MIN_BACKFIT_LOG_FACTOR = 6.0

_DEFAULT_LOG_WEIGHTS = priors.compute_log_slab_weights(
    priors.SHAPE_COUNTS[:, None], priors.SIZE_COUNTS[:, None]
).ravel()


class MarginalPosterior(NamedTuple):
    """The importance of each variable in order, with their curves and changes over time."""

    importance: ImportanceDraws
    curves: list[EffectCurves]
    time_effects: list[TimeEffect]


class _BatchDraws(NamedTuple):
    """By member: log Bayes factors and slab SDs of the main effect and of its change over time."""

    log_factor: Floats
    slab_sd: Floats
    time_log_factor: Floats
    time_slab_sd: Floats


class _Changes(NamedTuple):
    """By member: the log Bayes factor of a change over time, and the contrast that changes.

    `contrast` is (member, node), and `draws` of its coefficients are (member, period, draw).
    """

    log_factor: Floats
    contrast: Floats
    draws: Floats


def estimate_marginal_posterior(
    model: MarginalLikelihood,
    variables: EncodedVariables,
    rng: Generator,
    progress: Progress,
    prior_odds: float | None = None,
) -> MarginalPosterior:
    """Add each of `variables` to `model` alone, under the spike-and-slab prior.

    `prior_odds` are those of a main effect. By default they are estimated from the Bayes factors,
    which corrects for the number of variables.
    """
    draw_count = DRAW_COUNT if len(variables) <= MAX_NARROW_VARIABLES else WIDE_DRAW_COUNT
    time_log_prior = np.log(EXPECTED_TIME_TERMS / (len(variables) + 2))
    parts, curves, time_effects = [], [], []
    for batch_index, batch in enumerate(variables.batches):
        progress(batch_index / len(variables.batches), "one variable at a time")
        prior = priors.build_main_effect_prior(batch, variables.specs)
        quadratics, (time_log_factor, contrast, changes) = _fit_batch(
            model, variables, batch, prior.compute_covariance(), draw_count, rng
        )
        log_factor, draws = _sample_slabs(prior, *quadratics[:2], draw_count, rng)
        curves.append(summarize_curves(batch, variables.specs, draws))
        slab_sd = compute_sd(batch.distribution[1], draws)
        slab_sd *= sample_population_factor(batch, draws, rng)

        fractions, edges = model.likelihood.period_fractions, model.likelihood.period_edges
        time_variance = batch.compute_variance(contrast[..., None]) * (fractions @ changes**2)
        for member in np.flatnonzero(time_log_prior + time_log_factor > MIN_REPORTED_LOG_ODDS):
            by_period = draws[member] + contrast[member, :, None] * changes[member, :, None, :]
            time_effects.append(TimeEffect(int(batch.members[member]), edges, by_period))
        parts.append(_BatchDraws(log_factor, slab_sd, time_log_factor, np.sqrt(time_variance)))
    order = np.argsort(np.concatenate([batch.members for batch in variables.batches]))
    joined = _BatchDraws(*(np.concatenate(values)[order] for values in zip(*parts, strict=True)))
    odds = prior_odds or _estimate_prior_odds(joined.log_factor)
    return MarginalPosterior(
        _combine_slabs(joined, odds, time_log_prior, rng), curves, time_effects
    )


def _fit_batch(
    model: MarginalLikelihood,
    variables: EncodedVariables,
    batch: VariableBatch,
    covariance: Floats,
    draw_count: int,
    rng: Generator,
) -> tuple[Quadratics, _Changes]:
    """Backfit each member's average curve and its change over time.

    Fitted alone, the average curve would mistake a reversal for a U shape.
    """
    fractions, no_change = model.likelihood.period_fractions, np.zeros((len(covariance), 1, 1))
    quadratics = model.compute_quadratics(
        variables, batch, covariance, no_change.repeat(batch.node_count, axis=2)
    )
    changes = _sample_changes(batch, quadratics, fractions, draw_count, rng)
    changing = np.flatnonzero(changes.log_factor > MIN_BACKFIT_LOG_FACTOR)
    changing_batch = replace(batch, members=batch.members[changing])
    for _ in range(BACKFIT_ROUNDS if len(changing) else 0):
        mean_change = changes.contrast[:, None, :] * changes.draws.mean(axis=2, keepdims=True)
        refitted = model.compute_quadratics(
            variables, changing_batch, covariance[changing], mean_change[changing]
        )
        resampled = _sample_changes(changing_batch, refitted, fractions, draw_count, rng)
        for values, new_values in zip(
            (*quadratics, *changes), (*refitted, *resampled), strict=True
        ):
            values[changing] = new_values
    return quadratics, changes


def _sample_slabs(
    prior: priors.ShapePrior, score: Floats, information: Floats, draw_count: int, rng: Generator
) -> tuple[Floats, Floats]:
    """Return each member's log Bayes factor, and draws of its coefficients given inclusion."""
    posterior = ConditionalBatch.from_prior(prior, information)
    log_weights = posterior.compute_log_weights(score, _DEFAULT_LOG_WEIGHTS)
    draws = posterior.sample_members(score, log_weights, draw_count, rng)
    return np.logaddexp.reduce(log_weights, axis=1), draws


def _sample_changes(
    batch: VariableBatch,
    quadratics: Quadratics,
    period_fractions: Floats,
    draw_count: int,
    rng: Generator,
) -> _Changes:
    """Fit a change over time to the contrast of each member that shows the most."""
    contrasts = build_contrast_curves(batch, (), MAX_CONTRAST_LEVELS)
    member_count, period_count = len(contrasts), len(period_fractions)
    if period_count < 2:
        no_change = np.zeros((member_count, 1, draw_count))
        return _Changes(np.full(member_count, -np.inf), contrasts[..., 0], no_change)
    # Newton's method for each contrast's coefficient in each period, with a standard normal prior.
    values = contrasts.mT[:, :, None, :]
    events, expected = quadratics.period_events[:, None], quadratics.period_expected[:, None]
    coefficients = np.zeros((*values.shape[:2], period_count))
    for _ in range(CHANGE_NEWTON_STEPS):
        fitted = expected * np.exp((values * coefficients[..., None]).clip(-12, 12))
        totals = np.maximum(events.sum(axis=3), 1e-9)
        fitted *= (totals / np.maximum(fitted.sum(axis=3), 1e-9))[..., None]
        weights = compute_score_variance(events, fitted)
        variances = (weights * values**2).sum(axis=3) - (weights * values).sum(axis=3) ** 2 / totals
        variances = variances.clip(min=1e-6)
        scores = ((events - fitted) * values).sum(axis=3) + variances * coefficients
        coefficients = scores / (variances + 1)
    members, best = np.arange(member_count), (scores * coefficients).sum(axis=2).argmax(axis=1)
    score, variance = scores[members, best], variances[members, best]
    # The average over time is the main effect's, so it is profiled out.
    fraction = variance / variance.sum(axis=1, keepdims=True)
    score = score - fraction * score.sum(axis=1, keepdims=True)
    information = variance[..., None] * (np.eye(period_count) - fraction[:, None, :])
    prior = priors.build_time_prior(period_fractions, member_count)
    log_factor, draws = _sample_slabs(prior, score, information, draw_count, rng)
    return _Changes(log_factor - np.log(contrasts.shape[2]), contrasts[members, :, best], draws)


def _estimate_prior_odds(log_factors: Floats) -> float:
    """Estimate the odds of inclusion by EM, from the Beta prior and the log Bayes factors."""
    included_count, excluded_count = priors.INCLUSION_COUNTS
    odds = 1 / (len(log_factors) + 1)
    for _ in range(ODDS_ITERATIONS):
        expected_count = float(expit(np.log(odds) + log_factors).sum())
        odds = (included_count + expected_count) / (
            excluded_count + len(log_factors) - expected_count
        )
    return odds


def _combine_slabs(
    slabs: _BatchDraws, prior_odds: float, time_log_prior: float, rng: Generator
) -> ImportanceDraws:
    """Combine the slabs with the spikes. The main effect and its change are independent."""
    main = expit(np.log(prior_odds) + slabs.log_factor)[:, None]
    time = expit(time_log_prior + slabs.time_log_factor)[:, None]
    has_main, has_time = (rng.random(slabs.slab_sd.shape) < p for p in (main, time))
    time_sd = slabs.time_slab_sd * has_time
    slab_sd = np.hypot(slabs.slab_sd, time_sd)
    mean = (time_sd + main * (slab_sd - time_sd)).mean(axis=1)
    capped = expit(np.log(min(prior_odds, MAX_PRIOR_ODDS)) + slabs.log_factor)[:, None]
    log_odds = compute_log_odds(capped + (1 - capped) * time, MAX_PRIOR_ODDS)
    return ImportanceDraws(np.where(has_main, slab_sd, time_sd), slab_sd, mean, log_odds)
