"""How a tensor's shape maps to BHWC and to the pixels of a texture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UnsupportedError


def bhwc(shape: Sequence[int]) -> tuple[int, int, int, int]:
    """The first axis is the batch, and the others fill up from the channels."""
    height, width, channels = (1, 1, 1, *shape[1:])[-3:]
    return shape[0] if shape else 1, height, width, channels


@dataclass(frozen=True)
class TextureLayout:
    """In both kinds, pixel `y × width + x` holds the next four channels, padded at the end of each group."""

    kind: str  # aligned: a row of the texture is a row of the tensor; or linearized
    width: int
    height: int

    @classmethod
    def of(cls, shape: Sequence[int], limit: int) -> TextureLayout:
        """`limit` is the longest side that the device can both sample and render to."""
        if len(shape) > 4 or 0 in shape:
            raise UnsupportedError(
                f"a texture holds up to four axes, none empty, not {list(shape)}: use an ssbo view"
            )
        batch, height, width, channels = bhwc(shape)
        width, height = width * -(-channels // 4), batch * height
        if max(width, height) <= limit:
            return cls("aligned", width, height)
        pixels = width * height
        width = 1 << (math.isqrt(pixels).bit_length() - 1)
        height = -(-pixels // width)
        if height > limit:
            raise UnsupportedError(
                f"the shape {list(shape)} needs a texture of {width} by {height}, "
                f"and this device's limit is {limit}: use an ssbo view"
            )
        return cls("linearized", width, height)
