"""The fields of a schema while they are being edited."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from msvi_core.schema import Schema

S = TypeVar("S", bound=Schema)

FieldValues = dict[str, Any]
"""Values by field name, possibly incomplete or inconsistent."""


@dataclass
class SchemaDraft(Generic[S]):
    """Values for `schema`, which are validated only by `build_schema`."""

    schema: type[S]
    values: FieldValues = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        """Return the field's value, else its default, else None."""
        info = self.schema.model_fields[name]
        return self.values.get(name, None if info.is_required() else info.default)

    def build_schema(self) -> S:
        """Return the validated instance; an empty value takes its default. Raises `DataError`."""
        return self.schema(**drop_empty_values(self.values))


def drop_empty_values(values: FieldValues) -> FieldValues:
    """Return `values` without None and empty strings."""
    return {key: value for key, value in values.items() if value is not None and value != ""}
