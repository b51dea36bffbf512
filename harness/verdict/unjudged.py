"""Counts the elements that a verdict says nothing about."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ..oracle.band import Band


@dataclass
class Unjudged:
    """The elements of one output in which anything would pass, over the distinct samples."""

    count: int = 0
    total: int = 0
    nan: int = 0  # those where the reference has NaN
    hidden: int = 0  # and of these, those where the backend gave a number
    samples: set[int] = field(default_factory=set)

    def add(self, sample: int, value: Value, band: Band, actual: Array | None) -> None:
        if sample in self.samples:
            return
        self.samples.add(sample)
        self.total += band.expected.size
        self.count += int(np.count_nonzero(band.unjudged(value)))
        if actual is not None:
            nan = np.isnan(band.expected)
            self.nan += int(np.count_nonzero(nan))
            self.hidden += int(np.count_nonzero(nan & ~np.isnan(actual)))

    def __str__(self) -> str:
        why = "the reference has NaN there"
        if self.nan < self.count:
            why = "the reference has NaN or infinity in or before them, or allows any value there"
        numbers = f"; the backend gives a number for NaN in {self.hidden:,}" if self.hidden else ""
        return f"{self.count:,} of {self.total:,} elements were not judged, since {why}{numbers}"
