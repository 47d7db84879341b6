"""Single-threaded BLAS and OpenMP, so that results do not depend on the number of cores."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_lock = Lock()
_active_limit = ExitStack()
_reference_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit native thread pools to one thread.

    The limit is process-wide, so it is reference-counted and lifted when the last caller exits.
    """
    global _reference_count
    with _lock:
        if not _reference_count:
            _active_limit.enter_context(_find_thread_pools(len(sys.modules)).limit(limits=1))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _active_limit.close()


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> ThreadpoolController:
    """Scan the loaded libraries. That takes milliseconds, and only an import can add one."""
    return ThreadpoolController()
