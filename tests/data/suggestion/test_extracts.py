"""Shapes of hospital extracts that no standard schema names."""

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from tests.data.suggestion.synthetic import (
    AGE,
    ALL_LEFT,
    COUNT,
    DATES,
    DIED,
    END,
    ICU,
    ICU_DAY,
    IDS,
    OUTCOME,
    build_suggested,
    count_endings,
    count_transitions,
    get_questions,
    make_stays,
    to_dates,
)

WITH_ICU = {
    "Ward>ICU": ICU.sum(),
    "ICU>Death": (ICU & DIED).sum(),
    "ICU>Discharge": (ICU & ~DIED).sum(),
    "Ward>Death": (~ICU & DIED).sum(),
    "Ward>Discharge": (~ICU & ~DIED).sum(),
}


@pytest.mark.parametrize(
    "names",
    [
        ("data_ricovero", "data_ricovero_TI", "data_dimissione", "decesso"),
        ("DT_INTERNA", "DT_ENTUTI", "DT_ALTA", "OBITO"),
        ("Data przyjęcia", "Data OIOM", "Data wypisu", "Zgon"),
    ],
)
def test_italian_portuguese_and_polish_names(names):
    values = (to_dates(0), to_dates(ICU_DAY), to_dates(END), DIED * 1)
    assert count_transitions(build_suggested(dict(zip(names, values, strict=True)))) == WITH_ICU


@pytest.mark.parametrize(
    ("name", "days", "is_blocking"),
    [("date_xq", ICU_DAY, True), ("date_xq", ICU_DAY + 30, False), ("swab_date", ICU_DAY, False)],
)
def test_unrecognised_date_within_the_admission_blocks(name, days, is_blocking):
    questions = get_questions(DATES | {"died": DIED * 1, name: to_dates(days)})
    assert questions[f"extra_state:{name}"].blocking is is_blocking


@pytest.mark.parametrize("suffix", ["_hours", ""])
def test_offsets_from_each_icu_entry(suffix):
    stays = [
        pd.DataFrame(
            {
                "icu_stay_id": [f"{name}-{entry_day}" for name in IDS],
                "admission_id": IDS,
                f"hospital_admit_offset{suffix}": -24 * entry_day,
                f"icu_discharge_offset{suffix}": 24 - AGE // 10,
                f"hospital_discharge_offset{suffix}": 24 * (END - entry_day),
                "died": DIED * 1,
            }
        )
        for entry_day in (1, 3)
    ]
    table = pd.concat([stays[0], stays[1][ICU]], ignore_index=True)
    answers = {} if suffix else {"time_unit:hospital_discharge_offset": "hours"}
    assert all(get_questions(table)[key].blocking for key in answers)
    cohort = build_suggested(table, answers)
    assert count_transitions(cohort)["Ward>ICU"] == COUNT + ICU.sum()
    assert cohort.stays.groupby("patient", observed=True).stop.last().tolist() == END.tolist()
    assert count_endings(table, answers) == ALL_LEFT


def test_longitudinal_redcap_events():
    forms = {
        "admission_arm_1": {"admit_date": to_dates(0), "age": AGE},
        "icu_arm_1": {"icu_date": to_dates(ICU_DAY)},
        "discharge_arm_1": {"discharge_date": to_dates(END), "died": DIED * 1},
    }
    rows = [pd.DataFrame({"record_id": IDS, "redcap_event_name": k} | v) for k, v in forms.items()]
    cohort = build_suggested(pd.concat([rows[0], rows[1][ICU], rows[2]], ignore_index=True))
    assert (count_transitions(cohort), list(cohort.variables)) == (WITH_ICU, ["age"])


def test_readmissions_under_a_patient_id():
    first = make_stays(died="Death", home="Discharge")
    first["outcome"] = first.end.where(first.end == first.to)
    first = first[["id", "unit", "in_at", "out_at", "outcome"]]
    earlier = first[first.id.isin(IDS[~DIED][:30])].copy()
    earlier[["in_at", "out_at"]] -= pd.Timedelta(days=60)
    table = pd.concat([first, earlier], ignore_index=True)
    question = get_questions(table)["readmissions:id"]
    assert question.blocking
    assert {o.value: o.counts.patients for o in question.options} == {"each": 230, "first": 200}
    stays = build_suggested(table, {question.key: "each"}).stays
    name, length = IDS[~DIED][0], END[~DIED][0]
    assert stays.groupby("patient", observed=True).stop.last()[f"{name} #2"] == length


def test_split_admissions_count_from_zero_and_are_filtered_separately():
    rows = [(0, "Ward", 17), (2, "Home", 17), (400, "Ward", 18), (400, "Ward", 18)]
    rows += [(403, "ICU", 18), (405, "Home", 18), (500, "Ward", 19), (501, "Death", 19)]
    table = pd.DataFrame(rows, columns=["day", "unit", "age"]).assign(id="A")
    keys = {"id": "id", "state": "unit", "time": "day", "final": ["Death", "Home"]}
    mapping = msvi.Mapping(
        layout="events",
        split_admissions=True,
        drop_duplicates=True,
        filters=[{"column": "age", "operator": ">=", "values": ["18"]}],
        **keys,
    )
    assert msvi.build_cohort(table, mapping).stays.to_numpy().tolist() == [
        ["A #2", "Ward", 0, 3, "ICU"],
        ["A #2", "ICU", 3, 5, "Home"],
        ["A #3", "Ward", 0, 1, "Death"],
    ]


def test_census_keeps_patients_who_move_on_their_last_night():
    rows = [
        (IDS[index], day, "ICU" if ICU[index] and day == END[index] else "Ward", DIED[index] * 1)
        for index in range(COUNT)
        for day in range(int(END[index]) + 1)
    ]
    table = pd.DataFrame(rows, columns=["id", "day", "unit", "died"])
    assert count_transitions(build_suggested(table)) == WITH_ICU


def test_feed_of_admission_transfer_and_discharge_messages():
    def make_messages(event, location, days):
        stamps = to_dates(days).strftime("%Y%m%d%H%M").astype(float)
        visits = 4_000_000 + 7 * np.arange(COUNT)
        return pd.DataFrame({"visit": visits, "event": event, "location": location, "ts": stamps})

    messages = [
        make_messages("Admit", "Ward", 0 * END),
        make_messages("Transfer", "ICU", np.nan_to_num(ICU_DAY))[ICU],
        make_messages(np.where(DIED, "Death", "Discharge"), np.where(ICU, "ICU", "Ward"), END),
    ]
    table = pd.concat(messages, ignore_index=True).sort_values("ts")
    assert count_transitions(build_suggested(table)) == WITH_ICU


def test_row_per_diagnosis():
    patients = pd.DataFrame(DATES | {"died": DIED * 1, "age": AGE})
    table = pd.concat([patients.assign(diagnosis=code) for code in "AB"], ignore_index=True)
    assert get_questions(table)["rows"].blocking
    assert count_endings(table, {"rows": "row:id"}) == ALL_LEFT
    assert list(build_suggested(table, {"rows": "row:id"}).variables) == ["age"]


def test_sheets_named_after_outcomes(tmp_path):
    patients, path = pd.DataFrame(DATES), tmp_path / "cohort.xlsx"
    with pd.ExcelWriter(path) as writer:
        for outcome in np.unique(OUTCOME):
            patients[outcome == OUTCOME].to_excel(writer, sheet_name=outcome, index=False)
    assert count_endings(msvi.read_tables([path])) == ALL_LEFT
