import pytest

from msvi_core import DataError
from msvi_core.methods.baseline import baseline_table, list_baseline_groupings
from tests.cohorts import build_cohort_from_paths, load_sample_cohort

PATHS = ["Ward 0 ICU 1 Death 2"] * 10 + ["Ward 0 . 3"] * 20


def tabulate_rows(**variables):
    table = baseline_table(build_cohort_from_paths(*PATHS, **variables))
    assert list(table)[2:] == [
        "All patients (n = 30)",
        "Death (n = 10)",
        "Censored (n = 20)",
        "Missing",
    ]
    return table.fillna("").to_numpy().tolist()


def test_table_matches_hand_calculation():
    assert tabulate_rows(age=[*range(1, 26), *[None] * 5], sex=["F", "M"] * 15) == [
        ["age", "", "13 (7 to 19)", "6 (3 to 8)", "18 (14 to 22)", "5"],
        ["sex", "F", "15 (50.0%)", "5 (50.0%)", "10 (50.0%)", "0"],
        ["sex", "M", "15 (50.0%)", "5 (50.0%)", "10 (50.0%)", ""],
    ]


def test_quartiles_keep_two_digits_of_the_spread():
    (row,) = tabulate_rows(ph=[7.3 + index / 200 for index in range(29)] + [None])
    assert row[2] == "7.370 (7.335 to 7.405)"


def test_small_count_cannot_be_recovered_by_subtraction():
    assert tabulate_rows(hiv=["yes"] * 2 + ["no"] * 20 + ["yes"] * 8) == [
        ["hiv", "yes", "10 (33.3%)", "<5", "–", "0"]
    ]


def test_yes_count_is_hidden_when_it_would_reveal_a_small_no_count():
    (row,) = tabulate_rows(fever=["no"] * 2 + ["yes"] * 28)
    assert row[2:4] == ["–", "–"]


def test_rare_levels_and_values_of_few_patients_are_hidden():
    rows = tabulate_rows(job=["mayor"] + ["cook"] * 29, dose=[771, 772, 773] + [None] * 27)
    assert "mayor" not in str(rows)
    assert "77" not in str(rows)


def test_values_are_taken_at_each_patients_start():
    cohort = load_sample_cohort("transfers")
    patients = cohort.stays["patient"].to_numpy()[cohort.pieces["stay"]]
    quartiles = cohort.variables["news2"].groupby(patients).first().quantile([0.5, 0.25, 0.75])
    column = baseline_table(cohort, ["news2"])["All patients (n = 1,500)"]
    assert list(column) == ["{:.1f} ({:.1f} to {:.1f})".format(*quartiles)]


def test_rare_outcome_is_pooled_with_the_next_smallest():
    cohort = build_cohort_from_paths(*PATHS, "Ward 0 Transfer 4", sex=["F", "M"] * 15 + ["M"])
    assert list(baseline_table(cohort))[3:5] == ["Censored (n = 20)", "Other (n = 11)"]


def test_rows_and_grouping_can_be_chosen():
    site = ["A"] * 12 + ["B"] * 12 + [None] * 6
    cohort = build_cohort_from_paths(*PATHS, age=range(30), sex=["F", "M"] * 15, site=site)
    table = baseline_table(cohort, ["sex", "site", "age"], group_by="site")
    assert list(table)[3:6] == ["A (n = 12)", "B (n = 12)", "Unknown (n = 6)"]
    assert list(table["variable"].unique()) == ["sex", "age"]
    assert list(table.iloc[-1, 3:6]) == ["6 (3 to 8)", "18 (15 to 20)", "–"]
    assert list_baseline_groupings(cohort) == ["sex", "site"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"variables": ["aeg"]}, "names 'aeg'"), ({"group_by": "age"}, "2 to 8 levels; 'age' has 30")],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(DataError, match=message):
        baseline_table(build_cohort_from_paths(*PATHS, age=range(30)), **options)
