"""Options for reading one file. Each is detected from the file unless given."""

from typing import Literal, Self

from pydantic import Field, field_validator

from msvi_core.errors import DataError
from msvi_core.schema import Schema

ColumnType = Literal["number", "category", "date", "text"]
Decimal = Literal[".", ","]
DateOrder = Literal["day_first", "month_first", "year_first"]
Role = Literal[
    "main", "stack", "stack_separate", "join", "variables", "measurements", "dictionary", "skip"
]

OPTIONS: dict[str, dict[str, str]] = {
    "encoding": {
        "utf-8": "Unicode (UTF-8)",
        "utf-16": "Unicode (UTF-16)",
        "cp1252": "Western European",
        "cp1250": "Central European",
        "cp1251": "Cyrillic",
        "cp1253": "Greek",
        "cp1254": "Turkish",
        "cp1256": "Arabic and Persian",
        "gb18030": "Chinese",
        "cp932": "Japanese",
        "cp949": "Korean",
    },
    "separator": {",": "Comma", ";": "Semicolon", "\t": "Tab", "|": "Bar", " ": "Space"},
    "decimal": {".": "Point (1,234.5)", ",": "Comma (1.234,5)"},
    "date_order": {
        "day_first": "Day first (31/01/2024)",
        "month_first": "Month first (01/31/2024)",
        "year_first": "Year first (24/01/31)",
    },
    "role": {
        "main": "Main table (states and times)",
        "stack": "More rows; an id is the same patient in each table",
        "stack_separate": "More rows; each table numbers its own patients",
        "join": "More columns, joined by a shared id",
        "variables": "More columns, joined by the mapping's patient id",
        "measurements": "Timed measurements",
        "dictionary": "Data dictionary",
        "skip": "Not used",
    },
    "drop_duplicates": {"true": "Count identical rows once"},
}
"""The usual values of each option, with their display labels."""


class Reading(Schema):
    """Options for reading one file and for combining it with others.

    Every field is optional; docs/files.md describes the detection that each one overrides.
    """

    sheet: str | None = Field(
        default=None,
        title="Sheet",
        description="The only sheet of a workbook, or file of a ZIP archive, to read.",
    )
    encoding: str | None = Field(
        default=None, title="Encoding", description="The character encoding of a text file."
    )
    separator: str | None = Field(
        default=None,
        pattern=r"^[\t -!#-~]$",
        title="Separator",
        description="The character between the cells of a text file.",
    )
    header_row: int | None = Field(
        default=None,
        ge=1,
        le=1000,
        title="Header row",
        description="The row that holds the column names, counting from 1.",
    )
    decimal: Decimal | None = Field(
        default=None, title="Decimal mark", description="Resolves numbers such as 1,234."
    )
    date_order: DateOrder | None = Field(
        default=None, title="Date order", description="Resolves dates such as 01/02/2024."
    )
    types: dict[str, ColumnType] = Field(
        default={}, title="Types", description="Columns whose detected type is overridden."
    )
    missing: dict[str, tuple[str, ...]] = Field(
        default={},
        title="Missing codes",
        description="For each column, the values that mean missing, such as 999.",
    )
    role: Role | None = Field(
        default=None, title="Use as", description="How this file is combined with the others."
    )
    join_id: str | None = Field(
        default=None, title="Id in this file", description="The column by which it is joined."
    )
    main_id: str | None = Field(
        default=None,
        title="Id in the main table",
        description="The main table's column that holds the same ids.",
    )
    time_column: str | None = Field(
        default=None, title="Time column", description="When each measurement became known."
    )
    test_column: str | None = Field(
        default=None, title="Test column", description="What each row of measurements measures."
    )
    value_column: str | None = Field(
        default=None, title="Value column", description="The result of each measurement."
    )

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"There is no encoding called {encoding}") from None
        return encoding


class NeedsChoice(DataError):
    """An ambiguity in the input that one option resolves.

    Parameters
    ----------
    message : str
        The cause and the remedy.
    field : str
        The field of `Reading` or `Mapping` to set.
    options : dict of str to str, optional
        The field's candidate values with their labels; by default ``OPTIONS[field]``.
    column : str, optional
        The ambiguous column.

    Attributes
    ----------
    file, sheet : str or None
        The name of the file, and the `Reading.sheet`, of the input that needs the option.
    """

    def __init__(
        self,
        message: str,
        field: str,
        options: dict[str, str] | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(message)
        self.field = field
        self.options = OPTIONS.get(field, {}) if options is None else options
        self.column = column
        self.file: str | None = None
        self.sheet: str | None = None

    @property
    def labelled_message(self) -> str:
        """The message without the bracketed field name, for the dashboard."""
        message = super().labelled_message
        return message.replace(f" ({self.field})", "")

    def with_source(self, file: str, sheet: str | None) -> Self:
        """Set `file` and `sheet`, and return this error."""
        self.file, self.sheet = file, sheet
        return self
