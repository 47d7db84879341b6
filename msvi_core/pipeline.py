"""The one path from files and saved choices to a cohort.

The dashboard, the command line and the replay of a saved analysis all use it. `read_input` and
`combine_tables` are public so that a caller can cache each step.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from msvi_core.data import combining
from msvi_core.data.build import build_cohort
from msvi_core.data.cohort import Cohort
from msvi_core.data.column_names import find_column, index_column_names, normalise_name
from msvi_core.data.combining.keys import get_table_stem
from msvi_core.data.join import SECOND_FILE, join_variables
from msvi_core.data.mapping import Mapping
from msvi_core.data.metadata import NamedTable
from msvi_core.data.readers import read_table
from msvi_core.data.readers.files import prefix_errors, read_bytes, read_file_tables
from msvi_core.data.reading import NeedsChoice, Reading
from msvi_core.data.suggestion import suggest
from msvi_core.data.table import Table
from msvi_core.errors import DataError
from msvi_core.schema import Schema
from msvi_core.text import format_list

_COLUMN_OPTIONS = ("types", "missing")
_VALUE_OPTIONS = ("decimal", "date_order")
_FORMAT_OPTIONS = ("sheet", "encoding", "separator", "header_row", *_VALUE_OPTIONS)


class SavedFile(Schema):
    """What a saved analysis records of a file: its `name`, its `sha256` and its `reading`."""

    name: str
    sha256: str
    reading: Reading = Reading()


@dataclass(frozen=True)
class Upload:
    """A file in memory.

    Parameters
    ----------
    name : str
        The file's name, without a directory.
    data : bytes
        Its contents.
    """

    name: str
    data: bytes = field(repr=False)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Load the file at `path`; raise `DataError` if it is absent, empty or too large."""
        return cls(Path(path).name, read_bytes(path))

    @cached_property
    def sha256(self) -> str:
        """The hexadecimal SHA-256 digest of the contents."""
        return hashlib.sha256(self.data).hexdigest()

    def table(self, reading: Reading | None = None) -> pd.DataFrame:
        """Return the result of `read_table` for this file and `reading`."""
        return read_table(self.data, reading, name=self.name)

    def saved(self, reading: Reading | None = None) -> SavedFile:
        """Return the record of this file and `reading` for a saved analysis."""
        return SavedFile(name=self.name, sha256=self.sha256, reading=reading or Reading())


@dataclass(frozen=True)
class InputFile:
    """An `upload` with the options for `reading` it and for combining it with others."""

    upload: Upload
    reading: Reading = field(default_factory=Reading)

    @property
    def cache_key(self) -> tuple[str, str, str]:
        """A hashable value that determines the result of `read_input`."""
        return self.upload.name, self.upload.sha256, self.reading.model_dump_json()

    def to_saved(self) -> SavedFile:
        """Return the record of this input for a saved analysis."""
        return self.upload.saved(self.reading)


def read_input(file: InputFile, *, name_in_errors: bool = False) -> list[NamedTable]:
    """Read the tables of `file`: one per sheet or archive member, and none if it is skipped.

    A correction for a column that the file lacks is ignored, so that it never blocks a new export.
    With `name_in_errors`, the message of any `DataError` names the file.
    """
    if file.reading.role == "skip":
        return []
    with prefix_errors(file.upload.name if name_in_errors else None):
        return read_file_tables(file.upload.data, file.reading, file.upload.name)


def combine_tables(tables: Sequence[NamedTable], patient_id: str | None = None) -> pd.DataFrame:
    """Stack and join the results of `read_input`.

    Parameters
    ----------
    tables : sequence of NamedTable
        The tables of all files.
    patient_id : str, optional
        The id column by which tables of the role "variables" are joined; suggested if None.

    Returns
    -------
    DataFrame
        The table to map.
    """
    frame = combining.combine_tables([t for t in tables if t.reading.role != "variables"])
    for table in tables:
        if table.reading.role == "variables":
            main_id = table.reading.main_id or patient_id or suggest(frame).draft.get("id")
            if main_id is None:
                raise DataError(
                    f"{table.name} is joined by patient id. Name the id column in the mapping."
                )
            frame = join_variables(frame, table.frame, main_id, table.reading.join_id)
    return frame


def load_table(files: Sequence[InputFile], patient_id: str | None = None) -> pd.DataFrame:
    """Read and combine `files`; `patient_id` is as in `combine_tables`."""
    tables = [t for file in files for t in read_input(file, name_in_errors=len(files) > 1)]
    return combine_tables(tables, patient_id)


def load_cohort(files: Sequence[InputFile], mapping: Mapping) -> Cohort:
    """Read and combine `files`, and build their cohort with `mapping`."""
    return build_cohort(load_table(files, mapping.id), mapping)


def restore_inputs(
    saved: Sequence[SavedFile], uploads: Sequence[Upload], *, allow_absent: bool = False
) -> list[InputFile]:
    """Give `uploads` the options of the `saved` files, paired by digest, name, then position.

    Returns the inputs in the saved order, followed by any further uploads with default options.
    Raises `DataError` if a saved file has no upload, unless `allow_absent` is set.
    """
    if not allow_absent and (absent := list_absent_files(saved, uploads)):
        raise DataError(f"This analysis also used {format_list(absent)}. Give that file too.")
    paired = _pair_uploads(saved, uploads)
    restored = [InputFile(paired[r.sha256], r.reading) for r in saved if r.sha256 in paired]
    return restored + [InputFile(upload) for upload in uploads if upload not in paired.values()]


