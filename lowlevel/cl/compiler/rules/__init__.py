"""How each op is written as nodes, by family. The OpenCL runner supports the keys of `RULES`."""

from __future__ import annotations

from collections.abc import Mapping

from . import elementwise, indexing, movement, reductions, windows
from .base import Call, Rule

__all__ = ["RULES", "Call"]

RULES: Mapping[str, Rule] = {
    **elementwise.RULES,
    **windows.RULES,
    **reductions.RULES,
    **movement.RULES,
    **indexing.RULES,
}
