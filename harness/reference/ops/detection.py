"""Ops that suppress overlapping boxes."""

from __future__ import annotations

from collections.abc import Sequence

from ..boxes import Detector
from ..intervals import widened
from ..rounding import exact
from ..rule import Interval, Node, Rule


def _detection_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    """The judge holds a list that differs from this one against the scores instead."""
    return [
        widened((part, part), 1e-4) for part in node.compute([(low + high) / 2 for low, high in operands])
    ]


def _lacks_for_detection(node: Node) -> str:
    return (
        ""
        if Detector.of(node.op).classes_per_box == 1
        else f"{node.op.name} with several classes for each box"
    )


RULES = {
    "TFLite_Detection_PostProcess": Rule(
        lambda node, *arrays: Detector.of(node.op).detect(*arrays),
        exact,
        _detection_bounds,
        jumps=True,
        lacks=_lacks_for_detection,
    ),
}
