"""Elementwise work on large tensors, a tile at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...lowlevel.model.graph import Array

TILE = 1 << 15  # elements, so that a formula's temporaries stay in the processor's cache


def in_tiles(formula: Callable[..., Array], *operands: Array) -> Array:
    """What an elementwise formula gives. Tiles need operands that have the first one's shape, or no axis."""
    if operands[0].size <= TILE:
        return np.asarray(formula(*operands))
    return pair_in_tiles(lambda *tiles: [formula(*tiles)], *operands)[0]


def pair_in_tiles(formula: Callable[..., Sequence[Array]], *operands: Array) -> tuple[Array, Array]:
    """The same for a formula with two results, such as the ends of an interval."""
    shape, size = operands[0].shape, operands[0].size
    if size <= TILE or any(x.ndim and x.shape != shape for x in operands):
        whole = formula(*operands)
        return np.asarray(whole[0]), np.asarray(whole[-1])
    flat, results = [x.reshape(-1) if x.ndim else x for x in operands], list[Array]()
    for start in range(0, size, TILE):
        tiles = formula(*[x[start : start + TILE] if x.ndim else x for x in flat])
        results = results or [np.empty(size, tile.dtype) for tile in tiles]
        for result, tile in zip(results, tiles, strict=True):
            result[start : start + TILE] = tile
    return results[0].reshape(shape), results[-1].reshape(shape)
