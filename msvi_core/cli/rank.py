"""Rank the variables of each transition in one or more files, and write the report and tables."""

import argparse
import math
import os
from pathlib import Path

from msvi_core.allocator import release_free_memory
from msvi_core.analysis import analyse
from msvi_core.cli import rank_inputs, rank_messages
from msvi_core.cli.options import add_schema_options
from msvi_core.cli.terminal import show_progress
from msvi_core.data.mapping import Mapping
from msvi_core.data.reading import Reading
from msvi_core.errors import DataError
from msvi_core.methods.cox import CoxOptions
from msvi_core.output.analysis_bundle import compute_risk
from msvi_core.output.directory import recover_directory
from msvi_core.output.exports import EXPORTS, Analysis, export_all, prepare_export, write_files
from msvi_core.output.saved import RiskOptions, SavedAnalysis, Table1Options
from msvi_core.parallel import start_workers, use_workers
from msvi_core.settings import Settings

_MAX_SMALL_INPUT_BYTES = 20_000_000
"""Larger inputs may be ranked in threads, beside which idle workers would waste memory."""


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `msvi rank` to `parser`."""
    add = parser.add_argument
    add(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="CSV, Excel, SPSS, Stata, SAS or Parquet. Several files are stacked or joined.",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="The output directory.")
    add("--mapping", type=Path, metavar="JSON", help="A saved mapping; else one is suggested.")
    add("--analysis", type=Path, metavar="JSON", help="Repeat this; other options override it.")
    add(
        "--answer",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="The answer to a question about the suggested mapping. Repeatable.",
    )
    add(
        "--variables",
        type=Path,
        metavar="FILE",
        dest="variables_file",
        help="More variables, by id.",
    )
    add("--variables-id", metavar="COLUMN", help="That file's id column, if named otherwise.")
    add(
        "--censoring-confirmed",
        action="store_true",
        help="The censored were not discharged: report state probabilities even if they seem so.",
    )
    add("--workers", type=int, default=-1, metavar="N", help="Processes. Default: one per core.")
    add("--scheduler", metavar="ADDRESS", help="Run the fits on this Dask scheduler's cluster.")
    add_schema_options(parser, "method", Settings)
    add_schema_options(parser, "outcome", RiskOptions)
    add_schema_options(parser, "Table 1", Table1Options, prefix="table1_")
    add_schema_options(parser, "Table 2", CoxOptions, prefix="table2_")
    add_schema_options(parser, "reading the files", Reading)
    add_schema_options(parser, "mapping", Mapping, rank_inputs.MAPPING_FIELDS)


def run_command(options: argparse.Namespace) -> None:
    """Read the files, rank the variables and replace the outputs."""
    _check_output_directory(options)
    recover_directory(options.out)
    previous = SavedAnalysis.from_json(options.analysis.read_bytes()) if options.analysis else None
    with use_workers(options.workers, options.scheduler):
        if sum(path.stat().st_size for path in options.files) < _MAX_SMALL_INPUT_BYTES:
            start_workers(math.inf)  # They import while the files are read.
        saved, cohort, questions = rank_inputs.load_inputs(options, previous)
        release_free_memory()
        rank_messages.print_accounting(cohort, saved.mapping)
        with show_progress("Ranking") as progress:
            result = analyse(cohort, saved.settings, progress)
        prepare_export(cohort)
        with show_progress("Predicting risks") as progress:
            risk = compute_risk(cohort, result, saved, progress)
        release_free_memory()
        analysis = Analysis(cohort, result, saved, risk_analysis=risk)
        with show_progress("Writing") as progress:
            contents = export_all(analysis, progress)
    if not (previous or options.mapping):
        contents[rank_inputs.SUGGESTED_MAPPING_NAME] = saved.mapping.to_json().encode()
    write_files(contents, options.out, obsolete_names=EXPORTS)
    rank_messages.print_conclusion(analysis, previous, options.out)
    rank_messages.print_open_questions(saved.mapping, questions)  # Last, so that they are seen.


def _check_output_directory(options: argparse.Namespace) -> None:
    """Fail before any work if `--out` is not writable or an output would overwrite an input."""
    nearest = next(path for path in (options.out, *options.out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise DataError(f"--out needs a writable directory, and {nearest} is not one.")
    output_paths = {(options.out / name).resolve() for name in EXPORTS}
    for path in filter(None, (*options.files, options.variables_file, options.mapping)):
        if path.resolve() in output_paths:
            raise DataError(f"The results would overwrite {path}. Choose another --out.")
