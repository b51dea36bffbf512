"""PoCL compiles through files in its cache folder. If it can't write there, it lists no device or fails
each build, and doesn't say why."""

from __future__ import annotations

import os
from pathlib import Path

from ...bindings.files import can_write, writable_cache_root

PLATFORM = "Portable Computing Language"
_VARIABLE = "POCL_CACHE_DIR"
SPECIALIZATION = "POCL_WORK_GROUP_SPECIALIZATION"


def compile_kernels_once() -> None:
    """Google's accelerators try many work-group sizes, and PoCL would take minutes to compile for each."""
    os.environ.setdefault(SPECIALIZATION, "0")


def give_cache_folder() -> None:
    """Before the first OpenCL call: where PoCL's own folder is read-only, names one that isn't."""
    if not os.environ.get(_VARIABLE) and not can_write(_cache_folder()) and (root := writable_cache_root()):
        os.environ[_VARIABLE] = str(root / "pocl")


def cache_problem() -> str:
    """Why PoCL can't work here, or nothing."""
    if can_write(folder := _cache_folder()):
        return ""
    return f"PoCL can't write its cache in {folder}: set {_VARIABLE} to a writable folder"


def _cache_folder() -> Path:
    if chosen := os.environ.get(_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl", "kcache")
