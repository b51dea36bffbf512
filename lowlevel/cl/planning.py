"""From a model to the plan for one device. It makes no OpenCL call, so the device may be elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import UnsupportedError
from ..model import GraphBuilder, Model, ops
from ..model.flatten import Flat, flatten, reachable_ops
from ..model.graph import Array
from .compiler.build import compile_graph
from .compiler.plan import DeviceTraits, Plan
from .compiler.rules import RULES
from .compiler.templates import render
from .device import ClDevice
from .options import ClOptions, choose_target

KNOWN_OPS = reachable_ops(RULES)
# As floats, these are subnormal or a signalling NaN.
_FRAGILE = np.array([[1, 2, 3, 1000], [-5, 2**22, -(2**31) + 9, 0x7F800001]], np.int32)
_keeps_integers: dict[ClDevice, bool] = {}


@dataclass(frozen=True)
class Planner:
    """What planning has to ask of the device."""

    group_limits: Callable[[Plan, Sequence[str]], Sequence[int]]  # the largest work group of each kernel
    run: Callable[[Plan], list[Array]]  # a plan without inputs
    device: ClDevice

    def plan(self, model: Model, target: DeviceTraits, notes: list[str]) -> Plan:
        """Adds a note for each fall-back."""
        if missing := sorted({op.name for op in model.graph.ops if ops.definition(op).name not in KNOWN_OPS}):
            raise UnsupportedError(f"the OpenCL runner has no kernel for {', '.join(missing)}")
        # The kernels compute the constants too, so that no op is written twice.
        exact, _ = choose_target(self.device, ClOptions())
        flat = flatten(model.graphs, lambda part: self.run(self._compile(Flat(part, ()), exact, [])), RULES)
        plan = self._compile(flat, target, notes)
        if target.max_image and (left := sum(scratch.extent is None for scratch in plan.scratch)):
            notes.append(
                f"{left} tensor(s) are buffers: they hold integers or state, or exceed the largest image"
            )
        return plan

    def _compile(self, flat: Flat, target: DeviceTraits, notes: list[str]) -> Plan:
        """Mobile GPUs allow a kernel that needs many registers a smaller work group than they advertise."""
        plan = compile_graph(flat.graph, target, flat.states)
        if not self.device.subnormals and render("INTEGER_PRELUDE") in plan.source:
            self._require_integers()
        fixed = {step.kernel: step.group for step in plan.launches if not step.tunable and step.group > 1}
        if target.ptx or not fixed:  # NVIDIA fits a kernel to its work group, yet always answers 256
            return plan
        for allowed, group in zip(self.group_limits(plan, list(fixed)), fixed.values(), strict=True):
            if 0 < allowed < group:
                notes.append(
                    f"work groups are limited to {allowed}, the most that the driver allows a kernel"
                )
                return self._compile(flat, replace(target, max_work_group=allowed), notes)
        return plan

    def _require_integers(self) -> None:
        """Kernels hold an integer's bits in a float. A device without subnormals may not leave them alone."""
        if self.device not in _keeps_integers:
            builder, other = GraphBuilder(), _FRAGILE[::-1]
            total = builder.op("ADD", builder.constant(_FRAGILE), builder.constant([1], "int32"))
            picked = builder.op("SELECT_V2", builder.constant(other > 0), total, builder.constant(other))
            graph = builder.graph(picked, builder.op("REDUCE_MAX", picked, builder.constant([0], "int32")))
            found = self.run(compile_graph(graph, choose_target(self.device, ClOptions())[0]))
            right = np.where(other > 0, _FRAGILE + 1, other)
            _keeps_integers[self.device] = all(map(np.array_equal, found, (right, right.max(axis=0))))
        if not _keeps_integers[self.device]:
            raise UnsupportedError(
                "the model computes with 32-bit integers, which the OpenCL runner holds in floats, and this "
                "device's compiler flushes those"
            )
