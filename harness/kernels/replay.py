"""Runs a kernel's files on a driver. The C program that goes to a vendor does that, here too."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...bindings.opencl import OpenCL
from ...bindings.zig import build_program
from ...lowlevel.errors import UsageError
from ..device.device import Device
from ..device.remote import SOURCES
from ..hazards import SanitizerFinding
from ..status import Status
from . import oclgrind
from .recording import FORMAT, GLES, MAGIC, OPENCL, SCRIPT
from .shell import TIMED_OUT, DeviceShell, shell_on

NATIVE = Path(__file__).parent / "native"
# What makes Mesa offer the drivers that it otherwise hides.
HIDDEN = {
    OPENCL: ("rusticl", {"RUSTICL_ENABLE": "llvmpipe"}),
    GLES: ("softpipe", {"GALLIUM_DRIVER": "softpipe"}),
}
# `enum Exit` in script.h
_STATUSES = {0: Status.PASS, 1: Status.FAIL, 3: Status.UNAVAILABLE, 4: Status.ERROR}
_BAD_SCRIPT, _SIGNALLED = 2, 128
_MOST_BYTES = 2 << 30


@dataclass(frozen=True)
class ReplayDriver:
    """By default, the device of the capture or else the first GPU, as it was set up then."""

    name: str | None = None  # or a part of it
    variables: Mapping[str, str] = field(default_factory=dict)
    optimize: bool = True

    @classmethod
    def named(cls, api: str, name: str | None) -> ReplayDriver:
        hidden, variables = HIDDEN[api]
        return cls(name, variables if name and hidden in name.lower() else {})


@dataclass(frozen=True)
class Replayed:
    status: Status
    device: str | None
    reason: str
    stderr: str = ""
    findings: list[SanitizerFinding] | None = None
    is_sanitizers_failure: bool = False


class Player:
    """Holds one kernel's files on a device."""

    def __init__(self, shell: DeviceShell, api: str, timeout: float) -> None:
        self.shell, self.api, self._timeout = shell, api, timeout
        files = [NATIVE / "script.h", NATIVE / f"{api}.c", SOURCES / "libc.h", SOURCES / "start.c"]
        self._program = shell.placed(build_program(f"liteprobe-{api}", files, shell.platform))

    def drivers(self) -> list[ReplayDriver]:
        found: dict[str, ReplayDriver] = {}
        for variables in ({}, HIDDEN[self.api][1]):
            answer = self.shell.run([self._program, "--list"], variables, self._timeout)
            for name in () if answer.code else filter(None, answer.output.splitlines()):
                found.setdefault(name, ReplayDriver(name, variables))
        return list(found.values())

    def play(self, driver: ReplayDriver, seconds: float | None = None) -> Replayed:
        seconds = min(seconds or self._timeout, self._timeout)
        flags = [
            *(("--device", driver.name) if driver.name else ()),
            *["--no-optimize"] * (not driver.optimize),
        ]
        answer = self.shell.run([self._program, *flags], driver.variables, seconds)
        code, (first, *rest) = answer.code, answer.output.strip().splitlines() or [""]
        if code == _BAD_SCRIPT:
            raise UsageError([first, *rest][-1] or answer.errors)
        if _STATUSES.get(code) == Status.UNAVAILABLE:
            return Replayed(Status.UNAVAILABLE, None, first, answer.errors)
        if code in TIMED_OUT:
            status, reason = Status.TIMEOUT, f"no answer within {seconds:g} s; --timeout sets the limit"
        elif code in _STATUSES and rest:
            status, reason = _STATUSES[code], "; ".join(rest[: -1 if code < 2 and rest[1:] else 4])
        else:  # a driver may exit with any code
            fate = self.shell.device.fate(_SIGNALLED - code if code > _SIGNALLED else code)
            status, reason = Status.CRASH, f"the program {fate}"
        return Replayed(status, first or None, reason, answer.errors.strip())

    def sanitize(self, seconds: float | None = None) -> Replayed:
        """On this machine. Each memory is a buffer of its own already."""
        variables = {**oclgrind.VARIABLES, **oclgrind.AS_LARGE_AS_ANY, OpenCL.variable: oclgrind.runtime()}
        played = self.play(ReplayDriver("Oclgrind", variables), seconds)
        if (failure := oclgrind.own_failure(played.stderr)) or played.status in (Status.ERROR, Status.CRASH):
            reason = f"{oclgrind.FAILED}: {failure or played.reason}"
            return replace(played, status=Status.ERROR, reason=reason, is_sanitizers_failure=True)
        if findings := oclgrind.findings_in(played.stderr):
            return replace(played, status=Status.FAIL, reason=oclgrind.in_words(findings), findings=findings)
        if played.status == Status.TIMEOUT:
            return replace(
                played, status=Status.INCONCLUSIVE, reason=f"{oclgrind.TOO_LARGE}: {played.reason}"
            )
        return played if played.status == Status.UNAVAILABLE else replace(played, findings=[])


@contextlib.contextmanager
def player_on(device: Device, api: str, files: Mapping[str, bytes], timeout: float) -> Iterator[Player]:
    with shell_on(device) as shell:
        shell.write(files)
        yield Player(shell, api, timeout)


def read_folder(path: str) -> tuple[str, dict[str, bytes]]:
    """Its API, and the files that a replay needs. The folder may also be the reproducer that holds it."""
    folder = next((each for each in (Path(path), Path(path, "kernel")) if (each / SCRIPT).is_file()), None)
    if folder is None:
        raise UsageError(f"{path} has no {SCRIPT}: name the folder `kernel` that bisect --out wrote")
    script = _read(folder, [SCRIPT])[SCRIPT].decode(errors="replace")
    header = re.match(rf"{MAGIC} (\d+) ({OPENCL}|{GLES})\s", script)
    if not header or header[1] != str(FORMAT):
        raise UsageError(f"{folder / SCRIPT} is no kernel's script in format {FORMAT}")
    names = re.findall(r"(?<= )\w+\.(?:bin|cl|glsl|txt)(?=\s)", script)
    return header[2], _read(folder, [SCRIPT, *dict.fromkeys(names)])


def _read(folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise UsageError(f"{folder} lacks {missing[0]}")
    if sum((folder / name).stat().st_size for name in names) > _MOST_BYTES:
        raise UsageError(f"the files in {folder} exceed {_MOST_BYTES >> 30} GiB")
    return {name: (folder / name).read_bytes() for name in names}
