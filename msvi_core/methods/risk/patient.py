"""One patient's predicted course, and a table of new patients' risks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from msvi_core.data.table import Table
from msvi_core.methods.risk.follow_up_limit import FollowUpError
from msvi_core.methods.risk.forecast import Start
from msvi_core.methods.risk.hazards import MEAN_DRAW
from msvi_core.methods.risk.metrics import Estimate
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.prediction import PatientBatch, iterate_batches, summarise_draws
from msvi_core.methods.risk.predictors import ValueProblem
from msvi_core.methods.risk.time_grid import TimeGrid
from msvi_core.progress import Progress, ignore_progress
from msvi_core.threads import limit_blas_threads

_CURVE_POINTS = 24
_MIN_RELATIVE_SPREAD = 0.05
_ESTIMATE_COLUMNS = ("estimate", "low", "high")


@dataclass(frozen=True, eq=False)
class PatientCourse:
    """The prediction for one profile, with 95% credible intervals."""

    start: Start
    horizon: float
    outcome: Estimate
    probabilities: pd.DataFrame
    """time, state, estimate, low, high."""
    times_in_states: pd.DataFrame
    """state, estimate, low, high: the expected time until the horizon."""
    problems: list[ValueProblem]
    _compute_drivers: Callable[[], pd.DataFrame]

    @cached_property
    def drivers(self) -> pd.DataFrame:
        """variable, value, typical, change: the outcome less what it would be at the typical value.

        It is computed on first use, so that a page can draw the course meanwhile.
        """
        with limit_blas_threads():
            return self._compute_drivers()


def predict_course(
    model: RiskModel, values: dict[str, float | str | None], start: Start, outcome: Outcome
) -> PatientCourse:
    """Predict one patient's course. A variable that is not in `values`, or is None, is unknown."""
    model.check_outcome(outcome)
    table = pd.DataFrame({n: [v] for n, v in values.items() if v is not None}, index=[0])
    frame, problems = model.read_patients(table, start.state, allow_absent=True)
    model.make_limit().check_horizon([(frame, start)], outcome.horizon)
    grid = TimeGrid.from_horizon(outcome.horizon, model.process.resolution, np.inf)
    times = grid.edges if grid.is_exact else np.linspace(0, outcome.horizon, _CURVE_POINTS + 1)
    times = np.append(times[times < outcome.horizon * (1 - 1e-9)], outcome.horizon)
    with limit_blas_threads():
        batch = PatientBatch(model.process, frame, start, model.process.draws)
        probabilities = summarise_draws(batch.predict_probabilities(times, model.states)[0])
        durations = summarise_draws(batch.predict_times_in_states(outcome.horizon, model.states)[0])
        estimate = Estimate(*summarise_draws(batch.predict_outcome(outcome)[0]).tolist())
    index = pd.MultiIndex.from_product([times, model.states], names=["time", "state"])
    states = pd.Index(model.states, name="state")
    return PatientCourse(
        start=start,
        horizon=outcome.horizon,
        outcome=estimate,
        probabilities=pd.DataFrame(
            probabilities.reshape(3, -1).T, index, _ESTIMATE_COLUMNS
        ).reset_index(),
        times_in_states=pd.DataFrame(durations.T, states, _ESTIMATE_COLUMNS).reset_index(),
        problems=problems,
        _compute_drivers=partial(_compute_drivers, model, frame, start, outcome),
    )


def select_influential_variables(
    model: RiskModel, start: Start, outcome: Outcome, max_count: int
) -> list[str]:
    """Return the variables, known at `start`, that most move a typical patient's `outcome`."""
    predictors = [model.predictors[name] for name in model.active_variables]
    predictors = [predictor for predictor in predictors if start.state in predictor.known_in]
    changes = [(predictor, value) for predictor in predictors for value in predictor.values]
    if not changes:
        return []
    frame = pd.DataFrame(
        {
            predictor.name: predictor.make_column(
                [value if changed is predictor else predictor.typical for changed, value in changes]
            )
            for predictor in predictors
        }
    )
    with limit_blas_threads():
        batches = iterate_batches(model.process, frame, start, np.array([MEAN_DRAW]))
        risk = np.concatenate([batch.predict_outcome(outcome)[:, 0] for batch in batches])
    ends = np.cumsum([len(predictor.values) for predictor in predictors])
    spread = pd.Series(
        {
            predictor.name: np.sqrt(np.cov(risks, aweights=predictor.fractions, ddof=0))
            for predictor, risks in zip(predictors, np.split(risk, ends[:-1]), strict=True)
        }
    )
    influential = spread[spread > _MIN_RELATIVE_SPREAD * spread.max()].nlargest(max_count)
    return list(influential.index)


