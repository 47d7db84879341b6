"""Flags: the columns that record whether a state was entered or an event happened."""

import re
from difflib import get_close_matches

import numpy as np

from msvi_core.data.audit_codes import Code
from msvi_core.data.audit_log import AuditLog
from msvi_core.data.mapping import Mapping, State, describe_key
from msvi_core.data.parsing.cells import Floats, expand_codes
from msvi_core.data.parsing.levels import YES_NO_VALUES
from msvi_core.data.table import Table
from msvi_core.data.text import (
    VOCABULARY,
    affirms_topic,
    matches_topic,
    normalize_text,
    quote_values,
)
from msvi_core.errors import DataError
from msvi_core.text import format_count

_UNKNOWN_VALUES = sorted(set(VOCABULARY["unknown"]) - {"none"})
_MAX_FLAG_VALUES = 200
_STATUS_SUBJECT = "the event"


def parse_state_flag(table: Table, state: State, mapping: Mapping) -> Floats:
    """Return `state.flag` for each row: 1 for yes, 0 for no, NaN if blank or unknown."""
    column = str(state.flag)
    flag = _parse_flag(table, column, state.flag_value, state.name, "flag_value")
    if state.flag_value is not None and affirms_topic(state.flag_value, "death"):
        _check_death_spellings(column, table.get_levels(column).names, mapping)
    return flag


def parse_status(table: Table, mapping: Mapping) -> Floats:
    """Return `mapping.status` for each row: 1 for yes, 0 for no, NaN if blank or unknown."""
    column = str(mapping.status)
    return _parse_flag(table, column, mapping.status_value, _STATUS_SUBJECT, "status_value")


def read_state_flag(table: Table, state: State, mapping: Mapping, audit: AuditLog) -> Floats:
    """Parse `state.flag`, apply `state.blank_means_no`, and exclude patients with no answer."""
    column, flag = str(state.flag), parse_state_flag(table, state, mapping)
    is_blank = table.get_levels(column).codes < 0
    if state.blank_means_no:
        audit.record_rule(is_blank, Code.BLANK_FLAG_AS_NO, subject=state.name)
        flag[is_blank] = 0
    elif is_blank.sum() > max(1, len(is_blank) / 20) and not (flag == 0).any():
        raise DataError(
            f'Column "{column}" never says no, and is blank in'
            f" {format_count(int(is_blank.sum()), 'row')}. Only patients who reached {state.name}"
            f" would be left. If a blank means no, set {describe_key('blank_means_no')}."
        )
    _exclude_unanswered(table, column, flag, state.name, audit)
    return flag


def read_status(table: Table, mapping: Mapping, audit: AuditLog) -> Floats:
    """Parse `mapping.status`, and exclude the patients with no answer."""
    status = parse_status(table, mapping)
    _exclude_unanswered(table, str(mapping.status), status, _STATUS_SUBJECT, audit)
    return status


def _exclude_unanswered(
    table: Table, column: str, flag: Floats, subject: str, audit: AuditLog
) -> None:
    if (is_unanswered := np.isnan(flag)).any():
        is_blank = is_unanswered & (table.get_levels(column).codes < 0)
        audit.exclude_patients(is_blank, column, Code.MISSING_FLAG, subject=subject)
        audit.exclude_patients(is_unanswered, column, Code.INVALID_FLAG, subject=subject)


def _parse_flag(
    table: Table, column: str, yes_value: str | None, subject: str, value_key: str
) -> Floats:
    """Parse a flag whose yes is `yes_value`, or 1/yes if that is None.

    `subject` and `value_key` name the event and the mapping's key in error messages.
    """
    if len((text := table.get_text(column)).values) > _MAX_FLAG_VALUES:
        raise DataError(
            f'Column "{column}" has too many values to be the flag of {subject}, such as'
            f" {quote_values(text.values[:3].to_pylist())}. Choose a yes/no column."
        )
    levels, codes = table.get_levels(column)
    keys = [re.sub(r"[.,]0+$", "", normalize_text(level)) for level in levels]
    is_unknown = np.isin(keys, _UNKNOWN_VALUES)
    remedy = f"Give the value that means {subject} as {describe_key(value_key)}"
    if yes_value is None:
        answers = np.array([YES_NO_VALUES.get(key, np.nan) for key in keys], float)
        is_unexpected = np.isnan(answers) & ~is_unknown
        has_other_codes = any(key[-1:].isdigit() for key in np.array(keys)[is_unexpected])
        if has_other_codes or expand_codes(is_unexpected, codes, False).mean() > 0.01:
            raise DataError(
                f'Column "{column}" holds {quote_values(sorted(levels))}, and only 1/0, yes/no, y/n'
                f" and true/false are understood. {remedy}."
            )
    else:
        answers = _match_value(keys, normalize_text(yes_value))
        if not answers.any() and len(keys) > 1:
            raise DataError(
                f'Column "{column}" never holds "{yes_value}", only'
                f" {quote_values(sorted(levels))}. {remedy}, or remove the state."
            )
        answers[is_unknown & (answers == 0)] = np.nan
    return expand_codes(answers, codes, np.nan)


def _check_death_spellings(column: str, levels: tuple[str, ...], mapping: Mapping) -> None:
    """Raise `DataError` for an unmapped spelling of death, which would count as survival."""
    mapped = {normalize_text(s.flag_value or "") for s in mapping.states if s.flag == column}
    death_values = [value for value in mapped if affirms_topic(value, "death")]

    def is_misspelt(level: str) -> bool:
        is_word = matches_topic(level, "alive", "discharge", "negation", "death")
        matches = get_close_matches(normalize_text(level), death_values, cutoff=0.75)
        return not is_word and bool(matches)

    unmapped = [level for level in levels if normalize_text(level) not in mapped]
    if missed := [v for v in unmapped if affirms_topic(v, "death") or is_misspelt(v)]:
        raise DataError(
            f'Column "{column}" also holds {quote_values(missed)}, and those patients would count'
            f" as alive. Add a final state with each such value as {describe_key('flag_value')};"
            " states with one name are merged."
        )


def _match_value(keys: list[str], expected: str) -> Floats:
    """Mark the keys equal to `expected` or, as a later export may say yes for 1, equivalent."""
    if expected in keys or not all(key in YES_NO_VALUES for key in [expected, *keys]):
        return np.array([key == expected for key in keys], float)
    return np.array([YES_NO_VALUES[key] == YES_NO_VALUES[expected] for key in keys], float)
