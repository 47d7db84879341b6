"""Masking of the codes, such as 999, that the user declares to mean missing."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from msvi_core.data.parsing.cells import Cells, TextCells, to_text_cells
from msvi_core.data.parsing.numbers import parse_numbers
from msvi_core.data.reading import Decimal
from msvi_core.data.text import normalize_text


def mask_missing_codes(cells: Cells, codes: Sequence[str], decimal: Decimal | None = None) -> Cells:
    """Return `cells` with `codes` set to missing, in any spelling: 999, 999.0 or 999,00."""
    code_cells = TextCells.from_strings(pa.array(codes, pa.string()))
    numbers = parse_numbers(code_cells, decimal, ".").values
    if isinstance(cells, np.ndarray):
        return np.where(np.isin(cells, numbers), np.nan, cells)
    text = to_text_cells(cells)
    keys = set(map(normalize_text, codes))
    is_code = np.array([normalize_text(value) in keys for value in text.values.to_pylist()], bool)
    is_code |= np.isin(parse_numbers(text, decimal, ".").values, numbers)
    return text.filter_values(~is_code)
