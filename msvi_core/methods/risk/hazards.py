"""The fitted hazards out of each state, as functions of a patient's values.

Every array of posterior draws has the posterior mean in front, as draw `MEAN_DRAW`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import compute_interpolation_weights, encode_table
from msvi_core.methods.ranking.imputation import Imputer
from msvi_core.methods.ranking.variable_spec import VariableSpec
from msvi_core.methods.survival.likelihood import compute_frailty_offset

MEAN_DRAW = 0
_MAX_LOG_RATIO = 12.0


@dataclass(frozen=True, eq=False)
class Product:
    """An interaction column: `coefficients` (by draw) times the product of the `curves`."""

    variables: tuple[str, ...]
    curves: tuple[Floats, ...]
    coefficients: Floats


@dataclass(frozen=True, eq=False)
class TransitionHazard:
    """The cause-specific hazard of entering `target`."""

    target: str
    period_starts: Floats
    effects: dict[str, Floats]
    """Log hazard ratios as (period or 1, column, draw). A variable has a column for each of its
    nodes, and a last one for being missing."""
    products: tuple[Product, ...]
    baseline: Floats
    """The gain in cumulative hazard between the state's knots: (stratum, interval, draw)."""
    exit_fraction: float
    """The fraction of the state's stays that end by this transition."""

    @cached_property
    def variables(self) -> set[str]:
        """The variables that act in at least one draw."""
        return set(self.effects).union(*(product.variables for product in self.products))

    def predict_log_ratio(self, design: "Design", draws: Ints) -> Floats:
        """Return the log hazard ratio as (period, row, draw)."""
        log_ratio = np.zeros((len(self.period_starts), design.row_count, len(draws)), np.float32)
        for names, effects in self._stacked_effects:
            log_ratio += np.hstack([design.weights[name] for name in names]) @ effects[..., draws]
        if self.products:
            values = np.array([design.multiply_curves(product) for product in self.products])
            log_ratio += values.T @ np.array([p.coefficients[draws] for p in self.products])
        if design.imputed_rows:
            log_ratio += self._compute_imputation_offset(design)[..., None]
        return log_ratio

    def compute_change(self, design: "Design", variable: str, draws: Ints, nodes: Floats) -> Floats:
        """Return the change in the log hazard ratio from giving `variable` other values.

        `nodes` (value, node) holds those values' interpolation weights, `draws` is (row, draw), and
        the result (period or 1, row, draw, value). Whether the value is missing stays as it is.
        """
        current = design.weights[variable][:, :-1]
        change: Floats = np.zeros((1, *draws.shape, len(nodes)), np.float32)
        if variable in self.effects:
            effect = self.effects[variable][:, :-1]
            before = (current @ effect)[:, np.arange(len(draws))[:, None], draws]
            change = (effect.mT @ nodes.T)[:, draws] - before[..., None]
        for product in self.products:
            if variable in product.variables:
                others = design.multiply_curves(product, omitted=variable)
                scale = product.coefficients[draws] * others[:, None]
                curve = product.curves[product.variables.index(variable)]
                change += scale[..., None] * (nodes @ curve - (current @ curve)[:, None, None])
        return change

    def _compute_imputation_offset(self, design: "Design") -> Floats:
        """What averaging the hazard over imputed values adds to its mean log: (period, row)."""
        variance = np.zeros((len(self.period_starts), design.row_count), np.float32)
        for name in filter(design.imputed_rows.__contains__, self.effects):
            rows, curve = design.imputed_rows[name], self.effects[name][:, :-1, MEAN_DRAW]
            probabilities = design.weights[name][rows, :-1].T
            variance[:, rows] += curve**2 @ probabilities - (curve @ probabilities) ** 2
        return compute_frailty_offset(variance, self.exit_fraction)

    @cached_property
    def _stacked_effects(self) -> list[tuple[list[str], Floats]]:
        """The constant effects as one matrix, and the time-varying ones as another."""
        groups: dict[int, list[str]] = {}
        for name, effect in self.effects.items():
            groups.setdefault(len(effect), []).append(name)
        return [
            (names, np.concatenate([self.effects[name] for name in names], axis=1))
            for names in groups.values()
        ]


