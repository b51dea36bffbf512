"""The shapes and surroundings that every op is tried in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....lowlevel.model.graph import Shape
from ..case import Case
from ..draft import Wire

ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")
# Around the slice of four channels that GPU kernels work in.
CHANNELS = (1, 2, 3, 4, 5, 8, 9)
RANKS: tuple[Shape, ...] = ((7,), (1, 9), (3, 5), (1, 6, 5), (3, 4, 6))
BATCHES: tuple[Shape, ...] = ((2, 3, 5, 4), (3, 4, 2, 5))


def spelled(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _only(built: Wire | list[Wire]) -> Wire:
    assert isinstance(built, Wire)
    return built


def in_context(base: Case) -> Iterator[Case]:
    """`base`, whose result has rank 4 and 3 or 5 channels, then the same among other ops.

    A convolution multiplies the padding lanes by zero, so it shows a NaN left there.
    """
    yield replace(base, quick=True)
    yield replace(
        base,
        variant=f"{base.variant}-then-conv",
        build=lambda draft: draft.conv(_only(base.build(draft)), 4),
        traits=(*base.traits, "followed by a convolution"),
    )
    yield replace(
        base,
        variant=f"{base.variant}-reused",
        traits=(*base.traits, "an output that is also consumed"),
        also_output=True,
    )
