"""Ops that a backend takes, and then can't build or run. A fault that can also be silent is in wrong.py."""

from __future__ import annotations

from ...lowlevel.model.analysis import ancestors
from .entry import GL, Kind, Section
from .suspect import Suspect

error = Section(Kind.ERROR)


@error("nan-declared-twice", GL, "LOG/after-conv", "LOG", "SQRT", "RSQRT", error=r"\bnan\b")
def _(s: Suspect) -> object:
    """Fused into a 1×1 convolution that does two pixels at once, its code stands twice in one scope, and the
    shader doesn't compile."""
    return any(s.graph.ops[index].name == "CONV_2D" for index in ancestors(s.graph, s.op.inputs))


@error("one-program", GL, "WHILE/float/rank4", "IF", "WHILE", error="Output data size does not match")
def _(s: Suspect) -> object:
    """The delegate keeps one program, so each subgraph that it takes runs the one that was built last."""
    return True
