"""A ranking kept for comparison with later ones."""

from dataclasses import dataclass
from typing import Any

from msvi_core import Mapping, Result, Settings
from msvi_core.pipeline import InputFile
from msvi_core.settings import CHOICES
from msvi_core.text import format_list

_PRESENTATION_KEYS = {"variables", "labels", "units", "answers", "open_questions"}


@dataclass(frozen=True, eq=False)
class RankingRecord:
    """A result with what it was made from. It holds no patient's row."""

    result: Result
    mapping: Mapping
    file_keys: tuple[object, ...]
    file_names: tuple[str, ...]
    patient_count: int

    @classmethod
    def from_inputs(
        cls, result: Result, mapping: Mapping, files: list[InputFile], patient_count: int
    ) -> "RankingRecord":
        """Record `result`, keeping of `files` only their names and hashes."""
        keys = tuple(file.cache_key for file in files)
        return cls(result, mapping, keys, tuple(file.upload.name for file in files), patient_count)

    def describe_changes(self, current: "RankingRecord") -> list[str]:
        """Return a sentence for each input that differs in `current`."""
        sentences = []
        if self.file_keys != current.file_keys:
            before, after = format_list(self.file_names), format_list(current.file_names)
            sentences.append(f"Data: other rows or another reading ({before}, now {after}).")
        if self.patient_count != current.patient_count:
            sentences.append(f"Patients: {self.patient_count:,}, now {current.patient_count:,}.")
        if titles := [
            str(field.title).lower()
            for name, field in Mapping.model_fields.items()
            if name not in _PRESENTATION_KEYS
            and getattr(self.mapping, name) != getattr(current.mapping, name)
        ]:
            sentences.append(f"Changed in the mapping: {format_list(titles)}.")
        for verb, first, second in (("added", current, self), ("removed", self, current)):
            others = set(second.mapping.variables)
            if names := [name for name in first.mapping.variables if name not in others]:
                sentences.append(f"Variables {verb}: {format_list(names, 12)}.")
        for name, field in Settings.model_fields.items():
            old, new = (getattr(record.result.settings, name) for record in (self, current))
            if old != new:
                sentences.append(
                    f"{field.title}: {format_setting(name, old)}, now {format_setting(name, new)}."
                )
        return sentences


@dataclass
class PinnedResult:
    """The view state that holds the pinned ranking, if there is one."""

    record: RankingRecord | None = None


def format_setting(name: str, value: Any) -> str:
    """Return the `value` of the setting `name` in the words of its control."""
    if value is None:
        return {"adjust_for": "all other variables", "strata": "nothing"}.get(name, "automatic")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple | list | dict):
        return format_list(value) or "nothing"
    return CHOICES[name][value].label if name in CHOICES else str(value)
