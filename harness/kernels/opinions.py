"""Second opinions: a culprit's very kernels run again without the optimizer, and on other drivers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...bindings import system
from ...lowlevel.cl import pocl
from ...lowlevel.errors import UnavailableError, UsageError
from ..backends import Backend
from ..device.agent import Agent
from ..device.device import Device
from ..oracle.oracle import Oracle
from ..result import Result, SecondOpinion
from ..status import FAILURES, WRONG_NUMBERS, Blame, Diagnosis, Indication, Status
from .capture import APIS, NOT_OPTIMIZED, capture
from .recording import OPENCL, Recording
from .replay import Player, ReplayDriver, Replayed, player_on

_SANITIZER_SECONDS, _OTHER_SECONDS = 20, 60
_RELAXED = "-cl-fast-relaxed-math"


@dataclass(frozen=True)
class Opinion:
    name: str
    replayed: Replayed
    is_other_driver: bool
    player: Player
    driver: ReplayDriver


class Panel:
    """The drivers that can run a recording: the device's, and this machine's. Use it in a `with` block."""

    def __init__(self, device: Device, recording: Recording, timeout: float) -> None:
        self._recording, files = recording, recording.files()
        devices = [device, Device()] if device.target and system.LINUX else [device]
        with contextlib.ExitStack() as stack:
            self._players = [
                stack.enter_context(player_on(x, recording.api, files, timeout)) for x in devices
            ]
            self._stack = stack.pop_all()

    def __enter__(self) -> Panel:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def at_home(self) -> Replayed:
        return self._players[0].play(ReplayDriver())

    def opinions(self, home: str) -> Iterator[Opinion]:
        """`home` is the name of the driver on which it went wrong."""
        if not all(NOT_OPTIMIZED in launch.source.options for launch in self._recording.launches):
            yield _ask(self._players[0], ReplayDriver(home, optimize=False), False)
        heard = {home}
        for player in self._players:
            for driver in player.drivers():
                if (name := driver.name or "") not in heard and "Oclgrind" not in name:
                    heard.add(name)
                    # PoCL's optimizer has a fault of its own.
                    yield _ask(player, replace(driver, optimize=pocl.PLATFORM not in name), True)

    def sanitized(self) -> Replayed | None:
        """None where the sanitizer can't run it to its end."""
        if self._recording.api != OPENCL or self._players[-1].shell.device.target:
            return None
        try:
            played = self._players[-1].sanitize(_SANITIZER_SECONDS)
        except UnavailableError:
            return None
        return None if played.findings is None else played


def _ask(player: Player, driver: ReplayDriver, is_other: bool) -> Opinion:
    name = f"{driver.name}{'' if driver.optimize else ' with its optimizer off'}"
    return Opinion(name, player.play(driver, _OTHER_SECONDS), is_other, player, driver)


def wants_opinions(result: Result) -> bool:
    is_backends = result.status in FAILURES and result.blame == Blame.BACKEND
    return is_backends and Backend(result.backend).name in APIS and result.sanitizer is None


def with_opinions(result: Result, agent: Agent, oracle: Oracle, seen: Result) -> Result:
    """`oracle` holds the culprit as a model of its own, whose result was `seen`."""
    if not wants_opinions(result):
        return result
    try:
        recording = capture(agent, Backend(result.backend), oracle, worst_sample(seen)).recording
        with Panel(agent.device, recording, agent.timeout) as panel:
            if (home := panel.at_home()).status not in FAILURES or home.device is None:
                raise UnavailableError("they don't go wrong when they are replayed alone")
            opinions, sanitized = list(panel.opinions(home.device)), panel.sanitized()
    except (UnavailableError, UsageError) as error:
        evidence = Indication.DELEGATE if result.known_fault else Indication.UNDECIDED
        unheard = replace(result, second_opinions=[], evidence=evidence)
        return unheard.noting(f"there is no second opinion on its kernels: {error}")
    return _decided(result, home, opinions, sanitized, _doubt(seen, home, recording))


def worst_sample(result: Result) -> int:
    return next((output.sample or 0 for output in result.outputs if output.status in WRONG_NUMBERS), 0)


def _doubt(seen: Result, home: Replayed, recording: Recording) -> str:
    """Why a driver may be within its rights to differ from the others."""
    if home.status == Status.ERROR:
        return "one driver may take a kernel that another is right to refuse"
    is_relaxed = any(_RELAXED in launch.source.options for launch in recording.launches)
    if is_relaxed and any(output.diagnosis == Diagnosis.NOT_FINITE for output in seen.outputs):
        return f"{_RELAXED} lets a driver do anything with an infinity"
    return ""


def _decided(
    result: Result, home: Replayed, opinions: list[Opinion], sanitized: Replayed | None, doubt: str
) -> Result:
    heard = [(x.name, x.replayed.status, x.is_other_driver) for x in opinions]
    heard += [(sanitized.device or "Oclgrind", sanitized.status, True)] if sanitized else []
    right = " and on ".join(name for name, status, _ in heard if status == Status.PASS)
    # Another driver's error says only that it can't take this kernel.
    same = (name for name, status, is_other in heard if is_other and status == home.status != Status.ERROR)
    alike, evidence = " and on ".join(same), Indication.UNDECIDED
    if sanitized and sanitized.findings:
        evidence, why = Indication.DELEGATE, sanitized.reason
    elif alike and not right:
        evidence, why = Indication.DELEGATE, f"the same kernels fail on {alike} too"
    elif result.known_fault:
        evidence, why = Indication.DELEGATE, "a known fault fits"
    elif doubt or not right:
        why = doubt or "no other driver here can run the same kernels"
    elif alike:
        why = f"the same kernels are right on {right}, but not on {alike}"
    else:
        clean = "the sanitizer finds nothing in them" if sanitized else "no sanitizer could run them"
        evidence, why = Indication.DRIVER, f"the same kernels are right on {right}; {clean}"
    lead = {
        Indication.DRIVER: "the driver is at fault",
        Indication.DELEGATE: "the evidence points at the delegate",
        Indication.UNDECIDED: "it is undecided whether the driver or the delegate is at fault",
    }
    return replace(
        result.noting(f"{lead[evidence]}: {why}"),
        blame=Blame.DRIVER if evidence == Indication.DRIVER else result.blame,
        evidence=evidence,
        second_opinions=[SecondOpinion(name, status) for name, status, _ in heard],
        sanitizer=sanitized.findings if sanitized else None,
    )
