"""Giving the memory of an unloaded model back to the system.

A loaded graph is very many small objects. glibc can return only whole free pages, so it matters that those
of two versions do not lie among each other, and that it is asked to return them.
"""

import ctypes
import gc
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LOADING_BYTES, _SERVING_BYTES = 2**17, 2**25  # the two ends of the range in which glibc moves by itself

_has_garbage = threading.Event()


def load_apart(load: Callable[[], T]) -> T:
    """Calls `load` on a thread that lasts as long as its result, since each thread has a heap of its own."""
    thread = ThreadPoolExecutor(1, "tfdialog-version")
    _keep_freed_blocks(_LOADING_BYTES)
    try:
        loaded = thread.submit(load).result()
        weakref.finalize(loaded, thread.shutdown, wait=False)
        return loaded
    finally:
        _keep_freed_blocks(_SERVING_BYTES)
        _has_garbage.set()


def release_after(owner: object) -> None:
    """Makes the first `release_memory` after the end of `owner` do its work."""
    weakref.finalize(owner, _has_garbage.set)


def release_memory() -> None:
    """Returns what a load, or the end of a version, has left since the last call."""
    if _has_garbage.is_set():
        _has_garbage.clear()
        return_garbage()


def return_garbage() -> None:
    """Returns the memory of the models that are no longer used."""
    gc.collect()  # A graph is full of cycles, and a full collection seldom comes by itself.
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)


def _keep_freed_blocks(size: int) -> None:
    """Freed blocks up to this size are kept for reuse. That speeds up calls, but a load reuses nothing."""
    if _IS_GLIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, size)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * size)
