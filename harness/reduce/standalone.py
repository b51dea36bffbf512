#!/usr/bin/env python3
"""Runs model.tflite with Google's own package, and compares its outputs with the expected ones.

    pip install ai-edge-litert
    python repeat.py

It exits with 1 if an output is wrong. The tolerances allow for rounding.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

BACKEND = "cpu"
FP32 = True

FOLDER = Path(__file__).parent
MODEL = str(FOLDER / "model.tflite")


def load(kind: str) -> list[Any]:
    return [np.load(FOLDER / f"{kind}_{i}.npy") for i in range(len(list(FOLDER.glob(f"{kind}_*.npy"))))]


def load_steps() -> list[list[Any]]:
    """A model with state first runs the steps that build it up."""
    count = len(list(FOLDER.glob("before_*_input_0.npy")))
    return [*(load(f"before_{step}_input") for step in range(count)), load("input")]


def on_cpu(steps: list[list[Any]]) -> list[Any]:
    api = importlib.import_module("ai_edge_litert.interpreter")
    kinds = api.OpResolverType
    resolver = kinds.AUTO if BACKEND == "xnnpack" else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = api.Interpreter(MODEL, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for inputs in steps:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def on_gpu(steps: list[list[Any]], expected: list[Any]) -> list[Any]:
    api = importlib.import_module("ai_edge_litert.options")
    hardware = importlib.import_module("ai_edge_litert.hardware_accelerator").HardwareAccelerator
    gpu = api.GpuOptions(enforce_f32=FP32)
    options = api.Options(hardware_accelerators=hardware.GPU | hardware.CPU, gpu_options=gpu)
    model = importlib.import_module("ai_edge_litert.compiled_model").CompiledModel.from_file(
        MODEL, options=options
    )
    sources, results = model.create_input_buffers(0), model.create_output_buffers(0)
    for inputs in steps:
        for buffer, array in zip(sources, inputs, strict=True):
            buffer.write(array)
        model.run_by_index(0, sources, results)
    pairs = zip(results, expected, strict=True)
    return [buffer.read(like.size, like.dtype.type).reshape(like.shape) for buffer, like in pairs]


def main() -> int:
    steps, expected, tolerances = load_steps(), load("expected"), load("tolerance")
    actual = on_gpu(steps, expected) if BACKEND == "webgpu" else on_cpu(steps)
    failed = False
    for number, (got, wanted, tolerance) in enumerate(zip(actual, expected, tolerances, strict=True)):
        if got.shape != wanted.shape:
            print(f"output {number}: the shape is {got.shape}, not {wanted.shape}")
            return 1
        wrong = np.isfinite(tolerance) & ~(np.abs(got.astype(complex) - wanted) <= tolerance)
        print(f"output {number}: {wrong.sum()} of {wrong.size} elements are wrong")
        for index in np.argwhere(wrong)[:5]:
            print(f"  at {index.tolist()}: {got[tuple(index)]}, expected {wanted[tuple(index)]}")
        failed |= bool(wrong.any())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
