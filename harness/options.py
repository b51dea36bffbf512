"""How jobs run, and the checks on arguments that come from a Python caller."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..lowlevel.errors import UsageError
from ..lowlevel.runners.registry import parse_spec
from .device.agent import DEFAULT_TIMEOUT
from .device.device import Device
from .device.remote import Remote

# What runs when no backend is named. Few machines have the optional ones, so their absence goes unsaid.
USUAL_BACKENDS = ("cpu", "xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu", "tflite-runtime")
OPTIONAL_BACKENDS = ("gpu", "nnapi")


@dataclass(frozen=True)
class RunOptions:
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    require_full_delegation: bool = False
    resume: bool = False
    device: Device = field(default_factory=Device)
    remotes: tuple[Remote, ...] = ()  # a `Fleet` makes each of them the `device` in turn
    also: tuple[str, ...] = ()  # backends that join the usual ones

    def __post_init__(self) -> None:
        require_type("timeout", self.timeout, numbers.Real, "a number of seconds")
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout}")
        if self.jobs is not None:
            require_type("jobs", self.jobs, numbers.Integral, "a whole number")
            if self.jobs < 1:
                raise UsageError(f"jobs must be at least 1, not {self.jobs}")
        require_switch("require_full_delegation", self.require_full_delegation)
        require_switch("resume", self.resume)

    def beside(self, usual: Sequence[str], optional: Sequence[str] = ()) -> tuple[str, ...]:
        """What runs when no backend is named."""
        return tuple(dict.fromkeys((*usual, *self.device.own_backends, *self.also, *optional)))

    @property
    def threads(self) -> int:
        if self.jobs is not None:
            return self.jobs
        # Only Linux can confine a process to some of the cores, and it alone has the call that tells.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, self.device.most_jobs or cores)


def require_type(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise UsageError(f"{name} must be {wanted}, not {type(value).__name__} {value!r:.40}")


def require_switch(name: str, value: object) -> None:
    """The text "false" would count as true."""
    if isinstance(value, str | bytes | list | tuple | dict):
        raise UsageError(f"{name} must be True or False, not {value!r:.40}")


def named_backends(backends: str | Sequence[str] | None) -> tuple[str, ...]:
    """Checks the specs and drops repeats."""
    if backends is None:
        return ()
    require_type("backends", backends, Iterable, "a spec or a list of specs")
    specs = [backends] if isinstance(backends, str) else list(backends)
    for spec in specs:
        require_type("a backend", spec, str, "a spec such as 'gl'")
        parse_spec(spec)
    return tuple(dict.fromkeys(specs))
