"""Fitting the adaptive model: the paper's second step, repeated to convergence.

Each round takes the martingale residual under the current fit, which gives a quadratic
approximation of the log likelihood, and samples the effects under it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from msvi_core.methods.adaptive import priors
from msvi_core.methods.adaptive.conditional import ConditionalBatch, ConditionalPosterior
from msvi_core.methods.adaptive.convergence import MAX_RHAT, compute_rhat, is_stationary
from msvi_core.methods.adaptive.design import DesignMatrix
from msvi_core.methods.adaptive.sampler import Draws, GibbsSampler
from msvi_core.methods.adaptive.swaps import find_term_swaps, find_variable_swaps
from msvi_core.methods.adaptive.term_search import TermSearch
from msvi_core.methods.adaptive.terms import Term, TermKind
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.methods.ranking.screening import compute_score_variance, select_top_variables
from msvi_core.methods.survival.likelihood import HazardLikelihood
from msvi_core.progress import Progress

MAX_JOINT_VARIABLES = 128
"""The most variables that are fitted jointly. Any others are judged against that fit."""
KEPT_SWEEPS = 9
FULL_SWEEP_INTERVAL = 3
EXTRA_UPDATE_COUNTS = (0, 3, 12, 30)
"""Extra updates of the slowly mixing effects before each sweep, in successive attempts."""
SLOW_RHAT = 1.025
MAX_SAFE_STEP = 0.25
"""A Newton step with a larger root mean square on the log hazard gets a line search."""


@dataclass(frozen=True)
class SamplerConfig:
    """The amount of computation in a fit.

    Attributes
    ----------
    chain_count, sweeps_per_round, min_rounds, max_rounds
        The size of the burn-in. Only a round's first sweep updates the weak effects.
    search_rounds
        The rounds after which terms are sought, until a search finds none.
    min_term_log_odds
        The log odds in the search that a term needs in order to be fitted.
    max_information_drift
        The information is recomputed once the log hazard has moved by this root mean square.
    swaps_correlated
        Whether correlated variables get swap moves. Predictions do not need them.
    disperses_chains
        Whether the superchains start apart, as the convergence check needs.
    stops_without_terms
        Whether a search that finds no term ends the burn-in.
    """

    chain_count: int
    sweeps_per_round: int
    min_rounds: int
    max_rounds: int
    search_rounds: tuple[int, ...]
    min_term_log_odds: float
    max_information_drift: float
    swaps_correlated: bool
    disperses_chains: bool = False
    stops_without_terms: bool = False


RANKING_CONFIG = SamplerConfig(
    64, 3, 3, 25, (1, 2), -3, 0.12, swaps_correlated=True, disperses_chains=True
)
PILOT_CONFIG = SamplerConfig(16, 2, 2, 2, (0,), -2, 0.8, swaps_correlated=False)
"""Enough for the posterior mean of the log hazard."""
CONCORDANCE_CONFIG = replace(PILOT_CONFIG, sweeps_per_round=3, stops_without_terms=True)
"""Enough for the order of the patients' log hazards."""
EVIDENCE_CONFIG = SamplerConfig(
    16, 6, 3, 3, (1,), -2, 0.3, swaps_correlated=True, stops_without_terms=True
)
"""Enough for inclusion probabilities."""


class Sample(NamedTuple):
    """Posterior draws, with the largest R̂ of an effect's size and the verdict on convergence."""

    draws: Draws
    max_rhat: float
    converged: bool


