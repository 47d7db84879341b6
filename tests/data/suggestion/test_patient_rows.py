"""Tables with one row per patient."""

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from tests.data.suggestion.synthetic import (
    AGE,
    ALL_LEFT,
    COUNT,
    DATES,
    DEATH_DAY,
    DIED,
    END,
    HOME_DAY,
    ICU,
    ICU_DAY,
    IDS,
    OUTCOME,
    assert_true_paths,
    build_suggested,
    count_endings,
    get_questions,
    to_dates,
)

ONE_ROW = {
    "days": {
        "MRN": IDS,
        "days_to_icu": ICU_DAY,
        "days_to_death": DEATH_DAY,
        "days_to_discharge": HOME_DAY,
    },
    "flags": {
        "id": IDS,
        "ICU": ICU,
        "icuTime": np.where(ICU, ICU_DAY, END),
        "death": DIED,
        "deathTime": END,
    },
    "length of stay": {
        "Patient No": IDS,
        "ICU admission": np.where(ICU, "Y", "N"),
        "ICU admission day": ICU_DAY,
        "ICU days": np.where(ICU, END - ICU_DAY, 0),
        "In-hospital mortality": DIED * 1,
        "Length of stay (days)": END,
    },
    "survival": {"pid": IDS, "t_icu": ICU_DAY, "survived": ~DIED, "follow_up_days": END},
    "last contact": {
        "subject": IDS,
        "date_of_birth": to_dates(-365.0 * AGE),
        "admit_date": to_dates(0),
        "icu_date": to_dates(ICU_DAY),
        "dod": to_dates(DEATH_DAY),
        "last_contact": to_dates(END),
    },
    "outcome": {
        "study_id": IDS,
        "Admission Date": to_dates(0),
        "Date of ICU transfer": to_dates(ICU_DAY),
        "Outcome": np.where(DIED, "Expired", np.where(ICU, "Rehab", "Discharged home")),
        "Outcome date": to_dates(END),
    },
    "two words for death": {
        "id": IDS,
        "icu_day": ICU_DAY,
        "outcome": np.where(DIED, np.where(ICU, "Died in ICU", "Died on ward"), "Discharged"),
        "los": END,
    },
    "two units": {"id": IDS, "hours_to_icu": 24 * ICU_DAY, "death": DIED, "los_days": END},
    "status": {"id": IDS, "icu_day": ICU_DAY, "time_to_death": END, "status": DIED},
    "mstate": {
        "id": IDS,
        "icu": np.where(ICU, ICU_DAY, END),
        "icu.s": ICU,
        "death": END,
        "death.s": DIED,
    },
    "day numbers": {
        "id": IDS,
        "admitted": 18_000 + AGE,
        "icu_start": 18_000 + AGE + ICU_DAY,
        "discharged": 18_000 + AGE + END,
        "died": DIED,
    },
    "dutch": {
        "Patiëntnummer": IDS,
        "Opnamedatum": to_dates(0),
        "IC opnamedatum": to_dates(ICU_DAY),
        "Ontslagdatum": to_dates(END),
        "Overleden": np.where(DIED, "Ja", "Nee"),
    },
    "spanish": {
        "NHC": IDS,
        "Fecha de ingreso": to_dates(0),
        "Ingreso UCI": np.where(ICU, "Sí", "No"),
        "Fecha ingreso UCI": to_dates(ICU_DAY),
        "Fecha de alta": to_dates(END),
        "Motivo de alta": np.where(DIED, "Éxitus", "Domicilio"),
    },
    "french": {
        "IPP": IDS,
        "Date d'entrée": to_dates(0),
        "Date entrée réa": to_dates(ICU_DAY),
        "Décès": np.where(DIED, "Oui", "Non"),
        "Date de sortie": to_dates(END),
    },
    "german": {
        "Fallnummer": IDS,
        "Aufnahmedatum": to_dates(0),
        "Intensiv_Aufnahmedatum": to_dates(ICU_DAY),
        "Sterbedatum": to_dates(DEATH_DAY),
        "Entlassungsdatum": to_dates(END),
    },
}


@pytest.mark.parametrize("export", ONE_ROW)
def test_naming_conventions_give_true_paths(export):
    assert_true_paths(pd.DataFrame(ONE_ROW[export] | {"x": AGE}), "patients")


