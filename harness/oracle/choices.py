"""Outputs that hold a choice among scores. Where scores nearly tie, either choice is right."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...lowlevel.model import Graph, Op, Value, ops
from ...lowlevel.model.graph import Array
from ..reference.boxes import Detector, overlap_bounds
from .band import Band

_BEYOND_THE_TYPE = 1e-3  # the share of its size by which such a score may be off


@dataclass(frozen=True)
class Choice:
    """One choosing op. An oracle's bands are the outputs' and then those of every choice's `evidence`."""

    op: Op
    positions: tuple[int, ...]  # of the outputs that it decides
    evidence: tuple[int, ...]  # the values that it chooses by
    first: int  # the position of their first band
    # Takes the evidence's bands, the positions, all bands and the outputs.
    rule: Callable[[list[Band], tuple[int, ...], list[Band], list[Array]], None]

    def settle(self, bands: list[Band], outputs: list[Array]) -> None:
        """Replaces the bands of its outputs with ones that accept every choice the scores allow."""
        self.rule(bands[self.first : self.first + len(self.evidence)], self.positions, bands, outputs)


def find_choices(graph: Graph) -> list[Choice]:
    decided: dict[int, dict[int, int]] = {}  # by op, which of its results each output is
    for position, value in enumerate(graph.outputs):
        index = graph.producers.get(value)
        for _ in graph.ops:
            if index is None or not ops.has(graph.ops[index], ops.Trait.KEEPS_ORDER):
                break
            value = graph.ops[index].inputs[0]
            index = graph.producers.get(value)
        if index is not None and ops.definition(graph.ops[index]).name in _CHOOSERS:
            decided.setdefault(index, {})[position] = graph.ops[index].outputs.index(value)
    choices, first = [], len(graph.outputs)
    for index, results in decided.items():
        op = graph.ops[index]
        try:
            choice = _CHOOSERS[op.name](ops.site(graph.values, op), results, first)
        except (ops.OperandError, ops.UnknownShapeError):  # the outputs keep the bands that they have
            continue
        if choice is not None:
            choices.append(choice)
            first += len(choice.evidence)
    return choices


def _winner(site: ops.Site, results: dict[int, int], first: int, smallest: bool = False) -> Choice:
    rule = partial(_settle_ranking, site.integers(1, 1)[0], smallest)
    return Choice(site.op, tuple(results), site.op.inputs[:1], first, rule)


def _top_k(site: ops.Site, results: dict[int, int], first: int) -> Choice | None:
    positions = tuple(position for position, result in results.items() if result == 1)
    rule = partial(_settle_ranking, -1, False)
    return Choice(site.op, positions, site.op.inputs[:1], first, rule) if positions else None


def _detections(site: ops.Site, results: dict[int, int], first: int) -> Choice | None:
    detector = Detector.of(site.op)
    if sorted(results.values()) != [0, 1, 2, 3] or detector.classes_per_box != 1:
        return None
    positions = tuple(sorted(results, key=results.__getitem__))
    return Choice(site.op, positions, site.op.inputs, first, partial(_settle_detections, detector))


_CHOOSERS: dict[str, Callable[[ops.Site, dict[int, int], int], Choice | None]] = {
    "ARG_MAX": _winner,
    "ARG_MIN": partial(_winner, smallest=True),
    "TOPK_V2": _top_k,
    "TFLite_Detection_PostProcess": _detections,
}


