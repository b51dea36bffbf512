"""The pieces of text that messages and reports share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..lowlevel.model import Graph

# Control characters drive terminals and are illegal in XML; the rest reorder text or can't be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    return _UNSAFE.sub(lambda found: found.group().encode("unicode_escape").decode(), str(text))


def number(value: float | None) -> str:
    return "-" if value is None else "0" if value == 0 else f"{value:.2g}"


def listed_ops(ops: Sequence[tuple[int, str]], most: int = 3) -> str:
    """Takes positions and names, and gives such as "ops 3 (ADD), 5 (MUL) and 2 more"."""
    named = ", ".join(f"{index} ({name})" for index, name in ops[:most])
    more = f" and {len(ops) - most} more" if len(ops) > most else ""
    return f"{'op' if len(ops) == 1 else 'ops'} {named}{more}"


def listed(graph: Graph, indices: Sequence[int]) -> str:
    return listed_ops([(index, graph.ops[index].name) for index in indices])
