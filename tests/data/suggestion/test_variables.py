"""Which columns start selected as variables."""

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from tests.data.suggestion.synthetic import (
    AGE,
    COUNT,
    DATES,
    DEATH_DAY,
    DIED,
    END,
    HOME_DAY,
    ICU_DAY,
    IDS,
    OUTCOME,
    build_suggested,
    make_log,
    to_dates,
)


def test_values_unknown_on_entry_start_unselected():
    rng = np.random.default_rng(0)
    flags = [
        "ventilation",
        "Dialyse",
        "meropenem",
        "tratamiento_corticoides",
        "nosocomial_infection",
        "died_within_30d",
        "icu_readmission",
        "transplant",
    ]
    known = [
        "prior_dialysis",
        "steroids_at_home",
        "chronic_kidney_disease",
        "previous_icu_admission",
        "shock_on_admission",
        "nursing_home",
        "cefalea",
        "smoking_status",
    ]
    numbers = ["transplant_day", "sofa_day3", "icu_los", "peak_crp", "crp_48h", "room"]
    measured = ["prothrombin_time", "pack_years", "bili_tot", "stage", "troponin_t", "bp_dia"]
    columns = {name: rng.random(COUNT) < 0.4 for name in flags + known}
    columns |= {name: rng.integers(2, 40, COUNT) for name in numbers + measured}
    columns |= {
        "row": range(COUNT),
        "surname": rng.choice(["A", "B"], COUNT),
        "ct": to_dates(1),
        "same": 3,
    }
    rows = pd.DataFrame(
        {
            "MRN": IDS,
            "days_to_icu": ICU_DAY,
            "days_to_death": DEATH_DAY,
            "days_to_discharge": HOME_DAY,
        }
        | columns
    ).assign(sofa_at_icu_entry=ICU_DAY * AGE)
    suggestion = msvi.suggest(rows)
    assert suggestion.questions == []
    assert set(suggestion.mapping.variables) == {*known, *measured, "sofa_at_icu_entry"}
    assert suggestion.mapping.limited_to == {"sofa_at_icu_entry": ("ICU",)}
    assert set(suggestion.left_out) == set(rows) - set(suggestion.mapping.variables)
    edited = msvi.suggest_variables(rows, suggestion.draft | {"last_seen": "stage"})
    assert edited["stage"]
    assert edited["bili_tot"] is None


def test_record_numbers_start_unselected():
    rng = np.random.default_rng(1)
    named = ["medical_record_number", "hospital_number", "chart_no", "account_number", "visit_nbr"]
    numbers = {name: rng.permutation(5 * COUNT)[:COUNT] for name in named}
    numbers["UR"] = rng.integers(10**6, 10**7, COUNT)
    measured = {"platelets": 1000 * rng.integers(50, 900, COUNT), "number_of_visits": AGE % 15}
    measured["price"] = rng.uniform(10**4, 10**6, COUNT).round(2)
    columns = numbers | measured | {"outcome": np.where(DIED, "Died", "Home")}
    for rows in (pd.DataFrame(columns | {"id": IDS, "los": END}), make_log(**columns)):
        suggestion = msvi.suggest(rows)
        assert set(suggestion.mapping.variables) == set(measured)
        assert "if it is a measurement" in suggestion.left_out["UR"]
        assert '"UR"' in " ".join(suggestion.questions)


def test_late_values_and_row_counts_start_unselected():
    rows = make_log(outcome=OUTCOME, PT=AGE / 7, crp_last=AGE, delta_crp=AGE, VWD=END, vfd28=AGE)
    rows["n_moves"] = rows.groupby("id").unit.transform("size") - 1
    assert msvi.suggest_mapping(rows).variables == ("PT",)


def test_later_days_are_told_from_clinical_terms():
    late = """crp_end end_crp crp_d3 crp_j7 crp_wk2 crp_96h crp_48hr pcr_alta mrs_3m vital_d28
        crp_before_icu pre_icu_los end_tidal_co2_d3 day1_vasopressor"""
    early = """day1_lactate crp_d0 urine_24h end_stage_renal_disease end_tidal_co2 vitamin_d3
        vitamin_d_status peak_flow d_dimer bmi_kg_m2 Thrombinzeit prior_icu_days"""
    columns = DATES | {"died": DIED} | dict.fromkeys((late + " " + early).split(), AGE)
    assert list(build_suggested(columns).variables) == early.split()


@pytest.mark.parametrize("low", [1, 100, 1000])
@pytest.mark.parametrize("is_first", [False, True])
def test_short_patient_number_is_not_ranked(low, is_first):
    rng = np.random.default_rng(low)
    number = {"zq": low + rng.permutation(max(300, 8 * low))[:COUNT]}
    columns = {"ferritin": rng.lognormal(6, 0.8, COUNT).round(), "died": DIED, "los": END}
    assert list(build_suggested(number | columns if is_first else columns | number).variables) == [
        "ferritin"
    ]
