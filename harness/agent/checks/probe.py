"""What a check is given, how it reports, and the list of all checks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ....lowlevel.cl import ClEnvironment
from ....lowlevel.errors import LiteprobeError
from ....lowlevel.gl import GlContext
from ....lowlevel.model.graph import Array
from ....lowlevel.runners.registry import parse_spec

_T = TypeVar("_T")


class Fault(LiteprobeError):
    """The driver did something wrong."""


class Inconclusive(LiteprobeError):
    """The check could not bring about the situation that it tests."""


@dataclass
class Probe:
    """One run of a check on one backend. `keep` closes a handle when the check ends."""

    backend: str
    quick: bool
    stack: ExitStack = field(default_factory=ExitStack)
    device: str | None = None
    notes: list[str] = field(default_factory=list)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def keep(self, handle: Any) -> Any:
        return self.stack.enter_context(handle)

    def amount(self, full: _T, quick: _T) -> _T:
        return quick if self.quick else full

    def words(self, count: int) -> Array:
        return self.rng.integers(0, 2**32, count, np.uint32)

    def new_context(self) -> GlContext:
        """On the backend's GL device, or on the default one for another backend."""
        spec = parse_spec(self.backend)
        context = GlContext(spec["device"] if spec.name == "gl" else None)
        self.device = self.device or context.device.renderer
        return context

    @cached_property
    def gl(self) -> GlContext:
        return self.stack.enter_context(self.new_context())

    @cached_property
    def cl(self) -> ClEnvironment:
        return self.new_environment(None)

    def new_environment(self, gl: GlContext | None) -> ClEnvironment:
        environment = self.stack.enter_context(ClEnvironment(parse_spec(self.backend)["device"], gl=gl))
        self.device = str(environment.device) + (f" with {gl.device.renderer}" if gl else "")
        self.notes += environment.notes
        return environment


@dataclass(frozen=True)
class Check:
    """`api` is the backend whose device it tests, once per device; without one it runs on every backend."""

    id: str
    api: str | None
    function: Callable[[Probe], None]


CHECKS: dict[str, Check] = {}


def check(name: str, api: str | None) -> Callable[[Callable[[Probe], None]], Callable[[Probe], None]]:
    def register(function: Callable[[Probe], None]) -> Callable[[Probe], None]:
        CHECKS[f"driver/{name}"] = Check(f"driver/{name}", api, function)
        return function

    return register


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Fault(otherwise)


def require_equal(seen: Array, expected: Array, what: str) -> None:
    seen, expected = np.ravel(seen), np.ravel(expected)
    wrong = np.flatnonzero(seen != expected)
    if wrong.size:
        first = wrong[0]
        raise Fault(
            f"{what}: {wrong.size:,} of {seen.size:,} elements are wrong; "
            f"element {first} is {seen[first]}, not {expected[first]}"
        )
