"""Assembles a risk model from the transitions' fits and the cohort's baseline hazards."""

from dataclasses import replace

import numpy as np
import pandas as pd

import msvi_core
from msvi_core.data.cohort import Cohort, Transition, list_observed_transitions
from msvi_core.data.text import affirms_topic
from msvi_core.methods.adaptive.hazard_model import HazardModel
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.censoring import get_follow_up
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT
from msvi_core.methods.ranking.history import EARLIER_STAYS, ENTRY_TIME
from msvi_core.methods.ranking.imputation import Imputer
from msvi_core.methods.ranking.variable_spec import OTHER_LEVELS, VariableSpec
from msvi_core.methods.risk.baseline_hazard import (
    BaselineEstimator,
    Exposure,
    choose_knots,
    estimate_resolution,
    round_up_times,
)
from msvi_core.methods.risk.coarsening import (
    coarsen_nodes,
    coarsen_time,
    resample_hazard,
    resample_imputer,
    round_times,
)
from msvi_core.methods.risk.cohort_summary import (
    FollowUpStart,
    compute_fingerprint,
    compute_max_horizon,
)
from msvi_core.methods.risk.follow_up_limit import FollowUpError
from msvi_core.methods.risk.forecast import Process
from msvi_core.methods.risk.hazards import (
    Product,
    StateHazards,
    TransitionHazard,
    compute_hazard_ratio,
)
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.population import Population
from msvi_core.methods.risk.predictors import Predictor, summarise_distribution
from msvi_core.settings import Settings

DRAW_COUNT = 128
_MAX_POPULATION = 20_000
_CHUNK_ROWS = 8192
_USUAL_HORIZON_DAYS = 28
_HISTORY_VARIABLES = (ENTRY_TIME, EARLIER_STAYS)


def build_risk_model(
    cohort: Cohort,
    settings: Settings,
    models: dict[Transition, HazardModel],
    imputers: dict[str, Imputer],
) -> RiskModel:
    """Compose the fitted `models`. A transition without one gets its baseline hazard alone.

    `cohort` holds the history variables, if `settings` ranks them.
    """
    predictors = _describe_predictors(cohort, imputers, settings.strata)
    pieces = _tabulate_pieces(cohort, settings)
    patient = pieces["patient"].to_numpy()
    exit_times = pieces.loc[pieces["next_state"].notna(), "stop"].to_numpy()
    process = Process({}, settings.clock, estimate_resolution(exit_times))
    if settings.strata in predictors:
        values = _list_strata(cohort, predictors[str(settings.strata)])
        process = replace(process, strata=settings.strata, stratum_values=values)
    rng = np.random.default_rng([settings.seed, DRAW_COUNT])
    follow_up_start = FollowUpStart.from_cohort(cohort)
    origin = follow_up_start.time * (settings.clock == "forward")

    transitions = list_observed_transitions(cohort.stays)
    visits = cohort.stays.drop_duplicates(["patient", "state"])["state"].value_counts()
    for state in visits.sort_index().sort_values(ascending=False, kind="stable").index:
        if exits := [transition for transition in transitions if transition.origin == state]:
            imputer = imputers.get(state)
            # A variable that hardly any patient has is no predictor, so its effects are dropped.
            names = {
                index: spec.name
                for index, spec in enumerate(imputer.specs if imputer else [])
                if spec.name in predictors or spec.name in _HISTORY_VARIABLES
            }
            next_states = cohort.stays.loc[cohort.stays["state"] == state, "next_state"]
            fractions = next_states.value_counts(normalize=True, dropna=False).round(3)
            hazards = [
                _convert_model(move.target, models.get(move), names, fractions[move.target], origin)
                for move in exits
            ]
            active = set().union(*(hazard.variables for hazard in hazards))
            if imputer := _reduce_imputer(imputer, active, predictors):
                coarse = {
                    spec.name: coarsen_nodes(spec.nodes, cohort.variables[spec.name], patient)
                    for spec in imputer.specs
                    if not spec.levels
                }
                imputer = resample_imputer(imputer, coarse)
                hazards = [resample_hazard(hazard, coarse) for hazard in hazards]
            process.hazards[state] = _estimate_state_hazards(
                cohort.variables,
                pieces[pieces["state"] == state],
                hazards,
                imputer,
                process,
                origin,
                rng,
            )

    population = Population.from_cohort(cohort)
    starts = population.states.value_counts().sort_values(ascending=False, kind="stable")
    if len(population) > _MAX_POPULATION:
        population = population.select_rows(rng.choice(len(population), _MAX_POPULATION, False))
    model = RiskModel(
        process=process,
        states=cohort.states,
        start_states=tuple(s for s in starts.index[starts > 0] if s in process.hazards),
        predictors=predictors,
        settings=settings,
        time_unit=cohort.time_unit,
        patient_count=cohort.patient_count,
        default_outcome=choose_default_outcome(cohort),
        max_horizon=compute_max_horizon(cohort, is_coarsened=True),
        follow_up_start=follow_up_start,
        cohort_fingerprint=compute_fingerprint(cohort),
        msvi_version=msvi_core.__version__,
        population=population,
    )
    try:
        model.check_population(population, model.default_outcome)
    except FollowUpError as error:
        horizon = error.max_horizon or model.default_outcome.horizon
        return replace(model, default_outcome=replace(model.default_outcome, horizon=horizon))
    return model


