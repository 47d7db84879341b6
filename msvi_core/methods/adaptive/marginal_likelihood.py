"""Quadratic approximations of the log likelihood of one variable at a time.

A variable is taken only where it is recorded. Imputing it from variables that are outside its
model would attribute their effects to it.
"""

from typing import NamedTuple, Protocol

import numpy as np

from msvi_core.methods.adaptive.design import (
    build_node_matrix,
    compute_weighted_moments,
    remove_baseline,
    split_strata,
)
from msvi_core.methods.adaptive.priors import build_main_effect_prior
from msvi_core.methods.adaptive.terms import evaluate_curve
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import EncodedVariables, VariableBatch
from msvi_core.methods.ranking.screening import compute_score_variance
from msvi_core.methods.survival.likelihood import HazardLikelihood, LikelihoodState

MAX_NEWTON_STEPS = 12
NEWTON_TOLERANCE = 0.05
"""Iteration stops at a step with this root mean square on the log hazard."""
MAX_OFFSET_INCREMENT = 0.2
"""With a larger hazard between tied times, fixed exposures would attenuate a strong effect."""
MAX_CONFOUNDER_CURVES = 8
CONFOUNDER_PRIOR_SCALE = 3.0
"""A confounder's prior SD over the slab's. Shrinking it would leave residual confounding."""


class Quadratics(NamedTuple):
    """score · b − b · information · b / 2 for the curve b of each member of a batch.

    Attributes
    ----------
    score, information
        (member, node) and (member, node, node), with the other parameters integrated out.
    period_events, period_expected
        (member, period, node): N, and E under the fitted curve without its change over time.
    """

    score: Floats
    information: Floats
    period_events: Floats
    period_expected: Floats


class MarginalLikelihood(Protocol):
    """A model to which variables are added one at a time."""

    likelihood: HazardLikelihood
    state: LikelihoodState

    def compute_quadratics(
        self, variables: EncodedVariables, batch: VariableBatch, covariance: Floats, change: Floats
    ) -> Quadratics:
        """Expand about each curve's mode under the prior `covariance` (member, node, node).

        `change` (member, period or 1, node) is a fixed part of the curve in each period.
        """


class OffsetLikelihood:
    """Each variable against the fixed log hazard of `state`, with a baseline for each period.

    The data reduce to events and exposures by node, stratum and period, so that only one pass over
    the pieces is needed.
    """

    def __init__(self, likelihood: HazardLikelihood, state: LikelihoodState) -> None:
        self.likelihood, self.state = likelihood, state
        self._dispersion = likelihood.estimate_dispersion(state)
        counts = np.vstack([likelihood.period_events, likelihood.compute_period_expected(state)])
        self._strata = [
            (rows, np.ascontiguousarray(counts[:, rows].T))
            for _, rows in split_strata(likelihood.risk_set.stratum)
        ]

    def compute_quadratics(
        self, variables: EncodedVariables, batch: VariableBatch, covariance: Floats, change: Floats
    ) -> Quadratics:
        """See `MarginalLikelihood.compute_quadratics`."""
        matrix = build_node_matrix(variables, batch.members)
        totals = np.array(
            [
                (matrix[rows] if len(self._strata) > 1 else matrix).T @ counts
                for rows, counts in self._strata
            ],
            float,
        )
        member_count, node_count = len(batch.members), batch.node_count
        totals = totals.reshape(len(totals), member_count, node_count, 2, -1) / self._dispersion
        events, exposure = totals.transpose(3, 1, 0, 4, 2)
        shape = (member_count, -1, node_count)
        events, exposure = (
            events.reshape(shape),
            (exposure * np.exp(change[:, None])).reshape(shape),
        )
        cell_events, curve = events.sum(axis=2, keepdims=True), np.zeros((member_count, node_count))
        for _ in range(MAX_NEWTON_STEPS):
            expected = exposure * np.exp(curve)[:, None, :]
            expected *= cell_events / np.maximum(expected.sum(axis=2, keepdims=True), 1e-12)
            weights = compute_score_variance(events, expected)
            information = weights.sum(axis=1)[:, None, :] * np.eye(node_count)
            information -= weights.mT @ (weights / np.maximum(cell_events, 1e-12))
            score = (events - expected).sum(axis=1) + (information @ curve[..., None])[..., 0]
            step = _solve_mode(score, information, covariance) - curve
            if (batch.node_fraction * step**2).sum(axis=1).max() < NEWTON_TOLERANCE**2:
                break
            curve += step / np.maximum(abs(step).max(axis=1, keepdims=True) / 3, 1)
        by_stratum = (member_count, len(self._strata), -1, node_count)
        events, expected = (part.reshape(by_stratum).sum(axis=1) for part in (events, expected))
        return Quadratics(score, information, events, expected * np.exp(-change))


