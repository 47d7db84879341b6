"""Groups of variables whose importance is also measured jointly: correlated, or user-named."""

from typing import Literal, NamedTuple

import numpy as np

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import EncodedVariables, VariableBatch
from msvi_core.methods.ranking.screening import compute_normal_scores, select_top_variables

MIN_GROUP_ASSOCIATION = 0.6
MIN_MULTIPLE_CORRELATION = 0.75
MAX_GROUPED_VARIABLES = 200
MAX_PIECES = 20_000
MIN_SHARED_PIECES = 20


class Group(NamedTuple):
    """A set of variables, given by their ascending indices `members`."""

    name: str
    kind: Literal["correlated", "named"]
    members: Ints


class AssociationMatrix:
    """The association between variables, over the pieces in which both are observed.

    A number enters as its normal scores, and a category as uncorrelated contrasts of its levels.
    """

    def __init__(self, variables: EncodedVariables) -> None:
        variables = variables.subsample_pieces(MAX_PIECES)
        batches = variables.batches
        parts = [batch.evaluate_curves(compute_latent_scores(batch)) for batch in batches]
        values = np.concatenate([part.reshape(-1, part.shape[2]) for part in parts])
        self._owner = np.concatenate(
            [
                np.repeat(batch.members, len(part[0]))
                for batch, part in zip(batches, parts, strict=True)
            ]
        )
        observed = (~np.isnan(variables.position)).astype(np.float32)
        self._shared_count = np.maximum(observed @ observed.T, 1)
        self._correlation = compute_pairwise_correlation(values, observed, self._owner)[0]

    def compute_pairwise(self) -> Floats:
        """Return the correlation, correlation ratio or Cramér's V, bias-corrected, in [0, 1]."""
        is_owner = (self._owner[:, None] == np.arange(len(self._shared_count))).astype(np.float32)
        column_count = is_owner.sum(axis=0)
        explained = is_owner.T @ self._correlation**2 @ is_owner
        explained -= np.outer(column_count, column_count) / self._shared_count
        explained /= np.minimum.outer(column_count, column_count)
        association: Floats = np.sqrt(np.clip(explained, 0, 1))
        return association

    def compute_multiple(self, members: list[int]) -> Floats:
        """Return each variable's bias-corrected multiple correlation with `members`."""
        is_member = np.isin(self._owner, members)
        cross = self._correlation[is_member]
        inverse = np.linalg.pinv(cross[:, is_member], rcond=0.005, hermitian=True)
        explained = np.bincount(self._owner, (inverse @ cross * cross).sum(axis=0))
        bias = is_member.sum() / self._shared_count[members].min(axis=0)
        correlation: Floats = np.sqrt(np.clip(explained / np.bincount(self._owner) - bias, 0, 1))
        return correlation


def compute_latent_scores(batch: VariableBatch) -> Floats:
    """Return uncorrelated, standardised scores of the nodes, as (member, node, column).

    A number or pair has one column, its normal scores. A category has one fewer than its levels.
    """
    if batch.kind != "category":
        return compute_normal_scores(batch)
    variance, axes = np.linalg.eigh(batch.distribution[1])
    return batch.center_curves(axes[..., 1:] / np.sqrt(np.maximum(variance[:, None, 1:], 1e-9)))


def compute_pairwise_correlation(
    values: Floats, observed: Floats, owner: Ints
) -> tuple[Floats, Floats]:
    """Correlate each pair of columns over the rows in which both are observed.

    Parameters
    ----------
    values
        (column, row): standardised values, 0 where missing.
    observed
        (variable, row): 1 where the variable is observed, else 0.
    owner
        Each column's variable.

    Returns
    -------
    correlation, shared_count : ndarray
        (column, column). The correlation is 0 with fewer than `MIN_SHARED_PIECES` shared rows.
    """
    # Each pair is centred separately: a variable is often recorded for one kind of patient only.
    shared_count = np.maximum(observed @ observed.T, 1)[np.ix_(owner, owner)]
    totals = (values @ observed.T)[:, owner]
    products = values @ values.T - totals * totals.T / shared_count
    squares = np.maximum((values**2 @ observed.T)[:, owner] - totals**2 / shared_count, 1.0)
    correlation = (shared_count >= MIN_SHARED_PIECES) * products / np.sqrt(squares * squares.T)
    return correlation, shared_count


def find_correlated_groups(
    variables: EncodedVariables, residual: Floats, variance: Floats
) -> list[Group]:
    """Return the disjoint groups of correlated variables.

    They are sought among the `MAX_GROUPED_VARIABLES` variables that best explain `residual`, whose
    variance in each piece is `variance`.
    """
    if len(variables) < 2:
        return []
    candidates = select_top_variables(variables, residual, variance, MAX_GROUPED_VARIABLES)
    groups = []
    for cluster in _find_clusters(AssociationMatrix(variables.select_variables(candidates))):
        members = np.sort(candidates[cluster])
        names = [variables.specs[index].name for index in members]
        name = " + ".join(names if len(names) < 5 else [*names[:3], f"{len(names) - 3} more"])
        groups.append(Group(name, "correlated", members))
    return groups


def _find_clusters(associations: AssociationMatrix) -> list[list[int]]:
    """Cluster by average linkage, so that a chain of moderate associations is not one group."""
    distance = 1 - associations.compute_pairwise().astype(float)
    pair_distances = distance[np.triu_indices(len(distance), 1)]
    if not (pair_distances <= 1 - MIN_GROUP_ASSOCIATION).any():
        return []
    from scipy.cluster.hierarchy import fcluster, linkage  # Deferred: slow to import.

    labels = fcluster(linkage(pair_distances, "average"), 1 - MIN_GROUP_ASSOCIATION, "distance")
    clusters = [np.flatnonzero(labels == label).tolist() for label in dict.fromkeys(labels)]
    groups = [cluster for cluster in clusters if len(cluster) > 1]
    # SpO2 may correlate with neither FiO2 nor their ratio, and yet be determined by the two.
    multiple = np.array([associations.compute_multiple(group) for group in groups])
    for [index] in (cluster for cluster in clusters if len(cluster) == 1):
        if multiple[:, index].max() >= MIN_MULTIPLE_CORRELATION:
            groups[multiple[:, index].argmax()].append(index)
    return groups
