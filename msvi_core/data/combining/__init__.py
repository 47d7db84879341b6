"""Combination of several tables into one: stacking, joins, measurements and dictionaries."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from msvi_core.data.combining.dictionary import apply_dictionary, is_dictionary
from msvi_core.data.combining.keys import (
    find_join_key,
    get_table_stem,
    list_id_columns,
    list_time_columns,
)
from msvi_core.data.combining.measurement_columns import join_measurements, read_test_labels
from msvi_core.data.combining.measurement_layout import MeasurementLayout, detect_measurement_layout
from msvi_core.data.combining.stack import check_formats_resolved, concatenate_frames, stack_tables
from msvi_core.data.join import JoinKey, JoinNames, join_tables, match_table_ids
from msvi_core.data.metadata import NamedTable, Problem, SourceMetadata, SourceReport
from msvi_core.data.parsing.cells import expand_codes
from msvi_core.data.reading import OPTIONS, NeedsChoice
from msvi_core.data.table import Table
from msvi_core.data.text import matches_topic
from msvi_core.errors import DataError
from msvi_core.text import format_count


def combine_tables(tables: Sequence[NamedTable]) -> pd.DataFrame:
    """Combine `tables` into one DataFrame with the rows of the main table.

    Raises `NeedsChoice` for a file that cannot be linked to the others. A sheet or archive member
    that cannot be linked is left unused, with a note.
    """
    skipped = [table for table in tables if table.reading.role == "skip"]
    used = _rename_duplicates([table for table in tables if table.reading.role != "skip"])
    if not used:
        raise DataError('Every file has the role "skip". Use at least one.')
    if len(tables) == 1:
        return used[0].frame
    all_columns = [name for table in used for name in table.frame]
    dictionaries = [table for table in used if len(used) > 1 and is_dictionary(table, all_columns)]
    used = _exclude_tables(used, dictionaries)
    for table in used:
        if len(used) > 1 and not table.is_optional:
            check_formats_resolved(table)
    layouts = _detect_layouts(used)
    used = stack_tables(used, layouts)
    measurements = [table for table in used if table.name in layouts]
    pending = _exclude_tables(used, measurements)
    main = _select_main_table(pending)
    frame, pending = _join_reachable(main, _exclude_tables(pending, [main]))
    for table in measurements:
        frame, label_tables = _add_measurements(frame, main, table, layouts[table.name], pending)
        pending = _exclude_tables(pending, label_tables)
    for table in dictionaries:
        frame = apply_dictionary(frame, table)
    for table in pending:
        frame = _report_unlinked(frame, main, table)
    metadata = SourceMetadata.from_frame(frame)
    reports = [SourceReport(table.name, "skip", len(table.frame)) for table in skipped]
    if all(report.name != main.name for report in metadata.sources):
        metadata = metadata.replace(
            notes=[f"{main.name} is the main table.", *metadata.notes],
            sources=[SourceReport(main.name, "main", len(main.frame)), *metadata.sources],
        )
    return metadata.add_records(sources=reports).attach_to(frame)


def _rename_duplicates(tables: list[NamedTable]) -> list[NamedTable]:
    """Qualify repeated table names, such as "Sheet1" in two workbooks, by file and position."""
    names = [table.name for table in tables]
    names = [
        f"{t.name} in {t.file_name}"
        if names.count(t.name) > 1 and t.name != t.file_name
        else t.name
        for t in tables
    ]
    return [
        table._replace(name=f"{name} ({number})" if names.count(name) > 1 else name)
        for number, (table, name) in enumerate(zip(tables, names, strict=True), 1)
    ]


def _exclude_tables(tables: list[NamedTable], excluded: list[NamedTable]) -> list[NamedTable]:
    names = {table.name for table in excluded}
    return [table for table in tables if table.name not in names]


def _detect_layouts(tables: list[NamedTable]) -> dict[str, MeasurementLayout]:
    """Return the layouts of the `tables` of measurements by name, leaving one to be the main."""
    layouts = {t.name: layout for t in tables if (layout := detect_measurement_layout(t))}
    others = [table for table in tables if table.name not in layouts]
    if not any(list_time_columns(Table.from_frame(table.frame)) for table in others):
        # Nothing else has times, so rows of one time and several values are the main table.
        declared = {table.name for table in tables if table.reading.role == "measurements"}
        long = {n: layout for n, layout in layouts.items() if layout.test or n in declared}
        return long if len(long) < len(tables) else {n: layouts[n] for n in declared}
    return layouts


def _select_main_table(tables: list[NamedTable]) -> NamedTable:
    """Return the table of states and times, to which the most others join many-to-one."""
    candidates = [table for table in tables if table.reading.role == "main"]
    candidates = candidates or [table for table in tables if table.reading.role != "join"]
    if not candidates:
        raise DataError('No file is left to be the main table. Give one the role "main".')
    if len(candidates) == 1:
        return candidates[0]
    views = {table.name: Table.from_frame(table.frame) for table in tables}
    links = {
        source.name: {
            target.name
            for target in _exclude_tables(tables, [source])
            if find_join_key(
                views[source.name], views[target.name], target.name, target.reading, unique=True
            )
        }
        for source in tables
    }
    min_size = max(table.frame.size for table in candidates) / 2

    def score_table(table: NamedTable) -> tuple[int, ...]:
        reached = {table.name}
        for _ in tables:
            reached = reached.union(*(links[name] for name in reached))
        view = views[table.name]
        time_count = len(list_time_columns(view))
        has_states = any(matches_topic(name, "state") for name in view.names)
        reaches_all = len(reached) == len(tables)
        # Among unrelated sheets the first large one wins, as in `read_table`.
        tie_breakers = (time_count, len(table.frame)) if len(reached) > 1 else ()
        return (
            bool(time_count),
            reaches_all,
            has_states and not reaches_all and any(links.values()),
            len(reached),
            *tie_breakers,
            table.frame.size >= min_size,
        )

    return max(candidates, key=score_table)


def _join_reachable(
    main: NamedTable, tables: list[NamedTable]
) -> tuple[pd.DataFrame, list[NamedTable]]:
    """Join `tables` to `main`, directly or through each other; return the rest too."""
    frame = main.frame
    # Admissions come before patients, so that an appended admission gets its patient's columns.
    pending = sorted(tables, key=lambda table: (-len(table.frame), table.name))
    while True:
        view = Table.from_frame(frame)
        for table in pending:
            other = Table.from_frame(table.frame)
            if key := find_join_key(view, other, table.name, table.reading, unique=True):
                names = _get_join_names(main, table)
                if _is_episode_table(other) and list_time_columns(view):
                    frame = _append_unmatched_ids(frame, table, key, names)
                frame = join_tables(frame, table.frame, key, names, "join")
                pending = _exclude_tables(pending, [table])
                break
        else:
            return frame, pending


def _get_join_names(main: NamedTable, table: NamedTable) -> JoinNames:
    return JoinNames(main.name, table.name, get_table_stem(table.name))


def _is_episode_table(table: Table) -> bool:
    """Return whether `table` has dates of admission and of discharge."""
    dates = [name for name in table.names if table.get_column(name).kind == "date"]
    return any(matches_topic(name, "entry") for name in dates) and any(
        matches_topic(name, "discharge") for name in dates
    )


def _append_unmatched_ids(
    frame: pd.DataFrame, table: NamedTable, key: JoinKey, names: JoinNames
) -> pd.DataFrame:
    """Give each admission of `table` that `frame` lacks a row, so that the cohort counts it."""
    main, other = Table.from_frame(frame), Table.from_frame(table.frame)
    match = match_table_ids(main, other, key, names)
    rows = np.flatnonzero(expand_codes(match.unused_mask, match.other_ids.codes, False))
    if not len(rows):
        return frame
    rows = rows[np.unique(match.other_ids.codes[rows], return_index=True)[1]]
    shared = {
        main.resolve_name(name): name
        for name in other.names
        if main.has_column(name) and name in list_id_columns(other)
    }
    columns = {
        main_name: table.frame[name].array.take(rows)
        for main_name, name in (shared | {match.key.main: match.key.other}).items()
    }
    note = (
        f"{format_count(len(rows), 'id')} only in {table.name}: each was added as a row in which"
        f" the columns of {names.main} are blank."
    )
    problem = Problem(None, None, match.key.main, note, "rows added")
    metadata = main.metadata.add_records([note], [problem])
    return metadata.attach_to(concatenate_frames([frame, pd.DataFrame(columns)]))


def _add_measurements(
    frame: pd.DataFrame,
    main: NamedTable,
    table: NamedTable,
    layout: MeasurementLayout,
    pending: list[NamedTable],
) -> tuple[pd.DataFrame, list[NamedTable]]:
    """Join the measurements in `table`; also return the `pending` tables that name its tests."""
    view = Table.from_frame(table.frame)
    ids = view.drop_columns([*layout.times, *layout.values, *filter(None, [layout.test])])
    key = find_join_key(Table.from_frame(frame), ids, table.name, table.reading, unique=False)
    if key is None:
        return _report_unlinked(frame, main, table), []
    labels, label_tables = {}, []
    if layout.test:
        labels = read_test_labels(view, layout.test)
        for other in pending:
            if other_labels := read_test_labels(Table.from_frame(other.frame), layout.test):
                labels |= other_labels
                label_tables.append(other)
    names = _get_join_names(main, table)
    frame = join_measurements(frame, table, view, layout, key, names, labels)
    reports = [SourceReport(t.name, "dictionary", len(t.frame), layout.test) for t in label_tables]
    metadata = SourceMetadata.from_frame(frame).add_records(sources=reports)
    return metadata.attach_to(frame), label_tables


def _report_unlinked(frame: pd.DataFrame, main: NamedTable, table: NamedTable) -> pd.DataFrame:
    """Note on `frame` that the optional `table` is unused, or raise `NeedsChoice`."""
    view = Table.from_frame(table.frame)
    key = find_join_key(Table.from_frame(frame), view, table.name, table.reading, unique=False)
    if key:
        cause = f'"{table.name}" has several rows per "{key.other}" and no timed measurements'
    else:
        cause = f'"{table.name}" has no column that clearly holds the ids of "{main.name}"'
    if table.is_optional:
        note = f"{cause}, so it was not used."
        is_large = key or table.frame.size >= main.frame.size / 2
        problems = [Problem(None, None, None, note, "sheet not read")] if is_large else []
        report = SourceReport(table.name, "skip", len(table.frame))
        return (
            SourceMetadata.from_frame(frame)
            .add_records([note], problems, [report])
            .attach_to(frame)
        )
    if key:
        options = {role: OPTIONS["role"][role] for role in ("skip", "main", "measurements")}
        message = f'{cause}, so it cannot be joined to "{main.name}". Choose how to use it (role).'
        raise NeedsChoice(message, "role", options).with_source(
            table.file_name, table.reading.sheet
        )
    has_join_id = table.reading.join_id and view.has_column(table.reading.join_id)
    field, names = ("main_id", list(frame)) if has_join_id else ("join_id", view.names)
    raise NeedsChoice(
        f"{cause}. Choose the id column of {main.name if has_join_id else table.name} ({field}), or"
        " leave the file out.",
        field,
        {name: name for name in names},
    ).with_source(table.file_name, table.reading.sheet)
