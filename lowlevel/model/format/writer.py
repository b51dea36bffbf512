"""Serializes a model's contents as a TFLite file."""

from __future__ import annotations

import struct
from typing import Any

import flatbuffers
import numpy as np

from ...errors import UsageError
from ..contents import Contents, Signature
from ..graph import Array, Graph, Op, Value
from ..schema import NAMED_OPTIONS, OTHER_FIELDS, enum_values, schema, snake_case

_OF_QUANTIZATION = OTHER_FIELDS["QuantizationParametersT"]
_LAST_BYTE_OPCODE = 127  # the older opcode field is one signed byte
_ALIGNMENT = 16  # the schema's `force_align`, which SIMD kernels rely on
_MOST_INSIDE = (2 << 30) - (64 << 20)  # a flatbuffer's offsets reach 2 GiB, and the graphs need some of that
_LEFT_IN_PLACE_FROM = 1 << 20  # bytes of one buffer
SHARED_FROM = 4 << 10  # the same, in a model that only shares another one's weights
_OFFSET = struct.Struct("<I")


class _Buffer:
    """Packs like the schema's BufferT, which doesn't align its data. With an `offset`, the data stays out."""

    def __init__(self, data: Array | bytes = b"") -> None:
        numbers = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.ascontiguousarray(data)
        self.data, self.offset = numbers.reshape(-1).view(np.uint8), 0
        self.follows = False  # whether its data comes after the tables
        self.field = 0  # for a vector that follows the rest: how far before their end its offset is

    def Pack(self, builder: Any) -> Any:
        api, vector = schema(), None
        if len(self.data) and not self.offset:
            inside = self.data[:0] if self.follows else self.data
            builder.Prep(_ALIGNMENT, len(inside))
            vector = builder.CreateNumpyVector(inside)
        api.BufferStart(builder)
        if vector is not None:
            api.BufferAddData(builder, vector)
            self.field = builder.Offset() if self.follows else 0
        if self.offset:
            api.BufferAddOffset(builder, self.offset)
            api.BufferAddSize(builder, len(self.data))
        return api.BufferEnd(builder)


def write(contents: Contents, apart_from: int | None = None) -> list[memoryview]:
    """The file in parts. Weights of so many bytes, or else large ones, are parts of their own, not copies."""
    root = _root(contents)
    weights = [buffer for buffer in root.buffers if len(buffer.data)]
    _add_metadata(root, contents)  # TFLite reads it only from inside the flatbuffer
    for buffer in root.buffers:
        buffer.follows = len(buffer.data) >= (apart_from or _LEFT_IN_PLACE_FROM)
    if not contents.weights_outside and sum(len(buffer.data) for buffer in weights) <= _MOST_INSIDE:
        return _packed(root)
    for buffer in weights:
        buffer.offset = 1  # the flatbuffer's length doesn't depend on the number
    end, behind = sum(map(len, _packed(root))), []
    for buffer in weights:
        padding = -end % _ALIGNMENT
        behind += [memoryview(bytes(padding)), buffer.data.data]
        buffer.offset = end + padding
        end = buffer.offset + len(buffer.data)
    return [*_packed(root), *behind]


def _packed(root: Any) -> list[memoryview]:
    """A vector may stand anywhere after the field that points to it, so the large ones come last."""
    builder = flatbuffers.Builder(4096)
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    tables = memoryview(builder.Bytes)[builder.Head() :]
    parts, end = [tables], len(tables)
    for buffer in root.buffers:
        if buffer.field:
            padding, field = -(end + _OFFSET.size) % _ALIGNMENT, len(tables) - buffer.field
            _OFFSET.pack_into(tables, field, end + padding - field)
            parts += [memoryview(bytes(padding) + _OFFSET.pack(len(buffer.data))), buffer.data.data]
            end += padding + _OFFSET.size + len(buffer.data)
    return parts


def _root(contents: Contents) -> Any:
    api = schema()
    root = api.ModelT()
    root.version, root.description, root.subgraphs = 3, contents.description, []
    root.buffers = [_Buffer()]  # buffer 0 stands for "no data"
    codes: dict[tuple[str, bool, int], int] = {}
    shared: dict[object, int] = {}
    for number, graph in enumerate(contents.graphs):
        subgraph = api.SubGraphT()
        usual = f"subgraph{number}" if number else "main"
        subgraph.name = usual if graph.name is None else graph.name or None
        subgraph.tensors = _tensors(graph, root.buffers, shared)
        subgraph.operators = [
            _operator(op, codes.setdefault((op.name, op.custom is not None, op.version), len(codes)))
            for op in graph.ops
        ]
        subgraph.inputs, subgraph.outputs = list(graph.inputs), list(graph.outputs)
        vars(subgraph).update(graph.other_fields)
        root.subgraphs.append(subgraph)
    root.operatorCodes = [_opcode(*key) for key in codes]
    root.signatureDefs = [_signature(*item) for item in contents.signatures.items()] or None
    vars(root).update(contents.other_fields)
    return root


