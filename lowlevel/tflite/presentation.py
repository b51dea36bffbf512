"""How an OpenCL device is shown to LiteRT's accelerator, where that differs from how it is."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from ...bindings import litert as c
from ...bindings import opencl as cl
from ..cl import pocl
from ..cl.device import ClDevice
from ..identity import Identity
from .emulation import ADRENO_PRELUDE, half_prelude

_STORAGES = {
    None: c.kLiteRtDelegateBufferStorageTypeDefault,
    "buffer": c.kLiteRtDelegateBufferStorageTypeBuffer,
    "texture": c.kLiteRtDelegateBufferStorageTypeTexture2D,
}
# The accelerator picks its kernels by these. A CPU's driver answers them with the CPU's brand and cores.
_NO_BRAND: dict[int, str | bytes] = {
    cl.CL_DEVICE_NAME: "software device",
    cl.CL_DEVICE_VENDOR: "no vendor",
    cl.CL_DEVICE_MAX_COMPUTE_UNITS: struct.pack("<I", 4),
}
_COMPUTE_IN_HALF = (pocl.PLATFORM, "NVIDIA CUDA")
_HALF = "cl_khr_fp16"
# Of the driver's extensions, those that phones have too.
_COMMON = (_HALF, "cl_khr_3d_image_writes", "cl_khr_image2d_from_buffer", "cl_khr_byte_addressable_store")
_VENDORS_OPTIONS = ("-qcom-", "-pixel-", "-fregister-allocation", "-cl-uniform-work-group-size")


@dataclass(frozen=True)
class Presentation:
    device: str  # for results
    options: str  # of the accelerator, in TOML
    answers: tuple[tuple[int, str | bytes], ...]  # to clGetDeviceInfo, in place of the driver's
    dropped: tuple[str, ...]  # build options, by how they start
    added: tuple[str, ...]
    prelude: str  # goes before each program
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, device: ClDevice, storage: str | None, optimize: bool, half: bool, identity: Identity | None
    ) -> Presentation:
        notes, dropped, added, prelude = list[str](), list[str](), list[str](), ""
        name, answers, extensions = str(device), dict[int, str | bytes](), device.extensions
        if device.type != "gpu":
            notes.append(f"the accelerator takes only GPUs, so it was given this {device.type} device as one")
        if identity:
            name, answers = f"{device}, presented as {identity}", _answers_of(identity, device)
            extensions = tuple(each for each in extensions if each in _COMMON or "int32" in each)
            dropped += _VENDORS_OPTIONS
            notes += [identity.note, "the vendor's extensions, sub-groups and build options are left out"]
            if "adreno" in f"{identity.name} {identity.language_version}".lower():
                prelude = ADRENO_PRELUDE
                notes.append("Adreno's constant cache is emulated, by reading the weights in place")
        elif device.software:
            answers |= _NO_BRAND
            notes.append("the accelerator wasn't told the CPU's brand, so it made its kernels for any GPU")
        if device.platform == pocl.PLATFORM:
            if storage is None:
                storage = "buffer"
                notes.append("tensors are buffers, since the accelerator's choice of images fails on PoCL")
            dropped.append("-cl-std=")
            notes.append("-cl-std is left out of the build options, since newer PoCL refuses CL2.0")
            notes.append(f"PoCL compiles each kernel once for all work-group sizes ({pocl.SPECIALIZATION}=0)")
            if identity:
                dropped.append("-cl-fast-relaxed-math")
                notes.append("-cl-fast-relaxed-math is left out, since PoCL then gives NaN for 1 / inf")
            if not optimize:
                added.append("-cl-opt-disable")
                notes.append("PoCL's optimizer is off, since it miscompiles the accelerator's reductions")
        # A phone has half at any precision, and a model's float16 tensors then use it.
        if (half or identity) and _HALF not in extensions and device.platform in _COMPUTE_IN_HALF:
            extensions, prelude = (*extensions, _HALF), half_prelude() + prelude
            notes.append(f"{_HALF} is emulated: operators round to half, and functions work in float")
        if prelude:
            added.append("-w")
        if extensions != device.extensions:
            answers[cl.CL_DEVICE_EXTENSIONS] = " ".join(extensions)
        return cls(name, _options(storage), (*answers.items(),), (*dropped,), (*added,), prelude, (*notes,))

    @classmethod
    def unchanged(cls, device: ClDevice, storage: str | None) -> Presentation:
        return cls(str(device), _options(storage), (), (), (), "", ())

    def for_shim(self) -> dict[str, str]:
        """The texts that bindings/bionic takes, in its order. Its lists have spaces between."""
        packed = ((query, x.encode() + b"\0" if isinstance(x, str) else x) for query, x in self.answers)
        return {
            "answers": " ".join(f"{query:04x}={answer.hex()}" for query, answer in packed),
            "dropped": " ".join(self.dropped),
            "added": " ".join(self.added),
            "prelude": self.prelude,
        }


def _options(storage: str | None) -> str:
    return f"backend = {c.kLiteRtGpuBackendOpenCl}\nbuffer_storage_type = {_STORAGES[storage]}\n"


def _answers_of(identity: Identity, device: ClDevice) -> dict[int, str | bytes]:
    """No limit exceeds the driver's own, which has to run the kernels."""
    items = map(min, identity.max_work_items, device.max_work_items)
    return {
        cl.CL_DEVICE_NAME: identity.name,
        cl.CL_DEVICE_VENDOR: identity.vendor,
        cl.CL_DEVICE_VERSION: identity.version,
        cl.CL_DRIVER_VERSION: identity.driver_version,
        cl.CL_DEVICE_OPENCL_C_VERSION: identity.language_version,
        cl.CL_DEVICE_MAX_COMPUTE_UNITS: struct.pack("<I", identity.compute_units),
        cl.CL_DEVICE_MAX_WORK_GROUP_SIZE: struct.pack(
            "<Q", min(identity.max_work_group, device.max_work_group)
        ),
        cl.CL_DEVICE_MAX_WORK_ITEM_SIZES: struct.pack("<3Q", *items),
        cl.CL_DEVICE_LOCAL_MEM_TYPE: struct.pack("<I", cl.LOCAL_MEM_TYPES[identity.local_memory_type]),
    }