class AdditiveModel:
    """The posterior of the log hazard, for variables that are fitted jointly.

    Parameters
    ----------
    likelihood
        The transition's likelihood.
    variables
        The imputed variables.
    candidate_count
        The number of variables before screening.
    config
        The amount of computation.
    rng
        The source of all draws.

    Attributes
    ----------
    design, sampler
        The model's columns and chains.
    log_ratio, log_variance
        The current estimate of the posterior mean log hazard ratio, as (period or 1, piece), and
        its variance over the imputed values, if there are any.
    state
        The likelihood there.
    dispersion
        The factor by which the log likelihood is divided.
    """

    def __init__(
        self,
        likelihood: HazardLikelihood,
        variables: EncodedVariables,
        candidate_count: int,
        config: SamplerConfig,
        rng: Generator,
    ) -> None:
        self.likelihood, self.variables = likelihood, variables
        self._candidate_count, self._config, self._rng = candidate_count, config, rng
        self.design = DesignMatrix(variables, likelihood.period_count)
        self.sampler = GibbsSampler(config.chain_count, len(variables), candidate_count, rng)
        self._priors = [
            (batch.members, priors.build_main_effect_prior(batch, variables.specs))
            for batch in variables.batches
        ]
        self._swaps = find_variable_swaps(variables) if config.swaps_correlated else []
        self._center = np.zeros(self.design.width)
        self.log_ratio: Floats = np.zeros((1, len(likelihood.risk_set)))
        self.log_variance: Floats | None = None
        self.state = likelihood.evaluate_at(self.log_ratio)
        self._information_log_ratio: Floats | None = None
        self._is_stationary = False

    def run_burn_in(self, progress: Progress) -> "AdditiveModel":
        """Alternate approximation and sampling until the chains stop drifting; return self."""
        config, sizes, is_searching = self._config, [], True
        for round_index in range(config.max_rounds):
            progress(1 - 0.7**round_index, "fitting")
            self._expand_likelihood()
            for sweep_index in range(config.sweeps_per_round):
                if config.disperses_chains and round_index == sweep_index == 0:
                    self.sampler.run_dispersing_sweep()
                else:
                    self.sampler.run_sweep(self._swaps, is_full=sweep_index == 0)
            sizes.append(self._compute_sizes())
            self._update_center()
            if round_index in config.search_rounds and is_searching:
                is_searching = self._add_terms()
                if config.stops_without_terms and not is_searching:
                    break
            elif round_index + 1 >= config.min_rounds and is_stationary(*sizes[-2:]):
                self._is_stationary = True
                break
        return self

    def sample_posterior(self, progress: Progress) -> Sample:
        """Keep `KEPT_SWEEPS` states of every chain; start again with more updates if they disagree.

        The extra updates go to the effects whose R̂ exceeded `SLOW_RHAT`, and to their alternatives.
        """
        is_slow = np.zeros(len(self.design.blocks), bool)
        for attempt, update_count in enumerate(EXTRA_UPDATE_COUNTS):
            swaps = [swap for swap in self._swaps if is_slow[swap.effects].any()]
            slow_effects = np.flatnonzero(is_slow)
            effects = np.array(sorted(set(slow_effects).union(*(s.effects for s in swaps))), int)
            states, sizes = [], []
            for sweep_index in range(KEPT_SWEEPS):
                progress(1 - 0.5 ** (attempt + sweep_index / KEPT_SWEEPS), "sampling")
                for _ in range(update_count):
                    self.sampler.update_effects(effects, swaps)
                self.sampler.run_sweep(self._swaps, is_full=sweep_index % FULL_SWEEP_INTERVAL == 0)
                states.append(self.sampler.copy_state())
                sizes.append(self._compute_sizes())
            rhat = compute_rhat(np.array(sizes))
            if rhat.max() <= MAX_RHAT:
                break
            is_slow |= rhat > SLOW_RHAT
        draws, max_rhat = Draws(*map(np.hstack, zip(*states, strict=True))), float(rhat.max())
        return Sample(draws, max_rhat, self._is_stationary and max_rhat <= MAX_RHAT)

    def compute_accuracy(self, effect: int) -> float:
        """Return the log likelihood lost without `effect`, over the quadratic's loss, in [0.5, 1].

        It is well below 1 where a few events in a small subgroup make the quadratic overconfident.
        """
        block, coefficients = self.design.blocks[effect], np.zeros(self.design.width)
        coefficients[block] = self._center[block]
        contribution = self.design.compute_log_ratio(coefficients)
        with_effect, without = (
            self.likelihood.evaluate_at(log_ratio, self.log_variance, self.state)
            for log_ratio in (self.log_ratio, self.log_ratio - contribution)
        )
        slope = (self.likelihood.compute_residuals(with_effect) * contribution).sum()
        curvature = coefficients @ self._information @ coefficients * self.dispersion / 2
        exact_loss = with_effect.log_likelihood - without.log_likelihood
        return float(np.clip(exact_loss / max(float(slope + curvature), 1e-9), 0.5, 1))

    def _compute_sizes(self) -> Floats:
        """Approximate each effect's standard deviation on the log hazard, as (effect, chain)."""
        return np.sqrt(
            self.sampler.compute_chi_squares() / int(self.likelihood.risk_set.event.sum())
        )

    def _compute_rms(self, change: Floats) -> float:
        """Return the root mean square of `change` (period or 1, piece), weighted by the hazard."""
        expected = self.state.expected
        return float(np.sqrt((change**2 @ expected).mean() / expected.sum()))

    def _expand_likelihood(self) -> None:
        """Expand the log likelihood about the centre, and make that the sampler's target."""
        design, likelihood = self.design, self.likelihood
        if (
            self._information_log_ratio is None
            or self._compute_rms(self.log_ratio - self._information_log_ratio)
            > self._config.max_information_drift
        ):
            self._information_log_ratio = self.log_ratio
            self.dispersion = likelihood.estimate_dispersion(self.state)
            weights = likelihood.compute_weights(self.state) / np.float32(self.dispersion)
            stratum = likelihood.risk_set.stratum
            self._information = design.compute_information(weights, stratum, self._rng)
            self._conditionals = self._build_conditionals()
        score = design.compute_score(likelihood.compute_residuals(self.state)) / self.dispersion
        self.sampler.set_target_density(
            design.blocks,
            self._conditionals,
            [term.log_prior_odds for term in design.terms],
            score + self._information @ self._center,
            self._information,
        )

    def _build_conditionals(self) -> list[ConditionalPosterior]:
        blocks, conditionals = self.design.blocks, dict[int, ConditionalPosterior]()
        for effects, prior in self._priors:
            information = np.stack([self._information[blocks[k], blocks[k]] for k in effects])
            members = ConditionalBatch.from_prior(prior, information).list_members()
            conditionals.update(zip(effects.tolist(), members, strict=True))
        return [conditionals[effect] for effect in range(len(blocks))]

    def _update_center(self) -> None:
        """Move the centre towards the posterior mean, halving the step while it overshoots."""
        step = self.sampler.compute_mean() - self._center
        change = self.design.compute_log_ratio(step)

        def compute_log_likelihood(length: float) -> float:
            log_ratio = self.log_ratio + length * change
            return self.likelihood.evaluate_at(
                log_ratio, self.log_variance, self.state
            ).log_likelihood

        length = 1.0
        if self._compute_rms(change) > MAX_SAFE_STEP:
            best = compute_log_likelihood(length)
            while length > 0.01 and (shorter := compute_log_likelihood(length / 2)) > best + 2:
                length, best = length / 2, shorter
        self._center = self._center + length * step
        self.log_ratio = self.log_ratio + length * change
        self.log_variance = self.design.compute_imputation_variance(self._center)
        self.state = self.likelihood.evaluate_at(self.log_ratio, self.log_variance, self.state)

    @cached_property
    def _search(self) -> TermSearch:
        likelihood, expected = self.likelihood, self.state.expected
        sampling_sizes = np.sqrt((likelihood.risk_set.event - expected) ** 2 + expected**2)
        return TermSearch(
            self.variables,
            self._candidate_count,
            likelihood.period_fractions,
            sampling_sizes + 0.05 * expected.mean(),
            self._rng,
        )

    def _add_terms(self) -> bool:
        """Add the terms that a search of the residuals proposes; return whether there are any."""
        likelihood, design, dispersion = self.likelihood, self.design, np.float32(self.dispersion)
        residuals = likelihood.period_events - likelihood.compute_period_expected(self.state)
        terms = self._search.find_terms(
            residuals / dispersion,
            likelihood.compute_weights(self.state) / dispersion,
            self.sampler.probability[: len(self.variables)].mean(axis=1, dtype=float),
            design.terms,
            self._config.min_term_log_odds,
        )
        if not terms:
            return False
        for effect, term in enumerate(terms, len(design.blocks)):
            self._priors.append((np.array([effect]), self._build_term_prior(term)))
        design.add_terms(terms)
        self._swaps += find_term_swaps(design, len(terms))
        self._center = np.pad(self._center, (0, design.width - len(self._center)))
        self._information_log_ratio = None
        if design.profiles.shape[1] > len(self.log_ratio):
            self.log_ratio = self.log_ratio.repeat(likelihood.period_count, axis=0)
            self.state = likelihood.evaluate_at(self.log_ratio, self.log_variance, self.state)
        return True

    def _build_term_prior(self, term: Term) -> priors.ShapePrior:
        if term.kind is TermKind.INTERACTION:
            return priors.build_interaction_prior(term.contrasts)
        if term.kind is TermKind.TIME:
            return priors.build_time_prior(self.likelihood.period_fractions)
        is_missing = np.isnan(self.variables.position[term.variables[0]])
        return priors.build_missing_prior(np.average(is_missing, weights=self.variables.weight))


