"""Command-line options generated from a schema's fields, so that no setting is declared twice."""

import argparse
from collections.abc import Iterable
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from msvi_core.errors import DataError
from msvi_core.schema import Schema

SchemaT = TypeVar("SchemaT", bound=Schema)

_MAX_DEFAULT_LENGTH = 40


def get_option_name(field_name: str) -> str:
    """Return the option that sets `field_name`, such as '--risk-index'."""
    return "--" + field_name.replace("_", "-")


def add_schema_options(
    parser: argparse.ArgumentParser,
    title: str,
    schema: type[Schema],
    field_names: Iterable[str] = (),
    prefix: str = "",
) -> None:
    """Add a group `title` with an option for each of `field_names` (default: all of `schema`).

    Values stay text: the schema converts and validates them, as it does for the dashboard. A
    `prefix` such as "table1_" keeps apart the options of schemas that share field names.
    """
    group = parser.add_argument_group(title)
    for name in field_names or schema.model_fields:
        field = schema.model_fields[name]
        help_text = f"{field.description or field.title}{_describe_default(field)}".replace(
            "%", "%%"
        )
        group.add_argument(
            get_option_name(prefix + name),
            default=argparse.SUPPRESS,
            help=help_text,
            **_get_argument_keywords(field.annotation),
        )


def get_schema_values(
    options: argparse.Namespace, schema: type[Schema], prefix: str = ""
) -> dict[str, Any]:
    """Return the values given in `options` for the fields of `schema`, by field name."""
    values = {}
    for name, field in schema.model_fields.items():
        if prefix + name in options:
            value = getattr(options, prefix + name)
            if get_origin(field.annotation) is dict:
                value = parse_assignments(prefix + name, value, _has_list_values(field.annotation))
            values[name] = value
    return values


def apply_overrides(base: SchemaT, values: dict[str, Any]) -> SchemaT:
    """Return `base` with `values` applied. A dictionary is merged into the existing one."""
    merged = {
        name: getattr(base, name) | value if isinstance(value, dict) else value
        for name, value in values.items()
    }
    return base.replace(**merged)


def parse_assignments(
    field_name: str, assignments: Iterable[str], has_list_values: bool = False
) -> dict[str, Any]:
    """Parse the NAME=VALUE arguments of a repeated option into a dictionary.

    With `has_list_values`, each VALUE is split at commas and repeated names accumulate; otherwise
    two values for one name raise a `DataError`.
    """
    option, parsed = get_option_name(field_name), dict[str, Any]()
    for assignment in assignments:
        name, separator, value = assignment.rpartition("=")
        if not separator:
            raise DataError(f"{option} takes a name, '=' and its value; got {assignment!r}.")
        if has_list_values:
            parsed.setdefault(name, []).extend(item.strip() for item in value.split(","))
        elif parsed.setdefault(name, value) != value:
            raise DataError(f"{option} gives {name} both {parsed[name]} and {value}. Choose one.")
    return parsed


def _get_argument_keywords(annotation: Any) -> dict[str, Any]:
    """Return the `add_argument` keywords for a field of type `annotation`."""
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(annotation) is dict:
        metavar = "NAME=A,B" if _has_list_values(annotation) else "NAME=VALUE"
        return {"action": "append", "metavar": metavar}
    if get_origin(annotation) is tuple:
        return {"nargs": "+", "metavar": "VALUE"}
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else (annotation,)
    for member in members:
        if get_origin(member) is Literal:
            return {"choices": get_args(member)}
        if get_origin(member) is tuple:  # Optional, so an empty list differs from the default.
            return {"nargs": "*", "metavar": "NAME"}
    if str in members:
        # A tab is hard to type in a shell.
        return {"metavar": "TEXT", "type": lambda text: "\t" if text == r"\t" else text}
    return {"metavar": "N"}


def _describe_default(field: FieldInfo) -> str:
    value = field.default
    if value in (None, {}, ()) or isinstance(value, bool):
        return ""
    text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f" Default: {text if len(text) < _MAX_DEFAULT_LENGTH else 'all'}."


def _has_list_values(dict_annotation: Any) -> bool:
    return get_origin(get_args(dict_annotation)[1]) is tuple
