"""SPSS, Stata and SAS files: value labels, variable labels and temporal formats."""

import io
import re
from typing import Any, Literal

import numpy as np
import pandas as pd

from msvi_core.data import limits
from msvi_core.data.parsing.cells import Floats, format_number
from msvi_core.data.parsing.labels import split_labels
from msvi_core.data.readers.grid import Grid, build_native_grid
from msvi_core.data.reading import Reading
from msvi_core.data.text import VOCABULARY, matches_topic, normalize_text
from msvi_core.errors import DataError

FileKind = Literal["sav", "dta", "sas7bdat", "xport"]

_DAY_SECONDS = 86_400
_SAS_FORMATS = {
    "seconds": r"DATETIME|DATEAMPM|DT|[BE]8601(D[NTXZ]|LX)|IS8601D[NTZ]|NLDATM|MDYAMPM|EURDFDT",
    "time": r"TIME|TOD|HHMM|HOUR|MMSS|[BE]8601(T[MXZ]|LZ)|IS8601(T[MZ]|LZ)|NLTIM",
    "days": r"DATE|DDMMYY|MMDDYY|YYMM|MMYY|MONYY|YYMON|YYQ|([BE]|IS)8601DA|WEEKDAT|WORDDAT|JULIAN"
    r"|NLDATE|EURDF(DD|DE|MY|W)",
}
_TEMPORAL_FORMATS: dict[FileKind, dict[str, str]] = {
    "sav": {
        "seconds": r"[AEJS]?DATE|YMDHMS|QYR|MOYR|WKYR",
        "duration": r"[DM]TIME",
        "time": r"TIME",
    },
    "dta": {
        "milliseconds": r"%-?tc",
        "days": r"%-?t?d",
        **{f"{name}s": rf"%-?t{name[0]}" for name in ("week", "month", "quarter", "half-year")},
    },
    "sas7bdat": _SAS_FORMATS,
    "xport": _SAS_FORMATS,
}
"""For each file kind, what a number counts under the display formats that start with a pattern.

pyreadstat's own conversion misses custom formats, drops the days of durations and overflows.
"""
_SECONDS_PER_UNIT = {"milliseconds": 1e-3, "seconds": 1, "days": _DAY_SECONDS}
_MONTHS_PER_UNIT = {"months": 1, "quarters": 3, "half-years": 6}


def read_statistical(kind: FileKind, data: bytes, reading: Reading) -> Grid:
    """Parse `data`, applying its value labels and masking its declared missing codes."""
    import pyreadstat

    read_file = getattr(pyreadstat, f"read_{kind}")
    _, metadata = read_file(io.BytesIO(data), metadataonly=True, encoding=reading.encoding)
    limits.check_shape(metadata.number_rows or 1, metadata.number_columns)
    frame, metadata = read_file(
        io.BytesIO(data),
        encoding=reading.encoding,
        disable_datetime_conversion=True,
        row_limit=min(limits.MAX_ROWS, limits.MAX_CELLS // max(metadata.number_columns, 1)) + 1,
    )
    if kind == "xport" and _is_truncated(data, sum(metadata.variable_storage_width.values())):
        raise DataError("The SAS transport file was cut off. Export or copy it again.")
    columns = []
    for name, series in frame.items():
        display_format = metadata.original_variable_types.get(name) or ""
        series = _apply_value_labels(series, metadata.variable_value_labels.get(name))
        columns.append(_convert_temporal(series, kind, display_format))
    grid = build_native_grid(frame.columns, columns)
    raw_labels = map(metadata.column_names_to_labels.get, frame.columns)
    grid.labels, grid.units = split_labels(dict(zip(grid.names, raw_labels, strict=True)))
    return grid


def _is_truncated(data: bytes, row_bytes: int) -> bool:
    """Check a transport file, which has no row count but pads its last row to 80 bytes."""
    body_start = data.index(b"HEADER RECORD*******OBS") + 80
    remainder = (len(data) - body_start) % row_bytes
    return bool(len(data) % 80 or data[len(data) - remainder :].strip(b" "))


def _apply_value_labels(series: pd.Series, labels: dict[Any, str] | None) -> pd.Series:
    """Replace codes by `labels`; on a measurement, only mask the codes labelled as unknown."""
    if not labels:
        return series
    values = series.dropna().unique()
    if sum(value in labels for value in values) > len(values) / 2 or series.dtype == object:
        format_value = str if series.dtype == object else format_number
        return series.map({value: labels.get(value) or format_value(value) for value in values})
    unknown = {*VOCABULARY["blank"], *VOCABULARY["unknown"], *VOCABULARY["no_answer"]} - {"none"}
    codes = [code for code, label in labels.items() if normalize_text(label) in unknown]
    return series.mask(series.isin(codes))


def _convert_temporal(series: pd.Series, kind: FileKind, display_format: str) -> pd.Series:
    """Convert numbers to dates, durations or times of day, as `display_format` declares."""
    formats = _TEMPORAL_FORMATS[kind].items()
    unit = next((u for u, pattern in formats if re.match(pattern, display_format, re.I)), None)
    if unit is None or pd.api.types.infer_dtype(series) not in ("floating", "integer"):
        return series
    numbers = series.to_numpy(float, na_value=np.nan)
    if unit == "milliseconds" and series.between(0, 1000 * _DAY_SECONDS).sum() == series.count():
        unit, numbers = "time", numbers / 1000  # Stata stores a time of day on 1960-01-01.
    if unit in ("time", "duration"):
        is_within_day = not ((numbers < 0) | (numbers >= _DAY_SECONDS)).any()
        is_elapsed = matches_topic(str(series.name), "elapsed", "length")
        if unit == "time" and is_within_day and not is_elapsed:
            return pd.Series(_add_seconds("1970-01-01", numbers)).dt.strftime("%H:%M:%S")
        return pd.Series(np.round(numbers * 1e6).astype("timedelta64[us]"))
    if unit in _SECONDS_PER_UNIT:
        epoch = "1582-10-14" if kind == "sav" else "1960-01-01"
        return pd.Series(_add_seconds(epoch, numbers * _SECONDS_PER_UNIT[unit]))
    # A Stata year has 52 weeks, of which the first starts on 1 January.
    years, weeks = np.divmod(numbers, 52)
    months = years * 12 if unit == "weeks" else numbers * _MONTHS_PER_UNIT[unit]
    month_starts = np.datetime64("1960-01") + months.astype("timedelta64[M]")
    return pd.Series(_add_seconds(month_starts, weeks * 7 * _DAY_SECONDS * (unit == "weeks")))


def _add_seconds(epoch: Any, seconds: Floats) -> Any:
    """Return `epoch` plus `seconds`, clipped to years 1 to 9999 so that they can be printed."""
    offsets = np.round(np.clip(seconds, -1e12, 1e12) * 1000).astype("timedelta64[ms]")
    timestamps = np.asarray(epoch, "datetime64[ms]") + offsets
    earliest, latest = np.datetime64("0002-01-01"), np.datetime64("9999-12-31T23:59:59")
    return np.minimum(np.maximum(timestamps, earliest), latest)
