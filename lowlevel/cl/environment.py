"""A device, context and queue, with the program cache and the link to GL."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...bindings import opencl as cl
from ...bindings.opencl import OpenCL
from ..errors import UsageError
from ..gl.context import GlContext
from ..handle import Handle
from .cache import ProgramCache
from .calls import ClError, pointer_of
from .context import ClContext
from .device import choose_device, describe_device
from .queue import ClQueue, owners_of_queue


class ClEnvironment(Handle):
    """Where models are built and run. Closing it closes all that was made in it.

    `device` is an index in `list_devices`, a type, part of a name or a device object. `device`, `context`
    and `queue` may be the caller's, pyopencl's included; a queue implies the other two. With `gl`, SSBOs
    can be inputs and outputs. `binary_cache` is what `export_cache` gave, and `cache_dir` a folder that
    keeps the same on disk. `notes` lists fall-backs and discarded caches.
    """

    def __init__(
        self,
        device: Any = None,
        *,
        context: Any = None,
        queue: Any = None,
        gl: GlContext | None = None,
        binary_cache: bytes | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if gl is not None:
            gl.check_open()
            if context is not None or queue is not None:
                raise UsageError(
                    "give either an OpenCL context or queue, or a GL context: sharing is set up when the "
                    "OpenCL context is made"
                )
        self.gl, self.cache_dir = gl, None if cache_dir is None else Path(cache_dir)
        self.notes: list[str] = []
        self.gl_sharing = False  # whether SSBOs are used in place, rather than copied through mapped memory
        if queue is not None:
            api = queue.api if isinstance(queue, ClQueue) else OpenCL.get()
            its_context, its_device = owners_of_queue(api, pointer_of(queue, "Queue"))
            context = its_context if context is None else context
            device = describe_device(api, its_device) if device is None else device
        with ExitStack() as stack:
            self.context = stack.enter_context(self._context(device, context))
            self.device = self.context.device
            self.queue = ClQueue(self.context, adopt=queue)
            self.programs = ProgramCache(self.context)
            if binary_cache is not None:
                self.programs.load(bytes(binary_cache), "the given OpenCL binary cache", self.notes)
            super().__init__(self.queue, ClQueue.finish, (self.queue,) if gl is None else (self.queue, gl))
            self.defer(stack.pop_all().close)

    @property
    def gl_to_cl_fast_sync(self) -> bool:
        """Whether the queue can wait for a GL fence, where otherwise the host does."""
        return self.gl_sharing and "cl_khr_egl_event" in self.device.extensions

    def export_cache(self) -> bytes:
        """The programs built so far, for another environment's `binary_cache`."""
        self.check_open()
        return self.programs.export()

    def _context(self, wanted: Any, adopted: Any) -> ClContext:
        if adopted is not None or self.gl is None:
            return ClContext(wanted, adopt=adopted)
        device, problem = choose_device(wanted), "the driver lacks cl_khr_gl_sharing"
        if "cl_khr_gl_sharing" in device.extensions:
            properties = {cl.CL_GL_CONTEXT_KHR: self.gl.raw, cl.CL_EGL_DISPLAY_KHR: self.gl.display}
            try:
                context: ClContext = self.gl.run(lambda: ClContext(device, properties=properties))
                self.gl_sharing = True
                return context
            except ClError as error:  # desktop drivers list the extension, but share with GLX alone
                problem = f"the driver can't share with this EGL context ({error})"
        self.notes.append(f"SSBOs are copied through mapped memory, since {problem}")
        return ClContext(device)


def context_of(foreign: Any) -> int:
    """The cl_context of an environment, or of what `adopt_environment` takes."""
    return pointer_of(getattr(foreign, "context", foreign), "Context")


def adopt_environment(foreign: Any) -> ClEnvironment:
    """A new environment on a caller's queue or context."""
    if type(foreign).__name__.endswith("Queue"):
        return ClEnvironment(queue=foreign)
    if type(foreign).__name__.endswith("Context") and type(foreign).__name__ != "GlContext":
        return ClEnvironment(context=foreign)
    raise UsageError(
        f"cl must be a ClEnvironment, or an OpenCL queue or context, not {type(foreign).__name__}"
    )
