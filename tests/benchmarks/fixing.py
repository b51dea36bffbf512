"""How many models `fix` gets whole and right, or how many of the sweep's wrong cases it gets right.

python -m tests.benchmarks.fixing -b SPEC [-b SPEC] [--jobs N] [--cost] MODEL...
python -m tests.benchmarks.fixing -b SPEC [--jobs N] [--every N] --baseline FILE

Each backend is fixed for by itself. A model with a dynamic axis gets its stored shape, as with --shape.
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from liteprobe.harness import Result, check, fix
from liteprobe.harness.baseline.baseline import Baseline
from liteprobe.harness.cases.selection import all_cases
from liteprobe.harness.status import FAILURES
from liteprobe.lowlevel.errors import UsageError
from liteprobe.lowlevel.model import Model

STATE = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}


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
    name, backend, with_cost = job
    model, options = case_or_file(name)
    if with_cost:
        started = time.monotonic()
        check(model, backend, **options)
        checking = time.monotonic() - started
    with tempfile.TemporaryDirectory() as folder:
        out, started = os.path.join(folder, "fixed.tflite"), time.monotonic()
        try:
            report = fix(model, backend, out, jobs=1, **options)
        except UsageError as error:
            print(f"{name} on {backend}: not written: {error}", flush=True)
            return backend, "not written", False, None, None
        found, size, seconds = outcome(report, out), os.path.getsize(out), time.monotonic() - started
    first = report.results[0]
    was_whole = all(
        r.before.status == "pass" and r.before.delegated_ops == r.before.total_ops for r in report.results
    )
    speed = (
        first.before.median_ms / first.timing.median_ms
        if report.rewrites and first.before.median_ms and first.timing
        else None
    )
    details = [
        f"{first.before.status} {first.before.delegated_ops}/{first.before.total_ops}",
        f"-> {first.status} {first.delegated_ops}/{first.total_ops}",
        f"{seconds:.1f} s, {size / len(model.data):.2f}× the size",
        f"{speed:.2f}× as fast" if speed else "",
        f"{seconds / checking:.1f}× a check" if with_cost else "",
        " ".join(dict.fromkeys(each.rule for each in report.rewrites)),
        ""
        if found == "whole"
        else first.reason[:200]
        or "; ".join(f"{op.op}: {op.why}" for op in first.fallback.cpu_ops if op.refused)[:200],
    ]
    print(
        f"{Path(name).stem if os.path.exists(name) else name} on {backend}: {found}:",
        *filter(None, details),
        flush=True,
    )
    return backend, found, was_whole, speed, seconds / checking if with_cost else None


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
    parser.add_argument("--log", action="store_true")
    options = parser.parse_args()
    if options.log:
        logging.basicConfig(format="%(relativeCreated)6d %(message).250s")
        logging.getLogger("liteprobe").setLevel(logging.DEBUG)
    jobs = [
        (name, backend, options.cost)
        for backend in options.backends
        for name in (options.models or wrong_cases(options.baseline, backend))[:: options.every]
    ]
    with ProcessPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(run, jobs))
    for backend in options.backends:
        _, outcomes, before, speeds, costs = zip(*(row for row in rows if row[0] == backend), strict=True)
        print(f"{backend}: of {len(outcomes)}, {sum(before)} were whole; now {dict(Counter(outcomes))}")
        for title, figures in (("speed-up", speeds), ("time over a check's", costs)):
            if known := list(filter(None, figures)):
                span = f"from {min(known):.2f} to {max(known):.2f}"
                print(f"  {title}: median {statistics.median(known):.2f}, {span}")


if __name__ == "__main__":
    main()
