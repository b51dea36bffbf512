"""A tensor whose elements move lazily between the CPU, GL, OpenCL and shared memory."""

from __future__ import annotations

import math
import sys
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ClosedError, MisuseError, UsageError, WaitTimeoutError
from ..gl import Buffer, GlContext, SharedBuffer
from ..gl.context import checked_context
from ..gl.thread import acquire, caller
from ..model.graph import Array, Quantization, Shape
from .checks import DTYPES, checked_dtype, checked_shape
from .gl_storage import SharedStorage, SsboStorage, choose_context
from .storage import HostStorage, Storage
from .texture_storage import TextureStorage
from .views import SharedView, SsboView, TextureView


class Tensor:
    """Typed, shaped elements with one validity bit per storage. Nothing is allocated before a view.

    A view brings its storage up to date, and a write view then leaves only that one valid. With `discard`,
    the caller promises to write every element, which saves the copy. Each view holds the tensor's lock, which
    others wait `timeout` seconds for. `dtype` is a NumPy type or "char", and `alignment` is for CPU memory.
    """

    quantization: Quantization | None = None
    alignment = 0
    dynamic = False
    timeout = 30.0
    closed = False
    _holder = 0  # the thread whose view is open
    _site: Hashable = None  # where it was last written

    def __init__(
        self,
        dtype: DTypeLike,
        shape: Sequence[int],
        *,
        gl: GlContext | None = None,
        cl: Any = None,
        quantization: Quantization | tuple[float, int] | None = None,
        alignment: int = 0,
        dynamic: bool = False,
        timeout: float = 30.0,
    ) -> None:
        self.dtype = checked_dtype(dtype)
        self.shape = checked_shape(shape, self.dtype)
        if not isinstance(alignment, int) or alignment < 0 or alignment & (alignment - 1):
            raise UsageError(f"alignment must be a power of two, or 0 for none, not {alignment!r}")
        if not 0 <= timeout <= threading.TIMEOUT_MAX:
            raise UsageError(f"timeout must be a finite number of seconds, not {timeout!r}")
        if gl is not None:
            checked_context(gl)
        if isinstance(quantization, tuple):
            quantization = Quantization((float(quantization[0]),), (int(quantization[1]),))
        self.gl, self.cl, self.quantization = gl, cl, quantization
        self.alignment, self.dynamic, self.timeout = alignment, dynamic, timeout
        self._storages: dict[str, Storage] = {}  # by the kind of view that each serves
        self._valid: list[Storage] = []
        self._lock = threading.Lock()

    @classmethod
    def wrap(
        cls,
        array: Array,
        *,
        gl: GlContext | None = None,
        cl: Any = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """A tensor whose CPU storage is `array` itself. Change it only inside `cpu_write` from now on."""
        if not isinstance(array, np.ndarray):
            raise UsageError(f"Tensor.wrap takes a NumPy array, not {type(array).__name__}")
        if array.dtype not in DTYPES:
            checked_dtype(array.dtype)
        if gl is not None:
            checked_context(gl)
        tensor = cls.from_storage(array.dtype, array.shape, HostStorage(array, True), gl=gl, cl=cl)
        tensor.quantization = quantization
        return tensor

    @classmethod
    def wrap_ssbo(
        cls,
        name: SupportsIndex,
        dtype: DTypeLike,
        shape: Sequence[int],
        *,
        gl: GlContext,
        nbytes: int | None = None,
    ) -> Tensor:
        """A tensor over the caller's buffer, which it never deletes. What the buffer holds now is valid.

        A larger buffer needs `nbytes`, the size of the dense elements at its start.
        """
        tensor = cls(dtype, shape, gl=gl)
        storage = SsboStorage.borrow(gl, name, tensor.nbytes, nbytes)
        tensor._valid = [storage]
        tensor._storages["ssbo"] = tensor._valid[0]
        return tensor

    @classmethod
    def from_storage(
        cls,
        dtype: np.dtype[Any],
        shape: Shape,
        storage: Storage,
        *,
        gl: GlContext | None = None,
        cl: Any = None,
        site: Hashable = None,
    ) -> Tensor:
        """For backends: a tensor that takes over a storage which `site` has filled with its elements."""
        tensor = cls.__new__(cls)
        tensor._site = site
        tensor.dtype, tensor.shape, tensor.gl, tensor.cl = dtype, shape, gl, cl
        tensor._storages, tensor._valid, tensor._lock = {storage.kind: storage}, [storage], threading.Lock()
        return tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def allocated(self) -> frozenset[str]:
        """The storages that exist, out of cpu, ssbo, texture, shared and cl."""
        return frozenset(storage.kind for storage in list(self._storages.values()))

    @property
    def valid(self) -> frozenset[str]:
        """The storages that hold the present elements."""
        return frozenset(storage.kind for storage in self._valid)

    @cached_property
    def conversions(self) -> Counter[tuple[str, str]]:
        """How often the elements were copied, by source and target storage."""
        return Counter()

    @property
    def ready_on_cpu(self) -> bool:
        return not self.valid.isdisjoint(("cpu", "shared"))

    @property
    def ready_on_gpu(self) -> bool:
        return bool(self.valid - {"cpu"})

    @property
    def ready_as_ssbo(self) -> bool:
        return not self.valid.isdisjoint(("ssbo", "shared"))

    @property
    def ready_as_texture(self) -> bool:
        return "texture" in self.valid

    @property
    def ready_as_shared(self) -> bool:
        return "shared" in self.valid

    @property
    def ready_as_cl(self) -> bool:
        return "cl" in self.valid

    def cpu_read(self) -> AbstractContextManager[Array]:
        return self._view("cpu", False, None)

    def cpu_write(self, *, discard: bool = False) -> AbstractContextManager[Array]:
        return self._view("cpu", True, None, _call_site(), discard)

    def ssbo_read(self, gl: GlContext | None = None) -> AbstractContextManager[SsboView]:
        """`gl` is the context that will use the view: by default the current one, else the tensor's."""
        return self._view("ssbo", False, gl)

    def ssbo_write(
        self, gl: GlContext | None = None, *, discard: bool = False
    ) -> AbstractContextManager[SsboView]:
        return self._view("ssbo", True, gl, _call_site(), discard)

    def texture_read(self, gl: GlContext | None = None) -> AbstractContextManager[TextureView]:
        return self._view("texture", False, gl)

    def texture_write(
        self, gl: GlContext | None = None, *, discard: bool = False
    ) -> AbstractContextManager[TextureView]:
        return self._view("texture", True, gl, discard=discard)

    def shared_read(self, gl: GlContext | None = None) -> AbstractContextManager[SharedView]:
        return self._view("shared", False, gl)

    def shared_write(
        self, gl: GlContext | None = None, *, discard: bool = False
    ) -> AbstractContextManager[SharedView]:
        return self._view("shared", True, gl, discard=discard)

    def cl_read(self, cl: Any = None) -> AbstractContextManager[Any]:
        """`cl` is the OpenCL environment, if the tensor has none yet."""
        return self._view("cl", False, cl)

    def cl_write(self, cl: Any = None, *, discard: bool = False) -> AbstractContextManager[Any]:
        return self._view("cl", True, cl, discard=discard)

    @contextmanager
    def own_cl_buffer(self, cl: Any) -> Iterator[Any]:
        """For backends: `cl_read`, but with the tensor's own buffer, which is the same object every time."""
        self._acquire()
        try:
            self._source()
            self.cl = self.cl or cl
            storage: Any = self._prepare("cl", False)
            if storage.environment is cl:
                yield storage.buffer
            else:
                with storage.ordered(cl):
                    yield storage.buffer
        finally:
            self._release()

    def numpy(self) -> Array:
        """A copy of the elements."""
        self._acquire()
        try:
            valid = self._valid
            return self._copy_of(valid[0] if len(valid) == 1 else self._source())
        finally:
            self._release()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise UsageError("a Tensor becomes an array by copying; use cpu_read() to look without a copy")
        return np.asarray(self.numpy(), dtype)

    def resize(self, shape: Sequence[int]) -> None:
        """Gives a dynamic tensor a new shape, and drops its elements."""
        if not self.dynamic:
            raise MisuseError("this tensor's shape is fixed: create it with dynamic=True")
        checked = checked_shape(shape, self.dtype)
        self._acquire()
        try:
            self._free()
            self.shape = checked
        finally:
            self._release()

    def detach(self) -> None:
        """Moves the elements to plain CPU memory and lets go of the contexts, so that they can close."""
        self._acquire()
        try:
            host = self._storages.get("cpu")
            if not isinstance(host, HostStorage):
                host = HostStorage.allocate(self.dtype, self.shape, self.nbytes, self.alignment)
            written = bool(self._valid)
            if written:
                self._refresh(host)
            self._free()
            self._storages, self.gl, self.cl = {"cpu": host}, None, None
            if written:
                self._valid = [host]
        finally:
            self._release()

    def close(self) -> None:
        """Frees the storages, or returns them to their pool; if a view is open, when that ends."""
        self.closed = True
        if self._lock.acquire(blocking=False):
            try:
                self._free()
            finally:
                self._lock.release()

    def __enter__(self) -> Tensor:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else "+".join(sorted(self.valid)) or "unwritten"
        return f"<Tensor {self.dtype} {list(self.shape)} {state}>"

    def __reduce__(self) -> Any:
        raise UsageError("a Tensor can't be copied or pickled: use tensor.numpy()")

    @contextmanager
    def _view(
        self, kind: str, write: bool, where: Any, site: Hashable = None, discard: bool = False
    ) -> Iterator[Any]:
        self._acquire()
        try:
            if write:
                self._check_writable()
                self._site = site
            else:
                self._source()
            if kind == "cl":
                self.cl = self.cl or where
            if kind in ("cpu", "cl"):
                storage = self._prepare(kind, write, discard)
            else:
                where = choose_context(self.gl, where, kind)
                self.gl = self.gl or where
                storage = where.native.call(self._prepare, kind, write, discard)
            with storage.view(kind, write, where) as view:
                if write:
                    self._valid = [storage]
                if storage.kind == "shared":
                    self._move_into(storage)
                yield view
        finally:
            self._release()

    def _acquire(self) -> None:
        me = caller()
        if not self._lock.acquire(blocking=False):
            self._check_open()
            if self._holder == me:
                raise MisuseError(
                    "this thread already holds a view of the tensor: leave that `with` block first"
                )
            if not acquire(self._lock, lambda: self._holder, self.timeout):
                raise WaitTimeoutError(
                    f"another thread has held a view of the tensor for {self.timeout:g} s: "
                    "end that view sooner, or raise the tensor's timeout"
                )
        self._holder = me
        if self.closed:
            self._release()
            self._check_open()

    def _release(self) -> None:
        self._holder = 0
        self._lock.release()
        if self.closed:
            self.close()

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("this Tensor is closed: use it inside its `with` block, or keep its numpy()")

    def _check_writable(self) -> None:
        host = self._storages.get("cpu")
        if isinstance(host, HostStorage) and not host.array.flags.writeable:
            raise MisuseError("this tensor wraps a read-only array: wrap a copy of it to write")

    def _source(self) -> Storage:
        """The valid storage that is cheapest to read from the host."""
        valid = self._valid
        if not valid:
            raise MisuseError("this tensor is read before any write: fill it first, such as in cpu_write()")
        host = self._storages.get("cpu")
        return host if host is not None and host in valid else valid[0]

    def _prepare(self, kind: str, write: bool, discard: bool = False) -> Storage:
        storage = self._storage(kind, write)
        if self._valid and not discard:
            self._refresh(storage)
        if kind == "shared" and self.gl is not None and self._site is not None:
            self.gl.pool.note_shared(self._site)
        return storage

    def _storage(self, kind: str, write: bool) -> Storage:
        if kind in self._storages:
            return self._storages[kind]
        storage = self._storages.get("shared")
        gl = self.gl
        if storage is None and write and gl is not None and _wants_shared(gl, self._site):
            storage = self._storages["shared"] = self._allocate("shared")
        if storage is None or not storage.serves(kind):
            storage = self._allocate(kind)
        self._storages[kind] = storage
        return storage

    def _allocate(self, kind: str) -> Storage:
        if kind == "cl":
            from .cl_storage import ClStorage  # late, to spare other users the import of the compiler

            return ClStorage.allocate(self.cl, self.nbytes)
        if kind == "cpu":
            return HostStorage.allocate(self.dtype, self.shape, self.nbytes, self.alignment)
        assert self.gl is not None
        if kind == "texture":
            return TextureStorage(self.gl, self.dtype, self.shape)
        if kind == "shared":
            return SharedStorage(SharedBuffer(self.gl, self.nbytes, self.alignment), self.dtype, self.shape)
        return SsboStorage(Buffer(self.gl, self.nbytes, pooled=True), self.nbytes)

    def _refresh(self, target: Storage) -> None:
        if target in self._valid:
            return
        # A copy between two places on the GPU is cheaper than an upload.
        for source in sorted(self._valid, key=lambda storage: storage.kind == "cpu"):
            if target.pull(source) or source.push(target):
                break
        else:
            if {target.kind} | self.valid == {"texture", "cl"}:  # these two meet in an SSBO
                self._prepare("ssbo", False)
                self._refresh(target)
                return
            target.upload(self._copy_of(source))
        self.conversions[source.kind, target.kind] += 1
        self._valid = [*self._valid, target]

    def _copy_of(self, source: Storage) -> Array:
        array = np.empty(self.shape, self.dtype)
        source.download(array)
        return array

    def _move_into(self, shared: Storage) -> None:
        """Shared memory replaces the storages that it can stand for."""
        for kind in ("cpu", "ssbo"):
            old = self._storages.get(kind)
            if old is not None and old is not shared and not old.borrowed and shared.serves(kind):
                self._storages[kind] = shared
                self._valid = [storage for storage in self._valid if storage is not old]
                old.close()

    def _free(self) -> None:
        storages, self._storages, self._valid = set(self._storages.values()), {}, []
        with ExitStack() as stack:
            for storage in storages:
                stack.callback(storage.close)


def _wants_shared(gl: GlContext, site: Hashable) -> bool:
    """A guess about a later view must not make this one fail, as it would where `gl` is out of reach."""
    return gl.pool.wants_shared(site) and not gl.closed and gl.native.nearest().reachable


def _call_site() -> Hashable:
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno
