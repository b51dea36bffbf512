"""TFLite_Detection_PostProcess: box decoding and greedy non-maximum suppression."""

from __future__ import annotations

import numpy as np

from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops.detection import DetectorOptions

_CANDIDATES_AT_ONCE = 512


class Detector(DetectorOptions):
    """Boxes are (top, left, bottom, right)."""

    def decode(self, encodings: Array, anchors: Array) -> Array:
        centre, half = self._centres_and_halves(encodings, anchors)
        return np.concatenate([centre - half, centre + half]).T

    def corner_bounds(self, low: Array, high: Array, anchors: Array) -> tuple[Array, Array]:
        """From bounds on the encodings, with room for the op's own rounding."""
        pairs = zip(*(self._centres_and_halves(end, anchors) for end in (low, high)), strict=True)
        (first, last), (thin, wide) = ((np.minimum(*pair), np.maximum(*pair)) for pair in pairs)
        least, most = np.concatenate([first - wide, first + thin]), np.concatenate([last - thin, last + wide])
        rounding = 1e-5 * (1 + np.maximum(-least, most).max(axis=0))
        return (least - rounding).T, (most + rounding).T

    def _centres_and_halves(self, encodings: Array, anchors: Array) -> tuple[Array, Array]:
        """With a row for each axis, since NumPy is slow along a short last one."""
        codes = np.ascontiguousarray(encodings[0, :, :4].T) / np.reshape(self.scales, (4, 1))
        places, sizes = np.split(np.ascontiguousarray(anchors.T), [2])
        return codes[:2] * sizes + places, 0.5 * np.exp(codes[2:]) * sizes

    def foreground(self, scores: Array) -> Array:
        return scores[0, :, -self.classes :]

    def detect(self, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        """Boxes, classes, scores and their count, padded with zeros."""
        boxes, scores = self.decode(encodings, anchors), self.foreground(scores)
        if self.per_class:
            found = [
                (anchor, label)
                for label in range(self.classes)
                for anchor in self._suppress(boxes, scores[:, label], self.most_per_class)
            ]
            found = sorted(found, key=lambda pair: -scores[pair])[: self.most]
        else:
            best = self._suppress(boxes, scores.max(axis=1), self.most)
            found = [(anchor, int(scores[anchor].argmax())) for anchor in best]
        table = np.zeros((1, self.most, 6))
        for row, (anchor, label) in enumerate(found):
            table[0, row] = *boxes[anchor], label, scores[anchor, label]
        return [table[..., :4], table[..., 4], table[..., 5], np.array([float(len(found))])]

    def _suppress(self, boxes: Array, scores: Array, most: int) -> list[int]:
        order = np.argsort(-scores, kind="stable")
        order, kept = order[scores[order] >= self.least_score], list[int]()
        while order.size and len(kept) < most:  # the best few of many thousands usually fill the list
            left, order = order[:_CANDIDATES_AT_ONCE], order[_CANDIDATES_AT_ONCE:]
            left = left[(overlap(boxes[kept][:, None], boxes[left]) <= self.most_overlap).all(axis=0)]
            while left.size and len(kept) < most:
                kept.append(int(left[0]))
                left = left[1:][overlap(boxes[left[0]], boxes[left[1:]]) <= self.most_overlap]
        return kept


def area(boxes: Array) -> Array:
    height, width = (np.maximum(boxes[..., axis + 2] - boxes[..., axis], 0) for axis in (0, 1))
    return np.asarray(height * width)


def shared_area(a: Array, b: Array) -> Array:
    return area(np.concatenate([np.maximum(a, b)[..., :2], np.minimum(a, b)[..., 2:]], axis=-1))


def overlap(a: Array, b: Array) -> Array:
    """Intersection over union."""
    shared = shared_area(a, b)
    return np.asarray(shared / np.maximum(area(a) + area(b) - shared, 1e-300))


def overlap_bounds(least: Array, most: Array, box: int) -> tuple[Array, Array]:
    """The least and the greatest overlap of one box with each, where all corners lie within these bounds."""
    inner = np.concatenate([most[:, :2], least[:, 2:]], axis=1)
    outer = np.concatenate([least[:, :2], most[:, 2:]], axis=1)

    def ratio(shared: Array, whole: Array) -> Array:
        common = shared_area(shared[box], shared)
        return np.asarray(common / np.maximum(area(whole[box]) + area(whole) - common, 1e-300))

    return ratio(inner, outer), ratio(outer, inner)
