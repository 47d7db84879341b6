"""Inputs for the fields of a schema, with its labels, help texts and bounds."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

import streamlit as st

from msvi_core.settings import CHOICES
from pages.components.inputs import bind_value, make_option_arguments
from pages.session.schema_draft import SchemaDraft

Options = Iterable[str] | Mapping[str, str]
"""Values, or values with their labels."""


class SchemaForm:
    """Renders inputs that edit `draft`. `scope` tells apart two forms of one schema on a page.

    Each `render_*` method passes further keyword arguments to the Streamlit widget.
    """

    def __init__(self, draft: SchemaDraft[Any], scope: str = "") -> None:
        self.values = draft.values
        self._draft, self._fields = draft, draft.schema.model_fields
        self._key_prefix = f"{draft.schema.__name__}{scope}-"

    def __getitem__(self, name: str) -> Any:
        return self._draft[name]

    def render_input(self, name: str, **arguments: Any) -> None:
        """Render the widget that suits the field's type and bounds."""
        field = self._fields[name]
        types = {field.annotation, *get_args(field.annotation)}
        if get_origin(field.annotation) is Literal:
            labels = {value: choice.label for value, choice in CHOICES.get(name, {}).items()}
            default_labels = {
                value: value.replace("_", "/").capitalize() for value in get_args(field.annotation)
            }
            self.render_select(name, labels or default_labels, **arguments)
        elif get_origin(field.annotation) is tuple:
            text = "; ".join(map(str, self[name] or ()))
            st.text_input(**self._bind_field(name, text, split_numbers) | arguments)
        elif bool in types:
            st.checkbox(**self._bind_field(name, bool(self[name])) | arguments)
        elif str in types:
            st.text_input(**self._bind_field(name, self[name] or "", str.strip) | arguments)
        else:
            self._render_number(name, int if int in types else float, arguments)

    def render_select(self, name: str, options: Options, **arguments: Any) -> None:
        """Render a choice of one of `options`, which can be cleared if the field is optional."""
        is_clearable = self._fields[name].default is None or self[name] is None
        st.selectbox(
            index=None if is_clearable else 0,
            **make_option_arguments(options, filter(None, [self[name]])),
            **self._bind_field(name, self[name]) | arguments,
        )

    def render_multiselect(self, name: str, options: Options, **arguments: Any) -> None:
        """Render a choice of any of `options`."""
        selected = list(self[name] or ())
        st.multiselect(
            **make_option_arguments(options, selected),
            **self._bind_field(name, selected) | arguments,
        )

    def _render_number(self, name: str, number_type: type, arguments: dict[str, Any]) -> None:
        field = self._fields[name]
        # An exclusive bound on a float is left to the schema, whose message says what is allowed.
        offsets = {"gt": 1, "lt": -1} if number_type is int else {}
        bounds = {
            side: number_type(bound) + offsets.get(operator, 0)
            for side, operators in (("min_value", ("ge", "gt")), ("max_value", ("le", "lt")))
            for constraint in field.metadata
            for operator in operators
            if (bound := getattr(constraint, operator, None)) is not None
        }
        value = None if self[name] is None else number_type(self[name])
        st.number_input(
            value=None if field.default is None else "min",
            step=number_type(1) if bounds.get("max_value", 2) > 1 else 0.05,
            format="%d" if number_type is int else "%g",
            **bounds,
            **self._bind_field(name, value) | arguments,
        )

    def _bind_field(
        self, name: str, shown_value: Any, parse: Callable[[Any], Any] = lambda value: value
    ) -> dict[str, Any]:
        field = self._fields[name]

        def write_field(value: Any) -> None:
            self.values[name] = parse(value)

        binding = bind_value(self._key_prefix + name, shown_value, write_field)
        return {"label": field.title, "help": field.description} | binding


def split_numbers(text: str) -> list[str]:
    """Split a list of numbers at spaces, semicolons, and commas that a space follows.

    A comma between two digits stays in its item, so that the schema refuses it: '1,5' could be one
    number or two.
    """
    return [item for item in re.split(r"[\s;]+|,(?!\d)|(?<!\d),", text) if item]
