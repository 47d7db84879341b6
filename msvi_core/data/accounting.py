"""Records of how the patients, states and deaths of a file relate to those of its cohort."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

DifferenceCode = Literal[
    "filtered", "excluded", "censored", "after_final_state", "not_mapped", "not_in_column"
]


class FlowStep(NamedTuple):
    """One box of a STROBE flow chart. A filter or an exclusion counts what it removed."""

    kind: Literal["source", "filter", "exclusion", "analysed"]
    code: str
    description: str
    patient_count: int
    row_count: int


class StateMerge(NamedTuple):
    """A value of `column` that shares its state with another value."""

    column: str
    code: str
    state: str
    row_count: int
    patient_count: int


class DeathDifference(NamedTuple):
    """One reason for a difference; `patient_count` is negative for deaths the cohort lacks."""

    code: DifferenceCode
    description: str
    patient_count: int


class DeathReconciliation(NamedTuple):
    """Deaths in one column of the file; `file_count` plus the differences is `cohort_count`."""

    column: str
    file_count: int
    cohort_count: int
    differences: tuple[DeathDifference, ...]


@dataclass(frozen=True)
class Accounting:
    """What became of the file's patients, states and deaths.

    Attributes
    ----------
    steps : tuple of FlowStep
        The source, each filter, each reason for exclusion and the analysed patients, in order.
    merges : tuple of StateMerge
        The values that were merged into one state.
    deaths : tuple of DeathReconciliation
        One record for each column of the file that records deaths.
    open_ended_states : tuple of str
        States with no mapped time of leaving, whose stay includes any later return.
    """

    steps: tuple[FlowStep, ...] = ()
    merges: tuple[StateMerge, ...] = ()
    deaths: tuple[DeathReconciliation, ...] = ()
    open_ended_states: tuple[str, ...] = ()

    @property
    def filtered_count(self) -> int:
        """The number of patients that the filters removed."""
        return sum(step.patient_count for step in self.steps if step.kind == "filter")
