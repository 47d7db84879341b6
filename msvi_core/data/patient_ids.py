"""Patient ids, which are text: 007 is not 7."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvi_core.data.parsing.cells import (
    Ints,
    Mask,
    TextCells,
    expand_codes,
    take_cells,
    to_text_cells,
)
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError


def read_ids(table: Table, name: str, *, any_case: bool = False) -> TextCells:
    """Read the ids in column `name`, sorted by length and then text, whatever the row order.

    With `any_case`, ids that differ only in case are one.

    Raises
    ------
    DataError
        If a spreadsheet has rounded the ids to scientific notation.
    """
    text = table.get_text(name)
    if (is_rounded := text.match_pattern(r"^\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)$")).any():
        raise DataError(
            f'The ids in column "{name}" have lost their last digits, as in'
            f" {quote_values(text.get_examples(is_rounded)[:1])}, so patients could be confused."
            " Export the file again with this column as text."
        )
    if text.match_pattern(r"^\d+[.,]0$").any() and text.match_pattern(r"^\d+([.,]0)?$").all():
        integers = pc.replace_substring_regex(text.values, "[.,]0$", "")
        text = TextCells.from_dictionary(integers, text.codes)
    if any_case and len((upper := pc.utf8_upper(text.values)).unique()) < len(upper):
        text = TextCells.from_dictionary(upper, text.codes)
    keys = pa.table({"length": pc.utf8_length(text.values), "id": text.values})
    order = pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]).to_numpy()
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order))
    return TextCells(text.values.take(order), expand_codes(ranks, text.codes, -1))


def match_ids(ids: TextCells, other_ids: TextCells) -> Ints:
    """Return the index in `other_ids.values` of each of `ids.values`, or -1.

    Case and leading zeros, which spreadsheets drop, count only where they distinguish two ids.
    """
    exact_indices = _find_indices(ids.values, other_ids.values)
    if (exact_indices >= 0).all():
        return exact_indices
    normalised = [normalise_ids(ids), normalise_ids(other_ids)]
    if any(len(values.unique()) < len(values) for values in normalised):
        return exact_indices
    return _find_indices(*normalised)


def normalise_ids(ids: TextCells) -> pa.Array:
    """Return `ids.values` in lower case and without leading zeros."""
    return pc.utf8_ltrim(pc.utf8_lower(ids.values), "0")


def _find_indices(values: pa.Array, candidates: pa.Array) -> Ints:
    return np.asarray(pc.index_in(values, candidates).fill_null(-1), np.intp)


def find_duplicate_rows(table: Table, ids: TextCells) -> Mask:
    """Mark the rows that equal an earlier row in every column; `ids` narrows the search."""
    candidates = np.flatnonzero(expand_codes(ids.counts > 1, ids.codes, False))
    groups = ids.codes[candidates]
    for name in table.names:
        if not len(candidates):
            break
        codes = to_text_cells(take_cells(table.get_cells(name), candidates)).codes + 1
        pairs = groups * (codes.max() + 1) + codes
        _, groups, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        candidates, groups = candidates[sizes[groups] > 1], groups[sizes[groups] > 1]
    is_duplicate = np.zeros(len(table.row_numbers), bool)
    is_duplicate[np.delete(candidates, np.unique(groups, return_index=True)[1])] = True
    return is_duplicate
