"""Finds the elements of a simulated tensor that may overflow."""

from __future__ import annotations

import numpy as np

from ...lowlevel.model.graph import Array
from .cell import Cell
from .formats import FloatFormat
from .numbers import step_of
from .overflow import SAFE_SUM, Overflow, wrapping_sums
from .rounding import SIGMAS
from .rule import Traced
from .trace import Trace

# Masks hold float32's largest number, and adding a score to one rounds back to it.
_FP32_HEADROOM = 1 + 2.0**-12


def spoil(
    trace: Trace, cell: Cell, raw: Array, error: Array | None, form: FloatFormat, source: Traced | int
) -> None:
    """Marks the elements that may lie beyond the format's range, at an op or in a stored tensor."""
    if np.vdot(raw, raw) <= (form.largest / 16) ** 2:  # the quickest way to see that nothing comes near
        return
    if max(np.fmax.reduce(raw, axis=None), -np.fmin.reduce(raw, axis=None)) <= form.largest / 16:
        return
    size = np.abs(raw)
    if isinstance(source, Traced) and error is not None:
        size, sums = size + SIGMAS * error, source.rule.sums
        if sums and sums.reach and form.sums_in_half:  # partial sums overflow before the total does
            size = np.maximum(size, sums.reach(source, error, form))
    for run in cell.noisy[:2]:
        size = np.fmax(size, np.abs(run) + SIGMAS * np.abs(run - cell.truth))
    if cell.bounds is not None:
        size = np.fmax(size, np.maximum(-cell.bounds[0], cell.bounds[1]))
    # An infinite constant counts in fp16, where drivers make it finite, or make NaN of it.
    counts = np.isfinite(raw) if isinstance(source, Traced) or not form.is_half else ~np.isnan(raw)
    beyond = np.asarray((size > form.largest * (1 if form.is_half else _FP32_HEADROOM)) & counts)
    if not beyond.any():
        return
    figures = float(np.abs(raw[beyond]).max()), form.name, form.largest
    if isinstance(source, Traced):
        found = Overflow(source.origin, source.op.name, *figures)
    else:
        found = Overflow(None, trace.values[source].name, *figures, source in trace.inputs)
    cell.spoil(beyond, found)


def spoil_wrapped(node: Traced, cell: Cell, raw: Array, steps: Array) -> None:
    """Marks the elements whose integer sums may wrap around."""
    # No run strays further than the result's whole range.
    furthest = (
        max(raw.max(initial=0), -raw.min(initial=0))
        + 2 * step_of(node.output) * 256 ** np.dtype(node.output.dtype).itemsize
    )
    if furthest < steps.min() * SAFE_SUM:
        return
    reach = np.abs(raw)
    for run in cell.noisy[:2]:
        # The runs are rounded to the result's steps, which the sum is not.
        reach = np.fmax(reach, np.abs(raw) + 2 * (np.abs(run - cell.truth) - step_of(node.output)))
    if found := wrapping_sums(node, raw, reach, steps):
        cell.spoil(*found)


def first_overflow(node: Traced, operands: list[Cell]) -> Overflow | None:
    found = [c.overflow for c in operands if c.overflow and not (c.overflow.slight and node.rule.sums)]
    return min(found, key=lambda overflow: overflow.slight) if found else None
