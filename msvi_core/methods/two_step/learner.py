"""The two-step learner, for any regressor, risk index and measure."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from msvi_core.methods.adaptive.learner import estimate_hazard_evidence
from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.evidence import CLEAR, NONE
from msvi_core.methods.ranking.task import (
    ImportanceEstimates,
    RandomStream,
    Ranking,
    RankingStep,
    RankingTask,
)
from msvi_core.methods.risk_indices import compute_residuals
from msvi_core.methods.survival.risk_sets import RiskSet
from msvi_core.methods.two_step import boosting, forest, held_out, network
from msvi_core.methods.two_step.regression import RegressionProblem, Regressor, Tuning
from msvi_core.progress import Progress
from msvi_core.settings import TUNING_PARAMETERS, LearnerName, Settings

ResponseFunction = Callable[[RiskSet], Floats]
"""Returns the regression's target for each piece of a risk set."""

REGRESSORS: dict[LearnerName, Regressor] = {
    "boosting": boosting.REGRESSOR,
    "forest": forest.REGRESSOR,
    "network": network.REGRESSOR,
}


@dataclass(frozen=True)
class TwoStepLearner:
    """Regresses the risk index of `settings`, or else `response`, on the variables."""

    settings: Settings
    response: ResponseFunction | None = None

    has_parallel_steps = True

    @property
    def importance_scale(self) -> str:
        """What the importance measures, as an axis label."""
        is_published = self.settings.measure == "published"
        return self._regressor.published_scale if is_published else held_out.IMPORTANCE_SCALE

    @property
    def effect_scale(self) -> str:
        """What an effect curve measures, as an axis label."""
        return held_out.EFFECT_SCALE

    @property
    def tuning(self) -> Tuning:
        """The measure's default tuning values, overridden by those in the settings."""
        values = {name: getattr(self.settings, name) for name in TUNING_PARAMETERS}
        overrides = {name: value for name, value in values.items() if value is not None}
        return self._regressor.default_tuning[self.settings.measure] | overrides

    @property
    def steps(self) -> dict[str, RankingStep]:
        """The requested measure, the held-out martingale fit if it differs, and a hazard model."""
        steps: dict[str, RankingStep] = {"ranking": self._apply_measure}
        if not self._measures_martingale:
            steps["checking the evidence"] = self._rank_martingale
        return steps | {"checking the hazard": estimate_hazard_evidence}

    @property
    def _regressor(self) -> Regressor:
        return REGRESSORS[self.settings.learner]

    @property
    def _measures_martingale(self) -> bool:
        """Whether the requested measure is the held-out martingale fit that gives the evidence."""
        return self.settings.measure == "held_out" and self.settings.risk_index == "martingale"

    def estimate_seconds(self, task: RankingTask) -> float:
        """Return the rough serial time of `steps`."""
        seconds = self._regressor.estimate_seconds(len(task.risk_set), len(task.variables))
        return task.base_seconds + seconds * (1 if self._measures_martingale else 2)

    def combine_steps(self, rankings: list[Ranking]) -> Ranking:
        """Return the requested importance; the rest comes from the held-out martingale fit.

        Training gain is no evidence. Nor is predicting a residual sufficient: residuals grow with
        time at risk, so a variable that only shortens stays predicts them, as does a correlate of
        a cause. Evidence is therefore capped by that of a model of the hazard, and by what the
        requested measure supports.
        """
        requested, martingale, hazard = rankings[0], rankings[-2], rankings[-1]
        variable_cap = np.minimum(hazard.variables.evidence, martingale.variables.evidence)
        group_cap = np.minimum(hazard.groups.evidence, martingale.groups.evidence)
        return replace(
            martingale,
            variables=replace(
                requested.variables, evidence=np.minimum(requested.variables.evidence, variable_cap)
            ),
            groups=replace(
                requested.groups, evidence=np.minimum(requested.groups.evidence, group_cap)
            ),
            draws=requested.draws,
        )

    def estimate_importance(self, task: RankingTask, progress: Progress) -> Floats:
        """Return each variable's importance under the requested measure."""
        return self._apply_measure(task, progress).variables.importance

    def _rank_martingale(self, task: RankingTask, progress: Progress) -> Ranking:
        is_published = self.settings.measure == "published"
        tuning = self._regressor.default_tuning["held_out"] if is_published else self.tuning
        residual = task.risk_set.event - task.expected
        return held_out.rank_by_permutation(task, residual, self._regressor, tuning, progress)

    def _apply_measure(self, task: RankingTask, progress: Progress) -> Ranking:
        if self.response:
            target = self.response(task.risk_set)
        else:
            target = compute_residuals(task.risk_set.event, task.expected)[self.settings.risk_index]
        if self.settings.measure == "held_out":
            return held_out.rank_by_permutation(
                task, target, self._regressor, self.tuning, progress
            )
        inputs, rng = task.variables.compute_scaled_values(), task.make_rng(RandomStream.PUBLISHED)
        importance = self._regressor.compute_published_importance(
            RegressionProblem(task.variables, inputs, target, self.tuning, rng, progress)
        )
        percent = 100 * importance / max(importance.sum(), np.finfo(float).tiny)
        group_percent = np.array([percent[group.members].sum() for group in task.groups])
        return Ranking(_describe_shares(percent), _describe_shares(group_percent))


def _describe_shares(percent: Floats) -> ImportanceEstimates:
    """Return published importance. It has no test, so it only rules out unused variables."""
    estimates = ImportanceEstimates.from_importance(percent)
    return replace(estimates, evidence=np.where(percent > 0, CLEAR, NONE))
