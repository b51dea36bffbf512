"""What the agent's machine has: its software, its libraries and its devices."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

from ...bindings.gl_delegate import GlDelegateLibrary
from ...bindings.litert import LiteRt
from ...bindings.mediapipe_ops import VERSIONS, MediaPipeOps
from ...bindings.tflite import TfLite
from ...lowlevel import gl
from ...lowlevel.errors import UnavailableError

if TYPE_CHECKING:
    from ...lowlevel.cl import ClDevice

_PACKAGES = (
    "liteprobe",
    "numpy",
    "litert-lm-api",
    "mediapipe",
    "ai-edge-litert",
    "tflite-runtime",
    "openvino",
)
DRIVER_VARIABLES = (
    "LITEPROBE_",
    "VK_",
    "OCL_",
    "POCL_",
    "RUSTICL_",
    "MESA_",
    "GALLIUM_",
    "LIBGL_",
    "__EGL_",
)


def environment() -> dict[str, Any]:
    """The machine as far as it can be told without loading a driver."""
    return {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "packages": dict(_packages()),
        "variables": {key: value for key, value in os.environ.items() if key.startswith(DRIVER_VARIABLES)},
    }


@cache
def _packages() -> dict[str, str]:
    packages = {}
    for name in _PACKAGES:
        try:
            packages[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return packages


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


def listed(devices: Sequence[ClDevice]) -> list[dict[str, Any]]:
    return [
        {"index": index, **{key: value for key, value in asdict(device).items() if not key.startswith("raw")}}
        for index, device in enumerate(devices)
    ]


def _cl_devices() -> list[dict[str, Any]]:
    from ...lowlevel.cl import list_devices  # it brings the compiler, which is slow to import

    return listed(list_devices())


# Each loads a driver, which can crash, so each is asked for on its own.
SURVEYS: dict[str, Callable[[], list[dict[str, Any]]]] = {
    "libraries": _libraries,
    "gl": _gl_devices,
    "opencl": _cl_devices,
}
