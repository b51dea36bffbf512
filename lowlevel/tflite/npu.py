"""LiteRT's NPU path: a vendor's plugin compiles parts of a model, and its dispatch library runs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ...bindings import litert as c
from ...bindings.runtime import Runtime
from ...bindings.vendors import COMPILER, VENDORS, Vendor
from ..errors import DriverError, UnavailableError, UnsupportedError
from ..fork import NPU
from ..model import GraphBuilder, Model, ops
from ..model.constants import unpacks_constant
from ..model.graph import Op, Quantization
from ..model.schema import enum_values
from .ahead_of_time import compile_for
from .litert import Environment
from .log import summarize
from .plan import COMPOSITE, Delegation, ExecutionPlan

DISPATCH_OP = "DISPATCH_OP"  # the custom op that stands for a compiled part
_Place = tuple[int, int]  # a subgraph, and an op of it
_INTEL_DEVICES = ("cpu", "gpu", "npu")  # LiteRtIntelOpenVinoGraphBackend


@dataclass(frozen=True)
class Npu:
    """What to compile for. With a `soc`, the tools of `release` do that before LiteRT sees the model."""

    vendor: Vendor
    device: str
    precision: str
    soc: str | None
    release: str

    @property
    def title(self) -> str:
        return f"the {self.vendor.maker} plugin"

    @property
    def options(self) -> tuple[str, str]:
        """The identifier and the TOML that litert_intel_openvino_options.cc reads."""
        if self.vendor != VENDORS["intel"]:
            return "liteprobe", ""
        hint = "".join(f'configs_map.{key} = "{value}"\n' for key, value in self._hints.items())
        return "intel_openvino", f"graph.-1.graph_backend = {_INTEL_DEVICES.index(self.device)}\n{hint}"

    @property
    def _hints(self) -> dict[str, str]:
        """Left alone, OpenVINO takes bfloat16 on a CPU that has it. Its NPUs have no choice."""
        return {} if self.device == "npu" else {"INFERENCE_PRECISION_HINT": f"f{self.precision[2:]}"}

    def named(self, processor: str) -> str:
        return f"{self.vendor.maker} on " + (
            processor if self.device == "cpu" else f"the {self.device.upper()}"
        )

    def can_compile(self, runtime: Runtime) -> bool:
        return bool(self.soc or runtime.compiler)

    def prepared(self, model: Model, runtime: Runtime) -> Model:
        if is_precompiled(model):
            return model
        if not self.can_compile(runtime):
            raise UnavailableError(
                f"{runtime.name} has no {COMPILER}{self.vendor.compiler}: add it, compile ahead of time with "
                "soc=MODEL, or give a precompiled model with --reference"
            )
        if not self.soc:
            return model
        flags = [f"--intel_openvino_configs_map={key}={value}" for key, value in self._hints.items()]
        flags = [*flags, f"--intel_openvino_graph_backends={self.device}"] * (self.vendor == VENDORS["intel"])
        return compile_for(model, self.vendor, self.soc, self.release, flags)

    def require_working(self, runtime: Runtime, build: Callable[[Model], object]) -> None:
        """A plugin that lacks its device or its SDK takes nothing, which says nothing about a model."""
        for model in _simplest_models():
            try:
                build(model)
                return
            except UnsupportedError as error:
                why = error
        cure = "; without Intel's NPU, use device=cpu" if self.vendor == VENDORS["intel"] else ""
        raise UnavailableError(
            f"{self.title} of {runtime.name} runs not even an ADD on the {self.device.upper()}, so it lacks "
            f"its device, driver or SDK ({why}){cure if self.device != 'cpu' else ''}"
        )


class NpuEnvironment(Environment):
    driver, hardware = NPU, c.kLiteRtHwAcceleratorNpu

    def __init__(self, runtime: Runtime, npu: Npu, processor: str) -> None:
        self.npu, self.title, self.device, self.software = npu, npu.title, npu.named(processor), False
        self.options_name, self.options = npu.options
        super().__init__(runtime)

    def prepared(self, model: Model) -> Model:
        return self.npu.prepared(model, self.runtime)

    def delegation(self, model: Model, log: str) -> Delegation:
        plans = [
            replace(plan, labels=tuple(map(subgraph.label, plan.on_cpu)))
            for subgraph, plan in zip(self.reader.subgraphs, self.reader.plans, strict=True)
        ]
        return dispatched(plans, model, self.title, log)


environment = cache(NpuEnvironment)


def is_precompiled(model: Model) -> bool:
    return any(op.name == DISPATCH_OP for graph in model.graphs for op in graph.ops)


def dispatched(plans: Sequence[ExecutionPlan], model: Model, who: str, log: str) -> Delegation:
    """Like `delegation_of`, for plans of a graph that a plugin has rewritten, and whose numbers are others.

    Where several ops fit a node's label, all count as left on the CPU.
    """
    graphs, partitions = model.graphs, sum(plan.partitions for plan in plans)
    places = [(number, index) for number, graph in enumerate(graphs) for index in range(len(graph.ops))]
    by_label: dict[object, set[_Place]] = {}
    for number, index in places:
        code, name = _label(graphs[number].ops[index], model, number)
        for key in ((code, name), name, code):
            by_label.setdefault(key, set()).add((number, index))
    left = {(number, index) for number, index in places if graphs[number].is_kept_from_delegates}
    # LiteRT drops such an op as dead, so its absence proves nothing.
    left |= {(number, index) for number, index in places if not graphs[number].ops[index].outputs}
    for code, name in {label for plan in plans for label in plan.labels} if partitions else ():
        # The last op of a composite that was inlined writes the composite's output.
        if not (found := by_label.get((code, name)) or by_label.get(name or code) or by_label.get(code)):
            raise DriverError("the execution plan has a node that is none of the model's ops")
        left |= found
    left |= _with_composites(model, left)
    if not partitions or all(
        (n, i) in left or unpacks_constant(graphs[n], graphs[n].ops[i]) for n, i in places
    ):
        names = ", ".join(dict.fromkeys(op.name for op in model.graph.ops)) or "it has none"
        raise UnsupportedError(f"{who} took none of the model's ops ({summarize([log]) or names})")
    cpu_ops = tuple(sorted(index for number, index in left if number == 0))
    return Delegation(model.total_ops - len(left), model.total_ops, (), (), cpu_ops, partitions, log)


def _label(op: Op, model: Model, number: int) -> tuple[int, str]:
    code = enum_values("BuiltinOperator").get("CUSTOM" if op.custom is not None else op.name, -1)
    return code, "".join(model.graphs[number].values[output].name for output in op.outputs[:1])


def _with_composites(model: Model, left: set[_Place], number: int = 0) -> set[_Place]:
    """A composite is left if any of its decomposition is. If its own output shows so, all of that counts."""
    found = set[_Place]()
    for index, op in enumerate(model.graphs[number].ops):
        for callee in ops.callees(op):
            inner = {(callee, each) for each in range(len(model.graphs[callee].ops))}
            whole = inner if op.name == COMPOSITE and (number, index) in left else set()
            found |= whole | _with_composites(model, left | whole, callee)
            if op.name == COMPOSITE and inner & (left | found):
                found.add((number, index))
    return found


def _simplest_models() -> list[Model]:
    """Some NPUs take only integers."""
    models = []
    for dtype, grid in (("float32", None), ("int8", Quantization((0.1,), (0,)))):
        builder = GraphBuilder()
        terms = [builder.input((1, 8, 8, 4), dtype, quantization=grid) for _ in range(2)]
        models.append(builder.model(builder.op("ADD", *terms, quantization=grid)))
    return models
