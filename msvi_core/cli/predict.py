"""Predict each patient's risk in a file from a saved risk model. For research only."""

import argparse
import sys
from pathlib import Path

from msvi_core.cli.options import add_schema_options, get_option_name, get_schema_values
from msvi_core.cli.terminal import print_message, show_progress
from msvi_core.data.readers import read_table
from msvi_core.data.reading import NeedsChoice, Reading
from msvi_core.errors import DataError
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.patient import tabulate_patient_risks
from msvi_core.methods.risk.storage import load_risk_model
from msvi_core.output import risk_text
from msvi_core.output.directory import write_files
from msvi_core.output.tables import encode_csv
from msvi_core.text import format_count


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the model, the file, the outcome, the starting point and the fields of `Reading`."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="risk_model.json, as `msvi rank` writes it.")
    add("file", type=Path, metavar="FILE", help="One row per patient, with the model's columns.")
    add("--out", type=Path, metavar="CSV", help="The file to write. Default: standard output.")
    add("--id", metavar="COLUMN", help="A column of the file to copy into the output.")
    add("--outcome", metavar="STATE", help="Default: the model's outcome.")
    add("--horizon", type=float, metavar="T", help="From now. Default: the model's horizon.")
    add("--measure", choices=("risk", "time"), help="The risk of the state, or the time in it.")
    add("--start-state", metavar="STATE", help="Default: where most patients start.")
    add("--time-in-state", type=float, default=0, metavar="T", help="Time already spent there.")
    add(
        "--entry-time",
        type=float,
        metavar="T",
        help="When it was entered. Default: follow-up's start.",
    )
    add("--allow-absent", action="store_true", help="Average over variables that have no column.")
    add_schema_options(parser, "reading the file", Reading)


def run_command(options: argparse.Namespace) -> None:
    """Write one row of predictions for each row of the file."""
    if options.out and options.out.resolve() in (options.file.resolve(), options.model.resolve()):
        raise DataError(f"The predictions would overwrite {options.out}. Choose another --out.")
    model = load_risk_model(options.model)
    default = model.default_outcome
    outcome = Outcome(
        options.outcome or default.state,
        default.horizon if options.horizon is None else options.horizon,
        options.measure or ("risk" if options.outcome else default.measure),
    )
    start = model.make_start(options.start_state, options.time_in_state, options.entry_time)
    try:
        table = read_table(options.file, Reading(**get_schema_values(options, Reading)))
        with show_progress("Predicting") as progress:
            risks = tabulate_patient_risks(
                *(model, table, start, outcome),
                id_column=options.id,
                allow_absent=options.allow_absent,
                progress=progress,
            )
    except NeedsChoice as error:
        raise DataError(f"{error}\nGive it with {get_option_name(error.field)}.") from None
    if options.out:
        write_files({options.out.name: encode_csv(risks)}, options.out.parent)
    else:
        sys.stdout.buffer.write(encode_csv(risks))
    print_message(
        f"{risk_text.format_outcome(outcome, model.time_unit, None)}, in {start.state}, for"
        f" {format_count(len(risks), 'patient')}. The output is patient-level data."
    )
    if noted_count := int((risks["notes"] != "").sum()):
        print_message(f"See the notes on {format_count(noted_count, 'row')}.")
    print_message(risk_text.summarise_calibration(model.validation))
    print_message(risk_text.RESEARCH_NOTICE)
