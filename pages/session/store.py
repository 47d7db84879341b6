"""The workspaces of all browser tabs, in the server's memory, with their expiry and eviction."""

import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from pages.session.config import ServerLimits
from pages.session.worker_pool import WorkerPool
from pages.session.workspace import Workspace

_MAX_REMOVAL_RECORDS = 10_000


class TabId(NamedTuple):
    """Names a workspace. `browser` is the secret in the cookie; neither part is in any address."""

    browser: str
    tab: str


class RemovalReason(Enum):
    """Why a workspace is no longer in the store."""

    FORGOTTEN = auto()
    IDLE = auto()
    MEMORY = auto()
    TOO_LARGE = auto()
    MOVED = auto()


class WorkspaceStore:
    """Thread-safe map from tabs to workspaces. `clock` returns seconds."""

    def __init__(self, limits: ServerLimits, clock: Callable[[], float] = time.monotonic) -> None:
        self.limits = limits
        self.pool = WorkerPool(limits.cores, limits.max_queue)
        self._clock, self._max_bytes = clock, limits.max_memory_mb * 1e6
        self._lock = threading.RLock()
        self._workspaces: dict[TabId, Workspace] = {}
        self._last_used: dict[TabId, float] = {}
        self._removal_reasons: dict[TabId, RemovalReason] = {}

    def open_workspace(self, tab_id: TabId) -> Workspace:
        """Return the tab's workspace, created if necessary, and restart its idle time."""
        with self._lock:
            if tab_id not in self._workspaces:
                self._workspaces[tab_id] = Workspace(self.pool)
            self._last_used[tab_id] = self._clock()
            return self._workspaces[tab_id]

    def find_workspace(self, tab_id: TabId) -> Workspace | None:
        """Return the tab's workspace, if it has one, without restarting its idle time."""
        return self._workspaces.get(tab_id)

    def list_workspaces(self, browser: str | None = None) -> dict[TabId, Workspace]:
        """Return the workspaces of `browser` (default: of all), least recently used first."""
        with self._lock:
            tab_ids = sorted(self._workspaces, key=self._last_used.__getitem__)
            return {
                tab_id: self._workspaces[tab_id]
                for tab_id in tab_ids
                if browser in (None, tab_id.browser)
            }

    def move_workspace(self, source: TabId, target: TabId) -> None:
        """Give the workspace of `source` to `target`, whose own workspace is removed."""
        with self._lock:
            if source in self._workspaces:
                self.remove_workspace(target, None)
                self._workspaces[target] = self._workspaces.pop(source)
                del self._last_used[source]
                self._last_used[target] = self._clock()
                self._removal_reasons[source] = RemovalReason.MOVED

    def remove_workspace(self, tab_id: TabId, reason: RemovalReason | None) -> None:
        """Cancel the workspace's jobs and release its data; record `reason` if it had any."""
        with self._lock:
            if (workspace := self._workspaces.pop(tab_id, None)) is None:
                return
            del self._last_used[tab_id]
            if reason and workspace.has_work:
                self._removal_reasons[tab_id] = reason
                if len(self._removal_reasons) > _MAX_REMOVAL_RECORDS:
                    del self._removal_reasons[next(iter(self._removal_reasons))]
            workspace.release_data()

    def pop_removal_reason(self, tab_id: TabId) -> RemovalReason | None:
        """Return, once, why the tab's previous workspace was removed."""
        return self._removal_reasons.pop(tab_id, None)

    def enforce_limits(self) -> None:
        """Remove idle workspaces, then free memory until the total is within the cap.

        Values that can be recomputed go before any workspace does, least recently used first. A
        workspace that alone exceeds the cap is removed, at no cost to the others.
        """
        with self._lock:
            now = self._clock()
            for tab_id, workspace in self.list_workspaces().items():
                if workspace.jobs.is_busy:
                    self._last_used[tab_id] = now
                elif now - self._last_used[tab_id] > 60 * self.limits.idle_minutes:
                    self.remove_workspace(tab_id, RemovalReason.IDLE)
                if workspace.size_bytes > self._max_bytes:
                    workspace.drop_checkpoint_values()
                if workspace.size_bytes > self._max_bytes:
                    self.remove_workspace(tab_id, RemovalReason.TOO_LARGE)
            workspaces = {
                tab_id: workspace
                for tab_id, workspace in self.list_workspaces().items()
                if workspace.has_work
            }
            older_tab_ids = list(workspaces)[:-1]
            for tab_id in older_tab_ids:
                if self._is_over_cap() and not workspaces[tab_id].jobs.is_busy:
                    workspaces[tab_id].drop_intermediate_values()
            for workspace in workspaces.values():
                if self._is_over_cap():
                    workspace.drop_checkpoint_values()
            for tab_id in older_tab_ids:
                if self._is_over_cap():
                    self.remove_workspace(tab_id, RemovalReason.MEMORY)

    def _is_over_cap(self) -> bool:
        total_bytes = sum(workspace.size_bytes for workspace in self._workspaces.values())
        return total_bytes > self._max_bytes
