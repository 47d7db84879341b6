"""One transition's rows of `Result.importance`, and of the tables that expand on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.columns import (
    Columns,
    make_contrast_columns,
    make_object_column,
    make_ratio_columns,
)
from msvi_core.methods.ranking.curves import summarize_draws
from msvi_core.methods.ranking.evidence import (
    CLEAR,
    EVIDENCE_LABELS,
    SIGNAL,
    cap_evidence,
    classify_transition,
    raise_member_evidence,
)
from msvi_core.methods.ranking.groups import Group
from msvi_core.methods.ranking.interpretation import Interpretation, interpret_variables
from msvi_core.methods.ranking.missingness import flag_informative_missingness
from msvi_core.methods.ranking.screening import compute_score_variance
from msvi_core.methods.ranking.task import Ranking, RankingTask
from msvi_core.result import HAZARD_RATIO_LEVEL


@dataclass(frozen=True, eq=False)
class TransitionFindings:
    """A transition's `adjusted` and `crude` rankings, with the conclusions that follow."""

    task: RankingTask
    adjusted: Ranking
    crude: Ranking
    groups: list[Group]
    """The groups that `adjusted` measures."""

    @cached_property
    def verdict(self) -> str:
        """The transition's verdict."""
        has_clear = (
            CLEAR in self.adjusted.variables.evidence or CLEAR in self.adjusted.groups.evidence
        )
        z_score = self.adjusted.concordance.z_score
        return classify_transition(self.task.event_patient_count, z_score, has_clear)

    @cached_property
    def names(self) -> NDArray[np.object_]:
        """Each variable's name."""
        return make_object_column([spec.name for spec in self.task.variables.specs])

    @cached_property
    def evidence(self) -> Ints:
        """Each variable's evidence code, given its group's and the verdict."""
        estimates = self.adjusted.variables
        evidence = estimates.evidence.copy()
        for group, group_evidence in zip(self.groups, self.adjusted.groups.evidence, strict=True):
            # Under adjust_for, correlated variables do not compete for one effect.
            if group.kind == "correlated" and group_evidence == CLEAR and self._is_joint_fit:
                members = group.members
                evidence[members] = raise_member_evidence(
                    evidence[members], estimates.importance[members]
                )
        return cap_evidence(evidence, self.verdict)

    @cached_property
    def interpretations(self) -> list[Interpretation]:
        """Each variable's direction, contrast and effects."""
        return interpret_variables(self.task, self.adjusted, self.crude, self.evidence)

    @property
    def is_fitted(self) -> bool:
        """Whether the transition had the events and variables to be fitted."""
        return bool(self.crude.curves)

    @property
    def has_hazard_ratios(self) -> bool:
        """Whether the adjusted effects are log hazard ratios that may be quoted."""
        return self.verdict == SIGNAL and self.adjusted.expected is not None

    @property
    def _is_joint_fit(self) -> bool:
        return self.task.settings.adjust_for is None


def build_importance_columns(findings: TransitionFindings) -> Columns:
    """Return the transition's rows of `Result.importance`, in order of rank."""
    estimates, summaries, names = (
        findings.adjusted.variables,
        findings.interpretations,
        findings.names,
    )
    order = np.lexsort((names, -estimates.importance))  # Names break ties, not the column order.
    rank = np.argsort(order) + 1
    rank_low, rank_high = _compute_rank_range(findings.adjusted.draws, rank)

    shares_with = make_object_column([None] * len(names))
    direction = make_object_column([summary.direction for summary in summaries])
    for group in findings.groups:
        if group.kind == "correlated":
            shares_with[group.members] = group.name
            if findings.adjusted.expected is None:
                # A regressor may use one member with the wrong sign, to offset another.
                direction[group.members[findings.evidence[group.members] < CLEAR]] = None

    log_ratio = np.reshape([summary.adjusted for summary in summaries], (-1, 3))
    crude = findings.crude.variables
    columns = {
        "variable": names,
        "rank": rank,
        "importance": estimates.importance,
        "low": estimates.low,
        "high": estimates.high,
        "evidence": EVIDENCE_LABELS[findings.evidence],
        "rank_low": rank_low,
        "rank_high": rank_high,
        "direction": direction,
        **make_contrast_columns([summary.contrast for summary in summaries]),
        **make_ratio_columns(
            "hazard_ratio", np.where(findings.has_hazard_ratios, log_ratio, np.nan)
        ),
        **_build_missingness_columns(findings),
        "shares_with": shares_with,
        "verdict": make_object_column([findings.verdict] * len(names)),
        "crude_importance": np.where(findings.is_fitted, crude.importance, np.nan),
        "crude_evidence": EVIDENCE_LABELS[cap_evidence(crude.evidence, findings.verdict)],
        **make_ratio_columns("crude_hazard_ratio", [summary.crude for summary in summaries]),
        "absorbed_by": make_object_column([summary.absorbed_by for summary in summaries]),
        "sign_reversed": np.array([bool(summary.reversals) for summary in summaries], bool),
        "together_with": make_object_column([summary.together_with for summary in summaries]),
        "time_varying": np.array([bool(summary.periods) for summary in summaries], bool),
    }
    return {name: values[order] for name, values in columns.items()}


