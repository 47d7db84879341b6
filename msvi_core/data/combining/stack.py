"""Stacking of tables that have the same columns, such as one sheet per quarter."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from msvi_core.data import limits
from msvi_core.data.column_names import index_column_names, lookup_column, normalise_name
from msvi_core.data.combining.keys import (
    get_table_stem,
    is_unique_key,
    list_id_columns,
    list_time_columns,
)
from msvi_core.data.metadata import NamedTable, SourceMetadata, SourceReport
from msvi_core.data.parsing.cells import (
    NORMALISED_TEXT_DTYPE,
    TextCells,
    concatenate_cells,
    to_cells,
)
from msvi_core.data.reading import OPTIONS, NeedsChoice
from msvi_core.data.table import Table, build_frame
from msvi_core.data.text import affirms_topic, matches_topic, quote_values, remove_topic_words
from msvi_core.text import format_count

SOURCE_COLUMN = "source_table"
"""The column that names each row's table when each table numbers its own patients."""

OUTCOME_COLUMN = "table_outcome"
"""The column that names each row's table when the tables are named after outcomes."""

_MIN_SHARED_FRACTION = 0.75
_STACK_ROLES = ("stack", "stack_separate")


def stack_tables(tables: list[NamedTable], measurements: Collection[str] = ()) -> list[NamedTable]:
    """Replace each group of `tables` that have (nearly) the same columns by its stacked rows.

    `measurements` names the tables in which an id is expected to recur from file to file. For
    the others, `NeedsChoice` is raised if most ids recur and no `Reading.role` explains it.
    """
    groups: list[list[NamedTable]] = []
    for table in tables:
        group = next(
            (group for group in groups if _is_stackable(group[0], table, measurements)), None
        )
        if group is None:
            groups.append([table])
        else:
            group.append(table)
    for group in groups:
        is_confirmed = any(table.reading.role in _STACK_ROLES for table in group)
        if len(group) > 1 and not is_confirmed and group[0].name not in measurements:
            _check_distinct_patients(group)
    return [group[0] if len(group) == 1 else _stack_group(group) for group in groups]


def _is_stackable(first: NamedTable, second: NamedTable, measurements: Collection[str]) -> bool:
    roles = {first.reading.role, second.reading.role}
    if "join" in roles:
        return False
    is_declared = not roles.isdisjoint(_STACK_ROLES)
    if _measure_column_overlap(first, second) >= (0.5 if is_declared else _MIN_SHARED_FRACTION):
        return True
    is_same_kind = (first.name in measurements) == (second.name in measurements)
    has_join_id = bool(first.reading.join_id or second.reading.join_id)
    return is_same_kind and not has_join_id and _is_revised_export(first, second, is_declared)


def _measure_column_overlap(first: NamedTable, second: NamedTable) -> float:
    """Return the Jaccard index of the two tables' column names."""
    first_names, second_names = (set(map(normalise_name, t.frame)) for t in (first, second))
    return len(first_names & second_names) / len(first_names | second_names)


def _is_revised_export(first: NamedTable, second: NamedTable, is_declared: bool) -> bool:
    """Return whether two tables hold different records of one form that gained or lost columns.

    A join of such tables would drop the patients of one, or mix up patients who share an id.
    `is_declared` says that a `Reading.role` asks for stacking, so values are not compared.
    """
    narrow, wide = sorted(
        (Table.from_frame(table.frame) for table in (first, second)), key=lambda t: len(t.names)
    )
    id_names = list_id_columns(narrow)
    fields = [name for name in narrow.names if name not in id_names]
    shared = [name for name in fields if wide.has_column(name)]
    if len(shared) < max(2, len(fields) / 2) or not list_time_columns(narrow, shared):
        return False
    if is_declared:
        return True
    id_names = [name for name in id_names if wide.has_column(name)]
    id_names = [name for name in id_names if not matches_topic(name, "site")]
    matched_ids = [name for name in id_names if _has_shared_ids(narrow, wide, name)]
    if id_names and not matched_ids:
        return True
    if len(shared) < max(3, _MIN_SHARED_FRACTION * len(fields)):
        return False
    if any(is_unique_key(narrow, name) != is_unique_key(wide, name) for name in matched_ids):
        return False
    return not _has_shared_records(narrow, wide, [*matched_ids, *shared])


