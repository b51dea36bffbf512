"""What a model says of the data that an input takes, in its metadata or by quantizing it."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...bindings.wheels import generated_schema
from ...lowlevel.model import Model, Value


@dataclass(frozen=True)
class Stated:
    """Empty where the model doesn't say."""

    mean: tuple[float, ...] = ()  # for pixels in [0, 255]
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    tracks: int = 0  # of sound
    quantized_range: tuple[float, float] | None = None  # of the QUANTIZE that a float input goes through

    @property
    def range(self) -> tuple[float, float] | None:
        if self.quantized_range is not None or not self.mean:
            return self.quantized_range
        black, white = (np.subtract(level, self.mean) / self.std for level in (0, 255))
        return float(black.min()), float(white.max())


def stated(model: Model, position: int) -> Stated:
    try:
        described = _described(model, position)
    except (struct.error, IndexError, TypeError, ValueError):
        described = {}  # damaged metadata doesn't keep a model from running
    return Stated(**described, quantized_range=_quantized_range(model, position))


def real_range(value: Value) -> tuple[float, float]:
    """The least and the greatest number that a quantized tensor can hold."""
    grid, limits = value.quantization, np.iinfo(value.dtype)
    assert grid is not None
    scale, zero = grid.scale[0], grid.zero_point[0]
    return scale * (limits.min - zero), scale * (limits.max - zero)


def _quantized_range(model: Model, position: int) -> tuple[float, float] | None:
    """None if any op computes with the floats themselves."""
    graph, ranges = model.graph, []
    pending = [graph.inputs[position]] if model.inputs[position].dtype.startswith("float") else []
    while pending:
        for op in (graph.ops[index] for index in graph.consumers.get(pending.pop(), ())):
            if op.name in ("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "PAD"):
                pending += op.outputs
            elif op.name == "QUANTIZE" and _has_one_scale(result := graph.values[op.outputs[0]]):
                ranges.append(real_range(result))
            elif op.name != "SHAPE":
                return None
    if not ranges:
        return None
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    # An input that was never calibrated has a scale near 0, and says nothing of the data.
    return (low, high) if 1e-6 < high - low < float(np.finfo(model.inputs[position].dtype).max) / 2 else None


def _has_one_scale(value: Value) -> bool:
    grid = value.quantization
    return grid is not None and len(grid.scale) == 1 and value.dtype in ("int8", "uint8", "int16")


def _described(model: Model, position: int) -> dict[str, Any]:
    if not (buffer := model.metadata.get("TFLITE_METADATA")):
        return {}
    tables = generated_schema("mediapipe", "tasks/metadata/metadata_schema_py_generated.py")
    root = tables.ModelMetadata.GetRootAs(buffer)
    if root.SubgraphMetadataLength() != 1:  # else it is unknown which of them is the selected signature's
        return {}
    if (subgraph := root.SubgraphMetadata(0)).InputTensorMetadataLength() != len(model.inputs):
        return {}
    tensor, found = subgraph.InputTensorMetadata(position), dict[str, Any]()
    for unit in map(tensor.ProcessUnits, range(tensor.ProcessUnitsLength())):
        if unit.OptionsType() == tables.ProcessUnitOptions.NormalizationOptions:
            options = _member(tables.NormalizationOptions, unit.Options())
            mean = tuple(map(options.Mean, range(options.MeanLength())))
            std = tuple(map(options.Std, range(options.StdLength())))
            fits = {len(mean), len(std)} <= {1, 3} and all(map(math.isfinite, mean + std))
            if fits and min(std) > 0 and len(model.inputs[position].shape) in (3, 4):
                found |= {"mean": mean, "std": std}
    content = tensor.Content()
    if content and content.ContentPropertiesType() == tables.ContentProperties.AudioProperties:
        audio = _member(tables.AudioProperties, content.ContentProperties())
        return {"sample_rate": audio.SampleRate(), "tracks": audio.Channels()}
    return found


def _member(kind: Any, table: Any) -> Any:
    """Of a union."""
    if table is None:
        raise ValueError("a union has no member")
    member = kind()
    member.Init(table.Bytes, table.Pos)
    return member