def build_time_effect_columns(findings: TransitionFindings) -> Columns:
    """Return the transition's rows of `Result.time_effects`."""
    rows = [
        (name, summary.contrast, period)
        for name, summary in zip(findings.names, findings.interpretations, strict=True)
        for period in summary.periods
        if findings.has_hazard_ratios
    ]
    return {
        "variable": make_object_column([name for name, _, _ in rows]),
        "start": np.array([period.start for _, _, period in rows], float),
        "stop": np.array([period.stop for _, _, period in rows], float),
        **make_contrast_columns([contrast for _, contrast, _ in rows]),
        **make_ratio_columns("hazard_ratio", [period.difference for _, _, period in rows]),
    }


def build_sign_reversal_columns(findings: TransitionFindings) -> Columns:
    """Return the transition's rows of `Result.sign_reversals`."""
    rows = [
        (name, reversal)
        for name, summary in zip(findings.names, findings.interpretations, strict=True)
        for reversal in summary.reversals
    ]
    adjusted = np.array([reversal.adjusted.estimate for _, reversal in rows], float)
    return {
        "variable": make_object_column([name for name, _ in rows]),
        **make_contrast_columns([reversal.contrast for _, reversal in rows]),
        "crude_hazard_ratio": np.exp([reversal.crude.estimate for _, reversal in rows]),
        "hazard_ratio": np.exp(np.where(findings.has_hazard_ratios, adjusted, np.nan)),
    }


def _build_missingness_columns(findings: TransitionFindings) -> Columns:
    task, ranking = findings.task, findings.adjusted
    is_missing, weight = np.isnan(task.variables.position), task.variables.weight
    is_informative, log_ratio = (
        np.zeros(len(is_missing), bool),
        np.full((len(is_missing), 3), np.nan),
    )
    if findings.is_fitted:
        event = task.risk_set.event
        expected = task.expected if ranking.expected is None else ranking.expected
        variance = compute_score_variance(event, expected)
        is_informative = flag_informative_missingness(is_missing, event - expected, variance)
    for index, draws in ranking.missing_effects.items():
        is_informative[index] = True
        if findings.has_hazard_ratios:
            log_ratio[index] = summarize_draws(draws, HAZARD_RATIO_LEVEL)
    missing_weight = np.array([weight[mask].sum() for mask in is_missing], float)
    return {
        "recorded": 1 - missing_weight / weight.sum(),
        "blank_matters": is_informative,
        **make_ratio_columns("missing_hazard_ratio", log_ratio),
    }


def _compute_rank_range(draws: Floats | None, rank: Ints) -> tuple[Floats, Floats]:
    """Return the interval of each rank. Variables that tie in a draw can take any tied rank."""
    if draws is None:
        return np.full(len(rank), np.nan), np.full(len(rank), np.nan)
    by_draw = pd.DataFrame(draws)
    best, worst = (
        summarize_draws(by_draw.rank(method=method, ascending=False).to_numpy())
        for method in ("min", "max")
    )
    return np.minimum(best[:, 1], rank), np.maximum(worst[:, 2], rank)
