"""Comparisons of a cohort with its file: the deaths, and the values merged into one state."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from msvi_core.data import limits
from msvi_core.data.accounting import (
    DeathDifference,
    DeathReconciliation,
    DifferenceCode,
    StateMerge,
)
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.flags import parse_state_flag, parse_status
from msvi_core.data.layouts.paths import Paths, StateRegistry, mark_run_ends
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.cells import Mask, expand_codes
from msvi_core.data.table import Table
from msvi_core.data.text import affirms_topic, matches_topic, normalize_text
from msvi_core.errors import DataError

BLANK_CODE = "(blank)"
"""The `StateMerge.code` of the rows whose state is blank."""


def list_merges(
    table: Table, mapping: Mapping, audit: AuditLog, states: tuple[str, ...]
) -> tuple[StateMerge, ...]:
    """List the values of the state columns that share one of `states` with another value."""
    registry, spellings = StateRegistry(mapping), {normalize_text(name): name for name in states}
    merges: list[StateMerge] = []
    for column in filter(None, (mapping.state, mapping.next_state, mapping.outcome)):
        if column == mapping.outcome and table.get_column(column).kind == "date":
            continue
        levels, codes = table.get_levels(column)
        keys = [normalize_text(registry.get_name(level, column)) for level in levels]
        blank_name = mapping.blank_state if column == mapping.state else mapping.blank_outcome
        if blank_name and (codes < 0).any():
            codes = np.where(codes < 0, len(levels), codes)
            levels = (*levels, BLANK_CODE)
            keys.append(normalize_text(registry.get_name(blank_name)))
        key_counts = Counter(keys)
        if max(key_counts.values(), default=0) < 2:
            continue
        row_counts = np.bincount(codes[codes >= 0], minlength=len(levels))
        pairs = pd.unique((audit.patient * len(levels) + codes)[codes >= 0])
        patient_counts = np.bincount(pairs % len(levels), minlength=len(levels))
        # A next state repeats the values of the state column.
        listed = {(merge.code, normalize_text(merge.state)) for merge in merges}
        merges += [
            StateMerge(column, level, spellings[key], int(row_count), int(patient_count))
            for level, key, row_count, patient_count in zip(
                levels, keys, row_counts, patient_counts, strict=True
            )
            if key_counts[key] > 1 and key in spellings and (level, key) not in listed
        ]
    return tuple(
        sorted(merges, key=lambda merge: (states.index(merge.state), -merge.patient_count))
    )


def reconcile_deaths(
    source: Table, mapping: Mapping, audit: AuditLog, paths: Paths
) -> tuple[DeathReconciliation, ...]:
    """Compare, patient by patient, the deaths in `paths` with each column that records deaths.

    `source` is the table before filtering. Mapped columns come first.
    """
    is_last = mark_run_ends(audit.patient[paths.row])
    last_state = np.full(len(audit.ids), -1)
    last_state[audit.patient[paths.row[is_last]]] = paths.state[is_last]
    is_death_state = np.array([affirms_topic(name, "death") for name in paths.states], bool)
    died_in_cohort = expand_codes(is_death_state, last_state, False)
    reasons: list[tuple[DifferenceCode, str, Mask]] = [
        ("filtered", "removed by a filter", audit.is_filtered),
        ("excluded", "set aside", audit.is_excluded),
    ]
    if is_death_state.any():
        reasons += [
            ("after_final_state", f"ended in {paths.states[state]} first", last_state == state)
            for state in np.flatnonzero(paths.is_final & ~is_death_state)
        ]
        reasons.append(("censored", "censored before the death", last_state >= 0))
    else:
        reasons.append(("not_mapped", "in no state that is named as death", last_state >= 0))

    records = []
    for column, is_death_row in _find_death_columns(source, mapping):
        died_in_file = np.zeros_like(died_in_cohort)
        died_in_file[audit.source_patient[is_death_row]] = True
        died_in_file &= audit.is_patient
        is_unexplained, differences = died_in_file & ~died_in_cohort, []
        for code, description, applies in reasons:
            if count := int((is_unexplained & applies).sum()):
                differences.append(DeathDifference(code, description, -count))
                is_unexplained &= ~applies
        if count := int((died_in_cohort & ~died_in_file).sum()):
            differences.append(
                DeathDifference("not_in_column", "more are recorded only elsewhere", count)
            )
        counts = int(died_in_file.sum()), int(died_in_cohort.sum())
        records.append(DeathReconciliation(column, *counts, tuple(differences)))
    return tuple(records)


def _find_death_columns(table: Table, mapping: Mapping) -> Iterator[tuple[str, Mask]]:
    """Yield each column that records a death, with the rows in which it does."""
    mapped = {table.resolve_name(name): name for name in mapping.path_columns}
    for name in dict.fromkeys([*mapped, *table.names]):
        if name in mapped or matches_topic(name, "death", "outcome", "discharge"):
            # The rows that a filter removes may hold values that the mapping cannot read.
            with suppress(DataError):
                is_death_row = _mark_deaths(table, mapped.get(name, name), mapping)
                if is_death_row is not None and is_death_row.any():
                    yield name, is_death_row


def _mark_deaths(table: Table, name: str, mapping: Mapping) -> Mask | None:
    """Mark the rows in which column `name` records a death; None if it records none."""
    registry = StateRegistry(mapping)
    deaths = [s for s in mapping.states if affirms_topic(registry.get_name(s.name), "death")]
    if flagged := [state for state in deaths if state.flag == name]:
        flags = np.array([parse_state_flag(table, state, mapping) for state in flagged])
        return np.asarray((flags == 1).any(axis=0))
    column = table.get_column(name)
    is_filled: Mask = np.isfinite(column.values)
    if timed := [state for state in deaths if state.time == name]:
        return is_filled if any(state.flag is None for state in timed) else None
    if name in (mapping.status, mapping.id, mapping.time, mapping.stop):
        return None
    is_state_column = name in (mapping.state, mapping.next_state, mapping.outcome)
    if column.kind != "date" and (is_state_column or column.kind == "category"):
        if len(table.get_text(name).values) > limits.MAX_LEVELS:
            return None
        levels, codes = table.get_levels(name)
        names = [registry.get_name(level, name) if is_state_column else level for level in levels]
        is_death = expand_codes(
            np.array([affirms_topic(n, "death") for n in names], bool), codes, False
        )
        event_column = mapping.state if mapping.layout == "endpoints" else mapping.next_state
        if mapping.status and name == event_column:
            return np.asarray(is_death & (parse_status(table, mapping) == 1))
        return is_death
    is_about_other_event = matches_topic(name, "no_move", "prior", "alive", "either_ending")
    if name != mapping.outcome and (is_about_other_event or not affirms_topic(name, "death")):
        return None
    if column.kind == "yes/no":
        return np.asarray(column.values == 1)
    # A time that nearly every row has is the end of follow-up, not the time of a death.
    is_time = column.kind == "date" or (column.kind == "number" and matches_topic(name, "time"))
    return is_filled if name == mapping.outcome or (is_time and is_filled.mean() < 0.95) else None
