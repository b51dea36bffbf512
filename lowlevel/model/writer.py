"""Serializes graphs as TFLite flatbuffers."""

from __future__ import annotations

from typing import Any

import flatbuffers
import numpy as np

from ..errors import UsageError
from .graph import Graph, Op, Value
from .schema import NAMED_OPTIONS, OTHER_QUANTIZATION_FIELDS, enum_values, schema, snake_case

_LAST_BYTE_OPCODE = 127  # the older opcode field is one signed byte


class _AlignedBuffer:
    """Packs like the schema's BufferT, but honours its `force_align`, which SIMD kernels rely on."""

    def __init__(self, data: Any) -> None:
        self.data = b"" if data is None else np.asarray(data).tobytes()

    def Pack(self, builder: Any) -> Any:
        api, vector = schema(), None
        if self.data:
            builder.Prep(16, len(self.data))
            vector = builder.CreateByteVector(self.data)
        api.BufferStart(builder)
        if vector is not None:
            api.BufferAddData(builder, vector)
        return api.BufferEnd(builder)


def pack(root: Any) -> bytes:
    """The file for a ModelT, whose buffers this replaces."""
    root.buffers = [_AlignedBuffer(buffer.data) for buffer in root.buffers or ()]
    builder = flatbuffers.Builder(sum(len(buffer.data) for buffer in root.buffers) + 4096)
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def to_schema(*graphs: Graph) -> Any:
    """A ModelT with these subgraphs. The first is the main one."""
    api = schema()
    root = api.ModelT()
    root.version, root.description, root.subgraphs = 3, "liteprobe", []
    root.buffers = [api.BufferT()]  # buffer 0 stands for "no data"
    codes: dict[tuple[str, bool, int], int] = {}
    shared: dict[object, int] = {}
    for number, graph in enumerate(graphs):
        subgraph = api.SubGraphT()
        subgraph.name = f"subgraph{number}" if number else "main"
        subgraph.tensors = _tensors(graph, root.buffers, shared)
        subgraph.operators = [
            _operator(op, codes.setdefault((op.name, op.custom is not None, op.version), len(codes)))
            for op in graph.ops
        ]
        subgraph.inputs, subgraph.outputs = list(graph.inputs), list(graph.outputs)
        root.subgraphs.append(subgraph)
    root.operatorCodes = [_opcode(*key) for key in codes]
    return root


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
    tensor.name, tensor.shape, tensor.hasRank = value.name, list(value.shape), True
    tensor.type = enum_values("TensorType")[value.dtype.upper()]
    tensor.isVariable, tensor.sparsity = value.variable, value.sparsity
    if value.dynamic_axes:
        tensor.shapeSignature = [-1 if i in value.dynamic_axes else n for i, n in enumerate(value.shape)]
    if value.data is not None:
        # Tied weights are views of one buffer, and stay so.
        memory = value.data.ctypes.data, value.data.nbytes
        tensor.buffer = shared.setdefault(memory if value.data.flags.c_contiguous else value, len(buffers))
        if tensor.buffer == len(buffers):
            buffers.append(api.BufferT())
            buffers[-1].data = value.data
    stored = api.QuantizationParametersT()
    for name, held in value.other_fields.items():
        setattr(stored if name in OTHER_QUANTIZATION_FIELDS else tensor, name, held)
    if (
        value.quantization
        or value.blocks
        or not value.other_fields.keys().isdisjoint(OTHER_QUANTIZATION_FIELDS)
    ):
        tensor.quantization = stored
    if value.quantization is not None:
        stored.scale, stored.zeroPoint = list(value.quantization.scale), list(value.quantization.zero_point)
        stored.quantizedDimension = value.quantization.axis
    return tensor


def _operator(op: Op, opcode: int) -> Any:
    api = schema()
    operator = api.OperatorT()
    operator.opcodeIndex, operator.inputs, operator.outputs = opcode, list(op.inputs), list(op.outputs)
    operator.intermediates = list(op.intermediates) or None
    operator.customOptions = np.frombuffer(op.custom, np.uint8) if op.custom else None
    for name, held in op.other_fields.items():
        setattr(operator, name, held)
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
