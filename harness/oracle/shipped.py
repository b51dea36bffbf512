"""Where the float64 reference has no number, what TFLite gives: that is what ships.

A softmax over a wholly masked row is NaN in exact arithmetic, and a finite number in TFLite's kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...lowlevel.model.graph import Array
from ..reference.numbers import to_real
from .band import Band, fixed_band
from .cpu import CpuReference, CpuStopped
from .oracle import Excerpt, Oracle

_FILLED = "where the float64 reference has no finite number, cpu's stands in, with fixed tolerances"


class ShippedOracle(Excerpt):
    """`oracle`, with its gaps filled from `cpu`. It is for comparing two models, not two backends."""

    def __init__(self, oracle: Oracle, cpu: CpuReference) -> None:
        super().__init__(oracle, range(len(oracle)))
        self.interior, self.files, self._cpu = oracle.interior, oracle.files, cpu
        self.on_cpu = lru_cache(2)(self._run)

    def close(self) -> None:
        self._whole.close()

    def bands(self, sample: int, precision: str) -> list[Band]:
        bands = list(self._whole.bands(sample, precision))
        for position, value in enumerate(self.model.outputs):
            band = bands[position]
            gaps = ~np.isfinite(band.expected)
            if band.doubt or not gaps.any() or not (shipped := self.on_cpu(sample)):
                continue
            if shipped[position].shape != gaps.shape:
                continue
            filler = fixed_band(value, shipped[position], precision)
            bands[position] = replace(
                band,
                expected=np.where(gaps, filler.expected, band.expected),
                below=np.where(gaps, filler.below, band.below),
                above=np.where(gaps, filler.above, band.above),
            )
            if _FILLED not in self.notes and np.isfinite(filler.expected[gaps]).any():
                self.notes.append(_FILLED)
        return bands

    def _run(self, sample: int) -> Sequence[Array]:
        """The outputs in real numbers, or none if `cpu` can't run the model."""
        *earlier, inputs = self.steps_to(sample)
        try:
            return list(map(to_real, self.model.outputs, self._cpu(self.model, inputs, earlier)))
        except CpuStopped:
            return []
