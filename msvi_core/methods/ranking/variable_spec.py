"""One variable's nodes, on which every learner represents its effect.

A number's nodes are some of its quantiles, or its distinct values if it has few. A category's are
its levels. A position of 2.5 lies halfway between nodes 2 and 3.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log10
from typing import Any, Literal

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.records import Condition, ValueContrast
from msvi_core.methods.ranking.rounding import round_within, select_default_contrast

Kind = Literal["number", "pair", "category"]
"""A pair is any variable with two values, such as yes and no."""

# Denser in the tails, where clinical thresholds lie. Values beyond the end nodes are winsorised, so
# that a mistyped value cannot dominate a fit.
NODE_QUANTILES = 0.005 + 0.99 * (1 - np.cos(np.linspace(0.1, np.pi - 0.1, 18))) / 2
MAX_LEVELS = 50
OTHER_LEVELS = "(all rarer levels)"


@dataclass(frozen=True, eq=False)
class VariableSpec:
    """One variable's encoding.

    Attributes
    ----------
    name
        The column of `Cohort.variables`.
    nodes
        Increasing values; 0, 1, 2, ... for a category.
    levels
        The level at each node, or None for a number.
    default_contrast
        The two values at which the effect is quoted unless they miss it; None if it is constant.
    """

    name: str
    nodes: Floats
    levels: tuple[str, ...] | None
    default_contrast: ValueContrast | None = None

    @property
    def kind(self) -> Kind:
        """The kind of variable, which decides the shapes that its effect can have."""
        if len(self.nodes) == 2:
            return "pair"
        return "category" if self.levels else "number"

    @classmethod
    def from_values(
        cls, name: str, values: Floats | pd.Categorical, contrast: ValueContrast | None = None
    ) -> "VariableSpec":
        """Return the spec whose nodes represent `values`; it has none if all are missing.

        `contrast` becomes the default contrast if `values` covers it. Passing the whole cohort's
        gives every state the same one.
        """
        if isinstance(values, pd.Categorical):
            levels = _select_levels(values)
            spec = cls(name, np.arange(float(len(levels))), levels)
        else:
            spec = cls(name, _select_nodes(values), None)
        if len(spec.nodes) < 2:
            return spec
        if not spec._is_valid_contrast(contrast):
            contrast = select_default_contrast(values)
        if not spec._is_valid_contrast(contrast):
            contrast = ValueContrast(*map(spec.decode_position, (len(spec.nodes) - 1, 0)))
        return replace(spec, default_contrast=contrast)

    def _is_valid_contrast(self, contrast: ValueContrast | None) -> bool:
        if contrast is None:
            return False
        if self.levels:
            return set(contrast) <= set(self.levels)
        if self.kind == "pair":
            return bool(list(contrast) == self.nodes[::-1].tolist())
        value, reference = map(float, contrast)
        return bool(self.nodes[0] <= reference < value <= self.nodes[-1])

    def locate_value(self, value: float | str) -> float:
        """Return the position of one number or level."""
        if isinstance(value, str):
            return float((self.levels or ()).index(value))
        return float(np.interp(value, self.nodes, np.arange(len(self.nodes))))

    def compute_contrast_weights(self, contrast: ValueContrast) -> Floats:
        """Return the weights on a curve's nodes that give its difference across `contrast`."""
        weights = np.zeros(len(self.nodes) + 1, np.float32)
        for value, sign in zip(contrast, (1, -1), strict=True):
            node, fraction = divmod(self.locate_value(value), 1)
            weights[int(node)] += sign * (1 - fraction)
            weights[int(node) + 1] += sign * fraction
        return weights[:-1]

    @cached_property
    def default_weights(self) -> Floats:
        """The weights of `default_contrast`; NaN if there is none."""
        if self.default_contrast is None:
            return np.full(len(self.nodes), np.nan, np.float32)
        return self.compute_contrast_weights(self.default_contrast)

    def round_position(self, low: float, position: float, high: float) -> float:
        """Return a number's roundest value between the positions `low` and `high`."""
        values = np.interp([low, position, high], np.arange(len(self.nodes)), self.nodes)
        return round_within(*values.tolist())

    def encode_values(self, values: Floats | pd.Categorical) -> Floats:
        """Return the position of each value: NaN if it is missing or an unknown level."""
        if not self.levels:
            return np.interp(values, self.nodes, np.arange(len(self.nodes)))
        categorical = pd.Categorical(values)
        index = {level: float(node) for node, level in enumerate(self.levels)}
        fallback = index.get(OTHER_LEVELS, np.nan)
        positions = [index.get(str(level), fallback) for level in categorical.categories]
        # A missing value's code is -1.
        return np.asarray(np.take([*positions, np.nan], categorical.codes))

    def decode_position(self, position: float) -> float | str:
        """Return the level at `position`, or the value to as many digits as the nodes need."""
        if self.levels:
            return self.levels[round(position)]
        if self.kind == "pair":
            return float(self.nodes[round(position)])
        value = np.interp(position, np.arange(len(self.nodes)), self.nodes)
        digit_count = int(log10(max(abs(value) / np.median(np.diff(self.nodes)), 10))) + 2
        return float(f"{value:.{digit_count}g}")

    def make_condition(self, node: int | None) -> Condition:
        """Return the condition that the variable reaches `node`, or is high if `node` is None."""
        if node is None:
            return Condition(self.name, "high")
        operator: Literal["at_least", "equals"] = "at_least" if self.kind == "number" else "equals"
        return Condition(self.name, operator, self.decode_position(node))

    def to_dict(self) -> dict[str, Any]:
        """Return the spec as values that JSON can hold."""
        levels = self.levels and list(self.levels)
        contrast = self.default_contrast and list(self.default_contrast)
        return {
            "name": self.name,
            "nodes": self.nodes.tolist(),
            "levels": levels,
            "default_contrast": contrast,
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "VariableSpec":
        """Return the spec that `to_dict` serialised."""
        levels = tuple(map(str, values["levels"])) if values["levels"] else None
        contrast = (
            ValueContrast(*values["default_contrast"]) if values["default_contrast"] else None
        )
        return cls(str(values["name"]), np.array(values["nodes"], float), levels, contrast)


def _select_nodes(values: Floats) -> Floats:
    observed = np.sort(values[~np.isnan(values)]).astype(float, copy=False)
    distinct = observed[np.diff(observed, prepend=-np.inf) > 0]
    if len(distinct) <= len(NODE_QUANTILES):
        return distinct
    nodes = np.unique(observed[np.rint(NODE_QUANTILES * (len(observed) - 1)).astype(int)])
    median = observed[len(observed) // 2]
    if len(others := observed[observed != median]) < len(observed) / 2:
        # Mostly one value, as with a dose of 0. Its neighbours let "any dose" be a step.
        index = int(distinct.searchsorted(median))
        neighbours = distinct[max(index - 1, 0) : index + 2]
        nodes = np.unique([*nodes, *neighbours, others[len(others) // 2]])
    return nodes if len(nodes) > 2 else np.union1d(nodes, distinct[[0, -1]])


def _select_levels(values: pd.Categorical) -> tuple[str, ...]:
    counts = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)[1:]
    if np.count_nonzero(counts) <= MAX_LEVELS:
        return tuple(map(str, values.categories[counts > 0]))
    commonest = np.sort(np.argsort(-counts, kind="stable")[: MAX_LEVELS - 1])
    return (*map(str, values.categories[commonest]), OTHER_LEVELS)
