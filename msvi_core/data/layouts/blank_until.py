"""The check that a blank Until can mean that the patient never returned."""

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.mapping import Mapping, State, describe_key
from msvi_core.data.parsing.cells import Mask
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.table import Table
from msvi_core.data.text import matches_topic
from msvi_core.text import format_count

BLANK_UNTIL_OPTIONS = {
    "censor": "Not recorded: censor them on entering",
    "exclude": "Not recorded: set them aside",
    "no_return": "They never went back",
}

_MIN_BLANK_COUNT = 5
_MAX_BLANK_FRACTION = 0.1
_MAX_P_VALUE = 1e-4


def check_blank_until(
    table: Table,
    state: State,
    mapping: Mapping,
    audit: AuditLog,
    *,
    is_blank: Mask,
    left_alive: Mask,
) -> None:
    """Question the blanks in `state.until` among patients who later left alive.

    A patient who dies or is censored in a state has no time of leaving it. One who is discharged
    rarely leaves straight from it.

    Parameters
    ----------
    is_blank : ndarray of bool
        The rows that entered the state and have no Until.
    left_alive : ndarray of bool
        The rows that entered the state and whose path ends other than in death.

    Raises
    ------
    NeedsChoice
        If one level of a site column or a variable never has an Until while the others do.
    """
    if (blank_count := int((is_blank & left_alive).sum())) < _MIN_BLANK_COUNT:
        return
    if group := _find_blank_group(table, mapping, is_blank, left_alive):
        raise NeedsChoice(
            f'Column "{state.until}" is blank for everyone who entered {state.name} and left alive'
            f" {group}, so a blank cannot mean that they never went back to {mapping.first_state}."
            f" Censor or exclude those patients with {describe_key('blank_until')}, or remove"
            f" {describe_key('until')}.",
            "blank_until",
            BLANK_UNTIL_OPTIONS,
            state.until,
        )
    if blank_count > _MAX_BLANK_FRACTION * left_alive.sum():
        patients = format_count(blank_count, "survivor")
        code = Code.UNEXPLAINED_BLANK_UNTIL
        audit.report_column(state.until, code, patients=patients, state=state.name)


def _find_blank_group(
    table: Table, mapping: Mapping, is_blank: Mask, left_alive: Mask
) -> str | None:
    """Describe a level whose `left_alive` rows are all blank, beyond what chance explains."""
    site_names = [name for name in table.names if matches_topic(name, "site")]
    for name in dict.fromkeys([*site_names, *mapping.variables]):
        column = table.get_column(name)
        # A flag such as hospital_discharge describes the outcome, not a site.
        if column.kind != "category" or name in mapping.path_columns:
            continue
        rows = left_alive & ~np.isnan(column.values)
        levels = column.values[rows].astype(np.intp)
        sizes, blank_counts = np.bincount(levels), np.bincount(levels, is_blank[rows])
        other_rates = (blank_counts.sum() - blank_counts + 1) / (sizes.sum() - sizes + 1)
        is_all_blank = (blank_counts == sizes) & (sizes >= _MIN_BLANK_COUNT) & (other_rates < 0.5)
        for level in np.flatnonzero(is_all_blank & (other_rates**sizes < _MAX_P_VALUE)):
            count = format_count(int(sizes[level]), "patient")
            return f'with "{column.levels[level]}" in "{name}" ({count})'
    return None
