"""Backends as the harness knows them: a parsed spec, its traits, and those that run unless one is named."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..bindings import system
from ..lowlevel.runners.registry import parse_spec
from ..lowlevel.runners.spec import split
from .inputs.subjects import require_type


@dataclass(frozen=True)
class BackendTraits:
    """The defaults are those of a GPU delegate."""

    is_tflite_alone: bool = False  # so that a failure is the runtime's
    uses_tflite: bool = True
    compiles: bool = True  # and so has caches
    in_googles_package: bool = False  # so that a reproducer runs without liteprobe
    on_gpu: bool = True
    on_android: bool = True
    is_rare: bool = False  # so that its absence goes unsaid


_TRAITS = {
    "cpu": BackendTraits(is_tflite_alone=True, compiles=False, in_googles_package=True, on_gpu=False),
    "tflite-runtime": BackendTraits(is_tflite_alone=True, compiles=False, on_gpu=False, on_android=False),
    "xnnpack": BackendTraits(compiles=False, in_googles_package=True, on_gpu=False),
    "gl": BackendTraits(on_android=False),
    "cl": BackendTraits(uses_tflite=False),
    "webgpu": BackendTraits(in_googles_package=True, on_android=False),
    "metal": BackendTraits(on_android=False),
    "gpu": BackendTraits(is_rare=True),
    "nnapi": BackendTraits(is_rare=True),
}


class Backend(str):
    """A spec such as `gl:io=ssbo`. It equals its text, which is what agents and reports take."""

    def __init__(self, spec: str) -> None:
        self.name, self.pairs = split(spec)
        self.traits = _TRAITS.get(self.name, BackendTraits())


_ON_GPUS = ("gl", "gl:io=ssbo", "cl", "webgpu", *["metal"] * system.MACOS)
USUAL = tuple(map(Backend, ("cpu", "xnnpack", *_ON_GPUS, "tflite-runtime")))
RARE = tuple(Backend(name) for name, traits in _TRAITS.items() if traits.is_rare)
ACCELERATED = tuple(backend for backend in USUAL if not backend.traits.is_tflite_alone)
SWEPT = tuple(backend for backend in ACCELERATED if not backend.pairs)
SANITIZED = tuple(map(Backend, ("cl", "litert-gpu")))
# fp16 is the accelerator's default wherever a GPU has it, so it is what apps get.
_APPS_RUN = tuple(map(Backend, ("litert-gpu", "litert-gpu:precision=fp16")))


def on_a_phone(usual: Sequence[Backend]) -> tuple[Backend, ...]:
    return (*(backend for backend in usual if backend.traits.on_android), *_APPS_RUN)


def named_backends(backends: str | Sequence[str] | None) -> tuple[Backend, ...]:
    """Checks the specs and drops repeats."""
    require_type("backends", backends, Iterable | None, "a spec or a list of specs")
    specs = [backends] if isinstance(backends, str) else [] if backends is None else list(backends)
    for spec in specs:
        require_type("a backend", spec, str, "a spec such as 'gl'")
        parse_spec(spec)
    return tuple(map(Backend, dict.fromkeys(specs)))
