"""The ids of the sweep's cases, and the braces that let one line of a baseline name many.

Picked cases are `ops/OP/VARIANT`. The thousands of others are `ops/OP/TYPE/VARIANT`, and these fold.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable

_FOLDABLE = re.compile(r"ops/([^/]+)/([^/]+)/([^/]+)")
_BRACES = re.compile(r"\{([^{}]*)\}")
_MOST_NAMED = 100_000  # by one line
_LONGEST_OPS = 150  # characters, so that a line can be read


def is_foldable(name: str) -> bool:
    return _FOLDABLE.fullmatch(name) is not None


def unfolded(name: str) -> list[str]:
    """`ops/{ABS,NEG}/float/rank{1,2}` stands for four ids, as in a shell."""
    if not is_foldable(name):
        return [name]
    choices = [part.split(",") if place % 2 else [part] for place, part in enumerate(_BRACES.split(name))]
    if math.prod(map(len, choices)) > _MOST_NAMED:
        raise ValueError(f"its braces name more than {_MOST_NAMED:,} cases")
    return ["".join(parts) for parts in itertools.product(*choices)]


def folded(ids: Iterable[str]) -> list[str]:
    """A few names with braces that stand for exactly these cases."""
    variants: dict[tuple[str, str], list[str]] = {}
    for _, op, number_type, variant in sorted(name.split("/") for name in ids):
        variants.setdefault((op, number_type), []).append(variant)
    types: dict[tuple[str, str], list[str]] = {}
    for (op, number_type), found in variants.items():
        types.setdefault((op, _braced(found, "rank")), []).append(number_type)
    rows: dict[str, list[list[str]]] = {}
    for (op, tail), found in types.items():
        groups = rows.setdefault(f"{_braced(found)}/{tail}", [[]])
        if len(",".join([*groups[-1], op])) > _LONGEST_OPS:
            groups.append([])
        groups[-1].append(op)
    return sorted(f"ops/{_braced(ops)}/{tail}" for tail, groups in rows.items() for ops in groups if ops)


def _braced(words: list[str], prefix: str = "") -> str:
    if len(words) == 1:
        return words[0]
    if not all(word.startswith(prefix) for word in words):
        prefix = ""
    return f"{prefix}{{{','.join(word.removeprefix(prefix) for word in words)}}}"
