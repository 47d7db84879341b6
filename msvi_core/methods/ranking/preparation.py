"""From a cohort and settings to each transition's `RankingTask`."""

from typing import NamedTuple

import numpy as np

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.errors import DataError
from msvi_core.methods.ranking.encoding import (
    MAX_GROUPING_LEVELS,
    EncodedVariables,
    encode_variables,
    list_grouping_variables,
)
from msvi_core.methods.ranking.history import (
    ENTRY_TIME,
    add_history_variables,
    is_entry_time_biased,
)
from msvi_core.methods.ranking.imputation import Imputer, impute_variables
from msvi_core.methods.ranking.recodes import find_recodes
from msvi_core.methods.ranking.records import LeftOut, ValueContrast
from msvi_core.methods.ranking.rounding import select_default_contrast
from msvi_core.methods.ranking.task import RankingTask
from msvi_core.methods.survival.risk_sets import RiskSet, build_risk_sets
from msvi_core.settings import Settings


class PreparedCohort(NamedTuple):
    """The task of each transition, in the cohort's order, and the imputer of each origin state."""

    tasks: dict[Transition, RankingTask]
    imputers: dict[str, Imputer]


def prepare_tasks(cohort: Cohort, settings: Settings) -> PreparedCohort:
    """Encode, deduplicate and impute each state's variables once, for all of its transitions.

    Raises `DataError` if `settings` does not apply to `cohort`.
    """
    cohort = add_history_variables(cohort, settings)
    _check_settings(cohort, settings)
    risk_sets = build_risk_sets(cohort, settings.clock, settings.strata)
    contrasts = {
        name: select_default_contrast(column.values) for name, column in cohort.variables.items()
    }
    is_predictive = settings.learner == "adaptive"  # Only its fits become risk models.
    tasks, imputers, states = {}, {}, {}
    for transition in cohort.transitions:
        origin, risk_set = transition.origin, risk_sets[transition]
        if origin not in states:
            variables, left_out = _select_variables(cohort, settings, origin, risk_set, contrasts)
            strata = None
            if settings.strata is not None:
                strata = cohort.variables[settings.strata].iloc[risk_set.piece]
            variables, imputers[origin] = impute_variables(variables, strata, is_predictive)
            states[origin] = variables, left_out
        variables, left_out = states[origin]
        tasks[transition] = RankingTask(risk_set, variables, settings, left_out)
    return PreparedCohort(tasks, imputers)


def _select_variables(
    cohort: Cohort,
    settings: Settings,
    state: str,
    risk_set: RiskSet,
    contrasts: dict[str, ValueContrast | None],
) -> tuple[EncodedVariables, dict[str, LeftOut]]:
    """Return the variables to rank in `state`, and the reason for leaving out each other one."""
    allowed = cohort.list_variables_in(state)
    excluded = {} if settings.strata is None else {settings.strata: LeftOut("strata")}
    if is_entry_time_biased(cohort, settings, state):
        excluded[ENTRY_TIME] = LeftOut("zero_length_stays")
    names = [name for name in allowed if name not in excluded]
    variables, left_out = encode_variables(cohort, names, risk_set, contrasts)
    left_out |= dict.fromkeys(cohort.limited_to.keys() - set(allowed), LeftOut("limited"))
    left_out |= excluded
    recodes = find_recodes(variables, cohort.variables, risk_set.piece, settings.adjust_for or ())
    left_out |= {name: LeftOut("recode", source) for name, source in recodes.items()}
    kept = np.flatnonzero([spec.name not in recodes for spec in variables.specs])
    return variables.select_variables(kept), left_out


def _check_settings(cohort: Cohort, settings: Settings) -> None:
    names = set(cohort.variables)
    if settings.strata is not None and not (
        settings.strata in names and list_grouping_variables(cohort, [settings.strata])
    ):
        raise DataError(
            f"'{settings.strata}' cannot define strata. Choose one of the mapping's variables that"
            f" is a category with 2 to {MAX_GROUPING_LEVELS} levels, such as the hospital."
        )
    if unknown := [name for name in settings.adjust_for or () if name not in names]:
        raise DataError(
            f"Cannot adjust for '{unknown[0]}', which is not among the mapping's variables. Add it"
            " there, or remove it from the variables to adjust for."
        )
    for group, members in settings.groups.items():
        if unknown := [name for name in members if name not in names]:
            raise DataError(
                f"The group '{group}' names '{unknown[0]}', which is not among the mapping's"
                " variables. Add it there, or remove it from the group."
            )
    if settings.risk_index != "martingale" and len(cohort.pieces) > len(cohort.stays):
        raise DataError(
            "Some variables change during a stay, and then only the martingale residual is defined."
            " Choose that risk index, or leave out the variables that change."
        )
