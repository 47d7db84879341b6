import numpy as np
import pandas as pd
import pytest

from msvi_core.methods.ranking.contrasts import describe_curve, estimate_difference
from msvi_core.methods.ranking.curves import EffectCurve
from msvi_core.methods.ranking.encoding import encode_table
from msvi_core.methods.ranking.records import ValueContrast
from msvi_core.methods.ranking.rounding import round_within, select_default_contrast
from msvi_core.methods.ranking.variable_spec import VariableSpec

AGES = np.linspace(18, 98, 801)


def make_curve(shape, sd=0.1):
    """Return draws of `shape(age)` times a normal coefficient with mean 1."""
    spec = VariableSpec.from_values("age", AGES)
    fraction = encode_table([spec], pd.DataFrame({"age": AGES})).batches[0].node_fraction[0]
    coefficient = np.random.default_rng(0).normal(1, sd, 20_000)
    return EffectCurve(spec, fraction, np.outer(shape(spec.nodes), coefficient))


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ((51, 54, 57), 55),
        ((7.33, 7.36, 7.38), 7.35),
        ((-0.9, -0.7, -0.55), -0.7),
        ((-3, 1, 2), 0),
        ((870, 1130, 1400), 1000),
        ((3e-9, 4e-9, 6e-9), 5e-9),
        ((36.6, 36.6, 36.6), 36.6),
        ((1234567.0,) * 3, 1234567),
    ],
)
def test_round_within(window, expected):
    assert round_within(*window) == expected


def test_default_contrast():
    assert select_default_contrast(AGES) == (80, 40)
    assert select_default_contrast(np.repeat([0.0, 3], [90, 10])) == (3, 0)
    levels = pd.Categorical(np.repeat(list("abcd"), [1, 30, 20, 49]))
    assert select_default_contrast(levels) == ("d", "b")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("zero_count", [600, 9900, 99_900])
def test_mostly_zero_number_has_a_node_beside_zero(zero_count, sign):
    doses = sign * np.append(np.zeros(zero_count), np.arange(1.0, 101))
    nodes = np.sort(abs(VariableSpec.from_values("dose", doses).nodes))
    assert nodes[:2].tolist() == [0, 1]
    assert 3 <= len(nodes) <= 18


def test_difference_has_95_percent_interval():
    difference = estimate_difference(make_curve(lambda age: age / 40), ValueContrast(80, 40))
    assert difference == pytest.approx((1, 1 - 0.196, 1 + 0.196), abs=0.006)


def test_line_uses_default_contrast():
    assert describe_curve(make_curve(lambda age: -age / 40)) == ("lowers", (80, 40))


def test_threshold_beyond_quartiles_is_spanned():
    direction, contrast = describe_curve(make_curve(lambda age: age > 88))
    assert direction == "raises"
    assert contrast.reference < 88 < contrast.value
    assert contrast.value % 1 == contrast.reference % 1 == 0


@pytest.mark.parametrize("threshold", [40, 80])
def test_contrast_spans_whole_step_at_default_value(threshold):
    curve = make_curve(lambda age: age >= threshold)
    assert threshold in curve.spec.default_contrast
    _, contrast = describe_curve(curve)
    assert estimate_difference(curve, contrast).estimate == pytest.approx(1, abs=0.01)


def test_u_shape_goes_both_ways_with_contrast_that_shows_it():
    curve = make_curve(lambda age: ((age - 60) / 40) ** 2)
    direction, contrast = describe_curve(curve)
    assert direction == "both ways"
    assert abs(estimate_difference(curve, contrast).estimate) > 0.6
