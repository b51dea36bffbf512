"""Memory and handles after many runs, and after many cycles of opening and closing, for each backend.

python -m tests.benchmarks.endurance [--runs N] [--cycles N] [--model FILE] [BACKEND...]
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

from liteprobe.harness.agent import memory
from liteprobe.harness.agent.checks import inference
from liteprobe.harness.options import USUAL_BACKENDS
from liteprobe.lowlevel import LiteprobeError, Model, live_handles, open_runner

LIMIT_MB = 10


def growth(step, repeats):
    """Megabytes and Python objects gained, after a warm-up of a tenth as many steps."""
    for _ in range(max(repeats // 10, 1)):
        step()
    before, objects = memory.resident(), sys.getallocatedblocks()
    for _ in range(repeats):
        step()
    return (memory.resident() - before) / 1e6, sys.getallocatedblocks() - objects


def endure(model, backend, runs, cycles):
    inputs = [np.ones(value.shape, value.dtype) for value in model.inputs]

    def cycle():
        with open_runner(model, backend) as runner:
            runner.run(inputs)[0].numpy()

    with open_runner(model, backend) as runner:
        running = growth(lambda: runner.run(inputs)[0].numpy(), runs)
    return running, growth(cycle, cycles), live_handles()


def main():
    from tests.benchmarks.endurance import endure  # under the name that another process can import

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=USUAL_BACKENDS)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--cycles", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--model", help="default: the driver suite's small one")
    arguments = parser.parse_args()
    model = Model.load(arguments.model) if arguments.model else inference.model()

    def one(backend):
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                work = process.submit(endure, model, backend, arguments.runs, arguments.cycles)
                *phases, handles = work.result()
        except (LiteprobeError, BrokenExecutor) as error:
            print(f"{backend:16} {error}", flush=True)
            return False
        cells = (
            f"{count:,} {what}: {megabytes:+7.2f} MB, {objects:+5} Python objects"
            for what, count, (megabytes, objects) in zip(
                ("runs", "cycles"), (arguments.runs, arguments.cycles), phases, strict=True
            )
        )
        flat = sum(megabytes for megabytes, _ in phases) < LIMIT_MB
        ours = any(objects >= arguments.cycles * 10 for _, objects in phases)
        blame = (
            "" if flat else " | grows in Python" if ours else " | grows inside the native library or driver"
        )
        print(f"{backend:16}", " | ".join(cells), f"| handles left: {handles or 0}{blame}", flush=True)
        return flat and not handles

    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(one, arguments.backends))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
