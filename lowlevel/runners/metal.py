"""`metal`: LiteRT's GPU accelerator, as apps on a Mac or an iPhone run it."""

from __future__ import annotations

from functools import cache

from ...bindings import litert as c
from ...bindings import system
from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime, installed
from ..errors import DriverError, UnavailableError
from ..fork import METAL
from ..tflite import litert
from .compiled import CompiledRunner
from .spec import LIB, RELEASE, Spec, choice


class Metal(litert.Environment):
    title, driver, options = "the Metal accelerator", METAL, ""
    device, software = "the default Metal device", False

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        try:
            self.open_gpu(c.kLiteRtEnvOptionTagMetalDevice, "Metal accelerator")
        except DriverError as error:
            raise UnavailableError(f"{self.title} can't start: {error}") from None


_started = cache(Metal)


class MetalRunner(CompiledRunner):
    keys = {"precision": choice("fp32", "fp16"), "release": RELEASE, "lib": LIB}

    @classmethod
    def _environment(cls, spec: Spec) -> litert.Environment:
        if not system.MACOS:
            raise UnavailableError("only macOS has Metal: use the backend webgpu")
        with litert.turn(METAL):
            return _started(cls.runtime(spec, Platform.here()) or installed())