def _add_metadata(root: Any, contents: Contents) -> None:
    def buffer_of(content: bytes) -> int:
        root.buffers.append(_Buffer(content))
        return len(root.buffers) - 1

    root.metadata = [schema().MetadataT(name, buffer_of(data)) for name, data in contents.metadata] or None
    root.metadataBuffer = list(map(buffer_of, contents.nameless_metadata)) or None


def _signature(key: str, signature: Signature) -> Any:
    api = schema()
    inputs, outputs = (
        [api.TensorMapT(name, index) for name, index in side.items()]
        for side in (signature.inputs, signature.outputs)
    )
    return api.SignatureDefT(inputs, outputs, key, signature.subgraph)


def _tensors(graph: Graph, buffers: list[Any], shared: dict[object, int]) -> list[Any]:
    """The graph's values, and then the block scales that it doesn't hold itself."""
    values = list(graph.values)
    numbers = {value: number for number, value in enumerate(values)}

    def number_of(value: Value | None) -> int:
        if value is not None and value not in numbers:
            numbers[value] = len(values)
            values.append(value)
        return -1 if value is None else numbers[value]

    tensors = []
    for value in values:  # grows as scales are found
        tensors.append(_tensor(value, buffers, shared))
        if (blocks := value.blocks) is not None:
            kind = "BlockwiseQuantization" if blocks.axes is None else "MultiAxisQuantization"
            stored = tensors[-1].quantization
            stored.detailsType = enum_values("QuantizationDetails")[kind]
            details = stored.details = getattr(schema(), f"{kind}T")()
            details.scales, details.zeroPoints = number_of(blocks.scales), number_of(blocks.zero_points)
            details.blockSize, details.blockShape = blocks.size, list(blocks.shape) or None
            details.quantizedDimensions = list(blocks.axes or ())
    return tensors


def _tensor(value: Value, buffers: list[Any], shared: dict[object, int]) -> Any:
    api = schema()
    tensor = api.TensorT()
    tensor.name = value.name if value.stored_name is None else value.stored_name
    tensor.shape, tensor.hasRank = list(value.shape), value.has_rank
    tensor.type = enum_values("TensorType")[value.dtype.upper()]
    tensor.isVariable, tensor.sparsity = value.variable, value.sparsity
    if value.dynamic_axes:
        tensor.shapeSignature = [-1 if i in value.dynamic_axes else n for i, n in enumerate(value.shape)]
    if value.data is not None:
        # Tied weights are views of one buffer, and stay so.
        memory = value.data.ctypes.data, value.data.nbytes
        tensor.buffer = shared.setdefault(memory if value.data.flags.c_contiguous else value, len(buffers))
        if tensor.buffer == len(buffers):
            buffers.append(_Buffer(value.data))
    stored = api.QuantizationParametersT()
    for name, held in value.other_fields.items():
        setattr(stored if name in _OF_QUANTIZATION else tensor, name, held)
    if value.quantization or value.blocks or not value.other_fields.keys().isdisjoint(_OF_QUANTIZATION):
        tensor.quantization = stored
    if value.quantization is not None:
        # As arrays, since the schema's code packs a list one number at a time.
        stored.scale = np.array(value.quantization.scale, "<f4")
        stored.zeroPoint = np.array(value.quantization.zero_point, "<i8")
        stored.quantizedDimension = value.quantization.axis
    return tensor


def _operator(op: Op, opcode: int) -> Any:
    api = schema()
    operator = api.OperatorT()
    operator.opcodeIndex, operator.inputs, operator.outputs = opcode, list(op.inputs), list(op.outputs)
    operator.intermediates = list(op.intermediates) or None
    operator.customOptions = np.frombuffer(op.custom, np.uint8) if op.custom else None
    vars(operator).update(op.other_fields)
    if op.options_table:
        table = getattr(api, f"{op.options_table}T")()
        attributes = {snake_case(attribute): attribute for attribute in vars(table)}
        for key, value in op.options.items():
            if key not in attributes:
                raise UsageError(f"{op.name} has no option {key!r}; it has {', '.join(attributes)}")
            named = key in NAMED_OPTIONS and isinstance(value, str)
            setattr(table, attributes[key], enum_values(NAMED_OPTIONS[key])[value] if named else value)
        if kind := enum_values("BuiltinOptions").get(op.options_table):
            operator.builtinOptionsType, operator.builtinOptions = kind, table
        else:
            operator.builtinOptions2Type = enum_values("BuiltinOptions2")[op.options_table]
            operator.builtinOptions2 = table
    return operator


def _opcode(name: str, custom: bool, version: int) -> Any:
    code = schema().OperatorCodeT()
    if not custom and name not in enum_values("BuiltinOperator"):
        raise UsageError(f"{name} is no builtin op that the installed schema knows")
    code.builtinCode = enum_values("BuiltinOperator")["CUSTOM" if custom else name]
    code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_BYTE_OPCODE)
    code.customCode, code.version = name if custom else None, version
    return code
