"""`gpu` and `nnapi` against C stand-ins, since no package has the real delegates."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from liteprobe.bindings.tflite import TfLite
from liteprobe.harness import check
from liteprobe.lowlevel import UnavailableError, open_runner
from liteprobe.lowlevel.cl import list_devices
from liteprobe.lowlevel.runners import gpu
from liteprobe.lowlevel.runners.precision import computes_in_fp32
from tests import models

SOURCE = Path(__file__).parent.parent / "native" / "stand_ins.c"


@pytest.mark.parametrize("flags", [(), ("-DDEBUG_BUILD",)])
def test_gpu_options_arrive(compile_c, tmp_path, flags):
    library, model = compile_c(SOURCE, *flags), models.add()
    specs = [f"gpu:lib={library}", f"gpu:lib={library},api=gl,usage=single,cache_dir={tmp_path}/new"]
    plain, cached = check(model, specs).results
    assert (plain.status, cached.status) == ("pass", "pass")
    assert "loss=-1 usage=1 priorities=123 flags=3 partitions=1 dir=- token=-" in plain.stderr
    assert (
        f"usage=0 priorities=123 flags=13 partitions=1 dir={tmp_path}/new token={model.sha256}-"
        in cached.stderr
    )


def test_a_silent_fall_back_from_fp16_is_found_and_reported(compile_c):
    (result,) = check(models.add(), f"gpu:lib={compile_c(SOURCE)},precision=fp16").results
    assert "priorities=231" in result.stderr
    assert (result.status, result.precision) == ("pass", "fp32")
    assert any("ran at fp32" in note for note in result.notes)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_precision_probe_on_a_real_delegate(precision):
    def infer(model, arrays):
        with open_runner(model, f"webgpu:precision={precision}") as runner:
            return runner.infer(arrays)

    assert computes_in_fp32(infer) == (precision == "fp32")


def test_nnapi_options_arrive_through_the_users_library(compile_c, cli, tmp_path):
    library = compile_c(
        SOURCE, "-Wl,--no-as-needed", TfLite.get().path, f"-Wl,-rpath,{Path(TfLite.get().path).parent}"
    )
    spec = f"nnapi:accelerator=edge,cache_dir={tmp_path},model_token=m1"
    done = cli(
        "check",
        models.saved(models.add(), tmp_path),
        "-b",
        spec,
        "--tflite-lib",
        library,
        "--json",
        "-",
        expect=0,
    )
    assert (
        f"preference=-1 accelerator=edge dir={tmp_path} token=m1 no_cpu=1 fp16=0 partitions=3" in done.stdout
    )


@pytest.mark.parametrize(("backend", "cure"), [("gpu", "gpu:lib=PATH"), ("nnapi", "Android")])
def test_without_them_the_cure_is_named(backend, cure):
    report = check(models.add(), backend)
    assert (report.results[0].status, report.exit_code) == ("unavailable", 3)
    assert cure in report.results[0].reason


def test_gpu_on_opengl_has_a_context_and_thread_of_its_own(compile_c, tmp_path):
    spec, ones = (
        f"gpu:lib={compile_c(SOURCE)},api=gl,cache_dir={tmp_path}",
        [np.ones(models.SHAPE, "float32")] * 2,
    )
    with open_runner(models.add(), spec) as first, open_runner(models.add(), spec) as second:
        with ThreadPoolExecutor(1) as elsewhere:
            assert elsewhere.submit(first.infer, ones).result()[0].min() == 2
        assert first._context.raw != second._context.raw
        assert first.info.device.endswith(first._context.device.renderer)
        assert "cache_dir has no effect" in first.info.notes[0]


def test_a_rebuilt_gpu_delegate_gets_another_cache_token(compile_c, tmp_path):
    specs = [
        f"gpu:lib={compile_c(SOURCE, *flags)},cache_dir={tmp_path}" for flags in ((), ("-DDEBUG_BUILD",))
    ]
    assert (
        len({re.search(r"token=(\S+)", result.stderr)[1] for result in check(models.add(), specs).results})
        == 2
    )


def test_gpu_is_said_to_run_on_the_device_that_the_delegate_takes():
    (cpu, *_) = list_devices()
    gpus = [
        replace(cpu, type="gpu", name=name, compute_units=units, clock_mhz=clock)
        for name, units, clock in (("many", 8, 100), ("quick", 2, 900))
    ]
    assert gpu.its_opencl_device([cpu, *gpus]).startswith("quick")


@pytest.mark.parametrize(
    "words", ["clGetPlatformIDs returned -1001", "No supported OpenCL platform.", "OpenGL-based API disabled"]
)
def test_a_gpu_delegate_that_cannot_start_is_unavailable(words):
    assert isinstance(gpu.cannot_start(f"TfLiteGpuDelegate Init: {words}"), UnavailableError)
