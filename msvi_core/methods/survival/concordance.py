"""Cross-validation folds of patients, and Harrell's concordance on them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.survival.risk_sets import RiskSet
from msvi_core.result import INTERVAL_LEVEL

INTERVAL_Z = float(ndtri(0.5 + INTERVAL_LEVEL / 2))
"""Half the width of an interval, in standard errors."""

MAX_TEST_EVENTS = 2000
SCORE_BIN_COUNT = 64


class Concordance(NamedTuple):
    """Harrell's C: the fraction of comparable pairs in which the earlier event scores higher."""

    value: float = np.nan
    standard_error: float = np.nan

    @property
    def z_score(self) -> float:
        """The distance above 0.5, in standard errors."""
        return (self.value - 0.5) / max(self.standard_error, 1e-9)


def split_folds(
    risk_set: RiskSet, fold_count: int, rng: Generator, thin_training: bool = False
) -> Iterator[tuple[Ints, Ints]]:
    """Yield the training and test rows of each fold, split by patient and stratified by event.

    Parameters
    ----------
    risk_set
        The pieces to split.
    fold_count
        The number of folds; fewer if there are fewer patients, and none for one patient.
    rng
        The source of the assignment.
    thin_training
        Each test set is a subsample with about `MAX_TEST_EVENTS` events at most. If true, the
        training set is limited to the other test sets.
    """
    _, patient = np.unique(risk_set.patient, return_inverse=True)
    has_event = np.bincount(patient, risk_set.event) > 0
    uniform_draws = rng.random(len(has_event))
    fold_count = min(fold_count, len(has_event))
    fold = np.empty(len(has_event), int)
    fold[np.lexsort((uniform_draws, has_event))] = np.arange(len(has_event)) % fold_count
    is_sampled = uniform_draws[patient] * risk_set.event.sum() < MAX_TEST_EVENTS * fold_count
    for fold_index in range(fold_count if fold_count > 1 else 0):
        is_in_fold = fold[patient] == fold_index
        yield (
            np.flatnonzero(~is_in_fold & (is_sampled | (not thin_training))),
            np.flatnonzero(is_in_fold & is_sampled),
        )


def estimate_concordance(tests: Iterable[tuple[RiskSet, Floats]]) -> Concordance:
    """Estimate the concordance pooled over `tests`, with a standard error clustered by patient.

    Each test is a risk set and its pieces' risk scores. Pairs are compared within a test and a
    stratum, allowing for delayed entry. Without a comparable pair, both values are NaN.
    """
    counts = [
        (risk_set.patient, *_count_pairs(risk_set, scores))
        for risk_set, scores in tests
        if risk_set.event.any()
    ]
    if not counts:
        return Concordance()
    patient, concordant, comparable = map(np.concatenate, zip(*counts, strict=True))
    if not comparable.any():
        return Concordance()
    value = concordant.sum() / comparable.sum()
    influence = np.bincount(patient, concordant - value * comparable) / (comparable.sum() / 2)
    return Concordance(float(value), float(np.sqrt(influence @ influence)))


def _count_pairs(risk_set: RiskSet, scores: Floats) -> tuple[Floats, Floats]:
    """Count each piece's concordant pairs (a tie is half) and comparable pairs.

    Scores are compared in `SCORE_BIN_COUNT` quantile bins, which makes the cost linear.
    """
    edges = np.quantile(scores, np.arange(1, SCORE_BIN_COUNT) / SCORE_BIN_COUNT, method="lower")
    bins, is_event = np.searchsorted(edges, scores), risk_set.event
    entry = risk_set.event_times.entry
    last = risk_set.event_times.exit - is_event  # A piece does not survive its own event time.
    shape = (len(risk_set.event_times.events) + 1, SCORE_BIN_COUNT)

    def tabulate_pieces(time_indices: Ints, bin_indices: Ints) -> Floats:
        cells = time_indices * SCORE_BIN_COUNT + bin_indices
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype(float)

    def count_lower_scores(table: Floats) -> Floats:
        lower_counts: Floats = table.cumsum(axis=1) - table / 2
        return lower_counts

    survivors = (tabulate_pieces(entry, bins) - tabulate_pieces(last, bins)).cumsum(axis=0)
    events = tabulate_pieces(last[is_event], bins[is_event])
    earlier_events = events.cumsum(axis=0) - events
    earlier_total = earlier_events.sum(axis=1)
    earlier_higher = earlier_total[:, None] - count_lower_scores(earlier_events)
    concordant = earlier_higher[last, bins] - earlier_higher[entry, bins]
    comparable = earlier_total[last] - earlier_total[entry]
    return (
        concordant + is_event * count_lower_scores(survivors)[last, bins],
        comparable + is_event * survivors.sum(axis=1)[last],
    )
