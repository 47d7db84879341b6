"""Parsing of formatted numbers: 1.234,5 or 1,234.5, 95%, 12 mg/dL, <0.5."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvi_core.data.parsing.cells import LETTER_PATTERN, Floats, Mask, TextCells, to_mask
from msvi_core.data.reading import Decimal

AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""Numbers that differ by a factor of 1,000 between the two decimal marks."""

_NUMBER_PATTERN = (
    r"^(?P<bound>[<>]=?|[≤≥]|) ?[$€£]?(?P<sign>[-+−–]?) ?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?|(?i:inf(?:inity)?)|∞)(?P<power>[eE][-+]?\d+|)"
    r"(?: ?(?:(?P<plus>\+)|\*+|[↑↓]+|\([HL]\))|"
    rf" ?(?P<unit>(?:%|{LETTER_PATTERN})(?:(?:[%/]|{LETTER_PATTERN})[^-+,;]*)?"
    r"|(?:[x×] ?10\^?\d+)?/\pL\PN*|))$"
)
_DECIMAL_POINT_PATTERN = r"^(\d*|[1-9]\d{0,2}([,'’ ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$"
_DECIMAL_COMMA_PATTERN = r"^(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d*)?$"


class ParsedNumbers(NamedTuple):
    """The distinct values of a text column, parsed as numbers.

    Attributes
    ----------
    values : ndarray of float
        NaN where the text is not a number.
    bound_mask : ndarray of bool
        Values such as <0.5 and 90+, which are parsed as the bound.
    ambiguous_mask : ndarray of bool
        Values that depend on a decimal mark that could not be determined.
    decimal_marks : set of str
        The decimal marks that unambiguous values use.
    unit : str
        The most common text after the numbers.
    """

    values: Floats
    bound_mask: Mask
    ambiguous_mask: Mask
    decimal_marks: set[Decimal]
    unit: str


def parse_numbers(
    text: TextCells, decimal: Decimal | None, fallback: Decimal | None = None
) -> ParsedNumbers:
    """Parse `text` with the mark `decimal`, else with the column's own, else with `fallback`."""
    parts = pc.extract_regex(text.values, _NUMBER_PATTERN)
    bound, sign, digits, power, plus, units = (part.fill_null("") for part in parts.flatten())
    is_number = to_mask(parts.is_valid())
    unit, has_common_unit = _find_common_unit(units, text, is_number)
    is_number &= has_common_unit
    fits_point = is_number & to_mask(pc.match_substring_regex(digits, _DECIMAL_POINT_PATTERN))
    fits_comma = is_number & to_mask(pc.match_substring_regex(digits, _DECIMAL_COMMA_PATTERN))
    is_infinite = is_number & to_mask(pc.match_substring_regex(digits, r"^\D+$"))
    fits_only: dict[Decimal, Mask] = {".": fits_point & ~fits_comma, ",": fits_comma & ~fits_point}
    marks = {mark for mark, mask in fits_only.items() if mask.any()}
    fits_both = fits_point & fits_comma & to_mask(pc.match_substring_regex(digits, "[.,]"))
    if decimal is None and len(marks) < 2:
        decimal = min(marks) if marks else fallback
    mantissas = pc.if_else(
        fits_only[","] | (fits_both & (decimal == ",")),
        pc.replace_substring(pc.replace_substring_regex(digits, r"[^\d,]", ""), ",", "."),
        pc.replace_substring_regex(digits, r"[^\d.]", ""),
    )
    literals = pc.binary_join_element_wise(mantissas, power, "")
    literals = pc.if_else(fits_point | fits_comma, literals, "nan")
    values = np.where(is_infinite, np.inf, literals.cast(pa.float64()).to_numpy())
    values[to_mask(pc.is_in(sign, pa.array(["-", "−", "–"])))] *= -1
    is_bound = to_mask(pc.or_(pc.not_equal(bound, ""), pc.equal(plus, "+"))) & ~np.isnan(values)
    return ParsedNumbers(values, is_bound, fits_both & (decimal is None), marks, unit)


def _find_common_unit(units: pa.Array, text: TextCells, is_number: Mask) -> tuple[str, Mask]:
    """Return the most common of `units` and which values have it; "6 months" is no age of 6."""
    # H and L flag high and low laboratory results, but an H on every value means hours.
    if 0 < pc.equal(units, "H").true_count < is_number.sum():
        units = pc.replace_substring_regex(units, "^(HH?|LL?)$", "")
    encoded = pc.dictionary_encode(pc.utf8_lower(units))
    codes, names = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    if not names:
        return "", is_number
    common = names[np.bincount(codes, text.counts * is_number).argmax()]
    accepted = {"", common, common + "s", common.removesuffix("s"), common or "%"}
    return common, np.array([name in accepted for name in names])[codes]


def resolve_decimal_mark(strings: pa.Array, decimal: Decimal) -> pa.Array:
    """Rewrite ambiguous `strings` so that they have one reading: "1.234" as "1234" or "1.2340"."""
    pattern = r"^([^\d.,]*[1-9]\d{{0,2}})[{}](\d{{3}})($|[^\d.,])"
    thousands = "," if decimal == "." else "."
    strings = pc.replace_substring_regex(strings, pattern.format(thousands), r"\1\2\3")
    return pc.replace_substring_regex(strings, pattern.format(decimal), rf"\1{decimal}\20\3")


def parse_plain_numbers(strings: pa.Array) -> tuple[Floats, Decimal] | None:
    """Return unformatted `strings` as numbers with their decimal mark, or None. A fast path."""
    sample = [cell for cell in strings[:30].to_pylist() if cell]
    if any(cell[0].isalpha() for cell in sample[:5]):
        return None
    mark: Decimal = "," if "," in "".join(sample) else "."
    if mark == ",":
        if pc.match_substring(strings, ".").true_count:
            return None
        strings = pc.replace_substring(strings, ",", ".")
    try:
        strings[:20].cast(pa.float64())  # A failing cast is slow on a long column.
        return strings.cast(pa.float64()).to_numpy(False, writable=True), mark
    except pa.ArrowInvalid:
        return None


def infer_decimal_mark(
    columns: Iterable[TextCells], known_marks: set[Decimal], default: Decimal | None
) -> Decimal | None:
    """Return the one mark that `columns` and `known_marks` show, or None if they conflict.

    Without evidence the result is `default`, unless a numeric column contains a comma.
    """
    marks = set(known_marks)
    for text in columns:
        sample = text.take_first_values(5000)
        is_numeral = sample.match_pattern(r"^[-+<>]?[\d., ]+%?$")
        if 2 * is_numeral.sum() > len(is_numeral) and sample.match_pattern("[.,]").any():
            marks |= parse_numbers(sample, None).decimal_marks
            default = None if sample.match_pattern(",").any() else default
    if not marks:
        return default
    return min(marks) if len(marks) == 1 else None
