"""Provenance of a DataFrame: notes, labels and row numbering, but nothing that decides a value."""

from typing import NamedTuple

import pandas as pd

from msvi_core.data.reading import ColumnType, Reading, Role
from msvi_core.schema import Schema

_ATTRS_KEY = "msvi"


class Problem(NamedTuple):
    """A row, id or column that was skipped or read in an unusual way."""

    patient: str | None
    row: int | None
    column: str | None
    problem: str
    action: str


class SourceReport(NamedTuple):
    """How one table contributed to a combined table.

    Attributes
    ----------
    name : str
        The file, sheet or archive member.
    role : str
        A value of `Reading.role`.
    row_count : int
        Its number of rows.
    key : str or None
        The column by which it was joined.
    unmatched_row_count : int
        Its rows whose id is not in the main table.
    unmatched_main_row_count : int
        Rows of the main table whose id is not in it.
    """

    name: str
    role: Role
    row_count: int
    key: str | None = None
    unmatched_row_count: int = 0
    unmatched_main_row_count: int = 0


class SourceMetadata(Schema):
    """What reading recorded about a DataFrame.

    It is stored in `DataFrame.attrs`, which pandas drops in a merge. Decimal marks, date orders
    and measurements are therefore resolved in the cells themselves.
    """

    first_row: int | None = None
    """The spreadsheet row number of index 0."""

    types: dict[str, ColumnType] = {}  # noqa: RUF012
    labels: dict[str, str] = {}  # noqa: RUF012
    units: dict[str, str] = {}  # noqa: RUF012
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    sources: tuple[SourceReport, ...] = ()

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "SourceMetadata":
        """Return the metadata attached to `frame`, or empty metadata."""
        return cls.model_validate_json(frame.attrs.get(_ATTRS_KEY, "{}"))

    def attach_to(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a shallow copy of `frame` that carries this metadata."""
        frame = frame.copy(deep=False)
        # One string, because pandas deep-copies attrs in every operation.
        frame.attrs = {_ATTRS_KEY: self.model_dump_json()}
        return frame

    def merge_with(
        self, other: "SourceMetadata", source_name: str, new_names: dict[str, str]
    ) -> "SourceMetadata":
        """Return this metadata extended by `other`, that of the table called `source_name`.

        `new_names` maps each column taken from that table to its name in the combined table.
        """
        per_column = {
            field: {new_names[c]: v for c, v in getattr(other, field).items() if c in new_names}
            | getattr(self, field)
            for field in ("types", "labels", "units")
        }
        problems = [p._replace(problem=f"{source_name}: {p.problem}") for p in other.problems]
        return self.replace(
            notes=[*self.notes, *(f"{source_name}: {note}" for note in other.notes)],
            problems=[*self.problems, *problems],
            **per_column,
        )

    def add_records(
        self,
        notes: list[str] | None = None,
        problems: list[Problem] | None = None,
        sources: list[SourceReport] | None = None,
    ) -> "SourceMetadata":
        """Return this metadata with the given records appended."""
        return self.replace(
            notes=[*self.notes, *(notes or ())],
            problems=[*self.problems, *(problems or ())],
            sources=[*self.sources, *(sources or ())],
        )


class NamedTable(NamedTuple):
    """One table of a file, before it is combined with others.

    Attributes
    ----------
    name : str
        The name of the sheet or archive member, or else of the file.
    file_name : str
        The file that holds it.
    frame : DataFrame
        Its typed columns.
    reading : Reading
        The options of that file.
    is_optional : bool
        Whether it is one of several tables in the file, and may be left unused with a note.
    """

    name: str
    file_name: str
    frame: pd.DataFrame
    reading: Reading
    is_optional: bool = False
