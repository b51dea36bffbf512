"""Estimates each element's standard deviation from a few noisy runs."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...lowlevel.model.graph import Array
from .tiles import TILE

_ABOVE_MEDIAN = 4.0  # the mean of a variance's estimates is below this many medians, even from one run


def deviation(observed: Array, floor: Array, gated: bool, inherits: bool) -> Array:
    """A few runs say little about one element, so the steady `floor` is scaled up to fit its channel.

    Both are variances. `inherits` says whether the floor holds the operands' errors as well as the op's own.
    """
    if not observed.size:
        return observed
    observed, floor = np.broadcast_arrays(observed, floor)
    shape = observed.shape
    channels = shape[-1] if len(shape) > 1 and observed.size >= 8 * shape[-1] else 1
    count, height = observed.size // channels, max(TILE // channels, 1)
    observed, floor = observed.reshape(-1), floor.reshape(-1)
    variance = np.empty_like(observed)

    def tiles(*by_channel: Array) -> Iterator[list[Array]]:
        """Of the three tensors, and then of these, spread over a tile."""
        spread = [np.tile(each.astype(variance.dtype), min(height, count)) for each in by_channel]
        for start in range(0, variance.size, height * channels):
            parts = [x[start : start + height * channels] for x in (observed, floor, variance)]
            yield [*parts, *(each[: parts[0].size] for each in spread)]

    def totals(part: Array) -> Array:
        return np.asarray(np.ones(part.size // channels, part.dtype) @ part.reshape(-1, channels))

    excess = sum(totals(_known(seen / least)) for seen, least, _ in tiles()) / np.float64(count)
    for seen, least, found, factor in tiles(np.maximum(excess, np.maximum(excess.mean() / 2, 1))):
        np.maximum(seen, least * factor, out=found)
    if not inherits and (ratios := _known(observed / floor)).any():
        # Where a sum cancels, its own error vanishes and the inherited one doesn't. One such element lifts
        # the mean a millionfold, far above both the worst error seen and the usual ratio.
        usual = max(_ABOVE_MEDIAN * float(np.median(ratios[ratios > 0])), 1)
        np.minimum(variance, np.maximum(floor * usual, np.fmax.reduce(observed)), out=variance)
    if gated:
        # A ReLU that stayed shut in every run can open on a backend. Its element is then as noisy as the
        # rest of the channel, or, where a few places carry nearly all the noise, as one of those.
        mean, peaks = np.zeros(channels), np.zeros(min(height, count) * channels)
        for _, _, found in tiles():
            known = _known(found)
            mean += totals(known) / count
            np.maximum(peaks[: known.size], known, out=peaks[: known.size])
        for _, _, found, least in tiles(np.maximum(mean, peaks.reshape(-1, channels).max(axis=0) / 16)):
            np.maximum(found, least, out=found)
    return np.asarray(np.sqrt(variance, out=variance)).reshape(shape)


def _known(x: Array) -> Array:
    """With zeros for NaN and infinity."""
    return x if math.isfinite(x.sum()) else np.asarray(np.nan_to_num(x, posinf=0))
