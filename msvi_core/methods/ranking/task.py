"""The `Learner` protocol, with a learner's input and output for one transition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.curves import EffectCurve, EffectCurves
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.methods.ranking.evidence import NONE
from msvi_core.methods.ranking.groups import Group, find_correlated_groups
from msvi_core.methods.ranking.records import Condition, LeftOut
from msvi_core.methods.ranking.screening import compute_score_variance
from msvi_core.methods.survival.concordance import Concordance
from msvi_core.methods.survival.risk_sets import RiskSet
from msvi_core.methods.workload import estimate_base_seconds
from msvi_core.progress import Progress
from msvi_core.settings import Settings

if TYPE_CHECKING:
    from msvi_core.methods.adaptive.hazard_model import HazardModel


class RandomStream(Enum):
    """Entropy that follows the seed for each use of random numbers. Changing it changes results."""

    ADAPTIVE = (97, 100, 97, 112, 116, 105, 118, 101)
    BRIEF = (98, 114, 105, 101, 102)
    FOLDS = (102, 111, 108, 100, 115)
    HELD_OUT = (104, 101, 108, 100, 32, 111, 117, 116)
    BANDS = (98, 97, 110, 100, 115)
    PUBLISHED = (112, 117, 98, 108, 105, 115, 104, 101, 100)
    ONE_AT_A_TIME = (1,)
    CRUDE_LEVELS = (2,)
    MISSING = (3,)


@dataclass(frozen=True, eq=False)
class RankingTask:
    """One transition's risk set, the variables to rank for it, and the settings."""

    risk_set: RiskSet
    variables: EncodedVariables
    settings: Settings
    left_out: Mapping[str, LeftOut] = field(default_factory=dict)
    """The cohort's other variables, with the reason for not ranking each."""

    @cached_property
    def expected(self) -> Floats:
        """Each piece's expected events under the model with no variables."""
        return self.risk_set.compute_expected_events()

    @cached_property
    def groups(self) -> list[Group]:
        """The sets of variables whose importance is measured jointly."""
        event, expected = self.risk_set.event, self.expected
        variance = compute_score_variance(event, expected)
        correlated = find_correlated_groups(self.variables, event - expected, variance)
        return correlated + [group for group in self.named_groups if len(group.members)]

    @cached_property
    def named_groups(self) -> list[Group]:
        """The groups in the settings. A recode stands for the variable that was kept."""
        index_by_name = {spec.name: index for index, spec in enumerate(self.variables.specs)}
        for name, reason in self.left_out.items():
            if reason.kept_variable is not None:
                index_by_name[name] = index_by_name[reason.kept_variable]
        groups = []
        for group_name, names in self.settings.groups.items():
            indices = {index_by_name[name] for name in names if name in index_by_name}
            groups.append(Group(group_name, "named", np.array(sorted(indices), int)))
        return groups

    @cached_property
    def confounders(self) -> Ints:
        """The indices of the variables in `settings.adjust_for` that vary in this state."""
        names = self.settings.adjust_for or ()
        return np.flatnonzero([spec.name in names for spec in self.variables.specs])

    @cached_property
    def event_patient_count(self) -> int:
        """The number of patients who make the transition."""
        return len(np.unique(self.risk_set.patient[self.risk_set.event]))

    @property
    def base_seconds(self) -> float:
        """This task's `estimate_base_seconds`."""
        return estimate_base_seconds(len(self.risk_set), len(self.variables))

    def make_rng(self, stream: RandomStream) -> Generator:
        """Return a new generator, so that a step's draws do not depend on which others ran."""
        return np.random.default_rng([self.settings.seed, *stream.value])


