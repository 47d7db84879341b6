"""The dashboard in Chromium, on synthetic cohorts. Writes its tables into docs/benchmarks.md."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from statistics import median

import pandas as pd
import psutil
from playwright.sync_api import Browser

import msvi_core as msvi
from benchmarks.cohorts import simulate_upload
from benchmarks.tables import format_table, write_table
from tests.browser.driver import APP, PROBED_APP, Server, Visitor, launch_chromium, start_server

REPEAT_COUNT = 5
VISITOR_COUNT = 5
SIZES = ((3_000, 41), (100_000, 41), (1_000, 2_000))
PAGES = ("Data", "States", "Pathways", "Robustness", "Report", "Ranking")

Tables = dict[str, tuple[pd.DataFrame, str]]
"""Each table, with its number format, by its name in docs/benchmarks.md."""

# In the page, so that the time of the driver's own messages does not count.
_RECORD_PAINTS = """
window.painted = {};
new MutationObserver(() => {
  for (const part of ["h1", "input[type=file]"])
    if (document.querySelector(part)) window.painted[part] ??= performance.now();
}).observe(document, { childList: true, subtree: true });
"""
_RECORD_REDRAW = """() => {
  const read = () => JSON.stringify(document.querySelector(".js-plotly-plot").data.at(-1).y);
  const before = read();
  window.redrawn = new Promise((done) => document.addEventListener("keydown", ({ timeStamp }) => {
    const check = () => requestAnimationFrame(
      read() === before ? check : () => done(performance.now() - timeStamp));
    check();
  }, { once: true, capture: true }));
}"""


def measure_first_paint(browser: Browser, directory: Path) -> Tables:
    """Time the first visit to a server that has just started, with an empty browser cache."""
    empty_app = directory / "empty.py"
    empty_app.write_text("import streamlit as st\n\nst.title('Empty')\n")
    runs = []
    for _ in range(REPEAT_COUNT):
        for name, app in (("Empty Streamlit app", empty_app), ("msvi", APP)):
            start_time = time.perf_counter()
            with start_server(app) as server:
                startup_seconds = time.perf_counter() - start_time
                visitor = Visitor(browser, server.url)
                visitor.page.add_init_script(_RECORD_PAINTS)
                last_part = "input[type=file]" if app == APP else "h1"
                visitor.page.goto(server.url)
                visitor.page.wait_for_function("part => window.painted[part]", arg=last_part)
                painted = visitor.page.evaluate("window.painted")
                visitor.context.close()
            runs.append((name, startup_seconds, painted["h1"] / 1000, painted[last_part] / 1000))
    columns = ["app", "Server starts", "First paint", "Every control is shown"]
    table = pd.DataFrame(runs, columns=columns).groupby("app").median().T
    table["Ratio"] = table["msvi"] / table["Empty Streamlit app"]
    return {"browser-first-paint": (table, "{:.2f}")}


def measure_sizes(browser: Browser, directory: Path) -> Tables:
    """Time each step once, and then navigation, which must not depend on the cohort's size."""
    columns = {}
    for patient_count, variable_count in SIZES:
        path = _write_cohort(directory, patient_count, variable_count)
        with start_server(PROBED_APP) as server:
            visitor = Visitor(browser, server.url).visit_path()
            values = _measure_first_steps(visitor, path)
            job_count = sum(server.read_probe()["job_counts"].values())
            values |= _measure_navigation(visitor)
            job_count = sum(server.read_probe()["job_counts"].values()) - job_count
            counts = {
                "Files reread or models refitted by those changes": str(job_count),
                "Memory of the server and its workers, MB": f"{_get_megabytes(server):,.0f}",
            }
            columns[f"{patient_count:,} × {variable_count:,}"] = values | counts
            visitor.context.close()
    return {"browser-sizes": (pd.DataFrame(columns), "{:.2f}")}


def measure_visitors(browser: Browser, directory: Path, baseline: Path | None = None) -> Tables:
    """Time visitors who rank at once, also in the checkout `baseline` if one is given."""
    paths = [_write_cohort(directory, 3_000, 41, seed) for seed in range(VISITOR_COUNT)]
    apps = {"This version": APP} | ({"Baseline": baseline / "app.py"} if baseline else {})
    columns = {}
    for name, app in apps.items():
        with start_server(app, PYTHONPATH=str(app.parent)) as server:
            visitors = [Visitor(browser, server.url).visit_path() for _ in paths]
            for visitor, path in zip(visitors, paths, strict=True):
                visitor.upload_files(path)
                visitor.open_page("States")
            cpu_seconds = _get_cpu_seconds(server)
            seconds = _measure_action(partial(_rank_together, visitors))
            values: dict[str, object] = {
                f"Seconds until {VISITOR_COUNT} visitors have their rankings": seconds,
                "Processor seconds of the server and its workers": _get_cpu_seconds(server)
                - cpu_seconds,
            }
            if app == APP:
                match_count = sum(map(_is_same_as_alone, visitors, paths))
                values["Visitors with exactly the result that they get alone"] = str(match_count)
            columns[name] = pd.Series(values)
            for visitor in visitors:
                visitor.context.close()
    return {
        "browser-visitors": (pd.DataFrame(columns).reindex(columns["This version"].index), "{:.1f}")
    }


