"""From the options of `msvi rank` to a cohort and the record of how it was made."""

import argparse
import json
from typing import Any, NamedTuple

import pandas as pd

from msvi_core import pipeline
from msvi_core.cli.options import (
    apply_overrides,
    get_option_name,
    get_schema_values,
    parse_assignments,
)
from msvi_core.cli.terminal import print_message
from msvi_core.data.build import build_cohort
from msvi_core.data.cohort import Cohort
from msvi_core.data.describe import reading_notes
from msvi_core.data.mapping import Mapping
from msvi_core.data.questions import Question, format_question
from msvi_core.data.reading import NeedsChoice, Reading
from msvi_core.data.suggestion import Suggestion, suggest
from msvi_core.errors import DataError
from msvi_core.methods.baseline import check_baseline_options
from msvi_core.methods.cox import CoxOptions
from msvi_core.methods.cox.specification import validate_options
from msvi_core.methods.ranking.history import add_history_variables
from msvi_core.output.saved import RiskOptions, SavedAnalysis, Table1Options
from msvi_core.schema import Schema
from msvi_core.settings import Settings
from msvi_core.text import format_count, format_list

SUGGESTED_MAPPING_NAME = "suggested-mapping.json"
MAPPING_FIELDS = (
    "end_of_follow_up",
    "time_unit",
    "drop_duplicates",
    "measurement_timing",
    "measurement_window_hours",
)

_OPTION_GROUPS: dict[str, tuple[type[Schema], str]] = {
    "settings": (Settings, ""),
    "risk": (RiskOptions, ""),
    "table1": (Table1Options, "table1_"),
    "table2": (CoxOptions, "table2_"),
}
"""The schema and option prefix of each field of `SavedAnalysis` that options can override."""


class Inputs(NamedTuple):
    """A cohort, the choices that made it, and the open questions of a suggested mapping."""

    saved: SavedAnalysis
    cohort: Cohort
    questions: list[Question]


def load_inputs(options: argparse.Namespace, previous: SavedAnalysis | None) -> Inputs:
    """Build the cohort that `options` describe, starting from the choices of `previous`.

    Raises
    ------
    DataError
        If an input is unusable or a question is open; the message names the option that answers.
    """
    fields: dict[str, Any] = {
        name: apply_overrides(
            getattr(previous, name) if previous else schema(),
            get_schema_values(options, schema, prefix),
        )
        for name, (schema, prefix) in _OPTION_GROUPS.items()
    }
    fields["censoring_confirmed"] = options.censoring_confirmed or bool(
        previous and previous.censoring_confirmed
    )
    mapping = previous.mapping if previous else None
    if options.mapping:
        mapping = Mapping.from_json(options.mapping.read_bytes())
    if mapping and options.answer:
        raise DataError("--answer applies to a suggested mapping, not to --mapping or --analysis.")
    try:
        files = _open_files(options, previous)
        table = pipeline.load_table(files, mapping.id if mapping else None)
        for note in reading_notes(table):
            print_message(note)
        questions: list[Question] = []
        if mapping is None:
            mapping, questions = _suggest_mapping(
                table, parse_assignments("answer", options.answer)
            )
        overrides = {name: getattr(options, name) for name in MAPPING_FIELDS if name in options}
        saved = SavedAnalysis.from_inputs(files, mapping.replace(**overrides), **fields)
        del files  # A large file's bytes would otherwise stay in memory beside its table.
        cohort = build_cohort(table, saved.mapping)
    except NeedsChoice as error:
        raise DataError(f"{error}\n{_describe_remedy(error)}") from None
    # A mistake in these options should not surface only after the ranking.
    check_baseline_options(cohort, saved.table1.variables, saved.table1.group_by)
    validate_options(add_history_variables(cohort, saved.settings), saved.table2)
    _check_risk_options(cohort, saved.risk)
    return Inputs(saved, cohort, questions)


