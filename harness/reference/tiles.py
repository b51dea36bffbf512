"""Elementwise work on large tensors, a tile at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...lowlevel.model.graph import Array

TILE = 1 << 18  # elements, so that a formula's temporaries stay in the processor's cache
FEW = 1 << 15  # elements, up to which calling NumPy costs about as much as its work


def tiles_of(*operands: Array) -> Iterator[Sequence[Array]]:
    """Matching parts of the operands, along one axis. Those of a contiguous one are views.

    Each operand has the first one's shape, or no axis, or an entry for each channel. Then a tile holds whole
    pixels. Other operands, and small ones, come whole. One array that is given twice gives one tile twice.
    """
    shape, size = operands[0].shape, operands[0].size
    if size <= TILE or any(x.shape not in ((), shape, shape[-1:]) for x in operands):
        yield operands
        return
    channels = shape[-1] if len(shape) > 1 and shape[-1] <= TILE else 1
    length = TILE - TILE % channels
    if channels == 1 and any(x.shape not in ((), (1,), shape) for x in operands):
        yield operands
        return
    flat = {id(x): x.reshape(-1) for x in operands if x.shape == shape}
    # NumPy is slow at broadcasting along a short last axis.
    repeated = {id(x): np.tile(x, length // x.size) for x in operands if x.ndim and x.shape != shape}
    for start in range(0, size, length):
        parts = {key: x[start : start + length] for key, x in flat.items()}
        parts.update((key, x[: size - start]) for key, x in repeated.items())
        yield [parts.get(id(x), x) for x in operands]


def in_tiles(formula: Callable[..., Array], *operands: Array) -> Array:
    """What an elementwise formula gives."""
    if operands[0].size <= TILE:
        return np.asarray(formula(*operands))
    return pair_in_tiles(lambda *tiles: [formula(*tiles)], *operands)[0]


def pair_in_tiles(formula: Callable[..., Sequence[Array]], *operands: Array) -> tuple[Array, Array]:
    """The same for a formula with two results, such as the ends of an interval."""
    first, results, start = operands[0], list[Array](), 0
    for parts in tiles_of(*operands):
        tiles = formula(*parts)
        if parts[0] is first:
            return np.asarray(tiles[0]), np.asarray(tiles[-1])
        results = results or [np.empty(first.size, tile.dtype) for tile in tiles]
        for result, tile in zip(results, tiles, strict=True):
            result[start : start + parts[0].size] = tile
        start += parts[0].size
    return results[0].reshape(first.shape), results[-1].reshape(first.shape)
