"""What the user has chosen on the Risk page."""

from dataclasses import dataclass, field
from typing import Literal

from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome, OutcomeMeasure
from msvi_core.output.saved import RiskOptions
from msvi_core.pipeline import Upload
from pages.session.choices import FileChoice

Value = float | str | None
ValidationChoice = Literal["random", "groups", "external"]


@dataclass
class Profile:
    """One patient of the form. A variable that is not in `values` has its typical value."""

    values: dict[str, Value] = field(default_factory=dict)
    state: str | None = None
    time_in_state: float = 0.0
    entry_time: float | None = None
    """None is the start of the cohort's follow-up."""

    def get_state(self, model: RiskModel) -> str:
        """Return the chosen state if `model` can predict from it, else its usual first state."""
        is_valid = self.state is not None and self.state in model.process.hazards
        return str(self.state) if is_valid else model.start_states[0]

    def get_value(self, model: RiskModel, name: str) -> Value:
        """Return the entered value (None if unknown) if it fits `model`, else the typical one."""
        predictor = model.predictors[name]
        value = self.values.get(name, predictor.typical)
        is_valid = isinstance(value, float | int) if predictor.limits else value in predictor.values
        return value if value is None or is_valid else predictor.typical


@dataclass
class RiskChoices:
    """They outlast the model that they were made for, so they are read through the methods."""

    saved_model: Upload | None = None
    state: str | None = None
    measure: OutcomeMeasure | None = None
    horizon: float | None = None
    profiles: list[Profile] = field(default_factory=lambda: [Profile()])
    form_variables: list[str] | None = None
    """None selects the variables that matter most."""
    patient_file: FileChoice | None = None
    allow_absent: bool = False
    validation: ValidationChoice = "random"
    by: str | None = None
    score: str | None = None
    second_cohort: list[FileChoice] = field(default_factory=list)
    second_censoring_confirmed: bool = False
    _applied_options: RiskOptions | None = None

    def apply_saved_options(self, options: RiskOptions) -> None:
        """Adopt the options of a loaded analysis, once, so that they can then be changed."""
        if options is self._applied_options:
            return
        self._applied_options = options
        self.state, self.measure = options.outcome, options.outcome_measure
        self.horizon, self.by, self.score = options.horizon, options.validate_by, options.score
        self.validation = "groups" if options.validate_by else "random"

    def get_outcome(self, model: RiskModel) -> Outcome:
        """Return the chosen outcome, with the model's default for what is not chosen or invalid."""
        default = model.default_outcome
        state, measure = default.state, default.measure
        if self.state and self.measure and (self.state, self.measure) in list_outcomes(model):
            state, measure = self.state, self.measure
        return Outcome(state, default.horizon if self.horizon is None else self.horizon, measure)


def list_outcomes(model: RiskModel) -> list[tuple[str, OutcomeMeasure]]:
    """Return the states and measures on offer: each absorbing state, then each transient one."""
    entered = {transition.target for transition in model.transitions}
    transient = model.process.hazards
    outcomes: list[tuple[str, OutcomeMeasure]] = [
        (state, "risk") for state in model.states if state in entered and state not in transient
    ]
    outcomes += [(s, "risk") for s in transient if s in entered and model.start_states != (s,)]
    outcomes += [(state, "time") for state in transient]
    return list(
        dict.fromkeys([*outcomes, (model.default_outcome.state, model.default_outcome.measure)])
    )
