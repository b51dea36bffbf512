"""Cases with fixed shapes and options. Baselines refer to them, so a case never changes under its id."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..case import Case
from . import elementwise, shaping, storage, windows

# Among other ops, these stand for all in the quick set: each is undefined at zero or is fused when it can be.
_QUICK_IN_CONTEXT = ("DIV", "LOG", "ADD", "CONV_2D", "SOFTMAX", "RELU")


def cases() -> Iterator[Case]:
    for family in (elementwise, windows, shaping, storage):
        for case in family.cases():
            in_context = case.variant.endswith(("-then-conv", "-reused"))
            yield replace(case, quick=True) if in_context and case.op in _QUICK_IN_CONTEXT else case
