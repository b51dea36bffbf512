"""The backends by name, and `open_runner`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UsageError
from ..gl import GlContext
from ..model import Model
from ..words import among
from .base import Runner
from .spec import Spec, resolve, split

# name: "module.Class", imported on first use
BACKENDS = {
    "cpu": "cpu.CpuRunner",
    "xnnpack": "delegated.XnnpackRunner",
    "gl": "gl.GlRunner",
    "cl": "cl.ClRunner",
    "webgpu": "webgpu.WebGpuRunner",
    "metal": "metal.MetalRunner",
    "litert-gpu": "litert_gpu.LiteRtGpuRunner",
    "npu": "npu.NpuRunner",
    "gpu": "gpu.GpuRunner",
    "external": "delegated.ExternalRunner",
    "nnapi": "delegated.NnapiRunner",
    "tflite-runtime": "python_interpreter.PythonInterpreterRunner",
}


def runner_class(name: str) -> type[Runner]:
    if name not in BACKENDS:
        raise UsageError(f"unknown backend {name!r}{among(name, BACKENDS)}")
    module, _, attribute = BACKENDS[name].partition(".")
    found: type[Runner] = getattr(importlib.import_module(f".{module}", __package__), attribute)
    return found


def parse_spec(text: str, overrides: Mapping[str, object] | None = None) -> Spec:
    """Checks a spec's name, keys and values without loading any library."""
    name, pairs = split(text)
    pairs.update({key: str(value) for key, value in (overrides or {}).items()})
    backend = runner_class(name)
    return resolve(text, name, pairs, backend.keys, backend.open_ended)


def open_runner(
    model: Model | bytes | str | os.PathLike[str],
    backend: str = "cpu",
    *,
    gl: GlContext | None = None,
    cl: Any = None,
    signature: str | None = None,
    input_map: Sequence[int | str] | None = None,
    output_map: Sequence[int | str] | None = None,
    options: Mapping[str, object] | None = None,
) -> Runner:
    """Builds `model` (a path, a file's bytes or a `Model`) on a backend.

    `gl` and `cl` are the GL context and OpenCL environment to work in; without them a runner makes its
    own. `input_map[i]` is the model input, by position or name, that `run`'s i-th input goes to, and
    `output_map[i]` the model output that it returns i-th. `options` override the spec's keys.
    """
    spec = parse_spec(backend, options)
    selected = Model.load(model).select(signature)
    return runner_class(spec.name)(selected, spec, gl=gl, cl=cl, input_map=input_map, output_map=output_map)