def _settle_ranking(
    axis: int,
    smallest: bool,
    evidence: list[Band],
    positions: tuple[int, ...],
    bands: list[Band],
    outputs: list[Array],
) -> None:
    scores = evidence[0]
    low, high = scores.low, scores.high
    if scores.overflowed is not None:  # a score beyond its own type has no allowance, but it has a rank
        beyond = scores.overflowed & np.isfinite(scores.expected) & np.isinf(scores.above)
        width = _BEYOND_THE_TYPE * np.abs(np.where(beyond, scores.expected, 0))
        low = np.where(beyond, scores.expected - width, low)
        high = np.where(beyond, scores.expected + width, high)
    low, high = (np.moveaxis(end, axis, -1) for end in (low, high))
    # Every comparison with a NaN is false, so the order of a search decides the whole of its row.
    unknown = np.isnan(np.moveaxis(scores.expected, axis, -1)).any(axis=-1, keepdims=True)
    if unknown.any():
        low, high = np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high)
    if smallest:
        low, high = -high, -low
    for position in positions:
        ranking = _Ranking.of(bands[position].expected, low, high)
        if scores.overflowed is not None:
            ranking = replace(
                ranking,
                overflowed=ranking.by_pick(np.asarray(scores.overflowed.any(axis=axis))),
                overflow=scores.overflow,
                overflow_op=scores.overflow_op,
                overflow_limit=scores.overflow_limit,
                overflow_is_certain=scores.overflow_is_certain,
            )
        bands[position] = ranking


