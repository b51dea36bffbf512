"""The tolerances that stand in where no rule says what an op may add."""

from __future__ import annotations

import numpy as np

from ...lowlevel.model.graph import Array

# (the tolerance relative to an element's size, an absolute floor)
FIXED_TOLERANCES = {"fp32": (1e-3, 1e-6), "mixed": (5e-2, 1e-3), "fp16": (1e-1, 1e-3)}
FIXED_STEPS = 3
# Rounding activations to 8 bits costs one layer about 1% of its result's size, and layers add up.
DYNAMIC_RANGE_TOLERANCE = 1e-1
_FEWEST_IN_A_CHANNEL = 8  # fewer elements say little about its size


def usual_size(expected: Array) -> Array:
    """For each element, its own size plus the RMS of its quietest channel, along whichever axis.

    Class scores beside box corners are thus held to their own size, in any layout.
    """
    finite = np.isfinite(expected)
    size = np.where(finite, np.abs(expected), 0)
    if not (peak := size.max(initial=0)):
        return size
    squares = np.square(size / peak)
    quietest = squares.sum() / finite.sum()
    for axis, extent in enumerate(expected.shape):
        if expected.size >= _FEWEST_IN_A_CHANNEL * extent:
            others = tuple(other for other in range(expected.ndim) if other != axis)
            quietest = np.minimum(quietest, squares.mean(axis=others, keepdims=True))
    return np.asarray(size + peak * np.sqrt(quietest))


def fixed_allowance(expected: Array, precision: str, dynamic_range: bool = False) -> Array:
    relative, floor = FIXED_TOLERANCES[precision]
    return max(relative, DYNAMIC_RANGE_TOLERANCE if dynamic_range else 0) * usual_size(expected) + floor
