"""The compiler's entry points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...model.graph import Array, Graph, Value
from . import nodes
from .bundle import bundle
from .chain import Chain, Chaining, alone
from .emit import NAME, Kernel, emit
from .fuse import Group, fuse
from .integers import stored_type
from .large import with_large_kernels
from .lower import lower
from .nodes import Expr, NodeKind
from .places import Allocation, Place, assign, dense
from .plan import DeviceTraits, Launch, Plan, Port
from .rewrite import for_chains
from .templates import render

_CACHED_BYTES = 16 << 20  # of weights, which a large GPU keeps in its cache from run to run


def compile_graph(graph: Graph, device: DeviceTraits, states: Sequence[Array] = ()) -> Plan:
    """Of a flat graph, whose last inputs and outputs are the state, with `states` as its first content."""
    inputs, outputs = lower(graph, device)
    sharing = device.side_by_side and not device.serial
    if sharing:
        outputs = with_large_kernels(for_chains(outputs), device)
    sides = zip((*inputs, *outputs), (*graph.inputs, *graph.outputs), strict=True)
    ports = {node: _in_memory(node, graph.values[index]) for node, index in sides}
    fed, given = len(inputs) - len(states), len(outputs) - len(states)
    before, after = [ports[node] for node in inputs[fed:]], [ports[node] for node in outputs[given:]]
    groups, places = fuse(outputs, ports, device)
    if sharing:
        bundles = bundle(Chaining(groups, outputs, places, device).chains(), places, device)
    else:
        bundles = [[alone(group)] for group in groups]
    # Only at the end, since any launch may still read the state that the run began with.
    for new, old in zip(after, before, strict=True):
        group, copied = _copy(new, old)
        bundles.append([alone(group)])
        places |= copied
    outgrows_cache = sum(value.nbytes for value in graph.values if value.data is not None) > _CACHED_BYTES
    kernels = [emit(together, places, device, outgrows_cache) for together in bundles]
    own = [ports[node].block for node in (*inputs[:fed], *outputs[:given])]
    kept = [place.block for place in (*before, *after)]
    numbers, scratch = assign([kernel.blocks for kernel in kernels], [*own, *kept], device.shares_memory)
    source, launches = _link(bundles, kernels, numbers, device)
    carried = [
        replace(old.block.memory, initial=state.tobytes()) for old, state in zip(before, states, strict=True)
    ]
    return Plan(
        source,
        tuple(_port(graph.values[index]) for index in graph.inputs[:fed]),
        tuple(_port(graph.values[index]) for index in graph.outputs[:given]),
        (*carried, *(place.block.memory for place in after), *scratch),
        launches,
    )


def _in_memory(node: Expr, value: Value) -> Place:
    return dense(node.shape, stored_type(value.dtype), value.quantization)


def _copy(source: Place, destination: Place) -> tuple[Group, dict[Expr, Place]]:
    origin = Expr(NodeKind.INPUT, "", source.shape)
    copy = nodes.copy(origin)
    return Group(copy, None, [copy]), {origin: source, copy: destination}


def compile_copy(source: Place, destination: Place, device: DeviceTraits) -> tuple[str, Launch]:
    """A program whose one kernel converts between layouts and types."""
    group, places = _copy(source, destination)
    kernel = emit([alone(group)], places, device)
    text, (launch,) = _link([[alone(group)]], [kernel], {source.block: 0, destination.block: 1}, device)
    return text, launch


def _port(value: Value) -> Port:
    return Port(value.name, value.shape, value.dtype, None if "float" in value.dtype else value.quantization)


def _label(group: Group) -> str:
    ops = "+".join(dict.fromkeys(node.origin for node in group.nodes if node.origin))
    return f"{ops} {'x'.join(map(str, group.root.shape))}"


def _link(
    bundles: Sequence[Sequence[Chain]],
    kernels: Sequence[Kernel],
    numbers: dict[Allocation, int],
    device: DeviceTraits,
) -> tuple[str, tuple[Launch, ...]]:
    """One program for all launches, in which repeated layers share a kernel."""
    names: dict[str, str] = {}
    launches = []
    for chains, kernel in zip(bundles, kernels, strict=True):
        name = names.setdefault(kernel.text, f"k{len(names)}")
        label = " | ".join(" > ".join(map(_label, one.groups)) for one in chains)
        memory = tuple(numbers[block] for block in kernel.blocks)
        launches.append(
            Launch(label, name, memory, kernel.constants, kernel.items, kernel.group, kernel.tunable)
        )
    parts = [
        render("PRELUDE"),
        render("WEIGHT_FORMS"),
        render("HALF_ARITHMETIC" if device.precision == "fp16" else "FLOAT_ARITHMETIC"),
    ]
    if any(node.raw for chains in bundles for one in chains for node in one.nodes):
        parts.append(render("INTEGER_PRELUDE"))  # an embedded profile may lack long, and can do without it
    if device.tensor_cores:
        parts += map(render, ("WHOLE_HALVES", "TENSOR_CORES", "FRAGMENTS"))
    if any(block.memory.extent for block in numbers):
        parts.append(render("SAMPLER"))
    return "\n".join([*parts, *(text.replace(NAME, name) for text, name in names.items())]), tuple(launches)
