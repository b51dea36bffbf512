"""Judges where a step has written into a decoder's cache, whatever the numbers are.

Deep in a quantized model, the tolerance of a new entry can be wider than the entry. Its place is still exact.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ..reference.formats import FORMATS
from ..reference.numbers import step_of, to_real

_FEWEST_ELEMENTS = 8  # of an update, which won't all equal the old ones by chance
_LEAST_CHANGE, _LEAST_STEPS = 1e-3, 4  # that no backend may round away


def stray_writes(value: Value, before: Array, after: Array, sources: Array, precision: str) -> str:
    """Words for the elements that should be copies of those at `sources`, and aren't."""
    old = before.reshape(-1).take(sources, mode="clip")
    places = np.flatnonzero((old != after) & (sources >= 0))
    old, new = (
        (to_real(value, array).reshape(-1)[places] for array in (old, after))
        if places.size
        else (places, places)
    )
    form = FORMATS[precision]
    with np.errstate(all="ignore"):
        allowed = form.ulp * np.abs(old) + form.smallest + 1.01 * step_of(value)
        wrong = np.flatnonzero(~(np.abs(new - old) <= allowed) & (np.abs(old) <= form.largest))
    if not wrong.size:
        return ""
    first, at = wrong[0], [int(i) for i in np.unravel_index(places[wrong[0]], after.shape)]
    return (
        f"output {value.name!r}: {wrong.size:,} elements changed that the step only hands on, "
        f"the first at {at}, from {old[first]:.7g} to {new[first]:.7g}"
    )


@dataclass(frozen=True)
class Unwritten:
    """The elements that a step should have computed, all of which still hold what they held."""

    value: Value
    places: Array
    held: Array

    @classmethod
    def of(cls, value: Value, before: Array, after: Array, sources: Array) -> Unwritten | None:
        places = np.flatnonzero(sources < 0)
        if places.size < _FEWEST_ELEMENTS or not np.array_equal(before.flat[places], after.flat[places]):
            return None
        return cls(value, places, to_real(value, after).flat[places])

    def complaint(self, expected: Array) -> str:
        """Nothing if the reference has those numbers there too."""
        change = np.abs(expected.flat[self.places] - self.held)
        if not np.any(change > max(_LEAST_CHANGE, _LEAST_STEPS * step_of(self.value))):
            return ""
        return f"output {self.value.name!r}: none of the step's {self.places.size:,} new elements was written"
