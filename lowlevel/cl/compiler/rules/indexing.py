"""Ops that read or write at indices which another tensor holds. An index out of range is clamped."""

from __future__ import annotations

import math

import numpy as np

from ....model.ops.indexing import gather_axes
from .. import nodes, shaped
from ..integers import int32, on_indices
from ..nodes import Expr
from ..shaped import Shaped
from .base import Call, Rule


def _gather(call: Call) -> Expr:
    axis, shared = gather_axes(call.site)
    return shaped.take(call.packed(0), axis, call.indices(1), shared).node


def _embedding_lookup(call: Call) -> Expr:
    return shaped.take(call.packed(1), 0, call.indices(0)).node


def _gather_nd(call: Call) -> Expr:
    source, depth = call.packed(0), call.site.shape(1)[-1]
    rows = call.indices(1).reshaped(math.prod(call.site.shape(1)[:-1]), depth)
    flat = shaped.crop_axis(rows, 1, slice(1)).node
    for axis in range(1, depth):
        own = shaped.crop_axis(rows, 1, slice(axis, axis + 1)).node
        flat = on_indices("ADD", on_indices("MUL", flat, int32(source.shape[axis])), own)
    table = source.reshaped(math.prod(source.shape[:depth]), math.prod(source.shape[depth:]))
    return shaped.take(table, 0, Shaped(flat, (flat.size, 1))).node


def _one_hot(call: Call) -> Expr:
    result = call.site.output.shape
    axis = call.site.option("axis") % len(result)
    indices = call.indices(0).reshaped(math.prod(result[:axis]), 1, math.prod(result[axis + 1 :]))
    hot = on_indices("EQUAL", indices.node, int32(np.arange(result[axis])[:, None]), "bool")
    return nodes.select(hot, call.operand(2), call.operand(3))


def _dynamic_update_slice(call: Call) -> Expr:
    """Axis by axis, the update is spread over the whole length, and a mask says where it really lies."""
    whole, update = call.source, call.tensor(call.site.op.inputs[1])
    starts, inside = call.indices(2).reshaped(len(whole.shape)), None
    for axis, (extent, length) in enumerate(zip(whole.shape, update.shape, strict=True)):
        if length == extent:
            continue
        start = shaped.crop_axis(starts, 0, slice(axis, axis + 1)).node
        start = on_indices("MINIMUM", on_indices("MAXIMUM", start, int32(0)), int32(extent - length))
        offsets = on_indices("SUB", int32(np.arange(extent)[:, None]), start)
        update = shaped.take(update, axis, Shaped(offsets, (extent,)))
        clamped = on_indices("MINIMUM", on_indices("MAXIMUM", offsets, int32(0)), int32(length - 1))
        along = Shaped.of(
            on_indices("EQUAL", offsets, clamped, "bool"), (extent, *[1] * len(whole.shape[axis + 1 :]))
        )
        mask = shaped.aligned(along, whole.shape).node
        inside = mask if inside is None else nodes.elementwise("LOGICAL_AND", inside, mask)
    return update.node if inside is None else nodes.select(inside, update.node, whole.node)


def _reverse_sequence(call: Call) -> Expr:
    source = call.source
    along, batch = (call.axis(call.site.option(key)) for key in ("seq_dim", "batch_dim"))
    order = [batch, along, *(axis for axis in range(len(source.shape)) if axis not in (along, batch))]
    count, length = source.shape[batch], source.shape[along]
    ends = on_indices("MINIMUM", call.indices(1).reshaped(count, 1).node, int32(length))
    places = int32(np.arange(length))
    mirrored = on_indices("SUB", ends, int32(np.arange(length) + 1))
    picks = nodes.select(on_indices("LESS", places, ends, "bool"), mirrored, places)
    taken = shaped.take(shaped.transpose(source, order), 1, Shaped(picks, (count, length)), shared=1)
    return shaped.transpose(taken, np.argsort(order).tolist()).node


RULES: dict[str, Rule] = {
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "ONE_HOT": _one_hot,
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "REVERSE_SEQUENCE": _reverse_sequence,
}
