"""Reductions, normalizations and rankings."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ....lowlevel.model import Value
from ....lowlevel.model.ops.base import with_axis
from ....lowlevel.model.ops.reductions import chosen_axis, reduced_axes
from ..patch import Patch
from ..rule import Types, rewrites
from .indexing import FINITE, one_hot
from .logic import exceeds
from .ranks import REDUCTIONS, around

MASKED = -1e4  # what stands for −∞ in a logit: its exp is 0, and fp16 holds it with room to spare
_MOST_ROUNDS = 512
_PAIRWISE = {
    "SUM": "ADD",
    "MEAN": "ADD",
    "REDUCE_MAX": "MAXIMUM",
    "REDUCE_MIN": "MINIMUM",
    "REDUCE_PROD": "MUL",
}


def _along_each_axis(edit: Patch, x: Value, reduce: Callable[[Value], Value]) -> Value:
    """`reduce` gets an image, and takes its width down to 1."""
    for axis in reduced_axes(edit.site):
        if x.shape[axis] > 1:
            x = edit.reshape(reduce(edit.reshape(x, around(x.shape, axis))), with_axis(x.shape, axis, 1))
    return x


@rewrites(*REDUCTIONS, types=Types.ALIKE)
def one_axis_at_a_time(edit: Patch, x: Value, axes: Value) -> Value:
    """Each axis is reduced by itself, as the width of an image."""
    edit.require(
        x.quantization is None or edit.node.name.startswith("REDUCE_M"), "the steps between need scales"
    )
    edit.require(edit.node.name != "MEAN" or x.dtype == "float32", "each step would be rounded")
    return _along_each_axis(edit, x, lambda image: edit.again(image, [2], keep_dims=True))


@rewrites("SUM", "MEAN")
def sum_by_product(edit: Patch, x: Value, axes: Value) -> Value:
    """A sum over the last axis is a product with a row of equal weights."""
    edit.require(reduced_axes(edit.site) == (x.rank - 1,), "it sums over other axes")
    length = x.shape[-1]
    weights = np.full((1, length), 1 / length if edit.node.name == "MEAN" else 1.0)
    return edit.op("FULLY_CONNECTED", x, weights, None, keep_num_dims=True)


@rewrites("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN")
def reduce_by_pooling(edit: Patch, x: Value, axes: Value) -> Value:
    """A reduction is a pool whose window is the whole axis."""
    name = edit.node.name

    def pool(image: Value) -> Value:
        kind, width = "AVERAGE_POOL_2D" if name in ("SUM", "MEAN") else "MAX_POOL_2D", image.shape[2]
        image = edit.op("NEG", image) if name == "REDUCE_MIN" else image
        y = edit.op(kind, image, padding="VALID", filter_height=1, filter_width=width)
        return (
            edit.op("MUL", y, {"SUM": width, "REDUCE_MIN": -1}[name]) if name in ("SUM", "REDUCE_MIN") else y
        )

    return _along_each_axis(edit, x, pool)


@rewrites(*_PAIRWISE)
def reduce_by_halving(edit: Patch, x: Value, axes: Value) -> Value:
    """The two halves of an axis are combined, again and again."""
    name = _PAIRWISE[edit.node.name]

    def halved(image: Value) -> Value:
        image = edit.op("MUL", image, 1 / image.shape[2]) if edit.node.name == "MEAN" else image
        while (width := image.shape[2]) > 1:
            half = width // 2
            pairs = edit.op(
                name, edit.slice(image, {2: range(half)}), edit.slice(image, {2: range(half, 2 * half)})
            )
            image = edit.concat([pairs, edit.entry(image, 2, width - 1)], 2) if width % 2 else pairs
        return image

    return _along_each_axis(edit, x, halved)


@rewrites("SOFTMAX")
def beta_as_factor(edit: Patch, x: Value) -> Value:
    """The logits are multiplied by beta beforehand."""
    edit.require(edit.option("beta") != 1, "beta is 1")
    return edit.again(edit.op("MUL", x, edit.option("beta")), beta=1.0)


@rewrites("SOFTMAX")
def finite_logits(edit: Patch, x: Value) -> Value:
    """−∞ becomes the lowest finite number. A row that is masked whole gives equal shares, and not NaN."""
    edit.require(edit.option("beta") == 1, "it has a beta")
    return edit.again(_finite(edit, x))


@rewrites("SOFTMAX")
def softmax_from_the_top(edit: Patch, x: Value) -> Value:
    """Each row is shifted to a maximum of 0, and cut off where exp gives 0 anyway."""
    edit.require(edit.option("beta") == 1, "it has a beta")
    shifted = _below_maximum(edit, _finite(edit, x))
    return edit.again(edit.clamp(shifted, MASKED, 0))  # the top is for the padding lanes


@rewrites("SOFTMAX", "LOG_SOFTMAX")
def softmax_spelled_out(edit: Patch, x: Value) -> Value:
    """It is written with EXP and SUM."""
    edit.require(edit.node.name == "LOG_SOFTMAX" or edit.option("beta") == 1, "it has a beta")
    shifted = _below_maximum(edit, x)
    powers = edit.op("EXP", shifted)
    total = edit.op("SUM", powers, [x.rank - 1], keep_dims=True)
    if edit.node.name == "SOFTMAX":
        return edit.op("DIV", powers, total)
    return edit.op("SUB", shifted, edit.op("LOG", total))


@rewrites("CUMSUM", types=Types.ALIKE)
def cumsum_by_doubling(edit: Patch, x: Value, axis: Value) -> Value:
    """The tensor is added to itself, shifted by 1, 2, 4 and so on."""
    edit.require(x.quantization is None, "the steps between would need scales")
    y = edit.reshape(x, around(x.shape, chosen_axis(edit.site)))
    length, backward = y.shape[2], edit.option("reverse")

    def shifted(image: Value, by: int) -> Value:
        padded = edit.pad(image, {2: (0, by) if backward else (by, 0)})
        return edit.slice(padded, {2: range(by, by + length) if backward else range(length)})

    y = shifted(y, 1) if edit.option("exclusive") else y
    for power in range(math.ceil(math.log2(length))):
        y = edit.op("ADD", y, shifted(y, 1 << power))
    return y


@rewrites("ARG_MIN", types=Types.ANY)
def arg_min_by_negating(edit: Patch, x: Value, axis: Value) -> Value:
    """The least of x is the greatest of −x."""
    edit.require(x.dtype == "float32", "negating could wrap around")
    return edit.op("ARG_MAX", edit.op("NEG", x), axis, **edit.node.op.options)


@rewrites("ARG_MAX", types=Types.ANY, condition=FINITE)
def arg_max_by_comparing(edit: Patch, x: Value, axis: Value) -> Value:
    """It is the least index among the elements that nothing exceeds."""
    edit.require(x.dtype == "float32", "it doesn't read floats")
    image = edit.reshape(x, around(x.shape, chosen_axis(edit.site)))
    length = image.shape[2]
    beaten = exceeds(
        edit, edit.broadcast(edit.op("REDUCE_MAX", image, [2], keep_dims=True), image.shape), image
    )
    places = edit.op("ADD", edit.op("MUL", beaten, length), np.arange(length).reshape(1, 1, -1, 1))
    return edit.cast(edit.op("REDUCE_MIN", places, [2], keep_dims=True), edit.result.dtype, lossless=True)


@rewrites("TOPK_V2", types=Types.ANY, condition="each row holds k finite numbers, and no NaN")
def top_k_in_rounds(edit: Patch, x: Value, k: Value) -> list[Value]:
    """Each round takes the first of the greatest elements, and puts −∞ in its place."""
    count, length = edit.result.shape[-1], x.shape[-1]
    edit.require(x.dtype == "float32" and count <= _MOST_ROUNDS, "it would take too many rounds")
    rows = edit.reshape(x, [1, 1, -1, length])
    values, indices = list[Value](), list[Value]()
    for _ in range(count):
        if indices:
            free = edit.op("SUB", 1, one_hot(edit, indices[-1], length))
            rows = edit.op("ADD", rows, edit.op("SUB", 1, edit.op("DIV", 1, free)))
        values.append(edit.op("REDUCE_MAX", rows, [3], keep_dims=True))
        indices.append(edit.reshape(edit.op("ARG_MAX", rows, edit.constant(3)), values[-1].shape))
    return [edit.concat(values, 3), edit.cast(edit.concat(indices, 3), edit.node.outputs[1].dtype)]


def _finite(edit: Patch, x: Value) -> Value:
    return edit.op("MAXIMUM", x, np.finfo(np.float32).min)


def _below_maximum(edit: Patch, x: Value) -> Value:
    return edit.op("SUB", x, edit.op("REDUCE_MAX", x, [x.rank - 1], keep_dims=True))
