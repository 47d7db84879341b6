"""Filters, missing codes, landmarks, merges and the reconciliation of deaths."""

import pytest

from msvi_core import DataError, NeedsChoice
from tests.data.helpers import DEATH, EVENTS, ICU, PATIENTS, format_paths, make_cohort

ROWS = """
    id,age,wave,eligible,admitted,icu,icu_day,died,end_day
    a,70,4,yes,2021-01-13 10:00,1,2,1,9
    b,17,4,yes,2021-01-14 10:00,0,,1,6
    c,,3,no,2021-01-15 10:00,0,,0,4
    d,55,4,yes,2021-01-16 10:00,1,8,1,3
    e,18,2,yes,2021-01-17 10:00,0,,1,40
    f,64,4,no,2021-01-18 10:00,0,,0,1
    """
ADULTS = {"column": "age", "operator": ">=", "values": [18]}


@pytest.mark.parametrize(
    ("condition", "patients"),
    [
        (ADULTS, "aef"),
        (ADULTS | {"keep_missing": True}, "acef"),
        (ADULTS | {"operator": "<"}, "b"),
        ({"column": "wave", "values": ["2.0", 3]}, "ce"),
        ({"column": "wave", "operator": "not_in", "values": 4}, "ce"),
        ({"column": "eligible", "values": [True]}, "abe"),
        ({"column": "age", "operator": "missing"}, "c"),
        ({"column": "Age", "operator": "present"}, "abef"),
        ({"column": "admitted", "operator": "<=", "values": ["2021-01-14"]}, "ab"),
        ({"column": "admitted", "operator": "not_in", "values": ["2021-01-13"]}, "bcef"),
        ({"column": "admitted", "values": ["2021-01-13", "2021-01-14T10:00"]}, "ab"),
        ({"column": "admitted", "values": ["2021-01-13 00:00", "2021-01-14"]}, "b"),
    ],
)
def test_filter_conditions(condition, patients):
    assert "".join(format_paths(make_cohort(ROWS, PATIENTS, filters=[condition]))) == patients


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (ADULTS | {"values": [200]}, 'No patient meets the filter "age is at least 200"'),
        (ADULTS | {"values": ["adult"]}, 'must be a number such as 18 or 2.5; got "adult"'),
        (ADULTS | {"values": []}, "takes one value; got 0"),
        (ADULTS | {"column": "id"}, "needs numbers or dates"),
        ({"column": "eligible", "values": ["maybe"]}, "only yes and no"),
        ({"column": "admitted", "operator": "not_in", "values": ["13/01/21"]}, "must be dates"),
        ({"column": "weight", "values": [1]}, 'no column "weight"'),
    ],
)
def test_invalid_filter_refused(condition, message):
    with pytest.raises(DataError, match=message):
        make_cohort(ROWS, PATIENTS, filters=[condition])


def test_flow_steps_and_deaths_add_up():
    filters = [ADULTS, {"column": "eligible", "values": ["yes"]}]
    cohort = make_cohort(ROWS, PATIENTS, filters=filters, end_of_follow_up=28)
    assert [(step.kind, step.patient_count) for step in cohort.accounting.steps] == [
        ("source", 6),
        ("filter", 2),
        ("filter", 1),
        ("exclusion", 1),
        ("analysed", 2),
    ]
    assert (cohort.patients_in_file, cohort.excluded_count, cohort.patient_count) == (6, 1, 2)
    assert cohort.problems.row.tolist() == [5]
    [deaths] = cohort.accounting.deaths
    assert deaths[:3] == ("died", 4, 1)
    differences = {each.code: each.patient_count for each in deaths.differences}
    assert differences == {"filtered": -1, "excluded": -1, "censored": -1}


def test_patient_filter_uses_first_recorded_value():
    rows = "id,unit,at,sofa\na,Died,5,12\na,Ward,0,\na,Ward,1,2\nb,Ward,0,9\nb,Home,3,1"
    condition = {"column": "sofa", "operator": "<", "values": [5]}
    assert format_paths(make_cohort(rows, EVENTS, filters=[condition])) == {"a": "Ward 0 Died 5"}


