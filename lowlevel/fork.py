"""What `fork` does to drivers.

A driver's threads, and its link to the kernel, stay in the parent. In the child any call into it may wait
for ever, even one that frees an object or makes a new context. So a driver that was started before the
fork is out of bounds after it, and its objects are left for the system to reclaim.
"""

from __future__ import annotations

from collections.abc import Callable

from ..bindings import system
from .errors import ForkedError


def after_fork(function: Callable[[], None]) -> Callable[[], None]:
    """Has `function` called in each forked child."""
    system.on_fork(function)
    return function


def forked_error(what: str) -> ForkedError:
    return ForkedError(
        f"{what} belongs to the process before a fork, and would hang here: start child processes with "
        'spawn, as in multiprocessing.get_context("spawn")'
    )


class Driver:
    """One API's state in this process."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.inherited = self._started = False
        after_fork(self._note_fork)

    def enter(self) -> None:
        """Call it before anything that can start the driver. Raises `ForkedError` if a parent did."""
        if self.inherited:
            raise forked_error(f"the {self.name} driver")
        self._started = True

    def _note_fork(self) -> None:
        self.inherited = self._started


GL, OPENCL, WEBGPU, NPU = Driver("GL"), Driver("OpenCL"), Driver("WebGPU"), Driver("NPU")
METAL = Driver("Metal")
