"""What a simulation study simulates and compares, declared once for the page and the command."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from msvi_core.schema import Schema
from msvi_core.settings import Measure
from msvi_core.study.methods import METHODS

_Rate = Annotated[float, Field(ge=1e-6, le=1000)]
_Coefficients = tuple[Annotated[float, Field(ge=-10, le=10)], ...]
_COEFFICIENTS_HELP = (
    "The log hazard ratios of x1, x2 and so on, from 0 to 1; the rest have none. The paper's are"
    " not available, so the preset's are ours."
)
_MAX_CELLS = 40_000_000


class Design(Schema):
    """An illness-death model (Ward, ICU, Death) with known effects, and the methods to compare.

    The defaults are the paper's design. Each field's description gives its meaning.
    """

    patients: int = Field(
        default=1000, ge=50, le=1_000_000, title="Patients", description="In each cohort."
    )
    follow_up: float = Field(
        default=12,
        gt=0,
        le=1000,
        title="Follow-up",
        description="In months; censoring is uniform between 0 and this.",
    )
    replicates: int = Field(
        default=20, ge=1, le=1000, title="Replicates", description="How many cohorts are drawn."
    )
    variables: int = Field(
        default=10, ge=2, le=500, title="Variables", description="How many, effective or not."
    )
    rates: tuple[_Rate, _Rate, _Rate] = Field(
        default=(0.15, 0.1, 0.1),
        title="Baseline rates",
        description="Per month, with every variable at 0: Ward → ICU, Ward → Death, ICU → Death.",
    )
    ward_icu: _Coefficients = Field(
        default=(1.5, -1.0, 0.5), title="Ward → ICU coefficients", description=_COEFFICIENTS_HELP
    )
    ward_death: _Coefficients = Field(
        default=(0.5, 1.5, -1.0), title="Ward → Death coefficients", description=_COEFFICIENTS_HELP
    )
    icu_death: _Coefficients = Field(
        default=(-1.0, 0.5, 1.5), title="ICU → Death coefficients", description=_COEFFICIENTS_HELP
    )
    weibull_shape: float = Field(
        default=1,
        ge=0.3,
        le=5,
        title="Weibull shape",
        description="At 1 the baseline hazards are constant; above 1 they rise during a stay.",
    )
    variable_type: Literal["uniform", "yes_no", "mixed"] = Field(
        default="uniform",
        title="Variable type",
        description="Uniform from 0 to 1, yes/no (30% yes), or mixed: x1, x3, ... yes/no.",
    )
    correlation: float = Field(
        default=0,
        ge=0,
        le=0.95,
        title="Correlation",
        description="Between the normal scores of neighbouring variables.",
    )
    nonlinear: bool = Field(
        default=False,
        title="Nonlinear effects",
        description="Effective uniform variables act in turn as a quadratic, a step and a sine,"
        " each with the standard deviation of the linear effect.",
    )
    interacting: bool = Field(
        default=False,
        title="Interaction",
        description="The second effective variable acts only through its product with the first.",
    )
    methods: tuple[str, ...] = Field(
        default=tuple(METHODS),
        min_length=1,
        title="Methods",
        description=f"Any of {', '.join(METHODS)}.",
    )
    measure: Measure = Field(
        default="published",
        title="Measure",
        description="How boosting, forest and network measure importance.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**32, title="Seed", description="Fixes every random draw."
    )

    @property
    def coefficients(self) -> tuple[tuple[float, ...], ...]:
        """The coefficients of the three transitions, in the order of `rates`."""
        return self.ward_icu, self.ward_death, self.icu_death

    @field_validator("rates", "ward_icu", "ward_death", "icu_death", mode="before")
    @classmethod
    def _validate_number_list(cls, items: object, info: ValidationInfo) -> object:
        """Refuse '1,5', which could be one number or two, and a wrong count of rates."""
        if not isinstance(items, list | tuple):
            return items
        for item in items:
            if isinstance(item, str) and "," in item:
                raise ValueError(
                    f"{item!r} could be one number or two. Write decimals with a point, as in 1.5,"
                    " and separate numbers with spaces"
                )
        if info.field_name == "rates" and len(items) != 3:
            raise ValueError(f"Give three numbers, one for each transition; got {len(items)}")
        return [item.replace("−", "-") if isinstance(item, str) else item for item in items]

    @field_validator("methods")
    @classmethod
    def _validate_methods(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        for key in keys:
            if key not in METHODS:
                raise ValueError(f"There is no method {key!r}. Choose from {', '.join(METHODS)}.")
        return tuple(key for key in METHODS if key in keys)

    @model_validator(mode="after")
    def _validate_design(self) -> Self:
        coefficient_count = max(map(len, self.coefficients))
        if coefficient_count > self.variables:
            raise ValueError(
                f"There are {coefficient_count} coefficients for {self.variables} variables. Add"
                " variables or remove coefficients."
            )
        if self.patients * self.variables > _MAX_CELLS:
            raise ValueError(f"Patients times variables may be at most {_MAX_CELLS:,}.")
        if self.nonlinear and self.variable_type == "yes_no":
            raise ValueError("Yes/no variables cannot act nonlinearly. Choose uniform or mixed.")
        if self.interacting and all(np.count_nonzero(values) < 2 for values in self.coefficients):
            raise ValueError("An interaction needs two coefficients other than 0 in a transition.")
        return self


PAPER_SETTINGS: dict[str, Design] = {
    f"{patients:,} patients, {months} months": Design(patients=patients, follow_up=months)
    for months in (12, 3)
    for patients in (1000, 500)
}
