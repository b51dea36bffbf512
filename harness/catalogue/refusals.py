"""Uses of ops that a backend refuses, and for which a cure is known."""

from __future__ import annotations

from ...lowlevel.model.ops.reductions import reduced_axes
from .entry import GL, GPUS, LITERT, Kind, Section
from .suspect import Suspect

refusal = Section(Kind.REFUSAL)
# The GPU delegates say this of a computed tensor with too many axes, or of a type that they don't take.
WRONG_TENSORS = "tensor type/shape isn't compatible"
GPU_RANK, XNNPACK_RANK = 4, 6


@refusal(
    "dynamic-shape", GPUS, "UNIQUE/float/rank1", log="is a dynamic-sized tensor", rewrite="fold-constants"
)
def _(s: Suspect) -> object:
    """A shape is known only at run time."""
    return s.has_dynamic_result()


@refusal("quantized-tensors", GL, "CONV_2D/int8/rank4", log=WRONG_TENSORS, rewrite="in-floats")
def _(s: Suspect) -> object:
    """Activations are int8 or int16."""
    return any(value.quantization and value.dtype in ("int8", "int16") for value in s.computed())


@refusal(
    "mean-axes",
    GL,
    "MEAN/float/rank4",
    "MEAN",
    log="Mean calculation is supported only for height and width",
    rewrite="at-rank-4",
)
def _(s: Suspect) -> object:
    """The axes aren't an image's height and width."""
    return len(s.shape()) != 4 or reduced_axes(s.site) != (1, 2)


@refusal(
    "split",
    GL,
    "SPLIT/float/rank4.1",
    "SPLIT",
    "SPLIT_V",
    log="No shader implementation for split",
    rewrite="split-by-slices",
)
def _(s: Suspect) -> object:
    """It has no shader."""
    return True


@refusal(
    "sum",
    GL,
    "SUM/float/rank4.1",
    "SUM",
    log="No shader implementation for reduce_sum",
    rewrite="sum-by-product",
)
def _(s: Suspect) -> object:
    """It has no shader."""
    return True


@refusal(
    "slice-drops-axis",
    GPUS,
    "STRIDED_SLICE/1x6x7x9-from0.2.0.0-to1.3.7.9-by1.1.1.1-shrink_axis_mask2",
    "STRIDED_SLICE",
    log="does not support shrink_axis_mask",
    rewrite="plain-slice",
)
def _(s: Suspect) -> object:
    """It drops an axis."""
    return s.site.option("shrink_axis_mask")


@refusal(
    "rank-5",
    GPUS,
    "ABS/float/rank5",
    log=f"{WRONG_TENSORS}|dimensions must be less than 5",
    rewrite="at-rank-4",
)
def _(s: Suspect) -> object:
    """A tensor has rank 5 or more."""
    return any(len(value.shape) > GPU_RANK for value in s.computed())


@refusal("first-axes-differ", GL, "RESHAPE/1x5x6x4-to120", log="Batch size mismatch", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """Tensors' first axes differ."""
    values = [*(s.graph.values[index] for index in s.graph.inputs[:1]), *s.computed()]
    return len({(*value.shape, 1)[0] for value in values}) > 1


@refusal(
    "softmax-beta", GPUS, "SOFTMAX/float/rank1", "SOFTMAX", log="Softmax.beta != 1", rewrite="beta-as-factor"
)
def _(s: Suspect) -> object:
    """Beta isn't 1."""
    return s.site.option("beta") != 1


@refusal(
    "gather-index-rank",
    GPUS,
    "GATHER/float/rank2",
    "GATHER",
    log="Only support 1D indices",
    rewrite="at-rank-4",
)
def _(s: Suspect) -> object:
    """The indices aren't a vector."""
    return len(s.shape(1)) != 1


@refusal(
    "variable-tensors",
    LITERT,
    "RNN/float/rank2",
    log="Variable tensors not yet supported",
    rewrite="unroll-recurrence",
)
def _(s: Suspect) -> object:
    """It keeps state in a variable tensor, as a fused RNN does."""
    return any(s.graph.values[index].variable for index in s.op.inputs if index >= 0)


@refusal("rank-7", ("xnnpack",), "high-rank/float/dense-7", rewrite="at-rank-4")
def _(s: Suspect) -> object:
    """A tensor has rank 7 or more. The log only says that the delegate failed to prepare."""
    return any(len(value.shape) > XNNPACK_RANK for value in s.computed())
