"""Ops that read or give complex numbers. Those are two words: the real part, then the imaginary one."""

from __future__ import annotations

import math

import numpy as np

from ....errors import UnsupportedError
from .. import nodes
from ..integers import Words
from ..nodes import Expr, NodeKind, elementwise, precise, reshape
from .base import Call, Rule
from .elementwise import cast

_RADIX = 8  # terms that each pass sums: more would mean fewer launches, and more work in all


def _parts(call: Call, position: int) -> Words:
    if call.site.operand(position).dtype != "complex64":
        raise UnsupportedError(f"there is no kernel for {call.site.operand(position).dtype} numbers")
    return call.aligned(position)


def _product(call: Call) -> Words:
    (a, b), (c, d) = _parts(call, 0), _parts(call, 1)
    ac, bd, ad, bc = (precise(elementwise("MUL", *pair)) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return elementwise("SUB", ac, bd), elementwise("ADD", ad, bc)


def _transformed(pairs: Expr) -> Expr:
    """Along y, whose length is a power of two. The two channels are the parts."""
    length, done = pairs.shape[1], 1
    angles = -2 * np.pi * np.arange(length) / length
    roots = nodes.constant(np.stack([np.cos(angles), np.sin(angles)], axis=1))
    while done < length:
        radix = min(_RADIX, length // done)
        params = {"done": done, "radix": radix}
        pairs = Expr(
            NodeKind.WINDOW, "FOURIER_PASS", pairs.shape, (pairs, roots), params, (radix,), precise=True
        )
        done *= radix
    return pairs


def _spectrum(call: Call) -> Words:
    height, width = call.site.integers(1)
    if height & (height - 1) or width & (width - 1):
        raise UnsupportedError(f"its transform has the size {[height, width]}, which is no power of two")
    planes, kept = math.prod(call.site.data.shape[:-2]), width // 2 + 1
    signal = reshape(call.data, (planes, *call.site.data.shape[-2:], 1))
    signal = nodes.crop(signal, [slice(height), slice(width), slice(None)])
    pairs = nodes.pad(signal, [(0, height - signal.shape[1]), (0, width - signal.shape[2]), (0, 1)])
    rows = nodes.crop_axis(_transformed(reshape(pairs, (planes * height, width, 1, 2))), 1, 0, kept)
    spectrum = _transformed(reshape(rows, (planes, height, kept, 2)))
    return nodes.crop_axis(spectrum, 3, 0, 1), nodes.crop_axis(spectrum, 3, 1, 1)


RULES: dict[str, Rule] = {
    "RFFT2D": _spectrum,
    "REAL": lambda call: _parts(call, 0)[0],
    "IMAG": lambda call: _parts(call, 0)[1],
    "COMPLEX_ABS": lambda call: elementwise("COMPLEX_ABS", *_parts(call, 0)),
}
# With those of ops that have another rule for real numbers.
ON_COMPLEX_NUMBERS: dict[str, Rule] = {**RULES, "MUL": _product, "CAST": cast}
