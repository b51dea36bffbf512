"""Decides whether a backend's outputs are right: allowances, the judge and diagnoses."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..oracle.golden import load_golden, save_golden
    from ..oracle.oracle import Oracle
    from ..released import make_oracle
    from .judge import Judge, Verdict
    from .output import OutputResult

__all__ = ["Judge", "Oracle", "OutputResult", "Verdict", "load_golden", "make_oracle", "save_golden"]

_MODULES = {
    "Judge": ".judge",
    "Verdict": ".judge",
    "OutputResult": ".output",
    "Oracle": "..oracle.oracle",
    "make_oracle": "..released",
    "load_golden": "..oracle.golden",
    "save_golden": "..oracle.golden",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, since the oracles are built on this package's modules."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
