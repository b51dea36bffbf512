"""Outputs that hold a choice among scores. Where scores nearly tie, either choice is right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Op
from ...lowlevel.model.graph import Array
from ..reference import detection
from ..reference.detection import Detector
from ..reference.kernels import CHOICES, RELABELLINGS
from .band import Band


@dataclass(frozen=True)
class Choice:
    """One choosing op. An oracle's bands are the outputs' and then those of every choice's `evidence`."""

    op: Op
    positions: tuple[int, ...]  # of the outputs that it decides
    evidence: tuple[int, ...]  # the values that it chooses by
    first: int  # the position of their first band
    axis: int = -1

    def settle(self, bands: list[Band], outputs: list[Array]) -> None:
        """Replaces the bands of its outputs with ones that accept every choice the scores allow."""
        evidence = bands[self.first : self.first + len(self.evidence)]
        if self.op.name == detection.NAME:
            _settle_detections(Detector.of(self.op), evidence, self.positions, bands, outputs)
            return
        scores = evidence[0]
        low, high = (np.moveaxis(end, self.axis, -1) for end in (scores.low, scores.high))
        if scores.overflowed is not None:
            unknown = np.moveaxis(scores.overflowed, self.axis, -1)
            low, high = np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high)
        if self.op.name == "ARG_MIN":
            low, high = -high, -low
        for position in self.positions:
            bands[position] = _Ranking.of(bands[position].expected, low, high)


def find_choices(graph: Graph) -> list[Choice]:
    decided: dict[int, dict[int, int]] = {}  # by op, which of its results each output is
    for position, value in enumerate(graph.outputs):
        index = graph.producers.get(value)
        for _ in graph.ops:
            if index is None or graph.ops[index].name not in RELABELLINGS:
                break
            value = graph.ops[index].inputs[0]
            index = graph.producers.get(value)
        if index is not None and graph.ops[index].name in CHOICES:
            decided.setdefault(index, {})[position] = graph.ops[index].outputs.index(value)
    choices, first = [], len(graph.outputs)
    for index, results in decided.items():
        if choice := _choice(graph, graph.ops[index], results, first):
            choices.append(choice)
            first += len(choice.evidence)
    return choices


def _choice(graph: Graph, op: Op, results: dict[int, int], first: int) -> Choice | None:
    if op.name == "TOPK_V2":
        positions = tuple(position for position, result in results.items() if result == 1)
        return Choice(op, positions, op.inputs[:1], first) if positions else None
    if op.name != detection.NAME:
        axis = graph.values[op.inputs[-1]].data
        return None if axis is None else Choice(op, tuple(results), op.inputs[:1], first, int(axis.flat[0]))
    try:
        Detector.of(op)
    except UnsupportedError:
        return None
    if sorted(results.values()) != [0, 1, 2, 3]:
        return None
    return Choice(op, tuple(sorted(results, key=results.__getitem__)), op.inputs, first)


@dataclass(frozen=True)
class _Ranking(Band):
    """The indices of each row's highest scores, best first."""

    scores: tuple[Array, Array] = (np.empty(0), np.empty(0))  # their bounds, a row for each choice

    @classmethod
    def of(cls, expected: Array, low: Array, high: Array) -> _Ranking:
        nothing, count = np.zeros(expected.shape), low.shape[-1]
        return cls(expected, nothing, nothing, scores=(low.reshape(-1, count), high.reshape(-1, count)))

    def ratios(self, actual: Array) -> Array:
        low, high = self.scores
        picks = actual.reshape(len(low), -1)
        valid = (picks >= 0) & (picks < low.shape[1]) & (picks == np.floor(picks))
        index = np.where(valid, picks, 0).astype(np.intp)
        # A pick must reach the least that its place can be, and be able to stay under the most.
        least, most = (-np.sort(-end, axis=1)[:, : picks.shape[1]] for end in (low, high))
        valid &= (np.take_along_axis(high, index, 1) >= least) & (np.take_along_axis(low, index, 1) <= most)
        order = np.argsort(index, axis=1, kind="stable")
        repeated = np.zeros(index.shape, bool)
        np.put_along_axis(repeated, order[:, 1:], np.diff(np.take_along_axis(index, order, 1)) == 0, 1)
        return np.where(valid & ~repeated, 0.0, np.inf).reshape(actual.shape)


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
        self.detector, ends = detector, (encodings.low, encodings.high)
        corners = np.array([detector.decode(a, b, anchors.expected) for a in ends for b in ends])
        middle = detector.decode(encodings.expected, encodings.expected, anchors.expected)
        rounding = 1e-5 * (1 + np.abs(middle).max(axis=1, keepdims=True))
        self.boxes = corners.min(axis=0) - rounding, middle, corners.max(axis=0) + rounding
        self.scores = [
            detector.foreground(end) for end in (scores.low - 1e-6, scores.expected, scores.high + 1e-6)
        ]

    def match(self, boxes: Array, labels: Array, scores: Array) -> list[tuple[int, int]] | None:
        """The anchor and class behind each detection, if each has one and they come best first."""
        (least_box, middle, most_box), (low, _, high) = self.boxes, self.scores
        if np.any(np.diff(scores) > 0) or not np.isin(labels, np.arange(self.detector.classes)).all():
            return None
        picks = []
        for box, label, score in zip(boxes, labels.astype(int), scores, strict=True):
            fits = ((least_box <= box) & (box <= most_box)).all(axis=1)
            fits &= (
                (low[:, label] <= score) & (score <= high[:, label]) & (score >= self.detector.least_score)
            )
            if not self.detector.per_class:
                fits &= high[:, label] >= low.max(axis=1)
            if not fits.any():
                return None
            picks.append((int(np.where(fits, np.abs(middle - box).sum(axis=1), np.inf).argmin()), int(label)))
        return picks

    def could_give(self, picks: list[tuple[int, int]]) -> bool:
        """No pick is surely suppressed by another, and none is surely missing."""
        detector, (least_box, _, most_box), (low, _, high) = self.detector, self.boxes, self.scores
        inner = np.concatenate([most_box[:, :2], least_box[:, 2:]], axis=1)
        outer = np.concatenate([least_box[:, :2], most_box[:, 2:]], axis=1)

        def overlaps(anchor: int, shared: Array, whole: Array) -> Array:
            common = detection.shared_area(shared[anchor], shared)
            union = detection.area(whole[anchor]) + detection.area(whole) - common
            return np.asarray(common > detector.most_overlap * union)

        missing = low > detector.least_score
        if len(picks) == detector.most:
            missing &= low > high[picks[-1]]
        for place, (anchor, label) in enumerate(picks):
            rivals = [a for a, c in picks[:place] if c == label or not detector.per_class]
            if overlaps(anchor, inner, outer)[rivals].any():
                return False
            columns = slice(label, label + 1) if detector.per_class else slice(None)
            beaten = low[:, columns] <= high[anchor, label]
            class_is_full = detector.per_class and len(rivals) + 1 >= detector.most_per_class
            missing[:, columns] &= ~(beaten & (overlaps(anchor, outer, inner) | class_is_full)[:, None])
            missing[anchor, columns] = False
        return not missing.any()
