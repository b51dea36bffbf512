"""LiteRT's production GPU accelerator, ML Drift, on OpenCL: the one that phones run."""

from __future__ import annotations

import os
import platform
import sys
from functools import cache
from pathlib import Path

from ...bindings import bionic
from ...bindings import litert as c
from ..cl.device import ClDevice
from ..errors import DriverError, UnavailableError
from ..fork import OPENCL
from ..gl import GlContext
from .litert import Environment
from .presentation import Presentation

TITLE = "LiteRT's GPU accelerator"
NO_OPENGL = "Google's Android library holds only the OpenCL accelerator, and runs that when asked for OpenGL"


class MlDrift(Environment):
    title, driver = TITLE, OPENCL

    def __init__(self, device: ClDevice, presentation: Presentation) -> None:
        self.presentation, self.options, self.notes = presentation, presentation.options, presentation.notes
        self._cl, self.device, self.software = device, presentation.device, device.software
        self.toward_zero = device.toward_zero
        self._shim, api = _load()
        # It borrows the GL context that is current when it starts, or else leaves one of its own current.
        self._gl = GlContext()
        self._gl.keep_for_process()
        try:
            self._gl.run(super().__init__, api)
        except DriverError as error:
            raise UnavailableError(f"{TITLE} can't start on {device}: {error}") from None

    def before_compiling(self) -> None:
        device, texts = self._cl, map(str.encode, self.presentation.for_shim().values())
        self._shim.liteprobe_use_opencl(os.fsencode(device.library), device.raw_platform, device.raw, *texts)


@cache
def environment(device: ClDevice, presentation: Presentation) -> MlDrift:
    """Call it under `litert.turn`."""
    return MlDrift(device, presentation)


def set_up() -> tuple[Path, Path]:
    """Fetches and builds what this machine lacks, which takes half a minute the first time."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise UnavailableError(
            f"without Android, {TITLE} runs only on x86-64 Linux; for a phone, use --on adb:"
        )
    return bionic.libraries()


@cache
def _load() -> tuple[bionic.Bionic, c.LiteRt]:
    shim_path, litert_path = set_up()
    shim = bionic.Bionic.get(str(shim_path))
    shim.has("liteprobe_use_opencl")  # loads it, and the other finds it by its name
    return shim, c.LiteRt.get(str(litert_path))
