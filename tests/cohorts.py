"""Cohorts for tests, written by hand or simulated."""

from functools import cache

import numpy as np
import pandas as pd

import msvi_core as msvi
from msvi_core.samples import SAMPLES
from msvi_core.study.simulator import Hazard, simulate_stays


@cache
def load_sample_cohort(key):
    return msvi.build_cohort(msvi.read_table(SAMPLES[key].path), SAMPLES[key].mapping)


def build_cohort_from_stays(stays, variables=(), **keys):
    columns = {name: name for name in ("state", "start", "stop", "next_state")}
    mapping = msvi.Mapping(layout="stays", id="patient", variables=variables, **columns | keys)
    return msvi.build_cohort(stays, mapping)


def build_cohort_from_paths(*paths, **variables):
    """A path such as 'Ward 0 ICU 2 . 5' gives each state's entry time; '.' ends follow-up."""
    rows = []
    for patient, path in enumerate(paths):
        states, times = path.split()[::2], [float(time) for time in path.split()[1::2]]
        values = [column[patient] for column in variables.values()]
        for k, target in enumerate(states[1:]):
            next_state = None if target == "." else target
            rows.append((patient, states[k], times[k], times[k + 1], next_state, *values))
    columns = ["patient", "state", "start", "stop", "next_state", *variables]
    return build_cohort_from_stays(pd.DataFrame(rows, columns=columns), list(variables))


def simulate_cohort(variables, hazards, follow_up=np.inf, seed=0):
    stays = simulate_stays(variables, hazards, "Ward", follow_up, np.random.default_rng(seed))
    return build_cohort_from_stays(stays, list(variables))


def simulate_normal_variables(patient_count, variable_count, seed=0):
    values = np.random.default_rng([seed, 1]).standard_normal((patient_count, variable_count))
    return pd.DataFrame(values).add_prefix("x")


def simulate_death_cohort(variables, effect, seed=0, rate=0.1):
    """Simulate Ward → Death for ten days, with the log hazard ratio `effect(variables)`."""
    return simulate_cohort(variables, [Hazard("Ward", "Death", rate, effect)], 10, seed)


def compute_importance_table(cohort, target="Death", **settings):
    """Return the importance rows of the transitions into `target`, indexed by variable."""
    table = msvi.analyse(cohort, msvi.Settings(**settings)).importance
    return table[table["target"] == target].set_index("variable")
