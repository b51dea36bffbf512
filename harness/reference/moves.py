"""Which elements of a result are only copies of an input's, as most of a decoder's new cache is."""

from __future__ import annotations

import numpy as np

from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Role, Trait
from .rounding import exact
from .rule import Traced
from .simulation import LazyInputs
from .trace import Trace


def copied_from(trace: Trace, inputs: LazyInputs, source: int, result: int) -> Array:
    """For each element of `result`, the flat index of the one of `source` that it is, or else −1."""
    like, moves, reached = trace.values[source], [], {source}
    for node in trace.needed([result]):
        if not reached.isdisjoint(node.having(Role.DATA)) and _copies(trace, node, source):
            moves.append(node)
            reached.update(node.op.outputs)
    # Counted from 1, since an op may fill with zeros.
    held = {source: np.arange(1.0, like.size + 1).reshape(like.shape)}
    for node in moves:
        data = node.having(Role.DATA)
        places = [index for index in node.operands if index not in data]
        read = {*places, *(index for each in trace.needed(places) for index in each.operands)}
        found = trace.run({index: inputs[index]() for index in read.intersection(inputs)}, places)
        others = {index: np.zeros(trace.values[index].shape) for index in data if index not in held}
        operands = held | others | dict(zip(places, found, strict=True))
        held.update(zip(node.op.outputs, node.compute([operands[i] for i in node.operands]), strict=True))
    if result not in held:
        return np.full(trace.values[result].shape, -1)
    return np.asarray(np.fmax(held[result], 0).astype(np.intp) - 1)


def _copies(trace: Trace, node: Traced, source: int) -> bool:
    """Whether the node moves numbers like those of `source` as they are, to places that no sum decides."""
    rule, like, data = node.rule, trace.values[source], node.having(Role.DATA)
    if not node.definition.traits & Trait.MOVES or rule.error is not exact or rule.leeway:
        return False
    results = (trace.values[index] for index in node.op.outputs)
    if node.activation != "NONE" or any(
        (v.dtype, v.quantization) != (like.dtype, like.quantization) for v in results
    ):
        return False
    deciding = trace.needed([index for index in node.operands if index not in data])
    return not any(each.rule.sums or each.rule.jumps for each in deciding)
