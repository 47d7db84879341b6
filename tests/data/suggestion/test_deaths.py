"""Who died, who left and when."""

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
    DIED_AT_HOME,
    END,
    EVER_DIED,
    ICU,
    ICU_DAY,
    IDS,
    LAST_SEEN,
    OUTCOME,
    STILL_IN,
    build_suggested,
    count_endings,
    count_transitions,
    get_questions,
    make_log,
    to_dates,
)


@pytest.mark.parametrize(
    ("name", "values", "death", "asks"),
    [
        ("survival_status", DIED * 1, "1", True),
        ("survival_event", DIED * 1, "1", True),
        ("survival_status", np.where(DIED, "no", "yes"), "no", True),
        ("survival", ~DIED * 1, "0", True),
        ("survived", ~DIED * 1, "0", False),
        ("non_survivor", DIED * 1, "1", False),
        ("died", np.where(DIED, "Y", "N"), "Y", False),
        ("outcome", np.where(DIED, "Expired", "Home"), "Expired", False),
    ],
)
def test_death_value_is_stated_or_asked(name, values, death, asks):
    columns = {name: values, "los": END}
    suggestion = msvi.suggest(pd.DataFrame(columns))
    assert f'Death: those with "{death}" in "{name}"' in " ".join(suggestion.reasons)
    assert (suggestion.mapping is None) == asks
    assert count_endings(columns, {f"death_value:{name}": death} if asks else None) == ALL_LEFT


@pytest.mark.parametrize(
    "other",
    [
        {"status_90d": np.where(EVER_DIED, "Dead", "Alive")},
        {"status_day_7": np.where(DIED & (END <= 7), "Dead", "Alive")},
        {"vital_status": np.where(EVER_DIED, "Dead", "Alive")},
        {"father_status": np.where(AGE > 50, "Deceased", "Living")},
        {"icu_outcome": np.where(ICU & DIED, "Died", "Survived")},
        {"death": EVER_DIED},
    ],
    ids=lambda other: next(iter(other)),
)
def test_hospital_outcome_overrules_other_death_columns(other):
    for columns in (
        other | {"icu_day": ICU_DAY, "hospital_death": DIED, "los": END},
        make_log(**other, discharge_status=OUTCOME),
        make_log(**other, hospital_outcome=OUTCOME),
    ):
        assert count_endings(columns) == ALL_LEFT
        assert next(iter(other)) in get_questions(columns)["other_death_column"].text


def test_equally_plausible_death_columns_block_with_counts():
    question = get_questions({"died": DIED, "deceased": EVER_DIED, "los": END})["death_column"]
    assert question.blocking
    assert {option.value: option.counts.deaths for option in question.options} == {
        "died": DIED.sum(),
        "deceased": EVER_DIED.sum(),
    }


@pytest.mark.parametrize(
    ("columns", "key", "blocking"),
    [
        ({"death": EVER_DIED, "followup_days": LAST_SEEN}, "time:death", True),
        ({"death": EVER_DIED, "zq": LAST_SEEN}, "time:death", True),
        (
            {"vital_status": np.where(EVER_DIED, "Dead", "Alive")},
            "vital_status:vital_status",
            False,
        ),
        ({"status_90d": np.where(EVER_DIED, "Dead", "Alive")}, "death_horizon:status_90d", True),
        (
            {"outcome": np.where(DIED, "Died after discharge", "Home")},
            "late_death_value:outcome",
            True,
        ),
        ({"died": DIED, "still_in_hospital": STILL_IN}, "ongoing:still_in_hospital", False),
        (
            {"died": DIED, "status": np.where(STILL_IN, "Still in hospital", "Closed")},
            "ongoing:status",
            False,
        ),
        ({"outcome": np.where(DIED, "Died", "Discharged to ICU")}, "ongoing:outcome", False),
        (
            {"death_day": np.where(DIED, END + (AGE > 50) / 48, np.nan)},
            "same_day_death:death_day",
            True,
        ),
        (
            {"died": DIED, "death_day": np.where(DIED | (AGE > 90), END, np.nan)},
            "contradicted_death:died",
            True,
        ),
        ({"died": np.where(DIED, "Yes", None)}, "blank_death:died", True),
        ({"status": DIED * 1}, "death_value:status", True),
    ],
)
def test_doubtful_ending_is_asked(columns, key, blocking):
    assert get_questions(columns | {"los": END})[key].blocking == blocking


