"""Bounds that allow for a backend's own rounding."""

from __future__ import annotations

import math

import numpy as np

from ...lowlevel.model.graph import Array, Value
from .formats import FloatFormat
from .intervals import widened
from .numbers import step_of
from .rounding import SIGMAS, storage_error
from .rule import Interval
from .tiles import in_tiles, pair_in_tiles, tiles_of


def as_held(value: Value, truth: Array, held: Array, form: FloatFormat) -> Interval | None:
    """The bounds of an input or a constant. None if a backend holds all of it exactly."""

    def is_kept(truth: Array, held: Array) -> Array:
        """An exponent of 2 must stay whole."""
        size = np.abs(truth)
        kept = (held == truth) & (size >= form.smallest) & (not step_of(value))
        if form.is_half:
            kept &= size <= form.largest
        return np.asarray(kept | (size == 0) | (size == np.inf))

    def bounds(truth: Array, kept: Array) -> Interval:
        width = SIGMAS * storage_error(truth, form)
        width = width * ~kept if math.isfinite(width.sum()) else np.where(kept, 0, width)  # `where` is slow
        return widened((truth, truth), width, keep_sign=True)

    if held is truth and not step_of(value) and all(_is_normal(part, form) for [part] in tiles_of(truth)):
        return None
    kept = in_tiles(is_kept, truth, held)
    return None if kept.all() else pair_in_tiles(bounds, truth, kept)


def _is_normal(x: Array, form: FloatFormat) -> bool:
    """Whether all its numbers are, but for zeros."""
    others = x.size - np.count_nonzero(np.abs(x) >= form.smallest)
    return not others or others == np.count_nonzero(x == 0)


def around(keeps_sign: bool, result: Array, error: Array) -> Interval:
    """For an elementwise op on operands without bounds. Its error includes that of storing the result."""
    return widened((result, result), SIGMAS * error, keeps_sign)


def with_own_error(form: FloatFormat, keeps_sign: bool, low: Array, high: Array, error: Array) -> Interval:
    """The ends have their own errors, which differ much from the middle's where bounds are wide."""
    size = np.abs(low) if low is high else np.fmax(np.abs(low), np.abs(high))
    if not math.isfinite(size.sum()):
        size = np.fmax(*(np.where(np.isinf(end), 0, np.abs(end)) for end in (low, high)))
    error = np.fmax(error, storage_error(size, form))
    if form.is_half and low is not high:  # where the lesser end may be flushed, it can err more
        lesser = np.fmin(np.abs(low), np.abs(high))
        error = np.fmax(error, storage_error(lesser * (lesser < math.inf), form))
    return widened((low, high), SIGMAS * error, keeps_sign)
