"""LiteRT's production GPU accelerator, ML Drift, on OpenCL: the one that phones run."""

from __future__ import annotations

import os
from functools import cache

from ...bindings import bionic
from ...bindings import litert as c
from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime
from ..cl.device import ClDevice
from ..errors import DriverError, UnavailableError
from ..fork import OPENCL
from ..gl import GlContext
from .litert import Environment
from .presentation import Presentation

TITLE, KIND = "LiteRT's GPU accelerator", "OpenCL accelerator"
NO_OPENGL = "Google's Android library holds only the OpenCL accelerator, and runs that when asked for OpenGL"


class MlDrift(Environment):
    title, driver = TITLE, OPENCL

    def __init__(self, runtime: Runtime | None, device: ClDevice, presentation: Presentation) -> None:
        self.presentation, self.options, self.notes = presentation, presentation.options, presentation.notes
        self._cl, self.device, self.software = device, presentation.device, device.software
        self.toward_zero = device.toward_zero
        self._shim = None
        if runtime is None or runtime.platform.android:
            shim, runtime = set_up(runtime)
            self._shim = bionic.Bionic.get(shim)
            self._shim.has("liteprobe_use_opencl")  # loads it, and LiteRT finds it by its name
        # It borrows the GL context that is current when it starts, or else leaves one of its own current.
        self._gl = GlContext()
        self._gl.keep_for_process()
        try:
            self._gl.run(super().__init__, runtime)
            self._gl.run(self.open_gpu, c.kLiteRtEnvOptionTagOpenClContext, KIND)
        except DriverError as error:
            raise UnavailableError(f"{TITLE} can't start on {device}: {error}") from None

    def before_compiling(self) -> None:
        device, texts = self._cl, map(str.encode, self.presentation.for_shim().values())
        if self._shim is not None:
            self._shim.liteprobe_use_opencl(
                os.fsencode(device.library), device.raw_platform, device.raw, *texts
            )


@cache
def environment(runtime: Runtime | None, device: ClDevice, presentation: Presentation) -> MlDrift:
    """Call it under `litert.turn`."""
    return MlDrift(runtime, device, presentation)


@cache
def set_up(runtime: Runtime | None = None) -> tuple[str, Runtime]:
    """Fetches and builds what this machine lacks, which takes half a minute the first time."""
    if Platform.here() != bionic.LINUX:
        raise UnavailableError(
            f"without Android, {TITLE} runs only on x86-64 Linux; for a phone, use --on adb:"
        )
    return bionic.adapted(runtime)
