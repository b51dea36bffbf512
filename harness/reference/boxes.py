"""TFLite_Detection_PostProcess: box decoding and greedy non-maximum suppression."""

from __future__ import annotations

import numpy as np

from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops.detection import DetectorOptions


class Detector(DetectorOptions):
    """Boxes are (top, left, bottom, right)."""

    def decode(self, centres: Array, sizes: Array, anchors: Array) -> Array:
        """Takes the encodings twice, so that bounds on the corners can be had from bounds on them."""
        centre = centres[0, :, :2] / self.scales[:2] * anchors[:, 2:] + anchors[:, :2]
        half = 0.5 * np.exp(sizes[0, :, 2:4] / self.scales[2:]) * anchors[:, 2:]
        return np.concatenate([centre - half, centre + half], axis=1)

    def foreground(self, scores: Array) -> Array:
        return scores[0, :, -self.classes :]

    def detect(self, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        """Boxes, classes, scores and their count, padded with zeros."""
        boxes, scores = self.decode(encodings, encodings, anchors), self.foreground(scores)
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
        while order.size and len(kept) < most:
            kept.append(int(order[0]))
            order = order[1:][overlap(boxes[order[0]], boxes[order[1:]]) <= self.most_overlap]
        return kept


def area(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1))


def shared_area(a: Array, b: Array) -> Array:
    return area(np.concatenate([np.maximum(a, b)[..., :2], np.minimum(a, b)[..., 2:]], axis=-1))


def overlap(a: Array, b: Array) -> Array:
    """Intersection over union."""
    shared = shared_area(a, b)
    return np.asarray(shared / np.maximum(area(a) + area(b) - shared, 1e-300))
