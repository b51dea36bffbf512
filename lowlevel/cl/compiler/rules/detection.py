"""Ops that suppress overlapping boxes. Each pick is two launches: one finds it, and one suppresses by it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ....errors import UnsupportedError
from ....model.ops.detection import DetectorOptions
from .. import integers, nodes
from ..integers import int32, on_indices
from ..nodes import Expr, NodeKind, elementwise, precise, reshape
from ..ordering import Keys, ranked
from .base import Call, Rule
from .reductions import MAXIMUM, SUM, Fold, reduce

_MOST_PICKS = 5000  # of one class
_BEST = Fold("BETTER_CANDIDATE", -math.inf)


@dataclass(frozen=True)
class _Picks:
    """Along x. Once the candidates have run out, the score is minus infinity."""

    scores: Expr
    boxes: Expr  # their int32 numbers

    @property
    def found(self) -> Expr:
        return elementwise("GREATER", self.scores, nodes.constant(-math.inf))

    def listed(self, rows: Expr, length: int) -> Expr:
        """One row for each pick, and zeros from there on."""
        kept = nodes.select(self.found, precise(rows), nodes.constant(0))
        return nodes.pad(kept, [(0, length - kept.shape[2]), (0, 0)])

    def count(self, call: Call) -> Expr:
        return precise(reduce(SUM, self.found, [2], call.device))


def _suppress(call: Call, boxes: Expr, scores: Expr, most: int, **limits: Any) -> _Picks:
    """`scores` is (1, classes, boxes, 1), and the picks of one class follow those of the last."""
    _, classes, count, _ = scores.shape
    steps, shape = min(most, count), (1, classes, count, 2)
    if not 0 < steps <= _MOST_PICKS:
        raise UnsupportedError(f"it picks up to {steps} boxes; the OpenCL runner picks 1 to {_MOST_PICKS:,}")
    left = Expr(NodeKind.WINDOW, "CANDIDATES", shape, (scores,), limits, raw=True)
    picks = [reduce(_BEST, left, [2], call.device)]
    while len(picks) < steps:
        reuse = 1, count, 2 * classes
        left = Expr(NodeKind.WINDOW, "SUPPRESS", shape, (left, picks[-1], boxes), limits, reuse, raw=True)
        picks.append(reduce(_BEST, left, [2], call.device))
    pairs = reshape(nodes.concatenate(picks, 2, in_place=False), (classes * steps, 2))
    return _Picks(nodes.crop_axis(pairs, 3, 0, 1), nodes.crop_axis(pairs, 3, 1, 1))


def _non_max_suppression(call: Call) -> list[Expr]:
    site, most = call.site, call.site.output.size
    sigma = site.numbers(5)[0] if site.given(5) else 0
    limits = {
        "suppresses": ">=",
        "most_overlap": float(site.numbers(3)[0]),
        "passes": ">",
        "least": float(site.numbers(4)[0]),
        "decay": -0.5 / sigma if sigma > 0 else 0.0,
    }
    boxes, scores = call.reals(0), call.reals(1)
    picks = _suppress(call, boxes, reshape(scores, (scores.size, 1)), most, **limits)
    (count,) = integers.cast((picks.count(call),), "float32", "int32")
    scored = [picks.listed(picks.scores, most)] if site.given(5) else []
    return [picks.listed(picks.boxes, most), *scored, count]


def _detections(call: Call) -> list[Expr]:
    options = DetectorOptions.of(call.site.op)
    if options.classes_per_box != 1:
        raise UnsupportedError("there is no kernel for several classes for each box")
    codes, anchors = nodes.crop_axis(call.reals(0), 3, 0, 4), call.reals(2)
    scales = {f"scale_{part}": scale for part, scale in zip("yxhw", options.scales, strict=True)}
    boxes = Expr(NodeKind.WINDOW, "DECODE_BOXES", codes.shape, (codes, anchors), scales, precise=True)
    scores = nodes.crop(call.reals(1), [slice(-options.classes, None)])
    limits = {
        "suppresses": ">",
        "most_overlap": options.most_overlap,
        "passes": ">=",
        "least": options.least_score,
        "decay": 0.0,
    }
    pick = _by_class if options.per_class else _by_best_class
    picks, labels = pick(call, options, boxes, scores, limits)
    columns = nodes.take(boxes, picks.boxes), *integers.cast((labels,), "int32", "float32"), picks.scores
    return [*(picks.listed(column, options.most) for column in columns), picks.count(call)]


def _by_class(
    call: Call, options: DetectorOptions, boxes: Expr, scores: Expr, limits: dict[str, Any]
) -> tuple[_Picks, Expr]:
    """The best of all classes' picks, and the class of each."""
    rows = nodes.transpose(scores, (0, 3, 2, 1))
    every = _suppress(call, boxes, rows, min(options.most, options.most_per_class), **limits)
    count = every.scores.size
    order = ranked(Keys((every.scores,)), 1, min(options.most, count), largest_first=True)
    labels = on_indices("DIV", order, int32(count // options.classes))
    return _Picks(nodes.take(every.scores, order), nodes.take(every.boxes, order)), labels


def _by_best_class(
    call: Call, options: DetectorOptions, boxes: Expr, scores: Expr, limits: dict[str, Any]
) -> tuple[_Picks, Expr]:
    picks = _suppress(call, boxes, precise(reduce(MAXIMUM, scores, [3], call.device)), options.most, **limits)
    labels = ranked(Keys((nodes.take(scores, picks.boxes),)), picks.boxes.size, 1, largest_first=True)
    return picks, reshape(labels, picks.boxes.shape)


RULES: dict[str, Rule] = {
    "NON_MAX_SUPPRESSION_V4": _non_max_suppression,
    "NON_MAX_SUPPRESSION_V5": _non_max_suppression,
    "TFLite_Detection_PostProcess": _detections,
}
