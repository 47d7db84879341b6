"""Draws of effect curves, and their summaries."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.encoding import VariableBatch
from msvi_core.methods.ranking.variable_spec import VariableSpec
from msvi_core.result import INTERVAL_LEVEL


class EffectCurve(NamedTuple):
    """One variable's curve: `draws` as (node, draw), and the fraction of stays at each node."""

    spec: VariableSpec
    node_fraction: Floats
    draws: Floats


@dataclass(frozen=True, eq=False)
class EffectCurves:
    """The curves of one batch of variables, with `draws` as (member, node, draw)."""

    specs: list[VariableSpec]
    node_fraction: Floats
    draws: Floats

    @cached_property
    def band(self) -> Floats:
        """(member, node, 3): the mean and the pointwise interval."""
        return summarize_draws(self.draws)

    def get_curve(self, member: int) -> EffectCurve:
        """Return the curve of the batch's variable at index `member`."""
        return EffectCurve(self.specs[member], self.node_fraction[member], self.draws[member])


def summarize_draws(draws: Floats, level: float = INTERVAL_LEVEL) -> Floats:
    """Replace the last axis of `draws` by their mean and their central interval at `level`."""
    ordered = np.sort(draws, axis=-1)
    tail = round((0.5 - level / 2) * (draws.shape[-1] - 1))
    summary: Floats = ordered.take([0, tail, -1 - tail], axis=-1)
    summary[..., 0] = draws.sum(axis=-1) / draws.shape[-1]
    return summary


def summarize_curves(
    batch: VariableBatch, specs: list[VariableSpec], draws: Floats
) -> EffectCurves:
    """Return the curves of `batch` from `draws` (member, node, draw) and all the `specs`."""
    return EffectCurves([specs[index] for index in batch.members], batch.node_fraction, draws)
