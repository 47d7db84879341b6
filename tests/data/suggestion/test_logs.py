"""Tables with several rows per patient."""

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
    STILL_IN,
    assert_true_paths,
    build_suggested,
    count_endings,
    count_transitions,
    get_questions,
    make_log,
    make_stays,
    to_dates,
)

ENGLISH, GERMAN = (
    ("Ward", "ICU", "Died", "Home"),
    ("Normalstation", "Intensiv", "verstorben", "entlassen"),
)


@pytest.mark.parametrize(
    ("words", "columns"),
    [
        (ENGLISH, {"id": "id", "unit": "from", "to": "to", "in": "entry", "out": "exit"}),
        (ENGLISH, {"id": "who", "unit": "a", "to": "b", "out": "days"}),
        (
            ENGLISH,
            {
                "id": "hadm_id",
                "unit": "careunit",
                "in_at": "intime",
                "out_at": "outtime",
                "end": "disposition",
            },
        ),
        (GERMAN, {"id": "Fall", "unit": "Station", "to": "Ziel", "in_at": "Von", "out_at": "Bis"}),
        (
            ("0", "1", "2", "3"),
            {"id": "id", "unit": "from", "to": "to", "in": "Tstart", "out": "Tstop"},
        ),
    ],
)
def test_row_per_stay(words, columns):
    answers = {"death_code:to": "2"} if words[0] == "0" else None
    assert_true_paths(make_stays(*words)[[*columns, "x"]].rename(columns=columns), "stays", answers)


@pytest.mark.parametrize(
    ("words", "names", "dated"),
    [
        (ENGLISH, ["patient", "location", "day"], False),
        (ENGLISH, ["k", "where", "stamp"], True),
        (("Planta", "UCI", "Exitus", "Alta"), ["Nº Historia", "Servicio", "Fecha y hora"], True),
        (("Médecine", "Réanimation", "Décès", "Sortie"), ["NIP", "Unité", "Jour"], False),
    ],
)
def test_row_per_observation(words, names, dated):
    rows = make_stays(*words)
    start, stop = ("in_at", "out_at") if dated else ("in", "out")
    parts = rows[["id", "unit", start, "x"]], rows[rows.to == rows.end][["id", "end", stop, "x"]]
    log = pd.concat(part.set_axis([*names, "x"], axis=1) for part in parts)
    assert_true_paths(
        log.assign(
            event_id=range(len(log)), bed=np.random.default_rng(0).integers(1, 30, len(log))
        ),
        "events",
    )


def test_outcome_in_separate_column():
    rows = make_stays(*ENGLISH).sort_values(["id", "in"])
    lengths = rows.assign(los=rows.out - rows["in"])[["id", "unit", "los", "to", "x"]]
    assert assert_true_paths(lengths, "stays").stop_is_length
    arrivals = rows.assign(discharge_date=rows.groupby("id").out_at.transform("max"))
    assert_true_paths(arrivals[["id", "unit", "in_at", "discharge_date", "end", "x"]], "stays")
    dead = arrivals.assign(dod=arrivals.discharge_date.where(rows.end == "Died"))
    assert_true_paths(dead[["id", "unit", "in_at", "out_at", "dod", "x"]], "stays")
    early = rows.assign(out_at=rows.out_at - pd.Timedelta(minutes=1) * (rows.to == "ICU"))
    assert assert_true_paths(
        early[["id", "unit", "in_at", "out_at", "to", "x"]], "stays"
    ).close_gaps
    ends = rows[rows.to == rows.end].assign(in_at=lambda last: last.out_at)
    log = pd.concat([rows.assign(end="Transfer"), ends]).rename(columns={"end": "event_type"})
    assert_true_paths(log[["id", "event_type", "unit", "in_at", "x"]], "events")


def make_observations(**columns):
    """Return a row on admission and one on discharge; `columns` hold one value per patient."""
    steps = [("Ward", 0), ("Discharge", END)]
    parts = [
        pd.DataFrame({"id": IDS, "unit": unit, "at": to_dates(day), **columns})
        for unit, day in steps
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("name", ["pnr", "Name"])
def test_chained_stays_reveal_unnamed_id(name):
    table = make_log(outcome=OUTCOME).rename(columns={"id": name})
    table.insert(0, "X", np.arange(len(table)))
    assert build_suggested(table).patient_count == COUNT


def test_admission_id_is_chosen_among_patient_and_transfer_ids():
    table = make_log(outcome=OUTCOME, subject_id=np.arange(COUNT) // 2).rename(
        columns={"id": "encounter_id"}
    )
    assert count_endings(table.assign(transfer_id=np.arange(len(table)))) == ALL_LEFT


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"died": np.where(DIED, 1, 2)}, "death_value:died"),
        ({"dod": to_dates(END).where(DIED)}, "unmapped_deaths"),
        ({"age": AGE}, "no_deaths"),
    ],
)
def test_log_without_death_state_blocks(columns, key):
    assert get_questions(make_observations(**columns))[key].blocking


