"""Measures the `cl` backend. Run it as a script:

python tests/benchmarks/cl_figures.py start MODEL...     cold against warm start, in fresh processes
python tests/benchmarks/cl_figures.py latency MODEL...   against other backends and the floor, interleaved
python tests/benchmarks/cl_figures.py ratios MODEL...    against litert-gpu, usage=single and resident I/O
python tests/benchmarks/cl_figures.py launches MODEL...  on an H100, counted without one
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
from liteprobe.lowlevel.cl.compiler.build import compile_graph
from liteprobe.lowlevel.cl.compiler.plan import DeviceTraits
from liteprobe.lowlevel.cl.compiler.rules import RULES
from liteprobe.lowlevel.cl.executor import ClExecutor
from liteprobe.lowlevel.errors import UnsupportedError
from liteprobe.lowlevel.model import GraphBuilder, Model
from liteprobe.lowlevel.model.flatten import flatten
from liteprobe.lowlevel.runners.registry import open_runner

DRIVER_CACHES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
H100 = DeviceTraits(
    serial=False, compute_units=132, vector_width=1, max_work_group=1024, local_memory=49152, ptx=True
)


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


def bench(path, backends, runs):
    """By backend, the results of `liteprobe bench`, which judges the very runners that it times."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [sys.executable, "-m", "liteprobe.harness", "bench", path, "--no-cold", "--runs", str(runs)]
        named = [word for backend in backends for word in ("-b", backend)]
        subprocess.run([*command, *named, "--json", report], stdout=subprocess.DEVNULL, check=False)
        if not report.exists():
            sys.exit(f"liteprobe bench wrote no report for {path}")
        return {result["backend"]: result for result in json.loads(report.read_text())["results"]}


def time_of(result, route):
    """Median milliseconds, or else the reason why this result can't be compared."""
    if result["status"] != "pass":
        return result["status"]
    if result["delegated_ops"] < result["total_ops"]:
        return "partly on the CPU"
    return result[route]["median"] if result.get(route) else "not run"


def ratios(paths, rivals, runs):
    """Each column's time over that of `cl` with host arrays, where both passed with all ops on the device."""
    columns = {rival: (rival, "host_ms") for rival in rivals} | {"cl, I/O resident": ("cl", "resident_ms")}
    found, devices = {name: [] for name in columns}, set()
    print(f"| Model | cl, ms | {' | '.join(f'{name} / cl' for name in columns)} |")
    print("|---" * (2 + len(columns)) + "|")
    for path in paths:
        results = bench(path, ["cl", *rivals], runs)
        devices |= {result["device"] for result in results.values() if result.get("device")}
        ours = time_of(results["cl"], "host_ms")
        if isinstance(ours, str):
            print(f"| {Path(path).stem} | {ours} |{' |' * len(columns)}", flush=True)
            continue
        cells = []
        for name, (backend, route) in columns.items():
            theirs = time_of(results[backend], route)
            if isinstance(theirs, str):
                cells.append(theirs)
            else:
                found[name].append(theirs / ours)
                cells.append(f"{theirs / ours:.2f}")
        print(f"| {Path(path).stem} | {ours:.3f} | {' | '.join(cells)} |", flush=True)
    for title, summary in (("Geometric mean", statistics.geometric_mean), ("Least", min), ("Most", max)):
        cells = [f"{summary(column):.2f}" if column else "" for column in found.values()]
        print(f"| {title} | | {' | '.join(cells)} |")
    print(f"On {'; '.join(sorted(devices))}")


def launches(paths):
    def evaluate(constants):
        with open_runner(Model.from_graph(constants), "cl") as runner:
            return runner.infer([])

    print("| Model | usage=single | usage=sustained |\n|---|---|---|")
    for path in paths:
        flat = flatten(Model.load(path).graphs, evaluate, RULES)
        plans = [
            compile_graph(flat.graph, replace(H100, side_by_side=on), flat.states) for on in (False, True)
        ]
        print(f"| {Path(path).stem} | {' | '.join(str(len(plan.launches)) for plan in plans)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["start", "start-once", "latency", "ratios", "launches"])
    parser.add_argument("models", nargs="+")
    parser.add_argument("-b", "--backend", action="append", help="a rival, in place of the usual ones")
    parser.add_argument("--runs", type=int, default=300)
    given = parser.parse_args()
    if given.what == "start-once":
        start_once(*given.models)
    elif given.what == "start":
        start(given.models)
    elif given.what == "ratios":
        ratios(given.models, given.backend or ["litert-gpu:precision=fp32", "cl:usage=single"], given.runs)
    elif given.what == "launches":
        launches(given.models)
    else:
        latency(given.models, given.backend or ["gl", "gl:io=ssbo", "webgpu"], given.runs)
