"""Ops that suppress overlapping boxes.

Their bounds follow the suppression for as long as each pick is beyond doubt. Every later row gets the hull
of the candidates that are left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ....lowlevel.model.graph import Array
from ..boxes import Detector, overlap, overlap_bounds
from ..intervals import hull, widened
from ..rounding import exact, ulps
from ..rule import Interval, Rule, Traced

_OVERLAP_ROUNDING = 1e-5  # of an intersection over union, computed in float32


@dataclass
class _Picks:
    """The candidates that are surely picked, in order, and then those that may follow."""

    sure: list[int]
    open: Array
    scores: Interval  # of every candidate, as it was picked or is left

    def rows(self, count: int, numbers: Interval, filler: float = 0) -> Interval:
        """Bounds on a list of `count` rows, which hold the picked candidates' `numbers`."""
        ends = []
        for end, extreme in zip(numbers, (np.min, np.max), strict=True):
            rows = np.full((count, *end.shape[1:]), filler, np.result_type(end, type(filler)))
            if self.open.any():
                rows[:] = extreme([rows[0], extreme(end[self.open], axis=0)], axis=0)
            rows[: len(self.sure)] = end[self.sure]
            ends.append(rows)
        return ends[0], ends[1]

    def count(self, most: int) -> Interval:
        return np.array(len(self.sure)), np.array(min(len(self.sure) + self.open.sum(), most))


def _suppress(scores: Interval, least: float, most: int, factors: Callable[[int], Interval]) -> _Picks:
    """`factors` gives what a pick multiplies each score by. NaN stands for suppressing it."""
    low, high = np.nan_to_num(scores[0], nan=-np.inf), np.nan_to_num(scores[1], nan=np.inf)
    surely, maybe, sure = low > least, high >= least, list[int]()
    while len(sure) < most and surely.any():
        best = int(np.where(surely, low, -np.inf).argmax())
        if np.count_nonzero(maybe & (high >= low[best])) > 1:
            break
        sure.append(best)
        maybe[best] = False
        smallest, largest = factors(best)
        surely, maybe = surely & maybe & ~np.isnan(smallest), maybe & ~np.isnan(largest)
        smallest = np.where(np.isnan(smallest), 0, smallest)
        ends = hull([end * factor for end in (low, high) for factor in (smallest, largest)])
        low, high = np.where(maybe, ends[0], low), np.where(maybe, ends[1], high)
        surely, maybe = surely & (low > least), maybe & (high >= least)
    return _Picks(sure, maybe & (len(sure) < most), (low, high))


def _ordered(boxes: Array) -> Array:
    return np.concatenate([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])], 1)


def _decay(node: Traced, overlaps: Array) -> Array:
    sigma = node.numbers(5)[0] if node.given(5) else 0
    kept = np.exp(-0.5 / sigma * np.square(overlaps)) if sigma > 0 else 1.0
    return np.where(overlaps >= node.numbers(3)[0], np.nan, kept)


def _non_max_suppression(node: Traced, boxes: Array, scores: Array) -> list[Array]:
    boxes, scores, least = _ordered(boxes), scores.copy(), node.numbers(4)[0]
    picks, kept, count = np.zeros(node.output.size, int), np.zeros(node.output.size), 0
    while count < len(picks) and (scores > least).any():
        best = picks[count] = np.where(scores > least, scores, -np.inf).argmax()
        kept[count], scores[best] = scores[best], np.nan
        scores = np.where(scores > least, scores * _decay(node, overlap(boxes[best], boxes)), np.nan)
        count += 1
    return [picks, kept, np.array(count)] if node.given(5) else [picks, np.array(count)]


def _suppression_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    (least, most), count = (_ordered(end) for end in operands[0]), node.output.size

    def factors(box: int) -> Interval:
        low, high = widened(overlap_bounds(least, most, box), _OVERLAP_ROUNDING, keep_sign=True)
        return _decay(node, high), _decay(node, low)

    picks, numbers = _suppress(operands[1], node.numbers(4)[0], count, factors), np.arange(len(least))
    indices = picks.rows(count, (numbers, numbers))
    return (
        [indices, picks.rows(count, picks.scores), picks.count(count)]
        if node.given(5)
        else [indices, picks.count(count)]
    )


def _detection_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    detector, (encodings, scores, anchors) = Detector.of(node.op), operands
    extremes = (np.hstack([centres[:, :2], sizes[:, 2:]]) for centres in anchors for sizes in anchors)
    least, most = hull([end for each in extremes for end in detector.corner_bounds(*encodings, each)])
    low, high = (detector.foreground(end) for end in scores)
    if detector.per_class:  # every class of every box is a candidate
        boxes, classes = (index.ravel() for index in np.indices(low.shape))
        labels, low, high = (classes, classes), low.ravel(), high.ravel()
    else:
        could_win = high >= low.max(axis=1, keepdims=True)
        boxes, classes = np.arange(len(low)), np.zeros(len(low), int)
        labels = could_win.argmax(axis=1), detector.classes - 1 - could_win[:, ::-1].argmax(axis=1)
        low, high = low.max(axis=1), high.max(axis=1)
    room = np.full(detector.classes, detector.most_per_class if detector.per_class else detector.most)

    def factors(pick: int) -> Interval:
        room[classes[pick]] -= 1
        rivals, full = classes == classes[pick], room[classes[pick]] <= 0
        surely, maybe = widened(overlap_bounds(least, most, boxes[pick]), _OVERLAP_ROUNDING)
        beaten = (rivals & (full | (overlaps[boxes] > detector.most_overlap)) for overlaps in (maybe, surely))
        smallest, largest = (np.where(mask, np.nan, 1.0) for mask in beaten)
        return smallest, largest

    picks = _suppress((low, high), detector.least_score, detector.most, factors)
    columns = (least[boxes], most[boxes]), labels, (low, high)
    bounds = [picks.rows(detector.most, column, 0.0) for column in columns]
    fewest, count = picks.count(detector.most)
    for ends in bounds:
        for end in ends:
            end[count:] = np.nan  # TFLite leaves the unused rows unwritten
    return [*((first[None], last[None]) for first, last in bounds), (fewest[None] * 1.0, count[None] * 1.0)]


def _lacks_for_detection(node: Traced) -> str:
    return (
        ""
        if Detector.of(node.op).classes_per_box == 1
        else f"{node.op.name} with several classes for each box"
    )


# Soft suppression multiplies a score by a few exponentials.
_suppression = Rule(_non_max_suppression, ulps(8), _suppression_bounds, jumps=True)

RULES = {
    "NON_MAX_SUPPRESSION_V4": _suppression,
    "NON_MAX_SUPPRESSION_V5": _suppression,
    "TFLite_Detection_PostProcess": Rule(
        lambda node, *arrays: Detector.of(node.op).detect(*arrays),
        exact,
        _detection_bounds,
        jumps=True,
        lacks=_lacks_for_detection,
    ),
}
