"""Runs a study's tasks, each one method on one replicate, and resumes from a checkpoint."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import msvi_core
from msvi_core.errors import DataError
from msvi_core.parallel import iterate_tasks
from msvi_core.progress import Progress, ignore_progress
from msvi_core.study.checkpoint import Checkpoint, ReplicateResult
from msvi_core.study.cohorts import TRANSITIONS, simulate
from msvi_core.study.design import Design
from msvi_core.study.loss import COLUMNS, compute_ranking_loss
from msvi_core.study.methods import METHODS

_WATCH_INTERVAL_SECONDS = 1.0
_SECONDS_PER_TASK, _SECONDS_PER_CELL = 0.2, 3e-5

Task = tuple[int, str]
"""A replicate's index and a key of `METHODS`."""


def run_study(
    design: Design,
    *,
    output_directory: str | Path | None = None,
    progress: Progress = ignore_progress,
    watch: Callable[[pd.DataFrame], None] | None = None,
) -> pd.DataFrame:
    """Score each method's ranking on each simulated cohort of a design.

    The tasks run on the workers of `msvi_core.parallel`, which do not affect the losses.

    Parameters
    ----------
    design : Design
    output_directory : str or Path, optional
        Where each result is appended to study.jsonl. A later call resumes from it, also with more
        replicates or methods. Results of another msvi version are used only for a method whose
        replicates are all finished under that version, so two versions are never averaged.
    progress : callable, optional
        ``progress(fraction, message)``.
    watch : callable, optional
        Called with the losses so far, about once a second.

    Returns
    -------
    pandas.DataFrame
        replicate, method, origin, target, events, loss, msvi_version.
    """
    tasks = [(replicate, key) for replicate in range(design.replicates) for key in design.methods]
    checkpoint = None if output_directory is None else Checkpoint(Path(output_directory), design)
    finished = _select_reusable_results(checkpoint.results, design) if checkpoint else {}

    def tabulate_finished() -> pd.DataFrame:
        return _tabulate_losses(finished[task] for task in tasks if task in finished)

    def report_progress(*_: object) -> None:
        replicate_count = len(finished) // len(design.methods)
        progress(len(finished) / len(tasks), f"{replicate_count} of {design.replicates} replicates")

    report_progress()
    pending = [(design, *task) for task in tasks if task not in finished]
    task_seconds = _SECONDS_PER_TASK + _SECONDS_PER_CELL * design.patients * design.variables
    watched_at = -np.inf
    with closing(
        iterate_tasks(
            _run_task, pending, report_progress, estimated_seconds=task_seconds * len(pending)
        )
    ) as results:
        for _, result in results:
            if result.msvi_version != msvi_core.__version__:
                raise DataError(
                    f"A worker runs msvi {result.msvi_version}, and this machine"
                    f" {msvi_core.__version__}. Install the same version on every worker."
                )
            if checkpoint:
                checkpoint.append_result(result)
            finished[result.replicate, result.method] = result
            if watch and time.monotonic() - watched_at > _WATCH_INTERVAL_SECONDS:
                watch(tabulate_finished())
                watched_at = time.monotonic()
            report_progress()
    return tabulate_finished()


def read_other_version_losses(design: Design, output_directory: str | Path) -> pd.DataFrame:
    """Return the losses in study.jsonl that another msvi version computed, as `run_study` does."""
    results = Checkpoint(Path(output_directory), design).results
    return _tabulate_losses(r for r in results if r.msvi_version != msvi_core.__version__)


def _select_reusable_results(
    results: list[ReplicateResult], design: Design
) -> dict[Task, ReplicateResult]:
    """For each method, the results of the latest version that finished it, else of this one."""
    by_version: dict[tuple[str, str], dict[Task, ReplicateResult]] = defaultdict(dict)
    for result in results:
        if result.replicate < design.replicates:
            by_version[result.method, result.msvi_version][result.replicate, result.method] = result
    reusable: dict[Task, ReplicateResult] = {}
    for method in design.methods:
        current = by_version[method, msvi_core.__version__]
        complete = [
            version_results
            for (key, _), version_results in by_version.items()
            if key == method and len(version_results) == design.replicates
        ]
        reusable |= complete[-1] if complete and len(current) < design.replicates else current
    return reusable


def _run_task(design: Design, replicate: int, method: str, progress: Progress) -> ReplicateResult:
    simulation = simulate(design, replicate)
    entered_icu, died = (simulation.table[key].notna() for key in ("icu_month", "death_month"))
    events = [int(moved.sum()) for moved in (entered_icu, died & ~entered_icu, died & entered_icu)]
    scored = simulation.truth.assign(score=np.nan)
    if any(events):
        seed = int(np.random.SeedSequence([design.seed, replicate, 1]).generate_state(1)[0])
        importance = METHODS[method].compute_importance(simulation.cohort, design.measure, seed)
        keys = ["origin", "target", "variable"]
        scores = importance.set_index(keys)["importance"].rename("score")
        scored = simulation.truth.join(scores, on=keys)
    groups = scored.groupby(["origin", "target"], sort=False)
    losses = [compute_ranking_loss(group["score"], group["importance"]) for _, group in groups]
    return ReplicateResult(replicate, method, events, losses, msvi_core.__version__)


def _tabulate_losses(results: Iterable[ReplicateResult]) -> pd.DataFrame:
    rows = [
        (result.replicate, result.method, *transition, events, loss, result.msvi_version)
        for result in results
        for transition, events, loss in zip(TRANSITIONS, result.events, result.losses, strict=True)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)
