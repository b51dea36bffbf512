"""Buffers and RGBA images."""

from __future__ import annotations

from ctypes import c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from ...bindings import opencl as cl
from ..errors import UnsupportedError, UsageError
from ..model.graph import Array
from .calls import call, create, pointer_of, query
from .context import CHANNEL_TYPES, ClContext, ClObject


class ClMemory(ClObject):
    """`readable` and `writable` say what kernels may do with it."""

    nbytes: int

    def __init__(self, context: ClContext, raw: int, *parents: ClMemory) -> None:
        super().__init__(context, raw, "clReleaseMemObject", *parents)
        self.nbytes = query(self.api, "clGetMemObjectInfo", c_size_t, raw, cl.CL_MEM_SIZE)
        flags = query(self.api, "clGetMemObjectInfo", c_uint64, raw, cl.CL_MEM_FLAGS)
        self.readable, self.writable = not flags & cl.CL_MEM_WRITE_ONLY, not flags & cl.CL_MEM_READ_ONLY

    @property
    def int_ptr(self) -> int:
        """The cl_mem, under the name that pyopencl's `from_int_ptr` goes by."""
        return int(self.raw)


class ClBuffer(ClMemory):
    """A buffer of `size` bytes, or one that starts as a copy of an array."""

    def __init__(self, context: ClContext, size: int | Array, *, pinned: bool = False) -> None:
        data = np.ascontiguousarray(size) if isinstance(size, np.ndarray) else None
        nbytes = int(size) if data is None else data.nbytes
        if nbytes < 1:
            raise UsageError(f"an OpenCL buffer needs at least one byte, not {nbytes}")
        if nbytes > context.device.max_allocation:
            raise UnsupportedError(
                f"a buffer of {nbytes:,} bytes is past the device's limit, {context.device.max_allocation:,}"
            )
        flags = cl.CL_MEM_READ_WRITE | cl.CL_MEM_ALLOC_HOST_PTR * pinned
        flags |= 0 if data is None else cl.CL_MEM_COPY_HOST_PTR
        address = None if data is None else data.ctypes.data
        super().__init__(context, create(context.api, "clCreateBuffer", context.raw, flags, nbytes, address))

    @classmethod
    def adopt(cls, context: ClContext, buffer: Any) -> ClBuffer:
        """A further reference to a caller's buffer."""
        return cls._around(context, _retained(context, pointer_of(buffer, "Buffer"), cl.CL_MEM_OBJECT_BUFFER))

    @classmethod
    def from_gl(cls, context: ClContext, name: int) -> ClBuffer:
        """A GL buffer's memory, in a context that shares with GL. Acquire it before each use."""
        return cls._around(
            context, create(context.api, "clCreateFromGLBuffer", context.raw, cl.CL_MEM_READ_WRITE, name)
        )

    def region(self, offset: int, size: int) -> ClBuffer:
        """A sub-buffer. `offset` must be a multiple of the device's `alignment`."""
        span = cl.BufferRegion(offset, size)
        raw = create(self.api, "clCreateSubBuffer", self.raw, 0, cl.CL_BUFFER_CREATE_TYPE_REGION, span)
        return self._around(self.context, raw, self)

    @classmethod
    def _around(cls, context: ClContext, raw: int, *parents: ClMemory) -> ClBuffer:
        buffer = cls.__new__(cls)
        ClMemory.__init__(buffer, context, raw, *parents)
        return buffer


class ClImage(ClMemory):
    """A 2D RGBA image of float32 or float16."""

    def __init__(self, context: ClContext, width: int, height: int, dtype: str = "float32") -> None:
        if dtype not in context.image_types:
            raise UnsupportedError(f"{context.device} has no RGBA images of {dtype}")
        layout = cl.ImageFormat(cl.CL_RGBA, CHANNEL_TYPES[dtype])
        extent = cl.ImageDesc(cl.CL_MEM_OBJECT_IMAGE2D, width, height)
        raw = create(context.api, "clCreateImage", context.raw, cl.CL_MEM_READ_WRITE, layout, extent, None)
        self._hold(context, raw)

    @classmethod
    def adopt(cls, context: ClContext, image: Any) -> ClImage:
        """A further reference to a caller's image."""
        adopted = cls.__new__(cls)
        adopted._hold(context, _retained(context, pointer_of(image, "Image"), cl.CL_MEM_OBJECT_IMAGE2D))
        return adopted

    def _hold(self, context: ClContext, raw: int) -> None:
        super().__init__(context, raw)
        self.width: int = query(self.api, "clGetImageInfo", c_size_t, raw, cl.CL_IMAGE_WIDTH)
        self.height: int = query(self.api, "clGetImageInfo", c_size_t, raw, cl.CL_IMAGE_HEIGHT)
        layout = query(self.api, "clGetImageInfo", cl.ImageFormat, raw, cl.CL_IMAGE_FORMAT)
        names = [name for name, kind in CHANNEL_TYPES.items() if kind == layout.image_channel_data_type]
        if layout.image_channel_order != cl.CL_RGBA or not names:
            self.close()
            raise UsageError("an OpenCL image must be RGBA, of float32 or float16")
        self.dtype = names[0]
        self.nbytes = self.width * self.height * 4 * np.dtype(self.dtype).itemsize  # without row padding


def _retained(context: ClContext, raw: int, kind: int) -> int:
    if query(context.api, "clGetMemObjectInfo", c_void_p, raw, cl.CL_MEM_CONTEXT) != context.raw:
        raise UsageError("the memory belongs to another OpenCL context: make the environment from that one")
    if query(context.api, "clGetMemObjectInfo", c_uint32, raw, cl.CL_MEM_TYPE) != kind:
        raise UsageError(f"the memory is not a {'buffer' if kind == cl.CL_MEM_OBJECT_BUFFER else '2D image'}")
    call(context.api, "clRetainMemObject", raw)
    return raw
