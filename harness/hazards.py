"""What the sanitizer finds in a kernel."""

from __future__ import annotations

from msgspec import Struct

from .status import Word


class Hazard(Word):
    INVALID_ACCESS = "invalid-access"
    RACE = "race"
    DIVERGENCE = "divergence"  # at a barrier, or in a work group's copy
    MISSING_WAIT = "missing-wait"  # for a work group's copy


class SanitizerFinding(Struct, frozen=True):
    kind: Hazard
    message: str  # Oclgrind's
    line: int | None  # of the kernel
    source: str | None  # that line
    count: int
