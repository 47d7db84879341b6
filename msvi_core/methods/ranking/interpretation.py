"""What a transition's adjusted and crude fits say about each variable, made consistent."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from msvi_core.methods.arrays import Floats, Ints, subsample_rows
from msvi_core.methods.ranking.contrasts import (
    Difference,
    Direction,
    describe_curve,
    estimate_default_differences,
    estimate_difference,
    list_level_contrasts,
)
from msvi_core.methods.ranking.curves import EffectCurve
from msvi_core.methods.ranking.evidence import CLEAR, NONE
from msvi_core.methods.ranking.records import ValueContrast
from msvi_core.methods.ranking.task import Ranking, RankingTask

MAX_ABSORBERS = 3
ABSORBED_FRACTION = 0.7
"""Absorbers are named until they account for this fraction of what all variables absorb."""
MIN_ABSORBER_CORRELATION = 0.05
MAX_ABSORPTION_PIECES = 20_000


class PeriodEffect(NamedTuple):
    """A variable's effect between the times `start` and `stop`."""

    start: float
    stop: float
    difference: Difference


class SignReversal(NamedTuple):
    """A contrast whose crude and adjusted effects have opposite signs."""

    contrast: ValueContrast
    crude: Difference
    adjusted: Difference


@dataclass(frozen=True)
class Interpretation:
    """One variable's effect. Each `Difference` is across `contrast`; NaN if not to be shown."""

    contrast: ValueContrast | None = None
    direction: Direction | None = None
    adjusted: Difference = field(default_factory=Difference)
    crude: Difference = field(default_factory=Difference)
    together_with: tuple[str, ...] = ()
    absorbed_by: tuple[str, ...] = ()
    periods: tuple[PeriodEffect, ...] = ()
    reversals: tuple[SignReversal, ...] = ()


def interpret_variables(
    task: RankingTask, adjusted: Ranking, crude: Ranking, evidence: Ints
) -> list[Interpretation]:
    """Return the interpretation of each of the task's variables.

    Parameters
    ----------
    task
        The transition.
    adjusted, crude
        The learner's ranking, and that of each variable alone.
    evidence
        The final adjusted evidence code of each variable.
    """
    absorbers = _find_absorbers(task, adjusted, crude, evidence)
    default_differences = estimate_default_differences(crude.curves)
    interpretations = []
    for index, spec in enumerate(task.variables.specs):
        curve = adjusted.curve_by_name.get(spec.name)
        crude_curve = crude.curve_by_name.get(spec.name)
        crude_evidence = crude.variables.evidence[index]
        if curve and evidence[index] > NONE:
            summary = _interpret_curve(task, adjusted, index, curve)
            # An interval presumes that there is an effect, so its sign needs clear evidence.
            has_both_signs = evidence[index] == crude_evidence == CLEAR
            if crude_curve and has_both_signs and summary.direction != "reverses":
                summary = replace(summary, reversals=_find_reversals(summary, curve, crude_curve))
        elif crude_curve and crude_evidence > NONE:
            summary = Interpretation(describe_curve(crude_curve)[1])
        else:
            difference = default_differences.get(spec.name, Difference())
            contrast = spec.default_contrast if crude_curve else None
            interpretations.append(Interpretation(contrast, crude=difference))
            continue
        crude_difference = estimate_difference(crude_curve, summary.contrast)
        interpretations.append(
            replace(
                summary,
                adjusted=_drop_contradiction(summary.adjusted, evidence[index]),
                crude=_drop_contradiction(crude_difference, crude_evidence),
                absorbed_by=absorbers.get(index, ()),
            )
        )
    return interpretations


def _drop_contradiction(difference: Difference, evidence: int) -> Difference:
    """Return NaN in place of an interval that holds zero beside clear evidence."""
    return Difference() if evidence == CLEAR and not difference.sign else difference


