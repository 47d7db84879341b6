"""Many-to-one joins by id that report every unmatched id and remove no row."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data import limits
from msvi_core.data.metadata import Problem, SourceMetadata, SourceReport
from msvi_core.data.parsing.cells import (
    Ints,
    Mask,
    TextCells,
    expand_codes,
    take_cells,
    to_text_cells,
)
from msvi_core.data.parsing.column import is_id_name
from msvi_core.data.patient_ids import find_duplicate_rows, match_ids, read_ids
from msvi_core.data.reading import Role
from msvi_core.data.table import Table
from msvi_core.data.text import quote_values
from msvi_core.errors import DataError
from msvi_core.text import format_count


class JoinKey(NamedTuple):
    """The id columns of a join: one in the `main` table and one in the `other`."""

    main: str
    other: str


class JoinNames(NamedTuple):
    """What messages call the two tables, and the `suffix` of a column whose name is taken."""

    main: str
    other: str
    suffix: str


class IdMatch(NamedTuple):
    """The ids of two tables; `indices` gives each main id's index among the other's, or -1."""

    key: JoinKey
    main_ids: TextCells
    other_ids: TextCells
    indices: Ints

    @property
    def unused_mask(self) -> Mask:
        """The other table's ids that are not in the main table."""
        return ~np.isin(np.arange(len(self.other_ids.values)), self.indices)


SECOND_FILE = JoinNames("the first file", "the second file", "second file")


def join_variables(
    table: pd.DataFrame, second: pd.DataFrame, id: str, second_id: str | None = None
) -> pd.DataFrame:
    """Add the columns of a table that has one row per patient.

    Parameters
    ----------
    table : DataFrame
        The main table, in any layout.
    second : DataFrame
        The table of further variables.
    id : str
        The patient id column of `table`.
    second_id : str, optional
        That of `second`, if its name differs.

    Returns
    -------
    DataFrame
        All rows of `table`. A column whose name is taken gets the suffix "(second file)". Ids
        that are in only one table are listed in `reading_notes` and `Cohort.problems`.
    """
    return join_tables(table, second, JoinKey(id, second_id or id), SECOND_FILE, "variables")


def join_tables(
    main_frame: pd.DataFrame, other_frame: pd.DataFrame, key: JoinKey, names: JoinNames, role: Role
) -> pd.DataFrame:
    """Return `main_frame` with the columns of `other_frame`, in which ``key.other`` is unique.

    With the `role` "join", a column that both tables have is kept once if its values agree.
    """
    main, other = Table.from_frame(main_frame), Table.from_frame(other_frame)
    match = match_table_ids(main, other, key, names)
    ids = match.other_ids
    unique_rows = np.flatnonzero((ids.codes >= 0) & ~find_duplicate_rows(other, ids))
    if (is_repeated := np.bincount(ids.codes[unique_rows]) > 1).any():
        raise DataError(
            f'In {names.other}, column "{match.key.other}" repeats'
            f" {quote_values(ids.get_examples(is_repeated))}. It needs one row per id; values that"
            " change over time belong in the main table or in a table of timed measurements."
        )
    row_by_id = unique_rows[np.argsort(ids.codes[unique_rows])]
    other_rows = expand_codes(expand_codes(row_by_id, match.indices, -1), match.main_ids.codes, -1)
    added: dict[str, Any] = {}
    new_names, warnings = {}, []
    for name, (_, series) in zip(other.names, other_frame.items(), strict=False):
        if name == match.key.other:
            continue
        if role == "join" and main.has_column(name):
            conflict_count, gap_count = _compare_columns(main, other, name, other_rows)
            if not conflict_count and not gap_count:
                continue
            if is_id_name(name) and 0 < conflict_count < (other_rows >= 0).sum() / 2:
                warnings.append(
                    f'"{name}" differs between {names.main} and {names.other} in'
                    f" {format_count(conflict_count, 'joined row')}."
                )
        new_names[name] = get_joined_name(main, name, names.suffix)
        added[new_names[name]] = series.array.take(other_rows, allow_fill=True)
    problems = [Problem(None, None, key.main, text, "kept") for text in warnings]
    metadata = main.metadata.merge_with(other.metadata, names.other, new_names)
    metadata = report_join(metadata, match, names, role).add_records(warnings, problems)
    columns = pd.DataFrame(added, index=main_frame.index)
    return metadata.attach_to(pd.concat([main_frame, columns], axis=1))


