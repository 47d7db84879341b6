"""The settings of an analysis, declared once for the pages, the command line and saved files."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from msvi_core.schema import Schema

LearnerName = Literal["adaptive", "boosting", "forest", "network"]
RiskIndex = Literal["martingale", "deviance_residual", "deviance"]
Measure = Literal["held_out", "published"]
Clock = Literal["reset", "forward"]


class Choice(NamedTuple):
    """The label and help text of one value of a setting."""

    label: str
    explanation: str


CHOICES: dict[str, dict[str, Choice]] = {
    "learner": {
        "adaptive": Choice(
            "Adaptive",
            "Lets each variable act as a line, a curve, a threshold or not at all, and says how"
            " sure it is. It is msvi's extension, not the paper's.",
        ),
        "boosting": Choice(
            "Gradient boosting", "Adds up hundreds of small yes/no rules; the paper's own choice."
        ),
        "forest": Choice(
            "Random forest", "Averages many decision trees, each grown on a resample of patients."
        ),
        "network": Choice(
            "Neural network", "Fits one smooth function of all the variables together."
        ),
    },
    "risk_index": {
        "martingale": Choice(
            "Martingale residual", "Whether the event happened, less how much it was expected."
        ),
        "deviance_residual": Choice(
            "Deviance residual",
            "The martingale residual made more symmetric; it also responds to length of stay.",
        ),
        "deviance": Choice(
            "Deviance",
            "How surprising the outcome was, with no sign: high and low risk look alike.",
        ),
    },
    "measure": {
        "held_out": Choice(
            "Held out",
            "How much worse the predictions for unseen patients get when a variable is shuffled.",
        ),
        "published": Choice(
            "As published",
            "How much the fit used a variable. It favours variables with many values, even"
            " random ones, and has no intervals.",
        ),
    },
    "clock": {
        "reset": Choice("Reset", "Time counts from entering each state."),
        "forward": Choice("Forward", "Time counts from the patient's start."),
    },
}


@dataclass(frozen=True)
class TuningParameter:
    """Marks a field as a tuning value of `learners`. None selects the measure's default."""

    learners: tuple[LearnerName, ...]


class Settings(Schema):
    """How to rank the variables. The same cohort and settings always give the same result.

    Parameters
    ----------
    learner : {"adaptive", "boosting", "forest", "network"}, default "adaptive"
        The sparse Bayesian hazard model, or one of the two-step method's regressors.
    risk_index : {"martingale", "deviance_residual", "deviance"}, default "martingale"
        The response of a two-step learner.
    measure : {"held_out", "published"}, default "held_out"
        A two-step learner's importance: by permutation in held-out patients, or as published.
    clock : {"reset", "forward"}, default "reset"
        Whether time counts from entering each state, or from the patient's start.
    strata : str, optional
        A variable whose levels each get their own baseline hazard. It is not ranked.
    adjust_for : sequence of str, optional
        The confounders to adjust each variable for. None adjusts for all other variables, and an
        empty sequence for none. Adaptive learner only.
    rank_history : bool, default False
        Whether to also rank the time of entering a state and the number of earlier stays in it.
    groups : dict of str to sequence of str, optional
        Named sets of variables whose joint importance is reported.
    seed : int, default 0
        The seed of every random draw.
    trees, leaf_size, learning_rate, split_candidates, hidden_units, weight_decay : optional
        Tuning values of the two-step learners. None selects the measure's default.

    Raises
    ------
    DataError
        If a value is out of range, or does not apply to `learner`.
    """

    learner: LearnerName = Field(
        default="adaptive", title="Learner", description="What relates the variables to risk."
    )
    risk_index: RiskIndex = Field(
        default="martingale", title="Risk index", description="What the learner explains."
    )
    measure: Measure = Field(
        default="held_out",
        title="Measure",
        description="How boosting, forest and network measure importance.",
    )
    clock: Clock = Field(default="reset", title="Clock", description="Where time counts from.")
    strata: str | None = Field(
        default=None,
        title="Stratify by",
        description="A variable, such as hospital, whose levels each get their own baseline"
        " hazard. It is then not ranked.",
    )
    adjust_for: tuple[str, ...] | None = Field(
        default=None,
        title="Adjust for",
        description="The confounders that each variable is adjusted for. By default, each is"
        " adjusted for all the others.",
    )
    rank_history: bool = Field(
        default=False,
        title="Rank history",
        description="Also rank the time of entering a state and the number of earlier stays in it.",
    )
    groups: dict[str, tuple[str, ...]] = Field(
        default={},
        title="Groups",
        description="Named sets of variables whose joint importance is also reported.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**32, title="Seed", description="Fixes every random draw."
    )
    trees: Annotated[int | None, TuningParameter(("boosting", "forest"))] = Field(
        default=None, ge=10, le=5000, title="Trees", description="How many trees are grown."
    )
    leaf_size: Annotated[int | None, TuningParameter(("boosting", "forest"))] = Field(
        default=None,
        ge=1,
        le=10_000,
        title="Leaf size",
        description="The minimum stays in a leaf; in the published forest, the maximum in a node"
        " that is not split.",
    )
    learning_rate: Annotated[float | None, TuningParameter(("boosting",))] = Field(
        default=None, gt=0, le=1, title="Learning rate", description="The weight of each tree."
    )
    split_candidates: Annotated[int | None, TuningParameter(("forest",))] = Field(
        default=None,
        ge=1,
        title="Candidates a split",
        description="How many variables each split may choose from.",
    )
    hidden_units: Annotated[int | None, TuningParameter(("network",))] = Field(
        default=None, ge=1, le=200, title="Hidden units", description="The hidden layer's size."
    )
    weight_decay: Annotated[float | None, TuningParameter(("network",))] = Field(
        default=None,
        ge=0,
        le=10_000,
        title="Weight decay",
        description="The penalty on large weights.",
    )

    @model_validator(mode="after")
    def _check_learner_options(self) -> Self:
        if self.learner == "adaptive" and self.risk_index != "martingale":
            raise ValueError(
                "The adaptive learner takes only the martingale residual. For another risk index,"
                " choose boosting, forest or network."
            )
        if self.learner == "adaptive" and self.measure == "published":
            raise ValueError("The published measure needs boosting, forest or network.")
        if self.learner != "adaptive" and self.adjust_for is not None:
            raise ValueError(
                "Adjusting for chosen confounders (adjust_for) needs the adaptive learner;"
                f" {self.learner} adjusts each variable for all the others."
            )
        for name, learners in TUNING_PARAMETERS.items():
            if getattr(self, name) is not None and self.learner not in learners:
                raise ValueError(f"{name} tunes {' and '.join(learners)}, not {self.learner}.")
        return self

    @property
    def label(self) -> str:
        """The method in a few words, such as 'Random forest, deviance, held out'."""
        learner = CHOICES["learner"][self.learner].label
        if self.learner == "adaptive":
            return learner
        index = CHOICES["risk_index"][self.risk_index].label
        return f"{learner}, {index.lower()}, {CHOICES['measure'][self.measure].label.lower()}"


TUNING_PARAMETERS: dict[str, tuple[LearnerName, ...]] = {
    name: marker.learners
    for name, field in Settings.model_fields.items()
    for marker in field.metadata
    if isinstance(marker, TuningParameter)
}
"""Each tuning value, with the learners that it tunes."""
