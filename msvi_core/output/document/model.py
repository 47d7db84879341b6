"""The blocks of a document. They hold plain text and numbers; each renderer escapes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from msvi_core.output.formatting import format_estimate, format_number, format_p_value

if TYPE_CHECKING:
    import plotly.graph_objects as go

ColumnKind = Literal["text", "statistic", "count", "number", "fraction", "p_value"]
"""How values are formatted and aligned. A 'statistic' is preformatted, such as '13 (7 to 19)'."""

_FORMATTERS: dict[ColumnKind, Callable[[float], str]] = {
    "text": str,
    "statistic": str,
    "count": "{:,.0f}".format,
    "number": format_number,
    "fraction": "{:.0%}".format,
    "p_value": format_p_value,
}


class Interval(NamedTuple):
    """The lower and upper limits of a column's values, with their coverage `level`."""

    low: pd.Series
    high: pd.Series
    level: float


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table.

    Attributes
    ----------
    heading : str
    values : Series
        One value per row, by position; missing values give empty cells.
    kind : ColumnKind
    interval : Interval, optional
        Printed beside each value, or as two more columns in a spreadsheet.
    is_detail : bool
        Whether the column is omitted from printed tables, which must fit the page.
    hides_repeats : bool
        Whether a printed cell is left empty if it, and each cell before it, repeats the row above.
    """

    heading: str
    values: pd.Series
    kind: ColumnKind = "text"
    interval: Interval | None = None
    is_detail: bool = False
    hides_repeats: bool = False

    @property
    def printed_heading(self) -> str:
        """The heading of the column that `format_cells` fills."""
        return (
            f"{self.heading} ({self.interval.level:.0%}\N{NBSP}CI)"
            if self.interval
            else self.heading
        )

    @property
    def is_empty(self) -> bool:
        """Whether the column has rows, but no value in any."""
        return len(self.values) > 0 and all(pd.isna(value) or value == "" for value in self.values)

    def format_cells(self) -> list[str]:
        """Return each value as text, with its interval."""
        if self.interval is None:
            formatter = _FORMATTERS[self.kind]
            return ["" if pd.isna(value) else formatter(value) for value in self.values]
        rows = np.column_stack([self.values, self.interval.low, self.interval.high]).astype(float)
        return ["" if np.isnan(row[0]) else format_estimate(*row) for row in rows]

    def split_interval(self) -> list[Self]:
        """Return this column, followed by a column for each limit of its interval."""
        if self.interval is None:
            return [self]
        low, high, level = self.interval
        return [
            replace(self, interval=None),
            replace(self, heading=f"{self.heading}, {level:.0%} low", values=low, interval=None),
            replace(self, heading=f"{self.heading}, {level:.0%} high", values=high, interval=None),
        ]


@dataclass(frozen=True, eq=False)
class Table:
    """A captioned table.

    Attributes
    ----------
    name : str
        A short name, used for the table's worksheet.
    caption : str
    columns : sequence of Column
    note : str
        A footnote.
    muted_rows : sequence of bool
        Which rows are printed in grey; empty for none.
    is_grouped : bool
        Whether consecutive rows with the same first cell form a group, which a printed table
        heads with that cell.
    """

    name: str
    caption: str
    columns: Sequence[Column]
    note: str = ""
    muted_rows: Sequence[bool] = ()
    is_grouped: bool = False

    @classmethod
    def from_frame(cls, name: str, caption: str, frame: pd.DataFrame, note: str = "") -> Self:
        """Wrap `frame`, whose column labels are headings and whose dtypes give the kinds."""
        kinds: dict[str, ColumnKind] = {"i": "count", "u": "count", "f": "number"}
        columns = [
            Column(str(heading), values, kinds.get(values.dtype.kind, "text"))
            for heading, values in frame.items()
        ]
        return cls(name, caption, columns, note)

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @property
    def printed_columns(self) -> list[Column]:
        """The columns of a printed table, without empty ones or the one that heads groups."""
        columns = self.columns[1:] if self.is_grouped else self.columns
        return [column for column in columns if not (column.is_detail or column.is_empty)]

    def iter_printed_rows(self) -> Iterator["PrintedRow"]:
        """Yield each row as text, with a heading row at the start of each group."""
        cells = zip(*(column.format_cells() for column in self.printed_columns), strict=True)
        groups = self.columns[0].format_cells() if self.is_grouped else [""] * len(self)
        muted_rows = list(self.muted_rows) or [False] * len(self)
        hides_repeats = [column.hides_repeats for column in self.printed_columns]
        previous_group, previous_row = "", [""] * len(hides_repeats)
        for row, group, is_muted in zip(cells, groups, muted_rows, strict=True):
            if group and group != previous_group:
                yield PrintedRow((group,), "heading")
                previous_row = [""] * len(row)
            texts, is_repeat = [], True
            for text, above, hides in zip(row, previous_row, hides_repeats, strict=True):
                is_repeat = is_repeat and hides and text == above
                texts.append("" if is_repeat else text)
            yield PrintedRow(tuple(texts), "muted" if is_muted else "plain", bool(group))
            previous_group, previous_row = group, list(row)

    def to_frame(self) -> pd.DataFrame:
        """Return every column under its heading, with numbers unformatted."""
        columns = [part for column in self.columns for part in column.split_interval()]
        values = [column.values.reset_index(drop=True).rename(column.heading) for column in columns]
        return pd.concat(values, axis=1)


class PrintedRow(NamedTuple):
    """One row of text. A heading row has one cell, which spans the table."""

    cells: tuple[str, ...]
    style: Literal["plain", "muted", "heading"]
    is_indented: bool = False


@dataclass(frozen=True)
class Paragraph:
    """Running text, a footnote or a warning."""

    text: str
    style: Literal["body", "note", "warning"] = "body"


@dataclass(frozen=True)
class BulletList:
    """An unordered list of sentences."""

    items: Sequence[str]


@dataclass(frozen=True, eq=False)
class Figure:
    """An interactive chart. Only the HTML renderer calls `plot`, so only it imports Plotly."""

    plot: Callable[[], "go.Figure"]


class FlowStep(NamedTuple):
    """One box of a flow chart, with the exclusions that come between it and the next box."""

    label: str
    patient_count: int
    exclusions: Sequence[tuple[str, int]] = ()


@dataclass(frozen=True)
class FlowChart:
    """A STROBE flow chart: the steps from the files to the analysis, and the final outcomes."""

    caption: str
    steps: Sequence[FlowStep]
    outcomes: Sequence[tuple[str, int]]

    def to_table(self) -> Table:
        """Return the same counts as a table, one row per box and exclusion."""
        rows: list[tuple[str, int]] = []
        for step in self.steps:
            rows.append((step.label, step.patient_count))
            rows += [(f"… excluded: {reason}", count) for reason, count in step.exclusions]
        rows += [(f"… {outcome}", count) for outcome, count in self.outcomes]
        frame = pd.DataFrame(rows, columns=["Patients", "Count"])
        return Table.from_frame("Patients", self.caption, frame)


Block = Paragraph | BulletList | Table | Figure | FlowChart


@dataclass(frozen=True, eq=False)
class Section:
    """A titled run of blocks; in the report, `colour` underlines the title."""

    title: str
    blocks: Sequence[Block]
    colour: str | None = None
    starts_page: bool = False


@dataclass(frozen=True, eq=False)
class Document:
    """A title, a line that says what produced the document, and its sections."""

    title: str
    provenance: str
    sections: Sequence[Section] = field(default_factory=list)
