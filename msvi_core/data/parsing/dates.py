"""Parsing of dates and timestamps into microseconds since 1970, which a float holds exactly."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from msvi_core.data.parsing.cells import (
    LETTER_PATTERN,
    MAX_YEAR,
    MIN_YEAR,
    Floats,
    Mask,
    TextCells,
    expand_codes,
    is_within_years,
    to_mask,
)
from msvi_core.data.reading import DateOrder
from msvi_core.data.text import matches_topic

MICROSECONDS_PER_DAY = 86_400e6
SERIAL_DATE_OF_1990 = 32_874
DATE_ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first", "year_first")

_PLACEHOLDER_YEARS = "(0000|0001|1582|1753|1899|1900|2999|4712|9999)"
PLACEHOLDER_DATE_PATTERN = (
    rf"\b{_PLACEHOLDER_YEARS}[-/.]|[-/.]{_PLACEHOLDER_YEARS}\b|^0$|^1-01-01|^2262-04-11"
)
"""Dates that databases and spreadsheets write for a missing one."""

_MONTHS = "january february march april may june july august september october november december"
_SEPARATOR_PATTERN = r"(?:st|nd|rd|th|er)?(?:[-/., ]+(?:de |of )?|[年月])"
_TIME_PATTERN = (
    r"日?\.?(?:(?:[t ,:_-]+| (?:at|à|um) )(?P<hour>\d\d?)(?:[:h.]?(?P<minute>\d\d))?"
    r"(?:[:.]?(?P<second>\d\d(?:\.\d+)?))? ?(?:(?P<meridiem>[ap])\.? ?m\.?|h|uhr)?"
    r" ?(?:(?P<zone>z|utc|gmt)|[a-z]{2,3}t|mes?z)?"
    r"(?:(?P<offset_hours>[-+]\d\d):?(?P<offset_minutes>\d\d)?)?)?$"
)
_DATE_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>\d{{4}}|\d\d?|{LETTER_PATTERN}{{3,}}){_SEPARATOR_PATTERN}"
    rf"(?P<middle>\d\d?|{LETTER_PATTERN}{{3,}}){_SEPARATOR_PATTERN}"
    rf"(?P<last>\d{{4}}|\d\d?){_TIME_PATTERN}"
)
_REWRITES = {
    r"^(\d\d?)([a-z]{3})(\d\d)": r"\1-\2-\3",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:t?(\d{4,6}))?\b": r"\1-\2-\3 \4",
    r"^(.*[a-z] +\d\d?) (\d\d:.*) (\d{4})$": r"\1 \3 \2",
}
"""Rewrites of 27feb2020, 202002270600 and Thu Feb 27 06:00 2020 to match `_DATE_PATTERN`."""
_ISO_PATTERN = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?$"


class ParsedDates(NamedTuple):
    """The distinct values of a text column, parsed as dates; NaN where that fails.

    Attributes
    ----------
    by_order : dict of str to ndarray
        The wall-clock microseconds under each date order that may apply.
    utc_offsets : ndarray of float
        The offset from UTC in microseconds, where the value states one.
    """

    by_order: dict[DateOrder, Floats]
    utc_offsets: Floats

    @property
    def readable_mask(self) -> Mask:
        """The values that are a date under at least one order."""
        return np.asarray(~np.isnan(list(self.by_order.values())).all(axis=0))

    @property
    def valid_orders(self) -> set[DateOrder]:
        """The orders that parse every readable value; empty if the column mixes orders."""
        readable = self.readable_mask
        return {o for o, values in self.by_order.items() if not np.isnan(values[readable]).any()}

    def mark_conflicts(self, orders: set[DateOrder]) -> Mask:
        """Return the values on which `orders` disagree."""
        values = np.nan_to_num([self.by_order[order] for order in orders], nan=np.inf)
        return np.asarray((values != values[0]).any(axis=0))


def has_date_pattern(text: TextCells) -> bool:
    """Return whether any of the first 50 values resembles a date. A cheap filter."""
    pattern = r"\d[-/.年] ?\d\d?[-/.月] ?\d|\d.*[A-Za-zéä]{3}.*\d\d|^(\w{3} )?[^\d ]{3,} +\d.*\d\d"
    return bool(text.take_first_values(50).match_pattern(pattern).any())


def parse_plain_dates(strings: pa.Array) -> pd.DatetimeIndex | None:
    """Return `strings` as timestamps if all are valid ISO 8601 without a zone. A fast path."""
    if not pc.all(pc.match_substring_regex(strings[:200], _ISO_PATTERN)).as_py():
        return None
    try:
        timestamps = pd.DatetimeIndex(strings.cast(pa.timestamp("us")).to_numpy(False, True))
    except pa.ArrowInvalid:
        return None
    return timestamps if is_within_years(timestamps) else None


def parse_dates(text: TextCells) -> ParsedDates:
    """Parse every distinct value of `text` under each date order."""
    if (timestamps := parse_plain_dates(text.values)) is not None:
        values = to_microseconds(timestamps)
        return ParsedDates(dict.fromkeys(DATE_ORDERS[:2], values), np.full(len(values), np.nan))
    strings = pc.utf8_lower(text.values)
    for pattern, replacement in _REWRITES.items():
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    matches = pc.extract_regex(pc.utf8_rtrim_whitespace(strings), _DATE_PATTERN)
    parts = {f.name: p.fill_null("") for f, p in zip(matches.type, matches.flatten(), strict=True)}
    first, middle, last = (_parse_component(parts[key]) for key in ("first", "middle", "last"))
    first_is_name, middle_is_name = (
        to_mask(pc.utf8_is_alpha(parts[k])) for k in ("first", "middle")
    )
    by_order: dict[DateOrder, Floats] = {
        "day_first": _compose_date(last, middle, first),
        "month_first": _compose_date(last, first, middle),
    }
    year_first = _compose_date(first, middle, last)
    unambiguous = np.where(first_is_name, by_order["month_first"], by_order["day_first"])
    unambiguous = np.where(first > 999, year_first, unambiguous)
    unambiguous[first_is_name & middle_is_name] = np.nan
    is_serial = text.match_pattern(r"^[2-5]\d{4}(\.\d+)?$")
    serials = text.values.filter(is_serial).cast(pa.float64()).to_numpy()
    unambiguous[is_serial] = _convert_serial_dates(serials)
    needs_order = to_mask(matches.is_valid()) & ~((first > 999) | first_is_name | middle_is_name)
    time_of_day = _compose_time_of_day(parts)
    has_one_digit_year = to_mask(pc.less(pc.utf8_length(parts["last"]), 2))  # As in 1.2.3.
    time_of_day[needs_order & has_one_digit_year] = np.nan
    is_short = needs_order & (last < 100)
    # Years vary less than days, which is the only evidence for 24/01/31.
    if is_short.any() and np.ptp(last[is_short]) > max(5, np.ptp(first[is_short])):
        by_order["year_first"] = year_first
    return ParsedDates(
        {o: np.where(needs_order, days, unambiguous) + time_of_day for o, days in by_order.items()},
        _compose_utc_offsets(parts),
    )


def _parse_component(strings: pa.Array) -> Floats:
    """Parse digits or a month name as a number, and anything else as NaN."""
    encoded = pc.dictionary_encode(strings)
    months = list(enumerate(_MONTHS.split(), 1))
    numbers = [
        float(text)
        if text[-1:].isdigit()
        else next((number for number, month in months if matches_topic(text, month)), np.nan)
        for text in encoded.dictionary.to_pylist()
    ]
    return expand_codes(np.array(numbers, float), encoded.indices.to_numpy(), np.nan)


def _compose_date(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return the microseconds of each Gregorian or Solar Hijri date; NaN if it is invalid."""
    year = np.where(year < 50, year + 2000, np.where(year < 100, year + 1900, year))
    is_valid = (year >= MIN_YEAR) & (year <= MAX_YEAR) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype(int)
    month_start, month_stop = (
        (months + step).astype("datetime64[M]").astype("datetime64[D]").astype(float)
        for step in (0, 1)
    )
    is_valid &= day <= month_stop - month_start
    days = np.where(is_valid, month_start + day - 1, _convert_solar_hijri(year, month, day))
    return np.asarray(days * MICROSECONDS_PER_DAY)


