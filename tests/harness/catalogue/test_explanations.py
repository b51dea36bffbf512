"""Refusals, fallback and known faults, on Google's real delegates."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.cases.number_types import INT8
from liteprobe.harness.cases.quantize import quantized_model
from liteprobe.lowlevel.model import Model
from tests import models
from tests.harness.catalogue.helpers import IMAGE, made, reshaped_at_run_time


@pytest.mark.parametrize("backend", ["gl", "webgpu"])
def test_a_refusal_is_one_plain_line_for_every_model_of_a_run(backend):
    """TFLite tells of a dynamic shape only on stderr, and only once in a process."""
    dynamic = made(reshaped_at_run_time)
    for result in check([dynamic, Model(dynamic.data, "again")], backend).results:
        assert result.reason == "tensor 3 has a dynamic shape, which op 1 (RESHAPE) works out at run time"
        assert "dynamic-sized" in result.stderr
        assert "refused the model" in result.log


def test_a_kernel_that_does_not_compile_gives_the_compilers_first_error():
    model = made(lambda d, x: d.op("DEPTH_TO_SPACE", x, block_size=2), (2, 3, 2, 16))
    [result] = check(model, "litert-gpu:device=portable").results
    assert (result.status, result.reason) == ("error", "the driver rejects a kernel: expected expression")
    assert result.known_fault == "blocks-batch"


def test_int8_on_gl():
    [result] = check(quantized_model(made(lambda d, x: d.conv(x, 4)), INT8), "gl").results
    assert (result.status, result.reason) == ("unsupported", "int8 isn't supported")
    assert "CONV_2D: OP is supported, but" in result.log


def stranding(d, x):
    """The delegate keeps its largest partition, so the op that it refuses strands the convolution."""
    x = d.op("SOFTMAX", d.conv(x, 4), beta=2.0)
    return d.op("SOFTMAX", d.op("ABS", d.op("NEG", x)))


@pytest.mark.parametrize("backend", ["gl", "webgpu"])
def test_each_op_on_the_cpu_has_its_own_reason(backend, cli, tmp_path):
    path, page = models.saved(made(stranding), tmp_path), tmp_path / "page.html"
    done = cli(
        "check", path, "-b", backend, "--json", "-", "--html", page, "--markdown", tmp_path / "m", expect=0
    )
    [result] = json.loads(done.stdout)["results"]
    assert [(entry["index"], entry["op"], entry["why"]) for entry in result["cpu_ops"]] == [
        (0, "CONV_2D", "accepted alone, but outside the partition"),
        (1, "SOFTMAX", "refused alone: Softmax.beta != 1 is not supported"),
    ]
    assert (result["partitions"], result["cpu_share"]) == (1, (256 + 64) / (256 + 4 * 64))
    for text in (done.stderr, page.read_text(), (tmp_path / "m").read_text()):
        assert "2 of 5 ops ran on the CPU, with 62.5% of the arithmetic" in text
        assert "beta-as-factor" in text


def test_bisect_traces_a_refusal_and_goes_on_to_the_others(cli, tmp_path):
    def build(d, x):
        x = d.op("SOFTMAX", d.op("ABS", x), beta=2.0)
        x = d.op("MEAN", d.op("NEG", d.op("ABS", x)), [3], keep_dims=True)
        return d.op("ABS", d.op("RESHAPE", d.op("TANH", x), [4, 4]))

    path, out = models.saved(made(build), tmp_path), tmp_path / "repro"
    done = cli("bisect", path, "-b", "gl", "--out", out, "--json", "-", expect=3)
    [result] = json.loads(done.stdout)["results"]
    found = {entry["index"]: entry for entry in result["refused_ops"]}
    assert {index: entry["stops_build"] for index, entry in found.items()} == {
        1: False,
        4: True,
        5: True,
        6: True,
    }
    assert found[5]["why"].startswith("refused together with op 7 (ABS): Batch size mismatch")
    assert (found[4]["inputs"][0]["shape"], found[4]["options"]) == (list(IMAGE), {"keep_dims": True})
    assert "only for height and width" in found[4]["why"]
    assert result["culprit"]["index"] in (4, 6)
    assert result["culprit"]["explains_all"]
    again = shlex.split(done.stderr.partition("To repeat it: ")[2].splitlines()[0])
    assert (
        found[result["culprit"]["index"]]["why"].partition(": ")[2][:20] in cli(*again[1:], expect=3).stdout
    )


def test_a_reproducer_names_the_known_fault_and_runs_without_liteprobe(cli, case, tmp_path):
    [suspected] = check(case("buried_nan_lane"), "webgpu").results
    assert any("op 9 (DIV) fits the known fault padding-lanes" in note for note in suspected.notes)
    done = cli("bisect", case("buried_nan_lane"), "-b", "webgpu", "--out", tmp_path, "--json", "-", expect=1)
    assert json.loads(done.stdout)["results"][0]["known_fault"] == "padding-lanes"
    script = tmp_path / "repeat.py"
    assert "liteprobe" not in script.read_text()

    def repeat():
        environment = {"VK_ADD_DRIVER_FILES": "/usr/lib/chromium/vk_swiftshader_icd.json"}
        return subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)

    wrong = repeat()
    assert (wrong.returncode, "nan, expected" in wrong.stdout) == (1, True), wrong.stderr
    script.write_text(script.read_text().replace('BACKEND = "webgpu"', 'BACKEND = "cpu"'))
    assert repeat().returncode == 0
    assert np.load(tmp_path / "tolerance_0.npy").max() < 1e-3
