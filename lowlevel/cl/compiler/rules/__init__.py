"""How each op is written as nodes, by family. The OpenCL runner supports the keys of `RULES`."""

from __future__ import annotations

from collections.abc import Mapping

from ....errors import UnsupportedError
from ....model.ops import Site, Trait
from . import (
    bits,
    complexes,
    detection,
    elementwise,
    indexing,
    movement,
    ranking,
    reductions,
    scattering,
    volumes,
    windows,
)
from .base import Call, Rule

__all__ = ["RULES", "Call", "rule_for"]

RULES: Mapping[str, Rule] = {
    **elementwise.RULES,
    **windows.RULES,
    **reductions.RULES,
    **movement.RULES,
    **indexing.RULES,
    **scattering.RULES,
    **ranking.RULES,
    **volumes.RULES,
    **complexes.RULES,
    **detection.RULES,
    **bits.RULES,
}


def rule_for(site: Site) -> Rule:
    op = site.op
    types = {site.values[index].dtype for index in (*op.inputs, *op.outputs) if index >= 0}
    if "complex64" not in types or Trait.MOVES in site.definition.traits:
        return RULES[op.name]
    if op.name not in complexes.ON_COMPLEX_NUMBERS:
        raise UnsupportedError("there is no kernel for complex numbers")
    return complexes.ON_COMPLEX_NUMBERS[op.name]
