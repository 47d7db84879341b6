"""The time of leaving a state in the patients layout: late, blank or not mapped."""

import numpy as np
import pandas as pd
import pytest

from msvi_core import NeedsChoice
from msvi_core.data.audit_codes import Code
from tests.data.helpers import DEATH, PATIENTS, count_affected, format_paths, make_cohort

ICU = {"name": "ICU", "time": "icu_in", "until": "icu_out"}
DISCHARGE = {"name": "Discharge", "time": "end_day", "final": True}


def make_icu_cohort(is_blank, **icu_keys):
    """Forty survivors of ICU; the first eight are in hospital E."""
    table = pd.DataFrame({"id": range(40), "icu_in": 2, "died": 0, "end_day": 9})
    table["hospital"] = ["E"] * 8 + ["A"] * 32
    table["icu_out"] = np.where(is_blank(table), np.nan, 5)
    return make_cohort(table, PATIENTS, states=[ICU | icu_keys, DEATH, DISCHARGE])


def is_hospital_e(table):
    return table.hospital == "E"


def test_until_blank_for_whole_hospital_is_a_question():
    with pytest.raises(NeedsChoice, match=r'"E" in "hospital" \(8 patients\)') as error:
        make_icu_cohort(is_hospital_e)
    assert (error.value.field, error.value.column) == ("blank_until", "icu_out")


@pytest.mark.parametrize(
    ("answer", "path"),
    [("censor", "Ward 0 ICU 2 . 2"), ("no_return", "Ward 0 ICU 2 Discharge 9"), ("exclude", None)],
)
def test_blank_until_answers(answer, path):
    paths = format_paths(make_icu_cohort(is_hospital_e, blank_until=answer))
    assert (paths.get("0"), paths["8"]) == (path, "Ward 0 ICU 2 Ward 5 Discharge 9")


@pytest.mark.parametrize(("step", "codes"), [(4, ["unexplained_blank_until"]), (20, [])])
def test_scattered_blanks_reported_only_if_frequent(step, codes):
    assert make_icu_cohort(lambda table: table.id % step == 0).problems.code.tolist() == codes


def test_state_without_until_is_described_as_open_ended():
    cohort = make_icu_cohort(is_hospital_e, until=None)
    assert cohort.accounting.open_ended_states == ("ICU",)
    assert count_affected(cohort, Code.OPEN_ENDED_STATE) == 40


def test_exit_hours_after_death_is_truncated():
    rows = "id,icu_in,icu_out,died,end_day\na,2,9.125,1,9\nb,2,10,1,9\nc,1,4,0,6"
    cohort = make_cohort(rows, PATIENTS, states=[ICU, DEATH])
    assert format_paths(cohort) == {"a": "Ward 0 ICU 2 Death 9", "c": "Ward 0 ICU 1 Ward 4 . 6"}
    assert count_affected(cohort, Code.LATE_EXIT_TRUNCATED) == 1


def test_everybody_dies_with_discharge_mapped():
    table = pd.DataFrame({"id": range(30), "died": 1, "end_day": range(1, 31)})
    cohort = make_cohort(table, PATIENTS, states=[DEATH, DISCHARGE])
    assert (cohort.patient_count, cohort.transitions) == (30, (("Ward", "Death"),))
