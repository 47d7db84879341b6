"""Imputation of missing values from the other variables, by a Gaussian copula.

No outcome is used, so a held-out patient's outcome cannot reach a fit through it, and new patients
are imputed exactly as the training patients were.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.ranking.conditional_normal import ConditionalNormal
from msvi_core.methods.ranking.encoding import EncodedVariables, compute_interpolation_weights
from msvi_core.methods.ranking.groups import compute_latent_scores
from msvi_core.methods.ranking.imputed_cells import ImputedCells
from msvi_core.methods.ranking.variable_spec import VariableSpec

MAX_TRAINING_ROWS = 20_000
MAX_BLOCK_COLUMNS = 200
MAX_LINKS_PER_COLUMN = 32
EXPECTED_FALSE_LINKS = 0.5
WIDE_TABLE_COLUMNS = 400
"""With more latent columns, correlates are sought only for variables that have missing values."""
CHUNK_ROWS = 50_000


class Block(NamedTuple):
    """Variables that predict each other, with the model of their latent columns."""

    variable_indices: Ints
    model: ConditionalNormal


@dataclass(frozen=True, eq=False)
class Imputer:
    """The joint distribution of some variables. It holds no patient's data.

    Attributes
    ----------
    specs
        The variables.
    node_fractions
        For each variable, the marginal probability of each node.
    node_scores
        For each variable, its latent columns as (node, column).
    blocks
        Disjoint sets of correlated variables. A variable in none keeps its marginal distribution.
    """

    specs: list[VariableSpec]
    node_fractions: list[Floats]
    node_scores: list[Floats]
    blocks: list[Block]

    @classmethod
    def fit(cls, variables: EncodedVariables, for_new_rows: bool = True) -> "Imputer":
        """Return the imputer estimated from the training rows `variables`.

        Unless it is `for_new_rows`, correlations are estimated only if a value is missing.
        """
        fractions, scores = [np.empty(0)] * len(variables), [np.empty(0)] * len(variables)
        for batch in variables.batches:
            latent = compute_latent_scores(batch) * (batch.node_fraction[..., None] > 0)
            for member, index in enumerate(batch.members):
                fractions[index], scores[index] = batch.node_fraction[member], latent[member]
        imputer = cls(variables.specs, list(fractions), list(scores), [])
        if not (for_new_rows or np.isnan(variables.position).any()):
            return imputer
        position = variables.subsample_pieces(MAX_TRAINING_ROWS).position
        for indices in imputer._find_blocks(position):
            model = ConditionalNormal.fit(
                *imputer._compute_latent_values(position[indices], indices)
            )
            imputer.blocks.append(Block(indices, model))
        return imputer

    def transform(self, variables: EncodedVariables) -> EncodedVariables:
        """Return `variables`, encoded on `specs`, with `imputed` filled in."""
        moments: dict[int, list[Floats]] = {}
        for block, _, position in self._iter_incomplete_rows(variables):
            values, is_missing = self._compute_latent_values(position, block.variable_indices)
            predicted = np.stack(block.model.predict(values, is_missing))
            for index, columns in self._iter_columns(block.variable_indices):
                part = predicted[:, is_missing[:, columns.start], columns]
                moments.setdefault(index, []).append(part)

        imputed: list[ImputedCells | None] = [None] * len(variables)
        for index in np.flatnonzero(np.isnan(variables.position).any(axis=1)).tolist():
            rows, scores = (
                np.flatnonzero(np.isnan(variables.position[index])),
                self.node_scores[index],
            )
            if index in moments:
                mean, variance = np.concatenate(moments[index], axis=1)
            else:
                mean = np.zeros((len(rows), scores.shape[1]), np.float32)
                variance = mean + 1
            is_number = self.specs[index].kind == "number"
            fraction = self.node_fractions[index]
            imputed[index] = ImputedCells(rows, mean, variance, scores, fraction, is_number)
        return replace(variables, imputed=imputed)

    def draw_positions(self, variables: EncodedVariables, rng: Generator) -> Floats:
        """Return `variables.position` with one joint draw of each row's missing values.

        `variables` must come from `transform`. A drawn position is always a node.
        """
        quantile = rng.random(variables.position.shape)
        for block, rows, position in self._iter_incomplete_rows(variables):
            _, is_missing = self._compute_latent_values(position, block.variable_indices)
            residual = block.model.draw_residuals(is_missing, rng)
            for index, columns in self._iter_columns(block.variable_indices):
                quantile[index, rows] = ndtr(residual[:, columns.start])
        position = variables.position.copy()
        for index, cells in enumerate(variables.imputed):
            if cells:
                rows = cells.row_indices
                position[index, rows] = cells.select_nodes(quantile[index, rows])
        return position

    def sum_covariances(self, variables: EncodedVariables, curves: dict[int, Floats]) -> Floats:
        """Return what the covariances of each row's missing values add to the variance of a sum.

        The sum is of `curves`, given by node for some variables. Their linear parts are used.
        """
        total = np.zeros(len(variables.weight))
        for indices, model in self.blocks:
            slopes = np.zeros(len(model.mean))
            is_missing = np.zeros((len(total), len(slopes)), bool)
            for index, columns in self._iter_columns(indices):
                if index in curves:
                    weighted = self.node_fractions[index] * curves[index]
                    slopes[columns] = weighted @ self.node_scores[index]
                if index < len(variables):  # The strata come last, and are never missing.
                    is_missing[:, columns] = np.isnan(variables.position[index, :, None])
            incomplete = np.flatnonzero(np.count_nonzero(is_missing, axis=1) > 1)
            for start in range(0, len(incomplete), CHUNK_ROWS):
                rows = incomplete[start : start + CHUNK_ROWS]
                total[rows] += model.sum_covariances(slopes, is_missing[rows])
        return total

    def to_dict(self) -> dict[str, Any]:
        """Return the imputer as values that JSON can hold."""
        return {
            "specs": [spec.to_dict() for spec in self.specs],
            "node_fractions": [fraction.tolist() for fraction in self.node_fractions],
            "node_scores": [scores.tolist() for scores in self.node_scores],
            "blocks": [
                {
                    "variable_indices": indices.tolist(),
                    "mean": model.mean.tolist(),
                    "correlation": model.correlation.tolist(),
                    "observed_count": model.observed_count.tolist(),
                }
                for indices, model in self.blocks
            ],
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Imputer":
        """Return the imputer that `to_dict` serialised."""
        keys = ("mean", "correlation", "observed_count")
        return cls(
            [VariableSpec.from_dict(spec) for spec in values["specs"]],
            [np.array(fraction, float) for fraction in values["node_fractions"]],
            [np.array(scores, float) for scores in values["node_scores"]],
            [
                Block(
                    np.array(block["variable_indices"], int),
                    ConditionalNormal(*(np.array(block[key], float) for key in keys)),
                )
                for block in values["blocks"]
            ],
        )

    def _iter_columns(self, variable_indices: Ints) -> Iterator[tuple[int, slice]]:
        """Yield each variable's index with its slice of the set's latent columns."""
        start = 0
        for index in variable_indices.tolist():
            stop = start + self.node_scores[index].shape[1]
            yield index, slice(start, stop)
            start = stop

    def _iter_incomplete_rows(
        self, variables: EncodedVariables
    ) -> Iterator[tuple[Block, Ints, Floats]]:
        """Yield each block with chunks of the rows that lack a value, and their positions."""
        for block in self.blocks:
            indices = block.variable_indices
            incomplete = np.flatnonzero(np.isnan(variables.position[indices]).any(axis=0))
            for start in range(0, len(incomplete), CHUNK_ROWS):
                rows = incomplete[start : start + CHUNK_ROWS]
                yield block, rows, variables.position[np.ix_(indices, rows)]

    def _compute_latent_values(self, position: Floats, indices: Ints) -> tuple[Floats, Bools]:
        """Return the latent columns of variables `indices` as (row, column), and where missing."""
        parts = []
        for row, index in zip(position, indices, strict=True):
            scores = self.node_scores[index].T.astype(np.float32)
            node, lower, upper = compute_interpolation_weights(row, scores.shape[1])
            parts.append(scores.take(node, axis=1) * lower + scores.take(node + 1, axis=1) * upper)
        is_missing = np.repeat(np.isnan(position), [len(part) for part in parts], axis=0)
        return np.concatenate(parts).T, np.ascontiguousarray(is_missing.T)

    def _find_blocks(self, position: Floats) -> list[Ints]:
        """Join variables along their significant correlations, strongest first, up to a size."""
        column_counts = [scores.shape[1] for scores in self.node_scores]
        is_wide = sum(column_counts) > WIDE_TABLE_COLUMNS
        if len(position) < 2 or (is_wide and not np.isnan(position).any()):
            return []
        indices = np.arange(len(position))
        values, is_missing = self._compute_latent_values(position, indices)
        sources = np.flatnonzero(is_missing.any(axis=0) | (not is_wide))
        owner = np.repeat(indices, column_counts)
        block_of = {index: [index] for index in indices.tolist()}
        for first, second in owner[_find_links(values, is_missing, sources)].tolist():
            if block_of[first] is not block_of[second]:
                joined = block_of[first] + block_of[second]
                if sum(column_counts[index] for index in joined) <= MAX_BLOCK_COLUMNS:
                    block_of.update(dict.fromkeys(joined, joined))
        blocks = (block for index, block in block_of.items() if index == block[0])
        return [np.sort(block) for block in blocks if len(block) > 1]


def impute_variables(
    variables: EncodedVariables, strata: pd.Series | None = None, for_new_rows: bool = True
) -> tuple[EncodedVariables, Imputer]:
    """Return `variables` with `imputed` filled in, and the imputer fitted to the same rows.

    `strata`, each piece's stratum, becomes the imputer's last variable. A stratified fit compares
    patients within a stratum, so imputing around the overall mean would attenuate its effects.
    `for_new_rows` is that of `Imputer.fit`.
    """
    predictors = variables
    if strata is not None and len(variables) and strata.nunique() > 1:
        levels = pd.Categorical(strata)
        spec = VariableSpec.from_values(str(strata.name), levels)
        predictors = EncodedVariables(
            [*variables.specs, replace(spec, default_contrast=None)],
            np.vstack([variables.position, spec.encode_values(levels)], dtype=np.float32),
            variables.weight,
        )
    imputer = Imputer.fit(predictors, for_new_rows)
    imputed = imputer.transform(predictors).imputed[: len(variables)]
    return replace(variables, imputed=imputed), imputer


def _find_links(values: Floats, is_missing: Bools, sources: Ints) -> Ints:
    """Return (source, other) pairs of significantly correlated columns, strongest first."""
    row_count, column_count = values.shape
    threshold = -ndtri(EXPECTED_FALSE_LINKS / 2 / (len(sources) * column_count))
    observed_count = np.maximum(np.count_nonzero(~is_missing, axis=0), 1)
    scaled = values * (row_count**0.25 / np.sqrt(observed_count)).astype(np.float32)
    link_count = min(MAX_LINKS_PER_COLUMN, column_count)
    links, strengths = [], []
    for chunk in np.array_split(sources, -(-len(sources) // WIDE_TABLE_COLUMNS)):
        z_scores = abs(scaled[:, chunk].T @ scaled)
        strongest = np.argpartition(z_scores, -link_count, axis=1)[:, -link_count:]
        strength = np.take_along_axis(z_scores, strongest, axis=1)
        source, rank = np.nonzero(strength > threshold)
        links.append(np.column_stack([chunk[source], strongest[source, rank]]))
        strengths.append(strength[source, rank])
    return np.concatenate(links)[np.argsort(-np.concatenate(strengths), kind="stable")]
