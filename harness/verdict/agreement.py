"""What a backend does to the user's results, over all samples: top-1 agreement, PSNR and the worst files.

These figures inform. The judge alone decides what is wrong.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ..oracle.band import Band
from ..oracle.oracle import Oracle
from ..reference.numbers import to_real
from .output import OutputResult, errors

_WORST_FILES = 5


@dataclass
class _Tally:
    """One output's samples."""

    squares: dict[int, float] = field(default_factory=dict)  # the mean squared error
    changed: dict[int, bool] = field(default_factory=dict)
    rows: int = 0
    agreeing: int = 0
    low: float = math.inf
    high: float = -math.inf

    def add(self, sample: int, band: Band, actual: Array) -> None:
        expected = band.expected
        known = expected if band.extent else expected[np.isfinite(expected)]
        if not known.size:
            return
        with np.errstate(all="ignore"):
            self.squares[sample] = sum(float(error @ error) for _, error in errors(band, actual)) / known.size
        low, high = band.extent or (float(known.min()), float(known.max()))
        self.low, self.high = min(self.low, low), max(self.high, high)
        if _holds_scores(expected.shape) and known.size == expected.size:
            # Quantized scores often tie, and any of the best is then right.
            chosen = np.take_along_axis(expected, np.argmax(actual, -1)[..., None], -1)[..., 0]
            agrees = (chosen == expected.max(-1)) & ~np.isnan(actual).any(-1)
            self.rows, self.agreeing = self.rows + agrees.size, self.agreeing + int(agrees.sum())
            self.changed[sample] = not agrees.all()

    def psnr(self, square: float) -> float | None:
        """In dB, with the range of the expected numbers as the peak."""
        if self.high <= self.low:
            return None
        if square == 0:
            return math.inf
        return round(20 * math.log10(self.high - self.low) - 10 * math.log10(square), 2)


def _holds_scores(shape: Sequence[int]) -> bool:
    """A row of classes for each item of a batch. Longer shapes hold boxes or pictures as often as scores."""
    return bool(shape) and shape[-1] > 1 and all(extent == 1 for extent in shape[1:-1])


def _is_real(value: Value) -> bool:
    return value.dtype.startswith("float") or value.quantization is not None


class Agreement:
    def __init__(self, oracle: Oracle, precision: str) -> None:
        self._oracle, self._precision = oracle, precision
        self._tallies = {i: _Tally() for i, value in enumerate(oracle.model.outputs) if _is_real(value)}
        self._seen: set[int] = set()

    def add(self, sample: int, outputs: Sequence[Array]) -> None:
        """As a backend returns them. One of the wrong type or shape is the judge's business."""
        pairs = enumerate(zip(self._oracle.model.outputs, outputs, strict=False))
        self.add_real(sample, {i: to_real(v, array) for i, (v, array) in pairs if array.dtype == v.dtype})

    def add_real(self, sample: int, outputs: Mapping[int, Array]) -> None:
        if sample in self._seen:
            return
        self._seen.add(sample)
        bands = self._oracle.bands(sample, self._precision)
        for position, actual in outputs.items():
            if position in self._tallies and actual.shape == bands[position].expected.shape:
                self._tallies[position].add(sample, bands[position], actual)

    def annotate(self, outputs: Sequence[OutputResult]) -> None:
        """`outputs` has an entry for each of the model's."""
        for position, tally in self._tallies.items():
            if tally.squares:
                outputs[position].psnr = tally.psnr(sum(tally.squares.values()) / len(tally.squares))
            if tally.rows:
                outputs[position].top1_agreement = tally.agreeing / tally.rows

    def worst_files(self) -> list[dict[str, Any]]:
        """Those whose top class changed come first, and then those with the lowest PSNR."""
        found = []
        for sample, name in self._oracle.files.items():
            tallies = [tally for tally in self._tallies.values() if tally.squares.get(sample)]
            figures = [psnr for tally in tallies if (psnr := tally.psnr(tally.squares[sample])) is not None]
            if figures:
                changed = any(tally.changed.get(sample) for tally in tallies)
                found.append({"file": name, "psnr": min(figures), "top1_changed": changed})
        return sorted(found, key=lambda entry: (not entry["top1_changed"], entry["psnr"]))[:_WORST_FILES]
