"""Quantized tensors and weights, in forms that more backends read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....lowlevel.model import Quantization, Value, ops
from ....lowlevel.model.constants import as_read, factors, real_numbers
from ....lowlevel.model.ops import Role
from ...delegation.forced import LATE_VERSIONS
from ..patch import Declined, Patch, is_quantized
from ..rule import Types, rewrites
from .general import unchanged

_LAYERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_WHOLE_IN_FP16 = 2048


def _channel_axis(edit: Patch) -> int:
    return 3 if edit.node.name == "DEPTHWISE_CONV_2D" else 0


@rewrites(*_LAYERS, types=Types.ANY)
def scale_for_each_channel(edit: Patch, *operands: Value | None) -> list[Value]:
    """The one scale of the weights is repeated for each channel."""
    weights, axis = as_read(edit.site, 1), _channel_axis(edit)
    grid, count = weights.quantization, weights.shape[axis]
    edit.require(
        edit.site.data.dtype == "float32" and weights.data is not None, "it isn't a dynamic-range op"
    )
    if grid is None or len(grid.scale) >= count:
        raise Declined("its weights don't share a scale")
    repeated = replace(weights, quantization=Quantization(grid.scale * count, grid.zero_point * count, axis))
    return edit.all_again(operands[0], repeated, *operands[2:])


@rewrites("FULLY_CONNECTED", "CONV_2D", types=Types.ANY)
def int64_bias(edit: Patch, *operands: Value | None) -> list[Value]:
    """With a 64-bit bias, the int16 kernels sum in 64 bits."""
    *others, bias = operands
    if edit.site.data.dtype != "int16" or bias is None or bias.dtype != "int32" or bias.data is None:
        raise Declined("it has no 32-bit bias beside int16")
    return edit.all_again(
        *others, edit.constant(bias.data, "int64", bias.quantization), quantized_bias_type=0
    )


@rewrites(*_LAYERS, "EMBEDDING_LOOKUP", "BATCH_MATMUL", types=Types.ANY)
def widen_weights(edit: Patch, *operands: Value | None) -> list[Value]:
    """Weights of fewer than 8 bits are stored as int8."""
    weights = edit.site.operand(1)
    if weights.dtype not in ("int2", "int4") or weights.blocks or (parts := factors(weights)) is None:
        raise Declined("its weights aren't narrow integers")
    return edit.all_again(
        operands[0], edit.constant(parts.steps, "int8", weights.quantization), *operands[2:]
    )


@rewrites(*_LAYERS)
def weights_as_fp16_steps(edit: Patch, *operands: Value | None) -> Value:
    """The weights' integers are stored as fp16, which holds them, and scaled after the product."""
    weights, axis = edit.site.operand(1), _channel_axis(edit)
    parts = factors(edit.scope.stored(weights) if weights.data is None else as_read(edit.site, 1))
    if parts is None or parts.scales.size not in (1, parts.scales.shape[axis]):
        raise Declined("its weights have no scale for each channel")
    steps, scales = parts.steps - parts.zeros, np.broadcast_to(parts.scales.reshape(-1), weights.shape[axis])
    edit.require(
        np.abs(steps).max() <= _WHOLE_IN_FP16 and parts.block[axis] in (1, weights.shape[axis]),
        "fp16 can't hold them",
    )
    # A power of two brings the sums near to their true size, and rounds nothing.
    near = 2.0 ** np.clip(np.round(np.log2(np.maximum(scales, 1e-30))), -14, 0)
    halves = edit.constant(steps * near.reshape(-1, *[1] * (weights.rank - 1 - axis)), "float16")
    count = len(edit.site.definition.roles)
    first, _, *others, bias = (*operands, None)[:count]
    zeros = edit.filled(scales.shape, 0, edit.result)
    y = edit.again(first, edit.op("DEQUANTIZE", halves), *others, zeros, fused_activation_function="NONE")
    y = edit.op("MUL", y, scales / near)
    return edit.activated(y if bias is None else edit.op("ADD", y, bias))


@rewrites(types=Types.ANY)
def in_floats(edit: Patch, *operands: Value | None) -> list[Value]:
    """The op works on floats, and its result is quantized again."""
    site, node = edit.site, edit.node
    edit.require(any(map(is_quantized, node.values)), "nothing is quantized")
    edit.require(
        site.definition.name and not site.definition.callees and not site.having(Role.STATE, Role.HANDLE),
        "it isn't plain arithmetic",
    )
    edit.require(
        not ops.has(node.op, ops.Trait.CONVERTS) and node.name not in ("CAST", "BITCAST"), "it converts"
    )
    floats: dict[Value, Value] = {}
    for position, x in enumerate(operands):
        if x is not None and x not in floats:
            read = as_read(site, position)
            numbers = real_numbers(read) if is_quantized(read) else None
            floats[x] = edit.real(x) if numbers is None else edit.constant(numbers)
    options = {key: value for key, value in node.op.options.items() if key != "quantized_bias_type"}
    results = edit.results(node.name, *(x and floats[x] for x in operands), **options)
    return [edit.stored_like(y, like) for y, like in zip(results, node.outputs, strict=True)]


def _range_of(value: Value) -> tuple[float, float]:
    assert value.quantization is not None
    limits = np.iinfo(value.dtype)
    low, high = value.quantization.dequantize(np.array([limits.min, limits.max])).tolist()
    return low, high


def _has_one_scale(value: Value) -> bool:
    return is_quantized(value) and value.quantization is not None and len(value.quantization.scale) == 1


@rewrites("DEQUANTIZE", types=Types.ANY)
def stay_in_floats(edit: Patch, x: Value) -> Value:
    """Floats that are quantized only to be dequantized are clamped to that range instead."""
    edit.require(_is_converted(edit, x), "its operand doesn't come from a QUANTIZE inside the model")
    return _unrounded(edit, x)


def _is_converted(edit: Patch, x: Value) -> bool:
    source = edit.scope.producers.get(x)
    return bool(
        source and source.name == "QUANTIZE" and source.op not in edit.scope.on_cpu and _has_one_scale(x)
    )


def _unrounded(edit: Patch, x: Value) -> Value:
    if not _is_converted(edit, x):
        return edit.real(x)
    floats = _unrounded(edit, edit.scope.producers[x].operands[0])
    return floats if _lies_on(edit, floats, x.quantization) else edit.clamp(floats, *_range_of(x))


def _lies_on(edit: Patch, x: Value, grid: Quantization | None) -> bool:
    """Whether the floats come from a tensor on these steps, and were only moved about since."""
    node = edit.scope.producers.get(x)
    if node is not None and node.name in ("RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE"):
        return _lies_on(edit, node.operands[0], grid)
    return node is not None and node.name == "DEQUANTIZE" and node.operands[0].quantization == grid


@rewrites("QUANTIZE", types=Types.ANY)
def requantize_through_floats(edit: Patch, x: Value) -> Value:
    """It dequantizes, and quantizes again."""
    edit.require(is_quantized(x), "it reads floats")
    return edit.stored_like(edit.real(x), edit.result)


@rewrites(*LATE_VERSIONS, types=Types.ANY)
def convert_on_the_cpu(edit: Patch, x: Value) -> list[Value]:
    """The conversion gets a version that the delegate leaves to the CPU."""
    version = LATE_VERSIONS[edit.node.name]
    edit.require(edit.node.op.version < version, "it has that version")
    results = unchanged(edit, x, version=version)
    edit.scope.on_cpu.add(edit.nodes[-1].op)
    return results
