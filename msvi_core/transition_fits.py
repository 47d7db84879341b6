"""Runs a learner on every transition of a cohort, and collects the transitions' results."""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import TypeVar

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.errors import DataError
from msvi_core.methods.adaptive.hazard_model import HazardModel
from msvi_core.methods.adaptive.learner import fit_hazard_model
from msvi_core.methods.learners import create_learner
from msvi_core.methods.ranking.columns import Columns, make_object_column
from msvi_core.methods.ranking.crude import rank_crude
from msvi_core.methods.ranking.evidence import MIN_EVENT_PATIENTS
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.methods.ranking.importance_table import TransitionFindings
from msvi_core.methods.ranking.imputation import Imputer
from msvi_core.methods.ranking.missingness import build_notes
from msvi_core.methods.ranking.preparation import prepare_tasks
from msvi_core.methods.ranking.result_tables import build_tables
from msvi_core.methods.ranking.task import Learner, Ranking, RankingTask
from msvi_core.methods.two_step.learner import ResponseFunction
from msvi_core.methods.workload import MIN_ROWS_FOR_THREADS
from msvi_core.parallel import iterate_tasks
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import Result
from msvi_core.settings import Settings
from msvi_core.threads import limit_blas_threads

T = TypeVar("T")


def rank_transitions(cohort: Cohort, settings: Settings, progress: Progress) -> Result:
    """Return the result that `analyse` documents."""
    _check_cohort(cohort, settings)
    learner = create_learner(settings)
    progress(0.0, "preparing the variables")
    with limit_blas_threads():
        tasks, imputers = prepare_tasks(cohort, settings)
        fitted = _tabulate_transitions(tasks, learner, settings, progress)
    tables = [
        fitted[key][0] if key in fitted else _build_unfitted_tables(task)
        for key, task in tasks.items()
    ]
    stacked = {
        name: _stack_columns({key: part[name] for key, part in zip(tasks, tables, strict=True)})
        for name in tables[0]
    }
    models = {key: fitted[key][1] for key in tasks if key in fitted}
    result = Result(
        settings=settings,
        **stacked,
        notes=build_notes(cohort),
        importance_scale=learner.importance_scale,
        effect_scale=learner.effect_scale,
        tuning=learner.tuning,
        time_unit=cohort.time_unit,
        labels=dict(add_history_variables(cohort, settings).labels),
        models={key: model for key, model in models.items() if model is not None},
        imputers=imputers,
    )
    progress(1.0, "done")
    return result


def fit_transitions(
    cohort: Cohort, settings: Settings, progress: Progress = ignore_progress
) -> tuple[dict[Transition, HazardModel], dict[str, Imputer]]:
    """Return the `models` and `imputers` that the adaptive learner's `analyse` gives, and no more.

    A transition with too few events, or with no variable, has no model.
    """
    with limit_blas_threads():
        tasks, imputers = prepare_tasks(cohort, settings)
        learner = create_learner(Settings())
        models = dict(_iterate_transitions({"": fit_hazard_model}, tasks, learner, progress))
    return {key: models[key][0] for key in tasks if key in models}, imputers


def score_variables(
    cohort: Cohort, settings: Settings, response: ResponseFunction | None = None
) -> pd.DataFrame:
    """Return the importance that `analyse` gives, without evidence, curves or verdicts.

    Unlike `analyse`, it fits every transition that has an event.

    Parameters
    ----------
    cohort, settings
        As for `analyse`.
    response
        For a two-step learner, replaces the risk index as the regression's target.

    Returns
    -------
    DataFrame
        origin, target, variable, importance.
    """
    _check_cohort(cohort, settings)
    learner = create_learner(settings, response)
    with limit_blas_threads():
        tasks, steps = prepare_tasks(cohort, settings).tasks, {"": learner.estimate_importance}
        results = _iterate_transitions(steps, tasks, learner, min_event_patients=1)
        scores = {key: importance for key, [importance] in results}
    return _stack_columns(
        {
            key: {
                "variable": make_object_column([spec.name for spec in task.variables.specs]),
                "importance": scores.get(key, np.zeros(len(task.variables))),
            }
            for key, task in tasks.items()
        }
    )