def choose_default_outcome(cohort: Cohort) -> Outcome:
    """Return death, else the rarest final state, by day 28 or by a round time within follow-up."""
    counts = cohort.stays["next_state"].value_counts(sort=False)
    entered = [str(state) for state in counts.index[counts > 0]]
    candidates = [state for state in entered if state in cohort.final_states] or entered
    deaths = [state for state in candidates if affirms_topic(state, "death")]
    state = max(deaths, key=counts.get) if deaths else min(candidates, key=counts.get)
    follow_up = get_follow_up(cohort)
    durations = follow_up["stop"] - follow_up["start"]
    typical = float(durations.quantile(0.75) or durations.max() or 1)
    if cohort.time_unit == "days" and 4 <= typical <= 60 and durations.max() >= _USUAL_HORIZON_DAYS:
        return Outcome(state, _USUAL_HORIZON_DAYS)
    unit = 365 if cohort.time_unit == "days" and typical >= 365 else 1
    scale = unit * 10 ** np.floor(np.log10(typical / unit))
    return Outcome(state, float(f"{typical // scale * scale:.4g}"))


def _describe_predictors(
    cohort: Cohort, imputers: dict[str, Imputer], strata: str | None
) -> dict[str, Predictor]:
    specs: dict[str, VariableSpec] = {}
    for imputer in imputers.values():
        specs = {spec.name: spec for spec in imputer.specs} | specs
    stay = cohort.pieces["stay"].to_numpy()
    patient = cohort.stays["patient"].cat.codes.to_numpy()[stay]
    state = cohort.stays["state"].cat.codes.to_numpy()[stay]
    predictors = {}
    for name, column in cohort.variables.items():
        if (name not in specs and name != strata) or name in _HISTORY_VARIABLES:
            continue
        # Each patient counts once, with the first recorded value.
        rows = np.flatnonzero(column.notna())
        if column.dtype != "category":
            rows = rows[np.diff(patient[rows], prepend=-1) != 0]
        if distribution := summarise_distribution(column.iloc[rows], patient[rows]):
            recorded_in = [cohort.states[code] for code in np.unique(state[column.notna()])]
            allowed = cohort.limited_to.get(name, recorded_in)
            label = cohort.labels.get(name)
            contrast = specs[name].default_contrast if name in specs else None
            limits = distribution.limits
            if not (
                contrast and limits and all(limits[0] <= float(v) <= limits[1] for v in contrast)
            ):
                contrast = None
            predictors[name] = Predictor(
                name=name,
                label=label.label if label else name,
                unit=label.unit if label else "",
                **distribution._asdict(),
                contrast=contrast,
                known_in=tuple(s for s in recorded_in if s in allowed),
                missing_codes=tuple(cohort.mapping.missing.get(name, ())) if cohort.mapping else (),
            )
    return predictors


def _list_strata(cohort: Cohort, predictor: Predictor) -> tuple[float | str, ...]:
    if predictor.limits is None:
        return predictor.values
    counts = Population.from_cohort(cohort).variables[predictor.name].value_counts()
    return tuple(sorted(counts.index[counts >= MIN_PATIENT_COUNT]))


def _reduce_imputer(
    imputer: Imputer | None, names: set[str], predictors: dict[str, Predictor]
) -> Imputer | None:
    """Keep what imputing `names` needs, and mask the values that too few patients hold."""
    if imputer is None or not names:
        return None
    needed = {index for index, spec in enumerate(imputer.specs) if spec.name in names}
    blocks = [block for block in imputer.blocks if needed.intersection(block.variable_indices)]
    kept = sorted(needed.union(*(block.variable_indices.tolist() for block in blocks)))
    return replace(
        imputer,
        specs=[_mask_rare_levels(imputer.specs[index], predictors) for index in kept],
        node_fractions=[imputer.node_fractions[index] for index in kept],
        node_scores=[imputer.node_scores[index] for index in kept],
        blocks=[
            b._replace(variable_indices=np.searchsorted(kept, b.variable_indices)) for b in blocks
        ],
    )


def _mask_rare_levels(spec: VariableSpec, predictors: dict[str, Predictor]) -> VariableSpec:
    """Rename each rare level, so that it counts as missing."""
    spec, predictor = replace(spec, default_contrast=None), predictors.get(spec.name)
    if not spec.levels:
        return spec
    common = {OTHER_LEVELS, *map(str, predictor.values if predictor else ())}
    levels = enumerate(spec.levels)
    return replace(spec, levels=tuple(x if x in common else f"(rare level {k})" for k, x in levels))


