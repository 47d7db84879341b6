"""Every use of Streamlit beyond its public interface. Check this module on each upgrade."""

from typing import Any

from streamlit import error_util, runtime
from streamlit.delta_generator import DeltaGenerator
from streamlit.elements.lib.mutable_expander_container import ExpanderContainer
from streamlit.navigation.page import Page
from streamlit.runtime.memory_media_file_storage import _calculate_file_id
from streamlit.runtime.memory_uploaded_file_manager import MemoryUploadedFileManager
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.scriptrunner_utils.script_run_context import ThreadState

__all__ = ["DeltaGenerator", "ExpanderContainer", "Page"]


def suppress_exception_log() -> None:
    """Stop Streamlit from logging an uncaught exception, whose message may quote a cell."""
    error_util._LOGGER.addFilter(lambda record: not record.exc_info)


def get_session_state() -> Any:
    """Return the session state for use in a callback.

    Each access to `st.session_state` lets a pending rerun abort the callback, losing the edit.
    """
    context = get_script_run_ctx()
    assert context is not None
    return context.session_state._state


def delete_widget_callbacks(only_stale: bool) -> None:
    """Drop the records of widgets, whose callbacks refer to tables; rendering restores a record.

    Streamlit keeps the record of every widget that a session has ever rendered.
    """
    state = get_session_state()
    widgets = state._new_widget_state
    live_ids = {*widgets.states, *state._old_state} if only_stale else set()
    for widget_id in widgets.widget_metadata.keys() - live_ids:
        del widgets.widget_metadata[widget_id]


def is_inside_fragment() -> bool:
    """Return whether the element being rendered belongs to a fragment, such as a dialog."""
    return ThreadState.get().fragment_id is not None


def is_fragment_run() -> bool:
    """Return whether this run, with its callbacks, is of fragments only."""
    context = get_script_run_ctx()
    return bool(context and context.fragment_ids_this_run)


def get_session_id() -> str:
    """Return the id of the Streamlit session whose script runs in this thread."""
    context = get_script_run_ctx()
    assert context is not None
    return context.session_id


def is_session_connected(session_id: str) -> bool:
    """Return whether a browser is connected to the session."""
    return runtime.get_instance().is_active_session(session_id)


def close_session(session_id: str) -> None:
    """Free a session, which Streamlit would keep until another visitor comes or goes.

    Call it from the server's event loop.
    """
    runtime.get_instance().close_session(session_id)


def delete_uploaded_file(file_id: str) -> None:
    """Drop Streamlit's own copy of an upload, which it would keep until the session closes."""
    context = get_script_run_ctx()
    assert context is not None
    if isinstance(files := context.uploaded_file_mgr, MemoryUploadedFileManager):
        files.remove_file(context.session_id, file_id)


def retain_download(holder: str, data: bytes, mime_type: str, file_name: str) -> str:
    """Keep a generated file until `delete_downloads(holder)`, and return its id under /media/.

    Otherwise any visitor's next two script runs would delete it, perhaps before it is fetched.
    """
    manager, file_id = (
        runtime.get_instance().media_file_mgr,
        _calculate_file_id(data, mime_type, file_name),
    )
    with manager._lock:
        manager._files_by_session_and_coord[holder][file_id] = file_id
    return file_id


def delete_downloads(holder: str) -> None:
    """Delete the files that only `holder`, a session id or a name in `retain_download`, keeps."""
    manager = runtime.get_instance().media_file_mgr
    manager.clear_session_refs(holder)
    manager.remove_orphaned_files()  # the first call only marks a download
    manager.remove_orphaned_files()


def delete_session_content(session_id: str) -> None:
    """Drop the tables and download callbacks that a session's page refers to."""
    runtime.get_instance().dataframe_source_mgr.clear_all_for_session(session_id)
    delete_downloads(session_id)