def _check_risk_options(cohort: Cohort, options: RiskOptions) -> None:
    """Raise a `DataError` if `options` name a state or variable that `cohort` lacks."""
    for name, choices in {
        "outcome": list(cohort.states),
        "validate_by": list(cohort.variables),
        "score": list(cohort.variables),
    }.items():
        if (value := getattr(options, name)) is not None and value not in choices:
            raise DataError(
                f"{get_option_name(name)} must be one of {format_list(choices, 12)}; got {value!r}."
            )


def _open_files(
    options: argparse.Namespace, previous: SavedAnalysis | None
) -> list[pipeline.InputFile]:
    """Return the input files with their saved reading options, overridden by those given."""
    paths = [*options.files, *filter(None, [options.variables_file])]
    uploads = [pipeline.Upload.open(path) for path in paths]
    if previous and previous.second_file and len(uploads) < len(previous.files):
        raise DataError(
            f"This analysis joined {previous.second_file.name}. Give it with --variables."
        )
    files = pipeline.restore_inputs(previous.files if previous else (), uploads)
    for difference in previous.differences(*uploads) if previous else ():
        print_message(difference)
    print_message(f"Reading {format_list(upload.name for upload in uploads)}")
    for index, file in enumerate(files):
        if options.variables_file and file.upload is uploads[-1]:
            join_id = options.variables_id or file.reading.join_id
            reading = file.reading.replace(role="variables", join_id=join_id)
            files[index] = pipeline.InputFile(file.upload, reading)
    return pipeline.override_readings(files, get_schema_values(options, Reading))


def _suggest_mapping(
    table: pd.DataFrame, answers: dict[str, str]
) -> tuple[Mapping, list[Question]]:
    """Return the suggested mapping and its open questions, after printing what it assumes."""
    suggestion = suggest(table, answers=answers)
    if suggestion.mapping is None:
        raise DataError(_describe_blocking_questions(suggestion))
    variables = suggestion.mapping.variables
    lines = [
        *suggestion.reasons,
        f"{format_count(len(variables), 'variable')}: {format_list(variables, 12)}.",
    ]
    if suggestion.left_out:
        lines.append(f"Not used as variables: {format_list(suggestion.left_out, 12)}.")
    lines.append("Keep only variables that were known on entering the state.")
    heading = f"This mapping is assumed. To change it, edit {SUGGESTED_MAPPING_NAME}."
    print_message("\n  ".join([heading, *lines]))
    return suggestion.mapping, suggestion.open_questions


def _describe_blocking_questions(suggestion: Suggestion) -> str:
    questions = [question for question in suggestion.open_questions if question.blocking]
    lines = ["Nothing was ranked, because the cohort depends on what the files do not show.", ""]
    lines += [f"{format_question(question)}\n" for question in questions]
    if questions and all(question.options for question in questions):
        lines.append("Run the command again with --answer 'KEY=VALUE' for each question.")
    else:
        draft = {key: value for key, value in suggestion.draft.items() if key != "variables"}
        lines.append(f"So far: {json.dumps(draft, ensure_ascii=False)}")
        lines.append(
            "Complete the mapping in the dashboard or by hand, and give it with --mapping."
        )
    return "\n".join(lines)


def _describe_remedy(error: NeedsChoice) -> str:
    """Return a sentence that names the option which settles `error`."""
    if error.field == "drop_duplicates":
        return f"Add {get_option_name(error.field)} to count them once."
    choices = "; ".join(
        repr(value) if value == text else f"{value!r} for {text}"
        for value, text in error.options.items()
    )
    if error.field in ("types", "missing") and error.column:
        remedy = f"Add {get_option_name(error.field)} '{error.column}=VALUE'"
    elif error.field in (*Reading.model_fields, *MAPPING_FIELDS):
        remedy = f"Add {get_option_name(error.field)}"
    else:
        remedy = f"Set {error.field} in the dashboard or in the saved file,"
    return f"{remedy} with one of: {choices}." if choices else f"{remedy.rstrip(',')}."
