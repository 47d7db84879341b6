"""A whole analysis beside R's bare fit of the same residuals. Needs R with gbm and ranger."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

import msvi_core as msvi
from benchmarks.cohorts import simulate_upload
from benchmarks.tables import format_table, write_table

REPETITION_COUNT = 3
MAX_REPEATED_PATIENTS = 10_000
COMPARISONS = [
    (msvi.Settings(), "gbm", 2943),
    (msvi.Settings(), "gbm", 100_000),
    (msvi.Settings(learner="boosting", measure="published"), "gbm", 2943),
    (msvi.Settings(learner="boosting"), "ranger", 2943),
    (msvi.Settings(learner="forest"), "ranger", 2943),
    (msvi.Settings(learner="network"), "ranger", 2943),
]


def measure_r_seconds(rscript: str, package: str, patient_count: int) -> float:
    """Return the seconds that R takes on one core, given the residuals and imputed variables."""
    cohort = msvi.build_cohort(*simulate_upload(patient_count))
    filled = cohort.variables.fillna(cohort.variables.mode().iloc[0])
    with tempfile.TemporaryDirectory() as directory:
        files = []
        for (origin, target), rows in msvi.risk_indices(cohort).groupby(["origin", "target"]):
            files.append(Path(directory, f"{origin}-{target}.csv"))
            table = filled[cohort.stays["state"] == origin]
            table.assign(martingale=rows["martingale"].to_numpy()).to_csv(files[-1], index=False)
        script = Path(__file__).with_name("peers.R")
        return float(subprocess.check_output([rscript, script, package, *files]))


def measure_msvi_seconds(settings: msvi.Settings, patient_count: int) -> tuple[float, float]:
    """Return the wall and processor seconds from the table to ranks, intervals and verdicts."""
    table, mapping = simulate_upload(patient_count)
    processor_start, wall_start = get_processor_seconds(), time.perf_counter()
    msvi.analyse(msvi.build_cohort(table, mapping), settings)
    return time.perf_counter() - wall_start, get_processor_seconds() - processor_start


def get_processor_seconds() -> float:
    """Return the processor time of this process and of its running workers."""
    process = psutil.Process()
    return sum(sum(p.cpu_times()[:2]) for p in (process, *process.children(recursive=True)))


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rscript", nargs="?", default="Rscript")
    parser.add_argument("--no-write", action="store_true", help="Only print the table.")
    options, rows = parser.parse_args(), {}
    for settings, package, patient_count in COMPARISONS:
        # Interleaved, so that a change in the machine's load affects both.
        runs = [
            (
                *measure_msvi_seconds(settings, patient_count),
                measure_r_seconds(options.rscript, package, patient_count),
            )
            for _ in range(REPETITION_COUNT if patient_count < MAX_REPEATED_PATIENTS else 1)
        ]
        wall_seconds, processor_seconds, r_seconds = pd.DataFrame(runs).median()
        rows[f"{settings.label}; {patient_count:,} patients; {package}"] = {
            "msvi, s": wall_seconds,
            "msvi, processor s": processor_seconds,
            "R, s": r_seconds,
            "Times faster": r_seconds / wall_seconds,
        }
    table, corner = pd.DataFrame(rows).T, "Method, size and peer"
    if options.no_write:
        print(format_table(table, "{:.2f}", corner))
    else:
        write_table("beside_r", table, "{:.2f}", corner)


if __name__ == "__main__":
    main()
