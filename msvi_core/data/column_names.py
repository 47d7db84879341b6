"""Normalisation and lookup of column names."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable

from msvi_core.data.text import quote_values, split_words
from msvi_core.errors import DataError

NameIndex = dict[str, list[str]]
"""Column names grouped by `normalise_name`."""


def make_unique_names(labels: Iterable[object]) -> list[str]:
    """Return trimmed, distinct names. Every copy of a repeated name is numbered: `age (1)`."""
    names = [
        " ".join(unicodedata.normalize("NFC", "" if label is None else str(label)).split())
        or f"Unnamed {position}"
        for position, label in enumerate(labels, 1)
    ]
    name_counts, used_names = Counter(names), set(names)
    suffixes: Counter[str] = Counter()
    for index, name in enumerate(names):
        while name_counts[name] > 1 and names[index] in used_names:
            suffixes[name] += 1
            names[index] = f"{name} ({suffixes[name]})"
        used_names.add(names[index])
    return names


def normalise_name(name: str) -> str:
    """Return `name` without case, accents, spaces and punctuation other than `+%<>`."""
    return "".join(split_words(name)) + "".join(sign for sign in name if sign in "+%<>")


def index_column_names(names: Iterable[str]) -> NameIndex:
    """Group `names` by their normalised form."""
    name_index: NameIndex = {}
    for name in names:
        name_index.setdefault(normalise_name(name), []).append(name)
    return name_index


def lookup_column(name: str, name_index: NameIndex) -> str | None:
    """Return the one column of `name_index` that `name` refers to, or None."""
    matches = name_index.get(normalise_name(name), [])
    if name in matches:
        return name
    return matches[0] if len(matches) == 1 else None


def find_column(name: str, name_index: NameIndex) -> str:
    """Return the column that `name` refers to, or raise `DataError` with the nearest names."""
    if (column := lookup_column(name, name_index)) is not None:
        return column
    key = normalise_name(name)
    nearest = name_index.get(key) or [
        name_index[close_key][0] for close_key in difflib.get_close_matches(key, name_index)
    ]
    listed = quote_values(nearest or [names[0] for names in name_index.values()], 8)
    raise DataError(
        f'There is no column "{name}". The {"nearest" if nearest else "columns"} are {listed}.'
        " Choose one of the file's columns, or check the header row and the separator."
    )
