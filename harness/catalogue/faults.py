"""The faults that Google's delegates are known to have. docs/delegate-faults.md describes each.

Where several fit an op, the first is named.
"""

from __future__ import annotations

from ...lowlevel.model import ops
from ...lowlevel.model.constants import is_constant
from ...lowlevel.model.ops import Role, Trait
from ...lowlevel.model.ops.reductions import reduced_axes
from .suspects import KnownFault, Suspect, Symptom


def _read_and_returned(s: Suspect) -> bool:
    return any(index in s.graph.outputs and index in s.graph.consumers for index in s.op.outputs)


def _quantized_border(s: Suspect) -> bool:
    border = {*s.graph.inputs, *s.graph.outputs}.intersection((*s.op.inputs, *s.op.outputs))
    values = [s.graph.values[index] for index in border]
    return any(value.quantization and value.dtype in ("int8", "uint8") for value in values)


def _padding_lanes(s: Suspect) -> bool:
    channels = (1, *s.site.output.shape)[-1]
    return ops.has(s.op, Trait.UNDEFINED_AT_ZERO) and channels % 4 != 0 and s.feeds_a_sum()


def _uneven_stride(s: Suspect) -> bool:
    pairs = zip(s.site.data.shape[1:3], s.site.window.stride, strict=True)
    return s.site.option("padding") == "SAME" and any(extent % stride for extent, stride in pairs)


def _tiled_mean(s: Suspect, large: bool) -> bool:
    _, height, width, channels = s.site.shape(0, 4)
    tiled = reduced_axes(s.site) == (1, 2) and height % 8 == width % 8 == channels % 4 == 0
    return tiled and (max(height, width) > 64) == large


def _constant_stretched(s: Suspect) -> bool:
    """A constant that is neither one number, a vector of channels nor the size of the other operand."""
    for position in (0, 1):
        shape = s.shape(position)
        if s.is_constant(position) and shape != s.shape(1 - position) and max(shape[:-1], default=1) > 1:
            return True
    return False


def _broadcasts_at_run_time(s: Suspect) -> bool:
    return not s.is_constant(0) and not s.is_constant(1) and s.shape(0) != s.shape(1)


def _constant_batch(s: Suspect) -> bool:
    """A constant operand that varies along the result's first axis."""
    if not ops.has(s.op, Trait.ELEMENTWISE) or len(s.op.inputs) != 2:
        return False
    rank = len(s.site.output.shape)
    return any(s.is_constant(i) and 0 < len(s.shape(i)) == rank and s.shape(i)[0] > 1 for i in (0, 1))


def _computes_in(s: Suspect, dtype: str) -> bool:
    return s.site.data.dtype == dtype and (dtype == "int32" or s.site.data.quantization is not None)


def _int32_shader(s: Suspect) -> bool:
    elementwise = ops.has(s.op, Trait.ELEMENTWISE)
    return _computes_in(s, "int32") and elementwise and (s.op.activation != "NONE" or s.has_constant_data())


def _quantized_ranks_differ(s: Suspect) -> bool:
    if not ops.has(s.op, Trait.ELEMENTWISE) or len(s.op.inputs) != 2 or s.has_constant_data():
        return False
    quantized = s.site.data.dtype in ("int8", "uint8") and s.site.data.quantization is not None
    return quantized and len(s.shape(0)) != len(s.shape(1))


def _bool_constant(s: Suspect) -> bool:
    binary = ops.has(s.op, Trait.ELEMENTWISE) and len(s.op.inputs) == 2
    return binary and s.site.data.dtype == "bool" and s.has_constant_data()


def _compares_quantized(s: Suspect) -> bool:
    return ops.has(s.op, Trait.COMPARES) and s.site.data.quantization is not None


def _along_spare_lanes(s: Suspect) -> bool:
    """Whether operand 1 names the last axis, and that isn't a multiple of 4 long."""
    return s.shape()[-1] % 4 != 0 and not {-1, len(s.shape()) - 1}.isdisjoint(s.site.integers(1))


def _fewer_key_heads(s: Suspect) -> bool:
    name = s.site.option("name")
    attention = name in ("odml.scaled_dot_product_attention", b"odml.scaled_dot_product_attention")
    return attention and s.shape(1)[2:3] != s.shape(0)[2:3]


def _splits_batch(s: Suspect) -> bool:
    return s.site.output.shape[0] < s.site.data.shape[0]


def _strided_point(s: Suspect) -> bool:
    return s.has_quantized_weights() and s.site.window.size == (1, 1) and max(s.site.window.stride) > 1


