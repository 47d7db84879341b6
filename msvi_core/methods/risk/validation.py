"""Held-out predictions against observed outcomes: the tables of a validation."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.arrays import Bools, Floats, Ints
from msvi_core.methods.disclosure import MIN_PATIENT_COUNT, find_suppressed_cells
from msvi_core.methods.risk import metrics
from msvi_core.methods.risk.cohort_summary import FollowUpStart
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.survival.stay_indices import find_first_and_last_stays

ALL_PATIENTS = "All patients"
METRICS = {
    "auc": metrics.estimate_auc,
    "brier": metrics.estimate_brier_score,
    "slope": metrics.estimate_calibration_slope,
    "observed_expected": metrics.estimate_observed_expected,
}

ValidationDesign = Literal["cross_validation", "held_out_groups", "external"]


@dataclass(frozen=True, eq=False)
class RiskValidation:
    """The performance of a risk model on patients that it was not fitted to. Aggregates only.

    Attributes
    ----------
    outcome : Outcome
    time_unit : str
    follow_up_start : FollowUpStart
        The start of the validated cohort's follow-up, from which the horizon counts.
    design : {"cross_validation", "held_out_groups", "external"}
    metrics : pandas.DataFrame
        A first row for all patients, then one per group: group, patients, events, censored (before
        the horizon), observed and expected (risks), null_brier (of predicting `observed` for all),
        and auc, brier, slope and observed_expected, each with _low and _high (95%). With a score,
        also score_patients, score_auc and auc_difference (model minus score), on those patients.
        A group with one to four patients, events or non-events has no figures, nor has a second
        group where subtraction from the first row would reveal them.
    calibration : pandas.DataFrame
        One row per quantile bin of predicted risk: patients, predicted, observed, low, high.
    by, score : str or None
        The variable that defines the groups, and the existing score.
    fold_count : int
        The number of fits; 0 in an external validation.
    excluded_count : int
        Patients who start in the outcome's state, or in one that the fit has not seen.
    """

    outcome: Outcome
    time_unit: str
    follow_up_start: FollowUpStart
    design: ValidationDesign
    metrics: pd.DataFrame
    calibration: pd.DataFrame
    by: str | None = None
    score: str | None = None
    fold_count: int = 0
    excluded_count: int = 0


class ObservedOutcomes(NamedTuple):
    """One entry per patient, in the order of `Cohort.stays`."""

    event: Bools
    """Whether the patient entered the state by the horizon."""
    time: Floats
    """From the patient's start until entering the state, or else until the end of follow-up."""
    is_censored: Bools
    is_at_risk: Bools


def observe_outcome(cohort: Cohort, outcome: Outcome) -> ObservedOutcomes:
    """Return each patient's outcome. Another final state competes with it, and does not censor."""
    first, last = find_first_and_last_stays(cohort)
    stays = cohort.stays
    stop = stays["stop"].to_numpy(float)
    entries = np.where(stays["next_state"] == outcome.state, stop, np.inf)
    first_entry = np.minimum.reduceat(entries, first)
    has_entered = np.isfinite(first_entry)
    time = np.minimum(first_entry, stop[last]) - stays["start"].to_numpy(float)[first]
    time[np.isclose(time, outcome.horizon, rtol=1e-9, atol=0)] = outcome.horizon
    is_final = stays["next_state"].iloc[last].isin(cohort.final_states).to_numpy()
    return ObservedOutcomes(
        event=has_entered & (time <= outcome.horizon),
        time=time,
        is_censored=~has_entered & ~is_final,
        is_at_risk=(stays["state"].iloc[first] != outcome.state).to_numpy(),
    )


