"""The ways to run a shell command on another machine: ssh, adb, or a command of the user's."""

from __future__ import annotations

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ...bindings import system
from ...lowlevel.errors import UsageError
from .device import DeviceError
from .process import end_process

FORMS = "ssh://[USER@]HOST[:PORT], adb:[SERIAL] or exec:COMMAND"

_SSH = re.compile(
    r"ssh://(?:(?P<user>[^\s/-][^\s/]*)@)?(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d+))?/?"
)
# An agent has no terminal for a password. By ssh's default, a silent link ends after three intervals.
_SSH_OPTIONS = ("-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=10")
_SSH_HINTS = {
    "Host key verification failed": "connect once with ssh yourself, to check and accept its host key",
    "Permission denied": "liteprobe can't ask for a password, so add your public key to its authorized_keys",
}
_GET_ADB = "install Android's platform-tools, so that adb is on PATH: " + system.by_system(
    linux="apt install adb",
    macos="brew install android-platform-tools",
    windows="winget install Google.PlatformTools",
)
_USB_ACCESS = system.by_system(
    linux="add a udev rule for the phone (apt install android-sdk-platform-tools-common), join the group "
    "plugdev, and plug it in again",
    macos="allow the accessory to connect, and close other programs that use the phone",
    windows="install the phone's USB driver",
)
_ADB_HINTS = {
    "adb: No such file or directory": _GET_ADB,
    "insufficient permissions": _USB_ACCESS,
    "no permissions": _USB_ACCESS,
    "unauthorized": "unlock the phone and allow USB debugging from this computer",
    "offline": "reconnect the phone, or run `adb reconnect offline`",
    "no devices": "connect a phone with USB debugging on; `adb devices` lists them",
    "not found": "`adb devices` lists the serial numbers",
    "more than one": "name one with --on adb:SERIAL; `adb devices` lists them",
}
_QUIET_SECONDS = 120  # without any progress, after which a command counts as lost
_MOST_OUTPUT = 1 << 16
_DONE = "liteprobe: the command ended with "


@dataclass(frozen=True)
class Answer:
    """What a command on the device did."""

    code: int
    output: str
    errors: str


@dataclass(frozen=True)
class Link:
    """`hints` has what to do about each of the program's usual complaints."""

    target: str
    program: tuple[str, ...]
    hints: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, target: str) -> Link:
        scheme, colon, rest = target.partition(":")
        if (found := _SSH.fullmatch(target)) and 0 < int(found["port"] or 22) < 65536:
            user = ("-l", found["user"]) if found["user"] else ()
            port = ("-p", found["port"]) if found["port"] else ()
            return cls(
                target, ("ssh", *_SSH_OPTIONS, *user, *port, found["ipv6"] or found["host"]), _SSH_HINTS
            )
        if scheme == "adb" and colon:
            client = "adb", *(("-s", rest) if rest else ()), "shell", "-T"
            ours = sys.executable, "-I", str(Path(__file__).with_name("adb_shell.py")), rest
            return cls(target, ours if system.WINDOWS else client, _ADB_HINTS)
        if scheme == "exec" and rest.strip():
            try:
                return cls(target, tuple(system.split_command(rest)))
            except ValueError as error:
                raise UsageError(f"can't read the command in {target!r}: {error}") from None
        raise UsageError(f"{target!r} is no target: write {FORMS}")

    def command(self, script: str) -> list[str]:
        """The script goes to `sh`, whatever the user's login shell is."""
        return [*self.program, f"exec sh -c {shlex.quote(script)}"]

    def run(
        self, script: str, doing: str, data: Iterable[bytes] = (), quiet_seconds: float = _QUIET_SECONDS
    ) -> Answer:
        """Runs `script` with `data` as its input. Raises `DeviceError` unless the device reports its end."""
        command = self.command(f'({script}); printf "\\n%s%s\\n" {shlex.quote(_DONE)} $?')
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                process = system.start_apart(command, stdin=subprocess.PIPE, stdout=output, stderr=errors)
            except OSError as error:
                why = f"{self.program[0]}: {error.strerror}"
                hint = f"; {self.hints[why]}" if why in self.hints else ""
                raise DeviceError(f"can't reach {self.target}: {why}{hint}") from None
            answered = _feed_and_wait(process, data, quiet_seconds)
            said, complaints = _tail(output), _tail(errors)
        before, _, code = said.rpartition(_DONE)
        if not (before and code.strip().isdecimal()):
            silence = (
                f"{self.program[0]} ended early"
                if answered
                else f"it doesn't answer within {quiet_seconds:g} s"
            )
            raise self.lost(doing, complaints or silence)
        return Answer(int(code), before, complaints)

    def lost(self, doing: str, complaints: str) -> DeviceError:
        lines = [line.strip() for line in complaints.splitlines() if line.strip()]
        for symptom, hint in self.hints.items():
            if line := next((line for line in lines if symptom in line), None):
                return DeviceError(f"no link to {self.target} while {doing} ({line}): {hint}")
        why = f" ({lines[-1][:300]})" if lines else ""
        return DeviceError(f"no link to {self.target} while {doing}{why}: check that it is on and connected")


def _feed_and_wait(process: subprocess.Popen[bytes], data: Iterable[bytes], quiet_seconds: float) -> bool:
    """False if the process had to be killed. A thread writes, since pipes have no portable time limit."""
    progressed = [time.monotonic()]

    def feed(stream: IO[bytes]) -> None:
        with contextlib.suppress(OSError), stream:
            for chunk in data:
                stream.write(chunk)
                progressed[0] = time.monotonic()

    threading.Thread(target=feed, args=(process.stdin,), daemon=True).start()
    try:
        while time.monotonic() - progressed[0] < quiet_seconds:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
                return True
        return False
    finally:
        if process.returncode is None:
            end_process(process)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, 2) - _MOST_OUTPUT, 0))
    return file.read().decode(errors="replace")
