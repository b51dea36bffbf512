"""The thread that a context lives on, and who is really calling when work hops to it."""

from __future__ import annotations

import atexit
import contextlib
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ..errors import ClosedError

_T = TypeVar("_T")
_POLL = 0.001  # seconds between looks at a lock, while a context's thread also watches its queue


class _Local(threading.local):
    caller = 0  # the thread that the running job came from
    worker: GlThread | None = None


_local = _Local()
_threads: weakref.WeakSet[GlThread] = weakref.WeakSet()


def caller() -> int:
    """The thread on whose behalf this code runs: the one that called `gl.run`, if any did."""
    return _local.caller or threading.get_ident()


def acquire(lock: threading.Lock, holder: Callable[[], int], timeout: float) -> bool:
    """Waits for `lock`. A context's thread meanwhile runs the holder's jobs, which it may need to let go."""
    worker = _local.worker
    if worker is None:
        return lock.acquire(timeout=timeout)
    deadline = time.monotonic() + timeout
    while not lock.acquire(blocking=False):
        if time.monotonic() > deadline:
            return False
        worker.serve(lambda job: job.caller == holder())
    return True


class _Job:
    __slots__ = ("arguments", "caller", "done", "error", "function", "result", "sender")

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function: Any = function
        self.arguments, self.caller, self.sender = arguments, caller(), _local.worker
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        outer, _local.caller = _local.caller, self.caller
        try:
            self.result = self.function(*self.arguments)
        except BaseException as error:
            self.error = error
        _local.caller = outer
        self.function, self.arguments = None, ()  # so that this thread keeps no handle alive
        self.done.release()
        if self.sender is not None:
            self.sender.wake()


class GlThread:
    """Runs jobs in order. `idle` is called after `wake`, and `last` when the thread ends."""

    def __init__(self, idle: Callable[[], object], last: Callable[[], object]) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._put_off: deque[_Job | None] = deque()
        self._stopping = False
        self._thread = threading.Thread(
            target=self._loop, args=(idle, last), name="liteprobe-gl", daemon=True
        )
        self._thread.start()
        self.ident = self._thread.ident or 0
        _threads.add(self)

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Runs `function` on the thread, and returns or raises here."""
        job = _Job(function, arguments)
        self._jobs.put(job)
        sender = job.sender
        while not (job.done.acquire(blocking=False) if sender else job.done.acquire(timeout=0.1)):
            if not self._thread.is_alive() and job.done.locked():
                raise ClosedError("this GlContext is closed")
            if sender:  # two contexts that call each other would otherwise wait for ever
                sender.serve(lambda other: other.sender is not None)
        result: _T = job.result
        error, job.result, job.error = job.error, None, None
        if error is None:
            return result
        try:
            raise error
        finally:
            del error  # its traceback holds this frame

    def serve(self, urgent: Callable[[_Job], bool]) -> None:
        """On the thread, inside a job that has to wait: runs one job if it is urgent."""
        with contextlib.suppress(Empty):
            self._put_off.append(self._jobs.get(timeout=_POLL))
        job = next((job for job in self._put_off if job is not None and urgent(job)), None)
        if job is not None:
            self._put_off.remove(job)
            job.run()

    def wake(self) -> None:
        self._jobs.put(None)

    def stop(self) -> None:
        """Ends the thread after the job that it is running."""
        self._stopping = True
        self.wake()

    def join(self) -> None:
        if _local.worker is None:  # a context's thread may be what this one is waiting for
            self._thread.join()

    def settle(self, timeout: float) -> None:
        """Gives what has been asked of the thread so far that long to finish."""
        job = _Job(lambda: None, ())
        self._jobs.put(job)
        if self._stopping:
            self._thread.join(timeout)
        elif self._thread.is_alive():
            job.done.acquire(timeout=timeout)

    def _loop(self, idle: Callable[[], object], last: Callable[[], object]) -> None:
        _local.worker = self
        while not self._stopping:
            job = self._put_off.popleft() if self._put_off else self._jobs.get()
            if job is None:
                idle()
            else:
                job.run()
        last()


@atexit.register
def _settle_all() -> None:
    """A driver that is unloaded while another thread is deleting objects in it crashes the process."""
    for thread in list(_threads):
        thread.settle(2.0)
