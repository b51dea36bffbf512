"""A phone or a board at the other end of a link."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import re
import secrets
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime, name_by_hash, pinned
from ...bindings.vendors import COMPILER, DISPATCH, vendor_named
from ...bindings.zig import build_program
from ...lowlevel.errors import UnavailableError, UsageError
from ...lowlevel.runners.spec import join, split
from ..agent import caches
from ..agent.protocol import LINK_CLOSED, ProtocolError
from . import libraries as own
from .connection import Connection, Ended, start_limit
from .device import Device, DeviceError, with_profile
from .facts import PYTHON_VARIABLE, Facts, find_facts, usual_pythons
from .link import Link
from .runtimes import named_litert, names_litert
from .segments import Source
from .sent import SentModels
from .software import sites_of, stamp_script
from .store import DeviceStore

AGENTS = ("auto", "python", "native")

# What each of the user's libraries must export, by its name in a request or by the backend that takes it.
_ENTRY_POINTS = {
    "tflite": "TfLiteInterpreterCreate",
    "gl_delegate": "TfLiteGpuDelegateCreate",
    "gpu": "TfLiteGpuDelegateV2Create",
    "external": "tflite_plugin_create_delegate",
}
_T = TypeVar("_T")
_EXITED = "liteprobe agent: exit code "
_EXIT_LINE = re.compile(rf"{_EXITED}(\d+)$", re.MULTILINE)
_DISK_FULL = "No space left on device"  # ENOSPC, in the words of glibc and of bionic
_SIGNALLED = 128  # a shell adds it to the number of the signal that ended a command
_HANG_UP_SECONDS = 20
_MOST_JOBS = 4  # a device has one GPU, and little memory

SOURCES = Path(caches.__file__).parent / "native"


def build_agent(platform: Platform) -> Path:
    return build_program("liteprobe-agent", SOURCES.iterdir(), platform)


class Remote(Device):
    """`prepare` comes before all else."""

    def __init__(self, target: str, agent: str = "auto", libraries: Mapping[str, str] | None = None) -> None:
        super().__init__(libraries)
        self.link, self.target, self._wanted = Link.parse(target), target, agent
        self.store = DeviceStore(self.link)
        self._models = SentModels(self.store)
        self.facts: Facts
        self._program: list[str] = []
        self._known: dict[object, Any] = {}
        self._turns: dict[object, threading.Lock] = {}

    def _connect(self, timeout: float) -> None:
        """Finds out what the device is, and puts an agent there if it has none."""
        if self._program:
            return
        chosen = os.environ.get(PYTHON_VARIABLE)
        pythons = [shlex.quote(chosen)] if chosen else usual_pythons()
        facts = self.facts = find_facts(
            self.link, [] if self._wanted == "native" else pythons, start_limit(timeout)
        )
        self.most_jobs = max(min(facts.cores, _MOST_JOBS), 1)
        if facts.python:
            self._program = [facts.python, "-m", "liteprobe.harness.agent"]
        elif self._wanted == "python" and facts.platform and facts.platform.android:
            raise DeviceError(f"{self.target} runs Android, which has no Python agent: leave out --agent")
        elif self._wanted == "python":
            raise DeviceError(
                f"{self.target} has no Python with this release of liteprobe: install it there, name its "
                f"interpreter in {PYTHON_VARIABLE}, or use --agent native"
            )
        elif facts.platform is None:
            raise DeviceError(
                f"wrong architecture: {self.target} is {facts.system}, and the native agent needs Android or "
                "glibc on aarch64, x86-64 or armv7; install liteprobe there to use the Python agent"
            )
        else:
            try:
                program = build_agent(facts.platform)
            except UnavailableError as error:
                raise DeviceError(f"{self.target} needs the native agent, and {error}") from None
            self.environment = {
                "platform": facts.system,
                "agent": f"native, {facts.platform}",
                "python": None,
                "packages": {},
            }
            self.is_phone = facts.platform.android
            self.native, self._program = True, [self.store.push(program.name, program.read_bytes())]

    def prepare(self, backends: Sequence[str], timeout: float = math.inf) -> None:
        """Connects and pushes the user's libraries, so that a wrong one is found before the work starts."""
        self._connect(timeout)
        self.placed_libraries()
        for spec in backends:
            self.placed_spec(spec)

    def command(self) -> list[str]:
        """The shell outlives the agent, to end what that leaves behind and to say how it ended.

        ssh gives one exit code for a crash and for a lost link, so only that report tells them apart.
        """
        return self.link.command(
            f"ulimit -c 0; exec 3<&0; {shlex.join(self._program)} <&3 3<&- & agent=$!; "
            "wait $agent 2>/dev/null; code=$?; "
            f'kill -9 -$agent 2>/dev/null; printf "\\n%s%s\\n" {shlex.quote(_EXITED)} $code >&2'
        )

    def software_stamp(self, libraries: Sequence[str]) -> str:
        there = [path.removeprefix(own.ON_DEVICE) for path in libraries if not own.is_on_host(path)]
        script = stamp_script(there, sites_of(self.facts.python))
        return self.link.run(script, "looking at its libraries").output

    @contextlib.contextmanager
    def cache_folder(self) -> Iterator[tuple[str, Callable[[], int]]]:
        folder = f"{self.store.folder}/{caches.FOLDER_PREFIX}{secrets.token_hex(6)}"
        quoted, shell = shlex.quote(folder), partial(self.store.shell, doing="handling a cache folder")
        shell(f"mkdir {quoted}")
        measure = f"sleep 1; find {quoted} -type f ! -name index -exec cat {{}} + | wc -c"
        try:  # the drivers' background threads get a second to finish writing
            yield folder, lambda: int(["0", *re.findall(r"\d+", shell(measure).output)][-1])
        finally:
            with contextlib.suppress(DeviceError):
                shell(f"rm -rf {quoted}")

    def files(self) -> contextlib.AbstractContextManager[Callable[[Source], str | None]]:
        return self._models.lending()

    def end_command(self) -> None:
        self._models.clear()

    def placed_libraries(self) -> dict[str, str]:
        return {name: self._place(path, _ENTRY_POINTS[name]) for name, path in self.libraries.items()}

    def placed_spec(self, spec: str) -> str:
        name, pairs = split(spec)
        if names_litert(spec):
            return self._with_placed_litert(spec)
        if not pairs.get("lib") or name not in _ENTRY_POINTS:
            return with_profile(spec)
        return join(name, {**pairs, "lib": self._place(pairs["lib"], _ENTRY_POINTS[name])})

    def litert(self, spec: str) -> Runtime:
        """The LiteRT that a spec names, with its files on the device."""
        found = self.found_litert(spec)
        return self.pushed(found) if found.files else found

    def pinned_litert(self) -> Runtime:
        return self.pushed(self.remembered("pinned", lambda: pinned(self.platform)))

    def pushed(self, runtime: Runtime) -> Runtime:
        """Its files share a folder, where LiteRT looks for them."""

        def push() -> Runtime:
            contents = {path: Path(path).read_bytes() for path in runtime.files}
            whole = hashlib.sha256()
            for data in contents.values():
                whole.update(data)
            group = whole.hexdigest()
            places = {path: self.store.push(Path(path).name, data, group) for path, data in contents.items()}
            return runtime.moved(places.__getitem__)

        return self.remembered(runtime, push)

    def _with_placed_litert(self, spec: str) -> str:
        self.found_litert(spec)
        if self.native:  # its engine runs on the host, and pushes what it has adapted
            return with_profile(spec)
        name, pairs = split(with_profile(spec))
        kept = {key: value for key, value in pairs.items() if key != "release" or "soc" in pairs}
        return join(name, {**kept, "lib": self.litert(spec).library})

    def _find_litert(self, spec: str) -> Runtime:
        path = split(spec)[1].get("lib")
        if self.facts.platform is None:
            raise UsageError(f"wrong architecture: no LiteRT is known for {self.facts.system}")
        if path is None or (not path.startswith(own.ON_DEVICE) and os.path.exists(path)):
            return named_litert(spec, self.platform)
        return self._litert_there(path.removeprefix(own.ON_DEVICE), split(spec)[1])

    def _litert_there(self, path: str, pairs: Mapping[str, str]) -> Runtime:
        """In one folder of the device."""
        library = (
            PurePosixPath(path)
            if ".so" in PurePosixPath(path).suffixes
            else PurePosixPath(path, "libLiteRt.so")
        )
        script = f"ls {shlex.quote(str(library.parent))} && sha256sum <{shlex.quote(str(library))}"
        answer = self.link.run(script, f"looking at {library}")
        if answer.code:
            raise UsageError(f"{library} is neither on this machine nor on {self.target}")
        *names, digest = answer.output.strip().splitlines()
        runtime = Runtime(name_by_hash(library.name, digest), str(library), self.platform)
        if "vendor" not in pairs:
            return runtime
        vendor = vendor_named(pairs["vendor"])
        compiler, dispatch = f"{COMPILER}{vendor.compiler}.so", f"{DISPATCH}{vendor.dispatch}.so"
        if [name for name in names if name.startswith(DISPATCH) and name.endswith(".so")] != [dispatch]:
            raise UsageError(f"{library.parent} on {self.target} must hold {dispatch}, and no other vendor's")
        compiles = compiler in names and "soc" not in pairs
        plugin = str(library.with_name(compiler)) if compiles else None
        return replace(runtime, compiler=plugin, dispatch=str(library.with_name(dispatch)))

    @property
    def platform(self) -> Platform:
        """Of a device with the native agent."""
        assert self.facts.platform is not None
        return self.facts.platform

    def remembered(self, key: object, find: Callable[[], _T]) -> _T:
        """What `find` gives, or what it finds missing. No agent of this device asks twice."""
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._known:
                try:
                    self._known[key] = find()
                except UnavailableError as error:
                    self._known[key] = error
            found: _T = self._known[key]
        if isinstance(found, UnavailableError):
            raise UnavailableError(str(found))
        return found

    def push_made(self, key: str, make: Callable[[], Path]) -> str:
        """The path on the device of a file that the host fetches or builds."""

        def push() -> str:
            path = make()
            return self.store.push(path.name, path.read_bytes())

        return self.remembered(key, push)

    def garbled(self, doing: str, error: ProtocolError) -> DeviceError:
        return DeviceError(f"the reply from {self.target} was garbled while {doing} ({error})")

    def blame(self, error: Exception, connection: Connection, doing: str) -> Exception:
        if isinstance(error, ProtocolError):
            raise self.garbled(doing, error)
        log = connection.log
        if LINK_CLOSED not in log and (exited := _EXIT_LINE.search(log)):
            code = int(exited[1])
            return Ended(_SIGNALLED - code if code > _SIGNALLED else code)
        if isinstance(error, TimeoutError) and LINK_CLOSED not in log:
            # An agent hears its input end even while a driver hangs, unless it is the link that hangs.
            if connection.hang_up(LINK_CLOSED, _HANG_UP_SECONDS):
                return error
            raise self.link.lost(doing, "it has stopped answering")
        raise self.link.lost(doing, self.drivers_words(log))

    def check_disk(self, words: str, doing: str) -> None:
        if _DISK_FULL in words:
            raise DeviceError(f"the disk of {self.target} was full while {doing}: make room there")

    def drivers_words(self, log: str) -> str:
        return _EXIT_LINE.sub("", log).strip()

    def _place(self, path: str, symbol: str) -> str:
        if not own.is_on_host(path):
            return path.removeprefix(own.ON_DEVICE)
        read = partial(own.read_library, path, symbol, self.facts.platform, self.link.target)
        return self.remembered((path, symbol), lambda: self.store.push(*read()))


def remotes(
    on: str | Sequence[str | Remote] | None, agent: str, libraries: Mapping[str, str]
) -> tuple[Remote, ...]:
    """The devices that `--on` and `--agent` name. One that is a `Remote` already stays as it is."""
    targets = [on] if isinstance(on, str) else () if on is None else on
    if not isinstance(targets, list | tuple) or not all(
        isinstance(target, str | Remote) for target in targets
    ):
        raise UsageError(f"on must be a target or a list of targets, not {on!r:.40}")
    if agent not in AGENTS:
        raise UsageError(f"agent must be one of {', '.join(AGENTS)}, not {agent!r:.40}")
    if agent == "native" and not targets:
        raise UsageError("--agent native needs --on; for this machine, write --on 'exec:sh -c'")
    return tuple(
        target if isinstance(target, Remote) else Remote(target, agent, libraries)
        for target in dict.fromkeys(targets)
    )
