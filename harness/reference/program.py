"""Runs a graph in float64."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Value, ops
from ...lowlevel.model.constants import constant, is_constant, unpacks_constant
from ...lowlevel.model.graph import NUMERIC_TYPES, Array
from ...lowlevel.model.passes import ancestors
from .kernels import ACTIVATIONS, CHOICES, KERNELS, MOVES, Node
from .numbers import is_exact, step_of, to_real

_Held = TypeVar("_Held")

# The ops whose result on integers is the one that they have on real numbers.
_ON_INTEGERS = (*MOVES, *CHOICES, "ADD", "SUB", "MUL", "SUM", "SQUARED_DIFFERENCE")


class Reference:
    """The part of a graph that its outputs need. Raises `UnsupportedError` with what it lacks for that."""

    def __init__(self, graph: Graph) -> None:
        work = [i for i in ancestors(graph, graph.outputs) if not unpacks_constant(graph, graph.ops[i])]
        if missing := sorted({graph.ops[i].name for i in work} - set(KERNELS)):
            raise UnsupportedError(", ".join(missing))
        self.values = list(graph.values)
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.nodes = [Node(i, graph.ops[i], self.values) for i in work]
        self.constants: dict[int, Array] = {}
        known = set(graph.inputs)
        for node in self.nodes:
            with _refusing(node):
                self._load(graph, node.operands, known)
                self._infer_shapes(node)
                _check(node)
            known.update(node.op.outputs)
        self._load(graph, graph.outputs, known)

    def run(self, inputs: Sequence[Array], wanted: Collection[int] | None = None) -> list[Array]:
        """The real numbers in the `wanted` values, by default the outputs, from inputs as stored."""
        wanted = self.outputs if wanted is None else wanted
        held = {i: to_real(self.values[i], array) for i, array in zip(self.inputs, inputs, strict=True)}

        def read(index: int) -> Array:
            return held[index] if index in held else self.constants[index].astype(np.float64)

        with np.errstate(all="ignore"):
            for node in self.walk(held, wanted):
                if all(index in held for index in wanted):
                    break
                with _refusing(node):
                    results = node.compute([read(index) for index in node.operands])
                    for index, result in zip(node.op.outputs, results, strict=True):
                        if result.shape != self.values[index].shape:
                            raise ValueError("its result has another shape than they imply")
                        held[index] = finish(node, index, result)
        return [read(index) for index in wanted]

    def walk(self, held: dict[int, _Held], keep: Collection[int]) -> Iterator[Node]:
        """Each node in turn. After it, drops from `held` whatever no later node reads."""
        last = {index: node for node in self.nodes for index in (*node.op.outputs, *node.operands)}
        kept = set(keep)
        for node in self.nodes:
            yield node
            for index in (*node.operands, *node.op.outputs):
                if last[index] is node and index not in kept:
                    held.pop(index, None)

    def _load(self, graph: Graph, indices: Sequence[int], known: set[int]) -> None:
        for index in indices:
            value = self.values[index]
            if value.dtype not in NUMERIC_TYPES or value.dtype.startswith("complex"):
                raise UnsupportedError(f"{value.dtype} tensors")
            if index not in known:
                if not is_constant(graph, index) or (data := constant(graph, index)) is None:
                    raise UnsupportedError(f"a source for the tensor {value.name!r}")
                self.constants[index] = data.reshape(value.shape)
                known.add(index)

    def _infer_shapes(self, node: Node) -> None:
        """Stored shapes are out of date once an input is resized."""
        if node.op.name in ops.OP_SET:
            shapes = ops.output_shapes(self.values, node.op)
        else:
            with np.errstate(all="ignore"):
                results = node.compute([np.zeros(self.values[index].shape) for index in node.operands])
            shapes = [result.shape for result in results]
        for index, shape in zip(node.op.outputs, shapes, strict=True):
            if min(shape, default=1) < 1:
                raise ValueError("its result is empty")
            if shape != self.values[index].shape:
                self.values[index] = replace(self.values[index], shape=shape)


@contextlib.contextmanager
def _refusing(node: Node) -> Iterator[None]:
    """A model can hold any options and shapes. Whether they are valid is then for TFLite to say."""
    try:
        yield
    except (ops.OperandError, ValueError, IndexError, KeyError, TypeError, struct.error) as error:
        raise UnsupportedError(f"{node.op.name} with these operands ({error})") from None


def _check(node: Node) -> None:
    name, source = node.op.name, node.values[node.operands[0]]
    if node.op.activation not in ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {node.op.activation}")
    if is_exact(source) and name not in _ON_INTEGERS:
        raise UnsupportedError(f"{name} on integers")
    if name in (*ops.POOLS, "CONV_2D", "DEPTHWISE_CONV_2D", *ops.TRANSPOSE_CONVS):
        window = node.window  # patches are views with these strides, which must stay inside the image
        if len(source.shape) != 4 or min(*window.size, *window.stride, *window.dilation) < 1:
            raise ValueError("its window is impossible")
    if name == "SOFTMAX" and not source.shape:
        raise ValueError("a scalar has no axis")
    if node.option("weights_format"):
        raise UnsupportedError(f"{name} with shuffled weights")
    if name == "CAST":
        widens = is_exact(source) or not is_exact(node.output)
        if not widens or step_of(source) or step_of(node.output) or node.output.dtype == "bool":
            raise UnsupportedError(f"CAST from {source.dtype} to {node.output.dtype}")


def finish(node: Node, index: int, result: Array, rounded: bool = True) -> Array:
    """Applies the fused activation, then the range and the steps of the tensor that takes the result."""
    value = node.values[index]
    result = np.asarray(ACTIVATIONS[node.op.activation](result))
    if step_of(value):
        return on_steps(value, result, rounded)
    if is_exact(value) and value.dtype != "bool":  # signed overflow is undefined
        limits = np.iinfo(value.dtype)
        return np.where((result < limits.min) | (result > limits.max), np.nan, result)
    return result


def on_steps(value: Value, real: Array, rounded: bool = True) -> Array:
    """The nearest numbers that a quantized tensor can hold. NaN stays."""
    assert value.quantization is not None
    if rounded:
        nearest = value.quantization.dequantize(value.quantization.quantize(real, value.dtype))
        return np.where(np.isnan(real), np.nan, nearest).astype(real.dtype)
    limits = np.iinfo(value.dtype)
    low, high = (value.quantization.dequantize(np.full(real.shape, end)) for end in (limits.min, limits.max))
    return np.asarray(np.clip(real, low, high), real.dtype)
