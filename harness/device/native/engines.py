"""The host's half of the native agent's engines. Each raises the errors that a runner would."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....bindings.mediapipe_ops import VERSIONS
from ....bindings.tflite import TYPE_CODES
from ....lowlevel.cl.cache import build_options
from ....lowlevel.cl.compiler.plan import Plan, Port, Scratch
from ....lowlevel.cl.context import CHANNEL_TYPES
from ....lowlevel.cl.device import ClDevice
from ....lowlevel.cl.options import choose_target
from ....lowlevel.cl.planning import Planner
from ....lowlevel.cl.tuning import effort_for
from ....lowlevel.errors import UnavailableError, UnsupportedError
from ....lowlevel.model import Model, Value
from ....lowlevel.model.graph import NUMERIC_TYPES, Array
from ....lowlevel.poison import poison_for
from ....lowlevel.runners import RunnerInfo
from ....lowlevel.runners.cl import options_of
from ....lowlevel.runners.gpu import cannot_start
from ....lowlevel.runners.interpreted import OWN_DELEGATE, InterpretedRunner
from ....lowlevel.runners.registry import runner_class
from ....lowlevel.runners.spec import Spec
from ....lowlevel.tflite import plan as tflite_plan
from ....lowlevel.tflite.interpreter import refusal
from ....lowlevel.tflite.log import summarize
from ...agent.protocol import Message, ProtocolError, field, typed
from .machine import NativeMachine

_NO_CACHE = "cache_dir has no effect: the native agent relies on the driver's own cache"


@dataclass
class Engine:
    machine: NativeMachine
    spec: Spec
    run: Callable[[Sequence[Array]], list[Array]]

    def describe(self) -> str:
        return runner_class(self.spec.name).describe(self.spec, self.machine)

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        """A delegate's precision is for the caller to fill in."""
        raise NotImplementedError

    def infer(self, model: Model, arrays: list[Array]) -> list[Array]:
        self.open(model, None)
        return self.run(arrays)

    def _open(self, engine: str, time_on: Sequence[Array] | None, **fields: object) -> Message:
        return self.machine.request("open", "building the model", engine=engine, time_on=time_on, **fields)


class TfLiteEngine(Engine):
    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        runner, device = runner_class(self.spec.name), self.describe()
        assert issubclass(runner, InterpretedRunner)
        recipe = runner.recipe(self.spec, model, self.machine)
        fields = model_fields(model, model.graph.varying)
        if recipe:
            fields["delegate"] = {
                key: vars(recipe)[key] for key in ("title", "library", "functions", "options")
            }
        reply = self._open(
            "tflite", time_on, library=self.machine.tflite(), threads=runner.threads(self.spec), **fields
        )
        if step := field(reply, "failed_to", str | None):
            raise self._refusal(
                model, step, recipe.title if recipe else "TFLite", summarize([field(reply, "log", str)])
            )
        if recipe:
            return RunnerInfo.delegated(device, "", delegation_in(reply, model, recipe.title))
        return RunnerInfo.whole(
            device, "", model, [OWN_DELEGATE] if field(reply, "any_delegated", bool) else []
        )

    def _refusal(self, model: Model, step: str, who: str, log: str) -> Exception:
        custom = dict.fromkeys(op.name for graph in model.graphs for op in graph.ops if op.custom is not None)
        if "custom op" in log.lower() and (lacking := [name for name in custom if name in VERSIONS]):
            return UnavailableError(f"the native agent lacks MediaPipe's custom ops, such as {lacking[0]}")
        return (self.spec.name == "gpu" and cannot_start(log)) or refusal(step, who, log, list(custom))


class OpenClEngine(Engine):
    """The host compiles the plan, and the agent builds and enqueues it."""

    def describe(self) -> str:
        if self.spec["io"] != "host":
            raise UnavailableError(f"only the Python agent has io={self.spec['io']}")
        return super().describe()

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        name, self._device = self.describe(), self.machine.cl_device(self.spec["device"])
        target, notes = choose_target(
            self._device, options_of(self.spec), self.machine.image_types(self._device)
        )
        planner = Planner(self._group_limits, self._run_once, self._device)
        self._open_plan(planner.plan(model, target, notes), time_on)
        if self.spec["cache_dir"]:
            notes.append(_NO_CACHE)
        info = RunnerInfo.whole(name, target.precision, model, notes, self._device.software)
        return replace(info, toward_zero=self._device.toward_zero)

    def _program(self, plan: Plan) -> Message:
        return {**naming(self._device), "source": plan.source, "options": build_options(self._device)}

    def _group_limits(self, plan: Plan, kernels: Sequence[str]) -> Sequence[int]:
        fields = {"kernels": kernels, **self._program(plan)}
        limits = typed(
            self.machine.request("opencl_group_limits", "building the model", **fields), "limits", list[int]
        )
        if len(limits) != len(kernels):
            raise ProtocolError("a kernel has no limit")
        return limits

    def _run_once(self, plan: Plan) -> list[Array]:
        self._open_plan(plan, None)
        return self.run([])

    def _open_plan(self, plan: Plan, time_on: Sequence[Array] | None) -> None:
        sizes = [
            math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in (*plan.inputs, *plan.outputs)
        ]
        groups, tries = effort_for(self._device, self.spec["usage"])
        self._open(
            "opencl",
            time_on,
            inputs=list(map(port, plan.inputs)),
            outputs=list(map(port, plan.outputs)),
            memory=list(map(_memory, (*map(Scratch, sizes), *plan.scratch))),
            launches=[
                {**vars(each), "constants": np.frombuffer(each.constants, np.uint8)} for each in plan.launches
            ],
            groups_to_try=groups,
            tries=tries,
            **self._program(plan),
        )


def delegation_in(reply: Message, model: Model, who: str) -> tflite_plan.Delegation:
    plans = typed(reply, "plans", list[tflite_plan.ExecutionPlan])
    return tflite_plan.delegation_of(plans, model, who, field(reply, "log", str))


def naming(device: ClDevice) -> Message:
    return {"opencl": [device.library], "device": device.raw}


def _memory(scratch: Scratch) -> Message:
    fields: Message = {"bytes": int(scratch.nbytes)}
    if scratch.extent is None:
        return {**fields, "initial": np.frombuffer(scratch.initial, np.uint8) if scratch.initial else None}
    width, height = map(int, scratch.extent)
    return {**fields, "width": width, "height": height, "channel_type": CHANNEL_TYPES[scratch.dtype]}


def model_fields(model: Model, varying: Sequence[int] | frozenset[int]) -> Message:
    """The fields of `open` that hold a model. Only the `varying` tensors are poisoned."""
    graph = model.graph

    def listed(indices: Sequence[int]) -> list[Message]:
        return [{**port(graph.values[i]), "tensor": i, "varying": i in varying} for i in indices]

    return {
        "model": model,
        "inputs": listed(graph.inputs),
        "outputs": listed(graph.outputs),
    }


def port(value: Value | Port) -> Message:
    if value.dtype not in NUMERIC_TYPES:
        raise UnsupportedError(f"{value.name!r} is a {value.dtype} tensor; only numeric I/O is handled")
    kind = {
        "dtype": value.dtype,
        "type": TYPE_CODES[value.dtype],
        "poison": np.asarray(poison_for(value.dtype)),
    }
    return {**kind, "shape": list(map(int, value.shape)), "varying": True}
