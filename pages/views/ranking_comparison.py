"""Pinning a ranking, and comparing the present one with it."""

import streamlit as st

from msvi_core.output import charts, findings
from msvi_core.output.transition_rows import list_transitions
from pages.components import display
from pages.components.connection import get_workspace
from pages.components.text import escape_markdown, format_bullets
from pages.session.pinned_result import PinnedResult, RankingRecord


def render_pin_button(current: RankingRecord) -> None:
    """Render the button that pins `current`, or unpins it if it is pinned."""
    view = get_workspace().get_view(PinnedResult)
    is_pinned = view.record is not None and view.record.result is current.result
    replaces = " It replaces the pinned result." if view.record else ""
    st.button(
        "Unpin" if is_pinned else "Pin",
        key="pin",
        icon=":material/keep_off:" if is_pinned else ":material/keep:",
        help=None if is_pinned else f"Keep this result, to compare it with the next.{replaces}",
        on_click=setattr,
        args=(view, "record", None if is_pinned else current),
    )


def render_comparison(pinned: RankingRecord, current: RankingRecord) -> None:
    """Render what differs in the inputs, and the two rankings of a transition side by side."""
    if pinned.result is current.result:
        st.info(
            "This result is pinned. Change the settings above or the variables in step 2, and"
            " rank again to see the two side by side."
        )
        return
    with st.container(horizontal=True):
        changes = pinned.describe_changes(current) or ["The data and settings are the same."]
        st.markdown(f"**Since the pinned result**\n{format_bullets(changes)}", width="stretch")
        view = get_workspace().get_view(PinnedResult)
        st.button(
            "Unpin", icon=":material/keep_off:", on_click=setattr, args=(view, "record", None)
        )
    pinned_transitions = list_transitions(pinned.result.transitions)
    transitions = [
        item for item in list_transitions(current.result.transitions) if item in pinned_transitions
    ]
    if not transitions:
        st.info("The two results have no transition in common.")
        return
    arguments = pinned.result, current.result, display.select_transition(transitions)
    st.markdown(escape_markdown(findings.describe_changes(*arguments)))
    display.render_chart(charts.plot_result_comparison(*arguments), "pinned")
