"""The worker process, which runs the jobs that it reads from its standard input.

Both directions carry pickled `(MessageKind, payload)` pairs over pipes, so no data reaches a disk.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from enum import IntEnum, auto
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import IO, Any

from msvi_core.allocator import release_free_memory
from msvi_core.errors import Cancelled
from msvi_core.parallel import start_workers, use_workers
from msvi_core.threads import limit_blas_threads
from pages.session.errors import convert_exception

_PRELOADED_MODULES = ("msvi_core.transition_fits", "msvi_core.robustness", "scipy.cluster")

partial_listener: ContextVar[Callable[[Any], None]] = ContextVar("partial_listener")
"""Receives the intermediate values of the job that runs in this thread."""


class MessageKind(IntEnum):
    """What a message carries. The server sends the first three kinds and the worker the rest."""

    RUN = auto()
    CANCEL = auto()
    PREPARE = auto()
    PROGRESS = auto()
    PARTIAL_VALUE = auto()
    VALUE = auto()
    ERROR = auto()


def write_message(stream: IO[bytes], kind: MessageKind, payload: object = None) -> None:
    """Write one message. If `payload` cannot be pickled, nothing is written."""
    stream.write(pickle.dumps((kind.value, payload), pickle.HIGHEST_PROTOCOL))
    stream.flush()


def terminate_process_tree(process_id: int) -> None:
    """End the worker with `process_id`, which leads a process group, and its own pool."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process_id)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process_id, signal.SIGTERM)


def _read_requests(
    stream: IO[bytes], requests: SimpleQueue[tuple[bytes, int]], cancel_event: threading.Event
) -> None:
    """Forward the server's messages. The pipe closes however the server ends, even by SIGKILL."""
    try:
        while True:
            kind, payload = pickle.load(stream)
            if kind == MessageKind.CANCEL:
                cancel_event.set()
            elif kind == MessageKind.PREPARE:
                estimated_seconds, core_count = payload
                with use_workers(core_count):
                    start_workers(estimated_seconds)
            else:
                cancel_event.clear()
                requests.put(payload)
            del payload
    finally:
        terminate_process_tree(os.getpid())


def _run_request(
    pickled_work: bytes, core_count: int, stream: IO[bytes], cancel_event: threading.Event
) -> None:
    def report_progress(fraction: float, message: str) -> None:
        if cancel_event.is_set():
            raise Cancelled
        write_message(stream, MessageKind.PROGRESS, (fraction, message))

    try:
        with limit_blas_threads(), use_workers(core_count):
            write_message(stream, MessageKind.VALUE, pickle.loads(pickled_work)(report_progress))
    except Cancelled as cancellation:
        write_message(stream, MessageKind.ERROR, cancellation)
    except Exception as error:
        write_message(stream, MessageKind.ERROR, convert_exception(error))


def main() -> None:
    """Run requests until the server closes the pipe."""
    input_stream, output_stream = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Libraries and child processes must not read or write the message streams.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: SimpleQueue[tuple[bytes, int]] = SimpleQueue()
    cancel_event = threading.Event()
    threading.Thread(
        target=_read_requests, args=(input_stream, requests, cancel_event), daemon=True
    ).start()
    partial_listener.set(partial(write_message, output_stream, MessageKind.PARTIAL_VALUE))
    for module_name in _PRELOADED_MODULES:
        import_module(module_name)
    while True:
        _run_request(*requests.get(), output_stream, cancel_event)
        if requests.empty():
            release_free_memory()
