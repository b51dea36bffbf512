"""Checks that backends compute the right thing."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import assert_parity, check, fix
    from .result import Report, Result

__all__ = ["Report", "Result", "assert_parity", "check", "fix"]

_MODULES = {"Report": ".result", "Result": ".result", "assert_parity": ".api", "check": ".api", "fix": ".api"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `liteprobe --help`, an idle pytest plugin and the agent stay light."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
