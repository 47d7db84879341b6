"""Summaries of the joint posterior: importance, evidence, curves and the terms."""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from msvi_core.methods.adaptive.fit import AdditiveModel
from msvi_core.methods.adaptive.importance import (
    MAX_PRIOR_ODDS,
    ContributionVariance,
    ImportanceDraws,
    compute_log_odds,
    compute_sd,
    sample_population_factor,
)
from msvi_core.methods.adaptive.sampler import Draws
from msvi_core.methods.adaptive.term_search import find_shared_patterns
from msvi_core.methods.adaptive.terms import MIN_REPORTED_LOG_ODDS, Term, TermKind
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.curves import EffectCurves, summarize_curves, summarize_draws
from msvi_core.methods.ranking.encoding import VariableBatch
from msvi_core.methods.ranking.evidence import EVIDENCE_LOG_ODDS, classify_log_odds
from msvi_core.methods.ranking.task import Interaction, TimeEffect

LOG_PRIOR_PENALTY = 5.0
"""The approximate gain in log likelihood at which an effect has even posterior odds."""


class Posterior:
    """The `draws` of a fitted `model`.

    Methods that take `variable_indices` use them to map the model's variables to the task's.
    """

    def __init__(self, model: AdditiveModel, draws: Draws, rng: Generator) -> None:
        self._model, self._draws, self._rng = model, draws, rng
        self._blocks, self._specs = model.design.blocks, model.variables.specs
        self._terms = dict(enumerate(model.design.terms, len(self._specs)))
        self._prior_odds = model.sampler.median_inclusion_odds

    def summarize_batch(self, batch: VariableBatch) -> tuple[ImportanceDraws, EffectCurves]:
        """Return the importance and the curves, averaged over time, of a batch of the model."""
        draws = self._draws
        curves = np.stack([draws.slab_coefficients[self._blocks[j]] for j in batch.members])
        probability = draws.probability[batch.members]
        slab_sd = compute_sd(batch.distribution[1], curves)
        sd, mean = slab_sd * draws.included[batch.members], (slab_sd * probability).mean(axis=1)
        factor = sample_population_factor(batch, curves, self._rng)
        log_odds = compute_log_odds(probability, self._prior_odds)
        for row, variable in enumerate(batch.members):
            effects = [variable, *self._find_terms(variable)]
            if len(effects) > 1:
                sd[row], slab_sd[row], term_sd = self._compute_joint_sd(np.array([variable]))
                mean[row] = np.mean(term_sd + probability[row] * (slab_sd[row] - term_sd))
                any_included = np.maximum(probability[row], draws.included[effects[1:]].any(axis=0))
                log_odds[row] = compute_log_odds(any_included, self._prior_odds)
                curves[row] += self._compute_average_term_curve(variable)
            likeliest = effects[draws.probability[effects].mean(axis=1).argmax()]
            log_odds[row] = self._verify_log_odds(log_odds[row], likeliest)
        importance = ImportanceDraws(sd * factor, slab_sd * factor, mean, log_odds)
        return importance, summarize_curves(batch, self._specs, curves)

    def summarize_group(self, members: Ints, other_draws: Floats) -> ImportanceDraws:
        """Return the joint importance of the model's variables `members` and of some others.

        `other_draws` (variable, draw) are importances of variables outside the model, which are
        taken to be independent.
        """
        sd: Floats = np.zeros(other_draws.shape[1])
        slab_sd = sd
        if len(members):
            sd, slab_sd, _ = self._compute_joint_sd(members)
        added_variance = np.resize((other_draws**2).sum(axis=0), len(sd))
        sd, slab_sd = (np.sqrt(part**2 + added_variance)[None] for part in (sd, slab_sd))
        # Half a draw counts as excluded, since the draws cannot show a higher probability.
        is_included = np.minimum(sd > 0, 1 - 0.5 / sd.size)
        log_odds = compute_log_odds(is_included, self._prior_odds, len(members) + len(other_draws))
        return ImportanceDraws(sd, slab_sd, sd.mean(axis=1), log_odds)

    def list_interactions(self, variable_indices: Ints) -> list[Interaction]:
        """Return the interactions with evidence, sized by the part that is not additive."""
        interactions = []
        for effect, term in self._select_terms(TermKind.INTERACTION):
            if evidence := int(classify_log_odds(self._compute_term_log_odds(effect))):
                coefficient = self._draws.coefficients[self._blocks[effect].stop - 1]
                size = abs(coefficient) * self._variance.compute_product_sd(term)
                conditions = [
                    self._specs[c.variable].make_condition(
                        None if c.is_trend else int(c.curve.argmax())
                    )
                    for c in term.contrasts
                ]
                interactions.append(
                    Interaction(
                        members=variable_indices[list(term.variables)].tolist(),
                        conditions=conditions,
                        raises=bool(coefficient.mean() > 0),
                        size=summarize_draws(size),
                        evidence=evidence,
                    )
                )
        return interactions

    def list_time_effects(self, variable_indices: Ints) -> list[TimeEffect]:
        """Return the curves by period of the variables whose effect changes with time."""
        time_effects = []
        for effect, term in self._select_terms(TermKind.TIME):
            if self._compute_term_log_odds(effect) > MIN_REPORTED_LOG_ODDS:
                [contrast], slab = term.contrasts, self._draws.slab_coefficients
                average = slab[self._blocks[contrast.variable]]
                average = average + self._compute_average_term_curve(contrast.variable)
                curves = average + contrast.curve[:, None] * slab[self._blocks[effect], None, :]
                index = int(variable_indices[contrast.variable])
                time_effects.append(TimeEffect(index, self._model.likelihood.period_edges, curves))
        return time_effects

    def find_missing_effects(self, variable_indices: Ints) -> dict[int, Floats]:
        """Return draws of the log hazard ratio of being missing, for the variables with one."""
        return {
            int(variable_indices[variable]): self._draws.slab_coefficients[self._blocks[effect]][0]
            for effect, term in self._select_terms(TermKind.MISSING)
            if self._compute_term_log_odds(effect) > MIN_REPORTED_LOG_ODDS
            for variable in find_shared_patterns(self._model.variables, term.variables[0])
        }

    @cached_property
    def _variance(self) -> ContributionVariance:
        return ContributionVariance(self._model.design, self._model.likelihood.period_fractions)

    def _select_terms(self, kind: TermKind) -> list[tuple[int, Term]]:
        return [(effect, term) for effect, term in self._terms.items() if term.kind is kind]

    def _find_terms(self, variable: int) -> list[int]:
        """Return the block indices of the terms that count towards `variable`'s importance."""
        return [
            effect
            for effect, term in self._terms.items()
            if variable in term.variables and term.kind is not TermKind.MISSING
        ]

    def _compute_average_term_curve(self, variable: int) -> Floats:
        """Return draws of the main effect that `variable`'s effects within subgroups amount to."""
        curve = np.zeros_like(self._draws.coefficients[self._blocks[variable]])
        for effect, term in self._select_terms(TermKind.INTERACTION):
            for column, factors in enumerate(term.factor_sets, self._blocks[effect].start):
                if [contrast.variable for contrast in factors] == [variable]:
                    curve += np.outer(factors[0].curve, self._draws.coefficients[column])
        return curve

    def _compute_joint_sd(self, members: Ints) -> tuple[Floats, Floats, Floats]:
        """Return draws of joint importance: as sampled, with the main effects, and without them."""
        columns, form = self._variance.build_form(members)
        is_term = columns >= self._model.design.main_width
        coefficients = self._draws.coefficients[columns]
        slab = np.where(is_term[:, None], coefficients, self._draws.slab_coefficients[columns])
        return (
            compute_sd(form, coefficients),
            compute_sd(form, slab),
            compute_sd(form[np.ix_(is_term, is_term)], coefficients[is_term]),
        )

    def _compute_term_log_odds(self, effect: int) -> float:
        log_odds = compute_log_odds(self._draws.probability[effect], MAX_PRIOR_ODDS)
        return self._verify_log_odds(float(log_odds), effect)

    def _verify_log_odds(self, log_odds: float, effect: int) -> float:
        """Reduce `log_odds` that are marginally clear to what the exact likelihood supports."""
        gain, clear_gain = log_odds + LOG_PRIOR_PENALTY, EVIDENCE_LOG_ODDS[-1] + LOG_PRIOR_PENALTY
        if clear_gain < gain <= 2 * clear_gain:
            return gain * self._model.compute_accuracy(effect) - LOG_PRIOR_PENALTY
        return log_odds