def test_survived_is_outcome_of_log():
    assert count_endings(make_observations(survived=~DIED)) == ALL_LEFT


def test_log_of_moves_from_and_to():
    table = make_observations()
    is_arrival = table.pop("unit") == "Ward"
    table["from_unit"] = np.where(is_arrival, None, "Ward")
    table["to_unit"] = np.where(is_arrival, "Ward", np.tile(OUTCOME, 2))
    assert count_endings(table) == ALL_LEFT


@pytest.mark.parametrize("ward", ["Ward", None])
def test_discharge_row_without_unit(ward):
    table = make_log(outcome=OUTCOME).replace({"unit": {"Ward": ward}})
    last = table.sort_values("out_at").groupby("id").tail(1)
    table = pd.concat(
        [table, last.assign(unit=None, in_at=last.out_at, out_at=pd.NaT)], ignore_index=True
    )
    assert count_endings(table) == ALL_LEFT
    assert count_transitions(build_suggested(table))["Ward>ICU"] == ICU.sum()


def test_unknown_or_rare_unit_is_neither_ward_nor_final():
    wards = np.array(["Cardiology", "Medicine", "Surgery", "Telemetry"])[AGE % 4]
    icus = np.array(["CVICU", "TSICU", "Coronary Care Unit", "Medical ICU"])[AGE % 4]
    table = make_stays(wards, icus)[["id", "unit", "in_at", "out_at", "end"]].rename(
        columns={"end": "outcome"}
    )
    table.loc[table.index[table.id == IDS[~ICU][0]], "unit"] = "Maple"
    cohort = build_suggested(table)
    assert set(cohort.states) - set(cohort.final_states) == {"Ward", "ICU", "Maple"}
    assert count_transitions(cohort)["Ward>ICU"] == ICU.sum()
    assert "Maple" not in build_suggested(table, {"unknown_units": "Ward"}).states


def test_unknown_last_state_is_not_final_unasked():
    table = make_observations().assign(
        unit=np.append(["Ward"] * COUNT, np.where(STILL_IN, "Maple", OUTCOME))
    )
    assert count_endings(table)[2] == STILL_IN.sum()
    assert count_endings(table, {"final:Maple": "final"}) == ALL_LEFT


def test_icu_stays_within_admissions():
    admissions = pd.DataFrame(DATES | {"died_in_hospital": DIED}).rename(
        columns={"id": "admission_id"}
    )
    first = admissions.assign(icu_in=to_dates(1), icu_out=to_dates(2))
    second = admissions.assign(icu_in=to_dates(3), icu_out=to_dates(4))[AGE > 70]
    table = pd.concat([first, second], ignore_index=True)
    assert count_endings(table) == ALL_LEFT
    assert count_transitions(build_suggested(table))["ICU>Ward"] == len(table)


def test_changing_category_is_offered_as_state():
    table = make_log(age=AGE).rename(columns={"in_at": "start", "out_at": "stop"})
    table["acuity"] = table.pop("unit").map({"Ward": "L1", "ICU": "L3"})
    table["died"] = (table.stop == table.groupby("id").stop.transform("max")) & (
        table.index % 3 == 0
    )
    assert "state_column:acuity" in get_questions(table)
    assert count_transitions(build_suggested(table))["L1>L3"] == ICU.sum()


def test_calendar_starts_block():
    table = make_stays()[["id", "in", "out", "to", "x"]].set_axis(
        ["id", "start", "stop", "to", "x"], axis=1
    )
    table["death"] = table.pop("to") == "Died"
    table[["start", "stop"]] += table[["x"]].to_numpy()
    assert get_questions(table)["time_origin:start"].blocking
    assert (
        build_suggested(table, {"time_origin:start": "origin"}).stays.stop.tolist() == END.tolist()
    )


