"""Ops that sort or search."""

from __future__ import annotations

import math

import numpy as np

from .. import integers, nodes, shaped
from ..integers import Words, on_indices
from ..nodes import Expr
from ..ordering import Keys, count_below, ranked
from ..shaped import Shaped
from .base import Call, Rule


def _top_k(call: Call) -> list[Words]:
    site, words = call.site, call.operand_words(0)
    *outer, length = site.data.shape
    rows, count = math.prod(outer), site.output.shape[-1]
    order = ranked(Keys(words, site.data.dtype), rows, count, largest_first=True)
    values = tuple(nodes.take(nodes.reshape(word, (rows, 1, length, 1)), order) for word in words)
    return [values, integers.cast((order,), "int32", site.values[site.op.outputs[1]].dtype)]


def _bucketize(call: Call) -> Expr:
    """TFLite compares integers as floats, too."""
    boundaries, numbers = np.array(call.site.option("boundaries") or (), np.float32), call.operand_words(0)
    if not boundaries.size:
        return nodes.broadcast(integers.int32(0), call.shape)
    if call.on_integers:
        numbers = integers.cast(numbers, call.site.data.dtype, "float32")
    return count_below(Keys((nodes.constant(boundaries),)), Keys(numbers), or_equal=True)


def _hashtable_lookup(call: Call) -> list[Expr]:
    wanted, keys, table = call.indices(0), call.indices(1), call.source
    rows = Shaped.of(count_below(Keys((keys.node,), "int32"), Keys((wanted.node,), "int32")), wanted.shape)
    found = on_indices("EQUAL", shaped.take(keys, 0, rows).node, wanted.node, "bool")
    picked = shaped.take(table.reshaped(keys.shape[0], math.prod(table.shape[1:])), 0, rows).node
    return [nodes.select(nodes.reshape(found, (found.size, 1)), picked, call.zero_bytes), found]


RULES: dict[str, Rule] = {"TOPK_V2": _top_k, "BUCKETIZE": _bucketize, "HASHTABLE_LOOKUP": _hashtable_lookup}
