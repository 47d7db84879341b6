from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.risk.metrics import tabulate_calibration
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.patient import predict_course
from msvi_core.output import risk_text
from msvi_core.output.charts.patient import plot_patient_courses, plot_patient_drivers
from msvi_core.output.charts.risk import (
    plot_calibration,
    plot_outcome_ranking,
    plot_path_differences,
)
from msvi_core.output.risk_tables import tabulate_outcome_ranking, tabulate_validation_metrics
from msvi_core.risk.analysis import RiskAnalysis
from tests.methods.risk.known_models import build_exact_model, simulate_return_cohort

MARKUP = "<b>x</b>"


@pytest.fixture(scope="module")
def risk():
    model = build_exact_model()
    predictors = model.predictors | {"a": replace(model.predictors["a"], label=MARKUP)}
    model = replace(model, predictors=predictors, time_unit="days")
    cohort = replace(simulate_return_cohort(1500, 3), time_unit="days")
    validation = msvi.validate_risk_model(cohort, "Death", 28, by="noise", model=model)
    ranking = msvi.rank_outcome(model, "Death", 28)
    return RiskAnalysis(model, Outcome("Death", 28), ranking).with_validation(validation)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            (0.19, 0.16, 0.22, 0.156, 0.034),
            "19 more deaths in 100 by day 28 of follow-up"
            " (95% interval 16 to 22): 16 directly from Ward and 3"
            " after ICU.",
        ),
        (
            (-0.02, -0.05, 0.01, 0.01, -0.03),
            "2.0 fewer deaths in 100 by day 28 of follow-up"
            " (95% interval -1.0 to 5.0): 1.0 more directly from"
            " Ward and 3.0 fewer after ICU.",
        ),
    ],
)
def test_risk_difference_sentence(risk, values, expected):
    ranking = risk.ranking.copy()
    ranking.loc[ranking["variable"] == "b", "risk_difference":] = values
    sentence = risk_text.describe_risk_difference(replace(risk, ranking=ranking), "b")
    assert sentence == f"b, yes against no, goes with {expected}"


def test_no_clear_variable_is_hidden(risk):
    sentences = risk_text.describe_outcome_ranking(risk, 1)
    assert len(sentences) == 2
    assert all(name in " ".join(sentences) for name in (MARKUP, "b", "c"))
    assert len(plot_outcome_ranking(risk, top=1).data[0].x) == 3


def test_path_bars_add_up_to_table_difference(risk):
    direct, after_icu, total, _ = plot_path_differences(risk).data
    assert [a + b for a, b in zip(direct.x, after_icu.x, strict=True)] == pytest.approx(total.x)
    table = tabulate_outcome_ranking(risk)
    assert table["Of which after ICU"][0] == f"{after_icu.x[0]:.1f}"


def test_labels_are_escaped_in_charts(risk):
    model = risk.model
    course = predict_course(model, {"a": "yes"}, model.make_start(), risk.outcome)
    for figure in (
        plot_outcome_ranking(risk),
        plot_path_differences(risk),
        plot_patient_drivers(model, course, risk.outcome, "A"),
    ):
        assert "&lt;b&gt;x" in str(figure.to_dict())
        assert MARKUP not in str(figure.to_dict())
    assert len(plot_patient_courses(model, {"A": course, "B": course}).data) == 16


def test_miscalibrated_group_is_named_and_small_count_is_masked(risk):
    validation = risk.validation
    assert risk_text.summarise_calibration(validation).endswith("no clear miscalibration.")
    assert list(plot_calibration(validation).data[0].y) == list(validation.calibration["observed"])
    metrics = validation.metrics.copy()
    metrics.loc[1, ["observed_expected", "observed_expected_high"]] = 0.64, 0.8
    metrics.loc[2, ["events", "observed"]] = None
    edited = replace(validation, metrics=metrics)
    assert risk_text.summarise_calibration(edited).endswith("high in no (observed/expected 0.64).")
    assert tabulate_validation_metrics(edited).loc[2, ["Events", "Observed"]].tolist() == [
        "–",
        "–",
    ]


def test_percentage_never_reads_as_certain():
    texts = pd.Series([1e-5, 0.041, 0.23, 0.9999]).map(risk_text.format_percentage)
    assert texts.tolist() == ["<0.1%", "4.1%", "23%", ">99.9%"]


def test_overstated_highest_risks_are_named_although_the_top_tenth_is_calibrated(risk):
    predicted = np.repeat([0.1, 0.6, 0.95], [4500, 400, 100])
    event = np.concatenate(
        [np.arange(n) < k for n, k in [(4500, 450), (400, 255), (100, 80)]], dtype=bool
    )
    bins = tabulate_calibration(predicted, event, np.ones(5000))
    text = risk_text.summarise_calibration(replace(risk.validation, calibration=bins))
    assert text.endswith("too high around 95% (observed 80% in 100 patients).")
