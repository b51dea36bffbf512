"""`webgpu`: LiteRT's GPU accelerator, on Vulkan."""

from __future__ import annotations

from ...bindings.platforms import Platform
from ..fork import WEBGPU
from ..tflite import litert, webgpu
from .compiled import CompiledRunner
from .spec import LIB, RELEASE, Spec, choice


class WebGpuRunner(CompiledRunner):
    keys = {"precision": choice("fp32", "fp16"), "release": RELEASE, "lib": LIB}

    @classmethod
    def _environment(cls, spec: Spec) -> litert.Environment:
        with litert.turn(WEBGPU):
            return webgpu.environment(cls.runtime(spec, Platform.here()))
