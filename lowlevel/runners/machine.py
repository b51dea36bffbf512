"""What a backend asks of the machine that it runs on."""

from __future__ import annotations

import hashlib
import os
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ...bindings import system
from ...bindings.loader import Library
from ...bindings.tflite import TfLite
from ..errors import UsageError
from ..gl.devices import choose_device

if TYPE_CHECKING:
    from ..cl import ClDevice


class Machine:
    """This one. The host of a native agent has a subclass, so that each backend is described only once."""

    @cached_property
    def processor(self) -> str:
        return system.processor_name()

    def library(self, api: type[Library], function: str, path: str | None = None) -> str:
        """Where it is. Raises `UnavailableError` unless it loads and has the function."""
        getattr(api.get(path), function)
        return api.get(path).path

    def tflite_version(self) -> str:
        return str(TfLite.get().TfLiteVersion().decode())

    def digest(self, library: str) -> str:
        return _digest(library)

    def cache_folder(self, path: str | None) -> str | None:
        """Creates the folder that a `cache_dir` key names, if it names one."""
        try:
            if path:
                os.makedirs(path, exist_ok=True)
        except OSError as error:
            raise UsageError(f"can't use {path} as cache_dir: {error.strerror}") from None
        return path or None

    def gl_renderer(self) -> str:
        return choose_device().renderer

    def cl_devices(self) -> list[ClDevice]:
        from ..cl import device  # it brings the compiler, which is slow to import

        return device.list_devices()

    def cl_device(self, wanted: str | None) -> ClDevice:
        from ..cl import device

        return device.choose_device(wanted)

    def expect_many_work_groups(self) -> None:
        """Call it before the first use of OpenCL by a backend that tries many sizes."""
        from ..cl import pocl

        pocl.compile_kernels_once()


HERE = Machine()


@cache
def _digest(library: str) -> str:
    return hashlib.sha256(Path(library).read_bytes()).hexdigest()[:16]
