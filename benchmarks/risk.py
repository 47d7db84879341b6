"""The risk model's predictions against the true risks of simulated illness-death cohorts."""

import argparse
import warnings

import numpy as np
import pandas as pd

import msvi_core as msvi
from benchmarks.tables import format_table, write_table
from msvi_core.methods.arrays import Floats
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress
from msvi_core.study.simulator import Hazard, simulate_stays

HORIZON = 28
PATIENT_COUNT, NEW_PATIENT_COUNT = 2000, 400
CORRELATION, MISSING_FRACTION = 0.5, 0.4
VARIABLES = ["x1", "x2", "x3", "factor", "noise1", "noise2"]
HAZARDS = [
    Hazard("Ward", "ICU", 0.02, lambda x: 0.5 * x["x1"] + 0.7 * x["factor"]),
    Hazard("Ward", "Death", 0.008, lambda x: 0.8 * x["x1"] + 0.4 * x["x2"]),
    Hazard("Ward", "Home", 0.12, lambda x: -0.3 * x["x3"] - 0.2 * x["x1"]),
    Hazard("ICU", "Death", 0.04, lambda x: 0.4 * x["x2"]),
    Hazard("ICU", "Home", 0.07, lambda x: 0 * x["x2"]),
]
SCENARIOS = {
    "Exact times": (False, False),
    "Whole days": (True, False),
    "x1 40% missing": (False, True),
}


def simulate_variables(patient_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return normal variables, of which x1 and noise1 are correlated, and a yes/no factor."""
    table = pd.DataFrame(rng.standard_normal((patient_count, len(VARIABLES))), columns=VARIABLES)
    return table.assign(
        noise1=CORRELATION * table["x1"] + (1 - CORRELATION**2) ** 0.5 * table["noise1"],
        factor=(table["factor"] > 0.5) * 1,
    )


def compute_true_risk(table: pd.DataFrame) -> Floats:
    """Return each row's probability of death by the horizon, in closed form."""
    to_icu, ward_death, home, icu_death, icu_home = (
        hazard.rate * np.exp(np.asarray(hazard.effect(table))) for hazard in HAZARDS
    )
    ward, icu = to_icu + ward_death + home, icu_death + icu_home
    left_ward = -np.expm1(-ward * HORIZON)
    in_icu = to_icu * (np.exp(-icu * HORIZON) - np.exp(-ward * HORIZON)) / (ward - icu)
    return np.asarray(
        ward_death / ward * left_ward + icu_death / icu * (to_icu / ward * left_ward - in_icu)
    )


def measure_cohort(
    seed: int, is_rounded: bool, has_missing: bool, progress: Progress
) -> dict[str, float]:
    """Fit one cohort, and compare its predictions for new patients with their true risks."""
    rng = np.random.default_rng([seed, 13])
    variables = simulate_variables(PATIENT_COUNT, rng)
    stays = simulate_stays(variables, HAZARDS, "Ward", 90, rng)
    if is_rounded:
        stays[["start", "stop"]] = np.ceil(stays[["start", "stop"]])
    is_missing = rng.random(PATIENT_COUNT) < MISSING_FRACTION * has_missing
    stays["x1"] = stays["x1"].mask(is_missing[stays["patient"]])
    columns = {name: name for name in ("state", "start", "stop", "next_state")}
    mapping = msvi.Mapping(layout="stays", id="patient", variables=VARIABLES, **columns)
    model = msvi.fit_risk_model(msvi.build_cohort(stays, mapping))

    new = simulate_variables(NEW_PATIENT_COUNT, rng)
    true_risk = compute_true_risk(new)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Values out of range.
        complete, incomplete = (
            model.predict_state_probabilities(table, [HORIZON]).query("state == 'Death'")
            for table in (new, new.assign(x1=np.nan))
        )
    ranking = msvi.rank_outcome(model, "Death", HORIZON).set_index("variable")
    true_difference = np.mean(
        compute_true_risk(variables.assign(factor=1))
        - compute_true_risk(variables.assign(factor=0))
    )
    low, high = ranking.loc["factor", ["risk_difference_low", "risk_difference_high"]]
    return {
        "Mean absolute error, points": 100 * abs(complete["probability"] - true_risk).mean(),
        "Predicted/true": complete["probability"].mean() / true_risk.mean(),
        "Predicted/true without x1": incomplete["probability"].mean() / true_risk.mean(),
        "Coverage of risks": (
            (complete["low"] <= true_risk) & (true_risk <= complete["high"])
        ).mean(),
        "Coverage of a risk difference": float(low <= true_difference <= high),
        "Noise called clear": (ranking.loc[["noise1", "noise2"], "evidence"] == "clear").mean(),
    }


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=50, help="For each scenario.")
    parser.add_argument("--no-write", action="store_true", help="Only print the table.")
    options = parser.parse_args()
    means = {}
    for name, scenario in SCENARIOS.items():
        tasks = [(seed, *scenario) for seed in range(options.cohorts)]
        results = run_tasks(measure_cohort, tasks, estimated_seconds=len(tasks))
        means[name] = pd.DataFrame(results).mean()
    table, corner = pd.DataFrame(means), f"Mean of {options.cohorts} cohorts"
    if options.no_write:
        print(format_table(table, "{:.2f}", corner))
    else:
        write_table("risk", table, "{:.2f}", corner)


if __name__ == "__main__":
    main()
