"""Posterior draws of one transition's log hazard ratio, in a form that holds no patient's data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msvi_core.methods.adaptive.fit import AdditiveModel
from msvi_core.methods.adaptive.terms import TermKind, evaluate_curve
from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import EncodedVariables


class ProductColumn(NamedTuple):
    """One column of an interaction: the product of a curve of each of some variables.

    Attributes
    ----------
    variables
        Indices among the task's variables.
    curves
        For each of them, its curve's value at each node.
    coefficients
        The draws of the product's coefficient.
    """

    variables: tuple[int, ...]
    curves: tuple[Floats, ...]
    coefficients: Floats


@dataclass(frozen=True, eq=False)
class HazardModel:
    """The log hazard ratio is the sum of `effects`, `missing_effects` and `products`.

    Attributes
    ----------
    variable_indices
        The variables that were fitted jointly, as indices among the task's variables.
    period_starts
        Period p is (period_starts[p], period_starts[p + 1]]. There is one period unless an effect
        varies with time.
    effects
        For each of `variable_indices`: (period or 1, node, draw), centred and linear between nodes.
        A missing value contributes the expectation under its imputed distribution.
    missing_effects
        By index among the task's variables: draws of what is added where that one is missing.
    products
        The columns of the interactions.
    """

    variable_indices: Ints
    period_starts: Floats
    effects: list[Floats]
    missing_effects: dict[int, Floats]
    products: list[ProductColumn]

    @classmethod
    def from_fit(
        cls, model: AdditiveModel, variable_indices: Ints, coefficients: Floats
    ) -> "HazardModel":
        """Arrange draws of the `coefficients` (column, draw) of `model`."""
        design, coefficients = model.design, coefficients.astype(np.float32)
        effects = [coefficients[block][None] for block in design.blocks[: len(variable_indices)]]
        missing_effects, products = {}, []
        for term, block in zip(design.terms, design.blocks[len(effects) :], strict=True):
            draws, variable = coefficients[block], term.variables[0]
            if not draws.any():
                continue
            if term.kind is TermKind.MISSING:
                missing_effects[int(variable_indices[variable])] = draws[0]
            elif term.kind is TermKind.TIME:
                curve = term.contrasts[0].curve.astype(np.float32)
                effects[variable] = effects[variable] + curve[:, None] * draws[:, None, :]
            else:
                for factors, column_draws in zip(term.factor_sets, draws, strict=True):
                    indices = tuple(int(variable_indices[c.variable]) for c in factors)
                    curves = tuple(contrast.curve for contrast in factors)
                    products.append(ProductColumn(indices, curves, column_draws))
        period_count = max(map(len, effects))
        period_starts = np.append(0.0, model.likelihood.period_edges[1:period_count])
        return cls(variable_indices, period_starts, effects, missing_effects, products)

    @property
    def draw_count(self) -> int:
        """The number of posterior draws."""
        return int(self.effects[0].shape[2])

    def predict_log_hazard(self, variables: EncodedVariables) -> Floats:
        """Return the log hazard ratios as (period, row, draw).

        `variables` are all of the task's variables, on the same nodes and imputed.
        """
        shape = (variables.position.shape[1], len(self.period_starts), self.draw_count)
        log_ratio = np.zeros(shape, np.float32)
        for index, effect in zip(self.variable_indices, self.effects, strict=True):
            by_node = effect.transpose(1, 0, 2).reshape(effect.shape[1], -1)
            values = evaluate_curve(variables, index, by_node)
            log_ratio += values.reshape(len(values), len(effect), -1)
        for index, draws in self.missing_effects.items():
            log_ratio[np.isnan(variables.position[index])] += draws
        for indices, curves, draws in self.products:
            pairs = zip(indices, curves, strict=True)
            product = np.prod([evaluate_curve(variables, *pair) for pair in pairs], axis=0)
            log_ratio += product[:, None, None] * draws
        return log_ratio.transpose(1, 0, 2)