def test_uti_flag_without_time_is_not_intensive_care():
    assert_true_paths(pd.DataFrame(ONE_ROW["days"] | {"x": AGE, "uti": False}), "patients")


@pytest.mark.parametrize(
    "columns",
    [
        {"DOA": to_dates(0), "DOD": to_dates(END), "mortality": DIED},
        {
            "admitted": to_dates(0),
            "Date of discharge or death": to_dates(END),
            "Did the patient die?": DIED,
        },
        {"F. ingreso": to_dates(0), "F. alta": to_dates(END), "exitus": DIED},
        {"days_in_hospital": END, "died": DIED},
        {"discharge_day": to_dates(END).day, "los": END, "died": DIED},
        DATES | {"died": DIED, "discharged_home": ~DIED & (AGE < 70)},
        DATES | {"Entlassungsgrund": np.where(DIED, "Tod", "regulär beendet")},
        DATES | {"died": DIED, "date_transferred": to_dates(ICU_DAY)},
        {
            "admitted": to_dates(0),
            "outcome_date": to_dates(END),
            "outcome": np.where(DIED, "Died", "Cured"),
        },
    ],
)
def test_end_of_admission_is_found(columns):
    assert count_endings(columns) == ALL_LEFT
    assert build_suggested(columns).stays.stop.tolist() == END.tolist()


@pytest.mark.parametrize(
    ("columns", "entries"),
    [
        ({"DaysToICU": ICU_DAY}, ICU.sum()),
        ({"fecha_traslado_uci": to_dates(ICU_DAY)}, ICU.sum()),
        ({"days_to_icu": np.where(ICU, ICU_DAY, -1), "icu": ICU}, ICU.sum()),
        ({"days_in_icu": ICU_DAY}, 0),
        ({"date_of_transfer_from_icu": to_dates(ICU_DAY)}, 0),
    ],
)
def test_only_entry_times_make_transitions(columns, entries):
    cohort = build_suggested(DATES | {"died": DIED} | columns)
    assert (cohort.patient_count, (cohort.stays.next_state == "ICU").sum()) == (COUNT, entries)


@pytest.mark.parametrize("end", ["date_dis", "release_date", "separation_date"])
@pytest.mark.parametrize(
    "icu", [{"ICU shift date": to_dates(ICU_DAY)}, {"days_before_icu": ICU_DAY}]
)
def test_synonyms_of_discharge_and_icu_entry(end, icu):
    columns = {"admit_date": to_dates(0), end: to_dates(END), "died": DIED} | icu
    assert count_endings(columns) == ALL_LEFT
    assert (build_suggested(columns).stays.next_state == "ICU").sum() == ICU.sum()


@pytest.mark.parametrize(
    ("columns", "asks"),
    [
        ({"start_date": to_dates(0), "end_date": to_dates(END)}, True),
        ({"admit_date": to_dates(0), "last_seen": to_dates(END)}, True),
        ({"icu_day": ICU_DAY, "time": END}, True),
        ({"time": END}, False),
    ],
)
def test_hospital_without_discharge_is_asked(columns, asks):
    columns = columns | {"died": DIED}
    assert ("survivors" in get_questions(columns)) == asks
    if asks:
        assert (
            count_endings(columns, {"survivors": "discharged"})[1]
            >= (~DIED & (END.max() > END)).sum() - 2
        )


@pytest.mark.parametrize(
    ("name", "end", "asks"),
    [
        ("icu_time", "los", True),
        ("icutime", "los", True),
        ("time_to_icu", "los", False),
        ("icu_time", "discharge_time", False),
    ],
)
def test_possible_duration_is_asked(name, end, asks):
    assert (
        f"entry_or_duration:{name}" in get_questions({name: ICU_DAY, end: END, "died": DIED})
    ) == asks


@pytest.mark.parametrize("name", ["icu_admission_day", "days_to_icu", "time_to_icu_hr", "icu_days"])
def test_zero_for_never_starts_nobody_in_icu(name):
    columns = {name: np.nan_to_num(ICU_DAY), "died": DIED, "los_days": END}
    assert any(key.endswith(name) for key in get_questions(columns))
    assert "ICU" not in set(
        build_suggested(columns).stays.groupby("patient", observed=True).state.first()
    )


