"""The mapping: which columns hold the states, the times and the variables."""

import json
import math
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from msvi_core.data.reading import ColumnType
from msvi_core.data.text import normalize_text
from msvi_core.schema import Schema, parse_saved_json, strip_format_key

FORMAT = 2

Layout = Literal["patients", "stays", "events", "endpoints"]
FilterOperator = Literal["in", "not_in", ">=", ">", "<=", "<", "present", "missing"]
BlankUntil = Literal["no_return", "censor", "exclude"]

OPERATOR_LABELS: dict[FilterOperator, str] = {
    "in": "is",
    "not_in": "is not",
    ">=": "is at least",
    ">": "is above",
    "<=": "is at most",
    "<": "is below",
    "present": "is not blank",
    "missing": "is blank",
}
COMPARISON_OPERATORS = (">=", ">", "<=", "<")

_COMMON_KEYS = (
    *("layout", "id", "variables", "limited_to", "names", "transitions", "last_seen"),
    *("start_of_follow_up", "end_of_follow_up", "exit_state", "time_unit", "convert_to_days"),
    *("reset_origin", "zero_is_move", "drop_duplicates", "filters", "types", "missing"),
    *("labels", "units"),
    *("measurement_timing", "measurement_window_hours", "answers", "open_questions"),
)
LAYOUT_KEYS: dict[Layout, tuple[str, ...]] = {
    "patients": (*_COMMON_KEYS, "first_state", "states", "start"),
    "stays": (
        *(*_COMMON_KEYS, "state", "start", "stop", "next_state", "outcome", "censored", "final"),
        *("close_gaps", "stop_is_length", "status", "status_value", "recurrent", "blank_state"),
        *("blank_outcome", "origin", "end", "gap_state", "split_admissions"),
    ),
    "events": (
        *(*_COMMON_KEYS, "state", "time", "outcome", "censored", "final", "blank_state"),
        *("split_admissions", "readmission_gap_days"),
    ),
    "endpoints": (
        *(*_COMMON_KEYS, "first_state", "state", "time", "status", "status_value", "start"),
        *("final", "composite"),
    ),
}
"""The keys that each layout accepts."""

REQUIRED_KEYS: dict[Layout, tuple[str, ...]] = {
    "patients": ("first_state", "states"),
    "stays": ("id", "stop"),
    "events": ("id", "state", "time"),
    "endpoints": ("id", "first_state", "state", "time", "status"),
}
COLUMN_KEYS = (
    *("id", "state", "time", "start", "stop", "next_state", "outcome", "last_seen"),
    *("status", "origin", "end"),
)
"""The keys of `Mapping` whose value is a column name."""

STATE_COLUMN_KEYS = ("time", "flag", "until")
"""The keys of `State` whose value is a column name."""

_NOT_BLANK = r"\S"
PREREQUISITE_KEYS = {
    "status_value": "status",
    "recurrent": "next_state",
    "blank_outcome": "outcome",
    "blank_state": "state",
    "end": "outcome",
}
"""The keys that apply only with another, and that other key."""

_EXCLUSIVE_KEYS = (
    ("next_state", "outcome"),
    ("recurrent", "state"),
    ("gap_state", "next_state"),
    ("gap_state", "close_gaps"),
    ("origin", "stop_is_length"),
)


def _define_key(title: str, description: str, default: Any = None, **constraints: Any) -> Any:
    return Field(default=default, title=title, description=description, **constraints)


def _convert_boolean(value: Any) -> Any:
    """Return a JSON boolean as text; pydantic converts only numbers."""
    return str(value) if isinstance(value, bool) else value


