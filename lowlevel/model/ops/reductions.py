"""Ops that work along whole axes: reductions, normalizations and rankings."""

from __future__ import annotations

from typing import Any

from ..parts import Shape
from ..schema import INT32, type_name
from .base import Definition, Role, Site, Trait, of_type, with_axis

_ALONG = (Role.DATA, Role.GEOMETRY)


def reduced_axes(site: Site) -> tuple[int, ...]:
    """In order, counted from the front. A scalar has none, whatever the operand says."""
    rank = len(site.shape(0))
    return tuple(sorted({site.axis(axis, rank) for axis in site.integers(1)})) if rank else ()


def chosen_axis(site: Site) -> int:
    """The one axis that the second operand names."""
    return site.axis(site.integers(1, 1)[0], len(site.shape(0)))


def _reduced(site: Site) -> list[Shape]:
    axes, keep = reduced_axes(site), site.option("keep_dims")
    return [tuple(1 if i in axes else n for i, n in enumerate(site.shape(0)) if keep or i not in axes)]


def _rows(site: Site) -> list[Shape]:
    return [site.shape(0, least_rank=1)]


def _winner(site: Site) -> list[Shape]:
    shape, axis = site.shape(0), chosen_axis(site)
    site.require(shape[axis], "it has nothing to choose from")
    return [with_axis(shape, axis)]


def _top_k(site: Site) -> list[Shape]:
    (*rows, length), count = site.shape(0, least_rank=1), site.integers(1, 1)[0]
    site.require(count <= length, f"it takes the top {count} of {length}")
    return [(*rows, count)] * 2


def _cumsum(site: Site) -> list[Shape]:
    chosen_axis(site)
    return [site.shape(0)]


def _spectrum(site: Site) -> list[Shape]:
    height, width = site.integers(1, 2)
    site.require(min(height, width) > 0, f"its transform has the size {[height, width]}")
    return [(*site.shape(0, least_rank=2)[:-2], height, width // 2 + 1)]


def window_count(site: Site, shape: Shape, size: Shape, stride: Shape, dilation: Shape) -> Shape:
    """How many windows of a REDUCE_WINDOW fit along each axis."""
    site.require(len(size) == len(stride) == len(dilation) == len(shape), "its window has another rank")
    site.require(
        min((*size, *stride, *dilation), default=1) > 0, "its window, strides and dilations must be positive"
    )
    axes = zip(shape, size, stride, dilation, strict=True)
    return tuple(max((n - (taps - 1) * skip - 1) // step + 1, 0) for n, taps, step, skip in axes)


def _reduce_window(site: Site) -> list[Shape]:
    return [window_count(site, site.shape(0), *(tuple(site.integers(position)) for position in (2, 3, 4)))]


def _reduction(name: str, traits: Trait = Trait.NONE) -> Definition:
    fields: dict[str, Any] = {"table": "ReducerOptions", "defaults": {"keep_dims": False}}
    return Definition(name, _ALONG, _reduced, traits=traits, **fields)


def _arg(name: str, table: str) -> Definition:
    def types(site: Site) -> list[str]:
        return [type_name(site.option("output_type"), "int32")]

    return Definition(name, _ALONG, _winner, types=types, table=table, defaults={"output_type": INT32})


DEFINITIONS = (
    _reduction("MEAN"),
    _reduction("SUM"),
    _reduction("REDUCE_MAX", Trait.PICKS),
    _reduction("REDUCE_MIN", Trait.PICKS),
    _reduction("REDUCE_PROD"),
    _reduction("REDUCE_ANY", Trait.PICKS | Trait.ANY_TRUE),
    _reduction("REDUCE_ALL", Trait.PICKS | Trait.ALL_TRUE),
    Definition("CUMSUM", _ALONG, _cumsum, table="CumsumOptions", defaults={"exclusive": False}),
    Definition(
        "REDUCE_WINDOW",
        (Role.DATA, Role.DATA, *[Role.GEOMETRY] * 3),
        _reduce_window,
        table="ReduceWindowOptions",
    ),
    Definition("RFFT2D", _ALONG, _spectrum, types=of_type("complex64")),
    Definition(
        "L2_NORMALIZATION",
        (Role.DATA,),
        _rows,
        table="L2NormOptions",
        defaults={"fused_activation_function": "NONE"},
    ),
    Definition(
        "LOCAL_RESPONSE_NORMALIZATION", (Role.DATA,), _rows, table="LocalResponseNormalizationOptions"
    ),
    Definition("SOFTMAX", (Role.DATA,), _rows, table="SoftmaxOptions", defaults={"beta": 1.0}),
    Definition("LOG_SOFTMAX", (Role.DATA,), _rows),
    _arg("ARG_MAX", "ArgMaxOptions"),
    _arg("ARG_MIN", "ArgMinOptions"),
    Definition("TOPK_V2", _ALONG, _top_k, types=lambda site: [site.data.dtype, "int32"]),
)
