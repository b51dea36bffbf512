"""From a model to the plan for one device. It makes no OpenCL call, so the device may be elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..errors import UnsupportedError
from ..model import Model, ops
from ..model.flatten import Flat, flatten, reachable_ops
from ..model.graph import Array
from .compiler.build import compile_graph
from .compiler.plan import DeviceTraits, Plan
from .compiler.rules import RULES
from .device import ClDevice
from .options import ClOptions, choose_target

KNOWN_OPS = reachable_ops(RULES)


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
        fixed = {step.kernel: step.group for step in plan.launches if not step.tunable and step.group > 1}
        limits = self.group_limits(plan, list(fixed)) if fixed else ()
        for allowed, group in zip(limits, fixed.values(), strict=True):
            if 0 < allowed < group:
                notes.append(
                    f"work groups are limited to {allowed}, the most that the driver allows a kernel"
                )
                return self._compile(flat, replace(target, max_work_group=allowed), notes)
        return plan
