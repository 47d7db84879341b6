"""The server's side of keeping work: the browser cookie, access to downloads and the clean-up."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

from starlette.datastructures import MutableHeaders
from starlette.formparsers import MultiPartParser
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from msvi_core.allocator import release_free_memory, set_malloc_thresholds
from pages.components import streamlit_internals
from pages.session.config import ServerLimits
from pages.session.store import RemovalReason, TabId, WorkspaceStore

COOKIE_NAME = "msvi_browser"
NO_COOKIE_MESSAGE = (
    "This browser sends no cookie to msvi, so downloads are refused: the cookie is what keeps your"
    " files from other visitors. Allow cookies for this address, then reload the page."
)

_CLEANUP_INTERVAL_SECONDS = 1.0
_WORKER_START_DELAY_SECONDS = 3.0
"""The workers' imports would otherwise slow the first page."""
_DOWNLOAD_LIFETIME_SECONDS = 60.0

store = WorkspaceStore(ServerLimits.from_environment())


@dataclass(frozen=True)
class _Download:
    tab_id: TabId
    file_id: str
    expiry_time: float


_downloads: dict[str, _Download] = {}
_tab_ids_by_session: dict[str, TabId] = {}


def register_session(tab_id: TabId) -> None:
    """Record that the current Streamlit session shows `tab_id`, and is the latest to do so."""
    session_id = streamlit_internals.get_session_id()
    _tab_ids_by_session.pop(session_id, None)
    _tab_ids_by_session[session_id] = tab_id


def list_connected_tabs() -> set[TabId]:
    """Return the tabs that are open in a browser and connected."""
    sessions = _tab_ids_by_session.copy()
    return {tab for key, tab in sessions.items() if streamlit_internals.is_session_connected(key)}


def register_download(tab_id: TabId, data: bytes, mime_type: str, file_name: str) -> None:
    """Serve a generated file for a minute, and only to the browser of `tab_id`."""
    holder = secrets.token_hex()
    file_id = streamlit_internals.retain_download(holder, data, mime_type, file_name)
    _downloads[holder] = _Download(tab_id, file_id, time.monotonic() + _DOWNLOAD_LIFETIME_SECONDS)


def forget_tab(tab_id: TabId) -> None:
    """Remove the tab's workspace and downloads at once."""
    store.remove_workspace(tab_id, RemovalReason.FORGOTTEN)
    _delete_stale_downloads()


class BrowserCookieMiddleware:
    """Gives each browser a secret cookie, and refuses it the downloads of other browsers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = HTTPConnection(scope)
        browser = request.cookies.get(COOKIE_NAME)
        file_id = PurePosixPath(scope["path"]).stem
        owners = {
            item.tab_id.browser for item in _downloads.copy().values() if item.file_id == file_id
        }
        if owners and browser not in owners:
            text = "File not found" if browser else NO_COOKIE_MESSAGE
            await PlainTextResponse(text, 404)(scope, receive, send)
            return

        async def send_response(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if owners:
                    headers["Cache-Control"] = "no-store"
                # Only with the page: parallel requests for its assets would each get a new value.
                if not browser and "text/html" in request.headers.get("accept", ""):
                    headers.append("Set-Cookie", _make_cookie(request))
            await send(message)

        await self._app(scope, receive, send_response)


@asynccontextmanager
async def lifespan(app: object) -> AsyncIterator[None]:
    """Run the workers and the clean-up for as long as the server runs."""
    MultiPartParser.spool_max_size = 0  # or an upload over 1 MB would pass through the disk
    streamlit_internals.suppress_exception_log()
    set_malloc_thresholds()
    asyncio.get_running_loop().call_later(_WORKER_START_DELAY_SECONDS, store.pool.start_workers)
    cleanup = asyncio.create_task(_run_cleanup())
    try:
        yield
    finally:
        cleanup.cancel()
        store.pool.stop_workers()


def _make_cookie(request: HTTPConnection) -> str:
    is_secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
    attributes = "Path=/; HttpOnly; SameSite=Lax" + ("; Secure" if is_secure else "")
    return f"{COOKIE_NAME}={secrets.token_urlsafe(32)}; {attributes}"


async def _run_cleanup() -> None:
    previous_owners: set[object] = set()
    pending_release_count = 0
    while True:
        await asyncio.sleep(_CLEANUP_INTERVAL_SECONDS)
        await asyncio.to_thread(store.enforce_limits)
        _delete_stale_downloads()
        _close_stale_sessions()
        owners = {item.jobs.owner for item in store.list_workspaces().values() if item.has_work}
        await asyncio.to_thread(store.pool.replace_workers, owners)
        if previous_owners - owners:
            pending_release_count = 3  # cancelled jobs and script runs take a moment to end
        if pending_release_count:
            pending_release_count -= 1
            await asyncio.to_thread(release_free_memory)
        previous_owners = owners


def _delete_stale_downloads() -> None:
    for holder, download in _downloads.copy().items():
        workspace = store.find_workspace(download.tab_id)
        if workspace is None or time.monotonic() > download.expiry_time:
            streamlit_internals.delete_downloads(holder)
            _downloads.pop(holder, None)


def _close_stale_sessions() -> None:
    """Close each disconnected session whose workspace is gone or has a newer session."""
    sessions = _tab_ids_by_session.copy()
    latest_sessions = {tab_id: session_id for session_id, tab_id in sessions.items()}
    for session_id, tab_id in sessions.items():
        is_removed = store.find_workspace(tab_id) is None
        if streamlit_internals.is_session_connected(session_id):
            if is_removed:
                streamlit_internals.delete_session_content(session_id)
        elif is_removed or latest_sessions[tab_id] != session_id:
            del _tab_ids_by_session[session_id]
            streamlit_internals.close_session(session_id)
