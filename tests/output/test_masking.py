from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.methods.ranking.records import Condition, format_pattern
from msvi_core.output.charts import plot_subgroups
from msvi_core.output.cox_tables import build_hazard_ratio_table
from msvi_core.output.masking import (
    RARE_LEVEL,
    find_rare_levels,
    mask_cox_levels,
    mask_result,
    suppress_level_counts,
    suppress_subgroup_counts,
)
from msvi_core.output.tables import encode_csv

RARE_SEX = {"sex": {"d"}}


def make_interaction(result, sex):
    conditions = (Condition("sex", "equals", sex), Condition("age", "at_least", 70.0))
    row = {"conditions": conditions, "raises": True, "pattern": format_pattern(conditions, True)}
    return replace(result, interactions=pd.DataFrame([row]))


def test_rare_levels_are_those_of_fewer_than_five_patients(analysis):
    assert find_rare_levels(analysis.cohort) == {"job": {"SECRET astronaut"}}


def test_interaction_of_a_common_level_is_unchanged_though_its_text_contains_d(analysis):
    result = make_interaction(analysis.result, "m")
    (pattern,) = mask_result(result, RARE_SEX).interactions["pattern"]
    assert pattern.startswith("When sex is m and age is 70 or more, the hazard is higher")


def test_interaction_of_a_rare_level_masks_only_that_level(analysis):
    masked = mask_result(make_interaction(analysis.result, "d"), RARE_SEX).interactions
    assert masked["pattern"][0].startswith(f"When sex is {RARE_LEVEL} and age is 70 or more")
    assert masked["conditions"][0][0].value == RARE_LEVEL


@pytest.mark.parametrize("table_name", ["importance", "time_effects", "sign_reversals"])
@pytest.mark.parametrize(
    ("level", "reference", "expected"),
    [
        ("d", "m", f"{RARE_LEVEL} against m"),
        ("w", "d", f"w against {RARE_LEVEL}"),
        ("d against x", "m", "d against x against m"),
    ],
)
def test_contrasts_are_masked_by_level(analysis, table_name, level, reference, expected):
    row = {"variable": "sex", "contrast_level": level, "reference_level": reference}
    table = pd.DataFrame([row | {"contrast": f"{level} against {reference}"}])
    result = mask_result(replace(analysis.result, **{table_name: table}), RARE_SEX)
    masked = getattr(result, table_name).iloc[0]
    assert masked["contrast"] == expected
    assert "d" not in masked.tolist()


def test_missing_value_note_about_a_rare_level_is_dropped(analysis):
    notes = pd.DataFrame({"group_variable": "sex", "level": ["d", "m"]})
    assert list(mask_result(replace(analysis.result, notes=notes), RARE_SEX).notes["level"]) == [
        "m"
    ]


def test_table2_masks_rare_level_and_suppresses_small_counts(analysis):
    template = analysis.cox.hazard_ratios[:1]
    rows = pd.concat([template] * 3, ignore_index=True).assign(
        variable="sex",
        level=["d", "w", "x"],
        reference="m",
        contrast=["d against m", "w against m", "x against m"],
        value=np.nan,
        events=[2, 30, 40],
        patients=[50, 100, 200],
        reference_events=90,
        reference_patients=300,
    )
    table = build_hazard_ratio_table(mask_cox_levels(rows, RARE_SEX), analysis.cohort).to_frame()
    assert table["Contrast"][0] == f"{RARE_LEVEL} against m"
    expected = ["<5/50 vs 90/300", "–/100 vs 90/300", "40/200 vs 90/300"]
    assert list(table["Events/patients"]) == expected


@pytest.mark.parametrize(
    ("reference_counts", "expected"),
    [
        ([[90, 300], [3, 150]], ["–/200 vs –/300", "–/120 vs <5/150"]),
        ([[90, 300], [30, 150]], ["60/200 vs 90/300", "100/120 vs 30/150"]),
        ([[np.nan] * 2] * 2, ["60/200", "100/120"]),
    ],
)
def test_table2_gives_counts_of_each_period(analysis, reference_counts, expected):
    rows = pd.concat([analysis.cox.hazard_ratios[:1]] * 2, ignore_index=True)
    rows = rows.assign(period_start=[0, 5], period_stop=[5, np.inf])
    rows[["events", "patients"]] = [[60, 200], [100, 120]]
    rows[["reference_events", "reference_patients"]] = reference_counts
    table = build_hazard_ratio_table(rows, analysis.cohort).to_frame()
    assert list(table["Events/patients"]) == expected
    assert b'"3"' not in encode_csv(suppress_level_counts(rows))


def test_subgroup_counts_cannot_be_recovered_from_total():
    keys = {"origin": "Ward", "target": "Death", "variable": "age", "period_start": np.nan}
    rows = pd.DataFrame({"events": [52, 2, 20, 30], "patients": [600, 100, 200, 300]} | keys)
    suppressed = suppress_subgroup_counts(rows)
    assert suppressed["events"].tolist() == [52, "<5", "–", 30]
    assert suppressed["patients"].tolist() == [600, 100, 200, 300]


def test_subgroup_chart_suppresses_small_counts(analysis):
    rows = pd.concat([analysis.cox.hazard_ratios[:1]] * 3, ignore_index=True).assign(
        subgroup=[None, "A", "B"], events=[52, 2, 50], patients=[600, 100, 500], heterogeneity_p=0.5
    )
    comparison = SubgroupComparison("job", rows)
    figure = plot_subgroups(analysis.cohort, comparison, analysis.cohort.transitions[0])
    text = str(figure.to_dict())
    assert "(2 / 100)" not in text
    assert "B (– / 500)" in text
