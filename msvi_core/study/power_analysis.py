"""Power by simulation: how often an effect injected into the user's cohort is reported as clear."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from msvi_core.analysis import analyse
from msvi_core.data.cohort import Cohort, Transition
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.methods.survival.stay_indices import find_first_pieces
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress, ignore_progress, make_step_callback
from msvi_core.settings import Settings

MAX_REPLICATES = 1000
_COLUMNS = [
    *("origin", "target", "at_risk", "events", "contrast", "replicates", "power", "low", "high"),
    *("note", "hazard_ratio", "variable"),
]
_MIXED_CONTRASTS = "yes against no, or upper against lower quartile"
_WINSORISED_FRACTION = 0.005
_SECONDS_PER_REPLICATE, _SECONDS_PER_CELL = 0.2, 2e-6


class _Effect(NamedTuple):
    """A variable whose `scores` differ by 1 across `contrast`."""

    variable: str
    contrast: str
    scores: Floats


def power(
    cohort: Cohort,
    hazard_ratio: float,
    variable: str | None = None,
    *,
    settings: Settings | None = None,
    replicates: int = 40,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Estimate how often each transition would show an effect of a given size as clear.

    A replicate keeps the stays' durations and events, and the rows of variables with their missing
    values. It permutes the rows so that `variable` alone has `hazard_ratio`, on the reset clock.

    Parameters
    ----------
    cohort : Cohort
    hazard_ratio : float
        From 0.01 to 100: for yes against no, a category's second level against the others, or the
        upper against the lower quartile.
    variable : str, optional
        By default the replicates cycle through the variables.
    settings : Settings, optional
        Those of the analysis whose power is estimated.
    replicates : int, default 40
    progress : callable, optional
        ``progress(fraction, message)``.

    Returns
    -------
    pandas.DataFrame
        origin, target, at_risk, events, contrast, replicates, power, low, high (Wilson's 95%
        interval), note, hazard_ratio, variable.
    """
    if not 0.01 <= hazard_ratio <= 100:
        raise DataError(f"The hazard ratio must be from 0.01 to 100; got {hazard_ratio}.")
    if not 1 <= replicates <= MAX_REPLICATES:
        raise DataError(f"The replicates must number 1 to {MAX_REPLICATES:,}; got {replicates}.")
    if variable is not None and variable not in cohort.variables:
        raise DataError(f"{variable!r} is not one of the cohort's variables.")
    settings = (settings or Settings()).replace(clock="reset", groups={})
    rows = []
    for index, transition in enumerate(cohort.transitions):
        stays = _isolate_stays(cohort, transition)
        names = [name for name in stays.variables if variable in (None, name)]
        names = [name for name in names if name != settings.strata]
        effects = _select_effects(stays.variables[names], replicates, [settings.seed, index])
        event_count = int((stays.stays["next_state"] == transition.target).sum())
        counts = (*transition, len(stays.stays), event_count)
        if not effects:
            note = "No chosen variable varies in this state."
            rows.append((*counts, "", 0, *[np.nan] * 3, note, hazard_ratio, variable))
            continue
        seconds = _SECONDS_PER_REPLICATE + _SECONDS_PER_CELL * stays.variables.size
        is_clear = run_tasks(
            _run_replicate,
            [
                (
                    stays,
                    effects[k % len(effects)],
                    hazard_ratio,
                    settings,
                    [settings.seed, index, k],
                )
                for k in range(replicates)
            ],
            make_step_callback(progress, index, len(cohort.transitions), str(transition)),
            estimated_seconds=seconds * replicates * len(cohort.transitions),
        )
        contrast = effects[0].contrast if variable else _MIXED_CONTRASTS
        estimate = _estimate_proportion(sum(is_clear), replicates)
        rows.append((*counts, contrast, replicates, *estimate, "", hazard_ratio, variable))
    return pd.DataFrame(rows, columns=_COLUMNS)


