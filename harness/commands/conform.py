"""`conform`: the op sweep, and then the driver suite."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...bindings.files import write_atomically
from ...bindings.system import join_command
from ...lowlevel.errors import UsageError
from ..backends import SWEPT
from ..cases.case import Case
from ..cases.selection import Selection, all_cases
from ..conformance.driver_suite import check_ids, run_checks
from ..conformance.sweep import sweep
from ..jobs.runner import JobRunner
from ..result import Report


def select(suites: Sequence[str], selection: Selection) -> tuple[list[Case], list[str]]:
    """The cases of the sweep and the driver's checks. A shard may be empty, but a filter must match."""
    cases = [case for case in all_cases() if case.quick or not selection.quick] if "ops" in suites else []
    checks = check_ids() if "driver" in suites else []
    if not any(map(selection.matches, [*(case.id for case in cases), *checks])):
        filters = " or ".join(selection.filters)
        raise UsageError(f"no id matches {filters}; `liteprobe conform --list` prints them all")
    return [case for case in cases if selection(case.id)], list(filter(selection, checks))


def conform(runner: JobRunner, cases: Sequence[Case], plan: Sequence[tuple[str, str]], quick: bool) -> Report:
    backends = runner.options.backends_or(SWEPT)
    runner.keep_journal(backends, "conform", [case.id for case in cases], plan, quick)
    results = sweep(runner, cases, backends)
    if runner.cause is None:
        results += run_checks(runner, runner.new_agent(), plan, quick)
    return runner.report(results)


def export(cases: Sequence[Case], folder: str) -> Iterator[str]:
    """Writes each case as a file, and gives the command that runs it on the case's own inputs."""
    for case in cases:
        model, ranges = case.make()
        path = os.path.join(folder, f"{case.op}-{case.variant.replace('/', '-')}.tflite")
        if os.path.isfile(path) and Path(path).read_bytes() not in (b"", model.data):
            raise UsageError(f"won't write over {path}: it isn't this case; give --export an empty folder")
        write_atomically(path, bytes(model.data))
        flags = [f"--range={model.inputs[i].name}={low:g},{high:g}" for i, (low, high) in ranges.items()]
        yield join_command(["liteprobe", "check", path, f"--seed={case.seed}", *flags])
