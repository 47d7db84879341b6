"""Typed records behind the text of a result, so that no caller has to parse a sentence."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

LeftOutCode = Literal[
    "all_missing",
    "constant",
    "constant_within_strata",
    "limited",
    "strata",
    "recode",
    "zero_length_stays",
]

_LEFT_OUT_REASONS: dict[LeftOutCode, str] = {
    "all_missing": "It is blank in every stay in this state.",
    "constant": "It has the same value in every stay in this state.",
    "constant_within_strata": "It does not vary within any stratum.",
    "limited": "It was limited to other states.",
    "strata": "It defines the strata.",
    "recode": "It is a recode of {kept_variable}, which is ranked instead.",
    "zero_length_stays": "Many stays in this state end at the time they begin, which mimics an"
    " effect of it on the forward clock. Use the reset clock.",
}


class ValueContrast(NamedTuple):
    """Two values of one variable that a hazard ratio compares. A string is a level."""

    value: float | str
    reference: float | str

    def __str__(self) -> str:
        return f"{format_value(self.value)} against {format_value(self.reference)}"

    @classmethod
    def from_row(cls, row: Any) -> "ValueContrast | None":
        """Return the contrast in a row of a `Result` table, or None if the row has none."""
        if pd.notna(row.contrast_level):
            return cls(row.contrast_level, row.reference_level)
        if pd.notna(row.contrast_value):
            return cls(float(row.contrast_value), float(row.reference_value))
        return None


class Condition(NamedTuple):
    """One variable's part in an interaction. A string `value` is a level; "high" has none."""

    variable: str
    operator: Literal["high", "at_least", "equals"]
    value: float | str | None = None

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.variable} is high"
        suffix = " or more" if self.operator == "at_least" else ""
        return f"{self.variable} is {format_value(self.value)}{suffix}"


class LeftOut(NamedTuple):
    """Why a variable is not ranked. `kept_variable` is the variable that a recode derives from."""

    code: LeftOutCode
    kept_variable: str | None = None

    def __str__(self) -> str:
        return _LEFT_OUT_REASONS[self.code].format(kept_variable=self.kept_variable)


def format_value(value: float | str) -> str:
    """Return a level as it is, or a number without an exponent or trailing zeros."""
    return value if isinstance(value, str) else np.format_float_positional(value, trim="-")


def format_pattern(conditions: Iterable[Condition], raises: bool) -> str:
    """Return the sentence that describes an interaction.

    Parameters
    ----------
    conditions
        The conditions that define the subgroup.
    raises
        Whether the subgroup's hazard exceeds what the separate effects give.
    """
    return (
        f"When {' and '.join(map(str, conditions))}, the hazard is"
        f" {'higher' if raises else 'lower'} than their separate effects would give."
    )
