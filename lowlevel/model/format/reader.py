"""Turns a verified flatbuffer into its contents, refusing indices and sizes that make no sense."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ...errors import ModelError
from ..contents import Contents, Signature
from ..graph import NARROW_BITS, NUMERIC_TYPES, Array, Blocks, Graph, Op, Quantization, Value
from ..schema import NAMED_OPTIONS, OTHER_FIELDS, enum_names, schema, snake_case
from .verify import FileBytes, verify

MAX_MODEL_BYTES = 16 << 30  # beyond 2 GiB, the weights stand behind the flatbuffer
MAX_TENSOR_BYTES = 1 << 30
MAX_RANK = 8


def read(data: FileBytes, external: Mapping[bytes, FileBytes] | None = None) -> Contents:
    """The weights are views of `data`, or of the `external` group of buffers that has their name."""
    verify(data)
    root = _unpack(data)
    if external is not None:
        _bring_in(root, external)
    graphs = tuple(_graph(root, subgraph) for subgraph in root.subgraphs)
    buffers = root.buffers or ()

    def content(index: int) -> bytes:
        return _bytes(buffers[index].data) if 0 <= index < len(buffers) else b""

    return Contents(
        graphs,
        {_text(stored.signatureKey): _signature(stored, graphs) for stored in root.signatureDefs or ()},
        tuple((_text(entry.name), content(entry.buffer)) for entry in root.metadata or ()),
        root.description,
        any(buffer.offset > 1 for buffer in buffers),
        tuple(map(content, _integers(root.metadataBuffer))),
        _set_fields(root),
    )


def _signature(stored: Any, graphs: tuple[Graph, ...]) -> Signature:
    inputs, outputs = (
        {_text(entry.name): entry.tensorIndex for entry in entries or ()}
        for entries in (stored.inputs, stored.outputs)
    )
    if stored.subgraphIndex >= len(graphs) or any(
        index >= len(graphs[stored.subgraphIndex].values) for index in (*inputs.values(), *outputs.values())
    ):
        raise ModelError("the model is damaged: a signature points outside it")
    return Signature(stored.subgraphIndex, inputs, outputs)


def _unpack(data: FileBytes) -> Any:
    """The schema's ModelT, with the buffers and options stored behind the flatbuffer brought inside it."""
    try:
        root = schema().ModelT.InitFromPackedBuf(data)
    except (struct.error, ValueError, TypeError, IndexError, OverflowError, AssertionError) as error:
        raise ModelError(f"the model is cut short or damaged: {error}") from None

    def outside(offset: int, size: int) -> Array:
        if offset + size > len(data):
            raise ModelError(f"the model is cut short: its weights end past its {len(data):,} bytes")
        return np.frombuffer(data, np.uint8, size, offset)

    for buffer in root.buffers or ():
        if buffer.offset > 1:  # 0 and 1 are the converter's placeholders
            buffer.data = outside(buffer.offset, buffer.size)
    for operator in (operator for graph in root.subgraphs or () for operator in graph.operators or ()):
        if (offset := getattr(operator, "largeCustomOptionsOffset", 0)) > 1:
            operator.customOptions = outside(offset, operator.largeCustomOptionsSize)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
    if root.version != 3:
        raise ModelError(f"the model has schema version {root.version}; TFLite reads only version 3")
    if not root.subgraphs:
        raise ModelError("the model has no graph")
    return root


def _bring_in(root: Any, groups: Mapping[bytes, FileBytes]) -> None:
    """Makes an ordinary buffer of each external one."""
    root.buffers, names = root.buffers or [schema().BufferT()], root.externalBufferGroups or ()
    stored = {buffer.id: buffer for buffer in root.externalBuffers or ()}
    for tensor in (tensor for graph in root.subgraphs for tensor in graph.tensors or ()):
        if not tensor.externalBuffer:
            continue
        place, whose = stored.get(tensor.externalBuffer), f"the weights of tensor {_text(tensor.name)!r}"
        if place is None or place.group >= len(names):
            raise ModelError(f"the model is damaged: {whose} are in no external buffer")
        if (group := groups.get(name := names[place.group].name)) is None:
            raise ModelError(f"{whose} are in {_text(name)!r}, which isn't in the bundle")
        if not place.length or place.offset + place.length > len(group):
            raise ModelError(f"the model is damaged: {whose} lie outside {_text(name)!r}")
        tensor.buffer, tensor.externalBuffer = len(root.buffers), 0
        root.buffers.append(schema().BufferT(np.frombuffer(group, np.uint8, place.length, place.offset)))
    root.externalBufferGroups = root.externalBuffers = None


def _text(raw: bytes | str | None) -> str:
    return raw.decode(errors="replace") if isinstance(raw, bytes) else raw or ""


def _graph(root: Any, subgraph: Any) -> Graph:
    tensors = subgraph.tensors or ()
    plain = [_value(root, tensor, index) for index, tensor in enumerate(tensors)]
    values = tuple(_with_blocks(value, tensor, plain) for value, tensor in zip(plain, tensors, strict=True))

    def indices(raw: Any, owner: str, lowest: int = 0) -> tuple[int, ...]:
        found = _integers(raw)
        if wrong := [index for index in found if not lowest <= index < len(values)]:
            raise ModelError(f"the model is damaged: {owner} uses tensor {wrong[0]} of {len(values)}")
        return found

    ops = []
    for index, operator in enumerate(subgraph.operators or ()):
        if operator.opcodeIndex >= len(root.operatorCodes or ()):
            raise ModelError(f"the model is damaged: op {index} has no operator code")
        code, owner = root.operatorCodes[operator.opcodeIndex], f"op {index}"
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        name = enum_names("BuiltinOperator").get(number, f"BUILTIN_{number}")
        custom = _bytes(operator.customOptions) if name == "CUSTOM" else None
        table = operator.builtinOptions or operator.builtinOptions2
        ops.append(
            Op(
                _text(code.customCode) if name == "CUSTOM" else name,
                indices(operator.inputs, owner, lowest=-1),
                indices(operator.outputs, owner),
                _options(table) if table else {},
                type(table).__name__[:-1] if table else "",
                custom,
                code.version,
                indices(operator.intermediates, owner),
                _set_fields(operator),
            )
        )
    return Graph(
        values,
        tuple(ops),
        indices(subgraph.inputs, "an input"),
        indices(subgraph.outputs, "an output"),
        subgraph.name or b"",
        _set_fields(subgraph),
    )