class State(Schema):
    """A state of the patients layout, with the columns that record who entered it and when."""

    name: str = Field(pattern=_NOT_BLANK, title="State", description="What to call the state.")
    time: str = Field(title="Time", description="The day or date of entering it.")
    flag: str | None = _define_key(
        "Flag", "Whether it happened. Without a flag, a time means yes and a blank means no."
    )
    flag_value: str | None = _define_key(
        "Value for yes", "The flag's value that means it happened, unless that is 1 or yes."
    )
    blank_means_no: bool = _define_key(
        "A blank flag means no", "Otherwise a patient with a blank flag is set aside.", False
    )
    until: str | None = _define_key("Until", "The day or date of going back to the first state.")
    blank_until: BlankUntil | None = _define_key(
        "A blank Until means", "What to do with a patient who entered the state and has no Until."
    )
    final: bool = _define_key("Final", "The path ends here, as at death or discharge.", False)
    composite: bool = _define_key(
        "Time includes final states",
        "The time is also filled for patients who reached a final state first or at that time, as"
        " a length of stay is for those who died. They do not enter this state.",
        False,
    )

    _convert_flag_value = field_validator("flag_value", mode="before")(_convert_boolean)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.flag is None and (self.flag_value is not None or self.blank_means_no):
            raise ValueError(f"{self.name} says how to read a flag, but names no flag column")
        if self.final and self.until is not None:
            raise ValueError(f"{self.name} is final, so nobody leaves it: remove its until column")
        return self


class Filter(Schema):
    """A condition on one column that a patient, or a row, must meet to be analysed."""

    column: str = Field(title="Column", description="The column to test.")
    operator: FilterOperator = _define_key("Condition", "How to test it.", "in")
    values: tuple[str, ...] = _define_key("Values", "The values, or the limit.", ())
    scope: Literal["patients", "rows"] = _define_key(
        "Applies to", "Patients are judged on their first recorded value.", "patients"
    )
    keep_missing: bool = _define_key("Keep blanks", "A blank meets the condition.", False)

    @field_validator("values", mode="before")
    @classmethod
    def _convert_values(cls, values: Any) -> Any:
        return [*map(_convert_boolean, values if isinstance(values, list | tuple) else [values])]

    @model_validator(mode="after")
    def _check_value_count(self) -> Self:
        minimum, maximum = 1, math.inf
        if self.operator in COMPARISON_OPERATORS:
            maximum = 1
        elif self.operator in ("present", "missing"):
            minimum = maximum = 0
        if not minimum <= len(self.values) <= maximum:
            expected = {0: "no value", 1: "one value", math.inf: "one or more values"}[maximum]
            raise ValueError(
                f'The filter "{self.column} {OPERATOR_LABELS[self.operator]}" takes {expected};'
                f" got {len(self.values)}"
            )
        return self

    def __str__(self) -> str:
        separator = " nor " if self.operator == "not_in" else " or "
        condition = f"{self.column} {OPERATOR_LABELS[self.operator]} {separator.join(self.values)}"
        return condition.strip() + (", or is blank" if self.keep_missing else "")


class Answer(Schema):
    """The option that the user chose for one of the suggestion's questions."""

    value: str
    question: str = ""
    label: str = ""


