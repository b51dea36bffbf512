"""Counts false alarms: healthy backends × models × seeds, under `check`'s rule and under fixed tolerances.

    python -m tests.benchmarks.false_alarms MODEL... [-b SPEC]... [--seeds 5] [--jobs N] [--keep DIR]

Each model is built once per backend. With --keep, the outputs stay in DIR, and a later run judges them
again without running the backends.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from liteprobe.harness.device.agent import Agent, Stopped
from liteprobe.harness.verdict import Judge, make_oracle
from liteprobe.harness.verdict.status import FAILURES
from liteprobe.lowlevel.model import Model

BACKENDS = (
    *("cpu", "xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu"),
    *("gl:precision=fp16", "gl:io=ssbo,precision=fp16", "cl:precision=fp16", "webgpu:precision=fp16"),
    "cl:precision=mixed",
)
FIXED = (1e-2, 1e-4)


def file_for(folder, model, what, seed):
    return Path(folder, f"{Path(model).stem}@{re.sub(r'[^a-z0-9]+', '-', what)}@{seed}.npz")


def save(path, runs, **facts):
    arrays = {f"{i}.{j}": array for i, run in enumerate(runs) for j, array in enumerate(run)}
    draft = path.with_suffix(".draft.npz")
    np.savez(draft, facts=json.dumps({**facts, "lengths": list(map(len, runs))}), **arrays)
    draft.replace(path)


def load(path):
    with np.load(path) as file:
        facts = json.loads(str(file["facts"]))
        return [[file[f"{i}.{j}"] for j in range(n)] for i, n in enumerate(facts["lengths"])], facts


def digest(samples):
    return hashlib.sha256(b"".join(array.tobytes() for sample in samples for array in sample)).hexdigest()


def make_inputs(folder, model, seed):
    if not (path := file_for(folder, model, "inputs", seed)).exists():
        with make_oracle(Model.load(model), seed=seed) as oracle:
            save(path, [oracle.inputs(sample) for sample in range(len(oracle))])


def record(folder, model, backend, seeds):
    if not (seeds := [seed for seed in seeds if not file_for(folder, model, backend, seed).exists()]):
        return
    with Agent(1800) as worker:
        try:
            info = worker.open(Model.load(model), backend)
            while seeds:
                samples, _ = load(file_for(folder, model, "inputs", seeds[0]))
                runs = [worker.run(sample) for sample in (*samples, samples[0])]
                facts = {"device": info.device, "precision": info.precision, "inputs": digest(samples)}
                save(file_for(folder, model, backend, seeds.pop(0)), runs, **facts)
        except Stopped as stop:
            for seed in seeds:
                save(file_for(folder, model, backend, seed), [], status=stop.status, reason=stop.reason)


def fails_fixed(runs, expected, tolerance):
    """The usual rule: np.allclose against the CPU's outputs."""
    pairs = (
        pair for run, wanted in zip(runs, expected, strict=True) for pair in zip(run, wanted, strict=True)
    )
    return not all(np.allclose(got, wanted, tolerance, tolerance) for got, wanted in pairs)


def judged(oracle, precision, runs):
    judge = Judge(oracle, precision)
    for number, outputs in enumerate(runs):
        judge.add(number % len(oracle), outputs)
    return judge.verdict()


def judge_all(folder, model, backends, seed):
    rows, (on_cpu, _) = [], load(file_for(folder, model, "cpu", seed))
    with make_oracle(Model.load(model), seed=seed) as oracle:
        for backend in backends:
            if not (path := file_for(folder, model, backend, seed)).exists():
                continue
            runs, facts = load(path)
            row = {"model": Path(model).stem, "backend": backend, "seed": seed, **facts}
            if runs:
                if facts["inputs"] != digest(map(oracle.inputs, range(len(oracle)))):
                    raise SystemExit(f"{path} was run on other inputs: empty {folder}")
                verdict = judged(oracle, facts["precision"], runs)
                row |= {"status": verdict.status, "reason": verdict.reason}
                row["outputs"] = [
                    (out.name, out.status, out.ratio, out.relative_l2) for out in verdict.outputs
                ]
                row["fixed"] = [fails_fixed(runs, on_cpu, tolerance) for tolerance in FIXED]
            rows.append(row)
    return rows


def summarize(rows):
    by_backend = defaultdict(list)
    for row in rows:
        by_backend[row["backend"]].append(row)
        if row["status"] != "pass" and ("outputs" in row or not row["seed"]):
            print("{model} on {backend}, seed {seed}: {status}: {reason:.200}".format(**row))
    print(f"\n{'backend':28}{'judged':>7}{'alarms':>7}{'worst':>7}{'1e-2':>6}{'1e-4':>6}  statuses; device")
    alarms = 0
    for backend, mine in by_backend.items():
        ran = [row for row in mine if "outputs" in row]
        wrong = sum(row["status"] in FAILURES for row in mine)
        worst = max((output[2] or 0 for row in ran for output in row["outputs"]), default=0)
        fixed = "".join(f"{sum(row['fixed'][i] for row in ran):6}" for i in range(len(FIXED)))
        rest = dict(Counter(row["status"] for row in mine)), *{row["device"] for row in ran}
        print(f"{backend:28}{len(ran):7}{wrong:7}{min(worst, 999):7.2f}{fixed}  {'; '.join(map(str, rest))}")
        alarms += wrong
    return alarms


def run_all(jobs, function, calls):
    """Yields each call's result. The processes are the parallelism, so BLAS gets one thread each."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(function, *call) for call in calls]:
            yield future.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("-b", "--backend", action="append", dest="backends")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", metavar="DIR")
    parser.add_argument("--only", choices=("record", "judge"), help="do one half; needs --keep")
    parser.add_argument("--json", metavar="FILE", help="write every output's error / allowance")
    args = parser.parse_args()
    backends, seeds = args.backends or BACKENDS, range(args.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or scratch
        os.makedirs(folder, exist_ok=True)
        if args.only != "judge":
            list(run_all(args.jobs, make_inputs, [(folder, m, seed) for m in args.models for seed in seeds]))
            specs = dict.fromkeys(("cpu", *backends))
            list(
                run_all(args.jobs, record, [(folder, m, spec, seeds) for spec in specs for m in args.models])
            )
        if args.only == "record":
            return 0
        calls = [(folder, model, backends, seed) for model in args.models for seed in seeds]
        rows = [row for part in run_all(args.jobs, judge_all, calls) for row in part]
    if args.json:
        Path(args.json).write_text(json.dumps(rows))
    return bool(summarize(rows))


if __name__ == "__main__":
    sys.exit(main())
