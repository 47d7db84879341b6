"""The result of an analysis."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from msvi_core.data.cohort import Transition, VariableLabel
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.settings import Settings

if TYPE_CHECKING:
    from msvi_core.methods.adaptive.hazard_model import HazardModel
    from msvi_core.methods.ranking.imputation import Imputer

INTERVAL_LEVEL = 0.9
"""The coverage of the intervals of importance, effect curves and concordance."""

HAZARD_RATIO_LEVEL = 0.95
"""The coverage of the intervals of hazard ratios."""

_MAX_SUMMARY_TRANSITIONS = 20
_MAX_SUMMARY_VARIABLES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The tables that `analyse` returns. They hold aggregates, never one patient's data.

    Every table but `notes` starts with the columns origin and target. The *contrast columns* are
    contrast (text, such as '75 against 50'), contrast_value and reference_value (for a number,
    else NaN), and contrast_level and reference_level (for a category, else None). Printing a
    result gives each transition's verdict and clear variables.

    Attributes
    ----------
    settings : Settings
        The settings of the analysis.
    importance : DataFrame
        A row per transition and variable, in order of rank.

        - variable, rank, rank_low, rank_high; importance, low, high (90%; no interval under the
          published measure); evidence (clear, possible, none); verdict (the transition's).
        - direction (raises, lowers, both ways, reverses, differs; None without evidence) and
          together_with (a tuple of the variables that it interacts with); time_varying.
        - The contrast columns; hazard_ratio, hazard_ratio_low, hazard_ratio_high (95%; adaptive
          learner only; NaN without signal or evidence, or where it would contradict `clear`).
        - crude_importance, crude_evidence, crude_hazard_ratio, crude_hazard_ratio_low,
          crude_hazard_ratio_high: unadjusted, from the hazard model, for the same contrast.
        - absorbed_by (a tuple of the variables that explain a crude association which is gone
          after adjustment); sign_reversed (see `sign_reversals`).
        - recorded (the fraction of stays with a value); blank_matters (whether being missing
          predicts the transition); missing_hazard_ratio, missing_hazard_ratio_low,
          missing_hazard_ratio_high (missing against recorded).
        - shares_with (the name of its group of correlated variables, else None).
    transitions : DataFrame
        at_risk (stays), patients, events, concordance (held out), concordance_low,
        concordance_high, verdict (signal, no signal, too few events), converged, max_rhat.
    effects : DataFrame
        A row per point of an effect curve: variable, value (of a number), level (of a category),
        share (of the recorded stays nearest that point), effect, low, high.
    time_effects : DataFrame
        A row per period of a time-varying effect: variable, start, stop, the contrast columns,
        hazard_ratio, hazard_ratio_low, hazard_ratio_high.
    interactions : DataFrame
        Those with evidence: variables (joined by ' × '), first, second, third, pattern (text),
        conditions (a tuple of `Condition`), raises, importance, low, high, evidence.
    sign_reversals : DataFrame
        Contrasts whose crude and adjusted intervals lie on opposite sides of 1: variable, the
        contrast columns, crude_hazard_ratio, hazard_ratio.
    groups : DataFrame
        Joint importance: group, kind (correlated, named), variables (a tuple of the ranked
        members), importance, low, high, evidence.
    left_out : DataFrame
        Variables that were not ranked: variable, reason (text), code, kept_variable.
    notes : DataFrame
        Patterns of missing values in the cohort: variable, code, group_variable, level, value,
        patients. The code missing_in_group marks a variable that is missing throughout one level
        of group_variable; fill_in_value marks a value that implausibly many patients share.
    importance_scale, effect_scale : str
        What importance and effect measure, as axis labels.
    tuning : dict
        The tuning values that were used.
    time_unit : str
        The unit of the times in `time_effects`.
    labels : dict
        The cohort's variable labels and units.
    models, imputers : dict
        The adaptive learner's hazard model of each fitted transition, and the imputation model of
        each origin state, which `fit_risk_model` reuses.
    """

    settings: Settings
    importance: pd.DataFrame
    transitions: pd.DataFrame
    effects: pd.DataFrame
    time_effects: pd.DataFrame
    interactions: pd.DataFrame
    sign_reversals: pd.DataFrame
    groups: pd.DataFrame
    left_out: pd.DataFrame
    notes: pd.DataFrame
    importance_scale: str
    effect_scale: str
    tuning: dict[str, float]
    time_unit: str
    labels: dict[str, VariableLabel] = field(default_factory=dict)
    models: dict[Transition, "HazardModel"] = field(default_factory=dict)
    imputers: dict[str, "Imputer"] = field(default_factory=dict)

    def __repr__(self) -> str:
        adjust_for = self.settings.adjust_for
        adjustment = "all other variables" if adjust_for is None else ", ".join(adjust_for)
        lines = [f"msvi result: {self.settings.label}, adjusted for {adjustment or 'nothing'}"]
        shown = self.transitions.nlargest(_MAX_SUMMARY_TRANSITIONS, "events").sort_index()
        for transition in shown.itertuples():
            lines += ["", *self._summarize_transition(transition)]
        if hidden_count := len(self.transitions) - len(shown):
            lines += ["", f"{hidden_count} more with fewer events: see .transitions"]
        return "\n".join(lines)

    def _summarize_transition(self, transition: Any) -> list[str]:
        heading = (
            f"{transition.origin} -> {transition.target}: {transition.verdict}"
            f" (events {transition.events:,}, stays {transition.at_risk:,}"
        )
        if pd.notna(transition.concordance):
            heading += f", held-out concordance {transition.concordance:.2f}"
        lines = [heading + (")" if transition.converged else "; the sampler did not converge)")]
        rows = self.importance
        is_transition = (rows["origin"] == transition.origin) & (
            rows["target"] == transition.target
        )
        rows = rows[is_transition & (rows["evidence"] == "clear")]
        width = max(map(len, rows["variable"][:_MAX_SUMMARY_VARIABLES]), default=0)
        for row in rows[:_MAX_SUMMARY_VARIABLES].itertuples():
            line = f"{row.rank:4}  {row.variable:{width}}  importance {row.importance:.2f}"
            if pd.notna(row.hazard_ratio):
                line += (
                    f"  hazard ratio {row.hazard_ratio:.2f} ({row.hazard_ratio_low:.2f} to"
                    f" {row.hazard_ratio_high:.2f}) for {row.contrast}"
                )
            elif pd.notna(row.direction):
                line += f"  {row.direction}"
            lines.append(line)
        if len(rows) > _MAX_SUMMARY_VARIABLES:
            lines.append(f"      and {len(rows) - _MAX_SUMMARY_VARIABLES} more: see .importance")
        if transition.verdict == SIGNAL and rows.empty:
            lines.append("      no single variable has clear evidence")
        return lines


def select_transition_rows(table: pd.DataFrame, transition: Transition) -> pd.DataFrame:
    """Return the rows of `table` whose origin and target are those of `transition`."""
    origin, target = table["origin"].to_numpy(), table["target"].to_numpy()
    return table[(origin == transition.origin) & (target == transition.target)]
