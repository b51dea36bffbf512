"""The figures that a report gives for one output."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ..oracle.band import Band, rms
from ..reference.numbers import step_of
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


def errors(band: Band, actual: Array) -> tuple[Array, Array]:
    """The expected numbers and the absolute errors, where the reference is finite. NaN errs by infinity."""
    expected, got = finite_part(band.expected, actual)
    error = np.abs(got - expected)
    return expected, np.where(np.isnan(error), np.inf, error) if np.isnan(error).any() else error


def finite_part(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Both along one axis, where the expected number is finite."""
    known = np.isfinite(expected)
    return (expected.reshape(-1), actual.reshape(-1)) if known.all() else (expected[known], actual[known])


def _differing(expected: Array, error: Array) -> tuple[Array, Array]:
    """Without the errors of zero, if those are many, as in a cache that is handed on."""
    wrong = error != 0
    return (expected[wrong], error[wrong]) if np.count_nonzero(wrong) < error.size / 8 else (expected, error)


def passing_tolerances(band: Band, actual: Array) -> tuple[float, float]:
    """The least atol and the least rtol that accept `actual`, each given alone."""
    everywhere, error = errors(band, actual)
    expected, error = _differing(everywhere, error)
    with np.errstate(all="ignore"):
        relative = error / (np.abs(expected) + rms(everywhere))
    return float(error.max(initial=0)), float(np.fmax.reduce(relative, initial=0))


def round_up(number: float) -> float:
    """To two digits, so that the number can be typed as it is shown."""
    if not 1e-300 < number < 1e300:
        return number
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{(math.floor(number / unit * (1 + 1e-9)) + 1) * unit:.2g}")


def measure(value: Value, band: Band, actual: Array, ratios: Array, severity: float) -> OutputResult:
    expected, error = errors(band, actual)
    result = OutputResult(value.name, band.expected.shape, value.dtype, ratio=severity)
    if not ratios.size:
        return result
    result.max_abs_error = float(error.max(initial=0))
    if step := step_of(value):
        result.max_step_error = round(result.max_abs_error / step, 2)
    with np.errstate(all="ignore"):
        sizes, misses = _differing(expected, error)
        result.max_rel_error = float((misses / np.abs(sizes)).max(initial=0, where=sizes != 0))
        got = finite_part(band.expected, actual)[1]
        size, distance = np.linalg.norm(expected), np.linalg.norm(error)
        result.relative_l2 = float(distance / size) if distance else 0.0
        result.cosine = float(np.clip(got @ expected / (size * np.linalg.norm(got)), -1, 1))
    result.bad_fraction = float(np.mean(ratios > 1))
    at = result.worst_index = tuple(int(i) for i in np.unravel_index(np.argmax(ratios), ratios.shape))
    miss = float(actual[at]) - float(band.expected[at])
    result.worst_error = abs(miss)
    result.worst_allowance = float((band.below if miss < 0 else band.above)[at])
    off = ratios[ratios > HISTOGRAM_EDGES[1]]
    beyond = [ratios.size, *(int(np.count_nonzero(off > edge)) for edge in HISTOGRAM_EDGES[1:]), 0]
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
