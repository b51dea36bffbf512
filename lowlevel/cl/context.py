"""Contexts, events and the base of everything that lives in a context."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int32, c_uint32, c_uint64, c_void_p
from functools import cache, cached_property, partial
from typing import Any

from ...bindings import opencl as cl
from ...bindings.opencl import OpenCL
from ..errors import UsageError, WaitTimeoutError
from ..fork import OPENCL
from ..handle import Handle
from . import pocl
from .calls import ClError, call, create, pointer_of, query, query_list
from .device import ClDevice, choose_device, describe_device

CHANNEL_TYPES = {"float32": cl.CL_FLOAT, "float16": cl.CL_HALF_FLOAT}


class ClContext(Handle):
    """A context on one device. `adopt` is a caller's context, to which this then holds a reference."""

    def __init__(
        self, device: Any = None, *, properties: Mapping[int, int] | None = None, adopt: Any = None
    ) -> None:
        OPENCL.enter()
        if adopt is None:
            self.device = choose_device(device)
            self.api = self.device.api
            if self.device.platform == pocl.PLATFORM:
                # PoCL drops its built-in library with the last context, and reloading takes most of a second.
                lasting_context(self.device)
            raw = _new_context(self.device, properties or {})
        else:
            raw = pointer_of(adopt, "Context")
            ours = [given for given in (adopt, device) if isinstance(given, ClContext | ClDevice)]
            self.api = ours[0].api if ours else OpenCL.get()
            members = list(query_list(self.api, "clGetContextInfo", c_void_p, raw, cl.CL_CONTEXT_DEVICES))
            self.device = describe_device(self.api, members[0]) if device is None else choose_device(device)
            if self.device.raw not in members:
                raise UsageError(f"the device {self.device} is not in the given OpenCL context")
            call(self.api, "clRetainContext", raw)
        super().__init__(raw, partial(call, self.api, "clReleaseContext"))
        self.stay_with_process()

    @cached_property
    def image_types(self) -> frozenset[str]:
        """The element types of which kernels can read and write RGBA images."""
        if self.device.max_image is None:
            return frozenset()
        usable = set(CHANNEL_TYPES)
        for access in (cl.CL_MEM_READ_ONLY, cl.CL_MEM_WRITE_ONLY):
            ask = partial(
                call, self.api, "clGetSupportedImageFormats", self.raw, access, cl.CL_MEM_OBJECT_IMAGE2D
            )
            count = c_uint32()
            ask(0, None, byref(count))
            formats = (cl.ImageFormat * count.value)()
            if count.value:
                ask(count, formats, None)
            listed = {f.image_channel_data_type for f in formats if f.image_channel_order == cl.CL_RGBA}
            usable = {name for name in usable if CHANNEL_TYPES[name] in listed}
        return frozenset(usable)


@cache
def lasting_context(device: ClDevice) -> int:
    """One context for the life of the process, like the driver itself. A GPU's is slow to make."""
    return _new_context(device, {})


def _new_context(device: ClDevice, properties: Mapping[int, int]) -> int:
    pairs = {cl.CL_CONTEXT_PLATFORM: device.raw_platform, **properties}
    flat = [*(word for pair in pairs.items() for word in pair), 0]
    listed = (cl.cl_context_properties * len(flat))(*flat)
    return create(device.api, "clCreateContext", listed, 1, c_void_p(device.raw), None, None)


class ClObject(Handle):
    """Holds one reference to an object of a context, and closes with that context."""

    def __init__(self, context: ClContext, raw: int, release: str, *parents: Handle) -> None:
        self.context, self.api = context, context.api
        super().__init__(raw, partial(call, self.api, release), (context, *parents))


class ClEvent(ClObject):
    """The completion of a command."""

    def __init__(self, context: ClContext, raw: int) -> None:
        super().__init__(context, raw, "clReleaseEvent")

    @classmethod
    def user(cls, context: ClContext) -> ClEvent:
        """An event that stays pending until `complete` is called."""
        return cls(context, create(context.api, "clCreateUserEvent", context.raw))

    def complete(self) -> None:
        call(self.api, "clSetUserEventStatus", self.raw, cl.CL_COMPLETE)

    @property
    def done(self) -> bool:
        """Raises `ClError` if the command failed."""
        status: int = query(
            self.api, "clGetEventInfo", c_int32, self.raw, cl.CL_EVENT_COMMAND_EXECUTION_STATUS
        )
        if status < 0:
            raise ClError("an enqueued command", status)
        return status == cl.CL_COMPLETE

    def wait(self, timeout: float | None = None) -> None:
        """`timeout` is in seconds. OpenCL has no timed wait, so that one polls: flush the queue first."""
        if timeout is None:
            call(self.api, "clWaitForEvents", 1, c_void_p(self.raw))
            return
        deadline = time.monotonic() + timeout
        while not self.done:
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(f"an OpenCL command did not finish within {timeout:g} s")
            time.sleep(1e-4)

    @property
    def milliseconds(self) -> float:
        """How long the finished command ran on the device. Its queue must have `profiling` on."""
        start, end = (
            query(self.api, "clGetEventProfilingInfo", c_uint64, self.raw, moment)
            for moment in (cl.CL_PROFILING_COMMAND_START, cl.CL_PROFILING_COMMAND_END)
        )
        return float(end - start) / 1e6


def counted(handles: Sequence[Handle]) -> tuple[int, Any]:
    """The count and array that a list parameter takes."""
    return len(handles), (c_void_p * len(handles))(*(handle.raw for handle in handles)) if handles else None
