"""Writes the kernel of one launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model.graph import Array
from . import frame, large
from .chain import Chain
from .fuse import Group
from .nodes import AXES, Expr, NodeKind
from .places import Allocation, Place, sliced
from .plan import DeviceTraits
from .schedule import Schedule, as_whole_kernel, in_steps
from .templates import Callee, render
from .tiling import Steps
from .weights import READERS

NAME = "KERNEL"  # stands for the kernel's name until identical kernels have been merged
KERNEL_START = "#define MEMORY "
_C_TYPES = {
    "float32": "float",
    "float16": "half",
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
}
_OPERANDS = ("a", "b", "third", "fourth")  # as elementwise sections name them
_EXTENTS = ("batch", "height", "width", "channels")
_CONSTANTS = "constants"
_FETCHED_BYTES = range(64 << 10, 8 << 20)  # of a kernel. With more, it is bound by bandwidth
_WIDEST_VECTOR_BYTES = 64  # float16, which is 16 floats


@dataclass(frozen=True)
class Kernel:
    text: str
    blocks: tuple[Allocation, ...]  # its arguments
    constants: bytes
    items: int
    group: int
    tunable: bool


def emit(
    chains: Sequence[Chain], places: Mapping[Expr, Place], device: DeviceTraits, fetches: bool = False
) -> Kernel:
    """`fetches` asks for the constants ahead of their use, where the device can."""
    return _Emitter(places, device, fetches and device.ptx).kernel(chains)


def _extents(node: Expr) -> dict[str, Any]:
    params: dict[str, Any] = dict(zip(_EXTENTS, node.shape, strict=True))
    params |= {"pixels": node.pixels, "slices": node.slices, "count": node.pixels * node.slices}
    if node.inputs:
        params |= {f"in_{name}": extent for name, extent in zip(_EXTENTS, node.inputs[0].shape, strict=True)}
        params["in_slices"] = node.inputs[0].slices
    return params


def _access(place: Place, memory: str) -> tuple[str, dict[str, Any]]:
    """The end of the name of the section that reaches `place`, and its parameters."""
    extent, grid = place.block.memory.extent, place.quantization
    params: dict[str, Any] = {
        **{f"s{axis}": stride for axis, stride in zip(AXES, place.strides, strict=True)},
        "memory": memory,
        "offset": place.offset,
        "channels": place.shape[3],
        "padded": place.padded,
        "type": _C_TYPES[place.dtype],
        "half": "_HALF" if place.dtype == "float16" else "",
        "image_width": extent[0] if extent else 0,
        "quantized": False,
        "scale": 1.0,
        "zero": 0.0,
    }
    if grid is not None and not place.dtype.startswith("float"):
        limits = np.iinfo(place.dtype)
        params |= {"quantized": True, "scale": float(grid.scale[0]), "zero": float(grid.zero_point[0])}
        params |= {"lowest": float(limits.min), "highest": float(limits.max)}
    if extent:
        return "IMAGE", params
    return "VECTOR" if place.vectorized else "LANES", params


class _Emitter:
    def __init__(self, places: Mapping[Expr, Place], device: DeviceTraits, fetches: bool) -> None:
        self.places, self.device, self.fetches = places, device, fetches
        self.functions: list[str] = []
        self.sources: dict[Allocation, str] = {}
        self.results: dict[Allocation, str] = {}
        self.constants = bytearray()
        self.held: dict[Expr, dict[str, Any]] = {}  # the results in local memory, and how to reach them

    def kernel(self, chains: Sequence[Chain]) -> Kernel:
        (first, *others) = [group for chain in chains for group in chain.groups]
        if first.anchor is not None and first.anchor.alone:
            plan: Schedule | None = large.schedule(first.anchor, self.device)
        else:
            plan = None if others else as_whole_kernel(first, self.device)
        if plan is None:
            text, items, threads = self.chains(chains)
        else:
            text, items, threads = render(plan.section, self.prepare(first, plan, {})), plan.items, plan.group
        declared = {
            name: "__read_only image2d_t" if block.memory.extent else "const __global float* restrict"
            for block, name in self.sources.items()
        }
        for block, name in self.results.items():
            declared[name] = "__write_only image2d_t" if block.memory.extent else "__global float* restrict"
        if self.constants:
            declared[_CONSTANTS] = "const __global float* restrict"
        lines = [
            f"{KERNEL_START}{', '.join(f'{kind} {name}' for name, kind in declared.items())}",
            f"#define PARAMS MEMORY{'' if plan else ', __local float4* scratch'}",
            f"#define ARGS {', '.join(declared)}{'' if plan else ', scratch'}",
            *self.functions,
            text,
            "#undef MEMORY\n#undef PARAMS\n#undef ARGS\n",
        ]
        blocks, tunable = (*self.sources, *self.results), plan is not None and plan.section == "MAP"
        return Kernel("\n".join(lines), blocks, bytes(self.constants), items, threads, tunable)

    def chains(self, chains: Sequence[Chain]) -> tuple[str, int, int]:
        """A kernel whose work groups are dealt out to the chains; its work items, and those of a group."""
        divisions = [chain.division(self.device) for chain in chains]
        threads, start = max(division.threads for division in divisions), 0
        stages: list[list[dict[str, Any]]] = []
        for chain, division in zip(chains, divisions, strict=True):
            stages.append([])
            for group, task, share in zip(chain.groups, chain.tasks, division.shares, strict=True):
                plan = in_steps(group.anchor, task, share, division.bands, self.device)
                where = {"start": start, "groups": division.groups, "threads": threads}
                if share.held:
                    self.held[group.root] = {**_extents(group.root), **plan.params, **where}
                params = self.prepare(group, plan, where, group.root not in chain.unstored)
                params |= {step: f"{NAME}_{len(self.functions)}_{step}" for step in frame.steps_of(task)}
                self.functions.append(render(plan.section, params))
                stages[-1].append(params)
            start += division.groups
        scratch = max(division.scratch for division in divisions)
        items, opening = start * threads, ""
        if self.fetches and len(self.constants) in _FETCHED_BYTES:
            opening = render("FETCH_CONSTANTS", {"floats": len(self.constants) // 4, "items": items}) + "\n"
        return frame.kernel(NAME, stages, threads, scratch, opening), items, threads

    def prepare(
        self, group: Group, plan: Schedule, where: Mapping[str, Any], stored: bool = True
    ) -> dict[str, Any]:
        """Defines the group's functions, and returns the parameters of the schedule's section."""
        self.group, self.callees = group, dict[Expr, Callee]()
        root, anchor = group.root, group.anchor
        params = {**_extents(anchor or root), **plan.params, **where, "kernel": NAME}
        params["write"] = self.writer(root, params, stored)
        if anchor is None:
            return params
        params |= {**anchor.params, **{f"in{i}": self.callee(s) for i, s in enumerate(anchor.inputs)}}
        if plan.weights is not None:
            weights = f"({_CONSTANTS} + {self.add_constant(plan.weights)})"
            params |= {"weights": weights, "stored": plan.weight_form}
        if anchor.section == "CONV_2D":
            params["patch"] = self.define(render("PATCH", params))
        elif anchor.section == "BATCH_MATMUL":
            params |= {"patch": self.define(render("MATRIX_ROW", params)), "size_x": 1}
        if plan.section in (Steps.PRODUCT.value, "BLOCKED_PRODUCT"):
            reader = "RIGHT_MATRIX" if plan.weights is None else READERS[plan.weight_form]
            params["read_weights"] = render(reader, params)
        return params

    def computes(self, node: Expr) -> bool:
        return node in self.group.nodes

    def define(self, body: str, section: str = "FUNCTION", **params: Any) -> Callee:
        name = f"{NAME}_{len(self.functions)}"
        self.functions.append(render(section, {"name": name, "body": body, **params}))
        return Callee(name)

    def add_constant(self, data: Array) -> int:
        """Returns its offset in floats."""
        self.constants += bytes(-len(self.constants) % _WIDEST_VECTOR_BYTES)
        offset = len(self.constants) // 4
        self.constants += data.tobytes()
        return offset

    def writer(self, root: Expr, share: Mapping[str, Any], stored: bool) -> Callee:
        steps = [render("HOLD", self.held[root])] if root in self.held else []
        if stored:
            if not share.get("split", True):
                steps.append(render("STORE_ONCE", share))
            place = self.places[root]
            if root in self.held and place.dtype == "float16":
                steps.insert(0, render("AS_STORED_IN_HALF"))
            form, params = _access(place, self.results.setdefault(place.block, f"output{len(self.results)}"))
            if params["quantized"]:
                steps.append(render("TO_STEPS", params))
            steps.append(render(f"STORE_{form}", params))
        return self.define("\n".join(steps), "WRITER", value=self.callee(root))

    def callee(self, node: Expr) -> Callee:
        if node not in self.callees:
            self.callees[node] = self.define(self.body(node))
        return self.callees[node]

    def load(self, place: Place, memory: str = "") -> str:
        form, params = _access(
            place, memory or self.sources.setdefault(place.block, f"input{len(self.sources)}")
        )
        return render(f"LOAD_{form}", params)

    def body(self, node: Expr) -> str:
        if node.kind is NodeKind.CONSTANT and node.data is not None:
            padded = np.pad(node.data, ((0, 0), (0, 0), (0, 0), (0, -node.shape[3] % 4)))
            place = replace(sliced(node.shape, "hwdc4", "float32"), offset=self.add_constant(padded))
            return self.load(place, _CONSTANTS)
        if node.kind is NodeKind.CONSTANT:
            arrays = {name: array for name, array in node.params.items() if isinstance(array, np.ndarray)}
            pointers = {
                name: f"({_CONSTANTS} + {self.add_constant(array)})" for name, array in arrays.items()
            }
            return render(node.section, {**_extents(node), **node.params, **pointers})
        if not self.computes(node):
            return render("LOAD_HELD", self.held[node]) if node in self.held else self.load(self.places[node])
        if node is self.group.anchor:
            return render("RESULT")
        if node.kind is NodeKind.ELEMENTWISE:
            operands = [
                f"  const float4 {name} = {self.broadcast(source, node)};"
                for name, source in zip(_OPERANDS, node.inputs, strict=False)
            ]
            return "\n".join([*operands, render(node.section, node.params)])
        stored = self.places.get(node.inputs[0])
        if node.section == "RESHAPE" and stored and stored.contiguous and node.inputs[0] not in self.held:
            return self.load(stored.reshaped(node.shape))
        params = {**_extents(node), **node.params}
        for position, source in enumerate(node.inputs):
            whole = self.callee(source)
            params[f"in{position}"] = (
                self.define(render("ONE_LANE", {"whole": whole})) if node.by_lane else whole
            )
        text = render(node.section, params)
        return render("BY_LANE", {**params, "moved": self.define(text)}) if node.by_lane else text

    def broadcast(self, source: Expr, node: Expr) -> str:
        at = [
            axis if have == want else "0"
            for axis, have, want in zip(AXES, source.shape, node.shape, strict=True)
        ]
        slice_ = f"{self.callee(source)}(ARGS, acc, {', '.join(at)})"
        return f"{slice_}.xxxx" if at[3] == "0" else slice_
