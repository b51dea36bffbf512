"""The compiler's entry points."""

from __future__ import annotations

from collections.abc import Sequence

from ...model.graph import Graph, Value
from .bundle import bundle
from .emit import NAME, Kernel, emit
from .fuse import Group, fuse
from .lower import lower
from .nodes import Kind, Node
from .places import Block, Place, assign, dense
from .plan import Launch, Plan, Port, Target
from .templates import render


def compile_graph(graph: Graph, target: Target) -> Plan:
    inputs, outputs = lower(graph, target)
    values = [graph.values[index] for index in (*graph.inputs, *graph.outputs)]
    ports = {
        node: dense(node.shape, value.dtype, value.quantization)
        for node, value in zip((*inputs, *outputs), values, strict=True)
    }
    groups, places = fuse(outputs, ports, target)
    bundles = (
        bundle(groups, places) if target.side_by_side and not target.serial else [[group] for group in groups]
    )
    kernels = [emit(together, places, target) for together in bundles]
    numbers, scratch = assign(
        [kernel.blocks for kernel in kernels], [place.block for place in ports.values()]
    )
    source, launches = _link(bundles, kernels, numbers, target)
    described = tuple(map(_port, values))
    return Plan(source, described[: len(inputs)], described[len(inputs) :], tuple(scratch), launches)


def compile_copy(source: Place, destination: Place, target: Target) -> tuple[str, Launch]:
    """A program whose one kernel converts between layouts and types."""
    origin = Node(Kind.INPUT, "", source.shape)
    copy = Node(Kind.ELEMENTWISE, "COPY", source.shape, (origin,), origin="COPY")
    group = Group(copy, None, [copy])
    kernel = emit([group], {origin: source, copy: destination}, target)
    text, (launch,) = _link([[group]], [kernel], {source.block: 0, destination.block: 1}, target)
    return text, launch


def _port(value: Value) -> Port:
    return Port(value.name, value.shape, value.dtype, None if "float" in value.dtype else value.quantization)


def _label(group: Group) -> str:
    ops = "+".join(dict.fromkeys(node.origin for node in group.nodes))
    return f"{ops} {'x'.join(map(str, group.root.shape))}"


def _link(
    bundles: Sequence[Sequence[Group]], kernels: Sequence[Kernel], numbers: dict[Block, int], target: Target
) -> tuple[str, tuple[Launch, ...]]:
    """One program for all launches, in which repeated layers share a kernel."""
    names: dict[str, str] = {}
    launches = []
    for groups, kernel in zip(bundles, kernels, strict=True):
        name = names.setdefault(kernel.text, f"k{len(names)}")
        label = " | ".join(map(_label, groups))
        memory = tuple(numbers[block] for block in kernel.blocks)
        launches.append(
            Launch(label, name, memory, kernel.constants, kernel.items, kernel.group, kernel.tunable)
        )
    parts = [
        render("PRELUDE"),
        render("HALF_ARITHMETIC" if target.precision == "fp16" else "FLOAT_ARITHMETIC"),
    ]
    if any(block.memory.extent for block in numbers):
        parts.append(render("SAMPLER"))
    return "\n".join([*parts, *(text.replace(NAME, name) for text, name in names.items())]), tuple(launches)