def test_codes_one_two_nine_block_until_answered():
    unknown = AGE > 92
    columns = {"los": END, "died": np.where(unknown, 9, 2 - DIED)}
    with pytest.raises(msvi.DataError, match='Which value of "died"'):
        msvi.suggest_mapping(pd.DataFrame(columns))
    answers = {"death_value:died": "1", "unknown_code:died": "exclude"}
    assert count_endings(columns, answers) == ((DIED & ~unknown).sum(), (~DIED & ~unknown).sum(), 0)


def test_censoring_flag_blocks_with_both_counts():
    question = get_questions({"days_to_death": END, "cens": ~DIED * 1})["death_value:cens"]
    assert [(option.value, option.counts.deaths) for option in question.options] == [
        ("0", DIED.sum()),
        ("1", (~DIED).sum()),
    ]


def test_other_status_codes_are_competing_events():
    status = np.select([DIED, ICU], [2, 1], 0)
    cohort = build_suggested({"time": END, "status": status}, {"death_value:status": "2"})
    assert count_transitions(cohort) == {
        "Start>Death": DIED.sum(),
        "Start>Event 1": (ICU & ~DIED).sum(),
    }


@pytest.mark.parametrize("time", ["death_time", "d.time"])
def test_deaths_after_discharge_are_offered_as_transition(time):
    columns = {"los": END, "death": EVER_DIED * 1, time: LAST_SEEN}
    assert count_endings(columns) == ALL_LEFT
    assert f"{DIED_AT_HOME.sum()} deaths" in get_questions(columns)[f"late_deaths:{time}"].text
    assert count_transitions(build_suggested(columns, {f"late_deaths:{time}": "follow"})) == {
        "Hospital>Death": DIED.sum(),
        "Hospital>Discharge": (~DIED).sum(),
        "Discharge>Death": DIED_AT_HOME.sum(),
    }


def test_death_date_after_last_stay_overrules_flag():
    assert (
        count_endings(make_log(died=EVER_DIED, death_date=to_dates(LAST_SEEN).where(EVER_DIED)))
        == ALL_LEFT
    )


def test_hospital_death_recorded_after_discharge_is_death():
    recorded = to_dates(END + 0.5 + np.where(AGE > 50, 1, -1) / 48).where(DIED)
    columns = {"admittime": to_dates(0), "dischtime": to_dates(END + 0.5), "deathtime": recorded}
    assert count_endings(columns | {"hospital_expire_flag": DIED * 1}) == ALL_LEFT


@pytest.mark.parametrize(
    "value",
    [
        "Not discharged",
        "Awaiting discharge",
        "Alive in ICU",
        "Transferred to ICU",
        "Admitted",
        "Under treatment",
    ],
)
@pytest.mark.parametrize("left", ["Discharged", "Alive"])
def test_ongoing_outcome_is_censored(value, left):
    outcome = np.select([DIED, STILL_IN], ["Died", value], left)
    for columns in ({"outcome": outcome, "los": END}, make_log(outcome=outcome)):
        assert count_endings(columns) == (DIED.sum(), (~DIED & ~STILL_IN).sum(), STILL_IN.sum())
        assert value in get_questions(columns)["ongoing:outcome"].text


def test_only_patients_still_in_hospital_are_censored():
    outcome = np.select([DIED, AGE < 30, AGE > 80], ["Died", "Still in hospital", "Rehab"], "Home")
    stays = build_suggested({"outcome": outcome, "outcome_day": END}).stays
    assert stays.next_state.isna().tolist() == list(outcome == "Still in hospital")


def test_unrecognised_outcome_values_are_offered():
    columns = DATES | {"outcome": np.where(DIED, "elhunyt", "hazament")}
    assert get_questions(columns)["death_value:outcome"].blocking
    assert count_endings(columns, {"death_value:outcome": "elhunyt"}) == ALL_LEFT


def test_flag_repeated_on_all_admissions_blocks():
    last = pd.DataFrame({"patient_id": IDS, "los": END, "died": DIED})
    table = pd.concat([last.assign(los=AGE % 7 + 1), last]).assign(admission_id=range(2 * COUNT))
    assert get_questions(table)["repeated_death:died"].blocking


def test_table_of_icu_stays_starts_in_icu():
    columns = {"icu_intime": to_dates(0), "icu_outtime": to_dates(END), "icu_mortality": DIED}
    assert count_transitions(build_suggested(columns)) == {
        "ICU>Death": DIED.sum(),
        "ICU>Discharge": (~DIED).sum(),
    }


@pytest.mark.parametrize(
    ("name", "died", "alive"), [("died", "S", "N"), ("discharge_status", "20", "01")]
)
def test_unknown_codes_ask_which_is_death(name, died, alive):
    columns = DATES | {name: np.where(DIED, died, alive)}
    assert count_endings(columns, {f"death_value:{name}": died}) == ALL_LEFT
