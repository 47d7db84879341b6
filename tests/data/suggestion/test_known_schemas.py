"""Synthetic tables with the columns of each standard schema."""

import numpy as np
import pandas as pd
import pytest

from tests.data.suggestion.synthetic import (
    AGE,
    ALL_LEFT,
    COUNT,
    DATES,
    DIED,
    END,
    EVER_DIED,
    ICU,
    ICU_DAY,
    IDS,
    LAST_SEEN,
    STILL_IN,
    build_suggested,
    count_endings,
    count_transitions,
    get_questions,
    make_log,
    make_stays,
    to_dates,
)

ADMISSIONS = {
    "subject_id": np.arange(COUNT) // 2,
    "hadm_id": IDS,
    "admittime": to_dates(0),
    "dischtime": to_dates(END),
    "admit_provider_id": AGE,
    "hospital_expire_flag": DIED * 1,
    "discharge_location": np.where(DIED, "DIED", None),
    "anchor_age": AGE,
}


def test_mimic_admissions():
    assert count_endings(ADMISSIONS) == ALL_LEFT
    assert list(build_suggested(ADMISSIONS).variables) == ["anchor_age"]


@pytest.mark.parametrize(
    ("column", "ward", "icu"),
    [("careunit", "Medicine", "Trauma SICU (TSICU)"), ("curr_careunit", None, "CSRU")],
)
def test_mimic_transfers(column, ward, icu):
    stays = make_stays(ward, icu)[["id", "unit", "in_at", "out_at"]].set_axis(
        ["hadm_id", column, "intime", "outtime"], axis=1
    )
    discharges = pd.DataFrame({"hadm_id": IDS, "intime": to_dates(END), "eventtype": "discharge"})
    table = pd.concat([stays.assign(eventtype="transfer"), discharges]).merge(
        pd.DataFrame(ADMISSIONS).rename(columns=str)
    )
    assert count_endings(table) == ALL_LEFT
    assert count_transitions(build_suggested(table))[f"{ward or 'Ward'}>{icu}"] == ICU.sum()


def test_mimic_icu_stays():
    columns = ADMISSIONS | {"intime": to_dates(ICU_DAY), "outtime": to_dates(ICU_DAY + 1)}
    assert count_endings(columns) == ALL_LEFT
    assert count_transitions(build_suggested(columns))["ICU>Ward"] == ICU.sum()


def test_eicu_asks_for_admissions_or_unit_stays():
    died_in_unit = DIED & ICU
    columns = {
        "patientunitstayid": np.arange(COUNT),
        "patienthealthsystemstayid": IDS,
        "hospitaladmitoffset": -1440,
        "hospitaldischargeoffset": 1440 * (END - 1),
        "unitdischargeoffset": np.where(died_in_unit, 1440 * (END - 1), 1440),
        "hospitaldischargestatus": np.where(DIED, "Expired", "Alive"),
        "unitdischargestatus": np.where(died_in_unit, "Expired", "Alive"),
    }
    options = get_questions(columns)["population"].options
    assert [option.counts.deaths for option in options] == [DIED.sum(), died_in_unit.sum()]
    stays = build_suggested(columns, {"population": "admission"}).stays
    np.testing.assert_allclose(stays.groupby("patient", observed=True).stop.last(), END)


def test_clif():
    outcome = np.select(
        [DIED, STILL_IN], ["Expired", "Still Admitted"], "Acute Inpatient Rehab Facility"
    )
    names = {
        "id": "hospitalization_id",
        "unit": "location_category",
        "in_at": "in_dttm",
        "out_at": "out_dttm",
    }
    table = make_log(discharge_category=outcome, patient_id=AGE).rename(columns=names)
    assert count_endings(table) == (DIED.sum(), (~DIED & ~STILL_IN).sum(), STILL_IN.sum())


@pytest.mark.parametrize(
    "deaths",
    [
        {"discharged_to_concept_id": np.where(DIED, 4216643, 0)},
        {"death_date": to_dates(LAST_SEEN).where(EVER_DIED)},
    ],
)
def test_omop_visits(deaths):
    visits = pd.DataFrame(
        {
            "visit_occurrence_id": IDS,
            "visit_concept_id": 9201,
            "visit_start_date": to_dates(0),
            "visit_end_date": to_dates(END),
        }
        | deaths
    )
    others = visits[~DIED].assign(visit_occurrence_id=lambda rows: rows.visit_occurrence_id + "b")
    assert (
        count_endings(pd.concat([visits, others.assign(visit_concept_id=9202)], ignore_index=True))
        == ALL_LEFT
    )
    question = get_questions(
        pd.concat([visits, others.assign(visit_concept_id=9203)], ignore_index=True)
    )["population"]
    assert [option.counts.patients for option in question.options] == [COUNT, COUNT + len(others)]


def test_adtte():
    def make_parameter(code, label, time, has_event):
        return pd.DataFrame(
            {
                "USUBJID": IDS,
                "PARAMCD": code,
                "PARAM": f"{label} (months)",
                "AVAL": time,
                "CNSR": np.where(has_event, 0, 1 + AGE % 2),
                "AGE": AGE,
            }
        )

    cohort = build_suggested(
        pd.concat(
            [
                make_parameter("OS", "Overall survival", END, DIED),
                make_parameter(
                    "PFS", "Progression-free survival", np.where(ICU, ICU_DAY, END), ICU | DIED
                ),
                make_parameter("DOR", "Duration of response", END / 2, AGE > 50),
            ],
            ignore_index=True,
        )
    )
    assert count_transitions(cohort) == {
        "Start>PFS": ICU.sum(),
        "Start>Death": (DIED & ~ICU).sum(),
        "PFS>Death": (DIED & ICU).sum(),
    }
    assert (cohort.time_unit, list(cohort.variables)) == ("months", ["AGE"])


def test_redcap_repeating_rows():
    patients = pd.DataFrame(
        DATES | {"died": DIED * 1, "age": AGE, "outcome_complete": 2 * ICU}
    ).rename(columns={"id": "record_id"})
    repeats = [
        pd.DataFrame(
            {
                "record_id": IDS,
                "redcap_repeat_instrument": "labs",
                "redcap_repeat_instance": day,
                "lab_date": to_dates(day),
                "crp": AGE * day,
            }
        )
        for day in (1, 2)
    ]
    table = pd.concat([patients, *repeats], ignore_index=True)
    assert count_endings(table) == ALL_LEFT
    assert list(build_suggested(table).variables) == ["age"]


def test_redcap_checkboxes():
    assert (
        count_endings(DATES | {"Outcome (choice=Died)": np.where(DIED, "Checked", "Unchecked")})
        == ALL_LEFT
    )
    coded = DATES | {"outcome___1": ~DIED * 1, "outcome___2": DIED * 1}
    assert get_questions(coded)["death_column"].blocking
    assert (
        count_endings(coded, {"death_column": "outcome___2", "death_value:outcome___2": "1"})
        == ALL_LEFT
    )
