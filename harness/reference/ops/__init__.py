"""The reference's rule for each op, by family. What the reference supports is this table's keys."""

from __future__ import annotations

from collections.abc import Mapping

from ..rule import Rule
from . import detection, elementwise, indexing, logic, movement, products, reductions, sources, windows

_FAMILIES = (elementwise, logic, indexing, sources, products, windows, reductions, movement, detection)
RULES: Mapping[str, Rule] = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
