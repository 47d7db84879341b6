"""Category levels: one spelling each, in an order that does not depend on the row order."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from msvi_core.data.parsing.cells import Ints, TextCells, expand_codes
from msvi_core.data.text import VOCABULARY, normalize_text

YES_NO_VALUES = dict.fromkeys(VOCABULARY["no"], 0) | dict.fromkeys(VOCABULARY["yes"], 1)
_GRADE_RANKS = {word: rank for rank, word in enumerate(VOCABULARY["in_order"])}


class Levels(NamedTuple):
    """A column as categories: the level `names`, and each cell's index in them or -1."""

    names: tuple[str, ...]
    codes: Ints


def encode_levels(text: TextCells) -> Levels:
    """Merge values that differ only in case or spacing, and put the reference level first."""
    values = text.values.to_pylist()
    indices_by_key = defaultdict(list)
    for index in np.flatnonzero(~text.error_mask):
        indices_by_key[normalize_text(values[index])].append(index)
    counts = {key: int(text.counts[indices].sum()) for key, indices in indices_by_key.items()}
    keys = list(indices_by_key) if text.is_ordered else _sort_levels(counts)
    codes = np.full(len(values), -1)
    for code, key in enumerate(keys):
        codes[indices_by_key[key]] = code
    names = tuple(choose_spelling([values[i] for i in indices_by_key[key]]) for key in keys)
    return Levels(names, expand_codes(codes, text.codes, -1))


def choose_spelling(spellings: list[str]) -> str:
    """Return the preferred of `spellings`: "Ward" over "WARD" and "ward"; "ICU" over "Icu"."""
    trimmed = [" ".join(text.split()) for text in spellings]
    return min(trimmed, key=lambda t: (len(t), t.islower(), t.isupper() == (len(t) > 3), t))


def _sort_levels(counts: dict[str, int]) -> list[str]:
    """Sort levels by grade, else by the numbers in them, else by descending `counts`."""
    keys = sorted(counts)
    known = [key for key in keys if key not in VOCABULARY["unknown"] or key in _GRADE_RANKS]
    unknown = sorted(set(keys) - set(known))
    if all(key in _GRADE_RANKS for key in known):
        return sorted(known, key=_GRADE_RANKS.__getitem__) + unknown
    matches = {key: re.search(r"\d+(?:\.\d+)?", key) for key in known if key != "none"}
    stems = {re.sub(r"[\W\d]", "", key) for key in matches}
    if all(matches.values()) and len(stems - {""}) <= 1:
        numbers = {key: float(match[0]) for key, match in matches.items() if match}
        return sorted(known, key=lambda key: (numbers.get(key, -1), key[0] not in "<≤")) + unknown
    return sorted(known, key=lambda key: -counts[key]) + unknown
