"""Ops that a backend takes, and gets wrong on any GPU. Where several entries fit, the first is named."""

from __future__ import annotations

import math

import numpy as np

from ...lowlevel.model import ops
from ...lowlevel.model.ops import Trait
from ..hazards import Hazard
from .entry import GL, GPUS, LITERT, OPENCL, QUEUE_LOST, WEBGPU, Kind, Section
from .suspect import Suspect

wrong = Section(Kind.WRONG)
# What OpenCL compilers say of the accelerator's broken sources. WebGPU runs on without such a shader.
_BAD_SYNTAX, _CLAMP_OF_INTEGERS, _FLOATS_AS_BYTES = "expected expression", "activation_min_link", "char4'"


@wrong("quantized-border", OPENCL, "DEQUANTIZE/int8-input", rewrite="float-borders")
def _(s: Suspect) -> object:
    """An int8 or uint8 input is never read, and such an output is never written. Float ones can be right."""
    # Its Invoke lacks the calls that convert those tensors, which the WebGPU back end has.
    border = {*s.graph.inputs, *s.graph.outputs}.intersection((*s.op.inputs, *s.op.outputs))
    values = [s.graph.values[index] for index in border]
    return any(value.quantization and value.dtype in ("int8", "uint8") for value in values)


@wrong(
    "padding-lanes",
    GPUS,
    "DIV/1x5x6x3-1x5x6x3-then-conv",
    gives_nan=True,
    rewrite="fill-padding-lanes",
)
def _(s: Suspect) -> object:
    """DIV, RSQRT, LOG or POW leaves NaN in the spare lanes of a slice of four channels, and the next
    convolution or sum spreads it. POW, and LOG on webgpu, do so only on NVIDIA, and all of them
    on litert-gpu only where tensors are buffers, as for Mali and on PoCL."""
    channels = (1, *s.site.output.shape)[-1]
    return ops.has(s.op, Trait.UNDEFINED_AT_ZERO) and channels % 4 != 0 and s.feeds_a_sum()


