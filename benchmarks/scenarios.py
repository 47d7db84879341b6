"""Synthetic cohorts that are each hard in one way, with the true importance of every variable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

import msvi_core as msvi
from msvi_core.study.simulator import Hazard, simulate_stays

VARIABLE_COUNT = 20
FOLLOW_UP_DAYS = 28
CHANGE_DAY = 5
ICU_RATE, DISCHARGE_RATE = 0.04, 0.06
TRUTH_PATIENT_COUNT = 100_000

Effect = Callable[[pd.DataFrame], pd.Series]


def simulate_normal(patient_count: int, rng: Generator, correlation: float = 0.2) -> pd.DataFrame:
    """Simulate standard normal v1 to v20, with `correlation` within each block of four."""
    shared = rng.standard_normal((patient_count, VARIABLE_COUNT // 4)).repeat(4, axis=1)
    values = correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.normal(size=shared.shape)
    return pd.DataFrame(values, columns=[f"v{j + 1}" for j in range(VARIABLE_COUNT)])


def simulate_mixed(patient_count: int, rng: Generator) -> pd.DataFrame:
    """Simulate eight numbers, ten yes/no factors from rare to common, and two categories."""
    table = simulate_normal(patient_count, rng)
    for name, threshold in zip(table.columns[8:18], np.linspace(1.6, 0, 10), strict=True):
        table[name] = (table[name] > threshold).astype(float)
    return table.assign(
        v19=rng.choice(list("ABC"), patient_count),
        v20=rng.choice(list("ABCDEFGHIJKL"), patient_count),
    )


def simulate_recodes(patient_count: int, rng: Generator) -> pd.DataFrame:
    """Simulate normal variables, but for a score v1, its recode v2, and v6, which is v5 banded."""
    table = simulate_normal(patient_count, rng)
    score = np.digitize(table.v1, [-0.5, 0.5])
    return table.assign(v1=score, v2=score // 2, v6=np.digitize(table.v5, [-1, 0, 1]))


def simulate_selective_tests(patient_count: int, rng: Generator) -> pd.DataFrame:
    """Simulate normal variables, with v2 to v4 recorded together in 60% of the patients."""
    table = simulate_normal(patient_count, rng)
    table.loc[rng.random(patient_count) < 0.4, ["v2", "v3", "v4"]] = np.nan
    return table


@dataclass(frozen=True)
class Scenario:
    """Patients on a ward, who move to ICU or are discharged.

    Attributes
    ----------
    effect
        The log hazard ratio of Ward → ICU.
    simulate_variables
        Called with the patient count and a generator.
    patient_count
        The size of a cohort.
    missing_rate
        The fraction of all values that are removed at random.
    late_effect
        If set, the log hazard ratio after `CHANGE_DAY`.
    frailty_sd
        If set, patients return from ICU, and differ by an unrecorded log hazard with this SD.
    short_stays
        Whether stays last about three days, in whole days, and v2 hastens discharge.
    missingness_effect
        The log hazard ratio of having no value of v2, which is not v2's importance.
    """

    effect: Effect
    simulate_variables: Callable[[int, Generator], pd.DataFrame] = simulate_normal
    patient_count: int = 1000
    missing_rate: float = 0.0
    late_effect: Effect | None = None
    frailty_sd: float | None = None
    short_stays: bool = False
    missingness_effect: float = 0.0

    def simulate_cohort(self, seed: int) -> msvi.Cohort:
        """Simulate one cohort, with its columns in random order so that ties favour none."""
        rng = np.random.default_rng(seed)
        table = self.simulate_variables(self.patient_count, rng)
        names = list(rng.permutation(table.columns))
        stays = self._simulate_stays(table, rng)
        is_missing = rng.random((self.patient_count, len(names))) < self.missing_rate
        stays[names] = stays[names].mask(is_missing[stays["patient"]])
        columns = {key: key for key in ("state", "start", "stop", "next_state")}
        mapping = msvi.Mapping(
            layout="stays", id="patient", variables=names, transitions=[("Ward", "ICU")], **columns
        )
        return msvi.build_cohort(stays, mapping)

    @cached_property
    def true_importance(self) -> pd.Series:
        """The SD of each variable's part in the log hazard, with the others held fixed.

        The variances before and after `CHANGE_DAY` are weighted by their fractions of the events.
        """
        rng = np.random.default_rng(0)
        table, other = (self.simulate_variables(TRUTH_PATIENT_COUNT, rng) for _ in range(2))

        def compute_variance(effect: Effect) -> pd.Series:
            changes = {name: effect(table.assign(**{name: other[name]})) for name in table}
            return pd.DataFrame(changes).sub(effect(table), axis=0).pow(2).mean() / 2

        variance = compute_variance(self.effect)
        if self.late_effect is not None:
            events = self._simulate_stays(table, rng).query("next_state == 'ICU'")
            late_fraction = (events["stop"] > CHANGE_DAY).mean()
            variance += late_fraction * (compute_variance(self.late_effect) - variance)
        return variance**0.5

    def _simulate_stays(self, table: pd.DataFrame, rng: Generator) -> pd.DataFrame:
        shared = rng.normal(0, self.frailty_sd or 0, len(table))
        shared += self.missingness_effect * table.v2.isna()
        early, late = (
            effect(table) + shared for effect in (self.effect, self.late_effect or self.effect)
        )
        table = table.assign(log_ratio=early - early.mean(), late_log_ratio=late - late.mean())
        speed = 3.5 if self.short_stays else 1
        icu_hazard = Hazard if self.late_effect is None else _ChangingHazard
        hazards = [
            icu_hazard("Ward", "ICU", speed * ICU_RATE, lambda x: x["log_ratio"]),
            Hazard(
                "Ward",
                "Discharge",
                speed * DISCHARGE_RATE,
                lambda x: 0.7 * x.v2 if self.short_stays else 0.0,
                shape=1.5,
            ),
        ]
        if self.frailty_sd is not None:
            hazards.append(Hazard("ICU", "Ward", 0.5, lambda x: 0.0))
        stays = simulate_stays(table, hazards, "Ward", FOLLOW_UP_DAYS, rng)
        return stays.assign(stop=np.ceil(stays["stop"])) if self.short_stays else stays


@dataclass(frozen=True)
class _ChangingHazard(Hazard):
    """A constant hazard whose log ratio is the column late_log_ratio after `CHANGE_DAY`."""

    def sample_waiting_times(self, variables: pd.DataFrame, rng: Generator) -> NDArray[np.float64]:
        early = super().sample_waiting_times(variables, rng)
        late = rng.exponential(1 / (self.rate * np.exp(variables["late_log_ratio"])))
        return np.where(early < CHANGE_DAY, early, CHANGE_DAY + late)


def compute_linear_effect(x: pd.DataFrame) -> pd.Series:
    """Return the log hazard ratio of five linear effects, from strong to weak."""
    return 0.55 * x.v1 - 0.4 * x.v5 + 0.3 * x.v9 + 0.2 * x.v13 - 0.1 * x.v17


def compute_null_effect(x: pd.DataFrame) -> pd.Series:
    """Return a log hazard ratio of zero."""
    return 0.0 * x.v1


SCENARIOS = {
    "Linear effects": Scenario(compute_linear_effect),
    "250 patients": Scenario(compute_linear_effect, patient_count=250),
    "Correlations of 0.85": Scenario(
        compute_linear_effect, partial(simulate_normal, correlation=0.85)
    ),
    "Skewed laboratory values": Scenario(
        lambda x: 0.5 * np.log(x.v1) + 0.12 * x.v5 + 0.7 * (x.v9 > 2) - 0.2 * np.log(x.v13),
        lambda n, rng: np.exp(simulate_normal(n, rng)),
    ),
    "Ordinal scores": Scenario(
        lambda x: 0.4 * x.v1 + 0.9 * (x.v5 >= 4) - 0.6 * (x.v9 > 0) + 0.15 * x.v13,
        lambda n, rng: (1.5 + 1.4 * simulate_normal(n, rng)).round().clip(0, 5),
    ),
    "Thresholds in the tails": Scenario(
        lambda x: 1.5 * (x.v1 > 1.5) + 1.1 * (x.v5 < -1.3) + 0.8 * (x.v9.abs() > 1.7) + 0.15 * x.v13
    ),
    "U and J shapes": Scenario(
        lambda x: (
            0.35 * x.v1**2 + 0.7 * (x.v5 - 0.3).clip(lower=0) + 0.4 * x.v9.abs() + 0.15 * x.v13
        )
    ),
    "Yes/no and categories, 15% missing": Scenario(
        lambda x: 1.2 * x.v10 + 0.8 * x.v16 + 0.6 * (x.v19 == "B") + 0.2 * x.v1 + 0.45 * x.v5,
        simulate_mixed,
        missing_rate=0.15,
    ),
    "Two-way interaction": Scenario(lambda x: 0.45 * x.v1 * x.v5 + 0.3 * x.v9 + 0.15 * x.v13),
    "Three-way subgroup": Scenario(
        lambda x: 1.5 * ((x.v1 > 0) & (x.v5 > 0) & (x.v9 > 0)) + 0.25 * x.v13
    ),
    "Repeated stays": Scenario(compute_linear_effect, frailty_sd=0.6),
    "35% missing, correlations of 0.6": Scenario(
        lambda x: 1.4 * compute_linear_effect(x),
        partial(simulate_normal, correlation=0.6),
        missing_rate=0.35,
    ),
    "Informative missingness": Scenario(
        compute_linear_effect, simulate_selective_tests, missingness_effect=-0.9
    ),
    "Short stays in whole days": Scenario(compute_linear_effect, short_stays=True),
    "Recodes": Scenario(
        lambda x: 0.9 * (x.v1 == 2) + 0.15 * (x.v1 == 1) - 0.4 * x.v5 + 0.25 * x.v9 + 0.15 * x.v13,
        simulate_recodes,
    ),
    "Effects that fade": Scenario(
        lambda x: 1.5 * compute_linear_effect(x), late_effect=compute_null_effect
    ),
    "An effect that reverses": Scenario(
        compute_linear_effect, late_effect=lambda x: compute_linear_effect(x) - 1.1 * x.v1
    ),
}

NULL_SCENARIOS = {
    "No effect": Scenario(compute_null_effect, simulate_mixed, missing_rate=0.15),
    "No effect, 250 patients": Scenario(compute_null_effect, simulate_mixed, patient_count=250),
    "No effect, repeated stays": Scenario(compute_null_effect, simulate_mixed, frailty_sd=0.8),
    "No effect, whole days": Scenario(compute_null_effect, simulate_mixed, short_stays=True),
}
