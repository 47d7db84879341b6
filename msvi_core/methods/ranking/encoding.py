"""The variables of one state as positions on their nodes, the form that all learners take."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.random import Generator

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Floats, Ints, subsample_rows, sum_by_index
from msvi_core.methods.ranking.imputed_cells import ImputedCells
from msvi_core.methods.ranking.records import LeftOut, ValueContrast
from msvi_core.methods.ranking.variable_spec import Kind, VariableSpec
from msvi_core.methods.survival.risk_sets import RiskSet

MAX_GROUPING_LEVELS = 100
MAX_GROUPING_NUMBERS = 12
MAX_BATCH_CELLS = 500_000
MAX_BATCH_VARIABLES = 128


@dataclass(frozen=True, eq=False)
class EncodedVariables:
    """Variables with their positions in each piece at risk.

    Attributes
    ----------
    specs
        Each variable's nodes.
    position
        (variable, piece): the position on the nodes, NaN where the value is missing.
    weight
        Each piece's fraction of its stay.
    imputed
        For each variable, the distribution of its missing values, or None if it has none. Empty
        until `Imputer.transform` fills it.
    """

    specs: list[VariableSpec]
    position: Floats
    weight: Floats
    imputed: Sequence[ImputedCells | None] = ()

    def __len__(self) -> int:
        return len(self.specs)

    def select_variables(self, variable_indices: Ints) -> "EncodedVariables":
        """Return the variables at `variable_indices`, which must be ascending."""
        if len(variable_indices) == len(self):
            return self
        return EncodedVariables(
            [self.specs[index] for index in variable_indices],
            self.position[variable_indices],
            self.weight,
            [self.imputed[index] for index in variable_indices] if self.imputed else (),
        )

    def select_rows(self, row_indices: Ints) -> "EncodedVariables":
        """Return the pieces at `row_indices`, on the same nodes."""
        position = self.position.take(row_indices, axis=1)
        imputed = [
            cells and cells.select_rows(row_indices, np.isnan(row))
            for cells, row in zip(self.imputed, position, strict=False)
        ]
        return EncodedVariables(self.specs, position, self.weight[row_indices], imputed)

    def subsample_pieces(self, max_count: int) -> "EncodedVariables":
        """Return about `max_count` evenly spread pieces, or all; without `imputed` if fewer."""
        if len(self.weight) <= max_count:
            return self
        rows = subsample_rows(len(self.weight), max_count)
        return EncodedVariables(self.specs, self.position.take(rows, axis=1), self.weight[rows])

    @cached_property
    def batches(self) -> list["VariableBatch"]:
        """The variables in batches of one kind and node count, small enough to vectorise over."""
        indices_by_shape = defaultdict(list)
        for index, spec in enumerate(self.specs):
            indices_by_shape[spec.kind, len(spec.nodes)].append(index)
        size = max(1, min(MAX_BATCH_VARIABLES, MAX_BATCH_CELLS // self.position.shape[1]))
        return [
            VariableBatch(*shape, np.array(indices[start:][:size]), self.position, self.weight)
            for shape, indices in indices_by_shape.items()
            for start in range(0, len(indices), size)
        ]

    def fill_positions(self, rng: Generator) -> Floats:
        """Return positions as (piece, variable), with the missing ones taken from `imputed`.

        A number or pair takes its conditional mean: a random draw would attenuate its effect and
        pass the rest to its correlates. Levels have no mean, so a category takes a draw.
        """
        position = self.position.copy()
        for spec, row, cells in zip(self.specs, position, self.imputed, strict=True):
            if cells and spec.kind == "category":
                row[cells.row_indices] = cells.select_nodes(rng.random(len(cells.row_indices)))
            elif cells:
                row[cells.row_indices] = cells.compute_probabilities() @ np.arange(len(spec.nodes))
        return np.ascontiguousarray(position.T)

    def compute_scaled_values(self) -> Floats:
        """Return values as (piece, variable), with numbers scaled to [0, 1] between the end nodes.

        A missing value takes the node nearest the median, or the commonest level.
        """
        fill_node = np.empty(len(self), np.float32)
        for batch in self.batches:
            is_number = batch.kind == "number"
            preference = -abs(batch.midrank - 0.5) if is_number else batch.node_fraction
            fill_node[batch.members] = preference.argmax(axis=1)
        position = self.position.T
        values = np.where(np.isnan(position), fill_node, position).astype(np.float32, "C")
        for index, spec in enumerate(self.specs):
            if spec.kind == "number":
                nodes = (spec.nodes - spec.nodes[0]) / np.ptp(spec.nodes)
                values[:, index] = np.interp(values[:, index], np.arange(len(nodes)), nodes)
        return values


@dataclass(frozen=True, eq=False)
class VariableBatch:
    """Variables of one kind and node count. Arrays have axes (member, node, ...).

    Below, h is a piece's vector of interpolation weights over the nodes, and 0 if it is missing.
    """

    kind: Kind
    node_count: int
    members: Ints
    """The variables' indices in `EncodedVariables`."""
    _position: Floats
    _weight: Floats

    def compute_moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return Σ w h and Σ w h hᵀ over pieces, for the pieces' `weights` w."""
        member_count, node_count = len(self.members), self.node_count
        if self.kind == "pair":  # Positions are 0 or 1, so two products replace the histograms.
            position = self._position[self.members]
            first = np.stack([(position == node) @ weights for node in (0, 1)], axis=1, dtype=float)
            return first, first[:, :, None] * np.eye(2)
        lower_node, lower_weight, upper_weight = compute_interpolation_weights(
            self._position[self.members], node_count
        )
        cell = (lower_node + node_count * np.arange(member_count)[:, None]).ravel()

        def sum_by_node(values: Floats) -> Floats:
            totals = sum_by_index(cell, values.ravel(), member_count * node_count)
            return totals.reshape(member_count, node_count)

        weighted_upper = upper_weight * weights
        upper, cross = sum_by_node(weighted_upper), sum_by_node(weighted_upper * lower_weight)
        first = sum_by_node(lower_weight * weights) + np.roll(upper, 1, axis=1)
        second = np.zeros((member_count, node_count, node_count))
        node = np.arange(node_count)
        second[:, node, node] = first - cross - np.roll(cross, 1, axis=1)
        second[:, node[:-1], node[1:]] = second[:, node[1:], node[:-1]] = cross[:, :-1]
        return first, second

    @cached_property
    def distribution(self) -> tuple[Floats, Floats]:
        """The mean and covariance of h among the stays in which the variable is observed."""
        first, second = self.compute_moments(self._weight)
        observed = np.maximum(first.sum(axis=1), 1e-12)[:, None]
        mean = first / observed
        return mean, second / observed[..., None] - mean[:, :, None] * mean[:, None, :]

    @cached_property
    def observed_stay_count(self) -> Floats:
        """The number of stays with a value, kept above zero."""
        stay_count: Floats = ~np.isnan(self._position[self.members]) @ self._weight
        return np.maximum(stay_count, 1e-6)

    @property
    def observed_fraction(self) -> Floats:
        """The fraction of stays with a value."""
        return self.observed_stay_count / float(self._weight.sum())

    @property
    def node_fraction(self) -> Floats:
        """The fraction of observed stays at each node."""
        return self.distribution[0]

    @property
    def midrank(self) -> Floats:
        """Each node's mid-distribution quantile, in (0, 1)."""
        fraction = self.node_fraction
        midrank: Floats = np.clip(fraction.cumsum(axis=1) - fraction / 2, 0.002, 0.998)
        return midrank

    def compute_variance(self, curves: Floats) -> Floats:
        """Return the variance among stays of `curves`, given as (member, node, curve)."""
        variance: Floats = np.maximum(((self.distribution[1] @ curves) * curves).sum(axis=1), 0.0)
        return variance

    def center_curves(self, curves: Floats) -> Floats:
        """Return `curves` shifted to a mean of zero among observed stays."""
        return curves - self.node_fraction[:, None, :] @ curves

    def standardize_curves(self, curves: Floats, min_sd: float = 1e-6) -> Floats:
        """Return the centred `curves` over their standard deviation, or `min_sd` if larger."""
        sd: Floats = np.maximum(np.sqrt(self.compute_variance(curves)), min_sd)
        return self.center_curves(curves) / sd[:, None, :]

    def evaluate_curves(self, curves: Floats, rows: slice = slice(None)) -> Floats:
        """Return `curves` (member, node, curve) as (member, curve, piece); 0 where missing."""
        position = self._position[self.members, rows]
        if self.kind == "pair":
            at_nodes = np.stack([position == 0, position == 1], axis=1, dtype=np.float32)
            return curves.astype(np.float32).mT @ at_nodes
        lower_node, lower_weight, upper_weight = compute_interpolation_weights(
            position, self.node_count
        )
        cell = lower_node + self.node_count * np.arange(len(self.members))[:, None]
        flat = curves.astype(np.float32).reshape(-1, curves.shape[2]).T
        values = flat.take(cell, axis=1)
        values *= lower_weight
        upper_values = flat[:, 1:].take(cell, axis=1)
        upper_values *= upper_weight
        values += upper_values
        return np.moveaxis(values, 0, 1)


