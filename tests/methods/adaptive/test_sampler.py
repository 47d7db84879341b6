from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import betaln, gammaln, logsumexp

from msvi_core.methods.adaptive.conditional import ConditionalBatch
from msvi_core.methods.adaptive.convergence import MAX_RHAT, compute_rhat, is_stationary
from msvi_core.methods.adaptive.priors import (
    EFFECT_SIZES,
    INCLUSION_COUNTS,
    SHAPE_COUNTS,
    SHAPE_FAMILY,
    SIZE_COUNTS,
    Shape,
    ShapePrior,
)
from msvi_core.methods.adaptive.sampler import GibbsSampler
from msvi_core.methods.adaptive.swaps import Swap

BINARY_PRIOR = ShapePrior.from_curves({}, {Shape.BINARY: np.ones((1, 1, 1))})
NUMBER_PRIOR = ShapePrior.from_curves(
    {Shape.QUADRATIC: np.array([[[0.8, 0.1], [0.0, 0.6]]])},
    {Shape.LINEAR: np.array([[[1.0], [0.0]]]), Shape.STEP: np.array([[[0.6, 0.7], [0.8, -0.7]]])},
)
INTERACTION_PRIOR = ShapePrior.from_curves({}, {Shape.INTERACTION: np.ones((1, 1, 1))})
PRIORS = [NUMBER_PRIOR, BINARY_PRIOR, INTERACTION_PRIOR]
BLOCKS = [slice(0, 2), slice(2, 3), slice(3, 4)]
TERM_LOG_ODDS = -1.5
CANDIDATE_COUNT = 5


def compute_log_dirichlet_multinomial(pseudo_counts, counts):
    posterior = pseudo_counts + counts
    return (gammaln(posterior) - gammaln(pseudo_counts)).sum() - (
        gammaln(posterior.sum()) - gammaln(pseudo_counts.sum())
    )


def enumerate_posterior(score, information):
    """Sum over every form and size of every effect, with the hyperparameters integrated out."""
    choices = [[None, *product(range(len(p.shape)), range(len(EFFECT_SIZES)))] for p in PRIORS]
    log_weights, inclusions, means = [], [], []
    for state in product(*choices):
        covariance, log_weight = np.zeros((4, 4)), TERM_LOG_ODDS * (state[2] is not None)
        shape_counts, size_counts = np.zeros(len(Shape)), np.zeros(len(EFFECT_SIZES))
        for prior, block, choice in zip(PRIORS, BLOCKS, state, strict=True):
            if choice:
                form, size = choice
                curves = prior.curves[0][:, prior.form == form] * EFFECT_SIZES[size]
                covariance[block, block] = curves @ curves.T
                log_weight += prior.log_weight[0, form]
                shape_counts[prior.shape[form]] += 1
                size_counts[size] += 1
        included_count = sum(choice is not None for choice in state[:2])
        log_weight += betaln(
            *np.add(INCLUSION_COUNTS, [included_count, CANDIDATE_COUNT - included_count])
        )
        log_weight += compute_log_dirichlet_multinomial(SIZE_COUNTS, size_counts)
        for family in set(SHAPE_FAMILY):
            shapes = np.flatnonzero(family == SHAPE_FAMILY)
            log_weight += compute_log_dirichlet_multinomial(
                SHAPE_COUNTS[shapes], shape_counts[shapes]
            )
        system = np.eye(4) + information @ covariance
        mean = covariance @ np.linalg.solve(system, score)
        log_weights.append(log_weight + (score @ mean - np.linalg.slogdet(system)[1]) / 2)
        inclusions.append([choice is not None for choice in state])
        means.append(mean)
    weights = np.exp(log_weights - logsumexp(log_weights))
    return weights @ inclusions, weights @ means