def permute_rows(
    log_ratio: Floats, duration: Floats, event: Bools, rng: np.random.Generator
) -> Ints:
    """Return the row that each stay gets under a Cox model with these log hazard ratios.

    This is the permutational algorithm. In order of time, an event takes one of the remaining rows
    with probability proportional to its hazard ratio, and a censoring takes one uniformly.
    """
    by_risk = np.argsort(np.log(rng.exponential(size=len(event))) - log_ratio)
    queues = iter(rng.permutation(len(event)).tolist()), iter(by_risk.tolist())
    order = np.lexsort((rng.random(len(event)), ~event, duration))
    is_taken = bytearray(len(event))
    rows = []
    for is_event in event[order].tolist():
        row = next(queues[is_event])
        while is_taken[row]:
            row = next(queues[is_event])
        is_taken[row] = True
        rows.append(row)
    return np.array(rows)[np.argsort(order)]


def _run_replicate(
    stays: Cohort,
    effect: _Effect,
    hazard_ratio: float,
    settings: Settings,
    seed: list[int],
    progress: Progress,
) -> bool:
    """Return whether the analysis reports the injected `effect` as clear."""
    risk_set = build_risk_sets(stays, "reset")[stays.transitions[0]]
    log_ratio = np.log(hazard_ratio) * effect.scores
    rows = permute_rows(log_ratio, risk_set.stop, risk_set.event, np.random.default_rng(seed))
    permuted = replace(stays, variables=stays.variables.iloc[rows].reset_index(drop=True))
    importance = analyse(permuted, settings, progress).importance
    evidence = importance.loc[importance["variable"] == effect.variable, "evidence"]
    return bool((evidence == "clear").any())


def _isolate_stays(cohort: Cohort, transition: Transition) -> Cohort:
    """The stays at risk of one transition, each as a patient with the values on entry."""
    rows = np.flatnonzero(cohort.stays["state"] == transition.origin)
    stays = cohort.stays.iloc[rows].reset_index(drop=True)
    stays["patient"] = pd.Categorical.from_codes(stays.index, stays.index.astype(str))
    variables = cohort.variables[cohort.list_variables_in(transition.origin)]
    return replace(
        cohort,
        stays=stays,
        pieces=stays[["start", "stop"]].reset_index(names="stay"),
        variables=variables.iloc[find_first_pieces(cohort, rows)].reset_index(drop=True),
        transitions=(transition,),
    )


def _select_effects(variables: pd.DataFrame, max_count: int, seed: list[int]) -> list[_Effect]:
    """Up to `max_count` of the variables that vary, in random order."""
    effects = []
    for name in np.random.default_rng(seed).permutation(variables.columns):
        if variables[name].nunique() > 1:
            effects.append(_make_effect(variables[name]))
        if len(effects) == max_count:
            break
    return effects


def _make_effect(values: pd.Series) -> _Effect:
    """A missing value takes the mean score, so that it carries no effect."""
    if values.dtype == "category":
        reference, level, *others = values.cat.remove_unused_categories().cat.categories
        scores = (values == level).astype(float).where(values.notna())
        contrast = f"{level} against {'the other levels' if others else reference}"
    else:
        low, high = values.quantile([0.25, 0.75], interpolation="nearest")
        bounds = values.quantile([_WINSORISED_FRACTION, 1 - _WINSORISED_FRACTION])
        if low == high:
            low, high = bounds = values.min(), values.max()
        scores, contrast = values.clip(*bounds) / (high - low), f"{high:g} against {low:g}"
    return _Effect(str(values.name), contrast, (scores - scores.mean()).fillna(0).to_numpy())


def _estimate_proportion(success_count: int, trial_count: int) -> tuple[float, float, float]:
    """The proportion with Wilson's 95% interval."""
    from scipy.stats import binomtest  # Slow to import.

    low, high = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    return success_count / trial_count, low, high
