"""Every exclusion, note and rule that building a cohort can record, with its wording."""

from enum import Enum, unique

EXCLUDED_ACTION = "set aside"
"""The action, in `Cohort.problems`, that excludes a patient. No other action does."""

_SKIPPED = "row skipped"
_AS_BLANK = "read as blank"


def _define_exclusion(template: str) -> tuple[str, str]:
    return template, EXCLUDED_ACTION


@unique
class Code(Enum):
    """The kind of an entry in `Cohort.problems` or `Cohort.rules`.

    A value is a `str.format` template, with the action taken unless the entry is a rule.
    """

    def __init__(self, template: str, action: str = "") -> None:
        self.template = template
        self.action = action

    @property
    def key(self) -> str:
        """The value in the tables' `code` column."""
        return self.name.lower()

    # Exclusions.
    MISSING_ID = _define_exclusion("The id is blank.")
    MISSING_STATE = _define_exclusion("The state is blank.")
    MISSING_TIME = _define_exclusion("The time is blank.")
    MISSING_START = _define_exclusion("The start is blank.")
    MISSING_STOP = _define_exclusion("The stay has no stop.")
    MISSING_UNTIL = _define_exclusion("The patient entered {state}, and has no time of leaving it.")
    MISSING_FLAG = _define_exclusion("The flag for {subject} is blank.")
    INVALID_FLAG = _define_exclusion("The flag for {subject} is neither yes nor no.")
    INVALID_TIME = _define_exclusion("The time cannot be read.")
    NEGATIVE_TIME = _define_exclusion("The time is negative.")
    TIME_BEFORE_START = _define_exclusion("The time lies before the patient's start.")
    NO_STATE = _define_exclusion("The patient is seen in no state.")
    NO_FOLLOW_UP = _define_exclusion("The patient has no time of follow-up.")
    UNDATED_ENTRY = _define_exclusion("The patient reached {state}, at no known time.")
    UNDATED_MOVE = _define_exclusion("The patient moved, at no known time.")
    UNDATED_END = _define_exclusion("The path ends at no known time.")
    REVERSED_STAY = _define_exclusion("The stay ends before it begins.")
    REVERSED_VISIT = _define_exclusion("The stay in {state} ends before it begins.")
    OVERLAPPING_STAYS = _define_exclusion("The stays overlap.")
    OVERLAPPING_VISITS = _define_exclusion("The stays in {state} and {other_state} overlap.")
    GAP = _define_exclusion("A gap lies between two stays, and gaps are not closed.")
    ENTRY_AFTER_END = _define_exclusion("The patient enters {state} after the path has ended.")
    EXIT_AFTER_END = _define_exclusion("The patient leaves {state} after the path has ended.")
    SEEN_AFTER_END = _define_exclusion("The patient is seen again after the path has ended.")
    STAY_AFTER_END = _define_exclusion("The stay runs days past the end of the admission.")
    STAY_AFTER_DEATH = _define_exclusion("The last stay ends days after death.")
    OUTCOME_AFTER_DEATH = _define_exclusion("The patient has another outcome after death.")
    STARTS_IN_FINAL_STATE = _define_exclusion("The patient is first seen in a final state.")
    INCONSISTENT_NEXT_STATE = _define_exclusion(
        "The next state is not the state of the patient's next row."
    )
    REPEATED_ENDPOINT = _define_exclusion("The patient has two rows for one kind of event.")
    ENTERS_AFTER_FOLLOW_UP = _define_exclusion("The patient enters after the end of follow-up.")
    ENDS_BEFORE_FOLLOW_UP = _define_exclusion(
        "The path ends by the start of follow-up, time {time:g}."
    )

    # Notes on rows and columns. They exclude nobody.
    DUPLICATE_ROW = "The row repeats another in every column.", _SKIPPED
    ROW_AFTER_DISCHARGE = "The row follows a discharge.", _SKIPPED
    POSSIBLE_READMISSION = (
        "The next row is over {days:g} days later, and may be a readmission. If so, use the"
        ' admission\'s id or set "Readmission gap (days)".',
        "read as one stay",
    )
    EMPTY_COLUMN = "The column is empty.", _AS_BLANK
    INVALID_CELL = "The cell is not {expected}.", _AS_BLANK
    INFINITE_VALUE = "The value is infinite.", _AS_BLANK
    BOUND_VALUE = "A limit, as in <0.5, stands in {cells}.", "read as the limit"
    SUSPECT_VALUE = "{description}", "kept as a number"
    DATE_CONVERSION = "{description}", "read as dates"
    UNIT_CONVERSION = "The times were taken to be in {unit}.", "converted to {common_unit}"
    UNIT_FROM_NAMES = "The names of all time columns state {unit}.", "read as {unit}"
    UNIT_ASSUMED = "The times state no unit, unlike those of another column.", "read as {unit}"
    UNUSED_TIME_OF_DAY = '"{other}" has no time of day, so whole days were counted.', "not used"
    ID_SPELLING = "Some ids differ only in how they are written.", "merged"
    ID_LEADING_ZEROS = "Some ids differ only in leading zeros.", "kept apart"
    DISCHARGE_AS_MOVE = "A stay in another state follows this discharge at once.", "read as a move"
    SEEN_AFTER_DEATH = (
        "The patient is last seen days after dying; check the time of death.",
        "death kept",
    )
    OUTLYING_LENGTH = (
        "The path is over ten times as long as nearly all others; check its times.",
        "kept",
    )
    UNEXPLAINED_BLANK_UNTIL = (
        "It is blank for {patients} who entered {state}; the time may be unrecorded.",
        "read as no return",
    )
    INVALID_MEASUREMENT = "The result cannot be read in {cells}.", "earlier result kept"
    MEASUREMENT_DATE_ONLY = (
        "The time of day of the report is absent or 00:00 for {results}.",
        "known from the end of their day",
    )
    MEASUREMENT_SAME_DAY = (
        "The results and the mapped times have no time of day, so a result from the day of entering"
        " a state may have been taken after the entry.",
        "first result of the day used",
    )
    MEASUREMENT_ELAPSED = "The results' times are numbers.", "read as {unit} since the start"
    MEASUREMENT_TIME_ZONE = (
        "Only one of the results' times and the mapped times states a time zone.",
        "taken to be in the same zone",
    )
    MEASURED_AFTER_START = (
        "Of {count:,} patients with a result, {known_count:,} have one at the start of follow-up."
        " A baseline window would admit the results of the first hours.",
        "missing until measured",
    )

    # Rules, counted in patients.
    DUPLICATES_DROPPED = "Identical rows were counted once"
    ROWS_COMBINED = "A patient's rows were combined into one"
    REPEATING_ROWS_SKIPPED = "Rows that are blank in every mapped column were skipped"
    DATES_TO_DAYS = "Dates became days since the patient's start"
    ORIGIN_RESET = "Times were counted from the patient's own start"
    DATE_ALIGNED = "A date with no time of day was placed after that day's earlier moves"
    TIME_OF_DAY_ADDED = 'The time of day in "{time_column}" was added to "{date_column}"'
    TIME_OF_DAY_MISSING = 'A blank in "{time_column}" left the date with no time of day'
    BLANK_FLAG_AS_NO = "A blank flag was read as no {subject}"
    BLANK_STATE_NAMED = "A blank state was read as {state}"
    BLANK_OUTCOME_NAMED = "A blank outcome was read as {state}"
    BLANK_UNTIL_AS_NO_RETURN = "Had no time of leaving {state}, and stayed there to the path's end"
    BLANK_UNTIL_CENSORED = "Had no time of leaving {state}, and were censored on entering it"
    OPEN_ENDED_STATE = (
        "Entered {state}, for which no time of leaving is mapped: the stay includes any later time"
        " in {first_state}"
    )
    COMPOSITE_NOT_ENTERED = "Reached a final state by the time of {state}, and so never entered it"
    ZERO_AS_MOVE = "Entered a state at time 0, which counted as a move"
    ZERO_AS_START = "Entered a state at time 0, and so started there"
    ZERO_LENGTH_STAY = "Made two moves at the same time, so a stay of length zero was kept"
    EARLIER_FINAL_STATE = "Of two final states, the earlier ended the path"
    TIED_FINAL_STATES = "Of two final states at the same time, the one listed first counted"
    TIES_IN_FILE_ORDER = "Two states at the same time were taken in the log's order"
    TIES_BY_FEWEST_MOVES = "Two states at the same time were ordered to make the fewest moves"
    DATED_BY_VISIT = "A move was dated by the visit that first shows it, and may have been earlier"
    DIRECT_EXIT = "Left {state} straight for the next state, with no stay between"
    RETURNED = "Went back from {state} to {first_state}"
    LATE_EXIT_TRUNCATED = "A stay that ran less than a day past the path's end was cut there"
    EARLY_START_TRUNCATED = "A stay that began before the admission was counted from the admission"
    READMITTED = "Came back after discharge; only the first admission was used"
    READMISSION_SPLIT = "Came back after discharge; each admission counts as a patient"
    GAP_AS_DISCHARGE = "A gap of over {days:g} days between rows was read as a discharge"
    DEATH_AFTER_DISCHARGE = "Died after the last stay, which counted as a discharge"
    INFERRED_FINAL_STATE = "Reached {state}, which no row is in, so it ended the path"
    STAYS_CHAINED = "Each stay began when the one before it ended, and the first at time 0"
    GAP_CLOSED = "A stay was taken to last until the next began"
    GAP_FILLED = "Time outside the file's stays was spent in {state}"
    SHARED_STOP = "A stop shared by all of a patient's rows ended only the last stay"
    MOVE_FROM_NEXT_ROW = "A stay with no next state led to the state of the next row"
    RECURRENCES_CAPPED = "Had {state} more than {count} times; later occurrences were not counted"
    EXIT_STATE_ENTERED = "Reached no final state, and were taken to enter {state} when last seen"
    FOLLOW_UP_STARTED = "Followed from time {time:g}, in the state reached by then"
    CENSORED_AT_END = "Censored at the end of follow-up, time {time:g}"
    CENSORED_WHEN_LAST_SEEN = "Reached no final state, and were censored when last seen"
    VALUE_CARRIED_FORWARD = "A blank variable kept the patient's last value"
    VALUE_WITHHELD = '"{name}" varies between stays, so it was left blank before the first'
    STALE_MEASUREMENT = "A baseline measurement is more than {days} days older than the start"
    STAY_SPLIT = "A new value split a stay, without resetting its clock"


MISSING_DATA_CODES = {
    Code.NO_FOLLOW_UP,
    Code.MISSING_FLAG,
    Code.INVALID_FLAG,
    Code.MISSING_ID,
    Code.MISSING_START,
    Code.UNDATED_ENTRY,
}
"""The exclusions for a missing cell, as opposed to a contradictory record."""
