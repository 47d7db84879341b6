"""Risk models with given coefficients, and their closed forms."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.linalg import expm

import msvi_core as msvi
from msvi_core.methods.adaptive.hazard_model import HazardModel
from msvi_core.methods.ranking.encoding import encode_variables
from msvi_core.methods.ranking.imputation import Imputer
from msvi_core.methods.risk.fitting import DRAW_COUNT, build_risk_model
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.study.simulator import Hazard
from tests.cohorts import simulate_cohort

STATES = ["Ward", "ICU", "Death", "Home"]
RATES = {
    ("Ward", "ICU"): 0.04,
    ("Ward", "Death"): 0.01,
    ("Ward", "Home"): 0.08,
    ("ICU", "Ward"): 0.12,
    ("ICU", "Death"): 0.05,
}
COEFFICIENTS = {
    ("Ward", "ICU"): {"a": 0.9},
    ("Ward", "Death"): {"b": 0.7},
    ("Ward", "Home"): {"c": 0.7},
    ("ICU", "Death"): {"b": 0.5},
}
VARIABLES = ["a", "b", "c", "noise"]


def compute_log_ratio(transition, values):
    return sum(beta * values[name] for name, beta in COEFFICIENTS.get(transition, {}).items())


def make_generator(values, absorbing=()):
    generator = np.zeros((4, 4))
    for (origin, target), rate in RATES.items():
        if origin not in absorbing:
            ratio = np.exp(compute_log_ratio((origin, target), values))
            generator[STATES.index(origin), STATES.index(target)] = rate * ratio
    return generator - np.diag(generator.sum(axis=1))


def compute_true_probabilities(values, time, start="Ward", absorbing=()):
    row = expm(time * make_generator(values, absorbing))[STATES.index(start)]
    return pd.Series(row, STATES)


def simulate_return_cohort(patient_count, seed=0, follow_up=60):
    values = np.random.default_rng([seed, 2]).random((patient_count, 4)) < 0.4
    hazards = [
        Hazard(*transition, rate, lambda x, key=transition: compute_log_ratio(key, x))
        for transition, rate in RATES.items()
    ]
    return simulate_cohort(pd.DataFrame(values * 1, columns=VARIABLES), hazards, follow_up, seed)


def build_model_from_coefficients(cohort, coefficients, settings, period_starts=(0.0,)):
    """Give two-level variables these log hazard ratios (one, or one per period) in every draw."""
    risk_sets, models, imputers = build_risk_sets(cohort, settings.clock), {}, {}
    for transition in cohort.transitions:
        names = [n for n in cohort.list_variables_in(transition.origin) if n != settings.strata]
        variables, _ = encode_variables(cohort, names, risk_sets[transition])
        imputers[transition.origin] = Imputer.fit(variables)
        betas = [coefficients.get(transition, {}).get(spec.name, 0) for spec in variables.specs]
        effects = [np.outer(beta, [0, 1])[..., None].repeat(DRAW_COUNT, 2) for beta in betas]
        starts = np.array(period_starts[: max(map(len, effects))])
        models[transition] = HazardModel(np.arange(len(effects)), starts, effects, {}, [])
    return build_risk_model(cohort, settings, models, imputers)


def with_baselines(model, compute_cumulative_hazard):
    """Replace the estimated baselines by `compute_cumulative_hazard(transition, times)`."""
    knots = np.append(-model.process.resolution, np.linspace(0, 100, 1001))
    hazards = {}
    for state, fitted in model.process.hazards.items():
        transitions = []
        for hazard in fitted.transitions:
            cumulative = compute_cumulative_hazard((state, hazard.target), knots.clip(0))
            baseline = np.diff(cumulative)[None, :, None].repeat(DRAW_COUNT + 1, 2)
            transitions.append(replace(hazard, baseline=baseline))
        hazards[state] = replace(fitted, knots=knots, transitions=tuple(transitions))
    return replace(model, process=replace(model.process, hazards=hazards))


@cache
def build_exact_model(clock="reset"):
    cohort, settings = simulate_return_cohort(1000), msvi.Settings(clock=clock)
    model = build_model_from_coefficients(cohort, COEFFICIENTS, settings)
    return with_baselines(model, lambda transition, times: RATES[transition] * times)


@cache
def fit_return_model():
    return msvi.fit_risk_model(simulate_return_cohort(3000))


def predict_wide(model, values, times, **options):
    """Return one profile's probabilities with a row per time and a column per state."""
    table = pd.DataFrame(values, index=[0])
    predicted = model.predict_state_probabilities(table, times, **options)
    return predicted.pivot(index="time", columns="state", values="probability")