def _has_shared_records(first: Table, second: Table, names: list[str]) -> bool:
    """Return whether most of the smaller table's distinct rows in `names` occur in the other."""
    first_rows, second_rows = (
        pd.DataFrame(
            {n: table.get_text(n).to_strings().to_pandas() for n in names}
        ).drop_duplicates()
        for table in (first, second)
    )
    return len(first_rows.merge(second_rows)) > min(len(first_rows), len(second_rows)) / 2


def _check_distinct_patients(group: list[NamedTable]) -> None:
    """Raise `NeedsChoice` if a table may repeat the patients of an earlier one."""
    views = [Table.from_frame(table.frame) for table in group]
    id_names = [n for n in list_id_columns(views[0]) if all(v.has_column(n) for v in views)]
    id_names = [name for name in id_names if not matches_topic(name, "site")]
    for index, (table, view) in enumerate(zip(group, views, strict=True)):
        for earlier, earlier_view in zip(group[:index], views, strict=False):
            is_revised = _measure_column_overlap(earlier, table) < _MIN_SHARED_FRACTION
            if table.frame.equals(earlier.frame):
                cause = "the same rows"
            elif id_names and all(_has_shared_ids(earlier_view, view, n) for n in id_names):
                cause = f'mostly the same ids in "{id_names[0]}"'
            elif is_revised and not id_names:
                cause = "no shared id column"
            else:
                continue
            columns = "similar columns" if is_revised else "the same columns"
            message = f'"{earlier.name}" and "{table.name}" have {columns} and {cause}.'
            is_same_input = table.is_optional and table.file_name == earlier.file_name
            roles = [*_STACK_ROLES, "main" if is_same_input else "skip"]
            options = {role: OPTIONS["role"][role] for role in roles}
            if "main" in options:
                options["main"] = f'Read only "{group[0].name}"'
            else:
                options |= {"join": OPTIONS["role"]["join"]}
            raise NeedsChoice(
                f"{message} Choose whether they hold the same patients, different patients, or a"
                " copy that should not be used (role).",
                "role",
                options,
            ).with_source(table.file_name, table.reading.sheet)


def _has_shared_ids(first: Table, second: Table, name: str) -> bool:
    first_ids, second_ids = first.get_text(name).values, second.get_text(name).values
    shared_count = pc.is_in(second_ids, first_ids).true_count
    return bool(shared_count > min(len(first_ids), len(second_ids)) / 2)


def _stack_group(group: list[NamedTable]) -> NamedTable:
    for table in group:
        check_formats_resolved(table)
    is_separate = any(table.reading.role == "stack_separate" for table in group)
    frames = [_prefix_ids(table) if is_separate else table.frame for table in group]
    if outcomes := _list_named_outcomes(group):
        frames = [f.assign(**{OUTCOME_COLUMN: o}) for f, o in zip(frames, outcomes, strict=True)]
    metadata = SourceMetadata.from_frame(group[0].frame)
    row_number = int(frames[0].index[-1]) + (metadata.first_row or 0)
    notes = [f"{quote_values([t.name for t in group], 12)} were stacked."]
    for table in group[1:]:
        table_metadata = SourceMetadata.from_frame(table.frame)
        metadata = metadata.merge_with(table_metadata, table.name, {n: n for n in table.frame})
        shift = row_number + 1 - (table_metadata.first_row or 0)
        notes.append(f'Row numbers of "{table.name}" are raised by {shift:,} in messages.')
        row_number += int(table.frame.index[-1]) + 1
    stacked = concatenate_frames(frames)
    for table, frame in zip(group, frames, strict=True):
        name_index = index_column_names(frame)
        if absent := [name for name in stacked if lookup_column(name, name_index) is None]:
            count = format_count(len(absent), "column")
            notes.append(f'"{table.name}" lacks {count}, left blank: {quote_values(absent)}.')
    if is_separate:
        notes.append(f'Ids were prefixed with their table, which "{SOURCE_COLUMN}" also names.')
    if outcomes:
        notes.append(f'The names of the tables are outcomes, which "{OUTCOME_COLUMN}" holds.')
    reports = [SourceReport(table.name, "stack", len(table.frame)) for table in group]
    reading = next((t.reading for t in group if t.reading.role == "main"), group[0].reading)
    return group[0]._replace(
        frame=metadata.add_records(notes, sources=reports).attach_to(stacked),
        reading=reading,
        is_optional=all(table.is_optional for table in group),
    )


