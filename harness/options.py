"""What a command was asked for. `check()` and the command line both build it."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

from ..bindings.system import usable_cores
from ..lowlevel.errors import UsageError
from .backends import SANITIZED, Backend, on_a_phone
from .device.agent import DEFAULT_TIMEOUT
from .device.device import Device
from .device.remote import Remote
from .inputs.datasets import Pairs, files_in
from .inputs.models import ModelSource
from .inputs.subjects import InputOptions, require_type
from .status import Pieces


@dataclass(frozen=True)
class Options(InputOptions):
    backends: tuple[Backend, ...] = ()  # those that were named, each of which must pass something
    also: tuple[Backend, ...] = ()  # they join the usual ones
    # What the results are held against
    golden: str | os.PathLike[str] | None = None
    expected: Pairs = ()  # the source framework's outputs
    reference: ModelSource | None = None  # the source of a precompiled model
    pieces: str = Pieces.AUTO
    strict: bool = False
    require_full_delegation: bool = False
    sanitize: bool = False
    # Where and how the jobs run
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    resume: bool = False
    device: Device = field(default_factory=Device)
    remotes: tuple[Remote, ...] = ()  # a `Fleet` makes each of them the `device` in turn

    def __post_init__(self) -> None:
        super().__post_init__()
        require_type("golden", self.golden, str | os.PathLike | None, "a path")
        require_type("timeout", self.timeout, Real, "a number of seconds")
        require_type("jobs", self.jobs, Integral | None, "a whole number")
        if self.pieces not in list(Pieces):
            raise UsageError(f"pieces must be one of {', '.join(Pieces)}, not {self.pieces!r:.40}")
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout}")
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"jobs must be at least 1, not {self.jobs}")
        for name in ("strict", "require_full_delegation", "resume", "sanitize"):  # "false" would be true
            if isinstance(value := getattr(self, name), str | bytes | list | tuple | dict):
                raise UsageError(f"{name} must be True or False, not {value!r:.40}")

    def backends_or(self, usual: Sequence[Backend], rare: Sequence[Backend] = ()) -> tuple[Backend, ...]:
        """Those that were named, or else these, as they are on the device."""
        usual, rare = (SANITIZED, ()) if self.sanitize else (usual, rare)
        usual = on_a_phone(usual) if self.device.is_phone else usual
        return self.backends or tuple(dict.fromkeys((*usual, *self.also, *rare)))

    @property
    def files(self) -> list[object]:
        """What may name a file that the command reads."""
        values = [value for backend in self.backends for value in backend.pairs.values()]
        data = [name for _, item in (*self.inputs, *self.expected) for name in files_in(item, [])]
        libraries = [path for device in (self.device, *self.remotes) for path in device.libraries.values()]
        return [self.golden, self.reference, *libraries, *values, *data]

    @property
    def threads(self) -> int:
        cores = usable_cores()
        return self.jobs or min(cores, self.device.most_jobs or cores)
