"""Worker processes that share a job's tasks with the calling process.

A new worker spends a second on imports. The caller computes meanwhile, and a worker gets tasks only
once it is ready, so no job waits for the pool to start.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from multiprocessing import resource_tracker
from queue import SimpleQueue
from typing import Any, TypeVar

import cloudpickle
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

T = TypeVar("T")

_IDLE_SECONDS = 300
_PRELOADED_MODULE = "msvi_core.transition_fits"
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}  # Tasks use one thread, so starting more is wasted.

_lock = threading.Lock()
_executors: dict[int, Any] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_executors.clear)  # They serve the parent alone.


class ProcessPool:
    """One job's `slot_count` slots: the calling process, and workers that outlive the job."""

    def __init__(self, slot_count: int) -> None:
        self._executor = start_executor(slot_count - 1)
        self._free_slots: SimpleQueue[bool] = SimpleQueue()  # True is the calling process.
        self._free_slots.put(True)
        for _ in range(slot_count - 1):
            self._executor.submit(int).add_done_callback(lambda _: self._free_slots.put(False))

    def run_call(self, call: Callable[[], T], snapshot: Callable[[], T]) -> T:
        """Wait for a free slot; return `call()` from here, or `snapshot()` from a worker."""
        is_local = self._free_slots.get()
        try:
            return call() if is_local else self._executor.submit(snapshot).result()
        finally:
            self._free_slots.put(is_local)


def take_snapshot(value: T) -> T:
    """Return a deep copy of `value` that shares the data of its arrays.

    Pickling the original would fail if a task in another thread cached a property meanwhile.
    """
    buffers: list[pickle.PickleBuffer] = []
    structure = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    snapshot: T = pickle.loads(structure, buffers=buffers)
    return snapshot


def start_executor(worker_count: int) -> Any:
    """Return the executor of `worker_count` workers, starting any that are not running."""
    with _lock:
        if worker_count in _executors:
            try:
                _spawn_workers(_executors[worker_count])
                return _executors[worker_count]
            except BrokenProcessPool:  # A worker was killed while it was idle.
                pass
        # loky replaces a worker whose memory has grown, and warns although no task is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
        executor = _executors[worker_count] = ProcessPoolExecutor(
            worker_count,
            timeout=_IDLE_SECONDS,
            initializer=_prepare_worker,
            initargs=(os.getpid(),),
            env=_ENVIRONMENT,
        )
        _spawn_workers(executor)
        # `atexit` is too late: the executor's own hook would first wait for the workers' imports.
        threading._register_atexit(stop_executors)  # type: ignore[attr-defined]
        return executor


def stop_executors() -> None:
    """Kill every worker, and fail the tasks that they have not finished."""
    with _lock:
        while _executors:
            _executors.popitem()[1].shutdown(kill_workers=True)


def import_modules(module_names: Sequence[str]) -> None:
    """Import modules that later tasks need."""
    gc.disable()  # Imports make no garbage, and collections would take a tenth of their time.
    try:
        for name in module_names:
            import_module(name)
        gc.freeze()
    finally:
        gc.enable()


def _spawn_workers(executor: Any) -> None:
    """Start missing workers with Ctrl-C blocked, which they inherit: the caller ends them."""
    if sys.platform == "win32":
        executor.submit(int)
        return
    resource_tracker.ensure_running()  # Started by a worker's spawn, it would unblock Ctrl-C.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        executor.submit(int)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _prepare_worker(parent_id: int) -> None:
    """Import what tasks need, and exit with the parent, which SIGTERM ends with no clean-up."""

    def poll_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":  # The parent id does not change there.
        threading.Thread(target=poll_parent, daemon=True).start()
    import_modules([_PRELOADED_MODULE])
