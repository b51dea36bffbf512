"""Cases for convolutions, pools and matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ....lowlevel.model.graph import Shape
from ..case import Case
from ..draft import Draft, Wire
from ..ops.windows import mediapipe_options, upscaled
from .variants import ACTIVATIONS, CHANNELS, in_context, spelled

_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")


@dataclass(frozen=True)
class _Layer:
    """Pairs are (height, width). `units` is the depth multiplier of a depthwise convolution."""

    op: str
    shape: Shape = (1, 7, 9, 3)
    units: int = 5
    size: tuple[int, int] = (3, 3)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: str = "SAME"
    activation: str = "NONE"
    runtime_weights: bool = False
    scale: float = 1.0

    def case(self, *traits: str, **changes: Any) -> Case:
        layer = replace(self, **changes)
        depthwise = layer.op == "DEPTHWISE_CONV_2D"
        parts = {
            spelled(layer.shape): True,
            f"{'times' if depthwise else 'to'}{layer.units}": layer.op not in _POOLS,
            f"k{spelled(layer.size)}": True,
            f"s{spelled(layer.stride)}": layer.stride != (1, 1),
            f"d{spelled(layer.dilation)}": layer.dilation != (1, 1),
            "valid": layer.padding == "VALID",
            layer.activation.lower(): layer.activation != "NONE",
            "runtime-weights": layer.runtime_weights,
            "large": layer.scale > 10,
        }
        shown = {
            "stride > 1": max(layer.stride) > 1,
            "unequal strides": layer.stride[0] != layer.stride[1],
            "an extent that the stride doesn't divide": any(
                layer.shape[i + 1] % layer.stride[i] for i in (0, 1)
            ),
            "dilation": max(layer.dilation) > 1,
            "a filter that isn't square": layer.size[0] != layer.size[1],
            "a 1×1 filter": layer.size == (1, 1),
            f"{layer.padding} padding": True,
            "run-time weights": layer.runtime_weights,
            "a depth multiplier": depthwise and layer.units > 1,
            "large values": layer.scale > 10,
        }
        variant = "-".join(part for part, applies in parts.items() if applies)
        return Case(
            layer.op, variant, layer.build, (*traits, *(name for name, applies in shown.items() if applies))
        )

    def build(self, draft: Draft) -> Wire:
        op, (batch, _, _, depth), (rows, columns) = self.op, self.shape, self.size
        value = draft.source(self.shape, (-self.scale, self.scale))
        options: dict[str, Any] = {
            "padding": self.padding,
            "stride_h": self.stride[0],
            "stride_w": self.stride[1],
            "fused_activation_function": self.activation,
        }
        if op in _POOLS:
            return draft.op(op, value, filter_height=rows, filter_width=columns, **options)
        depthwise = op == "DEPTHWISE_CONV_2D"
        units = depth * self.units if depthwise else self.units
        shape = (1, rows, columns, units) if depthwise else (units, rows, columns, depth)
        terms = rows * columns * (1 if depthwise else depth)
        kernel = draft.source(shape) if self.runtime_weights else draft.weights(*shape, terms=terms)
        bias = draft.weights(units, terms=9)
        if op == "Convolution2DTransposeBias":
            return draft.op(op, value, kernel, bias, custom=mediapipe_options(self.stride, self.padding))
        if op == "TRANSPOSE_CONV":
            extents = upscaled(self.shape, self.size, self.stride, self.padding)
            version = 3 if self.activation == "NONE" else 4
            return draft.op(op, [batch, *extents, units], kernel, value, bias, version=version, **options)
        options.update(dilation_h_factor=self.dilation[0], dilation_w_factor=self.dilation[1])
        if depthwise:
            options["depth_multiplier"] = self.units
        return draft.op(op, value, kernel, bias, version=2 if depthwise else 1, **options)


def cases() -> Iterator[Case]:
    yield from _convolutions(_Layer("CONV_2D"))
    yield from _convolutions(_Layer("DEPTHWISE_CONV_2D", units=1))
    for op in ("TRANSPOSE_CONV", "Convolution2DTransposeBias"):
        upscale = _Layer(op, (1, 4, 6, 3), stride=(2, 2))
        yield from _shared(upscale)
        for shape in ((1, 4, 5, 3), (1, 5, 4, 4), (1, 8, 8, 8), (2, 4, 4, 5), (1, 16, 16, 16)):
            yield upscale.case(shape=shape)
    for op in _POOLS:
        pool = _Layer(op)
        yield from _shared(pool)
        for side in (2, 16, 64):
            yield pool.case("a global pool", shape=(1, side, side, 8), size=(side, side), padding="VALID")
        yield pool.case("a long sum", shape=(1, 64, 64, 4), size=(64, 64), padding="VALID", scale=1000)
    yield Case("MAX_POOL_2D", "very-negative", _very_negative_pool, ("large negative values",))
    yield from _fully_connected()
    yield from _batch_matmul()


def _very_negative_pool(draft: Draft) -> Wire:
    """A kernel must start its maximum below any number that can come."""
    value = draft.source((1, 4, 6, 4), (-5e4, -2e4))
    return draft.op("MAX_POOL_2D", value, filter_height=2, filter_width=2, stride_h=2, stride_w=2)


def _shared(base: _Layer) -> Iterator[Case]:
    yield from in_context(base.case())
    for channels in CHANNELS:
        yield base.case(shape=(1, 6, 5, channels), units=1 if base.units == 1 else 10 - channels)
    for size, stride in (
        ((2, 2), (2, 2)),
        ((3, 3), (3, 3)),
        ((4, 4), (2, 2)),
        ((1, 3), (1, 2)),
        ((5, 2), (2, 1)),
        ((1, 1), (2, 2)),
    ):
        for padding in ("SAME", "VALID"):
            case = base.case(size=size, stride=stride, padding=padding, shape=(1, 9, 8, 3))
            has_odd_side = (base.op, size, padding) == ("Convolution2DTransposeBias", (2, 2), "SAME")
            yield replace(case, quick=has_odd_side)
    for shape in ((2, 5, 6, 4), (3, 5, 4, 5), (1, 1, 1, 4), (1, 2, 33, 3)):
        yield base.case(shape=shape)
    yield base.case(scale=1000)
    for activation in ACTIVATIONS if base.op != "Convolution2DTransposeBias" else ():
        yield base.case(activation=activation, scale=9)


def _convolutions(base: _Layer) -> Iterator[Case]:
    yield from _shared(base)
    for dilation in ((2, 2), (1, 3)):
        for stride in ((1, 1), (2, 2)):
            for padding in ("SAME", "VALID"):
                yield base.case(shape=(1, 10, 11, 4), dilation=dilation, stride=stride, padding=padding)
    for shape in ((1, 8, 8, 4), (1, 7, 9, 8), (1, 33, 31, 16)):
        for size in ((3, 3), (5, 5)):
            yield base.case(shape=shape, size=size, stride=(2, 2))
    yield base.case(shape=(1, 12, 12, 4), size=(7, 7))
    yield base.case(runtime_weights=True)
    yield base.case(runtime_weights=True, shape=(1, 6, 6, 8), size=(1, 1))
    if base.op == "DEPTHWISE_CONV_2D":
        for channels, multiplier in ((1, 4), (3, 2), (4, 2), (2, 3), (4, 4), (5, 3), (3, 8)):
            yield base.case(shape=(1, 6, 5, channels), units=multiplier)
        yield base.case("large extents", shape=(1, 64, 64, 32))
        return
    for channels in CHANNELS:
        yield base.case(shape=(1, 6, 5, channels), units=10 - channels, size=(1, 1))
    yield replace(base.case(shape=(2, 8, 8, 3)), quick=True)
    yield base.case(shape=(2, 5, 6, 8), size=(1, 1))
    yield base.case(shape=(1, 1, 1, 72), units=24, size=(1, 1))
    yield base.case("a long sum", shape=(1, 2, 2, 4096), units=4, size=(1, 1))
    yield base.case("a long sum", shape=(1, 4, 4, 512), units=8)
    # Delegates switch to Winograd or to tiled kernels at about these sizes.
    yield base.case("large extents", shape=(1, 48, 48, 64), units=64)
    yield base.case("large extents", shape=(1, 33, 35, 37), units=41)
    yield base.case("large extents", shape=(1, 64, 64, 32), units=96, size=(1, 1))


def _fully_connected() -> Iterator[Case]:
    def make(
        shape: Shape, units: int, suffix: str = "", *traits: str, depth: int = 0, **options: Any
    ) -> Case:
        def build(draft: Draft) -> Wire:
            terms, scale = depth or shape[-1], 9 if "fused_activation_function" in options else 1
            value = draft.source(shape, (-scale, scale))
            runtime = "run-time weights" in traits
            kernel = draft.source((units, terms)) if runtime else draft.weights(units, terms, terms=terms)
            bias = None if "no bias" in traits else draft.weights(units)
            return draft.op("FULLY_CONNECTED", value, kernel, bias, **options)

        return Case("FULLY_CONNECTED", f"{spelled(shape)}-to{units}{suffix and '-'}{suffix}", build, traits)

    yield from in_context(make((1, 2, 3, 7), 5, "keep", "kept dimensions", keep_num_dims=True))
    for channels in CHANNELS:
        yield make((1, channels), 10 - channels)
    for shape in ((7,), (3, 8), (5, 7), (1, 1, 1, 12), (1, 4, 6), (2, 3, 4)):
        yield make(shape, 6)
    yield make((2, 3, 4), 6, "keep", "kept dimensions", keep_num_dims=True)
    yield make((1, 3, 2, 5), 6, "flatten", "a flattened input", depth=30)
    yield make((1, 8192), 8, "", "a long sum")
    yield make((1, 256), 1001, "", "large extents")
    yield make((1, 9), 5, "no-bias", "no bias")
    yield make((1, 9), 5, "runtime-weights", "run-time weights")
    for activation in ACTIVATIONS:
        yield make((1, 9), 12, activation.lower(), fused_activation_function=activation)


def _batch_matmul() -> Iterator[Case]:
    def make(left: Shape, right: Shape, *traits: str, constant: int | None = None, **options: Any) -> Case:
        def build(draft: Draft) -> Wire:
            operands = [draft.source(shape, constant=constant == i) for i, shape in enumerate((left, right))]
            return draft.op("BATCH_MATMUL", *operands, **options)

        names = [("const" if constant == i else "") + spelled(shape) for i, shape in enumerate((left, right))]
        if constant is not None:
            traits = (*traits, f"a constant {('first', 'second')[constant]} operand")
        return Case("BATCH_MATMUL", "-".join((*names, *options)), build, (*traits, *options))

    yield from in_context(make((1, 2, 6, 7), (1, 2, 7, 3)))
    for batch in ((), (1,), (3,), (2, 3)):
        yield make((*batch, 4, 8), (*batch, 8, 4))
        yield make((*batch, 3, 5), (*batch, 5, 7), constant=1)
    yield make((2, 3, 5), (2, 5, 7), constant=0)
    yield make((2, 5, 3), (2, 5, 7), adj_x=True)
    yield make((2, 3, 5), (2, 7, 5), adj_y=True)
    yield make((2, 5, 3), (2, 7, 5), adj_x=True, adj_y=True)
    yield make((1, 3, 5), (7, 5), constant=1, adj_y=True)
    yield make((3, 4, 5), (1, 5, 6), "broadcasting the second operand")
    yield make((1, 4, 5), (3, 5, 6), "broadcasting the first operand")
    yield make((2, 1, 4, 5), (1, 3, 5, 6), "broadcasting both ways")
    yield make((1, 4, 2048), (1, 2048, 4), "a long sum")
    yield make((1, 65, 64), (1, 64, 67), "large extents")
