"""From a table and a mapping to a cohort."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from msvi_core.data.accounting import Accounting
from msvi_core.data.admissions import assign_admission_ids
from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.cohort import Cohort, Transition, list_observed_transitions
from msvi_core.data.covariates import Segments, build_pieces, read_labels, read_variables
from msvi_core.data.follow_up import apply_follow_up, get_landmark
from msvi_core.data.layouts.endpoints import build_endpoint_paths
from msvi_core.data.layouts.events import build_event_paths
from msvi_core.data.layouts.paths import Paths, find_last_marked, mark_run_ends, mark_run_starts
from msvi_core.data.layouts.patients import build_patient_paths
from msvi_core.data.layouts.stays import build_stay_paths
from msvi_core.data.layouts.time_units import resolve_time_unit
from msvi_core.data.mapping import Mapping, describe_key
from msvi_core.data.measurements import add_measurements
from msvi_core.data.parsing.cells import Ints
from msvi_core.data.reconciliation import list_merges, reconcile_deaths
from msvi_core.data.row_selection import select_analysis_rows
from msvi_core.data.table import Table
from msvi_core.data.text import matches_topic, normalize_text, quote_values
from msvi_core.errors import DataError

_PATH_BUILDERS = {
    "patients": build_patient_paths,
    "stays": build_stay_paths,
    "events": build_event_paths,
    "endpoints": build_endpoint_paths,
}


def build_cohort(table: pd.DataFrame, mapping: Mapping) -> Cohort:
    """Turn the rows of a table into patients' stays.

    Parameters
    ----------
    table : DataFrame
        The output of `read_table` or `read_tables`, or any DataFrame. It is not modified.
    mapping : Mapping
        The columns that hold the states, the times and the variables.

    Returns
    -------
    Cohort
        Every patient is in `stays`, set aside in `problems`, or counted under a filter in
        `accounting`.

    Raises
    ------
    DataError
        If the mapping does not fit the table. An invalid record only excludes its patient.
    """
    if not isinstance(mapping, Mapping):
        raise DataError(
            f"`mapping` must be a Mapping; got {type(mapping).__name__}. Use Mapping.from_dict."
        )
    return build_cohort_from_table(Table.from_frame(table), mapping)


def build_cohort_from_table(source: Table, mapping: Mapping) -> Cohort:
    """Run `build_cohort` on a `Table`, reusing the columns that it has already typed."""
    for name in (*mapping.path_columns, *mapping.variables):
        source.resolve_name(name)
    source = source.apply_corrections(mapping.types, mapping.missing)
    given_mapping, mapping = mapping, resolve_time_unit(source, mapping)
    build_paths, precedes_readmission = _PATH_BUILDERS[mapping.layout], None
    if mapping.split_admissions:
        source, precedes_readmission = assign_admission_ids(source, mapping, build_paths)
    audit = AuditLog(source, mapping, precedes_readmission)
    if mapping.time_unit != given_mapping.time_unit:
        audit.report_column(None, Code.UNIT_FROM_NAMES, unit=mapping.time_unit)
    table = select_analysis_rows(source, mapping, audit)
    audit.record_rule(audit.precedes_readmission, Code.READMISSION_SPLIT)
    for name in mapping.path_columns:
        if table.is_empty(name):
            audit.report_column(name, Code.EMPTY_COLUMN)
    paths = apply_follow_up(build_paths(table, mapping, audit), mapping, audit)
    columns = read_variables(table, mapping, audit)
    state_order = _order_states(paths, audit.patient[paths.row], mapping)
    states = tuple(paths.states[index] for index in state_order)
    stays, segments = _build_stays(paths, state_order, mapping, audit)
    untimed = {name: column for name, column in columns.items() if not column.measurements}
    pieces, variables = build_pieces(segments, paths, untimed, mapping, audit)
    pieces, variables = add_measurements(
        pieces, variables, segments, paths, table, columns, mapping, audit
    )
    return Cohort(
        stays=stays,
        pieces=pieces,
        variables=variables,
        states=states,
        final_states=tuple(paths.states[index] for index in state_order if paths.is_final[index]),
        transitions=_select_transitions(list_observed_transitions(stays), states, mapping),
        limited_to={
            name: _resolve_states(allowed, states, mapping, "limited_to")
            for name, allowed in mapping.limited_to.items()
        },
        problems=audit.build_problem_table(),
        rules=audit.build_rule_table(),
        patients_in_file=int(audit.is_patient.sum()),
        time_unit=paths.time_unit,
        accounting=Accounting(
            steps=audit.build_flow_steps(),
            merges=list_merges(table, mapping, audit, states),
            deaths=reconcile_deaths(source, mapping, audit, paths),
            open_ended_states=paths.open_ended_states,
        ),
        labels=read_labels(table, mapping, list(columns)),
        mapping=given_mapping,
    )


def _order_states(paths: Paths, patient: Ints, mapping: Mapping) -> list[int]:
    """Order the states: final ones last; the rest as listed or by how many start in them."""
    indices = range(len(paths.states))
    if mapping.layout == "patients":
        return sorted(indices, key=lambda index: paths.is_final[index])
    start_counts = np.bincount(paths.state[mark_run_starts(patient)], minlength=len(indices))
    keys = [
        (
            paths.is_final[index],
            -start_counts[index],
            not matches_topic(name, "death"),
            re.sub(r"\d+", lambda digits: digits[0].zfill(12), normalize_text(name)),
        )
        for index, name in enumerate(paths.states)
    ]
    return sorted(indices, key=keys.__getitem__)


def _build_stays(
    paths: Paths, state_order: list[int], mapping: Mapping, audit: AuditLog
) -> tuple[pd.DataFrame, Segments]:
    """Return `Cohort.stays` and the segments of those stays."""
    patient, time = audit.patient[paths.row], paths.time
    state, is_absorbed = np.argsort(state_order)[paths.state], paths.is_final[paths.state]
    is_last = mark_run_ends(patient)
    stop = np.where(is_last, paths.end, np.roll(time, -1))
    target = np.where(is_last, -1, np.roll(state, -1))
    first_time = time[find_last_marked(mark_run_starts(patient))]
    is_instant_start = ~is_last & ~np.roll(is_absorbed, -1) & (stop == first_time)
    is_dropped = is_absorbed | (is_instant_start & (not mapping.zero_is_move))
    if landmark := get_landmark(paths, mapping):
        is_instant_start &= stop > landmark
        is_dropped |= stop <= landmark
        time = np.maximum(time, landmark)
    audit.record_rule(
        paths.row[is_instant_start & (target != state)],
        Code.ZERO_AS_MOVE if mapping.zero_is_move else Code.ZERO_AS_START,
    )
    observation = np.flatnonzero(~is_dropped)
    patient, state, target = patient[observation], state[observation], target[observation]
    time, stop = time[observation], stop[observation]
    starts_stay, ends_stay = mark_run_starts(patient, state), mark_run_ends(patient, state)
    starts_patient = mark_run_starts(patient[starts_stay])
    state_dtype = pd.CategoricalDtype([paths.states[index] for index in state_order])
    stays = pd.DataFrame(
        {
            "patient": pd.Categorical.from_codes(
                starts_patient.cumsum() - 1, audit.ids[patient[starts_stay][starts_patient]]
            ),
            "state": pd.Categorical.from_codes(state[starts_stay], dtype=state_dtype),
            # Adding zero turns -0.0 into 0.0.
            "start": time[starts_stay] + 0.0,
            "stop": stop[ends_stay] + 0.0,
            "next_state": pd.Categorical.from_codes(target[ends_stay], dtype=state_dtype),
        }
    )
    stay, has_zero_length = starts_stay.cumsum() - 1, time[starts_stay] == stop[ends_stay]
    moves_at_once = has_zero_length & (target[ends_stay] >= 0)
    audit.record_rule(paths.row[observation][starts_stay][moves_at_once], Code.ZERO_LENGTH_STAY)
    is_kept = np.where(has_zero_length[stay], ends_stay, stop > time)
    return stays, Segments(stay[is_kept], time[is_kept], stop[is_kept], observation[is_kept])


def _resolve_states(
    names: Iterable[str], states: tuple[str, ...], mapping: Mapping, key: str
) -> tuple[str, ...]:
    """Return the cohort's spelling of the state names or codes that the mapping's `key` lists."""
    by_name = {normalize_text(state): state for state in states}
    by_code = {
        normalize_text(code): by_name[normalize_text(name)]
        for code, name in mapping.names.items()
        if normalize_text(name) in by_name
    }
    known = by_code | by_name
    if unknown := [name for name in names if normalize_text(name) not in known]:
        raise DataError(
            f"{describe_key(key)} names {quote_values(unknown)}, but the states are"
            f" {quote_values(states, 10)}. Choose among these."
        )
    return tuple(known[normalize_text(name)] for name in names)


def _select_transitions(
    observed: tuple[Transition, ...], states: tuple[str, ...], mapping: Mapping
) -> tuple[Transition, ...]:
    """Return those of `observed` that `mapping.transitions` lists, or all if it lists none."""
    requested = {
        _resolve_states(transition, states, mapping, "transitions")
        for transition in mapping.transitions
    }
    selected = tuple(move for move in observed if move in requested or not requested)
    if requested and not selected:
        raise DataError(
            f"No patient makes the chosen transitions. Choose among {quote_values(observed, 10)}."
        )
    return selected
