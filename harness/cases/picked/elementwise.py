"""Cases for the ops of one and two operands."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ....lowlevel.model.graph import Shape
from ...inputs.generate import DEFAULT_RANGE, Range
from ..case import Case
from ..draft import POSITIVE, Draft, Wire
from .variants import ACTIVATIONS, BATCHES, RANKS, in_context, spelled

_BINARY = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE", "PRELU")
_UNARY = (
    *("ABS", "NEG", "EXP", "LOG", "SQRT", "RSQRT", "SQUARE", "SIN", "COS", "TANH", "LOGISTIC"),
    *("RELU", "RELU6", "LEAKY_RELU", "ELU", "GELU", "HARD_SWISH"),
)
_IMAGE: Shape = (1, 5, 6, 3)
_NEEDS_POSITIVE = ("LOG", "SQRT", "RSQRT")
# Large, yet the true result fits fp32. A naive formula overflows on the way, as exp does inside tanh.
_LARGE: dict[str, Range] = {
    **dict.fromkeys(_NEEDS_POSITIVE, (100, 6e4)),
    **dict.fromkeys(("SIN", "COS"), (-50, 50)),
    "EXP": (-10, 10),
}
_UNARY_OPTIONS: dict[str, dict[str, Any]] = {"LEAKY_RELU": {"alpha": 0.2}}

_WHOLE: Shape = (1, 4, 6, 5)
# What is stretched, and the operands' shapes with the smaller one second.
_BROADCASTS: dict[str, tuple[Shape, Shape]] = {
    "a scalar": (_WHOLE, ()),
    "one element": (_WHOLE, (1, 1, 1, 1)),
    "a channel vector": (_WHOLE, (5,)),
    "one pixel": (_WHOLE, (1, 1, 1, 5)),
    "one channel": (_WHOLE, (1, 4, 6, 1)),
    "one row": (_WHOLE, (1, 1, 6, 5)),
    "one column": (_WHOLE, (1, 4, 1, 5)),
    "a lower rank": (_WHOLE, (4, 6, 5)),
    "one batch": ((2, 4, 6, 5), _WHOLE),
    "one channel at rank 3": ((1, 10, 3), (1, 10, 1)),
    "both ways": ((1, 4, 1, 5), (1, 1, 6, 1)),
}


def cases() -> Iterator[Case]:
    for op in _UNARY:
        yield from _unary_cases(op)
    yield _unary("GELU", "approximate", _IMAGE, "the tanh form", approximate=True)
    yield _unary(
        "GELU",
        "approximate-large",
        _IMAGE,
        "the tanh form",
        "large values",
        span=(-200, 200),
        approximate=True,
    )
    yield _unary("LEAKY_RELU", "alpha-2", _IMAGE, "alpha > 1", alpha=2.0)
    yield _unary("LEAKY_RELU", "alpha-0", _IMAGE, "alpha = 0", alpha=0.0)
    yield _unary("LEAKY_RELU", "alpha-negative", _IMAGE, "alpha < 0", alpha=-0.5)
    for op in _BINARY:
        yield from _binary_cases(op)


def _unary(
    op: str, variant: str, shape: Shape, *traits: str, span: Range | None = None, **options: Any
) -> Case:
    chosen = span or (POSITIVE if op in _NEEDS_POSITIVE else (-3, 3) if op in ("SIN", "COS") else (-7, 7))
    options = {**_UNARY_OPTIONS.get(op, {}), **options}
    return Case(op, variant, lambda draft: draft.op(op, draft.source(shape, chosen), **options), traits)


def _unary_cases(op: str) -> Iterator[Case]:
    yield from in_context(_unary(op, spelled(_IMAGE), _IMAGE))
    for shape in ((1, 5, 6, 1), (1, 5, 6, 4), (1, 5, 6, 9), *RANKS[::2], BATCHES[1]):
        yield _unary(op, spelled(shape), shape)
    yield _unary(op, "large", (1, 5, 6, 4), "large values", span=_LARGE.get(op, (-200, 200)))

    def after_conv(draft: Draft) -> Wire:
        value = draft.conv(draft.source((1, 5, 6, 4)), 5)
        if op in _NEEDS_POSITIVE:
            value = draft.op("ADD", value, 6.0)
        return draft.op(op, value, **_UNARY_OPTIONS.get(op, {}))

    yield Case(op, "after-conv", after_conv, ("after a convolution",))


def _spans(op: str) -> tuple[Range, Range]:
    return {"DIV": (DEFAULT_RANGE, POSITIVE), "POW": (POSITIVE, (-2, 2))}.get(
        op, (DEFAULT_RANGE, DEFAULT_RANGE)
    )


def _binary(
    op: str,
    shapes: tuple[Shape, Shape],
    *traits: str,
    constant: int | None = None,
    suffix: str = "",
    spans: tuple[Range, Range] | None = None,
    quick: bool = False,
    **options: Any,
) -> Case:
    def build(draft: Draft) -> Wire:
        operands = [draft.source(shapes[i], (spans or _spans(op))[i], constant == i) for i in (0, 1)]
        return draft.op(op, *operands, **options)

    names = [("const" if constant == i else "") + spelled(shapes[i]) for i in (0, 1)]
    if constant is not None:
        traits = (*traits, f"a constant {('first', 'second')[constant]} operand")
    return Case(op, "-".join(filter(None, (*names, suffix))), build, traits, quick)


def _binary_cases(op: str) -> Iterator[Case]:
    if op == "PRELU":  # its second operand is a weight
        yield from in_context(_binary(op, (_IMAGE, (1, 1, 3)), constant=1))
        for shapes in (
            *((shape, shape[-1:]) for shape in (*RANKS, *BATCHES)),
            *list(_BROADCASTS.values())[1:8],
        ):
            yield _binary(op, shapes, constant=1)
        yield _binary(op, (_IMAGE, (1, 1, 3)), "a run-time alpha")
        return
    yield from in_context(_binary(op, (_IMAGE, _IMAGE)))
    for shape in ((1, 5, 6, 1), (1, 5, 6, 4), (1, 5, 6, 9), *RANKS[::2], BATCHES[1]):
        yield _binary(op, (shape, shape))
    for constant in (0, 1):
        yield _binary(op, (_WHOLE, _WHOLE), constant=constant)
    for name, (large, small) in _BROADCASTS.items():
        for side, shapes in ((1, (large, small)), (0, (small, large))):
            traits = f"broadcasting {name}", f"broadcasting the {('first', 'second')[side]} operand"
            yield _binary(op, shapes, *traits, quick=(op, name) == ("MUL", "one channel at rank 3"))
            yield _binary(op, shapes, *traits, constant=side)

    span = POSITIVE if op in ("DIV", "POW") else DEFAULT_RANGE

    def twice(draft: Draft) -> Wire:
        value = draft.source(_WHOLE, span)
        # x − x and x ÷ x don't depend on x, which would leave a stale result unnoticed.
        return draft.op("ADD", draft.op(op, value, value), value)

    yield Case(op, "same-operand-twice", twice, ("one tensor as both operands",))
    large_spans = {"POW": ((1, 100), (-2, 2)), "DIV": ((-1e4, 1e4), (1, 1e4))}.get(
        op, ((-120, 120), (-120, 120))
    )
    yield _binary(op, (_WHOLE, _WHOLE), "large values", suffix="large", spans=large_spans)
    if op in ("ADD", "SUB", "MUL", "DIV"):
        wide = (-7, 7), POSITIVE if op == "DIV" else (-3, 3)
        for activation in ACTIVATIONS:
            suffix = activation.lower()
            yield _binary(
                op, (_WHOLE, _WHOLE), suffix=suffix, spans=wide, fused_activation_function=activation
            )
    if op == "POW":
        for exponent in (2.0, 3.0):

            def negative(draft: Draft, exponent: float = exponent) -> Wire:
                return draft.op("POW", draft.source(_WHOLE, (-2, -0.25)), [exponent])

            yield Case(op, f"negative-base-power-{exponent:g}", negative, ("a negative base",))
