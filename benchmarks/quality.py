"""Measure how well each method ranks variables of known importance.

A run with the default options writes its tables into docs/benchmarks.md; any other only prints.
"""

import argparse

import numpy as np
import pandas as pd

import msvi_core as msvi
from benchmarks.scenarios import NULL_SCENARIOS, SCENARIOS, Scenario
from benchmarks.tables import format_table, write_table
from msvi_core.parallel import run_tasks
from msvi_core.progress import Progress
from msvi_core.study import METHODS, compute_ranking_loss

MIN_STRONG_IMPORTANCE = 0.3
SEED_COUNT = 20
COX, DEFAULT = "Cox", "Adaptive (default)"
SETTINGS = {
    DEFAULT: msvi.Settings(),
    "Boosting, held out": msvi.Settings(learner="boosting"),
    "Forest, held out": msvi.Settings(learner="forest"),
    "Network, held out": msvi.Settings(learner="network"),
    "Boosting, published": msvi.Settings(learner="boosting", measure="published"),
}


def score_replicate(
    scenario: Scenario, truth: pd.Series, seed: int, methods: list[str], progress: Progress
) -> pd.DataFrame:
    """Rank one simulated cohort with `methods`; return a row for each method and variable."""
    cohort, parts = scenario.simulate_cohort(seed), {}
    for method in methods:
        if method == COX:
            rows = METHODS["cox"].compute_importance(cohort, "published", seed)
        else:
            rows = msvi.analyse(cohort, SETTINGS[method].replace(seed=seed), progress).importance
        rows = rows.set_index("variable").reindex(truth.index)
        loss = compute_ranking_loss(rows["importance"].fillna(0), truth)
        rows = rows.filter(["low", "high", "evidence", "time_varying"]).dropna(axis=1, how="all")
        parts[method] = rows.assign(truth=truth, loss=loss)
    return pd.concat(parts, names=["method", "variable"]).reset_index().assign(seed=seed)


def run_scenarios(scenarios: dict[str, Scenario], seeds: range, methods: list[str]) -> pd.DataFrame:
    """Return the rows of `score_replicate` for every scenario and seed."""
    keys = [(name, seed) for name in scenarios for seed in seeds]
    parts = run_tasks(
        score_replicate,
        [(scenarios[name], scenarios[name].true_importance, seed, methods) for name, seed in keys],
        estimated_seconds=0.3 * len(keys) * len(methods),
    )
    rows = pd.concat(
        [part.assign(scenario=name) for (name, _), part in zip(keys, parts, strict=True)],
        ignore_index=True,
    )
    return rows.assign(is_clear=rows["evidence"] == "clear")


def summarize_evidence(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return the false discovery rate of `clear`, and its power, for each value of column `by`."""
    rates = {
        "False discovery rate": (rows["truth"] == 0).where(rows["is_clear"]),
        "Strong effects `clear`": rows["is_clear"].where(rows["truth"] >= MIN_STRONG_IMPORTANCE),
    }
    return pd.DataFrame(rates).astype(float).groupby(rows[by], sort=False).mean()


def build_loss_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean ranking loss by scenario and method, with its geometric mean."""
    losses = rows.pivot_table("loss", "scenario", "method", sort=False)
    losses.loc["**Geometric mean**"] = np.exp(np.log(losses.clip(lower=0.01)).mean())
    return losses


def build_evidence_table(rows: pd.DataFrame, null_rows: pd.DataFrame) -> pd.DataFrame:
    """Return each method's error rates, including those in cohorts with no effect."""
    has_clear = null_rows.groupby(["method", "scenario", "seed"])["is_clear"].any()
    table = summarize_evidence(rows[rows["method"] != COX], "method")
    return table.assign(**{"Null cohorts with any `clear`": has_clear.groupby("method").mean()})


def build_default_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the default's error rates, coverage and rate of `time_varying`, by scenario."""
    rows = rows[rows["method"] == DEFAULT]
    rows = pd.concat([rows, rows.assign(scenario="**All**")], ignore_index=True)
    active = rows[rows["truth"] > 0]
    is_covered = active["truth"].between(active["low"], active["high"])
    table = summarize_evidence(rows, "scenario")
    table["Coverage"] = is_covered.groupby(active["scenario"]).mean()
    has_change = rows["time_varying"].eq(True).groupby([rows["scenario"], rows["seed"]]).any()
    table["Cohorts with any `time_varying`"] = has_change.drop("**All**").groupby("scenario").mean()
    return table


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=SEED_COUNT)
    parser.add_argument("--only-default", action="store_true", help="skip the paper's learners")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    learners = [DEFAULT] if arguments.only_default else list(SETTINGS)
    rows = run_scenarios(SCENARIOS, seeds, [*learners, COX])
    null_rows = run_scenarios(NULL_SCENARIOS, seeds, learners)
    for name, table, number_format, corner in (
        ("ranking-loss", build_loss_table(rows), "{:.2f}", "Scenario"),
        ("evidence", build_evidence_table(rows, null_rows), "{:.1%}", "Method"),
        ("default-by-scenario", build_default_table(rows), "{:.0%}", "Scenario"),
    ):
        if arguments == parser.parse_args([]):
            write_table(name, table, number_format, corner)
        else:
            print(format_table(table, number_format, corner), end="\n\n")


if __name__ == "__main__":
    main()
