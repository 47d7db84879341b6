"""A pandas column whose cells are whole series of timed measurements.

Keeping the series inside the DataFrame lets them survive filtering, merging and pickling, and
lets one table and one mapping describe the whole cohort.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype, take

from msvi_core.data.parsing.cells import Cells, Floats, Ints, Mask, concatenate_cells, expand_codes
from msvi_core.errors import DataError
from msvi_core.text import format_count


@dataclass(frozen=True, eq=False)
class MeasurementStore:
    """All results of one test, sorted by subject and then by time.

    Attributes
    ----------
    bounds : ndarray of int
        The results of subject ``i`` are at ``bounds[i]:bounds[i + 1]``.
    times : ndarray of float
        When each result became known: wall-clock microseconds if `is_dated`, else numbers.
    cells : Cells
        The untyped results.
    is_coarse : ndarray of bool
        Whether each time is only a date or, if not `is_dated`, from a column of whole numbers.
    is_dated : bool
        Whether `times` are dates.
    time_name, time_unit : str
        The name of the column of `times`, and any unit written in its cells.
    utc_offsets : ndarray of float or None
        Each timestamp's offset from UTC in microseconds, if the file states them.
    """

    bounds: Ints
    times: Floats
    cells: Cells
    is_coarse: Mask
    is_dated: bool
    time_name: str = ""
    time_unit: str = ""
    utc_offsets: Floats | None = None


class MeasurementDtype(ExtensionDtype):  # type: ignore[misc]
    """The dtype of `MeasurementArray`. A single cell is displayed as its number of results."""

    name = "measurements"
    type = str

    @classmethod
    def construct_array_type(cls) -> Any:
        """Return the array class of this dtype."""
        return MeasurementArray


class MeasurementArray(ExtensionArray):  # type: ignore[misc]
    """For each row of a table, its subject's results in a shared `MeasurementStore`.

    Parameters
    ----------
    store : MeasurementStore
        The results of all subjects.
    subjects : ndarray of int
        Each row's subject index in `store`; -1 if the row has no results.
    """

    dtype = MeasurementDtype()

    def __init__(self, store: MeasurementStore, subjects: Ints) -> None:
        self.store = store
        self.subjects = subjects

    @property
    def earliest_indices(self) -> Ints:
        """Each row's index of its earliest result in `store`; -1 if it has none."""
        return expand_codes(self.store.bounds[:-1], self.subjects, -1)

    @property
    def nbytes(self) -> int:
        """The approximate memory use."""
        return self.subjects.nbytes + self.store.bounds.nbytes + 2 * self.store.times.nbytes

    def with_cells(self, cells: Cells) -> "MeasurementArray":
        """Return this array with the results replaced by `cells`."""
        return MeasurementArray(replace(self.store, cells=cells), self.subjects)

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, key: Any) -> Any:
        if not pd.api.types.is_integer(key):
            indexer = (
                key if isinstance(key, tuple) else pd.api.indexers.check_array_indexer(self, key)
            )
            return MeasurementArray(self.store, self.subjects[indexer])
        if (subject := self.subjects[key]) < 0:
            return np.nan
        return format_count(int(np.ptp(self.store.bounds[subject : subject + 2])), "measurement")

    def __eq__(self, other: object) -> Any:
        if isinstance(other, MeasurementArray) and other.store is self.store:
            return (self.subjects == other.subjects) & ~self.isna()
        return np.zeros(len(self), bool)

    def isna(self) -> Mask:
        """Return which rows have no results."""
        return self.subjects < 0

    def copy(self) -> "MeasurementArray":
        """Return a copy that shares the immutable store."""
        return MeasurementArray(self.store, self.subjects.copy())

    def take(
        self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None
    ) -> "MeasurementArray":
        """Return the rows at `indices`; with `allow_fill`, -1 gives a row without results."""
        subjects = take(self.subjects, indices, allow_fill=allow_fill, fill_value=-1)
        return MeasurementArray(self.store, subjects)

    def value_counts(self, dropna: bool = True) -> pd.Series:
        """Count the rows by their displayed number of results, as `DataFrame.describe` needs."""
        return pd.Series(list(self), dtype=object).value_counts(dropna=dropna)

    def _values_for_factorize(self) -> tuple[Ints, int]:
        return self.subjects, -1

    @classmethod
    def _from_factorized(cls, values: Ints, original: "MeasurementArray") -> "MeasurementArray":
        return cls(original.store, values)

    @classmethod
    def _from_sequence(cls, scalars: Any, **_: Any) -> "MeasurementArray":
        if isinstance(scalars, cls):
            return scalars
        if not pd.isna(scalars).all():
            raise TypeError("A column of measurements cannot be rebuilt from its displayed cells.")
        bounds, empty = np.zeros(1, np.intp), np.empty(0)
        store = MeasurementStore(bounds, empty, empty, np.empty(0, bool), is_dated=False)
        return cls(store, np.full(len(scalars), -1))

    @classmethod
    def _concat_same_type(cls, arrays: Sequence["MeasurementArray"]) -> "MeasurementArray":
        stores = list(dict.fromkeys(array.store for array in arrays if len(array.store.times)))
        stores = stores or [arrays[0].store]
        subject_starts = np.cumsum([0, *(len(store.bounds) - 1 for store in stores)])
        start_by_store = dict(zip(stores, subject_starts, strict=False))
        subjects = [
            np.where(array.isna(), -1, array.subjects + start_by_store.get(array.store, 0))
            for array in arrays
        ]
        return cls(_concatenate_stores(stores), np.concatenate(subjects))


def _concatenate_stores(stores: list[MeasurementStore]) -> MeasurementStore:
    if len(stores) == 1:
        return stores[0]
    if len({(s.is_dated or (s.time_name, s.time_unit), s.utc_offsets is None) for s in stores}) > 1:
        raise DataError("Measurements on different time scales cannot be concatenated.")
    offsets = [store.utc_offsets for store in stores if store.utc_offsets is not None]
    return replace(
        stores[0],
        bounds=np.concatenate([[0], *(np.diff(store.bounds) for store in stores)]).cumsum(),
        times=np.concatenate([store.times for store in stores]),
        cells=concatenate_cells([store.cells for store in stores]),
        is_coarse=np.concatenate([store.is_coarse for store in stores]),
        utc_offsets=np.concatenate(offsets) if offsets else None,
    )
