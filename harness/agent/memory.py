"""This process's memory, in bytes."""

from __future__ import annotations

import gc

from ...bindings import system


def resident() -> int:
    """What is in use now. Memory that is free, but that the allocators hold on to, doesn't count."""
    gc.collect()
    return system.resident_memory()
