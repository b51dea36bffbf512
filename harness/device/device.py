"""Where backends run."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...bindings import system
from ...bindings.archives import is_for_android
from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime
from ...lowlevel.errors import LiteprobeError, UnavailableError, UsageError
from ...lowlevel.identity import Identity, identity_of
from ...lowlevel.model.format.storage import MappedFile
from ...lowlevel.runners.spec import join, split
from ..agent import caches
from .connection import Connection
from .process import local_command
from .runtimes import named_litert, names_litert, usual_runtime
from .segments import Source
from .software import local_stamp


class DeviceError(LiteprobeError):
    """No agent can be reached. That says nothing about a backend, and it ends the run."""


class Device:
    """This machine. `libraries` holds the user's own builds, by the names in `agent.requests.LIBRARIES`."""

    target: str | None = None  # as given with --on
    native = False  # whether its agent is the one in C
    is_phone = False  # whether it runs Android, and so has an app's GPU to check
    most_jobs: int | None = None  # at a time, unless the user says otherwise

    def __init__(self, libraries: Mapping[str, str] | None = None) -> None:
        self.libraries = dict(libraries or {})
        self.environment: dict[str, Any] = {}  # as its first agent reported it
        self._literts: dict[str, Runtime] = {}

    def command(self) -> list[str]:
        """Starts an agent that speaks on the command's standard input and output."""
        return local_command()

    def prepare(self, backends: Sequence[str], timeout: float = math.inf) -> None:
        """Sets up what these specs need, in plain sight. `timeout` only bounds the wait for a link."""
        for spec in backends:
            self.placed_spec(spec)
            own = self.found_litert(spec) if names_litert(spec) else None
            if split(spec)[0] == "litert-gpu" and (own is None or own.platform.android):
                from ...lowlevel.tflite import (
                    ml_drift,  # it brings the OpenCL compiler, which is slow to import
                )

                with contextlib.suppress(UnavailableError):  # the backend's result will say so
                    ml_drift.set_up(own)

    def found_litert(self, spec: str) -> Runtime:
        """The LiteRT that a spec names, where it was found."""
        if spec not in self._literts:
            self._literts[spec] = self._find_litert(spec)
        return self._literts[spec]

    def _find_litert(self, spec: str) -> Runtime:
        return named_litert(spec, Platform.here())

    def runtime_name(self, spec: str) -> str | None:
        """It asks nothing of the device, which may be gone."""
        if names_litert(spec):
            return self._literts[spec].name if spec in self._literts else None
        return usual_runtime(spec, self.libraries, self.environment)

    def software_stamp(self, libraries: Sequence[str]) -> str:
        """Changes when a driver or a library does. `libraries` are those that the user named."""
        return local_stamp(libraries)

    @contextlib.contextmanager
    def cache_folder(self) -> Iterator[tuple[str, Callable[[], int]]]:
        """A folder for the drivers' caches, and a function that gives their size once they are written."""
        with tempfile.TemporaryDirectory(prefix=caches.FOLDER_PREFIX, ignore_cleanup_errors=True) as folder:
            yield folder, lambda: caches.settled_bytes(folder)

    def files(self) -> contextlib.AbstractContextManager[Callable[[Source], str | None]]:
        """Gives the path of a file with these bytes, which an agent can read until the block ends."""
        return contextlib.nullcontext(lambda source: source.path if isinstance(source, MappedFile) else None)

    def end_command(self) -> None:
        """Removes what was only there for it."""

    def placed_libraries(self) -> dict[str, str]:
        """`libraries`, with paths that the agent can open."""
        return self.libraries

    def placed_spec(self, spec: str) -> str:
        """Likewise a backend's spec."""
        if names_litert(spec):
            self.found_litert(spec)
        elif is_for_android(split(spec)[1].get("lib", "")):
            raise UsageError(f"{spec} names libraries for Android: add --on adb:")
        return with_profile(spec)

    def blame(self, error: Exception, connection: Connection, doing: str) -> Exception:
        """What a failed exchange says of the agent. Raises `DeviceError` if it only speaks of the link."""
        return error

    def check_disk(self, words: str, doing: str) -> None:
        """Raises `DeviceError` if what a backend said on stopping shows another machine's disk to be full."""

    def drivers_words(self, log: str) -> str:
        """An agent's standard error, without what its link added."""
        return log

    def fate(self, code: int | None) -> str:
        """What became of an agent whose command ended with this code, or hasn't ended."""
        if code is None:
            return "broke its connection"
        if not (name := system.cause_of_death(code, on_linux=system.LINUX or self.target is not None)):
            return f"exited with code {code}"
        return f"died of {name}" + (" (out of memory?)" if name == "SIGKILL" else "")


def presented_as(spec: str) -> Identity | None:
    """The GPU that a backend is told it has. A plugin's key of that name is its own."""
    name, pairs = split(spec)
    return identity_of(pairs["as"]) if name in ("gl", "litert-gpu") and pairs.get("as") else None


def with_profile(spec: str) -> str:
    """With the profile itself in place of its name, since a file is on the host."""
    (name, pairs), identity = split(spec), presented_as(spec)
    return join(name, {**pairs, "as": identity.profile()}) if identity else spec
