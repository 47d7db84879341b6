"""The labels and units under which variables appear in sentences, charts and tables."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import pandas as pd

from msvi_core.text import format_list


class HasLabel(Protocol):
    """A record of a variable's display name, and of its unit or an empty string."""

    @property
    def label(self) -> str: ...

    @property
    def unit(self) -> str: ...


class Labels:
    """Look-up of variables' labels and units; a variable without a label keeps its name.

    Parameters
    ----------
    labels : mapping of str to HasLabel
        `Cohort.labels` or `Result.labels`. A label that several variables share gets each
        variable's name appended.
    """

    def __init__(self, labels: Mapping[str, HasLabel]) -> None:
        usage_counts = Counter(entry.label for entry in labels.values())
        self._labels = {
            name: entry.label if usage_counts[entry.label] == 1 else f"{entry.label} [{name}]"
            for name, entry in labels.items()
        }
        self._units = {name: entry.unit for name, entry in labels.items() if entry.unit}

    def get_label(self, variable: str) -> str:
        """Return the label of `variable`, such as 'Age'."""
        return self._labels.get(variable, variable)

    def get_heading(self, variable: str) -> str:
        """Return the label of `variable` with its unit, such as 'Age (years)'."""
        label, unit = self.get_label(variable), self._units.get(variable)
        return f"{label} ({unit})" if unit and f"({unit})" not in label else label

    def format_variables(self, variables: Iterable[str], max_items: int | None = None) -> str:
        """Return the labels of `variables` as 'a, b and c'."""
        return format_list(map(self.get_label, variables), max_items)

    def format_contrast(self, row: Any) -> str:
        """Return the contrast of a result table's `row` with its unit: '74 against 52 years'."""
        if pd.isna(row.contrast):
            return ""
        unit = self._units.get(row.variable) if pd.notna(row.contrast_value) else None
        return f"{row.contrast} {unit}" if unit else str(row.contrast)