@pytest.mark.parametrize("name", ["time_to_icu_hr", "icu_time_h"])
def test_unit_suffix_is_converted(name):
    stays = build_suggested({name: 24 * ICU_DAY, "died": DIED, "los_days": END}).stays
    assert stays.stop[stays.next_state == "ICU"].tolist() == list(ICU_DAY[ICU])


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"ptime": ICU_DAY, "futime": END, "death": DIED * 1}, "ptime"),
        (DATES | {"JIP": to_dates(ICU_DAY), "died": DIED}, "JIP"),
    ],
)
def test_unexplained_time_is_offered_as_state(columns, name):
    stays = build_suggested(columns, {f"extra_state:{name}": "add"}).stays
    assert (stays.next_state == name).sum() == ICU.sum()


@pytest.mark.parametrize(
    ("columns", "key", "blocking"),
    [
        ({"time_to_death": END, "delta": DIED}, "all_died", True),
        (
            {"icu": ICU, "icu_time": ICU * 3.0, "died": DIED, "los": END},
            "entry_or_duration:icu_time",
            False,
        ),
        (
            {"admission_day": AGE % 5, "died": DIED, "discharge_day": END},
            "numeric_start:admission_day",
            True,
        ),
        (
            {"death_day": DEATH_DAY, "discharge_day": np.where(AGE > 60, HOME_DAY, np.nan)},
            "many_exclusions",
            True,
        ),
        (
            DATES | {"died": DIED, "icu_date": to_dates(ICU_DAY), "icu_on_admission": ICU_DAY == 1},
            "contradicted_flag:icu_on_admission",
            False,
        ),
        (DATES | {"died": DIED, "index_date": to_dates(-3)}, "time:entry", True),
        ({"died": DIED, "death_months": END, "icu_entry_time": ICU_DAY}, "shared_unit", True),
        ({"id": np.where(AGE > 50, IDS, None), "los": END, "died": DIED}, "sparse_id:id", True),
        ({"los": END, "age": AGE}, "no_deaths", True),
        ({"death_day": DEATH_DAY, "x": AGE}, "build_error", True),
        ({"a": AGE, "b": END}, "incomplete", True),
    ],
)
def test_ambiguity_is_asked(columns, key, blocking):
    assert get_questions(columns)[key].blocking == blocking


def test_admission_id_is_preferred_to_patient_and_provider_ids():
    ids = {"person_id": np.arange(COUNT) // 3, "provider_id": AGE, "encounter_id": IDS}
    columns = (
        DATES
        | ids
        | {"admission_location": np.where(AGE > 50, "Emergency", "Ward"), "destination": OUTCOME}
    )
    del columns["id"]
    assert msvi.suggest_mapping(pd.DataFrame(columns)).id == "encounter_id"
    assert count_endings(columns) == ALL_LEFT


def test_row_per_sample_counts_each_patient_once_or_blocks():
    table = pd.DataFrame({"patient_id": IDS, "los": END, "died": DIED}).loc[
        np.arange(2 * COUNT) // 2
    ]
    suggestion = msvi.suggest(table.assign(sample_id=range(2 * COUNT)))
    assert suggestion.mapping is None
    assert suggestion.open_questions[0].key in ("rows", "repeated_id:patient_id")


@pytest.mark.parametrize("readmitted_count", [0, 20, 100])
def test_saved_row_numbers_change_nothing(readmitted_count):
    table = pd.DataFrame({"id": IDS, "los": END, "died": DIED * 1, "age": AGE})
    table = pd.concat([table, table[:readmitted_count].assign(los=3.0)], ignore_index=True)
    clean, numbered = (
        msvi.suggest(msvi.read_table(table.to_csv(index=index).encode())) for index in (False, True)
    )
    assert numbered.draft == clean.draft
    assert (clean.mapping is None) == (readmitted_count > 0)


def test_successive_patients_of_a_bed_stay_apart():
    ends = pd.Series(END).groupby(np.arange(COUNT) // 5).cumsum()
    columns = {
        "bed": np.arange(COUNT) // 5,
        "start_day": ends - END,
        "discharge_day": ends,
        "died": DIED,
    }
    stays = build_suggested(columns, {"numeric_start:start_day": "origin"}).stays
    assert stays.stop.tolist() == END.tolist()
