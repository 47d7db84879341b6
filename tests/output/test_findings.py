from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from msvi_core.output import charts, findings
from msvi_core.output.variable_findings import describe_missing_values, describe_variable

LABELS = {
    "=1+1": SimpleNamespace(label="Age", unit="years"),
    "correlate": SimpleNamespace(label="PSI", unit=None),
}
CONTRAST = {
    "contrast": "75 against 50",
    "contrast_value": 75.0,
    "reference_value": 50.0,
    "contrast_level": None,
    "reference_level": None,
}


@pytest.fixture
def transition(analysis):
    return analysis.cohort.transitions[0]


def make_result(analysis, **columns):
    """Return a labelled result with one row, '=1+1' in the first transition, and `columns` set."""
    result = analysis.result
    row = result.importance.iloc[0].to_dict() | CONTRAST | {"variable": "=1+1", "rank": 1}
    for prefix, ratio in (("hazard_ratio", 2.0), ("crude_hazard_ratio", 3.0)):
        row |= {prefix: ratio, f"{prefix}_low": ratio - 0.5, f"{prefix}_high": ratio + 1}
    row |= {"direction": "raises", "together_with": (), "time_varying": False} | columns
    tables = {"groups": result.groups[:0], "time_effects": result.time_effects[:0]}
    return replace(result, importance=pd.DataFrame([row]), labels=LABELS, **tables)


def test_overview_names_leader_opposite_effect_and_rare_transition(analysis):
    leaders, opposite, rare, caution = findings.overview(analysis.result)
    assert "=1+1 (or its correlates)" in leaders
    assert "a higher rate of <b>x</b> → =2+2" in opposite
    assert "a lower rate of <b>x</b> → <a href" in opposite
    assert "too few events" in rare
    assert "none shows a cause" in caution


def test_no_variable_is_named_without_signal(analysis, transition):
    result = replace(
        analysis.result,
        importance=analysis.result.importance.assign(verdict="no signal"),
        transitions=analysis.result.transitions.assign(verdict="no signal"),
    )
    sentences = [
        *findings.overview(result),
        findings.describe_ranking(result, transition),
        *findings.describe_adjustment(result, transition),
        *describe_variable(result, "=1+1"),
    ]
    assert "=1+1" not in " ".join(sentences)
    assert "no signal" in findings.describe_verdict(result, transition)


def test_variable_is_described_per_transition(analysis):
    raises, lowers, correlated, rare = describe_variable(analysis.result, "=1+1")
    assert "higher rate" in raises
    assert "lower rate" in lowers
    assert correlated.startswith("It is correlated with correlate,")
    assert rare.startswith("Nothing can be said")
    assert describe_variable(analysis.result, "job")[0].startswith("There is no evidence")
    assert "the same value" in describe_variable(analysis.result, "constant")[0]


def test_ranking_sentence_names_every_clear_variable(analysis, transition):
    result = make_result(analysis)
    rows = pd.concat([result.importance.assign(variable=f"v{index}") for index in range(20)])
    sentence = findings.describe_ranking(replace(result, importance=rows), transition)
    assert sentence.endswith("v17, v18 and v19.")


def test_association_gives_label_unit_and_crude_beside_adjusted(analysis, transition):
    assert describe_variable(make_result(analysis), "=1+1") == [
        f"Age (75 against 50 years) goes with a higher rate of {transition}: hazard ratio 2.00"
        " (95% CI 1.50 to 3.00); crude hazard ratio 3.00 (95% CI 2.50 to 4.00). It ranks 1, and the"
        " evidence is clear."
    ]


def test_possible_evidence_is_not_stated_as_fact(analysis):
    result = make_result(analysis, evidence="possible")
    assert "may go with a higher rate" in describe_variable(result, "=1+1")[0]


def test_interacting_variable_names_its_partner(analysis, transition):
    result = make_result(analysis, together_with=("diabetes",))
    assert f"of {transition}, together with diabetes:" in describe_variable(result, "=1+1")[0]
    note = charts.ranking_chart(result, transition).layout.yaxis2.ticktext[0]
    assert note.replace("<br>", " ").endswith("50 years; together with diabetes")


