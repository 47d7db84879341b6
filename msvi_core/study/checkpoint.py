"""study.jsonl: a study's finished tasks on disk, so that an interrupted run resumes.

A header line holds the format, the msvi version and the design. Each line after it holds one
method's losses in one replicate. A run under another msvi version appends a header of its own
(format 2). Lines are only appended, so a crash can at worst truncate the last one.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import msvi_core
from msvi_core.errors import DataError
from msvi_core.study.design import Design

FORMAT_VERSION = 2
FILE_NAME = "study.jsonl"

# These fields select which tasks run; they change no task's result.
_SELECTION_FIELDS = {"replicates", "methods"}


class ReplicateResult(NamedTuple):
    """One method on one replicate. `events` and `losses` have one entry per transition."""

    replicate: int
    method: str
    events: list[int]
    losses: list[float]
    msvi_version: str


class Checkpoint:
    """Opens or creates study.jsonl in `output_directory`; `results` is what it held."""

    def __init__(self, output_directory: Path, design: Design) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self._path, self._design = output_directory / FILE_NAME, design
        self._path.touch()
        self._header_version: str | None = None
        self.results: list[ReplicateResult] = []
        complete, newline, truncated = self._path.read_bytes().rpartition(b"\n")
        try:
            for line in complete.splitlines():
                self._read_record(json.loads(line))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise DataError(
                f"{self._path} is damaged or is not a study. Choose another directory, or delete"
                " the file."
            ) from None
        if truncated:
            with self._path.open("r+b") as file:
                file.truncate(len(complete + newline))

    def append_result(self, result: ReplicateResult) -> None:
        """Append `result`, after a header if the last one is of another msvi version."""
        if self._header_version != result.msvi_version:
            self._header_version = result.msvi_version
            self._append_record(
                format_version=FORMAT_VERSION,
                msvi=result.msvi_version,
                design=self._design.to_dict(),
            )
        self._append_record(
            replicate=result.replicate,
            method=result.method,
            events=result.events,
            losses=result.losses,
        )

    def _append_record(self, **record: object) -> None:
        with self._path.open("ab") as file:
            file.write(json.dumps(record).encode() + b"\n")

    def _read_record(self, record: dict[str, Any]) -> None:
        if self._header_version is not None and "format_version" not in record:
            values = (record[key] for key in ("replicate", "method", "events", "losses"))
            self.results.append(ReplicateResult._make([*values, self._header_version]))
            return
        if record["format_version"] > FORMAT_VERSION:
            raise DataError(
                f"{self._path} was written by a newer msvi than {msvi_core.__version__}. Upgrade"
                " to resume it."
            )
        saved = Design.from_dict(record["design"]).to_dict()
        differences = [
            f"{key} was {saved[key]}, now {value}"
            for key, value in self._design.to_dict().items()
            if key not in _SELECTION_FIELDS and saved[key] != value
        ]
        if differences:
            raise DataError(
                f"{self._path} holds a study of another design ({'; '.join(differences)}). Choose"
                " another directory, or give the same design to resume it."
            )
        self._header_version = record["msvi"]
