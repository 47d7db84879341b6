"""Small tables and mappings, and cohorts summarised as one line a patient."""

from textwrap import dedent

import pandas as pd

import msvi_core as msvi
from msvi_core.data.audit_codes import EXCLUDED_ACTION

ICU = {"name": "ICU", "time": "icu_day", "flag": "icu"}
DEATH = {"name": "Death", "time": "end_day", "flag": "died", "final": True}
PATIENTS = {"layout": "patients", "id": "id", "first_state": "Ward", "states": [ICU, DEATH]}
STAYS = {"layout": "stays", "id": "id", "state": "unit", "start": "in", "stop": "out"}
EVENTS = {"layout": "events", "id": "id", "state": "unit", "time": "at", "final": ["Died", "Home"]}


def read_text(text, **reading):
    return msvi.read_table(dedent(text).lstrip("\n").encode(), msvi.Reading(**reading))


def make_cohort(rows, base_keys, **keys):
    """Build a cohort from CSV text or a DataFrame, with `keys` overriding `base_keys`."""
    table = read_text(rows) if isinstance(rows, str) else rows
    return msvi.build_cohort(table, msvi.Mapping.from_dict(base_keys | keys))


def format_paths(cohort):
    """Return each patient's states with their entry times; "." marks censoring."""
    paths = {}
    for patient, stays in cohort.stays.groupby("patient", observed=True):
        last = stays.iloc[-1]
        ending = "." if pd.isna(last.next_state) else last.next_state
        steps = [*zip(stays.state, stays.start, strict=True), (ending, last.stop)]
        paths[patient] = " ".join(f"{state} {time:g}" for state, time in steps)
    return paths


def get_exclusions(cohort):
    """Return the reason for each excluded patient."""
    excluded = cohort.problems[cohort.problems.action == EXCLUDED_ACTION]
    return dict(zip(excluded.patient, excluded.problem, strict=True))


def count_affected(cohort, code):
    """Return the number of patients that the rules with this `Code` affected."""
    return cohort.rules.patients[cohort.rules.code == code.key].sum()


def make_variable_cohort(cells):
    """Build a cohort whose variable x has these cells."""
    table = pd.DataFrame({"x": cells, "end_day": 5.0, "died": True})
    return make_cohort(table, PATIENTS, id=None, states=[DEATH], variables=["x"])
