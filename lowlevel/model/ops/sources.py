"""Ops that make numbers from a shape, a range or chance."""

from __future__ import annotations

import math

import numpy as np

from ..parts import Shape
from ..schema import INT32, type_name
from .base import Definition, Effect, Role, Site, of_type


def _range(site: Site) -> list[Shape]:
    start, limit, delta = (site.numbers(position, 1)[0] for position in range(3))
    leads_there = delta and math.isfinite(limit - start) and (limit - start) * delta >= 0
    site.require(leads_there, f"steps of {delta} don't lead from {start} to {limit}")
    if isinstance(delta, int):
        return [(-((start - limit) // delta),)]
    return [(math.ceil((np.float32(limit) - np.float32(start)) / np.float32(delta)),)]


def broadcast_arguments(site: Site) -> Shape:
    return site.broadcast(tuple(site.integers(0)), tuple(site.integers(1)))


def _random(name: str) -> Definition:
    return Definition(
        name,
        (Role.SIZE,),
        lambda site: [tuple(site.integers(0))],
        types=of_type("float32"),
        table="RandomOptions",
        defaults={"seed": 0},
        effect=Effect.RANDOM,
    )


DEFINITIONS = (
    Definition(
        "SHAPE",
        (Role.TEMPLATE,),
        lambda site: [(len(site.shape(0)),)],
        types=lambda site: [type_name(site.option("out_type"), "int32")],
        table="ShapeOptions",
        defaults={"out_type": INT32},
    ),
    Definition("RANK", (Role.TEMPLATE,), lambda site: [()], types=of_type("int32")),
    Definition(
        "ZEROS_LIKE",
        (Role.TEMPLATE,),
        lambda site: [site.shape(0)],
        types=lambda site: [site.operand(0).dtype],
    ),
    Definition(
        "BROADCAST_ARGS",
        (Role.GEOMETRY,) * 2,
        lambda site: [(len(broadcast_arguments(site)),)],
        types=lambda site: [site.operand(0).dtype],
    ),
    Definition("RANGE", (Role.GEOMETRY,) * 3, _range, types=lambda site: [site.operand(0).dtype]),
    _random("RANDOM_UNIFORM"),
    _random("RANDOM_STANDARD_NORMAL"),
    Definition(
        "MULTINOMIAL",
        (Role.DATA, Role.GEOMETRY),
        lambda site: [(site.shape(0, 2)[0], site.integers(1, 1)[0])],
        types=of_type("int64"),
        table="RandomOptions",
        defaults={"seed": 0},
        effect=Effect.RANDOM,
    ),
)
