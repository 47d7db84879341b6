"""The user's choices for a table of hazard ratios."""

from typing import Annotated

from pydantic import Field

from msvi_core.schema import Schema


class CoxOptions(Schema):
    """What a table of hazard ratios lists, and how each ratio is expressed.

    Parameters
    ----------
    variables : sequence of str, optional
        The variables to list. By default, each transition's clear variables.
    adjust_for : sequence of str, optional
        Confounders: each variable then gets its own model, with these alone. By default, the
        ranking's `adjust_for` if it has one; otherwise the variables share one model.
    reference_levels : dict
        A reference level for some categorical variables.
    increments : dict
        For some numeric variables, the increase that a ratio refers to, such as {"age": 10}.
    """

    variables: tuple[str, ...] | None = Field(default=None, title="Variables")
    adjust_for: tuple[str, ...] | None = Field(default=None, title="Adjust for")
    reference_levels: dict[str, str] = Field(default={}, title="Reference level")
    increments: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        default={}, title="Ratio per"
    )
