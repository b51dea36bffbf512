"""In-order command queues, and host memory that the device copies at full speed."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from ...bindings import opencl as cl
from ...bindings.opencl import OpenCL
from ..errors import UsageError
from ..handle import Handle
from ..model.graph import Array
from .calls import call, create, pointer_of, query
from .context import ClContext, ClEvent, ClObject, counted
from .memory import ClBuffer, ClImage, ClMemory
from .program import ClKernel

NO_EVENTS = (0, None, None)


class ClQueue(ClObject):
    """Commands run in order. Host copies block, and the rest only enqueue."""

    def __init__(self, context: ClContext, *, profiling: bool = False, adopt: Any = None) -> None:
        api = context.api
        if adopt is None:
            properties = cl.CL_QUEUE_PROFILING_ENABLE * profiling
            raw = create(api, "clCreateCommandQueue", context.raw, context.device.raw, properties)
        else:
            raw = pointer_of(adopt, "Queue")
            if owners_of_queue(api, raw) != (context.raw, context.device.raw):
                raise UsageError("the OpenCL queue belongs to another context or device than the one given")
            properties = query(api, "clGetCommandQueueInfo", c_uint64, raw, cl.CL_QUEUE_PROPERTIES)
            if properties & cl.CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE:
                raise UsageError("the OpenCL queue is out of order: give one that runs commands in order")
            call(api, "clRetainCommandQueue", raw)
        super().__init__(context, raw, "clReleaseCommandQueue")

    def write(self, memory: ClMemory, array: Array, offset: int = 0) -> None:
        """Copies an array into a buffer at a byte offset, or into the whole of an image."""
        self._transfer("Write", memory, np.ascontiguousarray(array), offset)

    def read(self, memory: ClMemory, into: Array, offset: int = 0) -> Array:
        """Fills `into`, and returns it."""
        if not (into.flags.c_contiguous and into.flags.writeable):
            raise UsageError("an array to read into must be contiguous and writable")
        self._transfer("Read", memory, into, offset)
        return into

    def copy(self, source: ClBuffer, target: ClBuffer, size: int) -> None:
        call(self.api, "clEnqueueCopyBuffer", self.raw, source.raw, target.raw, 0, 0, size, *NO_EVENTS)

    def launch(self, kernel: ClKernel, size: Sequence[int], group: Sequence[int] | None = None) -> None:
        self._launch(kernel, size, group, None)

    def launch_with_event(
        self, kernel: ClKernel, size: Sequence[int], group: Sequence[int] | None = None
    ) -> ClEvent:
        event = c_void_p()
        self._launch(kernel, size, group, byref(event))
        return ClEvent(self.context, event.value or 0)

    def marker(self) -> ClEvent:
        """An event that completes with everything enqueued so far. The queue is flushed."""
        event = c_void_p()
        call(self.api, "clEnqueueMarkerWithWaitList", self.raw, 0, None, byref(event))
        self.flush()
        return ClEvent(self.context, event.value or 0)

    def wait_for(self, *events: ClEvent) -> None:
        """Holds later commands back until the events complete. The host doesn't wait."""
        call(self.api, "clEnqueueBarrierWithWaitList", self.raw, *counted(events), None)

    def flush(self) -> None:
        call(self.api, "clFlush", self.raw)

    def finish(self) -> None:
        call(self.api, "clFinish", self.raw)

    def _launch(self, kernel: ClKernel, size: Sequence[int], group: Sequence[int] | None, event: Any) -> None:
        kernel.check_arguments()
        sizes = c_size_t * len(size)
        grid = len(size), None, sizes(*size), None if group is None else sizes(*group)
        call(self.api, "clEnqueueNDRangeKernel", self.raw, kernel.raw, *grid, 0, None, event)

    def _transfer(self, verb: str, memory: ClMemory, array: Array, offset: int) -> None:
        if isinstance(memory, ClImage):
            if offset or array.nbytes != memory.nbytes:
                raise UsageError(f"an image is copied whole: {memory.nbytes:,} bytes, not {array.nbytes:,}")
            name = f"clEnqueue{verb}Image"
            span: tuple[Any, ...] = (c_size_t * 3)(), (c_size_t * 3)(memory.width, memory.height, 1), 0, 0
        else:
            if not 0 <= offset <= memory.nbytes - array.nbytes:
                raise UsageError(f"{array.nbytes:,} bytes at {offset:,} exceed a buffer of {memory.nbytes:,}")
            name, span = f"clEnqueue{verb}Buffer", (offset, array.nbytes)
        if array.nbytes:
            call(self.api, name, self.raw, memory.raw, True, *span, array.ctypes.data, *NO_EVENTS)


def owners_of_queue(api: OpenCL, raw: int) -> tuple[int, int]:
    """The context and device of a queue."""
    context, device = (
        query(api, "clGetCommandQueueInfo", c_void_p, raw, name)
        for name in (cl.CL_QUEUE_CONTEXT, cl.CL_QUEUE_DEVICE)
    )
    return context, device


class ClPinnedMemory(Handle):
    """Page-locked host memory. `bytes` dangles once this closes, so never hand it to a caller."""

    def __init__(self, queue: ClQueue, size: int) -> None:
        api, buffer = queue.api, ClBuffer(queue.context, size, pinned=True)
        access = cl.CL_MAP_READ | cl.CL_MAP_WRITE
        address = create(api, "clEnqueueMapBuffer", queue.raw, buffer.raw, True, access, 0, size, *NO_EVENTS)

        def unmap(address: int) -> None:
            call(api, "clEnqueueUnmapMemObject", queue.raw, buffer.raw, address, *NO_EVENTS)
            queue.finish()

        super().__init__(address, unmap, (queue, buffer))
        self.own(buffer)
        self.bytes: Array = np.asarray(memoryview((ctypes.c_ubyte * size).from_address(address)), np.uint8)
