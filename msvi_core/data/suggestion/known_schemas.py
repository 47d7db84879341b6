"""Standard schemas, each described by a TOML file in data/schemas."""

import tomllib
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

from msvi_core.data.questions import Option, Question
from msvi_core.data.suggestion.columns import PatientRows
from msvi_core.data.suggestion.proposal import Proposal, Rule
from msvi_core.data.suggestion.states import classify_endpoints, classify_states
from msvi_core.data.table import Table

_PATHS = sorted(files("msvi_core.data").joinpath("schemas").iterdir(), key=str)
_SCHEMAS = [tomllib.loads(path.read_text("utf-8")) for path in _PATHS if path.name.endswith("toml")]


def list_matching_schemas(table: Table) -> list[dict[str, Any]]:
    """Return the schemas for which `table` has every column of one of the `signatures`."""
    return [s for s in _SCHEMAS if any(all(map(table.has_column, c)) for c in s["signatures"])]


def list_schema_rules(table: Table, proposal: Proposal) -> list[Rule]:
    """Return a rule for each mapping of a known schema whose columns `table` has, in order."""

    def resolve_columns(value: Any) -> Any:
        """Replace each "$a|b" by the first such non-empty column, or raise `StopIteration`."""
        if isinstance(value, dict):
            return {key: resolve_columns(item) for key, item in value.items() if key != "mappings"}
        if isinstance(value, str) and value.startswith("$"):
            columns = map(proposal.get_column, filter(table.has_column, value[1:].split("|")))
            return next(column for column in columns if column.kind != "empty")
        return [resolve_columns(item) for item in value] if isinstance(value, list) else value

    rules: list[Rule] = []
    for schema in list_matching_schemas(table):
        for entry in schema.get("mappings", ()):
            with suppress(StopIteration):
                rules.append(partial(_propose_schema, resolve_columns(schema | entry)))
    return rules


def _propose_schema(entry: dict[str, Any], proposal: Proposal) -> None:
    """Copy the keys of a schema's mapping, and of the chosen option of its question."""
    proposal.description = f"The columns are those of {entry['name']}. {entry['description']}"
    proposal.draft |= entry["keys"]
    if options := [Option(key, value["label"]) for key, value in entry.get("options", {}).items()]:
        question = Question("population", entry["question"], True, tuple(options))
        proposal.draft |= entry["options"][proposal.record_question(question)]["keys"]
    if "order" in entry:
        classify = classify_endpoints if "time" in proposal.draft else classify_states
        classify(proposal, PatientRows(proposal.draft["id"], entry["order"]))
