"""Detection of the id and time columns that relate two tables."""

import re
from pathlib import PurePosixPath

import numpy as np

from msvi_core.data.column_names import normalise_name
from msvi_core.data.join import JoinKey
from msvi_core.data.parsing.column import is_id_name
from msvi_core.data.patient_ids import find_duplicate_rows, match_ids
from msvi_core.data.reading import Reading
from msvi_core.data.table import Table
from msvi_core.data.text import matches_topic

_ROW_COUNTER = re.compile(r"row(id|names?|n[or]|number)?|unnamed\d*|index|x")
_GLUED_ID = re.compile(r"(stay|visit|encounter|admission|patient|person|subject|item|adm)_?id$")
_MIN_JACCARD_INDEX = 0.5
_MAX_COMPARED_COLUMNS = 12


def get_table_stem(table_name: str) -> str:
    """Return `table_name` without directories and extensions: "hosp/labs.csv.gz" gives "labs"."""
    return re.sub(r"(\.[a-z]\w{1,7}){1,2}$", "", PurePosixPath(table_name).name, flags=re.I)


def list_id_columns(table: Table) -> list[str]:
    """Return the columns whose names denote ids, other than row counters."""
    return [
        name
        for name in table.names
        if (is_id_name(name) or _GLUED_ID.search(name.lower()))
        and not _ROW_COUNTER.fullmatch(normalise_name(name))
    ]


def list_time_columns(table: Table, names: list[str] | None = None) -> list[str]:
    """Return the columns of `table`, or those of `names`, that hold dates or numeric times."""
    return [
        name
        for name in (table.names if names is None else names)
        if table.get_column(name).kind == "date"
        or (matches_topic(name, "time", "length") and table.get_column(name).kind == "number")
        or name.lower().endswith("offset")
    ]


def is_unique_key(table: Table, name: str) -> bool:
    """Return whether no two different rows of `table` share a value of column `name`."""
    ids = table.get_text(name)
    if not len(ids.values) or ids.counts.max() == 1:
        return bool(len(ids.values))
    is_copy = find_duplicate_rows(table, ids)
    return bool(np.bincount(ids.codes[(ids.codes >= 0) & ~is_copy]).max() == 1)


def find_join_key(
    main: Table, other: Table, other_name: str, reading: Reading, *, unique: bool
) -> JoinKey | None:
    """Return the columns by which `other` joins `main`, or None if there is no clear pair.

    Parameters
    ----------
    main, other : Table
        The tables to link.
    other_name : str
        The file or sheet of `other`: "patients" lets its `id` match `patient_id`.
    reading : Reading
        The options of `other`; its `join_id` and `main_id` apply if the tables have them.
    unique : bool
        Whether the key must identify a single row of `other`.
    """
    other_id = reading.join_id if reading.join_id and other.has_column(reading.join_id) else None
    main_id = reading.main_id if reading.main_id and main.has_column(reading.main_id) else None
    if other_id and (main_id or main.has_column(other_id)):
        return JoinKey(main_id or other_id, other_id)
    if main_id and other.has_column(main_id):
        return JoinKey(main_id, main_id)
    main_ids = [main_id] if main_id else list_id_columns(main)
    other_ids = [other_id] if other_id else list_id_columns(other)
    stem = normalise_name(get_table_stem(other_name)).removesuffix("s")
    references = [
        JoinKey(name, "id")
        for name in main_ids
        if other.has_column("id") and normalise_name(name) in (stem, f"{stem}id")
    ]
    shared_ids = [JoinKey(name, name) for name in other_ids if main.has_column(name)]
    candidates = [] if main_id or other_id else references or shared_ids
    if candidates:
        keys = [key for key in candidates if not unique or is_unique_key(other, key.other)]
        keys = [key for key in keys if _measure_overlap(main, other, key) > 0]
        return _select_finest_key(main, keys) if keys else None
    # Without a shared id name, only the values can show the key, and they must show just one.
    for pairs in (
        [JoinKey(n, n) for n in other.names if main.has_column(n) and _can_be_id(other, n)],
        [JoinKey(first, second) for first in main_ids for second in other_ids],
        [JoinKey(main_id or main.names[0], other_id or other.names[0])],
    ):
        keys = [
            key
            for key in pairs[: _MAX_COMPARED_COLUMNS**2]
            if (not unique or is_unique_key(other, key.other))
            and _can_be_id(other, key.other)
            and _measure_overlap(main, other, key) >= _MIN_JACCARD_INDEX
        ]
        if keys:
            return keys[0] if len(keys) == 1 else None
    return None


def _can_be_id(table: Table, name: str) -> bool:
    """Return whether a column holds integers or text, and is not a time, flag or row counter."""
    if _ROW_COUNTER.fullmatch(normalise_name(name)) or matches_topic(name, "time", "length"):
        return False
    if is_id_name(name):
        return True
    column = table.get_column(name)
    is_integer = column.kind == "number" and not (column.values % 1 > 0).any()
    return is_integer or column.kind in ("text", "category")


def _measure_overlap(main: Table, other: Table, key: JoinKey) -> float:
    """Return the Jaccard index of the two columns' distinct values."""
    main_ids, other_ids = main.get_text(key.main), other.get_text(key.other)
    shared_count = int((match_ids(main_ids, other_ids) >= 0).sum())
    return shared_count / max(1, len(main_ids.values) + len(other_ids.values) - shared_count)


def _select_finest_key(main: Table, keys: list[JoinKey]) -> JoinKey:
    """Return the key with the most values in `main`: the admission's id before the patient's."""
    codes = {key: main.get_text(key.main).codes for key in keys}
    is_complete = np.all([key_codes >= 0 for key_codes in codes.values()], axis=0)
    # Of two equally fine keys, the one that is missing in some rows is the admission's.
    return max(
        keys, key=lambda key: (len(np.unique(codes[key][is_complete])), (codes[key] < 0).sum())
    )
