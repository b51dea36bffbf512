"""Settings of the whole process that make a verdict quicker. Only the command may make them."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

from ...bindings.system import reuse_freed_memory

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # a trace makes many that last, and hardly any garbage


@contextlib.contextmanager
def starting(with_agent: bool) -> Iterator[None]:
    """Around the first imports. What the user has set in the environment stays."""
    if "numpy" in sys.modules:  # the command is a guest in another program
        yield
        return
    reuse_freed_memory()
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
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        if ours:  # a backend's own BLAS must run as it would for its users
            del os.environ[_BLAS_THREADS]
