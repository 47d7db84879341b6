"""The importance of each variable for an outcome, and its risk difference split by path.

Each of a sample of patients is evaluated twice at every value of a variable: under the posterior
mean, which gives the point estimates, and under one posterior draw. A draw's statistic is the point
estimate plus its change from the posterior mean among that draw's patients (a control variate).
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.errors import DataError
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.ranking.evidence import EVIDENCE_LABELS, classify_probability
from msvi_core.methods.ranking.records import ValueContrast
from msvi_core.methods.risk.forecast import Forecast, LogRatios
from msvi_core.methods.risk.hazards import MEAN_DRAW, Design, expand_positions
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome, OutcomeMeasure, OutcomePath
from msvi_core.methods.risk.population import Population
from msvi_core.methods.risk.prediction import sample_quantiles, summarise_draws
from msvi_core.methods.risk.predictors import Predictor
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress, ignore_progress
from msvi_core.threads import limit_blas_threads

MAX_PATHS = 4
MAX_MINUTES = 10
_MAX_PATIENTS_PER_DRAW = 8
_OPERATION_BUDGET = 5e9  # Several seconds; past it, fewer patients are sampled.
_OPERATIONS_PER_SECOND = 7e8
_TASK_COUNT = 8
_MIN_CONTRAST_FRACTION = 0.04
# A default contrast that spans less of the risk's range misses a threshold or a U shape.
_MIN_SPANNED_FRACTION = 0.15
_COLUMNS = [
    *("variable", "importance", "low", "high", "evidence", "contrast"),
    *("risk_difference", "risk_difference_low", "risk_difference_high"),
]


def rank_outcome(
    model: RiskModel,
    state: str,
    horizon: float,
    *,
    measure: OutcomeMeasure = "risk",
    cohort: Cohort | None = None,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Rank the variables for an outcome, across all transitions, and split each effect by path.

    importance = sqrt(mean over patients of Var(risk)), as the variable varies over its distribution
    and the patient's other values stay. The effects are associations, not causes.

    Parameters
    ----------
    model : RiskModel
    state : str
    horizon : float
        Counted from each patient's start, in the cohort's time unit.
    measure : {"risk", "time"}, default "risk"
        The probability of entering `state` by `horizon`, among those who start elsewhere, or the
        expected time in `state` until then.
    cohort : Cohort, optional
        The patients to average over; by default those of the fit. A loaded model needs it.
    progress : callable, optional
        ``progress(fraction, message)``.

    Returns
    -------
    pandas.DataFrame
        One row per variable, in order of rank: variable, rank, importance, low, high (percentage
        points, or time), evidence, contrast, risk_difference with risk_difference_low and
        risk_difference_high (a fraction, or time), and its parts by path, such as
        directly_from_Ward and after_ICU. Intervals are 95% credible intervals.
    """
    outcome = Outcome(state, horizon, measure)
    model.check_outcome(outcome)
    _check_cost(model, outcome)
    paths = list_paths(model, outcome)
    predictors = [p for p in model.predictors.values() if p.name != model.process.strata]
    with limit_blas_threads():
        sample = _Sample(model, _select_patients(model, outcome, cohort), outcome)
    ends = np.unique(np.linspace(0, len(predictors), _TASK_COUNT + 1).astype(int))
    parts = run_tasks(
        _measure_variables,
        [(sample, predictors[first:stop], paths) for first, stop in pairwise(ends)],
        progress,
        estimated_seconds=len(sample) * _count_operations(model, outcome) / _OPERATIONS_PER_SECOND,
        labels=["ranking the variables"] * (len(ends) - 1),
    )
    rows = [row for part in parts for row in part]
    table = pd.DataFrame(rows, columns=[*_COLUMNS, *(path.column for path in paths)])
    table = table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    table.insert(1, "rank", np.arange(1, len(table) + 1))
    return table


def list_paths(model: RiskModel, outcome: Outcome) -> list[OutcomePath]:
    """Return the disjoint sets of paths to `outcome` by which a risk difference is split."""
    process = model.process
    first, *others = [
        state
        for state in dict.fromkeys([*model.start_states[:1], *process.hazards])
        if state == model.start_states[0]
        or (state != outcome.state and outcome.state in process.find_reachable_states(state))
    ]
    paths = [OutcomePath("direct", first, frozenset(others))]
    paths += [OutcomePath("after", s, frozenset(others[k:])) for k, s in enumerate(others, 1)]
    if len(paths) > MAX_PATHS:
        paths[MAX_PATHS - 1 :] = [OutcomePath("other", "", frozenset())]
    has_direct_path = first == outcome.state or (first, outcome.state) in model.transitions
    return paths if has_direct_path or len(paths) == 1 else paths[1:]