def make_transition_rows():
    """Return a row per possible transition, with states 1 (ward), 2 (ICU) and 3 (death)."""
    ward_end = np.where(ICU, ICU_DAY, END)
    shared = {"id": IDS, "from": 1, "Tstart": 0, "Tstop": ward_end, "x": AGE}
    return pd.concat(
        [
            pd.DataFrame(shared | {"to": 2, "trans": 1, "status": ICU * 1}),
            pd.DataFrame(shared | {"to": 3, "trans": 2, "status": (DIED & ~ICU) * 1}),
            pd.DataFrame(
                shared
                | {
                    "from": 2,
                    "Tstart": ICU_DAY,
                    "Tstop": END,
                    "to": 3,
                    "trans": 3,
                    "status": DIED * 1,
                }
            )[ICU],
        ],
        ignore_index=True,
    )


@pytest.mark.parametrize(
    "names",
    [
        {},
        {
            "id": "patient",
            "from": "from_state",
            "to": "to_state",
            "Tstart": "entry",
            "Tstop": "exit",
            "status": "event",
            "trans": "transition",
        },
    ],
)
def test_row_per_possible_transition(names):
    cohort = build_suggested(make_transition_rows().rename(columns=names))
    assert count_transitions(cohort) == {
        "1>2": ICU.sum(),
        "1>3": (DIED & ~ICU).sum(),
        "2>3": (DIED & ICU).sum(),
    }
    assert list(cohort.variables) == ["x"]


@pytest.mark.parametrize(
    ("column", "kinds", "answers"),
    [
        ("endpoint", ("Relapse", "Death"), None),
        ("event_type", (7, 4), {"death_code:event_type": "4"}),
    ],
)
def test_row_per_kind_of_event(column, kinds, answers):
    table = pd.concat(
        [
            pd.DataFrame(
                {
                    "id": IDS,
                    column: kinds[0],
                    "days": np.where(ICU, ICU_DAY, END),
                    "status": ICU * 1,
                }
            ),
            pd.DataFrame({"id": IDS, column: kinds[1], "days": END, "status": DIED * 1}),
        ],
        ignore_index=True,
    )
    assert (msvi.suggest(table).mapping is None) == bool(answers)
    assert count_transitions(build_suggested(table, answers)) == {
        f"Start>{kinds[0]}": ICU.sum(),
        "Start>Death": (DIED & ~ICU).sum(),
        f"{kinds[0]}>Death": (DIED & ICU).sum(),
    }


@pytest.mark.parametrize("name", ["status", "infection"])
def test_recurrent_events(name):
    table = make_stays()[["id", "in", "out", "to"]].set_axis(
        ["id", "tstart", "tstop", name], axis=1
    )
    table[name] = (table[name] != "Home") * 1
    last = table.sort_values("tstop").groupby("id").tail(1)
    table = pd.concat([table, last.assign(tstart=last.tstop, tstop=30, **{name: 0})])
    answers = {"unnamed_event": name} if name == "infection" else None
    assert (
        sum(count_transitions(build_suggested(table, answers)).values()) == ICU.sum() + DIED.sum()
    )


def test_status_apart_from_kind_of_event():
    stays = make_stays()
    table = pd.DataFrame(
        {
            "id": stays.id,
            "start": stays["in"],
            "stop": stays.out,
            "exposed": (stays.unit == "ICU") * 1,
            "status": (stays.to != "ICU") * 1,
            "event": np.where(stays.to == "Died", 5, 6),
        }
    )
    assert get_questions(table)["death_code:event"].blocking
    assert count_endings(table, {"death_code:event": "5"}) == ALL_LEFT
    assert (
        count_transitions(build_suggested(table, {"death_code:event": "5"}))["exposed 0>exposed 1"]
        == ICU.sum()
    )


def make_census():
    """Return a row per patient and day; `died` is 1 only on the day of death."""
    rows = [
        (patient, day, "ICU" if day >= icu_day else "Ward", int(died and day == end))
        for patient, icu_day, end, died in zip(IDS, ICU_DAY, END, DIED, strict=True)
        for day in range(int(end) + 1)
    ]
    return pd.DataFrame(rows, columns=["patient", "day", "unit", "died"])


def test_census_with_flag_on_last_row_keeps_its_deaths():
    assert count_endings(make_census())[0] == DIED.sum()


def test_visits_with_ids_of_their_own_are_not_patients():
    census = make_census()
    grade = np.select([census.died == 1, census.unit == "ICU"], ["Dead", "Severe"], "Mild")
    table = census[["patient", "day"]].assign(visit_id=range(len(census)), grade=grade)
    assert get_questions(table)["rows"].blocking
    assert build_suggested(table, {"rows": "log:patient"}).patient_count == COUNT


def test_previous_and_current_unit():
    table = make_log(hospital_death=DIED).rename(columns={"unit": "current_unit"})
    table["previous_unit"] = np.where(table.current_unit == "ICU", "Ward", None)
    assert count_endings(table) == ALL_LEFT