def _interpret_curve(
    task: RankingTask, ranking: Ranking, index: int, curve: EffectCurve
) -> Interpretation:
    """Describe the variable at `index`, allowing for its changes over time and interactions."""
    for time_effect in ranking.time_effects:
        if time_effect.variable_index == index:
            return _interpret_periods(curve, time_effect.period_edges, time_effect.draws)
    direction, contrast = describe_curve(curve)
    summary = Interpretation(contrast, direction, estimate_difference(curve, contrast))
    terms = [term for term in ranking.interactions if index in term.members]
    if not terms or direction == "differs" or (direction == "both ways" and summary.adjusted.sign):
        return summary
    # With no average effect, the direction is the one that holds with the partners' conditions.
    term = max(terms, key=lambda term: term.size[0])
    joint_direction: Direction = "raises" if term.raises else "lowers"
    if summary.adjusted.sign and direction != joint_direction:
        return summary
    partners = tuple(task.variables.specs[other].name for other in term.members if other != index)
    return replace(summary, direction=joint_direction, together_with=partners)


def _interpret_periods(curve: EffectCurve, edges: Floats, draws: Floats) -> Interpretation:
    """Describe a time-varying effect by the period in which it is strongest."""
    curves = [curve._replace(draws=period_draws) for period_draws in draws]
    centred = draws - (curve.node_fraction @ draws)[:, None, :]
    signal, noise = centred.mean(axis=2) ** 2, centred.var(axis=2)
    strength = (signal @ curve.node_fraction) / (noise @ curve.node_fraction + 1e-12)
    direction, contrast = describe_curve(curves[strength.argmax()])
    periods = tuple(
        PeriodEffect(float(start), float(stop), estimate_difference(period_curve, contrast))
        for start, stop, period_curve in zip(edges[:-1], edges[1:], curves, strict=True)
    )
    if {-1, 1} <= {period.difference.sign for period in periods}:
        return Interpretation(contrast, "reverses", periods=periods)
    average = estimate_difference(curve, contrast)
    is_opposed = average.estimate * periods[strength.argmax()].difference.estimate < 0
    return Interpretation(
        contrast, direction, Difference() if is_opposed else average, periods=periods
    )


def _find_reversals(
    summary: Interpretation, curve: EffectCurve, crude_curve: EffectCurve
) -> tuple[SignReversal, ...]:
    contrasts = list_level_contrasts(curve) if curve.spec.kind == "category" else [summary.contrast]
    candidates = (
        SignReversal(pair, estimate_difference(crude_curve, pair), estimate_difference(curve, pair))
        for pair in contrasts
        if pair
    )
    return tuple(pair for pair in candidates if pair.crude.sign * pair.adjusted.sign < 0)


def _find_absorbers(
    task: RankingTask, adjusted: Ranking, crude: Ranking, evidence: Ints
) -> dict[int, tuple[str, ...]]:
    """Name the variables that explain each clear crude effect which is gone after adjustment.

    To first order, a null variable's crude effect is the sum of its covariances with the other
    variables' contributions to the log hazard. The largest of those terms are named.
    """
    specs = task.variables.specs
    candidates = range(len(specs)) if task.settings.adjust_for is None else task.confounders
    sources = [
        i for i in candidates if evidence[i] > NONE and specs[i].name in adjusted.curve_by_name
    ]
    targets = np.flatnonzero((crude.variables.evidence == CLEAR) & (evidence == NONE)).tolist()
    if not sources or not targets:
        return {}
    rows = subsample_rows(len(task.risk_set), MAX_ABSORPTION_PIECES)
    weight = task.expected[rows] / max(task.expected[rows].sum(), 1e-12)

    def evaluate_contribution(ranking: Ranking, index: int) -> Floats:
        curve = ranking.curve_by_name[specs[index].name].draws.mean(axis=1)
        values = np.interp(task.variables.position[index, rows], np.arange(len(curve)), curve)
        values = np.nan_to_num(values, nan=0.0)
        weighted: Floats = (values - values @ weight) * np.sqrt(weight)
        return weighted

    contributions = np.array([evaluate_contribution(adjusted, index) for index in sources])
    min_covariance = MIN_ABSORBER_CORRELATION * np.linalg.norm(contributions, axis=1)
    absorbers = {}
    for target in targets:
        crude_contribution = evaluate_contribution(crude, target)
        covariance = contributions @ crude_contribution
        covariance *= covariance > min_covariance * np.linalg.norm(crude_contribution)
        order = np.argsort(-covariance, kind="stable")[:MAX_ABSORBERS]
        named_before = covariance[order].cumsum() - covariance[order]
        named = order[named_before < ABSORBED_FRACTION * covariance.sum()]
        absorbers[target] = tuple(specs[sources[source]].name for source in named)
    return absorbers
