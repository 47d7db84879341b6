"""The adaptive learner's entry points, each for one transition."""

from dataclasses import replace

import numpy as np

from msvi_core.methods.adaptive.coarsening import coarsen_numbers
from msvi_core.methods.adaptive.fit import (
    CONCORDANCE_CONFIG,
    EVIDENCE_CONFIG,
    RANKING_CONFIG,
    AdditiveModel,
    Sample,
    fit_model,
)
from msvi_core.methods.adaptive.hazard_model import HazardModel
from msvi_core.methods.adaptive.importance import compute_log_odds
from msvi_core.methods.adaptive.marginal import estimate_marginal_posterior
from msvi_core.methods.adaptive.marginal_likelihood import (
    OffsetLikelihood,
    build_marginal_likelihood,
)
from msvi_core.methods.adaptive.posterior import Posterior
from msvi_core.methods.adaptive.terms import TermKind
from msvi_core.methods.adaptive.weak_missingness import sample_missing_effects
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.evidence import classify_log_odds
from msvi_core.methods.ranking.task import ImportanceEstimates, RandomStream, Ranking, RankingTask
from msvi_core.methods.survival.concordance import (
    MAX_TEST_EVENTS,
    estimate_concordance,
    split_folds,
)
from msvi_core.methods.survival.likelihood import HazardLikelihood
from msvi_core.methods.survival.risk_sets import RiskSet
from msvi_core.progress import Progress, make_step_callback

IMPORTANCE_SCALE = "Importance (SD of the variable's contribution to the log hazard)"
EFFECT_SCALE = "Log hazard ratio against the average patient"
FOLD_COUNT = 3


def estimate_importance(task: RankingTask, progress: Progress) -> Ranking:
    """Rank the variables of `task`, each adjusted for all the others."""
    indices, model, sample = _sample_joint_model(task, make_step_callback(progress, 0, 2))
    rng, report = task.make_rng(RandomStream.BANDS), make_step_callback(progress, 1, 2)
    posterior = Posterior(model, sample.draws, rng)
    members, importances, curves = [], [], []
    for batch in model.variables.batches:
        report(0, "summarising")
        importance, batch_curves = posterior.summarize_batch(batch)
        members.append(indices[batch.members])
        importances.append(importance)
        curves.append(batch_curves)
    time_effects = posterior.list_time_effects(indices)

    screened_out = np.setdiff1d(np.arange(len(task.variables)), indices)
    if len(screened_out):
        marginal = estimate_marginal_posterior(
            OffsetLikelihood(model.likelihood, model.state),
            task.variables.select_variables(screened_out),
            rng,
            report,
            prior_odds=model.sampler.median_inclusion_odds,
        )
        members.append(screened_out)
        importances.append(marginal.importance)
        curves += marginal.curves
        time_effects += [
            effect._replace(variable_index=int(screened_out[effect.variable_index]))
            for effect in marginal.time_effects
        ]
    order = np.argsort(np.concatenate(members))
    estimates = ImportanceEstimates.from_parts([part.to_estimates() for part in importances])[order]
    draw_count = min(part.draws.shape[1] for part in importances)
    draws = np.vstack([part.draws[:, -draw_count:] for part in importances])[order]

    groups = []
    for group in task.groups:
        inside = np.flatnonzero(np.isin(indices, group.members))
        joint = posterior.summarize_group(inside, draws[np.setdiff1d(group.members, indices)])
        groups.append(_raise_group_evidence(joint.to_estimates(), estimates[group.members]))
    return Ranking(
        variables=estimates,
        groups=ImportanceEstimates.from_parts(groups),
        draws=draws,
        curves=curves,
        interactions=posterior.list_interactions(indices),
        expected=model.state.expected,
        time_effects=time_effects,
        missing_effects=posterior.find_missing_effects(indices),
        converged=sample.converged,
        max_rhat=sample.max_rhat,
        model=_build_hazard_model(task, indices, model, sample),
    )


def rank_one_at_a_time(
    task: RankingTask, confounders: Ints, progress: Progress, *, with_groups: bool = True
) -> Ranking:
    """Rank the variables of `task`, each adjusted for `confounders` alone.

    Parameters
    ----------
    task
        The transition and its variables.
    confounders
        Indices of variables; none gives the crude ranking. Each confounder is adjusted for the
        others.
    progress
        The progress callback.
    with_groups
        Whether to fit each of `task.groups` jointly with the confounders. If false, the ranking
        has no groups.
    """
    likelihood, confounders = HazardLikelihood(task.risk_set), np.unique(confounders).astype(int)
    rng = task.make_rng(RandomStream.ONE_AT_A_TIME)
    base = build_marginal_likelihood(likelihood, task.variables, confounders)
    marginal = estimate_marginal_posterior(base, task.variables, rng, progress)
    estimates, groups = marginal.importance.to_estimates(), []
    for group in task.groups if with_groups else []:
        progress(1, "groups")
        selected = np.union1d(group.members, confounders)
        variables = task.variables.select_variables(selected)
        indices, model = fit_model(likelihood, variables, RANKING_CONFIG, rng, lambda *_: None)
        posterior = Posterior(model, model.sample_posterior(lambda *_: None).draws, rng)
        inside = np.flatnonzero(np.isin(selected[indices], group.members))
        joint = posterior.summarize_group(inside, np.empty((0, 1)))
        groups.append(_raise_group_evidence(joint.to_estimates(), estimates[group.members]))
    return Ranking(
        variables=estimates,
        groups=ImportanceEstimates.from_parts(groups),
        draws=marginal.importance.draws,
        curves=marginal.curves,
        expected=base.state.expected,
        time_effects=marginal.time_effects,
    )


