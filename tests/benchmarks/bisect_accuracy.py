"""Plants one fault at a time in real models, and counts how often `bisect` names its op.

    python -m tests.benchmarks.bisect_accuracy MODEL... [--count 40] [--jobs N]

A fault that doesn't make the model fail leaves nothing to bisect, so another is drawn in its place.
"""

import argparse
import math
from pathlib import Path

import numpy as np

from liteprobe.harness.inputs.subjects import Subject
from liteprobe.lowlevel.model import Model
from liteprobe.lowlevel.model.analysis import working_ops
from tests.benchmarks import faults
from tests.benchmarks.processes import run_all
from tests.harness.helpers import bisect


def try_one(path, number, seed):
    model, rng, redrawn = Model.load(path), np.random.default_rng([seed, number]), 0
    kinds = [kind for kind in faults.IN_ONE_OP if faults.draw(model, kind, rng)]
    with faults.FaultyAgent() as worker:
        while True:
            worker.fault = faults.draw(model, kinds[number % len(kinds)], rng)
            if (result := bisect(Subject(model), "xnnpack", worker=worker)).status != "pass":
                break
            redrawn += 1
    return {
        "model": Path(path).stem,
        "kind": worker.fault.kind,
        "planted": worker.fault.index,
        "named": result.culprit and result.culprit.index,
        "log2": math.log2(len(working_ops(model.graph))),
        "redrawn": redrawn,
        **{stage: (result.builds or {}).get(stage, 0) for stage in ("search", "confirm")},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    calls = [(args.models[number % len(args.models)], number, args.seed) for number in range(args.count)]
    rows = []
    for row in run_all(args.jobs, try_one, calls):
        print(
            "{model}: {kind} at op {planted}: named {named} in {search} + {confirm} builds".format(**row),
            flush=True,
        )
        rows.append(row)
    means = {key: np.mean([row[key] for row in rows]) for key in ("search", "confirm", "log2")}
    right, redrawn = sum(row["named"] == row["planted"] for row in rows), sum(row["redrawn"] for row in rows)
    print(f"{right} of {len(rows)} named; {redrawn} faults had no effect and were drawn again")
    print(
        "mean builds: {search:.1f} to search, {confirm:.1f} to confirm; mean log2(ops) {log2:.1f}".format(
            **means
        )
    )


if __name__ == "__main__":
    main()
