"""Timed measurements as variables of a cohort. A result is never used before it was known."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from msvi_core.data import limits
from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.covariates import Segments, encode_variable
from msvi_core.data.layouts.paths import Paths, find_last_marked, mark_run_ends, mark_run_starts
from msvi_core.data.layouts.time_units import (
    MINUTES_PER_UNIT,
    get_day_length,
    infer_time_unit,
    list_mapped_time_columns,
    parse_time_unit,
)
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.parsing.cells import Floats, Ints, Mask, expand_codes
from msvi_core.data.parsing.column import Column, Measurements
from msvi_core.data.parsing.dates import MICROSECONDS_PER_DAY
from msvi_core.data.parsing.measurement_array import MeasurementStore
from msvi_core.data.table import Table, build_frame
from msvi_core.errors import DataError
from msvi_core.text import format_count

_Keys = NDArray[np.complex128]
"""(patient, time) pairs as complex numbers, which NumPy sorts and searches lexicographically."""

_TIME_TOLERANCE = 1e-9
_STALE_DAYS = 30


class _Series(NamedTuple):
    """One test's results for all patients, sorted by `keys`."""

    keys: _Keys
    values: Floats

    def find_last_known(self, keys: _Keys) -> Ints:
        """Return the index of each patient's last result at or before each time; -1 if none."""
        indices = np.searchsorted(self.keys, keys + 1j * _TIME_TOLERANCE, side="right") - 1
        return np.where(expand_codes(self.keys.real, indices, -1) == keys.real, indices, -1)


class _TimeScale:
    """Converts the times of measurements to those of `paths`."""

    def __init__(self, table: Table, paths: Paths, mapping: Mapping, audit: AuditLog) -> None:
        self._table, self._paths, self._mapping, self._audit = table, paths, mapping, audit
        self._unit_ratio = get_day_length(mapping.time_unit) / get_day_length(paths.time_unit)
        # A numeric origin differs between a patient's rows, as each row has its own time scale.
        row_origins = np.zeros(len(audit.patient))
        if mapping.origin and not paths.is_dated:
            row_origins = table.get_column(mapping.origin, "number").values / self._unit_ratio
        patient_origins = np.full(len(audit.ids), np.nan)
        patient_origins[audit.patient[paths.row]] = paths.origin - row_origins[paths.row]
        self._origins = patient_origins[audit.patient] + row_origins
        self.rows = np.flatnonzero(~np.isnan(self._origins))
        """The table rows of the analysed patients."""
        self._time_columns = list_mapped_time_columns(table, mapping)

    def convert_times(
        self, name: str, store: MeasurementStore, indices: Ints, rows: Ints
    ) -> Floats:
        """Return the path times of the results at `indices`, which belong to the table `rows`."""
        times, origins = store.times[indices], self._origins[rows]
        is_coarse = store.is_coarse[indices]
        if not store.is_dated:
            unit = parse_time_unit(store.time_name, store.time_unit)
            if (unit or self._mapping.time_unit) == "days":
                times = self._defer_date_only(name, times, is_coarse, rows, day_length=1)
            return self._convert_numbers(name, store, unit, times, origins)
        if not self._paths.is_dated:
            raise DataError(
                f'The measurements of "{name}" have dates, but the mapped times are numbers. Map a'
                f" date as {describe_key('start')}, or give the measurements elapsed times."
            )
        times = self._defer_date_only(name, times, is_coarse, rows, MICROSECONDS_PER_DAY)
        if self._paths.is_utc and store.utc_offsets is not None:
            times = times - store.utc_offsets[indices]
        elif self._paths.is_utc:
            times = times - self._get_main_offsets()[rows]
        if self._paths.is_utc != (store.utc_offsets is not None):
            self._audit.report_column(name, Code.MEASUREMENT_TIME_ZONE)
        return np.asarray((times - origins) / MICROSECONDS_PER_DAY)

    def _defer_date_only(
        self, name: str, times: Floats, is_date_only: Mask, rows: Ints, day_length: float
    ) -> Floats:
        """Move the sorted `times` that are only dates to their day's end; NaN if superseded."""
        if not is_date_only.any():
            return times
        day, is_deferred = np.floor(times / day_length), is_date_only
        if self._has_times_of_day:
            results = format_count(int(is_deferred.sum()), "result")
            self._audit.report_column(name, Code.MEASUREMENT_DATE_ONLY, results=results)
        else:
            # Deferring a day's first result too would leave no value on the day of admission.
            is_deferred = is_date_only & ~mark_run_starts(rows, day)
            self._audit.report_column(name, Code.MEASUREMENT_SAME_DAY)
        # A deferred result must not replace a later, timed result of its day.
        deferred = np.flatnonzero(is_deferred)
        stops = np.flatnonzero(mark_run_ends(rows, day) | ~is_date_only)
        is_superseded = ~is_date_only[stops[np.searchsorted(stops, deferred)]]
        times = times.copy()
        times[deferred] = np.where(is_superseded, np.nan, (day[deferred] + 1) * day_length)
        return times

    @cached_property
    def _has_times_of_day(self) -> bool:
        """Whether a mapped date, or else a mapped number of days or less, is not a whole day."""
        for column in self._time_columns:
            if column.kind == "date":
                day_length = float(MICROSECONDS_PER_DAY)
            elif column.kind == "number" and not self._paths.is_dated:
                unit = infer_time_unit(self._table, column) or self._mapping.time_unit
                day_length = get_day_length(unit)
            else:
                continue
            days = self._table.get_timestamps(column.name) / day_length
            if day_length >= 1 and np.nan_to_num(np.modf(days)[0]).any():
                return True
        return False

    def _get_main_offsets(self) -> Floats:
        offsets = [c.utc_offsets for c in self._time_columns if c.utc_offsets is not None]
        return np.asarray(np.nan_to_num(np.fmin.reduce(offsets)))

    def _convert_numbers(
        self, name: str, store: MeasurementStore, unit: str | None, times: Floats, origins: Floats
    ) -> Floats:
        if self._paths.is_dated:
            if unit is None:
                raise DataError(
                    f'The times of "{name}" in "{store.time_name}" are numbers of no stated unit,'
                    " but the mapped times are dates. Give the measurements dates, or a time"
                    ' column named like "hours_since_admission".'
                )
            self._audit.report_column(name, Code.MEASUREMENT_ELAPSED, unit=unit)
            return times / get_day_length(unit)
        file_unit = self._mapping.time_unit
        if unit and file_unit in MINUTES_PER_UNIT:
            times = times * MINUTES_PER_UNIT[unit] / MINUTES_PER_UNIT[file_unit]
        return np.asarray(times / self._unit_ratio - origins)