def check_size(value: Value) -> None:
    if len(value.shape) > MAX_RANK or min(value.shape, default=0) < 0:
        raise ModelError(
            f"tensor {value.name!r} has the impossible shape {list(value.shape[: MAX_RANK + 1])}"
        )
    if value.nbytes > MAX_TENSOR_BYTES:
        raise ModelError(
            f"tensor {value.name!r} {list(value.shape)} takes {value.nbytes:,} bytes; the limit is 1 GiB"
        )


def _integers(raw: Any) -> tuple[int, ...]:
    return () if raw is None else tuple(np.asarray(raw).tolist())


def _bytes(raw: Any) -> bytes:
    return b"" if raw is None else np.asarray(raw, np.uint8).tobytes()


def _set_fields(table: Any) -> dict[str, Any]:
    kind: type = type(table)
    unset = _defaults(kind)
    fields = {name: getattr(table, name) for name in OTHER_FIELDS.get(kind.__name__, ()) if name in unset}
    return {
        name: held for name, held in fields.items() if isinstance(held, np.ndarray) or held != unset[name]
    }


@cache
def _defaults(table: type) -> dict[str, Any]:
    return getattr(table(), "__dict__", {})


def _with_blocks(value: Value, tensor: Any, values: list[Value]) -> Value:
    """The schema names a block's scales by their index, which a cut would leave behind."""
    details = getattr(tensor.quantization, "details", None)
    if not hasattr(details, "scales"):
        return value
    assert details is not None
    if not (0 <= details.scales < len(values) and details.zeroPoints < len(values)):
        raise ModelError(f"the model is damaged: the scales of tensor {value.name!r} are missing")
    blocks = Blocks(
        values[details.scales],
        values[details.zeroPoints] if details.zeroPoints >= 0 else None,
        details.blockSize,
        _integers(getattr(details, "blockShape", None)),
        _integers(details.quantizedDimensions) if hasattr(details, "quantizedDimensions") else None,
    )
    others = {name: held for name, held in value.other_fields.items() if not name.startswith("details")}
    return replace(value, blocks=blocks, other_fields=others)


def _options(table: Any) -> dict[str, Any]:
    options = {}
    for attribute, value in vars(table).items():
        key = snake_case(attribute)
        if isinstance(value, np.ndarray):
            value = value.tolist()
        elif key in NAMED_OPTIONS and isinstance(value, int):
            value = enum_names(NAMED_OPTIONS[key]).get(value, value)
        options[key] = value
    return options


def _value(root: Any, tensor: Any, index: int) -> Value:
    name = _text(tensor.name) or f"tensor{index}"
    if tensor.type not in enum_names("TensorType"):
        raise ModelError(
            f"tensor {name!r} has the unknown type {tensor.type}: the model is damaged or too new"
        )
    if tensor.buffer >= max(len(root.buffers or ()), 1):
        raise ModelError(f"the model is damaged: tensor {name!r} uses a buffer that it doesn't have")
    shape = _integers(tensor.shape)
    value = Value(
        name,
        shape,
        enum_names("TensorType")[tensor.type].lower(),
        quantization=_quantization(tensor.quantization, name, shape),
        dynamic_axes=tuple(i for i, n in enumerate(_integers(tensor.shapeSignature)[: len(shape)]) if n < 0),
        variable=tensor.isVariable,
        sparsity=tensor.sparsity,
        stored_name=None if name.encode() == tensor.name else tensor.name or b"",
        has_rank=tensor.hasRank,
        other_fields=_set_fields(tensor) | _set_fields(tensor.quantization),
    )
    check_size(value)
    raw = root.buffers[tensor.buffer].data if tensor.buffer else None
    return value if raw is None or not len(raw) else replace(value, data=_data(value, raw))


def _data(value: Value, raw: Array) -> Array:
    numeric = value.dtype in NUMERIC_TYPES
    if not numeric and (value.dtype not in NARROW_BITS or value.sparsity is not None):
        return raw
    if value.sparsity is not None:
        return np.frombuffer(raw, value.dtype, len(raw) // np.dtype(value.dtype).itemsize)
    if len(raw) < value.nbytes:
        raise ModelError(
            f"the model is damaged: tensor {value.name!r} needs {value.nbytes:,} bytes and has {len(raw):,}"
        )
    return np.frombuffer(raw, value.dtype, value.size).reshape(value.shape) if numeric else raw


def _quantization(stored: Any, name: str, shape: tuple[int, ...]) -> Quantization | None:
    if stored is None or stored.scale is None or not len(stored.scale):
        return None
    scale, zero_point = tuple(np.asarray(stored.scale).tolist()), _integers(stored.zeroPoint) or (0,)
    axis = stored.quantizedDimension
    channels = shape[min(axis, len(shape) - 1)] if shape and axis >= 0 else 1
    if len(scale) not in (1, channels) or len(zero_point) not in (1, len(scale)):
        raise ModelError(f"the model is damaged: the quantization of tensor {name!r} doesn't fit its shape")
    return Quantization(scale, zero_point * (len(scale) // len(zero_point)), axis)