def tabulate_patient_risks(
    model: RiskModel,
    table: pd.DataFrame,
    start: Start,
    outcome: Outcome,
    *,
    id_column: str | None = None,
    allow_absent: bool = False,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Predict `outcome` for each row of `table`. The result is patient-level data.

    Returns
    -------
    pandas.DataFrame
        row (as a spreadsheet numbers it), id (if `id_column` is given), start_state, outcome,
        horizon, horizon_from, risk or expected_time, low, high (95%), missing_values (how many of
        the model's variables were imputed), notes (invalid and out-of-range values). A row that
        needs hazards past the cohort's follow-up has a note and no estimate.
    """
    model.check_outcome(outcome)
    source = Table.from_frame(table)
    columns: dict[str, object] = {"row": source.row_numbers}
    if id_column is not None:
        text = source.get_text(id_column)
        columns["id"] = np.array([*text.values.to_pylist(), None], object)[text.codes]
    frame, problems = model.read_patients(table, start.state, allow_absent)
    limit, notes = model.make_limit(outcome), np.full(len(frame), "", object)
    is_refused = limit.find_overruns(frame, start, outcome.horizon)
    try:
        limit.check_horizon(
            [(frame[is_refused], start)] if is_refused.any() else [], outcome.horizon
        )
    except FollowUpError as error:
        if is_refused.all():
            raise
        notes[is_refused] = (
            "Not predicted: it needs hazards past the cohort's follow-up. Every row has a"
            f" prediction up to a horizon of {error.max_horizon:g} {model.time_unit}. "
        )
    parts, row_count = [], 0
    with limit_blas_threads():
        for batch in iterate_batches(model.process, frame, start, model.process.draws):
            progress(row_count / len(frame), "predicting")
            parts.append(summarise_draws(batch.predict_outcome(outcome)))
            row_count += parts[-1].shape[1]
    for problem in problems:
        notes[problem.rows] += f"{problem.variable} {problem.description}. "
    known = [n for n in model.active_variables if start.state in model.predictors[n].known_in]
    names = ("risk" if outcome.measure == "risk" else "expected_time", "low", "high")
    return pd.DataFrame(
        columns
        | {"start_state": start.state, "outcome": outcome.state, "horizon": outcome.horizon}
        | {"horizon_from": "start of the prediction"}
        | dict(zip(names, np.where(is_refused, np.nan, np.hstack(parts)), strict=True))
        | {
            "missing_values": frame.reindex(columns=known).isna().sum(axis=1).astype(int),
            "notes": [note.strip() for note in notes],
        }
    )


def _compute_drivers(
    model: RiskModel, frame: pd.DataFrame, start: Start, outcome: Outcome
) -> pd.DataFrame:
    """Set each atypical value of the one row of `frame` to the typical one, in a row of its own."""
    values = frame.iloc[0].dropna()
    typical = {name: model.predictors[name].typical for name in values.index}
    names = [name for name in typical if values[name] != typical[name]]
    profiles = frame.iloc[np.zeros(len(names) + 1, int)].reset_index(drop=True)
    for row, name in enumerate(names, 1):
        profiles.loc[row, name] = typical[name]
    batch = PatientBatch(model.process, profiles, start, np.array([MEAN_DRAW]))
    predicted = batch.predict_outcome(outcome)[:, 0]
    drivers = pd.DataFrame(
        {
            "variable": names,
            "value": values[names].to_numpy(object),
            "typical": np.array([typical[name] for name in names], object),
            "change": predicted[0] - predicted[1:],
        }
    )
    return drivers.sort_values("change", key=abs, ascending=False, ignore_index=True)
