"""Checks of any draft, suggested or edited, against its columns and its cohort."""

import numpy as np

from msvi_core.data.audit_codes import EXCLUDED_ACTION, MISSING_DATA_CODES, Code
from msvi_core.data.cohort import Cohort
from msvi_core.data.layouts.time_units import infer_time_unit
from msvi_core.data.mapping_edits import Draft, add_deaths_after_discharge, list_path_columns
from msvi_core.data.questions import CohortCounts
from msvi_core.data.suggestion.columns import TIME_TOPICS
from msvi_core.data.suggestion.deaths import list_death_columns
from msvi_core.data.suggestion.proposal import Proposal
from msvi_core.data.text import affirms_topic, matches_topic


def check_columns(proposal: Proposal) -> None:
    """Ask about missing codes, units and flags in the mapped columns."""
    draft, keys = proposal.draft, ("time", "start", "stop", "end", "last_seen", "until")
    times = dict.fromkeys(e[k] for e in (draft, *draft.get("states", ())) for k in keys if k in e)
    numbers = [time for time in map(proposal.get_column, times) if time.kind == "number"]
    flagged = [state["time"] for state in draft.get("states", ()) if state.get("flag")]
    for time in numbers:
        negative = time.values[time.values < 0]  # One repeated negative time is a code too.
        is_code = len(negative) > 2 and np.ptp(negative) == 0 and time.name not in flagged
        if code := f"{negative[0]:g}" if is_code else time.find_missing_code(is_time=True):
            is_missing = proposal.get_answer("missing_time", time, number=code) == "missing"
            codes = [v for v in draft.get("missing", {}).get(time.name, ()) if v != code]
            proposal.merge_entries("missing", {time.name: codes + [code] * is_missing})
            proposal.merge_entries("types", {time.name: None if is_missing else "number"})
    units = {time: infer_time_unit(time.table, time.column) for time in numbers}
    if (named := sorted(set(filter(None, units.values())))) and "days" not in named:
        unit = draft.setdefault("time_unit", named[0])
        if unnamed := [time for time in units if units[time] is None]:
            proposal.get_answer("shared_unit", columns=unnamed, unit=unit)
    for state in draft.get("states", ()):
        if state.get("flag") and not state.get("flag_value"):
            _check_flag(proposal, state)


def _check_flag(proposal: Proposal, state: Draft) -> None:
    """Ask about a yes/no flag that never says no, or says no beside a time of entry."""
    flag, time = proposal.get_column(state["flag"]), proposal.get_column(state["time"])
    is_no, suffix = flag.values == 0, "death" if affirms_topic(state["name"], "death") else "flag"
    if flag.kind == "yes/no" and flag.missing_fraction and not is_no.any():
        state["blank_means_no"] = proposal.get_answer(f"blank_{suffix}", flag) == "no"
    is_timed = is_no & (time.days > 0)
    if flag.kind != "yes/no" or is_timed.sum() >= 0.9 * is_no.sum():
        return  # A time beside every no is the end of follow-up.
    for other in proposal.draft["states"]:
        if other is not state and other.get("final"):
            end = proposal.get_column(other["time"])
            is_timed &= ~(time.days > end.days) & (end is not time)
    fields = {"time": time, "state": state["name"]}
    if is_timed.any() and proposal.get_answer(f"contradicted_{suffix}", flag, **fields) == "time":
        state["flag"] = None


def check_blank_until(proposal: Proposal, column: str | None) -> None:
    """Ask what the blanks in the Until `column` mean, given that they cannot mean no return."""
    for state in proposal.draft["states"]:
        if state.get("until") == column:
            state["blank_until"] = proposal.get_answer("blank_until", column, state=state["name"])


