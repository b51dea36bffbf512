"""How many models `fix` gets whole and right, or how many of the sweep's wrong cases it gets right.

python -m tests.benchmarks.fixing -b SPEC [-b SPEC] [--jobs N] [--cost | --speed] MODEL...
python -m tests.benchmarks.fixing -b SPEC [--jobs N] [--every N] --baseline FILE

Each backend is fixed for by itself. A model with a dynamic axis gets its stored shape, as with --shape.
"""

import argparse
import contextlib
import logging
import os
import re
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from liteprobe.harness import Result, check, fix
from liteprobe.harness.agent.session import HOST
from liteprobe.harness.baseline.baseline import Baseline
from liteprobe.harness.cases.selection import all_cases
from liteprobe.harness.device.agent import Agent, Stopped, read_times
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.status import FAILURES
from liteprobe.lowlevel.errors import ModelError
from liteprobe.lowlevel.model import Model

STATE = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}


class Row(NamedTuple):
    outcome: str
    was_whole: bool = False
    cost: float | None = None


def is_forced(model, left):
    """Whether the interface keeps this op on the CPU: it holds state, or reshapes or converts at a border."""
    graph = model.graphs[left.subgraph]
    op = graph.ops[left.index]
    outside = {*graph.inputs, *graph.outputs}
    outside |= {
        index for other in graph.ops if other.name in STATE for index in (*other.inputs, *other.outputs)
    }
    return op.name in STATE or (
        op.name in ("RESHAPE", "QUANTIZE", "DEQUANTIZE") and bool(outside & {*op.inputs, *op.outputs})
    )


def outcome(report, out):
    if any(result.status in FAILURES for result in report.results):
        return "wrong"
    if any(result.status != "pass" for result in report.results):
        return "refused" if all(r.status in ("pass", "unsupported") for r in report.results) else "unproved"
    for result in report.results:
        left, model = result.fallback.cpu_ops, Model.load(out).select(result.signature)
        if len(left) < result.total_ops - result.delegated_ops or not all(
            is_forced(model, op) for op in left
        ):
            return "partial"
    return "whole"


def run(job):
    name, backend, with_cost, out = job
    try:
        model, options = case_or_file(name)
    except ModelError:
        return Row("invalid")
    if with_cost:
        started = time.monotonic()
        check(model, backend, **options)
        checking = time.monotonic() - started
    label, started = f"{Path(name).stem if os.path.exists(name) else name} on {backend}", time.monotonic()
    try:
        report = fix(model, backend, out, jobs=1, **options)
    except Exception as error:
        print(f"{label}: not written: {error!r}", flush=True)
        return Row("not written")
    found, seconds, first = outcome(report, out), time.monotonic() - started, report.results[0]
    details = [
        f"{first.before.status} {first.before.delegated_ops}/{first.before.total_ops}",
        f"-> {first.status} {first.delegated_ops}/{first.total_ops}",
        f"{seconds:.1f} s, {os.path.getsize(out) / len(model.data):.2f}× the size",
        f"{seconds / checking:.1f}× a check" if with_cost else "",
        " ".join(dict.fromkeys(each.rule for each in report.rewrites)),
    ]
    if found != "whole":
        refused = (f"{op.op}: {op.why}" for op in first.fallback.cpu_ops if op.refused)
        details.append((first.reason or "; ".join(refused))[:300])
    print(f"{label}: {found}:", *filter(None, details), flush=True)
    befores = [result.before for result in report.results]
    was_whole = all(each.status == "pass" and each.delegated_ops == each.total_ops for each in befores)
    return Row(found, was_whole, seconds / checking if with_cost else None)


def median_ms(agent, model, backend):
    model = model.select(next(iter(model.signatures), None))
    agent.open(model, backend, generate(model, Recipe(0, 0)))
    for runs in (5, 100):
        times = agent.ask("time", "timing", read_times, route=HOST, runs=runs, seconds=0.3)
    return statistics.median(times) * 1e3


def speed_ups(jobs):
    """One model at a time, for those that were changed and that the source's backend ran at all."""
    with Agent() as agent:
        for name, backend, _, out in jobs:
            source = Model.load(name)
            if os.path.exists(out) and (fixed := Model.load(out)).sha256 != source.sha256:
                with contextlib.suppress(Stopped):
                    before, after = (median_ms(agent, model, backend) for model in (source, fixed))
                    print(f"{Path(name).stem} on {backend}: {before:.3f} -> {after:.3f} ms", flush=True)
                    yield before / after


def show(title, figures):
    if figures:
        span = f"from {min(figures):.2f} to {max(figures):.2f}"
        print(f"  {title}: median {statistics.median(figures):.2f}, {span}", flush=True)


def case_or_file(name):
    if not os.path.exists(name):
        model, ranges = next(case for case in all_cases() if case.id == name).make()
        return model, {"ranges": ranges}
    model = Model.load(name)
    return model, {"shapes": {x.name: x.shape for x in model.inputs if x.dynamic_axes}}


def wrong_cases(path, backend):
    baseline = Baseline.load(path)
    lines = ((case.id, baseline.expected(Result(case.id, backend, "pass"))) for case in all_cases())
    return [name for name, line in lines if line and line.status in FAILURES]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("-b", dest="backends", action="append", required=True)
    parser.add_argument("--baseline")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cost", action="store_true", help="Also time a check, before the fix.")
    parser.add_argument("--speed", action="store_true", help="Only time the files of an earlier run.")
    parser.add_argument("--out", default=os.path.join(tempfile.gettempdir(), "liteprobe-fixed"))
    parser.add_argument("--log", action="store_true")
    options = parser.parse_args()
    if options.log:
        logging.basicConfig(format="%(relativeCreated)6d %(message).250s")
        logging.getLogger("liteprobe").setLevel(logging.DEBUG)
    os.makedirs(options.out, exist_ok=True)
    jobs = [
        (
            name,
            backend,
            options.cost,
            os.path.join(options.out, re.sub(r"\W", "_", name + backend) + ".tflite"),
        )
        for backend in options.backends
        for name in (options.models or wrong_cases(options.baseline, backend))[:: options.every]
    ]
    if options.speed:
        for backend in options.backends:
            show(f"{backend}: speed-up", list(speed_ups(job for job in jobs if job[1] == backend)))
        return
    with ProcessPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(run, jobs))
    for backend in options.backends:
        own = [row for job, row in zip(jobs, rows, strict=True) if job[1] == backend]
        counts = dict(Counter(row.outcome for row in own))
        print(f"{backend}: of {len(own)}, {sum(row.was_whole for row in own)} were whole; now {counts}")
        show("time over a check's", [row.cost for row in own if row.cost])


if __name__ == "__main__":
    main()
