"""The figures that a report gives for one output."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ..oracle.band import Band, few_differences, rms
from ..reference.numbers import step_of
from ..reference.tiles import tiles_of
from ..status import Diagnosis, Status

HISTOGRAM_EDGES = (0.0, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3)
_HEATMAP_SIDE = 32
_HEATMAP_CEILING = 1e6


@dataclass
class OutputResult:
    """One output over all runs. The figures are those of its worst run, which is `sample`.

    `ratio` is error over allowance, for the worst element or the norm; above 1 is wrong.
    `passing_atol` and `passing_rtol` would each, alone, have passed every run.

    `histogram` is `{"edges": [...], "counts": [...]}` over error / allowance, with lists of one length:
    `counts[i]` elements lie above `edges[i]` and at or below the next edge. The first bin includes 0, the
    last has no upper end, and the bins from the edge 1.0 on are the wrong elements.

    `heatmap`, for a wrong output, is `{"rows": label, "columns": label, "cells": [[...], ...]}` with at most
    32 × 32 cells. Each holds the largest error / allowance in its part of the tensor, capped at 1e6, which
    is also what NaN counts as.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    status: Status = Status.PASS  # pass, fail, flaky or inconclusive
    reason: str = ""
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    relative_l2: float | None = None
    cosine: float | None = None
    bad_fraction: float | None = None
    worst_index: tuple[int, ...] | None = None
    worst_error: float | None = None  # at `worst_index`, as is the allowance
    worst_allowance: float | None = None
    passing_atol: float | None = None
    passing_rtol: float | None = None
    max_step_error: float | None = None  # in quantization steps, for a quantized output
    ratio: float | None = None
    sample: int | None = None
    histogram: dict[str, Any] | None = None
    heatmap: dict[str, Any] | None = None
    diagnosis: Diagnosis | None = None
    # over all samples
    top1_agreement: float | None = None
    psnr: float | None = None
    unjudged: int = 0  # elements in which anything would have passed, as where the reference has NaN


def finite_tiles(band: Band, actual: Array) -> Iterator[tuple[Array, Array]]:
    """The expected and the actual numbers along one axis, where the expected one is finite."""
    for expected, got in tiles_of(band.expected, actual):
        known = None if band.extent else np.isfinite(expected)
        yield (expected.reshape(-1), got.reshape(-1)) if known is None else (expected[known], got[known])


def errors(band: Band, actual: Array) -> Iterator[tuple[Array, Array]]:
    """In tiles, the expected numbers and the absolute errors. NaN errs by infinity.

    Errors of zero are left out if they are many, as in a cache that is handed on.
    """
    for expected, got in finite_tiles(band, actual):
        if (places := few_differences(got, expected)) is not None:
            expected, got = expected[places], got[places]
        error = np.abs(np.subtract(got, expected, dtype=np.float64))
        yield expected, np.where(np.isnan(error), np.inf, error) if np.isnan(error).any() else error


def passing_tolerances(band: Band, actual: Array) -> tuple[float, float]:
    """The least atol and the least rtol that accept `actual`, each given alone."""
    atol, rtol, floor = 0.0, 0.0, rms(band.expected)
    with np.errstate(all="ignore"):
        for expected, error in errors(band, actual):
            atol = max(atol, float(error.max(initial=0)))
            rtol = max(rtol, float(np.fmax.reduce(error / (np.abs(expected) + floor), initial=0)))
    return atol, rtol


def round_up(number: float) -> float:
    """To two digits, so that the number can be typed as it is shown."""
    if not 1e-300 < number < 1e300:
        return number
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{(math.floor(number / unit * (1 + 1e-9)) + 1) * unit:.2g}")


def measure(value: Value, band: Band, actual: Array, ratios: Array, severity: float) -> OutputResult:
    result = OutputResult(value.name, band.expected.shape, value.dtype, ratio=severity)
    if not ratios.size:
        return result
    largest, relative, products, squares = 0.0, 0.0, np.zeros(3), np.float64(0)
    with np.errstate(all="ignore"):
        for expected, error in errors(band, actual):
            largest, squares = max(largest, float(error.max(initial=0))), squares + error @ error
            relative = max(relative, float((error / np.abs(expected)).max(initial=0, where=expected != 0)))
        for expected, got in finite_tiles(band, actual):
            expected, got = np.asarray(expected, np.float64), np.asarray(got, np.float64)
            products += expected @ expected, got @ got, got @ expected
        size, own_size = np.sqrt(products[:2])
        result.relative_l2 = float(np.sqrt(squares) / size) if squares else 0.0
        result.cosine = float(np.clip(products[2] / (size * own_size), -1, 1))
    result.max_abs_error, result.max_rel_error = largest, relative
    if step := step_of(value):
        result.max_step_error = round(largest / step, 2)
    result.bad_fraction = float(np.mean(ratios > 1))
    at = result.worst_index = tuple(int(i) for i in np.unravel_index(np.argmax(ratios), ratios.shape))
    miss = float(actual[at]) - float(band.expected[at])
    result.worst_error = abs(miss)
    result.worst_allowance = float((band.below if miss < 0 else band.above)[at])
    edges = [edge for edge in HISTOGRAM_EDGES[1:] if edge < ratios[at]]
    beyond = np.zeros(len(HISTOGRAM_EDGES) + 1, int)
    beyond[0] = ratios.size
    for [part] in tiles_of(ratios):
        beyond[1 : len(edges) + 1] += np.array([np.count_nonzero(part > edge) for edge in edges], int)
    result.histogram = {"edges": list(HISTOGRAM_EDGES), "counts": (-np.diff(beyond)).tolist()}
    if severity > 1:
        result.heatmap = _heatmap(ratios)
    return result


def _heatmap(ratios: Array) -> dict[str, Any]:
    ratios = np.minimum(ratios, _HEATMAP_CEILING)
    if ratios.ndim == 4 and min(ratios.shape[1:3]) > 1:
        labels, plane = ("height", "width"), ratios.max(axis=(0, 3))
    else:
        labels, plane = ("position", "channel"), ratios.reshape(-1, ratios.shape[-1] if ratios.ndim else 1)
    for axis, n in enumerate(plane.shape):
        cells = min(n, _HEATMAP_SIDE)
        plane = np.maximum.reduceat(plane, np.arange(cells) * n // cells, axis=axis)
    cells_by_row = [[float(f"{cell:.3g}") for cell in row] for row in plane]
    return {"rows": labels[0], "columns": labels[1], "cells": cells_by_row}