def _tabulate_pieces(cohort: Cohort, settings: Settings) -> pd.DataFrame:
    """Each piece's state, its start and stop on the clock, and the state that it ends in."""
    stay = cohort.pieces["stay"].to_numpy()
    stays = cohort.stays[["state", "start", "next_state"]].iloc[stay].reset_index(drop=True)
    origin = stays["start"].to_numpy() * (settings.clock == "reset")
    return stays.assign(
        start=cohort.pieces["start"].to_numpy() - origin,
        stop=cohort.pieces["stop"].to_numpy() - origin,
        next_state=stays["next_state"].where(np.diff(stay, append=-1) != 0),
        stay=stay,
        patient=cohort.stays["patient"].cat.codes.to_numpy()[stay],
    )


def _convert_model(
    target: str,
    model: HazardModel | None,
    names: dict[int, str],
    exit_fraction: float,
    origin: float,
) -> TransitionHazard:
    """Key a fit's effects by the `names` of its variables; leave out those that are always 0."""
    if model is None:
        return TransitionHazard(target, np.zeros(1), {}, (), np.empty(0), exit_fraction)
    effects = {}
    for index, effect in zip(model.variable_indices.tolist(), model.effects, strict=True):
        missing = np.zeros_like(effect[:, :1]) + model.missing_effects.get(index, 0)
        if index in names and (effect.any() or missing.any()):
            effects[names[index]] = _select_draws(np.concatenate([effect, missing], axis=1))
    products = tuple(
        Product(
            tuple(names[index] for index in column.variables),
            tuple(curve.astype(np.float32) for curve in column.curves),
            _select_draws(column.coefficients),
        )
        for column in model.products
        if column.coefficients.any() and names.keys() >= set(column.variables)
    )
    period_starts = round_times(model.period_starts, origin)
    return TransitionHazard(target, period_starts, effects, products, np.empty(0), exit_fraction)


def _select_draws(draws: Floats) -> Floats:
    """The posterior mean, followed by `DRAW_COUNT` draws, along the last axis."""
    selected = draws[..., np.arange(DRAW_COUNT) * draws.shape[-1] // DRAW_COUNT]
    return np.concatenate([draws.mean(axis=-1, keepdims=True), selected], -1, dtype=np.float32)


def _find_follow_up_end(stop: Floats, knots: Floats, origin: float) -> float:
    """The last time of `stop`, coarsened within its interval of `knots`; 0 if there is none."""
    last_time = float(stop.max(initial=0))
    next_knot = float(knots[knots >= last_time].min(initial=knots[-1]))
    return min(coarsen_time(last_time, stop, origin), next_knot)


def _estimate_state_hazards(
    variables: pd.DataFrame,
    pieces: pd.DataFrame,
    hazards: list[TransitionHazard],
    imputer: Imputer | None,
    process: Process,
    origin: float,
    rng: np.random.Generator,
) -> StateHazards:
    """Estimate the baseline hazards of the transitions out of the state of these `pieces`."""
    rows: Ints = pieces.index.to_numpy()
    has_exit: Bools = pieces["next_state"].notna().to_numpy()
    start, stop = (
        round_up_times(pieces[end].to_numpy(), process.resolution) for end in ("start", "stop")
    )
    # A stay is at risk at the time 0 of its clock, and a stay of length zero at its own time.
    is_first = np.diff(pieces["stay"], prepend=-1) != 0
    start -= process.resolution * ((is_first & (start == 0)) | (has_exit & (start == stop)))
    strata = process.find_strata(variables[[process.strata] if process.strata else []].iloc[rows])
    exposure = Exposure(start, stop, has_exit, strata)
    period_starts = np.concatenate([hazard.period_starts for hazard in hazards])
    last_times = pd.Series(stop).groupby(pieces["patient"].to_numpy()).max().to_numpy()
    knots = choose_knots(stop[has_exit], last_times, process.resolution, period_starts, origin)

    names = set().union(*(hazard.variables for hazard in hazards))
    state = StateHazards(
        imputer=imputer,
        missing_fractions={
            n: round(variables[n].iloc[rows].isna().mean(), 3) for n in sorted(names)
        },
        knots=knots,
        median_stay=float(
            f"{(pieces['stop'] - pieces['start']).groupby(pieces['stay']).sum().median():.2g}"
        ),
        transitions=(),
        stratum_ends=tuple(
            _find_follow_up_end(stop[strata == stratum], knots, origin)
            for stratum in range(1, len(process.stratum_values) + 1)
        ),
    )
    draws = np.arange(DRAW_COUNT + 1)
    stratum_count = len(process.stratum_values) + 1
    estimators = [BaselineEstimator(exposure, knots, stratum_count, len(draws)) for _ in hazards]
    for first in range(0, len(rows), _CHUNK_ROWS):
        chunk = slice(first, first + _CHUNK_ROWS)
        design = state.build_design(variables.iloc[rows[chunk]])
        for hazard, estimator in zip(hazards, estimators, strict=True):
            ratio = compute_hazard_ratio(hazard.predict_log_ratio(design, draws))
            estimator.add_pieces(chunk, ratio, hazard.period_starts)
    transitions = []
    for hazard, estimator in zip(hazards, estimators, strict=True):
        event = (pieces["next_state"] == hazard.target).to_numpy()
        baseline = estimator.estimate_increments(event, rng).astype(np.float32)
        transitions.append(replace(hazard, baseline=baseline))
    return replace(state, transitions=tuple(transitions))
