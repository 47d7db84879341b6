import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core import robustness, study
from msvi_core.methods import incidence, pathways
from msvi_core.output import charts
from msvi_core.output.charts.style import format_label
from msvi_core.output.colours import (
    NO_EVIDENCE_COLOUR,
    assign_state_colours,
    assign_transition_colours,
)
from msvi_core.result import select_transition_rows
from msvi_core.samples import SAMPLES

SCRIPT = "</script><script>window.ran=1</script>"
OWN_MARKUP = re.compile('</?(b|i|br|extra|span)>|<span style="font-size:..px">')


@pytest.fixture(scope="module")
def figures(analysis):
    cohort, result = analysis.cohort, analysis.result
    transition = cohort.transitions[0]
    power = result.transitions.assign(power=0.5, low=0.3, high=0.7)
    comparison = robustness.compare_clocks(cohort, msvi.Settings())
    return [
        charts.plot_state_diagram(cohort),
        charts.plot_importance_heat_map(result),
        *(charts.ranking_chart(result, transition) for transition in cohort.transitions),
        *(charts.plot_effects(result, name) for name in cohort.variables),
        charts.plot_result_comparison(result, result, transition),
        charts.plot_incidence(
            cohort, transition, SCRIPT, incidence.cumulative_incidence(cohort, transition, SCRIPT)
        ),
        charts.plot_hazard_ratios(cohort, analysis.cox.hazard_ratios, transition),
        charts.plot_state_probabilities(cohort, msvi.state_probabilities(cohort)),
        charts.plot_patient_flow(cohort, pathways.patient_flow(cohort)),
        charts.plot_rank_comparison(cohort, comparison, transition),
        charts.plot_power(cohort, power),
    ]


@pytest.fixture(scope="module")
def transfers_cohort():
    sample = SAMPLES["transfers"]
    return msvi.build_cohort(msvi.read_table(sample.path), sample.mapping)


def collect_displayed_texts(value):
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "customdata"]
    if isinstance(value, list | tuple):
        return [text for item in value for text in collect_displayed_texts(item)]
    return [value] if isinstance(value, str) else []


def get_row_names(figure):
    return [OWN_MARKUP.sub("", name.replace("<br>", " ")) for name in figure.layout.yaxis.ticktext]


def get_caption(figure):
    return figure.layout.title.subtitle.text.replace("<br>", " ")


def find_transition(analysis, target_prefix):
    return next(t for t in analysis.cohort.transitions if t.target.startswith(target_prefix))


def test_charts_escape_user_text(figures):
    for figure in figures:
        for text in collect_displayed_texts(figure.to_plotly_json()):
            assert not re.search("[<\x00-\x1f]", OWN_MARKUP.sub("", text)), text
            assert "<b>x</b>" not in text
            assert "<i>y</i>" not in text


def test_charts_have_title_and_caption_and_no_patient_level_points(figures):
    for figure in figures:
        assert figure.layout.title.text
        assert figure.layout.title.subtitle.text
        assert "SECRET0" not in figure.to_json()
        assert all(len(getattr(trace, "x", None) or ()) < 450 for trace in figure.data)


def test_result_charts_state_provenance(analysis):
    settings = msvi.Settings(clock="forward", strata="job", adjust_for=["correlate"], seed=4)
    result = replace(analysis.result, settings=settings)
    expected = "Adaptive; adjusted for correlate; forward clock; stratified by job; seed 4."
    assert expected in get_caption(charts.ranking_chart(result, analysis.cohort.transitions[0]))
    assert expected in get_caption(charts.plot_importance_heat_map(result))
    assert expected in get_caption(charts.plot_effects(result, "=1+1"))


def test_format_label_wraps_without_truncation():
    name = "partial_pressure_of_oxygen_in_arterial_blood<60 & falling"
    lines = format_label(name, 20).split("<br>")
    assert max(len(html.unescape(line)) for line in lines) <= 20
    assert html.unescape("".join(lines)).replace(" ", "") == name.replace(" ", "")


