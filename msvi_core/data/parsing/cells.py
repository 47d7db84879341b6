"""A column's untyped cells, in one representation for every file format and pandas dtype."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from msvi_core.data.text import VOCABULARY

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

LETTER_PATTERN = r"[^\x00-@\[-`{-\x7f]"
"""A letter of any script, in both Python's and Arrow's regular expression syntax."""

NORMALISED_TEXT_DTYPE = pd.ArrowDtype(pa.large_string())
"""The dtype of text whose number and date formats were resolved from the rest of its file.

Unlike `DataFrame.attrs` it survives a merge, so columns of other files cannot reinterpret it.
"""

MIN_YEAR, MAX_YEAR = 1901, 2250

_MISSING_TEXTS = pa.array(["", *VOCABULARY["blank"]])
_UNKNOWN_TEXTS = pa.array(VOCABULARY["unknown"])
_ANALYTES = pa.array(
    ["k", "cl", "ca", "mg", "hb", "wbc", "crp", "crea", "creatinine", "urea", "glucose", "lactate"]
)
_SHEET_ERROR_PATTERN = r"^#[^ ]+[!?]$|^#(N/?[AVD]|ZAHL|WERT)$|^###+$"
_INVISIBLE_CHARACTERS = "\x00\x1a\u200b\u200e\u200f\u202a\u202c\ufeff"
_TO_ASCII = (
    {full_width: full_width - 0xFEE0 for full_width in range(0xFF01, 0xFF5F)}
    | {zero + digit: ord("0") + digit for zero in (0x660, 0x6F0) for digit in range(10)}
    | dict.fromkeys((0xA0, 0x2007, 0x2009, 0x202F, 0x3000), ord(" "))
)
"""Translation table for full-width letters, Arabic and Persian digits, and special spaces."""


@dataclass(frozen=True, eq=False)
class TextCells:
    """Dictionary-encoded text, so that each distinct value is parsed once.

    Attributes
    ----------
    values : pyarrow.Array
        The distinct values, all of which occur.
    codes : ndarray of int
        Each cell's index in `values`; -1 if missing.
    is_categorical : bool
        Whether the source declares the values to be categories.
    is_ordered : bool
        Whether the source declares their order.
    is_normalised : bool
        Whether the source has `NORMALISED_TEXT_DTYPE`.
    """

    values: pa.Array
    codes: Ints
    is_categorical: bool = False
    is_ordered: bool = False
    is_normalised: bool = False

    @classmethod
    def from_strings(cls, strings: pa.Array) -> "TextCells":
        """Encode and clean an Arrow array of `strings`."""
        encoded = pc.dictionary_encode(strings)
        return cls.from_dictionary(encoded.dictionary, encoded.indices.fill_null(-1).to_numpy())

    @classmethod
    def from_dictionary(cls, values: pa.Array, codes: Any, **flags: bool) -> "TextCells":
        """Trim `values`, merge those that become equal, and mask markers such as "NA"."""
        if pc.string_is_ascii(values).false_count:
            composed = (unicodedata.normalize("NFC", value) for value in values.to_pylist())
            values = pa.array((value.translate(_TO_ASCII) for value in composed), pa.string())
        values = pc.utf8_trim(values, " \t\r\n" + _INVISIBLE_CHARACTERS)
        if pc.starts_with(values, '="').true_count:  # Exports write ="007" to keep leading zeros.
            values = pc.replace_substring_regex(values, '^="(.*)"$', r"\1")
        is_missing = to_mask(pc.is_in(pc.utf8_lower(values), _MISSING_TEXTS))
        if is_missing.any() and len(values) < 10 and "+" in (texts := values.to_pylist()):
            is_missing &= np.array(texts) != "-"  # Beside "+", a dash is a negative result.
        if is_missing.any():
            is_missing &= ~_mark_sodium(values)
            values = pc.if_else(is_missing, None, values)
        merged = pc.dictionary_encode(values)
        new_codes = merged.indices.fill_null(-1).to_numpy().astype(np.intp)
        return cls(merged.dictionary, expand_codes(new_codes, codes, -1), **flags)

    @cached_property
    def counts(self) -> Ints:
        """The number of cells with each value."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    @cached_property
    def unknown_mask(self) -> Mask:
        """Values such as "not done": missing among numbers, but a level among categories."""
        return to_mask(pc.is_in(pc.utf8_lower(self.values), _UNKNOWN_TEXTS))

    @cached_property
    def error_mask(self) -> Mask:
        """Values that are spreadsheet errors, such as #DIV/0!."""
        return self.match_pattern(_SHEET_ERROR_PATTERN)

    def match_pattern(self, pattern: str) -> Mask:
        """Return which of `values` contain the regular expression `pattern`."""
        if len(self.values) > 100:
            return to_mask(pc.match_substring_regex(self.values, pattern))
        # Arrow compiles the pattern on every call, which is slow over thousands of small columns.
        search = re.compile(pattern, re.ASCII).search
        return np.array([search(value) is not None for value in self.values.to_pylist()], bool)

    def take_first_values(self, count: int) -> "TextCells":
        """Return the first `count` distinct values, with one cell each."""
        return TextCells(self.values[:count], np.arange(min(count, len(self.values))))

    def filter_values(self, value_mask: Mask) -> "TextCells":
        """Return these cells with every value outside `value_mask` set to missing."""
        new_codes = np.where(value_mask, np.cumsum(value_mask) - 1, -1)
        codes = expand_codes(new_codes, self.codes, -1)
        return replace(self, values=self.values.filter(value_mask), codes=codes)

    def get_examples(self, value_mask: Mask) -> list[str]:
        """Return up to three of the values in `value_mask`."""
        return list(self.values.take(np.flatnonzero(value_mask)[:3]).to_pylist())

    def to_strings(self) -> pa.Array:
        """Return one string per cell, with null for a missing one."""
        return self.values.take(pa.array(self.codes, mask=self.codes < 0))