def _select_patients(model: RiskModel, outcome: Outcome, cohort: Cohort | None) -> Population:
    """A systematic sample of the patients at risk, in order of their predicted outcome."""
    population = model.population if cohort is None else model.read_cohort(cohort)
    if population is None:
        raise DataError("A saved risk model holds no patients. Pass them as `cohort`.")
    model.check_population(population, outcome)
    predicted = model.predict_population(population, outcome, np.array([MEAN_DRAW]))
    if outcome.measure == "risk":
        predicted[population.states == outcome.state] = np.nan
    order = np.argsort(predicted, kind="stable")[: np.isfinite(predicted).sum()]
    if not len(order):
        raise DataError(
            f"Every patient starts in {outcome.state}. Choose another state, or the time in it."
        )
    draw_count = len(model.process.draws)
    affordable = _OPERATION_BUDGET / (draw_count * _count_operations(model, outcome))
    count = draw_count * int(np.clip(affordable, 1, _MAX_PATIENTS_PER_DRAW))
    return population.select_rows(
        order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]
    )


def _check_cost(model: RiskModel, outcome: Outcome) -> None:
    operation_count = len(model.process.draws) * _count_operations(model, outcome)
    if (minutes := operation_count / _OPERATIONS_PER_SECOND / 60) > MAX_MINUTES:
        raise DataError(
            f"Ranking {len(model.active_variables)} variables across {len(model.transitions)}"
            f" transitions would take about {minutes:.0f} minutes, and the limit is {MAX_MINUTES}."
            " Merge some states, choose fewer variables, or shorten the horizon."
        )


def _count_operations(model: RiskModel, outcome: Outcome) -> int:
    """Roughly how many arithmetic operations the ranking takes for each sampled patient."""
    value_count = sum(len(model.predictors[name].values) for name in model.active_variables)
    forecast = model.process.make_forecast(model.make_start(), outcome.horizon)
    return 2 * forecast.operation_count * (value_count + 1)


@dataclass(frozen=True)
class _StartGroup:
    """The sampled patients who share a start. `draws` is (patient, posterior mean or own draw)."""

    forecast: Forecast
    rows: Ints
    draws: Ints
    strata: Ints
    designs: list[Design]
    log_ratios: LogRatios


class _Sample:
    """Patients whose outcome can be recomputed with one variable changed."""

    def __init__(self, model: RiskModel, patients: Population, outcome: Outcome) -> None:
        process, self.outcome = model.process, outcome
        self._process, self._patient_count = process, len(patients)
        all_draws = np.append(MEAN_DRAW, process.draws)
        self._groups = []
        for start, rows in patients.iterate_starts(process.uses_entry_time):
            forecast = process.make_forecast(start, outcome.horizon)
            frame = model.select_known(patients.variables.iloc[rows], start.state)
            unknown = process.list_unknown_variables(frame, start)
            quantiles = {name: sample_quantiles(name, len(rows)) for name in unknown}
            designs = [stay.build_design(frame, quantiles) for stay in forecast.stays]
            own_draw = process.draws[rows % len(process.draws)]
            draws = np.column_stack([np.full(len(rows), MEAN_DRAW), own_draw])
            log_ratios = [
                [
                    np.take_along_axis(hazard.predict_log_ratio(design, all_draws), draws[None], 2)
                    for hazard in stay.hazards.transitions
                ]
                for stay, design in zip(forecast.stays, designs, strict=True)
            ]
            strata = process.find_strata(frame)[:, None]
            self._groups.append(_StartGroup(forecast, rows, draws, strata, designs, log_ratios))

    def __len__(self) -> int:
        return self._patient_count

    def find_active_draws(self, variable: str) -> Bools:
        """Return, for each posterior draw, whether `variable` is in any transition's model."""
        is_active = np.zeros(len(self._process.draws) + 1, bool)
        for hazards in self._process.hazards.values():
            for hazard in hazards.transitions:
                if variable in hazard.effects:
                    is_active |= hazard.effects[variable][:, :-1].any(axis=(0, 1))
                for product in hazard.products:
                    is_active |= (variable in product.variables) & (product.coefficients != 0)
        return is_active[self._process.draws]

    def compute_outcome(
        self, variable: str, values: pd.Series, avoided: frozenset[str] | None = None
    ) -> Floats:
        """Return the outcome with `variable` set to `values`: (patient, mean or own draw, value).

        With `avoided` states, only the paths without them count, under the posterior mean alone.
        """
        kept = slice(2 if avoided is None else 1)
        result = np.empty((self._patient_count, kept.stop, len(values)))
        for group in self._groups:
            draws, log_ratios = group.draws[:, kept], []
            stays = zip(group.forecast.stays, group.designs, group.log_ratios, strict=True)
            for stay, design, current in stays:
                ratios = [ratio[..., kept, None].repeat(len(values), axis=3) for ratio in current]
                if spec := stay.hazards.specs.get(variable):
                    position = spec.encode_values(values.values)
                    nodes = expand_positions(position, len(spec.nodes))[:, :-1]
                    for ratio, hazard in zip(ratios, stay.hazards.transitions, strict=True):
                        if variable in hazard.variables:
                            ratio += hazard.compute_change(design, variable, draws, nodes)
                log_ratios.append([ratio.reshape(len(ratio), -1) for ratio in ratios])
            columns = group.forecast.find_columns(group.strata, draws).repeat(len(values))
            outcome = group.forecast.compute_outcome(
                log_ratios, columns, self.outcome, avoided or ()
            )
            result[group.rows] = outcome.reshape(-1, *result.shape[1:])
        return result


