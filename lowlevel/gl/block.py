"""GL buffer objects as the pool keeps them. Call everything here with the given context current."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from ...bindings import gles as c
from ..errors import UnavailableError, UsageError
from ..model.graph import Array
from ..sizes import round_up
from .api import GlError
from .native import Native
from .sync import WAIT_LIMIT, GlSync, Order, Sync

READ, WRITE = c.GL_COPY_READ_BUFFER, c.GL_COPY_WRITE_BUFFER
PERSISTENT = c.GL_MAP_READ_BIT | c.GL_MAP_WRITE_BIT | c.GL_MAP_PERSISTENT_BIT_EXT | c.GL_MAP_COHERENT_BIT_EXT


class Block:
    """One buffer object, with the fences that guard it. They stay with it from one user to the next."""

    mark: Callable[[Native], Sync] = GlSync  # makes the kind of fence that its users can take

    def __init__(self, name: int, nbytes: int, key: Hashable = None) -> None:
        self.name, self.nbytes, self.key, self.order = name, nbytes, key, Order()

    @classmethod
    def allocate(cls, native: Native, nbytes: int) -> Block:
        with new_buffer(native) as name:
            native.api.glBufferData(WRITE, padded(nbytes), None, c.GL_DYNAMIC_COPY)
        block = cls(name, nbytes, nbytes)
        block.order.after(native, True, GlSync(native))  # other contexts can't use it before that
        return block

    @classmethod
    def borrow(cls, native: Native, name: int) -> Block:
        if not 0 < name < 2**32 or not native.api.glIsBuffer(name):
            raise UsageError(
                f"{name} is not a buffer of this GL context: "
                "create it there or in a shared context, and give it storage with glBufferData"
            )
        size = ctypes.c_int64()
        native.api.glBindBuffer(READ, name)
        native.api.glGetBufferParameteri64v(READ, c.GL_BUFFER_SIZE, size)
        return cls(name, size.value)

    def destroy(self, native: Native) -> None:
        """Unlike the rest, this works from anywhere."""
        native.post(native.raw_api.glDeleteBuffers, 1, ctypes.c_uint(self.name))

    # The next three run on every inference, so they leave the error check to `Native.call`.

    def upload(self, native: Native, array: Array, offset: int = 0) -> None:
        gl, counts = native.raw_api, native.group.transfers
        gl.glBindBuffer(WRITE, self.name)
        gl.glBufferSubData(WRITE, offset, array.nbytes, address_of(array))
        counts.uploads += 1
        counts.uploaded_bytes += array.nbytes

    def download(self, native: Native, array: Array, offset: int = 0) -> None:
        gl, counts, nbytes = native.raw_api, native.group.transfers, array.nbytes
        for sync in self.order.writes:
            if sync.native is not native:  # mapping waits for the context's own commands
                sync.wait(WAIT_LIMIT, native)
        if nbytes:
            gl.glBindBuffer(READ, self.name)
            address = gl.glMapBufferRange(READ, offset, nbytes, c.GL_MAP_READ_BIT)
            if not address:
                native.check("glMapBufferRange")
                raise GlError("glMapBufferRange returned no memory")
            ctypes.memmove(address_of(array), address, nbytes)
            if not gl.glUnmapBuffer(READ):
                raise GlError("glUnmapBuffer reports that the buffer's contents were lost")
        counts.downloads += 1
        counts.downloaded_bytes += nbytes

    def copy_from(
        self, native: Native, source: int, nbytes: int, offset: int = 0, source_offset: int = 0
    ) -> None:
        gl = native.raw_api
        gl.glBindBuffer(READ, source)
        gl.glBindBuffer(WRITE, self.name)
        gl.glCopyBufferSubData(READ, WRITE, source_offset, offset, nbytes)
        native.group.transfers.gpu_copies += 1


class SharedBlock(Block):
    """Memory that the CPU and GL both see: here a buffer that stays mapped, coherently."""

    handle: int | None = None  # the platform's own object
    _address: int

    def __init__(self, native: Native, nbytes: int, alignment: int) -> None:
        name = self._create(native, padded(nbytes, max(alignment, 4)), alignment)
        super().__init__(name, nbytes, ("shared", nbytes, alignment))
        self._mapper = native.owned  # the mapping dies with the context that made it
        self.lasting = self.handle is None and not native.group.adopted
        self.order.after(native, True, self.mark(native))

    def _create(self, native: Native, size: int, alignment: int) -> int:
        if not {"GL_EXT_buffer_storage", "GL_ARB_buffer_storage"} & set(native.group.device.extensions):
            raise UnavailableError(
                f"shared memory needs GL_EXT_buffer_storage, which {native.group.device.renderer} lacks: "
                "use cpu and ssbo views"
            )
        with new_buffer(native) as name:
            flags = PERSISTENT | c.GL_DYNAMIC_STORAGE_BIT_EXT | c.GL_CLIENT_STORAGE_BIT_EXT
            native.api.glBufferStorageEXT(WRITE, size, None, flags)
            self._address = native.api.glMapBufferRange(WRITE, 0, size, PERSISTENT)
        return name

    @contextmanager
    def locked(self, write: bool) -> Iterator[int]:
        """The CPU's address. This needs no context."""
        yield self._address


@contextmanager
def new_buffer(native: Native) -> Iterator[int]:
    """A new name, bound to `WRITE`, that is deleted again if giving it storage fails."""
    name = native.api.generate(native.api.glGenBuffers)
    try:
        native.api.glBindBuffer(WRITE, name)
        yield name
    except BaseException:
        native.raw_api.glDeleteBuffers(1, ctypes.c_uint(name))
        raise


def padded(nbytes: int, multiple: int = 4) -> int:
    """Shaders address whole words, and a buffer can't be empty."""
    return round_up(max(nbytes, 1), multiple)


def address_of(array: Array) -> int:
    try:  # several times quicker than `array.ctypes`, but only for writable arrays that aren't empty
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError):
        return array.ctypes.data
