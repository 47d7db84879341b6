"""Sensitivity of a ranking to the method and to the clock."""

from dataclasses import dataclass
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd

from msvi_core.analysis import analyse
from msvi_core.data.cohort import Cohort
from msvi_core.errors import DataError
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import Result
from msvi_core.settings import CHOICES, TUNING_PARAMETERS, LearnerName, Measure, RiskIndex, Settings

TOP_RANK_COUNT = 5

_KEYS = ["origin", "target", "variable"]
_SECONDS_PER_RUN, _SECONDS_PER_VALUE = 0.3, 1e-5  # rough, to decide whether to start a pool


@dataclass(frozen=True, eq=False)
class Comparison:
    """Several analyses of one cohort.

    Attributes
    ----------
    results : dict
        The `Result` of each run, by its label.
    skipped : dict
        The reason why each other run could not be made.
    """

    results: dict[str, Result]
    skipped: dict[str, str]

    @property
    def ranks(self) -> pd.DataFrame:
        """Every run's ranking: origin, target, variable, run, rank and its evidence."""
        columns = [*_KEYS, "run", "rank", "importance", "low", "high", "evidence", "verdict"]
        runs = [result.importance.assign(run=run) for run, result in self.results.items()]
        return pd.concat(runs, ignore_index=True)[columns]

    @property
    def agreement(self) -> pd.DataFrame:
        """A summary of the runs with a signal, in order of median rank within each transition.

        origin, target, variable, best_rank, worst_rank, median_rank, in_top (the runs with it among
        their first five), clear_in, runs.
        """
        ranks = self.ranks.loc[lambda table: table["verdict"] == SIGNAL]
        ranks = ranks.assign(
            top=ranks["rank"] <= TOP_RANK_COUNT, clear=ranks["evidence"] == "clear"
        )
        table = ranks.groupby(_KEYS, sort=False, as_index=False).agg(
            best_rank=("rank", "min"),
            worst_rank=("rank", "max"),
            median_rank=("rank", "median"),
            in_top=("top", "sum"),
            clear_in=("clear", "sum"),
            runs=("rank", "size"),
        )
        transition = table.groupby(_KEYS[:2], sort=False).ngroup()
        order = np.lexsort((table["best_rank"], table["median_rank"], transition))
        return table.iloc[order].reset_index(drop=True)


def compare_methods(
    cohort: Cohort,
    settings: Settings | None = None,
    progress: Progress = ignore_progress,
    measure: Measure = "published",
) -> Comparison:
    """Rank with the adaptive learner and with the paper's nine learner and index combinations.

    Parameters
    ----------
    cohort : Cohort
        The patients' stays and variables.
    settings : Settings, optional
        Gives the clock, strata and seed. Every run adjusts for all other variables.
    progress : callable, optional
        Called as `progress(fraction, message)`.
    measure : {"published", "held_out"}
        The importance measure of the paper's learners.

    Returns
    -------
    Comparison
    """
    default = (settings or Settings()).replace(
        learner="adaptive",
        risk_index="martingale",
        measure="held_out",
        adjust_for=None,
        **dict.fromkeys(TUNING_PARAMETERS),
    )
    two_step = [
        default.replace(learner=learner, risk_index=risk_index, measure=measure)
        for learner, risk_index in product(get_args(LearnerName), get_args(RiskIndex))
        if learner != default.learner
    ]
    return _compare_runs(cohort, {run.label: run for run in [default, *two_step]}, progress)


def compare_clocks(
    cohort: Cohort, settings: Settings | None = None, progress: Progress = ignore_progress
) -> Comparison:
    """Rank on the reset clock and on the forward clock.

    Parameters
    ----------
    cohort : Cohort
        The patients' stays and variables.
    settings : Settings, optional
        Every other setting of both runs.
    progress : callable, optional
        Called as `progress(fraction, message)`.

    Returns
    -------
    Comparison
    """
    runs = {
        f"{choice.label} clock": (settings or Settings()).replace(clock=clock)
        for clock, choice in CHOICES["clock"].items()
    }
    return _compare_runs(cohort, runs, progress)


def _compare_runs(cohort: Cohort, runs: dict[str, Settings], progress: Progress) -> Comparison:
    outcomes = run_tasks(
        _try_analysis,
        [(cohort, settings) for settings in runs.values()],
        progress,
        estimated_seconds=len(runs)
        * (_SECONDS_PER_RUN + _SECONDS_PER_VALUE * cohort.variables.size),
        labels=list(runs),
    )
    labelled = list(zip(runs, outcomes, strict=True))
    results = {label: outcome for label, outcome in labelled if isinstance(outcome, Result)}
    errors = {label: outcome for label, outcome in labelled if isinstance(outcome, DataError)}
    if not results:
        raise next(iter(errors.values()))
    return Comparison(results, {label: error.labelled_message for label, error in errors.items()})


def _try_analysis(cohort: Cohort, settings: Settings, progress: Progress) -> Result | DataError:
    try:
        return analyse(cohort, settings, progress)
    except DataError as error:
        return error
