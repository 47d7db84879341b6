"""A risk model with its outcome ranking and validation, as the reports present it."""

from dataclasses import dataclass, replace

import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.risk.cohort_summary import FollowUpStart
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome, OutcomeMeasure
from msvi_core.methods.risk.outcome_ranking import rank_outcome
from msvi_core.methods.risk.validation import (
    RiskValidation,
)
from msvi_core.progress import Progress, ignore_progress, make_step_callback
from msvi_core.result import Result
from msvi_core.risk.fit import fit_risk_model
from msvi_core.risk.validate import validate_risk_model


@dataclass(frozen=True, eq=False)
class RiskAnalysis:
    """A risk model with the `ranking` of `rank_outcome` for one `outcome`."""

    model: RiskModel
    outcome: Outcome
    ranking: pd.DataFrame
    cohort_start: FollowUpStart | None = None
    """Of the cohort that `ranking` averages over, if that is not the model's."""

    @property
    def follow_up_start(self) -> FollowUpStart:
        """The start from which the horizon of `ranking` counts."""
        return self.cohort_start or self.model.follow_up_start

    @property
    def validation(self) -> RiskValidation | None:
        """The model's validation, if one was run."""
        return self.model.validation

    def with_validation(self, validation: RiskValidation | None) -> "RiskAnalysis":
        """Return a copy whose model carries `validation`, and has `outcome` as its default."""
        model = replace(self.model, validation=validation, default_outcome=self.outcome)
        return replace(self, model=model)


def analyse_risk(
    cohort: Cohort,
    result: Result,
    state: str | None = None,
    horizon: float | None = None,
    *,
    measure: OutcomeMeasure = "risk",
    validate: bool = False,
    by: str | None = None,
    score: str | None = None,
    censoring_confirmed: bool = False,
    progress: Progress = ignore_progress,
) -> RiskAnalysis:
    """Compose the fits of `result`, rank the variables for an outcome, and optionally validate.

    `state` and `horizon` default to those of `RiskModel.default_outcome`. Giving `by` or `score`
    implies `validate`. The other parameters are those of `rank_outcome` and `validate_risk_model`.
    """
    validate = validate or by is not None or score is not None
    steps = [make_step_callback(progress, step, 2 + validate) for step in range(3)]
    model = fit_risk_model(
        cohort, progress=steps[0], result=result, censoring_confirmed=censoring_confirmed
    )
    state = model.default_outcome.state if state is None else state
    horizon = model.default_outcome.horizon if horizon is None else horizon
    ranking = rank_outcome(model, state, horizon, measure=measure, progress=steps[1])
    validation = None
    if validate:
        validation = validate_risk_model(
            *(cohort, state, horizon),
            by=by,
            score=score,
            settings=model.settings,
            censoring_confirmed=censoring_confirmed,
            progress=steps[2],
        )
    return RiskAnalysis(model, Outcome(state, horizon, measure), ranking).with_validation(
        validation
    )
