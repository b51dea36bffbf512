"""LiteRT's accelerators: `litert-gpu`, from the Android library, and what it shares with `webgpu`."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from liteprobe.bindings import bionic
from liteprobe.bindings.bionic.relink import unpack_relocations
from liteprobe.harness import check
from liteprobe.harness.device.agents import agent_on
from liteprobe.harness.device.remote import Remote
from liteprobe.lowlevel import Model, UnavailableError, UnsupportedError, open_runner
from liteprobe.lowlevel.model import GraphBuilder, Value
from liteprobe.lowlevel.model.contents import Contents, Signature
from tests import models

A, B = np.random.default_rng(0).random((2, *models.SHAPE), "float32")


def test_a_real_model_passes_on_pocl_and_each_accommodation_is_noted(sample_model):
    (result,) = check(sample_model("face_detection_short_range"), "litert-gpu:device=portable").results
    assert (result.status, result.delegated_ops) == ("pass", result.total_ops), result
    for words in ("takes only GPUs", "tensors are buffers", "-cl-std", "work-group sizes", "software driver"):
        assert sum(words in note for note in result.notes) == 1, words


def test_the_librarys_pages_are_protected():
    with open_runner(models.add(), "litert-gpu") as runner:
        np.testing.assert_array_equal(runner.infer([A, B])[0], A + B)
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert {line.split()[1] for line in maps if "/built/x86_64-android" in line} - {"---p"} == {
        "r-xp",
        "r--p",
        "rw-p",
    }


def test_an_import_that_is_not_supplied_aborts_with_its_name():
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).bionic_strtold()"
    done = subprocess.run(
        [sys.executable, "-c", code, bionic.adapted(None)[0]], capture_output=True, text=True
    )
    assert (done.returncode, "called strtold" in done.stderr) == (-6, True)


def test_packed_relocations_are_unpacked():
    """Two with a common step and info, one with all its own, and one without an addend."""
    packed = b"APS2\x04\x80\x01" + b"\x02\x0b\x08\x08\x10\x7f" + b"\x01\x08\x78\x06\x01" + b"\x01\x00\x08\x07"
    assert list(unpack_relocations(packed)) == [(136, 8, 16), (144, 8, 15), (136, 6, 16), (144, 7, 0)]


@pytest.mark.parametrize(
    ("spec", "why"), [("api=gl", "only the OpenCL accelerator"), ("device=none", "no OpenCL device matches")]
)
def test_what_it_cannot_run_on_is_unavailable(spec, why):
    with pytest.raises(UnavailableError, match=why):
        open_runner(models.add(), f"litert-gpu:{spec}")


@pytest.mark.parametrize("backend", ["webgpu", "litert-gpu"])
def test_a_signature_may_reorder_inputs_and_name_an_output_twice(backend):
    builder = GraphBuilder()
    left, right = builder.input(models.SHAPE), builder.input(models.SHAPE)
    result = builder.op("SUB", left, right)
    main = Signature(0, {"a_right": right, "b_left": left}, {"x": result, "y": result})
    model = Model.from_contents(Contents((builder.graph(result, result),), {"main": main}))
    with open_runner(model, backend) as runner:
        np.testing.assert_allclose(runner.infer({"b_left": A, "a_right": B}), [A - B] * 2, atol=1e-7)


def test_an_empty_tensor_is_refused_by_name():
    builder = GraphBuilder()
    empty = builder.op(
        "CAST", builder.input((0, 4), name="nothing"), outputs=[Value("cast", (0, 4), "int64")]
    )
    with pytest.raises(UnsupportedError, match="empty tensor, and 'nothing'"):
        open_runner(builder.model(builder.op("ABS", builder.input(models.SHAPE)), empty), "webgpu")


def nested(*graphs):
    """Each graph is a chain of unary ops, in which a number is a composite with that decomposition."""
    built = []
    for steps in graphs:
        builder = GraphBuilder()
        x = builder.input(models.SHAPE)
        for step in steps:
            if isinstance(step, str):
                x = builder.op(step, x)
                continue
            result, attributes = Value(f"after{x}", models.SHAPE), list(flexbuffers.Dumps({}))
            x = builder.op(
                "STABLEHLO_COMPOSITE",
                x,
                outputs=[result],
                decomposition_subgraph_index=step,
                composite_attributes=attributes,
            )
            builder.ops[-1] = replace(builder.ops[-1], options={**builder.ops[-1].options, "name": "my.op"})
        built.append(builder.graph(x))
    return Model.from_contents(Contents(tuple(built)))


@pytest.mark.parametrize(
    ("graphs", "delegated", "cpu_ops"),
    [
        ([[1], ["ABS", "NEG"]], 2, (0,)),
        ([["ABS", 1], ["NEG", 2], ["ZEROS_LIKE", "ZEROS_LIKE", "ZEROS_LIKE"]], 2, (1,)),
        # Once it is inlined, NEG is outside the one partition that the accelerator takes.
        ([["ABS", "EXP", "ZEROS_LIKE", 1], ["NEG"]], 2, (2, 3)),
    ],
)
def test_the_ops_of_an_inlined_composite_count_once_and_where_they_run(graphs, delegated, cpu_ops):
    with open_runner(nested(*graphs), "litert-gpu") as runner:
        assert (runner.info.delegated_ops, runner.info.cpu_ops) == (delegated, cpu_ops)
    device = Remote("exec:sh -c", "native")
    device.prepare([])
    with agent_on(device, 60) as agent:
        assert agent.open(nested(*graphs), "litert-gpu") == runner.info
