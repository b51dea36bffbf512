"""The host's side of the driver suite: which check runs where, and its results."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...lowlevel.model.graph import Array
from ...lowlevel.runners.registry import parse_spec
from ..agent.checks.suite import CHECKS
from ..agent.protocol import Message, ProtocolError, field
from ..backends import ACCELERATED, Backend
from ..device.agent import Agent, Stopped
from ..jobs.runner import Batch, Job, JobRunner
from ..result import Result
from ..status import Status

COLD_AND_WARM = "driver/model/cold-and-warm-cache"  # takes two processes, so it is steered from here


def check_ids() -> list[str]:
    return sorted([*CHECKS, COLD_AND_WARM])


def planned(backends: Sequence[Backend], checks: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Check and backend. The checks of an API run with the first backend that names each device."""
    for name in checks:
        api, devices = CHECKS[name].api if name in CHECKS else None, set()
        for backend in backends or ACCELERATED:
            if api is None and (name != COLD_AND_WARM or backend.traits.compiles):
                yield name, str(backend)
            elif api == backend.name and (device := parse_spec(backend)["device"]) not in devices:
                devices.add(device)
                yield name, str(backend)


def run_checks(runner: JobRunner, agent: Agent, plan: Sequence[tuple[str, str]], quick: bool) -> list[Result]:
    """One at a time, since some of them need the device to themselves."""

    def work(name: str, backend: str) -> Iterator[Result]:
        started = time.monotonic()
        agent.clear_stderr()
        try:
            if name == COLD_AND_WARM:
                result = _cold_and_warm(agent, backend)
            else:
                result = _check(agent, name, backend, quick)
        except Stopped as stop:
            result = Result(name, backend, stop.status, stop.reason, stderr=stop.stderr)
        yield replace(result, seconds=round(time.monotonic() - started, 3))

    return runner.run(Batch(name, [Job(name, (spec,), partial(work, name, spec))]) for name, spec in plan)


def _check(agent: Agent, name: str, backend: str, quick: bool) -> Result:
    def read(reply: Message) -> Result:
        if reply.get("status") not in list(Status):
            raise ProtocolError("a check's reply has no known status")
        reason, device = field(reply, "reason", str), field(reply, "device", str | None)
        return Result(
            name, backend, Status(reply["status"]), reason, device, notes=field(reply, "notes", [str])
        )

    result = agent.ask(
        "check", "running the check", read, name=name, backend=agent.device.placed_spec(backend), quick=quick
    )
    result = replace(result, stderr=agent.stderr)
    if result.status == Status.FAIL:  # a driver that has gone wrong must not spoil the next check
        agent.restart()
    return result


def _cold_and_warm(agent: Agent, backend: str) -> Result:
    """A new process that finds the caches full gives the same bits as the one that filled them."""

    def read(reply: Message) -> tuple[str | None, Array, str]:
        return (
            field(reply, "device", str | None),
            field(reply, "outputs", np.ndarray),
            field(reply, "fault", str),
        )

    placed = agent.device.placed_spec(backend)
    with agent.empty_caches() as cached_bytes:
        device, cold, cold_fault = agent.ask("start_with_caches", "starting cold", read, backend=placed)
        cached = cached_bytes()
        agent.restart()
        _, warm, warm_fault = agent.ask("start_with_caches", "starting warm", read, backend=placed)
    if cold_fault:
        status, reason = Status.FAIL, f"with cold caches, {cold_fault}"
    elif warm_fault:
        status, reason = Status.FAIL, f"with warm caches, {warm_fault}"
    elif not np.array_equal(cold, warm):
        count = f"{np.sum(cold != warm):,} of {cold.size:,}"
        status, reason = Status.FAIL, f"{count} elements differ between cold and warm caches"
    elif not cached:
        status, reason = Status.UNSUPPORTED, "the driver keeps no disk cache that liteprobe can redirect"
    else:
        status, reason = Status.PASS, ""
    return Result(COLD_AND_WARM, backend, status, reason, device)
