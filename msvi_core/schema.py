"""The base class of the options that users enter, save and load."""

import json
import reprlib
from typing import Any, Self

import pydantic
from pydantic_core import ErrorDetails

from msvi_core.errors import DataError

_NUMBER_RULE, _INTEGER_RULE = "must be a number", "must be a whole number"
_RULES = {
    "missing": "needs a value",
    "extra_forbidden": "is not a valid key",
    "greater_than": "must be greater than {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than": "must be less than {lt:,}",
    "less_than_equal": "must be at most {le:g}",
    "finite_number": "must be a finite number",
    "float_parsing": _NUMBER_RULE,
    "float_type": _NUMBER_RULE,
    "int_parsing": _INTEGER_RULE,
    "int_type": _INTEGER_RULE,
    "int_from_float": _INTEGER_RULE,
    "literal_error": "must be {expected}",
    "string_type": "must be text",
    "string_too_short": "must not be empty",
    "tuple_type": "must be a list",
    "too_short": "must have {min_length} or more values",
    "too_long": "must have {max_length} or fewer values",
}
"""The rule behind each pydantic error type, formatted with the error's context."""


class Schema(pydantic.BaseModel):
    """An immutable record that is validated on construction.

    An invalid value raises a `DataError` that names the key, the rule and the value. Its
    `labelled_message` names the field's title instead, which is the label of its control.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            messages = [_describe_error(type(self), details) for details in error.errors()]
            message, labelled_message = (
                " ".join(dict.fromkeys(parts)) for parts in zip(*messages, strict=True)
            )
            raise DataError(message, labelled_message=labelled_message) from None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Build a record from the output of `to_dict`."""
        if not isinstance(values, dict):
            raise DataError(f"{cls.__name__} needs named keys, not a {type(values).__name__}.")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are not None, as JSON-serialisable values."""
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with the fields in `changes` replaced."""
        return type(self)(**dict(self) | changes)


def parse_saved_json(text: str | bytes, kind: str) -> Any:
    """Parse a saved file; `kind` (such as "mapping") names it in the error message."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"This is not a saved {kind}: it is not JSON ({error}).") from None


def strip_format_key(values: dict[str, Any], newest_format: int, kind: str) -> dict[str, Any]:
    """Return `values` without "format", after checking that it is from 1 to `newest_format`."""
    if values["format"] not in range(1, newest_format + 1):
        raise DataError(
            f"This {kind} was saved in format {values['format']}, and this msvi reads up to format"
            f" {newest_format}. Update msvi to open it."
        )
    return {key: value for key, value in values.items() if key != "format"}


def _describe_error(schema: type[Schema], details: ErrorDetails) -> tuple[str, str]:
    """Return one validation error as a sentence that names the key, and one with the label."""
    location, context = details["loc"], details.get("ctx", {})
    key = ".".join(map(str, location))
    label = _format_label(schema, location)
    if (cause := context.get("error")) is not None:  # raised by a validator or a nested schema
        labelled_cause = cause.labelled_message if isinstance(cause, DataError) else cause
        return _prefix_sentence(key, str(cause)), _prefix_sentence(label, str(labelled_cause))

    template = _RULES.get(details["type"])
    rule = template.format(**context) if template else f"is invalid ({details['msg']})"
    if details["type"] not in ("missing", "extra_forbidden"):
        rule += f"; got {reprlib.repr(details['input'])}"
    return f"{key} {rule}.", f"{label} {rule}."


def _format_label(schema: type[Schema], location: tuple[int | str, ...]) -> str:
    """Return the title of the field at `location`, with any list index counted from 1."""
    if not location:
        return ""
    name, *path = location
    field = schema.model_fields.get(str(name))
    title = field.title if field and field.title else str(name).replace("_", " ").capitalize()
    parts = [f"entry {part + 1}" if isinstance(part, int) else part for part in path]
    return f"{title} ({', '.join(parts)})" if parts else title


def _prefix_sentence(prefix: str, sentence: str) -> str:
    return ": ".join(filter(None, (prefix, sentence.rstrip(".") + ".")))
