"""BITCAST, which reads the bits of numbers as another type."""

from __future__ import annotations

import numpy as np

from ....errors import UnsupportedError
from ....model.graph import Value
from .. import integers, nodes
from ..integers import Words
from ..nodes import reshape
from .base import Call, Rule


def _as_integers(value: Value) -> str:
    """A float's lane holds the very bits that an int32's does."""
    if value.dtype != "float32" and not integers.is_plain(value):
        kind = "quantized" if "int" in value.dtype else value.dtype
        raise UnsupportedError(f"there is no kernel for the bits of {kind} numbers")
    return "int32" if value.dtype == "float32" else value.dtype


def _wide(name: str, first: Words, second: Words) -> Words:
    return tuple(integers.compute(name, [first, second], "int64", "int64", word) for word in (0, 1))


def _int64(numbers: object) -> Words:
    return integers.constant(np.asarray(numbers, np.int64))


def _bitcast(call: Call) -> Words:
    """The first of a number's narrower parts holds its lowest bits."""
    source, result = _as_integers(call.site.data), _as_integers(call.site.output)
    old, new = (8 * np.dtype(dtype).itemsize for dtype in (source, result))
    parts = max(new // old, 1)
    rows = tuple(reshape(word, (word.size // parts, parts)) for word in call.operand_words(0))
    numbers = integers.cast(rows, source, "int64")
    if old > new:
        numbers = _wide("RIGHT_SHIFT", numbers, _int64(range(0, old, new)))
    elif old < new:
        unsigned = _wide("STABLEHLO_AND", numbers, _int64(2**old - 1))
        placed = _wide("STABLEHLO_SHIFT_LEFT", unsigned, _int64(range(0, new, old)))
        numbers = _int64(0)
        for part in range(parts):
            numbers = _wide("ADD", numbers, tuple(nodes.crop_axis(word, 3, part, 1) for word in placed))
    return integers.cast(numbers, "int64", result)


RULES: dict[str, Rule] = {"BITCAST": _bitcast}
