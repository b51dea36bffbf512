"""The OpenCL devices of every platform, and the choice among them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, c_char, c_uint32, c_void_p
from dataclasses import dataclass, field
from typing import Any

from ...bindings import opencl as cl
from ...bindings.opencl import OpenCL
from ..errors import UnavailableError
from ..fork import OPENCL
from . import pocl
from .calls import ClError, pointer_of, query_list, query_text

_TYPES = {
    cl.CL_DEVICE_TYPE_GPU: "gpu",
    cl.CL_DEVICE_TYPE_ACCELERATOR: "accelerator",
    cl.CL_DEVICE_TYPE_CPU: "cpu",
}
DEVICE_QUERIES = (
    cl.CL_DRIVER_VERSION,
    cl.CL_DEVICE_PLATFORM,
    cl.CL_DEVICE_NAME,
    cl.CL_DEVICE_TYPE,
    cl.CL_DEVICE_VENDOR,
    cl.CL_DEVICE_VERSION,
    cl.CL_DEVICE_EXTENSIONS,
    cl.CL_DEVICE_MAX_COMPUTE_UNITS,
    cl.CL_DEVICE_MAX_CLOCK_FREQUENCY,
    cl.CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT,
    cl.CL_DEVICE_MAX_WORK_GROUP_SIZE,
    cl.CL_DEVICE_LOCAL_MEM_SIZE,
    cl.CL_DEVICE_MAX_MEM_ALLOC_SIZE,
    cl.CL_DEVICE_MEM_BASE_ADDR_ALIGN,
    cl.CL_DEVICE_IMAGE_SUPPORT,
    cl.CL_DEVICE_IMAGE2D_MAX_WIDTH,
    cl.CL_DEVICE_IMAGE2D_MAX_HEIGHT,
    cl.CL_DEVICE_HALF_FP_CONFIG,
    cl.CL_DEVICE_SINGLE_FP_CONFIG,
    cl.CL_DEVICE_OPENCL_C_VERSION,
    cl.CL_DEVICE_MAX_WORK_ITEM_SIZES,
    cl.CL_DEVICE_LOCAL_MEM_TYPE,
    cl.CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV,
)
_OPTIONAL_QUERIES = (cl.CL_DEVICE_HALF_FP_CONFIG, cl.CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)  # of extensions
NVIDIA = "NVIDIA CUDA"  # a platform
_AMPERE = 8  # a compute capability
_discovery = threading.Lock()  # drivers start up inside the first query, and not all of them guard it


@dataclass(frozen=True)
class ClDevice:
    """What a device says of itself. Sizes are in bytes."""

    platform: str
    name: str
    type: str  # gpu, accelerator, cpu or other
    vendor: str
    version: str
    driver_version: str
    extensions: tuple[str, ...]
    compute_units: int
    vector_width: int
    max_work_group: int
    local_memory: int
    max_allocation: int
    alignment: int
    max_image: tuple[int, int] | None  # width and height; None without image support
    exact_division: bool
    subnormals: bool  # in fp32
    toward_zero: tuple[str, ...]  # the precisions at which it can't round to the nearest
    raw: int = field(repr=False)
    raw_platform: int = field(repr=False)
    library: str = field(repr=False)
    clock_mhz: int
    language_version: str
    max_work_items: tuple[int, ...]
    local_memory_type: str
    ptx: bool  # whether it is one of the GPUs that nvidia.cl is for

    @property
    def api(self) -> OpenCL:
        return OpenCL.get(self.library)

    @property
    def software(self) -> bool:
        """Whether the CPU does the work. rusticl on llvmpipe calls itself a GPU in some releases."""
        return self.type == "cpu" or "llvmpipe" in self.name or self.sanitizes

    @property
    def sanitizes(self) -> bool:
        """Whether it is Oclgrind, which simulates a GPU and checks each access."""
        return self.platform == "Oclgrind"

    @property
    def identity(self) -> str:
        """Everything that decides whether a compiled program still fits."""
        return f"{self.name} ({self.platform}, {self.version}, driver {self.driver_version})"

    def __str__(self) -> str:
        return f"{self.name} ({self.platform}, driver {self.driver_version})"


def list_devices() -> list[ClDevice]:
    """Every device of every platform, GPUs first. Raises `UnavailableError` without an OpenCL library."""
    OPENCL.enter()
    with _discovery:
        pocl.give_cache_folder()
        found = _devices_of(OpenCL.get())
        if not found and not os.environ.get(OpenCL.variable):
            # Boards often carry an ICD loader with nothing registered, beside the vendor's own library.
            for soname in OpenCL.vendor_sonames:
                with contextlib.suppress(UnavailableError):
                    found = found or _devices_of(OpenCL.get(soname))
        # Some ICD loaders split this list in place, and child processes would inherit its first driver alone.
        if "OCL_ICD_FILENAMES" in os.environ:
            os.putenv("OCL_ICD_FILENAMES", os.environ["OCL_ICD_FILENAMES"])
    return ranked(found)


def ranked(devices: Iterable[ClDevice]) -> list[ClDevice]:
    order = [*_TYPES.values(), "other"]
    # Among CPU drivers, one that vectorizes is many times quicker than one that emulates a GPU.
    return sorted(devices, key=lambda d: (order.index(d.type), d.type == "cpu" and d.vector_width == 1))


def choose_device(wanted: Any = None) -> ClDevice:
    """The best device, or one by index, type, part of its description, or object."""
    if isinstance(wanted, ClDevice):
        return wanted
    if not (wanted is None or isinstance(wanted, str | int)):
        return describe_device(OpenCL.get(), pointer_of(wanted, "Device"))
    devices = list_devices()
    if not devices and (problem := pocl.cache_problem()):
        raise UnavailableError(f"no OpenCL device was found: {problem}")
    return choose_among(devices, wanted)


def choose_among(devices: Sequence[ClDevice], wanted: str | int | None) -> ClDevice:
    if not devices:
        raise UnavailableError(f"no OpenCL device was found: {OpenCL.get_driver}")
    word = "" if wanted is None else str(wanted).lower()
    for index, device in enumerate(devices):
        if word.isdecimal():
            matches = int(word) == index
        elif word in _TYPES.values():
            matches = word == device.type
        else:
            matches = word in f"{device} {device.vendor}".lower()
        if matches:
            return device
    known = "; ".join(f"{index}: {device}" for index, device in enumerate(devices))
    raise UnavailableError(f"no OpenCL device matches {wanted!r}; there are {known}")


def describe_device(api: OpenCL, raw: int) -> ClDevice:
    OPENCL.enter()

    def answer(name: int) -> bytes:
        try:
            return bytes(query_list(api, "clGetDeviceInfo", c_char, raw, name))
        except ClError:
            if name in _OPTIONAL_QUERIES:
                return b""
            raise

    answers = {name: answer(name) for name in DEVICE_QUERIES}
    platform = int.from_bytes(answers[cl.CL_DEVICE_PLATFORM], "little")
    name = query_text(api, "clGetPlatformInfo", platform, cl.CL_PLATFORM_NAME)
    return device_from(answers, name, raw, api.path)


def device_from(answers: Mapping[int, bytes], platform: str, raw: int, library: str) -> ClDevice:
    """`answers` has what clGetDeviceInfo gave for each of `DEVICE_QUERIES`, here or on another machine."""

    def number(name: int) -> int:
        return int.from_bytes(answers[name], "little")

    def text(name: int) -> str:
        return answers[name].partition(b"\0")[0].decode(errors="replace").strip()

    image = number(cl.CL_DEVICE_IMAGE2D_MAX_WIDTH), number(cl.CL_DEVICE_IMAGE2D_MAX_HEIGHT)
    items, width = answers[cl.CL_DEVICE_MAX_WORK_ITEM_SIZES], len(answers[cl.CL_DEVICE_MAX_WORK_GROUP_SIZE])
    memory_types = {code: name for name, code in cl.LOCAL_MEM_TYPES.items()}
    single = number(cl.CL_DEVICE_SINGLE_FP_CONFIG)
    configs = {"fp32": single, "mixed": single, "fp16": number(cl.CL_DEVICE_HALF_FP_CONFIG) or single}
    modes = cl.CL_FP_ROUND_TO_NEAREST | cl.CL_FP_ROUND_TO_ZERO
    return ClDevice(
        platform=platform,
        name=text(cl.CL_DEVICE_NAME),
        type=next((name for bit, name in _TYPES.items() if number(cl.CL_DEVICE_TYPE) & bit), "other"),
        vendor=text(cl.CL_DEVICE_VENDOR),
        version=text(cl.CL_DEVICE_VERSION),
        driver_version=text(cl.CL_DRIVER_VERSION),
        extensions=tuple(text(cl.CL_DEVICE_EXTENSIONS).split()),
        compute_units=number(cl.CL_DEVICE_MAX_COMPUTE_UNITS),
        vector_width=number(cl.CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT),
        max_work_group=number(cl.CL_DEVICE_MAX_WORK_GROUP_SIZE),
        local_memory=number(cl.CL_DEVICE_LOCAL_MEM_SIZE),
        max_allocation=number(cl.CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        alignment=number(cl.CL_DEVICE_MEM_BASE_ADDR_ALIGN) // 8,
        max_image=image if number(cl.CL_DEVICE_IMAGE_SUPPORT) else None,
        exact_division=bool(single & cl.CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT),
        subnormals=bool(single & cl.CL_FP_DENORM),
        toward_zero=tuple(name for name, bits in configs.items() if bits & modes == cl.CL_FP_ROUND_TO_ZERO),
        raw=raw,
        raw_platform=number(cl.CL_DEVICE_PLATFORM),
        library=library,
        clock_mhz=number(cl.CL_DEVICE_MAX_CLOCK_FREQUENCY),
        language_version=text(cl.CL_DEVICE_OPENCL_C_VERSION),
        max_work_items=tuple(int.from_bytes(items[i * width :][:width], "little") for i in range(3)),
        local_memory_type=memory_types.get(number(cl.CL_DEVICE_LOCAL_MEM_TYPE), "CL_NONE"),
        ptx=platform == NVIDIA and number(cl.CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) >= _AMPERE,
    )


def _devices_of(api: OpenCL) -> list[ClDevice]:
    found = []
    for platform in _identifiers(api.clGetPlatformIDs):
        for raw in _identifiers(api.clGetDeviceIDs, platform, cl.CL_DEVICE_TYPE_ALL):
            with contextlib.suppress(ClError):  # one broken driver must not hide the others
                found.append(describe_device(api, raw))
    return found


def _identifiers(function: Any, *arguments: Any) -> list[int]:
    """An empty list is reported as an error, and which one depends on the driver."""
    count = c_uint32()
    if function(*arguments, 0, None, byref(count)) or not count.value:
        return []
    identifiers = (c_void_p * count.value)()
    return [] if function(*arguments, count, identifiers, None) else list(identifiers)