def _check_cohort(cohort: Cohort, settings: Settings) -> None:
    if not cohort.transitions:
        raise DataError("No patient moves between states, so there is nothing to rank.")
    if not set(cohort.variables) - {settings.strata} and not settings.rank_history:
        raise DataError("There is no variable to rank. Choose at least one in the mapping.")


def _tabulate_transitions(
    tasks: dict[Transition, RankingTask], learner: Learner, settings: Settings, progress: Progress
) -> dict[Transition, tuple[dict[str, Columns], HazardModel | None]]:
    """Return the tables and the hazard model of each transition that can be fitted."""
    steps, fitted = learner.steps, {}
    step_count, is_crude = len(steps), settings.adjust_for == ()
    if not is_crude:
        steps = steps | {"each variable alone": rank_crude}
    with closing(_iterate_transitions(steps, tasks, learner, progress)) as results:
        for key, rankings in results:
            adjusted, task = learner.combine_steps(rankings[:step_count]), tasks[key]
            crude = adjusted if is_crude else rankings[-1]
            tables = build_tables(TransitionFindings(task, adjusted, crude, task.groups))
            fitted[key] = tables, adjusted.model
    return fitted


def _iterate_transitions(
    steps: Mapping[str, Callable[[RankingTask, Progress], T]],
    tasks: dict[Transition, RankingTask],
    learner: Learner,
    progress: Progress = ignore_progress,
    min_event_patients: int = MIN_EVENT_PATIENTS,
) -> Generator[tuple[Transition, list[T]], None, None]:
    """Yield the results of `steps` for each task with a variable and enough events, as they end."""
    seconds = {
        key: learner.estimate_seconds(task)
        for key, task in tasks.items()
        if len(task.variables) and task.event_patient_count >= min_event_patients
    }
    keys = sorted(seconds, key=lambda key: -seconds[key])  # Longest first balances the workers.
    jobs = [(key, label) for key in keys for label in steps]
    leaves_cores_to_steps = learner.has_parallel_steps and len(keys) == 1
    results = iterate_tasks(
        _run_step,
        [(steps[label], tasks[key]) for key, label in jobs],
        progress,
        estimated_seconds=0 if leaves_cores_to_steps else sum(seconds.values()),
        labels=[f"{key}, {label}" if label else str(key) for key, label in jobs],
        use_threads=any(len(tasks[key].risk_set) >= MIN_ROWS_FOR_THREADS for key in keys),
    )
    finished: dict[Transition, dict[str, T]] = defaultdict(dict)
    for index, result in results:
        key, label = jobs[index]
        finished[key][label] = result
        if len(finished[key]) == len(steps):
            by_label = finished.pop(key)
            yield key, [by_label[label] for label in steps]


def _run_step(
    step: Callable[[RankingTask, Progress], T], task: RankingTask, progress: Progress
) -> T:
    return step(task, progress)


def _build_unfitted_tables(task: RankingTask) -> dict[str, Columns]:
    ranking = Ranking.from_unfitted(task)
    return build_tables(TransitionFindings(task, ranking, ranking, []))


def _stack_columns(tables: dict[Transition, Columns]) -> pd.DataFrame:
    """Return one DataFrame of the transitions' tables, with origin and target first."""
    row_counts = [len(next(iter(columns.values()))) for columns in tables.values()]
    origin, target = np.repeat(np.array(list(tables), object), row_counts, axis=0).T
    stacked = {
        name: np.concatenate([columns[name] for columns in tables.values()])
        for name in next(iter(tables.values()))
    }
    return pd.DataFrame({"origin": origin, "target": target, **stacked})
