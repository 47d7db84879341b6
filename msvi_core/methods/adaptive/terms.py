"""Model terms besides the main effects: interactions, changes with time and missing indicators."""

from dataclasses import dataclass
from enum import Enum, auto
from itertools import compress, product

import numpy as np

from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.methods.ranking.screening import Contrast

MIN_REPORTED_LOG_ODDS = float(np.log(0.85 / 0.15))
"""A change with time, or an effect of being missing, is reported above these posterior log odds."""


class TermKind(Enum):
    """What a term adds to the log hazard."""

    INTERACTION = auto()
    """A product of two or three contrasts."""
    TIME = auto()
    """A contrast with a coefficient for each period; their event-weighted mean is zero."""
    MISSING = auto()
    """The indicator that a variable is missing."""


@dataclass(frozen=True, eq=False)
class Term:
    """A block of coefficients that is included or excluded as a whole.

    Attributes
    ----------
    kind
        What the term adds.
    variables
        The indices of the variables that it is made of.
    contrasts
        A contrast for each variable; none for a missing indicator.
    log_prior_odds
        The log prior odds of inclusion, divided among all the candidates that were searched.
    """

    kind: TermKind
    variables: tuple[int, ...]
    contrasts: tuple[Contrast, ...]
    log_prior_odds: float

    @property
    def factor_sets(self) -> list[tuple[Contrast, ...]]:
        """The non-empty subsets of the contrasts, one for each product; the last holds them all."""
        masks = product((False, True), repeat=len(self.contrasts))
        return [tuple(compress(self.contrasts, mask)) for mask in masks][1:]

    def evaluate_products(self, variables: EncodedVariables) -> Floats:
        """Return the value of each of `factor_sets`, or the indicator, as (product, piece)."""
        if self.kind is TermKind.MISSING:
            return np.isnan(variables.position[list(self.variables)]).astype(np.float32)
        values = {c: evaluate_curve(variables, c.variable, c.curve) for c in self.contrasts}
        products = [np.prod([values[c] for c in factors], axis=0) for factors in self.factor_sets]
        return np.array(products, np.float32)


def evaluate_curve(variables: EncodedVariables, index: int, curve: Floats) -> Floats:
    """Interpolate `curve`, given by node on its first axis, at each piece of variable `index`.

    A missing value gets the curve's expectation under its imputed distribution.
    """
    position, curve = np.fmax(variables.position[index], 0), curve.astype(np.float32)
    lower = np.minimum(position.astype(np.intp), len(curve) - 2)
    fraction = (position - lower.astype(np.float32)).reshape(-1, *[1] * (curve.ndim - 1))
    values: Floats = curve[lower] + fraction * np.diff(curve, axis=0)[lower]
    if variables.imputed and (cells := variables.imputed[index]) is not None:
        values[cells.row_indices] = cells.compute_probabilities() @ curve
    return values
