"""Finds the reason for a refusal in what TFLite and its delegates print."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ...lowlevel.model import Graph, Model, ops

_DYNAMIC = re.compile(r"tensor#(-?\d+) is a dynamic-sized tensor")
_FAILED = re.compile(r"TfLiteGpuDelegate (?:Prepare|Init): (.+?)(?= TfLiteGpuDelegate |$)", re.MULTILINE)
_ACCELERATOR = re.compile(r"^E\d{4} [^]\n]*\] Failed to create \S+: (?:[A-Z_]+: )?(.+)$", re.MULTILINE)
_ERROR = re.compile(r"^ERROR: (?:\[\S+\] )?(.+)$", re.MULTILINE)
# The GPU delegates list the ops that they leave, and end with a count. A long list may be cut short.
_LIST = re.compile(r"not supported by GPU delegate:(.*?)(?:(?:No|\d+) operations will run|\Z)", re.DOTALL)
# TFLite numbers a delegate's node after the model's ops, so this names none of them.
_DELEGATE_NODE = re.compile(r"Node number \d+ \(\w*Delegate\w*\) failed to prepare")
_WRONG_TENSORS = "tensor type/shape isn't compatible"
_GPU_RANK = 4
_MOST_OPS_NAMED = 3

# For each of these there is a test in which the backend refuses a model, and takes it once rewritten.
REWRITES = {
    "has a dynamic shape": "export the model with fixed shapes, a fixed batch size included",
    "int(8|16) isn't supported": "use the float model on this backend; its weights may be fp16",
    "Mean calculation is supported only for height and width": "reshape so that the axis is the width of "
    "an image, and take the mean over height and width",
    "No shader implementation for split": "take each part with a STRIDED_SLICE",
    "No shader implementation for reduce_sum": "sum over channels with a 1×1 CONV_2D of ones",
    "does not support shrink_axis_mask": "slice a range of length 1, and then RESHAPE",
    "rank [5-9] isn't supported|dimensions must be less than 5": "merge neighbouring axes, to rank 4 or less",
    "Batch size mismatch": "give every tensor the same first axis, such as a leading 1",
    "Softmax.beta != 1": "multiply by beta before the SOFTMAX",
    "Only support 1D indices": "reshape the indices to a vector",
    "Variable tensors not yet supported": "pass the state in as an input and out as an output",
}


@dataclass(frozen=True)
class Refusal:
    words: str  # one line; empty if the log gives no reason
    whole: bool = False  # it stopped the build, and didn't just leave ops to the CPU

    @property
    def rewrite(self) -> str | None:
        return rewrite_for(self.words)


def rewrite_for(words: str) -> str | None:
    return next((advice for pattern, advice in REWRITES.items() if re.search(pattern, words)), None)


def read_refusal(model: Model, log: str) -> Refusal:
    if found := _DYNAMIC.search(log):
        return Refusal(_dynamic_shape(model, int(found[1])), whole=True)
    if found := _FAILED.search(log) or _ACCELERATOR.search(log):
        return Refusal(found[1].strip().rstrip("."), whole=True)
    if left := ops_left(model, log):
        return Refusal(_summary(model, left))
    if found := _ERROR.search(log):
        return Refusal(found[1].strip().rstrip("."), whole=True)
    return Refusal("")


def names_no_op(log: str) -> bool:
    """Whether the log only says that a delegate took some ops, and then couldn't prepare them."""
    return bool(_DELEGATE_NODE.search(log))


def ops_left(model: Model, log: str) -> dict[str, list[str]]:
    """What the delegate said of each kind of op that it left."""
    names = {op.name for graph in model.graphs for op in graph.ops}
    starts = re.compile(rf"(?:^|\s)(?:CUSTOM )?({'|'.join(map(re.escape, sorted(names)))}): ")
    tensors = [value.name for graph in model.graphs for value in graph.values]
    left: dict[str, list[str]] = {}
    for listing in _LIST.findall(log) if names else ():
        _, *parts = starts.split(listing)
        for name, words in zip(parts[::2], parts[1::2], strict=True):
            # Some lines end with a tensor's name, which a converter may have made 300 characters long.
            sentence, _, last = " ".join(words.split()).rpartition(". ")
            named = sentence and any(tensor.startswith(last) for tensor in tensors)
            left.setdefault(name, []).append(sentence if named else " ".join(words.split()).rstrip("."))
    return {name: list(dict.fromkeys(words)) for name, words in left.items()}


def dynamic_ops(graph: Graph) -> Iterator[int]:
    """Those whose result's shape may show only when they run."""
    for position, op in enumerate(graph.ops):
        try:
            ops.site(graph.values, op).result_shapes()
        except (ops.UnknownShapeError, ops.OperandError):
            yield position


def _dynamic_shape(model: Model, index: int) -> str:
    graph = model.graph
    if len(model.graphs) > 1:  # the log doesn't say which subgraph
        return "a tensor has a dynamic shape" if index < 0 else f"tensor {index} has a dynamic shape"
    if index < 0:  # TFLite doesn't always know which
        position = next((i for i in dynamic_ops(graph) if ops.definition(graph.ops[i]).name), None)
        if position is None:
            return "a tensor has a dynamic shape"
        index = graph.ops[position].outputs[0]
    words = f"tensor {index} has a dynamic shape"
    if (position := graph.producers.get(index)) is not None:
        words += f", which op {position} ({graph.ops[position].name}) works out at run time"
    return words


def _summary(model: Model, left: dict[str, list[str]]) -> str:
    mismatched = {name for name, words in left.items() if any(_WRONG_TENSORS in line for line in words)}
    parts = [_wrong_tensors(model, mismatched)] if mismatched else []
    others = [f"{name}: {words[0]}" for name, words in left.items() if name not in mismatched]
    parts += others[:_MOST_OPS_NAMED]
    if len(others) > _MOST_OPS_NAMED:
        parts.append(f"and {len(others) - _MOST_OPS_NAMED} more kind(s) of op")
    return "; ".join(parts)


def _wrong_tensors(model: Model, names: set[str]) -> str:
    """The delegates say this of a computed tensor with too many axes, or of a type that they don't take."""
    tensors = [
        graph.values[index]
        for graph in model.graphs
        for op in graph.ops
        for index in (*op.inputs, *op.outputs)
        if op.name in names and index >= 0 and graph.values[index].data is None
    ]
    rank = max((len(value.shape) for value in tensors), default=0)
    quantized = sorted({value.dtype for value in tensors if value.quantization is not None})
    plain = sorted({value.dtype for value in tensors if not value.dtype.startswith("float")})
    ops = ", ".join(sorted(names))
    if quantized:
        causes = " or ".join(quantized)
        return (
            f"{causes} isn't supported" if rank <= _GPU_RANK else f"rank {rank} or {causes} isn't supported"
        )
    if rank > _GPU_RANK:
        return f"rank {rank} isn't supported for {ops}"
    return f"{' or '.join(plain)} isn't supported for {ops}" if plain else f"{ops}: {_WRONG_TENSORS}"
