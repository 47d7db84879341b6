"""What a column's name and values say about its role."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from msvi_core.data.layouts.paths import mark_run_ends, mark_run_starts
from msvi_core.data.layouts.time_units import UNIT_SYMBOLS, get_day_length, infer_time_unit
from msvi_core.data.missing_codes import check_column_values
from msvi_core.data.parsing.cells import Floats, Mask
from msvi_core.data.parsing.column import is_id_name
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.parsing.levels import YES_NO_VALUES
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.table import Table
from msvi_core.data.text import (
    affirms_topic,
    matches_topic,
    normalize_text,
    remove_topic_words,
    split_words,
)

TIME_TOPICS = ("date", "time", "time_alone")
ENDING_TOPICS = ("death", "discharge", "transfer_out")
UNKNOWN_CODES = ("8", "9", "88", "99", "999")
SAMPLE_ROW_COUNT = 20_000


def find_other_words(name: str, *topics: str) -> list[str]:
    """Return the words of `name` outside `topics`, ignoring filler words and a unit suffix."""
    remaining = remove_topic_words(name, *topics, "filler")
    has_unit = remaining and remaining[-1] in UNIT_SYMBOLS and matches_topic(name, "time", "length")
    return remaining[:-1] if has_unit else remaining


class Profile:
    """One column as the rules see it. It formats as its name, so a draft can hold it."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name, self.words = table, name, split_words(name)
        self.column = table.get_column(name)
        self.kind, self.values = self.column.kind, self.column.values
        self.death_levels = [v for v in self.column.levels if affirms_topic(v, "death")]
        self.missing_fraction = float(np.isnan(self.values).mean())
        self.has_topic = cache(partial(matches_topic, name))  # Rules repeat the same queries.
        self.is_clock = any(clock.name == name for clock in table.time_of_day_columns.values())
        is_excluded = self.is_clock or self.is_id or self.has_topic("not_a_move")
        self.is_time = self.kind in ("number", "date") and not is_excluded

    def __str__(self) -> str:
        return self.name

    def is_about(self, topic: str, *allowed: str) -> bool:
        """Return whether the name matches `topic` and has no word outside it and `allowed`."""
        return self.has_topic(topic) and not find_other_words(self.name, topic, *allowed)

    def list_levels(self, *topics: str) -> list[str]:
        """Return the levels of a categorical column that match any of `topics`."""
        return [level for level in self.column.levels if matches_topic(level, *topics)]

    def list_yes_levels(self) -> list[str]:
        """Return the values, as written, that mean yes."""
        return [level for level in self.levels if YES_NO_VALUES.get(normalize_text(level)) == 1]

    def find_missing_code(self, *, is_time: bool = False) -> str | None:
        """Return the code, such as 999, about which building a cohort would ask."""
        try:
            check_column_values(self.table, self.column, is_time=is_time)
        except NeedsChoice as error:
            return next(iter(error.options)) if error.field == "missing" else None
        return None

    def mark_levels(self, levels: Sequence[str]) -> Floats:
        """Return 1 for each row that holds one of `levels`, 0 for others, NaN where missing."""
        names, codes = self.table.get_levels(self.name)
        return np.append(np.isin(names, levels), np.nan)[codes]

    @cached_property
    def levels(self) -> list[str]:
        """The distinct values as written, whatever the column's type."""
        return list(self.table.get_levels(self.name).names)

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct values."""
        return int(pd.Series(self.values).nunique())

    @cached_property
    def days(self) -> Floats:
        """The values, in days if they are times, with NaN for infinities."""
        values = self.table.get_timestamps(self.name)
        day_length = get_day_length(infer_time_unit(self.table, self.column) or "days")
        scale = MICROSECONDS_PER_DAY if self.kind == "date" else day_length
        return np.where(np.isinf(values), np.nan, values) / scale

    @cached_property
    def is_history(self) -> bool:
        """Whether the name refers to the time before admission: prior_icu, not days_before_icu."""
        return self.has_topic("prior") and not any(
            matches_topic(word, "icu", "death", "discharge")
            and matches_topic(" ".join(self.words[:index][-2:]), "before")
            and not matches_topic(word, "ambiguous")
            for index, word in enumerate(self.words)
        )

    @cached_property
    def is_id(self) -> bool:
        """Whether the name is that of an identifier, other than a site's or a bed's."""
        if self.words == ["pt"]:  # Fractional values are prothrombin times.
            return not (self.values % 1 > 0).any()
        is_long = self.kind == "number" and bool((self.values > 100_000).all())
        is_numbered = (is_long or self.has_topic("number")) and self.is_about("admission", "number")
        is_location = self.has_topic("site", "bed", "state") and not self.has_topic("episode")
        return (is_id_name(self.name) or is_numbered) and not is_location

    @cached_property
    def is_indicator(self) -> bool:
        """Whether the column has two levels, or repeats a few small integer codes."""
        if self.kind != "number" or self.has_topic(*TIME_TOPICS, "length"):
            return len(self.column.levels) == 2
        is_repeated = self.distinct_count <= min(6, len(self.values) / 2)
        return is_repeated and set(map(normalize_text, self.levels)) <= {*"012345", *UNKNOWN_CODES}


class PatientRows:
    """The rows of a sample of patients, grouped by `id_column` and sorted by `sort_columns`."""

    def __init__(self, id_column: Profile, *sort_columns: Profile) -> None:
        self.id_column, codes = id_column, id_column.table.get_text(id_column.name).codes
        stride = 1 + len(codes) // SAMPLE_ROW_COUNT
        indices = np.flatnonzero((codes >= 0) & (codes % stride == 0))
        keys = [column.days[indices] for column in reversed(sort_columns)]
        self.indices = indices[np.lexsort([*keys, codes[indices]])]
        self.patient = codes[self.indices]
        self.is_first, self.has_next = mark_run_starts(self.patient), ~mark_run_ends(self.patient)

    def get_labels(self, column: Profile) -> NDArray[np.str_]:
        """Return the normalised text of `column` in these rows, with '' for missing cells."""
        levels, codes = column.table.get_levels(column.name)
        return np.array([*map(normalize_text, levels), ""])[codes[self.indices]]

    def compute_fraction(self, condition: Mask) -> float:
        """Return the mean of `condition` over rows that have a next row; 0 if there is none."""
        return float(condition[self.has_next].mean()) if self.has_next.any() else 0.0

    def compute_change_rate(self, column: Profile) -> float:
        """Return the fraction of a patient's consecutive rows between which `column` changes."""
        values = np.nan_to_num(column.days[self.indices], nan=-np.inf)
        return self.compute_fraction(values != np.roll(values, -1))

    def compute_gaps(self, start: Profile, stop: Profile) -> Floats:
        """Return the days from each row's `stop` to the next row's `start`; NaN on last rows."""
        gaps = np.roll(start.days[self.indices], -1) - stop.days[self.indices]
        return np.where(self.has_next, gaps, np.nan)