class ConfounderLikelihood:
    """Each variable together with the imputed `confounders`, which are always included."""

    def __init__(
        self, likelihood: HazardLikelihood, variables: EncodedVariables, confounders: Ints
    ) -> None:
        self.likelihood = likelihood
        selected, owners = variables.select_variables(confounders), []
        columns: list[Floats] = [np.empty((len(likelihood.risk_set), 0), np.float32)]
        for batch in selected.batches:
            covariance = build_main_effect_prior(batch, selected.specs).compute_covariance()
            variances, axes = np.linalg.eigh(covariance)
            curves = axes * np.sqrt(variances.clip(min=0))[:, None, :] * CONFOUNDER_PRIOR_SCALE
            curves = curves[..., -MAX_CONFOUNDER_CURVES if batch.kind == "number" else 1 :]
            for member, member_curves in zip(batch.members, curves, strict=True):
                columns.append(evaluate_curve(selected, member, member_curves))
                owners += [confounders[member]] * member_curves.shape[1]
        self._matrix, self._owners = np.hstack(columns), np.array(owners)
        self._coefficients, self.state, *_ = _find_mode(
            likelihood, self._matrix, np.eye(len(owners)), np.zeros(len(owners)), np.zeros((1, 1))
        )

    def compute_quadratics(
        self, variables: EncodedVariables, batch: VariableBatch, covariance: Floats, change: Floats
    ) -> Quadratics:
        """See `MarginalLikelihood.compute_quadratics`."""
        members = zip(batch.members, covariance, change, strict=True)
        parts = [self._fit_variable(variables, *member) for member in members]
        return Quadratics(*map(np.array, zip(*parts, strict=True)))

    def _fit_variable(
        self, variables: EncodedVariables, index: int, covariance: Floats, change: Floats
    ) -> Quadratics:
        likelihood, node_count = self.likelihood, len(covariance)
        rows = np.flatnonzero(~np.isnan(variables.position[index]))
        if not likelihood.risk_set.event[rows].any():
            by_period = np.zeros((likelihood.period_count, node_count))
            return Quadratics(np.zeros(node_count), 0 * covariance, by_period, by_period)
        if len(rows) < len(likelihood.risk_set):
            risk_set = likelihood.risk_set.select_rows(rows)
            likelihood = HazardLikelihood(risk_set, likelihood.period_edges)
        nodes = build_node_matrix(variables, np.array([index])).toarray()[rows]
        is_other = self._owners != index
        joint_covariance = np.eye(node_count + is_other.sum())
        joint_covariance[:node_count, :node_count] = covariance
        _, state, score, information = _find_mode(
            likelihood,
            np.hstack([nodes, self._matrix[rows][:, is_other]]),
            joint_covariance,
            np.append(np.zeros(node_count), self._coefficients[is_other]),
            change @ nodes.T,
        )
        curve, others = slice(node_count), slice(node_count, None)
        precision = information[others, others] + np.eye(is_other.sum())
        regression = np.linalg.solve(precision, information[others, curve]).T
        dispersion = likelihood.estimate_dispersion(state)
        return Quadratics(
            score[curve] - regression @ score[others],
            information[curve, curve] - regression @ information[others, curve],
            likelihood.period_events @ nodes / dispersion,
            likelihood.compute_period_expected(state) @ nodes * np.exp(-change) / dispersion,
        )


def build_marginal_likelihood(
    likelihood: HazardLikelihood, variables: EncodedVariables, confounders: Ints
) -> MarginalLikelihood:
    """Return the cheaper of the two models that is accurate for these `confounders` and ties."""
    state = likelihood.evaluate_at(np.zeros((1, len(likelihood.risk_set))))
    mean_increment = np.average(state.increments, weights=likelihood.risk_set.event_times.events)
    if len(confounders) or (len(state.tied_hazard) and mean_increment > MAX_OFFSET_INCREMENT):
        return ConfounderLikelihood(likelihood, variables, confounders)
    return OffsetLikelihood(likelihood, state)


def _find_mode(
    likelihood: HazardLikelihood,
    matrix: Floats,
    covariance: Floats,
    coefficients: Floats,
    offset: Floats,
) -> tuple[Floats, LikelihoodState, Floats, Floats]:
    """Iterate from `coefficients` to the mode for the design `matrix` and prior `covariance`.

    `offset` (period or 1, piece) is added to the log hazard. Returns the coefficients, the
    likelihood there, and the score at zero and the information of the expansion about them.
    """
    for _ in range(MAX_NEWTON_STEPS):
        state = likelihood.evaluate_at(offset + matrix @ coefficients.astype(np.float32))
        dispersion, risk_set = likelihood.estimate_dispersion(state), likelihood.risk_set
        moments = compute_weighted_moments(
            matrix, likelihood.compute_weights(state), risk_set.stratum
        )
        information = remove_baseline(*moments) / dispersion
        residual = (risk_set.event - state.expected).astype(np.float32)
        score = residual @ matrix / dispersion + information @ coefficients
        step = _solve_mode(score, information, covariance) - coefficients
        rms = np.sqrt(abs(step @ information @ step) * dispersion / risk_set.event.sum())
        if rms < NEWTON_TOLERANCE:
            break
        coefficients = coefficients + step / max(rms, 1)
    return coefficients, state, score, information


def _solve_mode(score: Floats, information: Floats, covariance: Floats) -> Floats:
    """Return the mode of a quadratic under a Gaussian prior whose `covariance` may be singular."""
    system = information @ covariance + np.eye(score.shape[-1])
    mode: Floats = (covariance @ np.linalg.solve(system, score[..., None]))[..., 0]
    return mode
