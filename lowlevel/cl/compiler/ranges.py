"""Folds over ranges of elements: running sums, segments, and reductions of any integer type."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import integers
from .integers import Words
from .nodes import Expr, NodeKind
from .templates import render


class Operation(enum.Enum):
    """Named as in integer.cl. The value is the macro that does the same for real numbers."""

    ADD = "PLUS"
    MUL = "TIMES"
    MAXIMUM = "LARGER"
    MINIMUM = "SMALLER"

    def identity(self, lowest: float, highest: float) -> float:
        return {"ADD": 0, "MUL": 1, "MAXIMUM": lowest, "MINIMUM": highest}[self.name]


def fold_reals(operation: Operation, terms: Expr, firsts: Expr, lasts: Expr) -> Expr:
    """Along x. `firsts` and `lasts` hold int32 places along theirs, and a range ends before its last."""
    largest = float(np.finfo(np.float32).max)
    params = {"combine": operation.value, "identity": float(operation.identity(-largest, largest))}
    node = _folding("FOLD_RANGES", (terms, firsts, lasts), params)
    node.precise = operation in (Operation.MAXIMUM, Operation.MINIMUM)  # an empty range's would overflow
    return node


def fold_integers(
    operation: Operation, terms: Words, dtype: str, firsts: Expr, lasts: Expr, divisor: int = 1
) -> Words:
    """The same in 64 bits. The total is divided, towards zero, before it wraps round in its type."""
    limits, words = np.iinfo(dtype), []
    params = {
        "operation": render(f"INTEGER_{operation.name}"),
        "identity": f"as_long({operation.identity(limits.min, limits.max) % 2**64}UL)",
        "divisor": f"{divisor}L",
    }
    for word in range(len(terms)):
        own = params | integers.conversions(dtype, dtype, word)
        words.append(_folding("FOLD_INTEGER_RANGES", (terms[0], firsts, lasts, terms[-1]), own, raw=True))
    return tuple(words)


def _folding(section: str, inputs: tuple[Expr, ...], params: Mapping[str, Any], raw: bool = False) -> Expr:
    (batch, height, _, channels), count = inputs[0].shape, inputs[1].size
    across = batch * height * inputs[0].slices
    reuse = count, across, across, count  # at worst, every range holds every term
    return Expr(NodeKind.WINDOW, section, (batch, height, count, channels), inputs, params, reuse, raw=raw)
