"""Small tables with readers' headings, and the CSV encoding of any table."""

import codecs
from io import BytesIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from msvi_core.data.cohort import Cohort


def tabulate_probabilities(probabilities: pd.DataFrame, time_unit: str) -> pd.DataFrame:
    """Pivot the output of `state_probabilities`: a row per time, and a text column per state."""
    cells = [
        "" if pd.isna(value) else f"{value:.1%} ({100 * low:.1f} to {100 * high:.1f})"
        for value, low, high in probabilities[["probability", "low", "high"]].to_numpy()
    ]
    long = probabilities.assign(cell=cells)
    wide = long.pivot(index=["time", "followed"], columns="state", values="cell")
    wide = wide[probabilities["state"].unique()].rename_axis(columns=None)
    return wide.rename_axis([f"Time ({time_unit})", "Patients followed"]).reset_index()


def tabulate_time_in_states(durations: pd.DataFrame, time_unit: str) -> pd.DataFrame:
    """Return the output of `time_in_states` under headings that name `time_unit`."""
    horizon = f"{durations['horizon'].max():,g}"
    headings = {
        "state": "State",
        "patients": "Patients",
        "stays": "Stays",
        "completed": "Stays completed",
        "median": f"Median stay ({time_unit})",
        "lower_quartile": "Lower quartile",
        "upper_quartile": "Upper quartile",
        "mean_time": f"Mean over all patients, in the first {horizon} {time_unit}",
    }
    return _select_columns(durations, headings)


def tabulate_rules(cohort: Cohort) -> pd.DataFrame:
    """Return each rule that turned rows into stays, with the number of patients it affected."""
    return _select_columns(cohort.rules, {"rule": "Rule applied", "patients": "Patients"})


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as UTF-8 CSV, with an apostrophe before text that looks like a formula.

    Numbers keep every digit. A tuple of names is written with '; ' between them.
    """
    columns = [
        pa.array(column) if column.dtype.kind in "biuf" else _escape_formulas(column)
        for _, column in table.items()
    ]
    headings = _escape_formulas(table.columns.to_series()).to_pylist()
    file = BytesIO()
    csv.write_csv(pa.table(columns, names=headings), file)
    data = file.getvalue()
    # Without a byte order mark, Excel misreads non-ASCII characters.
    return data if data.isascii() else codecs.BOM_UTF8 + data


def _escape_formulas(column: pd.Series) -> pa.Array:
    codes, distinct = column.factorize()
    texts = pa.array(list(map(_format_text, distinct.tolist())), pa.large_string())
    texts = pc.replace_substring_regex(texts, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
    return texts.take(pa.array(codes, mask=codes < 0))


def _format_text(value: object) -> str:
    return "; ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _select_columns(table: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
    """Return the columns of `table` that are keys of `headings`, renamed to its values."""
    return table[list(headings)].rename(columns=headings).reset_index(drop=True)