Cells: TypeAlias = Floats | TextCells | pd.DatetimeIndex


def _mark_sodium(values: pa.Array) -> Mask:
    """Return which of `values` are exactly "Na", if another of them names an analyte."""
    has_analyte = bool(pc.is_in(pc.utf8_lower(values), _ANALYTES).true_count)
    return to_mask(pc.equal(values, "Na").fill_null(False)) & has_analyte


def to_cells(series: Any) -> Cells:
    """Convert a pandas Series of any dtype to cells."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.array.codes
        is_used = (
            np.bincount(codes.astype(np.intp) + 1, minlength=len(dtype.categories) + 1)[1:] > 0
        )
        categories = compress(dtype.categories.tolist(), is_used)
        return TextCells.from_dictionary(
            pa.array(map(_format_cell, categories), pa.string()),
            expand_codes(is_used.cumsum() - 1, codes, -1),
            is_categorical=True,
            is_ordered=bool(dtype.ordered),
        )
    if dtype.kind == "M":
        timestamps = pd.DatetimeIndex(series)
        # As text, 9999-12-31 is recognised as a placeholder and 3021-03-01 as an invalid cell.
        return timestamps if is_within_years(timestamps) else to_text_cells(timestamps)
    if dtype.kind == "m":
        codes, days = pd.factorize(pd.TimedeltaIndex(series) / pd.Timedelta(days=1))
        return TextCells(pa.array(map(_format_duration, days), pa.string()), codes)
    if dtype.kind in "biuf":
        is_numpy = isinstance(dtype, np.dtype)
        numbers = np.asarray(series, float) if is_numpy else series.to_numpy(float, na_value=np.nan)
        if dtype.kind in "bf" or not (np.abs(numbers) >= 2**53).any():
            return numbers
    text = TextCells.from_strings(to_string_array(series))
    return replace(text, is_normalised=dtype == NORMALISED_TEXT_DTYPE)


def is_within_years(timestamps: pd.DatetimeIndex) -> bool:
    """Return whether all `timestamps` that are present lie from `MIN_YEAR` to `MAX_YEAR`."""
    return not (timestamps.min().year < MIN_YEAR or timestamps.max().year > MAX_YEAR)


def to_string_array(cells: Any) -> pa.Array:
    """Convert a sequence of `cells` of any types to an Arrow array of strings."""
    try:
        strings = pa.array(cells, from_pandas=True)
        if pa.types.is_string(strings.type) or pa.types.is_large_string(strings.type):
            return combine_chunks(strings).cast(pa.string())
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array([_format_cell(cell) for cell in cells], pa.string())


def _format_cell(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float | np.floating):
        text = format_number(cell)
        # A fourth decimal prevents 1.234 from being parsed with a thousands separator.
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    if hasattr(cell, "total_seconds"):
        return _format_duration(cell.total_seconds() / 86_400)
    return str(cell)


def _format_duration(days: float) -> str:
    """Format `days` with the unit, so that no column name or mapping unit converts it again."""
    return f"{_format_cell(days)} days"


def format_number(number: Any) -> str:
    """Format `number` in full, without a trailing ".0"."""
    return repr(float(number) + 0.0).removesuffix(".0")


def to_text_cells(cells: Cells) -> TextCells:
    """Convert any `cells` to text."""
    if isinstance(cells, TextCells):
        return cells
    codes, distinct = pd.factorize(cells)
    if not isinstance(cells, np.ndarray):
        return TextCells(pa.array(distinct.astype(str), pa.string()), codes)
    if (np.abs(distinct) < 2**53).all() and (distinct % 1 == 0).all():
        return TextCells(pa.array(distinct.astype(np.int64)).cast(pa.string()), codes)
    return TextCells(pa.array(map(format_number, distinct), pa.string()), codes)


def take_cells(cells: Cells, indices: Ints | Mask) -> Cells:
    """Return the `cells` in a mask or at `indices`, where -1 gives a missing cell."""
    positions: Ints = np.flatnonzero(indices) if indices.dtype == bool else np.asarray(indices)
    if isinstance(cells, pd.DatetimeIndex):
        return cells.take(positions, fill_value=pd.NaT)
    if isinstance(cells, np.ndarray):
        return np.where(positions < 0, np.nan, cells[positions])
    taken = replace(cells, codes=np.where(positions < 0, -1, cells.codes[positions]))
    return taken.filter_values(taken.counts > 0)


def concatenate_cells(parts: Sequence[Cells]) -> Cells:
    """Concatenate columns of cells: as numbers or timestamps if all are, else as text."""
    numbers = [part for part in parts if isinstance(part, np.ndarray)]
    if len(numbers) == len(parts):
        return np.concatenate(numbers)
    timestamps = [part for part in parts if isinstance(part, pd.DatetimeIndex)]
    if len(timestamps) == len(parts) and len({str(part.tz) for part in timestamps}) == 1:
        return timestamps[0].append(timestamps[1:])
    strings = []
    for part in parts:
        if isinstance(part, np.ndarray):
            codes, distinct = pd.factorize(part)
            part = TextCells(pa.array(map(_format_cell, distinct), pa.string()), codes)
        strings.append(to_text_cells(part).to_strings())
    return replace(TextCells.from_strings(pa.concat_arrays(strings)), is_normalised=True)


def combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `array` as one contiguous Arrow array."""
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def to_mask(array: pa.Array) -> Mask:
    """Convert a boolean Arrow `array` to a writable NumPy array."""
    return np.array(array.to_numpy(zero_copy_only=False), dtype=bool)


def expand_codes(by_value: NDArray[Any], codes: Any, fill_value: Any) -> NDArray[Any]:
    """Return ``by_value[codes]``, with `fill_value` where the code is -1."""
    return np.asarray(np.append(by_value, np.array(fill_value, by_value.dtype))[codes])