def test_ranking_bars_match_result_and_report_clicks(analysis):
    transition = find_transition(analysis, "=2+2")
    rows = select_transition_rows(analysis.result.importance, transition)
    ungrouped = replace(analysis.result, groups=analysis.result.groups[:0])
    bars = charts.ranking_chart(ungrouped, transition).data[0]
    np.testing.assert_allclose(bars.x, rows["importance"])
    np.testing.assert_allclose(np.add(bars.x, bars.error_x.array), rows["high"])
    np.testing.assert_allclose(np.subtract(bars.x, bars.error_x.arrayminus), rows["low"])
    assert list(map(list, bars.customdata)) == [[name, *transition] for name in rows["variable"]]
    colours = dict(zip(rows["evidence"], bars.marker.color, strict=True))
    assert colours["clear"] == assign_transition_colours(analysis.cohort.transitions)[transition]
    assert colours["none"] == NO_EVIDENCE_COLOUR


def test_correlated_group_is_one_ranked_bar_above_its_members(analysis):
    transition = find_transition(analysis, "=2+2")
    figure = charts.ranking_chart(analysis.result, transition)
    assert get_row_names(figure)[:3] == ["=1+1 with correlate", "↳ =1+1", "↳ correlate"]
    group = select_transition_rows(analysis.result.groups, transition).iloc[0]
    assert figure.data[0].x[0] == group["importance"]


def test_ranking_chart_draws_clear_variables_beyond_top(analysis):
    figure = charts.ranking_chart(analysis.result, find_transition(analysis, "=2+2"), top=1)
    assert SCRIPT in [click[0] for click in figure.data[0].customdata if click]
    assert "Not shown: 2 lower-ranked variables" in get_caption(figure)


def test_ranking_chart_draws_every_named_group(analysis):
    transition = find_transition(analysis, "=2+2")
    group = select_transition_rows(analysis.result.groups, transition)
    named = [group.assign(kind="named", group=f"g{index}") for index in range(11)]
    named.append(group.assign(kind="named", group="empty", variables=[()], importance=np.nan))
    figure = charts.ranking_chart(replace(analysis.result, groups=pd.concat(named)), transition)
    assert get_row_names(figure)[-12:] == [*(f"g{index}" for index in range(11)), "empty"]


def test_transition_without_signal_shows_verdict_only(analysis):
    rare = find_transition(analysis, "-rare")
    figure = charts.ranking_chart(analysis.result, rare)
    assert not figure.data
    assert "too few events" in figure.layout.title.text
    forced = charts.ranking_chart(analysis.result, rare, anyway=True)
    assert set(forced.data[0].marker.color) == {NO_EVIDENCE_COLOUR}
    cells, texts = charts.plot_importance_heat_map(analysis.result).data
    pairs = zip(texts.text, cells.customdata, strict=True)
    assert {text for text, click in pairs if click[2] == rare.target} == {""}


def test_adaptive_effect_curve_is_hazard_ratio(analysis):
    effects = select_transition_rows(analysis.result.effects, analysis.cohort.transitions[0])
    curve = effects[effects["variable"] == "=1+1"]
    figure = charts.plot_effects(analysis.result, "=1+1")
    assert figure.layout.yaxis.type == "log"
    np.testing.assert_allclose(figure.data[1].x, curve["value"])
    np.testing.assert_allclose(figure.data[1].y, np.exp(curve["effect"]))


def test_published_measure_has_no_whiskers_and_its_own_scale(analysis):
    settings = msvi.Settings(learner="boosting", measure="published", trees=30)
    result, transition = msvi.analyse(analysis.cohort, settings), analysis.cohort.transitions[0]
    assert not charts.ranking_chart(result, transition).data[0].error_x.visible
    assert charts.plot_effects(result, "=1+1").layout.yaxis.type != "log"
    comparison = charts.plot_result_comparison(analysis.result, result, transition)
    assert comparison.layout.xaxis2.matches is None
    assert "different scales" in get_caption(comparison)