def run_sampler(score, information, swaps, sweep_count, chain_count=4000):
    sampler = GibbsSampler(chain_count, 2, CANDIDATE_COUNT, np.random.default_rng(0))
    conditionals = [
        ConditionalBatch.from_prior(prior, information[None, block, block]).list_members()[0]
        for prior, block in zip(PRIORS, BLOCKS, strict=True)
    ]
    sampler.set_target_density(BLOCKS, conditionals, [TERM_LOG_ODDS], score, information)
    states = []
    for _ in range(sweep_count):
        sampler.run_sweep(swaps, is_full=True)
        states.append(sampler.copy_state())
    kept = states[sweep_count // 2 :]
    return (
        np.mean([state.included for state in kept], axis=(0, 2)),
        np.mean([state.coefficients for state in kept], axis=(0, 2)),
    )


def build_likelihood(correlation, event_count):
    """Columns 0, 2 and 3 are correlated, and share the effect equally."""
    information = np.eye(4)
    information[np.ix_([0, 2, 3], [0, 2, 3])] = correlation + (1 - correlation) * np.eye(3)
    information *= event_count
    return information @ [0.2, 0.05, 0.2, 0.2], information


ALL_SWAPS = [Swap(0, [1]), Swap(2, [0, 1])]


@pytest.mark.parametrize("swaps", [[], ALL_SWAPS], ids=["single updates", "swap moves"])
def test_sampler_matches_enumerated_posterior(swaps):
    score, information = build_likelihood(0.6, 60)
    expected_inclusion, expected_mean = enumerate_posterior(score, information)
    inclusion, mean = run_sampler(score, information, swaps, 30)
    assert (abs(expected_inclusion - 0.5) < 0.4).all()
    assert_allclose(inclusion, expected_inclusion, atol=0.012)
    assert_allclose(mean, expected_mean, atol=0.005)


def test_swap_moves_reach_enumerated_posterior_where_single_updates_do_not():
    score, information = build_likelihood(0.9995, 2000)
    expected_inclusion, expected_mean = enumerate_posterior(score, information)
    inclusion, mean = run_sampler(score, information, ALL_SWAPS, 40)
    assert_allclose(inclusion, expected_inclusion, atol=0.02)
    assert_allclose(mean, expected_mean, atol=0.012)
    assert abs(run_sampler(score, information, [], 40)[1] - expected_mean).max() > 0.1


def test_conditional_posterior_matches_numerical_integral():
    score, information, draw_count = 14.0, 50.0, 40_000
    values, step = np.linspace(-6, 6, 20_001, retstep=True)
    density = np.mean([np.exp(-((values / sd) ** 2) / 2) / sd for sd in EFFECT_SIZES], axis=0)
    log_joint = np.log(density / np.sqrt(2 * np.pi)) + score * values - information * values**2 / 2
    expected_log_odds = logsumexp(log_joint) + np.log(step)
    expected_mean = np.average(values, weights=np.exp(log_joint))

    posterior = ConditionalBatch.from_prior(BINARY_PRIOR, np.full((1, 1, 1), information))
    log_prior = np.full(len(Shape) * len(EFFECT_SIZES), -np.log(len(EFFECT_SIZES)), np.float32)
    rng = np.random.default_rng(0)
    draw = posterior.list_members()[0].sample_slab(
        np.full((1, draw_count), score, np.float32), log_prior[:, None], rng
    )
    assert_allclose(draw.log_odds, expected_log_odds, rtol=1e-4)
    assert draw.coefficients.mean() == pytest.approx(expected_mean, abs=0.003)

    log_weights = posterior.compute_log_weights(np.array([[score]]), log_prior)
    assert logsumexp(log_weights) == pytest.approx(expected_log_odds, rel=1e-4)
    draws = posterior.sample_members(np.array([[score]]), log_weights, 1000, rng)
    assert draws.mean() == pytest.approx(expected_mean, abs=0.001)


def test_rhat_detects_chains_in_separate_modes():
    rng = np.random.default_rng(0)
    mixed = 0.1 * rng.standard_normal((9, 1, 64))
    assert compute_rhat(mixed) == pytest.approx(1, abs=0.03)
    assert compute_rhat(mixed + 0.2 * (np.arange(64) // 32)) > MAX_RHAT


def test_is_stationary_detects_drift():
    before, after = 0.1 * np.random.default_rng(0).standard_normal((2, 3, 64))
    assert is_stationary(before, after)
    assert not is_stationary(before, after + np.array([[0], [0.15], [0]]))
