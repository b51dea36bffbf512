"""Runs a small model once more, with its kernels traced."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...bindings import bionic, layer
from ...bindings.opencl import OpenCL
from ...lowlevel.cl import pocl
from ...lowlevel.errors import UnavailableError
from ...lowlevel.identity import described
from ...lowlevel.runners.spec import join
from ...lowlevel.tflite.litert import first_model
from ..backends import Backend
from ..device.agent import Agent, Run, Stopped
from ..oracle.oracle import Oracle
from ..status import FAILURES, Status
from .layouts import CapturedOutput
from .recording import GLES, OPENCL, ExpectedMemory, KernelLaunch, Recording, launches_in, records_in
from .shell import DeviceShell, shell_on

APIS = {"litert-gpu": OPENCL, "cl": OPENCL, "gl": GLES}
NOT_OPTIMIZED = "-cl-opt-disable"
_TRACE = "trace"


@dataclass(frozen=True)
class Capture:
    recording: Recording
    outputs: Sequence[CapturedOutput] = ()  # those that the recording expects


def capture(agent: Agent, spec: Backend, oracle: Oracle, sample: int) -> Capture:
    """Raises `UnavailableError` with the reason, if no kernels can stand for the run."""
    try:
        if agent.device.is_phone:
            return _as_that_phone(agent, spec, oracle, sample)
        device = agent.describe(spec)
        with shell_on(agent.device) as shell:
            variables = _over_opencl(agent, shell) if APIS[spec.name] == OPENCL else {}
            with _tracing(agent, shell, variables):
                launches, outputs = _run(agent, shell, spec, oracle, sample)
    except Stopped as stop:
        raise UnavailableError(stop.reason) from None
    settings = {pocl.SPECIALIZATION: "0"} if spec.name == "litert-gpu" and pocl.PLATFORM in device else {}
    sliced = spec.name == "gl" and spec.pairs.get("io") != "ssbo"  # the host converts it
    outputs = [output for output in outputs if output.is_wrong] or outputs
    expected = list(_located(outputs, launches, sliced))
    return Capture(Recording(APIS[spec.name], device, launches, expected, settings), outputs)


def shaders_of(agent: Agent, spec: Backend, oracle: Oracle, sample: int) -> list[bytes]:
    """The SPIR-V that `webgpu` makes for a model, beyond that which it makes for any."""
    with shell_on(agent.device) as shell:
        shell.write({"layer.json": layer.vulkan_manifest(_placed_layer(shell))})
        with _tracing(agent, shell, {"VK_LAYER_PATH": shell.folder, "VK_INSTANCE_LAYERS": layer.VULKAN_NAME}):
            usual = 0
            with contextlib.suppress(Stopped):
                agent.open(first_model(), spec)
                usual = len(shell.read(_TRACE))
                agent.open(oracle.model, spec)
                agent.run(oracle.inputs(sample))
        return list(dict.fromkeys(record.data for record in records_in(shell.read(_TRACE)[usual:])))


def _as_that_phone(agent: Agent, spec: Backend, oracle: Oracle, sample: int) -> Capture:
    """Android loads no layer, so this machine makes the kernels. They must fail in a replay there."""
    if spec.name != "litert-gpu":
        raise UnavailableError("on Android, only those of litert-gpu can be captured")
    gpu = agent.survey("opencl")[0]
    pairs = {key: value for key, value in spec.pairs.items() if key not in ("device", "lib")}
    with Agent(agent.timeout) as here:
        presented = Backend(join(spec.name, {**pairs, "as": described(gpu, "").profile()}))
        found = capture(here, presented, oracle, sample)
    recording = replace(found.recording.without_option(NOT_OPTIMIZED), device=agent.describe(spec))
    return replace(found, recording=recording)


def _placed_layer(shell: DeviceShell) -> str:
    if shell.platform.android:
        raise UnavailableError("Android loads no layer")
    return shell.placed(bionic.layer_for(shell.platform))


def _over_opencl(agent: Agent, shell: DeviceShell) -> dict[str, str]:
    if layer.DRIVER in agent.variables:  # the sanitizer has put it there
        return {}
    return {OpenCL.variable: _placed_layer(shell), layer.DRIVER: agent.survey("opencl")[0]["library"]}


def _tracing(
    agent: Agent, shell: DeviceShell, variables: Mapping[str, str]
) -> contextlib.AbstractContextManager[None]:
    return agent.environment_of({**agent.variables, **variables, layer.TRACE: f"{shell.folder}/{_TRACE}"})


def _run(
    agent: Agent, shell: DeviceShell, spec: Backend, oracle: Oracle, sample: int
) -> tuple[list[KernelLaunch], list[CapturedOutput]]:
    *earlier, inputs = oracle.steps_to(sample)
    start = 0
    try:
        info = agent.open(oracle.model, spec)
        if info.partitions > 1:
            raise UnavailableError("ops on the CPU stand between them")
        for number, step in enumerate(earlier):
            agent.run_batch([Run(step, fresh=not number)])
        start = len(launches_in(shell.read(_TRACE)))
        (arrays,) = agent.run_batch([Run(inputs, fresh=not earlier)])
    except Stopped as stop:
        launches = launches_in(shell.read(_TRACE))[start:]
        if stop.status in FAILURES and launches and not launches[-1].finished:
            return launches[-1:], []
        if stop.status == Status.FAIL and launches:  # by the sanitizer
            return launches, []
        raise UnavailableError("the backend stops outside its kernels") from None
    bands = oracle.bands(sample, info.precision)
    pairs = zip(oracle.model.outputs, arrays, bands, strict=False)
    outputs = [CapturedOutput(*each) for each in pairs if each[1].shape == each[2].expected.shape]
    if not outputs:
        raise UnavailableError("no output can be compared element by element")
    return launches_in(shell.read(_TRACE))[start:], outputs


def _located(
    outputs: Sequence[CapturedOutput], launches: Sequence[KernelLaunch], sliced: bool
) -> Iterator[ExpectedMemory]:
    taken = set[str]()
    for output in outputs:
        places = (place for launch in reversed(launches) for place in output.places(launch, sliced))
        if (found := next((place for place in places if place.memory not in taken), None)) is None:
            raise UnavailableError(f"no kernel's memory holds the output {output.value.name!r}")
        taken.add(found.memory)
        yield found
