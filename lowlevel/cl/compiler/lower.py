"""Writes a graph as nodes."""

from __future__ import annotations

import numpy as np

from ...errors import UnsupportedError
from ...model import constants, ops
from ...model.graph import Graph, Op, Value
from ...model.ops import Role, Trait
from . import integers, nodes
from .integers import Words
from .nodes import Expr, NodeKind, dims, elementwise, reshape
from .plan import DeviceTraits
from .rules import Call, rule_for

_FLOATS = ("float32", "float16")
_QUANTIZED = ("int8", "uint8", "int16")
_FUSED_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1", "TANH")  # sections of elementwise.cl
_MAX_ELEMENTS = 2**29  # kernels index with int, and channels may be padded fourfold


def lower(graph: Graph, device: DeviceTraits) -> tuple[list[Expr], list[Expr]]:
    """The nodes of a flat graph's inputs and outputs, as they lie in memory."""
    lowering = _Lowering(graph, device)
    inputs = [lowering.add_input(index) for index in graph.inputs]
    for op in graph.ops:
        if constants.unpacks_constant(graph, op):
            continue
        try:
            lowering.add_op(op)
        except UnsupportedError as error:
            raise UnsupportedError(f"{op.name}: {error}") from None
    outputs: list[Expr] = []
    for index in graph.outputs:
        _check_computed(graph.values[index])
        node, *high = lowering.words(index)
        if high:
            node = nodes.concatenate([reshape(word, (node.size, 1)) for word in (node, *high)], 3)
        # Each output has memory of its own, which some launch must write.
        if node in outputs or node.kind in (NodeKind.INPUT, NodeKind.CONSTANT):
            node = nodes.copy(node)
        outputs.append(node)
    return inputs, outputs


def _check_shape(value: Value) -> None:
    if not 0 < value.size <= _MAX_ELEMENTS:
        raise UnsupportedError(
            f"{value.name!r} has the shape {list(value.shape)}; the OpenCL runner takes "
            f"1 to {_MAX_ELEMENTS:,} elements"
        )


def _check_computed(value: Value) -> None:
    _check_shape(value)
    grid = value.quantization
    on_grid = value.dtype in _QUANTIZED and grid is not None and len(grid.scale) == 1 and grid.scale[0] > 0
    plain = value.dtype == "bool" or (value.dtype in integers.PLAIN_TYPES and integers.is_plain(value))
    if not (value.dtype in (*_FLOATS, "complex64") or on_grid or plain):
        raise UnsupportedError(
            f"{value.name!r} is {value.dtype}; the OpenCL runner takes floats, complex64, booleans, "
            "integers up to int64, and int8, uint8 or int16 with one quantization scale"
        )


def _keeps_elements(op: Op) -> bool:
    """Whether each result is an element of an operand, as that of a move or of a pool's maximum is."""
    traits = ops.definition(op).traits
    return op.activation == "NONE" and (Trait.MOVES in traits or Trait.PICKS | Trait.SPATIAL in traits)


def _attribute(result: Expr, op: Op, raw: bool) -> None:
    """Names `op` as the origin of the nodes that it added, and marks those of an op on integers."""
    pending = [result]
    while pending:
        node = pending.pop()
        if node.inputs and not node.origin:
            node.origin, node.raw = op.name, node.raw or raw
            pending += node.inputs


class _Lowering:
    def __init__(self, graph: Graph, device: DeviceTraits) -> None:
        self.graph, self.values, self.device = graph, graph.values, device
        self.nodes: dict[int, Words] = {}

    def add_input(self, index: int) -> Expr:
        value = self.values[index]
        _check_computed(value)
        if integers.word_count(value) == 1:
            raw, precise = integers.is_plain(value), value.dtype in _QUANTIZED
            self.nodes[index] = (Expr(NodeKind.INPUT, "", dims(value.shape), precise=precise, raw=raw),)
            return self.nodes[index][0]
        pairs = Expr(NodeKind.INPUT, "", dims((value.size, 2)), raw=True)
        self.nodes[index] = tuple(reshape(nodes.crop_axis(pairs, 3, word, 1), value.shape) for word in (0, 1))
        return pairs

    def words(self, index: int) -> Words:
        if index not in self.nodes:
            value, data = self.values[index], constants.constant(self.graph, index)
            if data is None:
                raise UnsupportedError(f"nothing computes {value.name!r} before it is read")
            _check_shape(value)
            self.nodes[index] = integers.constant(data)
        return self.nodes[index]

    def stored(self, index: int) -> Value:
        _check_shape(self.values[index])
        return constants.stored(self.graph, index)

    def add_op(self, op: Op) -> None:
        results = [self.values[index] for index in op.outputs]
        for value in results:
            _check_computed(value)
        if op.activation not in ("NONE", *_FUSED_ACTIVATIONS):
            raise UnsupportedError(f"there is no kernel for the fused activation {op.activation}")
        site = ops.site(self.values, op)
        alike = [self.values[i] for i in site.having(Role.DATA) if self.values[i].dtype == results[0].dtype]
        if _keeps_elements(op) and len({integers.is_plain(value) for value in (*alike, *results)}) > 1:
            raise UnsupportedError("it moves integers that have a scale on one side only")
        made, counts = self.written(site, 0), [integers.word_count(value) for value in results]
        if len(made[0]) < counts[0]:
            made = [low + high for low, high in zip(made, self.written(site, 1), strict=True)]
        for index, value, words, count in zip(op.outputs, results, made, counts, strict=True):
            self.nodes[index] = tuple(self.finished(word, op, value) for word in words[:count])

    def written(self, site: ops.Site, word: int) -> list[Words]:
        made = rule_for(site)(Call(site, self.device, self.words, self.stored, word))
        results = made if isinstance(made, list) else [made]
        return [result if isinstance(result, tuple) else (result,) for result in results]

    def finished(self, node: Expr, op: Op, value: Value) -> Expr:
        plain = integers.is_plain(value)
        if op.activation != "NONE" and not plain:
            node = elementwise(op.activation, node)
        node = reshape(self.rounded(node, op, value), value.shape)
        _attribute(node, op, plain)
        return node

    def rounded(self, node: Expr, op: Op, value: Value) -> Expr:
        grid = value.quantization
        if grid is None or value.dtype in _FLOATS:
            return node
        operands = [self.values[index] for index in ops.site(self.values, op).having(Role.DATA)]
        if _keeps_elements(op) and all((v.dtype, v.quantization) == (value.dtype, grid) for v in operands):
            return nodes.precise(node)
        limits, zero = np.iinfo(value.dtype), grid.zero_point[0]
        lowest, highest = float(limits.min - zero), float(limits.max - zero)
        return elementwise("QUANTIZE", node, scale=float(grid.scale[0]), lowest=lowest, highest=highest)