def list_absent_files(saved: Sequence[SavedFile], uploads: Sequence[Upload]) -> list[str]:
    """Return the names of the `saved` files that `restore_inputs` pairs with none of `uploads`."""
    paired = _pair_uploads(saved, uploads)
    return list(dict.fromkeys(record.name for record in saved if record.sha256 not in paired))


def _pair_uploads(saved: Sequence[SavedFile], uploads: Sequence[Upload]) -> dict[str, Upload]:
    """Return the upload for each saved digest. A workbook may be saved once per sheet."""
    criteria: list[Callable[[SavedFile, Upload], bool]] = [
        lambda record, upload: record.sha256 == upload.sha256,
        lambda record, upload: record.name == upload.name,
        lambda record, upload: True,
    ]
    remaining = list({(upload.name, upload.sha256): upload for upload in uploads}.values())
    paired: dict[str, Upload] = {}
    for is_match in criteria:
        for record in saved:
            match = next((upload for upload in remaining if is_match(record, upload)), None)
            if match and record.sha256 not in paired:
                paired[record.sha256] = match
                remaining.remove(match)
    return paired


def override_readings(files: Sequence[InputFile], values: dict[str, Any]) -> list[InputFile]:
    """Apply fields of `Reading` that were given once for all `files`, as on the command line.

    Parameters
    ----------
    files : sequence of InputFile
        The inputs with their saved or default options.
    values : dict of str to Any
        Field values. `role` applies to every file but the first, unless there is only one. A file
        of the role "variables" takes only the fields without which it is ambiguous; if those
        include `decimal` or `date_order`, the same holds for that field in every file. Entries of
        `types` and `missing` are merged into the options of each file that has the column.

    Returns
    -------
    list of InputFile
        The inputs, in the same order.
    """
    shared = {key: value for key, value in values.items() if key not in _COLUMN_OPTIONS}
    required = {
        index: _select_required_options(file, shared)
        for index, file in enumerate(files)
        if file.reading.role == "variables"
    }
    # A decimal comma given for the variables would turn another file's 1.100 into 1100.
    optional = {k: shared.pop(k) for k in _VALUE_OPTIONS if any(k in r for r in required.values())}
    result = []
    for index, file in enumerate(files):
        changes = required.get(index)
        if changes is None:
            changes = dict(shared)
            changes |= _select_required_options(
                replace(file, reading=file.reading.replace(**shared)), optional
            )
        if index == 0 and len(files) > 1:
            changes.pop("role", None)
        result.append(replace(file, reading=file.reading.replace(**changes)))
    if not any(values.get(key) for key in _COLUMN_OPTIONS):
        return result
    locations = locate_columns([read_input(file) for file in result])
    name_index = index_column_names(locations)
    for key in _COLUMN_OPTIONS:
        for name, value in values.get(key, {}).items():
            for index, source_name in locations[find_column(name, name_index)]:
                reading = result[index].reading
                merged = getattr(reading, key) | {source_name: value}
                result[index] = replace(result[index], reading=reading.replace(**{key: merged}))
    return result


def _select_required_options(file: InputFile, values: dict[str, Any]) -> dict[str, Any]:
    """Return the format options among `values` that reading `file` would otherwise ask for.

    The others may describe another file, from another system, and could misread this one.
    """
    unset = {key: None for key in _FORMAT_OPTIONS if key in values}
    required: dict[str, Any] = {}
    while unset:
        reading = file.reading.replace(**unset, **required)
        if not (keys := _find_ambiguous_fields(replace(file, reading=reading)) & unset.keys()):
            break
        required |= {key: values[key] for key in keys}
        unset = dict.fromkeys(unset.keys() - keys)
    return required


def _find_ambiguous_fields(file: InputFile) -> set[str]:
    """Return the fields of `Reading` that `file`, or one of its columns, needs a choice for."""
    try:
        tables = [Table.from_frame(table.frame) for table in read_input(file, name_in_errors=True)]
    except NeedsChoice as error:
        return {error.field}
    columns = (table.get_column(name) for table in tables for name in table.names)
    return {column.ambiguity.field for column in columns if column.ambiguity}


def locate_columns(file_tables: Sequence[Sequence[NamedTable]]) -> dict[str, list[tuple[int, str]]]:
    """Map each name that a column can have after joining to its files' indices and own names.

    `file_tables` holds the result of `read_input` for each file.
    """
    locations: dict[str, list[tuple[int, str]]] = {}
    tables = [(index, table) for index, group in enumerate(file_tables) for table in group]
    for index, table in sorted(tables, key=lambda pair: pair[1].reading.role == "variables"):
        is_variables = table.reading.role == "variables"
        suffix = SECOND_FILE.suffix if is_variables else get_table_stem(table.name)
        taken = index_column_names(locations) if is_variables else {}
        for name in table.frame:
            if len(tables) > 1:
                locations[f"{name} ({suffix})"] = [(index, name)]
            if normalise_name(name) not in taken:
                locations.setdefault(name, []).append((index, name))
    return locations
