"""What a model file holds, as plain, immutable data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .graph import Graph


@dataclass(frozen=True)
class Signature:
    """A named entry point. `inputs` and `outputs` give the tensor index behind each name."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Contents:
    """The first graph is the main one, and ops call the others by their position."""

    graphs: tuple[Graph, ...]
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    metadata: tuple[tuple[str, bytes], ...] = ()
    description: bytes | None = b"liteprobe"
    weights_outside: bool = False  # whether the buffers stand behind the flatbuffer
    nameless_metadata: tuple[bytes, ...] = ()  # the schema's metadata_buffer
    other_fields: Mapping[str, Any] = field(default_factory=dict)  # of the schema's ModelT, as in `Value`
