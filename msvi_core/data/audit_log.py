"""The record of what happens to each patient while rows become stays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from msvi_core.data import limits
from msvi_core.data.accounting import FlowStep
from msvi_core.data.audit_codes import EXCLUDED_ACTION, Code
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.cells import Ints, Mask, TextCells
from msvi_core.data.patient_ids import read_ids
from msvi_core.data.table import Table
from msvi_core.errors import DataError
from msvi_core.text import format_count

_PROBLEM_COLUMNS = ["patient", "row", "column", "problem", "action", "code"]
_READING_CODE = "reading"


@dataclass
class _Exclusion:
    """The patients excluded for one reason, with the first cell that shows it."""

    column: str | None
    row_number: int
    patient_count: int = 0
    row_count: int = 0


class AuditLog:
    """Tracks each row's patient, and records filters, exclusions, notes and rules.

    Methods take `rows` as a mask over the current rows, or as indices into them. `details` fill
    the template of `code`.

    Attributes
    ----------
    ids : ndarray of str
        Every patient's id. A row with a blank id is a patient named by its row number.
    source_patient, patient : ndarray of int
        The index in `ids` of each row of the source table, and of each current row.
    source_rows : ndarray of int
        The index in the source table of each current row.
    row_numbers : ndarray of int
        The spreadsheet's number for each current row.
    is_filtered, is_excluded : ndarray of bool
        For each of `ids`, whether a filter removed the patient, or an exclusion did.
    precedes_readmission : ndarray of bool
        Whether each current row is of an admission that `split_admissions` separated from a later.
    """

    def __init__(
        self, table: Table, mapping: Mapping, precedes_readmission: Mask | None = None
    ) -> None:
        self.row_numbers = table.row_numbers
        self.id_cells = _read_patient_ids(table, mapping)
        named_count, has_no_id = len(self.id_cells.values), self.id_cells.codes < 0
        unnamed_index = named_count + has_no_id.cumsum() - 1
        self.patient: Ints = np.where(has_no_id, unnamed_index, self.id_cells.codes)
        self.source_patient = self.patient
        self.source_rows: Ints = np.arange(len(self.patient))
        if precedes_readmission is None:
            precedes_readmission = np.zeros(len(self.patient), bool)
        self.precedes_readmission = precedes_readmission
        placeholders = np.array([f"(row {row})" for row in self.row_numbers[has_no_id]], object)
        self.ids = np.append(self.id_cells.values.to_numpy(zero_copy_only=False), placeholders)
        self.is_filtered: Mask = np.zeros(len(self.ids), bool)
        self.is_excluded: Mask = np.zeros(len(self.ids), bool)
        self._row_counts = np.bincount(self.patient)
        self._problems: list[Sequence[Any]] = [
            (*problem, _READING_CODE) for problem in table.metadata.problems
        ]
        self._filter_steps: list[FlowStep] = []
        self._exclusions: dict[tuple[Code, str], _Exclusion] = {}
        self._rules: dict[tuple[Code, str], Mask] = {}

    @property
    def is_usable(self) -> Mask:
        """Whether each current row belongs to a patient who is not excluded."""
        return ~self.is_excluded[self.patient]

    @property
    def has_id(self) -> Mask:
        """Whether each current row has an id."""
        return self.patient < len(self.id_cells.values)

    @property
    def is_patient(self) -> Mask:
        """For each of `ids`, whether it is a patient; a filtered row that has no id is not."""
        return ~self.is_filtered | (np.arange(len(self.ids)) < len(self.id_cells.values))

    def select_rows(self, rows: Mask | Ints) -> None:
        """Make `rows` the current rows, to match `Table.select_rows`."""
        self.patient, self.row_numbers = self.patient[rows], self.row_numbers[rows]
        self.source_rows = self.source_rows[rows]
        self.precedes_readmission = self.precedes_readmission[rows]

    def record_filter(self, is_kept: Mask, description: str) -> None:
        """Keep the rows `is_kept`, and count the rows and patients that this removes."""
        self.select_rows(is_kept)
        self._row_counts = np.bincount(self.patient, minlength=len(self.ids))
        is_removed = (self._row_counts == 0) & ~self.is_filtered
        self.is_filtered |= is_removed
        patient_count = int((is_removed & self.is_patient).sum())
        step = FlowStep("filter", "filter", description, patient_count, int((~is_kept).sum()))
        self._filter_steps.append(step)

    def exclude_patients(
        self, rows: Mask | Ints, column: str | None, code: Code, **details: Any
    ) -> None:
        """Exclude the patients of `rows`. Each is listed once, under the first reason."""
        indices = _to_indices(rows)
        indices = indices[~self.is_excluded[self.patient[indices]]]
        if not len(indices):
            return
        patients, first_occurrences = np.unique(self.patient[indices], return_index=True)
        indices = indices[first_occurrences]
        self.is_excluded[patients] = True
        self._list_rows(indices, column, code, details)
        exclusion = self._exclusions.setdefault(
            (code, code.template.format(**details)),
            _Exclusion(column, int(self.row_numbers[indices[0]])),
        )
        exclusion.patient_count += len(patients)
        exclusion.row_count += int(self._row_counts[patients].sum())

    def report_rows(
        self, rows: Mask | Ints, column: str | None, code: Code, **details: Any
    ) -> None:
        """List a problem of `rows` that excludes nobody, up to `limits.MAX_LISTED_ROWS` rows."""
        indices = _to_indices(rows)
        self._list_rows(indices[: limits.MAX_LISTED_ROWS], column, code, details)
        if (unlisted_count := len(indices) - limits.MAX_LISTED_ROWS) > 0:
            problem, *rest = _format_problem(code, details)
            problem += f" The same holds in {format_count(unlisted_count, 'more row')}."
            self._problems.append((None, None, column, problem, *rest))

    def report_column(self, column: str | None, code: Code, **details: Any) -> None:
        """List a problem of a whole column."""
        self._problems.append((None, None, column, *_format_problem(code, details)))

    def _list_rows(
        self, indices: Ints, column: str | None, code: Code, details: dict[str, Any]
    ) -> None:
        problem = _format_problem(code, details)
        rows = zip(self.ids[self.patient[indices]], self.row_numbers[indices].tolist(), strict=True)
        self._problems += [(patient, row, column, *problem) for patient, row in rows]

    def record_rule(self, rows: Mask | Ints, code: Code, **details: Any) -> None:
        """Count the patients of `rows` as affected by a rule."""
        if len(patients := self.patient[rows]):
            key = code, code.template.format(**details)
            self._rules.setdefault(key, np.zeros_like(self.is_excluded))[patients] = True

    def mark_affected(self, code: Code) -> Mask:
        """Mark the current rows whose patient a rule with `code` has affected."""
        is_affected = np.zeros_like(self.is_excluded)
        for (rule_code, _), patients in self._rules.items():
            if rule_code is code:
                is_affected |= patients
        return is_affected[self.patient]

    def check_exclusion_rate(self) -> None:
        """Raise `DataError` if most patients are excluded, which indicates a wrong mapping."""
        excluded_count, eligible_count = int(self.is_excluded.sum()), int((~self.is_filtered).sum())
        if excluded_count == eligible_count or excluded_count > max(20, eligible_count / 2):
            (_, problem), main = max(
                self._exclusions.items(), key=lambda item: item[1].patient_count
            )
            location = f'column "{main.column}", ' if main.column else ""
            raise DataError(
                f"{excluded_count:,} of {format_count(eligible_count, 'patient')} would be set"
                f" aside, so the mapping does not fit the file. For {main.patient_count:,}:"
                f" {problem[:-1]} ({location}row {main.row_number}). Check the columns chosen."
            )

    def build_problem_table(self) -> pd.DataFrame:
        """Return `Cohort.problems`, with the exclusions first."""
        action_index = _PROBLEM_COLUMNS.index("action")
        ordered = sorted(self._problems, key=lambda row: row[action_index] != EXCLUDED_ACTION)
        frame = pd.DataFrame(ordered, columns=_PROBLEM_COLUMNS, dtype=object)
        frame["row"] = frame["row"].astype("Int64")
        return frame

    def build_rule_table(self) -> pd.DataFrame:
        """Return `Cohort.rules`. An excluded patient counts only under the reason for it."""
        rows = [
            (text, count, code.key)
            for (code, text), is_affected in self._rules.items()
            if (count := int((is_affected & ~self.is_excluded).sum()))
        ]
        rows += [
            (f"Set aside: {text[0].lower()}{text[1:-1]}", exclusion.patient_count, code.key)
            for (code, text), exclusion in self._exclusions.items()
        ]
        return pd.DataFrame(rows, columns=["rule", "patients", "code"])

    def build_flow_steps(self) -> tuple[FlowStep, ...]:
        """Return `Accounting.steps`."""
        is_analysed = ~self.is_filtered & ~self.is_excluded
        source_counts = int(self.is_patient.sum()), len(self.source_patient)
        analysed_counts = int(is_analysed.sum()), int(self._row_counts[is_analysed].sum())
        return (
            FlowStep("source", "source", "In the file", *source_counts),
            *self._filter_steps,
            *(
                FlowStep("exclusion", code.key, text[:-1], counts.patient_count, counts.row_count)
                for (code, text), counts in self._exclusions.items()
            ),
            FlowStep("analysed", "analysed", "Analysed", *analysed_counts),
        )


def _read_patient_ids(table: Table, mapping: Mapping) -> TextCells:
    """Read the id column; without one, each row is a patient named by its row number."""
    if mapping.id is not None:
        return read_ids(table, mapping.id, any_case=mapping.layout != "patients")
    indices, numbers = np.arange(len(table.row_numbers)), table.row_numbers
    # A row that was sampled twice from one file keeps its number, but is two patients.
    if len(pd.unique(numbers)) < len(numbers):
        numbers = indices + 2
    return TextCells(pa.array(numbers).cast(pa.string()), indices)


def _format_problem(code: Code, details: dict[str, Any]) -> tuple[str, str, str]:
    return code.template.format(**details), code.action.format(**details), code.key


def _to_indices(rows: Mask | Ints) -> Ints:
    return np.flatnonzero(rows) if rows.dtype == bool else np.asarray(rows, np.intp)
