"""One synthetic cohort of 200 admissions, from which the tests build tables of many shapes."""

import numpy as np
import pandas as pd

import msvi_core as msvi

_RNG = np.random.default_rng(0)
COUNT = 200
ICU, DIED = _RNG.random(COUNT) < 0.3, _RNG.random(COUNT) < 0.25
ICU_DAY = np.where(ICU, _RNG.integers(1, 4, COUNT), np.nan)
END = _RNG.integers(5, 20, COUNT).astype(float)
ADMITTED = pd.Timestamp("2021-01-01") + pd.to_timedelta(_RNG.integers(0, 300, COUNT), "D")
IDS = np.array([f"H{index:04}" for index in range(COUNT)])
AGE = _RNG.integers(20, 95, COUNT)

DEATH_DAY, HOME_DAY = np.where(DIED, END, np.nan), np.where(DIED, np.nan, END)
OUTCOME = np.where(DIED, "Died", "Home")
DIED_AT_HOME = ~DIED & (AGE > 70)
EVER_DIED = DIED | DIED_AT_HOME
LAST_SEEN = np.select([DIED, DIED_AT_HOME], [END, END + 40], 365)
STILL_IN = ~DIED & (AGE < 35)
ALL_LEFT = (DIED.sum(), COUNT - DIED.sum(), 0)


def to_dates(days):
    return ADMITTED + pd.to_timedelta(days, "D")


DATES = {"id": IDS, "admit_date": to_dates(0), "discharge_date": to_dates(END)}


def make_stays(ward="Ward", icu="ICU", died="Died", home="Home"):
    """Return a shuffled row per stay, with times both as days and as dates."""
    ending = np.where(DIED, died, home)
    shared = {"id": IDS, "x": AGE, "day0": ADMITTED, "end": ending}
    first = {
        "unit": ward,
        "in": 0,
        "out": np.where(ICU, ICU_DAY, END),
        "to": np.where(ICU, icu, ending),
    }
    second = {"unit": icu, "in": ICU_DAY, "out": END, "to": ending}
    rows = pd.concat([pd.DataFrame(shared | first), pd.DataFrame(shared | second)[ICU]])
    dates = {f"{key}_at": rows.day0 + pd.to_timedelta(rows[key], "D") for key in ("in", "out")}
    return rows.assign(**dates).sample(frac=1, random_state=1).reset_index(drop=True)


def make_log(**columns):
    """Return a row per stay, joined to `columns`, which hold one value per patient."""
    rows = make_stays()[["id", "unit", "in_at", "out_at"]]
    return rows.join(pd.DataFrame(columns).set_index(IDS), on="id")


def build_suggested(columns, answers=None):
    table = pd.DataFrame(columns)
    return msvi.build_cohort(table, msvi.suggest_mapping(table, answers))


def count_endings(columns, answers=None):
    """Return how many paths end in death, in another final state, and in censoring."""
    endings = build_suggested(columns, answers).stays.groupby("patient", observed=True).tail(1)
    died = endings.next_state.isin(["Death", "Died", "Expired"]).sum()
    censored = endings.next_state.isna().sum()
    return died, len(endings) - died - censored, censored


def count_transitions(cohort):
    moves = cohort.stays.dropna(subset="next_state").astype({"state": str, "next_state": str})
    return (moves.state + ">" + moves.next_state).value_counts().to_dict()


def get_questions(columns, answers=None):
    suggestion = msvi.suggest(pd.DataFrame(columns), answers=answers)
    return {question.key: question for question in suggestion.open_questions}


def assert_true_paths(table, layout, answers=None):
    """Assert that the suggested cohort has each patient's times and death, and ranks only x."""
    mapping = msvi.suggest_mapping(msvi.read_table(table.to_csv(index=False).encode()), answers)
    cohort = msvi.build_cohort(table, mapping)
    assert (mapping.layout, mapping.variables) == (layout, ("x",))
    stays = cohort.stays.groupby("patient", observed=True)
    assert stays.stop.last().tolist() == END.tolist()
    assert stays.start.last().tolist() == np.nan_to_num(ICU_DAY).tolist()
    assert stays.size().tolist() == (1 + ICU).tolist()
    assert (stays.tail(1).next_state == cohort.final_states[0]).tolist() == DIED.tolist()
    return mapping
