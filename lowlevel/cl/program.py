"""Programs and kernels."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p

import numpy as np

from ...bindings import opencl as cl
from ..errors import UnavailableError
from . import pocl
from .calls import ClError, call, create, query, query_list, query_text
from .context import ClContext, ClObject
from .memory import ClMemory


class ClProgram(ClObject):
    """A built program, from source text or from the bytes that `binary` gave."""

    def __init__(self, context: ClContext, code: str | bytes, options: str = "") -> None:
        api, device = context.api, c_void_p(context.device.raw)
        if isinstance(code, str):
            raw = create(api, "clCreateProgramWithSource", context.raw, 1, c_char_p(code.encode()), None)
        else:
            size = c_size_t(len(code))
            raw = create(api, "clCreateProgramWithBinary", context.raw, 1, device, size, c_char_p(code), None)
        super().__init__(context, raw, "clReleaseProgram")
        if status := api.clBuildProgram(raw, 1, device, options.encode(), None, None):
            with self:
                log = query_text(api, "clGetProgramBuildInfo", raw, device, cl.CL_PROGRAM_BUILD_LOG)
            if context.device.platform == pocl.PLATFORM and (problem := pocl.cache_problem()):
                raise UnavailableError(problem)
            raise ClError("clBuildProgram", status, log[:4000])

    @property
    def kernel_names(self) -> list[str]:
        return query_text(self.api, "clGetProgramInfo", self.raw, cl.CL_PROGRAM_KERNEL_NAMES).split(";")

    def binary(self) -> bytes:
        """Empty if the driver gives none."""
        devices = list(query_list(self.api, "clGetProgramInfo", c_void_p, self.raw, cl.CL_PROGRAM_DEVICES))
        sizes = query(
            self.api, "clGetProgramInfo", c_size_t * len(devices), self.raw, cl.CL_PROGRAM_BINARY_SIZES
        )
        blobs = [ctypes.create_string_buffer(size) for size in sizes]
        table = (c_void_p * len(blobs))(*map(ctypes.addressof, blobs))
        call(
            self.api, "clGetProgramInfo", self.raw, cl.CL_PROGRAM_BINARIES, ctypes.sizeof(table), table, None
        )
        return blobs[devices.index(self.context.device.raw)].raw


class ClKernel(ClObject):
    """One kernel with its own arguments. The driver keeps its program alive."""

    def __init__(self, program: ClProgram, name: str) -> None:
        raw = create(program.api, "clCreateKernel", program.raw, name.encode())
        super().__init__(program.context, raw, "clReleaseKernel")
        self.name = name
        self._memory: dict[int, ClMemory] = {}  # the driver doesn't keep arguments alive

    @property
    def max_work_group(self) -> int:
        device, name = self.context.device.raw, cl.CL_KERNEL_WORK_GROUP_SIZE
        return int(query(self.api, "clGetKernelWorkGroupInfo", c_size_t, self.raw, device, name))

    def set_argument(self, index: int, value: ClMemory | np.generic) -> None:
        """A buffer, an image, or a NumPy scalar of the parameter's type."""
        if isinstance(value, ClMemory):
            memory = c_void_p(value.raw)
            call(self.api, "clSetKernelArg", self.raw, index, ctypes.sizeof(memory), byref(memory))
            self._memory[index] = value
        else:
            call(self.api, "clSetKernelArg", self.raw, index, value.nbytes, value.tobytes())

    def set_arguments(self, *values: ClMemory | np.generic) -> None:
        for index, value in enumerate(values):
            self.set_argument(index, value)

    def check_arguments(self) -> None:
        """Raises `ClosedError` rather than let the driver touch freed memory."""
        for memory in self._memory.values():
            memory.check_open()