@dataclass(frozen=True, eq=False)
class Design:
    """Rows of patients as weights on each variable's columns, (row, column)."""

    row_count: int
    weights: dict[str, Floats]
    imputed_rows: dict[str, Ints]
    """The rows whose weights are the probabilities of a value that is not known."""

    def multiply_curves(self, product: Product, omitted: str | None = None) -> Floats:
        """Return the product of an interaction's curves at each row, without `omitted`."""
        values = np.ones(self.row_count, np.float32)
        for name, curve in zip(product.variables, product.curves, strict=True):
            if name != omitted:
                values *= self.weights[name][:, :-1] @ curve
        return values


@dataclass(frozen=True, eq=False)
class StateHazards:
    """The transitions out of one state, with the imputation model that they were fitted under."""

    imputer: Imputer | None
    """None if no variable acts."""
    missing_fractions: dict[str, float]
    """For each variable that acts, the fraction of the state's stays in which it is missing."""
    knots: Floats
    median_stay: float
    transitions: tuple[TransitionHazard, ...]
    stratum_ends: tuple[float, ...] = ()
    """Where the follow-up of the strata 1, 2, and so on ends, on the model's clock."""

    @property
    def follow_up_ends(self) -> Floats:
        """Where each baseline hazard ends, starting with that of all strata together."""
        return np.array([self.knots[-1], *self.stratum_ends])

    @cached_property
    def specs(self) -> dict[str, VariableSpec]:
        """The encoding of each variable that acts."""
        specs = self.imputer.specs if self.imputer else []
        return {spec.name: spec for spec in specs if spec.name in self.missing_fractions}

    def build_design(
        self, frame: pd.DataFrame, quantiles: dict[str, Floats] | None = None
    ) -> Design:
        """Encode and impute `frame`, whose columns are typed as in `Cohort.variables`.

        An empty cell is a missing value, as in the fit. A variable with no column is unknown: it
        takes the value at each row's entry of `quantiles` in its conditional distribution, or that
        distribution itself if it has no `quantiles`.
        """
        if self.imputer is None:
            return Design(len(frame), {}, {})
        encoded = self.imputer.transform(encode_table(self.imputer.specs, frame))
        weights, imputed_rows = {}, {}
        for index, spec in enumerate(self.imputer.specs):
            if spec.name not in self.specs:
                continue
            columns = expand_positions(encoded.position[index], len(spec.nodes))
            if (cells := encoded.imputed[index]) is not None:
                is_unknown = spec.name not in frame
                probabilities = cells.compute_probabilities()
                if is_unknown and quantiles and spec.name in quantiles:
                    is_reached = probabilities.cumsum(axis=1) >= quantiles[spec.name][:, None]
                    is_reached[:, -1] = True
                    probabilities = np.eye(len(spec.nodes))[is_reached.argmax(axis=1)]
                else:
                    imputed_rows[spec.name] = cells.row_indices
                columns[cells.row_indices, :-1] = probabilities
                columns[cells.row_indices, -1] = (
                    self.missing_fractions[spec.name] if is_unknown else 1
                )
            weights[spec.name] = columns
        return Design(len(frame), weights, imputed_rows)


def expand_positions(position: Floats, node_count: int) -> Floats:
    """Return (row, column) interpolation weights; the row of a NaN `position` is all zero."""
    lower, lower_weight, upper_weight = compute_interpolation_weights(position, node_count)
    weights = np.zeros((len(position), node_count + 1), np.float32)
    rows = np.arange(len(position))
    weights[rows, lower], weights[rows, lower + 1] = lower_weight, upper_weight
    return weights


def compute_hazard_ratio(log_ratio: Floats) -> Floats:
    """Exponentiate within bounds that keep single precision finite."""
    ratio: Floats = log_ratio.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return np.exp(ratio, out=ratio)
