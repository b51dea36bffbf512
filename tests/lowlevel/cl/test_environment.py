"""Devices, options and their fall-backs, and the plain handles."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.lowlevel.cl import ClBuffer, ClBuilder, ClEnvironment, ClError, ClOptions, list_devices
from liteprobe.lowlevel.cl.context import ClEvent
from liteprobe.lowlevel.cl.device import ranked
from liteprobe.lowlevel.cl.options import choose_target
from liteprobe.lowlevel.cl.program import ClKernel, ClProgram
from liteprobe.lowlevel.errors import ClosedError, UnavailableError, UsageError, WaitTimeoutError
from tests.lowlevel.cl.support import doubling

ADD = "__kernel void add(__global int* p, int n) { p[get_global_id(0)] += n; }"


def test_a_gpu_is_preferred_and_then_a_cpu_driver_that_vectorizes():
    real = list_devices()[0]
    gpu, vectorizing, scalar = (
        replace(real, type=kind, vector_width=width) for kind, width in (("gpu", 1), ("cpu", 8), ("cpu", 1))
    )
    order = ranked([scalar, vectorizing, gpu])
    assert [(device.type, device.vector_width) for device in order] == [("gpu", 1), ("cpu", 8), ("cpu", 1)]


def test_a_device_is_chosen_by_index_type_or_name():
    devices = list_devices()
    for wanted in (None, 0, "0", devices[0].type, devices[0].name.upper(), devices[0].platform, devices[0]):
        with ClEnvironment(wanted) as env:
            assert env.device == devices[0]
    for wanted in ("no such thing", len(devices)):
        with pytest.raises(UnavailableError, match="there are 0: "):
            ClEnvironment(wanted)


def test_a_missing_library_or_driver_names_the_cure(layer, monkeypatch):
    layer("no_platform")
    assert list_devices() == []
    with pytest.raises(UnavailableError, match="pocl-opencl-icd"):
        ClEnvironment()
    monkeypatch.setenv("LITEPROBE_OPENCL_LIB", "/nonexistent/libOpenCL.so")
    with pytest.raises(UnavailableError, match="can't load OpenCL"):
        ClEnvironment()


def test_a_vendor_library_is_found_when_the_loader_knows_no_driver(layer, monkeypatch, tmp_path):
    layer("other_driver")
    script = f"""
import os
from liteprobe.bindings.opencl import OpenCL
from liteprobe.lowlevel.cl import list_devices
os.symlink(os.environ.pop("LITEPROBE_OPENCL_LIB"), {str(tmp_path / "libmali.so")!r})
OpenCL.get().clGetPlatformIDs = lambda *arguments: -1001
print(list_devices()[0].driver_version)
"""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0.1"


@pytest.mark.parametrize(
    ("given", "ranking", "precision"),
    [
        (("latency",), ("latency", "memory", "precision"), "fp16"),
        (("memory", "auto", "auto"), ("memory", "precision", "latency"), "mixed"),
        (("precision",), ("precision", "latency", "memory"), "fp32"),
        (("latency", "precision", "auto"), ("latency", "precision", "memory"), "mixed"),
        (("memory", "latency", "precision"), ("memory", "latency", "precision"), "fp16"),
    ],
)
def test_priorities_resolve_and_set_the_precision(env, given, ranking, precision):
    target, notes = choose_target(replace(env.device, extensions=("cl_khr_fp16",)), ClOptions(given))
    assert (ClOptions(given).ranking, target.precision, notes) == (ranking, precision, [])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"priorities": ("auto", "latency")}, "first priority"),
        ({"priorities": ("latency", "latency")}, "twice"),
        ({"priorities": ("latency", "auto", "memory")}, "needs a second"),
        ({"priorities": ("speed",)}, "known: latency"),
        ({"priorities": "latency"}, "tuple"),
        ({"usage": "often"}, "known: single, sustained"),
        ({"precision": "fp8"}, "known: fp32"),
        ({"storage": "disk"}, "known: buffer"),
    ],
)
def test_bad_options_are_refused(options, reason):
    with pytest.raises(UsageError, match=reason):
        ClOptions(**options)


def test_images_are_the_storage_where_they_are_fastest_and_latency_matters(env):
    adreno, images = replace(env.device, name="QUALCOMM Adreno(TM)"), env.context.image_types
    assert choose_target(env.device, ClOptions(("precision", "latency")), images)[0].max_image is None
    assert choose_target(adreno, ClOptions(("precision", "latency")), images)[0].max_image
    assert choose_target(adreno, ClOptions(("precision", "memory")), images)[0].max_image is None


def test_fall_backs_are_reported(layer):
    layer("sharing no_images")  # which also hides cl_khr_fp16
    with ClEnvironment() as env:
        builder = ClBuilder(env, doubling(), ClOptions(("latency",), storage="texture"))
    assert (builder.precision, builder.storage) == ("mixed", "buffer")
    assert ["cl_khr_fp16" in builder.notes[0], "RGBA images" in builder.notes[1]] == [True, True]


def test_a_context_together_with_gl_is_an_error(env, gl):
    with pytest.raises(UsageError, match="either"):
        ClEnvironment(context=env.context, gl=gl)


def test_child_processes_inherit_the_whole_list_of_drivers(monkeypatch):
    list_devices()  # the loader reads the variable only once
    monkeypatch.setenv("OCL_ICD_FILENAMES", "first.so:second.so")
    os.putenv("OCL_ICD_FILENAMES", "first.so")  # what Khronos's loader leaves behind
    list_devices()
    assert subprocess.check_output(["printenv", "OCL_ICD_FILENAMES"], text=True) == "first.so:second.so\n"


def test_closing_an_environment_closes_what_was_made_in_it():
    with ClEnvironment() as env:
        builder = ClBuilder(env, doubling())
        inference, buffer = builder.build(), ClBuffer(env.context, 4)
    assert inference.closed
    assert buffer.closed
    for use in (inference.run, builder.build, env.export_cache, lambda: ClBuffer(env.context, 4)):
        with pytest.raises(ClosedError):
            use()


def test_an_event_holds_the_queue_back(env):
    buffer, kernel = (
        ClBuffer(env.context, np.arange(4, dtype=np.int32)),
        ClKernel(ClProgram(env.context, ADD), "add"),
    )
    kernel.set_arguments(buffer, np.int32(5))
    gate = ClEvent.user(env.context)
    env.queue.wait_for(gate)
    launched = env.queue.launch_with_event(kernel, [4])
    try:
        with pytest.raises(WaitTimeoutError):
            launched.wait(0.02)
    finally:
        gate.complete()
    launched.wait()
    assert env.queue.read(buffer, np.empty(4, np.int32)).tolist() == [5, 6, 7, 8]
    buffer.close()
    with pytest.raises(ClosedError):
        env.queue.launch(kernel, [4])


def test_errors_name_the_call_and_the_code(env):
    with pytest.raises(ClError, match=r"(?s)clBuildProgram failed with CL_BUILD_PROGRAM_FAILURE.*nonsense"):
        ClProgram(env.context, "__kernel void broken() { nonsense(); }")
    with pytest.raises(ClError, match=r"clCreateKernel failed with CL_INVALID_KERNEL_NAME \(-46\)"):
        ClKernel(ClProgram(env.context, ADD), "subtract")
    with pytest.raises(UsageError, match="exceed"):
        env.queue.write(ClBuffer(env.context, 4), np.zeros(2, np.float32))
