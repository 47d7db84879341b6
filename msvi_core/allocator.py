"""Returning freed memory to the operating system."""

import ctypes
import gc
import sys
from contextlib import suppress

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_THRESHOLD_BYTES = 2**21


def release_free_memory() -> None:
    """Collect garbage, and make the allocators return the pages that they keep for reuse."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    _call_glibc("malloc_trim", 0)


def set_malloc_thresholds() -> None:
    """Stop glibc from raising its thresholds, in a process that has many threads.

    Each thread's arena would otherwise keep up to 64 MB that `malloc_trim` does not release.
    """
    for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
        _call_glibc("mallopt", parameter, _THRESHOLD_BYTES)


def _call_glibc(function_name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # Other C libraries lack these functions.
            getattr(ctypes.CDLL(None), function_name)(*arguments)