def _list_named_outcomes(group: list[NamedTable]) -> list[str]:
    """Return the tables' names if they separate the dead from the survivors; else nothing."""
    names = [table.reading.sheet or get_table_stem(table.name) for table in group]
    topics = ("death", "alive", "discharge", "transfer_out")
    is_outcome = all(
        matches_topic(name, *topics) and not remove_topic_words(name, *topics, "person", "filler")
        for name in names
    )
    is_new = all(OUTCOME_COLUMN not in table.frame for table in group)
    is_mixed = len({affirms_topic(name, "death") for name in names}) == 2
    return names if is_outcome and is_new and is_mixed else []


def check_formats_resolved(table: NamedTable) -> None:
    """Raise any open choice of decimal mark or date order while its file is still known."""
    view = Table.from_frame(table.frame)
    for name, dtype in table.frame.dtypes.items():
        if dtype == NORMALISED_TEXT_DTYPE and (ambiguity := view.get_column(name).ambiguity):
            raise ambiguity.with_source(table.file_name, table.reading.sheet)


def _prefix_ids(table: NamedTable) -> pd.DataFrame:
    view, prefix = Table.from_frame(table.frame), get_table_stem(table.name)
    columns = {
        name: pd.arrays.ArrowStringArray(
            pc.binary_join_element_wise(prefix, view.get_text(name).to_strings(), ":")
        )
        for name in list_id_columns(view)
    }
    return table.frame.assign(**columns, **{SOURCE_COLUMN: prefix})


def concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate rows, matching columns in any spelling. Each index continues the one before."""
    names = list(frames[0])
    for frame in frames[1:]:
        name_index = index_column_names(names)
        names += [name for name in frame if lookup_column(name, name_index) is None]
    limits.check_shape(sum(map(len, frames)), len(names))
    name_index = index_column_names(names)
    columns = [{lookup_column(n, name_index): series for n, series in f.items()} for f in frames]
    lengths = [len(frame) for frame in frames]
    arrays = {name: _concatenate_series([c.get(name) for c in columns], lengths) for name in names}
    starts = np.cumsum([0, *(frame.index[-1] + 1 for frame in frames[:-1])])
    indices = [frame.index.to_numpy() + start for frame, start in zip(frames, starts, strict=True)]
    return build_frame(arrays, pd.Index(np.concatenate(indices)))


def _concatenate_series(parts: list[pd.Series | None], lengths: list[int]) -> Any:
    """Concatenate one column of several tables; a part that is None is missing throughout."""
    filled = [part if part is not None and part.notna().any() else None for part in parts]
    template = next((part for part in (*filled, *parts) if part is not None), pd.Series())
    series = [
        pd.Series(template.array.take(np.full(length, -1), allow_fill=True))
        if part is None
        else part
        for part, length in zip(filled, lengths, strict=True)
    ]
    if all(part.dtype == template.dtype for part in series):
        return pd.concat(series, ignore_index=True).array
    if all(isinstance(part.dtype, pd.CategoricalDtype) for part in series):
        is_ordered = all(part.cat.ordered for part in series)
        combined = union_categoricals(series, ignore_order=True)
        return combined.as_ordered() if is_ordered else combined
    cells = concatenate_cells([to_cells(part) for part in series])
    if not isinstance(cells, TextCells):
        return cells
    strings = cells.to_strings().cast(NORMALISED_TEXT_DTYPE.pyarrow_dtype)
    return pd.arrays.ArrowExtensionArray(strings)
