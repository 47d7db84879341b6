"""One Cox model of several variables: imputation, missing-value indicators, periods, subgroups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.cox.imputed_terms import ImputedTerms, RestrictedBlock, restrict_block
from msvi_core.methods.cox.solver import CoxFit, Frailty, fit_cox
from msvi_core.methods.cox.terms import MIN_LEVEL_EVENTS, Contrast, VariableTerms
from msvi_core.methods.survival.frailty import compute_frailty_variance
from msvi_core.methods.survival.risk_sets import RiskSet

MIN_EVENTS_PER_TERM = 10

# The fraction of a column's variance that earlier columns must leave unexplained. Where one
# hospital lacks a test, its indicator would rest on a few patients and hide the hospital's effect.
_MIN_UNIQUE_VARIANCE = 1e-3
_MIN_UNIQUE_VARIANCE_OF_INDICATOR = 0.15


class Subgroups(NamedTuple):
    """Gives `variable` its own coefficients in each subgroup; `code` is each piece's subgroup."""

    variable: str
    code: Ints
    subgroup_count: int


@dataclass(frozen=True, eq=False)
class ModelDesign:
    """The imputed design matrix of some variables.

    Attributes
    ----------
    terms, blocks
        By variable: its terms, and its columns (piece, column) with missing values imputed.
        A variable that earlier ones or the strata determine has terms but no block.
    is_recorded
        By variable: whether each piece has a value.
    indicators
        Missing-value indicators, which are fitted but not reported.
    period_cuts
        For a variable with a time-varying effect, the times at which its coefficients change.
    imputed
        The distribution of the missing values, if there are any.
    """

    risk_set: RiskSet
    terms: dict[str, VariableTerms]
    blocks: dict[str, Floats]
    is_recorded: dict[str, Bools]
    indicators: list[Floats]
    period_cuts: dict[str, Floats]
    imputed: ImputedTerms | None


class ContrastKey(NamedTuple):
    """One reported contrast in one period."""

    contrast: Contrast
    period_index: int


@dataclass(frozen=True, eq=False)
class CoxModel:
    """A fitted design. `columns[variable]` indexes the coefficients as (subgroup, period, term)."""

    design: ModelDesign
    fit: CoxFit
    columns: dict[str, Ints]

    def iterate_contrasts(self, variable: str) -> Iterator[ContrastKey]:
        """Yield each contrast of `variable` in each of its periods."""
        for contrast in self.design.terms[variable].contrasts:
            for period_index in range(self.columns[variable].shape[1]):
                yield ContrastKey(contrast, period_index)

    def get_weights(self, variable: str, key: ContrastKey, subgroup_index: int = 0) -> Floats:
        """Return the weights of a contrast over all of the model's coefficients."""
        weights = np.zeros(len(self.fit.coefficient))
        weights[self.columns[variable][subgroup_index, key.period_index]] = key.contrast.weights
        return weights

    def compute_joint_p(self, variable: str, first_term: int = 0) -> float:
        """Return the Wald p-value that the terms of `variable` from `first_term` on are all 0."""
        indices = self.columns[variable][..., first_term:].ravel()
        return self.fit.compute_wald_p(np.eye(len(self.fit.coefficient))[indices])


def build_design(
    cohort: Cohort,
    risk_set: RiskSet,
    terms: dict[str, VariableTerms],
    period_cuts: dict[str, Floats],
) -> ModelDesign:
    """Assemble the columns of `terms`, in order of priority.

    A model of one variable uses the pieces in which it is recorded. Otherwise no piece is dropped:
    a missing value's columns get their conditional mean given the model's other variables, and
    `fit_design` integrates over what that leaves unknown.
    """
    blocks = {name: variable_terms.design for name, variable_terms in terms.items()}
    is_missing = {name: np.isnan(block[:, 0]) for name, block in blocks.items()}
    incomplete = [name for name in blocks if is_missing[name].any()]
    imputed = None
    if incomplete and len(blocks) == 1:
        name = incomplete.pop()
        rows = np.flatnonzero(~is_missing[name])
        risk_set = risk_set.select_rows(rows)
        blocks[name], is_missing[name] = blocks[name][rows], is_missing[name][rows]
    elif incomplete:
        imputed = ImputedTerms.fit(cohort, risk_set, terms)
        imputed.fill_blocks(blocks)

    basis = _OrthogonalBasis(risk_set.stratum)
    collinear = [
        name for name, block in blocks.items() if not basis.add_columns(block, _MIN_UNIQUE_VARIANCE)
    ]
    blocks = {name: block for name, block in blocks.items() if name not in collinear}
    indicators: list[Floats] = []
    for name in incomplete:
        indicator = is_missing[name].astype(float)[:, None]
        min_events = np.bincount(is_missing[name][risk_set.event], minlength=2).min()
        has_room = (basis.size + 1) * MIN_EVENTS_PER_TERM <= risk_set.event.sum()
        is_supported = name in blocks and has_room and min_events >= MIN_LEVEL_EVENTS
        if is_supported and basis.add_columns(indicator, _MIN_UNIQUE_VARIANCE_OF_INDICATOR):
            indicators.append(indicator)
    period_cuts = {name: cuts for name, cuts in period_cuts.items() if name in blocks}
    is_recorded = {name: ~mask for name, mask in is_missing.items()}
    return ModelDesign(risk_set, terms, blocks, is_recorded, indicators, period_cuts, imputed)