def _bias_at_run_time(s: Suspect) -> bool:
    return any(not is_constant(s.graph, index) for index in s.site.having(Role.BIAS))


_GL, _WEBGPU, _BOTH = ("gl",), ("webgpu",), ("gl", "webgpu")
_LITERT = ("webgpu", "litert-gpu")  # two back ends of one accelerator
_ALL = (*_GL, *_LITERT)

KNOWN_FAULTS = (
    KnownFault(
        "quantized-border",
        ("litert-gpu",),
        (),
        "an int8 or uint8 input is never read, and such an output is never written",
        "DEQUANTIZE/int8-input",
        _quantized_border,
    ),
    KnownFault(
        "padding-lanes",
        _BOTH,
        (),
        "NaN in the padding lanes spreads through the next convolution or sum",
        "DIV/1x5x6x3-1x5x6x3-then-conv",
        _padding_lanes,
        Symptom.NAN,
    ),
    KnownFault(
        "transpose-conv-same",
        _ALL,
        ("TRANSPOSE_CONV",),
        "SAME padding is wrong where the stride doesn't divide the input",
        "TRANSPOSE_CONV/1x5x4x4-to5-k3x3-s2x2",
        _uneven_stride,
    ),
    KnownFault(
        "leaky-relu-alpha",
        _ALL,
        ("LEAKY_RELU",),
        "an alpha above 1 or below 0 is wrong",
        "LEAKY_RELU/alpha-2",
        lambda s: not 0 <= s.site.option("alpha") <= 1,
    ),
    KnownFault(
        "softmax-rank-1",
        _ALL,
        ("SOFTMAX",),
        "the softmax of a vector is all ones",
        "SOFTMAX/7",
        lambda s: len(s.shape()) == 1,
    ),
    KnownFault(
        "matmul-constant-adj-y",
        _ALL,
        ("BATCH_MATMUL",),
        "adj_y is wrong for a constant second operand",
        "BATCH_MATMUL/1x3x5-const7x5-adj_y",
        lambda s: s.is_constant(1) and s.site.option("adj_y"),
    ),
    KnownFault(
        "matmul-adj-x",
        _ALL,
        ("BATCH_MATMUL",),
        "adj_x is wrong for a constant second operand",
        "transposed-product/float/constant",
        lambda s: s.is_constant(1) and s.site.option("adj_x"),
    ),
    KnownFault(
        "mean-64x64",
        _GL,
        ("MEAN",),
        "only the first 64×64 pixels are summed",
        "MEAN/1x128x128x4-axes1.2-keep-a-long-sum",
        lambda s: _tiled_mean(s, True),
    ),
    KnownFault(
        "gelu-approximate",
        _GL,
        ("GELU",),
        "the exact form is computed as the tanh approximation",
        "GELU/1x5x6x4",
        lambda s: not s.site.option("approximate"),
    ),
    KnownFault(
        "constant-broadcast",
        _GL,
        ("ADD", "MUL"),
        "a constant row, column or plane is broadcast wrongly",
        "MUL/1x4x6x5-const1x1x6x5",
        _constant_stretched,
    ),
    KnownFault(
        "pow-negative-base",
        _GL,
        ("POW",),
        "a negative base gives NaN",
        "POW/negative-base-power-2",
        lambda s: s.lowest() < 0,
        Symptom.NAN,
    ),
    KnownFault(
        "softmax-negative",
        _GL,
        ("SOFTMAX",),
        "logits far below zero give NaN",
        "SOFTMAX/1x5x6x3-negative",
        lambda s: s.lowest() < -80,  # near where exp underflows
        Symptom.NAN,
    ),
    KnownFault(
        "max-pool-floor",
        _LITERT,
        ("MAX_POOL_2D",),
        "the maximum is never less than −10,000",
        "MAX_POOL_2D/very-negative",
        lambda s: s.lowest() < -10_000,
    ),
    KnownFault(
        "pad-first-axis",
        _LITERT,
        ("PAD", "PADV2", "MIRROR_PAD"),
        "padding along the first axis is wrong",
        "PAD/6x8x4-by1.1.0.0.0.0",
        lambda s: any(s.site.integers(1)[:2]),
    ),
    KnownFault(
        "blocks-batch",
        _WEBGPU,
        ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
        "a batch above 1 gives zeros",
        "DEPTH_TO_SPACE/2x3x2x16-block2",
        lambda s: s.shape()[0] > 1,
    ),
    KnownFault(
        "fully-connected-flatten",
        _LITERT,
        ("FULLY_CONNECTED",),
        "an input of rank 1, or one that must be flattened, is wrong",
        "FULLY_CONNECTED/1x3x2x5-to6-flatten",
        lambda s: len(s.shape()) == 1 or s.shape()[-1] != s.shape(1)[1],
    ),
    KnownFault(
        "fully-connected-weights",
        _LITERT,
        ("FULLY_CONNECTED",),
        "weights that arrive at run time are read wrongly",
        "FULLY_CONNECTED/1x9-to5-runtime-weights",
        lambda s: s.site.operand(1).data is None,
    ),
    KnownFault(
        "matmul-batch-broadcast",
        _LITERT,
        ("BATCH_MATMUL",),
        "a batch is broadcast wrongly",
        "BATCH_MATMUL/3x4x5-1x5x6",
        lambda s: s.shape(0)[:-2] != s.shape(1)[:-2],
    ),
    KnownFault(
        "output-also-read",
        _GL,
        (),
        "an output that another op reads comes back as zeros",
        "ADD/1x5x6x3-1x5x6x3-reused",
        _read_and_returned,
    ),
    KnownFault(
        "broadcast-abort",
        _GL,
        ("SUB", "DIV", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"),
        "a broadcast between two run-time operands aborts",
        "SUB/1x4x6x5-1x4x6x1",
        _broadcasts_at_run_time,
        Symptom.CRASH,
    ),
    KnownFault(
        "prelu-run-time-alpha",
        _GL,
        ("PRELU",),
        "an alpha that arrives at run time crashes",
        "PRELU/1x5x6x3-1x1x3",
        lambda s: not s.is_constant(1),
        Symptom.CRASH,
    ),
    KnownFault("lstm-abort", _GL, ("LSTM",), "it aborts", "LSTM/float/rank2", symptom=Symptom.CRASH),
    KnownFault(
        "one-hot-scalar",
        _GL,
        ("ONE_HOT",),
        "a scalar index crashes",
        "ONE_HOT/int32/rank0",
        lambda s: not s.shape(),
        Symptom.CRASH,
    ),
    KnownFault(
        "mean-overrun",
        _GL,
        ("MEAN",),
        "the shader writes past its shared memory",
        "MEAN/1x32x32x8-axes1.2-keep",
        lambda s: _tiled_mean(s, False),
        Symptom.CRASH,
    ),
    KnownFault(
        "constant-batch",
        _ALL,
        (),
        "a constant operand that varies along the first axis, a vector included, is read wrongly",
        "vector-chain/float/constants",
        _constant_batch,
    ),
    KnownFault(
        "pad-copies-lanes",
        _GL,
        ("PAD",),
        "padding the channels copies what an earlier op left in the padding lanes",
        "padding/float/after-add",
        lambda s: s.op.inputs[0] in s.graph.producers and s.shape()[-1] % 4 and s.site.integers(1)[-1],
    ),
    KnownFault(
        "pad-value",
        _GL,
        ("PADV2",),
        "it pads with zeros, whatever number is given",
        "padding/float/given-number",
    ),
    KnownFault(
        "int16-scales",
        _LITERT,
        (),
        "int16 tensors are taken for plain integers, without their scales",
        "ABS/int16/rank4",
        lambda s: _computes_in(s, "int16"),
    ),
    KnownFault(
        "int32-operands",
        _WEBGPU,
        (),
        "an int32 op with a fused activation or a constant operand is wrong",
        "ADD/int32/rank2",
        _int32_shader,
    ),
    KnownFault(
        "attention-key-heads",
        _LITERT,
        ("STABLEHLO_COMPOSITE",),
        "attention is wrong with fewer key heads than query heads",
        "attention/float/composite-2-key-heads",
        _fewer_key_heads,
    ),
    KnownFault(
        "split-batch",
        _LITERT,
        ("SPLIT",),
        "parts of a batch are wrong for the op that reads them",
        "split-batch/float/then-add",
        _splits_batch,
    ),
    KnownFault(
        "strided-1x1",
        _LITERT,
        ("CONV_2D",),
        "a 1×1 filter of quantized weights is wrong with a stride",
        "shortcut/int8/1x1-stride-2",
        _strided_point,
    ),
    KnownFault(
        "grouped-convolution",
        _WEBGPU,
        ("CONV_2D",),
        "some convolutions in groups give zeros",
        "CONV_2D/float/rank4",
        lambda s: s.shape(1)[3] != s.shape(0)[3],
    ),
    KnownFault(
        "depthwise-multiplier",
        _LITERT,
        ("DEPTHWISE_CONV_2D",),
        "a depth multiplier is wrong for some numbers of channels",
        "DEPTHWISE_CONV_2D/dynamic-range/rank4.1",
        lambda s: s.shape(1)[3] != s.shape(0)[3],
    ),
    KnownFault(
        "fully-connected-rows",
        _LITERT,
        ("FULLY_CONNECTED",),
        "with quantized weights, rows are wrong where the result has fewer axes",
        "FULLY_CONNECTED/dynamic-range/rank4",
        lambda s: s.has_quantized_weights() and len(s.site.output.shape) < len(s.shape()),
    ),
    KnownFault(
        "cumsum", _LITERT, ("CUMSUM",), "most ranks, axes and options are wrong", "CUMSUM/float/rank4"
    ),
    KnownFault("top-k", _LITERT, ("TOPK_V2",), "it often picks the wrong elements", "TOPK_V2/float/rank4"),
    KnownFault(
        "reverse-channels",
        _LITERT,
        ("REVERSE_V2",),
        "reversing the last axis is wrong unless it is a multiple of 4 long",
        "REVERSE_V2/float/rank2",
        _along_spare_lanes,
    ),
    KnownFault(
        "arg-max-lanes",
        _WEBGPU,
        ("ARG_MAX",),
        "it can pick a padding lane, past the end of the last axis",
        "ARG_MAX/uint8/rank4.2",
        _along_spare_lanes,
    ),
    KnownFault(
        "quantized-broadcast",
        _WEBGPU,
        (),
        "quantized run-time operands of different ranks give a shader that doesn't compile",
        "MINIMUM/uint8/rank2",
        _quantized_ranks_differ,
    ),
    KnownFault(
        "quantized-equal",
        _WEBGPU,
        (),
        "a quantized number can differ from the same number in another tensor",
        "EQUAL/int8/rank4",
        _compares_quantized,
    ),
    KnownFault(
        "bool-constant",
        _WEBGPU,
        (),
        "a constant boolean operand is wrong",
        "LOGICAL_AND/bool/rank4",
        _bool_constant,
    ),
    KnownFault(
        "select-broadcast",
        _WEBGPU,
        ("SELECT_V2",),
        "a condition of a lower rank is broadcast wrongly",
        "SELECT_V2/int8/rank2",
        lambda s: 0 < len(s.shape(0)) < len(s.site.output.shape),
    ),
    KnownFault(
        "bitcast-scalar",
        _LITERT,
        ("BITCAST",),
        "a scalar is split wrongly into narrower numbers",
        "BITCAST/int32/rank0",
        lambda s: not s.shape() and s.site.output.shape,
    ),
    KnownFault(
        "pad-int32",
        _WEBGPU,
        ("PAD",),
        "int32 gives a shader that doesn't compile",
        "PAD/int32/rank4.2",
        lambda s: _computes_in(s, "int32"),
    ),
    KnownFault(
        "pad-value-int32",
        _LITERT,
        ("PADV2",),
        "int32 crashes",
        "PADV2/int32/rank4",
        lambda s: _computes_in(s, "int32"),
        Symptom.CRASH,
    ),
    KnownFault(
        "constant-update",
        _LITERT,
        ("DYNAMIC_UPDATE_SLICE",),
        "a constant update aborts",
        "DYNAMIC_UPDATE_SLICE/float/rank1",
        lambda s: s.is_constant(1),
        Symptom.CRASH,
    ),
    KnownFault(
        "run-time-bias",
        _ALL,
        (),
        "a bias that arrives at run time crashes",
        "run-time-bias/float/conv",
        _bias_at_run_time,
        Symptom.CRASH,
    ),
    KnownFault(
        "operand-twice",
        _LITERT,
        ("SELECT", "SELECT_V2", "PACK", "DYNAMIC_UPDATE_SLICE"),
        "one tensor as two operands ends the process",
        "operand-twice/float/pack",
        lambda s: len(set(s.op.inputs)) < len(s.op.inputs),
        Symptom.CRASH,
    ),
    KnownFault(
        "int16-constant",
        _LITERT,
        (),
        "a constant int16 operand aborts",
        "rotary/int16/8-wide",
        lambda s: _computes_in(s, "int16") and s.has_constant_data(),
        Symptom.CRASH,
    ),
)
