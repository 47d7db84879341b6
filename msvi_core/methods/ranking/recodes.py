"""Variables that are functions of another variable, such as a score and its risk class.

Beside its source a recode has no information of its own, and the two would split one effect.
"""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Floats, Ints, subsample_rows
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.methods.ranking.groups import compute_latent_scores
from msvi_core.methods.ranking.variable_spec import NODE_QUANTILES

MAX_ERROR_FRACTION = 0.02
"""Exceptions that a recode may have, as a fraction of those to predicting its commonest value."""
MIN_MINORITY_ROWS = 10
MIN_ROWS_PER_LEVEL = 5
MIN_SOURCE_COVERAGE = 0.8
"""The fraction of a recode's rows in which its source must be recorded."""
MAX_CANDIDATES = 4
MAX_ROWS = 20_000
MIN_SCREENING_ROWS = 128
SCREENING_OPERATIONS = 1_000_000_000
WIDE_TABLE_VARIABLES = 400


def find_recodes(
    variables: EncodedVariables, table: pd.DataFrame, pieces: Ints, preferred: Collection[str] = ()
) -> dict[str, str]:
    """Return the name of each recode, with the name of the variable to keep instead.

    Parameters
    ----------
    variables
        The encoded variables of one state.
    table, pieces
        The cohort's variables, and the rows of it that `variables` holds.
    preferred
        Variables that are never dropped in favour of one that is not preferred. Otherwise the
        variable with more distinct values is kept, whatever the order of the columns.
    """
    if len(variables) < 2:
        return {}
    names = [spec.name for spec in variables.specs]
    pairs = [(names[target], names[source]) for target, source in _screen_pairs(variables)]
    pieces = pieces[subsample_rows(len(pieces), MAX_ROWS)]
    codes = {
        name: pd.factorize(table[name].values[pieces], sort=True)[0]
        for name in {name for pair in pairs for name in pair}
    }
    priority = {
        name: (name not in preferred, -code.max(), np.count_nonzero(code < 0), len(name), name)
        for name, code in codes.items()
    }
    ordered = {spec.name for spec in variables.specs if not spec.levels}
    recodes: dict[str, str] = {}
    for target, source in sorted(pairs, key=lambda pair: (priority[pair[0]], priority[pair[1]])):
        if (
            target not in recodes
            and priority[source] < priority[target]
            and _is_function(codes[target], codes[source], target in ordered, source in ordered)
        ):
            recodes[target] = recodes.get(source, source)
    return recodes


def _screen_pairs(variables: EncodedVariables) -> list[tuple[int, int]]:
    """Return (target, source) indices where the source explains much of the target's variance."""
    row_count = np.clip(SCREENING_OPERATIONS // len(variables) ** 2, MIN_SCREENING_ROWS, MAX_ROWS)
    variables = variables.subsample_pieces(int(row_count))
    columns: list[Floats] = [np.empty(0)] * len(variables)
    threshold = np.empty(len(variables))
    for batch in variables.batches:
        scores = compute_latent_scores(batch)
        # The square finds a flag for values outside a normal range.
        if batch.kind == "number" and len(variables) <= WIDE_TABLE_VARIABLES:
            scores = np.concatenate([scores, batch.standardize_curves(scores**2, 0.5)], axis=2)
        for index, values in zip(batch.members, batch.evaluate_curves(scores), strict=True):
            columns[index] = values
        # A cut that a fraction q of the rows pass has an R² of at least 4q with its source.
        threshold[batch.members] = np.minimum(0.4, 3 * (1 - batch.node_fraction.max(axis=1)))
    values = np.concatenate(columns)
    owner = np.repeat(np.arange(len(columns)), [len(part) for part in columns])
    starts = np.searchsorted(owner, np.arange(len(columns) + 1))
    observed_count = np.maximum(np.count_nonzero(~np.isnan(variables.position), axis=1), 1)

    pairs = []
    for first in range(0, len(columns), WIDE_TABLE_VARIABLES):
        edges = starts[first : first + WIDE_TABLE_VARIABLES + 1]
        squares = np.square(values[edges[0] : edges[-1]] @ values.T)
        for target, (start, stop) in enumerate(pairwise(edges), first):
            by_column = squares[start - edges[0] : stop - edges[0]].sum(axis=0)
            explained = np.bincount(owner, by_column) / observed_count[target] ** 2
            explained[target] = 0
            sources = np.flatnonzero(explained > threshold[target])
            strongest = sources[np.argsort(-explained[sources], kind="stable")[:MAX_CANDIDATES]]
            pairs += [(target, source) for source in strongest.tolist()]
    return pairs


def _is_function(
    target: Ints, source: Ints, is_target_ordered: bool, is_source_ordered: bool
) -> bool:
    """Return whether `source` determines `target`. Both are sorted codes, -1 where missing."""
    is_shared = (target >= 0) & (source >= 0)
    if is_shared.sum() < max(MIN_SOURCE_COVERAGE * np.count_nonzero(target >= 0), 1):
        return False
    target, source = target[is_shared], source[is_shared]
    target_counts = np.bincount(target)
    minority_count = len(target) - target_counts.max()
    if minority_count < MIN_MINORITY_ROWS:
        return False
    span, max_errors = len(target_counts), MAX_ERROR_FRACTION * minority_count
    cells, cell_counts = np.unique(source * span + target, return_counts=True)
    starts = np.flatnonzero(np.diff(cells // span, prepend=-1))
    commonest_count, commonest = np.divmod(
        np.maximum.reduceat(cell_counts * span + cells % span, starts), span
    )
    error_count = len(target) - commonest_count.sum()
    if error_count > max_errors:
        return False
    if not is_source_ordered or len(starts) <= len(NODE_QUANTILES):
        return len(target) >= MIN_ROWS_PER_LEVEL * len(starts)
    # Anything is a function of a source with distinct values, so the function must be simple too.
    sequence = commonest.repeat(np.add.reduceat(cell_counts, starts))
    medians, outlier_count = _smooth_sequence(sequence, max(2, int(max_errors / 8)))
    steps = np.diff(medians)
    is_monotone = steps.min(initial=0) >= 0 or steps.max(initial=0) <= 0
    level_count = np.count_nonzero(target_counts)
    has_classes = not is_target_ordered or level_count <= len(NODE_QUANTILES)
    is_simple = is_monotone or (has_classes and np.count_nonzero(steps) <= level_count)
    return bool(is_simple and error_count + outlier_count <= max_errors)


def _smooth_sequence(sequence: Ints, half_width: int) -> tuple[Ints, int]:
    """Return the medians of consecutive blocks, and the count of values outside nearby ones."""
    width = 2 * half_width + 1
    blocks = np.pad(sequence, (0, -len(sequence) % width), "edge").reshape(-1, width)
    medians = np.sort(blocks, axis=1)[:, half_width]
    padded = np.concatenate([sequence[:1], medians, sequence[-1:]])
    neighbours = np.stack([padded[:-2], medians, padded[2:]])[..., None]
    is_outside = (blocks < neighbours.min(axis=0)) | (blocks > neighbours.max(axis=0))
    return medians, int(is_outside.sum())
