"""Compare the methods on simulated cohorts of known truth, as the paper does."""

import argparse
from pathlib import Path

from msvi_core.cli.options import add_schema_options, get_schema_values
from msvi_core.cli.terminal import print_message, show_progress
from msvi_core.output.exports import write_files
from msvi_core.output.study_text import conclude_study
from msvi_core.output.tables import encode_csv
from msvi_core.parallel import use_workers
from msvi_core.study import Design, compute_mean_losses, loss_table, run_study
from msvi_core.study.runner import read_other_version_losses
from msvi_core.text import format_list


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the output directory, the workers and the fields of `Design` to `parser`."""
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="A study stopped there resumes.")
    add("--workers", type=int, default=-1, metavar="N", help="Processes. Default: one a core.")
    add("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")
    add_schema_options(parser, "design", Design)


def run_command(options: argparse.Namespace) -> None:
    """Run the unfinished tasks, and write the tables."""
    design = Design(**get_schema_values(options, Design))
    try:
        with (
            use_workers(options.workers, options.scheduler),
            show_progress("Simulating") as progress,
        ):
            losses = run_study(design, output_directory=options.out, progress=progress)
    except KeyboardInterrupt:
        print_message("What was finished is kept, and the same command resumes.")
        raise
    table = loss_table(losses)
    files = {
        "losses.csv": losses,
        "mean_losses.csv": compute_mean_losses(losses),
        "loss_table.csv": table,
    }
    if len(other_losses := read_other_version_losses(design, options.out)):
        files["other_version_losses.csv"] = other_losses
        versions = format_list(other_losses["msvi_version"].unique())
        print_message(
            f"This study holds results of msvi {versions}, which stay on record. Two versions are"
            " never averaged: a method that was left unfinished is run in full by this version."
        )
    write_files({name: encode_csv(rows) for name, rows in files.items()}, options.out)
    print_message("Mean ranking loss (Monte Carlo error); lower is better.")
    print_message(table.set_index("Transition").T.rename_axis(columns=None).to_string())
    print_message(conclude_study(losses))
    print_message(f"Written to {options.out}: {', '.join(files)}.")
