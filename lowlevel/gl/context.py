"""`GlContext`: an OpenGL ES 3.1 context that any thread can use safely."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import ClosedError, UsageError, WrongContextError
from ..fork import GL
from ..handle import Handle
from .api import CheckedGles
from .devices import GlDevice, choose_device, describe_current, display_of
from .egl_context import Current, EglContext
from .native import Native, ShareGroup, Transfers
from .pool import BufferPool

_T = TypeVar("_T")


class GlContext(Handle):
    """A headless context on a thread of its own. Closing it closes everything that was made on it.

    `device` is an index or part of a name from `list_devices`; by default a hardware device is
    preferred. With `share`, both contexts see the same buffers, textures and fences. With
    `threaded=False` it has no thread and serves only the one that creates it, which saves a hop a call;
    `linger` then leaves it current between calls when no other context was, which saves the switch too.
    Never open a GLX window on that thread then.
    """

    def __init__(
        self,
        device: GlDevice | int | str | None = None,
        *,
        share: GlContext | None = None,
        threaded: bool = True,
        linger: bool = False,
    ) -> None:
        GL.enter()
        if share is None:
            group = ShareGroup(choose_device(device))
            owned = EglContext(display_of(group.device))
        elif device is not None:
            raise UsageError("a shared context is on the other one's device: leave `device` out")
        else:
            group, owned = checked_context(share).native.group, EglContext(share.display, share.raw)
        self._start(Native(owned.current, owned, group, threaded, linger and not threaded))
        try:
            self.native.call(self._set_up)
        except BaseException:
            self.close()
            raise

    @classmethod
    def adopt(cls, *, share: GlContext | None = None) -> GlContext:
        """The EGL context that the application has made current on this thread. It stays the application's.

        `share` is a context that the application made it share objects with. Adopting it again gives
        the same object, and so does calling this inside `gl.run`.
        """
        GL.enter()
        current = Current.now()
        known = Native.find(current.context)
        if current.context is None or (
            known is not None and known.lingering and Native.in_use() is not known
        ):
            raise WrongContextError(
                "no EGL context is current on this thread: make yours current first. A GLX context won't do; "
                "with GLFW, set the window hint CONTEXT_CREATION_API to EGL_CONTEXT_API"
            )
        adopted: GlContext | None = known.handle() if known is not None else None
        if adopted is None or adopted.closed:
            group = (
                ShareGroup(describe_current(None)) if share is None else checked_context(share).native.group
            )
            group.adopted, adopted = True, cls.__new__(cls)
            adopted._start(Native(current, None, group, False, False))
        return adopted

    def _start(self, native: Native) -> None:
        self.native, self.pool = native, BufferPool(native)
        native.handle = weakref.ref(self)
        super().__init__(native.current.context)
        self.stay_with_process()
        self.defer(native.end)
        self.defer(self.pool.close)

    def _set_up(self) -> None:
        if self.has("GL_KHR_debug"):
            self.api.collect_debug_output()

    @property
    def device(self) -> GlDevice:
        return self.native.group.device

    @property
    def display(self) -> int:
        """The EGLDisplay. `raw` is the EGLContext."""
        self.check_open()
        return self.native.current.display or 0

    @property
    def api(self) -> CheckedGles:
        """GL's functions, for use inside `run`. Each raises `GlError` if it fails."""
        return self.native.api

    @property
    def transfers(self) -> Transfers:
        """Live counters, common to the contexts that share with this one."""
        return self.native.group.transfers

    def has(self, extension: str) -> bool:
        return extension in self.device.extensions or extension in self.device.egl_extensions

    def shares_with(self, other: GlContext) -> bool:
        return self.native.group is other.native.group

    def run(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls `function` with the context current. A GL error that it leaves behind raises `GlError`."""
        self.check_open()
        return self.native.enter(False, function, arguments)

    def finish(self) -> None:
        """Waits until the GPU has done all that this context has asked of it."""
        self.native.call(self.api.glFinish)

    def close(self) -> None:
        """From a thread that can't reach the context, the driver's part waits for one that can."""
        try:
            if self.native.threaded and not self.closed:
                with contextlib.suppress(ClosedError):
                    self.native.call(super().close)  # after the calls under way, which need its children
        finally:
            super().close()
            self.native.join()

    def __repr__(self) -> str:
        return f"<GlContext on {self.device.renderer}{', closed' if self.closed else ''}>"


def checked_context(gl: object) -> GlContext:
    if not isinstance(gl, GlContext):
        raise UsageError(f"gl must be a GlContext, not {type(gl).__name__}: see GlContext.adopt()")
    gl.check_open()
    return gl
