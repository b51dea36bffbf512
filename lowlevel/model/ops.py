"""The op set that the reference, the OpenCL runner and the conformance sweep share, and its geometry."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import UnsupportedError
from .graph import Graph, Op, Shape, Value

BINARY = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE", "PRELU")
UNARY = (
    *("ABS", "NEG", "EXP", "LOG", "SQRT", "RSQRT", "SQUARE", "SIN", "COS", "TANH", "LOGISTIC"),
    *("RELU", "RELU6", "LEAKY_RELU", "ELU", "GELU", "HARD_SWISH"),
)
TRANSPOSE_CONVS = ("TRANSPOSE_CONV", "Convolution2DTransposeBias")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "DENSIFY")
OP_SET = (
    *BINARY,
    *UNARY,
    *("CONV_2D", "DEPTHWISE_CONV_2D", *TRANSPOSE_CONVS, "FULLY_CONNECTED", "BATCH_MATMUL"),
    *(*POOLS, *REDUCTIONS, "SOFTMAX"),
    *("CONCATENATION", "SPLIT", "PAD", "RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", *RESIZES),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", *CONVERSIONS),
)


@dataclass(frozen=True)
class Window:
    """How a filter moves over an image. Each pair is (height, width)."""

    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    pad: tuple[int, int]  # before the first row and column; of the output, for a transposed convolution
    output: tuple[int, int]


def integers(values: Sequence[Value], op: Op, operand: int) -> list[int]:
    """An operand that holds axes, sizes or paddings, flattened."""
    data = values[op.inputs[operand]].data
    if data is None:
        raise UnsupportedError(f"{op.name} with operand {operand} computed at run time")
    return [int(item) for item in data.reshape(-1)]


def window(values: Sequence[Value], op: Op) -> Window:
    """The geometry of a convolution, a transposed convolution or a pool."""
    if op.name in TRANSPOSE_CONVS:
        return _transposed_window(values, op)
    options, image = op.options, values[op.inputs[0]].shape[1:3]
    size = (
        (options["filter_height"], options["filter_width"])
        if op.name in POOLS
        else values[op.inputs[1]].shape[1:3]
    )
    stride = options["stride_h"], options["stride_w"]
    dilation = options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)
    (height, top), (width, left) = (
        _slide(image[i], size[i], stride[i], dilation[i], options["padding"]) for i in (0, 1)
    )
    return Window((size[0], size[1]), stride, dilation, (top, left), (height, width))


def _slide(extent: int, size: int, stride: int, dilation: int, padding: str) -> tuple[int, int]:
    reach = (size - 1) * dilation + 1
    steps = (extent + stride - (1 if padding == "SAME" else reach)) // stride
    return steps, max((steps - 1) * stride + reach - extent, 0) // 2


def _transposed_window(values: Sequence[Value], op: Op) -> Window:
    _, height, width, _ = values[op.inputs[1]].shape
    size = height, width
    if op.name == "TRANSPOSE_CONV":
        stride = op.options["stride_h"], op.options["stride_w"]
        output = integers(values, op, 0)[1:3]
        pad = [_slide(output[i], size[i], stride[i], 1, op.options["padding"])[1] for i in (0, 1)]
    else:
        # MediaPipe stores a C struct: padding (1 is SAME), then the strides, width first.
        padding, stride_w, stride_h = struct.unpack_from("<3i", op.custom or b"")
        stride, image = (stride_h, stride_w), values[op.inputs[0]].shape[1:3]
        crop = [max(size[i] - (image[i] - 1) % stride[i] - 1, 0) * (padding == 1) for i in (0, 1)]
        output = [stride[i] * (image[i] - 1) + size[i] - crop[i] for i in (0, 1)]
        pad = [total // 2 for total in crop]
    return Window(size, stride, (1, 1), (pad[0], pad[1]), (output[0], output[1]))


def reduced_axes(values: Sequence[Value], op: Op) -> tuple[int, ...]:
    rank = max(len(values[op.inputs[0]].shape), 1)
    return tuple(sorted({axis % rank for axis in integers(values, op, 1)}))


def slice_index(values: Sequence[Value], op: Op) -> tuple[slice | int, ...]:
    """SLICE or STRIDED_SLICE as a NumPy index with one entry per axis."""
    shape, begin, second = values[op.inputs[0]].shape, integers(values, op, 1), integers(values, op, 2)
    if op.name == "SLICE":
        return tuple(slice(b, None if n < 0 else b + n) for b, n in zip(begin, second, strict=True))
    options, index = op.options, list[slice | int]()
    if options.get("ellipsis_mask") or options.get("new_axis_mask") or options.get("offset"):
        raise UnsupportedError("STRIDED_SLICE with an ellipsis, a new axis or offsets")
    for axis, (start, stop, step) in enumerate(zip(begin, second, integers(values, op, 3), strict=True)):
        open_start, open_stop, shrink = (
            options.get(mask, 0) >> axis & 1 for mask in ("begin_mask", "end_mask", "shrink_axis_mask")
        )
        part = slice(None if open_start else start, None if open_stop else stop, step)
        index.append(part.indices(shape[axis])[0] if shrink else part)
    return (*index, *[slice(None)] * (len(shape) - len(index)))


def output_shapes(values: Sequence[Value], op: Op) -> list[Shape]:
    """The shapes that `op` produces from its operands' shapes."""
    name, options = op.name, op.options
    shapes = [values[index].shape for index in op.inputs if index >= 0]
    first = shapes[0] if shapes else ()
    if name in (*UNARY, *CONVERSIONS, "SOFTMAX"):
        return [first]
    if name in BINARY:
        return [np.broadcast_shapes(*shapes)]
    if name in ("CONV_2D", "DEPTHWISE_CONV_2D", *TRANSPOSE_CONVS, *POOLS):
        batch = shapes[2 if name == "TRANSPOSE_CONV" else 0][0]
        channels = first[3] if name in POOLS else shapes[1][3 if name == "DEPTHWISE_CONV_2D" else 0]
        return [(batch, *window(values, op).output, channels)]
    if name == "FULLY_CONNECTED":
        units, depth = shapes[1]
        return [(*first[:-1], units) if options.get("keep_num_dims") else (math.prod(first) // depth, units)]
    if name == "BATCH_MATMUL":
        rows, columns = (
            first[-1 if options.get("adj_x") else -2],
            shapes[1][-2 if options.get("adj_y") else -1],
        )
        return [(*np.broadcast_shapes(first[:-2], shapes[1][:-2]), rows, columns)]
    if name in REDUCTIONS:
        axes, keep = reduced_axes(values, op), options.get("keep_dims")
        return [tuple(1 if i in axes else n for i, n in enumerate(first) if keep or i not in axes)]
    if name == "CONCATENATION":
        axis = options.get("axis", 0) % len(first)
        return [(*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])]
    if name == "SPLIT":
        whole, parts = shapes[1], options["num_splits"]
        axis = integers(values, op, 0)[0] % len(whole)
        return [(*whole[:axis], whole[axis] // parts, *whole[axis + 1 :])] * parts
    if name == "PAD":
        pads = integers(values, op, 1)
        return [tuple(n + pads[2 * i] + pads[2 * i + 1] for i, n in enumerate(first))]
    if name == "RESHAPE":
        from_operand = len(shapes) > 1 and len(shapes[1]) == 1
        target = integers(values, op, 1) if from_operand else options.get("new_shape") or ()
        return [np.broadcast_to(False, (math.prod(first),)).reshape(target).shape]
    if name == "TRANSPOSE":
        return [tuple(first[axis] for axis in integers(values, op, 1))]
    if name in ("SLICE", "STRIDED_SLICE"):
        return [np.broadcast_to(False, first)[slice_index(values, op)].shape]
    if name in RESIZES:
        return [(first[0], *integers(values, op, 1), first[3])]
    if name == "DEPTH_TO_SPACE":
        block = options["block_size"]
        return [(first[0], first[1] * block, first[2] * block, first[3] // block**2)]
    if name == "SPACE_TO_DEPTH":
        block = options["block_size"]
        return [(first[0], first[1] // block, first[2] // block, first[3] * block**2)]
    raise UnsupportedError(f"{name} is outside liteprobe's op set")


def with_inferred_shapes(graph: Graph) -> Graph:
    """The graph with every op's output shapes recomputed. Raises `UnsupportedError` where it can't."""
    values = list(graph.values)
    for index, op in enumerate(graph.ops):
        try:
            for output, shape in zip(op.outputs, output_shapes(values, op), strict=True):
                if min(shape, default=0) < 0:
                    raise ValueError(f"its output would have the shape {shape}")
                if values[output].shape != shape:
                    values[output] = replace(values[output], shape=shape)
        except (ValueError, IndexError, KeyError, ZeroDivisionError, struct.error) as error:
            raise UnsupportedError(f"op {index} ({op.name}) has inconsistent operands: {error}") from None
    return replace(graph, values=tuple(values))
