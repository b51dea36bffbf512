"""Which runtime a backend's spec stands for."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime, name_by_hash
from ...bindings.wheels import PINNED, PINNED_RELEASE
from ...lowlevel.errors import UnavailableError, UsageError
from ...lowlevel.runners.compiled import CompiledRunner
from ...lowlevel.runners.registry import parse_spec, runner_class
from ...lowlevel.runners.spec import split
from ..agent.requests import LIBRARIES

ON_LITERT = ("webgpu", "metal", "litert-gpu", "npu")


def names_litert(spec: str) -> bool:
    """Whether it runs on another LiteRT than the pinned one."""
    name, pairs = split(spec)
    return name == "npu" or (name in ON_LITERT and ("lib" in pairs or "release" in pairs))


def named_litert(spec: str, platform: Platform) -> Runtime:
    """Fetches or unpacks it on the host. If that fails, it is the command that is wrong."""
    parsed = parse_spec(spec)
    runner = runner_class(parsed.name)
    assert issubclass(runner, CompiledRunner)
    try:
        runtime = runner.runtime(parsed, platform)
    except UnavailableError as error:
        raise UsageError(f"backend {parsed.name}: {error}") from None
    assert runtime is not None
    return runtime


def usual_runtime(spec: str, libraries: Mapping[str, str], environment: Mapping[str, Any]) -> str | None:
    """The name of what runs any other spec, on a machine with this environment."""
    (name, pairs), packages = split(spec), environment.get("packages", {})

    def package(*names: str) -> str | None:
        return next((f"{each} {packages[each]}" for each in names if each in packages), None)

    def own(kind: str) -> str | None:
        path = libraries.get(kind) or environment.get("variables", {}).get(LIBRARIES[kind])
        return _file_name(path) if path else None

    pinned = package(PINNED) or f"{PINNED} {PINNED_RELEASE}"
    tflite = own("tflite") or pinned
    if name == "metal" or (name == "webgpu" and environment.get("platform", "").startswith("Windows")):
        return package("ai-edge-litert")
    if name == "gl":
        return f"{own('gl_delegate') or package('mediapipe') or 'the GL delegate'} on {tflite}"
    if name in ("gpu", "external") and pairs.get("lib"):
        return f"{_file_name(pairs['lib'])} on {tflite}"
    return {
        **dict.fromkeys(("cpu", "xnnpack", "gpu", "nnapi"), tflite),
        **dict.fromkeys(ON_LITERT, pinned),
        "cl": f"liteprobe {metadata.version('liteprobe')}",
        "tflite-runtime": package("tflite-runtime", "ai-edge-litert"),
    }.get(name)


def _file_name(path: str) -> str:
    if not os.path.isfile(path):  # it is on the device, or found by its name
        return path
    return name_by_hash(Path(path).name, hashlib.sha256(Path(path).read_bytes()).hexdigest())
