"""The controls above every page: the notice with its Undo, and the menu of the tab's data."""

import streamlit as st

from msvi_core.text import format_list
from pages.components import server
from pages.components.connection import get_tab_id, get_workspace
from pages.components.text import escape_markdown
from pages.session.workspace import Workspace


def render_workspace_controls(page_name: str) -> None:
    """Render the controls for the page called `page_name`."""
    workspace = get_workspace()
    with st.container(key="workspace-menu"), st.popover("Your data", type="tertiary"):
        _render_menu(workspace)
    with st.container():
        _render_notice(workspace, page_name)
        if not workspace.has_work:
            _render_closed_tabs()


def _render_menu(workspace: Workspace) -> None:
    st.caption(
        "This tab's files, choices and results are in the server's memory, for this browser only."
        f" They survive a reload, and are removed after {server.store.limits.idle_description}"
        " without use. Nothing is written to disk."
    )
    for verb, stack, action in (
        ("Undo", workspace.undo_stack, workspace.undo_replacement),
        ("Redo", workspace.redo_stack, workspace.redo_replacement),
    ):
        if stack:
            label = f"{verb}: {escape_markdown(stack[-1].description)}"
            st.button(label, key=verb, on_click=action, icon=f":material/{verb.lower()}:")
    st.button(
        "Forget my data now",
        on_click=server.forget_tab,
        args=(get_tab_id(),),
        icon=":material/delete:",
        help="Removes the files, choices, results and downloads. It cannot be undone.",
    )


def _render_notice(workspace: Workspace, page_name: str) -> None:
    notice = workspace.notice
    if notice and notice.page_name not in (None, page_name):
        notice = workspace.notice = None
    if notice is None:
        return
    notice.page_name = page_name
    with st.container(horizontal=True, vertical_alignment="center", wrap=False, key="notice"):
        st.info(escape_markdown(" ".join(notice.sentences)))
        if notice.offers_undo:
            st.button("Undo", on_click=workspace.undo_replacement, icon=":material/undo:")
        st.button("Dismiss", on_click=setattr, args=(workspace, "notice", None), type="tertiary")


def _render_closed_tabs() -> None:
    """Offer the work that this browser left in tabs that are no longer open."""
    tab_id, connected_tabs = get_tab_id(), server.list_connected_tabs()
    for other_id, other in reversed(server.store.list_workspaces(tab_id.browser).items()):
        if other_id in connected_tabs or not other.has_work:
            continue
        subject = escape_markdown(format_list(other.choices.file_names) or "a simulation")
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.info(f"A closed tab's work on {subject} is still on the server.")
            st.button(
                "Continue it",
                key=f"continue {other_id.tab}",
                on_click=server.store.move_workspace,
                args=(other_id, tab_id),
            )
            st.button(
                "Forget it",
                key=f"forget {other_id.tab}",
                on_click=server.forget_tab,
                args=(other_id,),
            )
