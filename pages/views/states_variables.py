"""The variable review: which columns are ranked, with their types, ranges, labels and units."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import get_args

import pandas as pd
import streamlit as st

import msvi_core as msvi
from msvi_core.data.reading import ColumnType
from msvi_core.text import format_count
from pages.components import steps
from pages.components.connection import get_workspace
from pages.components.inputs import bind_attribute, render_button, render_editor
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed, MappingState
from pages.components.text import format_bullets
from pages.session.mapping_draft import MappingDraft, list_reserved_columns
from pages.session.schema_draft import FieldValues

_MAX_WARNINGS = 8
_MAX_VISIBLE_ROWS = 20
_ROW_PIXELS = 35
_MISSING_THRESHOLDS = {f"Over {percent}% missing": percent for percent in (0, 5, 20, 50)}
_COLUMN_TYPES = ["number", "yes/no", "category", "date", "text", "empty"]
_MAPPING_KEYS = {"type": "types", "only": "limited_to"} | {
    key: key for key in ("labels", "units", "missing")
}
_UNRANKED_TYPES = ["date", "text", "empty"]
_COLUMN_CONFIG = {
    "use": st.column_config.CheckboxColumn("Rank", width=68),
    "column": st.column_config.TextColumn("Column", width=170, disabled=True),
    "type": st.column_config.SelectboxColumn(
        "Type",
        options=_COLUMN_TYPES,
        width=84,
        help="Choose category for numbers that are codes. Clear the cell to undo a correction.",
    ),
    "blank": st.column_config.NumberColumn(
        "Missing", format="%.1f%%", width=72, disabled=True, help="The percentage of rows."
    ),
    "values": st.column_config.TextColumn("Range or levels", width=150, disabled=True),
    "labels": st.column_config.TextColumn(
        "Label", width=120, help="Shown for the column's name in every chart, sentence and export."
    ),
    "units": st.column_config.TextColumn("Unit", width=64),
    "note": st.column_config.TextColumn("Note", width=560, disabled=True),
    "missing": st.column_config.TextColumn(
        "Missing codes", width=122, help="Values that mean a blank, such as 999; -1."
    ),
}


@dataclass
class _VariableFilter:
    search: str = ""
    selection: str = "All"
    column_type: str | None = None
    missing: str | None = None


def render_variable_review(
    table: Keyed[pd.DataFrame],
    draft: MappingDraft,
    state: MappingState,
    cohort: Keyed[msvi.Cohort] | None,
) -> None:
    """Render the table in which the user selects, labels and corrects the variables of `draft`."""
    st.header("Variables", anchor="variables")
    st.markdown(
        "**Keep only what was known on entering the state.** A later treatment or complication"
        " would top the ranking for the wrong reason."
    )
    with st.container():
        if cohort:
            _render_leaks(draft, cohort)
    mapping = state.mapping
    summary = run_cached_job(
        "variable summary",
        (table.key, mapping.types, mapping.missing),
        lambda _: msvi.describe_columns(table.value, mapping),
        "Summarising the columns",
    )
    if summary is None:
        return
    rows = _tabulate_variables(summary, len(table.value), draft, state)
    visible_rows = rows[_filter_rows(rows, draft)]
    with st.container(horizontal=True, vertical_alignment="center"):
        reason = "No column matches." if visible_rows.empty else None
        for label, is_selected in (("Tick these", True), ("Untick these", False)):
            # Ticking ids, dates or free text in bulk could only fail or name patients.
            names = visible_rows.index[~visible_rows["type"].isin(_UNRANKED_TYPES * is_selected)]
            render_button(
                label, reason, on_click=_select_variables, args=(draft, names, is_selected)
            )
        st.button("Restore suggestion", on_click=_restore_suggestion, args=(draft,))
        ranked_count = int(rows["use"].sum())
        st.caption(
            f"{format_count(ranked_count, 'column')} will be ranked, and"
            f" {len(rows) - ranked_count:,} left out. {len(visible_rows):,} shown."
        )
    if not visible_rows.empty:
        _render_rows(visible_rows, draft, cohort.value if cohort else None)


def _render_leaks(draft: MappingDraft, cohort: Keyed[msvi.Cohort]) -> None:
    leaks = steps.get_leaks(cohort)
    if leaks is None or leaks.empty:
        return
    lines = list(leaks["variable"] + ": " + leaks["warning"])
    if len(lines) > _MAX_WARNINGS:
        lines[_MAX_WARNINGS:] = [f"And {len(lines) - _MAX_WARNINGS:,} more."]
    st.warning(
        format_bullets(lines), title="These may give away an outcome", icon=":material/warning:"
    )
    st.button("Leave these out", on_click=_select_variables, args=(draft, leaks["variable"], False))


def _tabulate_variables(
    summary: pd.DataFrame, row_count: int, draft: MappingDraft, state: MappingState
) -> pd.DataFrame:
    """Return the editor's cells for each column of `summary` that does not make the paths."""
    mapping, ranked = state.mapping, set(state.mapping.variables)
    summary = summary.set_index("column", drop=False)
    summary = summary[~summary.index.isin(list_reserved_columns(mapping))]
    names = list(summary.index)
    notes = [
        ("New column. " if name in draft.new_columns else "") + (state.left_out.get(name) or note)
        for name, note in summary["note"].items()
    ]
    cells = {
        "use": [name in ranked for name in names],
        "column": names,
        "type": summary["type"],
        "blank": 100 * summary["blanks"] / row_count,
        "values": summary["values"],
        "labels": [mapping.labels.get(name, "") for name in names],
        "units": [mapping.units.get(name, "") for name in names],
        "only": [list(draft.values.get("limited_to", {}).get(name, ())) for name in names],
        "missing": ["; ".join(mapping.missing.get(name, ())) for name in names],
        "note": notes,
    }
    return pd.DataFrame(cells, index=names)