def measure_memory(browser: Browser, directory: Path) -> Tables:
    """Follow the memory while visitors in turn rank a cohort and then forget their data."""
    rows = {}
    with start_server(PROBED_APP) as server:
        for number, patient_count in enumerate((3_000, 100_000, 100_000), 1):
            visitor = Visitor(browser, server.url).visit_path()
            visitor.rank_files(_write_cohort(directory, patient_count, 41, number))
            row = {"With the ranking, MB": _get_megabytes(server)}
            visitor.click_button("Your data")
            visitor.click_button("Forget my data now")
            time.sleep(6)  # until the replacement workers have finished their imports
            assert server.read_probe()["data_object_count"] == 0
            row["After forgetting, MB"] = _get_megabytes(server)
            rows[f"Visitor {number}: {patient_count:,} patients"] = row
            visitor.context.close()
    return {"browser-memory": (pd.DataFrame(rows).T, "{:,.0f}")}


def _write_cohort(directory: Path, patient_count: int, variable_count: int, seed: int = 1) -> Path:
    path = directory / f"synthetic_{patient_count}_{variable_count}_{seed}.csv"
    table, _ = simulate_upload(patient_count, variable_count - 41, seed)
    table.to_csv(path, index=False)
    return path


def _measure_action(action: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def _measure_first_steps(visitor: Visitor, path: Path) -> dict[str, object]:
    steps: dict[str, Callable[[], object]] = {
        "Upload and preview": partial(visitor.upload_files, path),
        "Suggest the mapping and build the cohort": partial(visitor.open_page, "States"),
        "Rank": partial(visitor.click_button, "Confirm and rank"),
        "Reload the page": visitor.reload_page,
        "Open a variable": partial(visitor.select_option, "Open a variable", "age"),
        "Close it": visitor.close_dialog,
        "Overview": partial(visitor.click_button, "Overview and findings"),
        "Cox models": partial(visitor.click_button, "Cox hazard ratios"),
        "Risk page": partial(visitor.open_page, "Risk"),
        "State probabilities": partial(visitor.open_page, "Pathways"),
        "Report page": partial(visitor.open_page, "Report"),
        "Download the report": partial(visitor.download_file, "Report"),
        "Download the workbook": partial(visitor.download_file, "Workbook"),
    }
    seconds: dict[str, object] = {name: _measure_action(step) for name, step in steps.items()}
    seconds["Change a patient, until the course is redrawn (median)"] = _measure_patient_redraw(
        visitor
    )
    visitor.open_page("Ranking")
    visitor.click_button("Each transition")
    return seconds


def _measure_patient_redraw(visitor: Visitor) -> float:
    """Return the median seconds from entering another age until the predicted course changes."""
    visitor.open_page("Risk")
    visitor.click_button("Patient")
    field, seconds = visitor.page.locator('input[aria-label*="age"]'), []
    for repeat in range(REPEAT_COUNT):
        field.fill(str(41 + 7 * repeat))
        visitor.page.evaluate(_RECORD_REDRAW)
        field.press("Enter")
        seconds.append(visitor.page.evaluate("window.redrawn") / 1000)
        visitor.wait_until_idle()
    return float(median(seconds))


def _measure_navigation(visitor: Visitor) -> dict[str, object]:
    """Return the median seconds of each kind of change."""
    seconds = defaultdict(list)
    for repeat in range(REPEAT_COUNT):
        transition = ("ICU → Death", "Ward → ICU")[repeat % 2]
        steps = [("Change page", partial(visitor.open_page, title)) for title in PAGES] + [
            ("Change Variables shown", partial(visitor.fill_input, "Variables shown", 20 + repeat)),
            ("Change transition", partial(visitor.click_button, transition)),
        ]
        for name, step in steps:
            seconds[name].append(_measure_action(step))
    return {f"{name} (median)": median(values) for name, values in seconds.items()}


def _rank_together(visitors: list[Visitor]) -> None:
    for visitor in visitors:
        visitor.click_button("Confirm and rank", wait=False)
    for visitor in visitors:
        visitor.expect_text("the variables that matter most")


def _is_same_as_alone(visitor: Visitor, path: Path) -> bool:
    table = msvi.read_table(path)
    expected = msvi.analyse(msvi.build_cohort(table, msvi.suggest_mapping(table))).importance
    actual = pd.read_csv(BytesIO(visitor.download_file("CSV")), float_precision="round_trip")
    return all(list(actual[name]) == list(expected[name]) for name in ("variable", "importance"))


def _list_processes(server: Server) -> list[psutil.Process]:
    process = psutil.Process(server.process.pid)
    return [process, *process.children(recursive=True)]


def _get_cpu_seconds(server: Server) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in _list_processes(server)))


def _get_megabytes(server: Server) -> float:
    return float(sum(process.memory_info().rss for process in _list_processes(server)) / 1e6)


def main() -> None:
    """Run the parts that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("first-paint", "sizes", "visitors", "memory"))
    parser.add_argument("--baseline", type=Path, help="A checkout to compare visitors' time with.")
    parser.add_argument("--no-write", action="store_true", help="Only print the tables.")
    options = parser.parse_args()
    parts: dict[str, Callable[[Browser, Path], Tables]] = {
        "first-paint": measure_first_paint,
        "sizes": measure_sizes,
        "visitors": partial(
            measure_visitors, baseline=options.baseline and options.baseline.resolve()
        ),
        "memory": measure_memory,
    }
    with launch_chromium() as browser, tempfile.TemporaryDirectory() as directory:
        for part in [options.only] if options.only else parts:
            for name, (table, number_format) in parts[part](browser, Path(directory)).items():
                if options.no_write:
                    print(format_table(table, number_format), end="\n\n", flush=True)
                else:
                    write_table(name, table, number_format)


if __name__ == "__main__":
    main()
