"""The machinery behind a `GlContext`: getting onto its thread, making it current, deleting and ending.

Handles free themselves through this object, since their destructors may not refer to other handles.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...bindings import egl, gles
from ..errors import ClosedError, WrongContextError, WrongThreadError
from ..fork import GL, after_fork
from .api import CheckedGles, GlError, debug_output, take_error
from .devices import GlDevice
from .egl_context import Current, EglContext
from .thread import GlThread

_T = TypeVar("_T")
_COPY_BINDINGS = (gles.GL_COPY_READ_BUFFER, gles.GL_COPY_WRITE_BUFFER)  # each is also its own query


@dataclass
class Transfers:
    """What liteprobe has copied on some contexts that share objects."""

    uploads: int = 0
    downloads: int = 0
    gpu_copies: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0

    @property
    def through_host(self) -> int:
        return self.uploads + self.downloads


@dataclass(eq=False)
class ShareGroup:
    """Contexts that share objects."""

    device: GlDevice
    adopted: bool = False  # an application can end them all at any time, by terminating the display
    members: list[Native] = field(default_factory=list)
    transfers: Transfers = field(default_factory=Transfers)


class _Here(threading.local):
    native: Native | None = None  # the innermost context that this thread has entered
    ours = False  # whether liteprobe's code runs in it, rather than the application's
    releaser: _Releaser | None = None


class _Releaser:
    """EGL keeps a context bound to a thread that has ended, unless the thread lets go on its way out."""

    def __init__(self) -> None:
        self._ident = threading.get_ident()

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not (finalizing() or GL.inherited) and threading.get_ident() == self._ident:
            egl.Egl.get().eglReleaseThread()


_here = _Here()
_known: dict[int | None, Native] = {}  # by EGLContext
_orphans: list[Native] = []  # closed away from their thread, which has yet to end them


class Native:
    """`owned` is None for an application's context. A `lingering` one stays current if no other was."""

    def __init__(
        self, current: Current, owned: EglContext | None, group: ShareGroup, threaded: bool, lingering: bool
    ):
        self.current, self.owned, self.group, self.lingering = current, owned, group, lingering
        self.adopted, self.threaded, self.ended = owned is None, threaded, False
        self.api, self.raw_api = CheckedGles.get(), gles.Gles.get()
        self.programs: dict[str, int] = {}  # liteprobe's own shaders, by source
        self.handle: Callable[[], Any] = lambda: None  # a weak reference to the GlContext
        self._get_context, self._get_error = egl.Egl.get().eglGetCurrentContext, self.raw_api.glGetError
        self._posted: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._home = threading.current_thread()
        self._thread = GlThread(self._catch_up, self._end_here) if threaded else None
        self._ident = self._thread.ident if self._thread else threading.get_ident()
        group.members.append(self)
        _known[current.context] = self

    @staticmethod
    def in_use() -> Native | None:
        """The context that the application's GL calls on this thread go to, if liteprobe knows it."""
        if _here.native is not None or not _known:
            return _here.native
        found = _known.get(egl.Egl.get().eglGetCurrentContext())
        return found if found is not None and found.adopted else None

    @staticmethod
    def find(context: int | None) -> Native | None:
        return _known.get(context)

    def nearest(self) -> Native:
        """The context in use here, if it shares with this one: no hop to a thread that may be busy."""
        if len(self.group.members) == 1:
            return self
        found = Native.in_use()
        return found if found is not None and found.group is self.group else self

    @property
    def reachable(self) -> bool:
        """Whether this thread can `call`."""
        if self.ended or not (self._thread or threading.get_ident() == self._ident):
            return False
        return not self.adopted or self._get_context() == self.current.context

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Runs liteprobe's own code with the context current."""
        if _here.native is self and _here.ours:
            return function(*arguments)
        return self.enter(True, function, arguments)

    def enter(self, ours: bool, function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        if self.ended:
            GL.enter()  # raises after a fork
            raise ClosedError("this GlContext is closed: use it inside its `with` block, or open a new one")
        if threading.get_ident() != self._ident:
            if self._thread is None:
                raise self._wrong_thread()
            return self._thread.call(lambda: self.enter(ours, function, arguments))
        here = _here
        outer, outer_ours = here.native, here.ours
        previous = None if self._get_context() == self.current.context else self._switch(outer)
        here.native, here.ours = self, ours
        try:
            if self._posted:
                self._drain()
            if ours and (self.adopted or outer is self):
                return self._amid_application(function, arguments)
            return self._checked(function, arguments)
        finally:
            here.native, here.ours = outer, outer_ours
            if previous is not None:
                previous.restore()
            if _orphans and outer is None:
                _end_orphans()

    def check(self, what: str) -> None:
        if (code := self._get_error()) or debug_output.messages:
            raise take_error(what, code)

    def post(self, function: Callable[..., object], *arguments: Any, wake: bool = True) -> None:
        """Deletes something: at once if the context is current, else at its next chance. Never waits."""
        if self.ended:  # the object went with the context, unless others share it
            heir = next((member for member in self.group.members if not member.ended), None)
            if heir is not None:
                heir.post(function, *arguments, wake=wake)
        elif threading.get_ident() == self._ident and self._get_context() == self.current.context:
            function(*arguments)
        else:
            self._posted.append((function, arguments))
            if wake and self._thread:
                self._thread.wake()

    def end(self) -> None:
        """Finishes the posted deletions and lets go of the context, on its own thread."""
        if self._thread:
            self._thread.stop()
        elif _here.native is None and self._may_end_here():
            self._end_here()
        else:
            _orphans.append(self)

    def join(self) -> None:
        """Waits for what `end` began. A destructor must not: it may hold a lock that the thread needs."""
        if self._thread:
            self._thread.join()

    def _checked(self, function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        try:
            result = function(*arguments)
        except BaseException:
            take_error("", 0)  # or the next call would be blamed
            raise
        if (code := self._get_error()) or debug_output.messages:
            raise take_error(f"a GL call in {getattr(function, '__name__', 'the function')}", code)
        return result

    def _amid_application(self, function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        self.check("an earlier GL call of the application")
        bound = [self.api.integer(target) for target in _COPY_BINDINGS]
        try:
            return self._checked(function, arguments)
        finally:
            for target, name in zip(_COPY_BINDINGS, bound, strict=True):
                # Binding the name of a deleted buffer would create a new one.
                self.raw_api.glBindBuffer(target, name if name and self.raw_api.glIsBuffer(name) else 0)

    def _switch(self, outer: Native | None) -> Current | None:
        """Makes the context current, and returns what to restore afterwards."""
        if self.adopted:
            raise WrongContextError(
                "the application's GL context that was adopted is not current: make it current first"
            )
        previous = Current.now()
        try:
            self.current.restore()
        except GlError as error:
            if error.code != egl.EGL_BAD_ACCESS:
                raise
            raise WrongContextError(
                "a GLX context is current on this thread, or this context is current on another: "
                "pass gl=GlContext(), which has a thread of its own"
            ) from error
        other = _known.get(previous.context)
        idle = previous.context is None or (other is not None and other.lingering)
        if outer is None and (self._thread or (self.lingering and idle)):
            _here.releaser = _here.releaser or _Releaser()
            return None
        return previous

    def _wrong_thread(self) -> WrongThreadError:
        cure = (
            "call from there, or use GlContext(share=gl) on this thread"
            if self.adopted
            else "call from there, or pass gl=GlContext(), which has its own thread and serves any other"
        )
        return WrongThreadError(f"this GL context belongs to the thread {self._home.name!r}: {cure}")

    def _drain(self) -> None:
        while self._posted:
            function, arguments = self._posted.popleft()
            function(*arguments)

    def _catch_up(self) -> None:
        if self._posted:
            self.call(self._drain)

    def _may_end_here(self) -> bool:
        return threading.get_ident() == self._ident or not self._home.is_alive()

    def _end_here(self) -> None:
        self._ident, previous = threading.get_ident(), Current.now()
        with ExitStack() as stack:
            if previous.context != self.current.context:
                stack.callback(previous.restore)
                if not egl.Egl.get().eglMakeCurrent(*self.current):
                    # The application has destroyed it. Destructors must not reach some other context.
                    Current(None, None, None, None).restore()
            elif not self.adopted:
                stack.callback(Current(None, None, None, None).restore)
            stack.callback(self._forget)
            self._drain()
            for program in self.programs.values():
                self.raw_api.glDeleteProgram(program)
            self.raw_api.glFinish()  # so that its fences count as reached from now on
        self.owned = None

    def _forget(self) -> None:
        self.ended = True
        self.group.members.remove(self)
        if _known.get(self.current.context) is self:
            del _known[self.current.context]
        self._drain()


@after_fork
def _end_inherited() -> None:
    for native in _known.values():
        for member in native.group.members:
            member.ended = True
    _orphans.clear()
    _here.native = None


def _end_orphans() -> None:
    for native in list(_orphans):
        if native._may_end_here():
            try:
                _orphans.remove(native)
            except ValueError:  # another thread came first
                continue
            native._end_here()
