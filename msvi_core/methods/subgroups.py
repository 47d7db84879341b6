"""Subgroups of patients, defined by a variable's value at each patient's start."""

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.errors import DataError
from msvi_core.methods.ranking.encoding import list_grouping_variables
from msvi_core.methods.survival.stay_indices import find_first_and_last_stays, find_first_pieces
from msvi_core.text import format_list

MAX_SUBGROUP_COUNT = 12
MISSING_LABEL = "(blank)"


def list_subgroup_variables(cohort: Cohort) -> list[str]:
    """Return the variables with 2 to `MAX_SUBGROUP_COUNT` levels that are known at the start."""
    later = _list_later_variables(cohort)
    names = [name for name in list_grouping_variables(cohort) if name not in later]
    return [name for name in names if cohort.variables[name].nunique() <= MAX_SUBGROUP_COUNT]


def assign_subgroups(cohort: Cohort, variable: str) -> pd.Categorical:
    """Return each patient's subgroup, indexed by the codes of `cohort.stays["patient"]`.

    Patients with a missing value form a subgroup, so every patient has one.
    """
    if variable in _list_later_variables(cohort):
        raise DataError(
            f"'{variable}' cannot define subgroups: it is limited to"
            f" {format_list(cohort.limited_to[variable])}, so it is not known at every patient's"
            " start."
        )
    if variable not in list_subgroup_variables(cohort):
        raise DataError(
            f"'{variable}' cannot define subgroups. Choose one of the mapping's variables that has"
            f" 2 to {MAX_SUBGROUP_COUNT} levels, such as hospital or sex."
        )
    first_stays, _ = find_first_and_last_stays(cohort)
    first_stays = first_stays[np.argsort(cohort.stays["patient"].cat.codes.iloc[first_stays])]
    levels = to_levels(cohort.variables[variable].iloc[find_first_pieces(cohort, first_stays)])
    if MISSING_LABEL not in levels.cat.categories:
        levels = levels.cat.add_categories(MISSING_LABEL)
    return levels.fillna(MISSING_LABEL).cat.remove_unused_categories().array


def to_levels(values: pd.Series) -> pd.Series:
    """Return `values` as a categorical of text. Numbers keep every digit, so codes stay apart."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    codes, distinct = values.factorize(sort=True)
    labels = [np.format_float_positional(value, trim="-") for value in distinct]
    return pd.Series(pd.Categorical.from_codes(codes, labels), values.index, name=values.name)


def _list_later_variables(cohort: Cohort) -> list[str]:
    """Return the variables that do not count in some patient's first state.

    Grouping by one would select patients by their future path (immortal time bias).
    """
    first_stays, _ = find_first_and_last_stays(cohort)
    first_states = set(cohort.stays["state"].iloc[first_stays].unique())
    return [name for name, states in cohort.limited_to.items() if first_states - set(states)]
