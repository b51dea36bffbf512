"""Ops that read or write at indices."""

from __future__ import annotations

import math

import numpy as np

from ....lowlevel.model import Value
from ....lowlevel.model.graph import Array, Shape
from ..draft import Draft, Wire, need
from ..generator import WITH_AN_AXIS, Weights, generates
from ..number_types import ANY, BOOL, DYNAMIC_INT4, DYNAMIC_RANGE, FLOAT, INT8, INT16, INT32, INTEGERS, UINT8
from .movement import moves, roomy

_UP_TO_4 = range(1, 5)


def _indices(d: Draft, shape: Shape, extent: int) -> Wire:
    return d.source(shape, (0, extent), d.chance(), d.pick("int32", "int32", "int64"))


def _places(d: Draft, extents: Shape, count: int) -> Array:
    """Rows of coordinates, all different."""
    flat = d.rng.permutation(math.prod(extents))[:count]
    return np.stack(np.unravel_index(flat, extents), axis=-1)


@moves("GATHER", types=ANY, ranks=range(1, 6), shape=roomy)
def gather(d: Draft, op: str, x: Wire) -> Wire:
    axis = d.axis(x)
    shared = d.between(0, min(axis, 1))
    indices = _indices(d, x.shape[:shared] + d.pick((), (3,), (2, 3)), x.shape[axis])
    return d.op(op, x, indices, axis=d.signed(axis, x.rank), batch_dims=shared, version=5)


@moves("GATHER_ND", types=ANY, ranks=range(1, 6), shape=roomy)
def gather_nd(d: Draft, op: str, x: Wire) -> Wire:
    depth = d.between(1, x.rank)
    return d.op(op, x, _indices(d, (*d.pick((4,), (2, 3)), depth), min(x.shape[:depth])))


@generates(
    "EMBEDDING_LOOKUP", types=(FLOAT, DYNAMIC_RANGE, DYNAMIC_INT4), ranks=(2,), weights=Weights(bias=None)
)
def embedding_lookup(d: Draft, op: str, x: Wire) -> Wire:
    """As a transformer adds the rows for its tokens to those for their positions."""
    rows, width = x.shape[0], x.shape[1] + x.shape[1] % 2  # 4-bit rows must fill whole bytes
    found = d.op(op, d.input((rows,), (0, 11), "int32"), d.weights(11, width))
    return d.op("ADD", x, d.op("SLICE", found, [0, 0], x.shape))


@generates("EMBEDDING_LOOKUP_SPARSE", types=(FLOAT,), ranks=(2, 3), shape=roomy)
def sparse_lookup(d: Draft, op: str, x: Wire) -> Wire:
    places, weights = [[0, 0], [0, 2], [1, 1], [3, 0], [3, 1]], d.operand((5,), (0.5, 2))
    ids = d.source((5,), (0, x.shape[0]), d.chance(), "int32")
    return d.op(op, ids, places, [4, 3], weights, x, combiner=d.between(0, 2))


@generates("HASHTABLE_LOOKUP", types=(FLOAT, INT32), ranks=(1, 2), shape=roomy)
def hashtable_lookup(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, d.input((9,), (0, 2 * x.shape[0]), "int32"), 2 * np.arange(x.shape[0]), x)


@generates("ONE_HOT", types=INTEGERS, ranks=range(5), span=(-1, 6))
def one_hot(d: Draft, op: str, x: Wire) -> Wire:
    dtype = d.pick("float32", "int32")
    return d.op(op, x, 5, d.constant(3, dtype), d.constant(-1, dtype), axis=d.between(-1, x.rank))


@generates("SCATTER_ND", types=(FLOAT, *INTEGERS, BOOL), ranks=_UP_TO_4)
def scatter_nd(d: Draft, op: str, x: Wire) -> Wire:
    depth = d.between(1, 2)
    indices = d.source((x.shape[0], depth), (0, 3), d.chance(), "int32")
    return d.op(op, indices, x, [*(3, 4)[:depth], *x.shape[1:]])


@moves("SPARSE_TO_DENSE", types=(FLOAT, INT8, UINT8, *INTEGERS), ranks=(1,))
def sparse_to_dense(d: Draft, op: str, x: Wire) -> Wire:
    extents = d.pick((2 * x.size,), (3, x.size), (2, x.size, 2))
    return d.op(op, _places(d, extents, x.size), extents, x, d.constant(1, x.dtype))