def fit_design(design: ModelDesign, subgroups: Subgroups | None = None) -> CoxModel:
    """Fit `design`, which must have a variable. Raises `FitError` if it does not converge."""
    risk_set, rows = _split_pieces(design.risk_set, list(design.period_cuts.values()))
    columns: dict[str, Ints] = {}
    matrices, column_count = [], 0
    restricted: dict[str, RestrictedBlock] = {}
    for name, block in design.blocks.items():
        cuts = design.period_cuts.get(name, np.empty(0))
        cell, shape = np.searchsorted(cuts, risk_set.stop), (1, len(cuts) + 1, block.shape[1])
        if subgroups is not None and name == subgroups.variable:
            cell = cell + subgroups.code[rows] * shape[1]
            shape = (subgroups.subgroup_count, *shape[1:])
        matrix, is_recorded = block[rows], design.is_recorded[name][rows]
        if not is_recorded.all():
            restricted[name] = restrict_block(
                design.terms[name], matrix, is_recorded, risk_set.event, cell, shape[0] * shape[1]
            )
            matrix = restricted[name].matrix
        if shape[0] * shape[1] > 1:
            expanded = np.zeros((len(matrix), shape[0] * shape[1], shape[2]))
            # Each cell has its own baseline hazard, so centring changes no coefficient.
            expanded[np.arange(len(matrix)), cell] = matrix - matrix.mean(axis=0)
            matrix = expanded.reshape(len(matrix), -1)
        matrices.append(matrix)
        columns[name] = column_count + np.arange(matrix.shape[1]).reshape(shape)
        column_count += matrix.shape[1]
    matrices += [indicator[rows] for indicator in design.indicators]

    def compute_frailty(coefficient: Floats) -> Frailty:
        assert design.imputed is not None
        typical = {n: part.average_cells(coefficient[columns[n]]) for n, part in restricted.items()}
        variance = design.imputed.compute_frailty_variance(typical)[rows]
        log_retained = np.log([part.retained_fraction for part in restricted.values()]).sum(axis=0)
        # A hazard that is 0 with probability 1 - q has log(1 + CV²) = -log(q).
        total_variance = compute_frailty_variance(risk_set, variance - log_retained)
        return Frailty(variance / 2 + log_retained, total_variance)

    fit = fit_cox(
        np.hstack(matrices),
        risk_set,
        require_finite=False,
        compute_frailty=compute_frailty if restricted else None,
    )
    return CoxModel(design, fit, columns)


def _split_pieces(risk_set: RiskSet, cut_arrays: list[Floats]) -> tuple[RiskSet, Ints | slice]:
    """Split the pieces at every cut time; also return the original row of each new piece."""
    if not cut_arrays:
        return risk_set, slice(None)
    edges = np.concatenate([[-np.inf], np.unique(np.concatenate(cut_arrays)), [np.inf]])
    start = np.maximum(risk_set.start[:, None], edges[:-1])
    stop = np.minimum(risk_set.stop[:, None], edges[1:])
    rows, periods = np.nonzero(start < stop)
    split = risk_set.select_rows(rows)
    start, stop = start[rows, periods], stop[rows, periods]
    return replace(split, start=start, stop=stop, event=split.event & (stop == split.stop)), rows


class _OrthogonalBasis:
    """Gram-Schmidt orthogonalisation of columns that are centred within strata."""

    def __init__(self, stratum: Ints) -> None:
        self._stratum, self._stratum_size = stratum, np.bincount(stratum).clip(min=1)
        self._directions: list[Floats] = []

    @property
    def size(self) -> int:
        """The number of columns added."""
        return len(self._directions)

    def add_columns(self, block: Floats, min_unique_variance: float) -> bool:
        """Add each column of `block` that earlier ones do not explain; return whether any was."""
        initial_size = self.size
        for column in block.T:
            means = np.bincount(self._stratum, column) / self._stratum_size
            residual = column - means[self._stratum]
            for direction in self._directions:
                residual -= (direction @ residual) * direction
            if residual.var() > min_unique_variance * column.var() > 0:
                self._directions.append(residual / np.linalg.norm(residual))
        return self.size > initial_size
