"""The lowest version of an op that covers its types and options, by the rules of TFLite's op_version.cc.

A runtime loads no op of a version that it doesn't know, and a delegate takes none above its own limit.
"""

from __future__ import annotations

from collections.abc import Callable

from .ops import Site


def _each(names: str, **versions: int) -> dict[str, dict[str, int]]:
    return dict.fromkeys(names.split(), versions)


# By the type of the data. Any other type needs version 1.
_BY_TYPE = {
    **_each("SPACE_TO_DEPTH DEPTH_TO_SPACE SUM LOG_SOFTMAX GREATER LESS_EQUAL SQUARED_DIFFERENCE", int8=2),
    **_each("SPLIT_V L2_NORMALIZATION SELECT SUB", int8=2),
    **_each("MAX_POOL_2D AVERAGE_POOL_2D TANH LOGISTIC MEAN MIRROR_PAD REDUCE_MAX", int8=2, int16=3),
    **_each("REDUCE_MIN RELU6 RSQRT SOFTMAX LESS GREATER_EQUAL TOPK_V2 BATCH_MATMUL PACK", int8=2, int16=3),
    **_each("CONCATENATION", int8=2, int16=3, uint32=4, float16=6),
    **_each("MAXIMUM MINIMUM NOT_EQUAL SLICE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", int8=2, int16=4),
    **_each("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", int8=2, int16=4),
    **_each("EXP LOG SQRT REDUCE_PROD", int8=2, int16=2),
    **_each("PAD PADV2", int8=2, int16=3, bool=5),
    **_each("ARG_MAX ARG_MIN STRIDED_SLICE", int8=2, bool=3),
    **_each("RELU", int8=2, uint8=2, int16=3),
    **_each("GELU", int8=2, uint8=2, float16=3),
    **_each("ABS", int8=2, uint8=2, int16=3, int32=5),
    **_each("ADD", int8=2, int16=3, int64=4, float16=6),
    **_each("MUL", int8=2, int16=4, int64=5, complex64=6, uint32=7, float16=8),
    **_each("EQUAL", int8=2, int16=5),
    **_each("LEAKY_RELU", int16=2),
    **_each("SIGN", int32=2),
    **_each("TILE", int8=3),
    **_each("REVERSE_V2", bool=2, int8=3),
    **_each("FLOOR_DIV", float32=2, int8=3, int16=3),
    **_each("FLOOR_MOD", int8=2, int16=2),
    **_each("TRANSPOSE", int8=2, bool=3, int16=5, float16=9),
    **_each("SPLIT", int8=2, int32=3, int16=4),
    **_each("UNPACK", int8=2, uint8=2, bool=3, int16=4, float16=5),
    **_each("GATHER", int8=2, bool=3, int16=4, int4=7),
    **_each("GATHER_ND", int16=3, bool=5),
    **_each("BROADCAST_TO", int8=3, int16=3),
    **_each("DEQUANTIZE", int8=2, int16=3, float16=3, int4=6, int2=7, uint4=8),
    **_each("CONV_2D", int8=3, int16=4),
    **_each("DEPTHWISE_CONV_2D", int8=3, int16=5),
    **_each("FULLY_CONNECTED", int8=4, int16=7),
}
_CASTS = {"uint32": 2, "int8": 3, "uint16": 4, "float64": 5, "float16": 5, "bfloat16": 7}


def lowest_version(site: Site) -> int:
    name = site.op.name
    by_type = _BY_TYPE[name].get(site.data.dtype, 1) if name in _BY_TYPE else 1
    needs = _BY_USE[name](site) if name in _BY_USE else {}
    return max([by_type, *(version for version, needed in needs.items() if needed)])


def _is_hybrid(site: Site) -> bool:
    return site.data.dtype == "float32" and site.operand(1).dtype == "int8"


def _per_channel(site: Site, position: int = 1) -> bool:
    grid = site.operand(position).quantization
    return grid is not None and len(grid.scale) > 1


def _convolution(site: Site) -> dict[int, object]:
    return {
        2: _is_hybrid(site),
        5: _is_hybrid(site) and _per_channel(site),
        6: site.data.shape[-1] != site.shape(1)[-1],
        7: site.operand(1).dtype == "int4",
    }


def _depthwise(site: Site) -> dict[int, object]:
    return {
        2: max(site.window.dilation) > 1,
        4: _is_hybrid(site),
        6: _is_hybrid(site) and _per_channel(site),
        7: site.operand(1).dtype == "int4",
    }


def _fully_connected(site: Site) -> dict[int, object]:
    weights = site.operand(1)
    return {
        3: _is_hybrid(site),
        5: site.option("keep_num_dims"),
        6: len(site.op.inputs) == 2,
        8: weights.sparsity is not None,
        9: _is_hybrid(site) and site.option("asymmetric_quantize_inputs"),
        10: weights.dtype == "int4" and site.data.dtype == "int8",
        12: _is_hybrid(site) and _per_channel(site),
        13: weights.dtype == "int4" and site.data.dtype == "int16",
        14: weights.dtype == "int2",
    }


def _transposed_convolution(site: Site) -> dict[int, object]:
    return {2: site.operand(1).dtype == "int8", 3: site.given(3), 4: site.op.activation != "NONE"}


def _broadcasts_past_rank_4(site: Site) -> bool:
    return site.output.rank > 4 and site.shape(0) != site.shape(1)


def _masks(site: Site) -> dict[int, object]:
    inserts = site.option("ellipsis_mask") or site.option("new_axis_mask")
    return {4: site.data.rank > 4, 6: inserts, 8: site.option("offset")}


def _cast(site: Site) -> dict[int, object]:
    return {_CASTS.get(value.dtype, 1): True for value in (site.data, site.output)}


# Each version, and whether this use of the op needs it.
_BY_USE: dict[str, Callable[[Site], dict[int, object]]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transposed_convolution,
    "STRIDED_SLICE": _masks,
    "CAST": _cast,
    "BROADCAST_TO": lambda site: {2: True},
    "BATCH_MATMUL": lambda site: {4: _is_hybrid(site) and site.option("asymmetric_quantize_inputs")},
    "GATHER": lambda site: {5: site.option("batch_dims"), 6: site.operand(1).dtype == "int16"},
    "EMBEDDING_LOOKUP": lambda site: {4: site.operand(1).dtype == "int4" or _per_channel(site)},
    "DEQUANTIZE": lambda site: {5: _per_channel(site, 0)},
    "QUANTIZE": lambda site: {2: site.output.dtype == "int16"},
    "TRANSPOSE": lambda site: {4: site.data.rank > 4, 6: site.data.rank > 5, 8: site.data.rank > 6},
    "SLICE": lambda site: {5: site.data.rank > 4},
    "SELECT": lambda site: {3: site.output.rank > 4},
    "PAD": lambda site: {4: site.data.rank > 4},
    "PADV2": lambda site: {4: site.data.rank > 4},
    "DIV": lambda site: {2: _broadcasts_past_rank_4(site)},
    "SUB": lambda site: {3: _broadcasts_past_rank_4(site), 4: site.data.dtype == "int64"},
    "MAXIMUM": lambda site: {3: _broadcasts_past_rank_4(site)},
    "MINIMUM": lambda site: {3: _broadcasts_past_rank_4(site)},
    "RESIZE_BILINEAR": lambda site: {3: site.option("half_pixel_centers")},
    "RESIZE_NEAREST_NEIGHBOR": lambda site: {
        3: site.option("half_pixel_centers") or site.option("align_corners")
    },
}