def _measure_variables(
    sample: _Sample, predictors: list[Predictor], paths: list[OutcomePath], progress: Progress
) -> list[list[object]]:
    rows = []
    for index, predictor in enumerate(predictors):
        progress(index / len(predictors), "")
        rows.append(_measure_variable(sample, predictor, paths))
    return rows


def _measure_variable(
    sample: _Sample, predictor: Predictor, paths: list[OutcomePath]
) -> list[object]:
    """Return one row of the ranking, in the order of `_COLUMNS` and then of the `paths`."""
    is_active = sample.find_active_draws(predictor.name)
    if not is_active.any() or len(predictor.values) < 2:
        return [predictor.name, 0.0, 0.0, 0.0, EVIDENCE_LABELS[0], None, *[0.0] * (3 + len(paths))]
    weight_by_value = dict.fromkeys(predictor.contrast or (), 0.0)
    for value, fraction in zip(predictor.values, predictor.fractions, strict=True):
        weight_by_value[value] = weight_by_value.get(value, 0) + fraction
    values, weights = list(weight_by_value), np.array(list(weight_by_value.values()))
    weights /= weights.sum()
    risk = sample.compute_outcome(predictor.name, predictor.make_column(values))

    def average_by_draw(by_patient: Floats) -> Floats:
        return np.asarray(by_patient.reshape(-1, len(is_active), 2).mean(axis=0).T)

    variance = (risk - (risk @ weights)[..., None]) ** 2 @ weights
    under_mean, under_draw = np.sqrt(average_by_draw(variance))
    importance = (np.sqrt(variance[:, 0].mean()) + under_draw - under_mean).clip(0) * is_active
    scale = 100 if sample.outcome.measure == "risk" else 1

    def draw_differences(pair: tuple[int, int]) -> tuple[float, Floats]:
        under_mean, under_draw = average_by_draw(risk[..., pair[0]] - risk[..., pair[1]])
        estimate = float(under_mean.mean())
        return estimate, (estimate + under_draw - under_mean) * is_active

    def classify_contrast(pair: tuple[int, int]) -> int:
        return int(classify_probability(abs(np.sign(draw_differences(pair)[1]).mean())))

    candidates = _list_contrasts(predictor, values, weights, risk[:, 0].mean(axis=0))
    pair = max(candidates, key=classify_contrast)
    contrast = ValueContrast(*(values[index] for index in pair))
    difference, draws = draw_differences(pair)
    _, low, high = summarise_draws(draws)
    evidence = EVIDENCE_LABELS[classify_contrast(pair)]

    column = predictor.make_column(list(contrast))
    cumulative = [
        -float(np.diff(sample.compute_outcome(predictor.name, column, path.avoided_states)).mean())
        for path in paths[:-1]
    ]
    return [
        *(predictor.name, *summarise_draws(scale * importance), evidence, str(contrast)),
        *(difference, min(low, difference), max(high, difference)),
        *np.diff([0, *cumulative, difference]),
    ]


def _list_contrasts(
    predictor: Predictor, values: list[float | str], weights: Floats, mean_risk: Floats
) -> list[tuple[int, int]]:
    """Return the contrasts worth quoting as (value, reference) indices, the preferred one first."""
    common = np.flatnonzero((weights >= _MIN_CONTRAST_FRACTION) | (weights >= np.sort(weights)[-2]))
    lowest, highest = common[np.argsort(mean_risk[common], kind="stable")[[0, -1]]].tolist()
    if predictor.limits is None:
        reference = int(common[0])
        prominence = abs(mean_risk - mean_risk[reference]) * np.sqrt(weights)
        levels = [index for index in np.argsort(-prominence).tolist() if index != reference]
        return [*((level, reference) for level in levels), (highest, lowest)]
    spanned = abs(mean_risk[0] - mean_risk[1])
    is_wide = spanned >= _MIN_SPANNED_FRACTION * np.ptp(mean_risk[common])
    if predictor.contrast and is_wide and not _ends_on_threshold(values, mean_risk):
        return [(0, 1)]
    upper, lower = sorted((lowest, highest), key=lambda index: -float(values[index]))
    return [(upper, lower)]


def _ends_on_threshold(values: list[float | str], mean_risk: Floats) -> bool:
    """Return whether the next value outside the first two would more than double their contrast."""
    order = np.argsort(np.array(values, float))
    low, high = np.flatnonzero(order < 2)
    risk = np.pad(mean_risk[order], 1, "edge")[low : high + 3]
    return bool(abs(np.diff(risk)[[0, -1]]).max() > abs(risk[-2] - risk[1]))
