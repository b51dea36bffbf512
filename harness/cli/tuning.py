"""Settings of the whole process that make a verdict quicker. Only the command may make them."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Iterator

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_FROM_THE_HEAP, _KEPT_FREE = 32 << 20, 256 << 20
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextlib.contextmanager
def starting(with_agent: bool) -> Iterator[None]:
    """Around the first imports. What the user has set in the environment stays."""
    if "numpy" in sys.modules:  # the command is a guest in another program
        yield
        return
    _reuse_freed_memory()
    # OpenBLAS's idle threads spin for 2^28 cycles, on the cores that the other samples and the agents need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if with_agent:
        from ..device.process import start_early  # which --help has no use for

        start_early()
    ours = os.environ.keys().isdisjoint((_BLAS_THREADS, "OMP_NUM_THREADS"))
    if ours:  # samples are worked out side by side
        os.environ[_BLAS_THREADS] = str(max((os.cpu_count() or 1) // 2, 1))
    gc.disable()  # imports leave no garbage
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if ours:  # a backend's own BLAS must run as it would for its users
            del os.environ[_BLAS_THREADS]


def _reuse_freed_memory() -> None:
    """By default each large array gets new pages, and faulting those in takes as long as the arithmetic."""
    if sys.platform != "linux" or (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)) is None:
        return
    mallopt(_M_ARENA_MAX, 1)  # a thread's own arena gives its memory back whatever the threshold
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_FROM_THE_HEAP)
    mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)
