"""Builds a plan's kernels as several programs side by side, where the driver would take one core for long.

NVIDIA's driver keeps what it compiled on disk. So other processes only build a part each and end, and this
one then finds them all there. If one of them fails, its part is built here.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ...bindings.system import usable_cores
from .compiler.emit import KERNEL_START
from .container import Format
from .context import ClContext
from .device import NVIDIA, ClDevice, choose_device
from .program import ClKernel, ClProgram

FORMAT = Format("program in parts", b"LPCLPART", 1)
_PART_BYTES = 30_000  # of source, which take about as long to compile as a process takes to start
_MOST_PARTS = 8  # each process has a context on the device meanwhile
_CACHED_SECONDS = 0.1  # in which the driver builds a part that it has seen before
_MOST_SECONDS = 300
_BOOT = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as p; p.build_input(*sys.argv[1:3])"


class ClParts:
    """The programs of one source text, from that text or from the bytes that `binary` gave."""

    def __init__(self, context: ClContext, code: str | bytes, options: str) -> None:
        with contextlib.ExitStack() as stack:
            if isinstance(code, str):
                first, *others = split(code, parts_for(context.device, code))
                programs = [stack.enter_context(_build_among(context, first, others, options))]
                rest: Sequence[str | bytes] = others
            else:
                programs, rest = [], FORMAT.unpack(code)[1] if code.startswith(FORMAT.magic) else [code]
            programs += [stack.enter_context(ClProgram(context, part, options)) for part in rest]
            self._programs = programs
            self.close = stack.pop_all().close
        self._holders = {name: program for program in self._programs[1:] for name in program.kernel_names}

    def kernel(self, name: str) -> ClKernel:
        return ClKernel(self._holders.get(name, self._programs[0]), name)

    def binary(self) -> bytes:
        """Empty if the driver gives none."""
        binaries = [program.binary() for program in self._programs]
        if not all(binaries):
            return b""
        return binaries[0] if len(binaries) == 1 else FORMAT.pack({}, binaries)


def parts_for(device: ClDevice, source: str) -> int:
    most = min(usable_cores(), _MOST_PARTS) if device.platform == NVIDIA else 1
    return max(min(len(source) // _PART_BYTES, most), 1)


def split(source: str, count: int) -> list[str]:
    """Into at most that many programs of about the same length, each with all that precedes the kernels."""
    if count == 1:
        return [source]
    prelude, *kernels = source.split(KERNEL_START)
    parts = [prelude] * min(count, len(kernels))
    for kernel in sorted(kernels, key=len, reverse=True):
        parts[parts.index(min(parts, key=len))] += f"\n{KERNEL_START}{kernel}"
    return parts


def build_input(device: str, options: str) -> None:
    """What each of the other processes does."""
    with ClContext(choose_device(device)) as context:
        ClProgram(context, sys.stdin.read(), options).close()


def _build_among(context: ClContext, own: str, others: Sequence[str], options: str) -> ClProgram:
    """Returns when the others are in the driver's cache too."""
    built, command = threading.Event(), [sys.executable, "-c", _BOOT, str(context.device), options, *sys.path]

    def build_elsewhere(source: str) -> None:
        if not built.wait(_CACHED_SECONDS):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, input=source.encode(), capture_output=True, timeout=_MOST_SECONDS)

    with ThreadPoolExecutor(_MOST_PARTS) as pool:
        pool.map(build_elsewhere, others)
        try:
            return ClProgram(context, own, options)
        finally:
            built.set()
