"""From a model to the plan for one device. It makes no OpenCL call, so the device may be elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..model.graph import Array, Graph
from ..model.shapes import with_inferred_shapes
from .compiler.build import compile_graph
from .compiler.lower import check_op_set
from .compiler.plan import DeviceTraits, Plan
from .folding import fold_constants


@dataclass(frozen=True)
class Planner:
    """What planning has to ask of the device."""

    group_limits: Callable[[Plan, Sequence[str]], Sequence[int]]  # the largest work group of each kernel
    run: Callable[[Plan], list[Array]]  # a plan without inputs
    exact: DeviceTraits  # for computing constants

    def plan(self, graph: Graph, target: DeviceTraits, notes: list[str]) -> Plan:
        """Adds a note for each fall-back."""
        check_op_set(graph)
        folded = fold_constants(
            with_inferred_shapes(graph), lambda part: self.run(self._compile(part, self.exact, []))
        )
        plan = self._compile(folded, target, notes)
        if target.max_image and (left := sum(scratch.extent is None for scratch in plan.scratch)):
            notes.append(f"{left} tensor(s) exceed the device's largest image, and are buffers")
        return plan

    def _compile(self, graph: Graph, target: DeviceTraits, notes: list[str]) -> Plan:
        """Mobile GPUs allow a kernel that needs many registers a smaller work group than they advertise."""
        plan = compile_graph(graph, target)
        fixed = {step.kernel: step.group for step in plan.launches if not step.tunable and step.group > 1}
        limits = self.group_limits(plan, list(fixed)) if fixed else ()
        for allowed, group in zip(limits, fixed.values(), strict=True):
            if 0 < allowed < group:
                notes.append(
                    f"work groups are limited to {allowed}, the most that the driver allows a kernel"
                )
                return self._compile(graph, replace(target, max_work_group=allowed), notes)
        return plan
