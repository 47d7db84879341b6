"""A read-only view of a DataFrame with lazily typed columns and spreadsheet row numbers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data import limits
from msvi_core.data.column_names import (
    NameIndex,
    find_column,
    index_column_names,
    lookup_column,
    make_unique_names,
    normalise_name,
)
from msvi_core.data.metadata import Problem as Problem
from msvi_core.data.metadata import SourceMetadata
from msvi_core.data.parsing import dates
from msvi_core.data.parsing.cells import (
    Cells,
    Floats,
    Ints,
    TextCells,
    expand_codes,
    take_cells,
    to_cells,
    to_text_cells,
)
from msvi_core.data.parsing.column import Column, Measurements
from msvi_core.data.parsing.inference import Conventions, infer_column
from msvi_core.data.parsing.levels import Levels, encode_levels
from msvi_core.data.parsing.measurement_array import MeasurementArray
from msvi_core.data.parsing.missing_codes import mask_missing_codes
from msvi_core.data.parsing.numbers import infer_decimal_mark
from msvi_core.data.parsing.time_of_day import (
    extract_subject,
    is_elapsed_time,
    is_same_subject,
    parse_times_of_day,
)
from msvi_core.data.reading import ColumnType, DateOrder, Decimal
from msvi_core.data.text import matches_topic
from msvi_core.errors import DataError

_ColumnData = Cells | MeasurementArray
_MIN_CONSOLIDATED_COLUMNS = 80


class ColumnHint(NamedTuple):
    """The user's overrides for parsing one column."""

    type: ColumnType | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None


