"""The compiler's entry points."""

from __future__ import annotations

from collections.abc import Sequence

from ...model.graph import Graph, Value
from ...model.shapes import with_inferred_shapes
from . import nodes
from .bundle import bundle
from .emit import NAME, Kernel, emit
from .fuse import Group, fuse
from .lower import lower
from .nodes import Expr, Kind
from .places import Block, Place, assign, dense
from .plan import DeviceTraits, Launch, Plan, Port
from .templates import render


def compile_graph(graph: Graph, device: DeviceTraits) -> Plan:
    inputs, outputs = lower(with_inferred_shapes(graph), device)
    values = [graph.values[index] for index in (*graph.inputs, *graph.outputs)]
    ports = {
        node: dense(node.shape, value.dtype, value.quantization)
        for node, value in zip((*inputs, *outputs), values, strict=True)
    }
    groups, places = fuse(outputs, ports, device)
    if device.side_by_side and not device.serial:
        bundles = bundle(groups, places)
    else:
        bundles = [[group] for group in groups]
    kernels = [emit(together, places, device) for together in bundles]
    numbers, scratch = assign(
        [kernel.blocks for kernel in kernels], [place.block for place in ports.values()]
    )
    source, launches = _link(bundles, kernels, numbers, device)
    described = tuple(map(_port, values))
    return Plan(source, described[: len(inputs)], described[len(inputs) :], tuple(scratch), launches)


def compile_copy(source: Place, destination: Place, device: DeviceTraits) -> tuple[str, Launch]:
    """A program whose one kernel converts between layouts and types."""
    origin = Expr(Kind.INPUT, "", source.shape)
    copy = nodes.copy(origin)
    group = Group(copy, None, [copy])
    kernel = emit([group], {origin: source, copy: destination}, device)
    text, (launch,) = _link([[group]], [kernel], {source.block: 0, destination.block: 1}, device)
    return text, launch


def _port(value: Value) -> Port:
    return Port(value.name, value.shape, value.dtype, None if "float" in value.dtype else value.quantization)


def _label(group: Group) -> str:
    ops = "+".join(dict.fromkeys(node.origin for node in group.nodes))
    return f"{ops} {'x'.join(map(str, group.root.shape))}"


def _link(
    bundles: Sequence[Sequence[Group]],
    kernels: Sequence[Kernel],
    numbers: dict[Block, int],
    device: DeviceTraits,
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
        render("HALF_ARITHMETIC" if device.precision == "fp16" else "FLOAT_ARITHMETIC"),
    ]
    if any(block.memory.extent for block in numbers):
        parts.append(render("SAMPLER"))
    return "\n".join([*parts, *(text.replace(NAME, name) for text, name in names.items())]), tuple(launches)