@wrong(
    "transpose-conv-same",
    GPUS,
    "TRANSPOSE_CONV/1x5x4x4-to5-k3x3-s2x2",
    "TRANSPOSE_CONV",
    rewrite="valid-then-crop",
)
def _(s: Suspect) -> object:
    """SAME padding is worked out from the input's size, so it can be wrong where the stride doesn't divide
    that."""
    window = s.site.window
    sides = zip(s.site.data.shape[1:3], window.size, window.stride, strict=True)
    taken = tuple(max(taps - 1 - (extent - 1) % step, 0) // 2 for extent, taps, step in sides)
    return s.site.option("padding") == "SAME" and taken != window.pad


@wrong("leaky-relu-alpha", GPUS, "LEAKY_RELU/alpha-2", "LEAKY_RELU", rewrite="leaky-relu-from-halves")
def _(s: Suspect) -> object:
    """An alpha above 1 or below 0 is wrong."""
    return not 0 <= s.site.option("alpha") <= 1


@wrong("softmax-rank-1", GPUS, "SOFTMAX/7", "SOFTMAX", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """The softmax of a vector is all ones."""
    return len(s.shape()) == 1


@wrong(
    "matmul-constant-adj-y",
    GPUS,
    "BATCH_MATMUL/1x3x5-const7x5-adj_y",
    "BATCH_MATMUL",
    rewrite="matmul-by-fully-connected",
)
def _(s: Suspect) -> object:
    """adj_y is wrong for a constant second operand."""
    return s.is_constant(1) and s.site.option("adj_y")


@wrong(
    "matmul-adj-x",
    GPUS,
    "transposed-product/float/constant",
    "BATCH_MATMUL",
    corrupts_heap=True,
    rewrite="matmul-by-fully-connected",
)
def _(s: Suspect) -> object:
    """adj_x is wrong for a constant second operand. On PoCL it can also corrupt the heap."""
    return s.is_constant(1) and s.site.option("adj_x")


@wrong("mean-64x64", GL, "MEAN/1x128x128x4-axes1.2-keep-a-long-sum", "MEAN", rewrite="reduce-by-pooling")
def _(s: Suspect) -> object:
    """Only the first 64×64 pixels are summed, where the sides are multiples of 8 and the channels of 4."""
    return s.is_tiled_mean() and max(s.shape()[1:3]) > 64


@wrong("gelu-approximate", GL, "GELU/1x5x6x4", "GELU", rewrite="gelu-by-logistic")
def _(s: Suspect) -> object:
    """The exact form is computed as the tanh approximation, up to 5e-4 off."""
    return not s.site.option("approximate")


@wrong("constant-broadcast", GL, "MUL/1x4x6x5-const1x1x6x5", "ADD", "MUL", rewrite="expand-constants")
def _(s: Suspect) -> object:
    """A constant row, column or plane is broadcast wrongly."""
    return s.shape(0) != s.shape(1) and any(math.prod(shape[:-1]) > 1 for shape in s.constant_shapes())


@wrong(
    "pow-negative-base", GL, "POW/negative-base-power-2", "POW", gives_nan=True, rewrite="power-by-products"
)
def _(s: Suspect) -> object:
    """A negative base gives NaN."""
    return s.lowest() < 0


@wrong(
    "softmax-negative",
    GL,
    "SOFTMAX/1x5x6x3-negative",
    "SOFTMAX",
    gives_nan=True,
    rewrite="softmax-from-the-top",
)
def _(s: Suspect) -> object:
    """A row whose logits are all far below zero gives NaN."""
    return -math.inf < s.lowest() < -80  # near where exp underflows


@wrong("max-pool-floor", LITERT, "MAX_POOL_2D/very-negative", "MAX_POOL_2D", rewrite="pool-by-maxima")
def _(s: Suspect) -> object:
    """The maximum is never less than −10,000."""
    return s.lowest() < -10_000


@wrong("pad-first-axis", LITERT, "PAD/6x8x4-by1.1.0.0.0.0", "PAD", "PADV2", "MIRROR_PAD", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """Padding along the first axis is wrong, except at rank 4 with a batch above 1."""
    return any(s.site.integers(1)[:2]) and (len(s.shape()) != 4 or s.shape()[0] == 1)


@wrong("pad-rank-3", LITERT, "PADV2/uint8/rank3", "PAD", "PADV2", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """At rank 3 with a first axis above 1, the result is nothing but padding."""
    return len(s.shape()) == 3 and s.shape()[0] > 1


@wrong("pad-value-digits", LITERT, "PADV2/float/rank4", "PADV2", rewrite="pad-by-concatenation")
def _(s: Suspect) -> object:
    """The number goes into the kernel's source with six decimals, so 1e-7 becomes 0."""
    number = s.site.operand(2).data
    return (
        number is not None
        and number.dtype == np.float32
        and np.float32(f"{number.item():.6f}") != number.item()
    )


@wrong(
    "blocks-batch",
    LITERT,
    "DEPTH_TO_SPACE/2x3x2x16-block2",
    "DEPTH_TO_SPACE",
    "SPACE_TO_DEPTH",
    error=_BAD_SYNTAX,
    rewrite="blocks-by-transpose",
)
def _(s: Suspect) -> object:
    """For a batch above 1 the kernel's source has stray quotes, and doesn't compile. webgpu gives zeros."""
    return s.shape()[0] > 1


@wrong(
    "fully-connected-flatten",
    LITERT,
    "FULLY_CONNECTED/1x3x2x5-to6-flatten",
    "FULLY_CONNECTED",
    rewrite="at-rank-4",
)
def _(s: Suspect) -> object:
    """An input of rank 1, or one that must be flattened, is wrong."""
    return len(s.shape()) == 1 or s.shape()[-1] != s.shape(1)[1]


@wrong(
    "fully-connected-weights",
    LITERT,
    "FULLY_CONNECTED/1x9-to5-runtime-weights",
    "FULLY_CONNECTED",
    rewrite="product-by-matmul",
)
def _(s: Suspect) -> object:
    """Weights that arrive at run time, as sparse ones do, are read wrongly, and the bias can be dropped."""
    return s.site.operand(1).data is None


@wrong(
    "matmul-batch-broadcast", LITERT, "BATCH_MATMUL/3x4x5-1x5x6", "BATCH_MATMUL", rewrite="batch-into-rows"
)
def _(s: Suspect) -> object:
    """A batch is broadcast wrongly."""
    return s.shape(0)[:-2] != s.shape(1)[:-2]


@wrong("output-also-read", GL, "ADD/1x5x6x3-1x5x6x3-reused", rewrite="copy-output")
def _(s: Suspect) -> object:
    """An output that another op reads comes back as zeros."""
    return any(index in s.graph.outputs and index in s.graph.consumers for index in s.op.outputs)


@wrong("constant-batch", GPUS, "vector-chain/float/constants", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """An elementwise op's constant that varies along the first axis, a vector included, is read wrongly."""
    rank = len(s.site.output.shape)
    return s.is_binary() and any(0 < len(shape) == rank and shape[0] > 1 for shape in s.constant_shapes())


@wrong("pad-copies-lanes", GL, "padding/float/after-add", "PAD", rewrite="pad-by-concatenation")
def _(s: Suspect) -> object:
    """Padding the channels copies what an earlier op left in the spare lanes."""
    return s.op.inputs[0] in s.graph.producers and s.shape()[-1] % 4 and s.site.integers(1)[-1]


@wrong("pad-value", GL, "padding/float/given-number", "PADV2", rewrite="pad-by-adding")
def _(s: Suspect) -> object:
    """It pads with zeros, whatever number is given."""
    return True


@wrong("int16-scales", LITERT, "ABS/int16/rank4", error=_CLAMP_OF_INTEGERS, rewrite="in-floats")
def _(s: Suspect) -> object:
    """int16 tensors are taken for plain integers, without their scales. With a fused activation, the kernel
    doesn't compile."""
    return s.computes_in("int16") and not ops.has(s.op, Trait.MOVES)


@wrong("int32-operands", LITERT, "ADD/int32/rank2", error=f"{_CLAMP_OF_INTEGERS}|{_BAD_SYNTAX}")
def _(s: Suspect) -> object:
    """An elementwise int32 op with a fused activation or a constant operand is wrong, or its kernel
    doesn't compile."""
    special = s.op.activation != "NONE" or s.has_constant_data()
    return s.computes_in("int32") and ops.has(s.op, Trait.ELEMENTWISE) and special


@wrong(
    "attention-key-heads",
    LITERT,
    "attention/float/composite-2-key-heads",
    "STABLEHLO_COMPOSITE",
    rewrite="inline-calls",
)
def _(s: Suspect) -> object:
    """Attention is wrong with fewer key heads than query heads."""
    name = "odml.scaled_dot_product_attention"
    return s.site.option("name") in (name, name.encode()) and s.shape(1)[2:3] != s.shape(0)[2:3]


@wrong("split-batch", LITERT, "split-batch/float/then-add", "SPLIT", rewrite="split-by-slices")
def _(s: Suspect) -> object:
    """Parts of a batch are wrong for the op that reads them."""
    return s.site.output.shape[0] < s.site.data.shape[0]


@wrong("strided-1x1", LITERT, "shortcut/int8/1x1-stride-2", "CONV_2D", rewrite="stride-by-slicing")
def _(s: Suspect) -> object:
    """A 1×1 filter of quantized weights is wrong with a stride, as in a ResNet's shortcuts."""
    return s.has_quantized_weights() and s.site.window.size == (1, 1) and max(s.site.window.stride) > 1


@wrong(
    "grouped-convolution",
    LITERT,
    "CONV_2D/float/rank4",
    "CONV_2D",
    error="Failed to allocate 0 bytes",
    corrupts_heap=True,
    rewrite="one-group-at-a-time",
)
def _(s: Suspect) -> object:
    """Unless a group's channels in and out are multiples of 4, its weights are copied to an empty array.
    webgpu gives zeros and litert-gpu an error, and it can crash."""
    (units, *_, width), channels = s.shape(1), s.shape(0)[3]
    is_depthwise = width == 1 and units == channels
    return 0 < width < channels and not is_depthwise and (width % 4 or units * width // channels % 4)


@wrong(
    "depthwise-multiplier",
    LITERT,
    "DEPTHWISE_CONV_2D/dynamic-range/rank4.1",
    "DEPTHWISE_CONV_2D",
    rewrite="repeat-channels",
)
def _(s: Suspect) -> object:
    """A depth multiplier is wrong for some numbers of channels."""
    return s.shape(1)[3] != s.shape(0)[3]


@wrong(
    "fully-connected-rows",
    LITERT,
    "FULLY_CONNECTED/dynamic-range/rank4",
    "FULLY_CONNECTED",
    error=QUEUE_LOST,
    rewrite="at-rank-4",
)
def _(s: Suspect) -> object:
    """With quantized weights, rows are wrong where the result has fewer axes. Some are written past its
    end, for which NVIDIA's OpenCL gives an error."""
    return s.has_quantized_weights() and len(s.site.output.shape) < len(s.shape())


@wrong("cumsum", LITERT, "CUMSUM/float/rank4", "CUMSUM", rewrite="cumsum-by-doubling")
def _(s: Suspect) -> object:
    """Most ranks, axes and options are wrong."""
    return True


@wrong("top-k", LITERT, "TOPK_V2/float/rank4", "TOPK_V2", error=_FLOATS_AS_BYTES, rewrite="top-k-in-rounds")
def _(s: Suspect) -> object:
    """It often picks the wrong elements. On SwiftShader it can also hang. For a quantized vector, the
    kernel doesn't compile."""
    return True


@wrong("reverse-channels", LITERT, "REVERSE_V2/float/rank2", "REVERSE_V2", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """Reversing the last axis is wrong unless it is a multiple of 4 long."""
    return s.is_along_spare_lanes()


@wrong("arg-max-lanes", LITERT, "ARG_MAX/uint8/rank4.2", "ARG_MAX", rewrite="axis-as-width")
def _(s: Suspect) -> object:
    """It can give an index past the end of a last axis that isn't a multiple of 4 long."""
    return s.is_along_spare_lanes()


@wrong("quantized-broadcast", LITERT, "MINIMUM/uint8/rank2", error=_FLOATS_AS_BYTES, rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """Quantized run-time operands of different ranks give a kernel that doesn't compile."""
    at_run_time = s.is_binary() and not s.has_constant_data()
    return at_run_time and s.computes_in("int8", "uint8") and len(s.shape(0)) != len(s.shape(1))


@wrong("quantized-equal", LITERT, "EQUAL/int8/rank4")
def _(s: Suspect) -> object:
    """A comparison tells a quantized number from the same number in another tensor. On litert-gpu it takes
    fp16."""
    return ops.has(s.op, Trait.COMPARES) and s.site.data.quantization is not None


@wrong("bool-constant", LITERT, "LOGICAL_AND/bool/rank4", error=_BAD_SYNTAX, rewrite="booleans-as-floats")
def _(s: Suspect) -> object:
    """A constant boolean operand is wrong, or its kernel doesn't compile."""
    return s.is_binary() and s.site.data.dtype == "bool" and s.has_constant_data()


@wrong("select-broadcast", LITERT, "SELECT_V2/int8/rank2", "SELECT_V2", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """A condition of a lower rank is broadcast wrongly."""
    return 0 < len(s.shape(0)) < len(s.site.output.shape)


@wrong("bitcast-scalar", LITERT, "BITCAST/int32/rank0", "BITCAST")
def _(s: Suspect) -> object:
    """A scalar is split wrongly into narrower numbers."""
    return not s.shape() and s.site.output.shape


@wrong("pad-int32", WEBGPU, "PAD/int32/rank4.2", "PAD", rewrite="pad-by-concatenation")
def _(s: Suspect) -> object:
    """int32 and int16 give a shader that doesn't compile."""
    return s.computes_in("int32", "int16")


@wrong(
    "update-first-axis",
    LITERT,
    "DYNAMIC_UPDATE_SLICE/int32/rank3",
    "DYNAMIC_UPDATE_SLICE",
    rewrite="update-by-selecting",
)
def _(s: Suspect) -> object:
    """Below rank 4, the start along the first axis is lost, and the update lands at 0."""
    return 0 < len(s.shape()) < 4 and s.shape(1)[0] < s.shape()[0]


@wrong("one-hot-rank-3", LITERT, "one-hot/float/rank-3-indices", "ONE_HOT", rewrite="one-hot-by-comparing")
def _(s: Suspect) -> object:
    """Indices of rank 3 are read wrongly."""
    return len(s.shape()) == 3


@wrong("constant-of-higher-rank", LITERT, "mixed-ranks/float/add-constant", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """An elementwise op is wrong on a rank-3 tensor with a first axis above 1 and a rank-4 constant."""
    low, high = sorted((s.shape(0), s.shape(1)), key=len) if s.is_binary() else ((), ())
    return (len(low), len(high)) == (3, 4) and low[0] > 1 and high in s.constant_shapes()


@wrong(
    "softmax-leading-mask",
    GPUS,
    "sliding-window/float/infinite-mask",
    "SOFTMAX",
    gives_nan=True,
    rewrite="finite-logits",
)
def _(s: Suspect) -> object:
    """A row whose first four logits are −inf, as under a sliding window, gives NaN."""
    source = s.graph.producers.get(s.op.inputs[0])
    masks = [] if source is None else [s.graph.values[i].data for i in s.graph.ops[source].inputs if i >= 0]
    return s.lowest() == -math.inf or any(mask is not None and (mask == -math.inf).any() for mask in masks)


@wrong("softmax-overread", OPENCL, "SOFTMAX/int8/rank4.2", "SOFTMAX", hazard=Hazard.INVALID_ACCESS)
def _(s: Suspect) -> object:
    """On rows of more than 60, a work group's spare items read past the tensor before they return. Their
    numbers aren't used, so it takes `--sanitize` to show it."""
    return len(s.shape()) > 1 and s.shape()[-1] > 60


@wrong(
    "depthwise-one-scale",
    ("cpu",),
    "one-scale/dynamic-range/depthwise",
    "DEPTHWISE_CONV_2D",
    rewrite="scale-for-each-channel",
)
def _(s: Suspect) -> object:
    """TFLite's dynamic-range kernel gives garbage for weights with one scale for all channels."""
    grid = s.site.operand(1).quantization
    return s.site.data.dtype == "float32" and grid and len(grid.scale) < s.shape(1)[3]
