"""A mapping while it is being edited."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Self

from msvi_core import Mapping
from msvi_core.data import mapping_edits
from msvi_core.data.mapping import LAYOUT_KEYS, PREREQUISITE_KEYS, REQUIRED_KEYS
from msvi_core.data.text import normalize_text
from msvi_core.text import format_list
from pages.session.schema_draft import FieldValues, drop_empty_values

_VARIABLE_KEYS = {"variables", "limited_to", "transitions"}


@dataclass
class MappingDraft:
    """The keys of a `Mapping`, with the user's selection of variables and the table they fit."""

    values: FieldValues
    reasons: list[str] = field(default_factory=list)
    saved_variables: tuple[str, ...] | None = None
    """A saved mapping's variables. If None, the suggested ones start selected."""
    selections: dict[str, bool] = field(default_factory=dict)
    """The variables that the user has added (True) or removed (False)."""
    initial_values: FieldValues | None = None
    """`values` as msvi supplied them; None if the user did."""
    files_key: object = None
    """Identifies the files and readings for which the draft was last used."""
    columns: tuple[str, ...] = ()
    """The columns that those files had."""
    new_columns: tuple[str, ...] = ()
    """Those of `columns` that the previous files lacked."""

    @classmethod
    def from_suggestion(cls, values: FieldValues, reasons: list[str]) -> Self:
        """Start from suggested `values`, which are copied."""
        return cls(deepcopy(values), reasons, initial_values=values)

    @classmethod
    def from_mapping(cls, mapping: Mapping, reason: str, is_sample: bool = False) -> Self:
        """Start from a complete `mapping`. That of a sample counts as unedited."""
        initial_values = mapping.to_dict() if is_sample else None
        return cls(mapping.to_dict(), [reason], mapping.variables, {}, initial_values)

    @property
    def is_edited(self) -> bool:
        """Whether the draft holds any of the user's work."""
        if self.initial_values is None or self.selections:
            return True
        current, initial = (
            {key: value for key, value in values.items() if value}
            for values in (self.values, self.initial_values)
        )
        return current != initial

    def is_applicable(self, columns: Collection[str]) -> bool:
        """Return whether `columns` are those of the table that the draft describes.

        They must include, in any spelling, all that make the paths. If one was renamed, it is
        enough that most of them and most other columns remain; the user then chooses it again.
        """
        required = mapping_edits.list_path_columns(self.values)
        absent = mapping_edits.compare_columns(required, columns)[1]
        if not absent:
            return bool(required)
        removed = mapping_edits.compare_columns(self.columns, columns)[1]
        return len(absent) == 1 < len(required) - 1 and len(removed) < len(self.columns) / 4

    def replace_values(self, values: FieldValues) -> None:
        """Make `values` the draft's, in the dict that the page's controls are bound to."""
        replacement = dict(values)
        self.values.clear()
        self.values.update(replacement)

    def rename_state(self, record: FieldValues, key: str, new_name: str) -> None:
        """Set `record[key]`, a state's name in `values`, and update the keys that refer to it."""
        old_name, record[key] = record.get(key), new_name
        if old_name and new_name:
            names = [
                *mapping_edits.list_named_states(self.values),
                *self.values.get("names", {}).values(),
            ]
            keep_old = normalize_text(old_name) in map(normalize_text, names)
            self.replace_values(
                mapping_edits.rename_state(self.values, old_name, new_name, keep_old=keep_old)
            )

    def copy_applicable_choices(self, previous: "MappingDraft") -> None:
        """Take what still applies of the user's work on `previous`, a draft of another layout."""
        if previous.is_edited:
            self.replace_values(
                mapping_edits.copy_applicable_choices(previous.values, self.values, self.columns)
            )
            self.selections = dict(previous.selections)

    def bind_table(self, files_key: object, columns: Iterable[str]) -> list[str]:
        """Adapt the draft to a table, and return what changed, as sentences."""
        previous_columns, self.columns = self.columns, tuple(columns)
        self.files_key = files_key
        added, removed = mapping_edits.compare_columns(previous_columns, self.columns)
        if not previous_columns:
            added = []
        self.new_columns = tuple(added)
        self.replace_values(mapping_edits.adapt_draft(self.values, self.columns))
        if self.initial_values is not None:
            self.initial_values = mapping_edits.adapt_draft(self.initial_values, self.columns)
        resolve_column = mapping_edits.make_column_resolver(self.columns)
        self.selections = {
            column: is_selected
            for name, is_selected in self.selections.items()
            if (column := resolve_column(name))
        }
        if self.saved_variables is not None:
            absent = mapping_edits.compare_columns(self.saved_variables, self.columns)[1]
            removed = list(dict.fromkeys([*removed, *absent]))
            self.saved_variables = tuple(filter(None, map(resolve_column, self.saved_variables)))
        return [
            f"{heading}: {format_list(names)}."
            for heading, names in (("New columns", added), ("No longer in the data", removed))
            if names
        ]

    def describe_missing_choices(self) -> str:
        """Return what must still be chosen, by the labels of its controls; empty if nothing."""
        keys = [key for key in REQUIRED_KEYS[self.values["layout"]] if not self.values.get(key)]
        missing = [f"the {str(Mapping.model_fields[key].title).lower()}" for key in keys]
        for key in ("name", "time"):
            if not all(state.get(key) for state in self.values.get("states", ())):
                missing.append(f"a {key} for each state")
        if not all(map(is_filter_complete, self.values.get("filters", ()))):
            missing.append("a column and a value for each condition")
        return format_list(missing)

    def build_path_mapping(self) -> Mapping:
        """Return the mapping without variables, on which the suggestion of variables depends."""
        keys = set(LAYOUT_KEYS[self.values["layout"]]) - _VARIABLE_KEYS
        values = drop_empty_values({key: self.values[key] for key in keys & set(self.values)})
        hidden = [key for key, other in PREREQUISITE_KEYS.items() if not values.get(other)]
        values = {key: value for key, value in values.items() if key not in hidden}
        states = [_drop_hidden_keys(state) for state in values.get("states", ())]
        return Mapping(**values | {"states": states})

    def build_mapping(self, path_mapping: Mapping, suggested_variables: Iterable[str]) -> Mapping:
        """Return `path_mapping` with the selected variables and transitions."""
        initial = suggested_variables if self.saved_variables is None else self.saved_variables
        selections = dict.fromkeys(initial, True) | self.selections
        reserved = list_reserved_columns(path_mapping)
        variables = dict.fromkeys(
            name for name, selected in selections.items() if selected and name not in reserved
        )
        limits = self.values.get("limited_to", {})
        return path_mapping.replace(
            variables=tuple(variables),
            limited_to={name: limits[name] for name in limits if name in variables},
            transitions=self.values.get("transitions", ()),
        )


def list_reserved_columns(mapping: Mapping) -> set[str]:
    """Return the columns that make the paths, and so cannot be variables."""
    return {name for name in mapping.path_columns if name != mapping.start}


def is_filter_complete(condition: FieldValues) -> bool:
    """Return whether the values of a `Filter` name a column and, if one is needed, a value."""
    needs_value = condition.get("operator") not in ("present", "missing")
    return bool(condition.get("column") and (condition.get("values") or not needs_value))


def _drop_hidden_keys(state: FieldValues) -> FieldValues:
    """Return `state` without the keys whose controls are hidden or disabled."""
    hidden = ["until", "blank_until", "composite"] if state.get("final") else []
    hidden += [] if state.get("until") else ["blank_until"]
    hidden += [] if state.get("flag") else ["flag_value", "blank_means_no"]
    return {key: value for key, value in drop_empty_values(state).items() if key not in hidden}
