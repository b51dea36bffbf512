"""The program cache and serialized models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from liteprobe.lowlevel.cl import ClBuilder, ClEnvironment, ClOptions, ObjectDef, cache, serialization
from liteprobe.lowlevel.cl.executor import ClExecutor
from liteprobe.lowlevel.cl.parts import ClParts
from liteprobe.lowlevel.errors import ModelError
from liteprobe.lowlevel.handle import live_handles
from liteprobe.lowlevel.runners.registry import open_runner
from tests.lowlevel.cl.support import counting, doubling

FORMATS = Path(__file__).parents[2] / "formats"
X = counting()
DAMAGE = {
    "is not a": lambda data: b"",
    "is cut short": lambda data: data[:20],
    "is damaged or cut short": lambda data: data[:-1],
    "is damaged": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "has format 7": lambda data: data[:8] + b"\7" + data[9:],
}


def start(model=None, backend="cl", **options):
    """The outputs, the number of programs compiled, and the notes."""
    with ClEnvironment(**options) as env, open_runner(model or doubling(), backend, cl=env) as runner:
        arrays = [np.sin(counting(value.shape)) for value in runner.inputs]
        return [a.tobytes() for a in runner.infer(arrays)], env.programs.compiled, " ".join(runner.info.notes)


def test_a_warm_start_compiles_nothing_and_gives_identical_bits(case, tmp_path):
    model, backend = case("div_then_conv"), f"cl:io=texture,cache_dir={tmp_path / 'made on demand'}"
    outputs, compiled, notes = start(model, backend)
    assert (compiled > 0, notes) == (True, "")
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.lpcl")}
    assert start(model, backend) == (outputs, 0, "")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.lpcl")} == written


def test_the_cache_can_be_carried_as_bytes():
    with ClEnvironment() as env:
        ClBuilder(env, doubling()).build()
        exported = env.export_cache()
    assert start(binary_cache=exported)[1:] == (0, "")
    assert start(doubling((3,)), binary_cache=exported)[1:] == (1, "")


def test_unloaded_programs_come_back_without_compiling():
    with ClEnvironment() as env, open_runner(doubling(), "cl", cl=env) as runner:
        loaded = live_handles()["ClProgram"]
        env.programs.unload()
        assert live_handles().get("ClProgram", 0) == loaded - 1
        with open_runner(doubling(), "cl", cl=env) as second:
            for each in (runner, second):
                np.testing.assert_array_equal(each.infer([X])[0], 2 * X + 1)
        assert env.programs.compiled == 1


@pytest.mark.parametrize("reason", DAMAGE)
def test_a_corrupt_cache_is_reported_and_rebuilt(tmp_path, reason):
    outputs, _, _ = start(cache_dir=tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(DAMAGE[reason](path.read_bytes()))
    rebuilt, compiled, notes = start(cache_dir=tmp_path)
    assert (rebuilt, compiled) == (outputs, 1)
    assert reason in notes
    assert str(path) in notes
    assert start(cache_dir=tmp_path) == (outputs, 0, "")


def test_another_drivers_cache_is_never_used(layer, tmp_path):
    with ClEnvironment(cache_dir=tmp_path) as env:
        ClBuilder(env, doubling()).build()
        exported = env.export_cache()
    layer("other_driver")
    assert start(cache_dir=tmp_path)[1:] == (1, "")
    _, compiled, notes = start(binary_cache=exported)
    assert compiled == 1
    assert f"was made for {env.device.identity}" in notes


def test_a_binary_that_the_driver_refuses_is_reported_and_rebuilt(layer, tmp_path):
    outputs, _, _ = start(cache_dir=tmp_path)
    layer("refuse_binaries")
    rebuilt, compiled, notes = start(cache_dir=tmp_path)
    assert (rebuilt, compiled) == (outputs, 1)
    assert "CL_INVALID_BINARY" in notes


def test_a_cache_that_cant_be_written_only_earns_a_note(tmp_path):
    (tmp_path / "file").touch()
    assert "can't be written" in start(cache_dir=tmp_path / "file" / "below")[2]


def test_processes_can_fill_one_cache_at_once(case, tmp_path):
    script = """
import sys
from liteprobe.lowlevel.handle import live_handles
from liteprobe.lowlevel.runners.registry import open_runner
assert open_runner(sys.argv[1], "cl", options={"cache_dir": sys.argv[2]}).info.notes == ()
"""
    command = [sys.executable, "-c", script, case("pad_rank3"), tmp_path]
    assert [process.wait(120) for process in [subprocess.Popen(command) for _ in range(3)]] == [0, 0, 0]
    assert len(list(tmp_path.iterdir())) == 1
    assert start(case("pad_rank3"), cache_dir=tmp_path)[1:] == (0, "")


def run(builder):
    builder.define_input(0, ObjectDef("cpu"))
    builder.define_output(0, ObjectDef("cpu"))
    with builder.build() as inference:
        inference.get_input(0)[...] = np.sin(counting(builder.inputs[0].shape))
        inference.run()
        return inference.get_output(0)


def test_a_serialized_model_runs_without_the_tflite_file(env, case, tmp_path):
    model = tmp_path / "model.tflite"
    model.write_bytes(case("output_also_consumed").read_bytes())
    original = ClBuilder(env, model, ClOptions(("memory",), storage="texture"))
    original.save(tmp_path / "model.lpclm")
    model.unlink()
    with ClEnvironment() as fresh:
        restored = ClBuilder.restore(fresh, tmp_path / "model.lpclm")
        assert (restored.plan, restored.precision, restored.storage) == (original.plan, "mixed", "texture")
        assert run(restored).tobytes() == run(original).tobytes()
        assert fresh.programs.compiled == 0


@pytest.mark.parametrize("reason", DAMAGE)
def test_a_corrupt_serialized_model_is_an_error(env, reason):
    with pytest.raises(ModelError, match=f"{reason}.*serialize it again"):
        ClBuilder.restore(env, DAMAGE[reason](ClBuilder(env, doubling()).serialize()))


def test_a_foreign_serialized_model_is_an_error(env, layer, tmp_path):
    data = ClBuilder(env, doubling()).serialize()
    for source, reason in [
        (doubling().data, "is not a serialized"),
        (env.export_cache(), "is not a"),
        (tmp_path, "not a file"),
    ]:
        with pytest.raises(ModelError, match=reason):
            ClBuilder.restore(env, source)
    layer("other_driver")
    with ClEnvironment() as other, pytest.raises(ModelError, match=r"was built for .*, not .*driver 0\.1"):
        ClBuilder.restore(other, data)


def test_the_stored_samples_still_open(env):
    """A real binary fits one machine only, so they hold none, and the model runs from its source text."""
    built, entry = serialization.decode((FORMATS / "doubling_v1.lpclm").read_bytes(), "sample")
    with ClExecutor(env, built.plan, ClParts(env.context, built.plan.source, "")) as executor:
        np.testing.assert_array_equal(executor.infer([X])[0], 2 * X + 1)
    assert cache.unpack((FORMATS / "doubling_v1.lpcl").read_bytes()) == (built.device, [entry])


def test_the_stored_sample_of_format_2_opens_with_its_state(env):
    built, _ = serialization.decode((FORMATS / "running_sum_v2.lpclm").read_bytes(), "sample")
    with ClExecutor(env, built.plan, ClParts(env.context, built.plan.source, "")) as executor:
        assert [executor.infer([np.float32([1, 2])])[0].tolist() for _ in range(2)] == [[11, 22], [12, 24]]
