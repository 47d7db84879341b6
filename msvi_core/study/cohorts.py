"""The cohorts of a design, each with the true importance of its variables."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import ndtr

from msvi_core.data.build import build_cohort
from msvi_core.data.cohort import Cohort, Transition
from msvi_core.data.mapping import Mapping
from msvi_core.methods.arrays import Floats
from msvi_core.study.design import Design
from msvi_core.study.simulator import Hazard, compute_entry_times, simulate_stays

TRANSITIONS = (Transition("Ward", "ICU"), Transition("Ward", "Death"), Transition("ICU", "Death"))

_YES_FRACTION = 0.3
_UNIFORM_SD = 12**-0.5

# Quadratic, step and sine functions of a uniform variable, with mean 0 and standard deviation 1.
_CURVES = (
    lambda u: 5**0.5 * (6 * (u - 0.5) ** 2 - 0.5),
    lambda u: ((u > 0.75) - 0.25) / (0.25 * 0.75) ** 0.5,
    lambda u: 2**0.5 * np.sin(2 * np.pi * u),
)


@dataclass(frozen=True, eq=False)
class Simulation:
    """One synthetic cohort, with its mapping and the true importance of its variables."""

    table: pd.DataFrame
    """One row per patient, as a user would upload it."""

    mapping: Mapping

    truth: pd.DataFrame
    """origin, target, variable, importance: the standard deviation, among those at risk, of the
    variable's contribution to the log hazard; if linear, its absolute standardised coefficient."""

    @cached_property
    def cohort(self) -> Cohort:
        """The table, mapped as an upload would be."""
        return build_cohort(self.table, self.mapping)


def simulate(design: Design, replicate: int = 0) -> Simulation:
    """Simulate one cohort of a design.

    Parameters
    ----------
    design : Design
    replicate : int, default 0
        With `design.seed`, it fixes every random draw.

    Returns
    -------
    Simulation
    """
    rng = np.random.default_rng([design.seed, replicate])
    variables = _draw_variables(design, rng)
    hazards = [
        Hazard(
            *transition,
            rate,
            partial(_compute_log_hazard, design, coefficients),
            design.weibull_shape,
        )
        for transition, rate, coefficients in zip(
            TRANSITIONS, design.rates, design.coefficients, strict=True
        )
    ]
    follow_up = rng.uniform(0, design.follow_up, design.patients)
    stays = simulate_stays(variables, hazards, "Ward", follow_up, rng)

    truth = []
    for transition, coefficients in zip(TRANSITIONS, design.coefficients, strict=True):
        terms = _compute_terms(design, coefficients, stays[stays["state"] == transition.origin])
        for name in variables:
            contributions = [
                values for names, values in terms.items() if name in names and len(values)
            ]
            truth.append((*transition, name, float(np.std(sum(contributions)))))

    outcomes = {
        "patient": [f"SYN-{index + 1}" for index in range(design.patients)],
        "icu_month": compute_entry_times(stays, "ICU"),
        "death_month": compute_entry_times(stays, "Death"),
        "last_seen_month": stays.groupby("patient")["stop"].max().to_numpy(),
    }
    mapping = {
        "layout": "patients",
        "id": "patient",
        "first_state": "Ward",
        "states": [
            {"name": "ICU", "time": "icu_month"},
            {"name": "Death", "time": "death_month", "final": True},
        ],
        "last_seen": "last_seen_month",
        "time_unit": "months",
        "variables": list(variables),
    }
    return Simulation(
        pd.DataFrame(outcomes).join(variables),
        Mapping.from_dict(mapping),
        pd.DataFrame(truth, columns=["origin", "target", "variable", "importance"]),
    )


def _is_yes_no(design: Design, column: int) -> bool:
    return design.variable_type == "yes_no" or (design.variable_type == "mixed" and column % 2 == 0)


def _draw_variables(design: Design, rng: np.random.Generator) -> pd.DataFrame:
    columns = {}
    score = rng.standard_normal(design.patients)
    for j in range(design.variables):
        innovation = rng.standard_normal(design.patients)
        score = design.correlation * score + (1 - design.correlation**2) ** 0.5 * innovation
        uniform = ndtr(score)
        columns[f"x{j + 1}"] = (
            (uniform > 1 - _YES_FRACTION).astype(float) if _is_yes_no(design, j) else uniform
        )
    return pd.DataFrame(columns)


def _compute_terms(
    design: Design, coefficients: tuple[float, ...], variables: pd.DataFrame
) -> dict[tuple[str, ...], Floats]:
    """The log hazard's terms by their variables, each with the mean and SD of a linear term."""
    terms: dict[tuple[str, ...], Floats] = {}
    curve_count = 0
    for term_index, j in enumerate(np.flatnonzero(coefficients)):
        names: tuple[str, ...] = (f"x{j + 1}",)
        values = variables[names[0]].to_numpy()
        is_yes_no = _is_yes_no(design, int(j))
        mean, sd = (
            (_YES_FRACTION, (_YES_FRACTION * (1 - _YES_FRACTION)) ** 0.5)
            if is_yes_no
            else (0.5, _UNIFORM_SD)
        )
        standardised = (values - mean) / sd
        if design.nonlinear and not is_yes_no:
            standardised = _CURVES[curve_count % len(_CURVES)](values)
            curve_count += 1
        if term_index == 0:
            first_names, first_standardised = names, standardised
        elif term_index == 1 and design.interacting:
            names, standardised = first_names + names, first_standardised * standardised
        terms[names] = coefficients[j] * (mean + sd * standardised)
    return terms


def _compute_log_hazard(
    design: Design, coefficients: tuple[float, ...], variables: pd.DataFrame
) -> Floats:
    return sum(_compute_terms(design, coefficients, variables).values(), np.zeros(len(variables)))