def _convert_solar_hijri(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return days since 1970 of dates in Iran's calendar, which has 8 leap years in 33."""
    is_valid = (year >= 1300) & (year < 1425) & (month >= 1) & (month <= 12)
    is_valid &= (day >= 1) & (day <= np.where(month <= 6, 31, 30))
    day_of_year = 30 * (month - 1) + np.minimum(month - 1, 6) + day
    return np.where(is_valid, 365 * year + (8 * year + 21) // 33 + day_of_year - 492_634, np.nan)


def _compose_time_of_day(parts: dict[str, pa.Array]) -> Floats:
    hour, minute, second = (
        np.nan_to_num(_parse_component(parts[key])) for key in ("hour", "minute", "second")
    )
    is_am, is_pm = (to_mask(pc.equal(parts["meridiem"], letter)) for letter in "ap")
    hour = np.where(is_am & (hour == 12), 0, np.where(is_pm & (hour < 12), hour + 12, hour))
    seconds = hour * 3600 + minute * 60 + second
    return np.where((seconds <= 86_400) & (minute < 60), np.round(seconds * 1e6), np.nan)


def _compose_utc_offsets(parts: dict[str, pa.Array]) -> Floats:
    hours = _parse_component(parts["offset_hours"])
    minutes = np.nan_to_num(_parse_component(parts["offset_minutes"]))
    hours[np.isnan(hours) & to_mask(pc.not_equal(parts["zone"], ""))] = 0
    return np.asarray((hours * 60 + np.copysign(minutes, hours)) * 60e6)


def restore_swapped_dates(text: TextCells, values: Floats) -> Floats | None:
    """Return `values` with day and month restored if a spreadsheet swapped them, else None.

    A spreadsheet set to the other date order converts 03/04 to the wrong date and leaves 13/04
    as text. Then no converted date is after the 12th, and no text date is before the 13th.
    """
    is_converted = text.match_pattern(_ISO_PATTERN)
    is_text = text.match_pattern(r"^\d\d?[-/.]\d\d?[-/.]\d")
    if not (is_converted.any() and is_text.any()):
        return None
    index = pd.DatetimeIndex(to_datetimes(values))
    year, month, day = (np.asarray(part, float) for part in (index.year, index.month, index.day))
    converted_count, text_count = (
        len(np.unique(values[mask] // MICROSECONDS_PER_DAY)) for mask in (is_converted, is_text)
    )
    null_probability = 0.4**converted_count * 0.6**text_count
    if (day[is_converted] > 12).any() or (day[is_text] <= 12).any() or null_probability > 0.1:
        return None
    restored = _compose_date(year, day, month) + values % MICROSECONDS_PER_DAY
    return np.where(is_converted, restored, values)


def _convert_serial_dates(days: Floats) -> Floats:
    """Convert spreadsheet serial dates (days since 1899-12-30), rounded to the second."""
    return np.asarray(np.round((days - 25_569) * 86_400) * 1e6)


def convert_numbers_to_dates(numbers: Floats, min_serial: float) -> Floats | None:
    """Convert serial dates from `min_serial` up, Unix times or numbers such as 202401310830.

    Return None unless all finite `numbers` are in one of these formats.
    """
    is_finite = np.isfinite(numbers)
    if not is_finite.any():
        return None
    low, high = numbers[is_finite].min(), numbers[is_finite].max()
    numbers = np.where(is_finite, numbers, np.nan)
    if low >= min_serial and high < 60_000:
        return _convert_serial_dates(numbers)
    for scale in (1, 1e4, 1e6):
        if low > 1900_00_00 * scale and high < 2100_00_00 * scale:
            date, time = np.divmod(numbers * (1e6 / scale), 1e6)
            seconds = time // 10_000 * 3600 + time // 100 % 100 * 60 + time % 100
            values = _compose_date(date // 10_000, date // 100 % 100, date % 100) + seconds * 1e6
            return values if np.isfinite(values[is_finite]).all() else None
    for ticks_per_second in (1, 1000):
        if low > 6e8 * ticks_per_second and high < 2.5e9 * ticks_per_second:
            return numbers * (1e6 / ticks_per_second)
    return None


def to_microseconds(timestamps: pd.DatetimeIndex) -> Floats:
    """Return the wall-clock times of `timestamps`, with NaN for NaT."""
    ticks = timestamps.tz_localize(None).to_numpy().astype("datetime64[us]", copy=False)
    return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64))


def to_datetimes(values: Floats) -> Any:
    """Convert microseconds to a NumPy datetime array; the inverse of `to_microseconds`."""
    return values.astype("datetime64[us]")
