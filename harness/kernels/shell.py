"""A temporary folder on a device, this machine included, in which programs can run."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...bindings import system
from ...bindings.platforms import Platform
from ...lowlevel.errors import UnavailableError
from ..device.device import Device, DeviceError
from ..device.link import Answer, Link
from ..device.remote import Remote

TIMED_OUT, _NOT_STARTED = (124, 137), (125, 126, 127)  # the codes of `timeout`
_HERE = Link("this machine", ("sh", "-c"))
_LINK_SECONDS = 120


@dataclass(frozen=True)
class DeviceShell:
    device: Device
    link: Link
    platform: Platform
    folder: str

    def placed(self, built: Path) -> str:
        """Where the device has one of liteprobe's own programs or libraries."""
        if isinstance(self.device, Remote):
            return self.device.push_made(str(built), lambda: built)
        if not os.access(built, os.X_OK):
            built.chmod(built.stat().st_mode | 0o111)
        return str(built)

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            answer = self.link.run(f"cat >{self._path(name)}", f"writing {name}", [data])
            if answer.code:
                raise DeviceError(f"can't write {name} on {self.link.target}: {answer.errors.strip()}")

    def read(self, name: str) -> bytes:
        """Empty if there is no such file."""
        command = self.link.command(f"[ ! -e {self._path(name)} ] || cat {self._path(name)}")
        try:
            done = subprocess.run(command, input=b"", capture_output=True, timeout=_LINK_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.link.lost(f"reading {name}", "it has stopped answering") from None
        if done.returncode:
            raise self.link.lost(f"reading {name}", done.stderr.decode(errors="replace"))
        return done.stdout

    def run(self, command: Sequence[str], variables: Mapping[str, str], seconds: float) -> Answer:
        """An empty variable is unset."""
        settings = [
            f"export {name}={shlex.quote(value)}" if value else f"unset {name}"
            for name, value in variables.items()
        ]
        limited = f"timeout -k 2 {math.ceil(seconds)} {shlex.join(command)} </dev/null"
        script = "; ".join([f"cd {shlex.quote(self.folder)} || exit 2", "ulimit -c 0", *settings, limited])
        answer = self.link.run(script, "replaying a kernel", quiet_seconds=seconds + _LINK_SECONDS)
        if answer.code in _NOT_STARTED and not answer.output.strip():
            raise UnavailableError(f"{self.link.target} can't start a program: {answer.errors.strip()}")
        return answer

    def _path(self, name: str) -> str:
        return shlex.quote(f"{self.folder}/{name}")


@contextlib.contextmanager
def shell_on(device: Device) -> Iterator[DeviceShell]:
    if isinstance(device, Remote):
        link, platform = device.link, device.facts.platform
    else:
        link, platform = _HERE, Platform.here() if system.LINUX else None
    if platform is None:
        raise UnavailableError("kernels are captured and replayed only on Linux and Android")
    with device.cache_folder() as (folder, _):
        yield DeviceShell(device, link, platform, folder)