class Mapping(Schema):
    """How the rows of a table become patients' paths.

    A mapping names columns and states but no patient, so it applies to later exports too. Each
    field's title and description are the label and help of its control in the dashboard.
    """

    layout: Layout = Field(title="Layout", description="What one row of the file is.")
    id: str | None = _define_key("Patient id", "The column that tells patients apart.")
    first_state: str | None = _define_key(
        "First state", "Where every patient starts.", pattern=_NOT_BLANK
    )
    states: tuple[State, ...] = _define_key(
        "States", "Of two at the same time, the first listed.", ()
    )
    state: str | None = _define_key("State", "The column with the unit, state or kind of event.")
    time: str | None = _define_key("Time", "The day or date that the row refers to.")
    start: str | None = _define_key(
        "Start", "The day or date on which the patient, or the stay, began."
    )
    stop: str | None = _define_key("Stop", "The day or date on which the stay ended.")
    next_state: str | None = _define_key(
        "Next state", "Where the patient went; blank if nowhere yet."
    )
    status: str | None = _define_key("Status", "Whether the row's move or event happened.")
    status_value: str | None = _define_key(
        "Status for yes", "The status that means it happened, unless that is 1 or yes."
    )
    outcome: str | None = _define_key(
        "Outcome", "How the patient's last stay ended, where no other column says so."
    )
    origin: str | None = _define_key(
        "Admission", "The date or offset of admission, from which the row's times count."
    )
    end: str | None = _define_key(
        "End of admission", "When the outcome happened, if that is later than the last stop."
    )
    last_seen: str | None = _define_key(
        "Last seen", "The day or date of the last news of a survivor."
    )
    censored: tuple[str, ...] = _define_key(
        "Codes for no move", "Codes that mean only that follow-up ended.", ()
    )
    final: tuple[str, ...] | None = _define_key(
        "Final states", "States that end the path; of two at the same time, the first listed."
    )
    recurrent: tuple[str, ...] = _define_key(
        "Recurrent events", "Events that can repeat. Each occurrence is a numbered state.", ()
    )
    composite: tuple[str, ...] = _define_key(
        "Composite endpoints",
        "Endpoints that include the final ones, as progression-free survival includes death.",
        (),
    )
    names: dict[str, str] = _define_key(
        "Names", "A name for each code or state. States given one name are merged.", {}
    )
    blank_state: str | None = _define_key(
        "A blank state means", "The state of a row with no unit, such as Ward.", pattern=_NOT_BLANK
    )
    blank_outcome: str | None = _define_key(
        "A blank outcome means",
        "The final state of a finished last stay with no outcome, such as Discharge.",
        pattern=_NOT_BLANK,
    )
    gap_state: str | None = _define_key(
        "State outside the stays",
        "Where patients are before, between and after their rows, such as Ward.",
        pattern=_NOT_BLANK,
    )
    exit_state: str | None = _define_key(
        "Survivors leave to",
        "The final state that survivors enter when their follow-up ends, such as Discharge.",
        pattern=_NOT_BLANK,
    )
    reset_origin: bool = _define_key(
        "Count from each patient's start",
        "For times that are days of a study calendar; otherwise a later start is a delayed entry.",
        False,
    )
    zero_is_move: bool = _define_key(
        "Count entry at time 0 as a move", "Otherwise the patient starts in that state.", False
    )
    close_gaps: bool = _define_key(
        "Close gaps", "A stay lasts until the next begins; otherwise a gap sets aside.", False
    )
    stop_is_length: bool = _define_key(
        "Stop is a length of stay", "Without a start, the stays follow in the file's order.", False
    )
    drop_duplicates: bool = _define_key(
        "Count identical rows once",
        "Drops rows that repeat another in every column or, with a row a patient, in the times"
        " and flags.",
        False,
    )
    split_admissions: bool = _define_key(
        "Each admission is a path",
        "Rows after a discharge begin a new path at time 0; otherwise they are skipped.",
        False,
    )
    readmission_gap_days: float | None = _define_key(
        "Readmission gap (days)",
        "A longer gap after a row that repeats its unit, or in a daily census, is a discharge and"
        " a readmission.",
        gt=0,
        allow_inf_nan=False,
    )
    start_of_follow_up: float | None = _define_key(
        "Start of follow-up",
        "A landmark: only patients still followed at this time are analysed, from then on.",
        gt=0,
        allow_inf_nan=False,
    )
    end_of_follow_up: float | None = _define_key(
        "End of follow-up", "Everyone is censored at this time.", gt=0, allow_inf_nan=False
    )
    time_unit: str = _define_key("Time unit", "What the times that are numbers count.", "days")
    convert_to_days: bool = _define_key(
        "Convert times to days", "Results are in days, whatever the file counts.", False
    )
    measurement_timing: Literal["entry", "changing"] = _define_key(
        "Timed measurements",
        "The last value known on entering each state, or values that change during the stay.",
        "entry",
    )
    measurement_window_hours: float | None = _define_key(
        "Baseline window (hours)",
        "Measurements of the first hours count as baseline, and follow-up starts after them.",
        gt=0,
        allow_inf_nan=False,
    )
    filters: tuple[Filter, ...] = _define_key(
        "Eligibility", "Conditions that patients must meet, applied and counted in order.", ()
    )
    transitions: tuple[tuple[str, str], ...] = _define_key(
        "Transitions", "The moves to rank; all that occur, if none is chosen.", ()
    )
    variables: tuple[str, ...] = _define_key("Variables", "The columns to rank.", ())
    limited_to: dict[str, tuple[str, ...]] = _define_key(
        "Only in", "Variables that count only in some states, with those states.", {}
    )
    types: dict[str, ColumnType] = _define_key("Types", "Columns whose type is corrected.", {})
    missing: dict[str, tuple[str, ...]] = _define_key(
        "Missing codes", "For each column, the values that mean a blank, such as 999.", {}
    )
    labels: dict[str, str] = _define_key("Labels", "What to call each variable in results.", {})
    units: dict[str, str] = _define_key("Units", "The unit of each variable.", {})
    answers: dict[str, Answer] = _define_key("Answers", "The answer to each question.", {})
    open_questions: tuple[str, ...] = _define_key(
        "Open questions", "Questions that were left unanswered, for the report.", ()
    )

    _convert_status_value = field_validator("status_value", mode="before")(_convert_boolean)

    @model_validator(mode="after")
    def _check_layout_keys(self) -> Self:
        for key, field in type(self).model_fields.items():
            if key in REQUIRED_KEYS[self.layout] and not getattr(self, key):
                raise ValueError(
                    f"The {self.layout} layout needs {describe_key(key)}: {field.description}"
                )
            if key == "final" and not self.final:
                continue
            if key not in LAYOUT_KEYS[self.layout] and getattr(self, key) != field.default:
                raise ValueError(f"The {self.layout} layout takes no {key}")
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        prerequisites = dict(PREREQUISITE_KEYS)
        if self.layout == "stays":
            prerequisites["status"] = "next_state"
            if not self.stop_is_length:
                prerequisites["split_admissions"] = "start"
            if not (self.state or self.next_state or self.outcome):
                raise ValueError(
                    f"The stays layout needs {describe_key('state')}, or"
                    f" {describe_key('next_state')} to say how rows end"
                )
        for key, required in prerequisites.items():
            if getattr(self, key) and not getattr(self, required):
                raise ValueError(f"{describe_key(key)} needs {describe_key(required)}")
        for pair in _EXCLUSIVE_KEYS:
            if all(getattr(self, key) for key in pair):
                raise ValueError(f"Give {' or '.join(map(describe_key, pair))}, not both")
        if (self.start_of_follow_up or 0) >= (self.end_of_follow_up or math.inf):
            raise ValueError(
                f"{describe_key('start_of_follow_up')} must be before"
                f" {describe_key('end_of_follow_up')}"
            )
        if not all(normalize_text(name) for name in self.names.values()):
            raise ValueError("A state's name cannot be blank")
        if unknown := set(self.limited_to) - set(self.variables):
            raise ValueError(
                f'{describe_key("limited_to")} names "{min(unknown)}", which is not a variable'
            )
        return self

    @property
    def path_columns(self) -> list[str]:
        """The columns that the paths are built from, the id included."""
        names = [getattr(self, key) for key in COLUMN_KEYS]
        names += [getattr(state, key) for state in self.states for key in STATE_COLUMN_KEYS]
        return list(dict.fromkeys(name for name in names if name is not None))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Create a mapping from the output of `to_dict`, or from a saved file's keys.

        Raises
        ------
        DataError
            If a key or value is invalid, or `values["format"]` is newer than `FORMAT`.
        """
        if isinstance(values, dict) and "format" in values:
            version, values = values["format"], strip_format_key(values, FORMAT, "mapping")
            if version == 1:
                values = _migrate_format_1(values)
        return super().from_dict(values)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-compatible values, without the keys that are at their defaults."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        return values | {"variables": list(self.variables)}

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Load a saved mapping of any format up to `FORMAT`."""
        return cls.from_dict(parse_saved_json(text, "mapping"))

    def to_json(self) -> str:
        """Return the text of a file that `from_json` loads."""
        return json.dumps({"format": FORMAT} | self.to_dict(), indent=2, ensure_ascii=False) + "\n"


def describe_key(key: str) -> str:
    """Return a key's dashboard label and its name for a message: '"Last seen" (last_seen)'."""
    field = Mapping.model_fields.get(key) or State.model_fields[key]
    return f'"{field.title}" ({key})'


def strip_key_names(message: str) -> str:
    """Reduce each key that `describe_key` put in `message` to its label, for the dashboard."""
    keys = "|".join([*Mapping.model_fields, *State.model_fields])
    return re.sub(rf'(?<=") \((?:{keys})\)', "", message)


def _migrate_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Drop an empty `final`, which meant "not given" in format 1 and now means "none"."""
    return {key: value for key, value in values.items() if key != "final" or value}
