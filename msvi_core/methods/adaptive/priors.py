"""The spike-and-slab prior: an effect is zero, or has one of several shapes and sizes.

A *form* is a set of curves with independent Gaussian weights, such as one threshold. A *shape* is a
family of forms, such as all thresholds. A *component* is one form at one size.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.ranking.encoding import VariableBatch
from msvi_core.methods.ranking.screening import (
    MIN_CURVE_SD,
    MIN_SD,
    Contrast,
    compute_normal_scores,
)
from msvi_core.methods.ranking.variable_spec import VariableSpec

EFFECT_SIZES = np.array([0.15, 0.3, 0.6, 1.2])
"""The slab's scales: prior standard deviations of a contribution to the log hazard."""
SIZE_COUNTS = np.array([0.4, 1.6, 0.7, 0.1])
"""Dirichlet pseudo-counts of `EFFECT_SIZES`."""
INCLUSION_COUNTS = (2.0, 3.0)
"""Beta pseudo-counts of included and excluded variables."""

MAX_SYMMETRIC_SKEWNESS = 0.6
COSINE_COUNT = 7
SIGMOID_SLOPE = 1.5
SIGMOID_CENTERS = np.array([-0.8, -0.3, 0.3, 0.8])
"""In normal scores."""


class Shape(IntEnum):
    """The families of forms. Those before `INTERACTION` are main effects."""

    LINEAR = 0
    """In the raw value, or in the normal score if the variable is skewed."""
    ALTERNATIVE_LINEAR = 1
    """In the other of those two scales."""
    QUADRATIC = 2
    COSINE_SERIES = 3
    STEP = 4
    HINGE = 5
    SIGMOID = 6
    ALL_LEVELS = 7
    ONE_LEVEL = 8
    BINARY = 9
    INTERACTION = 10
    MISSING = 11
    TIME_STEP = 12
    TIME_TREND = 13
    TIME_RANDOM_WALK = 14


SHAPE_COUNTS = np.array([2, 0.5, 0.25, 0.12, 0.22, 0.3, 0.15, 1, 1, 1, 1, 1, 1, 1, 0.5])
"""Dirichlet pseudo-counts of the shapes."""
SHAPE_FAMILY = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 5, 5])
"""Shapes with the same code are the alternatives for one kind of effect."""


@dataclass(frozen=True)
class ShapePrior:
    """The forms of several effects of one kind and width, called members.

    Attributes
    ----------
    curves
        (member, coefficient, curve).
    form
        Each curve's form. The curves of one form are adjacent.
    shape
        Each form's `Shape`.
    log_weight
        (member, form): each form's log prior probability within its shape.
    """

    curves: Floats
    form: Ints
    shape: Ints
    log_weight: Floats

    @classmethod
    def from_curves(cls, joint: dict[Shape, Floats], single: dict[Shape, Floats]) -> "ShapePrior":
        """Make one form of all the curves of a `joint` shape, and one of each `single` curve."""
        joint_widths = [curves.shape[2] for curves in joint.values()]
        single_counts = [curves.shape[2] for curves in single.values()]
        form_counts = [1] * len(joint) + single_counts
        curves = np.concatenate([*joint.values(), *single.values()], axis=2)
        return cls(
            curves=curves,
            form=np.repeat(np.arange(sum(form_counts)), joint_widths + [1] * sum(single_counts)),
            shape=np.repeat([*joint, *single], form_counts),
            log_weight=np.tile(-np.log(np.repeat(form_counts, form_counts)), (len(curves), 1)),
        )

    def compute_covariance(self) -> Floats:
        """Return the slab's covariance under the pseudo-counts, as (member, coefficient, same)."""
        weight = np.exp(self.log_weight) * SHAPE_COUNTS[self.shape]
        weight *= np.average(EFFECT_SIZES**2, weights=SIZE_COUNTS) / weight.sum(axis=1)[:, None]
        covariance: Floats = self.curves * weight[:, None, self.form] @ self.curves.mT
        return covariance


def compute_log_slab_weights(shape_counts: Floats, size_counts: Floats) -> Floats:
    """Normalise counts (shape or size, chain) to log probabilities (shape, size, chain)."""
    shapes = shape_counts / ((SHAPE_FAMILY[:, None] == SHAPE_FAMILY) @ shape_counts)
    log_weights: Floats = np.log(shapes)[:, None] + np.log(size_counts / size_counts.sum(axis=0))
    return log_weights


def build_main_effect_prior(batch: VariableBatch, specs: list[VariableSpec]) -> ShapePrior:
    """Build the forms of a batch's main effects, as values at the nodes.

    The prior odds are multiplied by the observed fraction. Otherwise a variable that is nearly
    always missing would rank high on the prior alone.
    """
    if batch.kind == "number":
        prior = _build_number_prior(batch, np.stack([specs[j].nodes for j in batch.members]))
    else:
        prior = _build_level_prior(batch)
    return replace(prior, log_weight=prior.log_weight + np.log(batch.observed_fraction)[:, None])