class Table:
    """Columns that are looked up regardless of case and spacing, and typed on first use.

    Attributes
    ----------
    names : list of str
        The column names.
    row_numbers : ndarray of int
        Each row's number in the user's spreadsheet.
    metadata : SourceMetadata
        Notes, problems and labels from reading.
    """

    def __init__(
        self,
        loaders: Mapping[str, Callable[[], _ColumnData]],
        row_numbers: Ints,
        metadata: SourceMetadata,
        hints: Mapping[str, ColumnHint],
    ) -> None:
        self.names = list(loaders)
        self.row_numbers = row_numbers
        self.metadata = metadata
        self._loaders = loaders
        self._hints = hints
        self._data: dict[str, _ColumnData] = {}
        self._texts: dict[str, TextCells] = {}
        self._columns: dict[tuple[str, ColumnType | None], Column] = {}
        self._derive_column: Callable[[str, ColumnType | None], Column | None] | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Table":
        """Return a view of `frame`, which is never modified. Named index levels are columns."""
        if not isinstance(frame, pd.DataFrame):
            raise DataError(f"`table` must be a DataFrame; got a {type(frame).__name__}.")
        if frame.empty:
            raise DataError("The table has no rows of data.")
        limits.check_shape(*frame.shape)
        metadata = SourceMetadata.from_frame(frame)
        if metadata.first_row is not None and frame.index.dtype.kind == "i":
            row_numbers = frame.index.to_numpy() + metadata.first_row
        else:
            row_numbers = np.arange(len(frame)) + 2
        names = make_unique_names(frame.columns)
        columns = {name: series for name, (_, series) in zip(names, frame.items(), strict=True)}
        for level in frame.index.names:
            if level is not None and str(level) not in columns:
                columns[str(level)] = frame.index.get_level_values(level).to_series()
        loaders = {name: partial(_load_series, series) for name, series in columns.items()}
        hints = {name: ColumnHint(column_type) for name, column_type in metadata.types.items()}
        return cls(loaders, row_numbers, metadata, hints)

    @property
    def labels(self) -> dict[str, str]:
        """Variable labels from the file or its data dictionary, by column."""
        return self.metadata.labels

    @property
    def units(self) -> dict[str, str]:
        """Units of measurement from the file or its data dictionary, by column."""
        return self.metadata.units

    def select_rows(
        self, row_indices: Ints, overrides: Mapping[str, Ints] | None = None
    ) -> "Table":
        """Return a view of the rows at `row_indices` (or in a mask), with their row numbers.

        `overrides` gives, for some columns, other row indices to take the cells from. Columns
        keep the type that they have in the whole table.
        """
        override_indices = {
            self.resolve_name(name): rows for name, rows in (overrides or {}).items()
        }

        def load_rows(name: str) -> _ColumnData:
            data, rows = self._get_data(name), override_indices.get(name, row_indices)
            return data[rows] if isinstance(data, MeasurementArray) else take_cells(data, rows)

        def take_column(name: str, column_type: ColumnType | None) -> Column | None:
            column = self.get_column(name, column_type)
            # Text that is too varied to be a category here may be one in the selected rows.
            if column.kind == "text":
                return None
            return column.take_rows(override_indices.get(name, row_indices))

        loaders = {name: partial(load_rows, name) for name in self.names}
        table = Table(loaders, self.row_numbers[row_indices], self.metadata, self._hints)
        table._derive_column = take_column
        return table

    def apply_corrections(
        self, types: Mapping[str, ColumnType], missing: Mapping[str, Sequence[str]]
    ) -> "Table":
        """Return a view with overridden `types` and with the `missing` codes masked.

        Both have the meaning of the fields of `Reading`. Columns that the table lacks are ignored.
        """
        if not types and not missing:
            return self
        hints = dict(self._hints)
        for name, column_type in types.items():
            if column := lookup_column(name, self._name_index):
                hints[column] = self.get_hint(column)._replace(type=column_type)
        codes_by_column: dict[str, list[str]] = {}
        for name, codes in missing.items():
            if column := lookup_column(name, self._name_index):
                codes_by_column.setdefault(column, []).extend(codes)

        def load_masked(name: str) -> _ColumnData:
            data, codes = self._get_data(name), codes_by_column.get(name)
            if not codes:
                return data
            if isinstance(data, MeasurementArray):
                return data.with_cells(mask_missing_codes(data.store.cells, codes))
            return mask_missing_codes(data, codes)

        def share_column(name: str, column_type: ColumnType | None) -> Column | None:
            return None if name in codes_by_column else self.get_column(name, column_type)

        loaders = {name: partial(load_masked, name) for name in self.names}
        table = Table(loaders, self.row_numbers, self.metadata, hints)
        table._derive_column = share_column
        return table

    def replace_column(self, name: str, series: pd.Series) -> "Table":
        """Return a view in which the column `name` holds `series`."""
        name = self.resolve_name(name)
        loaders = {other: partial(self._get_data, other) for other in self.names}
        loaders[name] = partial(_load_series, series)
        table = Table(loaders, self.row_numbers, self.metadata, self._hints)
        table._derive_column = lambda other, column_type: (
            None if other == name else self.get_column(other, column_type)
        )
        return table

    def drop_columns(self, names: Collection[str]) -> "Table":
        """Return a view without the columns `names`. It shares the cells that either one loads."""
        kept = (name for name in self.names if name not in names)
        loaders = {name: partial(self._get_data, name) for name in kept}
        return Table(loaders, self.row_numbers, self.metadata, self._hints)

    def resolve_name(self, name: str) -> str:
        """Return the table's spelling of `name`, or raise `DataError` if it has no such column."""
        return name if name in self._loaders else find_column(name, self._name_index)

    def has_column(self, name: str) -> bool:
        """Return whether a column has this `name` in any spelling."""
        return normalise_name(name) in self._name_index

    @cached_property
    def _name_index(self) -> NameIndex:
        return index_column_names(self.names)

    def _get_data(self, name: str) -> _ColumnData:
        name = self.resolve_name(name)
        if name not in self._data:
            self._data[name] = self._loaders[name]()
        return self._data[name]

    def get_cells(self, name: str) -> Cells:
        """Return a column's untyped cells; of timed measurements, each row's earliest."""
        data = self._get_data(name)
        if isinstance(data, MeasurementArray):
            return take_cells(data.store.cells, data.earliest_indices)
        return data

    def get_text(self, name: str) -> TextCells:
        """Return a column's cells as text."""
        if name not in self._texts:
            self._texts[name] = to_text_cells(self.get_cells(name))
        return self._texts[name]

    def is_empty(self, name: str) -> bool:
        """Return whether every cell of a column is missing."""
        cells = self.get_cells(name)
        return not len(cells.values) if isinstance(cells, TextCells) else bool(pd.isna(cells).all())

    def get_levels(self, name: str) -> Levels:
        """Return a column encoded as categories, whatever its type."""
        return encode_levels(self.get_text(name))

    def get_hint(self, name: str) -> ColumnHint:
        """Return the user's overrides for a column."""
        return self._hints.get(self.resolve_name(name), ColumnHint())

    def get_column(self, name: str, column_type: ColumnType | None = None) -> Column:
        """Return a column typed as `column_type`, else as the user declared, else as inferred."""
        name = self.resolve_name(name)
        key = (name, column_type or self.get_hint(name).type)
        if key not in self._columns:
            derived = self._derive_column(*key) if self._derive_column else None
            self._columns[key] = derived or self._infer_column(*key)
        return self._columns[key]

    def _infer_column(self, name: str, column_type: ColumnType | None) -> Column:
        data, hint = self._get_data(name), self.get_hint(name)
        if isinstance(data, MeasurementArray):
            results = infer_column(name, data.store.cells, column_type, Conventions())
            return replace(
                results,
                values=expand_codes(results.values, data.earliest_indices, np.nan),
                invalid_mask=None,
                bound_mask=None,
                utc_offsets=None,
                measurements=Measurements(data, results),
            )
        conventions = Conventions(
            hint.decimal, hint.date_order, lambda: self.decimal, lambda: self.date_orders
        )
        is_normalised = isinstance(data, TextCells) and data.is_normalised
        return infer_column(
            name, data, column_type, Conventions() if is_normalised else conventions
        )

    @cached_property
    def time_of_day_columns(self) -> dict[str, Column]:
        """For each column of dates without times, the column with their times of day, if any."""
        candidates = [
            (i, name) for i, name in enumerate(self.names) if matches_topic(name, "clock")
        ]
        subjects = {name: extract_subject(name) for name in self.names} if candidates else {}
        time_columns = {}
        for index, name in candidates:
            subject, previous = subjects[name], self.names[max(0, index - 1) : index]
            by_name = [
                other for other in self.names if subjects[other] == subject and other != name
            ]
            adjacent = [other for other in previous if is_same_subject(subjects[other], subject)]
            date_names = list(filter(self._is_date_only, by_name))
            date_names = date_names or list(filter(self._is_date_only, adjacent))
            if len(date_names) != 1 or is_elapsed_time(name, date_names[0]):
                continue
            if self.get_hint(name).type == "number":
                continue
            if (values := parse_times_of_day(self.get_text(name))) is not None:
                time_columns[date_names[0]] = Column(name, "number", values)
        return time_columns

    def _is_date_only(self, name: str) -> bool:
        column = self.get_column(name)
        return column.kind == "date" and not (column.values % dates.MICROSECONDS_PER_DAY > 0).any()

    def get_timestamps(self, name: str) -> Floats:
        """Return a column's values plus, for dates, the times of day from a separate column."""
        column = self.get_column(name)
        times = self.time_of_day_columns.get(column.name) if column.kind == "date" else None
        return column.values + np.nan_to_num(times.values) if times else column.values

    def iter_text_cells(self) -> Iterable[TextCells]:
        """Yield the text columns whose number and date formats have not been normalised."""
        for name in self.names:
            if isinstance(cells := self._get_data(name), TextCells) and not cells.is_normalised:
                yield cells

    @cached_property
    def decimal(self) -> Decimal | None:
        """The decimal mark of the table's text columns, or None if it is ambiguous."""
        return infer_decimal_mark(self.iter_text_cells(), set(), ".")

    @cached_property
    def date_orders(self) -> set[DateOrder]:
        """The orders of day, month and year that are valid for all of the table's dates."""
        orders = set(dates.DATE_ORDERS)
        for text in self.iter_text_cells():
            if dates.has_date_pattern(text):
                parsed = dates.parse_dates(text)
                is_ambiguous = parsed.mark_conflicts(set(parsed.by_order)).any()
                if parsed.readable_mask.mean() > 0.5 and is_ambiguous:
                    orders &= parsed.valid_orders
        return orders


def _load_series(series: pd.Series) -> _ColumnData:
    return series.array if isinstance(series.array, MeasurementArray) else to_cells(series)


def build_frame(arrays: dict[str, Any], index: pd.Index) -> pd.DataFrame:
    """Return a DataFrame of `arrays`: consolidated if wide, for speed; otherwise not copied."""
    return pd.DataFrame(arrays, index=index, copy=len(arrays) > _MIN_CONSOLIDATED_COLUMNS)
