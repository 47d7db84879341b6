"""One transition's ranking as the tables of a `Result`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from msvi_core.methods.ranking.columns import Columns, make_object_column
from msvi_core.methods.ranking.evidence import EVIDENCE_LABELS, cap_evidence
from msvi_core.methods.ranking.importance_table import (
    TransitionFindings,
    build_importance_columns,
    build_sign_reversal_columns,
    build_time_effect_columns,
)
from msvi_core.methods.ranking.records import LeftOut, format_pattern
from msvi_core.methods.ranking.task import ImportanceEstimates, Ranking, RankingTask
from msvi_core.methods.survival.concordance import INTERVAL_Z


def build_tables(findings: TransitionFindings) -> dict[str, Columns]:
    """Return the columns of each of a transition's tables, by the table's name in `Result`."""
    task, ranking, verdict = findings.task, findings.adjusted, findings.verdict
    return {
        "transitions": _build_transition_columns(task, ranking, verdict),
        "importance": build_importance_columns(findings),
        "effects": _build_effect_columns(ranking),
        "time_effects": build_time_effect_columns(findings),
        "interactions": _build_interaction_columns(task, ranking, verdict),
        "sign_reversals": build_sign_reversal_columns(findings),
        "groups": _build_group_columns(findings),
        "left_out": _build_left_out_columns(task.left_out),
    }


def _build_transition_columns(task: RankingTask, ranking: Ranking, verdict: str) -> Columns:
    risk_set, (concordance, standard_error) = task.risk_set, ranking.concordance
    row = {
        "at_risk": len(pd.unique(risk_set.stay)),
        "patients": len(pd.unique(risk_set.patient)),
        "events": int(risk_set.event.sum()),
        "concordance": concordance,
        "concordance_low": np.clip(concordance - INTERVAL_Z * standard_error, 0, 1),
        "concordance_high": np.clip(concordance + INTERVAL_Z * standard_error, 0, 1),
        "verdict": verdict,
        "converged": ranking.converged,
        "max_rhat": ranking.max_rhat,
    }
    return {name: np.array([value]) for name, value in row.items()}


def _build_interaction_columns(task: RankingTask, ranking: Ranking, verdict: str) -> Columns:
    terms = sorted(ranking.interactions, key=lambda term: -term.size[0])
    names = [[task.variables.specs[index].name for index in term.members] for term in terms]
    importance, low, high = np.reshape([term.size for term in terms], (-1, 3)).astype(float).T
    evidence = np.array([term.evidence for term in terms], int)
    return {
        "variables": make_object_column([" × ".join(members) for members in names]),
        **{
            column: make_object_column([[*members, None][index] for members in names])
            for index, column in enumerate(("first", "second", "third"))
        },
        "pattern": make_object_column([format_pattern(t.conditions, t.raises) for t in terms]),
        "importance": importance,
        "low": low,
        "high": high,
        "evidence": EVIDENCE_LABELS[cap_evidence(evidence, verdict)],
        "conditions": make_object_column([tuple(term.conditions) for term in terms]),
        "raises": np.array([term.raises for term in terms], bool),
    }


def _build_effect_columns(ranking: Ranking) -> Columns:
    specs = [spec for curves in ranking.curves for spec in curves.specs]
    bands = [curves.band.reshape(-1, 3) for curves in ranking.curves]
    effect, low, high = np.vstack([np.empty((0, 3)), *bands]).T
    level = make_object_column(
        [key for spec in specs for key in spec.levels or [None] * len(spec.nodes)]
    )
    nodes = np.concatenate([[], *(spec.nodes for spec in specs)])
    return {
        "variable": make_object_column([spec.name for spec in specs for _ in spec.nodes]),
        "value": np.where(pd.isna(level), nodes, np.nan),
        "level": level,
        "share": np.concatenate([[], *(curves.node_fraction.ravel() for curves in ranking.curves)]),
        "effect": effect,
        "low": low,
        "high": high,
    }


def _build_group_columns(findings: TransitionFindings) -> Columns:
    """List the measured groups, then with NaN importance the named groups that were not."""
    measured = {group.name for group in findings.groups if group.kind == "named"}
    unmeasured = [group for group in findings.task.named_groups if group.name not in measured]
    unknown = ImportanceEstimates.from_importance(np.full(len(unmeasured), np.nan))
    estimates = ImportanceEstimates.from_parts([findings.adjusted.groups, unknown])
    groups = findings.groups + unmeasured
    return {
        "group": make_object_column([group.name for group in groups]),
        "kind": make_object_column([group.kind for group in groups]),
        "variables": make_object_column([tuple(findings.names[group.members]) for group in groups]),
        "importance": estimates.importance,
        "low": estimates.low,
        "high": estimates.high,
        "evidence": EVIDENCE_LABELS[cap_evidence(estimates.evidence, findings.verdict)],
    }


def _build_left_out_columns(left_out: Mapping[str, LeftOut]) -> Columns:
    names = sorted(left_out)
    return {
        "variable": make_object_column(names),
        "reason": make_object_column([str(left_out[name]) for name in names]),
        "code": make_object_column([left_out[name].code for name in names]),
        "kept_variable": make_object_column([left_out[name].kept_variable for name in names]),
    }
