"""Ops that suppress overlapping boxes."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flatbuffers import flexbuffers

from ..parts import Op, Shape
from .base import Definition, OperandError, Role, Site, of_type

_Options = TypeVar("_Options", bound="DetectorOptions")


@dataclass(frozen=True)
class DetectorOptions:
    """Those of TFLite_Detection_PostProcess."""

    most: int
    most_per_class: int
    classes_per_box: int
    per_class: bool  # whether only boxes of one class suppress each other
    classes: int
    least_score: float
    most_overlap: float
    scales: tuple[float, ...]

    @classmethod
    def of(cls: type[_Options], op: Op) -> _Options:
        try:
            options = flexbuffers.Loads(op.custom)
            return cls(
                int(options["max_detections"]),
                int(options.get("detections_per_class", 100)),
                int(options["max_classes_per_detection"]),
                bool(options.get("use_regular_nms")),
                int(options["num_classes"]),
                float(np.float32(options["nms_score_threshold"])),
                float(options["nms_iou_threshold"]),
                tuple(float(options[f"{part}_scale"]) for part in "yxhw"),
            )
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, struct.error):
            raise OperandError("its options can't be read") from None  # flexbuffers has no verifier


def _detections(site: Site) -> list[Shape]:
    options, encodings, scores = DetectorOptions.of(site.op), site.shape(0, 3), site.shape(1, 3)
    anchors = site.shape(2, 2)
    fits = encodings[:2] == scores[:2] == (1, anchors[0]) and encodings[2] >= anchors[1] == 4
    site.require(fits and 0 < options.classes <= scores[2], "its boxes, scores and anchors don't go together")
    rows = options.most * options.classes_per_box
    return [(1, rows, 4), (1, rows), (1, rows), (1,)]


def _selected(site: Site) -> Shape:
    fits = site.shape(0, 2) == (*site.shape(1, 1), 4)
    site.require(
        fits and all(site.numbers(i, 1) for i in range(3, len(site.op.inputs))),
        "it needs a score for each box",
    )
    return (site.integers(2, 1)[0],)


# Boxes, scores, the most to select, the overlap that suppresses, and the score to exceed.
_SUPPRESSION = (Role.DATA, Role.DATA, Role.GEOMETRY, Role.GEOMETRY, Role.GEOMETRY)

DEFINITIONS = (
    Definition(
        "NON_MAX_SUPPRESSION_V4", _SUPPRESSION, lambda site: [_selected(site), ()], types=of_type("int32")
    ),
    Definition(
        "NON_MAX_SUPPRESSION_V5",
        (*_SUPPRESSION, Role.GEOMETRY),  # soft suppression's sigma
        lambda site: [_selected(site), _selected(site), ()],
        types=of_type("int32", "float32", "int32"),
    ),
    Definition(
        "TFLite_Detection_PostProcess", (Role.DATA,) * 3, _detections, types=of_type("float32"), custom=True
    ),
)
