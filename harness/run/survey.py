"""What this machine offers. Every driver is asked inside a worker, since asking can crash it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ...bindings.gl_delegate import GlDelegateLibrary
from ...bindings.litert import LiteRt
from ...bindings.mediapipe_ops import VERSIONS, MediaPipeOps
from ...bindings.tflite import TfLite
from ...lowlevel import cl, gl
from ...lowlevel.errors import UnavailableError
from ...lowlevel.model import GraphBuilder, Model
from ...lowlevel.runners.registry import parse_spec, runner_class
from ..device.agent import Stopped, Worker
from ..reports.result import Report, Result
from .check import OPTIONAL_BACKENDS, USUAL_BACKENDS, RunOptions, check_targets
from .subjects import InputOptions, Target

_TRIAL = "built-in trial model"


def describe_backend(text: str) -> str:
    spec = parse_spec(text)
    return runner_class(spec.name).describe(spec)


def survey(named: Sequence[str], run: RunOptions) -> Report:
    """Libraries and devices go in the environment. Each backend's result is for a tiny model."""
    found: dict[str, Any] = {}
    with Worker(run.timeout) as worker:
        for key, ask in (("libraries", _libraries), ("gl", _gl_devices), ("opencl", _cl_devices)):
            try:
                found[key] = worker.call(ask)
            except Stopped as stop:
                found[key] = []
                found.setdefault("problems", {})[key] = stop.reason
    specs = tuple(named) or (*USUAL_BACKENDS, *OPTIONAL_BACKENDS)
    results = check_targets([Target(_trial_model())], specs, InputOptions(), run).results
    if not named:
        results.append(Result(_TRIAL, "external", "unavailable", "name a plugin with -b external:lib=PATH"))
    return Report(results, tuple(named), found)


def _trial_model() -> Model:
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    left, right = builder.input((1, 4, 4, 4)), builder.input((1, 4, 4, 4))
    total = builder.op("ADD", left, right)
    result = builder.op("CONV_2D", total, rng.uniform(-1, 1, (8, 3, 3, 4)), rng.uniform(-1, 1, 8))
    return builder.model(result, name=_TRIAL)


def _libraries() -> list[dict[str, Any]]:
    def tflite() -> tuple[str, str]:
        return TfLite.get().path, f"version {TfLite.get().TfLiteVersion().decode()}"

    def gl_delegate() -> tuple[str, str]:
        library = GlDelegateLibrary.get()
        library.TfLiteGpuDelegateOptionsDefault()
        return library.path, "exported" if library.exported("TfLiteGpuDelegateCreate") else "found in .symtab"

    def custom_ops() -> tuple[str, str]:
        return MediaPipeOps.get().path, ", ".join(filter(MediaPipeOps.get().has, VERSIONS)) or "none"

    questions: dict[str, Callable[[], tuple[str, str]]] = {
        "TFLite C API": tflite,
        "GL delegate": gl_delegate,
        "custom ops": custom_ops,
        "LiteRT": lambda: (LiteRt.get().path, "compiled-model API"),
    }
    libraries = []
    for name, ask in questions.items():
        try:
            libraries.append(dict(zip(("name", "path", "detail"), (name, *ask()), strict=True)))
        except UnavailableError as error:
            libraries.append({"name": name, "path": "", "detail": str(error)})
    return libraries


def _gl_devices() -> list[dict[str, Any]]:
    return [asdict(device) for device in gl.list_devices()]


def _cl_devices() -> list[dict[str, Any]]:
    return [
        {"index": index, **{key: value for key, value in asdict(device).items() if not key.startswith("raw")}}
        for index, device in enumerate(cl.list_devices())
    ]
