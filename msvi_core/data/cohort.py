"""The cohort: the methods' only view of the user's data, whatever its layout was."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.accounting import Accounting
from msvi_core.data.audit_codes import EXCLUDED_ACTION
from msvi_core.data.mapping import Mapping
from msvi_core.errors import DataError

__all__ = ["EXCLUDED_ACTION", "Cohort", "Transition", "VariableLabel", "list_observed_transitions"]


class Transition(NamedTuple):
    """A move from the state `origin` to the state `target`."""

    origin: str
    target: str

    def __str__(self) -> str:
        return f"{self.origin} → {self.target}"


class VariableLabel(NamedTuple):
    """A variable's display name, and its unit or an empty string."""

    label: str
    unit: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Patients' stays in states, with the variables known during them.

    Attributes
    ----------
    stays : DataFrame
        patient, state, start, stop, next_state (missing if censored), on a RangeIndex. A
        patient's stays are adjacent and in time order. `patient` is a categorical of text with no
        unused category; `state` and `next_state` are categoricals over `states`.
    pieces : DataFrame
        stay (its row in `stays`), start, stop, in order. A stay is one piece until a value
        changes. Only the single piece of a stay of length zero has length zero.
    variables : DataFrame
        One row for each piece: finite floats with NaN for missing, or categoricals of text. The
        first category is the reference level; for a yes/no variable it is "no".
    states, final_states : tuple of str
        All states, and the absorbing ones.
    transitions : tuple of Transition
        The transitions to rank: each that occurs, unless the mapping chose some.
    limited_to : dict
        The variables that apply only in some states, with those states.
    problems : DataFrame
        patient, row (as the user's spreadsheet numbers it), column, problem, action, code.
    rules : DataFrame
        rule, patients, code: how many patients each rule for building stays affected.
    patients_in_file : int
        The analysed, excluded and filtered patients together.
    time_unit : str
        The unit of `start` and `stop` as a plural noun, such as "days".
    accounting : Accounting
        The flow of patients, the merged states and the reconciliation of deaths.
    labels : dict
        The `VariableLabel` of each variable that has a label or a unit.
    mapping : Mapping or None
        The mapping that built the cohort; None for a selection of its patients.
    """

    stays: pd.DataFrame
    pieces: pd.DataFrame
    variables: pd.DataFrame
    states: tuple[str, ...]
    final_states: tuple[str, ...]
    transitions: tuple[Transition, ...]
    limited_to: dict[str, tuple[str, ...]]
    problems: pd.DataFrame
    rules: pd.DataFrame
    patients_in_file: int
    time_unit: str
    accounting: Accounting = field(default_factory=Accounting)
    labels: dict[str, VariableLabel] = field(default_factory=dict)
    mapping: Mapping | None = None

    def __repr__(self) -> str:
        return (
            f"<Cohort of {self.patient_count:,} patients: {len(self.stays):,} stays,"
            f" {self.variables.shape[1]:,} variables; {', '.join(map(str, self.transitions))}>"
        )

    @property
    def patient_count(self) -> int:
        """The number of analysed patients."""
        return len(self.stays["patient"].cat.categories)

    @property
    def excluded_count(self) -> int:
        """The number of eligible patients set aside; `problems` has one row for each."""
        return self.patients_in_file - self.accounting.filtered_count - self.patient_count

    def list_variables_in(self, state: str) -> list[str]:
        """Return the variables that may explain transitions out of `state`."""
        return [name for name in self.variables if state in self.limited_to.get(str(name), [state])]

    def select_patients(self, patients: Iterable[object]) -> "Cohort":
        """Return the cohort of the given ids, with their transitions and an empty accounting.

        Raises
        ------
        DataError
            If no id in `patients` is in the cohort.
        """
        is_kept = self.stays["patient"].isin([str(patient) for patient in patients]).to_numpy()
        if not is_kept.any():
            raise DataError("None of the ids in `patients` is in the cohort.")
        stays = self.stays[is_kept].reset_index(drop=True)
        stays["patient"] = stays["patient"].cat.remove_unused_categories()
        stay_index = self.pieces["stay"].to_numpy()
        pieces = self.pieces.assign(stay=(np.cumsum(is_kept) - 1)[stay_index])[is_kept[stay_index]]
        observed = list_observed_transitions(stays)
        return replace(
            self,
            stays=stays,
            pieces=pieces.reset_index(drop=True),
            variables=self.variables[is_kept[stay_index]].reset_index(drop=True),
            transitions=tuple(move for move in self.transitions if move in observed),
            problems=self.problems.iloc[:0],
            rules=self.rules.iloc[:0],
            patients_in_file=len(stays["patient"].cat.categories),
            accounting=Accounting(open_ended_states=self.accounting.open_ended_states),
            mapping=None,
        )


def list_observed_transitions(stays: pd.DataFrame) -> tuple[Transition, ...]:
    """Return each transition that occurs in `stays`, in the order of the states."""
    states = stays["state"].cat.categories
    origin, target = (stays[key].cat.codes.to_numpy(int) for key in ("state", "next_state"))
    pairs = np.flatnonzero(np.bincount((origin * len(states) + target)[target >= 0]))
    return tuple(Transition(*states[list(divmod(pair, len(states)))]) for pair in pairs)
