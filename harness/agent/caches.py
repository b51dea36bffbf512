"""Points the drivers' disk caches at a folder of ours, to tell a cold start from a warm one."""

from __future__ import annotations

import contextlib
import os
import time

from ...lowlevel.runners.registry import parse_spec, runner_class

FOLDER_PREFIX = "liteprobe-caches-"

VARIABLES = (
    "MESA_SHADER_CACHE_DIR",
    "__GL_SHADER_DISK_CACHE_PATH",  # NVIDIA's GL and Vulkan
    "CUDA_CACHE_PATH",  # NVIDIA's OpenCL
    "POCL_CACHE_DIR",
    "NEO_CACHE_DIR",  # Intel's OpenCL
)
_QUIET = 0.1  # seconds without a change after which a cache counts as written


def options_for(backend: str, folder: str | None) -> dict[str, object]:
    """What sends a backend's own cache, if it has one, to the folder."""
    if folder is None or "cache_dir" not in runner_class(parse_spec(backend).name).keys:
        return {}
    return {"cache_dir": os.path.join(folder, "backend")}


def settled_bytes(folder: str) -> int:
    """What the caches hold, once the drivers' background threads have stopped writing."""
    before, now = -1, _bytes_in(folder)
    while now != before:
        time.sleep(_QUIET)
        before, now = now, _bytes_in(folder)
    return now


def _bytes_in(folder: str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in set(names) - {"index"}:  # Mesa makes that even for an empty cache
            with contextlib.suppress(FileNotFoundError):  # renamed meanwhile
                total += os.path.getsize(os.path.join(parent, name))
    return total
