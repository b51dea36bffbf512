"""FULLY_CONNECTED and BATCH_MATMUL."""

from __future__ import annotations

import math

from ....lowlevel.model import Value
from ..patch import Patch, at_rank, is_quantized
from ..rule import AT_RANK_4, Types, rewrites

_MOST_PRODUCTS = 1 << 24  # that are written out before they are summed


@rewrites("FULLY_CONNECTED", types=Types.ANY, name=AT_RANK_4)
def rows_as_image(edit: Patch, x: Value, weights: Value, *bias: Value | None) -> Value:
    """The rows are laid out at rank 4, and keep their axes."""
    return edit.again(edit.reshape(x, [1, 1, -1, weights.shape[1]]), weights, *bias, keep_num_dims=True)


@rewrites("FULLY_CONNECTED", types=Types.ANY)
def product_by_convolution(edit: Patch, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """It is a 1×1 convolution."""
    edit.require(
        edit.scope.is_constant(weights) and not edit.option("weights_format"), "its weights are computed"
    )
    edit.require(bias is not None or not is_quantized(x), "it would need a quantized bias")
    units, depth = weights.shape
    return edit.op(
        "CONV_2D",
        edit.reshape(x, [1, 1, -1, depth]),
        edit.reshape(weights, [units, 1, 1, depth]),
        bias or edit.filled([units], 0, x),
        dtype=edit.result.dtype,
        quantization=edit.result.quantization,
        fused_activation_function=edit.node.op.activation,
    )


@rewrites("FULLY_CONNECTED")
def product_by_matmul(edit: Patch, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Weights that are computed go into a BATCH_MATMUL."""
    edit.require(weights.dtype == "float32" and not edit.scope.is_constant(weights), "its weights are stored")
    rows, columns = (
        edit.reshape(x, [1, 1, -1, weights.shape[1]]),
        edit.reshape(weights, (1, 1, *weights.shape)),
    )
    y = edit.op("BATCH_MATMUL", rows, columns, adj_y=True)
    return edit.activated(y if bias is None else edit.op("ADD", y, bias))


@rewrites("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
def bias_by_adding(edit: Patch, *operands: Value | None) -> Value:
    """A bias that is computed is added afterwards."""
    *others, bias = operands
    edit.require(len(operands) == len(edit.site.definition.roles), "it has no bias")
    edit.require(bias is not None and not edit.scope.is_constant(bias), "its bias is stored")
    zeros = edit.filled(edit.result.shape[-1:], 0, edit.result)
    y = edit.again(*others, zeros, fused_activation_function="NONE")
    return edit.activated(edit.op("ADD", y, bias))


def _turned(edit: Patch, x: Value, option: str) -> Value:
    return edit.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if edit.option(option) else x


def _plain(edit: Patch, left: Value, right: Value) -> tuple[Value, Value]:
    """The operands with the adjoints carried out."""
    return _turned(edit, left, "adj_x"), _turned(edit, right, "adj_y")


@rewrites("BATCH_MATMUL", types=Types.ANY)
def matmul_by_fully_connected(edit: Patch, left: Value, right: Value) -> Value:
    """One constant matrix on the right is the weights of a FULLY_CONNECTED."""
    edit.require(edit.scope.is_constant(right) and math.prod(right.shape[:-2]) == 1, "it has no such matrix")
    edit.require(
        not (right.quantization and any(right.quantization.zero_point)), "its weights aren't symmetric"
    )
    left, right = _plain(edit, left, right)
    weights = edit.transpose(edit.reshape(right, right.shape[-2:]), [1, 0])
    like, rows = edit.result, edit.reshape(left, [1, 1, -1, left.shape[-1]])
    return edit.op(
        "FULLY_CONNECTED",
        rows,
        weights,
        None,
        keep_num_dims=True,
        dtype=like.dtype,
        quantization=like.quantization,
    )


@rewrites("BATCH_MATMUL", types=Types.ANY)
def constant_on_the_right(edit: Patch, left: Value, right: Value) -> Value:
    """a × b is the transpose of bᵀ × aᵀ."""
    edit.require(
        edit.scope.is_constant(left) and not edit.scope.is_constant(right), "its left operand is computed"
    )
    y = edit.again(right, left, adj_x=not edit.option("adj_y"), adj_y=not edit.option("adj_x"))
    return edit.transpose(y, [*range(y.rank - 2), y.rank - 1, y.rank - 2])


@rewrites("BATCH_MATMUL", types=Types.ANY)
def batch_into_rows(edit: Patch, left: Value, right: Value) -> Value:
    """Batch axes that the right operand lacks become more rows of the left one."""
    batch = edit.result.shape[:-2]
    ours, theirs = (at_rank(x.shape[:-2], len(batch)) for x in (left, right))
    shared = max((axis + 1 for axis, n in enumerate(theirs) if n > 1), default=0)
    edit.require(
        ours == batch != theirs and theirs[:shared] == batch[:shared], "its batches differ otherwise"
    )
    left, right = _plain(edit, left, right)
    items = math.prod(theirs)
    rows, columns = (
        edit.reshape(left, [1, items, -1, left.shape[-1]]),
        edit.reshape(right, (1, items, *right.shape[-2:])),
    )
    return edit.again(rows, columns, adj_x=False, adj_y=False)


@rewrites("BATCH_MATMUL", types=Types.ANY, name=AT_RANK_4)
def matmul_at_rank_4(edit: Patch, left: Value, right: Value) -> Value:
    """Both operands get the whole batch, as one axis."""
    batch = edit.result.shape[:-2]
    whole = (edit.broadcast(x, (*batch, *x.shape[-2:])) for x in (left, right))
    return edit.again(*(edit.reshape(x, (1, math.prod(batch), *x.shape[-2:])) for x in whole))


@rewrites("BATCH_MATMUL", types=Types.ANY)
def adjoints_by_transposing(edit: Patch, left: Value, right: Value) -> Value:
    """The operands are transposed beforehand."""
    edit.require(edit.option("adj_x") or edit.option("adj_y"), "it has no adjoint")
    return edit.again(*_plain(edit, left, right), adj_x=False, adj_y=False)


@rewrites("BATCH_MATMUL")
def matmul_by_sum(edit: Patch, left: Value, right: Value) -> Value:
    """All products are written out, and then summed."""
    edit.require(right.dtype == "float32", "its weights are quantized")
    *batch, rows, columns = edit.result.shape
    depth = left.shape[-2 if edit.option("adj_x") else -1]
    edit.require(edit.result.size * depth <= _MOST_PRODUCTS, "there are too many products")
    left = _turned(edit, left, "adj_x")
    if edit.option("adj_y"):  # the sum runs along whichever axis saves transposing
        shapes, axis = ((rows, 1, depth), (1, columns, depth)), -1
    else:
        shapes, axis = ((rows, depth, 1), (1, depth, columns)), -2
    a, b = (
        edit.reshape(x, (*at_rank(x.shape[:-2], len(batch)), *s))
        for x, s in zip((left, right), shapes, strict=True)
    )
    products = edit.op("MUL", a, b)
    return edit.op("SUM", products, [products.rank + axis], keep_dims=True)
