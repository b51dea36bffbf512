"""Names the kind of fault behind a wrong output, where its pattern is clear."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...lowlevel.model.graph import Array
from ..oracle.band import Band
from ..status import Diagnosis


@dataclass(frozen=True)
class WrongOutput:
    """A wrong output, in real numbers, and what else is known about it."""

    band: Band
    actual: Array
    ratios: Array
    is_zero: bool  # every stored byte
    fits_fp16: Callable[[], bool]

    @cached_property
    def bad(self) -> Array:
        return np.asarray(self.ratios > 1)


def diagnose(failure: WrongOutput) -> tuple[Diagnosis | None, str]:
    """The pattern, if one is clear, and plain words for it. The more specific ones come first."""
    patterns = {
        Diagnosis.ZEROS: _zeros,
        Diagnosis.NOT_FINITE: _not_finite,
        Diagnosis.LAYOUT: _layout,
        Diagnosis.BATCH: _batch,
        Diagnosis.AFFINE: _affine,
        Diagnosis.CHANNELS: _channels,
        Diagnosis.BORDER: _border,
        Diagnosis.PRECISION: _precision,
        Diagnosis.LINES: _rows,
    }
    for diagnosis, describe in patterns.items():
        with np.errstate(all="ignore"):
            if words := describe(failure):
                return diagnosis, words
    return None, ""


def _zeros(failure: WrongOutput) -> str:
    return "all zeros" if failure.is_zero or not np.any(failure.actual) else ""


def _not_finite(failure: WrongOutput) -> str:
    for kind, where in (("NaN", np.isnan(failure.actual)), ("infinity", np.isinf(failure.actual))):
        if count := int(np.sum(where & failure.bad)):
            return f"{kind} in {count:,} of {where.size:,} elements, where the reference has none"
    return ""


def _layout(failure: WrongOutput) -> str:
    """GPUs keep channels in slices of four; a skipped conversion leaves or expects that order."""
    expected = failure.band.expected
    if expected.ndim < 2 or np.mean(failure.bad) < 0.25:
        return ""
    for words, source in _orders(expected.shape):
        known = source >= 0
        moved = known & (source != np.arange(source.size))
        at = np.unravel_index(source[known], expected.shape)
        picked = Band(expected[at], failure.band.below[at], failure.band.above[at])
        if moved.any() and picked.accepts(failure.actual.reshape(-1)[known]):
            return f"the right numbers in the wrong order: {words}"
    return ""


def _orders(shape: tuple[int, ...]) -> Iterator[tuple[str, Array]]:
    """For each misreading, the element that each place would hold (−1 for padding)."""
    size, batch = math.prod(shape), shape[0] if len(shape) > 2 else 1
    dense = np.arange(size).reshape(batch, -1, shape[-1])
    padded = np.pad(dense, ((0, 0), (0, 0), (0, -shape[-1] % 4)), constant_values=-1)
    sliced = padded.reshape(batch, dense.shape[1], -1, 4).transpose(0, 2, 1, 3).reshape(-1)
    yield "the 4-channel layout (PHWC4) was not converted back", sliced[:size]
    yield "channels are still padded to the 4-channel layout", padded.reshape(-1)[:size]
    places = np.argsort(sliced)[sliced.size - size :]
    yield "dense data was read as the 4-channel layout (PHWC4)", np.where(places < size, places, -1)
    yield "channels come first (NCHW)", dense.transpose(0, 2, 1).reshape(-1)


def _batch(failure: WrongOutput) -> str:
    bad = failure.bad
    if bad.ndim < 2 or len(bad) < 2 or bad[0].size < 2:
        return ""
    wrong = bad.reshape(len(bad), -1).max(axis=1)
    return "only batch 0 is right" if not wrong[0] and wrong[1:].all() and bad[1:].mean() > 0.25 else ""


def _affine(failure: WrongOutput) -> str:
    band, actual = failure.band, failure.actual
    known = np.isfinite(band.expected) & np.isfinite(actual)
    x, y = band.expected[known], actual[known]
    if x.size < 4 or not np.ptp(x):
        return ""
    scale, offset = float(x @ y / (x @ x)), float(np.mean(y - x))
    error = min(np.linalg.norm(y - x), np.linalg.norm(y - y.mean()))

    def explains(fitted: Array) -> bool:
        return bool(np.linalg.norm(y - fitted) < 0.05 * error)

    if not np.ptp(y):
        return f"every element is {y[0]:.6g}"
    if explains(scale * x):
        return f"a constant scale: {scale:.6g} times the right values"
    if explains(x + offset):
        return f"a constant offset of {offset:+.4g}"
    slope = float(np.mean((x - x.mean()) * (y - y.mean())) / np.var(x))
    intercept = float(y.mean() - slope * x.mean())
    if x.size >= 8 and abs(slope) > 1e-3 and explains(slope * x + intercept):
        return f"a constant scale of {slope:.6g} and offset of {intercept:+.4g}"
    if known.all() and actual.ndim > 1 and x.size >= 4 * actual.shape[-1]:
        shifts = (y - x).reshape(-1, actual.shape[-1])
        if explains((x.reshape(shifts.shape) + shifts.mean(axis=0)).reshape(-1)):
            return "a constant offset per channel, as from a wrong or missing bias"
    return ""


def _channels(failure: WrongOutput) -> str:
    bad = failure.bad
    if not bad.ndim or bad.shape[-1] < 2:
        return ""
    total = bad.shape[-1]
    shares = bad.reshape(-1, total).mean(axis=0)
    wrong = np.flatnonzero(shares)
    if not wrong.size or wrong.size == total or shares[wrong].mean() < 0.25:
        return ""
    tail = (total - 1) // 4 * 4
    if tail and wrong[0] >= tail and (total % 4 or wrong.size > 1):
        return f"only the tail channels are wrong ({_listed(wrong)} of {total}): the last slice of four"
    if bad.size >= 4 * total and wrong.size <= max(total // 4, 1):
        return f"only channel {_listed(wrong)} of {total} is wrong"
    return ""


def _border(failure: WrongOutput) -> str:
    if failure.bad.ndim != 4 or min(failure.bad.shape[1:3]) < 4:
        return ""
    plane = failure.bad.max(axis=(0, 3))
    for depth in range(1, max(min(*plane.shape, 24) // 6, 1) + 1):
        if plane.sum() >= min(plane.shape) / 2 and not plane[depth:-depth, depth:-depth].any():
            return f"only the border is wrong ({depth} deep), as from wrong padding or edge handling"
    return ""


def _precision(failure: WrongOutput) -> str:
    # A fault in a few places may be small too, but rounding is everywhere.
    varying = (failure.ratios > 0).sum()
    if failure.bad.sum() < 0.2 * varying or not failure.fits_fp16():
        return ""
    if np.array_equal(failure.actual, failure.actual.astype(np.float16)):
        return "fp16 precision, where fp32 was asked"
    return "an error as large as fp16 precision gives, where fp32 was asked"


def _rows(failure: WrongOutput) -> str:
    if failure.bad.ndim == 4:
        plane = failure.bad.max(axis=(0, 3))
        for word, lines in (("row", plane), ("column", plane.T)):
            wrong = np.flatnonzero(lines.max(axis=1))
            if 0 < wrong.size <= len(lines) // 4 and lines.shape[1] > 1 and lines[wrong].mean() > 0.5:
                return f"only {word} {_listed(wrong)} of {len(lines)} is wrong"
    return ""


def _listed(indices: Array) -> str:
    if indices.size > 2 and indices[-1] - indices[0] == indices.size - 1:
        return f"{indices[0]} to {indices[-1]}"
    return ", ".join(map(str, indices[:6])) + (", …" if indices.size > 6 else "")
