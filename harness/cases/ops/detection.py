"""Ops that suppress overlapping boxes. The operand gives the scores."""

from __future__ import annotations

import numpy as np
from flatbuffers import flexbuffers

from ....lowlevel.model.graph import Shape
from ..draft import Draft, Wire
from ..generator import generates
from ..number_types import FLOAT


def _candidates(d: Draft, rank: int) -> Shape:
    return (d.between(12, 40),)


@generates(
    "NON_MAX_SUPPRESSION_V4",
    "NON_MAX_SUPPRESSION_V5",
    types=(FLOAT,),
    ranks=(1,),
    shape=_candidates,
    span=(0, 1),
)
def non_max_suppression(d: Draft, op: str, x: Wire) -> Wire:
    sigma = [d.pick(0.0, 0.5)] if op.endswith("5") else []
    return d.op(
        op, d.operand((x.size, 4), (0, 1)), x, d.pick(5, 30), d.pick(0.2, 0.5), d.pick(0.0, 0.4), *sigma
    )


@generates("TFLite_Detection_PostProcess", types=(FLOAT,), ranks=(1,), shape=_candidates, span=(0, 1))
def detection(d: Draft, op: str, x: Wire) -> Wire:
    scores = d.op("RESHAPE", d.op("PACK", x, d.operand(x.shape, (0, 1)), values_count=2, axis=1), [1, -1, 2])
    anchors = np.hstack([d.numbers((x.size, 2), (0, 1)), d.numbers((x.size, 2), (0.1, 0.3))])
    options = {
        "max_detections": min(x.size, 4),
        "max_classes_per_detection": 1,
        "use_regular_nms": d.chance(),
        "nms_score_threshold": 0.0,
        "nms_iou_threshold": 0.4,
        "num_classes": 2,
        **dict(zip(("y_scale", "x_scale", "h_scale", "w_scale"), (10.0, 10.0, 5.0, 5.0), strict=True)),
    }
    encodings = d.operand((1, x.size, 4), (-1, 1))
    return d.op(op, encodings, scores, anchors, custom=bytes(flexbuffers.Dumps(options)))
