"""8-bit cases on a backend that can't take 8-bit inputs and outputs."""

import json

import numpy as np

from liteprobe.harness import check
from liteprobe.harness.cases.selection import Selection
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.inputs.subjects import InputOptions, Subject
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.parity.borders import BetweenFloats
from liteprobe.harness.reference.numbers import to_real

RIGHT, WRONG, BORDER = "TRANSPOSE/int8/rank4", "LEAKY_RELU/int8/rank4", "DEQUANTIZE/int8-input"


def model_of(name):
    (case,) = Selection([f"ops/{name}$"]).cases()
    return case.make()[0]


def test_the_sweep_tells_of_the_op_and_keeps_cases_for_the_border(cli):
    filters = [f"--filter=ops/{name}$" for name in (RIGHT, WRONG, BORDER)]
    done = cli("conform", "--suite=ops", "-blitert-gpu", "-j1", *filters, "--json=-", expect=1)
    results = {r["model"].removeprefix("ops/"): r for r in json.loads(done.stdout)["results"]}
    assert {name: (r["status"], r.get("known_fault")) for name, r in results.items()} == {
        RIGHT: ("pass", None),
        WRONG: ("fail", "leaky-relu-alpha"),
        BORDER: ("fail", "quantized-border"),
    }
    assert "quantized-border" in results[RIGHT]["notes"][-1]


def test_a_users_model_with_8_bit_borders_still_fails():
    assert [result.status for result in check(model_of(RIGHT), "litert-gpu").results] == ["fail"]


def test_float_borders_accept_just_the_steps_that_the_8_bit_output_may_have():
    model = model_of(WRONG)
    with Expectations(Subject(model), InputOptions(), Agent()) as expectations:
        inner = expectations.oracle()
        (stored,), (floats,) = inner.bands(0, "fp32"), BetweenFloats(inner).bands(0, "fp32")
    for number in range(-128, 128):
        real = to_real(model.outputs[0], np.full(stored.expected.shape, number, np.int8))
        assert np.array_equal(floats.ratios(real.astype(np.float32)) <= 1, stored.ratios(real) <= 1)
    beyond = real + model.outputs[0].quantization.scale[0]
    assert (floats.ratios(beyond) > 1).all()
    assert (floats.ratios(real * np.nan) > 1).all()
