"""Patterns of missing values: those that predict a transition, and those to point out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.ranking.encoding import list_grouping_variables
from msvi_core.methods.ranking.records import format_value

MISSINGNESS_Z = 3.5

MIN_NOTE_PATIENTS = 20
MAX_GROUPING_VARIABLES = 100
MIN_MISSING_IN_GROUP, MAX_MISSING_ELSEWHERE = 0.98, 0.5
MIN_DISTINCT_VALUES = 20
MIN_FILL_IN_FRACTION = 0.05
MIN_FILL_IN_RATIO = 4
"""A fill-in value is this many times as frequent as the next commonest value."""


class Note(NamedTuple):
    """A row of `Result.notes`."""

    variable: str
    code: str
    group_variable: str | None
    level: str | None
    value: float
    patients: int


def flag_informative_missingness(is_missing: Bools, residual: Floats, variance: Floats) -> Bools:
    """Return whether a score test finds that each variable's being missing predicts `residual`.

    `is_missing` is (variable, piece), and `variance` is that of each piece's residual.
    """
    score, missing_variance = np.zeros((2, len(is_missing)))
    for index in np.flatnonzero(is_missing.any(axis=1)):
        score[index] = residual[is_missing[index]].sum()
        missing_variance[index] = variance[is_missing[index]].sum()
    information = missing_variance * (1 - missing_variance / max(variance.sum(), 1e-12))
    is_informative: Bools = score**2 > MISSINGNESS_Z**2 * information + 1e-9
    return is_informative


def build_notes(cohort: Cohort) -> pd.DataFrame:
    """Return `Result.notes`: variables missing for a whole group, and fill-in values."""
    patient = cohort.stays["patient"].cat.codes.to_numpy(np.intp)[cohort.pieces["stay"].to_numpy()]
    notes = _find_missing_groups(cohort, patient) + _find_fill_in_values(cohort, patient)
    return pd.DataFrame(notes, columns=Note._fields).astype({"value": float, "patients": int})


def _find_missing_groups(cohort: Cohort, patient: Ints) -> list[Note]:
    """Find each variable that one grouping variable's levels, such as a hospital, never record."""
    first_pieces = np.flatnonzero(np.diff(patient, prepend=-1))
    is_missing = cohort.variables.isna()
    never_recorded = {
        name: np.logical_and.reduceat(is_missing[name].to_numpy(), first_pieces)
        for name in is_missing.columns[is_missing.sum() >= MIN_NOTE_PATIENTS]
    }
    notes: dict[str, list[Note]] = {}
    for group_name in _list_sites_and_periods(cohort) if never_recorded else []:
        codes, levels = pd.factorize(cohort.variables[group_name].values[first_pieces], sort=True)
        codes = codes + 1  # 0 holds the patients whose group is unknown.
        sizes = np.bincount(codes)
        for name, is_absent in never_recorded.items():
            counts = np.bincount(codes[is_absent], minlength=len(sizes))
            is_whole = (counts >= MIN_MISSING_IN_GROUP * sizes) & (counts >= MIN_NOTE_PATIENTS)
            is_whole[0] = False
            is_recorded_elsewhere = (
                counts[~is_whole].sum() < MAX_MISSING_ELSEWHERE * sizes[~is_whole].sum()
            )
            explained_count = sum(note.patients for note in notes.get(name, ()))
            if is_recorded_elsewhere and counts[is_whole].sum() > explained_count:
                notes[name] = [
                    Note(name, "missing_in_group", group_name, format_value(level), np.nan, count)
                    for level, count in zip(levels[is_whole[1:]], counts[is_whole], strict=True)
                ]
    return [note for name in never_recorded for note in notes.get(name, ())]


def _list_sites_and_periods(cohort: Cohort) -> list[str]:
    """Return the grouping variables other than yes/no ones, where missing means not applicable."""
    names = [
        name
        for name in list_grouping_variables(cohort)
        if list(getattr(cohort.variables[name].dtype, "categories", ())) != ["no", "yes"]
    ]
    names.sort(key=lambda name: cohort.variables[name].dtype != "category")
    return names[:MAX_GROUPING_VARIABLES]


def _find_fill_in_values(cohort: Cohort, patient: Ints) -> list[Note]:
    """Find each measurement with a spike inside its range, other than at zero."""
    notes = []
    for name, column in cohort.variables.select_dtypes("number").items():
        values = column.to_numpy()
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if len(distinct) < MIN_DISTINCT_VALUES:
            continue
        mode = counts.argmax()
        is_spike = counts[mode] >= max(MIN_FILL_IN_FRACTION * counts.sum(), MIN_NOTE_PATIENTS)
        is_spike = is_spike and counts[mode] >= MIN_FILL_IN_RATIO * np.partition(counts, -2)[-2]
        if is_spike and distinct[mode] != 0 and 0 < mode < len(distinct) - 1:
            patient_count = len(np.unique(patient[values == distinct[mode]]))
            if patient_count >= MIN_NOTE_PATIENTS:
                notes.append(Note(name, "fill_in_value", None, None, distinct[mode], patient_count))
    return notes