def test_result_comparison_marks_variables_that_one_result_lacks(analysis):
    transition, rows = analysis.cohort.transitions[0], analysis.result.importance
    current = replace(analysis.result, importance=rows[rows["variable"] != "=1+1"])
    figure = charts.plot_result_comparison(analysis.result, current, transition)
    pinned_bars, current_bars = (trace for trace in figure.data if trace.type == "bar")
    index = get_row_names(figure).index("=1+1")
    assert pinned_bars.x[index] > 0.5
    assert np.isnan(current_bars.x[index])
    assert list(figure.data[-1].y) == [current_bars.y[index]]


def test_chart_size_is_bounded_with_thousands_of_variables(analysis):
    rows = analysis.result.importance
    copies = [rows.assign(variable=rows["variable"] + str(index)) for index in range(400)]
    result = replace(analysis.result, importance=pd.concat(copies, ignore_index=True))
    figure = charts.ranking_chart(result, analysis.cohort.transitions[0], 10**6)
    assert len(figure.data[0].x) == 100
    assert "Only the first 100 bars" in get_caption(figure)
    assert len(charts.plot_importance_heat_map(result).layout.yaxis.ticktext) == 100


def test_state_diagram_counts_transitions(analysis):
    texts = {note.text for note in charts.plot_state_diagram(analysis.cohort).layout.annotations}
    assert {f"<b>{events}</b>" for events in analysis.result.transitions["events"]} <= texts


def test_state_diagram_counts_direct_admissions(transfers_cohort):
    first_states = transfers_cohort.stays.drop_duplicates("patient")["state"]
    annotations = charts.plot_state_diagram(transfers_cohort).layout.annotations
    expected = f"ICU{(first_states == 'ICU').sum()} started here"
    assert expected in [OWN_MARKUP.sub("", note.text) for note in annotations]


def test_death_has_one_colour_whatever_the_other_states():
    covid = [msvi.Transition(*pair) for pair in [("Ward", "ICU"), ("Ward", "Death")]]
    cancer = [msvi.Transition("Surgery", target) for target in ("Died", "Not dead", *"ABCDEFGHIJ")]
    death_colour = assign_state_colours(covid)["Death"]
    assert [s for s, c in assign_state_colours(cancer).items() if c == death_colour] == ["Died"]
    assert assign_transition_colours(covid)[covid[1]] == death_colour
    assert assign_state_colours(cancer[::-1]) == assign_state_colours(cancer)


def test_losses_are_drawn_from_the_first_replicate():
    losses = study.run_study(study.Design(patients=100, replicates=1, methods=["cox"]))
    figure = charts.plot_losses(study.compute_mean_losses(losses))
    assert [trace.x[0] for trace in figure.data if trace.type == "bar"] == list(losses["loss"])


def test_flow_runs_left_to_right_without_overlapping_nodes(transfers_cohort):
    flow = pathways.patient_flow(transfers_cohort)
    sankey = charts.plot_patient_flow(transfers_cohort, flow).data[0]
    x, y = np.array(sankey.node.x), np.array(sankey.node.y)
    assert (x[list(sankey.link.source)] < x[list(sankey.link.target)]).all()
    assert len(set(zip(x, y, strict=True))) == len(x)
    assert 0 < y.min() < y.max() < 1


def test_state_diagram_with_many_transitions_is_a_grid():
    paths = [(a, b) for a in "ABCDE" for b in "ABCDE" if a != b] + [("A", "B")]
    rows = [(k, *step) for k, (a, b) in enumerate(paths) for step in ((a, 0), (b, 1), ("End", 2))]
    mapping = msvi.Mapping(layout="events", id="id", state="state", time="day", final=["End"])
    cohort = msvi.build_cohort(pd.DataFrame(rows, columns=["id", "state", "day"]), mapping)
    cells, texts = charts.plot_state_diagram(cohort).data
    headings = [tooltip.split("<br>")[0] for tooltip in cells.hovertext]
    counts = dict(zip(headings, texts.text, strict=True))
    assert [counts[f"<b>{name}</b>"] for name in ("A → B", "B → A", "B → End")] == ["2", "1", "5"]
    assert texts.text[cohort.states.index("A")] == "5"
