"""One definition for each op, by family. Whoever needs to know something of an op asks its definition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..parts import Op, Value
from . import control, detection, elementwise, indexing, movement, recurrent, reductions, sources, windows
from .base import (
    Definition,
    Effect,
    OperandError,
    Role,
    Site,
    Trait,
    UnknownShapeError,
    Window,
    known_at_run_time,
)

__all__ = [
    "DEFINITIONS",
    "OPAQUE",
    "Definition",
    "Effect",
    "OperandError",
    "Role",
    "Site",
    "Trait",
    "UnknownShapeError",
    "Window",
    "callees",
    "definition",
    "has",
    "site",
]

_FAMILIES = (elementwise, windows, reductions, movement, indexing, recurrent, sources, detection, control)
DEFINITIONS: Mapping[str, Definition] = {
    item.name: item for family in _FAMILIES for item in family.DEFINITIONS
}

OPAQUE = Definition("", (Role.DATA,), known_at_run_time, optional=1, variadic=True)


def definition(op: Op) -> Definition:
    """An op that liteprobe doesn't know gets one without a name, which claims nothing."""
    found = DEFINITIONS.get(op.name, OPAQUE)
    return found if found.custom == (op.custom is not None) else OPAQUE


def has(op: Op, traits: Trait) -> bool:
    """Whether the op has any of these traits."""
    return bool(definition(op).traits & traits)


def site(values: Sequence[Value], op: Op) -> Site:
    return Site(definition(op), op, values)


def callees(op: Op) -> list[int]:
    """The subgraphs that the op calls."""
    found: list[int] = []
    for key in definition(op).callees:
        named = op.options.get(key, 0)
        found += [named] if isinstance(named, int) else named or ()
    return found