def _filter_rows(rows: pd.DataFrame, draft: MappingDraft) -> pd.Series:
    """Render the filters, and return which of `rows` pass them."""
    view = get_workspace().get_view(_VariableFilter)
    selections = {"All": True, "Ranked": rows["use"], "Left out": ~rows["use"]}
    if draft.new_columns:
        selections["New"] = rows["column"].isin(draft.new_columns)
    if view.selection not in selections:
        view.selection = "All"
    bar = st.container(horizontal=True, vertical_alignment="center")
    bar.text_input(
        "Find a column",
        placeholder="Find a column",
        icon=":material/search:",
        label_visibility="collapsed",
        width=230,
        **bind_attribute(view, "search"),
    )
    bar.segmented_control(
        "Show",
        selections,
        required=True,
        label_visibility="collapsed",
        **bind_attribute(view, "selection"),
    )
    for label, options, attribute in (
        ("Any type", _COLUMN_TYPES, "column_type"),
        ("Any missingness", list(_MISSING_THRESHOLDS), "missing"),
    ):
        bar.selectbox(
            label,
            options,
            index=None,
            placeholder=label,
            label_visibility="collapsed",
            width=190,
            **bind_attribute(view, attribute),
        )
    texts = (rows["column"] + " " + rows["labels"]).map(str.casefold)
    is_visible = texts.map(lambda text: view.search.casefold() in text) & selections[view.selection]
    if view.column_type:
        is_visible &= rows["type"] == view.column_type
    if view.missing:
        is_visible &= rows["blank"] > _MISSING_THRESHOLDS[view.missing]
    return is_visible.astype(bool)


def _render_rows(rows: pd.DataFrame, draft: MappingDraft, cohort: msvi.Cohort | None) -> None:
    states = [name for name in cohort.states if name not in cohort.final_states] if cohort else []
    only_in = st.column_config.MultiselectColumn(
        "Only in",
        options=states,
        width=84,
        help="For a value known only in some states, such as a score on entering ICU.",
    )
    render_editor(
        rows,
        "variables",
        partial(_update_variable, draft),
        column_config=_COLUMN_CONFIG | {"only": only_in},
        height=_ROW_PIXELS * (min(len(rows), _MAX_VISIBLE_ROWS) + 1) + 14,
    )


def _update_variable(draft: MappingDraft, name: str, cells: FieldValues) -> None:
    """Write the edited `cells` of column `name` to `draft`; an emptied cell removes its entry."""
    if "use" in cells:
        draft.selections[name] = cells["use"]
    if cells.get("only"):
        draft.selections.setdefault(name, True)
    for column in cells.keys() & _MAPPING_KEYS.keys():
        entries, value = draft.values.setdefault(_MAPPING_KEYS[column], {}), cells[column]
        if column == "missing":
            value = [code.strip() for code in (value or "").split(";") if code.strip()]
        elif isinstance(value, str):
            # A yes/no column is detected, not declared.
            value = (
                None if column == "type" and value not in get_args(ColumnType) else value.strip()
            )
        if value:
            entries[name] = value
        else:
            entries.pop(name, None)


def _select_variables(draft: MappingDraft, names: Iterable[str], selected: bool) -> None:
    get_workspace().save_checkpoint("The selection of variables was changed.")
    draft.selections |= dict.fromkeys(names, selected)


def _restore_suggestion(draft: MappingDraft) -> None:
    get_workspace().save_checkpoint("The suggested variables replaced your selection.")
    draft.saved_variables, draft.selections = None, {}
