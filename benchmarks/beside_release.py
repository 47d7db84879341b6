"""This checkout beside an earlier one, on the same synthetic files. Each run is a new process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.cohorts import simulate_upload
from benchmarks.tables import format_table, write_table
from msvi_core.study.simulator import Hazard, simulate_stays

CHECKOUT = Path(__file__).parents[1]
MAX_REPETITIONS, MAX_REPEATED_SECONDS = 3, 60

# Both use only what every release has. The first prints the seconds from the table to the result.
_ANALYSE = """
import json, sys, time
import msvi_core as msvi
path, mapping, settings = sys.argv[1], *map(json.loads, sys.argv[2:])
table, analyse = msvi.read_table(path), msvi.analyse
start = time.perf_counter()
analyse(msvi.build_cohort(table, msvi.Mapping.from_dict(mapping)), msvi.Settings(**settings))
print(time.perf_counter() - start)
"""
_COMMAND = "import sys; from msvi_core.cli import main; sys.exit(main())"

Upload = tuple[pd.DataFrame, dict[str, object]]


class Case(NamedTuple):
    """A file with its mapping, and the settings of `analyse` as JSON; None runs `msvi rank`."""

    simulate: Callable[[], Upload]
    settings: str | None = "{}"


def simulate_example(patient_count: int) -> Upload:
    """Return a cohort made like the example."""
    table, mapping = simulate_upload(patient_count)
    return table, mapping.to_dict()


def simulate_correlated(patient_count: int = 5000, variable_count: int = 95) -> Upload:
    """Return five transitions, with every pair of variables correlated at 0.8."""
    rng = np.random.default_rng(0)
    values = 0.8**0.5 * rng.standard_normal((patient_count, 1))
    values = values + 0.2**0.5 * rng.standard_normal((patient_count, variable_count))
    rates = {("Ward", "ICU"): 0.03, ("Ward", "Death"): 0.02, ("Ward", "Home"): 0.1}
    return _simulate_stays(values, rates | {("ICU", "Death"): 0.04, ("ICU", "Home"): 0.06}, rng)


def simulate_many_states(patient_count: int = 3000, variable_count: int = 20) -> Upload:
    """Return 24 units and discharge, with about half of the transitions too rare to rank."""
    rng, units = np.random.default_rng(0), ["Ward", *(f"Unit {k}" for k in range(23))]
    rates = {move: 0.01 * rng.lognormal(0, 0.8) for move in permutations(units, 2)}
    rates |= {(unit, "Home"): 0.1 for unit in units}
    return _simulate_stays(rng.standard_normal((patient_count, variable_count)), rates, rng)


def _simulate_stays(
    values: np.ndarray, rates: dict[tuple[str, str], float], rng: np.random.Generator
) -> Upload:
    """Give each transition an effect of three random variables."""
    variables = pd.DataFrame(values.round(3)).add_prefix("x")

    def compute_effect(names: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(rows[names].to_numpy() @ [0.4, -0.3, 0.2])

    hazards = [
        Hazard(*move, rate, partial(compute_effect, rng.choice(variables.columns, 3, False)))
        for move, rate in rates.items()
    ]
    mapping: dict[str, object] = {key: key for key in ("state", "start", "stop", "next_state")}
    mapping |= {"layout": "stays", "id": "patient", "variables": list(variables)}
    return simulate_stays(variables, hazards, "Ward", 90, rng), mapping


CASES = {
    "`msvi rank`, 6,000 patients": Case(partial(simulate_example, 6000), None),
    "95 variables correlated at 0.8": Case(simulate_correlated),
    "25 states": Case(simulate_many_states),
    "Held-out forest, 100,000 patients": Case(
        partial(simulate_example, 100_000), '{"learner": "forest"}'
    ),
    "Published forest, 100,000 patients": Case(
        partial(simulate_example, 100_000), '{"learner": "forest", "measure": "published"}'
    ),
}


def measure_seconds(checkout: Path, path: Path, mapping: str, settings: str | None) -> float:
    """Return the wall time of one run with the code in `checkout`."""
    arguments = [_ANALYSE, str(path), mapping, str(settings)]
    if settings is None:
        arguments = [_COMMAND, "rank", str(path), "--out", str(path.with_name(checkout.name))]
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", *arguments],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stderr=subprocess.DEVNULL if settings is None else None,
    )
    return time.perf_counter() - start if settings is None else float(output)


def measure_case(case: Case, baseline: Path) -> dict[str, float]:
    """Run both checkouts in turn, so that a change in the machine's load affects both."""
    table, mapping = case.simulate()
    runs: list[list[float]] = []
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "cohort.csv"), index=False)
        arguments = path, json.dumps(mapping), case.settings
        while len(runs) < MAX_REPETITIONS and np.sum(runs) < MAX_REPEATED_SECONDS:
            runs.append([measure_seconds(code, *arguments) for code in (CHECKOUT, baseline)])
    seconds, baseline_seconds = np.median(runs, axis=0)
    return {
        "This version, s": seconds,
        "Baseline, s": baseline_seconds,
        "Ratio": seconds / baseline_seconds,
    }


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="A checkout of the version to compare with.")
    parser.add_argument("--only", default="", help="Print only the cases whose names hold this.")
    options = parser.parse_args()
    cases = {name: case for name, case in CASES.items() if options.only in name}
    table = pd.DataFrame(
        {name: measure_case(case, options.baseline.resolve()) for name, case in cases.items()}
    ).T
    if options.only:
        print(format_table(table, "{:.2f}"))
    else:
        write_table("beside_release", table, "{:.2f}")


if __name__ == "__main__":
    main()
