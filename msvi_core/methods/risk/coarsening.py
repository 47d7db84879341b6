"""Rounds and trims the numbers of a risk model that would otherwise be one patient's value."""

from dataclasses import replace
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT
from msvi_core.methods.ranking.imputation import Imputer
from msvi_core.methods.ranking.rounding import round_within
from msvi_core.methods.risk.hazards import TransitionHazard, expand_positions
from msvi_core.methods.risk.predictors import summarise_distribution


class CoarseNodes(NamedTuple):
    """A number's new nodes, which may repeat, and their `weights` on the fitted ones."""

    nodes: Floats
    weights: Floats
    """(new node, fitted node)."""


def round_times(times: Floats, origin: float) -> Floats:
    """Return `times` to three significant digits of their distance from `origin`.

    Digits counted from 0 would merge the times of a follow-up that starts late, such as by age.
    """
    return np.array(
        [round(time, 2 - floor(log10(abs(time - origin) or 1))) for time in times.tolist()]
    )


def coarsen_time(time: float, patient_times: Floats, origin: float = 0.0) -> float:
    """Round `time` up by at most a tenth of its distance from `origin`.

    It stays as it is if enough `patient_times` equal it.
    """
    span = abs(time - origin)
    if span and np.isclose(patient_times - origin, time - origin).sum() < MIN_PATIENT_COUNT:
        scale = 10.0 ** floor(log10(span / 10))
        step = scale * max(m for m in (1, 2, 5) if m == 1 or m * scale <= span / 10)
        time = ceil(time / step - 1e-9) * step
    return float(f"{time:.9g}")


def coarsen_nodes(nodes: Floats, column: pd.Series, patient: Ints) -> CoarseNodes:
    """Clip `nodes` to the trimmed range of `column`, and round those that few patients hold."""
    recorded = pd.DataFrame({"patient": patient, "value": column.to_numpy()}).dropna()
    extremes = recorded.groupby("patient")["value"].agg(["min", "max"])
    lowest, highest = (
        summarise_distribution(extremes[end], extremes.index.to_numpy()) for end in ("min", "max")
    )
    if not (lowest and lowest.limits and highest and highest.limits):
        return CoarseNodes(np.zeros(len(nodes)), np.full((len(nodes), len(nodes)), 1 / len(nodes)))
    holder_counts = recorded[recorded["value"].isin(nodes)].groupby("value")["patient"].nunique()
    is_rare = holder_counts.reindex(nodes, fill_value=0).to_numpy() < MIN_PATIENT_COUNT
    # A third of the way to each neighbour keeps the nodes in order.
    margins = np.pad(np.diff(nodes), 1, "edge") / 3 if len(nodes) > 1 else np.abs(nodes).repeat(2)
    rounded = nodes.copy()
    for index in np.flatnonzero(is_rare):
        node = float(nodes[index])
        rounded[index] = round_within(node - margins[index], node, node + margins[index + 1])
    rounded = rounded.clip(lowest.limits[0], highest.limits[1])
    if len(nodes) == 1:
        return CoarseNodes(rounded, np.ones((1, 1)))
    position = np.interp(rounded, nodes, np.arange(len(nodes)))
    return CoarseNodes(rounded, expand_positions(position, len(nodes))[:, :-1])


def resample_imputer(imputer: Imputer, coarse: dict[str, CoarseNodes]) -> Imputer:
    """Return `imputer` with each variable of `coarse` on its new nodes."""
    specs, scores = list(imputer.specs), list(imputer.node_scores)
    for index, spec in enumerate(imputer.specs):
        if spec.name in coarse:
            specs[index] = replace(spec, nodes=coarse[spec.name].nodes)
            scores[index] = coarse[spec.name].weights @ scores[index]
    return replace(imputer, specs=specs, node_scores=scores)


def resample_hazard(hazard: TransitionHazard, coarse: dict[str, CoarseNodes]) -> TransitionHazard:
    """Return `hazard` with its curves at the new nodes. A linear one would reveal the old nodes."""

    def resample_curve(name: str, curve: Floats) -> Floats:
        return (coarse[name].weights @ curve).astype(np.float32) if name in coarse else curve

    effects = {
        name: np.concatenate([resample_curve(name, effect[:, :-1]), effect[:, -1:]], axis=1)
        for name, effect in hazard.effects.items()
    }
    products = tuple(
        replace(product, curves=tuple(map(resample_curve, product.variables, product.curves)))
        for product in hazard.products
    )
    return replace(hazard, effects=effects, products=products)
