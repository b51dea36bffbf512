"""Reads what TFLite, its delegates and their drivers print: why they refused, and what went wrong."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...lowlevel.model import Graph, Model, ops
from .entry import Entry
from .refusals import GPU_RANK, WRONG_TENSORS, refusal
from .suspect import Suspect

_DYNAMIC = re.compile(r"tensor#(-?\d+) is a dynamic-sized tensor")
_FAILED = re.compile(r"TfLiteGpuDelegate (?:Prepare|Init): (.+?)(?= TfLiteGpuDelegate |$)", re.MULTILINE)
_ACCELERATOR = re.compile(r"^E\d{4} [^]\n]*\] Failed to create \S+: (?:[A-Z_]+: )?(.+)$", re.MULTILINE)
_ERROR = re.compile(r"^ERROR: (?:\[\S+\] )?(.+)$", re.MULTILINE)
_SILENT_PLUGIN = re.compile(r"Plugin errs: .* ERROR: \[\S+\]\s*")  # only a line of LiteRT's source
# The GPU delegates list the ops that they leave, and end with a count. A long list may be cut short.
_LIST = re.compile(r"not supported by GPU delegate:(.*?)(?:(?:No|\d+) operations will run|\Z)", re.DOTALL)
# TFLite numbers a delegate's node after the model's ops, so this names none of them.
_DELEGATE_NODE = re.compile(r"Node number \d+ \(\w*Delegate\w*\) failed to prepare")
# As Dawn, Vulkan's layers, Mesa, the GL delegate and OpenCL compilers word them.
_COMPLAINT = re.compile(
    r"validation error|error while parsing|(shader|program) (compil|link)\w* (error|fail)"
    r"|failed to (compile|link|build) (the )?(shader|program|kernel)"
    r"|GL_INVALID_\w+|GL_OUT_OF_MEMORY|device (was )?lost",
    re.IGNORECASE,
)
NEVER = "Operation is not supported"  # what the GPU delegates say of a kind of op that they lack altogether
_MOST_OPS_NAMED, _LONGEST = 3, 200


@dataclass(frozen=True)
class Refusal:
    words: str  # one line, for people; empty if the log gives no reason
    whole: bool = False  # it stopped the build, and didn't just leave ops to the CPU
    entry: Entry | None = None
    left: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what was said of each kind of op

    @property
    def rewrite(self) -> str | None:
        return self.entry.rewrite if self.entry else None

    def words_for(self, op_name: str) -> str:
        """Without the op's name, which the delegates put first."""
        said = self.left.get(op_name)
        if said and WRONG_TENSORS not in said[0]:
            return said[0]
        return self.words.removeprefix(f"{op_name}: ") if self.whole else self.words


def read_refusal(model: Model, log: str) -> Refusal:
    if found := _DYNAMIC.search(log):
        return Refusal(_dynamic_shape(model, int(found[1])), True, known_refusal(model.graphs, found[0]))
    found = _FAILED.search(log) or _ACCELERATOR.search(log)
    if not found and (left := ops_left(model, log)):
        said = "\n".join(words for lines in left.values() for words in lines)
        return Refusal(_summary(model, left), False, known_refusal(model.graphs, said), left)
    if (found := found or _ERROR.search(log)) and _SILENT_PLUGIN.fullmatch(found[1]):
        return Refusal("the compiler plugin gives no reason")
    if found:
        return Refusal(found[1].strip().rstrip("."), True, known_refusal(model.graphs, found[1]))
    return Refusal("")


def known_refusal(graphs: Sequence[Graph], said: str) -> Entry | None:
    """By the delegate's own words. Where they stand for several causes, an op must fit the entry too."""
    for entry in refusal.entries:
        found = re.search(entry.log, said) if entry.log else None
        if found and (found[0] != WRONG_TENSORS or any(map(entry.fitting_ops, graphs))):
            return entry
    return None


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
    return (index for index, op in enumerate(graph.ops) if Suspect(graph, op).has_dynamic_result())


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
    mismatched = {name for name, words in left.items() if any(WRONG_TENSORS in line for line in words)}
    parts = [_wrong_tensors(model, mismatched)] if mismatched else []
    others = [f"{name}: {words[0]}" for name, words in left.items() if name not in mismatched]
    parts += others[:_MOST_OPS_NAMED]
    if len(others) > _MOST_OPS_NAMED:
        parts.append(f"and {len(others) - _MOST_OPS_NAMED} more kind(s) of op")
    return "; ".join(parts)


def _wrong_tensors(model: Model, names: set[str]) -> str:
    refused = (Suspect(graph, op) for graph in model.graphs for op in graph.ops if op.name in names)
    tensors = [value for suspect in refused for value in suspect.computed()]
    rank = max((len(value.shape) for value in tensors), default=0)
    quantized = sorted({value.dtype for value in tensors if value.quantization is not None})
    plain = sorted({value.dtype for value in tensors if not value.dtype.startswith("float")})
    ops = ", ".join(sorted(names))
    if causes := " or ".join(quantized):
        return f"{causes} isn't supported" if rank <= GPU_RANK else f"rank {rank} or {causes} isn't supported"
    if rank > GPU_RANK:
        return f"rank {rank} isn't supported for {ops}"
    return f"{' or '.join(plain)} isn't supported for {ops}" if plain else f"{ops}: {WRONG_TENSORS}"


def first_complaint(stderr: str) -> str:
    """An error that a driver logged while it reported success, without the logger's time and source line."""
    for line in stderr.splitlines():
        if found := _COMPLAINT.search(line):
            return " ".join(line[found.start() :].split())[:_LONGEST]
    return ""
