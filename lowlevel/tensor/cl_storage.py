"""A `Tensor`'s elements in an OpenCL buffer."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..cl import interop
from ..cl.environment import ClEnvironment, adopt_environment
from ..cl.memory import ClBuffer
from ..errors import MisuseError, WrongContextError
from ..model.graph import Array
from .storage import Storage

_MOST_IDLE = 4  # buffers of one result: enough for a pipeline that keeps a few frames in flight


class ClStorage(Storage):
    """Dense and row-major. Accesses are ordered by the queue of its environment."""

    kind = "cl"

    def __init__(self, environment: ClEnvironment, nbytes: int, buffer: ClBuffer | None = None) -> None:
        environment.check_open()
        self.environment, self.nbytes = environment, nbytes
        self.buffer = buffer or ClBuffer(environment.context, max(nbytes, 1))

    @classmethod
    def allocate(cls, cl: Any, nbytes: int) -> ClStorage:
        if cl is None:
            raise MisuseError(
                "this tensor has no OpenCL environment: create it with cl=..., or pass one to the view"
            )
        environment = cl if isinstance(cl, ClEnvironment) else adopt_environment(cl)
        return cls(environment, nbytes)

    @contextmanager
    def view(self, kind: str, write: bool, where: Any) -> Iterator[ClBuffer]:
        """A reference that closes with the view. `where` has the queue that will use it."""
        with self.ordered(where), ClBuffer.adopt(self.environment.context, self.buffer) as lent:
            yield lent

    @contextmanager
    def ordered(self, where: Any) -> Iterator[None]:
        """What the block enqueues for `where` comes after all earlier uses, and before all later ones."""
        ours = self.environment
        theirs = (
            ours if where is None else where if isinstance(where, ClEnvironment) else adopt_environment(where)
        )
        if theirs.context.raw != ours.context.raw:
            raise WrongContextError("the tensor lives in another OpenCL context: copy it with numpy()")
        _follow(theirs, ours)
        try:
            yield
        finally:
            if not (ours.closed or theirs.closed):
                _follow(ours, theirs)

    def upload(self, array: Array) -> None:
        self.environment.queue.write(self.buffer, array)

    def download(self, array: Array) -> None:
        self.environment.queue.read(self.buffer, array)

    def pull(self, source: Storage) -> bool:
        return self._exchange(source, False)

    def push(self, target: Storage) -> bool:
        return self._exchange(target, True)

    def close(self) -> None:
        self.buffer.close()

    def _exchange(self, other: Storage, outward: bool) -> bool:
        if other.kind == "shared":  # it stays mapped for the CPU, which rules out sharing it with OpenCL
            with other.view("cpu", outward, None) as array:
                (self.download if outward else self.upload)(array)
            return True
        if other.kind != "ssbo" or not self.nbytes:
            return False
        environment, queue = self.environment, self.environment.queue
        with other.view("ssbo", outward, None) as view:
            if interop.can_share(environment, view.buffer.gl):
                shared = interop.share(environment, view.buffer, outward)
                with shared.memory as memory:
                    source, target = (self.buffer, memory) if outward else (memory, self.buffer)
                    interop.while_acquired(
                        environment, [shared], lambda: queue.copy(source, target, self.nbytes)
                    )
            elif outward:
                interop.copy_to_gl(queue, self.buffer, view.buffer, self.nbytes)
            else:
                interop.copy_from_gl(queue, view.buffer, self.buffer, self.nbytes)
        return True


class ClBufferPool:
    """Buffers of one size for a runner's results, since a driver can take longer to make one than to run.

    All their uses are ordered by one queue, so a buffer can be taken again as soon as its tensor lets go.
    """

    def __init__(self, environment: ClEnvironment, nbytes: int) -> None:
        self._environment, self._nbytes = environment, nbytes
        self._idle: list[ClBuffer] = []
        self._closed = False

    def take(self) -> ClStorage:
        storage = _PooledStorage(self._environment, self._nbytes, self._idle.pop() if self._idle else None)
        storage.pool = self
        return storage

    def give_back(self, buffer: ClBuffer) -> None:
        if self._closed or len(self._idle) >= _MOST_IDLE or buffer.closed:
            buffer.close()
        else:
            self._idle.append(buffer)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()


class _PooledStorage(ClStorage):
    pool: ClBufferPool | None = None

    def close(self) -> None:
        pool, self.pool = self.pool, None
        if pool is not None:
            pool.give_back(self.buffer)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():
            self.close()


def _follow(later: ClEnvironment, earlier: ClEnvironment) -> None:
    if later.queue.raw != earlier.queue.raw:
        with earlier.queue.marker() as reached:
            later.queue.wait_for(reached)
