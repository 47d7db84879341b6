"""Times of day that are stored in a separate column from their dates."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvi_core.data.parsing.cells import Floats, TextCells, expand_codes
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY, parse_dates
from msvi_core.data.text import matches_topic, remove_topic_words

_DATE_OR_TIME_SUFFIX = re.compile(r"(date?|datum|time?|uhrzeit|zeit)$")


def extract_subject(name: str) -> list[str]:
    """Return the words of `name` that name the event: ["admit"] for admit_date and AdmitTime."""
    words = remove_topic_words(name, "date_alone", "clock_alone", "filler")
    return [stem for word in words if (stem := _DATE_OR_TIME_SUFFIX.sub("", word))]


def is_elapsed_time(time_name: str, date_name: str) -> bool:
    """Return whether `time_name` is a duration, as time_to_icu is unless beside date_to_icu."""
    time_words = remove_topic_words(time_name, "clock_alone")
    date_words = remove_topic_words(date_name, "date_alone")
    return matches_topic(time_name, "elapsed") and time_words != date_words


def is_same_subject(date_subject: list[str], time_subject: list[str]) -> bool:
    """Return whether two results of `extract_subject` agree, as adm_date and admission_time do."""
    words = [word for word in time_subject if not word.isdigit()]
    words = words[:1] + [word for word in words[1:] if not matches_topic(word, "entry")]
    return len(words) <= len(date_subject) and all(
        date_word.startswith(word[:3]) for date_word, word in zip(date_subject, words, strict=False)
    )


def parse_times_of_day(text: TextCells) -> Floats | None:
    """Return each cell in microseconds since midnight, or None unless they are times of day."""
    if not 0 < len(text.values) <= 86_400:
        return None
    if text.match_pattern(r"^0(\.\d+)?$|^\d(\.\d+)?e-0\d$").all() and len(text.values) > 1:
        day_fractions = text.values.cast(pa.float64()).to_numpy()  # Unformatted spreadsheet times.
        return expand_codes(np.round(day_fractions * 86_400) * 1e6, text.codes, np.nan)
    if len(text.values) > 30 and text.match_pattern(r"^([01]?\d|2[0-3])(\.[0-5]\d?)?$").all():
        hours, minutes = np.divmod(np.round(text.values.cast(pa.float64()).to_numpy() * 100), 100)
        if not (minutes % 50).any():  # Whole and half days, not times such as 14.30.
            return None
        return expand_codes((hours * 60 + minutes) * 60e6, text.codes, np.nan)
    exceeds_day = text.match_pattern(r"^(2[5-9]|[3-9]\d|\d{3,})[:hH]\d\d")
    if text.counts[exceeds_day].sum() > max(1, 0.01 * text.counts.sum()):
        return None  # Durations, such as 36:30.
    # Plain digits may count days or hours, unless they span the day and skip minutes 60 to 99.
    is_compact = (
        text.match_pattern(r"^\d{1,4}$").all() and text.match_pattern(r"^[12]\d{3}$").mean() > 0.2
    )
    if is_compact:
        times = pc.utf8_lpad(text.values, 4, "0")
    elif text.counts[text.match_pattern(r"\d[:hH]\d\d")].sum() > text.counts.sum() / 2:
        times = pc.replace_substring_regex(text.values, r"^(1899|1900|1970)-\d\d-\d\d[T ]", "")
    else:
        return None
    timestamps = TextCells(pc.binary_join_element_wise("1970-01-01", times, " "), text.codes)
    values = parse_dates(timestamps).by_order["day_first"]
    parsed_fraction = text.counts[values <= MICROSECONDS_PER_DAY].sum() / text.counts.sum()
    if parsed_fraction <= (0.98 if is_compact else 0.5):
        return None
    return expand_codes(values, text.codes, np.nan)
