"""How an OpenCL device is shown to LiteRT's accelerator, where that differs from what a phone does."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from ...bindings import litert as c
from ...bindings import opencl as cl
from ..cl import pocl
from ..cl.device import ClDevice
from .emulation import half_prelude

_STORAGES = {
    None: c.kLiteRtDelegateBufferStorageTypeDefault,
    "buffer": c.kLiteRtDelegateBufferStorageTypeBuffer,
    "texture": c.kLiteRtDelegateBufferStorageTypeTexture2D,
}
# The accelerator picks its kernels by these. A CPU's driver answers them with the CPU's brand and cores.
_NO_BRAND: tuple[tuple[int, str | int], ...] = (
    (cl.CL_DEVICE_NAME, "software device"),
    (cl.CL_DEVICE_VENDOR, "no vendor"),
    (cl.CL_DEVICE_MAX_COMPUTE_UNITS, 4),
)
_COMPUTE_IN_HALF = (pocl.PLATFORM, "NVIDIA CUDA")


@dataclass(frozen=True)
class Presentation:
    options: str  # of the accelerator, in TOML
    answers: tuple[tuple[int, str | int], ...]  # to clGetDeviceInfo, in place of the driver's
    dropped: tuple[str, ...]  # build options, by how they start
    added: tuple[str, ...]
    prelude: str  # goes before each program
    notes: tuple[str, ...]

    @classmethod
    def of(cls, device: ClDevice, storage: str | None, optimize: bool, half: bool) -> Presentation:
        notes, dropped, added = [], [], []
        if device.type != "gpu":
            notes.append(f"the accelerator takes only GPUs, so it was given this {device.type} device as one")
        if device.software:
            notes.append("the accelerator wasn't told the CPU's brand, so it made its kernels for any GPU")
        if device.platform == pocl.PLATFORM:
            if storage is None:
                storage = "buffer"
                notes.append("tensors are buffers, since the accelerator's choice of images fails on PoCL")
            dropped.append("-cl-std=")
            notes.append("-cl-std is left out of the build options, since newer PoCL refuses CL2.0")
            notes.append(f"PoCL compiles each kernel once for all work-group sizes ({pocl.SPECIALIZATION}=0)")
            if not optimize:
                added.append("-cl-opt-disable")
                notes.append("PoCL's optimizer is off, since it miscompiles the accelerator's reductions")
        answers = _NO_BRAND if device.software else ()
        prelude = ""
        if half and "cl_khr_fp16" not in device.extensions and device.platform in _COMPUTE_IN_HALF:
            answers += ((cl.CL_DEVICE_EXTENSIONS, " ".join((*device.extensions, "cl_khr_fp16"))),)
            prelude = half_prelude()
            added.append("-w")
            notes.append("cl_khr_fp16 is emulated: operators round to half, and functions work in float")
        options = f"backend = {c.kLiteRtGpuBackendOpenCl}\nbuffer_storage_type = {_STORAGES[storage]}\n"
        return cls(options, answers, tuple(dropped), tuple(added), prelude, tuple(notes))

    def for_shim(self) -> dict[str, str]:
        """The texts that bindings/bionic takes, in its order. Each is a list, with spaces between."""
        answers = [f"{query:04x}={_packed(answer).hex()}" for query, answer in self.answers]
        return {
            "answers": " ".join(answers),
            "dropped": " ".join(self.dropped),
            "added": " ".join(self.added),
            "prelude": self.prelude,
        }


def _packed(answer: str | int) -> bytes:
    return answer.encode() + b"\0" if isinstance(answer, str) else struct.pack("<I", answer)
