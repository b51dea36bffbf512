from pathlib import Path

import numpy as np

from liteprobe.bindings.tflite import TfLite
from liteprobe.lowlevel import Interpreter, open_runner
from liteprobe.lowlevel.runners.registry import runner_class
from liteprobe.lowlevel.tflite.compiled_model import CompiledModel
from liteprobe.lowlevel.tflite.delegates import Delegate
from tests import models
from tests.leaks.registry import leak_case

STAND_INS = Path(__file__).parent.parent / "native" / "stand_ins.c"


def use(stack, spec):
    stack.enter_context(open_runner(models.add(), spec)).run([np.ones(models.SHAPE, np.float32)] * 2)


@leak_case(runner_class("cpu"), Interpreter)
def cpu(stack):
    use(stack, "cpu")


@leak_case(runner_class("xnnpack"), Delegate)
def xnnpack(stack):
    use(stack, "xnnpack")


@leak_case(runner_class("webgpu"), CompiledModel)
def webgpu(stack):
    use(stack, "webgpu")


@leak_case(runner_class("metal"))
def metal(stack, monkeypatch):
    """No test machine has Metal, so the WebGPU accelerator stands in for it."""
    monkeypatch.setattr(runner_class("metal"), "_environment", runner_class("webgpu")._environment)
    use(stack, "metal")


@leak_case(runner_class("litert-gpu"))
def litert_gpu(stack):
    use(stack, "litert-gpu")


@leak_case(runner_class("npu"))
def npu(stack):
    use(stack, "npu:vendor=intel,device=cpu")


@leak_case(runner_class("tflite-runtime"))
def python_interpreter(stack):
    use(stack, "tflite-runtime")


@leak_case(runner_class("external"))
def external(stack, plugin):
    use(stack, plugin("correct"))


@leak_case(runner_class("gpu"))
def gpu(stack, compile_c):
    use(stack, f"gpu:lib={compile_c(STAND_INS)}")


@leak_case(runner_class("nnapi"))
def nnapi(stack, compile_c, monkeypatch):
    real = Path(TfLite.get().path)
    library = compile_c(STAND_INS, "-Wl,--no-as-needed", str(real), f"-Wl,-rpath,{real.parent}")
    monkeypatch.setenv("LITEPROBE_TFLITE_LIB", str(library))
    use(stack, "nnapi")
