"""Each op in NumPy, on real numbers and before its fused activation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...lowlevel.model import Op, Value, ops
from ...lowlevel.model.graph import Array
from . import detection, windows


@dataclass(frozen=True, eq=False)
class Node:
    """An op with the shapes and constants around it."""

    index: int
    op: Op
    values: Sequence[Value]

    @cached_property
    def operands(self) -> tuple[int, ...]:
        """The values that hold numbers, data first. Axes, sizes and paddings are left out."""
        inputs, name = self.op.inputs, self.op.name
        if name == "TRANSPOSE_CONV":
            inputs = (inputs[2], inputs[1], *inputs[3:])
        elif name == "SPLIT":
            inputs = inputs[1:]
        elif name not in (*ops.BINARY, *PRODUCTS, "CONCATENATION", detection.NAME):
            inputs = inputs[:1]
        return tuple(index for index in inputs if index >= 0)

    @cached_property
    def window(self) -> ops.Window:
        return ops.window(self.values, self.op)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return ops.reduced_axes(self.values, self.op) if self.values[self.op.inputs[0]].shape else ()

    @property
    def output(self) -> Value:
        return self.values[self.op.outputs[0]]

    def integers(self, operand: int) -> list[int]:
        return ops.integers(self.values, self.op, operand)

    def option(self, key: str, default: Any = 0) -> Any:
        return self.op.options.get(key, default)

    def compute(self, operands: Sequence[Array]) -> list[Array]:
        result = KERNELS[self.op.name](self, *operands)
        return [np.asarray(part) for part in (result if isinstance(result, list) else [result])]


def _logistic(x: Array) -> Array:
    return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))


def _gelu(node: Node, x: Array) -> Array:
    if node.option("approximate"):
        return x * _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    tail = np.fromiter(map(math.erfc, (x / -math.sqrt(2)).reshape(-1).tolist()), x.dtype, x.size)
    return np.asarray(0.5 * x * tail.reshape(x.shape))


def _leaky(x: Array, slope: Array | float) -> Array:
    return np.asarray(np.minimum(x, 0) * slope + np.maximum(x, 0))


def _softmax(node: Node, x: Array) -> Array:
    x = x * node.option("beta")
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def _biased(product: Callable[[Node, Array, Array], Array]) -> Callable[..., Array]:
    def kernel(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
        result = product(node, x, weights)
        if bias is not None:
            result += bias.reshape(-1)
        return result

    return kernel


def _fully_connected(node: Node, x: Array, weights: Array) -> Array:
    return np.asarray(x.reshape(-1, weights.shape[1]) @ weights.T).reshape(node.output.shape)


def _batch_matmul(node: Node, a: Array, b: Array) -> Array:
    a, b = (m.swapaxes(-1, -2) if node.option(key) else m for m, key in ((a, "adj_x"), (b, "adj_y")))
    return np.asarray(a @ b)


def _reduction(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda node, x: np.reshape(function(x, axis=node.axes), node.output.shape)


def _depth_to_space(node: Node, x: Array) -> Array:
    block = node.option("block_size")
    return x.reshape(*x.shape[:3], block, block, -1).swapaxes(2, 3).reshape(node.output.shape)


def _space_to_depth(node: Node, x: Array) -> Array:
    (batch, height, width, _), block = node.output.shape, node.option("block_size")
    return x.reshape(batch, height, block, width, block, -1).swapaxes(2, 3).reshape(node.output.shape)


def _top_k(node: Node, x: Array) -> list[Array]:
    order = np.argsort(-x, axis=-1, kind="stable")[..., : node.integers(1)[0]]
    return [np.take_along_axis(x, order, -1), order.astype(x.dtype)]


def _slice(node: Node, x: Array) -> Array:
    return np.asarray(x[ops.slice_index(node.values, node.op)])


_transposed = _biased(lambda node, x, weights: windows.transpose_conv(x, weights, node.window))

KERNELS: dict[str, Callable[..., Array | list[Array]]] = {
    "ADD": lambda _, a, b: a + b,
    "SUB": lambda _, a, b: a - b,
    "MUL": lambda _, a, b: a * b,
    "DIV": lambda _, a, b: a / b,
    "MAXIMUM": lambda _, a, b: np.maximum(a, b),
    "MINIMUM": lambda _, a, b: np.minimum(a, b),
    "POW": lambda _, a, b: np.power(a, b),
    "SQUARED_DIFFERENCE": lambda _, a, b: np.square(a - b),
    "PRELU": lambda _, x, slope: _leaky(x, slope),
    "ABS": lambda _, x: np.abs(x),
    "NEG": lambda _, x: -x,
    "EXP": lambda _, x: np.exp(x),
    "LOG": lambda _, x: np.log(x),
    "SQRT": lambda _, x: np.sqrt(x),
    "RSQRT": lambda _, x: 1 / np.sqrt(x),
    "SQUARE": lambda _, x: np.square(x),
    "SIN": lambda _, x: np.sin(x),
    "COS": lambda _, x: np.cos(x),
    "TANH": lambda _, x: np.tanh(x),
    "LOGISTIC": lambda _, x: _logistic(x),
    "RELU": lambda _, x: np.maximum(x, 0),
    "RELU6": lambda _, x: np.clip(x, 0, 6),
    "LEAKY_RELU": lambda node, x: _leaky(x, node.option("alpha")),
    "ELU": lambda _, x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "GELU": _gelu,
    "HARD_SWISH": lambda _, x: x * np.clip(x + 3, 0, 6) / 6,
    "CONV_2D": _biased(lambda node, x, weights: windows.conv_2d(x, weights, node.window)),
    "DEPTHWISE_CONV_2D": _biased(lambda node, x, weights: windows.depthwise_conv_2d(x, weights, node.window)),
    "TRANSPOSE_CONV": _transposed,
    "Convolution2DTransposeBias": _transposed,
    "FULLY_CONNECTED": _biased(_fully_connected),
    "BATCH_MATMUL": _batch_matmul,
    "AVERAGE_POOL_2D": lambda node, x: windows.average_pool_2d(x, node.window),
    "MAX_POOL_2D": lambda node, x: windows.max_pool_2d(x, node.window),
    "MEAN": _reduction(np.mean),
    "SUM": _reduction(np.sum),
    "REDUCE_MAX": _reduction(np.max),
    "SOFTMAX": _softmax,
    "CONCATENATION": lambda node, *parts: np.concatenate(parts, node.option("axis")),
    "SPLIT": lambda node, x: np.split(x, node.option("num_splits"), node.integers(0)[0]),
    "PAD": lambda node, x: np.pad(x, np.reshape(node.integers(1), (-1, 2))),
    "RESHAPE": lambda node, x: x.reshape(node.output.shape),
    "TRANSPOSE": lambda node, x: x.transpose(node.integers(1)),
    "SLICE": _slice,
    "STRIDED_SLICE": _slice,
    "RESIZE_BILINEAR": lambda node, x: windows.resize_bilinear(x, node.integers(1), node.op.options),
    "RESIZE_NEAREST_NEIGHBOR": lambda node, x: windows.resize_nearest_neighbor(
        x, node.integers(1), node.op.options
    ),
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    # Tensors hold real numbers here, and each result is rounded to its own tensor's steps afterwards.
    "QUANTIZE": lambda _, x: x,
    "DEQUANTIZE": lambda _, x: x,
    "DENSIFY": lambda _, x: x,
    # Beyond the op set: what a classifier or a detector ends with.
    "CAST": lambda _, x: x,
    "SQUEEZE": lambda node, x: x.squeeze(tuple(node.option("squeeze_dims") or ()) or None),
    "EXPAND_DIMS": lambda node, x: np.expand_dims(x, node.integers(1)[0]),
    "ARG_MAX": lambda node, x: np.argmax(x, node.integers(1)[0]).astype(x.dtype),
    "ARG_MIN": lambda node, x: np.argmin(x, node.integers(1)[0]).astype(x.dtype),
    "TOPK_V2": _top_k,
    detection.NAME: lambda node, *arrays: detection.Detector.of(node.op).detect(*arrays),
}

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "TANH": np.tanh,
}

PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", *ops.TRANSPOSE_CONVS, "FULLY_CONNECTED", "BATCH_MATMUL")
TOTALS = ("MEAN", "SUM", "AVERAGE_POOL_2D")
CHOICES = ("ARG_MAX", "ARG_MIN", "TOPK_V2", detection.NAME)
# These keep the order of their elements.
RELABELLINGS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST")
# These only move or pick numbers, and so add no error.
MOVES = (
    *RELABELLINGS,
    *("CONCATENATION", "SPLIT", "PAD", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "RESIZE_NEAREST_NEIGHBOR"),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "DENSIFY", "MAX_POOL_2D", "REDUCE_MAX", "MAXIMUM", "MINIMUM"),
    *("RELU", "RELU6", "ABS", "NEG"),
)