def tabulate_validation(
    risk: Floats,
    observed: ObservedOutcomes,
    horizon: float,
    groups: pd.Categorical | None,
    score: Floats | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `RiskValidation.metrics` and `.calibration` of the patients with a finite `risk`.

    Censoring is estimated within each group, since later periods have shorter follow-up. A group
    in which nobody is followed to the horizon has no metrics of its own.
    """
    included = np.flatnonzero(np.isfinite(risk))
    rows_by_group = {}
    if groups is not None:
        indices = pd.Series(included).groupby(groups[included], observed=True).indices
        rows_by_group = {str(level): included[rows] for level, rows in indices.items()}

    def compute_weights(rows: Ints) -> Floats:
        time, is_censored = observed.time[rows], observed.is_censored[rows]
        weights = metrics.compute_censoring_weights(time, is_censored, horizon)
        return weights if np.isclose(weights.sum(), len(rows)) else np.zeros(len(rows))

    weight = np.zeros(len(risk))
    for rows in rows_by_group.values():
        weight[rows] = compute_weights(rows)
    group_weight = weight.copy()
    if not np.isclose(weight.sum(), len(included)):
        weight[included] = compute_weights(included)

    def measure_rows(rows: Ints, weight: Floats) -> dict[str, float]:
        arrays = risk[rows], observed.event[rows], weight[rows]
        is_lost = observed.is_censored[rows] & (observed.time[rows] < horizon)
        counts = {"patients": len(rows), "events": arrays[1].sum(), "censored": is_lost.sum()}
        return counts | _measure_performance(*arrays, None if score is None else score[rows])

    table = [{"group": ALL_PATIENTS} | measure_rows(included, weight)]
    table += [{"group": g} | measure_rows(rows, group_weight) for g, rows in rows_by_group.items()]
    arrays = risk[included], observed.event[included], weight[included]
    return _suppress_groups(pd.DataFrame(table)), metrics.tabulate_calibration(*arrays)


def _suppress_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Blank the groups' figures that disclose a small count, directly or by subtraction."""
    groups = table.iloc[1:]
    patients = groups["patients"].to_numpy()
    is_hidden = _find_hidden_groups(groups["events"].to_numpy(), patients)
    masks = dict.fromkeys(table.loc[:, "events":], is_hidden)
    masks["patients"] = is_hidden & (patients < MIN_PATIENT_COUNT).any()
    for name in table.columns.intersection(["censored", "score_patients"]):
        masks[name] = _find_hidden_groups(groups[name].to_numpy(), patients, is_hidden)
    return table.assign(**{n: table[n].mask(np.append(False, mask)) for n, mask in masks.items()})


def _find_hidden_groups(counts: Ints, totals: Ints, is_hidden: Bools | bool = False) -> Bools:
    """Hide a group if its count or the rest of its total is small, and never one group alone."""
    cells = np.stack([counts, totals - counts])
    is_small = ((cells > 0) & (cells < MIN_PATIENT_COUNT)).any(axis=0) | is_hidden
    # A group with an empty cell is a poor complement, since it adds nothing to that cell's sum.
    for sizes in (totals * cells.all(axis=0), totals):
        hidden: Bools = find_suppressed_cells(np.where(is_small, 1, sizes)[None])[0]
        if hidden.sum() != 1:
            break
    return hidden


def _measure_performance(
    risk: Floats, event: Bools, weight: Floats, score: Floats | None
) -> dict[str, float]:
    observed = float(np.average(event, weights=weight)) if weight.any() else np.nan
    row = {"observed": observed, "expected": risk.mean(), "null_brier": observed * (1 - observed)}
    estimates = {name: estimate(risk, event, weight) for name, estimate in METRICS.items()}
    if score is not None:
        has_score = np.isfinite(score)
        row["score_patients"] = has_score.sum()
        risk, score = risk[has_score], score[has_score]
        event, weight = event[has_score], weight[has_score]
        estimates["score_auc"] = metrics.estimate_auc(score, event, weight)
        estimates["auc_difference"] = metrics.estimate_auc_difference(risk, score, event, weight)
    for name, estimate in estimates.items():
        row |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return row
