"""This process's memory, in bytes."""

from __future__ import annotations

import ctypes
import gc
import resource


def resident() -> int:
    """What is in use now. Memory that is free, but that the allocators hold on to, doesn't count."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    with open("/proc/self/statm", encoding="ascii") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def peak() -> int:
    with open("/proc/self/status", "rb") as file:
        for line in file:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    # Second choice, since it can include the parent's memory from before the exec.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
