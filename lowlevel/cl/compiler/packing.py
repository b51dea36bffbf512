"""Quantized constants that stay packed in device memory, and are scaled as they are read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...model import constants
from ...model.graph import Array, Value
from .nodes import AXES, Expr, NodeKind, dims

_MOST_BITS = 8


def packed(value: Value, order: Sequence[int] = range(4)) -> Expr | None:
    """The node of a constant, with its four axes in this order. None if it has to be floats."""
    if value.data is None or len(value.shape) > 4 or value.nbytes * 8 > value.size * _MOST_BITS:
        return None
    if (factors := constants.factors(value)) is None:
        return None
    steps, scales, zeros = (
        array.reshape(dims(array.shape)).transpose(order)
        for array in (factors.steps, factors.scales, factors.zeros)
    )
    block = [dims(factors.block)[axis] for axis in order]
    if block[3] % 4 and 1 < block[3] < steps.shape[3]:  # a slice would lie in two blocks
        return None
    # Unsigned numbers are moved into the signed range, and their zero points with them.
    shift = 0 if value.dtype[0] != "u" else 8 if value.dtype == "uint4" else 128
    numbers, form = narrowest(in_slices((steps - np.array(shift, steps.dtype)).view(np.int8)))
    params: dict[str, Any] = {
        **{f"block_{axis}": extent for axis, extent in zip(AXES, block, strict=True)},
        "steps": numbers,
        "stored": form,
        **_tables(scales, zeros - shift, by_channel=block[3] == 1),
    }
    return Expr(NodeKind.CONSTANT, "PACKED", dims(steps.shape), params=params)


def in_slices(array: Array) -> Array:
    return np.pad(array, ((0, 0), (0, 0), (0, 0), (0, -array.shape[3] % 4)))


def narrowest(steps: Array) -> tuple[Array, str]:
    """int8 numbers in a row, two to a byte if they fit, and the kernels' name for that form."""
    flat = steps.reshape(-1)
    if flat.min() < -8 or flat.max() > 7:
        return flat, "INT8"
    nibbles = flat.view(np.uint8) & 15
    return nibbles[::2] | nibbles[1::2] << 4, "INT4"


def _tables(scales: Array, zeros: Array, by_channel: bool) -> dict[str, Any]:
    both = np.stack([in_slices(table) if by_channel else table for table in (scales, zeros)])
    with np.errstate(over="ignore"):
        half = np.array_equal(both.astype(np.float16), both)
    both, shifted = both.astype(np.float16 if half else np.float32), bool(zeros.any())
    return {
        **{f"s{name}": math.prod(both.shape[axis + 2 :]) for axis, name in enumerate(AXES[:3])},
        "scales": both[0],
        "zeros": both[1] if shifted else both[1, 0, 0, 0, :1],
        "shifted": shifted,
        "type": "half" if half else "float",
        "half": "_HALF" if half else "",
    }