@dataclass(frozen=True)
class ImportanceEstimates:
    """Importance, its interval and an evidence code, for each of some variables or groups."""

    importance: Floats
    low: Floats
    high: Floats
    evidence: Ints

    @classmethod
    def from_importance(cls, importance: Floats) -> "ImportanceEstimates":
        """Return estimates with no interval and no evidence."""
        unknown = np.full(len(importance), np.nan)
        return cls(importance, unknown, unknown, np.full(len(importance), NONE))

    @classmethod
    def from_evidence(cls, evidence: Ints) -> "ImportanceEstimates":
        """Return estimates with nothing but their `evidence`."""
        unknown = np.full(len(evidence), np.nan)
        return cls(unknown, unknown, unknown, evidence)

    @classmethod
    def from_parts(cls, parts: Sequence["ImportanceEstimates"]) -> "ImportanceEstimates":
        """Return the concatenation of `parts`, which may be empty."""
        parts = [cls.from_importance(np.empty(0)), *parts]
        return cls(
            np.concatenate([part.importance for part in parts]),
            np.concatenate([part.low for part in parts]),
            np.concatenate([part.high for part in parts]),
            np.concatenate([part.evidence for part in parts]),
        )

    def __getitem__(self, index: slice | Ints) -> "ImportanceEstimates":
        return ImportanceEstimates(
            self.importance[index], self.low[index], self.high[index], self.evidence[index]
        )


class Interaction(NamedTuple):
    """Variables whose joint effect is not the sum of their separate effects."""

    members: list[int]
    conditions: list[Condition]
    raises: bool
    """Whether the hazard is above that sum where all the conditions hold."""
    size: Floats
    """Importance, low, high."""
    evidence: int


class TimeEffect(NamedTuple):
    """The effect of a variable whose hazard ratio changes with time."""

    variable_index: int
    period_edges: Floats
    """The periods' boundaries on the analysis's clock, one more than there are periods."""
    draws: Floats
    """(period, node, draw): the variable's whole curve of the log hazard in each period."""


@dataclass(frozen=True)
class Ranking:
    """A learner's output. Arrays follow the order of the task's variables and groups."""

    variables: ImportanceEstimates
    groups: ImportanceEstimates
    draws: Floats | None = None
    """(variable, draw): draws of the importance, which give the ranges of ranks."""
    curves: list[EffectCurves] = field(default_factory=list)
    interactions: list[Interaction] = field(default_factory=list)
    concordance: Concordance = field(default_factory=Concordance)
    expected: Floats | None = None
    """Each piece's expected events, if the fit is a model of the hazard."""
    time_effects: list[TimeEffect] = field(default_factory=list)
    missing_effects: dict[int, Floats] = field(default_factory=dict)
    """By variable index: draws of the log hazard ratio of being missing, where it has evidence."""
    converged: bool = True
    max_rhat: float = np.nan
    model: "HazardModel | None" = None
    """The fitted hazard model, which holds no patient's data."""

    @classmethod
    def from_unfitted(cls, task: RankingTask) -> "Ranking":
        """Return the ranking of a task that is not fitted: zero importance and no evidence."""
        zeros = ImportanceEstimates.from_importance(np.zeros(len(task.variables)))
        return cls(zeros, ImportanceEstimates.from_parts([]))

    @cached_property
    def curve_by_name(self) -> dict[str, EffectCurve]:
        """The effect curve of each variable that has one."""
        return {
            spec.name: batch.get_curve(member)
            for batch in self.curves
            for member, spec in enumerate(batch.specs)
        }


RankingStep = Callable[[RankingTask, Progress], Ranking]
"""A part of a learner's work that needs no other part. It fills some fields of a `Ranking`."""


class Learner(Protocol):
    """A method that ranks the variables of one transition."""

    @property
    def importance_scale(self) -> str:
        """What the importance measures, as an axis label."""

    @property
    def effect_scale(self) -> str:
        """What an effect curve measures, as an axis label."""

    @property
    def tuning(self) -> dict[str, float]:
        """The tuning values in use, by their names in `Settings`."""

    @property
    def steps(self) -> dict[str, RankingStep]:
        """The work for one transition, the longest first, by its label in progress messages."""

    @property
    def has_parallel_steps(self) -> bool:
        """Whether a step uses every core by itself, when it is not run in parallel with others."""

    def estimate_seconds(self, task: RankingTask) -> float:
        """Return the rough serial time of `steps`, to decide on running in parallel."""

    def combine_steps(self, rankings: list[Ranking]) -> Ranking:
        """Return importance, evidence, curves and concordance from the results of `steps`."""

    def estimate_importance(self, task: RankingTask, progress: Progress) -> Floats:
        """Return only the importance that `combine_steps` gives, which takes less time."""
