"""A draft of a mapping in sentences, for the user to check."""

from msvi_core.data.mapping_edits import Draft
from msvi_core.data.parsing.levels import YES_NO_VALUES
from msvi_core.data.table import Table
from msvi_core.data.text import normalize_text, quote_values

_LAYOUT_SENTENCES = {
    "patients": "Each row is a patient.",
    "stays": "Each row is a stay in a state.",
    "events": "Each row is an observation of a state.",
    "endpoints": "Each row is one kind of event of a patient.",
}
_KEY_TEMPLATES = {
    "id": "{} tells the patients apart.",
    "drop_duplicates": "Rows that repeat another in every column count once.",
    "state": "{} holds the state.",
    "time": "{} says when.",
    "start": "{} is the start.",
    "stop": "{} says when the stay ended.",
    "stop_is_length": "That column is the length of each stay.",
    "next_state": "{} says what happened at the end of each row.",
    "status": "{} says whether it happened.",
    "outcome": "{} says how the last stay ended.",
    "end": "{} is the end of the admission.",
    "gap_state": "Time outside the rows is spent in {}.",
    "blank_state": "A blank state is {}.",
    "split_admissions": "Each admission of a patient is its own path.",
    "close_gaps": "A stay lasts until the next begins.",
    "last_seen": "{} says when survivors were last seen.",
    "censored": "{} means no transition.",
    "recurrent": "{} recurs, so each occurrence enters a new state.",
    "final": "Paths end at {}.",
    "time_unit": "The times are in {}.",
}


def describe_draft(table: Table, draft: Draft) -> list[str]:
    """Return a sentence for the layout, each path key, each state and each merge of `draft`."""
    sentences = [_LAYOUT_SENTENCES[draft["layout"]]]
    for key in filter(draft.get, _KEY_TEMPLATES):
        values = draft[key] if isinstance(draft[key], list | tuple) else [draft[key]]
        sentences.append(_KEY_TEMPLATES[key].format(quote_values(values)))
    for state in draft.get("states", ()):
        condition = ""
        if flag := state.get("flag"):
            levels = table.get_levels(flag).names
            values = [level for level in levels if YES_NO_VALUES.get(normalize_text(level)) == 1]
            values = [state["flag_value"]] if state.get("flag_value") else values or ["yes"]
            condition = f'those with {quote_values(values)} in "{flag}", and '
        sentences.append(f'{state["name"]}: {condition}"{state["time"]}" says when.')
    for name in dict.fromkeys(draft.get("names", {}).values()):
        codes = [code for code, other in draft["names"].items() if other == name]
        sentences.append(f"{name} stands for {quote_values(codes, 8)}.")
    return sentences
