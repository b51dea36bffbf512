"""Measures the `cl` backend. Run it as a script:

python tests/benchmarks/cl_figures.py start MODEL...     cold against warm start, in fresh processes
python tests/benchmarks/cl_figures.py latency MODEL...   against other backends and the floor, interleaved
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from liteprobe.lowlevel.cl import ClBuilder, ClEnvironment
from liteprobe.lowlevel.cl.executor import ClExecutor
from liteprobe.lowlevel.errors import UnsupportedError
from liteprobe.lowlevel.model import GraphBuilder, Model
from liteprobe.lowlevel.runners.registry import open_runner

DRIVER_CACHES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR")


def inputs_of(model):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, value.shape).astype(value.dtype) for value in model.inputs]


def start_once(path, cache_dir):
    """Prints the seconds to start the driver, those from there to a first result, and its hash."""
    model = Model.load(path)
    arrays, began = inputs_of(model), time.perf_counter()
    with ClEnvironment(cache_dir=cache_dir) as environment:
        ready = time.perf_counter()
        outputs = open_runner(model, "cl", cl=environment).infer(arrays)
        seconds = ready - began, time.perf_counter() - ready
    print(json.dumps([*seconds, hashlib.sha256(b"".join(o.tobytes() for o in outputs)).hexdigest()]))


def start(paths):
    print("| Model | Driver start | Cold | Warm | Cold / warm | Warm, driver's cache emptied | Same bits |")
    print("|---" * 7 + "|")
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            runs = []
            for theirs in ("first", "first", "second"):
                caches = dict.fromkeys(DRIVER_CACHES, f"{folder}/{theirs}")
                command = [sys.executable, __file__, "start-once", path, f"{folder}/ours"]
                runs.append(json.loads(subprocess.check_output(command, env={**os.environ, **caches})))
        drivers, (cold, warm, emptied), hashes = zip(*runs, strict=True)
        seconds = (
            f"{statistics.median(drivers):.2f} | {cold:.2f} | {warm:.2f} | {cold / warm:.1f} | {emptied:.2f}"
        )
        print(f"| {Path(path).stem} | {seconds} | {len(set(hashes)) == 1} |", flush=True)


def medians(calls, runs):
    """Milliseconds for each call. They take turns in short bursts, so that drift hits all alike."""
    times = {name: [] for name in calls}
    for _ in range(max(runs // 20, 1)):
        for name, call in calls.items():
            call()
            for _ in range(20):
                began = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - began)
    return {name: statistics.median(taken) * 1e3 for name, taken in times.items()}


def floor_of(environment, model, launches):
    """The model's copies in and out, around as many launches that do next to nothing."""
    b = GraphBuilder()
    trivial = ClBuilder(environment, b.model(b.op("NEG", b.input((1,)))))
    plan = ClBuilder(environment, model).plan
    idle = replace(trivial.plan.launches[0], memory=(0, len(plan.inputs)))
    program, _ = environment.programs.get(trivial.plan.source, None, [])
    return ClExecutor(environment, replace(plan, launches=(idle,) * launches, scratch=()), program)


def latency(paths, rivals, runs):
    print(f"| Model | Launches | Floor | cl | cl / floor | {' | '.join(rivals)} |")
    print("|---" * (5 + len(rivals)) + "|")
    ratios = {rival: [] for rival in rivals}
    for path in paths:
        model = Model.load(path)
        arrays = inputs_of(model)
        with ExitStack() as stack:
            environment = stack.enter_context(ClEnvironment())
            runners = {"cl": stack.enter_context(open_runner(model, "cl", cl=environment))}
            launches = runners["cl"].launches
            runners["floor"] = floor_of(environment, model, launches)
            for rival in rivals:
                with suppress(UnsupportedError):
                    runners[rival] = stack.enter_context(open_runner(model, rival))
            ms = medians({name: partial(runner.infer, arrays) for name, runner in runners.items()}, runs)
        others = " | ".join(f"{ms[rival]:.2f}" if rival in ms else "refused" for rival in rivals)
        ours = f"{ms['floor']:.2f} | {ms['cl']:.2f} | {ms['cl'] / ms['floor']:.2f}"
        print(f"| {Path(path).stem} | {launches} | {ours} | {others} |", flush=True)
        for rival in ms.keys() & ratios.keys():
            ratios[rival].append(ms[rival] / ms["cl"])
    for rival, found in ratios.items():
        if found:
            print(
                f"{rival} / cl: geometric mean {statistics.geometric_mean(found):.2f}, least {min(found):.2f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["start", "start-once", "latency"])
    parser.add_argument("models", nargs="+")
    parser.add_argument(
        "-b", "--backend", action="append", help="a rival; by default gl, gl:io=ssbo and webgpu"
    )
    parser.add_argument("--runs", type=int, default=300)
    given = parser.parse_args()
    if given.what == "start-once":
        start_once(*given.models)
    elif given.what == "start":
        start(given.models)
    else:
        latency(given.models, given.backend or ["gl", "gl:io=ssbo", "webgpu"], given.runs)
