"""Changes at the border between the CPU and the delegate, so that all the rest is one partition."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...lowlevel.model import GraphEditor, Op, Value, ops
from ...lowlevel.model.edit import Node
from ..delegation.forced import LATE_VERSIONS
from .patch import is_quantized
from .rule import Rewrite
from .rules.quantization import in_floats
from .scope import only_computes
from .search import Search
from .troubles import Harm, Step, Trouble

FLOAT_BORDERS = Rewrite(
    "float-borders", "8-bit tensors reach and leave the delegate as floats; the CPU converts them."
)
CPU_AT_THE_ENDS = Rewrite(
    "cpu-at-the-ends", "The ops that stay on the CPU run before or after all the others."
)
_READING, _WRITING = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE"), "ASSIGN_VARIABLE"


def is_8_bit(value: Value) -> bool:
    return is_quantized(value) and value.dtype in ("int8", "uint8") and value.data is None


def float_borders(search: Search, on_cpu: Collection[Node], trouble: Trouble) -> None:
    edit, scope = search.edit, search.scope
    delegated = {node.op for node in search.working_nodes() if node not in on_cpu}
    handed_over = {*edit.outputs, *(value for node in on_cpu for value in node.operands)}
    inside: dict[Value, Value] = {}  # what the delegate's ops read in place of a tensor
    nodes: list[Node] = []

    def convert(node: Node, name: str, x: Value, y: Value, late: bool) -> Value:
        patch = GraphEditor()
        patch.op(name, x, outputs=[y])
        made = replace(patch.nodes[0], origins=node.origins)
        if late:
            made = replace(made, op=replace(made.op, version=LATE_VERSIONS[name]))
            scope.on_cpu.add(made.op)
        nodes.append(made)
        search.record(Step(FLOAT_BORDERS, trouble, node.origins, node.name), [made])
        return y

    def comes_from_outside(x: Value) -> bool:
        return is_8_bit(x) and (x not in scope.producers or scope.producers[x].op not in delegated)

    for node in edit.nodes:
        if node.op not in delegated:
            nodes.append(node)
            continue
        entering = [x for x in node.operands if comes_from_outside(x)]
        leaving = [y for y in node.outputs if is_8_bit(y) and y in handed_over]
        if node.name == "DEQUANTIZE" and entering:
            convert(node, node.name, entering[0], node.outputs[0], late=True)
            continue
        for x in entering:
            if x not in inside:
                inside[x] = convert(
                    node, "QUANTIZE", convert(node, "DEQUANTIZE", x, _floats(x), True), _twin(x), False
                )
        inside.update((y, _twin(y)) for y in leaving)
        is_last = node.name == "QUANTIZE" and leaving and not is_8_bit(node.operands[0])
        nodes.append(node.substituted(inside))
        for y in leaving:
            real = node.operands[0] if is_last else convert(node, "DEQUANTIZE", inside[y], _floats(y), False)
            convert(node, "QUANTIZE", real, y, late=True)
    edit.nodes = nodes
    search.tidy()
    left = {node.op for node in on_cpu} | scope.on_cpu
    search.apply(in_floats, _across_partitions(search, left), trouble)


def _across_partitions(search: Search, left: Collection[Op]) -> list[Node]:
    """The delegate's ops that read an 8-bit tensor from an earlier partition, which may run on the CPU.

    TFLite puts each op in the first partition in which its operands are ready. So a DEQUANTIZE joins the op
    whose result it reads, and a reader that works in floats gets floats across the border.
    """
    stages: dict[Value, int] = {}  # the CPU's are even, and the delegate's odd
    readers = []
    for node in search.working_nodes():
        stage, is_delegated = max((stages.get(x, 0) for x in node.operands), default=0), node.op not in left
        stage += stage % 2 != is_delegated
        stages.update(dict.fromkeys(node.outputs, stage))
        if is_delegated and any(is_8_bit(x) and stages.get(x, stage) != stage for x in node.operands):
            readers.append(node)
    return readers


def cpu_at_the_ends(search: Search, on_cpu: Collection[Node], backend: str) -> None:
    """A GPU delegate takes one run of ops, so the CPU's come first where they can, and its writes last."""
    edit, may_move_state = search.edit, _reads_before_writing(search)
    first: list[Node] = []
    later: set[Value] = set()
    for node in edit.nodes:
        is_free = (
            only_computes(node)
            or node.op in search.scope.on_cpu
            or (may_move_state and node.name in _READING)
        )
        if node in on_cpu and is_free and later.isdisjoint(node.operands):
            first.append(node)
        else:
            later.update(node.outputs)
    last = [node for node in edit.nodes if node.name == _WRITING and may_move_state]
    order = [*first, *(node for node in edit.nodes if node not in first and node not in last), *last]
    if order != edit.nodes:
        edit.nodes = order
        moved = tuple(index for node in (*first, *last) for index in node.origins)
        search.record(Step(CPU_AT_THE_ENDS, Trouble(backend, Harm.REFUSED, "it runs on the CPU"), moved), [])


def _reads_before_writing(search: Search) -> bool:
    """Whether each resource variable is only read and then written, by ops of this very graph."""
    written = set[object]()
    for node in search.edit.nodes:
        callees = [
            search.scope.graphs[number] for number in ops.callees(node.op) if node.name not in _READING
        ]
        if any(value.dtype == "resource" for graph in callees for value in graph.values):
            return False
        if any(value.dtype == "resource" for value in node.operands):
            handle = search.scope.producers.get(node.operands[0])
            if handle is None or handle.name != "VAR_HANDLE" or node.name not in (*_READING, _WRITING):
                return False
            if node.name == _WRITING:
                written.add(repr(handle.op.options))
            elif repr(handle.op.options) in written:
                return False
    return True


def _floats(value: Value) -> Value:
    return Value(f"{value.name}@float", value.shape, dynamic_axes=value.dynamic_axes)


def _twin(value: Value) -> Value:
    """It keeps the name, by which the op that writes it is known again."""
    return replace(value, stored_name=None)