def add_measurements(
    pieces: pd.DataFrame,
    variables: pd.DataFrame,
    segments: Segments,
    paths: Paths,
    table: Table,
    columns: dict[str, Column],
    mapping: Mapping,
    audit: AuditLog,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add the `columns` that hold timed measurements to the result of `build_pieces`.

    Under ``mapping.measurement_timing`` "entry", a stay has the last result known at its start.
    Under "changing", it is also split at each new result.

    Returns
    -------
    pieces, variables : DataFrame
        As in `Cohort`, with the variables in the order of `columns`.
    """
    timed = {name: column.measurements for name, column in columns.items() if column.measurements}
    if not timed:
        return pieces, variables
    scale = _TimeScale(table, paths, mapping, audit)
    series = {name: _collect_series(name, source, scale, audit) for name, source in timed.items()}
    stay = pieces["stay"].to_numpy()
    stay_rows = paths.row[segments.observation[mark_run_starts(segments.stay)]]
    patient = audit.patient[stay_rows[stay]]
    keys = patient + 1j * pieces["start"].to_numpy()
    if mapping.measurement_timing == "changing":
        parents, keys = _split_pieces(keys, pieces["stop"].to_numpy(), series, len(columns))
        stop = np.where(
            mark_run_ends(parents), pieces["stop"].to_numpy()[parents], np.roll(keys.imag, -1)
        )
        pieces = pd.DataFrame({"stay": stay[parents], "start": keys.imag.copy(), "stop": stop})
        variables = variables.take(parents)
        audit.record_rule(stay_rows[stay[parents]][~mark_run_starts(parents)], Code.STAY_SPLIT)
    else:
        keys = keys[find_last_marked(mark_run_starts(stay))]
    is_first = mark_run_starts(keys.real)
    first_rows = stay_rows[pieces["stay"].to_numpy()[is_first]]
    arrays = {name: values.array for name, values in variables.items()}
    for name in timed:
        results = series.pop(name)
        indices = results.find_last_known(keys)
        arrays[name] = encode_variable(columns[name], expand_codes(results.values, indices, np.nan))
        _report_baseline(name, results, indices[is_first], first_rows, paths, audit)
    return pieces, build_frame({name: arrays[name] for name in columns}, pieces.index)


def _collect_series(name: str, source: Measurements, scale: _TimeScale, audit: AuditLog) -> _Series:
    """Return the valid results of every subject that occurs in an analysed patient's rows."""
    store, subjects, results = source.array.store, source.array.subjects, source.results
    rows = scale.rows[subjects[scale.rows] >= 0]
    pairs = audit.patient[rows] * len(store.bounds) + subjects[rows]
    rows = rows[np.unique(pairs, return_index=True)[1]]
    starts, counts = store.bounds[subjects[rows]], np.diff(store.bounds)[subjects[rows]]
    indices = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    is_valid = np.isfinite(results.values[indices])
    for mask, code in (
        (results.invalid_mask, Code.INVALID_MEASUREMENT),
        (results.bound_mask, Code.BOUND_VALUE),
    ):
        if mask is not None and (count := int(mask[indices].sum())):
            audit.report_column(name, code, cells=format_count(count, "cell"))
    indices, rows = indices[is_valid], np.repeat(rows, counts)[is_valid]
    keys = audit.patient[rows] + 1j * scale.convert_times(name, store, indices, rows)
    order = np.argsort(keys, kind="stable")
    order = order[~np.isnan(keys[order])]
    return _Series(keys[order], results.values[indices[order]])


def _split_pieces(
    keys: _Keys, stops: Floats, series: dict[str, _Series], variable_count: int
) -> tuple[Ints, _Keys]:
    """Split the pieces that start at `keys` wherever a value changes.

    Returns the index of each new piece's original piece, and the new pieces' keys.
    """
    changes = [s.keys[mark_run_starts(s.keys.real, s.values)] for s in series.values()]
    cuts = np.concatenate(changes)
    cuts.sort(kind="stable")
    cuts = cuts[mark_run_starts(cuts.real, cuts.imag)]
    parents = np.searchsorted(keys, cuts + 1j * _TIME_TOLERANCE, side="right") - 1
    is_inside = (parents >= 0) & (keys.real[parents] == cuts.real)
    is_inside &= cuts.imag > keys.imag[parents] + _TIME_TOLERANCE
    is_inside &= cuts.imag < stops[parents] - _TIME_TOLERANCE
    piece_count = len(keys) + int(is_inside.sum())
    if piece_count * variable_count > limits.MAX_CELLS:
        raise DataError(
            f"Values that change during the stay would make {piece_count:,} intervals of"
            f" {variable_count:,} variables; the limit is {limits.MAX_CELLS:,} cells. Choose fewer"
            f' variables, or set {describe_key("measurement_timing")} to "entry".'
        )
    parents = np.concatenate([np.arange(len(keys)), parents[is_inside]])
    order = np.argsort(parents, kind="stable")
    return parents[order], np.concatenate([keys, cuts[is_inside]])[order]


def _report_baseline(
    name: str, series: _Series, indices: Ints, rows: Ints, paths: Paths, audit: AuditLog
) -> None:
    """Report if the results at the start of follow-up, at `indices`, are mostly absent or old."""
    known_count = int((indices >= 0).sum())
    measured_count = int(mark_run_starts(series.keys.real).sum())
    if known_count < measured_count / 2:
        audit.report_column(
            name, Code.MEASURED_AFTER_START, known_count=known_count, count=measured_count
        )
    times = expand_codes(series.keys.imag, indices, np.nan)
    is_stale = times < -_STALE_DAYS * get_day_length(paths.time_unit)
    audit.record_rule(rows[is_stale], Code.STALE_MEASUREMENT, days=_STALE_DAYS)
