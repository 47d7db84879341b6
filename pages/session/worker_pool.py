"""A bounded queue in front of the worker processes, which all visitors share."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle

from msvi_core.errors import Cancelled
from msvi_core.progress import Progress
from pages.session.errors import InternalError
from pages.session.worker import MessageKind, terminate_process_tree, write_message

_POLL_SECONDS = 0.05
_CANCEL_TIMEOUT_SECONDS = 1.0
_WARM_WORKER_COUNT = 2
# A library's warning may quote a cell, and the worker's standard error is the server's log.
_WORKER_ENVIRONMENT = {"PYTHONWARNINGS": "ignore"}


@dataclass(eq=False)
class Request:
    """One job's claim on a worker. `owner` identifies the workspace, for fair scheduling."""

    owner: object
    cancel_event: threading.Event
    on_start: Callable[[], None]
    on_progress: Progress
    on_partial_value: Callable[[Any], None]


class _Worker:
    """The server's end of one worker process."""

    def __init__(self) -> None:
        self.owners: set[object] = set()
        # Not multiprocessing, whose children would run the current Streamlit page as `__main__`.
        self.process = subprocess.Popen(
            [sys.executable, "-c", "from pages.session.worker import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._messages: SimpleQueue[tuple[int, Any] | None] = SimpleQueue()
        threading.Thread(target=self._read_messages, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def run_request(self, request: Request, work: object, core_count: int) -> Any:
        """Return the value of `work`, or raise its error. The process ends if it ignores cancel."""
        self.owners.add(request.owner)
        self._send_message(MessageKind.RUN, (cloudpickle.dumps(work), core_count))
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if deadline is None and request.cancel_event.is_set():
                self._send_message(MessageKind.CANCEL)
                deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
            try:
                message = self._messages.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            match message:
                case MessageKind.PROGRESS, (fraction, text):
                    request.on_progress(fraction, text)
                case MessageKind.PARTIAL_VALUE, value:
                    request.on_partial_value(value)
                case MessageKind.VALUE, value:
                    return value
                case MessageKind.ERROR, error:
                    raise error
                case _:
                    self.stop_process()
                    raise InternalError(
                        "The process that ran this step was stopped, perhaps for lack of memory."
                        " Your data, choices and finished results are kept."
                    )
        self.stop_process()
        raise Cancelled

    def prepare_job(self, estimated_seconds: float, core_count: int) -> None:
        """Have the process start the processes with which it would share such a job."""
        self._send_message(MessageKind.PREPARE, (estimated_seconds, core_count))

    def stop_process(self) -> None:
        """End the process and its children."""
        terminate_process_tree(self.process.pid)
        self.process.wait()
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def _send_message(self, kind: MessageKind, payload: object = None) -> None:
        assert self.process.stdin
        with suppress(OSError):  # the reader thread reports that the process has ended
            write_message(self.process.stdin, kind, payload)

    def _read_messages(self) -> None:
        assert self.process.stdout
        try:
            with self.process.stdout, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._messages.put(pickle.load(self.process.stdout))
        finally:
            self._messages.put(None)


class WorkerPool:
    """Runs one job a core, each in a worker process; further jobs wait.

    The next job is the oldest of the owner who has fewest jobs running.

    Parameters
    ----------
    core_count : int
        Processor cores to share.
    max_waiting : int
        Length of the queue. A job that finds it full fails at once.
    """

    def __init__(self, core_count: int, max_waiting: int) -> None:
        self._core_count, self._max_waiting = core_count, max_waiting
        self._condition = threading.Condition()
        self._waiting: list[Request] = []
        self._running: dict[Request, _Worker] = {}
        self._idle_workers: list[_Worker] = []
        self._is_stopped = False

    def start_workers(self) -> None:
        """Start processes in advance, so that a job does not wait for their imports."""
        with self._condition:
            warm_count = 0 if self._is_stopped else min(_WARM_WORKER_COUNT, self._core_count)
            while len(self._idle_workers) + len(self._running) < warm_count:
                self._idle_workers.insert(0, _Worker())

    def prepare_job(self, estimated_seconds: float) -> None:
        """If no job runs, get the next worker ready to use every core for a likely one."""
        with self._condition:
            if self._idle_workers and not self._running:
                self._idle_workers[-1].prepare_job(estimated_seconds, self._core_count)

    def run_work(self, work: Callable[[Progress], Any], request: Request) -> Any:
        """Wait for a worker, and return `work(progress)` as computed there.

        Raises
        ------
        Cancelled
            If `request.cancel_event` is set.
        DataError
            As raised by `work`; `InternalError` if the queue is full or the worker is killed.
        """
        worker, core_count = self._acquire_worker(request)
        try:
            request.on_start()
            return worker.run_request(request, work, core_count)
        finally:
            with self._condition:
                del self._running[request]
                if worker.is_alive:
                    self._idle_workers.append(worker)
                self.start_workers()
                self._condition.notify_all()

    def get_position(self, request: Request) -> int | None:
        """Return the position of `request` in the queue, from 1, or None if it is not waiting."""
        with self._condition:
            running_counts = Counter(running.owner for running in self._running)
            queue = sorted(self._waiting, key=lambda waiting: running_counts[waiting.owner])
            return queue.index(request) + 1 if request in queue else None

    def get_process_ids(self) -> list[int]:
        """Return the process ids of the workers, the busy ones first."""
        with self._condition:
            return [worker.process.pid for worker in (*self._running.values(), *self._idle_workers)]

    def replace_workers(self, live_owners: set[object]) -> None:
        """Replace each idle worker that has held the data of an owner not in `live_owners`."""
        with self._condition:
            for worker in [idle for idle in self._idle_workers if idle.owners - live_owners]:
                self._idle_workers.remove(worker)
                worker.stop_process()
                self.start_workers()

    def stop_workers(self) -> None:
        """End every worker process, and cancel the jobs that are running or waiting."""
        with self._condition:
            self._is_stopped = True
            for request in (*self._waiting, *self._running):
                request.cancel_event.set()
            for worker in (*self._idle_workers, *self._running.values()):
                worker.stop_process()

    def _acquire_worker(self, request: Request) -> tuple[_Worker, int]:
        """Wait until `request` is next; return its worker and its share of the cores."""
        with self._condition:
            if len(self._waiting) + len(self._running) >= self._max_waiting + self._core_count:
                raise InternalError(
                    f"The server is busy: {len(self._waiting)} analyses are waiting. Your data and"
                    " choices are kept; try again in a few minutes."
                )
            self._waiting.append(request)
            try:
                while len(self._running) >= self._core_count or self.get_position(request) != 1:
                    if request.cancel_event.is_set():
                        raise Cancelled
                    self._condition.wait(_POLL_SECONDS)
                if self._is_stopped:
                    raise Cancelled
            finally:
                self._waiting.remove(request)
            self._idle_workers = [worker for worker in self._idle_workers if worker.is_alive]
            worker = self._idle_workers.pop() if self._idle_workers else _Worker()
            self._running[request] = worker
            return worker, max(1, self._core_count // (len(self._running) + len(self._waiting)))
