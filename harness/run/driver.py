"""Runs the checks in a worker, and turns what happens into results."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...lowlevel.errors import UnavailableError
from ...lowlevel.model.graph import Array
from ...lowlevel.runners.registry import parse_spec
from ..agent import caches
from ..agent.checks import buffers, contexts, inference, opencl, ordering, textures  # noqa: F401 (each registers checks)
from ..agent.checks.probe import CHECKS, Fault, Inconclusive, Probe
from ..device.agent import Stopped, Worker
from ..reports.result import Result

DEFAULT_BACKENDS = ("xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu")
COLD_AND_WARM = "driver/model/cold-and-warm-cache"  # takes two processes, so it is steered from here
_ON_THE_CPU = ("cpu", "xnnpack", "tflite-runtime")  # they compile nothing, so they have no cache


def check_ids() -> list[str]:
    return sorted([*CHECKS, COLD_AND_WARM])


def run_driver_suite(
    backends: Sequence[str] | None,
    select: Callable[[str], bool],
    worker: Worker,
    progress: Callable[[Result], None],
    quick: bool,
) -> list[Result]:
    """One result for each selected check and each backend that it applies to."""
    results = []
    for name, backend in planned(backends, select):
        started = time.monotonic()
        worker.clear_stderr()
        try:
            if name == COLD_AND_WARM:
                result = _cold_and_warm(worker, backend)
            else:
                result = worker.call(run_check, name, backend, quick)
            result.stderr = worker.stderr
            if result.status == "fail":  # a driver that has gone wrong must not spoil the next check
                worker.restart()
        except Stopped as stop:
            result = Result(name, backend, stop.status, stop.reason, stderr=stop.stderr)
        result.seconds = round(time.monotonic() - started, 3)
        progress(result)
        results.append(result)
    return results


def planned(backends: Sequence[str] | None, select: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Check and backend. The checks of an API run with the first backend that names each device."""
    specs = [parse_spec(backend) for backend in backends or DEFAULT_BACKENDS]
    for name in filter(select, check_ids()):
        api, devices = CHECKS[name].api if name in CHECKS else None, set()
        for spec in specs:
            if api is None and not (name == COLD_AND_WARM and spec.name in _ON_THE_CPU):
                yield name, spec.text
            elif api == spec.name and spec["device"] not in devices:
                devices.add(spec["device"])
                yield name, spec.text


def run_check(name: str, backend: str, quick: bool) -> Result:
    """Runs one check in this process. An error of the driver's propagates."""
    probe, status, reason = Probe(backend, quick), "pass", ""
    try:
        with probe.stack:
            CHECKS[name].function(probe)
    except Fault as fault:
        status, reason = "fail", str(fault)
    except Inconclusive as why:
        status, reason = "inconclusive", str(why)
    except UnavailableError as missing:
        if probe.device is None:
            raise
        status, reason = "unsupported", str(missing)  # the device is there, and lacks a feature
    return Result(name, backend, status, reason, probe.device, notes=probe.notes)


def _cold_and_warm(worker: Worker, backend: str) -> Result:
    """A new process that finds the caches full gives the same bits as the one that filled them."""
    runs = []
    with tempfile.TemporaryDirectory(prefix="liteprobe-", ignore_cleanup_errors=True) as folder:
        try:
            for _ in ("cold", "warm"):
                worker.restart()
                runs.append((*worker.call(start_with_caches, backend, folder), caches.settled_bytes(folder)))
        finally:
            worker.restart()  # its caches are about to go
    (device, cold, cold_fault, cached), (_, warm, warm_fault, _) = runs
    result = Result(COLD_AND_WARM, backend, "fail", device=device)
    if cold_fault or warm_fault:
        result.reason = f"with cold caches, {cold_fault}" if cold_fault else f"with warm caches, {warm_fault}"
    elif not np.array_equal(cold, warm):
        result.reason = (
            f"{np.sum(cold != warm):,} of {cold.size:,} elements differ between cold and warm caches"
        )
    elif not cached:
        result.status, result.reason = (
            "unsupported",
            "the driver keeps no disk cache that liteprobe can redirect",
        )
    else:
        result.status = "pass"
    return result


def start_with_caches(backend: str, folder: str) -> tuple[str | None, Array, str]:
    """The device, the outputs, and what is wrong with them."""
    probe = Probe(backend, True)
    with inference.opened(probe, caches.redirect(folder, backend)) as runner:
        try:
            return probe.device, inference.verified(runner, inference.sample(probe)), ""
        except Fault as fault:
            return probe.device, np.empty(0), str(fault)
