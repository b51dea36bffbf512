"""Plugins and runtimes as vendors ship them."""

import json

import numpy as np
import pytest

from liteprobe.bindings import xnnpack
from liteprobe.bindings.tflite import TfLite
from liteprobe.harness import check
from liteprobe.lowlevel import UsageError, open_runner
from liteprobe.lowlevel.model import GraphBuilder, Value
from liteprobe.lowlevel.runners import interpreted, precision
from liteprobe.lowlevel.runners.registry import parse_spec
from liteprobe.lowlevel.runners.spec import join, split
from tests import models
from tests.lowlevel.support import recipe_of


def precompiled(shape=models.SHAPE, names="ab"):
    """One custom op, which the plugin computes as a + b."""
    builder = GraphBuilder()
    inputs = {name: builder.input(shape, name=name) for name in names}
    result = builder.op("vendor-op", inputs["a"], inputs["b"], custom=b"", outputs=[Value("out", shape)])
    return builder.model(result)


@pytest.mark.parametrize("where", [{}, {"on": "exec:sh -c", "agent": "native"}])
def test_a_precompiled_model_is_judged_against_its_source(plugin, where):
    report = check(precompiled(), [plugin("precompiled"), "cpu"], reference=models.add(), **where)
    assert [(result.status, result.method) for result in report.results] == [
        ("pass", "derived"),
        ("unsupported", None),
    ]
    assert (
        check(precompiled(), plugin("precompiled"), reference=models.add(then="TANH"), **where).exit_code == 1
    )


def test_bench_takes_a_reference_and_results_bear_the_compiled_models_name(cli, plugin, tmp_path):
    source, compiled = (
        models.saved(models.add(), tmp_path),
        models.saved(precompiled(names="ba"), tmp_path, "c.tflite"),
    )
    flags = ["-b", plugin("precompiled"), "--reference", source, "--runs=5", "--no-cold", "--json=-"]
    (result,) = json.loads(cli("bench", compiled, *flags, expect=0).stdout)["results"]
    assert (result["model"], result["status"], result["median_ms"] > 0) == (str(compiled), "pass", True)


def test_a_reference_with_other_inputs_is_refused(plugin):
    with pytest.raises(UsageError, match=r"has the inputs float32\[2\].*reference.*float32\[1, 4, 4, 4\]"):
        check(precompiled((2,)), plugin("precompiled"), reference=models.add())


def test_option_values_may_hold_commas_and_the_assumed_precision_is_not_sent():
    spec = parse_spec('external:lib=a,b.so,backends=GpuAcc,CpuAcc,assume_precision=fp16,more="x=1,y=""2"""')
    assert spec["lib"] == "a,b.so"
    assert recipe_of(spec.text).options == {"backends": "GpuAcc,CpuAcc", "more": 'x=1,y="2"'}
    assert split(join(*split(spec.text))) == split(spec.text)


def test_a_plugin_that_rejects_unknown_keys_is_judged_at_the_assumed_precision(plugin):
    (result,) = check(models.add(), f"{plugin('correct')},assume_precision=fp16").results
    assert (result.status, result.precision) == ("pass", "fp16")


def test_conform_takes_tolerances(cli, plugin):
    command = ["conform", "--suite=ops", "--filter=ADD/1x5x6x3-1x5x6x3$", "-b", plugin("wrong")]
    cli(*command, expect=1)
    cli(*command, "--atol=0.3", "--rtol=0", expect=0)


def test_a_crash_while_a_plugin_is_applied_hints_at_versions(plugin):
    applied, running = check(models.add(), [plugin("crash-when-applied"), plugin("segfault")]).results
    assert (applied.status, "--tflite-lib" in applied.reason, "--tflite-lib" in running.reason) == (
        "crash",
        True,
        False,
    )


def test_old_xnnpack_gets_its_options_in_the_old_layout(monkeypatch):
    assert [xnnpack.has_old_options(version) for version in ("2.9.0", "2.12.1", "2.13.0-rc0", "3.1.0")] == [
        1,
        1,
        0,
        0,
    ]
    monkeypatch.setattr(TfLite.get(), "TfLiteVersion", lambda: b"2.9.0")
    recipe = recipe_of("xnnpack")
    assert recipe.functions[0] == ""
    assert bytes(xnnpack.TfLiteXNNPackDelegateOptions(**recipe.options)).rstrip(b"\0") == b"\x01\0\0\0\x03"


def test_xnnpacks_own_switch_to_fp16_is_found(monkeypatch):
    """Few x86 processors have fp16, so the delegate is forced to it here."""
    hinted, api = precision.with_hint(models.add(), b"fp16accfp16"), xnnpack.Xnnpack.get(TfLite.get().path)
    options = api.TfLiteXNNPackDelegateOptionsDefault()
    options.flags |= xnnpack.TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16
    monkeypatch.setattr(api, "TfLiteXNNPackDelegateOptionsDefault", lambda: options)
    monkeypatch.setattr(interpreted, "_probed", {})
    with open_runner(hinted, "xnnpack") as runner:
        assert (runner.info.precision, runner.info.notes) == ("fp16", (precision.SWITCHED_TO_FP16,))
        third = np.full(models.SHAPE, 1 / 3, "float32")
        assert 1e-5 < np.abs(runner.infer([third, third])[0] - 2 * third).max() < 1e-3
