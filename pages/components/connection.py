"""Connects a Streamlit session, which a reload ends, to its tab's workspace, which outlives it."""

from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

from pages.components import server, streamlit_internals
from pages.session.store import RemovalReason, TabId
from pages.session.workspace import Workspace

_HEARTBEAT_SECONDS = 10
_MAX_TAB_ID_LENGTH = 64
_TAB_ID_KEY, _IDENTITY_KEY, _WORKSPACE_KEY = "tab id", "tab-identity", "workspace owner"


def get_tab_id() -> TabId:
    """Return the id of the tab that this session shows."""
    tab_id: TabId = streamlit_internals.get_session_state()[_TAB_ID_KEY]
    return tab_id


def get_workspace() -> Workspace:
    """Return this tab's workspace. Using it restarts its idle time."""
    return server.store.open_workspace(get_tab_id())


def connect_workspace() -> bool:
    """Attach the session to its workspace; return False until the tab has identified itself."""
    state, store = st.session_state, server.store
    browser = st.context.cookies.get(server.COOKIE_NAME)
    had_work = False
    if _TAB_ID_KEY not in state:
        if not isinstance(browser, str):  # cookies are blocked: the work ends with the session
            state[_TAB_ID_KEY] = TabId(streamlit_internals.get_session_id(), "")
        elif tab := state.get(_IDENTITY_KEY, {}).get("tab"):
            state[_TAB_ID_KEY] = TabId(browser, str(tab["id"])[:_MAX_TAB_ID_LENGTH])
            had_work = tab["hadWork"] and store.find_workspace(get_tab_id()) is None
        else:
            _render_identity({"isKnown": False})
            return False
    server.register_session(get_tab_id())
    if not isinstance(browser, str):  # no browser displays the body of a refused download
        st.bottom.warning(server.NO_COOKIE_MESSAGE, icon=":material/cookie_off:")
    workspace = get_workspace()
    is_same_workspace = state.get(_WORKSPACE_KEY, workspace.jobs.owner) is workspace.jobs.owner
    if not is_same_workspace:
        for key in set(state) - {_TAB_ID_KEY, _IDENTITY_KEY}:
            del state[key]  # widget values name the columns of the previous workspace
    streamlit_internals.delete_widget_callbacks(only_stale=is_same_workspace)
    state[_WORKSPACE_KEY] = workspace.jobs.owner
    if (reason := store.pop_removal_reason(get_tab_id())) or had_work:
        workspace.add_notice([_describe_removal(reason)])
    _render_identity({"isKnown": True, "hasWork": workspace.has_work})
    _watch_workspace()
    return True


@cache
def _register_identity_component() -> Any:
    script = Path(__file__).with_name("tab_identity.js").read_text(encoding="utf-8")
    return st.components.v2.component("tab_identity", js=script)


def _render_identity(data: dict[str, bool]) -> None:
    _register_identity_component()(key=_IDENTITY_KEY, data=data, on_tab_change=lambda: None)


@st.fragment(run_every=_HEARTBEAT_SECONDS)
def _watch_workspace() -> None:
    """Redraw the page once its workspace has gone.

    While a timed fragment exists, the browser also reruns the page when it reconnects.
    """
    workspace = server.store.find_workspace(get_tab_id())
    if workspace is None or workspace.jobs.owner is not st.session_state[_WORKSPACE_KEY]:
        st.rerun()


def _describe_removal(reason: RemovalReason | None) -> str:
    remedy = " Upload the files again; a saved analysis restores your choices."
    match reason:
        case RemovalReason.FORGOTTEN:
            return "Your data, results and downloads have been removed from the server."
        case RemovalReason.MOVED:
            return "This tab's work has been continued in another tab."
        case RemovalReason.IDLE:
            idle_time = server.store.limits.idle_description
            return f"Your work has expired: it was not used for {idle_time}.{remedy}"
        case RemovalReason.MEMORY:
            return f"Your work has expired: the server needed the memory.{remedy}"
        case RemovalReason.TOO_LARGE:
            return (
                f"Your data needed more than the {server.store.limits.max_memory_mb:,.0f} MB that"
                " this server allows, and has been removed. Upload fewer columns or rows, or have"
                " the server started with a higher MSVI_MAX_MEMORY_MB."
            )
        case None:
            return f"Your work has expired: the server or the browser was restarted.{remedy}"
