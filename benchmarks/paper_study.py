"""The paper's study and its claims, for docs/study.md: python -m benchmarks.paper_study"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.tables import BENCHMARKS_PAGE, write_table
from msvi_core import Transition
from msvi_core.study import METHODS, Design, run_study

STUDY_PAGE = BENCHMARKS_PAGE.with_name("study.md")
REPLICATE_COUNT = 100
PATIENT_COUNTS, FOLLOW_UP_MONTHS = (500, 1000), (3, 12)
COMPARISONS = {
    "Boosting is the best learner": [
        ("boosting_martingale", "forest_martingale"),
        ("boosting_martingale", "network_martingale"),
    ],
    "The martingale is the best index": [
        (f"{learner}_martingale", f"{learner}_{index}")
        for index in ("deviance", "deviance_residual")
        for learner in ("boosting", "forest")
    ],
    "Residuals beat raw times": [
        (f"{learner}_martingale", f"{learner}_time") for learner in ("boosting", "forest")
    ],
    "The learners beat Cox": [
        (f"{learner}_martingale", "cox") for learner in ("boosting", "forest")
    ],
    "Not in the paper": [("adaptive", "cox")],
}
"""For each claim, pairs of methods of which the first should have the lower loss."""


def run_settings(output_directory: Path | None) -> pd.DataFrame:
    """Return the losses by patients, column heading and replicate, with a column per method."""
    parts = []
    for patient_count in PATIENT_COUNTS:
        for months in FOLLOW_UP_MONTHS:
            design = Design(patients=patient_count, follow_up=months, replicates=REPLICATE_COUNT)
            directory = output_directory and output_directory / f"{patient_count}-{months}"
            losses = run_study(design, output_directory=directory)
            transitions = map(Transition, losses["origin"], losses["target"])
            headings = [f"{transition}, {months} months" for transition in transitions]
            parts.append(losses.assign(patients=patient_count, heading=headings))
    keys = ["patients", "heading", "replicate"]
    return pd.concat(parts).pivot_table("loss", keys, "method", sort=False)[list(METHODS)]


def build_loss_table(losses: pd.DataFrame) -> pd.DataFrame:
    """Return 'mean (Monte Carlo error)' by method and heading, for one number of patients."""
    groups, format_number = losses.groupby("heading", sort=False), "{:.2f}".format
    cells = groups.mean().map(format_number) + " (" + groups.sem().map(format_number) + ")"
    return cells.T.rename(index=lambda key: METHODS[key].label)


def build_claim_table(losses: pd.DataFrame) -> pd.DataFrame:
    """Count the columns in which each pair of methods differs by over two standard errors."""
    rows = []
    for claim, pairs in COMPARISONS.items():
        for first, second in pairs:
            groups = (losses[first] - losses[second]).groupby(["patients", "heading"])
            z_scores = groups.mean() / groups.sem()
            better_count, worse_count = int((z_scores < -2).sum()), int((z_scores > 2).sum())
            level_count = len(z_scores) - better_count - worse_count
            labels = METHODS[first].label, METHODS[second].label
            rows.append((claim, *labels, better_count, level_count, worse_count))
    columns = ["Claim", "Method", "Against", "Better", "Level", "Worse"]
    return pd.DataFrame(rows, columns=columns).set_index("Claim")


def main() -> None:
    """Run the four settings, and write the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="A directory from which a later run resumes.")
    losses = run_settings(parser.parse_args().out)
    for count in PATIENT_COUNTS:
        table = build_loss_table(losses.loc[count])
        write_table(f"study-{count}", table, "", f"{count:,} patients", STUDY_PAGE)
    write_table("study-claims", build_claim_table(losses), "", "The paper's claim", STUDY_PAGE)


if __name__ == "__main__":
    main()
