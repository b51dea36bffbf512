"""The sections of the kernel files. kernels/common.cl describes their form."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_KERNELS = Path(__file__).parent.parent / "kernels"


class Callee(str):
    """The name of a generated function. Calls to it get the kernel's arguments put in front."""


@cache
def _sections() -> dict[str, str]:
    found: dict[str, str] = {}
    for path in sorted(_KERNELS.glob("*.cl")):
        _, *pieces = re.split(r"^//@ (\w+)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        found.update(zip(pieces[::2], pieces[1::2], strict=True))
    # Comments are dropped, so that rewording one doesn't invalidate anybody's cache.
    bare = {
        name: re.sub(r"^ *//(?!\+).*\n", "", text, flags=re.MULTILINE).rstrip()
        for name, text in found.items()
    }

    def whole(name: str) -> str:
        return re.sub(r"//\+ (\w+)", lambda pasted: whole(pasted[1]), bare[name])

    return {name: whole(name) for name in bare}


def render(section: str, params: Mapping[str, Any] | None = None) -> str:
    def substitute(match: re.Match[str]) -> str:
        value = (params or {})[match[1] or match[2]]
        return f"{value}(ARGS, acc, " if isinstance(value, Callee) else _literal(value) + match[3]

    return re.sub(r"\$(?:(\w+)|\{(\w+)\})(\(?)", substitute, _sections()[section])


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, float):
        text = str(int(value))
    elif math.isfinite(value):
        text = np.format_float_scientific(np.float32(value), trim="0") + "f"
    elif math.isnan(value):
        text = "NAN"
    else:
        text = "INFINITY" if value > 0 else "-INFINITY"
    return f"({text})" if text.startswith("-") else text
