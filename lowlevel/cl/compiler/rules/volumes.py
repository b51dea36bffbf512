"""3-D convolutions. Each is a 2-D one, whose channels are those of all the layers under its filter."""

from __future__ import annotations

from dataclasses import astuple, replace

from ....model.ops import Window
from .. import nodes, shaped
from ..nodes import Expr
from ..shaped import Shaped
from .base import Call, Rule
from .windows import convolve


def _convolve_volume(source: Shaped, filters: Shaped, window: Window) -> Expr:
    """`filters` is (layer, row, column, input channel, output channel)."""
    (taps, stride, dilation, before, depth), *_ = zip(*astuple(window), strict=True)
    reach = (depth - 1) * stride + 1
    after = max((taps - 1) * dilation + reach - before - source.shape[1], 0)
    padded = shaped.pad(source, [(0, 0), (before, after), (0, 0), (0, 0), (0, 0)])
    starts = range(0, taps * dilation, dilation)
    layers = [shaped.crop_axis(padded, 1, slice(start, start + reach, stride)).node for start in starts]
    _, rows, columns, channels, units = filters.shape
    stacked = shaped.transpose(filters, (1, 2, 0, 3, 4)).reshaped(rows, columns, taps * channels, units)
    planar, image = Window(*(field[1:] for field in astuple(window))), nodes.concatenate(layers, 3)
    return convolve(image, stacked.node, planar, (image.shape[0], *planar.output))


def _operands(call: Call) -> tuple[Shaped, Shaped]:
    return Shaped(call.data, call.site.data.shape), Shaped(call.reals(1), call.site.shape(1))


def _conv_3d(call: Call) -> Expr:
    return call.biased(_convolve_volume(*_operands(call), call.site.window))


def _conv_3d_transpose(call: Call) -> Expr:
    """A convolution of the input, spread out by the strides, with the mirrored filter."""
    (source, filters), window = _operands(call), call.site.window
    spacing = [(0, 1, source.shape[0])]
    for taps, stride, dilation, before, extent in zip(*astuple(window), strict=True):
        reach = (taps - 1) * dilation
        spacing.append((reach - before, stride, extent + reach))
    spread = shaped.spaced(source, nodes.constant(0), [*spacing, (0, 1, source.shape[4])])
    mirrored = shaped.crop(filters, [*[slice(None, None, -1)] * 3, slice(None), slice(None)])
    dense = replace(window, stride=(1, 1, 1), pad=(0, 0, 0))
    return call.biased(_convolve_volume(spread, shaped.transpose(mirrored, (0, 1, 2, 4, 3)), dense))


RULES: dict[str, Rule] = {"CONV_3D": _conv_3d, "CONV_3D_TRANSPOSE": _conv_3d_transpose}