def check_cohort(proposal: Proposal, cohort: Cohort) -> None:
    """Ask about exclusions, the time origin, deaths and survivors in the built `cohort`."""
    draft, problems, counts = proposal.draft, cohort.problems, CohortCounts.from_cohort(cohort)
    fraction = counts.excluded / (counts.excluded + counts.patients)
    is_intended = any(state.get("blank_until") == "exclude" for state in draft.get("states", ()))
    if counts.excluded > 2 and fraction > 0.02 and not is_intended:
        excluded = problems[problems["action"] == EXCLUDED_ACTION]
        # Missing cells are a fact of the file; contradictory records point to a wrong mapping.
        is_missing = excluded["code"].isin([code.key for code in MISSING_DATA_CODES])
        is_many = fraction > 1 / 3 or fraction * (1 - is_missing.mean()) > 0.1
        fields = {"fraction": fraction, "cause": excluded["problem"].mode()[0]}
        proposal.get_answer("many_exclusions" if is_many else "exclusions", **fields)
    for name in set(problems["column"][problems["code"] == Code.UNEXPLAINED_BLANK_UNTIL.key]):
        check_blank_until(proposal, name)
    starts = cohort.stays.groupby("patient", observed=True)["start"].first()
    if (starts > 0).mean() > 0.5 and starts.nunique() > 5 and draft["layout"] != "patients":
        column = draft.get("start") or draft.get("time", "")
        draft["reset_origin"] = proposal.get_answer("time_origin", column) == "origin"
    mapped, lost_codes = list_path_columns(draft), ["not_mapped", "after_final_state"]
    has_gaps = (problems["code"] == Code.POSSIBLE_READMISSION.key).any()
    if has_gaps and (days := proposal.get_answer("readmission_gap", draft["id"])) != "none":
        draft["readmission_gap_days"] = float(days)
    if (problems["code"] == Code.ROW_AFTER_DISCHARGE.key).any() or (has_gaps and days != "none"):
        draft["split_admissions"] = proposal.get_answer("readmissions", draft["id"]) == "each"
        lost_codes.remove("after_final_state")
    for record in cohort.accounting.deaths if draft["layout"] != "patients" else ():
        lost = -sum(d.patient_count for d in record.differences if d.code in lost_codes)
        is_used = record.column in mapped and proposal.get_column(record.column).kind != "date"
        if is_used and lost > min(2, 0.1 * record.file_count):
            proposal.get_answer("lost_deaths", record.column, fraction=lost / record.file_count)
    endings = [state for state in cohort.final_states if not affirms_topic(state, "death")]
    if counts.deaths == counts.patients > 10:
        proposal.get_answer("all_died", columns=mapped)
    elif len(endings) == len(cohort.final_states):
        columns = list_death_columns(proposal) + proposal.find_columns("death", *TIME_TOPICS)
        if names := sorted({c.name for c in columns if c.kind != "empty"} - set(mapped)):
            proposal.get_answer("unmapped_deaths", columns=names)
        elif matches_topic(str(endings), "discharge") or not (endings or draft.get("recurrent")):
            proposal.get_answer("no_deaths")
    is_hospital = matches_topic(" ".join(cohort.states), "icu", "ward")
    is_hospital |= matches_topic(draft.get("start", ""), "admission", "hospitalised")
    is_hospital |= any(c.name in mapped for c in proposal.find_columns("exit", "date", "days"))
    if is_hospital and not endings and proposal.get_answer("survivors") == "discharged":
        draft["exit_state"] = "Discharge"
    _check_late_deaths(proposal)


def _check_late_deaths(proposal: Proposal) -> None:
    """Ask about times of death that follow the time of discharge."""
    draft = proposal.draft
    states = {state["name"]: state for state in draft.get("states", ()) if state.get("final")}
    if not {"Death", "Discharge"} <= states.keys():
        return
    death, end = (proposal.get_column(states[name]["time"]) for name in ("Death", "Discharge"))
    delay = (death.days - end.days) * (death.kind == end.kind)
    if name := states["Death"].get("flag"):
        flag, value = proposal.get_column(name), states["Death"].get("flag_value")
        delay[(flag.mark_levels([value]) if value else flag.values) != 1] = np.nan
    for time in (death, end):
        if codes := draft.get("missing", {}).get(time.name):
            delay[time.mark_levels(codes) == 1] = np.nan
    if death.kind == "date":  # A date without a time of day follows that day's other times.
        delay[(end.days % 1 == 0) & (delay < 1)] = 0
    if (delay > 0).any() and not (delay >= 1).any():
        if proposal.get_answer("same_day_death", death, end=end) == "died":
            draft["states"].remove(states["Discharge"])
            draft |= {"last_seen": end.name, "exit_state": "Discharge"}
    elif count := int((delay > 0).sum()):
        follow = proposal.get_answer("late_deaths", death, count=count) == "follow"
        draft |= add_deaths_after_discharge(draft) if follow else {}
