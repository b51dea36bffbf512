"""Seeded one-op models with odd sizes, in float or quantized."""

import struct
import zlib
from dataclasses import replace

import numpy as np

from liteprobe.harness.oracle.generate import Recipe, generate
from liteprobe.harness.reference.program import Reference
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, ops

COMPUTED = tuple(name for name in ops.OP_SET if name not in ops.CONVERSIONS)
POSITIVE = ("LOG", "SQRT", "RSQRT", "POW", "DIV")


def ranges_for(name):
    return {0: (0.25, 4.0), 1: (0.25, 4.0)} if name in POSITIVE else {0: (-8.0, 8.0), 1: (-8.0, 8.0)}


def op_model(name, seed):
    rng, b = np.random.default_rng([zlib.crc32(name.encode()), seed]), GraphBuilder()
    first = _add(b, name, rng)
    return b.model(*range(first, len(b.values)), name=f"{name}-{seed}")


def _add(b, name, rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def n(low, high):
        return int(rng.integers(low, high + 1))

    def weights(*shape):
        return rng.uniform(-1, 1, shape)

    shape = tuple(n(2, 7) for _ in range(n(1, 4)))
    rank, image = len(shape), (n(1, 2), n(7, 11), n(7, 11), n(1, 9))
    fused = {"fused_activation_function": pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")}
    step = {"padding": pick("SAME", "VALID"), "stride_h": n(1, 3), "stride_w": n(1, 3)}
    dilated = {"dilation_h_factor": n(1, 2), "dilation_w_factor": n(1, 2)}
    size, units = (n(1, 4), n(1, 4)), n(1, 9)
    if name == "PRELU":
        return b.op(name, b.input(image), weights(1, 1, image[3]))
    if name in ops.BINARY:
        shapes = [shape, tuple(pick(1, extent, extent) for extent in shape)[n(0, rank - 1) :]][:: pick(1, -1)]
        return b.op(name, *map(b.input, shapes), **(fused if name in ("ADD", "SUB", "MUL", "DIV") else {}))
    if name in ops.UNARY:
        options = {"LEAKY_RELU": {"alpha": pick(0.2, 1.5)}, "GELU": {"approximate": pick(True, False)}}
        return b.op(name, b.input(shape), **options.get(name, {}))
    if name in ops.POOLS:
        return b.op(name, b.input(image), filter_height=size[0], filter_width=size[1], **step, **fused)
    if name in ops.REDUCTIONS:
        axes = rng.permutation(rank)[: n(1, rank)] - pick(0, rank)
        return b.op(name, b.input(shape), axes, keep_dims=pick(True, False))
    if name in ops.RESIZES:
        options = pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        return b.op(name, b.input(image), [n(1, 23), n(2, 23)], **options)
    match name:
        case "CONV_2D":
            groups = pick(1, 1, 1, 2)
            x, units = b.input((*image[:3], image[3] * groups)), units * groups
            return b.op(name, x, weights(units, *size, image[3]), weights(units), **step, **dilated, **fused)
        case "DEPTHWISE_CONV_2D":
            units = image[3] * (multiplier := n(1, 3))
            options = {**step, **dilated, **fused, "depth_multiplier": multiplier}
            return b.op(name, b.input(image), weights(1, *size, units), weights(units), **options)
        case "TRANSPOSE_CONV":
            strides, valid = (step["stride_h"], step["stride_w"]), step["padding"] == "VALID"
            grown = [(image[1 + i] - valid) * strides[i] + valid * size[i] for i in (0, 1)]
            operands = [image[0], *grown, units], weights(units, *size, image[3]), b.input(image)
            return b.op(name, *operands, *pick([], [weights(units)]), version=3, **step)
        case "Convolution2DTransposeBias":
            custom = struct.pack("<3i", n(1, 2), n(1, 2), n(1, 2))
            filters = weights(units, n(2, 4), n(2, 4), image[3])
            return b.op(name, b.input(image), filters, weights(units), custom=custom)
        case "FULLY_CONNECTED":
            operands = b.input(shape), weights(units, shape[-1]), pick(-1, weights(units), weights(units))
            return b.op(name, *operands, keep_num_dims=pick(True, False), version=6, **fused)
        case "BATCH_MATMUL":
            flips = pick(1, -1), pick(1, -1)
            x = b.input((*pick((), (2,), (2, 3)), *image[1:3][:: flips[0]]))
            y = b.input((*pick((), (1,)), *(image[2], units)[:: flips[1]]))
            return b.op(name, x, y, adj_x=flips[0] < 0, adj_y=flips[1] < 0)
        case "SOFTMAX":
            return b.op(name, b.input(shape), beta=pick(1.0, 0.5, 2.0))
        case "CONCATENATION":
            axis = n(0, rank - 1)
            parts = [b.input((*shape[:axis], n(1, 5), *shape[axis + 1 :])) for _ in range(2)]
            return b.op(name, *parts, axis=axis - pick(0, rank))
        case "SPLIT":
            axis, parts = n(0, rank - 1), n(2, 3)
            x = b.input((*shape[:axis], shape[axis] * parts, *shape[axis + 1 :]))
            return b.op(name, np.int32(axis), x, num_splits=parts)
        case "PAD":
            return b.op(name, b.input(shape), rng.integers(0, 3, (rank, 2)))
        case "RESHAPE":
            return b.op(name, b.input(shape), [-1, shape[0]])
        case "TRANSPOSE":
            return b.op(name, b.input(shape), rng.permutation(rank))
        case "SLICE":
            return b.op(name, b.input(shape), [n(0, 1) for _ in shape], [pick(-1, 1, e - 1) for e in shape])
        case "STRIDED_SLICE":
            spans = [pick((0, e, 1), (1, e, 2), (-1, 0, -1), (0, -1, 3)) for e in shape]
            masks = {"begin_mask": n(0, 2**rank - 1), "end_mask": n(0, 2**rank - 1)}
            shrink = pick(0, 1) * (spans[0][2] > 0)
            return b.op(name, b.input(shape), *np.transpose(spans), shrink_axis_mask=shrink, **masks)
        case "DEPTH_TO_SPACE":
            return b.op(name, b.input((*image[:3], 4 * image[3])), block_size=2)
        case "SPACE_TO_DEPTH":
            return b.op(name, b.input((image[0], 6, 9, image[3])), block_size=3)
    raise AssertionError(name)


_SAME_SCALE = (
    *(
        "MAXIMUM",
        "MINIMUM",
        *ops.POOLS,
        "REDUCE_MAX",
        "CONCATENATION",
        "SPLIT",
        "PAD",
        "RESHAPE",
        "TRANSPOSE",
    ),
    *("SLICE", "STRIDED_SLICE", *ops.RESIZES, "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
)
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def quantized(model, dtype, ranges=None):
    """Post-training quantization, per channel where TFLite has it."""
    graph, limits = model.graph, np.iinfo(dtype)
    values, live = list(graph.values), [*graph.inputs, *graph.producers]

    def spanning(low, high):
        low, high = min(low, 0), max(high, 1e-3)
        if dtype == "int16":
            return Quantization((max(high, -low) / limits.max,), (0,))
        scale = float(np.float32((high - low) / 255))
        return Quantization((scale,), (limits.min + round(-low / scale),))

    for index, real in zip(
        live, Reference(graph).run(generate(model, Recipe(9, 0), ranges), live), strict=True
    ):
        low, high = (ranges or {}).get(0, (-1, 1)) if index in graph.inputs else (real.min(), real.max())
        values[index] = replace(values[index], dtype=dtype, quantization=spanning(low, high))
    levels = limits.max - limits.min + 1
    for op in graph.ops:
        source = values[op.inputs[{"SPLIT": 1, "TRANSPOSE_CONV": 2}.get(op.name, 0)]].quantization
        result = source if op.name in _SAME_SCALE else None
        if op.name == "TANH" or (op.name in ("LOGISTIC", "SOFTMAX") and dtype == "int16"):
            result = Quantization((2 / levels,), (limits.min + levels // 2,))
        elif op.name in ("LOGISTIC", "SOFTMAX"):
            result = Quantization((1 / levels,), (limits.min,))
        for index in op.outputs if result else ():
            values[index] = replace(values[index], quantization=result)
        if op.name in _WEIGHTED:
            weights = values[op.inputs[1]] = quantized_weights(values[op.inputs[1]], op.name, dtype)
            position = 3 if op.name == "TRANSPOSE_CONV" else 2
            for bias in (index for index in op.inputs[position:] if index >= 0):
                scales = tuple(source.scale[0] * scale for scale in weights.quantization.scale)
                kind = "int64" if dtype == "int16" else "int32"
                values[bias] = _stored(values[bias], kind, Quantization(scales, (0,) * len(scales)))
        elif op.name == "PRELU":
            values[op.inputs[1]] = _stored(values[op.inputs[1]], dtype, spanning(-1, 1))
    return Model.from_graph(replace(graph, values=tuple(values)), model.name)


def quantized_weights(value, name, dtype="int8"):
    if dtype == "uint8":
        return _stored(value, dtype, Quantization((float(np.abs(value.data).max()) / 120,), (125,)))
    axis = 3 if name == "DEPTHWISE_CONV_2D" else 0
    peaks = np.abs(np.moveaxis(value.data, axis, 0)).reshape(value.shape[axis], -1).max(axis=1)
    scales = tuple((peaks / 127).tolist())
    return _stored(value, "int8", Quantization(scales, (0,) * len(scales), axis))


def _stored(value, dtype, quantization):
    return replace(
        value, dtype=dtype, quantization=quantization, data=quantization.quantize(value.data, dtype)
    )
