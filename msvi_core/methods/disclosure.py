"""Disclosure control: the rules that keep a table of aggregates from identifying a patient."""

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Bools, Ints

MIN_PATIENT_COUNT = 5
"""A level held by fewer patients is not named, and a smaller count is not shown."""

OTHER_LEVELS = "(other levels)"
SUPPRESSED_MARK = "–"


def pool_rare_levels(values: pd.Series, patient_codes: Ints, max_levels: int) -> pd.Categorical:
    """Merge the rare levels of a categorical into `OTHER_LEVELS`.

    Parameters
    ----------
    values : Series of category
        One value per row; missing values stay missing.
    patient_codes : ndarray of int
        The patient of each row.
    max_levels : int
        How many levels are kept, the most common first. A level held by fewer than
        `MIN_PATIENT_COUNT` distinct patients is never kept.
    """
    levels = values.cat.categories
    codes = values.cat.codes.to_numpy(np.intp)
    is_recorded = codes >= 0
    pairs = pd.unique(patient_codes[is_recorded].astype(np.intp) * len(levels) + codes[is_recorded])
    patient_counts = np.bincount(pairs % max(len(levels), 1), minlength=len(levels))
    commonest = np.argsort(-patient_counts, kind="stable")[:max_levels]
    is_kept = (patient_counts[commonest] >= MIN_PATIENT_COUNT) & (levels[commonest] != OTHER_LEVELS)
    kept = np.sort(commonest[is_kept])
    new_codes = np.append(np.full(len(levels), len(kept)), -1)
    new_codes[kept] = np.arange(len(kept))
    pooled = [OTHER_LEVELS] * bool(patient_counts.sum() > patient_counts[kept].sum())
    return pd.Categorical.from_codes(new_codes[codes], [*levels[kept], *pooled])


def find_suppressed_cells(counts: Ints) -> Bools:
    """Return which cells of a two-way table of `counts` must be hidden.

    Counts from 1 to `MIN_PATIENT_COUNT` - 1 are hidden. Where a row or column would then have one
    hidden cell, which subtraction from its total would reveal, its smallest other non-zero cell is
    hidden too (complementary suppression).
    """
    is_hidden: Bools = (counts > 0) & (counts < MIN_PATIENT_COUNT)
    previous_total = 0
    while is_hidden.sum() > previous_total:
        previous_total = is_hidden.sum()
        for lines, flags in ((counts, is_hidden), (counts.T, is_hidden.T)):
            for line in np.flatnonzero(flags.sum(axis=1) == 1):
                visible = np.flatnonzero(~flags[line] & (lines[line] > 0))
                flags[line, visible[np.argsort(lines[line, visible])[:1]]] = True
    return is_hidden


def format_suppressed_count(count: int) -> str:
    """Return the text that stands for a hidden `count`: '<5' if it is small, else a dash."""
    return f"<{MIN_PATIENT_COUNT}" if count < MIN_PATIENT_COUNT else SUPPRESSED_MARK
