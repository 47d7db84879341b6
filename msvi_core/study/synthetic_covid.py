"""A synthetic COVID-like cohort of the paper's size. sample_data/README.md lists its effects."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from msvi_core.study.simulator import Hazard, compute_entry_times, simulate_stays

_STUDY_DAYS = 460  # admissions are spread over these; those still in at the end are censored

_MISSING_FRACTIONS = {
    "weight_kg": 0.12,
    "smoker": 0.08,
    "symptom_days": 0.05,
    "respiratory_rate": 0.06,
    "spo2": 0.02,
    "temperature_c": 0.02,
    "lymphocytes": 0.04,
    "crp": 0.07,
    "ldh": 0.15,
    "d_dimer": 0.25,
    "ferritin": 0.35,
    "esr": 0.20,
    "glucose": 0.06,
    "albumin": 0.22,
}
_DERIVED_FROM = {"bmi": "weight_kg", "spo2_fio2": "spo2"}


def _compute_ward_icu_effect(x: pd.DataFrame) -> pd.Series:
    return (
        -0.45 * (x["spo2_fio2"] - 380) / 100
        + 0.55 * np.log2(x["ldh"] / 300)
        - 0.30 * np.log2(x["lymphocytes"])
        + 0.70 * (x["bmi"] >= 30)
        + 0.35 * (x["sex"] == "Male")
    )


def _compute_ward_death_effect(x: pd.DataFrame) -> pd.Series:
    return 0.60 * (x["age"] - 60) / 10 - 0.10 * (x["spo2"] - 92) + 1.30 * (x["cancer"] == "Yes")


def _compute_ward_discharge_effect(x: pd.DataFrame) -> pd.Series:
    return (
        -0.12 * (x["age"] - 60) / 10 - 0.20 * np.log2(x["crp"] / 60) + 0.30 * (x["hospital"] == "B")
    )


def _compute_icu_death_effect(x: pd.DataFrame) -> pd.Series:
    return (
        0.30 * (x["age"] - 60) / 10
        + 0.25 * ((x["sodium"] - 138) / 4) ** 2
        + 0.25 * np.log2(x["d_dimer"] / 800)
        + 1.20 * ((x["diabetes"] == "Yes") & (x["hypertension"] == "Yes"))
    )


def _compute_icu_discharge_effect(x: pd.DataFrame) -> pd.Series:
    return -0.15 * (x["age"] - 60) / 10 + 0.30 * (x["albumin"] - 35) / 5


HAZARDS = (
    Hazard("Ward", "ICU", 0.0222, _compute_ward_icu_effect, shape=0.9),
    Hazard("Ward", "Death", 0.00335, _compute_ward_death_effect, shape=1.2),
    Hazard("Ward", "Discharge", 0.105, _compute_ward_discharge_effect, shape=1.8),
    Hazard("ICU", "Death", 0.0358, _compute_icu_death_effect, shape=1.2),
    Hazard("ICU", "Discharge", 0.060, _compute_icu_discharge_effect, shape=1.6),
)


def simulate_covid_table(patients: int = 2943, seed: int = 2020) -> pd.DataFrame:
    """Return one row per patient, as a hospital would export it."""
    rng = np.random.default_rng(seed)
    variables = _sample_admission_variables(patients, rng)
    stays = simulate_stays(variables, HAZARDS, "Ward", rng.uniform(1, _STUDY_DAYS, patients), rng)
    stays["stop"] = np.ceil(stays["stop"] * 10) / 10
    outcomes = {}
    for state in ("ICU", "Death", "Discharge"):
        day = compute_entry_times(stays, state)
        outcomes[state.lower()] = _format_yes_no(day.notna().to_numpy())
        outcomes[f"{state.lower()}_day"] = day
    outcomes["last_seen_day"] = stays.groupby("patient")["stop"].max().to_numpy()

    for name, fraction in _MISSING_FRACTIONS.items():
        variables[name] = variables[name].mask(rng.random(patients) < fraction)
    for name, source in _DERIVED_FROM.items():
        variables[name] = variables[name].mask(variables[source].isna())
    ids = [f"SYN-{number:04}" for number in range(1, patients + 1)]
    return pd.DataFrame({"patient_id": ids} | outcomes).join(variables)


def _format_yes_no(flags: NDArray[np.bool_]) -> NDArray[np.str_]:
    return np.where(flags, "Yes", "No")


def _sample_admission_variables(patients: int, rng: np.random.Generator) -> pd.DataFrame:
    """Variables that correlate through age, sex, lung damage and inflammation."""

    def sample_correlated(cause: NDArray[np.float64], correlation: float) -> NDArray[np.float64]:
        noise = rng.standard_normal(patients)
        return np.asarray(correlation * cause + np.sqrt(1 - correlation**2) * noise)

    def sample_condition(
        fraction: float, log_odds: NDArray[np.float64] | float = 0.0
    ) -> NDArray[np.str_]:
        return _format_yes_no(
            rng.logistic(size=patients) < np.log(fraction / (1 - fraction)) + log_odds
        )

    def sample_normal(mean: float, sd: float) -> NDArray[np.float64]:
        return rng.normal(mean, sd, patients)

    age = np.round(18 + 82 * rng.beta(2.4, 2.25, patients))
    older = (age - 60) / 17
    male = rng.random(patients) < 0.54
    lungs = sample_correlated(older, 0.15)
    inflamed = sample_correlated(lungs, 0.4)
    height = np.round(sample_normal(161, 6.5) + 13 * male)
    weight = np.round(27 * np.exp(sample_normal(0, 0.17)) * (height / 100) ** 2, 1)
    spo2 = np.clip(np.round(101 - 8 * np.exp(0.45 * sample_correlated(lungs, 0.9))), 60, 100)
    oxygen = np.digitize(sample_correlated(lungs, 0.85), [0, 0.5, 0.9, 1.3, 1.7, 2.1])
    fio2 = np.array([0.21, 0.24, 0.28, 0.32, 0.4, 0.5, 0.6])[oxygen]
    diabetes = sample_condition(0.25, 0.5 * older)
    kidney_disease = sample_condition(0.06, 0.6 * older)
    pressure = sample_correlated(older, 0.25)
    kidneys = sample_correlated(older, 0.3) + 2 * (kidney_disease == "Yes")
    return pd.DataFrame(
        {
            "age": age,
            "sex": np.where(male, "Male", "Female"),
            "hospital": rng.choice(["A", "B"], patients, p=[0.6, 0.4]),
            "wave": rng.choice(["First", "Second", "Third"], patients, p=[0.3, 0.3, 0.4]),
            "height_cm": height,
            "weight_kg": weight,
            "bmi": np.round(weight / (height / 100) ** 2, 1),
            "smoker": rng.choice(["Never", "Former", "Current"], patients, p=[0.65, 0.22, 0.13]),
            "hypertension": sample_condition(0.38, 0.7 * older),
            "diabetes": diabetes,
            "heart_disease": sample_condition(0.15, 0.8 * older),
            "lung_disease": sample_condition(0.10, 0.3 * older),
            "kidney_disease": kidney_disease,
            "liver_disease": sample_condition(0.03),
            "cancer": sample_condition(0.07, 0.4 * older),
            "dementia": sample_condition(0.025, 1.3 * older),
            "symptom_days": np.round(rng.gamma(3.5, 2, patients)),
            "fever": sample_condition(0.62, 0.3 * inflamed),
            "cough": sample_condition(0.58),
            "dyspnoea": sample_condition(0.6, 0.7 * lungs),
            "myalgia": sample_condition(0.35),
            "temperature_c": np.round(37.5 + 0.8 * sample_correlated(inflamed, 0.3), 1),
            "heart_rate": np.round(91 + 15 * sample_correlated(inflamed, 0.25)),
            "respiratory_rate": np.round(21 * np.exp(0.2 * sample_correlated(lungs, 0.5))),
            "systolic_bp": np.round(126 + 18 * pressure),
            "diastolic_bp": np.round(76 + 10 * sample_correlated(pressure, 0.65)),
            "spo2": spo2,
            "spo2_fio2": np.round(spo2 / fio2),
            "haemoglobin": np.round(12.8 + 1.2 * male + 1.7 * sample_correlated(older, -0.2), 1),
            "white_cells": np.round(6.8 * np.exp(0.42 * sample_correlated(inflamed, 0.35)), 1),
            "lymphocytes": np.round(np.exp(0.5 * sample_correlated(inflamed, -0.35)), 2),
            "platelets": np.round(205 * np.exp(sample_normal(0, 0.35))),
            "crp": np.round(60 * np.exp(0.75 * sample_correlated(inflamed, 0.75)), 1),
            "esr": np.round(38 * np.exp(0.45 * sample_correlated(inflamed, 0.55))),
            "ferritin": np.round(480 * np.exp(0.8 * sample_correlated(inflamed, 0.5))),
            "ldh": np.round(300 * np.exp(0.4 * sample_correlated(lungs, 0.4))),
            "d_dimer": np.round(800 * np.exp(0.9 * sample_correlated(inflamed, 0.35))),
            "glucose": np.round(112 * np.exp(sample_normal(0, 0.24) + 0.4 * (diabetes == "Yes"))),
            "creatinine": np.round(0.95 * np.exp(0.3 * kidneys), 2),
            "sodium": np.round(sample_normal(138, 4)),
            "albumin": np.round(35 + 4.5 * sample_correlated(inflamed, -0.35)),
        }
    )