def fit_hazard_model(task: RankingTask, progress: Progress) -> HazardModel:
    """Return the `model` of `estimate_importance`, without the rest of its ranking."""
    return _build_hazard_model(task, *_sample_joint_model(task, progress))


def estimate_hazard_evidence(task: RankingTask, progress: Progress) -> Ranking:
    """Return only the evidence of the variables and of the groups, from a short joint fit."""
    likelihood, rng = HazardLikelihood(task.risk_set), task.make_rng(RandomStream.BRIEF)
    indices, model = fit_model(
        likelihood, coarsen_numbers(task.variables), EVIDENCE_CONFIG, rng, progress
    )
    by_effect = model.sampler.probability
    probability = np.zeros((len(task.variables), by_effect.shape[1]))
    probability[indices] = by_effect[: len(indices)]
    for effect, term in enumerate(model.design.terms, len(indices)):
        if term.kind is not TermKind.MISSING:
            members = indices[list(term.variables)]
            probability[members] = np.maximum(probability[members], by_effect[effect])
    odds = model.sampler.median_inclusion_odds
    by_group = [
        compute_log_odds(probability[group.members].max(axis=0, initial=0), odds)
        for group in task.groups
    ]
    return Ranking(
        ImportanceEstimates.from_evidence(classify_log_odds(compute_log_odds(probability, odds))),
        ImportanceEstimates.from_evidence(classify_log_odds(by_group)),
    )


def estimate_held_out_concordance(task: RankingTask, progress: Progress) -> Ranking:
    """Return only the concordance. Each fold repeats the screening and the search for terms."""
    risk_set, variables = task.risk_set, coarsen_numbers(task.variables)
    rng = task.make_rng(RandomStream.FOLDS)
    tests: list[tuple[RiskSet, Floats]] = []
    folds = split_folds(risk_set, FOLD_COUNT, rng, thin_training=True)
    for fold_index, (train, test) in enumerate(folds):
        if not risk_set.event[train].any():
            continue
        report = make_step_callback(progress, fold_index, FOLD_COUNT)
        likelihood = HazardLikelihood(risk_set.select_rows(train))
        indices, model = fit_model(
            likelihood, variables.select_rows(train), CONCORDANCE_CONFIG, rng, report
        )
        fitted = HazardModel.from_fit(model, indices, model.sampler.compute_mean()[:, None])
        scores = fitted.predict_log_hazard(variables.select_rows(test))[..., 0]
        edges, held_out = [-np.inf, *fitted.period_starts[1:], np.inf], risk_set.select_rows(test)
        for period, period_scores in enumerate(scores):
            rows, in_period = held_out.select_period(edges[period], edges[period + 1])
            tests.append((in_period, period_scores[rows]))
        if sum(tested.event.sum() for tested, _ in tests) > MAX_TEST_EVENTS / 2:
            break
    return replace(Ranking.from_unfitted(task), concordance=estimate_concordance(tests))


def _sample_joint_model(
    task: RankingTask, progress: Progress
) -> tuple[Ints, AdditiveModel, Sample]:
    indices, model = fit_model(
        HazardLikelihood(task.risk_set),
        task.variables,
        RANKING_CONFIG,
        task.make_rng(RandomStream.ADAPTIVE),
        make_step_callback(progress, 0, 2),
    )
    return indices, model, model.sample_posterior(make_step_callback(progress, 1, 2))


def _build_hazard_model(
    task: RankingTask, indices: Ints, model: AdditiveModel, sample: Sample
) -> HazardModel:
    """Take every chain's state in the middle and at the end, and add the weak missing effects."""
    coefficients, chain_count = sample.draws.coefficients, RANKING_CONFIG.chain_count
    sweeps = coefficients.reshape(len(coefficients), -1, chain_count)
    kept = sweeps[:, [sweeps.shape[1] // 2, -1]].reshape(len(coefficients), -1)
    fitted, rng = HazardModel.from_fit(model, indices, kept), task.make_rng(RandomStream.MISSING)
    weak_effects = {
        int(indices[variable]): draws + fitted.missing_effects.get(indices[variable], 0)
        for variable, draws in sample_missing_effects(model, fitted.draw_count, rng).items()
    }
    return replace(fitted, missing_effects=weak_effects)


def _raise_group_evidence(
    group: ImportanceEstimates, members: ImportanceEstimates
) -> ImportanceEstimates:
    """Give `group` at least the evidence of its strongest member."""
    return replace(group, evidence=np.maximum(group.evidence, members.evidence.max(initial=0)))
