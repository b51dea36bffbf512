"""Wrong results that show only at fp16, and that rounding doesn't explain."""

from __future__ import annotations

from functools import partial

from .entry import LITERT, Kind, Section
from .suspect import Suspect

at_fp16 = Section(Kind.WRONG)
_wrong = partial(at_fp16, needs_half=True)


@_wrong("bitcast-half", LITERT, "BITCAST/float/rank4", "BITCAST")
def _(s: Suspect) -> object:
    """It takes the bits of the fp16 numbers for those of float32 ones."""
    return "float32" in (s.site.data.dtype, s.site.output.dtype)
