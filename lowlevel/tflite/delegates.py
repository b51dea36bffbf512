"""Owned TFLite delegates."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...bindings import gpu_delegate as v2
from ...bindings.external import ExternalDelegateLibrary, ReportError
from ...bindings.gl_delegate import OBJECT_TYPES, GlDelegateLibrary
from ...bindings.nnapi import Nnapi
from ...bindings.tflite import kTfLiteOk
from ...bindings.xnnpack import Xnnpack
from ..errors import DriverError, UnavailableError
from ..fork import GL, OPENCL
from ..handle import Handle

NNAPI_REFERENCE = "nnapi-reference"  # its own implementation, on the CPU


class Delegate(Handle):
    """Closing it first closes the interpreters that it was applied to."""

    title = "the delegate"

    def __init__(self, raw: int | None, free: Callable[[Any], object], *kept: object, why: str = "") -> None:
        """`kept` holds strings and callbacks that the delegate may point to."""
        if not raw:
            raise UnavailableError(f"{self.title} could not be created{f': {why}' if why else ''}")
        super().__init__(raw, free)
        self.defer(list(kept).clear)


class XnnpackDelegate(Delegate):
    title = "XNNPACK"

    def __init__(self, threads: int = 1) -> None:
        api = Xnnpack.get()
        options = api.default_options()
        options.num_threads = threads
        super().__init__(api.TfLiteXNNPackDelegateCreate(options), api.TfLiteXNNPackDelegateDelete)
        if threads > 1:
            self.stay_with_process()


class GlDelegate(Delegate):
    """Apply, invoke and close it with one GL context current."""

    title = "the GL delegate"

    def __init__(
        self,
        fp16: bool = False,
        objects: str = "fastest",
        dynamic_batch: bool = False,
        inline_parameters: bool = False,
    ) -> None:
        api = self._api = GlDelegateLibrary.get()
        options = api.TfLiteGpuDelegateOptionsDefault()
        options.compile_options = (fp16, OBJECT_TYPES[objects], dynamic_batch, inline_parameters)
        super().__init__(api.TfLiteGpuDelegateCreate(options), api.TfLiteGpuDelegateDelete)

    def bind(self, buffer_name: int, tensor_index: int) -> None:
        """Makes the delegate read or write an SSBO in place of a tensor. Its size goes unchecked."""
        if self._api.TfLiteGpuDelegateBindBufferToTensor(self.raw, buffer_name, tensor_index) != kTfLiteOk:
            raise DriverError(f"the GL delegate can't bind buffer {buffer_name} to tensor {tensor_index}")


@dataclass(frozen=True)
class GpuDelegateSettings:
    api: str
    fp16: bool
    usage: int

    @property
    def priorities(self) -> tuple[int, int, int]:
        precision = v2.TFLITE_GPU_INFERENCE_PRIORITY_MAX_PRECISION
        latency = v2.TFLITE_GPU_INFERENCE_PRIORITY_MIN_LATENCY
        memory = v2.TFLITE_GPU_INFERENCE_PRIORITY_MIN_MEMORY_USAGE
        return (latency, memory, precision) if self.fp16 else (precision, latency, memory)

    @property
    def flags(self) -> int:
        """They hold the delegate to one API, so that it can't fall back to the other unseen."""
        if self.api == "cl":
            return v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_CL_ONLY
        return v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_GL_ONLY


class GpuDelegate(Delegate):
    title = "the V2 GPU delegate"

    def __init__(
        self, lib: str | None, settings: GpuDelegateSettings, cache_dir: str | None, model_token: str
    ) -> None:
        (OPENCL if settings.api == "cl" else GL).enter()
        library = v2.GpuDelegateLibrary.get(lib)
        options = library.TfLiteGpuDelegateOptionsV2Default()
        options.is_precision_loss_allowed, options.inference_preference = -1, settings.usage
        options.inference_priority1, options.inference_priority2, options.inference_priority3 = (
            settings.priorities
        )
        options.experimental_flags |= settings.flags
        if cache_dir:
            options.experimental_flags |= v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_ENABLE_SERIALIZATION
            options.serialization_dir, options.model_token = os.fsencode(cache_dir), model_token.encode()
        super().__init__(
            library.TfLiteGpuDelegateV2Create(options), library.TfLiteGpuDelegateV2Delete, options
        )
        self.stay_with_process()


class ExternalDelegate(Delegate):
    title = "the plugin's delegate"

    def __init__(self, lib: str, options: Mapping[str, str]) -> None:
        plugin = ExternalDelegateLibrary.get(lib)
        destroy = plugin.tflite_plugin_destroy_delegate
        keys, values = (
            (ctypes.c_char_p * len(options))(*map(os.fsencode, texts))
            for texts in (options, options.values())
        )
        messages: list[str] = []
        report = ReportError(lambda message: messages.append((message or b"").decode(errors="replace")))
        raw = plugin.tflite_plugin_create_delegate(keys, values, len(options), report)
        super().__init__(raw, destroy, keys, values, report, why="; ".join(messages))


class NnapiDelegate(Delegate):
    title = "the NNAPI delegate"

    def __init__(
        self, accelerator: str | None, cache_dir: str | None, model_token: str | None, fp16: bool = False
    ) -> None:
        api = Nnapi.get()
        options = api.TfLiteNnapiDelegateOptionsDefault()
        options.accelerator_name, options.cache_dir, options.model_token = (
            os.fsencode(text) if text else None for text in (accelerator, cache_dir, model_token)
        )
        # NNAPI's own CPU implementation would pass for the accelerator.
        options.disallow_nnapi_cpu, options.allow_fp16 = accelerator != NNAPI_REFERENCE, fp16
        super().__init__(api.TfLiteNnapiDelegateCreate(options), api.TfLiteNnapiDelegateDelete, options)
        self.stay_with_process()
