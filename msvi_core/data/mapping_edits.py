"""Edits of a draft: the keys of a `Mapping` as a dict, which may be incomplete.

Each function returns a new draft and leaves its argument unchanged.
"""

from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

from msvi_core.data.column_names import index_column_names, lookup_column
from msvi_core.data.layouts.paths import StateRegistry
from msvi_core.data.layouts.stays import DEFAULT_FIRST_STATE
from msvi_core.data.mapping import COLUMN_KEYS, STATE_COLUMN_KEYS, Mapping
from msvi_core.data.missing_codes import REAL_VALUE
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.text import affirms_topic, normalize_text

Draft = dict[str, Any]

_KEYS_BY_COLUMN = ("limited_to", "types", "missing", "labels", "units")
STATE_NAME_KEYS = ("first_state", "blank_state", "blank_outcome", "gap_state", "exit_state")
_STATE_LIST_KEYS = ("final", "recurrent", "composite")
_LAYOUT_INDEPENDENT_KEYS = (
    "start_of_follow_up",
    "end_of_follow_up",
    "zero_is_move",
    "measurement_timing",
    "measurement_window_hours",
)


def make_column_resolver(columns: Iterable[str]) -> Callable[[str], str | None]:
    """Return a function that gives the spelling of a name among `columns`, or None if absent."""
    return partial(lookup_column, name_index=index_column_names(columns))


def list_path_columns(draft: Draft) -> list[str]:
    """Return the columns from which `draft` builds the paths."""
    names = [draft.get(key) for key in COLUMN_KEYS]
    names += [state.get(key) for state in draft.get("states", ()) for key in STATE_COLUMN_KEYS]
    return list(dict.fromkeys(filter(None, names)))


def compare_columns(previous: Collection[str], current: Collection[str]) -> tuple[list[str], ...]:
    """Return the columns that were added and those that were removed, ignoring spelling."""
    return tuple(
        [name for name in names if resolve_column(name) is None]
        for names, resolve_column in (
            (current, make_column_resolver(previous)),
            (previous, make_column_resolver(current)),
        )
    )


def adapt_draft(draft: Draft, columns: Iterable[str]) -> Draft:
    """Spell each column as `columns` does, and drop the variables that are absent.

    An absent path column or filter column stays: dropping it would change the cohort silently.
    """
    resolve_column, draft = make_column_resolver(columns), deepcopy(draft)
    records = [(draft, COLUMN_KEYS), *((s, STATE_COLUMN_KEYS) for s in draft.get("states", ()))]
    for record, keys in [*records, *((each, ("column",)) for each in draft.get("filters", ()))]:
        record.update({k: resolve_column(record[k]) or record[k] for k in keys if record.get(k)})
    if "variables" in draft:
        draft["variables"] = [*dict.fromkeys(filter(None, map(resolve_column, draft["variables"])))]
    for key in draft.keys() & _KEYS_BY_COLUMN:
        draft[key] = {resolve_column(name) or name: value for name, value in draft[key].items()}
    return draft


def copy_applicable_choices(previous: Draft, suggested: Draft, columns: Collection[str]) -> Draft:
    """Add to `suggested`, for another layout or file, what still applies of `previous`.

    That is the follow-up, and the filters, types, missing codes, labels and units of `columns`.
    """
    previous, draft = adapt_draft(previous, columns), deepcopy(suggested)
    draft |= {key: previous[key] for key in _LAYOUT_INDEPENDENT_KEYS if previous.get(key)}
    for key in previous.keys() & set(_KEYS_BY_COLUMN) - {"limited_to"}:
        if kept := {name: value for name, value in previous[key].items() if name in columns}:
            draft[key] = draft.get(key, {}) | kept
    filters = list(draft.get("filters", ()))
    filters += [
        condition
        for condition in previous.get("filters", ())
        if condition.get("column") in columns and condition not in filters
    ]
    return draft | ({"filters": filters} if filters else {})


