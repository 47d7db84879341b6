"""The distance of a ranking from the true one, and the tables of a study's losses."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import msvi_core
from msvi_core.data.cohort import Transition
from msvi_core.study.methods import METHODS

COLUMNS = ["replicate", "method", "origin", "target", "events", "loss", "msvi_version"]


def compute_ranking_loss(importance: ArrayLike, truth: ArrayLike) -> float:
    """Return Σ ||η_i| − |η_j|| over the pairs that `importance` orders unlike |`truth`|.

    A tie costs half. A variable that was not ranked (NaN) comes last.
    """
    score = np.nan_to_num(np.asarray(importance, float), nan=-np.inf)[:, None]
    true_size = np.abs(np.asarray(truth, float))[:, None]
    is_misordered = (score < score.T) + (score == score.T) / 2
    return float((is_misordered * np.maximum(true_size - true_size.T, 0)).sum())


def compute_mean_losses(losses: pd.DataFrame) -> pd.DataFrame:
    """Average the `losses` of `run_study` over replicates, separately for each msvi version.

    Returns
    -------
    pandas.DataFrame
        origin, target, method, label (with the version, if it is not this one), replicates, loss,
        error (its Monte Carlo standard error), msvi_version.
    """
    if "msvi_version" not in losses:
        losses = losses.assign(msvi_version=msvi_core.__version__)
    groups = losses.groupby(["origin", "target", "method", "msvi_version"], sort=False)["loss"]
    means = groups.agg(replicates="size", loss="mean", error="sem").reset_index()
    means["msvi_version"] = means.pop("msvi_version")
    labels = [
        METHODS[key].label + ("" if version == msvi_core.__version__ else f", msvi {version}")
        for key, version in zip(means["method"], means["msvi_version"], strict=True)
    ]
    means.insert(3, "label", labels)
    transition = means.groupby(["origin", "target"], sort=False).ngroup()
    order = np.lexsort(([list(METHODS).index(key) for key in means["method"]], transition))
    return means.iloc[order].reset_index(drop=True)


def loss_table(losses: pd.DataFrame) -> pd.DataFrame:
    """Format the `losses` of `run_study` as the paper's tables.

    Returns
    -------
    pandas.DataFrame
        One row per transition and one column per method, as "mean (Monte Carlo error)".
    """
    rows: dict[str, dict[str, str]] = {}
    for mean in compute_mean_losses(losses).itertuples():
        name = str(Transition(mean.origin, mean.target))
        error = f" ({mean.error:.3f})" if mean.replicates > 1 else ""
        rows.setdefault(name, {"Transition": name})[mean.label] = f"{mean.loss:.3f}{error}"
    return pd.DataFrame(list(rows.values()))


def compare_with_best_method(losses: pd.DataFrame) -> pd.DataFrame:
    """Compare each method with the one of lowest mean loss, paired by replicate.

    Returns
    -------
    pandas.DataFrame
        method, loss (mean over transitions and replicates), and is_worse (by more than two Monte
        Carlo errors), best first.
    """
    by_replicate = losses.pivot_table("loss", "replicate", "method", sort=False).dropna()
    means = by_replicate.mean().sort_values(kind="stable")
    excess = by_replicate[means.index].sub(by_replicate[means.index[0]], axis=0)
    comparison = pd.DataFrame({"loss": means, "is_worse": excess.mean() > 2 * excess.sem()})
    return comparison.reset_index()
