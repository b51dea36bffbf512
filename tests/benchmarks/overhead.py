"""What liteprobe's layer costs, as ratios to the barest way of doing the same, interleaved in one process.

python -m tests.benchmarks.overhead [--seconds S] [--cpu-only] [MODEL...]
"""

import argparse
import ctypes
import os
import statistics
import time
from pathlib import Path

import numpy as np

from liteprobe.bindings import gles
from liteprobe.bindings.tflite import TfLite
from liteprobe.harness.samples import fetch_samples
from liteprobe.lowlevel import GlContext, Interpreter, UnsupportedError, open_runner
from liteprobe.lowlevel.model import GraphBuilder

SSBO = gles.GL_SHADER_STORAGE_BUFFER
BENCHMARK_MODELS = [
    "face_detection_short_range",
    "face_landmark",
    "hand_landmark_lite",
    "iris_landmark",
    "palm_detection_lite",
    "pose_landmark_full",
    "selfie_segmentation",
    "face_detection_full_range_sparse",
]


def timed(function, repeats, clock=time.perf_counter):
    """The seconds of each call, after one that isn't counted."""
    function()
    times = []
    for _ in range(repeats):
        started = clock()
        function()
        times.append(clock() - started)
    return times


def medians(contenders, seconds):
    """Each contender is a function from a number of repeats to their times. They take short turns."""
    once = min(contenders[0](3))
    repeats, times = max(min(int(0.005 / once), 1000), 3), [[] for _ in contenders]
    deadline = time.monotonic() + seconds
    while len(times[0]) < 4 * repeats or time.monotonic() < deadline:
        for contender, taken in zip(contenders, times, strict=True):
            taken += contender(repeats)
    return [statistics.median(taken) for taken in times]


def noise(runner):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, value.shape).astype(np.float32) for value in runner.inputs]


def bare_xnnpack(runner, inputs):
    """Straight on the runner's own interpreter, so that both sides have the same memory and weights."""
    api, raw = TfLite.get(), runner._interpreter.raw
    invoke = api.TfLiteInterpreterInvoke
    sources = [
        (api.TfLiteTensorData(api.TfLiteInterpreterGetInputTensor(raw, i)), array.ctypes.data, array.nbytes)
        for i, array in enumerate(inputs)
    ]
    results = [np.empty(value.shape, np.float32) for value in runner.outputs]
    sinks = [
        (array.ctypes.data, api.TfLiteTensorData(api.TfLiteInterpreterGetOutputTensor(raw, i)), array.nbytes)
        for i, array in enumerate(results)
    ]

    def once():
        for copy in sources:
            ctypes.memmove(*copy)
        invoke(raw)
        for copy in sinks:
            ctypes.memmove(*copy)
        return results

    return once


def bare_gl(runner, inputs):
    """Needs the runner's context current."""
    gl, invoke, raw = gles.Gles.get(), TfLite.get().TfLiteInterpreterInvoke, runner._interpreter.raw
    sources = [(block.name, a.nbytes, a.ctypes.data) for block, a in zip(runner._inputs, inputs, strict=True)]
    results = [np.empty(value.shape, np.float32) for value in runner.outputs]
    sinks = [(out[0].name, a.nbytes, a.ctypes.data) for out, a in zip(runner._outputs, results, strict=True)]

    def once():
        for name, size, address in sources:
            gl.glBindBuffer(SSBO, name)
            gl.glBufferSubData(SSBO, 0, size, address)
        invoke(raw)
        for name, size, address in sinks:
            gl.glBindBuffer(SSBO, name)
            ctypes.memmove(address, gl.glMapBufferRange(SSBO, 0, size, gles.GL_MAP_READ_BIT), size)
            gl.glUnmapBuffer(SSBO)
        return results

    return once


def host_to_host(runner, inputs):
    return lambda: [result.numpy() for result in runner.run(inputs)]


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def on_xnnpack(model, seconds):
    with open_runner(model, "xnnpack") as runner:
        inputs = noise(runner)
        bare = bare_xnnpack(runner, inputs)
        assert same(bare(), runner.run(inputs))
        # It runs on this thread alone, whose CPU time ignores other load, if that clock is fine enough.
        steps = timed(lambda: sum(range(1000)), 5, time.thread_time)
        clock = time.thread_time if min(steps) > 0 else time.perf_counter
        return medians(
            [lambda n, f=f: timed(f, n, clock) for f in (bare, lambda: runner.run(inputs))], seconds
        )


def on_gl(model, seconds, gl=None):
    with open_runner(model, "gl:io=ssbo", gl=gl) as runner:
        inputs = noise(runner)
        bare, ours = bare_gl(runner, inputs), host_to_host(runner, inputs)
        assert same(runner.context.run(bare), ours())
        return medians([lambda n: runner.context.run(timed, bare, n), lambda n: timed(ours, n)], seconds)


def one_op(seconds):
    from ai_edge_litert.interpreter import Interpreter as Google
    from ai_edge_litert.interpreter import OpResolverType

    builder = GraphBuilder()
    model, array = builder.model(builder.op("ABS", builder.input((1, 16)))), np.ones((1, 16), np.float32)
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    google = Google(model_content=model.data, experimental_op_resolver_type=plain)
    (source,), (sink,) = model.graph.inputs, model.graph.outputs
    google.allocate_tensors()

    def theirs():
        google.set_tensor(source, array)
        google.invoke()
        return google.get_tensor(sink)

    with Interpreter(model) as interpreter, open_runner(model, "cpu") as runner:
        interpreter.allocate()

        def ours():
            interpreter.set_input(0, array)
            interpreter.invoke()
            return interpreter.get_output(0)

        calls = {
            "Interpreter": ours,
            "runner.infer": lambda: runner.infer([array]),
            "runner.run": lambda: runner.run([array]),
        }
        base, *rest = medians([lambda n, f=f: timed(f, n) for f in (theirs, *calls.values())], seconds)
    for name, seconds in zip(calls, rest, strict=True):
        print(f"one op, {name}: {seconds * 1e6:.2f} us, {seconds / base:.2f}x Google's {base * 1e6:.2f} us")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: the benchmark models")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each comparison")
    parser.add_argument("--cpu-only", action="store_true", help="leave GL out: it is slow in software")
    arguments = parser.parse_args()
    folder = os.environ.get("MODELS")
    models = arguments.models or (
        [Path(folder, f"{name}.tflite") for name in BENCHMARK_MODELS]
        if folder
        else fetch_samples(BENCHMARK_MODELS)
    )
    try:
        one_op(arguments.seconds)
    except ImportError as error:
        print(f"one op: not measured, since Google's interpreter is missing ({error})")
    with GlContext() as gl:
        print(f"bare ms and run/bare on {gl.device.renderer}")
        ways = {
            "xnnpack": on_xnnpack,
            "gl:io=ssbo": on_gl,
            "with gl=GlContext()": lambda *both: on_gl(*both, gl),
        }
        for model in models:
            cells = []
            for name, measure in list(ways.items())[: 1 if arguments.cpu_only else None]:
                try:
                    bare, ours = measure(model, arguments.seconds)
                    cells.append(f"{name} {bare * 1e3:7.3f} {ours / bare:.3f}")
                except UnsupportedError:
                    cells.append(f"{name} refused")
            print(f"{Path(model).stem:34}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
