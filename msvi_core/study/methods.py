"""The methods that the study compares, each run through the code of a real analysis."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Floats
from msvi_core.methods.cox.solver import FitError, fit_cox
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.settings import CHOICES, LearnerName, Measure, RiskIndex, Settings
from msvi_core.transition_fits import score_variables


@dataclass(frozen=True)
class Method:
    """A learner and its response: a risk index, or the time at risk."""

    learner: LearnerName | Literal["cox"]
    response: RiskIndex | Literal["time"] = "martingale"

    @property
    def label(self) -> str:
        """Its name in tables and charts."""
        if self.learner == "cox":
            return "Cox regression"
        learner = CHOICES["learner"][self.learner].label
        if self.learner == "adaptive":
            return f"{learner} (default)"
        if self.response == "time":
            return f"{learner}, raw time"
        return f"{learner}, {CHOICES['risk_index'][self.response].label.lower()}"

    def compute_importance(self, cohort: Cohort, measure: Measure, seed: int) -> pd.DataFrame:
        """Return origin, target, variable, importance; a variable that is not ranked has no row."""
        if self.learner == "cox":
            return _compute_cox_importance(cohort)
        if self.learner == "adaptive":
            return score_variables(cohort, Settings(seed=seed))
        settings = Settings(learner=self.learner, measure=measure, seed=seed)
        if self.response == "time":
            return score_variables(cohort, settings, lambda at_risk: at_risk.duration)
        return score_variables(cohort, settings.replace(risk_index=self.response))


def _compute_cox_importance(cohort: Cohort) -> pd.DataFrame:
    """The SD of each variable's contribution to the log hazard of a linear Cox model."""
    risk_sets = build_risk_sets(cohort, "reset")
    rows = []
    for transition in cohort.transitions:
        at_risk = risk_sets[transition]
        variables = cohort.variables.iloc[at_risk.piece]
        terms = {
            name: _encode_column(column)
            for name, column in variables.items()
            if column.nunique() > 1
        }
        if not terms:
            continue
        try:
            coefficient = fit_cox(np.hstack(list(terms.values())), at_risk).coefficient
        except FitError:
            continue
        for name, design in terms.items():
            variable_coefficient, coefficient = np.split(coefficient, [design.shape[1]])
            rows.append((*transition, name, (design @ variable_coefficient).std()))
    return pd.DataFrame(rows, columns=["origin", "target", "variable", "importance"])


def _encode_column(column: pd.Series) -> Floats:
    """A number with the median for missing values, or indicators of each level but the first."""
    if column.dtype == "category":
        terms = pd.get_dummies(column.cat.remove_unused_categories(), drop_first=True)
    else:
        terms = column.fillna(column.median()).to_frame()
    return np.asarray(terms, float)


_LEARNERS: tuple[LearnerName, ...] = ("boosting", "forest", "network")
_RESPONSES: tuple[RiskIndex | Literal["time"], ...] = (
    "deviance",
    "deviance_residual",
    "martingale",
    "time",
)

METHODS: dict[str, Method] = {
    f"{learner}_{response}": Method(learner, response)
    for response in _RESPONSES
    for learner in _LEARNERS
} | {"cox": Method("cox"), "adaptive": Method("adaptive")}
"""In the order of the paper's tables, with the default last."""