def test_absorbed_variable_names_what_absorbs_it(analysis, transition):
    columns = {"evidence": "none", "crude_evidence": "clear", "hazard_ratio": np.nan}
    result = make_result(analysis, absorbed_by=("correlate", "sex"), **columns)
    (sentence,) = describe_variable(result, "=1+1")
    assert sentence.endswith("3.00 (95% CI 2.50 to 4.00). It adds nothing beyond PSI and sex.")
    assert findings.describe_adjustment(result, transition) == [
        "1 variable matters alone but not once adjusted: Age adds nothing beyond PSI and sex."
    ]


def test_absorption_without_named_absorbers_names_the_confounders(analysis):
    result = make_result(analysis, evidence="none", crude_evidence="clear", absorbed_by=())
    result = replace(result, settings=result.settings.replace(adjust_for=["correlate"]))
    assert describe_variable(result, "=1+1")[0].endswith("It adds nothing beyond PSI.")


def test_sign_reversal_gives_both_ratios(analysis, transition):
    result = make_result(analysis, sign_reversed=True)
    reversals = result.importance.assign(crude_hazard_ratio=0.64, hazard_ratio=4.2)
    result = replace(result, sign_reversals=reversals)
    (sentence,) = findings.describe_adjustment(result, transition)
    assert sentence.endswith("0.64 crude and 4.20 adjusted.")
    assert describe_variable(result, "=1+1")[1].endswith(sentence)


def test_time_varying_effect_is_described_and_drawn_by_period(analysis, transition):
    result = make_result(analysis, direction="reverses", time_varying=True)
    periods = pd.concat([result.importance] * 2).assign(start=[0, 3], stop=[3, 90])
    periods = periods.assign(hazard_ratio=[2, 0.5], hazard_ratio_low=[1.5, 0.25])
    result = replace(result, time_effects=periods.assign(hazard_ratio_high=[3, 0.75]))
    result = replace(result, time_unit="days")
    assert describe_variable(result, "=1+1")[1].endswith(
        "0 to 3 days, 2.00 (1.50 to 3.00); after 3 days, 0.50 (0.25 to 0.75)."
    )
    assert "changes with time for Age" in findings.describe_adjustment(result, transition)[0]
    assert charts.plot_time_effects(result, "=1+1").data[0].x[1:] == (2, 0.5)


def test_missing_value_notes_are_described(analysis):
    ratios = {f"missing_hazard_ratio{end}": 0.5 for end in ("", "_low", "_high")}
    result = make_result(analysis, blank_matters=True, **ratios)
    notes = pd.DataFrame(
        [
            ("correlate", "missing_in_group", "center", "Hospital E", np.nan, 300),
            ("urine", "fill_in_value", None, None, 2502.0, 1200),
        ],
        columns=["variable", "code", "group_variable", "level", "value", "patients"],
    )
    gap, fill_in, informative = describe_missing_values(replace(result, notes=notes))
    assert gap.startswith("Where center is Hospital E, PSI is hardly ever recorded")
    assert fill_in.startswith("urine is exactly 2502 in 1,200 patients.")
    assert informative.startswith("Stays in which Age is missing have a lower rate")


def test_verdict_reports_failed_convergence(analysis, transition):
    transitions = analysis.result.transitions.assign(converged=False, max_rhat=1.4)
    verdict = findings.describe_verdict(
        replace(analysis.result, transitions=transitions), transition
    )
    assert "did not converge (R-hat 1.40)" in verdict


def test_verdict_counts_patients_only_if_each_has_one_stay(analysis, transition):
    counts = analysis.result.transitions.assign(events=300)
    single = replace(analysis.result, transitions=counts)
    repeated = replace(analysis.result, transitions=counts.assign(at_risk=800))
    assert findings.describe_verdict(single, transition).startswith("300 of 699 patients made")
    assert findings.describe_verdict(repeated, transition).startswith(
        "300 transitions in 800 stays of 699 patients."
    )


def test_changes_since_pinned_result_are_listed(analysis, transition):
    pinned = make_result(analysis)
    rows = pd.concat([pinned.importance.assign(variable=name) for name in "abcd"])
    pinned = replace(pinned, importance=rows.assign(evidence=["clear", "clear", "none", "clear"]))
    current = replace(pinned, importance=rows[:3].assign(evidence=["clear", "none", "clear"]))
    assert findings.describe_changes(pinned, current, transition) == (
        "Clear in both: a. Clear only now: c. No longer clear: b. Clear in the pinned result and"
        " not ranked now: d."
    )