def test_filtered_rows_without_id_are_not_patients():
    rows = "id,unit,at\n" + ",ED,0\n" * 5 + "a,Ward,0\na,Died,5"
    condition = {"column": "id", "operator": "present", "scope": "rows"}
    cohort = make_cohort(rows, EVENTS, filters=[condition])
    assert [step[3:] for step in cohort.accounting.steps] == [(1, 7), (0, 5), (1, 2)]


def test_landmark_starts_follow_up_in_state_reached():
    cohort = make_cohort(ROWS, PATIENTS, start_of_follow_up=4, zero_is_move=True)
    assert format_paths(cohort) == {
        "a": "ICU 4 Death 9",
        "b": "Ward 4 Death 6",
        "e": "Ward 4 Death 40",
    }
    assert cohort.accounting.steps[-2][1::2] == ("ends_before_follow_up", 2)
    with pytest.raises(DataError, match="No patient is still followed at time 40"):
        make_cohort(ROWS, PATIENTS, start_of_follow_up=40)


@pytest.mark.parametrize("keys", [{"variables": ["age"]}, {"filters": [ADULTS]}])
def test_missing_code_requires_a_decision(keys):
    rows = ROWS.replace("a,70", "a,999")
    with pytest.raises(NeedsChoice, match='"age" holds 999 in 1 row') as error:
        make_cohort(rows, PATIENTS | keys)
    assert (error.value.field, list(error.value.options)) == ("missing", ["999", "real"])
    keys = keys | {"variables": ["age"]}
    assert make_cohort(rows, PATIENTS | keys, missing={"age": [999]}).variables.age.max() == 64
    assert make_cohort(rows, PATIENTS | keys, types={"age": "number"}).variables.age.max() == 999


def test_code_99_beside_a_no_flag_does_not_extend_follow_up():
    rows = ROWS.replace("0,,", "0,99,") + "g,50,1,no,,1,3,0,5"
    with pytest.raises(NeedsChoice, match='"icu_day" holds 99 in 4 rows'):
        make_cohort(rows, PATIENTS)
    cohort = make_cohort(rows, PATIENTS, missing={"icu_day": [99]}, states=[ICU, DEATH])
    assert format_paths(cohort)["c"] == "Ward 0 . 4"


def test_merges_listed_with_counts():
    rows = "id,unit,at\na,MICU,0\na,CCU,1\na,MICU,2\na,Died,3\nb,MICU,0\nb,Ward,1\nb,Home,2"
    cohort = make_cohort(rows, EVENTS, names={"MICU": "ICU", "CCU": "ICU"})
    assert cohort.accounting.merges == (("unit", "MICU", "ICU", 3, 2), ("unit", "CCU", "ICU", 1, 1))


def test_deaths_after_discharge_and_in_unmapped_columns_explained():
    rows = "id,los,died,end_day,hospital_death\na,4,1,4,1\nb,5,1,60,0\nc,3,0,70,0"
    discharge = {"name": "Discharge", "time": "los", "final": True}
    mapped, other = make_cohort(rows, PATIENTS, states=[DEATH, discharge]).accounting.deaths
    assert mapped == ("died", 2, 1, (("after_final_state", "ended in Discharge first", -1),))
    assert other == ("hospital_death", 1, 1, ())


def test_labels_and_units_exposed():
    keys = {"labels": {"wave": "Pandemic wave"}, "units": {"age": "years"}}
    cohort = make_cohort(ROWS, PATIENTS | keys, variables=["age", "wave", "eligible"])
    assert cohort.labels == {"age": ("age", "years"), "wave": ("Pandemic wave", "")}


def test_duplicates_without_id_are_dropped_and_counted():
    rows = "end_day,died\n4,1\n4,1\n5,0"
    cohort = make_cohort(rows, PATIENTS, id=None, states=[DEATH], drop_duplicates=True)
    assert format_paths(cohort) == {"2": "Ward 0 Death 4", "4": "Ward 0 . 5"}
    assert [step.patient_count for step in cohort.accounting.steps] == [3, 1, 2]
    assert cohort.problems[["row", "code"]].to_numpy().tolist() == [[3, "duplicate_row"]]
