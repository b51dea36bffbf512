"""Sorting and searching, as launches whose number follows from the shapes."""

from __future__ import annotations

from dataclasses import dataclass

from . import integers, nodes
from .integers import Words
from .nodes import Expr, NodeKind, ceil_div

_RUN = 8  # keys that one work item ranks against each other, which takes the square of it in comparisons


@dataclass(frozen=True)
class Keys:
    """Numbers to be compared."""

    words: Words
    dtype: str = "float32"

    def in_rows(self, rows: int) -> tuple[Expr, Expr]:
        """The low and the high words, as ordering.cl reads them."""
        words = [nodes.reshape(word, (rows, 1, word.size // rows, 1)) for word in self.words]
        return words[0], words[-1]

    @property
    def read(self) -> str:
        return integers.reading(self.dtype) if integers.as_bits(self.dtype) else "ORDER_OF_FLOAT"


def ranked(keys: Keys, rows: int, count: int, largest_first: bool) -> Expr:
    """The int32 places of each row's first `count` keys, as (rows, 1, count, 1). Ties keep their order.

    It is a merge sort whose runs are cut off at `count`.
    """
    words, params = keys.in_rows(rows), {"read": keys.read, "flip": "" if largest_first else "~"}
    shape = rows, ceil_div(words[0].shape[2], _RUN), min(_RUN, count), 1
    order = Expr(NodeKind.WINDOW, "SORT_RUNS", shape, words, {**params, "run": _RUN}, (_RUN,) * 2, raw=True)
    while order.shape[1] > 1:
        _, runs, length, _ = order.shape
        shape, own = (rows, ceil_div(runs, 2), min(2 * length, count), 1), {"runs": runs, "length": length}
        reuse = (2 + length.bit_length(),) * 3
        order = Expr(NodeKind.WINDOW, "MERGE_RUNS", shape, (*words, order), params | own, reuse, raw=True)
    return order


def count_below(rising: Keys, wanted: Keys, or_equal: bool = False) -> Expr:
    """How many of the rising keys lie below each wanted one, as int32 along x. Both are of one type."""
    table, numbers = rising.in_rows(1), wanted.in_rows(1)
    params = {"read": rising.read, "flip": "", "below": "<=" if or_equal else "<"}
    reuse = (1 + numbers[0].size,) * 2
    return Expr(NodeKind.WINDOW, "SEARCH", numbers[0].shape, (*table, *numbers), params, reuse, raw=True)