@dataclass(frozen=True)
class _Ranking(Band):
    """The indices of each row's highest scores, best first."""

    scores: tuple[Array, Array] = (np.empty(0), np.empty(0))  # their bounds, a row for each choice

    @classmethod
    def of(cls, expected: Array, low: Array, high: Array) -> _Ranking:
        nothing, count = np.zeros(expected.shape), low.shape[-1]
        return cls(expected, nothing, nothing, scores=(low.reshape(-1, count), high.reshape(-1, count)))

    def by_pick(self, rows: Array) -> Array:
        """Each row's flag, for each of its picks."""
        return np.repeat(rows, self.expected.size // max(rows.size, 1)).reshape(self.expected.shape)

    def unjudged(self, value: Value) -> Array:
        low, high = self.scores
        unbounded = (low == -np.inf) & (high == np.inf)
        return self.by_pick(
            np.asarray(unbounded.all(axis=1)) if unbounded.any() else np.zeros(len(low), bool)
        )

    def ratios(self, actual: Array) -> Array:
        low, high = self.scores
        picks = actual.reshape(len(low), -1)
        valid = (picks >= 0) & (picks < low.shape[1]) & (picks == np.floor(picks))
        index = np.where(valid, picks, 0).astype(np.intp)
        # A pick must reach the least that its place can be, and be able to stay under the most.
        least, most = (_highest(end, picks.shape[1]) for end in (low, high))
        valid &= (np.take_along_axis(high, index, 1) >= least) & (np.take_along_axis(low, index, 1) <= most)
        order = np.argsort(index, axis=1, kind="stable")
        repeated = np.zeros(index.shape, bool)
        np.put_along_axis(repeated, order[:, 1:], np.diff(np.take_along_axis(index, order, 1)) == 0, 1)
        return np.where(valid & ~repeated, 0.0, np.inf).reshape(actual.shape)


def _highest(rows: Array, count: int) -> Array:
    """Of each row, the best first."""
    if count == 1 and rows.size and not np.isnan(rows).any():
        return np.take_along_axis(rows, rows.argmax(axis=1)[:, None], 1)  # quicker than `max` on short rows
    return -np.sort(-rows, axis=1)[:, :count]


def _settle_detections(
    detector: Detector,
    evidence: list[Band],
    positions: tuple[int, ...],
    bands: list[Band],
    outputs: list[Array],
) -> None:
    """A list that suppression could have given becomes the expected one. Any other meets the reference's."""
    arrays = [outputs[position] for position in positions]
    if [array.shape for array in arrays] != [bands[position].expected.shape for position in positions]:
        return
    for position in positions:  # their own bounds span every near tie, in no particular order
        near = np.full(bands[position].expected.shape, 1e-4)
        bands[position] = replace(bands[position], below=near, above=near)
    if (count := arrays[3].flat[0]) not in range(detector.most + 1):
        return
    count = int(count)
    boxes, labels, scores = (array.reshape(detector.most, -1).copy() for array in arrays[:3])
    for position, rows in zip(positions, (boxes, labels, scores), strict=False):
        rows[count:] = 0  # TFLite itself leaves the unused rows unwritten
        outputs[position] = rows.reshape(outputs[position].shape)
    with np.errstate(all="ignore"):
        candidates = _Candidates(detector, *evidence)
        picks = candidates.match(boxes[:count], labels[:count, 0], scores[:count, 0])
        if picks is None or not candidates.could_give(picks):
            return
    anchors, classes = np.array(picks, np.intp).reshape(-1, 2).T
    parts = (
        [end[anchors] for end in candidates.boxes],
        [classes] * 3,
        [end[anchors, classes] for end in candidates.scores],
    )
    for position, part in zip(positions, parts, strict=False):
        low, expected, high = table = np.zeros((3, *outputs[position].shape))
        table.reshape(3, -1)[:, : part[0].size] = np.reshape(part, (3, -1))
        bands[position] = Band(expected, expected - low, high - expected)
    bands[positions[3]] = Band.around(np.full(arrays[3].shape, float(count)), 0.0)


class _Candidates:
    """Every anchor's box and scores: the least, the expected and the most."""

    def __init__(self, detector: Detector, encodings: Band, scores: Band, anchors: Band) -> None:
        self.detector = detector
        least, most = detector.corner_bounds(encodings.low, encodings.high, anchors.expected)
        self.boxes = least, detector.decode(encodings.expected, anchors.expected), most
        self.scores = [
            detector.foreground(end) for end in (scores.low - 1e-6, scores.expected, scores.high + 1e-6)
        ]

    def match(self, boxes: Array, labels: Array, scores: Array) -> list[tuple[int, int]] | None:
        """The anchor and class behind each detection, if each has one and they come best first."""
        (least_box, middle, most_box), (low, _, high) = self.boxes, self.scores
        if np.any(np.diff(scores) > 0) or not np.isin(labels, np.arange(self.detector.classes)).all():
            return None
        picks, best = [], low.max(axis=1)
        for box, label, score in zip(boxes, labels.astype(int), scores, strict=True):
            near = np.flatnonzero((least_box[:, 0] <= box[0]) & (box[0] <= most_box[:, 0]))
            fits = ((least_box[near] <= box) & (box <= most_box[near])).all(axis=1)
            fits &= (low[near, label] <= score) & (score <= high[near, label])
            if not self.detector.per_class:
                fits &= high[near, label] >= best[near]
            if not fits.any() or not score >= self.detector.least_score:
                return None
            near = near[fits]
            picks.append((int(near[np.abs(middle[near] - box).sum(axis=1).argmin()]), int(label)))
        return picks

    def could_give(self, picks: list[tuple[int, int]]) -> bool:
        """No pick is surely suppressed by another, and none is surely missing."""
        detector, (least_box, _, most_box), (low, _, high) = self.detector, self.boxes, self.scores
        missing = low > detector.least_score
        if len(picks) == detector.most:
            missing &= low > high[picks[-1]]
        # Only these few of many thousand anchors play a part.
        kept = np.union1d(np.flatnonzero(missing.any(axis=1)), [anchor for anchor, _ in picks]).astype(
            np.intp
        )
        least_box, most_box, low, high, missing = (x[kept] for x in (least_box, most_box, low, high, missing))
        picks = [(int(np.searchsorted(kept, anchor)), label) for anchor, label in picks]
        for place, (anchor, label) in enumerate(picks):
            rivals = [a for a, c in picks[:place] if c == label or not detector.per_class]
            surely, maybe = (
                end > detector.most_overlap for end in overlap_bounds(least_box, most_box, anchor)
            )
            if surely[rivals].any():
                return False
            columns = slice(label, label + 1) if detector.per_class else slice(None)
            beaten = low[:, columns] <= high[anchor, label]
            class_is_full = detector.per_class and len(rivals) + 1 >= detector.most_per_class
            missing[:, columns] &= ~(beaten & (maybe | class_is_full)[:, None])
            missing[anchor, columns] = False
        return not missing.any()
