"""Plants faults inside real backend runs, and counts how many `check` catches with default flags.

    python -m tests.benchmarks.planted_faults MODEL... [-b SPEC]... [--each 2] [--seed N] [--jobs N]

The backend builds every model that it is given, whole or in pieces, with one delegated op made wrong. A
fault's size is the most that it moves that op's own result on any sample, over that result's range.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np

from liteprobe.harness.device.agent import Agent
from liteprobe.harness.inputs.subjects import InputOptions, load_subject
from liteprobe.harness.oracle.activations import Activations, numeric_ops
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.parity.check import check_subject
from liteprobe.harness.parity.pieces import is_delegated
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.reference.numbers import step_of
from liteprobe.harness.status import WRONG_NUMBERS
from tests.benchmarks import faults
from tests.benchmarks.processes import all_rows

COUNTED_FROM = 0.1


def class_of(model, precision):
    graph = model.graph
    if any(step_of(graph.values[graph.ops[index].outputs[0]]) for index in numeric_ops(graph)):
        return "full-integer"
    if any(map(step_of, graph.values)):
        return "dynamic-range"
    return "float" if precision == "fp32" else "fp16"


def size_of(fault, activations, samples):
    sizes = [0.0]
    for sample in samples:
        if cut := activations.cut(fault.index, [sample]):
            alone = activations.model.part(cut.graph)
            inputs = [activations.get(sample, value) for value in cut.sources]
            right, wrong = (Evaluator(model).run(inputs)[0] for model in (alone, faults.plant(alone, fault)))
            with np.errstate(all="ignore"):
                sizes.append(
                    np.nan_to_num(np.abs(wrong - right).max() / (np.ptp(right) or np.abs(right).max()))
                )
    return float(min(max(sizes), 1e9))


def try_model(path, spec, each, seed):
    options = InputOptions(seed=seed)
    subject, rows = load_subject(path, options), []
    rng = np.random.default_rng([zlib.crc32(Path(path).stem.encode()), seed])
    with Expectations(subject, options, Agent()) as expectations, faults.FaultyAgent(1800) as agent:

        def check():
            checked = check_subject(agent, spec, expectations)
            return checked.trial, checked.result

        trial, healthy = check()
        if healthy.status != "pass":
            print(
                f"left out: {Path(path).stem} on {spec} is {healthy.status}: {healthy.reason[:150]}",
                flush=True,
            )
            return rows
        model, oracle = subject.model, trial.oracle
        delegated = [index for index in numeric_ops(model.graph) if is_delegated(trial.info, model, index)]
        activations = Activations(model, oracle.inner)
        for kind in faults.IN_ONE_OP * each:
            agent.fault = fault = faults.draw(model, kind, rng, delegated)
            if fault is None:
                continue
            trial, result = check()
            if trial.verdict is None or not is_delegated(trial.info, model, fault.index):
                continue  # the backend didn't run the faulty op
            rows.append(
                {
                    "model": Path(path).stem,
                    "backend": spec,
                    "class": class_of(model, healthy.precision),
                    "kind": kind,
                    "op": f"{fault.index} ({model.graph.ops[fault.index].name})",
                    "size": size_of(fault, activations, range(len(oracle))),
                    "caught": result.status in WRONG_NUMBERS,
                    "whole": trial.verdict.status in WRONG_NUMBERS,
                    "named": bool(result.culprit) and result.culprit.index == fault.index,
                    "pieces": result.pieces,
                    "whole_resolution": healthy.whole_resolution,
                }
            )
        activations.close()
    return rows


def summarize(rows):
    def share(some, key):
        return f"{np.mean([row[key] for row in some]):9.1%}" if some else f"{'-':>9}"

    print(f"{'class':15}{'counted':>8}{'caught':>9}{'no pieces':>10}{'planted':>9}{'caught':>9}")
    for name in (*sorted({row["class"] for row in rows}), "all"):
        planted = [row for row in rows if name in (row["class"], "all")]
        counted = [row for row in planted if row["size"] >= COUNTED_FROM]
        figures = f"{len(counted):8}{share(counted, 'caught')} {share(counted, 'whole')}"
        print(f"{name:15}{figures}{len(planted):9}{share(planted, 'caught')}")
    for row in rows:
        if row["size"] >= COUNTED_FROM and not row["caught"]:
            words = "missed: {kind} at op {op} of {model} on {backend}: size {size:.2g}, {pieces} pieces"
            print(words.format(**row))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("-b", "--backend", action="append", dest="backends")
    parser.add_argument("--each", type=int, default=2, help="faults of each kind in each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--json", metavar="FILE", help="write each fault, as soon as its model is done")
    args = parser.parse_args()
    calls = [
        (model, spec, args.each, args.seed) for spec in args.backends or ["xnnpack"] for model in args.models
    ]
    summarize(all_rows(args.jobs, try_model, calls, args.json))


if __name__ == "__main__":
    main()
