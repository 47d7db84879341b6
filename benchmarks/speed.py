"""Seconds for each feature from Python, and for `msvi rank` from a CSV to every export."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import psutil
import pyreadstat

import msvi_core as msvi
from benchmarks.cohorts import simulate_upload
from benchmarks.tables import format_table, write_table
from msvi_core.methods.cox import cox_companion
from msvi_core.output.exports import EXPORTS, Analysis
from msvi_core.output.saved import SavedAnalysis, Upload

SIZES = {
    "3,000": (3000, 0),
    "30,000": (30_000, 0),
    "100,000": (100_000, 0),
    "1,000,000": (1_000_000, 0),
    "1,000 × 2,000": (1000, 1959),
    "1,000 × 20,000": (1000, 19_959),
}
TENFOLD_SIZES = {"3,000": "30,000", "100,000": "1,000,000", "1,000 × 2,000": "1,000 × 20,000"}
MIN_GROWTH_SECONDS = 0.5
"""A step that takes less at the larger size gets no ratio, which would be mostly noise."""
MAX_ROWS, MAX_COLUMNS = 30_000, 2100
"""Past these, only CSV, Parquet and the default learner, without validation, are timed."""
LEARNERS = [
    msvi.Settings(learner=learner, measure=measure)
    for measure in ("held_out", "published")
    for learner in ("boosting", "forest", "network")
]

Step = tuple[str, Callable[[], object]]


def measure_seconds(work: Callable[[], object]) -> float:
    """The median of three runs, or one run if it is long."""
    runs: list[float] = []
    while len(runs) < 3 and sum(runs) < 10:
        start = time.perf_counter()
        work()
        runs.append(time.perf_counter() - start)
    return median(runs)


def iterate_reading_steps(
    table: pd.DataFrame, directory: Path, includes_slow_steps: bool
) -> Iterator[Step]:
    """Each format but SAS, which no Python library writes."""
    writers = {"CSV": (".csv", table.to_csv), "Parquet": (".parquet", table.to_parquet)}
    if includes_slow_steps:
        writers["Excel"] = ".xlsx", table.to_excel
        writers["SPSS"] = ".sav", lambda path, index: pyreadstat.write_sav(table, path)
        writers["Stata"] = ".dta", lambda path, index: pyreadstat.write_dta(table, path)
    for name, (suffix, write) in writers.items():
        write(path := directory / f"cohort{suffix}", index=False)
        yield f"Read {name}", partial(msvi.read_table, path)


def iterate_layout_steps(cohort: msvi.Cohort) -> Iterator[Step]:
    """The same cohort as a table of stays and as a log."""
    stays = cohort.stays.join(cohort.variables)
    keys = {"id": "patient", "state": "state", "variables": list(cohort.variables)}
    mapping = msvi.Mapping(layout="stays", stop="stop", next_state="next_state", **keys)
    yield "Build from stays", partial(msvi.build_cohort, stays, mapping)
    last = stays.drop_duplicates("patient", keep="last")
    ends = last.assign(state=last["next_state"].fillna(last["state"]), start=last["stop"])
    mapping = msvi.Mapping(layout="events", time="start", final=cohort.final_states, **keys)
    yield "Build from events", partial(msvi.build_cohort, pd.concat([stays, ends]), mapping)


def iterate_feature_steps(
    file: Path, mapping: msvi.Mapping, includes_slow_steps: bool
) -> Iterator[Step]:
    """From a table to the files."""
    table = msvi.read_table(file)
    yield "Suggest a mapping", partial(msvi.suggest, table)
    yield "Build from patients", partial(msvi.build_cohort, table, mapping)
    cohort = msvi.build_cohort(table, mapping)
    yield from iterate_layout_steps(cohort)
    results: list[msvi.Result] = []
    yield "Adaptive (default)", lambda: results.append(msvi.analyse(cohort))
    for settings in LEARNERS if includes_slow_steps else []:
        yield settings.label, partial(msvi.analyse, cohort, settings)
    yield "Cox companion", partial(cox_companion, cohort, results[0])
    yield "State probabilities", partial(msvi.state_probabilities, cohort, range(60))
    yield from iterate_risk_steps(table, cohort, results[0], includes_slow_steps)
    saved = SavedAnalysis(file=Upload.open(file).saved(), mapping=mapping)
    analysis = Analysis(cohort, results[0], saved)
    for name, export in EXPORTS.items():
        export.render(analysis)  # Caches the Cox models and baseline table for all files.
        yield name, partial(export.render, analysis)


def iterate_risk_steps(
    table: pd.DataFrame, cohort: msvi.Cohort, result: msvi.Result, includes_slow_steps: bool
) -> Iterator[Step]:
    """From the ranking's fits to the outcome ranking, predictions and validation."""
    yield "Risk model, from the ranking", partial(msvi.fit_risk_model, cohort, result=result)
    model = msvi.fit_risk_model(cohort, result=result)
    yield "Outcome ranking", partial(msvi.rank_outcome, model, "Death", 28)
    yield "Predict 1,000 patients", partial(model.predict_state_probabilities, table[:1000], [28])
    if includes_slow_steps:
        yield "Cross-validation", partial(msvi.validate_risk_model, cohort, "Death", 28)


def measure_command(file: Path) -> dict[str, float]:
    """With no mapping given, in a process of its own."""
    program = Path(sys.executable).with_name("msvi")
    arguments: list[Path | str] = [program, "rank", file, "--out", file.parent / "out"]
    start = time.perf_counter()
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.Error):  # A process can end between the listing and the reading.
            family = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"msvi rank failed on {file}")
    seconds = time.perf_counter() - start
    return {"`msvi rank`": seconds, "Its peak memory with its workers, GB": peak_bytes / 1e9}


def measure_size(patients: int, extra_variables: int) -> dict[str, float]:
    """One column of the table."""
    table, mapping = simulate_upload(patients, extra_variables)
    includes_slow_steps = len(table) <= MAX_ROWS and table.shape[1] <= MAX_COLUMNS
    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "cohort.csv")
        timings = {
            step: measure_seconds(work)
            for step, work in iterate_reading_steps(table, file.parent, includes_slow_steps)
        }
        timings |= {
            step: measure_seconds(work)
            for step, work in iterate_feature_steps(file, mapping, includes_slow_steps)
        }
        return timings | measure_command(file)


def add_growth_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Insert, after each size that is ten times another, the ratio of the two columns."""
    table = table.copy()
    for small, large in TENFOLD_SIZES.items():
        if small in table and large in table:
            growth = (table[large] / table[small]).where(table[large] >= MIN_GROWTH_SECONDS)
            cells = growth.map("{:.1f}×".format, na_action="ignore")
            table.insert(list(table).index(large) + 1, "Growth", cells, allow_duplicates=True)
    return table


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("--no-write", action="store_true", help="Only print the table.")
    options = parser.parse_args()
    table = pd.DataFrame({size: measure_size(*SIZES[size]) for size in options.size or SIZES})
    table = add_growth_columns(table)
    if options.no_write:
        print(format_table(table, "{:.2f}", "Seconds"))
    else:
        write_table("speed", table, "{:.2f}", "Seconds")


if __name__ == "__main__":
    main()
