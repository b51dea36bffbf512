"""Runs `check` on models × backends × seeds, and lists every result that is no pass, to be traced.

python -m tests.benchmarks.false_alarms MODEL... [-b SPEC]... [--pieces MODE]... [--seeds 1] [--jobs N]
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from liteprobe.harness import check
from liteprobe.harness.inputs.subjects import InputOptions, load_subjects
from liteprobe.harness.result import builtins_of
from liteprobe.harness.status import FAILURES
from liteprobe.lowlevel import LiteprobeError
from tests.benchmarks.processes import all_rows

BACKENDS = (
    *("cpu", "xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu"),
    *("gl:precision=fp16", "cl:precision=fp16", "webgpu:precision=fp16"),
)
_KEYS = (
    "backend",
    "status",
    "reason",
    "blame",
    "method",
    "pieces",
    "resolution",
    "notes",
    "unproved_ops",
    "seconds",
)


def can_check(path, seed):
    try:
        load_subjects(path, InputOptions(seed=seed))
    except LiteprobeError as error:
        print(f"left out: {error}", flush=True)
        return False
    return True


def try_models(paths, backends, mode, seed):
    paths = [path for path in paths if can_check(path, seed)]
    try:
        results = check(paths, backends, pieces=mode, seed=seed, jobs=1).results if paths else []
    except LiteprobeError as error:
        print(f"left out, with {len(paths) - 1} other models: {error}", flush=True)
        return []
    return [
        {"model": Path(result.label).name, "mode": mode, "seed": seed}
        | {key: builtins_of(getattr(result, key)) for key in _KEYS}
        | {"ratio": max((output.ratio or 0 for output in result.outputs), default=0)}
        for result in results
    ]


def summarize(rows):
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["model"], row["backend"])):
        groups[row["backend"], row["mode"]].append(row)
        if row["status"] in (*FAILURES, "inconclusive"):
            print(
                "{model} on {backend}, {mode}, seed {seed}: {status} ({blame}): {reason:.260}".format(**row)
            )
    print(f"\n{'backend':28}{'pieces':8}{'worst':>6}  statuses")
    for (backend, mode), mine in sorted(groups.items()):
        worst = max((row["ratio"] for row in mine if row["status"] == "pass"), default=0)
        print(f"{backend:28}{mode:8}{worst:6.2f}  {dict(Counter(row['status'] for row in mine))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("-b", "--backend", action="append", dest="backends")
    parser.add_argument("--pieces", action="append", choices=("auto", "always", "never"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1, help="models that share a start of each driver")
    parser.add_argument("--json", metavar="FILE", help="write each result, as soon as its model is done")
    args = parser.parse_args()
    calls = [
        (args.models[first : first + args.batch], args.backends or BACKENDS, mode, seed)
        for seed in range(args.seeds)
        for mode in args.pieces or ["auto"]
        for first in range(0, len(args.models), args.batch)
    ]
    summarize(all_rows(args.jobs, try_models, calls, args.json))


if __name__ == "__main__":
    main()
