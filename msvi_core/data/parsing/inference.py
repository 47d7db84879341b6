"""Type inference for one column, from all of its cells and its name."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from msvi_core.data import limits
from msvi_core.data.parsing import dates
from msvi_core.data.parsing.cells import (
    Cells,
    Floats,
    Mask,
    TextCells,
    expand_codes,
    to_text_cells,
)
from msvi_core.data.parsing.column import Column, Kind
from msvi_core.data.parsing.levels import YES_NO_VALUES, encode_levels
from msvi_core.data.parsing.numbers import parse_numbers
from msvi_core.data.reading import OPTIONS, ColumnType, DateOrder, Decimal, NeedsChoice
from msvi_core.data.text import matches_topic, normalize_text, quote_values, remove_topic_words

DIGIT_CODE_PATTERN = r"^0\d+$|^[-+]?\d{16,}$"
"""Digits that a float would alter: 007, or an id of 16 or more digits."""

_EVENT_TOPICS = (
    *("date", "time", "time_alone", "entry", "exit"),
    *("icu", "death", "discharge", "last_seen"),
)
_NONE_PATTERN = "^(?i:none)$"
_MAX_SMALL_COUNT = 30
_SWAPPED_NOTE = (
    "A spreadsheet had swapped day and month wherever it could, and left the other dates as text."
    " They were swapped back."
)


class Conventions(NamedTuple):
    """Number and date formats: as the user gave them, or inferred lazily from other columns."""

    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    infer_decimal: Callable[[], Decimal | None] = lambda: None
    infer_date_orders: Callable[[], set[DateOrder]] = lambda: set(dates.DATE_ORDERS)


def infer_column(
    name: str, cells: Cells, column_type: ColumnType | None, conventions: Conventions
) -> Column:
    """Parse `cells` as `column_type` or, if that is None, as their values and `name` suggest."""
    if isinstance(cells, pd.DatetimeIndex) and column_type in (None, "date"):
        values = dates.to_microseconds(cells)
        offsets = values - dates.to_microseconds(cells.tz_convert("UTC")) if cells.tz else None
        return Column(name, "empty" if cells.isna().all() else "date", values, utc_offsets=offsets)
    if isinstance(cells, np.ndarray) and column_type not in ("category", "text"):
        return _refine_numbers(Column(name, "number", cells), column_type)
    text = to_text_cells(cells)
    if not len(text.values):
        return Column(name, "empty", np.full(len(text.codes), np.nan))
    if column_type in ("category", "text") or (not column_type and _has_digit_codes(name, text)):
        return _parse_category_column(name, text, column_type)
    if column_type == "date" or (not column_type and dates.has_date_pattern(text)):
        column = _parse_date_column(name, text, conventions)
        if column_type or _is_mostly_parsed(column):
            return column
    if column_type or text.match_pattern(r"^[^A-Za-z]*\d|^(?i:inf)").any():
        column = _parse_number_column(name, text, conventions)
        if column_type or _is_mostly_numeric(column, text):
            return _resolve_none(_refine_numbers(column, column_type), text, column_type)
    return _parse_category_column(name, text, column_type)


def _has_digit_codes(name: str, text: TextCells) -> bool:
    """Return whether digits are labels: by declaration, by `name`, or by padding, as in 08001."""
    if text.is_categorical and (len(text.values) <= 30 or text.is_ordered):
        return not dates.has_date_pattern(text)
    if matches_topic(name, "code"):
        return True
    if not text.match_pattern(DIGIT_CODE_PATTERN).any():
        return False
    widths = pc.utf8_length(text.values).unique().to_pylist()
    return max(widths) > 15 or (len(widths) == 1 and (widths[0] > 2 or len(text.values) <= 12))


def _refine_numbers(column: Column, column_type: ColumnType | None) -> Column:
    """Retype a numeric `column` that is empty, or that holds dates, 0/1 flags or codes."""
    values = column.values
    low = np.fmin.reduce(values)
    if np.isnan(low):
        return replace(column, kind="empty")
    if column_type == "number":
        return column
    if column_type == "date" or (low > 10_000 and _is_date_name(column.name, low, values)):
        converted = dates.convert_numbers_to_dates(values, 1 if column_type else 10_000)
        if converted is not None:
            return replace(column, kind="date", values=converted, note="Numbers read as dates.")
    if low in (0, 1) or low == -np.inf:
        finite = values[np.isfinite(values)]
        if finite.size and ((finite == 0) | (finite == 1)).all():
            return replace(column, kind="yes/no", levels=("no", "yes"))
    if low >= 0 and _has_numeric_codes(column.name, low, values):
        return _parse_category_column(column.name, to_text_cells(values), "category")
    return column


def _is_date_name(name: str, low: float, values: Floats) -> bool:
    """Return whether `name` allows large `values`, of which `low` is the minimum, to be dates."""
    if matches_topic(name, "date"):
        return True
    is_event = matches_topic(name, *_EVENT_TOPICS)
    is_event = is_event and not remove_topic_words(name, *_EVENT_TOPICS, "filler")
    # Any nine-digit code is a valid Unix time of the 1990s.
    is_plausible = not 1e8 <= low < 1e9 or matches_topic(name, "time")
    return is_event and is_plausible and bool(np.fmax.reduce(values) / 2 < low)


def _has_numeric_codes(name: str, low: float, values: Floats) -> bool:
    """Return whether `values` are labels: by `name`, or as a few long integers that repeat."""
    is_site = matches_topic(name, "site") and not remove_topic_words(name, "site", "id", "number")
    if is_site or matches_topic(name, "code"):
        return len(pd.unique(values)) <= limits.MAX_LEVELS
    if low < 100_000 or matches_topic(name, "time", "time_alone", "length"):
        return False
    distinct = pd.unique(values[np.isfinite(values)])
    is_repeated = 0 < len(distinct) <= min(_MAX_SMALL_COUNT, len(values) / 10)
    return is_repeated and not (distinct % 1).any() and bool((distinct % 10).any())


def _resolve_none(column: Column, text: TextCells, column_type: ColumnType | None) -> Column:
    """Make "None" a level among small counts, where it may mean zero; elsewhere report it."""
    if not text.unknown_mask.any() or matches_topic(column.name, "time", "date", "length"):
        return column
    none_mask = _expand_mask(text.match_pattern(_NONE_PATTERN), text)
    if none_mask is None:
        return column
    present = column.values[~np.isnan(column.values)]
    is_count = np.isin(present, np.arange(_MAX_SMALL_COUNT + 1)).all()
    is_flag = column.kind == "yes/no" and 0 in present
    if is_count and not (column_type or is_flag):
        known = text.filter_values(~text.unknown_mask | text.match_pattern(_NONE_PATTERN))
        note = '"None" may mean zero or missing, so each count is a level.'
        return replace(_parse_category_column(column.name, known, "category"), note=note)
    invalid = none_mask if column.invalid_mask is None else none_mask | column.invalid_mask
    return replace(column, invalid_mask=invalid)


def _parse_number_column(name: str, text: TextCells, conventions: Conventions) -> Column:
    parsed = parse_numbers(text, conventions.decimal)
    if parsed.ambiguous_mask.any():
        parsed = parse_numbers(text, None, conventions.infer_decimal())
    ambiguity = None
    if parsed.ambiguous_mask.any():
        example = quote_values(text.get_examples(parsed.ambiguous_mask)[:1])
        ambiguity = NeedsChoice(
            f'In column "{name}", {example} may have a decimal mark or a thousands mark. Choose'
            " the file's decimal mark (decimal).",
            "decimal",
            column=name,
        )
    return Column(
        name,
        "number",
        expand_codes(parsed.values, text.codes, np.nan),
        invalid_mask=_expand_mask(np.isnan(parsed.values) & ~text.unknown_mask, text),
        bound_mask=_expand_mask(parsed.bound_mask, text),
        unit=parsed.unit,
        note=f'The numbers are in "{parsed.unit}".' if parsed.unit else "",
        ambiguity=ambiguity,
    )


def _parse_date_column(name: str, text: TextCells, conventions: Conventions) -> Column:
    parsed = dates.parse_dates(text)
    orders, ambiguity = set(parsed.by_order), None
    if conventions.date_order and conventions.date_order in orders:
        orders = {conventions.date_order}
    elif parsed.mark_conflicts(orders).any():
        valid_orders = parsed.valid_orders & conventions.infer_date_orders()
        if valid_orders and not parsed.mark_conflicts(valid_orders).any():
            orders = valid_orders
        else:
            examples = text.get_examples(parsed.mark_conflicts(valid_orders or orders))
            cause = "can be read in more than one order" if valid_orders else None
            ambiguity = NeedsChoice(
                f'The dates in column "{name}", such as {quote_values(examples[:1])},'
                f" {cause or 'mix day and month first'}. Choose whether the day or the month"
                " comes first (date_order).",
                "date_order",
                {order: OPTIONS["date_order"][order] for order in parsed.by_order},
                name,
            )
    values, note = parsed.by_order[min(orders)], ""
    if (restored := dates.restore_swapped_dates(text, values)) is not None:
        values, note = restored, _SWAPPED_NOTE
    is_unread = ~parsed.readable_mask if ambiguity else np.isnan(values)
    is_placeholder = text.match_pattern(f"^(?i:inf)$|{dates.PLACEHOLDER_DATE_PATTERN}")
    has_offsets = not np.isnan(parsed.utc_offsets[~is_unread]).any()
    return Column(
        name,
        "date",
        expand_codes(np.where(is_unread, np.nan, np.nan_to_num(values)), text.codes, np.nan),
        invalid_mask=_expand_mask(is_unread & ~text.unknown_mask & ~is_placeholder, text),
        utc_offsets=expand_codes(parsed.utc_offsets, text.codes, np.nan) if has_offsets else None,
        note=note,
        ambiguity=ambiguity,
    )


def _parse_category_column(name: str, text: TextCells, column_type: ColumnType | None) -> Column:
    """Parse `text` as yes/no, as a category or, if it has too many values, as free text."""
    distinct_count, present_count = len(text.values), int(text.counts.sum())
    is_varied = distinct_count > max(30, present_count / 2) and not text.is_categorical
    is_free_text = distinct_count > 3 * limits.MAX_LEVELS or (is_varied and not column_type)
    if column_type == "text" or is_free_text:
        return Column(name, "text", np.where(text.codes < 0, np.nan, text.codes))
    keys = map(normalize_text, text.values.to_pylist())
    flags = np.array([YES_NO_VALUES.get(key, np.nan) for key in keys], float)
    is_other = np.isnan(flags) & ~text.error_mask
    if is_other.any():
        is_other &= ~text.unknown_mask | text.match_pattern(_NONE_PATTERN)
    # One invalid cell among many yes/no answers does not make a third level.
    max_invalid_count = int(0 in flags and 1 in flags and present_count >= 20 and not column_type)
    if not np.isnan(flags).all() and text.counts[is_other].sum() <= max_invalid_count:
        invalid_mask = _expand_mask(is_other | text.error_mask, text)
        values = expand_codes(flags, text.codes, np.nan)
        return Column(name, "yes/no", values, ("no", "yes"), invalid_mask)
    levels, codes = encode_levels(text)
    kind: Kind = "category" if len(levels) <= limits.MAX_LEVELS else "text"
    invalid_mask = _expand_mask(text.error_mask, text)
    return Column(name, kind, np.where(codes < 0, np.nan, codes), levels, invalid_mask)


def _expand_mask(value_mask: Mask, text: TextCells) -> Mask | None:
    """Expand a mask over the distinct values of `text` to its cells; None if it is all False."""
    return expand_codes(value_mask, text.codes, False) if value_mask.any() else None


def _is_mostly_parsed(column: Column) -> bool:
    parsed_count = np.count_nonzero(~np.isnan(column.values))
    invalid_count = 0 if column.invalid_mask is None else column.invalid_mask.sum()
    return bool(parsed_count and parsed_count >= invalid_count)


def _is_mostly_numeric(column: Column, text: TextCells) -> bool:
    """Distinguish numbers with some invalid cells from levels such as 1, 2, 3a, 3b or age bands."""
    is_parsed = ~np.isnan(column.values)
    if not (is_parsed if column.bound_mask is None else is_parsed & ~column.bound_mask).any():
        return False
    if column.invalid_mask is None:
        # Grades such as 0, 1+ and 2+ are not bounds of a measurement.
        return len(text.values) > 10 or not text.match_pattern(r"\+$").any()
    parsed_count, invalid_count = int(is_parsed.sum()), int(column.invalid_mask.sum())
    distinct_count = len(pd.unique(column.values[is_parsed]))
    if parsed_count < invalid_count:
        return distinct_count > max(20, 3 * len(pd.unique(text.codes[column.invalid_mask])))
    is_rarely_invalid = invalid_count <= max(1, 0.02 * parsed_count)
    return is_rarely_invalid or distinct_count > min(10, 0.7 * parsed_count)
