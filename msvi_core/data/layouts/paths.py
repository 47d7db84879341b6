"""Patients' paths: the common output of every layout, and the registry of their states."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from msvi_core.data import limits
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.cells import Floats, Ints, Mask, expand_codes
from msvi_core.data.parsing.levels import choose_spelling
from msvi_core.data.table import Table
from msvi_core.data.text import affirms_topic, matches_topic, normalize_text, quote_values
from msvi_core.errors import DataError

BLANK, NO_MOVE = -1, -2
"""The state index of a blank cell, and of a code that means only that follow-up ended."""


@dataclass(frozen=True, eq=False)
class Paths:
    """Observations of patients in states, sorted by patient and then time.

    Only a patient's last observation may be in a final state.

    Attributes
    ----------
    row : ndarray of int
        For each observation, the table row that gives its patient and variables.
    time : ndarray of float
        For each observation, its time in `time_unit`.
    state : ndarray of int
        For each observation, an index into `states`.
    end : ndarray of float
        At a patient's last observation, the end of a survivor's follow-up; NaN if unknown.
    origin : ndarray of float
        For each observation, time 0 on the file's scale: in microseconds if `is_dated`, and
        otherwise in `time_unit`.
    precedes_row : ndarray of bool
        Whether an observation lies before the stay that its row describes.
    states, is_final
        The state names, and whether each is absorbing.
    is_dated, is_utc : bool
        Whether the file's times are dates, and whether they were converted to UTC.
    follow_up_columns : list of str
        The columns in which a survivor's follow-up was sought.
    open_ended_states : tuple of str
        See `Accounting.open_ended_states`.
    row_admission : ndarray of int
        For each table row, its patient's admission, numbered from 1; 0 if the row gives no
        observation. Empty for layouts that have no readmissions.
    """

    row: Ints
    time: Floats
    state: Ints
    end: Floats
    origin: Floats
    precedes_row: Mask
    states: list[str]
    is_final: Mask
    time_unit: str
    is_dated: bool
    is_utc: bool
    follow_up_columns: list[str]
    open_ended_states: tuple[str, ...] = ()
    row_admission: Ints = field(default_factory=lambda: np.empty(0, np.intp))

    def select_observations(self, selection: Mask | Ints) -> "Paths":
        """Return the paths of the observations that a mask or an index array selects."""
        keys = ("row", "time", "state", "end", "origin", "precedes_row")
        return replace(self, **{key: getattr(self, key)[selection] for key in keys})


class StateRegistry:
    """Assigns indices to states, applying `Mapping.names` and ignoring case and spacing."""

    def __init__(self, mapping: Mapping) -> None:
        self._renames = {normalize_text(code): name for code, name in mapping.names.items()}
        given_names = [*(mapping.final or ()), *mapping.names.values()]
        self._spellings = {normalize_text(name): " ".join(name.split()) for name in given_names}
        self._indices: dict[str, int] = {}
        self.names: list[str] = []

    def get_name(self, code: str, column: str | None = None) -> str:
        """Return the name that the mapping gives to `code` in `column`, or else `code`."""
        name = self._renames.get(normalize_text(code), code)
        if column is None:
            return name
        return self._renames.get(normalize_text(f"{column}={normalize_text(code)}"), name)

    def find_index(self, code: str) -> int | None:
        """Return the index of a registered state, given its name or its code."""
        renamed_index = self._indices.get(normalize_text(self.get_name(code)))
        return self._indices.get(normalize_text(code), renamed_index)

    def register_state(self, code: str, column: str | None = None) -> int:
        """Return the index of the state that `code` in `column` means, adding it if it is new."""
        key = normalize_text(self.get_name(code, column))
        if key not in self._indices:
            self._indices[key] = len(self.names)
            self.names.append(code)
        index = self._indices[key]
        self.names[index] = self._spellings.get(key) or choose_spelling([self.names[index], code])
        return index

    def read_column(self, table: Table, column: str, censored: Iterable[str] | None = None) -> Ints:
        """Return each row's state index, `BLANK` or, if `censored` codes are given, `NO_MOVE`.

        Raises
        ------
        DataError
            If this makes more than `limits.MAX_STATES` states.
        """
        text = table.get_text(column)
        if len(text.values) <= 100 * limits.MAX_STATES:
            levels, codes = table.get_levels(column)
            indices = [
                NO_MOVE
                if censored is not None and self._is_no_move(level, column, censored)
                else self.register_state(level, column)
                for level in levels
            ]
            if len(self.names) <= limits.MAX_STATES:
                return expand_codes(np.array(indices, np.intp), codes, BLANK)
        raise DataError(
            f'Column "{column}" holds more than {limits.MAX_STATES} states, such as'
            f" {quote_values(text.values[:3].to_pylist())}. Choose a column of kinds of unit, or"
            f" merge states by giving them one name under {describe_key('names')}."
        )

    def _is_no_move(self, code: str, column: str, censored: Iterable[str]) -> bool:
        name = self.get_name(code, column)
        is_listed = {normalize_text(code), normalize_text(name)} & {*map(normalize_text, censored)}
        return bool(is_listed) or matches_topic(normalize_text(name), "no_move")

    def mark_listed(self, names: Iterable[str] | None) -> Mask:
        """Mark the registered states whose name or code is in `names`."""
        indices = [index for name in names or () if (index := self.find_index(name)) is not None]
        return np.isin(np.arange(len(self.names)), indices)

    def mark_topics(self, *topics: str) -> Mask:
        """Mark the registered states whose name affirms one of the vocabulary's `topics`."""
        return np.array([affirms_topic(name, *topics) for name in self.names], bool)

    def mark_rows(self, state: Ints, *topics: str) -> Mask:
        """Mark the entries of `state` whose state's name affirms one of `topics`."""
        return lookup_states(self.mark_topics(*topics), state)


def lookup_states(is_marked: Mask, state: Ints, default: bool = False) -> Mask:
    """Return `is_marked[state]`, with `default` for `BLANK` and `NO_MOVE`."""
    return np.append(is_marked, [default, default])[state]


def mark_run_starts(*keys: Ints | Floats) -> Mask:
    """Mark the first element of each run in which all `keys` are constant."""
    is_start = np.zeros(len(keys[0]), bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def mark_run_ends(*keys: Ints | Floats) -> Mask:
    """Mark the last element of each run in which all `keys` are constant."""
    return np.roll(mark_run_starts(*keys), -1)


def find_last_marked(is_marked: Mask) -> Ints:
    """Return, for each index, the nearest marked index at or before it, or 0."""
    return np.maximum.accumulate(np.where(is_marked, np.arange(len(is_marked)), 0))


def mark_after_final(patient: Ints, is_final: Mask) -> tuple[Mask, Ints]:
    """Mark the observations after their patient's first final one, and return that one's index."""
    earlier_final_count: Ints = np.cumsum(is_final) - is_final
    first_index = find_last_marked(mark_run_starts(patient))
    is_after: Mask = earlier_final_count > earlier_final_count[first_index]
    return is_after, find_last_marked(~is_after)
