"""Writes each op of the op set as nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...model import constants, ops
from ...model.graph import Graph, Op, Value
from . import nodes
from .nodes import Kind, Node, dims, elementwise, reshape
from .plan import Target

_FLOATS = ("float32", "float16")
_QUANTIZED = ("int8", "uint8", "int16")
_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1", "TANH")
_MAX_ELEMENTS = 2**29  # kernels index with int, and channels may be padded fourfold
_POINT = ops.Window((1, 1), (1, 1), (1, 1), (0, 0), (1, 1))
# Up to this many terms, one work item sums quicker than a work group can meet at barriers.
_FEW_TERMS = 32
# Above this many, a single work group is too slow, so rows are summed first.
_MANY_TERMS = 2048
# Their results are elements of their operands, so they stay on the operands' grid.
_MOVES = (
    *("CONCATENATION", "SPLIT", "PAD", "RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "MAX_POOL_2D"),
    *("RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
)


def check_op_set(graph: Graph) -> None:
    if missing := sorted({op.name for op in graph.ops} - set(ops.OP_SET)):
        raise UnsupportedError(f"the OpenCL runner has no kernel for {', '.join(missing)}")


def lower(graph: Graph, target: Target) -> tuple[list[Node], list[Node]]:
    """The nodes of the graph's inputs and outputs. The graph's shapes must be inferred already."""
    lowering = _Lowering(graph, target)
    inputs = [lowering.add_input(index) for index in graph.inputs]
    for position, op in enumerate(graph.ops):
        if constants.unpacks_constant(graph, op):
            continue
        try:
            lowering.add_op(op)
        except UnsupportedError as error:
            raise UnsupportedError(f"op {position} ({op.name}): {error}") from None
        except (ValueError, IndexError, KeyError, ZeroDivisionError) as error:
            raise UnsupportedError(f"op {position} ({op.name}) has inconsistent operands: {error}") from None
    outputs: list[Node] = []
    for index in graph.outputs:
        _check_computed(graph.values[index])
        node = lowering.node(index)
        # Each output has memory of its own, which some launch must write.
        if node in outputs or node.kind in (Kind.INPUT, Kind.CONSTANT):
            node = Node(Kind.ELEMENTWISE, "COPY", node.shape, (node,), origin="COPY")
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


def _geometry(window: ops.Window, source: Node, output: Sequence[int]) -> dict[str, Any]:
    params: dict[str, Any] = {"clipped": False}
    for i, axis in enumerate("yx"):
        size, stride, dilation, pad = window.size[i], window.stride[i], window.dilation[i], window.pad[i]
        if min(size, stride, dilation) < 1:
            raise ValueError("its filter size, stride and dilation must be positive")
        last = (output[1 + i] - 1) * stride + (size - 1) * dilation - pad
        params["clipped"] |= pad > 0 or last >= source.shape[1 + i]
        params |= {
            f"size_{axis}": size,
            f"stride_{axis}": stride,
            f"dilation_{axis}": dilation,
            f"pad_{axis}": pad,
        }
    return params


def _overlap(window: ops.Window) -> float:
    return math.prod(window.size) / math.prod(window.stride)


class _Lowering:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.values, self.target = graph, graph.values, target
        self.nodes: dict[int, Node] = {}

    def add_input(self, index: int) -> Node:
        value = self.values[index]
        _check_computed(value)
        self.nodes[index] = Node(Kind.INPUT, "", dims(value.shape), precise=value.dtype in _QUANTIZED)
        return self.nodes[index]

    def node(self, index: int) -> Node:
        if index not in self.nodes:
            data = constants.constant(self.graph, index)
            if data is None:
                raise UnsupportedError(f"nothing computes {self.values[index].name!r} before it is read")
            _check_shape(self.values[index])
            self.nodes[index] = nodes.constant(data)
        return self.nodes[index]

    def operand(self, op: Op, position: int) -> Node:
        return self.node(op.inputs[position])

    def shape(self, op: Op) -> nodes.Dims:
        return dims(self.values[op.outputs[0]].shape)

    def rank(self, op: Op, position: int = 0) -> int:
        return len(self.values[op.inputs[position]].shape)

    def add_op(self, op: Op) -> None:
        for index in op.outputs:
            _check_computed(self.values[index])
        results = self.split(op) if op.name == "SPLIT" else [_RULES[op.name](self, op)]
        for index, node in zip(op.outputs, results, strict=True):
            value = self.values[index]
            if op.activation != "NONE":
                if op.activation not in _ACTIVATIONS:
                    raise UnsupportedError(f"there is no kernel for the fused activation {op.activation}")
                node = elementwise(op.activation, node)
            self.nodes[index] = node = reshape(self.rounded(node, op, value), value.shape)
            unnamed = [node]
            while unnamed:
                if not (made := unnamed.pop()).origin and made.inputs:
                    made.origin = op.name
                    unnamed += made.inputs

    def rounded(self, node: Node, op: Op, value: Value) -> Node:
        grid = value.quantization
        if grid is None or value.dtype in _FLOATS:
            return node
        operands = [self.values[index] for index in op.inputs if index in self.nodes]
        same_grid = all((v.dtype, v.quantization) == (value.dtype, grid) for v in operands)
        if same_grid and op.name in _MOVES and op.activation == "NONE":
            return node
        limits, zero = np.iinfo(value.dtype), grid.zero_point[0]
        lowest, highest = float(limits.min - zero), float(limits.max - zero)
        return elementwise("QUANTIZE", node, scale=float(grid.scale[0]), lowest=lowest, highest=highest)

    def unchanged(self, op: Op) -> Node:
        """`add_op` reshapes and rounds every result, which is all that these ops do."""
        return self.operand(op, 0)

    def binary(self, op: Op) -> Node:
        return elementwise(op.name, self.operand(op, 0), self.operand(op, 1))

    def unary(self, op: Op) -> Node:
        alpha, approximate = float(op.options.get("alpha", 0)), bool(op.options.get("approximate"))
        return elementwise(op.name, self.operand(op, 0), alpha=alpha, approximate=approximate)

    def biased(self, node: Node, op: Op, position: int) -> Node:
        if len(op.inputs) <= position or op.inputs[position] < 0:
            return node
        return elementwise("ADD", node, reshape(self.operand(op, position), node.shape[3:]))

    def convolve(self, source: Node, filters: Node, window: ops.Window, output: Sequence[int]) -> Node:
        """`filters` is (row, column, input channel, output channel)."""
        if filters.shape[2] != source.shape[3]:
            raise ValueError(f"its weights are for {filters.shape[2]} channels, not {source.shape[3]}")
        shape = dims((*output[:3], filters.shape[3]))
        params = _geometry(window, source, shape)
        if filters.kind is Kind.CONSTANT:
            return Node(
                Kind.ANCHOR, "CONV_2D", shape, (source,), params, (_overlap(window),), data=filters.data
            )
        reuse = _overlap(window) * nodes.ceil_div(shape[3], 4), math.prod(shape[:3])
        return Node(Kind.WINDOW, "DIRECT_CONV_2D", shape, (source, filters), params, reuse)

    def conv_2d(self, op: Op) -> Node:
        source, filters = self.operand(op, 0), nodes.transpose(self.operand(op, 1), (1, 2, 3, 0))
        depth, groups = filters.shape[2], source.shape[3] // filters.shape[2]
        if source.shape[3] % depth or filters.shape[3] % groups:
            raise ValueError(f"its weights are for {depth} channels, not {source.shape[3]}")
        width, window = filters.shape[3] // groups, ops.window(self.values, op)
        parts = [
            self.convolve(
                nodes.crop_axis(source, 3, group * depth, depth),
                nodes.crop_axis(filters, 3, group * width, width),
                window,
                self.shape(op),
            )
            for group in range(groups)
        ]
        return self.biased(nodes.concatenate(parts, 3), op, 2)

    def depthwise_conv_2d(self, op: Op) -> Node:
        source, filters, shape = self.operand(op, 0), self.operand(op, 1), self.shape(op)
        times, extra = divmod(shape[3], source.shape[3])
        if extra:
            raise ValueError(f"{shape[3]} output channels are no multiple of {source.shape[3]}")
        if times > 1:
            spread = (*source.shape[:3], shape[3])
            source = nodes.view("REPEAT_CHANNELS", spread, source, by_lane=True, reuse=times, times=times)
        window = ops.window(self.values, op)
        params = _geometry(window, source, shape)
        params["unroll"] = "#pragma unroll" if math.prod(window.size) <= 25 else ""
        reuse = _overlap(window), math.prod(shape[:3])
        return self.biased(Node(Kind.WINDOW, op.name, shape, (source, filters), params, reuse), op, 2)

    def transpose_conv(self, op: Op) -> Node:
        builtin = op.name == "TRANSPOSE_CONV"
        source, shape = self.operand(op, 2 if builtin else 0), self.shape(op)
        filters = nodes.transpose(self.operand(op, 1), (1, 2, 3, 0))
        if filters.shape[2] != source.shape[3]:
            raise ValueError(f"its weights are for {filters.shape[2]} channels, not {source.shape[3]}")
        window = ops.window(self.values, op)
        reuse = math.prod(window.size) * nodes.ceil_div(shape[3], 4), source.pixels
        params = _geometry(window, source, shape)
        node = Node(Kind.WINDOW, "TRANSPOSE_CONV", shape, (source, filters), params, reuse)
        return self.biased(node, op, 3 if builtin else 2)

    def fully_connected(self, op: Op) -> Node:
        if op.options.get("weights_format"):
            raise UnsupportedError("there is no kernel for shuffled weights")
        source, weights = self.operand(op, 0), self.operand(op, 1)
        depth = weights.shape[3]
        rows = reshape(source, (*self.shape(op)[:3], depth))
        return self.biased(
            self.convolve(rows, nodes.transpose(weights, (0, 1, 3, 2)), _POINT, rows.shape), op, 2
        )

    def batch_matmul(self, op: Op) -> Node:
        left, right = (
            nodes.transpose(self.operand(op, i), (0, 1, 3, 2))
            if op.options.get(flag)
            else self.operand(op, i)
            for i, flag in enumerate(("adj_x", "adj_y"))
        )
        if right.shape[:2] == (1, 1):
            return self.convolve(left, right, _POINT, left.shape)
        if left.shape[3] != right.shape[2]:
            raise ValueError(f"it multiplies {left.shape[3]} columns by {right.shape[2]} rows")
        shape = self.shape(op)
        pixels, params = math.prod(shape[:3]), {"right_batch": right.shape[0], "right_height": right.shape[1]}
        reuse = right.slices * pixels / left.pixels, pixels / math.prod(right.shape[:2])
        return Node(Kind.WINDOW, op.name, shape, (left, right), params, reuse)

    def pool(self, op: Op) -> Node:
        source, window, shape = self.operand(op, 0), ops.window(self.values, op), self.shape(op)
        params = _geometry(window, source, shape)
        if window.size == source.shape[1:3] and window.output == (1, 1) and not params["clipped"]:
            return self.reduce("MEAN" if op.name == "AVERAGE_POOL_2D" else "REDUCE_MAX", source, [1, 2])
        return Node(Kind.WINDOW, op.name, shape, (source,), params, (_overlap(window),))

    def reduction(self, op: Op) -> Node:
        skipped = 4 - max(self.rank(op), 1)
        axes = [axis + skipped for axis in ops.reduced_axes(self.values, op)]
        return self.reduce(op.name, self.operand(op, 0), axes)

    def reduce(self, name: str, source: Node, axes: Sequence[int], few: int = _FEW_TERMS) -> Node:
        axes = [axis for axis in axes if source.shape[axis] > 1]
        if not axes:
            return source
        over = [(*source.shape[:3], source.slices)[axis] if axis in axes else 1 for axis in range(4)]
        terms = math.prod(over)
        # In two steps, a CPU's long serial sums round less, too.
        if terms > _MANY_TERMS and len(axes) > 1:
            rows = self.reduce(name, source, axes[1:])
            rows.precise = True
            return self.reduce(name, rows, axes[:1], 4 * _FEW_TERMS)
        params = {
            **{f"over_{axis}": extent for axis, extent in zip("nyxs", over, strict=True)},
            "terms": terms,
            "across_channels": 3 in axes,
            "combine": "LARGER" if name == "REDUCE_MAX" else "PLUS",
            "identity": -math.inf if name == "REDUCE_MAX" else 0.0,
            "divisor": float(math.prod(source.shape[axis] for axis in axes) if name == "MEAN" else 1),
        }
        shape = dims([1 if axis in axes else extent for axis, extent in enumerate(source.shape)])
        if self.target.serial or terms <= few:
            return Node(Kind.WINDOW, "REDUCE", shape, (source,), params)
        return Node(Kind.ANCHOR, "REDUCE_TOGETHER", shape, (source,), params)

    def softmax(self, op: Op) -> Node:
        source = self.operand(op, 0)
        return Node(
            Kind.ANCHOR, op.name, source.shape, (source,), {"beta": float(op.options.get("beta", 0))}, (3,)
        )

    def concatenation(self, op: Op) -> Node:
        rank = self.rank(op)
        sources = [self.node(index) for index in op.inputs if self.values[index].size]
        return nodes.concatenate(sources, op.options.get("axis", 0) % rank + 4 - rank)

    def split(self, op: Op) -> list[Node]:
        source, rank = self.operand(op, 1), self.rank(op, 1)
        axis = ops.integers(self.values, op, 0)[0] % rank + 4 - rank
        length, extra = divmod(source.shape[axis], len(op.outputs))
        if extra:
            raise ValueError(f"{source.shape[axis]} doesn't split into {len(op.outputs)} equal parts")
        return [nodes.crop_axis(source, axis, part * length, length) for part in range(len(op.outputs))]

    def pad(self, op: Op) -> Node:
        amounts = ops.integers(self.values, op, 1)
        if min(amounts, default=0) < 0 or len(amounts) != 2 * self.rank(op):
            raise ValueError(f"its paddings are {amounts}")
        before = dims(amounts[::2], 0)
        params: dict[str, Any] = {f"before{axis}": amount for axis, amount in enumerate(before)}
        return nodes.view("PAD", self.shape(op), self.operand(op, 0), by_lane=before[3] % 4 != 0, **params)

    def transpose(self, op: Op) -> Node:
        rank = self.rank(op)
        order = [axis % rank + 4 - rank for axis in ops.integers(self.values, op, 1)]
        return nodes.transpose(self.operand(op, 0), [*range(4 - rank), *order])

    def strided_slice(self, op: Op) -> Node:
        index = [
            part if isinstance(part, slice) else slice(part, part + 1)
            for part in ops.slice_index(self.values, op)
        ]
        return nodes.crop(self.operand(op, 0), index)

    def resize(self, op: Op) -> Node:
        source, shape = self.operand(op, 0), self.shape(op)
        corners = bool(op.options.get("align_corners"))
        params: dict[str, Any] = {
            "align_corners": corners,
            "centre": 0.5 if op.options.get("half_pixel_centers") else 0.0,
        }
        for axis in (1, 2):
            ends = int(corners and shape[axis] > 1)
            params[f"scale_{nodes.AXES[axis]}"] = (source.shape[axis] - ends) / (shape[axis] - ends)
        growth = math.prod(shape) / source.size
        if op.name == "RESIZE_BILINEAR":
            return Node(Kind.WINDOW, op.name, shape, (source,), params, (4 * growth,))
        return nodes.view(op.name, shape, source, by_lane=False, reuse=growth, **params)

    def shuffle_blocks(self, op: Op) -> Node:
        source, shape = self.operand(op, 0), self.shape(op)
        if math.prod(shape) != source.size:
            raise ValueError("the block size doesn't divide its input")
        by_lane = min(shape[3], source.shape[3]) % 4 != 0
        return nodes.view(op.name, shape, source, by_lane=by_lane, block=op.options["block_size"])


_RULES: dict[str, Callable[[_Lowering, Op], Node]] = {
    **dict.fromkeys(ops.BINARY, _Lowering.binary),
    **dict.fromkeys(ops.UNARY, _Lowering.unary),
    **dict.fromkeys((*ops.CONVERSIONS, "RESHAPE"), _Lowering.unchanged),
    **dict.fromkeys(ops.TRANSPOSE_CONVS, _Lowering.transpose_conv),
    **dict.fromkeys(ops.POOLS, _Lowering.pool),
    **dict.fromkeys(ops.REDUCTIONS, _Lowering.reduction),
    **dict.fromkeys(ops.RESIZES, _Lowering.resize),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _Lowering.strided_slice),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _Lowering.shuffle_blocks),
    "CONV_2D": _Lowering.conv_2d,
    "DEPTHWISE_CONV_2D": _Lowering.depthwise_conv_2d,
    "FULLY_CONNECTED": _Lowering.fully_connected,
    "BATCH_MATMUL": _Lowering.batch_matmul,
    "SOFTMAX": _Lowering.softmax,
    "CONCATENATION": _Lowering.concatenation,
    "PAD": _Lowering.pad,
    "TRANSPOSE": _Lowering.transpose,
}
