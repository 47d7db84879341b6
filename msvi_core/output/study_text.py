"""The text of the simulation study and the power analysis."""

import pandas as pd

from msvi_core.data.cohort import Transition
from msvi_core.output.formatting import describe_provenance
from msvi_core.settings import CHOICES, Settings
from msvi_core.study import METHODS, Design
from msvi_core.study.loss import compare_with_best_method
from msvi_core.text import format_count, format_list

ADEQUATE_POWER = 0.8


def describe_design(design: Design) -> str:
    """Return one line that says which cohorts a study simulated."""
    effects = "nonlinear" if design.nonlinear else "linear"
    return (
        f"Synthetic cohorts of {design.patients:,} patients and {design.variables} variables;"
        f" {effects} effects{' with an interaction' * design.interacting}; follow-up of up to"
        f" {design.follow_up:g} months; importance"
        f" {CHOICES['measure'][design.measure].label.lower()}; seed {design.seed}."
    )


def conclude_study(losses: pd.DataFrame) -> str:
    """Return which method ranked best in the `losses` of `run_study`, and which came close."""
    comparison = compare_with_best_method(losses)
    labels = [f"“{METHODS[key].label}”" for key in comparison["method"]]
    best = f"a mean loss of {comparison['loss'].iloc[0]:.2f} over the three transitions"
    if len(labels) == 1:
        return f"{labels[0]} has {best}; 0 is a perfect order."
    sentence = f"{labels[0]} ranks best in this design, with {best}."
    if losses["replicate"].nunique() < 2:
        return f"{sentence} One replicate cannot show whether that is chance."
    tied = [label for label, worse in zip(labels, comparison["is_worse"], strict=True) if not worse]
    if len(tied) == 1:
        return f"{sentence} Every other method is worse by more than two Monte Carlo errors."
    return f"{sentence} Within two Monte Carlo errors of it: {format_list(tied[1:], 4)}."


def describe_power_design(power: pd.DataFrame, settings: Settings) -> str:
    """Return one line with the injected effect and the method, for a table of `power`."""
    first = power.loc[power["replicates"].idxmax()]
    variable = first["variable"] or "each variable in turn"
    contrast = f" ({first['contrast']})" if first["contrast"] else ""
    return (
        f"Hazard ratio {first['hazard_ratio']:g} for {variable}{contrast};"
        f" {format_count(first['replicates'], 'replicate')}."
        f" {describe_provenance(settings.replace(clock='reset'))}"
    )


def conclude_power(power: pd.DataFrame) -> str:
    """Return in which transitions the injected effect was found often enough."""
    estimated = power.dropna(subset="power")
    if estimated.empty:
        return "The chosen variable does not vary in any state, so power cannot be estimated."
    names = pd.Series(list(map(Transition, estimated["origin"], estimated["target"])), dtype=object)
    is_adequate = estimated["power"].to_numpy() >= ADEQUATE_POWER
    opening = (
        f"A hazard ratio of {power['hazard_ratio'].iloc[0]:g} was shown as clear at least four"
        " times in five for"
    )
    if is_adequate.all():
        return f"{opening} every transition."
    warning = "no evidence does not rule out an effect of that size."
    if not is_adequate.any():
        return f"{opening} no transition. In this cohort, {warning}"
    return (
        f"{opening} {format_list(names[is_adequate])}. For {format_list(names[~is_adequate])},"
        f" {warning}"
    )


def tabulate_power(power: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `power` with headings and text for readers."""
    return pd.DataFrame(
        {
            "Transition": str(Transition(row.origin, row.target)),
            "Stays at risk": row.at_risk,
            "Events": row.events,
            "Shown as clear (95% interval)": row.note
            or f"{row.power:.0%} ({row.low:.0%} to {row.high:.0%})",
            "Replicates": row.replicates,
            "Contrast": row.contrast,
        }
        for row in power.itertuples()
    )
