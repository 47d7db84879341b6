"""Coverage of the default Cox table's 95% intervals: python -m benchmarks.cox_coverage

The table lists the variables that the same data made clear, so selection is part of the test.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import NDArray

import msvi_core as msvi
from benchmarks.tables import format_table, write_table
from msvi_core.study.simulator import Hazard, simulate_stays

VARIABLE_COUNT = 20
FOLLOW_UP_DAYS = 28

Effect = Callable[[NDArray[np.float64]], NDArray[np.float64]]

LINEAR_EFFECTS: dict[str, Effect] = {
    "v0": lambda x: 0.55 * x,
    "v4": lambda x: -0.4 * x,
    "v8": lambda x: 0.3 * x,
    "v12": lambda x: 0.2 * x,
    "v13": lambda x: -0.1 * x,
    "v16": lambda x: 0.6 * x,
}
STRONG_EFFECTS: dict[str, Effect] = LINEAR_EFFECTS | {"v0": lambda x: x, "v4": lambda x: -0.7 * x}
CURVED_EFFECTS: dict[str, Effect] = LINEAR_EFFECTS | {
    "v0": lambda x: 0.3 * x**2,
    "v4": lambda x: 0.7 * np.maximum(x, 0),
    "v8": lambda x: 0.5 * np.tanh(2 * x),
}


@dataclass(frozen=True)
class Scenario:
    """Death competing with discharge. Variables are correlated in fours; the last four are 0/1."""

    effects: dict[str, Effect] = field(default_factory=lambda: LINEAR_EFFECTS)
    patient_count: int = 1500
    correlation: float = 0.3
    missing_rate: float = 0.0
    daily_rate: float = 0.03
    whole_days: bool = False

    def simulate_cohort(self, seed: int) -> msvi.Cohort:
        """Return one cohort drawn from the scenario."""
        rng = np.random.default_rng(seed)
        shared = rng.standard_normal((self.patient_count, VARIABLE_COUNT // 4)).repeat(4, axis=1)
        unique = rng.standard_normal(shared.shape)
        values = self.correlation**0.5 * shared + (1 - self.correlation) ** 0.5 * unique
        values[:, -4:] = values[:, -4:] > 0.7
        table = pd.DataFrame(values).add_prefix("v")

        def compute_log_hazard(rows: pd.DataFrame) -> NDArray[np.float64]:
            terms = [effect(rows[name].to_numpy()) for name, effect in self.effects.items()]
            return np.asarray(np.sum(terms, axis=0))

        hazards = [
            Hazard("Ward", "Death", self.daily_rate, compute_log_hazard),
            Hazard("Ward", "Discharge", 2 * self.daily_rate, lambda rows: 0.0),
        ]
        stays = simulate_stays(table, hazards, "Ward", FOLLOW_UP_DAYS, rng)
        if self.whole_days:
            stays["stop"] = np.ceil(stays["stop"])
        names = list(table.columns)
        stays[names] = table.mask(rng.random(table.shape) < self.missing_rate)
        columns = {key: key for key in ("state", "start", "stop", "next_state")}
        keys = {"id": "patient", "variables": names, "transitions": [("Ward", "Death")]}
        return msvi.build_cohort(
            stays, msvi.Mapping.from_dict({"layout": "stays"} | keys | columns)
        )


SCENARIOS = {
    "Linear effects": Scenario(),
    "400 patients": Scenario(patient_count=400),
    "Correlations of 0.8": Scenario(correlation=0.8),
    "Curved effects": Scenario(CURVED_EFFECTS),
    "25% of each variable missing": Scenario(correlation=0.5, missing_rate=0.25),
    "Strong effects, 30% missing": Scenario(STRONG_EFFECTS, 3000, 0.5, missing_rate=0.3),
    "Short stays in whole days": Scenario(daily_rate=0.08, whole_days=True),
}


def measure_coverage(scenario: Scenario, seed: int) -> list[bool]:
    """Return, for each interval in one cohort's default table, whether it holds the true ratio."""
    is_covered = []
    for row in msvi.estimate_hazard_ratios(scenario.simulate_cohort(seed)).itertuples():
        values = np.array([1.0, 0.0] if row.level else [row.value, row.reference_value])
        log_hazards = scenario.effects.get(row.variable, np.zeros_like)(values)
        is_covered.append(bool(row.low <= np.exp(log_hazards[0] - log_hazards[1]) <= row.high))
    return is_covered


def main() -> None:
    """Run every scenario, and write the table unless the seeds are changed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FIRST", "COUNT"))
    chosen_seeds = parser.parse_args().seeds
    first_seed, seed_count = chosen_seeds or (0, 60)
    outcomes = {
        name: np.concatenate(
            Parallel(-1)(
                delayed(measure_coverage)(scenario, first_seed + index)
                for index in range(seed_count)
            )
        )
        for name, scenario in SCENARIOS.items()
    }
    outcomes["All"] = np.concatenate(list(outcomes.values()))
    rows = {name: (f"{len(hits):,}", float(hits.mean())) for name, hits in outcomes.items()}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["Intervals", "Coverage"])
    if chosen_seeds:
        print(format_table(table, "{:.1%}", "Scenario"))
    else:
        write_table("cox_coverage", table, "{:.1%}", "Scenario")


if __name__ == "__main__":
    main()