def fit_model(
    likelihood: HazardLikelihood,
    variables: EncodedVariables,
    config: SamplerConfig,
    rng: Generator,
    progress: Progress,
) -> tuple[Ints, AdditiveModel]:
    """Screen `variables` down to `MAX_JOINT_VARIABLES`, and run the burn-in of their model.

    Returns the ascending indices of the variables that are fitted jointly, and the model.
    """
    event = likelihood.risk_set.event

    def screen_variables(expected: Floats) -> Ints:
        variance = compute_score_variance(event, expected)
        return select_top_variables(variables, event - expected, variance, MAX_JOINT_VARIABLES // 2)

    def build_model(indices: Ints, config: SamplerConfig) -> AdditiveModel:
        selected = variables.select_variables(indices)
        return AdditiveModel(likelihood, selected, len(variables), config, rng)

    indices: Ints = np.arange(len(variables))
    if len(variables) > MAX_JOINT_VARIABLES:
        # Half are the strongest marginally, and half best explain the residual of those.
        indices = screen_variables(likelihood.risk_set.compute_expected_events())
        pilot = build_model(indices, PILOT_CONFIG)
        pilot.run_burn_in(lambda *_: progress(0, "screening"))
        indices = np.union1d(indices, screen_variables(pilot.state.expected))
    return indices, build_model(indices, config).run_burn_in(progress)
