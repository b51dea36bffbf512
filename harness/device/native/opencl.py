"""`cl` through the native agent: the host compiles the plan, and the agent builds and enqueues it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....bindings.opencl import OpenCL
from ....lowlevel.cl.cache import build_options
from ....lowlevel.cl.compiler.plan import Plan, Scratch
from ....lowlevel.cl.context import CHANNEL_TYPES
from ....lowlevel.cl.device import DEVICE_QUERIES, ClDevice, choose_among, device_from, ranked
from ....lowlevel.cl.options import ClOptions, choose_target
from ....lowlevel.cl.planning import Planner
from ....lowlevel.cl.tuning import effort_for
from ....lowlevel.errors import UnavailableError
from ....lowlevel.model import Model
from ....lowlevel.model.graph import Array
from ....lowlevel.runners import RunnerInfo
from ....lowlevel.runners.cl import options_of
from ...agent.protocol import Message, ProtocolError, field
from .backend import NativeBackend, Peer
from .ports import port

_NO_CACHE = "cache_dir has no effect: the native agent relies on the driver's own cache"


@dataclass(frozen=True)
class RemoteClDevice:
    """It stands for a context in `choose_target`. `device.raw` is its number in the agent's list."""

    device: ClDevice
    image_types: frozenset[str]

    @property
    def fields(self) -> Message:
        """How a request names it."""
        return {"opencl": [self.device.library], "device": self.device.raw}


def list_devices(agent: Peer, or_none: bool = False) -> list[RemoteClDevice]:
    """In the order of `cl:device=N`."""

    def ask() -> list[RemoteClDevice]:
        chosen = agent.remote.facts.opencl
        # A program started from a shell may not find a vendor's library by its name alone.
        vendor = "/vendor/lib" if agent.remote.platform.processor == "armv7" else "/vendor/lib64"
        folders = ("", f"{vendor}/", f"{vendor}/egl/") if agent.remote.platform.android else ("",)
        libraries = [chosen] if chosen else [folder + name for folder in folders for name in OpenCL.sonames]
        reply = agent.request(
            "opencl_devices", "listing OpenCL devices", opencl=libraries, queries=DEVICE_QUERIES
        )
        found = [
            _read(entry, number, field(reply, "library", str))
            for number, entry in enumerate(field(reply, "devices", [dict]))
        ]
        return [found[device.raw] for device in ranked(each.device for each in found)]

    try:
        return agent.remote.remembered("opencl", ask)
    except UnavailableError:
        if or_none:
            return []
        raise


def choose_device(agent: Peer, wanted: str | None) -> RemoteClDevice:
    listed = {each.device: each for each in list_devices(agent)}
    return listed[choose_among(list(listed), wanted)]


def _read(entry: Message, number: int, library: str) -> RemoteClDevice:
    answers = [answer.tobytes() for answer in field(entry, "answers", [np.ndarray])]
    if len(answers) != len(DEVICE_QUERIES):
        raise ProtocolError("an OpenCL device lacks answers")
    platform = (
        field(entry, "platform", np.ndarray).tobytes().partition(b"\0")[0].decode(errors="replace").strip()
    )
    device = device_from(dict(zip(DEVICE_QUERIES, answers, strict=True)), platform, number, library)
    both = set(field(entry, "readable", [int])) & set(field(entry, "writable", [int]))
    usable = [name for name, kind in CHANNEL_TYPES.items() if kind in both and device.max_image]
    return RemoteClDevice(device, frozenset(usable))


class NativeCl(NativeBackend):
    resident = True

    def describe(self) -> str:
        return str(self._device().device)

    def precision(self, model: Model) -> tuple[str, tuple[str, ...]]:
        return choose_target(self._device(), options_of(self.spec))[0].precision, ()

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        chosen = self._device()
        target, notes = choose_target(chosen, options_of(self.spec))
        planner = Planner(self._group_limits, self._run_once, choose_target(chosen, ClOptions())[0])
        self._open_plan(planner.plan(model, target, notes), time_on)
        if self.spec["cache_dir"]:
            notes.append(_NO_CACHE)
        ops, device = model.total_ops, chosen.device
        return RunnerInfo(str(device), "", ops, ops, tuple(notes), (), software=device.software)

    def _device(self) -> RemoteClDevice:
        if self.spec["io"] != "host":
            raise UnavailableError(f"only the Python agent has io={self.spec['io']}")
        return choose_device(self.agent, self.spec["device"])

    def _program(self, plan: Plan) -> Message:
        chosen = self._device()
        return {**chosen.fields, "source": plan.source, "options": build_options(chosen.device)}

    def _group_limits(self, plan: Plan, kernels: Sequence[str]) -> Sequence[int]:
        reply = self.agent.request(
            "opencl_group_limits", "building the model", kernels=kernels, **self._program(plan)
        )
        limits: list[int] = field(reply, "limits", [int])
        if len(limits) != len(kernels):
            raise ProtocolError("a kernel has no limit")
        return limits

    def _run_once(self, plan: Plan) -> list[Array]:
        self._open_plan(plan, None)
        return self.agent.run([])

    def _open_plan(self, plan: Plan, time_on: Sequence[Array] | None) -> None:
        sizes = [
            math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in (*plan.inputs, *plan.outputs)
        ]
        groups, tries = effort_for(self._device().device, self.spec["usage"])
        self.agent.request(
            "open",
            "building the model",
            engine="opencl",
            inputs=list(map(port, plan.inputs)),
            outputs=list(map(port, plan.outputs)),
            memory=list(map(_memory, (*map(Scratch, sizes), *plan.scratch))),
            launches=[
                {**vars(launch), "constants": np.frombuffer(launch.constants, np.uint8)}
                for launch in plan.launches
            ],
            groups_to_try=groups,
            tries=tries,
            time_on=time_on,
            **self._program(plan),
        )


def _memory(scratch: Scratch) -> Message:
    if scratch.extent is None:
        initial = scratch.initial
        return {
            "bytes": int(scratch.nbytes),
            "initial": np.frombuffer(initial, np.uint8) if initial else None,
        }
    width, height = map(int, scratch.extent)
    return {
        "bytes": int(scratch.nbytes),
        "width": width,
        "height": height,
        "channel_type": CHANNEL_TYPES[scratch.dtype],
    }
