"""Where the patients went: the diagram, who was excluded, and the rules that were applied."""

from itertools import groupby

import pandas as pd
import streamlit as st

from msvi_core import Cohort
from msvi_core.data.accounting import DeathReconciliation, StateMerge
from msvi_core.data.mapping_edits import add_deaths_after_discharge
from msvi_core.data.text import quote_values
from msvi_core.output import charts, cohort_tables, tables
from msvi_core.text import format_count
from pages.components import display
from pages.components.connection import get_workspace
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.components.text import escape_markdown, format_bullets
from pages.session.mapping_draft import MappingDraft


def render_accounting(keyed_cohort: Keyed[Cohort], draft: MappingDraft) -> None:
    """Render the state diagram with the counts of patients, problems and rules."""
    cohort = keyed_cohort.value
    summary = run_cached_job(
        "diagram",
        keyed_cohort.key,
        lambda _: (charts.plot_state_diagram(cohort), _tabulate_flow(cohort)),
        "Counting the moves",
    )
    if summary is None:
        return
    # The chart needs its width, so in a narrow window the table wraps beneath it.
    with st.container(horizontal=True, gap="medium", vertical_alignment="center"):
        with st.container(width=720):
            display.render_chart(summary[0], "diagram")
        display.render_table(summary[1], width=310)

    if cohort.mapping and cohort.mapping.split_admissions:
        st.caption("Each admission counts as a patient, here and in every result.")
    for state in cohort.accounting.open_ended_states:
        name = escape_markdown(state)
        st.caption(
            f"No time of leaving {name} is mapped, so a stay in {name} runs to the end of the"
            " admission or the next state, and includes any time after going back."
        )
    _render_deaths(cohort, draft)
    _render_merges(cohort.accounting.merges)
    if len(problems := cohort.problems):
        title = (
            f"{format_count(cohort.excluded_count, 'patient')} set aside, and why"
            if cohort.excluded_count
            else "Notes on single rows; nobody was set aside"
        )
        if (panel := display.render_panel(title, "problems")).open:
            with panel:
                display.render_table(problems.rename(columns=str.capitalize))
                display.render_table_download(
                    "Problem rows (patient-level)", "problems.csv", keyed_cohort.key, problems
                )
    if len(cohort.rules):
        with st.expander(f"{format_count(len(cohort.rules), 'rule')} turned rows into stays"):
            display.render_table(tables.tabulate_rules(cohort))


def _tabulate_flow(cohort: Cohort) -> pd.DataFrame:
    """Return the counts of the flow chart, with the exclusions as one row."""
    rows = [("In the files", cohort.patients_in_file)]
    rows += [
        (s.description, s.patient_count)
        for s in cohort.accounting.steps
        if s.kind == "filter" and s.patient_count
    ]
    rows += [("Set aside", cohort.excluded_count), ("Analysed", cohort.patient_count)]
    rows += [(f"… {text}", n) for text, n in cohort_tables.build_flow_chart(cohort).outcomes]
    is_split = cohort.mapping and cohort.mapping.split_admissions
    return pd.DataFrame(rows, columns=["Admissions" if is_split else "Patients", "Count"])


def _render_deaths(cohort: Cohort, draft: MappingDraft) -> None:
    """Render how the cohort's deaths compare with each column of the file that records deaths."""
    records = cohort.accounting.deaths
    if not records:
        return
    deaths = format_count(records[0].cohort_count, "death")
    if not any(record.differences for record in records):
        columns = escape_markdown(quote_values(record.column for record in records))
        st.markdown(f":material/check: **{deaths}**, the same patients as in {columns}.")
        return
    st.markdown(f"**{deaths} analysed**\n" + format_bullets(map(_describe_deaths, records)))
    mapped_columns = {
        state.get(key) for state in draft.values.get("states", ()) for key in ("flag", "time")
    }
    later_count = max(
        (
            -difference.patient_count
            for record in records
            for difference in record.differences
            if difference.code == "after_final_state" and record.column in mapped_columns
        ),
        default=0,
    )
    if later_count and cohort.mapping and cohort.mapping.layout == "patients":
        st.button(
            f"Analyse the {format_count(later_count, 'death')} after discharge as a transition",
            icon=":material/add:",
            on_click=_add_later_deaths,
            args=(draft,),
        )


def _describe_deaths(record: DeathReconciliation) -> str:
    reasons = [f"{abs(each.patient_count):,} {each.description}" for each in record.differences]
    detail = "; ".join(reasons) or "the same patients"
    return f'"{record.column}" records {record.file_count:,}: {detail}.'


def _add_later_deaths(draft: MappingDraft) -> None:
    get_workspace().save_checkpoint("Discharge is no longer a final state.")
    draft.replace_values(add_deaths_after_discharge(draft.values))


def _render_merges(merges: tuple[StateMerge, ...]) -> None:
    """Render a line for each state that several values share, with each value's patients."""
    lines = [
        f"{state}: " + ", ".join(f"{merge.code} ({merge.patient_count:,})" for merge in group)
        for state, group in groupby(merges, lambda merge: merge.state)
    ]
    if lines:
        st.markdown("**Merged into one state** (patients in brackets)\n" + format_bullets(lines))