def build_interaction_prior(contrasts: tuple[Contrast, ...]) -> ShapePrior:
    """Build the forms of an interaction: a centred product, or an effect within a subgroup."""
    forms = []
    for origins in product(*(contrast.origins for contrast in contrasts)):
        # Expanded, (a − x)(b − y) has a coefficient for each subset of the contrasts.
        coefficients = reduce(np.multiply.outer, [np.array([-x, 1.0]) for x in origins]).ravel()[1:]
        # `MIN_SD` bounds a rare subgroup's hazard ratio as it does a rare factor's.
        peak = prod(
            1.0 if contrast.is_trend else float(abs(contrast.curve - origin).max())
            for contrast, origin in zip(contrasts, origins, strict=True)
        )
        forms.append(coefficients / max(float(np.linalg.norm(coefficients)), MIN_SD * peak))
    return ShapePrior.from_curves({}, {Shape.INTERACTION: np.transpose(forms)[None]})


def build_missing_prior(missing_fraction: float) -> ShapePrior:
    """Build the one form of a missing indicator that is 1 in `missing_fraction` of the stays."""
    sd = max(np.sqrt(missing_fraction * (1 - missing_fraction)), MIN_SD)
    return ShapePrior.from_curves({}, {Shape.MISSING: np.full((1, 1, 1), 1 / sd)})


def build_time_prior(period_fractions: Floats, member_count: int = 1) -> ShapePrior:
    """Build the forms of a change over two or more periods, given their fractions of the events.

    Each has an event-weighted mean of 0 and variance of 1.
    """

    def standardize_profiles(profiles: Floats) -> Floats:
        profiles = profiles - period_fractions @ profiles
        standardized: Floats = profiles / np.maximum(
            np.sqrt(period_fractions @ profiles**2), MIN_SD
        )
        return standardized[None].repeat(member_count, axis=0)

    midrank = period_fractions.cumsum() - period_fractions / 2
    steps = standardize_profiles(np.tri(len(midrank), len(midrank) - 1, -1))
    trends = standardize_profiles(np.stack([4 * midrank, np.log(midrank)], axis=1))
    return ShapePrior.from_curves(
        {Shape.TIME_RANDOM_WALK: steps / np.sqrt(steps.shape[2])},
        {Shape.TIME_STEP: steps, Shape.TIME_TREND: trends},
    )


def _build_level_prior(batch: VariableBatch) -> ShapePrior:
    indicators = np.eye(batch.node_count)[None]
    one_level = batch.standardize_curves(indicators, MIN_SD)
    if batch.kind == "pair":
        return ShapePrior.from_curves({}, {Shape.BINARY: one_level[..., 1:]})
    all_levels = _normalize_form(batch, batch.center_curves(indicators), MIN_SD)
    return ShapePrior.from_curves({Shape.ALL_LEVELS: all_levels}, {Shape.ONE_LEVEL: one_level})


def _build_number_prior(batch: VariableBatch, nodes: Floats) -> ShapePrior:
    unit_nodes = (nodes - nodes[:, :1]) / np.ptp(nodes, axis=1)[:, None]
    raw, scores = (
        batch.standardize_curves(unit_nodes[..., None], MIN_CURVE_SD),
        compute_normal_scores(batch),
    )
    is_skewed = abs(batch.node_fraction[:, None, :] @ raw**3) > MAX_SYMMETRIC_SKEWNESS
    linear, alternative = np.where(is_skewed, scores, raw), np.where(is_skewed, raw, scores)

    quadratic = np.concatenate([linear, batch.standardize_curves(linear**2, 0.5)], axis=2)
    frequency = np.arange(1, COSINE_COUNT + 1)
    cosines = np.cos(np.pi * frequency * batch.midrank[..., None]) / (1 + (frequency / 3) ** 2)
    steps = np.tri(batch.node_count, batch.node_count - 1, -1)[None]
    from_knot = np.concatenate(
        [linear - linear[:, 1:-1:2].mT, alternative - alternative[:, 2:-1:3].mT], axis=2
    )
    sigmoids = np.tanh(SIGMOID_SLOPE * (scores - SIGMOID_CENTERS))
    hinges = np.concatenate([from_knot.clip(min=0), from_knot.clip(max=0)], axis=2)
    return ShapePrior.from_curves(
        {
            Shape.QUADRATIC: _normalize_form(batch, quadratic),
            Shape.COSINE_SERIES: _normalize_form(batch, batch.center_curves(cosines)),
        },
        {
            Shape.LINEAR: linear,
            Shape.ALTERNATIVE_LINEAR: alternative,
            Shape.STEP: batch.standardize_curves(steps, MIN_SD),
            Shape.HINGE: batch.standardize_curves(hinges, MIN_SD),
            Shape.SIGMOID: batch.standardize_curves(sigmoids, MIN_SD),
        },
    )


def _normalize_form(batch: VariableBatch, curves: Floats, min_sd: float = MIN_CURVE_SD) -> Floats:
    """Scale `curves` so that their sum, with standard normal weights, has a variance of 1."""
    sd: Floats = np.maximum(np.sqrt(batch.compute_variance(curves).sum(axis=1)), min_sd)
    return curves / sd[:, None, None]
