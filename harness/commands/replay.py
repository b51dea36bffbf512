"""`replay`: runs a reproducer's kernel on a driver."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...lowlevel.errors import UsageError
from ..jobs.runner import Batch, Job, JobRunner
from ..kernels.recording import OPENCL
from ..kernels.replay import ReplayDriver, player_on
from ..result import Report, Result
from ..status import Problem


def replay(
    runner: JobRunner, name: str, api: str, files: Mapping[str, bytes], driver: ReplayDriver
) -> Report:
    options = runner.options
    if options.sanitize and (api != OPENCL or driver.name):
        raise UsageError("--sanitize runs OpenCL kernels on Oclgrind, so it takes no shader and no --device")

    def work() -> list[Result]:
        with player_on(options.device, api, files, options.timeout) as player:
            played = player.sanitize() if options.sanitize else player.play(driver)
        result = Result(name, api, played.status, played.reason, played.device, stderr=played.stderr)
        problem = Problem.INTERNAL if played.is_sanitizers_failure else None
        return [replace(result, sanitizer=played.findings, problem=problem)]

    return runner.report(runner.run([Batch("replay", [Job(name, (api,), work)])]))
