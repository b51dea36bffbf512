"""Cases for reductions, softmax, resizing, and the ops that only move data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

from ....lowlevel.model.graph import Shape
from ...inputs.generate import DEFAULT_RANGE, Range
from ..case import Case
from ..draft import Draft, Wire
from .variants import BATCHES, CHANNELS, RANKS, in_context, spelled

_IMAGE: Shape = (1, 5, 6, 3)


def cases() -> Iterator[Case]:
    for family in (_reductions, _softmax, _concatenation, _split, _pad, _reshape, _slices, _resizes, _blocks):
        yield from family()


def _case(
    op: str,
    shape: Shape,
    suffix: str,
    *constants: Any,
    traits: Sequence[str] = (),
    span: Range = DEFAULT_RANGE,
    **options: Any,
) -> Case:
    def build(draft: Draft) -> Wire:
        return draft.op(op, draft.source(shape, span), *constants, **options)

    return Case(op, f"{spelled(shape)}{suffix and '-'}{suffix}", build, tuple(traits))


def _listed(numbers: Sequence[int]) -> str:
    return ".".join(str(number).replace("-", "m") for number in numbers)


def _along(shape: Shape, axis: int) -> str:
    return f"along {'channels' if axis % len(shape) == len(shape) - 1 else f'axis {axis % len(shape)}'}"


def _reductions() -> Iterator[Case]:
    for op in ("MEAN", "SUM", "REDUCE_MAX"):

        def make(shape: Shape, axes: Shape, keep: bool, note: str = "", op: str = op, **rest: Any) -> Case:
            suffix = f"axes{_listed(axes)}{'-keep' if keep else ''}{note and '-'}{note.replace(' ', '-')}"
            traits = [
                *(_along(shape, axis) for axis in axes),
                "kept dimensions" if keep else "dropped dimensions",
            ]
            return _case(
                op, shape, suffix, axes, traits=[*traits, *filter(None, [note])], keep_dims=keep, **rest
            )

        yield from in_context(make(_IMAGE, (1, 2), True))
        for axes in ((1, 2), (1,), (2,), (3,), (-1,), (1, 3), (1, 2, 3), (0, 1, 2, 3)):
            for keep in (True, False):
                yield make((1, 4, 6, 5), axes, keep)
        for shape, axes in (
            ((7,), (0,)),
            ((3, 5), (0,)),
            ((3, 5), (1,)),
            ((3, 4, 6), (1,)),
            ((1, 6, 5), (2,)),
        ):
            yield make(shape, axes, True)
        yield make(BATCHES[1], (0,), True)
        yield make(BATCHES[1], (1, 2), True)
        yield make((1, 32, 32, 8), (1, 2), True)
        # A padding lane's zero wins the maximum of negative numbers.
        yield make(_IMAGE, (3,), True, "negative values", span=(-2, -1))
        yield make((1, 128, 128, 4), (1, 2), True, "a long sum", span=(0, 1))
        yield make((1, 1, 1, 4099), (3,), True, "a long sum", span=(0, 1))
        if op == "MEAN":  # the mean fits fp16 and the sum doesn't
            yield make((1, 64, 64, 4), (1, 2), True, "large values", span=(50, 100))


def _softmax() -> Iterator[Case]:
    yield from in_context(_case("SOFTMAX", _IMAGE, "", span=(-3, 3)))
    shapes = ((1, 3, 4, channels) for channels in CHANNELS[1:])
    for shape in (*shapes, *RANKS, *BATCHES, (1, 1, 1, 10), (1, 1001), (1, 2, 2, 513)):
        yield _case("SOFTMAX", shape, "", span=(-3, 3))
    for shape in (_IMAGE, (1, 1, 1, 10)):
        yield _case("SOFTMAX", shape, "large", traits=["large values"], span=(100, 106))
        yield _case("SOFTMAX", shape, "negative", traits=["negative values"], span=(-206, -200))
    yield replace(_case("SOFTMAX", (1, 1, 1, 10), "beta", traits=["beta ≠ 1"], beta=0.5), quick=True)


def _concatenation() -> Iterator[Case]:
    def make(shape: Shape, axis: int, extents: Shape, constant: int | None = None) -> Case:
        at = axis % len(shape)

        def build(draft: Draft) -> Wire:
            parts = [
                draft.source((*shape[:at], extent, *shape[at + 1 :]), constant=constant == i)
                for i, extent in enumerate(extents)
            ]
            return draft.op("CONCATENATION", *parts, axis=axis)

        variant = f"{spelled(shape)}-axis{_listed([axis])}-parts{_listed(extents)}"
        if constant is None:
            return Case("CONCATENATION", variant, build, (_along(shape, axis),))
        return Case(
            "CONCATENATION", f"{variant}-const{constant}", build, (_along(shape, axis), "a constant operand")
        )

    yield from in_context(make((1, 5, 6, 2), 3, (2, 3)))
    for extents in ((1, 1), (3, 1), (4, 4), (4, 3), (5, 8), (1, 2, 3), (4, 8, 4), (3, 3, 3, 3, 3)):
        yield make((1, 3, 4, extents[0]), -1, extents)
    for shape in ((1, 3, 4, 5), (2, 3, 4, 4), (3, 4, 6), (1, 6, 5), (3, 5), (7,)):
        for axis in range(len(shape)):
            yield make(shape, axis, (shape[axis], 2))
    for constant in (0, 1):
        yield make(_IMAGE, 3, (3, 2), constant)


def _split() -> Iterator[Case]:
    def make(shape: Shape, axis: int, parts: int) -> Case:
        def build(draft: Draft) -> Wire:
            return draft.op("SPLIT", draft.constant(axis), draft.source(shape), num_splits=parts)

        return Case("SPLIT", f"{spelled(shape)}-axis{axis}-into{parts}", build, (_along(shape, axis),))

    yield from in_context(make((1, 4, 5, 6), 3, 2))
    for channels, parts in ((2, 2), (8, 2), (9, 3), (4, 4), (10, 2)):
        yield make((1, 3, 4, channels), 3, parts)
    for shape in ((2, 4, 6, 4), (2, 4, 6), (4, 6), (8,)):
        for axis in range(len(shape)):
            yield make(shape, axis, 2)


def _pad() -> Iterator[Case]:
    def make(shape: Shape, *pads: int) -> Case:
        pairs = list(zip(pads[::2], pads[1::2], strict=True))
        traits = [_along(shape, axis) for axis, pair in enumerate(pairs) if any(pair)]
        return _case("PAD", shape, f"by{_listed(pads)}", pairs, traits=traits)

    yield from in_context(make(_IMAGE, 0, 0, 1, 2, 2, 1, 0, 0))
    for channels in (1, 3, 4, 5):
        for pair in ((0, 4), (1, 2), (4, 0)):
            yield make((1, 3, 4, channels), 0, 0, 0, 0, 0, 0, *pair)
    yield make((1, 4, 5, 4), 0, 0, 0, 1, 0, 1, 0, 0)
    yield make((1, 4, 5, 4), 1, 1, 0, 0, 0, 0, 0, 0)
    yield make(BATCHES[1], 0, 0, 1, 1, 1, 1, 1, 1)
    yield replace(make((6, 8, 4), 1, 1, 0, 0, 0, 0), quick=True)
    for shape in ((7,), (3, 5), (1, 6, 5)):
        for axis in range(len(shape)):
            yield make(shape, *(pad for i in range(len(shape)) for pad in ((1, 2) if i == axis else (0, 0))))


def _reshape() -> Iterator[Case]:
    def reshape(shape: Shape, target: Shape) -> Case:
        return _case("RESHAPE", shape, f"to{spelled(target).replace('-', 'm')}", target)

    def transpose(shape: Shape, order: Shape) -> Case:
        moved = {"moving the batch": order[0] != 0, "moving the channels": order[-1] != len(order) - 1}
        return _case(
            "TRANSPOSE", shape, f"by{_listed(order)}", order, traits=[name for name in moved if moved[name]]
        )

    yield from in_context(reshape(_IMAGE, (1, 2, 9, 5)))
    for target in (
        (120,),
        (1, -1),
        (10, 12),
        (1, 30, 4),
        (1, 40, 3),
        (3, 8, 5),
        (1, 1, 1, 120),
        (2, 3, 4, 5),
        (1, 15, 1, 8),
    ):
        yield reshape((1, 5, 6, 4), target)
    for shape in ((30,), (1, 30), (5, 6), (2, 3, 5), (2, 1, 3, 5)):
        yield reshape(shape, (1, 2, 5, 3))
    yield from in_context(transpose(_IMAGE, (0, 2, 1, 3)))
    for shape in ((2, 3, 4, 5), (2, 3, 5), (1, 6, 4), (3, 5)):
        for order in list(permutations(range(len(shape))))[1 :: 3 if len(shape) == 4 else 1]:
            yield transpose(shape, order)
    for order in ((0, 3, 1, 2), (0, 2, 3, 1), (0, 1, 3, 2)):
        yield transpose((1, 4, 8, 12), order)


def _slices() -> Iterator[Case]:
    def plain(shape: Shape, begin: Shape, size: Shape) -> Case:
        traits = [_along(shape, axis) for axis in range(len(shape)) if size[axis] != shape[axis]]
        return _case("SLICE", shape, f"from{_listed(begin)}-size{_listed(size)}", begin, size, traits=traits)

    def strided(shape: Shape, begin: Shape, end: Shape, step: Shape, **masks: Any) -> Case:
        suffix = f"from{_listed(begin)}-to{_listed(end)}-by{_listed(step)}"
        suffix += "".join(f"-{name}{bits}" for name, bits in masks.items())
        shown = {
            "a negative stride": min(step) < 0,
            "stride > 1": max(step) > 1,
            "negative indices": min(*begin, *end) < 0,
        }
        traits = [*masks, *(name for name in shown if shown[name])]
        return _case("STRIDED_SLICE", shape, suffix, begin, end, step, traits=traits, **masks)

    box, origin, ones = (1, 6, 7, 9), (0, 0, 0, 0), (1, 1, 1, 1)
    yield from in_context(plain(box, (0, 1, 2, 1), (1, 4, 3, 5)))
    for first, count in ((0, 1), (0, 3), (4, 4), (3, 4), (8, 1), (2, -1)):
        yield plain(box, (0, 0, 0, first), (1, 6, 7, count))
    yield plain((3, 4, 2, 5), (1, 0, 0, 0), (2, 4, 2, 5))
    yield plain((3, 4, 2, 5), (0, 1, 0, 1), (3, 2, 2, 3))
    for shape in RANKS:
        yield plain(shape, tuple(int(n > 1) for n in shape), tuple(max(n - 2, 1) for n in shape))

    yield from in_context(strided(box, (0, 1, 0, 0), box, (1, 2, 2, 2)))
    for step in ((1, 2, 1, 1), (1, 1, 3, 1), (1, 1, 1, 3), (1, 4, 4, 4)):
        yield strided(box, origin, box, step)
    yield strided(box, (0, -4, -5, -6), (1, -1, -2, -1), ones)
    yield strided(box, (0, 1, 1, 1), (1, 99, 99, 99), ones)
    yield strided(box, (0, 5, 0, 0), (1, 1, 7, 9), (1, -1, 1, 1))
    yield strided(box, (0, 0, 0, 8), (1, 6, 7, 0), (1, 1, 1, -2))
    yield strided(box, origin, box, (1, 1, -1, 1), begin_mask=4, end_mask=4)
    yield strided(box, (0, 2, 2, 2), (1, 4, 4, 4), ones, begin_mask=2)
    yield strided(box, (0, 2, 2, 2), (1, 4, 4, 4), ones, end_mask=12)
    yield strided(box, (0, 2, 0, 0), (1, 3, 7, 9), ones, shrink_axis_mask=2)
    yield strided(box, (0, 0, 0, 5), (1, 6, 7, 6), ones, shrink_axis_mask=8)
    for shape in (*RANKS, BATCHES[1]):
        yield strided(shape, (0,) * len(shape), shape, (2,) * len(shape))


def _resizes() -> Iterator[Case]:
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):

        def make(shape: Shape, size: Shape, mode: str = "", op: str = op) -> Case:
            way = "shrinking" if size[0] < shape[1] else "enlarging"
            suffix = f"to{spelled(size)}{mode and '-'}{mode}"
            options: dict[str, Any] = {mode: True, "version": 3} if mode else {}
            return _case(op, shape, suffix, size, traits=[way, mode or "no alignment"], **options)

        yield from in_context(make(_IMAGE, (10, 12)))
        for mode in ("", "align_corners", "half_pixel_centers"):
            for size in ((8, 12), (7, 11), (2, 3), (3, 5), (1, 1), (4, 6)):
                yield make((1, 4, 6, 4), size, mode)
            yield make((1, 1, 1, 5), (3, 4), mode)
            yield make((2, 3, 5, 5), (6, 10), mode)
            yield make((1, 32, 32, 1), (128, 128), mode)


def _blocks() -> Iterator[Case]:
    def both(batch: int, block: int, channels: int) -> Iterator[Case]:
        for op, shape in (
            ("DEPTH_TO_SPACE", (batch, 3, 2, channels * block**2)),
            ("SPACE_TO_DEPTH", (batch, 3 * block, 2 * block, channels)),
        ):
            yield _case(op, shape, f"block{block}", traits=[f"block size {block}"], block_size=block)

    for base in both(1, 3, 1):
        yield from in_context(base)
    for arguments in ((1, 2, 1), (1, 2, 3), (1, 2, 4), (1, 2, 5), (1, 3, 2), (1, 4, 1), (2, 2, 4), (3, 2, 3)):
        yield from both(*arguments)
