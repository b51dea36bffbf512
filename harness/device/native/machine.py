"""The machine of a native agent, as backends see it from the host."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Callable
from functools import partial

import numpy as np

from ....bindings.loader import Library
from ....bindings.nnapi import Nnapi
from ....bindings.opencl import OpenCL
from ....bindings.tflite import TfLiteLibrary
from ....lowlevel.cl.context import CHANNEL_TYPES
from ....lowlevel.cl.device import DEVICE_QUERIES, ClDevice, choose_among, device_from, ranked
from ....lowlevel.errors import UnavailableError
from ....lowlevel.runners.machine import Machine
from ...agent.protocol import Message, ProtocolError, field
from ..remote import Remote


class NativeMachine(Machine):
    def __init__(
        self,
        remote: Remote,
        request: Callable[..., Message],
        restart: Callable[[], None],
        stderr: Callable[[], str],
    ) -> None:
        self.remote, self.request, self._restart = remote, request, restart
        self.stderr = stderr
        self.processor = remote.facts.cpu
        self.caches: str | None = None  # where they go while a cold start is measured
        self.tries_many_groups = False
        self._shown: object = None

    def tflite(self) -> str:
        """The path of the user's own TFLite, or else of Google's."""
        own = self.remote.placed_libraries().get("tflite")
        return own or self.remote.pinned_litert().library

    def library(self, api: type[Library], function: str, path: str | None = None) -> str:
        if api is Nnapi and "tflite" not in self.remote.libraries:
            raise UnavailableError(f"Google's library has no NNAPI: {api.cure}")
        if not (path := self.tflite() if issubclass(api, TfLiteLibrary) else path):
            raise UnavailableError(f"name {api.title} with gpu:lib=PATH; Google's .aar will do")
        self._find(path, function)
        return path

    def tflite_version(self) -> str:
        return self._find(self.tflite(), "TfLiteInterpreterCreate")

    def digest(self, library: str) -> str:
        said = self._shell_once(f"md5sum <{shlex.quote(library)}", f"reading {library}")
        return hashlib.sha256(said.encode()).hexdigest()[:16]

    def cache_folder(self, path: str | None) -> str | None:
        if folder := self.caches or path:
            self._shell_once(f"mkdir -p -- {shlex.quote(folder)}", f"making the cache_dir {folder}")
        return folder or None

    def gl_renderer(self) -> str:
        return "the default EGL display"

    def cl_devices(self) -> list[ClDevice]:
        return ranked(self.remote.remembered("opencl", self._list_opencl))

    def cl_device(self, wanted: str | None) -> ClDevice:
        return choose_among(self.cl_devices(), wanted)

    def image_types(self, device: ClDevice) -> frozenset[str]:
        return self.remote.remembered("opencl", self._list_opencl)[device]

    def expect_many_work_groups(self) -> None:
        if not self.tries_many_groups:
            self.tries_many_groups = True
            self._restart()

    def show(self, device: object) -> None:
        """A process has one LiteRT, which asks about its device once. Another needs a new process."""
        if self._shown not in (None, device):
            self._restart()
        self._shown = device

    def _find(self, library: str, symbol: str) -> str:
        """Gives the version of the TFLite in it, if any."""
        ask = partial(self.request, "find", "looking for the backend", library=library, symbol=symbol)
        return str(field(self.remote.remembered((symbol, library, "found"), ask), "version", str))

    def _shell_once(self, script: str, doing: str) -> str:
        return self.remote.remembered(script, lambda: self.remote.store.shell(script, doing).output)

    def _list_opencl(self) -> dict[ClDevice, frozenset[str]]:
        """With their types of images. A device's `raw` is its number in the agent's list."""
        chosen, platform = self.remote.facts.opencl, self.remote.platform
        # A program started from a shell may not find a vendor's library by its name alone.
        vendor = "/vendor/lib" if platform.processor == "armv7" else "/vendor/lib64"
        folders = ("", f"{vendor}/", f"{vendor}/egl/") if platform.android else ("",)
        libraries = (
            [chosen] if chosen else [folder + name for folder in folders for name in OpenCL.linux_sonames]
        )
        reply = self.request(
            "opencl_devices", "listing OpenCL devices", opencl=libraries, queries=DEVICE_QUERIES
        )
        entries = enumerate(field(reply, "devices", [dict]))
        return dict(_read(entry, number, field(reply, "library", str)) for number, entry in entries)


def _read(entry: Message, number: int, library: str) -> tuple[ClDevice, frozenset[str]]:
    answers = [answer.tobytes() for answer in field(entry, "answers", [np.ndarray])]
    if len(answers) != len(DEVICE_QUERIES):
        raise ProtocolError("an OpenCL device lacks answers")
    platform = field(entry, "platform", np.ndarray).tobytes().partition(b"\0")[0].decode(errors="replace")
    device = device_from(dict(zip(DEVICE_QUERIES, answers, strict=True)), platform.strip(), number, library)
    both = set(field(entry, "readable", [int])) & set(field(entry, "writable", [int]))
    usable = [name for name, kind in CHANNEL_TYPES.items() if kind in both and device.max_image]
    return device, frozenset(usable)