@moves("DYNAMIC_UPDATE_SLICE", types=(FLOAT, INT8, INT16, *INTEGERS, BOOL), ranks=range(1, 6), shape=roomy)
def dynamic_update_slice(d: Draft, op: str, x: Wire) -> Wire:
    update = d.operand(tuple(d.between(1, extent) for extent in x.shape), dtype=x.dtype)
    return d.op(op, x, update, _indices(d, (x.rank,), 4))


@moves("REVERSE_SEQUENCE", types=(FLOAT, UINT8, INT16, *INTEGERS), ranks=range(2, 6), shape=roomy)
def reverse_sequence(d: Draft, op: str, x: Wire) -> Wire:
    along, batch = d.rng.permutation(x.rank)[:2].tolist()
    return d.op(op, x, _indices(d, (x.shape[batch],), x.shape[along] + 1), seq_dim=along, batch_dim=batch)


@generates("SEGMENT_SUM", types=(FLOAT, INT32), ranks=_UP_TO_4, shape=roomy)
def segment_sum(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, np.cumsum([0, *d.rng.integers(0, 2, x.shape[0] - 1)]))


@generates(
    "UNSORTED_SEGMENT_SUM",
    "UNSORTED_SEGMENT_MAX",
    "UNSORTED_SEGMENT_MIN",
    types=(FLOAT, INT32),
    ranks=_UP_TO_4,
    shape=roomy,
)
@generates("UNSORTED_SEGMENT_PROD", types=(FLOAT, INT32), ranks=_UP_TO_4, shape=roomy, span=(0.5, 2.5))
def unsorted_segments(d: Draft, op: str, x: Wire) -> Wire:
    """Every segment gets a row, or its result would be the end of the type's range."""
    need(3 <= x.shape[0] <= 40)
    return d.op(op, x, d.rng.permutation(np.arange(x.shape[0]) % 4 - 1), min(x.shape[0] - 1, 3))


@generates("WHERE", types=(FLOAT, *INTEGERS, BOOL), ranks=WITH_AN_AXIS, shape=roomy, span=(-2, 2))
def where(d: Draft, op: str, x: Wire) -> Wire:
    """The coordinates are summed, so that the result has one shape."""
    source = d.op("RELU", x) if x.dtype == "float32" else x
    return d.op(
        "SUM",
        d.op(op, source, outputs=[d.like((1, x.rank), "int64", dynamic_axes=(0,))]),
        [0],
        outputs=[d.like((x.rank,), "int64")],
    )


@generates("UNIQUE", types=(FLOAT, *INTEGERS), ranks=(1,), shape=roomy)
def unique(d: Draft, op: str, x: Wire) -> Wire:
    """Each element is looked up again, and its number among the unique ones is added."""
    results = [d.like((1,), x.dtype, dynamic_axes=(0,)), Value("numbers", x.shape, "int32")]
    values, numbers = d.results(d.op(op, x, outputs=results))
    return d.op("ADD", d.op("GATHER", values, numbers), d.op("CAST", numbers, dtype=x.dtype))


def _windows(d: Draft, x: Wire) -> tuple[int, list[int]]:
    """How many leading axes an index names, and the window that it starts."""
    return d.between(1, min(x.rank, 2)), [1, *(d.between(1, extent) for extent in x.shape[1:])]


@generates("STABLEHLO_GATHER", types=(FLOAT, INT32), ranks=range(2, 5), shape=roomy)
def stablehlo_gather(d: Draft, op: str, x: Wire) -> Wire:
    depth, window = _windows(d, x)
    return d.op(
        op,
        x,
        _indices(d, (3, depth), min(x.shape[:depth])),
        outputs=[d.like((3, *window[1:]), x.dtype)],
        offset_dims=list(range(1, x.rank)),
        collapsed_slice_dims=[0],
        start_index_map=list(range(depth)),
        index_vector_dim=1,
        slice_sizes=window,
    )


@generates("STABLEHLO_SCATTER", types=(FLOAT, INT32), ranks=range(2, 5), shape=roomy)
def stablehlo_scatter(d: Draft, op: str, x: Wire) -> Wire:
    (depth, window), scalar = _windows(d, x), d.constant(0, x.dtype)
    combine = d.pick("STABLEHLO_ADD", "STABLEHLO_MAXIMUM", "STABLEHLO_MULTIPLY", None)  # None replaces
    return d.op(
        op,
        x,
        _indices(d, (3, depth), min(x.shape[0], x.shape[1] - window[1] + 1)),
        d.operand((3, *window[1:]), dtype=x.dtype),
        update_window_dims=list(range(1, x.rank)),
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=list(range(depth)),
        index_vector_dim=1,
        update_computation_subgraph_index=d.callee(
            [scalar] * 2, lambda inner, a, b: [inner.op(combine, a, b) if combine else b]
        ),
    )
