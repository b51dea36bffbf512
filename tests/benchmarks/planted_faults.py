"""Plants faults in real models and counts how many `check` catches, beside two fixed tolerances.

    python -m tests.benchmarks.planted_faults MODEL... [--each 5] [--jobs N] [--keep DIR]

The faulty graphs run on `xnnpack`. For fp16, their outputs are rounded to fp16 and held to its tolerances.
A fault's size is the relative L2 by which it moves an output, over all samples, for the output moved most.
"""

import argparse
import json
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np

from liteprobe.harness.device.agent import Agent
from liteprobe.harness.verdict import make_oracle
from liteprobe.lowlevel.model import Model
from tests.benchmarks import faults
from tests.benchmarks.false_alarms import FIXED, fails_fixed, file_for, judged, load, run_all, save

KINDS = (*faults.IN_ONE_OP, faults.HALF, faults.STALE)
COUNTED_FROM = {"fp32": 1e-3, "fp16": 0.1}


def size_of(runs, healthy):
    def moved(position):
        wrong, right = (np.array([run[position] for run in side[:-1]], float) for side in (runs, healthy))
        return float(np.nan_to_num(np.linalg.norm(wrong - right) / np.linalg.norm(right), nan=np.inf))

    return max(map(moved, range(len(healthy[0]))))


def try_model(folder, path, each, seed):
    model, rows = Model.load(path), []
    rng = np.random.default_rng([zlib.crc32(Path(path).stem.encode()), seed])
    with make_oracle(model, seed=seed) as oracle, Agent() as worker:

        def run(label, build, backend):
            if not (kept := file_for(folder, path, label, seed)).exists():
                worker.open(build(), backend)
                save(kept, [worker.run(oracle.inputs(sample)) for sample in range(len(oracle))])
            runs, _ = load(kept)
            return [*runs, runs[0]]

        on_cpu, healthy = (run(f"healthy {name}", lambda: model, name) for name in ("cpu", "xnnpack"))
        for number, kind in enumerate(KINDS * each):
            fault = faults.draw(model, kind, rng)
            if kind == faults.STALE:
                late = int(fault.chance * len(model.outputs))
                pairs = zip(healthy, [healthy[0], *healthy], strict=False)
                runs = [[*now[:late], before[late], *now[late + 1 :]] for now, before in pairs]
            else:
                # XNNPACK would drop a pair of casts.
                backend = "cpu" if kind == faults.HALF else "xnnpack"
                runs = run(f"fault {number}", lambda fault=fault: faults.plant(model, fault), backend)
            for precision in ("fp32",) if kind == faults.HALF else COUNTED_FROM:
                with np.errstate(over="ignore"):
                    kept = np.float16 if precision == "fp16" else np.float32
                    seen = [[array.astype(kept).astype(np.float32) for array in outputs] for outputs in runs]
                verdict = judged(oracle, precision, seen)
                caught = [verdict.status in ("fail", "flaky"), *(fails_fixed(seen, on_cpu, t) for t in FIXED)]
                rows.append(
                    {"model": Path(path).stem, "kind": kind, "op": fault.index, "precision": precision}
                    | {"size": size_of(runs, healthy), "caught": caught}
                    | {"ratio": max(output.ratio for output in verdict.outputs)}
                )
    return rows


def summarize(rows):
    print(f"{sum(row['precision'] == 'fp32' for row in rows)} faults planted")
    for precision, least in COUNTED_FROM.items():
        counted = [row for row in rows if row["precision"] == precision and row["size"] > least]
        print(f"\n{f'{precision}, above {least:g}':20}{'faults':>7}{'derived':>9}{'1e-2':>8}{'1e-4':>8}")
        for kind in (*KINDS, "all"):
            if caught := [row["caught"] for row in counted if kind in (row["kind"], "all")]:
                print(f"{kind:20}{len(caught):7} " + "".join(f"{share:8.1%}" for share in np.mean(caught, 0)))
        for row in (row for row in counted if not row["caught"][0]):
            print("  missed: {kind} at op {op} of {model}: size {size:.2g}, ratio {ratio:.2f}".format(**row))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--each", type=int, default=5, help="faults of each kind in each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", metavar="DIR", help="keep the faulty outputs here, and reuse them")
    parser.add_argument("--json", metavar="FILE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.makedirs(folder := args.keep or scratch, exist_ok=True)
        calls = [(folder, model, args.each, args.seed) for model in args.models]
        rows = [row for part in run_all(args.jobs, try_model, calls) for row in part]
    if args.json:
        Path(args.json).write_text(json.dumps(rows))
    summarize(rows)


if __name__ == "__main__":
    main()