def match_table_ids(main: Table, other: Table, key: JoinKey, names: JoinNames) -> IdMatch:
    """Match the ids in the columns of `key`; raise `DataError` if the tables share none."""
    key = JoinKey(main.resolve_name(key.main), other.resolve_name(key.other))
    main_ids, other_ids = read_ids(main, key.main), read_ids(other, key.other)
    if len(main_ids.values) < (main_ids.codes >= 0).sum():
        main_ids = read_ids(main, key.main, any_case=True)
    indices = match_ids(main_ids, other_ids)
    if (indices < 0).all():
        raise DataError(
            f'No id is in both files: "{key.main}" holds'
            f' {quote_values(main_ids.values[:2].to_pylist())}, and "{key.other}" in {names.other}'
            f" holds {quote_values(other_ids.values[:2].to_pylist())}. Choose the same id in both."
        )
    return IdMatch(key, main_ids, other_ids, indices)


def report_join(
    metadata: SourceMetadata, match: IdMatch, names: JoinNames, role: Role
) -> SourceMetadata:
    """Return `metadata` with the notes, problems and `SourceReport` of a join."""
    main_ids, other_ids, is_matched = match.main_ids, match.other_ids, match.indices >= 0
    notes, problems = [], []
    if role != "variables":
        notes.append(
            f'{names.other} was joined by "{match.key.main}":'
            f" {format_count(int(is_matched.sum()), 'id')} matched."
        )
    matched_ids = other_ids.values.take(match.indices[is_matched])
    if not matched_ids.equals(main_ids.values.filter(is_matched)):
        notes.append("Ids were matched whatever their case and leading zeros.")
    for ids, mask, name, action in (
        (main_ids, ~is_matched, names.main, "variables left blank"),
        (other_ids, match.unused_mask, names.other, f"row of {names.other} not used"),
    ):
        if count := int(mask.sum()):
            absent = f", not in {names.other}" if ids is main_ids and role != "variables" else ""
            listed = ids.values.filter(mask)[: limits.MAX_LISTED_ROWS].to_pylist()
            examples = f": {quote_values(listed)}" if role == "variables" and count <= 5 else ""
            notes.append(f"{format_count(count, 'id')} only in {name}{absent}{examples}.")
            message = f"The id is only in {name}{absent}."
            problems += [Problem(value, None, match.key.main, message, action) for value in listed]
    if role != "variables" and (count := int((main_ids.codes < 0).sum())):
        rows = format_count(count, "row")
        notes.append(f'{rows} without "{match.key.main}" got nothing from {names.other}.')
    if blank_count := int((other_ids.codes < 0).sum()):
        rows = format_count(blank_count, "row")
        notes.append(f'{names.other}: {rows} without "{match.key.other}" could not be used.')
        problems.append(Problem(None, None, match.key.other, notes[-1], "rows skipped"))
    report = SourceReport(
        names.other,
        role,
        len(other_ids.codes),
        match.key.main,
        blank_count + int(other_ids.counts[match.unused_mask].sum()),
        len(main_ids.codes) - int(main_ids.counts[is_matched].sum()),
    )
    return metadata.add_records(notes, problems, [report])


def _compare_columns(main: Table, other: Table, name: str, other_rows: Ints) -> tuple[int, int]:
    """Count the joined rows where column `name` differs, and where only `other` has a value."""
    main_text = to_text_cells(main.get_cells(main.resolve_name(name)))
    other_text = to_text_cells(take_cells(other.get_cells(name), other_rows))
    translated = expand_codes(match_ids(other_text, main_text), other_text.codes, -1)
    has_other, has_main = other_text.codes >= 0, main_text.codes >= 0
    conflicts = has_other & has_main & (translated != main_text.codes)
    return int(conflicts.sum()), int((has_other & ~has_main).sum())


def get_joined_name(main: Table, name: str, suffix: str = SECOND_FILE.suffix) -> str:
    """Return `name`, followed by `suffix` in brackets as often as `main` has such a column."""
    while main.has_column(name):
        name = f"{name} ({suffix})"
    return name
