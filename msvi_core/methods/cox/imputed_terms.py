"""The distribution of a Cox model's terms where values are missing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.cox.efron import sum_rows
from msvi_core.methods.cox.terms import MIN_LEVEL_EVENTS, VariableTerms
from msvi_core.methods.ranking.encoding import EncodedVariables, encode_variables
from msvi_core.methods.ranking.imputation import Imputer, impute_variables
from msvi_core.methods.survival.frailty import compute_frailty_variance
from msvi_core.methods.survival.risk_sets import RiskSet

_MAX_LOG_RATIO = 30
_PSEUDO_EVENTS = 0.5


@dataclass(frozen=True, eq=False)
class ImputedTerms:
    """A model's imputed `variables`, and each incomplete one's design row at each of its nodes.

    Only the model's own variables and strata are used: another predictor of the outcome would lend
    its effect to the imputed values.
    """

    risk_set: RiskSet
    variables: EncodedVariables
    imputer: Imputer
    node_rows: dict[int, Floats]

    @classmethod
    def fit(
        cls, cohort: Cohort, risk_set: RiskSet, terms: dict[str, VariableTerms]
    ) -> "ImputedTerms":
        """Impute the variables of `terms` from each other."""
        variables, _ = encode_variables(cohort, list(terms), risk_set)
        strata = pd.Series(risk_set.stratum)
        variables, imputer = impute_variables(variables, strata, for_new_rows=False)
        node_rows = {
            index: terms[spec.name].encode(
                pd.Series(pd.Categorical(spec.levels) if spec.levels else spec.nodes)
            )
            for index, spec in enumerate(variables.specs)
            if variables.imputed[index]
        }
        return cls(risk_set, variables, imputer, node_rows)

    def fill_blocks(self, blocks: dict[str, Floats]) -> None:
        """Replace the NaN rows of `blocks` by their conditional means, in place."""
        for block in blocks.values():
            block[np.isnan(block[:, 0])] = np.nanmean(block, axis=0)
        for index, cells in enumerate(self.variables.imputed):
            if cells:
                means = cells.compute_probabilities() @ self.node_rows[index]
                blocks[self.variables.specs[index].name][cells.row_indices] = means

    def compute_frailty_variance(self, coefficients: dict[str, Floats]) -> Floats:
        """Return each piece's variance of the log hazard over its stay's missing values.

        A variable's part is that of the normal distribution with the same mean hazard ratio. The
        plain variance would be dominated by a rare level with no event.
        """
        variance, curves = np.zeros(len(self.risk_set)), dict[int, Floats]()
        for index, cells in enumerate(self.variables.imputed):
            name = self.variables.specs[index].name
            if cells and name in coefficients:
                curve = self.node_rows[index] @ coefficients[name]
                curve = (curve - cells.node_fraction @ curve).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
                mean, mean_ratio = (
                    np.array([curve, np.exp(curve)]) @ cells.compute_probabilities().T
                )
                variance[cells.row_indices] += 2 * (np.log(mean_ratio) - mean)
                curves[index] = curve
        variance += self.imputer.sum_covariances(self.variables, curves)
        return compute_frailty_variance(self.risk_set, variance)


class RestrictedBlock(NamedTuple):
    """An incomplete variable's columns. Each cell, a subgroup and period, has its coefficients."""

    matrix: Floats
    """(piece, term), with nothing imputed to a level that has no recorded event in the cell."""
    retained_fraction: Floats
    """The fraction of each piece's mean hazard that remains if those levels have next to none."""
    cell_weights: Floats
    """(cell, term): 0 where too few events are recorded for a finite coefficient."""

    def average_cells(self, coefficient: Floats) -> Floats:
        """Return each term's weighted mean of `coefficient` (subgroup, period, term)."""
        total = (self.cell_weights * coefficient.reshape(self.cell_weights.shape)).sum(axis=0)
        return np.asarray(total / self.cell_weights.sum(axis=0).clip(1))


def restrict_block(
    terms: VariableTerms,
    matrix: Floats,
    is_recorded: Bools,
    event: Bools,
    cell: Ints,
    cell_count: int,
) -> RestrictedBlock:
    """Restrict the imputed rows of `matrix` to the levels with a recorded event in their `cell`.

    Otherwise the events with a missing value would give any other level a finite, spurious ratio.
    """
    events = np.flatnonzero(event & is_recorded)
    event_counts = np.bincount(cell[events], minlength=cell_count)[:, None]
    if not terms.contrasts[0].is_categorical:
        weights = event_counts * (event_counts >= MIN_LEVEL_EVENTS) * np.ones(matrix.shape[1])
        return RestrictedBlock(matrix, np.ones(len(matrix)), weights)
    levels = np.column_stack([1 - matrix.sum(axis=1), matrix]).clip(0)
    level_events = sum_rows(cell[events], levels[events], cell_count)
    level_pieces = sum_rows(cell[is_recorded], levels[is_recorded], cell_count)
    # No event shows that a level's hazard is small only as far as events were expected in it.
    expected = event_counts * level_pieces / level_pieces.sum(axis=1, keepdims=True).clip(1)
    lost = (level_events == 0) * expected / (expected + _PSEUDO_EVENTS)
    retained_fraction = 1 - (levels * lost[cell]).sum(axis=1) * ~is_recorded
    levels *= level_events[cell] > 0
    levels /= levels.sum(axis=1, keepdims=True).clip(1e-300)
    return RestrictedBlock(
        np.where(is_recorded[:, None], matrix, levels[:, 1:]),
        retained_fraction,
        np.minimum(level_events[:, 1:], level_events[:, :1]),
    )