def compute_interpolation_weights(
    position: Floats, node_count: int | Ints
) -> tuple[Ints, Floats, Floats]:
    """Return the node below each position, its weight and the next node's; both 0 for NaN."""
    observed = np.fmax(position, 0)
    lower_node = np.minimum(np.floor(observed), np.asarray(node_count - 2, np.float32))
    upper_weight = observed - lower_node
    return lower_node.astype(np.intp), ~np.isnan(position) - upper_weight, upper_weight


def encode_variables(
    cohort: Cohort,
    names: list[str],
    risk_set: RiskSet,
    contrasts: Mapping[str, ValueContrast | None] | None = None,
) -> tuple[EncodedVariables, dict[str, LeftOut]]:
    """Encode the variables `names` of the pieces in `risk_set`.

    `contrasts` gives each variable's preferred default contrast, such as the whole cohort's.

    Returns
    -------
    variables : EncodedVariables
        Those that vary, in the order of `names`.
    left_out : dict
        The reason for each of the others.
    """
    specs: list[VariableSpec] = []
    left_out = {}
    position = np.empty((len(names), len(risk_set)), np.float32)
    is_stratified = np.ptp(risk_set.stratum) > 0
    for name in names:
        values = cohort.variables[name].values[risk_set.piece]
        spec = VariableSpec.from_values(name, values, contrasts[name] if contrasts else None)
        if len(spec.nodes) < 2:
            left_out[name] = LeftOut("constant" if len(spec.nodes) else "all_missing")
            continue
        encoded = spec.encode_values(values)
        if is_stratified and pd.Series(encoded).groupby(risk_set.stratum).nunique().max() == 1:
            left_out[name] = LeftOut("constant_within_strata")
            continue
        position[len(specs)] = encoded
        specs.append(spec)
    return EncodedVariables(specs, position[: len(specs)], risk_set.stay_fraction), left_out


def encode_table(specs: Sequence[VariableSpec], table: pd.DataFrame) -> EncodedVariables:
    """Encode new rows, typed like `Cohort.variables`, on existing `specs`.

    An absent column or an unknown level is missing. Every row has weight 1.
    """
    position = np.full((len(specs), len(table)), np.nan, np.float32)
    for index, spec in enumerate(specs):
        if spec.name in table:
            position[index] = spec.encode_values(table[spec.name].values)
    return EncodedVariables(list(specs), position, np.ones(len(table)))


def list_grouping_variables(cohort: Cohort, among: list[str] | None = None) -> list[str]:
    """Return the variables, of `among` or all, with few enough values to define subgroups."""
    names = []
    for name in among or cohort.variables:
        values = cohort.variables[name].values
        limit = MAX_GROUPING_LEVELS if isinstance(values, pd.Categorical) else MAX_GROUPING_NUMBERS
        if 1 < np.count_nonzero(pd.notna(pd.unique(values))) <= limit:
            names.append(name)
    return names
