"""Time and peak memory from three files to a cohort: python -m benchmarks.measurements [N ...]

Each size N is a number of admissions, with 100 laboratory rows each, and runs in its own process.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import msvi_core as msvi
from benchmarks.tables import write_table
from msvi_core.samples import SAMPLES
from msvi_core.study.synthetic_extract import simulate_extract

TESTS = [f"test_{number:02}" for number in range(20)]
PANELS_PER_ADMISSION = 5


def write_extract(directory: Path, admission_count: int) -> list[Path]:
    """Write the sample's transfers and admissions, with panels of `TESTS` at random times."""
    tables, rng = simulate_extract(admission_count), np.random.default_rng(0)
    spans = tables["transfers"].groupby("admission_id").agg({"in_time": "min", "out_time": "max"})
    panels = spans.loc[spans.index.repeat(PANELS_PER_ADMISSION)]
    lengths = panels["out_time"] - panels["in_time"]
    times = panels["in_time"] + lengths * rng.uniform(-0.3, 1, len(panels))
    rows = rng.permutation(len(panels) * len(TESTS))
    panel, test = np.divmod(rows, len(TESTS))
    labs = {
        "admission_id": pa.array(panels.index).take(panel),
        "result_time": times.to_numpy().astype("datetime64[s]")[panel],
        "test": pa.array(TESTS).take(test),
        "value": rng.lognormal(size=len(rows)).round(2),
    }
    paths = [directory / f"{name}.csv" for name in tables]
    tables["transfers"].to_csv(paths[0], index=False)
    tables["admissions"].to_csv(paths[1], index=False)
    pyarrow.csv.write_csv(pa.table(labs), paths[2], pyarrow.csv.WriteOptions(quoting_style="none"))
    return paths


def measure_steps(paths: list[Path]) -> dict[str, float]:
    """Return the processor seconds of each step, and the process's peak memory in GB."""
    start = time.process_time()
    table = msvi.read_tables(paths)
    results = {"read_tables (s)": time.process_time() - start}
    for timing in ("entry", "changing"):
        mapping = SAMPLES["extract"].mapping.replace(variables=TESTS, measurement_timing=timing)
        start = time.process_time()
        msvi.build_cohort(table, mapping)
        results[f"build_cohort, {timing} (s)"] = time.process_time() - start
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
    return results | {"peak (GB)": peak_bytes / 1e9}


def main() -> None:
    """Write one row per number of admissions."""
    rows = {}
    for admission_count in map(int, sys.argv[1:] or ["10000", "100000"]):
        pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as directory, pool:
            paths = pool.submit(write_extract, Path(directory), admission_count).result()
            rows[f"{admission_count:,}"] = pool.submit(measure_steps, paths).result()
    write_table("measurements", pd.DataFrame(rows).T, "{:.2f}", "Admissions")


if __name__ == "__main__":
    main()
