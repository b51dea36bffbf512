"""The pattern that marks an output as unwritten."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np


@cache
def poison_for(dtype: Any) -> Any:
    """What `Runner.poison` fills an output with: a NaN that no arithmetic makes, or 0xA5 bytes."""
    kind = np.dtype(dtype)
    if kind.kind == "b":
        return np.True_
    if kind.kind == "f":
        bits = {2: 0x7EAD, 4: 0x7FC0DEAD, 8: 0x7FF800000000DEAD}[kind.itemsize]
        return np.array(bits, f"u{kind.itemsize}").view(kind)[()]
    return np.frombuffer(b"\xa5" * kind.itemsize, kind)[0]