def rename_state(draft: Draft, old_name: str, new_name: str, *, keep_old: bool = False) -> Draft:
    """Make the keys that refer to the state `old_name` refer to `new_name`.

    The caller renames the state itself. With `keep_old`, another code still has `old_name`, so
    both names are listed.
    """
    draft = dict(draft)

    def list_new_names(name: str) -> list[str]:
        if normalize_text(name) != normalize_text(old_name):
            return [name]
        return [name, new_name] if keep_old else [new_name]

    def rename_all(names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(new for name in names for new in list_new_names(name)))

    for key in _STATE_LIST_KEYS:
        if draft.get(key):
            draft[key] = rename_all(draft[key])
    if "limited_to" in draft:
        draft["limited_to"] = {n: rename_all(states) for n, states in draft["limited_to"].items()}
    if "transitions" in draft:
        pairs = dict.fromkeys(
            (new_origin, new_target)
            for origin, target in draft["transitions"]
            for new_origin in list_new_names(origin)
            for new_target in list_new_names(target)
            if normalize_text(new_origin) != normalize_text(new_target)
        )
        draft["transitions"] = [list(pair) for pair in pairs]
    return draft


def list_state_codes(
    draft: Draft, levels: dict[str, list[str]], *, by_column: bool = False
) -> dict[str, str]:
    """Return the state name of each code in the columns of `levels`, by its key in `names`.

    The key is "column=code" if `by_column` is set or `names` already has it in that form.
    """
    names = draft.get("names", {})
    registry, keys = (
        StateRegistry(Mapping.model_construct(layout=draft["layout"], names=names)),
        set(map(normalize_text, names)),
    )
    state_names = {}
    if draft["layout"] == "stays" and not draft.get("state"):
        state_names[DEFAULT_FIRST_STATE] = registry.get_name(DEFAULT_FIRST_STATE)
    for column, codes in levels.items():
        for code in codes:
            key = f"{column}={code}"
            key = key if by_column or normalize_text(key) in keys else code
            state_names[key] = registry.get_name(code, column)
    return state_names


def rename_code(draft: Draft, key: str, new_name: str, state_names: dict[str, str]) -> Draft:
    """Name the code `key` `new_name`, and update the keys that refer to its state.

    `state_names` is the output of `list_state_codes`.
    """
    old_name = state_names[key]
    other_names = [name for other, name in state_names.items() if other != key]
    others = set(map(normalize_text, [*other_names, *list_named_states(draft)]))
    renamed = rename_state(draft, old_name, new_name, keep_old=normalize_text(old_name) in others)
    if normalize_text(new_name) in others:
        # A code that joins another state takes on that state's role, and not the reverse.
        for role in filter(draft.get, _STATE_LIST_KEYS):
            if normalize_text(new_name) not in map(normalize_text, draft[role]):
                renamed[role] = [name for name in renamed[role] if name != new_name]
    names = draft.get("names", {})
    names = {code: names[code] for code in names if normalize_text(code) != normalize_text(key)}
    return renamed | {"names": names | ({} if new_name == key else {key: new_name})}


def list_named_states(draft: Draft) -> list[str]:
    """Return the state names that `draft` gives directly, once for each key that gives one."""
    names = [draft.get(key) for key in STATE_NAME_KEYS]
    return list(filter(None, [*names, *(state.get("name") for state in draft.get("states", ()))]))


def apply_choice(draft: Draft, error: NeedsChoice, value: str) -> Draft:
    """Resolve an `error` of `build_cohort` with `value`, one of `error.options`."""
    draft, column = deepcopy(draft), str(error.column)
    if error.field == "missing" and value == REAL_VALUE:
        draft.setdefault("types", {})[column] = "number"
    elif error.field == "missing":
        missing = draft.setdefault("missing", {})
        missing[column] = [*missing.get(column, ()), value]
    elif error.field == "blank_until":
        for state in draft["states"]:
            if state.get("until") == column:
                state["blank_until"] = value
    else:
        draft[error.field] = {"true": True}.get(value, value)
    return draft


def add_deaths_after_discharge(draft: Draft) -> Draft:
    """Make discharge a state that patients can leave by dying, in the patients layout.

    Survivors then need a time of follow-up after discharge, such as one beside the death flag.
    """
    draft = deepcopy(draft)
    for state in draft.get("states", ()):
        if state.get("final") and not affirms_topic(state["name"], "death"):
            state |= {"final": False, "composite": True}
    return draft
