"""The learner that a `Settings` selects."""

from dataclasses import replace

from msvi_core.methods.adaptive import learner as adaptive
from msvi_core.methods.adaptive.fit import MAX_JOINT_VARIABLES
from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.crude import rank_crude
from msvi_core.methods.ranking.task import Learner, Ranking, RankingStep, RankingTask
from msvi_core.methods.two_step.learner import ResponseFunction, TwoStepLearner
from msvi_core.progress import Progress
from msvi_core.settings import Settings

_SECONDS_PER_JOINT_PAIR = 1e-4


class AdaptiveLearner:
    """The sparse Bayesian model of the hazard, with each variable adjusted for all others."""

    importance_scale = adaptive.IMPORTANCE_SCALE
    effect_scale = adaptive.EFFECT_SCALE
    has_parallel_steps = False

    @property
    def tuning(self) -> dict[str, float]:
        """Empty: the adaptive learner has no tuning values."""
        return {}

    @property
    def steps(self) -> dict[str, RankingStep]:
        """The ranking, and the held-out concordance of all the variables together."""
        return {
            "ranking": self._rank_variables,
            "checking on unseen patients": adaptive.estimate_held_out_concordance,
        }

    def estimate_seconds(self, task: RankingTask) -> float:
        """Return the rough serial time of `steps`."""
        joint_count = min(len(task.variables), MAX_JOINT_VARIABLES)
        return _SECONDS_PER_JOINT_PAIR * joint_count**2 + task.base_seconds

    def combine_steps(self, rankings: list[Ranking]) -> Ranking:
        """Return the ranking with the held-out concordance."""
        ranking, held_out = rankings
        return replace(ranking, concordance=held_out.concordance)

    def estimate_importance(self, task: RankingTask, progress: Progress) -> Floats:
        """Return each variable's posterior mean importance."""
        return adaptive.estimate_importance(task, progress).variables.importance

    def _rank_variables(self, task: RankingTask, progress: Progress) -> Ranking:
        return adaptive.estimate_importance(task, progress)


class ConfounderAdjustedLearner(AdaptiveLearner):
    """The same model for each variable in turn, adjusted for `Settings.adjust_for` alone."""

    def estimate_importance(self, task: RankingTask, progress: Progress) -> Floats:
        """Return each variable's posterior mean importance."""
        ranking = adaptive.rank_one_at_a_time(task, task.confounders, progress, with_groups=False)
        return ranking.variables.importance

    def _rank_variables(self, task: RankingTask, progress: Progress) -> Ranking:
        if task.settings.adjust_for:
            return adaptive.rank_one_at_a_time(task, task.confounders, progress)
        return rank_crude(task, progress, with_groups=True)


def create_learner(settings: Settings, response: ResponseFunction | None = None) -> Learner:
    """Return the learner of `settings`.

    For a two-step learner, `response` replaces the risk index as the regression's target.
    """
    if settings.learner != "adaptive":
        return TwoStepLearner(settings, response)
    return AdaptiveLearner() if settings.adjust_for is None else ConfounderAdjustedLearner()
