"""Which column says who died, and which of its values mean what."""

import numpy as np

from msvi_core.data.parsing.levels import YES_NO_VALUES
from msvi_core.data.suggestion.columns import UNKNOWN_CODES, Profile, find_other_words
from msvi_core.data.suggestion.proposal import Proposal
from msvi_core.data.text import VOCABULARY, affirms_topic, matches_topic, normalize_text

OUTCOME_TOPICS = ("death", "alive", "outcome", "discharge", "exit", "state", "next_state", "kind")


def list_death_columns(proposal: Proposal) -> list[Profile]:
    """Return the columns that record deaths, in order of `rank_specificity`."""
    flags = [c for c in proposal.columns if c.has_topic("death", "alive") and c.is_indicator]
    flags = [c for c in flags if "did" in c.words or not c.is_about("ambiguous")]
    columns = [c for c in proposal.columns if c.death_levels or c in flags]
    columns = [c for c in columns if not c.has_topic("cause") or c.list_levels("alive", "censored")]
    return sorted((c for c in columns if not c.has_topic("prior")), key=rank_specificity)


def rank_specificity(column: Profile) -> int:
    """Return 0 for the admission's outcome, 1 for a plain name, 2 for one such as status_90d."""
    topics = (*OUTCOME_TOPICS, "manner", "of_the_stay", "no_move")
    if set(find_other_words(column.name, *topics)) - {"vital"}:
        return 2
    return 0 if column.has_topic("of_the_stay", "discharge") else 1


def _infer_death_values(column: Profile) -> list[str]:
    """Return the values of `column` that most likely mean death."""
    if column.kind == "category":
        return column.death_levels
    if column.kind == "number":  # By convention, died is 1 of 1/2 and status is 2.
        is_first = column.has_topic("death") and not (column.values == 0).any()
        return column.levels[:1] if is_first else column.levels[1:2]
    is_survival = column.has_topic("alive") and not column.has_topic("death")
    is_status = column.has_topic("survival") and column.has_topic("outcome")
    is_inverted = is_survival and not (is_status and column.levels[0].isdigit())
    expected = int(not (is_inverted or column.has_topic("no_move")))
    return [v for v in column.levels if YES_NO_VALUES.get(normalize_text(v)) == expected]


def choose_death_column(proposal: Proposal, columns: list[Profile]) -> Profile:
    """Choose among `columns`, ordered by specificity, and ask where they disagree."""
    died = {column: column.mark_levels(_infer_death_values(column)) for column in columns}
    if id_column := proposal.draft.get("id"):
        codes = id_column.table.get_text(id_column.name).codes
        for column, row_values in died.items():
            died[column] = np.full(codes.max() + 2, np.nan)
            np.fmax.at(died[column], codes, row_values)
    conflicts = [c for c in columns if ((died[c] == 1) != (died[columns[0]] == 1)).any()]
    best = min(died, key=lambda c: (c in conflicts, np.isnan(died[c]).sum(), not c.death_levels))
    ranks = [rank_specificity(column) for column in (columns[0], *conflicts[:1])]
    code = "other_death_column" if ranks[0] < ranks[-1] else "death_column"
    return proposal.choose_value(code, "", [best, *conflicts])


def choose_event_values(proposal: Proposal, column: Profile, is_certain: bool = True) -> list[str]:
    """Return the values of `column` that mean the event; ask if the coding is ambiguous."""
    values = _infer_death_values(column)
    if any(matches_topic(value, "later") for value in values):
        proposal.get_answer("late_death_value", column, levels=values)
    is_two_way = column.has_topic("alive") and column.has_topic("survival", "outcome")
    is_certain &= not ((is_two_way and not column.is_about("death")) or column.has_topic("no_move"))
    if column.death_levels or (is_certain and column.kind == "yes/no"):
        return values
    unknown = [level for level in column.levels if normalize_text(level) in UNKNOWN_CODES]
    if unknown and proposal.get_answer("unknown_code", column, codes=unknown) == "exclude":
        proposal.merge_entries("missing", {column.name: unknown})
    options = [level for level in dict.fromkeys(values + column.levels) if level not in unknown]
    options += ["none"] * (column.kind == "category" or not options)
    return [v for v in [proposal.get_answer("death_value", column, *options)] if v in column.levels]


def find_ongoing_values(proposal: Proposal, column: Profile, levels: list[str]) -> list[str]:
    """Return the outcomes among `levels` that do not end the admission, such as Still admitted."""
    levels = [level for level in levels if not matches_topic(level, "care_facility")]
    explicit = [level for level in levels if matches_topic(level, "censored")]
    if unknown := [level for level in levels if normalize_text(level) in VOCABULARY["unknown"]]:
        is_excluded = proposal.draft["layout"] == "patients"  # The build reports those.
        if is_excluded or proposal.get_answer("unknown_outcome", column, levels=unknown) != "left":
            explicit += unknown
    topics = ("discharge", "transfer_out", "icu", "ward", "under_care")
    ended = [v for v in levels if affirms_topic(v, "discharge") and not matches_topic(v, "icu")]
    moved = [level for level in levels if affirms_topic(level, "transfer_out")]
    ended += [level for level in moved if not matches_topic(level, "icu", "ward")]
    inferred = [v for v in levels if matches_topic(v, *topics) and not affirms_topic(v, "death")]
    inferred = [level for level in inferred if level not in explicit + ended]
    is_ongoing = inferred and proposal.get_answer("ongoing", column, levels=inferred) == "ongoing"
    return explicit + inferred if is_ongoing else explicit
