"""Lays a convolution's filters out as the kernels read them."""

from __future__ import annotations

import numpy as np

from ...model.graph import Array
from .nodes import Expr
from .packing import narrowest
from .plan import DeviceTraits

# The section of convolution.cl that reads each form on a GPU.
READERS = {"FLOAT": "REAL_WEIGHTS", "HALF": "REAL_WEIGHTS", "INT8": "INT8_WEIGHTS", "INT4": "INT4_WEIGHTS"}


def in_bands(filters: Array, depth: int, bands: int, width: int) -> Array:
    """The order that convolution.cl describes, with `depth` slices and `width` channels to a band."""
    channels, outputs = filters.shape[2:]
    padded = np.pad(filters, ((0, 0), (0, 0), (0, -channels % 4), (0, bands * width - outputs)))
    matrix = padded.reshape(-1, bands, width)
    return np.pad(matrix, ((0, depth * 4 - len(matrix)), (0, 0), (0, 0))).transpose(1, 0, 2)


def fits_half(weights: Array) -> bool:
    return bool(np.abs(weights).max() <= np.finfo(np.float16).max)


def stored(weights: Array, node: Expr, device: DeviceTraits) -> tuple[Array, str]:
    """What `in_bands` gave, in the fewest bits that hold it, and the kernels' name for that form."""
    if node.params.get("whole_weights"):
        blocks = weights.astype(np.int8).reshape(-1, 4, weights.shape[-1] // 4, 4)
        return narrowest(blocks.transpose(0, 2, 1, 3))
    if device.precision != "fp32" and fits_half(weights):
        return weights.astype(np.float16), "HALF"
    return weights, "FLOAT"
