"""The faults that Google's delegates are known to have. docs/delegate-faults.md describes each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ....lowlevel.errors import UnsupportedError
from ....lowlevel.model import Graph, Op, ops
from ....lowlevel.model.constants import is_constant
from ....lowlevel.model.graph import Array, Shape
from ....lowlevel.model.ops import Role, Site, Trait
from ....lowlevel.model.ops.reductions import reduced_axes
from ....lowlevel.model.passes import ancestors
from ....lowlevel.runners.spec import split
from ...reports.result import Result
from ...verdict.status import WRONG_NUMBERS, Diagnosis, Status


class Symptom(Enum):
    WRONG = auto()
    NAN = auto()
    CRASH = auto()


@dataclass(frozen=True)
class Suspect:
    """An op of a model that went wrong. `inputs` are the model's, where they are known."""

    graph: Graph
    op: Op
    inputs: Sequence[Array] = ()

    @property
    def site(self) -> Site:
        return ops.site(self.graph.values, self.op)

    def shape(self, position: int = 0) -> Shape:
        return self.site.shape(position)

    def is_constant(self, position: int) -> bool:
        return is_constant(self.graph, self.op.inputs[position])

    def lowest(self) -> float:
        """Of its first operand, where that is an input; else 0."""
        given = dict(zip(self.graph.inputs, self.inputs, strict=False))
        return float(given[self.op.inputs[0]].min()) if self.op.inputs[0] in given else 0.0

    def feeds_weights(self) -> bool:
        """Whether a convolution or the like comes after it."""
        graph = self.graph
        summing = [op for op in graph.ops if ops.site(graph.values, op).having(Role.WEIGHTS)]
        before = ancestors(graph, [index for op in summing for index in op.inputs])
        return any(graph.ops[index] is self.op for index in before)


@dataclass(frozen=True)
class KnownFault:
    name: str
    backends: tuple[str, ...]
    ops: tuple[str, ...]  # none stands for any
    words: str
    case: str  # of the sweep, after "ops/"
    applies: Callable[[Suspect], object] = lambda suspect: True
    symptom: Symptom = Symptom.WRONG


def _read_and_returned(s: Suspect) -> bool:
    return any(index in s.graph.outputs and index in s.graph.consumers for index in s.op.outputs)


def _quantized_border(s: Suspect) -> bool:
    border = {*s.graph.inputs, *s.graph.outputs}.intersection((*s.op.inputs, *s.op.outputs))
    values = [s.graph.values[index] for index in border]
    return any(value.quantization and value.dtype in ("int8", "uint8") for value in values)


def _padding_lanes(s: Suspect) -> bool:
    channels = (1, *s.site.output.shape)[-1]
    return ops.has(s.op, Trait.UNDEFINED_AT_ZERO) and channels % 4 != 0 and s.feeds_weights()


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


_GL, _WEBGPU, _BOTH = ("gl",), ("webgpu",), ("gl", "webgpu")
_LITERT = ("webgpu", "litert-gpu")  # two back ends of one accelerator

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
        "NaN in the padding lanes spreads through the next convolution",
        "DIV/1x5x6x3-1x5x6x3-then-conv",
        _padding_lanes,
        Symptom.NAN,
    ),
    KnownFault(
        "transpose-conv-same",
        (*_GL, *_LITERT),
        ("TRANSPOSE_CONV",),
        "SAME padding is wrong where the stride doesn't divide the input",
        "TRANSPOSE_CONV/1x5x4x4-to5-k3x3-s2x2",
        _uneven_stride,
    ),
    KnownFault(
        "leaky-relu-alpha",
        (*_GL, *_LITERT),
        ("LEAKY_RELU",),
        "an alpha above 1 or below 0 is wrong",
        "LEAKY_RELU/alpha-2",
        lambda s: not 0 <= s.site.option("alpha") <= 1,
    ),
    KnownFault(
        "softmax-rank-1",
        (*_GL, *_LITERT),
        ("SOFTMAX",),
        "the softmax of a vector is all ones",
        "SOFTMAX/7",
        lambda s: len(s.shape()) == 1,
    ),
    KnownFault(
        "matmul-constant-adj-y",
        (*_GL, *_LITERT),
        ("BATCH_MATMUL",),
        "adj_y is wrong for a constant second operand",
        "BATCH_MATMUL/1x3x5-const7x5-adj_y",
        lambda s: s.is_constant(1) and s.site.option("adj_y"),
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
        ("PAD", "PADV2"),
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
        ("SUB", "DIV", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE"),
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
    KnownFault(
        "mean-overrun",
        _GL,
        ("MEAN",),
        "the shader writes past its shared memory",
        "MEAN/1x32x32x8-axes1.2-keep",
        lambda s: _tiled_mean(s, False),
        Symptom.CRASH,
    ),
)


def matches(graph: Graph, result: Result, inputs: Sequence[Array] = ()) -> Iterator[tuple[KnownFault, int]]:
    """Each known fault that could have given this result, with the first op that it applies to."""
    on_cpu = {entry["index"] for entry in result.cpu_ops or () if "subgraph" not in entry}
    for fault in KNOWN_FAULTS:
        if split(result.backend)[0] not in fault.backends or not _shows(fault.symptom, result):
            continue
        if (index := fitting_op(fault, graph, inputs, on_cpu)) is not None:
            yield fault, index


def fitting_op(
    fault: KnownFault, graph: Graph, inputs: Sequence[Array] = (), left_out: Collection[int] = ()
) -> int | None:
    for index, op in enumerate(graph.ops):
        if index not in left_out and _applies(fault, Suspect(graph, op, inputs)):
            return index
    return None


def _shows(symptom: Symptom, result: Result) -> bool:
    match symptom:
        case Symptom.CRASH:
            return result.status == Status.CRASH
        case Symptom.WRONG:
            return result.status in WRONG_NUMBERS
        case Symptom.NAN:
            return any(output.diagnosis == Diagnosis.NOT_FINITE for output in result.outputs)


def _applies(fault: KnownFault, suspect: Suspect) -> bool:
    if fault.ops and suspect.op.name not in fault.ops:
        return False
    try:
        return bool(suspect.op.outputs and fault.applies(suspect))
    except UnsupportedError:  # an operand of another rank, or one that is computed at run time
        return False
