"""Writes a graph as nodes."""

from __future__ import annotations

import numpy as np

from ...errors import UnsupportedError
from ...model import constants, ops
from ...model.graph import Graph, Op, Value
from ...model.ops import Trait
from . import nodes
from .nodes import Expr, Kind, dims, elementwise, reshape
from .plan import DeviceTraits
from .rules import RULES, Call

_FLOATS = ("float32", "float16")
_QUANTIZED = ("int8", "uint8", "int16")
_FUSED_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1", "TANH")  # sections of elementwise.cl
_MAX_ELEMENTS = 2**29  # kernels index with int, and channels may be padded fourfold


def check_op_set(graph: Graph) -> None:
    if missing := sorted({op.name for op in graph.ops if ops.definition(op).name not in RULES}):
        raise UnsupportedError(f"the OpenCL runner has no kernel for {', '.join(missing)}")


def lower(graph: Graph, device: DeviceTraits) -> tuple[list[Expr], list[Expr]]:
    """The nodes of the graph's inputs and outputs. The graph's shapes must be inferred already."""
    lowering = _Lowering(graph, device)
    inputs = [lowering.add_input(index) for index in graph.inputs]
    for position, op in enumerate(graph.ops):
        if constants.unpacks_constant(graph, op):
            continue
        try:
            lowering.add_op(op)
        except UnsupportedError as error:
            raise UnsupportedError(f"op {position} ({op.name}): {error}") from None
    outputs: list[Expr] = []
    for index in graph.outputs:
        _check_computed(graph.values[index])
        node = lowering.node(index)
        # Each output has memory of its own, which some launch must write.
        if node in outputs or node.kind in (Kind.INPUT, Kind.CONSTANT):
            node = nodes.copy(node)
        outputs.append(node)
    return inputs, outputs


def _check_shape(value: Value) -> None:
    if len(value.shape) > 4 or not 0 < value.size <= _MAX_ELEMENTS:
        raise UnsupportedError(
            f"{value.name!r} has the shape {list(value.shape)}; the OpenCL runner takes ranks up to 4, "
            f"with 1 to {_MAX_ELEMENTS:,} elements"
        )


def _check_computed(value: Value) -> None:
    _check_shape(value)
    grid = value.quantization
    on_grid = value.dtype in _QUANTIZED and grid is not None and len(grid.scale) == 1 and grid.scale[0] > 0
    if not (value.dtype in _FLOATS or on_grid):
        raise UnsupportedError(
            f"{value.name!r} is {value.dtype}; the OpenCL runner takes floats, and int8, uint8 or int16 "
            "with one quantization scale"
        )


def _keeps_elements(op: Op) -> bool:
    """Whether each result is an element of an operand, as that of a move or of a pool's maximum is."""
    traits = ops.definition(op).traits
    return op.activation == "NONE" and (Trait.MOVES in traits or Trait.PICKS | Trait.SPATIAL in traits)


def _attribute(result: Expr, op: Op) -> None:
    """Names `op` as the origin of the nodes that it added."""
    pending = [result]
    while pending:
        node = pending.pop()
        if node.inputs and not node.origin:
            node.origin = op.name
            pending += node.inputs


class _Lowering:
    def __init__(self, graph: Graph, device: DeviceTraits) -> None:
        self.graph, self.values, self.device = graph, graph.values, device
        self.nodes: dict[int, Expr] = {}

    def add_input(self, index: int) -> Expr:
        value = self.values[index]
        _check_computed(value)
        self.nodes[index] = Expr(Kind.INPUT, "", dims(value.shape), precise=value.dtype in _QUANTIZED)
        return self.nodes[index]

    def node(self, index: int) -> Expr:
        if index not in self.nodes:
            data = constants.constant(self.graph, index)
            if data is None:
                raise UnsupportedError(f"nothing computes {self.values[index].name!r} before it is read")
            _check_shape(self.values[index])
            self.nodes[index] = nodes.constant(data)
        return self.nodes[index]

    def add_op(self, op: Op) -> None:
        for index in op.outputs:
            _check_computed(self.values[index])
        if op.activation not in ("NONE", *_FUSED_ACTIVATIONS):
            raise UnsupportedError(f"there is no kernel for the fused activation {op.activation}")
        made = RULES[op.name](Call(ops.site(self.values, op), self.device, self.node))
        for index, node in zip(op.outputs, made if isinstance(made, list) else [made], strict=True):
            value = self.values[index]
            if op.activation != "NONE":
                node = elementwise(op.activation, node)
            self.nodes[index] = reshape(self.rounded(node, op, value), value.shape)
            _attribute(self.nodes[index], op)

    def rounded(self, node: Expr, op: Op, value: Value) -> Expr:
        grid = value.quantization
        if grid is None or value.dtype in _FLOATS:
            return node
        operands = [self.values[index] for index in op.inputs if index in self.nodes]
        if _keeps_elements(op) and all((v.dtype, v.quantization) == (value.dtype, grid) for v in operands):
            return node
        limits, zero = np.iinfo(value.dtype), grid.zero_point[0]
        lowest, highest = float(limits.min - zero), float(limits.max - zero)
        return elementwise("QUANTIZE", node, scale=float(grid.scale[0]), lowest=lowest, highest=highest)
